"""Runs the program of a fit in TensorFlow: the rules for the primitives that only a fit has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorpotential.execution.chunked.tiles import FEW_ELEMENTS, TiledInterpreter
from tensorpotential.program import primitives as p
from tensorpotential.program.arrays import Array
from tensorpotential.program.graph import Node
from tensorpotential.program.weight_gradient import KeyedSum, LossAdjoint, OuterSum

_FEW_KEYS = 64  # up to here a product with a matrix of zeros and ones beats a scatter
_LARGEST_SINGLE = 1e30


@dataclass(frozen=True, kw_only=True)
class FitInterpreter(TiledInterpreter):
    """An interpreter that can also sum gradients by the weights.

    `loss_adjoints` takes the energies [atom] and the bond gradients [bond, 3], and returns the
    loss's derivatives by them. Those must be zero for padding.
    """

    loss_adjoints: Callable[[Array, Array], Sequence[Array]]
    _adjoints: list[Array] = field(default_factory=list)

    def _rules(self) -> dict[type[p.Primitive], Callable[..., Array]]:
        rules = super()._rules()
        rules[LossAdjoint] = self._loss_adjoint
        rules[KeyedSum], rules[OuterSum] = self._keyed_sum, self._outer_sum
        return rules

    def _loss_adjoint(self, node: Node, op: LossAdjoint, energies: Array, slopes: Array) -> Array:
        if not self._adjoints:
            by_bond = self.xp.einsum("ab->ba", slopes[:, :, 0])
            self._adjoints.extend(self.loss_adjoints(energies[0, :, 0], by_bond))
        return self._swapped(node, self.xp.reshape(self._adjoints[op.position], (-1, *node.shape)))

    def _function(self, node: Node, op: p.Function, x: Array) -> Array:
        y = super()._function(node, op, x)
        # A norm's second derivative overflows for an isolated atom, where it is multiplied by 0.
        if op.kind == "power" and op.a < -2 and not node.double:
            return self.xp.clip(y, -_LARGEST_SINGLE, _LARGEST_SINGLE)
        return y

    def _has_key(self, node: Node, keys: Array) -> Array:
        """A matrix [item, key] that is 1 where the item has that key, and 0 elsewhere."""
        return self.xp.take(self._typed(node, np.eye(node.shape[0])), keys, 0)

    def _keyed_sum(self, node: Node, op: KeyedSum, x: Array) -> Array:
        (source,) = node.inputs
        keys = self._keys(source, op.by)
        if node.shape[0] <= _FEW_KEYS:
            return self.xp.einsum("ik,rin->krn", self._has_key(node, keys), x)
        return self.xp.segment_sum(self._swapped(source, x), keys, node.shape[0])

    def _outer_sum(self, node: Node, op: OuterSum, left: Array, right: Array) -> Array:
        """One batched product for all matrices that have equally many terms."""
        xp, (elements, matrices, *widths) = self.xp, node.shape
        uses = np.bincount(op.table.indices[:, 2], minlength=matrices)
        parts, order = [], []
        for count in np.unique(uses).tolist():
            order += (some := np.flatnonzero(uses == count).tolist())
            if not count:
                parts.append(self._typed(node, np.zeros((elements, len(some), *widths))))
                continue
            table = op.table.select(np.isin(op.table.indices[:, 2], some))
            table = table.select(np.argsort(table.indices[:, 2], kind="stable"))
            x, y = (
                xp.reshape(xp.take(z, table.indices[:, k], 0), (len(some), count, -1, widths[k]))
                for k, z in enumerate([left, right])
            )
            factors = table.factors.reshape(len(some), count, 1, 1)
            if (factors != factors[:, :1]).any():
                y, factors = y * self._typed(node, factors), factors * 0 + 1
            parts.append(self._outer_products(node, x, y) * self._typed(node, factors[:, 0]))
        return xp.take(xp.concatenate(parts, 1), np.argsort(order), 1)

    def _outer_products(self, node: Node, x: Array, y: Array) -> Array:
        xp, elements = self.xp, node.shape[0]
        if elements == 1:
            return xp.einsum("gria,grib->gab", x, y)[None]
        if elements > FEW_ELEMENTS:
            return xp.segment_sum(xp.einsum("gria,grib->igab", x, y), self.graph.species, elements)
        is_own = self._has_key(node, self.graph.species)[:, :, None]
        if node.rows <= node.channels:
            return xp.einsum("griea,grib->egab", x[:, :, :, None] * is_own, y)
        return xp.einsum("gria,grieb->egab", x, y[:, :, :, None] * is_own)
