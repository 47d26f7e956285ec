"""Linear maps over channels and blocks. Each mixes only blocks of one degree and parity."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from tensorpotential.errors import ModelError
from tensorpotential.instructions.instruction import (
    Degree,
    Index,
    Instruction,
    Number,
    Ref,
    Refs,
    Symmetries,
    Width,
)
from tensorpotential.instructions.lowering import Context, Value
from tensorpotential.instructions.weights import (
    Distribution,
    Initializer,
    LoraConfig,
    drawn_from,
    scale_and_spread,
)
from tensorpotential.program import build as b
from tensorpotential.program.graph import Node
from tensorpotential.program.primitives import Table
from tensorpotential.symmetry.blocks import Block, fresh_blocks, harmonic_blocks, row_count

Link = tuple[Block, Block, int, float]  # output block, input block, matrix, factor


def _block_map(x: Node, weight: Node, links: Iterable[Link], rows: int) -> Node:
    """Multiply the input block of each link by its matrix, and add it to the link's output block.

    `weight` is [element (optional), out, in, matrix].
    """
    matrices = b.einsum("ekng->egnk", b.reshape(weight, -1, *weight.shape[-3:]))
    terms = (
        (*pair, number, factor)
        for out, source, number, factor in links
        for pair in zip(out.rows, source.rows, strict=True)
    )
    return b.linear(x, matrices, Table.of(terms, 3), rows)


def _numbered(blocks: Iterable[Block]) -> dict[tuple[int, int, str], int]:
    """Number the matrices that these blocks need. Twins share a number, and so a matrix."""
    return {key: g for g, key in enumerate(sorted({block.reduction_key for block in blocks}))}


class _Reduction(Instruction):
    """The base of the reductions, which map several inputs to one block for each (l, parity)."""

    instructions: Refs
    n_out: Width
    is_central_atom_type_dependent: bool = False
    number_of_atom_types: Index | None = None

    retired_keys = frozenset({"chemical_embedding"})
    ignores_other_settings = True

    def _start(self, width: int, matrices: int) -> tuple[float, Initializer]:
        """The factor on an input of this width, and its initial weights."""
        return width**-0.5, drawn_from("random")

    def _reduce(
        self,
        ctx: Context,
        limits: Sequence[int],
        allowed: Sequence[tuple[int, int]],
        *,
        out_norm: bool = False,
        offset: bool = False,
        lora: LoraConfig | None = None,
    ) -> Value:
        if len(limits) != len(self.instructions):
            raise ModelError("give one ls_max, or one for each of the instructions.")
        blocks = fresh_blocks(symmetry for symmetry in allowed if symmetry[0] <= max(limits))
        if not blocks:
            raise ModelError("no entry of allowed_l_p is within ls_max.")
        target: Mapping[tuple[int, int], Block] = {block.symmetry: block for block in blocks}
        if max(limits) == 0 and len(blocks) == 2:  # scalars and pseudoscalars share one row
            blocks = harmonic_blocks(0)
            target = dict.fromkeys(target, blocks[0])

        inputs = [ctx.feature(name, allow_twins=True) for name in self.instructions]
        taken = [
            [block for block in x.blocks if block.l <= limit and block.symmetry in target]
            for x, limit in zip(inputs, limits, strict=True)
        ]
        input_counts = Counter(target[block.symmetry] for some in taken for block in some)
        norm = {out: max(input_counts[out], 1) ** -0.5 if out_norm else 1.0 for out in blocks}
        elements = ctx.element_axis(self.is_central_atom_type_dependent, self.number_of_atom_types)

        terms = []
        for name, x, some in zip(self.instructions, inputs, taken, strict=True):
            if not some:
                raise ModelError(f"{name!r} has no block within ls_max and allowed_l_p.")
            numbers = _numbered(some)
            factor, start = self._start(x.node.channels, len(numbers))
            shape = (*elements, self.n_out, x.node.channels, len(numbers))
            w = ctx.weight(f"reducing_{name}", shape, start, per_element=bool(elements), lora=lora)
            pairs = [(target[block.symmetry], block) for block in some]
            links = [(out, a, numbers[a.reduction_key], factor * norm[out]) for out, a in pairs]
            terms.append(_block_map(x.node, w, links, row_count(blocks)))
            ctx.budget.spend_on(terms[-1])
        if offset:
            ones = [[norm[out]] * self.n_out for out in blocks for _ in out.rows]
            terms.append(b.shared(b.constant(ones), terms[0]))
        return Value("atomic feature", b.add(*terms), blocks)


class _GeneralReduction(_Reduction):
    ls_max: Degree | tuple[Degree, ...]
    allowed_l_p: Symmetries
    init_target_value: Literal["zeros", "ones"] = "zeros"
    init_vars: Distribution = "random"

    @property
    def _limits(self) -> Sequence[int]:
        ls_max = self.ls_max
        return [ls_max] * len(self.instructions) if isinstance(ls_max, int) else ls_max


class FunctionReduceN(_GeneralReduction):
    """A reduction: a linear map from all blocks of several inputs X to one block for each (l, p).

    out[lpm, k] = Σ_X scale / √width(X) · Σ_{b of X with l, p} Σ_n W_X[k, n, b] · X[bm, n]
    """

    normalize: bool = True
    scale: Number = 1.0
    out_norm: bool = False
    lora_config: LoraConfig | None = None

    has_l2_term = True

    def _start(self, width: int, matrices: int) -> tuple[float, Initializer]:
        factor, sigma = scale_and_spread(self.normalize, width)
        scale = self.scale if self.normalize else 1.0
        return factor * scale, drawn_from(self.init_vars, sigma * scale)

    def lower(self, ctx: Context) -> Value:
        return self._reduce(
            ctx,
            self._limits,
            self.allowed_l_p,
            out_norm=self.out_norm,
            offset=self.init_target_value == "ones",
            lora=self.lora_config,
        )


class FunctionReduce(_GeneralReduction):
    """A reduction like FunctionReduceN, but without the factor scale / √width."""

    def _start(self, width: int, matrices: int) -> tuple[float, Initializer]:
        return 1.0, drawn_from(self.init_vars, math.sqrt(2 / (width * matrices)))

    def lower(self, ctx: Context) -> Value:
        offset = self.init_target_value == "ones"
        return self._reduce(ctx, self._limits, self.allowed_l_p, offset=offset)


class FunctionReduceParticular(_Reduction):
    """A reduction like FunctionReduceN, to a single degree and parity."""

    selected_l: Degree
    selected_p: Literal[-1, 1]
    out_norm: bool = False

    def lower(self, ctx: Context) -> Value:
        limits = [self.selected_l] * len(self.instructions)
        allowed = [(self.selected_l, self.selected_p)]
        return self._reduce(ctx, limits, allowed, out_norm=self.out_norm)


class CollectInvarBasis(Instruction):
    """The true scalars of several inputs, side by side in one row.

    If an input has G scalar blocks, channel n of block g becomes its column nG + g.
    """

    instructions: Refs
    ls_max: Literal[0] | tuple[Literal[0], ...] = 0

    has_l2_term = True

    def lower(self, ctx: Context) -> Value:
        (out,) = harmonic_blocks(0)
        parts = []
        for name in self.instructions:
            x = ctx.feature(name, allow_twins=True)
            scalars = [block for block in x.blocks if block.symmetry == (0, 1)]
            if not scalars:
                raise ModelError(f"{name!r} has no scalar block.")
            numbers = _numbered(scalars)
            shape = (-1, x.node.channels, len(numbers))
            spread = b.constant(ctx.identity(x.node.channels * len(numbers)).reshape(shape))
            links = [(out, block, numbers[block.reduction_key], 1.0) for block in scalars]
            parts.append(_block_map(x.node, spread, links, 1))
            ctx.budget.spend_on(parts[-1])
        return Value("atomic feature", b.concatenate_channels(*parts), (out,))


class FCRight2Left(Instruction):
    """A linear map that adds `right` into the blocks of `left`.

    For each block a of `left`, and the c blocks b of `right` with its degree and parity:

    out[a] = (w_left[a] · left[a] / √width + Σ_b w_right[a, b] · right[b] / √width) / √(1 + c)

    The last factor needs `norm_out`, and the two others `normalize`.
    """

    left: Ref
    right: Ref
    n_out: Width | None = None
    left_coefs: bool = True
    normalize: bool = True
    norm_out: bool = False
    init_vars: Distribution = "random"
    is_central_atom_type_dependent: bool | tuple[bool, bool] | None = None
    number_of_atom_types: Index | None = None
    lora_config: LoraConfig | None = None

    ignores_other_settings = True
    has_l2_term = True

    def lower(self, ctx: Context) -> Value:
        left, right = ctx.feature(self.left), ctx.feature(self.right)
        n_out, rows = self.n_out or left.node.channels, left.node.rows
        ctx.budget.spend("pairs", len(left.blocks) * len(right.blocks))
        pairs = [(a, c) for a in left.blocks for c in right.blocks if a.symmetry == c.symmetry]
        if not pairs:
            raise ModelError(f"{self.left!r} and {self.right!r} share no degree and parity.")
        ctx.budget.expect("terms", row_count(a for a, _ in pairs))
        partners = Counter(a for a, _ in pairs)
        norm = {a: (1 + partners[a]) ** -0.5 if self.norm_out else 1.0 for a in left.blocks}
        flags = self.is_central_atom_type_dependent
        left_flag, right_flag = flags if isinstance(flags, tuple) else (bool(flags),) * 2

        def mapped(
            name: str, x: Node, pairs: list[tuple[Block, Block]], flag: bool, init: Distribution
        ) -> Node:
            factor, sigma = scale_and_spread(self.normalize, x.channels)
            elements = ctx.element_axis(flag, self.number_of_atom_types)
            shape = (*elements, n_out, x.channels, len(pairs))
            start = drawn_from(init, sigma)
            w = ctx.weight(name, shape, start, per_element=flag, lora=self.lora_config)
            links = [(a, c, q, factor * norm[a]) for q, (a, c) in enumerate(pairs)]
            return _block_map(x, w, links, rows)

        if self.left_coefs:
            same_blocks = [(a, a) for a in left.blocks]
            own = mapped("w_left", left.node, same_blocks, left_flag, self.init_vars)
        elif n_out != left.node.channels:
            raise ModelError(f"without left_coefs, n_out must be {left.node.channels}.")
        else:
            diagonal = ((row, row, norm[a]) for a in left.blocks for row in a.rows)
            own = b.mix(left.node, Table.of(diagonal, 2), rows)
        right_init: Distribution = "uniform" if self.init_vars == "uniform" else "random"
        added = mapped("w_right", right.node, pairs, right_flag, right_init)
        return Value("atomic feature", b.add(own, added), left.blocks)
