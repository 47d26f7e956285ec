"""The interpreter for XLA, which is fast at matrix products and slow at scatters.

The bonds are arranged in tiles of equal width, and all bonds of a tile have the same centre. A sum
over neighbours is then a batched matrix product. With one tile for each atom, it needs no scatter
at all.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorpotential.program import primitives as p
from tensorpotential.program.arrays import Array
from tensorpotential.program.graph import Node
from tensorpotential.program.interpreter import Interpreter
from tensorpotential.program.primitives import Table

_ROWS_IN_GROUP = 8
_TERMS_IN_BUNDLE = 4
FEW_ELEMENTS = 8  # up to here, multiplying by every element's matrix beats gathering matrices

RowPicker = Callable[[np.ndarray], Array]


@dataclass(frozen=True)
class Tiles:
    """The arrangement of the bonds in tiles."""

    width: int  # bonds in a tile; this or `count` may be −1, as in a reshape
    used: Array  # [bond]: false for padding, which adds exactly nothing
    center_species: Array  # [bond]
    neighbor_species: Array  # [bond]
    centers: Array | None = None  # [tile]: its atom; None if tile k belongs to atom k
    count: Any = -1


@dataclass(frozen=True, kw_only=True)
class TiledInterpreter(Interpreter):
    """An interpreter that computes sparse sums and sums over neighbours as dense products.

    If the graph has no `neighbors`, its atoms are only one chunk of the structure. The values that
    they read from other atoms are then given in `at_neighbors`, and the terms that they add to
    other atoms are returned for each bond.
    """

    tiles: Tiles
    at_neighbors: Mapping[Node, Array] = field(default_factory=dict)  # [bond, row, channel]

    def _keys(self, node: Node, by: p.LookupKey) -> Array:
        if node.domain == "atom":
            return super()._keys(node, by)
        center, neighbor = self.tiles.center_species, self.tiles.neighbor_species
        pair = center * self.graph.element_count + neighbor
        return {"nothing": center * 0, "center": center, "neighbor": neighbor, "pair": pair}[by]

    def _sparse_sum(
        self, node: Node, table: Table, *operands: Array, width: int | None = None
    ) -> Array:
        """Compute out[o] = Σ factor · Π_k operands[k][index k] over the terms (o, index, …).

        If the channels are to be summed too, `width` is their number.

        First a few terms of each row are added entry by entry, which needs no temporary array. Then
        the rows are divided into groups of equal size, so that one batched matrix product adds up
        the rest.
        """
        if not len(table):
            return self._zeros(node, *node.shape)
        xp, (out, bundles) = self.xp, _bundle_terms(table, node.rows)
        adders = None
        if not np.array_equal(out, np.arange(node.rows)):
            order, adders, places = _group_rows(out, node.rows)
            bundles = [bundle.select(order) for bundle in bundles]
        terms = []
        for bundle in bundles:
            first, *others = (xp.take(x, bundle.indices[:, k], 0) for k, x in enumerate(operands))
            if (bundle.factors != 1).any():
                others.append(self._typed(node, bundle.factors[:, None, None]))
            terms.append(math.prod(others, start=first))
        total = sum(terms[1:], terms[0])
        if width:
            total = xp.matmul(total, self._typed(node, np.ones((width, 1))))
        if adders is None:
            return total
        groups, rows, size = adders.shape
        total = xp.reshape(total, (groups, size, -1))
        sums = xp.einsum("grt,gtk->grk", self._typed(node, adders), total)
        return xp.take(xp.reshape(sums, (groups * rows, -1, node.channels)), places, 0)

    def _function(self, node: Node, op: p.Function, x: Array) -> Array:
        if op.kind == "power" and op.a < 0 and not node.double:
            # In float32, a framework's derivative of a norm would overflow for an isolated atom.
            return self._typed(node, self.xp.cast(x, "float64") ** op.a)
        return super()._function(node, op, x)

    def _mix(self, node: Node, op: p.Mix, x: Array) -> Array:
        return self._sparse_sum(node, op.table, x)

    def _couple(self, node: Node, op: p.Couple, left: Array, right: Array) -> Array:
        width = max(source.channels for source in node.inputs)
        summed = width if width > node.channels else None
        return self._sparse_sum(node, op.table, left, right, width=summed)

    def _linear(self, node: Node, op: p.Linear, x: Array, matrices: Array) -> Array:
        """Use one batched product for all matrices with the same number of terms."""
        xp, matrices = self.xp, self._typed(node, matrices)
        uses = np.bincount(op.table.indices[:, 2])[op.table.indices[:, 2]]
        table = op.table.select(np.lexsort((op.table.indices[:, 2], uses)))
        out, source, number = table.indices.T
        uses, parts = np.sort(uses), []
        if op.transposed:
            matrices = xp.einsum("egba->egab", matrices)
        for count in np.unique(uses).tolist():
            some = xp.take(matrices, number[uses == count][::count], 1)
            part = self._products(node, x, source[uses == count].reshape(-1, count), some)
            parts.append(xp.reshape(part, (int((uses == count).sum()), -1, node.channels)))
        return self._added_by_row(node, parts, out, table.factors)

    def _products(self, node: Node, x: Array, sources: np.ndarray, matrices: Array) -> Array:
        """Multiply x[sources[g, r]] by matrices[element, g], to [g, r, item, channel]."""
        xp, elements, width = self.xp, node.inputs[1].shape[0], node.inputs[0].channels
        rows = xp.reshape(xp.take(x, sources.ravel(), 0), (*sources.shape, -1, width))
        if elements > FEW_ELEMENTS:
            return xp.einsum("gria,igab->grib", rows, xp.take(matrices, self.graph.species, 0))
        if elements > 1:  # multiply by every element's matrix, and keep the right one
            is_own = xp.take(self._typed(node, np.eye(elements)[:, :, None]), self.graph.species, 0)
            if width <= node.channels:
                rows = xp.reshape(rows, (*sources.shape, -1, 1, width))
                return xp.einsum("griea,egab->grib", rows * is_own, matrices)
            products = xp.einsum("gria,egab->grieb", rows, matrices) * is_own
            return self._sum_along(products, 3, elements)
        if len(sources) > 1 and (sources == sources[0]).all():
            return xp.einsum("ria,gab->grib", xp.take(x, sources[0], 0), matrices[0])
        return xp.einsum("gria,gab->grib", rows, matrices[0])

    def _sum_along(self, x: Array, axis: int, size: int) -> Array:
        """Sum over `axis`, the last but one, by additions that XLA can fuse."""
        return sum(x[(slice(None),) * axis + (k,)] for k in range(size))

    def _added_by_row(
        self, node: Node, parts: list[Array], rows: np.ndarray, factors: np.ndarray
    ) -> Array:
        """Join `parts`, and add row k of that, times factors[k], to row rows[k]."""
        if not parts:
            return self._zeros(node, *node.shape)
        table = Table(np.column_stack([rows, np.arange(len(rows))]), factors)
        return self._sparse_sum(node, table, self.xp.concatenate(parts, 0))

    def _rows_of(self, node: Node, slot: p.Slot, source: Node, x: Array) -> RowPicker:
        """Return a function that picks rows from one operand of an aggregate.

        It gives [tile, row, channel] for the slot "center", and [tile, bond, row, channel] for the
        others.
        """
        xp, tiles, x = self.xp, self.tiles, self._swapped(source, x)
        if slot == "center":
            x = x if tiles.centers is None else xp.take(x, tiles.centers, 0)
            return lambda rows: xp.take(x, rows, 1)
        if isinstance(source.op, p.Constant) and (source.op.value == 1).all():
            return lambda rows: self._typed(node, np.ones((1, 1, len(rows), source.channels)))
        if source.domain == "weight":
            x = xp.take(self._typed(node, x), tiles.neighbor_species, 0)
        elif source.domain == "atom" and self.graph.neighbors is None:
            x = self.at_neighbors[source]
        elif source.domain == "atom":
            x = xp.take(x, self.graph.neighbors, 0)
        if is_masked(node, slot):
            x = x * xp.reshape(self._typed(node, tiles.used), (-1, 1, 1))
        x = xp.reshape(x, (tiles.count, tiles.width, *source.shape[-2:]))
        return lambda rows: xp.take(x, rows, 2)

    def _joined(self, node: Node, parts: Sequence[tuple[int, Array]]) -> Array:
        """Join parts [item, row, channel] into one array [row, item, channel].

        Each part is given as a pair: its number of rows, and the array.
        """
        return self._swapped(node, self.xp.concatenate([x for _, x in parts], 1))

    def _aggregate(self, node: Node, op: p.Aggregate, *inputs: Array) -> Array:
        xp, width = self.xp, node.inputs[0].channels
        given = zip(op.input_slots, node.inputs, inputs, strict=True)
        pickers = {slot: self._rows_of(node, slot, source, x) for slot, source, x in given}
        sums: dict[tuple[int, ...], Array] = {}
        for radial, angular, feature, centers in _rectangles(op.rows):
            rows: dict[str, Any] = {
                "center": centers.ravel(),
                "radial": [radial],
                "angular": angular,
            }
            rows["feature"] = feature
            x = {slot: pick(np.array(rows[slot])) for slot, pick in pickers.items()}
            if op.result != "angular":
                shape = self.tiles.count, self.tiles.width, len(angular)
                x["angular"] = xp.reshape(x["angular"], shape)
            if op.result != "center":
                x["center"] = xp.reshape(x["center"], (-1, *centers.shape, width))
            if op.result == "center":
                part = xp.einsum("twb,twcn->tbcn", x["angular"], x["radial"] * x["feature"])
            elif op.result == "angular":
                part = xp.einsum("twcn,tbcn->twb", x["radial"] * x["feature"], x["center"])
            else:
                spread = xp.einsum("twb,tbcn->twcn", x["angular"], x["center"])
                part = spread * x["radial" if op.result == "feature" else "feature"]
                if op.result == "radial" and len(feature) > 1:
                    part = self._sum_along(part, 2, len(feature))
            target = tuple(rows[op.result])
            part = xp.reshape(part, (-1, len(target), node.channels))
            pieces = {target: part}
            if op.result == "feature":  # these overlap in part
                pieces = {(row,): xp.take(part, np.array([k]), 1) for k, row in enumerate(target)}
            sums |= {key: sums[key] + y if key in sums else y for key, y in pieces.items()}

        keys = sorted(sums)
        total = self._joined(node, [(len(key), sums[key]) for key in keys])
        targets = np.concatenate(keys)
        total = self._added_by_row(node, [total], targets, np.ones(len(targets)))
        atoms = {"center": self.tiles.centers, "feature": self.graph.neighbors}.get(op.result)
        return total if atoms is None else self._sum_by_atom(node, total, atoms)


def is_masked(node: Node, slot: p.Slot) -> bool:
    """Whether this slot is the one operand of an aggregate that is set to zero for padding."""
    assert isinstance(node.op, p.Aggregate)
    return slot == ("radial" if node.op.result == "angular" else "angular")


def _bundle_terms(table: Table, rows: int) -> tuple[np.ndarray, list[Table]]:
    """Divide the terms of each output row into bundles of equal size, padded with zeros.

    Return the output row of each bundle, and a list of tables without the output column. Table k
    holds term k of every bundle.
    """
    table = table.select(np.argsort(table.indices[:, 0], kind="stable"))
    out = table.indices[:, 0]
    counts = np.bincount(out, minlength=rows)
    size = min(max(len(table) // rows, 1), _TERMS_IN_BUNDLE)
    if counts.min() > 0 and counts.max() <= min(2 * _TERMS_IN_BUNDLE, 1.5 * len(table) / rows):
        size = counts.max()  # one bundle for each row, and no matrix product
    per_row = -(-counts // size)
    bundle, member = np.divmod(np.arange(len(out)) - np.searchsorted(out, out), size)
    bundle += (np.cumsum(per_row) - per_row)[out]
    indices = np.tile(table.indices[0, 1:], (size, per_row.sum(), 1))
    factors = np.zeros(indices.shape[:2])
    indices[member, bundle], factors[member, bundle] = table.indices[:, 1:], table.factors
    return np.repeat(np.arange(rows), per_row), list(map(Table, indices, factors))


def _group_rows(out: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Divide output rows into groups with similar numbers of terms.

    `out` is the output row of each term, in ascending order. Return the order of the terms [group ·
    size], the matrices [group, row, size] that add them up, and the position of each output row
    among the groups' rows.
    """
    counts = np.bincount(out, minlength=rows)
    groups = max(min(math.ceil(rows / _ROWS_IN_GROUP), len(out) // counts.max()), 1)
    height = math.ceil(rows / groups)
    sizes, heights = np.zeros((2, groups), int)
    places, starts = np.zeros((2, rows), int)
    for row in np.argsort(-counts, kind="stable"):
        group = np.where(heights < height, sizes, len(out) + 1).argmin()
        places[row], starts[row] = group * height + heights[group], sizes[group]
        sizes[group] += counts[row]
        heights[group] += 1

    group, row = np.divmod(places[out], height)
    column = starts[out] + np.arange(len(out)) - np.searchsorted(out, out)
    order, adders = np.zeros((groups, sizes.max()), int), np.zeros((groups, height, sizes.max()))
    order[group, column], adders[group, row, column] = np.arange(len(out)), 1
    return order.ravel(), adders, places


def _rectangles(rows: np.ndarray) -> list[tuple[int, list[int], list[int], np.ndarray]]:
    """Split an aggregate's rows into blocks that are each one matrix product.

    A block is (radial row, angular rows, feature rows, centre rows [angular, feature]).
    """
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
