"""Norms and gates. Each keeps the blocks of its input."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from tensorpotential.errors import ModelError
from tensorpotential.instructions.builtin import dense
from tensorpotential.instructions.instruction import Instruction, Positive, Ref, Width
from tensorpotential.instructions.lowering import Context, Value
from tensorpotential.instructions.weights import Distribution, drawn_from, equal_to
from tensorpotential.program import build as b
from tensorpotential.program.graph import Node
from tensorpotential.program.primitives import Table
from tensorpotential.symmetry.blocks import Block

_EPSILON = {"float32": 1e-8, "float64": 1e-12}


def _per_block(x: Node, factors: Node, blocks: Sequence[Block], rows: Sequence[int]) -> Node:
    """Multiply each of these blocks of x by its row of `factors`. The other blocks become zero."""
    terms = ((m, m, row, 1) for block, row in zip(blocks, rows, strict=True) for m in block.rows)
    return b.couple(x, factors, Table.of(terms, 3), x.rows)


def _only(x: Node, blocks: Sequence[Block], factor: float = 1.0) -> Node:
    """Multiply these blocks of x by a number. The other blocks become zero."""
    return b.mix(x, Table.of(((m, m, factor) for block in blocks for m in block.rows), 2), x.rows)


class InvariantLayerRMSNorm(Instruction):
    """An RMS norm over the channels of a scalar: scale · x / sqrt(mean(x²) + 1e-10).

    The type `full` normalizes all channels. `only_nonlin` passes channel 0 through unchanged, and
    `sep_lin_gate` multiplies it by a weight of its own.
    """

    inpt: Ref
    type: Literal["full", "only_nonlin", "sep_lin_gate"] = "only_nonlin"
    init: Distribution = "zeros"

    ignores_other_settings = True

    def lower(self, ctx: Context) -> Value:
        value = ctx.feature(self.inpt)
        if value.node.rows != 1:
            raise ModelError(f"{self.inpt!r} must have a single, scalar component.")
        if self.type == "full":
            return replace(value, node=self._normalized(ctx, value.node))
        first, rest = dense.split_first_channel(value.node)
        if self.type == "sep_lin_gate":
            gate = ctx.weight("lin_scale", (1, 1), drawn_from(self.init))
            first = b.multiply(first, b.shared(gate, first))
        return replace(value, node=b.concatenate_channels(first, self._normalized(ctx, rest)))

    def _normalized(self, ctx: Context, x: Node) -> Node:
        scale = ctx.weight("scale", (1, x.channels, 1), drawn_from(self.init))
        return b.multiply(dense.rms_normalized(x, 1e-10), b.shared(b.reshape(scale, 1, -1), x))


class EquivariantRMSNorm(Instruction):
    """An RMS norm of an equivariant array: affine_weight[block, n] · x / sqrt(v + ε).

    v is the mean over the degrees of mean(x²). ε is 1e-12 in a float64 model and 1e-8 in a float32
    one, whatever precision it is run in. A model that has been cast keeps its former ε in
    `epsilon`.
    """

    input: Ref
    center_l0: bool = False
    center_l0_bias: bool = False
    balance_degrees: bool = True
    split_norm: bool = False
    normalize_l0_only: bool = False
    init: Distribution = "zeros"
    epsilon: Positive | None = None

    ignores_other_settings = True

    def for_dtype(self, dtype: str) -> Instruction:
        epsilon = self.epsilon or _EPSILON[self.origin_dtype or dtype]
        pinned = None if epsilon == _EPSILON[dtype] else epsilon
        copy = super().for_dtype(dtype)
        return copy if pinned == self.epsilon else copy.model_copy(update={"epsilon": pinned})

    def lower(self, ctx: Context) -> Value:
        value = ctx.feature(self.input)
        x, blocks = value.node, value.blocks
        scalars = [block for block in blocks if block.l == 0]
        others = [block for block in blocks if block.l > 0]
        if self.center_l0:
            x = b.add(x, dense.channel_mean(ctx, _only(x, scalars, -1)))

        groups = [scalars, others] if self.split_norm else [list(blocks)]
        terms = []
        if self.normalize_l0_only:
            groups, terms = [scalars], [_only(x, others)]
        weight = ctx.weight("affine_weight", (len(blocks), x.channels), drawn_from(self.init))
        numbers = {block: k for k, block in enumerate(blocks)}
        for group in filter(None, groups):
            factors = b.multiply(b.shared(weight, x), self._inverse_norm(ctx, x, group))
            terms.append(_per_block(x, factors, group, [numbers[block] for block in group]))
        if self.center_l0 and self.center_l0_bias:
            bias = ctx.weight("l0_bias", (1, x.channels, x.rows), equal_to(0))
            terms.append(_only(b.shared(b.einsum("anm->mn", bias), x), scalars))
        return replace(value, node=b.add(*terms))

    def _inverse_norm(self, ctx: Context, x: Node, blocks: Sequence[Block]) -> Node:
        degree = {m: block.l * self.balance_degrees for block in blocks for m in block.rows}
        rows_of = Counter(degree.values())
        shares = (
            (0, m, m, 1 / (rows_of[l] * len(rows_of) * x.channels)) for m, l in degree.items()
        )
        mean_square = b.couple(x, x, Table.of(shares, 3), 1, channels=1)
        return b.power(b.affine(mean_square, 1, self.epsilon or _EPSILON[ctx.dtype]), -0.5)


class EquivariantGate(Instruction):
    """A gate on each block: x[block, n] · sigmoid(γ[block, n]).

    γ is computed from the components of degree 0, so the result stays equivariant.
    """

    input: Ref
    hidden_dim: Width | None = None
    use_bias: bool = True
    mix_channels: Width | None = None

    ignores_other_settings = True

    def lower(self, ctx: Context) -> Value:
        value = ctx.feature(self.input)
        x, blocks = value.node, value.blocks
        rows = [block.start for block in blocks if block.l == 0]
        if not rows:
            raise ModelError(f"{self.input!r} has no component of degree 0.")
        s = b.take_rows(x, rows)
        if mixed := self.mix_channels:
            s = b.matmul(s, ctx.weight("mix_weight", (x.channels, mixed)), x.channels**-0.5)
            back = ctx.weight("mix_weight_back", (mixed, x.channels))
            s = b.matmul(dense.activate(s, "silu"), back, mixed**-0.5)
        if self.hidden_dim:
            hidden = self._over_rows(ctx, s, "gate_w1", "gate_b1", self.hidden_dim)
            s = dense.activate(hidden, "silu")
            gamma = self._over_rows(ctx, s, "gate_w2", "gate_b2", len(blocks))
        else:
            gamma = self._over_rows(ctx, s, "gate_weight", "gate_bias", len(blocks))
        gates = b.function(gamma, "sigmoid")
        return replace(value, node=_per_block(x, gates, blocks, range(len(blocks))))

    def _over_rows(self, ctx: Context, s: Node, matrix: str, bias: str, rows: int) -> Node:
        """A dense layer that mixes the rows of s, and is the same for every channel."""
        ctx.budget.expect("terms", s.rows * rows)
        weight = dense.scaled(ctx.weight(matrix, (s.rows, rows)), s.rows**-0.5)
        terms = ((k, q, q * rows + k, 1) for q in range(s.rows) for k in range(rows))
        out = b.couple(s, b.shared(b.reshape(weight, -1, 1), s), Table.of(terms, 3), rows)
        if not self.use_bias:
            return out
        offsets = ctx.weight(bias, (rows,), equal_to(0))
        in_all_channels = b.einsum("k,n->kn", offsets, b.constant(np.ones(s.channels)))
        return b.add(out, b.shared(in_all_channels, s))


class InvariantPade(Instruction):
    """The ratio num / denum, entry by entry. The denominator must be a scalar."""

    num: Ref
    denum: Ref

    def lower(self, ctx: Context) -> Value:
        numerator, denominator = ctx.feature(self.num), ctx.feature(self.denum).node
        if denominator.rows != 1 or denominator.channels not in (1, numerator.node.channels):
            raise ModelError(f"{self.denum!r} must be a scalar of the width of {self.num!r}.")
        return replace(numerator, node=b.multiply(numerator.node, b.power(denominator, -1)))
