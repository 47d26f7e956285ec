metadata:
  tensorpotential_version: 1.0.0
  param_dtype: float64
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
  RadialBasis:
    __cls__: tensorpotential.instructions.compute.RadialBasis
    name: RadialBasis
    bonds:
      _instruction_: true
      name: BondLength
    basis_type: SBessel
    nfunc: 9
    rcut: 5.3
    p: 5
    normalized: false
  R:
    __cls__: tensorpotential.instructions.compute.LinearRadialFunction
    name: R
    n_rad_max: 6
    lmax: 4
    basis:
      _instruction_: true
      name: RadialBasis
    input_shape: null
    init: random
    no_weight_decay: true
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
      Mo: 0
      Nb: 1
      Ta: 2
      W: 3
    embedding_size: 7
    is_trainable: true
    init: random
    lora_config: null
  A:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    name: A
    angular:
      _instruction_: true
      name: Y
    avg_n_neigh: 28.0
    sum_neighbors: true
    radial:
      _instruction_: true
      name: R
    indicator:
      _instruction_: true
      name: Z
    indicator_l_depend: false
    lmax: null
    lora_config: null
  AA:
    __cls__: tensorpotential.instructions.compute.CropProductFunction
    name: AA
    left:
      _instruction_: true
      name: A
    right:
      _instruction_: true
      name: A
    lmax: 4
    Lmax: 3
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
    n_crop: 5
  AAA:
    __cls__: tensorpotential.instructions.compute.CropProductFunction
    name: AAA
    left:
      _instruction_: true
      name: AA
    right:
      _instruction_: true
      name: A
    lmax: 3
    Lmax: 0
    is_left_right_equal: null
    keep_parity: [[0, 1], [1, -1], [2, 1], [3, -1], [4, 1], [5, -1], [6, 1]]
    lmax_left: null
    lmax_right: null
    lmax_hist: null
    lmax_hist_left: null
    lmax_hist_right: null
    max_sum_l: 6
    history_drop_list: []
    normalize: true
    n_crop: 3
  atomic_energy:
    __cls__: tensorpotential.instructions.output.CreateOutputTarget
    name: atomic_energy
    initial_value: 0.0
    l: 0
  E:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: E
    instructions:
    - _instruction_: true
      name: A
    - _instruction_: true
      name: AA
    - _instruction_: true
      name: AAA
    n_out: 2
    is_central_atom_type_dependent: true
    number_of_atom_types: 4
    ls_max: 0
    allowed_l_p: [[0, 1]]
    init_target_value: zeros
    init_vars: random
    normalize: true
    scale: 1.0
    out_norm: false
    lora_config: null
    simplify: true
  FSOut2ScalarTarget:
    __cls__: tensorpotential.instructions.output.FSOut2ScalarTarget
    name: FSOut2ScalarTarget
    target:
      _instruction_: true
      name: atomic_energy
    l: 0
    origin:
    - _instruction_: true
      name: E
    fs_parameters: [[1.0, 1.0], [0.7, 0.5]]
  ConstantScaleShiftTarget:
    __cls__: tensorpotential.instructions.output.ConstantScaleShiftTarget
    name: ConstantScaleShiftTarget
    target:
      _instruction_: true
      name: atomic_energy
    l: 0
    scale: 1.7
    shift: 0.0
    atomic_shift_map:
      0: -1.5
      1: 0.25
      2: -3.125
      3: 2.2
    chemical_embedding: null
