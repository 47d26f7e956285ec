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
    basis_type: SBessel
    nfunc: 6
    rcut: 5.0
    p: 5
    normalized: false
  R:
    __cls__: tensorpotential.instructions.compute.LinearRadialFunction
    name: R
    n_rad_max: 4
    lmax: 2
    basis:
      _instruction_: true
      name: RadialBasis
    init: random
  Y:
    __cls__: tensorpotential.instructions.compute.SphericalHarmonic
    name: Y
    vhat:
      _instruction_: true
      name: ScaledBondVector
    lmax: 2
  Z:
    __cls__: tensorpotential.instructions.compute.ScalarChemicalEmbedding
    name: Z
    element_map:
      Mo: 0
      Nb: 1
    embedding_size: 4
    init: random
  A:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    name: A
    angular:
      _instruction_: true
      name: Y
    avg_n_neigh: 30.0
    radial:
      _instruction_: true
      name: R
    indicator:
      _instruction_: true
      name: Z
  AA:
    __cls__: tensorpotential.instructions.compute.CropProductFunction
    name: AA
    left:
      _instruction_: true
      name: A
    right:
      _instruction_: true
      name: A
    lmax: 2
    Lmax: 3
    keep_parity: [[0, 1], [1, -1], [2, 1], [3, -1], [4, 1], [5, -1], [6, 1]]
    lmax_hist: null
    max_sum_l: null
    normalize: true
    n_crop: 2
  atomic_energy:
    __cls__: tensorpotential.instructions.output.CreateOutputTarget
    name: atomic_energy
  E:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: E
    instructions:
    - _instruction_: true
      name: A
    - _instruction_: true
      name: AA
    n_out: 4
    is_central_atom_type_dependent: true
    number_of_atom_types: 2
    ls_max: [0, 0]
    allowed_l_p: [[0, 1]]
    init_vars: random
  FSOut2ScalarTarget:
    __cls__: tensorpotential.instructions.output.FSOut2ScalarTarget
    name: FSOut2ScalarTarget
    target:
      _instruction_: true
      name: atomic_energy
    origin:
    - _instruction_: true
      name: E
    fs_parameters: [[1.0, 1.0], [1.0, 0.5], [1.0, 2.0], [1.0, 0.75]]
  ConstantScaleShiftTarget:
    __cls__: tensorpotential.instructions.output.ConstantScaleShiftTarget
    name: ConstantScaleShiftTarget
    target:
      _instruction_: true
      name: atomic_energy
    scale: 1.0
    shift: 0.0
    atomic_shift_map: null
