"""Reverse-mode differentiation of a program with respect to the bond vectors.

The derivative is made of the same primitives as the program, so every executor can run it, and it
can be differentiated again. The "adjoint" of a value is the derivative of the output by that value.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.graph import EarliestStages, Node, in_order
from tensorpotential.program.primitives import Table


def bond_gradient(output: Node, weights: Node | None = None) -> Node:
    """Differentiate the sum of all entries of `output` by each bond vector.

    If `weights` is given, each entry is first multiplied by its weight.

    The result is a sum with one term for each stage in which a gradient reaches the bonds. Because
    the terms are kept apart, each can be finished in its own stage, and no array over all bonds is
    stored.
    """
    varying: set[Node] = set()
    nodes = in_order([output])
    for node in nodes:
        if isinstance(node.op, p.BondVectors) or not varying.isdisjoint(node.inputs):
            varying.add(node)

    stage = EarliestStages()
    adjoints: dict[Node, dict[int, list[Node]]] = defaultdict(lambda: defaultdict(list))
    adjoints[output][0].append(weights or b.filled(1, output.domain, output.shape, output.double))
    result = []
    for node in reversed(nodes):
        for terms in adjoints.pop(node, {}).values():
            adjoint = b.add(*terms)
            if isinstance(node.op, p.BondVectors):
                result.append(adjoint)
                continue
            for source, term in pull_back(node, adjoint):
                if source in varying:
                    adjoints[source][stage[term] if source.domain == "bond" else 0].append(term)
    return b.add(*result) if result else b.filled(0, "bond", (3, 1), True)


def pull_back(node: Node, adjoint: Node) -> Iterator[tuple[Node, Node]]:
    """Apply the chain rule to one node.

    Given the node's adjoint, yield each input on atoms or bonds with the term to add to its
    adjoint.
    """
    if node.domain == "weight" or isinstance(node.op, p.Lookup):
        return
    x = node.inputs[0]
    match node.op:
        case p.Add():
            yield from ((source, adjoint) for source in node.inputs)
        case p.Cast():
            yield x, b.cast(adjoint, x.double)
        case p.Function(kind="step" | "sign"):
            return
        case p.Function(kind="affine", a=scale):
            yield x, b.affine(adjoint, scale)
        case p.Function() as op:
            yield x, b.multiply(adjoint, _slope(op, x, node))
        case p.Window() as op:
            yield x, b.window(adjoint, op.target, op.count, op.source, x.channels)
        case p.Mix(table=table):
            yield x, b.mix(adjoint, table.columns(1, 0), x.rows)
        case p.Linear(table=table, transposed=transposed):
            swapped = table.columns(1, 0, 2)
            yield x, b.linear(adjoint, node.inputs[1], swapped, x.rows, not transposed)
        case p.Couple(table=table):
            yield from _through_couple(table, x, node.inputs[1], adjoint)
        case p.Aggregate() as op:
            operands = {**dict(zip(op.input_slots, node.inputs, strict=True)), op.result: adjoint}
            for slot, source in zip(op.input_slots, node.inputs, strict=True):
                others = tuple(operands[other] for other in p.SLOTS if other != slot)
                yield source, replace(source, op=replace(op, result=slot), inputs=others)
        case p.Harmonics() as op:
            raised = [
                replace(op, dx=op.dx + 1),
                replace(op, dy=op.dy + 1),
                replace(op, dz=op.dz + 1),
            ]
            for axis, derivative in enumerate(raised):
                table = Table.of(((axis, row, row, 1) for row in range(node.rows)), 3)
                yield x, b.couple(adjoint, replace(node, op=derivative), table, 3)
        case p.Chebyshev():
            slopes = np.zeros((node.channels, node.channels))
            series = np.polynomial.chebyshev.chebder(np.eye(node.channels))
            slopes[: len(series)] = series
            yield x, b.dot(adjoint, b.matmul(node, b.constant(slopes)))
        case p.Spline(derivative=order):
            yield x, b.cast(b.dot(adjoint, replace(node, op=p.Spline(order + 1))), x.double)
        case _:
            raise NotImplementedError(f"no derivative of {node.op}")


def _through_couple(
    table: Table, left: Node, right: Node, adjoint: Node
) -> Iterator[tuple[Node, Node]]:
    """The product rule."""
    to_left, to_right = table.columns(1, 0, 2), table.columns(2, 0, 1)
    if left is right:
        both = Table(np.vstack([to_left.indices, to_right.indices]), np.tile(table.factors, 2))
        yield left, b.couple(adjoint, left, both, *left.shape)
    else:
        yield left, b.couple(adjoint, right, to_left, *left.shape)
        yield right, b.couple(adjoint, left, to_right, *right.shape)


def _slope(op: p.Function, x: Node, y: Node) -> Node:
    """The derivative f'(x) of a function, given x and y = f(x)."""
    match op.kind:
        case "power":
            return b.affine(b.power(x, op.a - 1 if op.a else 0), op.a)
        case "exp":
            return y
        case "log":
            return b.power(x, -1)
        case "sin":
            return b.function(x, "cos")
        case "cos":
            return b.affine(b.function(x, "sin"), -1)
        case "tanh":
            return b.affine(b.multiply(y, y), -1, 1)
        case "sigmoid":
            return b.multiply(y, b.affine(y, -1, 1))
        case "clamp":
            return b.function(b.multiply(x, b.affine(x, -1, 1)), "step")
    raise NotImplementedError(f"no derivative of {op.kind}")
