metadata: {param_dtype: float64}
instructions:
  BondLength: {__cls__: tensorpotential.instructions.compute.BondLength, name: BondLength}
  ScaledBondVector:
    __cls__: tensorpotential.instructions.compute.ScaledBondVector
    name: ScaledBondVector
    bond_length: {_instruction_: true, name: BondLength}
  Y:
    __cls__: tensorpotential.instructions.compute.SphericalHarmonic
    name: Y
    vhat: {_instruction_: true, name: ScaledBondVector}
    lmax: 2
  Z:
    __cls__: tensorpotential.instructions.compute.ScalarChemicalEmbedding
    name: Z
    element_map: {Cu: 0, O: 1, H: 2}
    embedding_size: 5
  g:
    __cls__: tensorpotential.instructions.compute.RadialBasis
    name: g
    bonds: {_instruction_: true, name: BondLength}
    basis_type: Cheb
    nfunc: 6
    rcut: 5.0
  R:
    __cls__: tensorpotential.instructions.compute.MLPRadialFunction_v2
    name: R
    basis: {_instruction_: true, name: g}
    hidden_layers: [6]
    n_rad_max: 4
    lmax: 2
  A:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    name: A
    radial: {_instruction_: true, name: R}
    angular: {_instruction_: true, name: Y}
    indicator: {_instruction_: true, name: Z}
    avg_n_neigh: 11.0
  F:
    __cls__: tensorpotential.instructions.compute.FCRight2Left
    name: F
    left: {_instruction_: true, name: A}
    right: {_instruction_: true, name: A}
    n_out: 4
    normalize: false
    is_central_atom_type_dependent: [true, false]
    number_of_atom_types: 3
  P1:
    __cls__: tensorpotential.instructions.compute.GeneralProductFunction
    name: P1
    left: {_instruction_: true, name: A}
    right: {_instruction_: true, name: A}
    lmax: 2
    Lmax: 2
    keep_parity:
    - [0, 1]
    - [0, -1]
    - [1, 1]
    - [1, -1]
    - [2, 1]
    - [2, -1]
    - [3, 1]
    - [3, -1]
    normalize: true
  P2:
    __cls__: tensorpotential.instructions.compute.GeneralProductFunction
    name: P2
    left: {_instruction_: true, name: P1}
    right: {_instruction_: true, name: F}
    lmax: 2
    Lmax: 1
    mode: cp
    rank: 3
    n_out: 5
    keep_parity:
    - [0, 1]
    - [0, -1]
    - [1, 1]
    - [1, -1]
    - [2, 1]
    - [2, -1]
    - [3, 1]
    - [3, -1]
    history_drop_list:
    - ['((2+,1-)1-,0+)', 1]
  P3:
    __cls__: tensorpotential.instructions.compute.GeneralProductFunction
    name: P3
    left: {_instruction_: true, name: P1}
    right: {_instruction_: true, name: P1}
    lmax: 2
    Lmax: 1
    mode: cp_lL
    rank: 2
    use_S: false
    keep_parity:
    - [0, 1]
    - [0, -1]
    - [1, 1]
    - [1, -1]
    - [2, 1]
    - [2, -1]
    - [3, 1]
    - [3, -1]
    max_sum_l: 6
  P4:
    __cls__: tensorpotential.instructions.compute.GeneralProductFunction
    name: P4
    left: {_instruction_: true, name: P1}
    right: {_instruction_: true, name: A}
    lmax: 2
    Lmax: 1
    mode: cp_l
    rank: 3
    lmax_hist_left: 1
    lmax_right: 1
  P5:
    __cls__: tensorpotential.instructions.compute.ProductFunction
    name: P5
    left: {_instruction_: true, name: A}
    right: {_instruction_: true, name: F}
    lmax: 2
    Lmax: 2
    is_left_right_equal: true
    history_drop_list:
    - ['(2,1)', 1]
  P6:
    __cls__: tensorpotential.instructions.compute.CropProductFunction
    name: P6
    left: {_instruction_: true, name: F}
    right: {_instruction_: true, name: A}
    lmax: 2
    Lmax: 1
    is_left_right_equal: true
    n_crop: 3
  F2:
    __cls__: tensorpotential.instructions.compute.FCRight2Left
    name: F2
    left: {_instruction_: true, name: P5}
    right: {_instruction_: true, name: P1}
    left_coefs: false
    norm_out: true
    is_central_atom_type_dependent: true
    number_of_atom_types: 3
  I:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: I
    instructions:
    - {_instruction_: true, name: P2}
    - {_instruction_: true, name: P3}
    - {_instruction_: true, name: P4}
    - {_instruction_: true, name: F2}
    - {_instruction_: true, name: P6}
    ls_max: 1
    n_out: 4
    allowed_l_p:
    - [0, 1]
    - [1, -1]
    - [2, 1]
    - [3, -1]
  YI:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionEquivariantInd
    name: YI
    radial: {_instruction_: true, name: R}
    angular: {_instruction_: true, name: Y}
    indicator: {_instruction_: true, name: I}
    lmax: 2
    Lmax: 2
    chemical_embedding: {_instruction_: true, name: Z}
    max_sum_l: 2
    avg_n_neigh: 8.0
  S:
    __cls__: tensorpotential.instructions.compute.SPBF
    name: S
    bonds: {_instruction_: true, name: BondLength}
    angular: {_instruction_: true, name: Y}
    chemical_embedding: {_instruction_: true, name: Z}
    n_rad_max: 3
    n_rad_basis: 5
    rcut: 4.5
    lmax: 1
    hidden_layers: [6, 5]
    activation: [tanh, silu]
    avg_n_neigh: {0: 9.0, 1: 14.0, 2: 7.0}
  B:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: B
    instructions:
    - {_instruction_: true, name: YI}
    - {_instruction_: true, name: S}
    ls_max: 2
    n_out: 5
    allowed_l_p:
    - [0, 1]
    - [1, -1]
    - [2, 1]
    - [3, -1]
  BB:
    __cls__: tensorpotential.instructions.compute.ProductFunction
    name: BB
    left: {_instruction_: true, name: B}
    right: {_instruction_: true, name: B}
    lmax: 2
    Lmax: 0
  rho:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: rho
    instructions:
    - {_instruction_: true, name: B}
    - {_instruction_: true, name: BB}
    - {_instruction_: true, name: P2}
    - {_instruction_: true, name: P3}
    ls_max: 0
    n_out: 4
    allowed_l_p:
    - [0, 1]
    - [0, -1]
    is_central_atom_type_dependent: true
    number_of_atom_types: 3
  atomic_energy: {__cls__: tensorpotential.instructions.output.CreateOutputTarget,
    name: atomic_energy}
  out:
    __cls__: tensorpotential.instructions.output.LinMLPOut2ScalarTarget
    name: out
    origin:
    - {_instruction_: true, name: rho}
    target: {_instruction_: true, name: atomic_energy}
    hidden_layers: [5]
