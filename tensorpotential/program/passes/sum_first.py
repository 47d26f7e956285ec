"""Moves the weights out of the sums over neighbours. Fits use this pass.

    A[k, n] = Σ_j R[ij, a, n] · Y[ij, b] · z[element of j, c, n]

Here z is a weight. After the pass no sum reads a weight, so none has to be differentiated by one.

If R is a linear map of some h, and there are few elements, then h itself is summed for each
element. The map and z are applied afterwards, once per atom instead of once per bond. Otherwise z
is multiplied into R.
"""

from dataclasses import dataclass, replace

import numpy as np

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.cost import multiply_adds
from tensorpotential.program.graph import Node, Program
from tensorpotential.program.primitives import Table

_BOND_COST_RATIO = 2  # arithmetic on bonds is this much slower than in a product per atom


@dataclass(frozen=True, eq=False)
class ElementAggregate(p.Aggregate):
    """An `Aggregate` with a separate sum for the neighbours of each element.

    Row e · len(rows) + k of the centre is row k of the sum over the neighbours of element e. Only
    the native trainer can run it. For others, an indicator of the element joins the angular rows.
    """


def _ones(elements: int, channels: int) -> Node:
    return b.constant(np.ones((elements, 1, channels)))


def _with_factor_in_radial(node: Node, rows: np.ndarray) -> Node:
    """Rewrite a sum over neighbours so that z is a factor of the radial function."""
    radial, angular, z = node.inputs
    pairs, position = np.unique(rows[:, [0, 2]], axis=0, return_inverse=True)
    table = Table.of(((k, a, c, 1) for k, (a, c) in enumerate(pairs.tolist())), 3)
    scaled = b.couple(radial, b.lookup(z, "neighbor", "bond", radial.double), table, len(pairs))
    new_rows = [(a, m, 0) for a, m in zip(position.ravel().tolist(), rows[:, 1], strict=True)]
    return b.aggregate(scaled, angular, _ones(z.shape[0], z.channels), new_rows)


def _sum_for_each_element(
    h: Node, angular: Node, rows: list[tuple[int, int, int]], elements: int, by_element: bool
) -> Node:
    """Sum h · Y over the neighbours of each element separately, one element after the other."""
    ones = _ones(elements, h.channels)
    total = b.aggregate(h, angular, ones, rows)
    if elements == 1:
        return total
    if by_element:
        op = ElementAggregate(np.array(rows, np.int32))
        return replace(total, op=op, shape=(elements * len(rows), h.channels))
    count = angular.rows
    which = b.lookup(b.constant(np.eye(elements)[:, :, None]), "neighbor", "bond", h.double)
    products = ((k, k % count, k // count, 1) for k in range(elements * count))
    angular = b.couple(angular, which, Table.of(products, 3), elements * count)
    shifted = [(a, e * count + m, 0) for e in range(elements) for a, m, _ in rows]
    return b.aggregate(h, angular, ones, shifted)


def _summed_first(node: Node, rows: np.ndarray, last: Node, by_element: bool) -> Node:
    """Rewrite a sum over neighbours so that `last`, the final map of R, comes after it."""
    assert isinstance(last.op, p.Linear)
    (_, angular, z), (h, matrices) = node.inputs, last.inputs
    elements, table = z.shape[0], last.op.table

    sums: dict[tuple[int, int, int], int] = {}  # the row of each product of h and Y
    maps: dict[tuple[int, int], int] = {}  # the number of each product of a matrix and z
    terms = []
    for out, (a, m, c) in enumerate(rows.tolist()):
        own = table.select(table.indices[:, 0] == a)
        for (_, source, g), factor in zip(own.indices.tolist(), own.factors, strict=True):
            row = sums.setdefault((source, m, 0), len(sums))
            terms.append((out, row, maps.setdefault((g, c), len(maps)), factor))
    terms = [
        (out, e * len(sums) + row, number * elements + e, factor)
        for out, row, number, factor in terms
        for e in range(elements)
    ]

    g, c = np.array(list(maps)).T
    of_map = b.einsum("pg,agkn->pkn", b.constant(np.eye(matrices.shape[1])[g]), matrices)
    of_element = b.einsum("pc,ecn->pen", b.constant(np.eye(z.rows)[c]), z)
    both = b.einsum("pkn,pen->pekn", of_map, of_element)
    total = _sum_for_each_element(b.cast(h, node.double), angular, list(sums), elements, by_element)
    return b.linear(total, b.reshape(both, 1, -1, *both.shape[2:]), Table.of(terms, 3), node.rows)


def sum_first(program: Program, by_element: bool = False) -> Program:
    """Rewrite each sum over neighbours that reads a weight, in the cheaper of the two ways.

    `by_element` says whether the result may hold an `ElementAggregate`.
    """
    uses = program.use_counts()

    def rewrite(old: Node, node: Node) -> Node:
        if not isinstance(node.op, p.Aggregate) or node.inputs[-1].domain != "weight":
            return node
        if isinstance(node.inputs[-1].op, p.Constant):
            return node
        radial, elements = node.inputs[0], node.inputs[-1].shape[0]
        last = radial.inputs[0] if isinstance(radial.op, p.Cast) else radial
        if isinstance(last.op, p.Linear) and not last.op.transposed:
            before = multiply_adds(node) + multiply_adds(last) * (uses[old.inputs[0]] == 1)
            wider = elements * last.inputs[0].channels / node.channels
            per_atom = node.rows * node.channels**2
            on_bonds = multiply_adds(node) / (elements if by_element else 1)
            if wider * (on_bonds + per_atom) < _BOND_COST_RATIO * before:
                return _summed_first(node, node.op.rows, last, by_element)
        return _with_factor_in_radial(node, node.op.rows)

    return program.rewrite(rewrite)
