metadata:
  tensorpotential_version: 0.6.2.1
  saved_at: '2026-12-25T12:38:55Z'
  param_dtype: float64
instructions:
  BondLength:
    __cls__: tensorpotential.instructions.compute.BondLength
    instruction_with_bonds: null
    name: BondLength
  ScaledBondVector:
    __cls__: tensorpotential.instructions.compute.ScaledBondVector
    bonds: null
    name: ScaledBondVector
    bond_length:
      _instruction_: true
      name: BondLength
  RadialBasis:
    __cls__: tensorpotential.instructions.compute.RadialBasis
    name: RadialBasis
    bonds:
      _instruction_: true
      name: BondLength
    basis_type: Cheb
    nfunc: 10
    p: 16
    normalized: false
    rcut: 6
  Y:
    __cls__: tensorpotential.instructions.compute.SphericalHarmonic
    vhat:
      _instruction_: true
      name: ScaledBondVector
    lmax: 2
    name: Y
  Z:
    __cls__: tensorpotential.instructions.compute.ScalarChemicalEmbedding
    is_trainable: true
    init: random
    lora_config: null
    element_map:
      Mo: 0
      Nb: 1
    embedding_size: 128
    name: Z
  R:
    __cls__: tensorpotential.instructions.compute.MLPRadialFunction_v2
    name: R
    basis:
      _instruction_: true
      name: RadialBasis
    input_shape: null
    hidden_layers:
    - 64
    - 64
    activation:
    - silu
    - silu
    no_weight_decay: true
    init_type: normal
    normalize: true
    chem_embedding: null
    embed_i: false
    embed_j: true
    lora_config: null
    n_rad_max: 42
    lmax: 2
  A:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    indicator:
      _instruction_: true
      name: Z
    indicator_l_depend: false
    sum_neighbors: true
    avg_n_neigh: 1.0
    lora_config: null
    lmax: null
    lm_first: false
    radial:
      _instruction_: true
      name: R
    angular:
      _instruction_: true
      name: Y
    name: A
  A1:
    __cls__: tensorpotential.instructions.compute.FCRight2Left
    n_out: 42
    left_coefs: true
    is_central_atom_type_dependent: null
    number_of_atom_types: null
    init_vars: random
    normalize: true
    norm_out: true
    lora_config: null
    lm_first: false
    left:
      _instruction_: true
      name: A
    right:
      _instruction_: true
      name: A
    name: A1
  AA:
    __cls__: tensorpotential.instructions.compute.ProductFunction
    is_left_right_equal: true
    lmax_left: null
    lmax_right: null
    lmax_hist: null
    lmax_hist_left: null
    lmax_hist_right: null
    history_drop_list: null
    max_sum_l: null
    keep_parity:
    - - 0
      - 1
    - - 1
      - -1
    - - 2
      - 1
    - - 3
      - -1
    - - 4
      - 1
    - - 5
      - -1
    - - 6
      - 1
    normalize: true
    lm_first: false
    left:
      _instruction_: true
      name: A1
    right:
      _instruction_: true
      name: A1
    name: AA
    lmax: 2
    Lmax: 2
  I1:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    out_norm: false
    is_central_atom_type_dependent: true
    number_of_atom_types: 2
    init_vars: random
    normalize: true
    init_target_value: zeros
    simplify: false
    scale: 1.0
    lora_config: null
    lm_first: false
    name: I1
    instructions:
    - _instruction_: true
      name: A
    - _instruction_: true
      name: AA
    ls_max:
    - 0
    - 0
    n_out: 12
    allowed_l_p:
    - - 0
      - 1
    - - 1
      - -1
    - - 2
      - 1
    - - 3
      - -1
    - - 4
      - 1
    - - 5
      - -1
    - - 6
      - 1
  I:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    out_norm: false
    is_central_atom_type_dependent: false
    number_of_atom_types: null
    init_vars: zeros
    normalize: true
    init_target_value: zeros
    simplify: false
    scale: 1.0
    lora_config: null
    lm_first: false
    name: I
    instructions:
    - _instruction_: true
      name: I1
    ls_max:
    - 0
    n_out: 32
    allowed_l_p:
    - - 0
      - 1
    - - 1
      - -1
    - - 2
      - 1
    - - 3
      - -1
    - - 4
      - 1
    - - 5
      - -1
    - - 6
      - 1
  I_out_0:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    out_norm: false
    is_central_atom_type_dependent: true
    number_of_atom_types: 2
    init_vars: zeros
    normalize: true
    init_target_value: zeros
    simplify: false
    scale: 1.0
    lora_config: null
    lm_first: false
    instructions:
    - _instruction_: true
      name: A
    - _instruction_: true
      name: AA
    name: I_out_0
    ls_max: 0
    n_out: 17
    allowed_l_p:
    - - 0
      - 1
  I_out_0_LN:
    __cls__: tensorpotential.instructions.compute.InvariantLayerRMSNorm
    type: only_nonlin
    init: zeros
    inpt:
      _instruction_: true
      name: I_out_0
    name: I_out_0_LN
  R1:
    __cls__: tensorpotential.instructions.compute.MLPRadialFunction_v2
    name: R1
    basis:
      _instruction_: true
      name: RadialBasis
    input_shape: null
    hidden_layers:
    - 64
    - 64
    activation:
    - silu
    - silu
    no_weight_decay: true
    init_type: normal
    normalize: true
    chem_embedding: null
    embed_i: false
    embed_j: true
    lora_config: null
    n_rad_max: 32
    lmax: 2
  B0:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    indicator:
      _instruction_: true
      name: Z
    indicator_l_depend: false
    sum_neighbors: true
    avg_n_neigh: 1.0
    lora_config: null
    lmax: null
    lm_first: false
    radial:
      _instruction_: true
      name: R1
    angular:
      _instruction_: true
      name: Y
    name: B0
  YI:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionEquivariantInd
    keep_parity:
    - - 0
      - 1
    - - 1
      - -1
    - - 1
      - 1
    - - 2
      - -1
    - - 2
      - 1
    - - 3
      - -1
    - - 3
      - 1
    - - 4
      - -1
    - - 4
      - 1
    - - 5
      - -1
    - - 5
      - 1
    - - 6
      - -1
    - - 6
      - 1
    history_drop_list: null
    l_max_ind: null
    max_sum_l: null
    sum_neighbors: true
    avg_n_neigh: 1.0
    normalize: true
    radial_basis: null
    hidden_layers: null
    chemical_embedding: null
    lm_first: false
    dense_nbr: false
    radial:
      _instruction_: true
      name: R1
    angular:
      _instruction_: true
      name: Y
    indicator:
      _instruction_: true
      name: I
    name: YI
    lmax: 2
    Lmax: 2
  B:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    out_norm: false
    is_central_atom_type_dependent: false
    number_of_atom_types: null
    init_vars: random
    normalize: true
    init_target_value: zeros
    simplify: false
    scale: 1.0
    lora_config: null
    lm_first: false
    instructions:
    - _instruction_: true
      name: YI
    - _instruction_: true
      name: B0
    name: B
    ls_max: 2
    n_out: 64
    allowed_l_p:
    - - 0
      - 1
    - - 1
      - -1
    - - 1
      - 1
    - - 2
      - -1
    - - 2
      - 1
    - - 3
      - -1
    - - 3
      - 1
    - - 4
      - -1
    - - 4
      - 1
    - - 5
      - -1
    - - 5
      - 1
    - - 6
      - -1
    - - 6
      - 1
  B1:
    __cls__: tensorpotential.instructions.compute.FCRight2Left
    n_out: 64
    left_coefs: true
    is_central_atom_type_dependent: null
    number_of_atom_types: null
    init_vars: random
    normalize: true
    norm_out: true
    lora_config: null
    lm_first: false
    left:
      _instruction_: true
      name: B
    right:
      _instruction_: true
      name: B
    name: B1
  BB:
    __cls__: tensorpotential.instructions.compute.ProductFunction
    is_left_right_equal: true
    lmax_left: null
    lmax_right: null
    lmax_hist: null
    lmax_hist_left: null
    lmax_hist_right: null
    history_drop_list: null
    max_sum_l: null
    keep_parity:
    - - 0
      - 1
    - - 1
      - -1
    - - 1
      - 1
    - - 2
      - -1
    - - 2
      - 1
    - - 3
      - -1
    - - 3
      - 1
    - - 4
      - -1
    - - 4
      - 1
    - - 5
      - -1
    - - 5
      - 1
    - - 6
      - -1
    - - 6
      - 1
    - - 0
      - -1
    normalize: true
    lm_first: false
    left:
      _instruction_: true
      name: B1
    right:
      _instruction_: true
      name: B1
    name: BB
    lmax: 2
    Lmax: 2
  I_out_1:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    out_norm: false
    is_central_atom_type_dependent: true
    number_of_atom_types: 2
    init_vars: zeros
    normalize: true
    init_target_value: zeros
    simplify: false
    scale: 1.0
    lora_config: null
    lm_first: false
    instructions:
    - _instruction_: true
      name: B
    - _instruction_: true
      name: BB
    name: I_out_1
    ls_max: 0
    n_out: 17
    allowed_l_p:
    - - 0
      - 1
  I_1_LN:
    __cls__: tensorpotential.instructions.compute.InvariantLayerRMSNorm
    type: full
    init: zeros
    inpt:
      _instruction_: true
      name: I_out_1
    name: I_1_LN
  atomic_energy:
    __cls__: tensorpotential.instructions.output.CreateOutputTarget
    initial_value: 0.0
    l: 0
    name: atomic_energy
  LinMLPOut2ScalarTarget:
    __cls__: tensorpotential.instructions.output.LinMLPOut2ScalarTarget
    hidden_layers:
    - 64
    name: LinMLPOut2ScalarTarget
    n_out: 1
    normalize: null
    activation: tanh
    l: 0
    lora_config: null
    return_hidden_target: null
    origin:
    - _instruction_: true
      name: I_out_0_LN
    - _instruction_: true
      name: I_1_LN
    target:
      _instruction_: true
      name: atomic_energy
  ConstantScaleShiftTarget:
    __cls__: tensorpotential.instructions.output.ConstantScaleShiftTarget
    scale: 2.0
    shift: 0.0
    atomic_shift_map: null
    chemical_embedding: null
    name: ConstantScaleShiftTarget
    l: 0
    target:
      _instruction_: true
      name: atomic_energy
  TrainableShiftTarget:
    __cls__: tensorpotential.instructions.output.TrainableShiftTarget
    name: TrainableShiftTarget
    l: 0
    target:
      _instruction_: true
      name: atomic_energy
    number_of_atom_types: 2
  ZBL:
    __cls__: tensorpotential.instructions.compute.ZBLPotential
    delta_cutoff: 0.25
    name: ZBL
    bonds:
      _instruction_: true
      name: BondLength
    cutoff: 2.0
    element_map:
      Mo: 0
      Nb: 1
  zbl_output:
    __cls__: tensorpotential.instructions.output.LinearOut2Target
    name: zbl_output
    trainable: false
    init_type: zeros
    n_out: 1
    l: 0
    origin:
    - _instruction_: true
      name: ZBL
    target:
      _instruction_: true
      name: atomic_energy
