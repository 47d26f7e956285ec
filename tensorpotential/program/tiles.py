"""The interpreter for compilers such as XLA, which are fast at matrix products and slow at scatters.

The bonds come in tiles of one width, and all bonds of a tile have the same centre. A sum over
neighbours is then a batched matrix product. With one tile for each atom it needs no scatter at all.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tensorpotential.program import primitives as p
from tensorpotential.program.arrays import Array
from tensorpotential.program.graph import Node
from tensorpotential.program.interpreter import Interpreter


@dataclass(frozen=True)
class Tiles:
    width: int
    used: Array  # [bond]: false for padding, which adds exactly nothing
    center_species: Array  # [bond]
    neighbor_species: Array  # [bond]
    centers: Array | None = None  # [tile], unless tile k belongs to atom k


@dataclass(frozen=True, kw_only=True)
class TiledInterpreter(Interpreter):
    """If the graph has no `neighbors`, its atoms are only a part of the structure. What they read
    of others is then in `at_neighbors`, and what they add to others is left on the bonds."""

    tiles: Tiles
    at_neighbors: Mapping[Node, Array] = field(default_factory=dict)  # [bond, row, channel]

    def _keys(self, node: Node, by: p.LookupKey) -> Array:
        if node.domain == "atom":
            return super()._keys(node, by)
        center, neighbor = self.tiles.center_species, self.tiles.neighbor_species
        pair = center * self.graph.element_count + neighbor
        return {"nothing": center * 0, "center": center, "neighbor": neighbor, "pair": pair}[by]

    def _sum_into_rows(
        self, node: Node, terms: Array, rows: np.ndarray, factors: np.ndarray | float, count: int
    ) -> Array:
        if len(rows) != count or len(set(rows.tolist())) != count:
            return super()._sum_into_rows(node, terms, rows, factors, count)
        if np.any(factors != 1):
            terms = terms * self._typed(node, np.reshape(factors, (-1, 1, 1)))
        return self.xp.take(terms, np.argsort(rows), 0)

    def _mix(self, node: Node, op: p.Mix, x: Array) -> Array:
        out, source = op.table.indices.T
        if len(out) > node.rows:
            return super()._mix(node, op, x)
        return self._sum_into_rows(node, self.xp.take(x, source, 0), out, op.table.factors, node.rows)

    def _operands(self, node: Node, op: p.Aggregate, inputs: tuple[Array, ...]) -> dict[str, Array]:
        """Each is [row, tile, bond of the tile, channel], without the axes that it lacks."""
        xp, tiles = self.xp, self.tiles
        operands: dict[str, Array] = {}
        for slot, source, x in zip(op.input_slots, node.inputs, inputs, strict=True):
            if slot == "center":
                operands[slot] = x if tiles.centers is None else xp.take(x, tiles.centers, 1)
                continue
            if source.domain == "weight":
                x = xp.take(self._swapped(node, self._typed(node, x)), tiles.neighbor_species, 1)
            elif source.domain == "atom" and self.graph.neighbors is None:
                x = self._swapped(node, self.at_neighbors[source])
            elif source.domain == "atom":
                x = xp.take(x, self.graph.neighbors, 1)
            if slot == ("radial" if op.result == "angular" else "angular"):
                x = x * self._typed(node, tiles.used)[None, :, None]
            operands[slot] = xp.reshape(x, (source.rows, -1, tiles.width, source.channels))
        return operands

    def _aggregate(self, node: Node, op: p.Aggregate, *inputs: Array) -> Array:
        xp, operands = self.xp, self._operands(node, op, inputs)
        width = node.inputs[0].channels
        parts, targets = [], []
        for radial, angular, feature, centers in _rectangles(op.rows):
            rows = {"center": centers.ravel(), "radial": [radial], "angular": angular}
            rows["feature"] = feature
            x = {slot: xp.take(array, np.array(rows[slot]), 0) for slot, array in operands.items()}
            if op.result != "center":
                x["center"] = xp.reshape(x["center"], (*centers.shape, -1, width))
            if op.result == "center":
                part = xp.einsum("btw,ctwn->bctn", x["angular"][..., 0], x["radial"] * x["feature"])
            elif op.result == "angular":
                part = xp.einsum("bctn,ctwn->btw", x["center"], x["radial"] * x["feature"])
            else:
                spread = xp.einsum("btw,bctn->ctwn", x["angular"][..., 0], x["center"])
                part = spread * x["radial" if op.result == "feature" else "feature"]
                part = xp.einsum("ctwn->twn", part) if op.result == "radial" else part
            parts.append(xp.reshape(part, (len(rows[op.result]), -1, node.channels)))
            targets.append(rows[op.result])

        total = self._added_by_row(node, parts, targets)
        atoms = {"center": self.tiles.centers, "feature": self.graph.neighbors}.get(op.result)
        return total if atoms is None else self._sum_by_atom(node, total, atoms)

    def _added_by_row(self, node: Node, parts: list[Array], targets: list[Array]) -> Array:
        sums: dict[tuple[int, ...], Array] = {}
        for part, rows in zip(parts, map(tuple, targets), strict=True):
            sums[rows] = sums[rows] + part if rows in sums else part
        terms = self.xp.concatenate(list(sums.values()), 0)
        return self._sum_into_rows(node, terms, np.concatenate(list(sums)), 1, node.rows)


def _rectangles(rows: np.ndarray) -> list[tuple[int, list[int], list[int], np.ndarray]]:
    """Covers an aggregate's rows by (radial row, angular rows, feature rows, centre rows [b, c])."""
    by_feature: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for center, (radial, angular, feature) in enumerate(rows.tolist()):
        by_feature.setdefault((radial, feature), []).append((angular, center))
    groups: dict[tuple[int, tuple[int, ...]], dict[int, tuple[int, ...]]] = {}
    for (radial, feature), entries in sorted(by_feature.items()):
        angular, centers = zip(*sorted(entries), strict=True)
        groups.setdefault((radial, angular), {})[feature] = centers
    return [
        (radial, list(angular), list(columns), np.array(list(columns.values())).T)
        for (radial, angular), columns in groups.items()
    ]
