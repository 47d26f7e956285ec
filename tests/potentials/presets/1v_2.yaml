metadata:
  tensorpotential_version: 0.6.2.1
  saved_at: '2026-12-25T12:38:47Z'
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
  BondSpecificRadialBasisFunction:
    __cls__: tensorpotential.instructions.compute.BondSpecificRadialBasisFunction
    cutoff: 6.0
    cutoff_type: symmetric_bond
    cutoff_function_param: 5
    basis_type: Cheb
    nfunc: 8
    name: BondSpecificRadialBasisFunction
    normalize: false
    init_gamma: 1.0
    trainable: false
    bonds:
      _instruction_: true
      name: BondLength
    element_map:
      Mo: 0
      Nb: 1
    cutoff_dict:
      MoNb: 4.0
  R:
    __cls__: tensorpotential.instructions.compute.LinearRadialFunction
    basis:
      _instruction_: true
      name: BondSpecificRadialBasisFunction
    input_shape: null
    init: random
    name: R
    no_weight_decay: true
    n_rad_max: 42
    lmax: 4
  Y:
    __cls__: tensorpotential.instructions.compute.SphericalHarmonic
    vhat:
      _instruction_: true
      name: ScaledBondVector
    lmax: 4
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
    is_central_atom_type_dependent: false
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
    is_left_right_equal: null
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
    lmax: 4
    Lmax: 4
  rho:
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
    name: rho
    ls_max: 0
    n_out: 17
    allowed_l_p:
    - - 0
      - 1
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
    normalize: layer
    activation: null
    l: 0
    lora_config: null
    return_hidden_target: null
    origin:
    - _instruction_: true
      name: rho
    target:
      _instruction_: true
      name: atomic_energy
    full_origin_norm: false
  ConstantScaleShiftTarget:
    __cls__: tensorpotential.instructions.output.ConstantScaleShiftTarget
    scale: 1.0
    shift: 0.0
    atomic_shift_map: null
    chemical_embedding: null
    name: ConstantScaleShiftTarget
    l: 0
    target:
      _instruction_: true
      name: atomic_energy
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
