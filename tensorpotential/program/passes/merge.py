"""Merges linear maps, so that fewer matrix products remain."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.cost import multiply_adds
from tensorpotential.program.graph import Node, Program
from tensorpotential.program.passes.fold import value_of
from tensorpotential.program.primitives import Table

MatrixKey = tuple[int, int]
Term = tuple[int, int, MatrixKey, float]  # output row, input row, matrix, factor


def _terms(node: Node) -> list[tuple[int, int, int, float]]:
    assert isinstance(node.op, p.Linear)
    table = node.op.table
    pairs = zip(table.indices.tolist(), table.factors.tolist(), strict=True)
    return [(out, source, number, factor) for (out, source, number), factor in pairs]


def _matrix(node: Node, number: int) -> np.ndarray:
    assert isinstance(node.op, p.Linear)
    matrix = value_of(node.inputs[1])[:, number]
    return matrix.swapaxes(1, 2) if node.op.transposed else matrix


def _one_map(
    x: Node, rows: int, terms: Iterable[Term], matrix: Callable[[MatrixKey], np.ndarray]
) -> Node:
    """Build a linear map that has a single matrix for each pair of output and input row.

    That matrix is the sum of the pair's terms. Pairs with the same terms share one matrix.
    """
    sums: dict[tuple[int, int], list[tuple[MatrixKey, float]]] = defaultdict(list)
    for out, source, key, factor in terms:
        sums[out, source].append((key, factor))
    numbers = {parts: k for k, parts in enumerate(dict.fromkeys(map(tuple, sums.values())))}
    matrices = [sum(factor * matrix(key) for key, factor in parts) for parts in numbers]
    table = Table.of(((*pair, numbers[tuple(parts)], 1) for pair, parts in sums.items()), 3)
    return b.linear(x, b.constant(np.stack(np.broadcast_arrays(*matrices), axis=1)), table, rows)


def _summed(maps: list[Node]) -> Node:
    """Merge linear maps of the same input into one that gives their sum."""
    terms = [
        (out, source, (k, number), factor)
        for k, node in enumerate(maps)
        for out, source, number, factor in _terms(node)
    ]
    return _one_map(maps[0].inputs[0], maps[0].rows, terms, lambda k: _matrix(maps[k[0]], k[1]))


def _chained_if_cheaper(outer: Node) -> Node:
    """Merge a linear map with the linear map that it reads, if that saves arithmetic."""
    inner = outer.inputs[0]
    feeding = defaultdict(list)
    for middle, source, number, factor in _terms(inner):
        feeding[middle].append((source, number, factor))
    terms = [
        (out, source, (first, second), inner_factor * outer_factor)
        for out, middle, second, outer_factor in _terms(outer)
        for source, first, inner_factor in feeding[middle]
    ]
    if not terms:
        return outer
    merged = _one_map(
        inner.inputs[0], outer.rows, terms, lambda k: _matrix(inner, k[0]) @ _matrix(outer, k[1])
    )
    return merged if multiply_adds(merged) < multiply_adds(inner) + multiply_adds(outer) else outer


def merge_linear_maps(program: Program) -> Program:
    """Merge sums of linear maps of one input, and chains of maps where that is cheaper.

    The weights must be folded first.
    """
    uses = program.use_counts()

    def is_map_with_one_reader(old: Node, new: Node) -> bool:
        return isinstance(new.op, p.Linear) and len(new.op.table) > 0 and uses[old] == 1

    def merge(old: Node, node: Node) -> Node:
        if isinstance(node.op, p.Linear) and is_map_with_one_reader(old.inputs[0], node.inputs[0]):
            return _chained_if_cheaper(node)
        if not isinstance(node.op, p.Add):
            return node
        by_input: dict[Node | int, list[Node]] = defaultdict(list)
        for k, term in enumerate(node.inputs):
            by_input[term.inputs[0] if is_map_with_one_reader(old.inputs[k], term) else k].append(
                term
            )
        return b.add(*(_summed(maps) if len(maps) > 1 else maps[0] for maps in by_input.values()))

    return program.rewrite(merge)
