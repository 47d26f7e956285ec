"""The interpreter for PyTorch and onnxruntime, which run one operation after another.

There, each operation is a pass through memory. So the work that XLA would fuse into one loop is
done by matrix products here, in pieces that are small enough to stay in the cache.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from tensorpotential.execution.chunked.tiles import RowPicker, TiledInterpreter, is_masked
from tensorpotential.program import primitives as p
from tensorpotential.program.arrays import Array
from tensorpotential.program.graph import Node
from tensorpotential.program.primitives import Table
from tensorpotential.symmetry.harmonics import harmonic_polynomials

_ROWS_IN_PIECE, _TERMS_IN_PIECE = 24, 192
_HIGHEST_PRODUCT = 4  # up to this power, multiplying is faster


@dataclass(frozen=True, kw_only=True)
class UnfusedInterpreter(TiledInterpreter):
    """A tiled interpreter with rules that need few and large operations."""

    _monomials: dict[tuple[Node, int], Array] = field(default_factory=dict)

    def _sparse_sum(
        self, node: Node, table: Table, *operands: Array, width: int | None = None
    ) -> Array:
        if not len(table):
            return self._zeros(node, *node.shape)
        xp, table = self.xp, table.select(np.argsort(table.indices[:, 0], kind="stable"))
        out = table.indices[:, 0]

        def products(indices: np.ndarray) -> Array:
            factors = (xp.take(x, indices[:, k], 0) for k, x in enumerate(operands))
            terms = reduce(operator.mul, factors)
            return xp.matmul(terms, self._typed(node, np.ones((width, 1)))) if width else terms

        if np.array_equal(out, np.arange(node.rows)):
            terms = products(table.indices[:, 1:])
            is_scaled = (table.factors != 1).any()
            return terms * self._typed(node, table.factors[:, None, None]) if is_scaled else terms
        parts = []
        for first, last in _pieces(np.bincount(out, minlength=node.rows)):
            piece = table.select((out >= first) & (out < last))
            indices, column = np.unique(piece.indices[:, 1:], axis=0, return_inverse=True)
            adder = np.zeros((last - first, len(indices)))
            np.add.at(adder, (piece.indices[:, 0] - first, column.ravel()), piece.factors)
            parts.append(self._mixed(node, adder, products(indices)))
        return xp.concatenate(parts, 0)

    def _sum_along(self, x: Array, axis: int, size: int) -> Array:
        axes = "abcde"[: axis + 2]
        return self.xp.einsum(f"{axes}->{axes[:axis]}{axes[axis + 1 :]}", x)

    def _items_first(self, x: Array, rows: int, channels: int) -> Array:
        return self.xp.einsum("abn->ban", x) if rows > 1 else self.xp.reshape(x, (-1, 1, channels))

    def _rows_of(self, node: Node, slot: p.Slot, source: Node, x: Array) -> RowPicker:
        """Pick the rows before transposing, while each is one block of memory."""
        if source.domain != "bond":
            return super()._rows_of(node, slot, source, x)
        xp, tiles = self.xp, self.tiles
        if is_masked(node, slot):
            x = x * xp.reshape(self._typed(node, tiles.used), (1, -1, 1))

        def pick(rows: np.ndarray) -> Array:
            some = self._items_first(xp.take(x, rows, 0), len(rows), source.channels)
            return xp.reshape(some, (tiles.count, tiles.width, len(rows), source.channels))

        return pick

    def _joined(self, node: Node, parts: Sequence[tuple[int, Array]]) -> Array:
        if any(rows > 1 for rows, _ in parts):
            return self.xp.concatenate([self._swapped(node, x) for _, x in parts], 0)
        return self.xp.concatenate(
            [self.xp.reshape(x, (1, -1, node.channels)) for _, x in parts], 0
        )

    def _harmonics(self, node: Node, op: p.Harmonics, u: Array) -> Array:
        """Compute the monomials once, for the harmonics and all their derivatives."""
        shape = (op.lmax + 1,) * 3
        known = np.array([e for e in np.ndindex(shape) if sum(e) <= op.lmax])
        if (key := (node.inputs[0], op.lmax)) not in self._monomials:
            powers = [u * self._number(node, 0) + self._number(node, 1)]
            for _ in range(op.lmax):
                powers.append(powers[-1] * u)
            table = self.xp.concatenate(powers, 0)
            x, y, z = (self.xp.take(table, 3 * known[:, axis] + axis, 0) for axis in range(3))
            self._monomials[key] = x * y * z
        exponents, coefficients = harmonic_polynomials(op.lmax, (op.dx, op.dy, op.dz))
        is_same = (exponents[:, None] == known).all(axis=2)
        return self._mixed(node, coefficients @ is_same, self._monomials[key])

    def _window(self, node: Node, op: p.Window, x: Array) -> Array:
        gaps = op.target, node.channels - op.target - op.count
        before, after = ([self._zeros(node, node.rows, gap)] if gap else [] for gap in gaps)
        kept = self.xp.take(x, np.arange(op.count) + op.source, 2)
        return self.xp.concatenate([*before, kept, *after], 2)

    def _function(self, node: Node, op: p.Function, x: Array) -> Array:
        if op.kind == "power" and op.a in range(2, _HIGHEST_PRODUCT + 1):
            return reduce(operator.mul, [x] * int(op.a))
        if op.kind == "power" and op.a in (0.5, -0.5, -1, -2) and node.double:
            root = self.xp.apply("sqrt", x) if abs(op.a) == 0.5 else x * x if op.a == -2 else x
            return root if op.a > 0 else self._number(node, 1) / root
        if op.kind != "affine":
            return super()._function(node, op, x)
        scaled = x if op.a == 1 else x * self._number(node, op.a)
        return scaled + self._number(node, op.b) if op.b else scaled

    def _number(self, node: Node, value: float) -> Array:
        """Make a constant with one axis of length 1 for each axis of the node.

        For a value with one channel, onnxruntime is ten times slower with a constant that has no
        axes.
        """
        return self._typed(node, np.full((1,) * len(node.shape), value))


def _pieces(terms_in_row: np.ndarray) -> list[tuple[int, int]]:
    """Divide the rows into ranges of limited size. Each range has at least one term."""
    starts, terms = [0], 0
    for row, count in enumerate(terms_in_row.tolist()):
        is_full = row - starts[-1] >= _ROWS_IN_PIECE or terms + count > _TERMS_IN_PIECE
        if is_full and terms and count:
            starts.append(row)
            terms = 0
        terms += count
    return list(zip(starts, [*starts[1:], len(terms_in_row)], strict=True))
