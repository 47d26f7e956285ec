"""Drops the elements that a system lacks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.graph import Node, Program
from tensorpotential.program.passes.fold import value_of


def select_elements(program: Program, elements: Sequence[str]) -> Program:
    """The folded program for these of its elements, in this order."""
    singles = np.array([program.elements.index(symbol) for symbol in elements])
    pairs = (singles[:, None] * len(program.elements) + singles).ravel()

    def select(old: Node, node: Node) -> Node:
        table = node.inputs[-1] if node.inputs else node
        if node.domain == "weight" or table.domain != "weight" or table.shape[0] == 1:
            return node
        by_pair = isinstance(node.op, p.Spline) or getattr(node.op, "by", None) == "pair"
        selected = b.constant(value_of(table)[pairs if by_pair else singles])
        return replace(node, inputs=(*node.inputs[:-1], selected))

    cutoffs = program.cutoffs[np.ix_(singles, singles)]
    return replace(program.rewrite(select), elements=tuple(elements), cutoffs=cutoffs)
