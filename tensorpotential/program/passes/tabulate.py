"""Replaces functions of a bond's length by spline tables, sized from their measured error.

A function qualifies if it depends on the structure only through one clamped scalar, r / cutoff,
and perhaps through the bond's two elements. The clamp makes it constant beyond the cutoff, so
a table over [0, 1] covers every length. What no table fits stays as it is.
"""

import numpy as np

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.cost import multiply_adds
from tensorpotential.program.graph import Node, Program, in_order
from tensorpotential.program.interpreter import BondGraph, Interpreter

TOLERANCE = 2e-8  # of value and slope, relative to the largest in the table
PAIR_TABLE_BUDGET = 128 << 20  # bytes, for one function that depends on the elements

_INTERVAL_COUNTS = (64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
_SAMPLES_PER_INTERVAL = 4
_STENCIL = 9
_NEARLY_ZERO = 1e-30  # sin(x) / x has no value at 0

# Coefficients of t^0 … t^5 from value, slope and curvature at t = 0 and at t = 1.
_HERMITE = np.array(
    [
        [1, 0, 0, 0, 0, 0],
        [0, 1, 0, 0, 0, 0],
        [0, 0, 0.5, 0, 0, 0],
        [-10, -6, -1.5, 10, -4, 0.5],
        [15, 8, 1.5, -15, 7, -1],
        [-6, -3, -0.5, 6, -3, 0.5],
    ]
)


def _derivative(samples: np.ndarray, order: int) -> np.ndarray:
    """Finite differences of high order along axis 0, per unit of the interval's coordinate."""
    half = _STENCIL // 2
    points = np.arange(_STENCIL) - half
    basis = np.linalg.inv(np.vander(points, increasing=True))
    weights = np.polynomial.polynomial.polyval(points, np.polynomial.polynomial.polyder(basis, order))
    weights = weights.T * _SAMPLES_PER_INTERVAL**order  # [evaluated point, sample]
    count = len(samples) - _STENCIL + 1
    inside = sum(weight * samples[k : k + count] for k, weight in enumerate(weights[half]))
    first, last = weights[:half] @ samples[:_STENCIL], weights[-half:] @ samples[-_STENCIL:]
    return np.concatenate([first, inside, last])


def _fit(samples: np.ndarray) -> tuple[np.ndarray, float]:
    """Coefficients [interval, power, column], and their error at the samples between the knots."""
    step = _SAMPLES_PER_INTERVAL
    exact = [samples, _derivative(samples, 1), _derivative(samples, 2)]
    ends = [x[:-1:step] for x in exact] + [x[step::step] for x in exact]
    coefficients = _HERMITE @ np.stack(ends, axis=1)

    powers = np.arange(p.SPLINE_TERMS)
    t = np.arange(step)[:, None] / step
    error = 0.0
    for at_samples, truth in [(t**powers, exact[0]), (powers * t ** (powers - 1).clip(0), exact[1])]:
        fitted = (at_samples @ coefficients).reshape(truth[:-1].shape)
        error = np.maximum(error, np.abs(fitted - truth[:-1]).max() / (np.abs(truth).max() or 1))
    return coefficients, float(error)


def _sample(node: Node, argument: Node, pair: int, elements: int, intervals: int) -> np.ndarray:
    x = np.linspace(0, 1, intervals * _SAMPLES_PER_INTERVAL + 1).clip(_NEARLY_ZERO)
    first = np.zeros(len(x), int)
    graph = BondGraph(np.array(divmod(pair, elements)), first, first + 1, None, elements)
    (values,) = Interpreter(graph).run([node], {argument: x[:, None, None]})
    return values.reshape(len(x), -1)


def _table(node: Node, argument: Node, pairs: int, elements: int) -> np.ndarray | None:
    bytes_per_interval = 8 * pairs * p.SPLINE_TERMS * node.rows * node.channels
    needed = 0.0
    for intervals in _INTERVAL_COUNTS:
        if intervals < min(needed, _INTERVAL_COUNTS[-1]):
            continue
        if pairs > 1 and intervals * bytes_per_interval > PAIR_TABLE_BUDGET:
            break
        tables = []
        for pair in range(pairs):
            coefficients, error = _fit(_sample(node, argument, pair, elements, intervals))
            if not error <= TOLERANCE:
                needed = intervals * (error / TOLERANCE) ** 0.2  # slopes converge as h^5
                break
            tables.append(coefficients)
        else:
            return np.reshape(tables, (pairs, intervals, p.SPLINE_TERMS, *node.shape))
    return None


def _tabulate(program: Program, by_pair: bool) -> Program:
    arguments: dict[Node, frozenset[Node]] = {}  # of the nodes that depend on nothing else
    for node in program.nodes:
        if isinstance(node.op, p.Function) and node.op.kind == "clamp":
            if node.domain == "bond" and node.shape == (1, 1) and node.double:
                arguments[node] = frozenset([node])
        elif node.domain == "weight" or (
            node.domain == "bond"
            and not isinstance(node.op, (p.BondVectors, p.Aggregate, p.Spline))
            and (by_pair or not _reads_elements(node))
            and all(source in arguments for source in node.inputs)
        ):
            union = frozenset().union(*(arguments[source] for source in node.inputs))
            if len(union) <= 1:
                arguments[node] = union
    read_outside = {n for node in program.nodes if node not in arguments for n in node.inputs}
    read_outside.update(program.outputs.values())
    rewritten: dict[Node, Node] = {}

    def replace_by_spline(old: Node, node: Node) -> Node:
        rewritten[old] = node
        if old not in read_outside or not arguments.get(old):
            return node
        (argument,) = arguments[old]
        replaced = in_order([old], stop={argument})
        spline = Node(p.Spline(), (), "bond", old.shape, old.double)
        if sum(multiply_adds(n) for n in replaced if n is not argument) <= multiply_adds(spline):
            return node
        elements = len(program.elements)
        pairs = elements**2 if any(map(_reads_elements, replaced)) else 1
        table = _table(old, argument, pairs, elements)
        if table is None:
            return node
        return Node(spline.op, (rewritten[argument], b.constant(table)), "bond", old.shape, old.double)

    return program.rewrite(replace_by_spline)


def _reads_elements(node: Node) -> bool:
    return isinstance(node.op, p.Lookup) and node.op.by != "nothing"


def tabulate(program: Program) -> Program:
    """Whole functions first; where those tables would be too many, the parts that all pairs share."""
    return _tabulate(_tabulate(program, by_pair=True), by_pair=False)
