"""Runs a program one primitive at a time. With NumPy it is the plain twin of every fast path."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorpotential.program import primitives as p
from tensorpotential.program.arrays import Array, Arrays, NumpyArrays
from tensorpotential.program.graph import Node, in_order
from tensorpotential.symmetry.harmonics import harmonic_polynomials

_ROWS_AT_ONCE = 16  # bounds the temporaries of a product


@dataclass(frozen=True)
class BondGraph:
    """What a program is run on. Each pair appears in both directions."""

    species: Array  # [atom]: the index of its element
    centers: Array  # [bond]
    neighbors: Array  # [bond]
    vectors: Array  # [bond, 3]: from the centre to the neighbour
    element_count: int


_NO_ATOMS = BondGraph(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), np.zeros((0, 3)), 1)


@dataclass(frozen=True)
class Interpreter:
    graph: BondGraph = _NO_ATOMS
    weights: Mapping[str, Array] = field(default_factory=dict)
    precision: str = "float64"
    xp: Arrays = field(default_factory=NumpyArrays)

    def run(self, outputs: Sequence[Node], given: Mapping[Node, Array] = {}) -> list[Array]:
        """The values of `outputs`. Nodes in `given` take that value instead of their own."""
        values = dict(given)
        nodes = [node for node in in_order(outputs, stop=given) if node not in given]
        readers = Counter([*outputs, *(source for node in nodes for source in node.inputs)])
        for node in nodes:
            rule = getattr(self, f"_{type(node.op).__name__.lower()}")
            values[node] = rule(node, node.op, *(values[source] for source in node.inputs))
            for source in node.inputs:
                readers[source] -= 1
                if not readers[source]:
                    del values[source]
        return [values[node] for node in outputs]

    def _typed(self, node: Node, x: Array) -> Array:
        return self.xp.cast(x, "float64" if node.double else self.precision)

    def _keys(self, node: Node, by: p.LookupKey) -> Array:
        graph = self.graph
        center = graph.species
        if node.domain == "bond":
            center = self.xp.take(graph.species, graph.centers, 0)
        if by in ("nothing", "center"):
            return center * int(by == "center")
        neighbor = self.xp.take(graph.species, graph.neighbors, 0)
        return neighbor if by == "neighbor" else center * graph.element_count + neighbor

    def _zeros(self, node: Node, rows: int, channels: int) -> Array:
        one = self._typed(node, np.zeros((1, rows, channels)))
        return self.xp.take(one, self._keys(node, "nothing"), 0)

    def _sum_into_rows(
        self, node: Node, terms: Array, rows: np.ndarray, factors: np.ndarray | float, count: int
    ) -> Array:
        """out[:, rows[k]] += factors[k] · terms[:, k]"""
        matrix = np.zeros((count, len(rows)))
        matrix[rows, np.arange(len(rows))] = factors
        return self.xp.matmul(self._typed(node, matrix), terms)

    # ---- one rule per primitive

    def _weight(self, node: Node, op: p.Weight) -> Array:
        return self._typed(node, self.weights[op.name])

    def _constant(self, node: Node, op: p.Constant) -> Array:
        return self._typed(node, op.value)

    def _reshape(self, node: Node, op: p.Reshape, x: Array) -> Array:
        return self.xp.reshape(x, node.shape)

    def _einsum(self, node: Node, op: p.Einsum, *operands: Array) -> Array:
        return self.xp.einsum(op.subscripts, *operands)

    def _bondvectors(self, node: Node, op: p.BondVectors) -> Array:
        return self._typed(node, self.graph.vectors)[:, :, None]

    def _lookup(self, node: Node, op: p.Lookup, table: Array) -> Array:
        return self.xp.take(self._typed(node, table), self._keys(node, op.by), 0)

    def _add(self, node: Node, op: p.Add, first: Array, *others: Array) -> Array:
        return sum(others, first)

    def _cast(self, node: Node, op: p.Cast, x: Array) -> Array:
        return self._typed(node, x)

    def _function(self, node: Node, op: p.Function, x: Array) -> Array:
        match op.kind:
            case "affine":
                return op.a * x + op.b
            case "power":
                return x**op.a
            case "step":
                return self._typed(node, x > 0)
            case "clamp":
                return self.xp.clip(x, 0.0, 1.0)
        return self.xp.apply(op.kind, x)

    def _window(self, node: Node, op: p.Window, x: Array) -> Array:
        before = self._zeros(node, node.rows, op.target)
        after = self._zeros(node, node.rows, node.channels - op.target - op.count)
        return self.xp.concatenate([before, x[:, :, op.source : op.source + op.count], after], 2)

    def _mix(self, node: Node, op: p.Mix, x: Array) -> Array:
        matrix = np.zeros((node.rows, node.inputs[0].rows))
        np.add.at(matrix, tuple(op.table.indices.T), op.table.factors)
        return self.xp.matmul(self._typed(node, matrix), x)

    def _couple(self, node: Node, op: p.Couple, left: Array, right: Array) -> Array:
        parts = []
        for start in range(0, node.rows, _ROWS_AT_ONCE):
            count = min(_ROWS_AT_ONCE, node.rows - start)
            rows = op.table.indices[:, 0]
            table = op.table.select((rows >= start) & (rows < start + count))
            out, a, b = table.indices.T
            terms = self.xp.take(left, a, 1) * self.xp.take(right, b, 1)
            if node.channels == 1:
                terms = self.xp.einsum("itn->it", terms)[:, :, None]
            parts.append(self._sum_into_rows(node, terms, out - start, table.factors, count))
        return self.xp.concatenate(parts, 1)

    def _linear(self, node: Node, op: p.Linear, x: Array, matrices: Array) -> Array:
        matrices = self._typed(node, matrices)
        if op.transposed:
            matrices = self.xp.einsum("egab->egba", matrices)
        table = op.table.select(np.argsort(op.table.indices[:, 2], kind="stable"))
        out, source, number = table.indices.T
        parts = [self._zeros(node, 0, node.channels)]
        for g in np.unique(number).tolist():
            matrix = matrices[0, g]
            if node.inputs[1].shape[0] > 1:
                matrix = self.xp.take(matrices[:, g], self.graph.species, 0)
            parts.append(self.xp.matmul(self.xp.take(x, source[number == g], 1), matrix))
        terms = self.xp.concatenate(parts, 1)
        return self._sum_into_rows(node, terms, out, table.factors, node.rows)

    def _aggregate(self, node: Node, op: p.Aggregate, *inputs: Array) -> Array:
        xp, graph = self.xp, self.graph
        operands = dict(zip(op.input_slots, inputs, strict=True))
        atom_of = {"center": graph.centers, "feature": graph.neighbors}
        if node.inputs[-1].domain == "weight":
            operands["feature"] = xp.take(self._typed(node, inputs[-1]), graph.species, 0)
        rows_of = dict(zip(p.SLOTS, [np.arange(len(op.rows)), *op.rows.T], strict=True))

        total = self._zeros(node, node.rows, node.channels)
        for start in range(0, len(op.rows), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            terms: Array = 1
            for slot, operand in operands.items():
                factor = xp.take(operand, rows_of[slot][some], 1)
                terms = terms * (xp.take(factor, atom_of[slot], 0) if slot in atom_of else factor)
            if op.result == "angular":
                terms = xp.einsum("btn->bt", terms)[:, :, None]
            elif op.result in atom_of:
                terms = xp.segment_sum(terms, atom_of[op.result], graph.species.shape[0])
            total = total + self._sum_into_rows(node, terms, rows_of[op.result][some], 1, node.rows)
        return total

    def _harmonics(self, node: Node, op: p.Harmonics, u: Array) -> Array:
        exponents, coefficients = harmonic_polynomials(op.lmax, (op.dx, op.dy, op.dz))
        powers = [u * 0 + 1]
        for _ in range(op.lmax):
            powers.append(powers[-1] * u)
        stacked = self.xp.concatenate(powers, 2)
        x, y, z = (self.xp.take(stacked[:, k], exponents[:, k], 1) for k in range(3))
        return self.xp.matmul(x * y * z, self._typed(node, coefficients.T))[:, :, None]

    def _chebyshev(self, node: Node, op: p.Chebyshev, t: Array) -> Array:
        polynomials = [t * 0 + 1, t]
        while len(polynomials) < node.channels:
            polynomials.append(2 * t * polynomials[-1] - polynomials[-2])
        return self.xp.concatenate(polynomials[: node.channels], 2)

    def _spline(self, node: Node, op: p.Spline, x: Array, coefficients: Array) -> Array:
        xp = self.xp
        tables, intervals = node.inputs[1].shape[:2]
        position = x[:, 0, 0] * intervals
        interval = xp.clip(xp.apply("floor", position), 0, intervals - 1)
        t = self._typed(node, position - interval)[:, None, None]
        table = self._keys(node, "pair" if tables > 1 else "nothing")
        index = table * intervals + xp.cast(interval, "int32")
        flat = xp.reshape(self._typed(node, coefficients), (-1, p.SPLINE_TERMS, *node.shape))
        value = self._zeros(node, *node.shape)
        for power in reversed(range(op.derivative, p.SPLINE_TERMS)):
            value = value * t + math.perm(power, op.derivative) * xp.take(flat[:, power], index, 0)
        return value * intervals**op.derivative
