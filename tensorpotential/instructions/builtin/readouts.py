"""Targets and read-outs: the instructions that turn features into the atomic energy.

A target t is an output of the model, such as `atomic_energy`. One instruction creates it, and the
later ones add to it or scale it in place. A target is always float64.
"""

import math
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from tensorpotential.errors import ModelError
from tensorpotential.instructions.builtin import dense
from tensorpotential.instructions.instruction import (
    Activation,
    Degree,
    Index,
    Instruction,
    Number,
    Positive,
    Ref,
    Refs,
    Width,
    Widths,
)
from tensorpotential.instructions.lowering import Context, Value
from tensorpotential.instructions.weights import (
    Distribution,
    LoraConfig,
    drawn_from,
    equal_to,
    normal,
)
from tensorpotential.program import build as b
from tensorpotential.program.graph import Node
from tensorpotential.program.primitives import Table

_EPSILON = 1e-16


def _broadcast_sum(*terms: Node) -> Node:
    rows, channels = (max(sizes) for sizes in zip(*(term.shape for term in terms), strict=True))
    if any(term.rows not in (1, rows) or term.channels not in (1, channels) for term in terms):
        raise ModelError("its output does not have the shape of its target. Check n_out.")
    ones = b.filled(1, "atom", (rows, channels), double=True)
    wide = (b.cast(term, double=True) for term in terms)
    return b.add(*(x if x.shape == ones.shape else b.multiply(x, ones) for x in wide))


def _of_element(values: Node) -> Node:
    return b.lookup(values, "center", "atom", double=True)


class CreateOutputTarget(Instruction):
    """Create a target: t = initial_value."""

    initial_value: Number = 0.0
    l: Degree = 0

    def lower(self, ctx: Context) -> Value:
        return Value("target", b.filled(self.initial_value, "atom", (1, 1), double=True))


class _TargetUpdate(Instruction):
    """The base of the instructions that change a target. By default they add `_terms` to it."""

    target: Ref
    l: Degree = 0

    def lower(self, ctx: Context) -> Value:
        old = ctx.get(self.target, "target").node
        new = self._updated(ctx, old)
        ctx.values[self.target] = Value("target", new)
        return Value("read-out", new)

    def _updated(self, ctx: Context, t: Node) -> Node:
        return _broadcast_sum(t, *self._terms(ctx))

    def _terms(self, ctx: Context) -> list[Node]:
        raise NotImplementedError


class _ReadOut(_TargetUpdate):
    """The base of the instructions that add a function of the features in `origin` to a target."""

    origin: Refs

    def _origins(self, ctx: Context) -> list[Node]:
        """The first row of each feature in `origin`."""
        origins = [b.take_rows(ctx.get(name, "atomic feature").node, [0]) for name in self.origin]
        if len({x.channels for x in origins}) > 1:
            raise ModelError("the instructions in 'origin' must have equally many channels.")
        return origins


class LinearOut2Target(_ReadOut):
    """A linear read-out: t += Σ origin, or Σ dense(origin) if it is `trainable`."""

    trainable: bool = False
    n_out: Width = 1
    init_type: Distribution = "zeros"

    def _terms(self, ctx: Context) -> list[Node]:
        origins = self._origins(ctx)
        if not self.trainable:
            return origins
        shape, start = (origins[0].channels, self.n_out), drawn_from(self.init_type)
        matrices = [ctx.weight(f"lins/{k}/w", shape, start) for k in range(len(origins))]
        return [b.matmul(x, w, shape[0] ** -0.5) for x, w in zip(origins, matrices, strict=True)]


class FSOut2ScalarTarget(_ReadOut):
    """The Finnis-Sinclair embedding of the densities ρ = Σ origin.

        t += Σ_k c_k · F(ρ_k, m_k)
        F(ρ, m) = sign(ρ) · ((|ρ| + m^(1/(1−m)) e^−|ρ|)^m − m^(m/(1−m)) e^−|ρ|),    F(ρ, 1) = ρ

    `fs_parameters` lists the pairs (c_k, m_k).
    """

    fs_parameters: Annotated[tuple[tuple[Number, Positive], ...], Field(min_length=1)] | None = None

    def _terms(self, ctx: Context) -> list[Node]:
        densities = b.cast(b.add(*self._origins(ctx)), double=True)
        parameters = self.fs_parameters or ((1.0, 1.0), (1.0, 0.5))
        if len(parameters) != densities.channels:
            raise ModelError(f"give {densities.channels} fs_parameters, one for each channel.")
        return [
            b.affine(self._embed(b.window(densities, k, 1), m), c)
            for k, (c, m) in enumerate(parameters)
        ]

    @staticmethod
    def _embed(rho: Node, m: float) -> Node:
        if abs(m - 1) < 1e-10:
            return rho
        sign = b.function(rho, "sign")
        size = b.multiply(rho, sign)
        decay = b.function(b.affine(size, -1), "exp")
        shifted = b.power(b.add(size, b.affine(decay, m ** (1 / (1 - m)))), m)
        return b.multiply(sign, b.add(shifted, b.affine(decay, -(m ** (m / (1 - m))))))


class _MLPReadOut(_ReadOut):
    hidden_layers: Widths | None = None
    n_out: Width = 1

    ignores_other_settings = True

    @property
    def _hidden(self) -> tuple[int, ...]:
        return (32,) if self.hidden_layers is None else self.hidden_layers


class MLPOut2ScalarTarget(_MLPReadOut):
    """A network as the read-out: t += MLP(x), with x = Σ origin.

    If `normalize` is "layer", x is first divided by its root mean square and multiplied by a
    weight.
    """

    activation: Activation | None = None
    normalize: Annotated[Literal["layer"] | None, BeforeValidator(lambda x: x or None)] = None
    lora_config: LoraConfig | None = None

    def _terms(self, ctx: Context) -> list[Node]:
        return [self._network(ctx, b.add(*self._origins(ctx)))]

    def _network(self, ctx: Context, x: Node) -> Node:
        if self.normalize:
            scale = ctx.weight("scale", (1, x.channels), normal(1e-16))
            x = b.multiply(dense.rms_normalized(x, _EPSILON), b.shared(scale, x))
        mlp = dense.MLP("mlp/layer{}", self._hidden, self.activation, lora=self.lora_config)
        return mlp(ctx, x, self.n_out)


class LinMLPOut2ScalarTarget(MLPOut2ScalarTarget):
    """A read-out that is linear in the first channel and a network in the others.

        t += x_0 + MLP(x_1 …),    x = Σ origin

    `normalize` acts only on the input of the network.
    """

    def _terms(self, ctx: Context) -> list[Node]:
        first, rest = dense.split_first_channel(b.add(*self._origins(ctx)))
        return [first, self._network(ctx, rest)]


class LinMLPOut2ScalarTarget_v2(_MLPReadOut):
    """A read-out like LinMLPOut2ScalarTarget, with the layers of MLPRadialFunction_v2."""

    activation: Activation | tuple[Activation, ...] = "tanh"
    normalize: bool = True

    def _terms(self, ctx: Context) -> list[Node]:
        first, rest = dense.split_first_channel(b.add(*self._origins(ctx)))
        mlp = dense.MLP("layers/{}", self._hidden, self.activation, normalize=self.normalize)
        return [first, mlp(ctx, rest, self.n_out)]


class LinMLPScalarReadOut(_MLPReadOut):
    """A read-out with a linear term and a normalized network input for each origin o.

        t += Σ_o alpha_o x_o0 + Σ_o MLP_o(y_o),    y_o = scales_o rms(x_o1 …)

    If `mlp_mode` is "shared", a single MLP(Σ_o y_o) replaces the sum of networks.
    """

    activation: Activation | tuple[Activation, ...] = "silu"
    mlp_mode: Literal["per_input", "shared"] = "per_input"
    element_dependent: bool = False
    number_of_atom_types: Index | None = None

    def _terms(self, ctx: Context) -> list[Node]:
        terms, inputs = [], []
        for k, origin in enumerate(self._origins(ctx)):
            first, rest = dense.split_first_channel(origin)
            alpha = ctx.weight(f"alpha/{k}", (), equal_to(float(k == 0)))
            scale = ctx.weight(f"scales/{k}", (1, rest.channels), equal_to(0))
            terms.append(b.multiply(first, b.shared(alpha, first)))
            inputs.append(b.multiply(dense.rms_normalized(rest, _EPSILON), b.shared(scale, rest)))
        elements = ctx.element_axis(self.element_dependent, self.number_of_atom_types)
        for k, y in enumerate([b.add(*inputs)] if self.mlp_mode == "shared" else inputs):
            path = f"mlp_layers/{k}/{{}}"
            mlp = dense.MLP(path, self._hidden, self.activation, element_axis=elements)
            terms.append(mlp(ctx, y, self.n_out))
        return terms


class LinearOut2EquivarTarget(_ReadOut):
    """A read-out for a vector or a tensor: t += Σ origin, in Cartesian components.

    They are x y z for l = 1. For l = 2 they are xx yy zz xy xz yz, or the whole 3 × 3 matrix.
    """

    l: Literal[1, 2]
    full_r2_form: bool = False

    def _terms(self, ctx: Context) -> list[Node]:
        third = 1 / math.sqrt(3)
        xx, yy, zz = [(4, 0.5), (2, -third / 2)], [(4, -0.5), (2, -third / 2)], [(2, third)]
        xy, xz, yz = [(0, 0.5)], [(3, 0.5)], [(1, 0.5)]
        matrix = [xx, xy, xz, xy, yy, yz, xz, yz, zz]
        rows = matrix if self.full_r2_form else [xx, yy, zz, xy, xz, yz]
        if self.l == 1:
            rows = [[(2, 1.0)], [(0, 1.0)], [(1, 1.0)]]
        table = Table.of(((k, *term) for k, terms in enumerate(rows) for term in terms), 2)
        origins = [ctx.feature(name) for name in self.origin]
        if any([block.l for block in x.blocks] != [self.l] for x in origins):
            raise ModelError(f"each origin must be a single block of degree {self.l}.")
        return [b.mix(x.node, table, len(rows)) for x in origins]


class ConstantScaleShiftTarget(_TargetUpdate):
    """Scale and shift a target.

    t ← scale · t + shift + atomic_shift_map[element] + Z · embedding_shift / √size
    """

    scale: Number = 1.0
    shift: Number = 0.0
    atomic_shift_map: dict[Index, Number] | None = None
    chemical_embedding: Ref | None = None

    def _updated(self, ctx: Context, t: Node) -> Node:
        shifts = []
        if self.atomic_shift_map is not None:
            shifts.append(b.constant(ctx.per_element("atomic_shift_map", self.atomic_shift_map)))
        if self.chemical_embedding:
            z = ctx.embedding(self.chemical_embedding)
            projection = ctx.weight("embedding_shift", (z.shape[1], 1))
            shifts.append(dense.scaled(b.einsum("ed,da->e", z, projection), z.shape[1] ** -0.5))
        if shifts and self.shift:
            raise ModelError("with atomic_shift_map or chemical_embedding, shift must be 0.")
        return _broadcast_sum(b.affine(t, self.scale, self.shift), *map(_of_element, shifts))


class TrainableShiftTarget(_TargetUpdate):
    """Add a trainable shift for each element: t += at_shifts[element]."""

    number_of_atom_types: Index

    def _terms(self, ctx: Context) -> list[Node]:
        shape = (*ctx.element_axis(True, self.number_of_atom_types), 1)
        return [_of_element(ctx.weight("at_shifts", shape, equal_to(0), per_element=True))]


class TrainableShiftTarget_v2(_TargetUpdate):
    """Add a trainable shift that comes from the chemical embedding: t += Z[element] · proj."""

    chemical_embedding: Ref

    def _terms(self, ctx: Context) -> list[Node]:
        z = ctx.embedding(self.chemical_embedding)
        projection = ctx.weight("proj", (z.shape[1], 1), equal_to(0))
        return [_of_element(b.einsum("ed,da->e", z, projection))]
