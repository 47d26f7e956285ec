metadata:
  tensorpotential_version: 1.0.0
  param_dtype: float64
instructions:
  BondLength:
    __cls__: tensorpotential.instructions.compute.BondLength
    name: BondLength
  ScaledBondVector:
    __cls__: tensorpotential.instructions.compute.ScaledBondVector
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
    nfunc: 4
    rcut: 4.5
    p: 16
    normalized: false
  Z:
    __cls__: tensorpotential.instructions.compute.ScalarChemicalEmbedding
    name: Z
    element_map:
      Al: 0
      Cu: 1
    embedding_size: 4
    init: random
  R:
    __cls__: tensorpotential.instructions.compute.MLPRadialFunction_v2
    name: R
    n_rad_max: 3
    lmax: 1
    basis:
      _instruction_: true
      name: RadialBasis
    hidden_layers: [64, 64]
    activation: [silu, silu]
  Y:
    __cls__: tensorpotential.instructions.compute.SphericalHarmonic
    name: Y
    vhat:
      _instruction_: true
      name: ScaledBondVector
    lmax: 1
  A:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    name: A
    angular:
      _instruction_: true
      name: Y
    avg_n_neigh: 5.0
    radial:
      _instruction_: true
      name: R
    indicator:
      _instruction_: true
      name: Z
  A1:
    __cls__: tensorpotential.instructions.compute.FCRight2Left
    name: A1
    left:
      _instruction_: true
      name: A
    right:
      _instruction_: true
      name: A
    n_out: 3
    norm_out: true
  AA:
    __cls__: tensorpotential.instructions.compute.ProductFunction
    name: AA
    left:
      _instruction_: true
      name: A1
    right:
      _instruction_: true
      name: A1
    lmax: 1
    Lmax: 1
    keep_parity: [[0, 1], [1, -1], [2, 1], [3, -1], [4, 1], [5, -1], [6, 1]]
    normalize: true
  rho:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: rho
    instructions:
    - _instruction_: true
      name: A
    - _instruction_: true
      name: AA
    n_out: 3
    is_central_atom_type_dependent: true
    number_of_atom_types: 2
    ls_max: [0, 0]
    allowed_l_p: [[0, 1], [1, -1], [2, 1], [3, -1], [4, 1], [5, -1], [6, 1]]
    init_vars: random
  atomic_energy:
    __cls__: tensorpotential.instructions.output.CreateOutputTarget
    name: atomic_energy
  LinMLPOut2ScalarTarget:
    __cls__: tensorpotential.instructions.output.LinMLPOut2ScalarTarget
    name: LinMLPOut2ScalarTarget
    target:
      _instruction_: true
      name: atomic_energy
    origin:
    - _instruction_: true
      name: rho
    hidden_layers: [64]
    activation: silu
  TrainableShiftTarget:
    __cls__: tensorpotential.instructions.output.TrainableShiftTarget
    name: TrainableShiftTarget
    target:
      _instruction_: true
      name: atomic_energy
    number_of_atom_types: 2
