"""Replaces functions of the bond length by spline tables, which are faster to evaluate.

A function qualifies if it depends on the structure only through one clamped scalar, x = r / cutoff,
and perhaps through the two elements of the bond. The clamp makes it constant beyond the cutoff, so
a table from 0 to 1 covers every length.

Each table is refined until its measured error is small enough. A function that no table fits stays
exact.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.cost import multiply_adds
from tensorpotential.program.graph import Node, Program, in_order
from tensorpotential.program.interpreter import BondGraph, Interpreter
from tensorpotential.program.primitives import SPLINE_TERMS

# ---- fitting a spline to samples

SAMPLES_PER_INTERVAL = 4
_REACH = 4  # derivatives come from the polynomial through this many samples on either side
_WINDOW = SAMPLES_PER_INTERVAL + 1 + 2 * _REACH
_NEARLY_FLAT = 0.01  # of the largest slope
_STRICTEST = 0.02  # in flat intervals, the tolerance shrinks by at most this factor
# At the cutoff, a relative value, slope or curvature below this is only the error of the stencil.
_VANISHING = np.array([0, 1e-6, 1e-4])
_BETWEEN = range(1, SAMPLES_PER_INTERVAL)


def _derivatives(order: int, points: np.ndarray, terms: int) -> np.ndarray:
    """The derivative of t^power of this order at some points, as [point, power]."""
    return polynomial.polyval(points, polynomial.polyder(np.eye(terms), order)).T


def _stencil(order: int, at: np.ndarray) -> np.ndarray:
    """Finite-difference weights [point, sample] for a derivative, from the samples around 0.

    The points `at` are counted in samples. The unit of length for the derivative is one interval.
    """
    offsets = np.arange(-_REACH, _REACH + 1)
    interpolate = np.linalg.inv(np.vander(offsets, increasing=True))
    return _derivatives(order, at, len(offsets)) @ interpolate * SAMPLES_PER_INTERVAL**order


@cache
def _operators() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The three fixed matrices of a fit.

    The first maps the samples around an interval to the values, slopes and curvatures at its two
    knots. The second maps them to the values and slopes between the knots. The third maps the data
    at the knots to the coefficients.
    """

    def measured(order: int, samples: range) -> np.ndarray:
        weights = _stencil(order, np.zeros(1))[0]
        return np.array([np.pad(weights, (k, SAMPLES_PER_INTERVAL - k)) for k in samples])

    knots = range(0, SAMPLES_PER_INTERVAL + 1, SAMPLES_PER_INTERVAL)
    conditions = np.vstack([_derivatives(k, np.array([0, 1]), SPLINE_TERMS) for k in range(3)])
    return (
        np.vstack([measured(k, knots) for k in range(3)]),
        np.vstack([measured(k, _BETWEEN) for k in range(2)]),
        np.linalg.inv(conditions),
    )


def fit_quintic(samples: np.ndarray) -> tuple[np.ndarray, float]:
    """Fit a spline of degree 5, with continuous slope and curvature, to equidistant samples.

    `samples` has the shape [intervals · SAMPLES_PER_INTERVAL + 1, column].

    Return the coefficients [interval, power, column], and the largest error of a value or slope
    between the knots, relative to the largest value or slope. An error counts more where all
    columns are nearly flat, as at the cutoff, because a normalization in the model can magnify the
    small values there.
    """
    beyond = _stencil(0, np.arange(_REACH + 1, 2 * _REACH + 1))
    before, after = beyond @ samples[2 * _REACH :: -1], beyond @ samples[-2 * _REACH - 1 :]
    padded = np.concatenate([before[::-1], samples, after])
    windows = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW, 0)[::SAMPLES_PER_INTERVAL]
    to_knots, to_between, to_coefficients = _operators()
    data = to_knots @ windows.swapaxes(1, 2)
    knots = data.reshape(len(data), 3, 2, -1)  # a view: [interval, derivative, end, column]
    values = samples[::SAMPLES_PER_INTERVAL]
    knots[:, 0, 0], knots[:, 0, 1] = values[:-1], values[1:]  # without the stencil's rounding
    sizes = np.abs(knots).max(axis=3)
    largest = sizes.max(axis=(0, 2)).clip(np.finfo(float).tiny)
    knots[-1, sizes[-1, :, 1] < _VANISHING * largest, 1] = 0  # forces end at zero, without a step
    coefficients = to_coefficients @ data

    t = np.array(_BETWEEN) / SAMPLES_PER_INTERVAL
    fitted = np.vstack([_derivatives(k, t, SPLINE_TERMS) for k in range(2)]) @ coefficients
    errors = np.abs(fitted - to_between @ windows.swapaxes(1, 2)).reshape(len(data), 2, -1)
    strictness = (sizes[:, 1].min(axis=1) / largest[1] / _NEARLY_FLAT).clip(_STRICTEST, 1)
    return coefficients, float((errors.max(axis=2) / largest[:2] / strictness[:, None]).max())


# ---- replacing parts of a program by splines

# The allowed error of values and slopes, relative to the largest in the table. The errors of the
# forces are a few times larger.
TOLERANCES = {"float32": 2e-6, "float64": 2e-8}
PAIR_TABLE_BUDGET = 128 << 20  # bytes, for one function that depends on the elements

_INTERVAL_COUNTS = (64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
_NEARLY_ZERO = 1e-30  # sin(x) / x has no value at 0

# A network on Chebyshev polynomials varies fastest near the ends, and above all near x = 0. A table
# in s ∝ Σ weight · sqrt(slope · x + offset) has its knots closer there, and needs far fewer.
_WARP = ((1.0, 1.0, 0.0125), (-0.5, -1.0, 1.01))


def _warp(x: Node) -> Node:
    """Map x to the table's variable s. Both run from 0 to 1."""
    low, high = (sum(w * np.sqrt(a * end + c) for w, a, c in _WARP) for end in (0, 1))
    roots = (b.affine(b.power(b.affine(x, a, c), 0.5), w) for w, a, c in _WARP)
    return b.affine(b.add(*roots), 1 / (high - low), -low / (high - low))


@cache
def _samples(intervals: int, warped: bool) -> np.ndarray:
    """The values of x to sample, which are equidistant in s if `warped`, and otherwise in x."""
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
class _RadialFunction:
    """A node that is to be tabulated, as a function of the node `argument`."""

    node: Node
    argument: Node
    elements: int
    pairs: int

    def fit(self, pair: int, intervals: int, warped: bool) -> tuple[np.ndarray, float]:
        """Sample the function for one pair of elements, and fit a spline to it."""
        x = _samples(intervals, warped)
        first = np.zeros(len(x), int)
        species = np.array(divmod(pair, self.elements))
        interpreter = Interpreter(BondGraph(species, first, first + 1, None, self.elements))
        with np.errstate(all="ignore"):  # a function that overflows gets no table
            (values,) = interpreter.run([self.node], {self.argument: x[:, None, None]})
            return fit_quintic(values.reshape(len(x), -1))

    def table(self, warped: bool, tolerance: float) -> np.ndarray | None:
        """The coefficients of the smallest table that is accurate enough, if any."""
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
        """The node that replaces the function, or None if no table fits it."""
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
    """Find the nodes that qualify for a table, each with the clamped scalar that it reads."""
    arguments: dict[Node, frozenset[Node]] = {}
    for node in program.nodes:
        if isinstance(node.op, p.Function) and node.op.kind == "clamp":
            if node.domain == "bond" and node.shape == (1, 1) and node.double:
                arguments[node] = frozenset([node])
        elif (
            node.domain != "atom"
            and not isinstance(node.op, (p.Weight, p.BondVectors, p.Aggregate, p.Spline))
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
            return node  # SIMD computes a scalar for many bonds at once, faster than lookups
        elements = len(program.elements)
        pairs = elements**2 if any(map(_reads_elements, replaced)) else 1
        function = _RadialFunction(old, argument, elements, pairs)
        return function.spline(rewritten[argument], tolerance) or node

    return program.rewrite(replace_by_spline)


def tabulate(program: Program, precision: str) -> Program:
    """Replace radial functions by spline tables that are accurate enough for `precision`.

    Whole functions are tried first, with a table for each pair of elements. Where those tables
    would be too large, only the parts that all pairs share are tabulated. What depends on a weight
    that has not been folded, as in a fit, gets no table.
    """
    tolerance = TOLERANCES[precision]
    return _tabulate(_tabulate(program, tolerance, by_pair=True), tolerance, by_pair=False)
