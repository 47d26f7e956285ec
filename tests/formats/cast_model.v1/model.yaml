metadata:
  tensorpotential_version: 1.0.0
  param_dtype: float32
instructions:
  BondLength:
    __cls__: tensorpotential.instructions.compute.BondLength
    name: BondLength
    instruction_with_bonds: null
  ScaledBondVector:
    __cls__: tensorpotential.instructions.compute.ScaledBondVector
    name: ScaledBondVector
    bond_length:
      _instruction_: true
      name: BondLength
    bonds: null
  Y:
    __cls__: tensorpotential.instructions.compute.SphericalHarmonic
    name: Y
    vhat:
      _instruction_: true
      name: ScaledBondVector
    lmax: 4
  Z:
    __cls__: tensorpotential.instructions.compute.ScalarChemicalEmbedding
    name: Z
    element_map:
      Al: 0
      Li: 1
      O: 2
    embedding_size: 9
    is_trainable: true
    init: random
    lora_config: null
  A1:
    __cls__: tensorpotential.instructions.compute.SPBF
    name: A1
    angular:
      _instruction_: true
      name: Y
    avg_n_neigh: 39.7
    sum_neighbors: true
    keep_parity: null
    l_max_ind: null
    max_sum_l: null
    history_drop_list: []
    bonds:
      _instruction_: true
      name: BondLength
    chemical_embedding:
      _instruction_: true
      name: Z
    n_rad_max: 5
    n_rad_basis: 10
    rcut: 6.0
    lmax: 4
    p: 16
    hidden_layers: [13, 11]
    activation: silu
    indicator:
      _instruction_: true
      name: Z
    Lmax: null
    normalize_cg: false
  A1_2:
    __cls__: tensorpotential.instructions.compute.GeneralProductFunction
    name: A1_2
    left:
      _instruction_: true
      name: A1
    right:
      _instruction_: true
      name: A1
    lmax: 4
    Lmax: 4
    is_left_right_equal: null
    keep_parity: [[0, 1], [1, -1], [2, 1], [3, -1], [4, 1], [5, -1], [6, 1]]
    lmax_left: null
    lmax_right: null
    lmax_hist: null
    lmax_hist_left: null
    lmax_hist_right: null
    max_sum_l: null
    history_drop_list: []
    normalize: true
    mode: cp_l
    rank: 4
    n_out: null
    use_S: false
  A1_2_red:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: A1_2_red
    instructions:
    - _instruction_: true
      name: A1_2
    n_out: 6
    is_central_atom_type_dependent: false
    number_of_atom_types: null
    ls_max: 4
    allowed_l_p: [[0, 1], [1, -1], [2, 1], [3, -1], [4, 1], [5, -1], [6, 1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  A1_2a:
    __cls__: tensorpotential.instructions.compute.FCRight2Left
    name: A1_2a
    left:
      _instruction_: true
      name: A1_2_red
    right:
      _instruction_: true
      name: A1
    n_out: null
    left_coefs: false
    normalize: true
    norm_out: true
    init_vars: random
    is_central_atom_type_dependent: null
    number_of_atom_types: null
    lora_config: null
  A1_3:
    __cls__: tensorpotential.instructions.compute.GeneralProductFunction
    name: A1_3
    left:
      _instruction_: true
      name: A1_2a
    right:
      _instruction_: true
      name: A1
    lmax: 4
    Lmax: 4
    is_left_right_equal: null
    keep_parity: [[0, 1], [1, -1], [2, 1], [3, -1], [4, 1], [5, -1], [6, 1]]
    lmax_left: null
    lmax_right: null
    lmax_hist: null
    lmax_hist_left: null
    lmax_hist_right: null
    max_sum_l: null
    history_drop_list: []
    normalize: true
    mode: cp_l
    rank: 3
    n_out: null
    use_S: false
  A1_3_red:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: A1_3_red
    instructions:
    - _instruction_: true
      name: A1_3
    n_out: 5
    is_central_atom_type_dependent: false
    number_of_atom_types: null
    ls_max: 4
    allowed_l_p: [[0, 1], [1, -1], [2, 1], [3, -1], [4, 1], [5, -1], [6, 1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  A1_2b:
    __cls__: tensorpotential.instructions.compute.FCRight2Left
    name: A1_2b
    left:
      _instruction_: true
      name: A1_2_red
    right:
      _instruction_: true
      name: A1
    n_out: null
    left_coefs: false
    normalize: true
    norm_out: true
    init_vars: random
    is_central_atom_type_dependent: null
    number_of_atom_types: null
    lora_config: null
  A1_4:
    __cls__: tensorpotential.instructions.compute.GeneralProductFunction
    name: A1_4
    left:
      _instruction_: true
      name: A1_2b
    right:
      _instruction_: true
      name: A1_2b
    lmax: 4
    Lmax: 4
    is_left_right_equal: null
    keep_parity: [[0, 1], [1, -1], [2, 1], [3, -1], [4, 1], [5, -1], [6, 1]]
    lmax_left: null
    lmax_right: null
    lmax_hist: null
    lmax_hist_left: null
    lmax_hist_right: null
    max_sum_l: null
    history_drop_list: []
    normalize: true
    mode: cp_l
    rank: 2
    n_out: null
    use_S: false
  A1_4_red:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: A1_4_red
    instructions:
    - _instruction_: true
      name: A1_4
    n_out: 4
    is_central_atom_type_dependent: false
    number_of_atom_types: null
    ls_max: 4
    allowed_l_p: [[0, 1], [1, -1], [2, 1], [3, -1], [4, 1], [5, -1], [6, 1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  eq1:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: eq1
    instructions:
    - _instruction_: true
      name: A1
    - _instruction_: true
      name: A1_2_red
    - _instruction_: true
      name: A1_3_red
    - _instruction_: true
      name: A1_4_red
    n_out: 4
    is_central_atom_type_dependent: true
    number_of_atom_types: 3
    ls_max: 4
    allowed_l_p: [[0, 1], [1, -1], [2, 1], [3, -1], [4, 1], [5, -1], [6, 1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  eq1_norm:
    __cls__: tensorpotential.instructions.compute.EquivariantRMSNorm
    name: eq1_norm
    input:
      _instruction_: true
      name: eq1
    center_l0: true
    center_l0_bias: false
    balance_degrees: true
    split_norm: false
    normalize_l0_only: false
    init: ones
    epsilon: 1.0e-12
  rho1:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: rho1
    instructions:
    - _instruction_: true
      name: A1
    - _instruction_: true
      name: A1_2_red
    - _instruction_: true
      name: A1_3_red
    - _instruction_: true
      name: A1_4_red
    n_out: 7
    is_central_atom_type_dependent: true
    number_of_atom_types: 3
    ls_max: 0
    allowed_l_p: [[0, 1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  rho1_norm:
    __cls__: tensorpotential.instructions.compute.InvariantLayerRMSNorm
    name: rho1_norm
    inpt:
      _instruction_: true
      name: rho1
    type: only_nonlin
    init: zeros
  A2:
    __cls__: tensorpotential.instructions.compute.SPBF
    name: A2
    angular:
      _instruction_: true
      name: Y
    avg_n_neigh: 39.7
    sum_neighbors: true
    keep_parity: [[0, 1], [0, -1], [1, 1], [1, -1], [2, 1], [2, -1], [3, 1], [3, -1],
      [4, 1], [4, -1]]
    l_max_ind: null
    max_sum_l: null
    history_drop_list: []
    bonds:
      _instruction_: true
      name: BondLength
    chemical_embedding:
      _instruction_: true
      name: Z
    n_rad_max: 4
    n_rad_basis: 10
    rcut: 6.0
    lmax: 4
    p: 16
    hidden_layers: [13, 11]
    activation: silu
    indicator:
      _instruction_: true
      name: eq1_norm
    Lmax: 4
    normalize_cg: true
  A2_red:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: A2_red
    instructions:
    - _instruction_: true
      name: A2
    n_out: 8
    is_central_atom_type_dependent: false
    number_of_atom_types: null
    ls_max: 4
    allowed_l_p: [[0, 1], [0, -1], [1, 1], [1, -1], [2, 1], [2, -1], [3, 1], [3, -1],
      [4, 1], [4, -1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  A2_2:
    __cls__: tensorpotential.instructions.compute.GeneralProductFunction
    name: A2_2
    left:
      _instruction_: true
      name: A2_red
    right:
      _instruction_: true
      name: A2_red
    lmax: 4
    Lmax: 4
    is_left_right_equal: null
    keep_parity: [[0, 1], [0, -1], [1, 1], [1, -1], [2, 1], [2, -1], [3, 1], [3, -1],
      [4, 1], [4, -1]]
    lmax_left: null
    lmax_right: null
    lmax_hist: null
    lmax_hist_left: null
    lmax_hist_right: null
    max_sum_l: null
    history_drop_list: []
    normalize: true
    mode: cp_l
    rank: 4
    n_out: null
    use_S: false
  A2_2_red:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: A2_2_red
    instructions:
    - _instruction_: true
      name: A2_2
    n_out: 6
    is_central_atom_type_dependent: false
    number_of_atom_types: null
    ls_max: 4
    allowed_l_p: [[0, 1], [0, -1], [1, 1], [1, -1], [2, 1], [2, -1], [3, 1], [3, -1],
      [4, 1], [4, -1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  A2_2a:
    __cls__: tensorpotential.instructions.compute.FCRight2Left
    name: A2_2a
    left:
      _instruction_: true
      name: A2_2_red
    right:
      _instruction_: true
      name: A2_red
    n_out: null
    left_coefs: false
    normalize: true
    norm_out: true
    init_vars: random
    is_central_atom_type_dependent: null
    number_of_atom_types: null
    lora_config: null
  A2_3:
    __cls__: tensorpotential.instructions.compute.GeneralProductFunction
    name: A2_3
    left:
      _instruction_: true
      name: A2_2a
    right:
      _instruction_: true
      name: A2_red
    lmax: 4
    Lmax: 4
    is_left_right_equal: null
    keep_parity: [[0, 1], [0, -1], [1, 1], [1, -1], [2, 1], [2, -1], [3, 1], [3, -1],
      [4, 1], [4, -1]]
    lmax_left: null
    lmax_right: null
    lmax_hist: null
    lmax_hist_left: null
    lmax_hist_right: null
    max_sum_l: null
    history_drop_list: []
    normalize: true
    mode: cp_l
    rank: 3
    n_out: null
    use_S: false
  A2_3_red:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: A2_3_red
    instructions:
    - _instruction_: true
      name: A2_3
    n_out: 5
    is_central_atom_type_dependent: false
    number_of_atom_types: null
    ls_max: 4
    allowed_l_p: [[0, 1], [0, -1], [1, 1], [1, -1], [2, 1], [2, -1], [3, 1], [3, -1],
      [4, 1], [4, -1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  A2_2b:
    __cls__: tensorpotential.instructions.compute.FCRight2Left
    name: A2_2b
    left:
      _instruction_: true
      name: A2_2_red
    right:
      _instruction_: true
      name: A2_red
    n_out: null
    left_coefs: false
    normalize: true
    norm_out: true
    init_vars: random
    is_central_atom_type_dependent: null
    number_of_atom_types: null
    lora_config: null
  A2_4:
    __cls__: tensorpotential.instructions.compute.GeneralProductFunction
    name: A2_4
    left:
      _instruction_: true
      name: A2_2b
    right:
      _instruction_: true
      name: A2_2b
    lmax: 4
    Lmax: 4
    is_left_right_equal: null
    keep_parity: [[0, 1], [0, -1], [1, 1], [1, -1], [2, 1], [2, -1], [3, 1], [3, -1],
      [4, 1], [4, -1]]
    lmax_left: null
    lmax_right: null
    lmax_hist: null
    lmax_hist_left: null
    lmax_hist_right: null
    max_sum_l: null
    history_drop_list: []
    normalize: true
    mode: cp_l
    rank: 2
    n_out: null
    use_S: false
  A2_4_red:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: A2_4_red
    instructions:
    - _instruction_: true
      name: A2_4
    n_out: 4
    is_central_atom_type_dependent: false
    number_of_atom_types: null
    ls_max: 4
    allowed_l_p: [[0, 1], [0, -1], [1, 1], [1, -1], [2, 1], [2, -1], [3, 1], [3, -1],
      [4, 1], [4, -1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  eq2:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: eq2
    instructions:
    - _instruction_: true
      name: A2_red
    - _instruction_: true
      name: A2_2_red
    - _instruction_: true
      name: A2_3_red
    - _instruction_: true
      name: A2_4_red
    n_out: 3
    is_central_atom_type_dependent: true
    number_of_atom_types: 3
    ls_max: 4
    allowed_l_p: [[0, 1], [0, -1], [1, 1], [1, -1], [2, 1], [2, -1], [3, 1], [3, -1],
      [4, 1], [4, -1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  eq2_norm:
    __cls__: tensorpotential.instructions.compute.EquivariantRMSNorm
    name: eq2_norm
    input:
      _instruction_: true
      name: eq2
    center_l0: true
    center_l0_bias: false
    balance_degrees: true
    split_norm: false
    normalize_l0_only: false
    init: ones
    epsilon: 1.0e-12
  rho2:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: rho2
    instructions:
    - _instruction_: true
      name: A2_red
    - _instruction_: true
      name: A2_2_red
    - _instruction_: true
      name: A2_3_red
    - _instruction_: true
      name: A2_4_red
    n_out: 7
    is_central_atom_type_dependent: true
    number_of_atom_types: 3
    ls_max: 0
    allowed_l_p: [[0, 1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  rho2_norm:
    __cls__: tensorpotential.instructions.compute.InvariantLayerRMSNorm
    name: rho2_norm
    inpt:
      _instruction_: true
      name: rho2
    type: full
    init: zeros
  A3:
    __cls__: tensorpotential.instructions.compute.SPBF
    name: A3
    angular:
      _instruction_: true
      name: Y
    avg_n_neigh: 39.7
    sum_neighbors: true
    keep_parity: [[0, 1], [0, -1], [1, 1], [1, -1], [2, 1], [2, -1], [3, 1], [3, -1],
      [4, 1], [4, -1]]
    l_max_ind: null
    max_sum_l: null
    history_drop_list: []
    bonds:
      _instruction_: true
      name: BondLength
    chemical_embedding:
      _instruction_: true
      name: Z
    n_rad_max: 3
    n_rad_basis: 10
    rcut: 6.0
    lmax: 4
    p: 16
    hidden_layers: [13, 11]
    activation: silu
    indicator:
      _instruction_: true
      name: eq2_norm
    Lmax: 4
    normalize_cg: true
  A3_red:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: A3_red
    instructions:
    - _instruction_: true
      name: A3
    n_out: 8
    is_central_atom_type_dependent: false
    number_of_atom_types: null
    ls_max: 4
    allowed_l_p: [[0, 1], [0, -1], [1, 1], [1, -1], [2, 1], [2, -1], [3, 1], [3, -1],
      [4, 1], [4, -1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  A3_2:
    __cls__: tensorpotential.instructions.compute.GeneralProductFunction
    name: A3_2
    left:
      _instruction_: true
      name: A3_red
    right:
      _instruction_: true
      name: A3_red
    lmax: 4
    Lmax: 4
    is_left_right_equal: null
    keep_parity: [[0, 1], [0, -1], [1, 1], [1, -1], [2, 1], [2, -1], [3, 1], [3, -1],
      [4, 1], [4, -1]]
    lmax_left: null
    lmax_right: null
    lmax_hist: null
    lmax_hist_left: null
    lmax_hist_right: null
    max_sum_l: null
    history_drop_list: []
    normalize: true
    mode: cp_l
    rank: 4
    n_out: null
    use_S: false
  A3_2_red:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: A3_2_red
    instructions:
    - _instruction_: true
      name: A3_2
    n_out: 6
    is_central_atom_type_dependent: false
    number_of_atom_types: null
    ls_max: 4
    allowed_l_p: [[0, 1], [0, -1], [1, 1], [1, -1], [2, 1], [2, -1], [3, 1], [3, -1],
      [4, 1], [4, -1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  A3_2a:
    __cls__: tensorpotential.instructions.compute.FCRight2Left
    name: A3_2a
    left:
      _instruction_: true
      name: A3_2_red
    right:
      _instruction_: true
      name: A3_red
    n_out: null
    left_coefs: false
    normalize: true
    norm_out: true
    init_vars: random
    is_central_atom_type_dependent: null
    number_of_atom_types: null
    lora_config: null
  A3_3:
    __cls__: tensorpotential.instructions.compute.GeneralProductFunction
    name: A3_3
    left:
      _instruction_: true
      name: A3_2a
    right:
      _instruction_: true
      name: A3_red
    lmax: 4
    Lmax: 0
    is_left_right_equal: null
    keep_parity: [[0, 1]]
    lmax_left: null
    lmax_right: null
    lmax_hist: null
    lmax_hist_left: null
    lmax_hist_right: null
    max_sum_l: null
    history_drop_list: []
    normalize: true
    mode: cp_l
    rank: 3
    n_out: null
    use_S: false
  A3_3_red:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: A3_3_red
    instructions:
    - _instruction_: true
      name: A3_3
    n_out: 5
    is_central_atom_type_dependent: false
    number_of_atom_types: null
    ls_max: 0
    allowed_l_p: [[0, 1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  A3_2b:
    __cls__: tensorpotential.instructions.compute.FCRight2Left
    name: A3_2b
    left:
      _instruction_: true
      name: A3_2_red
    right:
      _instruction_: true
      name: A3_red
    n_out: null
    left_coefs: false
    normalize: true
    norm_out: true
    init_vars: random
    is_central_atom_type_dependent: null
    number_of_atom_types: null
    lora_config: null
  A3_4:
    __cls__: tensorpotential.instructions.compute.GeneralProductFunction
    name: A3_4
    left:
      _instruction_: true
      name: A3_2b
    right:
      _instruction_: true
      name: A3_2b
    lmax: 4
    Lmax: 0
    is_left_right_equal: null
    keep_parity: [[0, 1]]
    lmax_left: null
    lmax_right: null
    lmax_hist: null
    lmax_hist_left: null
    lmax_hist_right: null
    max_sum_l: null
    history_drop_list: []
    normalize: true
    mode: cp_l
    rank: 2
    n_out: null
    use_S: false
  A3_4_red:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: A3_4_red
    instructions:
    - _instruction_: true
      name: A3_4
    n_out: 4
    is_central_atom_type_dependent: false
    number_of_atom_types: null
    ls_max: 0
    allowed_l_p: [[0, 1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  rho3:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: rho3
    instructions:
    - _instruction_: true
      name: A3_red
    - _instruction_: true
      name: A3_2_red
    - _instruction_: true
      name: A3_3_red
    - _instruction_: true
      name: A3_4_red
    n_out: 7
    is_central_atom_type_dependent: true
    number_of_atom_types: 3
    ls_max: 0
    allowed_l_p: [[0, 1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: false
  rho3_norm:
    __cls__: tensorpotential.instructions.compute.InvariantLayerRMSNorm
    name: rho3_norm
    inpt:
      _instruction_: true
      name: rho3
    type: full
    init: zeros
  atomic_energy:
    __cls__: tensorpotential.instructions.output.CreateOutputTarget
    name: atomic_energy
    initial_value: 0.0
    l: 0
  out1:
    __cls__: tensorpotential.instructions.output.LinMLPOut2ScalarTarget
    name: out1
    target:
      _instruction_: true
      name: atomic_energy
    l: 0
    origin:
    - _instruction_: true
      name: rho1_norm
    - _instruction_: true
      name: rho2_norm
    - _instruction_: true
      name: rho3_norm
    hidden_layers: [12]
    n_out: 1
    activation: silu
    normalize: null
    lora_config: null
  ConstantScaleShiftTarget:
    __cls__: tensorpotential.instructions.output.ConstantScaleShiftTarget
    name: ConstantScaleShiftTarget
    target:
      _instruction_: true
      name: atomic_energy
    l: 0
    scale: 1.1
    shift: 0.0
    atomic_shift_map:
      0: -1.5
      1: -2.2
      2: -2.9
    chemical_embedding: null
