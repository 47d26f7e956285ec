"""Drops the elements that a system lacks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.graph import Node, Program
from tensorpotential.program.interpreter import Interpreter
from tensorpotential.program.weight_store import WeightStore


def _inputs_to_slice(node: Node) -> list[bool] | None:
    """If slice k of the node comes from slice k of some inputs and the whole of the others: which
    are the former."""
    if isinstance(node.op, (p.Add, p.Cast, p.Function, p.Reshape)):
        if all(source.shape[:1] == node.shape[:1] for source in node.inputs):
            return [True] * len(node.inputs)
    elif isinstance(node.op, p.Einsum):
        given, result = node.op.subscripts.split("->")
        if not any(result[0] in letters[1:] for letters in given.split(",")):
            return [letters.startswith(result[0]) for letters in given.split(",")]
    return None


def _sliced(node: Node, indices: list[int], weights: WeightStore) -> Node:
    """node[indices], taken as early as can be, so that the rest is neither read nor computed."""
    if isinstance(node.op, p.Weight):
        return b.constant(weights.slices(node.op.name, indices))
    if (marks := _inputs_to_slice(node)) is None:
        return b.constant(Interpreter(weights=weights).run([node])[0][indices])
    inputs = tuple(
        _sliced(source, indices, weights) if marked else source
        for source, marked in zip(node.inputs, marks, strict=True)
    )
    return replace(node, inputs=inputs, shape=(len(indices), *node.shape[1:]))


def select_elements(
    program: Program, elements: Sequence[str], weights: Mapping[str, np.ndarray] = {}
) -> Program:
    """The program for these of its elements, in this order. Unless folded, it needs `weights`."""
    singles = [program.elements.index(symbol) for symbol in elements]
    pairs = [center * len(program.elements) + other for center in singles for other in singles]
    store = WeightStore.of(weights)

    def select(old: Node, node: Node) -> Node:
        table = node.inputs[-1] if node.inputs else node
        if node.domain == "weight" or table.domain != "weight" or table.shape[0] == 1:
            return node
        by_pair = isinstance(node.op, p.Spline) or getattr(node.op, "by", None) == "pair"
        (value,) = Interpreter(weights=store).run(
            [_sliced(table, pairs if by_pair else singles, store)]
        )
        selected = b.constant(np.ascontiguousarray(value))  # now, so that one copy is held
        return replace(node, inputs=(*node.inputs[:-1], selected))

    cutoffs = program.cutoffs[np.ix_(singles, singles)]
    return replace(program.rewrite(select), elements=tuple(elements), cutoffs=cutoffs)
