"""Replaces functions of a bond's length by spline tables, sized from their measured error.

A function qualifies if it depends on the structure only through one clamped scalar, x = r / cutoff,
and perhaps through the bond's two elements. The clamp makes it constant beyond the cutoff, so a
table over [0, 1] covers every length. What no table fits stays as it is.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.cost import multiply_adds
from tensorpotential.program.graph import Node, Program, in_order
from tensorpotential.program.interpreter import BondGraph, Interpreter
from tensorpotential.program.passes.quintic import SAMPLES_PER_INTERVAL, fit_quintic

# Of value and slope, relative to the largest in the table. Forces are a few times worse.
TOLERANCES = {"float32": 2e-6, "float64": 2e-8}
PAIR_TABLE_BUDGET = 128 << 20  # bytes, for one function that depends on the elements

_INTERVAL_COUNTS = (64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
_NEARLY_ZERO = 1e-30  # sin(x) / x has no value at 0

# A network on Chebyshev polynomials varies fastest near the ends, and above all near x = 0. A table
# in s ∝ Σ weight · sqrt(slope · x + offset) has its knots closer there, and needs far fewer.
_WARP = ((1.0, 1.0, 0.0125), (-0.5, -1.0, 1.01))


def _warp(x: Node) -> Node:
    """s, from 0 to 1."""
    low, high = (sum(w * np.sqrt(a * end + c) for w, a, c in _WARP) for end in (0, 1))
    roots = (b.affine(b.power(b.affine(x, a, c), 0.5), w) for w, a, c in _WARP)
    return b.affine(b.add(*roots), 1 / (high - low), -low / (high - low))


@cache
def _samples(intervals: int, warped: bool) -> np.ndarray:
    """The x at which s is equidistant."""
    s = np.linspace(0, 1, intervals * SAMPLES_PER_INTERVAL + 1)
    if not warped:
        return s.clip(_NEARLY_ZERO)
    argument = b.filled(0, "bond", (1, 1), double=True)
    low, high = np.zeros_like(s), np.ones_like(s)
    for _ in range(54):
        x = (low + high) / 2
        below = Interpreter().run([_warp(argument)], {argument: x[:, None, None]})[0].ravel() < s
        low, high = np.where(below, x, low), np.where(below, high, x)
    return low.clip(_NEARLY_ZERO)


@dataclass(frozen=True)
class _Function:
    node: Node
    argument: Node
    elements: int
    pairs: int

    def fit(self, pair: int, intervals: int, warped: bool) -> tuple[np.ndarray, float]:
        x = _samples(intervals, warped)
        first = np.zeros(len(x), int)
        species = np.array(divmod(pair, self.elements))
        interpreter = Interpreter(BondGraph(species, first, first + 1, None, self.elements))
        with np.errstate(all="ignore"):  # a function that overflows gets no table
            (values,) = interpreter.run([self.node], {self.argument: x[:, None, None]})
            return fit_quintic(values.reshape(len(x), -1))

    def table(self, warped: bool, tolerance: float) -> np.ndarray | None:
        bytes_per_interval = 8 * self.pairs * p.SPLINE_TERMS * self.node.rows * self.node.channels
        needed = 0.0
        for intervals in _INTERVAL_COUNTS:
            if intervals < min(needed, _INTERVAL_COUNTS[-1]):
                continue
            if self.pairs > 1 and intervals * bytes_per_interval > PAIR_TABLE_BUDGET:
                break
            tables = []
            for pair in range(self.pairs):
                coefficients, error = self.fit(pair, intervals, warped)
                if not error <= tolerance:
                    needed = intervals * (error / tolerance) ** 0.2  # slopes converge as h^5
                    break
                tables.append(coefficients)
            else:
                return np.reshape(tables, (self.pairs, intervals, -1, *self.node.shape))
        return None

    def spline(self, x: Node, tolerance: float) -> Node | None:
        errors = [self.fit(0, _INTERVAL_COUNTS[0], warped)[1] for warped in (False, True)]
        warped = errors[1] < errors[0]
        table = self.table(warped, tolerance)
        if table is None:
            return None
        inputs = (_warp(x) if warped else x, b.constant(table))
        return Node(p.Spline(), inputs, "bond", self.node.shape, self.node.double)


def _reads_elements(node: Node) -> bool:
    return isinstance(node.op, p.Lookup) and node.op.by != "nothing"


def _arguments(program: Program, by_pair: bool) -> dict[Node, frozenset[Node]]:
    """The nodes that qualify, each with the clamped scalar that it depends on, if any."""
    arguments: dict[Node, frozenset[Node]] = {}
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
    return arguments


def _tabulate(program: Program, tolerance: float, by_pair: bool) -> Program:
    arguments = _arguments(program, by_pair)
    read_outside = {n for node in program.nodes if node not in arguments for n in node.inputs}
    read_outside.update(program.outputs.values())
    rewritten: dict[Node, Node] = {}

    def replace_by_spline(old: Node, node: Node) -> Node:
        rewritten[old] = node
        if old not in read_outside or not arguments.get(old):
            return node
        (argument,) = arguments[old]
        replaced = [n for n in in_order([old], stop={argument}) if n is not argument]
        spline_cost = multiply_adds(Node(p.Spline(), (), "bond", old.shape, old.double))
        if old.shape == (1, 1) or sum(map(multiply_adds, replaced)) <= spline_cost:
            return node  # a scalar is computed for a vector of bonds at once, but looked up singly
        elements = len(program.elements)
        pairs = elements**2 if any(map(_reads_elements, replaced)) else 1
        function = _Function(old, argument, elements, pairs)
        return function.spline(rewritten[argument], tolerance) or node

    return program.rewrite(replace_by_spline)


def tabulate(program: Program, precision: str) -> Program:
    """Whole functions first; where those need too many tables, the parts that all pairs share."""
    tolerance = TOLERANCES[precision]
    return _tabulate(_tabulate(program, tolerance, by_pair=True), tolerance, by_pair=False)
