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
  AA:
    __cls__: tensorpotential.instructions.compute.ProductFunction
    name: AA
    left: {_instruction_: true, name: A}
    right: {_instruction_: true, name: A}
    lmax: 2
    Lmax: 2
  N1:
    __cls__: tensorpotential.instructions.compute.EquivariantRMSNorm
    name: N1
    input: {_instruction_: true, name: AA}
    balance_degrees: false
  N2:
    __cls__: tensorpotential.instructions.compute.EquivariantRMSNorm
    name: N2
    input: {_instruction_: true, name: AA}
    split_norm: true
    center_l0: true
    center_l0_bias: true
  N3:
    __cls__: tensorpotential.instructions.compute.EquivariantRMSNorm
    name: N3
    input: {_instruction_: true, name: AA}
    normalize_l0_only: true
    split_norm: true
  N4:
    __cls__: tensorpotential.instructions.compute.EquivariantRMSNorm
    name: N4
    input: {_instruction_: true, name: AA}
    split_norm: true
    balance_degrees: false
  G1:
    __cls__: tensorpotential.instructions.compute.EquivariantGate
    name: G1
    input: {_instruction_: true, name: AA}
  G2:
    __cls__: tensorpotential.instructions.compute.EquivariantGate
    name: G2
    input: {_instruction_: true, name: AA}
    hidden_dim: 5
    mix_channels: 3
  G3:
    __cls__: tensorpotential.instructions.compute.EquivariantGate
    name: G3
    input: {_instruction_: true, name: A}
    hidden_dim: 2
    use_bias: false
  B:
    __cls__: tensorpotential.instructions.compute.FunctionReduceN
    name: B
    instructions:
    - {_instruction_: true, name: N1}
    - {_instruction_: true, name: N2}
    - {_instruction_: true, name: N3}
    - {_instruction_: true, name: N4}
    - {_instruction_: true, name: G1}
    - {_instruction_: true, name: G2}
    - {_instruction_: true, name: G3}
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
    ls_max: 0
    n_out: 4
    allowed_l_p:
    - [0, 1]
  LN:
    __cls__: tensorpotential.instructions.compute.InvariantLayerRMSNorm
    name: LN
    inpt: {_instruction_: true, name: rho}
    type: sep_lin_gate
  atomic_energy: {__cls__: tensorpotential.instructions.output.CreateOutputTarget,
    name: atomic_energy}
  out:
    __cls__: tensorpotential.instructions.output.LinMLPOut2ScalarTarget
    name: out
    origin:
    - {_instruction_: true, name: LN}
    target: {_instruction_: true, name: atomic_energy}
    hidden_layers: [5]
    activation: sigmoid
  shift:
    __cls__: tensorpotential.instructions.output.ConstantScaleShiftTarget
    name: shift
    target: {_instruction_: true, name: atomic_energy}
    scale: 0.8
    shift: 0.4
  V:
    __cls__: tensorpotential.instructions.compute.FunctionReduceParticular
    name: V
    instructions:
    - {_instruction_: true, name: B}
    - {_instruction_: true, name: AA}
    selected_l: 2
    selected_p: 1
    n_out: 1
    out_norm: true
  quadrupole: {__cls__: tensorpotential.instructions.output.CreateOutputTarget, name: quadrupole,
    l: 2}
  q:
    __cls__: tensorpotential.instructions.output.LinearOut2EquivarTarget
    name: q
    origin:
    - {_instruction_: true, name: V}
    target: {_instruction_: true, name: quadrupole}
    l: 2
    full_r2_form: true
