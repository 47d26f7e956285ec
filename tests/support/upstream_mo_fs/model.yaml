metadata:
  tensorpotential_version: 0.6.2.1
  saved_at: '2026-12-25T10:09:25Z'
  param_dtype: float32
  shortest_distances:
    Mo-Mo: 1.883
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
    basis_type: SBessel
    nfunc: 14
    p: 5
    normalized: false
    rcut: 5.2
  R:
    __cls__: tensorpotential.instructions.compute.LinearRadialFunction
    basis:
      _instruction_: true
      name: RadialBasis
    input_shape: null
    init: random
    name: R
    no_weight_decay: true
    n_rad_max: 12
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
    embedding_size: 8
    name: Z
  A:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    indicator:
      _instruction_: true
      name: Z
    indicator_l_depend: false
    sum_neighbors: true
    avg_n_neigh: 34.96421136115793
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
  AA:
    __cls__: tensorpotential.instructions.compute.CropProductFunction
    n_crop: 12
    is_left_right_equal: null
    lmax_left: null
    lmax_right: null
    lmax_hist: null
    lmax_hist_left: null
    lmax_hist_right: null
    history_drop_list: DEFAULT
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
      name: A
    right:
      _instruction_: true
      name: A
    name: AA
    lmax: 4
    Lmax: 3
  AAA:
    __cls__: tensorpotential.instructions.compute.CropProductFunction
    n_crop: 8
    is_left_right_equal: null
    lmax_left: null
    lmax_right: null
    lmax_hist: null
    lmax_hist_left: null
    lmax_hist_right: null
    history_drop_list: DEFAULT
    max_sum_l: 6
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
      name: AA
    right:
      _instruction_: true
      name: A
    name: AAA
    lmax: 3
    Lmax: 0
  AAAA:
    __cls__: tensorpotential.instructions.compute.CropProductFunction
    n_crop: 4
    is_left_right_equal: null
    lmax_left: null
    lmax_right: null
    lmax_hist: 3
    lmax_hist_left: null
    lmax_hist_right: null
    history_drop_list: DEFAULT
    max_sum_l: 4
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
      name: AA
    right:
      _instruction_: true
      name: AA
    name: AAAA
    lmax: 2
    Lmax: 0
  atomic_energy:
    __cls__: tensorpotential.instructions.output.CreateOutputTarget
    initial_value: 0.0
    l: 0
    name: atomic_energy
  E:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    out_norm: false
    is_central_atom_type_dependent: true
    number_of_atom_types: 1
    init_vars: random
    normalize: true
    init_target_value: zeros
    simplify: true
    scale: 1.0
    lora_config: null
    lm_first: false
    instructions:
    - _instruction_: true
      name: A
    - _instruction_: true
      name: AA
    - _instruction_: true
      name: AAA
    - _instruction_: true
      name: AAAA
    name: E
    ls_max: 0
    n_in:
    - 12
    - 12
    - 8
    - 4
    n_out: 4
    allowed_l_p:
    - - 0
      - 1
  FSOut2ScalarTarget:
    __cls__: tensorpotential.instructions.output.FSOut2ScalarTarget
    fs_parameters:
    - - 1.0
      - 1.0
    - - 1.0
      - 0.5
    - - 1.0
      - 2
    - - 1.0
      - 0.75
    name: FSOut2ScalarTarget
    l: 0
    origin:
    - _instruction_: true
      name: E
    target:
      _instruction_: true
      name: atomic_energy
  ConstantScaleShiftTarget:
    __cls__: tensorpotential.instructions.output.ConstantScaleShiftTarget
    scale: 1.5701839956273047
    shift: 0
    atomic_shift_map: null
    chemical_embedding: null
    name: ConstantScaleShiftTarget
    l: 0
    target:
      _instruction_: true
      name: atomic_energy
