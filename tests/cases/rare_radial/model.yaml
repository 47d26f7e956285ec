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
    norm: true
  Z:
    __cls__: tensorpotential.instructions.compute.ScalarChemicalEmbedding
    name: Z
    element_map: {Cu: 0, O: 1, H: 2}
    embedding_size: 5
  g1:
    __cls__: tensorpotential.instructions.compute.RadialBasis
    name: g1
    bonds: {_instruction_: true, name: BondLength}
    basis_type: Cheb
    nfunc: 6
    rcut: 5.0
    p: 6
    normalized: true
    kind: 2
    reversed: true
  g2:
    __cls__: tensorpotential.instructions.compute.RadialBasis
    name: g2
    bonds: {_instruction_: true, name: BondLength}
    basis_type: RadSinBessel
    nfunc: 5
    rcut: 4.2
    p: 5
    normalized: true
  g3:
    __cls__: tensorpotential.instructions.compute.RadialBasis
    name: g3
    bonds: {_instruction_: true, name: BondLength}
    basis_type: Gaussian
    nfunc: 7
    rcut: 4.6
    p: 4
    rmin: 0.7
    init_gamma: 1.3
    trainable: true
  R1:
    __cls__: tensorpotential.instructions.compute.MLPRadialFunction
    name: R1
    basis: {_instruction_: true, name: g1}
    hidden_layers: [7]
    chemical_embedding_i: {_instruction_: true, name: Z}
    chemical_embedding_j: {_instruction_: true, name: Z}
    n_rad_max: 3
    lmax: 2
  R2:
    __cls__: tensorpotential.instructions.compute.MLPRadialFunction
    name: R2
    basis: {_instruction_: true, name: g2}
    hidden_layers: [6, 5]
    norm: true
    activation: sigmoid
    n_rad_max: 3
    lmax: 2
  R3:
    __cls__: tensorpotential.instructions.compute.MLPRadialFunction_v2
    name: R3
    basis: {_instruction_: true, name: g3}
    hidden_layers: [6, 5]
    activation: [tanh, silu]
    normalize: false
    chem_embedding: {_instruction_: true, name: Z}
    n_rad_max: 3
    lmax: 2
  R4:
    __cls__: tensorpotential.instructions.compute.MLPRadialFunction_v2
    name: R4
    basis: {_instruction_: true, name: g1}
    hidden_layers: [6]
    chem_embedding: {_instruction_: true, name: Z}
    embed_i: true
    embed_j: false
    n_rad_max: 3
    lmax: 2
  R5:
    __cls__: tensorpotential.instructions.compute.MLPRadialFunction_v2
    name: R5
    basis: {_instruction_: true, name: g2}
    hidden_layers: [6]
    activation: tanh
    chem_embedding: {_instruction_: true, name: Z}
    embed_i: true
    embed_j: true
    n_rad_max: 3
    lmax: 2
  A1:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    name: A1
    radial: {_instruction_: true, name: R1}
    angular: {_instruction_: true, name: Y}
    indicator: {_instruction_: true, name: Z}
    indicator_l_depend: true
    avg_n_neigh: 11.0
  A2:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    name: A2
    radial: {_instruction_: true, name: R2}
    angular: {_instruction_: true, name: Y}
    avg_n_neigh: {0: 9.0, 1: 14.0, 2: 0.0}
  A3:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    name: A3
    radial: {_instruction_: true, name: R3}
    angular: {_instruction_: true, name: Y}
    indicator: {_instruction_: true, name: Z}
    avg_n_neigh: {0: 9.0, 1: 14.0, 2: 7.0}
  A4:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    name: A4
    radial: {_instruction_: true, name: R4}
    angular: {_instruction_: true, name: Y}
    indicator: {_instruction_: true, name: Z}
    avg_n_neigh: 12.0
  A5:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    name: A5
    radial: {_instruction_: true, name: R5}
    angular: {_instruction_: true, name: Y}
    avg_n_neigh: 12.0
  Yavg:
    __cls__: tensorpotential.instructions.compute.BondAvgSphericalHarmonic
    name: Yavg
    spherical_harmonics: {_instruction_: true, name: Y}
    bonds: {_instruction_: true, name: BondLength}
    rcut: 3.9
    avg_n_neigh: 5.0
  A:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: A
    instructions:
    - {_instruction_: true, name: A1}
    - {_instruction_: true, name: A2}
    - {_instruction_: true, name: A3}
    - {_instruction_: true, name: A4}
    - {_instruction_: true, name: A5}
    - {_instruction_: true, name: Yavg}
    ls_max: 2
    n_out: 4
    allowed_l_p:
    - [0, 1]
    - [1, -1]
    - [2, 1]
    - [3, -1]
    out_norm: true
    scale: 0.7
  AA:
    __cls__: tensorpotential.instructions.compute.ProductFunction
    name: AA
    left: {_instruction_: true, name: A}
    right: {_instruction_: true, name: A}
    lmax: 2
    Lmax: 0
  rho:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: rho
    instructions:
    - {_instruction_: true, name: A}
    - {_instruction_: true, name: AA}
    ls_max: 0
    n_out: 4
    allowed_l_p:
    - [0, 1]
    normalize: false
    init_target_value: ones
    out_norm: true
    is_central_atom_type_dependent: true
    number_of_atom_types: 3
  atomic_energy: {__cls__: tensorpotential.instructions.output.CreateOutputTarget,
    name: atomic_energy, initial_value: 0.3}
  out:
    __cls__: tensorpotential.instructions.output.MLPOut2ScalarTarget
    name: out
    origin:
    - {_instruction_: true, name: rho}
    target: {_instruction_: true, name: atomic_energy}
    hidden_layers: [5, 4]
    normalize: layer
  lin:
    __cls__: tensorpotential.instructions.output.LinearOut2Target
    name: lin
    origin:
    - {_instruction_: true, name: rho}
    target: {_instruction_: true, name: atomic_energy}
    trainable: true
  shift:
    __cls__: tensorpotential.instructions.output.ConstantScaleShiftTarget
    name: shift
    target: {_instruction_: true, name: atomic_energy}
    scale: 0.8
    atomic_shift_map: {2: 0.1, 0: -1.0, 1: 2.0}
    chemical_embedding: {_instruction_: true, name: Z}
  shift2:
    __cls__: tensorpotential.instructions.output.TrainableShiftTarget_v2
    name: shift2
    target: {_instruction_: true, name: atomic_energy}
    chemical_embedding: {_instruction_: true, name: Z}
