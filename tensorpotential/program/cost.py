"""Estimates the arithmetic in a program, so that passes and the scheduler can compare choices."""

from tensorpotential.program import primitives as p
from tensorpotential.program.graph import Node

TYPICAL_NEIGHBORS = 60
_FUNCTION_COST = 10  # multiply-adds for one exp, sin or the like


def multiply_adds(node: Node, neighbors: float = TYPICAL_NEIGHBORS) -> int:
    """Estimate the multiply-adds that this node costs for one atom and its bonds."""
    if node.domain == "weight":
        return 0
    size = node.rows * node.channels
    match node.op:
        case p.Aggregate(rows=rows):
            return round(neighbors * len(rows) * node.inputs[0].channels)
        case p.Linear(table=table):
            size = len(table) * node.inputs[0].channels * node.channels
        case p.Couple(table=table):
            size = 2 * len(table) * max(source.channels for source in node.inputs)
        case p.Mix(table=table):
            size = len(table) * node.channels
        case p.Spline():
            size *= p.SPLINE_TERMS
        case p.Function(kind=kind) if kind != "affine":
            size *= _FUNCTION_COST
    return round(size * neighbors) if node.domain == "bond" else size
