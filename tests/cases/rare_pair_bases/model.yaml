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
  g1:
    __cls__: tensorpotential.instructions.compute.BondSpecificRadialBasisFunction
    name: g1
    basis_type: RadSinBessel
    nfunc: 5
    bonds: {_instruction_: true, name: BondLength}
    element_map: {Cu: 0, O: 1, H: 2}
    cutoff_dict: {Cu*: 4.9, H: 3.1, OH: 3.8, CuO: 4.4, FeO: 2.0}
    cutoff: 4.2
  g2:
    __cls__: tensorpotential.instructions.compute.BondSpecificRadialBasisFunction
    name: g2
    basis_type: RadSinBessel
    nfunc: 4
    normalize: true
    cutoff_function_param: 7
    bonds: {_instruction_: true, name: BondLength}
    element_map: {Cu: 0, O: 1, H: 2}
    cutoff_dict: {Cu*: 4.9, H: 3.1, OH: 3.8, CuO: 4.4, FeO: 2.0}
    cutoff: 4.2
  g3:
    __cls__: tensorpotential.instructions.compute.BondSpecificRadialBasisFunction
    name: g3
    basis_type: Gaussian
    nfunc: 6
    trainable: true
    init_gamma: 0.9
    bonds: {_instruction_: true, name: BondLength}
    element_map: {Cu: 0, O: 1, H: 2}
    cutoff_dict: {Cu*: 4.9, H: 3.1, OH: 3.8, CuO: 4.4, FeO: 2.0}
    cutoff: 4.2
  R0:
    __cls__: tensorpotential.instructions.compute.LinearRadialFunction
    name: R0
    basis: {_instruction_: true, name: g1}
    n_rad_max: 3
    lmax: 2
  A0:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    name: A0
    radial: {_instruction_: true, name: R0}
    angular: {_instruction_: true, name: Y}
    indicator: {_instruction_: true, name: Z}
    avg_n_neigh: 9.0
  R1:
    __cls__: tensorpotential.instructions.compute.LinearRadialFunction
    name: R1
    basis: {_instruction_: true, name: g2}
    n_rad_max: 3
    lmax: 2
  A1:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    name: A1
    radial: {_instruction_: true, name: R1}
    angular: {_instruction_: true, name: Y}
    indicator: {_instruction_: true, name: Z}
    avg_n_neigh: 9.0
  R2:
    __cls__: tensorpotential.instructions.compute.LinearRadialFunction
    name: R2
    basis: {_instruction_: true, name: g3}
    n_rad_max: 3
    lmax: 2
  A2:
    __cls__: tensorpotential.instructions.compute.SingleParticleBasisFunctionScalarInd
    name: A2
    radial: {_instruction_: true, name: R2}
    angular: {_instruction_: true, name: Y}
    indicator: {_instruction_: true, name: Z}
    avg_n_neigh: 9.0
  A:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: A
    instructions:
    - {_instruction_: true, name: A0}
    - {_instruction_: true, name: A1}
    - {_instruction_: true, name: A2}
    ls_max: 2
    n_out: 4
    allowed_l_p:
    - [0, 1]
    - [1, -1]
    - [2, 1]
    - [3, -1]
  AA:
    __cls__: tensorpotential.instructions.compute.ProductFunction
    name: AA
    left: {_instruction_: true, name: A}
    right: {_instruction_: true, name: A}
    lmax: 2
    Lmax: 0
  rho1:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: rho1
    instructions:
    - {_instruction_: true, name: A}
    ls_max: 0
    n_out: 4
    allowed_l_p:
    - [0, 1]
    is_central_atom_type_dependent: true
    number_of_atom_types: 3
  rho2:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: rho2
    instructions:
    - {_instruction_: true, name: AA}
    ls_max: 0
    n_out: 4
    allowed_l_p:
    - [0, 1]
  atomic_energy: {__cls__: tensorpotential.instructions.output.CreateOutputTarget,
    name: atomic_energy}
  out1:
    __cls__: tensorpotential.instructions.output.LinMLPScalarReadOut
    name: out1
    origin:
    - {_instruction_: true, name: rho1}
    - {_instruction_: true, name: rho2}
    target: {_instruction_: true, name: atomic_energy}
    hidden_layers: [5]
    element_dependent: true
    number_of_atom_types: 3
  out2:
    __cls__: tensorpotential.instructions.output.LinMLPScalarReadOut
    name: out2
    origin:
    - {_instruction_: true, name: rho1}
    - {_instruction_: true, name: rho2}
    target: {_instruction_: true, name: atomic_energy}
    hidden_layers: [5, 3]
    activation: [tanh, silu]
    mlp_mode: shared
  ZBL:
    __cls__: tensorpotential.instructions.compute.ZBLPotential
    name: ZBL
    bonds: {_instruction_: true, name: BondLength}
    cutoff: {H*: 3.5, CuCu: 2.9}
    element_map: {Cu: 0, O: 1, H: 2}
    delta_cutoff: 0.4
  zbl:
    __cls__: tensorpotential.instructions.output.LinearOut2Target
    name: zbl
    origin:
    - {_instruction_: true, name: ZBL}
    target: {_instruction_: true, name: atomic_energy}
