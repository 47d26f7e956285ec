"""Restricts a program to some of its elements, so that the weights of the others are never read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.graph import Node, Program
from tensorpotential.program.interpreter import Interpreter
from tensorpotential.program.weight_store import WeightStore


def _inputs_to_slice(node: Node) -> list[bool] | None:
    """For each input, whether it must be sliced to get a slice of the node.

    Slices are along the first axis. Return None if the node has to be computed as a whole.
    """
    if isinstance(node.op, (p.Add, p.Cast, p.Function, p.Reshape)):
        if all(source.shape[:1] == node.shape[:1] for source in node.inputs):
            return [True] * len(node.inputs)
    elif isinstance(node.op, p.Einsum):
        given, result = node.op.subscripts.split("->")
        if not any(result[0] in letters[1:] for letters in given.split(",")):
            return [letters.startswith(result[0]) for letters in given.split(",")]
    return None


def _sliced(node: Node, indices: list[int], weights: WeightStore) -> Node:
    """Build node[indices]. The inputs are sliced where possible, so the rest is not computed."""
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
    """Return the program for only these of its elements, in this order.

    `weights` is needed unless they have already been folded into the program.
    """
    singles = [program.elements.index(symbol) for symbol in elements]
    pairs = [center * len(program.elements) + other for center in singles for other in singles]
    store = WeightStore.of(weights)

    def select(old: Node, node: Node) -> Node:
        table = node.inputs[-1] if node.inputs else node
        if node.domain == "weight" or table.domain != "weight" or table.shape[0] == 1:
            return node
        op = node.op
        by_pair = isinstance(op, p.Spline) or (isinstance(op, p.Lookup) and op.by == "pair")
        (value,) = Interpreter(weights=store).run(
            [_sliced(table, pairs if by_pair else singles, store)]
        )
        selected = b.constant(np.ascontiguousarray(value))  # so that only one copy is kept
        return replace(node, inputs=(*node.inputs[:-1], selected))

    cutoffs = program.cutoffs[np.ix_(singles, singles)]
    return replace(program.rewrite(select), elements=tuple(elements), cutoffs=cutoffs)
