metadata:
  tensorpotential_version: 1.0.0
  param_dtype: float32
  shortest_distances:
    Cu-Cu: 1.848
  free_atoms:
    Cu: data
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
    nfunc: 15
    rcut: 5.7
    p: 5
    normalized: false
  R:
    __cls__: tensorpotential.instructions.compute.LinearRadialFunction
    name: R
    n_rad_max: 8
    lmax: 3
    basis:
      _instruction_: true
      name: RadialBasis
  'Y':
    __cls__: tensorpotential.instructions.compute.SphericalHarmonic
    name: 'Y'
    vhat:
      _instruction_: true
      name: ScaledBondVector
    lmax: 3
  Z:
    __cls__: tensorpotential.instructions.compute.ScalarChemicalEmbedding
    name: Z
    element_map:
      Cu: 0
    embedding_size: 8
    init: random
  A:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    name: A
    angular:
      _instruction_: true
      name: 'Y'
    avg_n_neigh: 59.311688311688314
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
    n_out: 8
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
    lmax: 3
    Lmax: 3
    keep_parity: [[0, 1], [1, -1], [2, 1], [3, -1], [4, 1], [5, -1], [6, 1]]
    normalize: true
  AA1:
    __cls__: tensorpotential.instructions.compute.FCRight2Left
    name: AA1
    left:
      _instruction_: true
      name: AA
    right:
      _instruction_: true
      name: A
    n_out: 8
    norm_out: true
  AAA:
    __cls__: tensorpotential.instructions.compute.ProductFunction
    name: AAA
    left:
      _instruction_: true
      name: AA1
    right:
      _instruction_: true
      name: A
    lmax: 3
    Lmax: 0
    keep_parity: [[0, 1], [1, -1], [2, 1], [3, -1], [4, 1], [5, -1], [6, 1]]
    normalize: true
  AA2:
    __cls__: tensorpotential.instructions.compute.FCRight2Left
    name: AA2
    left:
      _instruction_: true
      name: AA
    right:
      _instruction_: true
      name: A
    n_out: 8
    norm_out: true
  AAAA:
    __cls__: tensorpotential.instructions.compute.ProductFunction
    name: AAAA
    left:
      _instruction_: true
      name: AA2
    right:
      _instruction_: true
      name: AA2
    lmax: 3
    Lmax: 0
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
    - _instruction_: true
      name: AAA
    - _instruction_: true
      name: AAAA
    n_out: 5
    is_central_atom_type_dependent: true
    number_of_atom_types: 1
    ls_max: [0, 0, 0, 0]
    allowed_l_p: [[0, 1]]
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
    normalize: null
  ConstantScaleShiftTarget:
    __cls__: tensorpotential.instructions.output.ConstantScaleShiftTarget
    name: ConstantScaleShiftTarget
    target:
      _instruction_: true
      name: atomic_energy
    scale: 0.8839717503926281
    shift: 0.0
    atomic_shift_map:
      0: 3.51
  ZBL:
    __cls__: tensorpotential.instructions.compute.ZBLPotential
    name: ZBL
    bonds:
      _instruction_: true
      name: BondLength
    cutoff:
      CuCu: 1.84
    element_map:
      Cu: 0
  zbl_output:
    __cls__: tensorpotential.instructions.output.LinearOut2Target
    name: zbl_output
    target:
      _instruction_: true
      name: atomic_energy
    origin:
    - _instruction_: true
      name: ZBL
