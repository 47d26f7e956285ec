"""Clebsch-Gordan products of two equivariant arrays.

    out[LM] = Σ C[LM, lm, l'm'] · left[lm] · right[l'm']

The message-passing bases of one_particle.py use the same paths and coupling tables.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator

from tensorpotential.errors import ModelError
from tensorpotential.instructions.instruction import (
    Degree,
    Index,
    Instruction,
    Ref,
    Symmetries,
    Width,
)
from tensorpotential.instructions.lowering import Context, Value
from tensorpotential.program import build as b
from tensorpotential.program.graph import Node
from tensorpotential.program.primitives import Table
from tensorpotential.symmetry.blocks import Block, Blocks, row_count
from tensorpotential.symmetry.clebsch_gordan import coupling_terms
from tensorpotential.symmetry.products import Path, ProductRules, pair_count, product_paths


def _pairs_only(entries: Any) -> Any:
    """Keep the pairs of a history_drop_list. Words in it, such as DEFAULT, have no effect."""
    if entries is None or isinstance(entries, str):
        return ()
    if isinstance(entries, (list, tuple)):
        return [e for e in entries if isinstance(e, (list, tuple)) and len(e) == 2]
    return entries


DropList = Annotated[tuple[tuple[str, Index], ...], BeforeValidator(_pairs_only)]


def nonempty_paths(
    ctx: Context, left: Blocks, right: Blocks, rules: ProductRules
) -> tuple[Path, ...]:
    """The paths of a product. It is refused if it has none, or is beyond the model's limits."""
    ctx.budget.spend("pairs", pair_count(left, right, rules))
    paths = product_paths(left, right, rules)
    if not paths:
        raise ModelError("its limits leave no component. Check lmax, Lmax and keep_parity.")
    terms = (coupling_terms(path.left.l, path.right.l, path.out.l, False) for path in paths)
    ctx.budget.expect("terms", sum(len(values) for _, values in terms))
    return paths


def coupling_table(paths: Sequence[Path], normalize: bool) -> Table:
    """The Clebsch-Gordan terms of all paths, each indexed by (output row, left row, right row)."""
    indices, factors = [], []
    for path in paths:
        offsets, values = coupling_terms(path.left.l, path.right.l, path.out.l, normalize)
        indices.append(offsets + np.array([path.out.start, path.left.start, path.right.start]))
        factors.append(values)
    return Table(np.concatenate(indices), np.concatenate(factors))


class _Product(Instruction):
    """The base of the products, with the settings that select their blocks."""

    left: Ref
    right: Ref
    lmax: Index
    Lmax: Degree
    is_left_right_equal: bool | None = None
    keep_parity: Symmetries | None = None
    lmax_left: Index | None = None
    lmax_right: Index | None = None
    lmax_hist: Index | None = None
    lmax_hist_left: Index | None = None
    lmax_hist_right: Index | None = None
    max_sum_l: Index | None = None
    history_drop_list: DropList = ()
    normalize: bool = False

    signed: ClassVar[bool] = False  # see ProductRules

    @property
    def _symmetric(self) -> bool:
        declared = self.is_left_right_equal
        return self.left == self.right if declared is None else declared

    def _operands(self, ctx: Context) -> tuple[Value, Value, tuple[Path, ...]]:
        """Both inputs, and the paths that couple them."""
        left = ctx.feature(self.left)
        right = left if self.right == self.left else ctx.feature(self.right)
        if self._symmetric and left.blocks != right.blocks:
            raise ModelError("is_left_right_equal is set, but the inputs have different blocks.")
        rules = ProductRules(
            signed=self.signed,
            symmetric=self._symmetric,
            lmax=self.lmax,
            Lmax=self.Lmax,
            keep_parity=self.keep_parity,
            lmax_left=self.lmax_left,
            lmax_right=self.lmax_right,
            lmax_hist=self.lmax_hist,
            lmax_hist_left=self.lmax_hist_left,
            lmax_hist_right=self.lmax_hist_right,
            max_sum_l=self.max_sum_l,
            dropped=frozenset(self.history_drop_list),
        )
        return left, right, nonempty_paths(ctx, left.blocks, right.blocks, rules)

    def _coupled(
        self, left: Node, right: Node, paths: Sequence[Path], higher_row_left: bool = False
    ) -> Value:
        """Multiply along the paths. `higher_row_left` takes the higher row of a term from
        `left`."""
        if left.channels != right.channels:
            raise ModelError(
                f"{self.left!r} has {left.channels} channels and {self.right!r} has "
                f"{right.channels}. They must have equally many."
            )
        table = coupling_table(paths, self.normalize)
        if higher_row_left:
            table.indices[:, :0:-1].sort(axis=1)
        blocks = tuple(path.out for path in paths)
        return Value("atomic feature", b.couple(left, right, table, row_count(blocks)), blocks)


class ProductFunction(_Product):
    """The Clebsch-Gordan product of two inputs, channel by channel."""

    retired_keys = frozenset({"chemical_embedding", "n_out"})
    ignores_other_settings = True

    def lower(self, ctx: Context) -> Value:
        left, right, paths = self._operands(ctx)
        return self._coupled(left.node, right.node, paths, higher_row_left=self._symmetric)


class CropProductFunction(_Product):
    """The product of the first `n_crop` channels. A symmetric product takes `left` twice."""

    normalize: bool = True
    n_crop: Width | None = None

    def lower(self, ctx: Context) -> Value:
        left, right, paths = self._operands(ctx)
        cropped = self._crop(left.node)
        return self._coupled(cropped, cropped if self._symmetric else self._crop(right.node), paths)

    def _crop(self, x: Node) -> Node:
        if self.n_crop and self.n_crop > x.channels:
            raise ModelError(f"n_crop is {self.n_crop}, but an input has {x.channels} channels.")
        return b.window(x, 0, self.n_crop or x.channels)


class GeneralProductFunction(_Product):
    """A product with linear maps before and after it: S · ((U · left) × (V · right)).

    U and V project the channels to `rank`. In the mode `cp`, each is a single matrix. In `cp_l`
    each input block has its own matrix, and in `cp_lL` each pair of an input block and an output
    degree. The mode `elementwise` is the plain product, without any matrices.
    """

    mode: Literal["elementwise", "cp", "cp_l", "cp_lL"] = "elementwise"
    rank: Width | None = None
    n_out: Width | None = None
    use_S: bool = True

    signed = True
    ignores_other_settings = True

    def lower(self, ctx: Context) -> Value:
        left, right, paths = self._operands(ctx)
        if self.mode == "elementwise":
            return self._coupled(left.node, right.node, paths)
        if self.rank is None:
            raise ModelError(f"the mode {self.mode!r} needs the key 'rank'.")
        u, in_u = self._project(ctx, "U", self.rank, left, [(p.left, p.out.l) for p in paths])
        v, in_v = self._project(ctx, "V", self.rank, right, [(p.right, p.out.l) for p in paths])
        moved = [Path(p.out, *pair) for p, *pair in zip(paths, in_u, in_v, strict=True)]
        product = self._coupled(u, v, moved)
        if not self.use_S:
            return product
        s = b.einsum("kr->rk", ctx.weight("S", (self.n_out or self.rank, self.rank)))
        return replace(product, node=b.matmul(product.node, s, self.rank**-0.5))

    def _project(
        self, ctx: Context, name: str, rank: int, x: Value, uses: list[tuple[Block, int]]
    ) -> tuple[Node, list[Block]]:
        """Project an input to `rank` channels.

        Also return, for each of the `uses` (input block, output degree), its block in the result.
        """
        if self.mode == "cp_lL":
            keys = list(dict.fromkeys(uses))
        else:
            keys = [(block, 0) for block in sorted(x.blocks, key=lambda k: k.pairing_key)]
            uses = [(block, 0) for block, _ in uses]
        width = x.node.channels
        shared = self.mode == "cp"
        weight = ctx.weight(name, (rank, width) if shared else (len(keys), rank, width))
        matrices = b.einsum("egrn->egnr", b.reshape(weight, 1, -1, rank, width))

        terms: list[tuple[int, int, int, float]] = []
        placed = {}
        for number, (block, degree) in enumerate(keys):
            placed[block, degree] = replace(block, start=len(terms))
            for row in block.rows:
                terms.append((len(terms), row, 0 if shared else number, width**-0.5))
        return b.linear(x.node, matrices, Table.of(terms, 3), len(terms)), [placed[u] for u in uses]
