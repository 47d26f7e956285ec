"""Runs a program one primitive at a time, with the arrays of any library.

With NumPy it is the slow and simple implementation that all fast ones are tested against.

Callers pass and receive values as [item, row, channel], where an item is an atom or a bond.
Internally they are [row, item, channel]. A row is then one block of memory, and mixing rows or
channels is one large matrix product.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorpotential.program import primitives as p
from tensorpotential.program.arrays import Array, Arrays, NumpyArrays
from tensorpotential.program.graph import Node, in_order
from tensorpotential.symmetry.harmonics import harmonic_polynomials

_ROWS_AT_ONCE = 16  # limits the size of the temporary arrays in a product


@dataclass(frozen=True)
class BondGraph:
    """The atoms and bonds that a program runs on. Each pair appears in both directions."""

    species: Array  # [atom]: the index of its element
    centers: Array  # [bond]
    neighbors: Array  # [bond]
    vectors: Array  # [bond, 3]: from the centre to the neighbour
    element_count: int


_NO_ATOMS = BondGraph(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), np.zeros((0, 3)), 1)


@dataclass(frozen=True)
class Interpreter:
    """Computes the values of nodes for one bond graph, with the array operations `xp`.

    Without a graph it can still compute values of the weight domain.
    """

    graph: BondGraph = _NO_ATOMS
    weights: Mapping[str, Array] = field(default_factory=dict)
    precision: str = "float64"
    xp: Arrays = field(default_factory=NumpyArrays)

    def run(self, outputs: Sequence[Node], given: Mapping[Node, Array] = {}) -> list[Array]:
        """Compute `outputs`. A node in `given` is not computed, but takes the given value."""
        values = {node: self._swapped(node, x) for node, x in given.items()}
        nodes = [node for node in in_order(outputs, stop=given) if node not in given]
        readers = Counter([*outputs, *(source for node in nodes for source in node.inputs)])
        rules = self._rules()
        for node in nodes:
            rule = rules[type(node.op)]
            values[node] = rule(node, node.op, *(values[source] for source in node.inputs))
            for source in node.inputs:
                readers[source] -= 1
                if not readers[source]:
                    del values[source]
        return [self._swapped(node, values[node]) for node in outputs]

    def _swapped(self, node: Node, x: Array) -> Array:
        """Convert between [item, row, channel] and [row, item, channel]."""
        return x if node.domain == "weight" or x is None else self.xp.einsum("abn->ban", x)

    def _typed(self, node: Node, x: Array) -> Array:
        """Convert `x` to the precision of `node`."""
        return self.xp.cast(x, "float64" if node.double else self.precision)

    def _keys(self, node: Node, by: p.LookupKey) -> Array:
        """For each item of the node's domain, its index in a lookup table."""
        graph = self.graph
        center = graph.species
        if node.domain == "bond":
            center = self.xp.take(graph.species, graph.centers, 0)
        if by in ("nothing", "center"):
            return center * int(by == "center")
        neighbor = self.xp.take(graph.species, graph.neighbors, 0)
        return neighbor if by == "neighbor" else center * graph.element_count + neighbor

    def _zeros(self, node: Node, rows: int, channels: int) -> Array:
        per_item = self._typed(node, self._keys(node, "nothing"))
        return per_item[None, :, None] * self._typed(node, np.zeros((rows, 1, channels)))

    def _mixed(self, node: Node, matrix: np.ndarray, x: Array) -> Array:
        """Multiply a fixed matrix [new row, row] by `x`."""
        return self.xp.mix_rows(self._typed(node, matrix), x)

    def _sum_into_rows(
        self, node: Node, terms: Array, rows: np.ndarray, factors: np.ndarray | float, count: int
    ) -> Array:
        """out[rows[k]] += factors[k] · terms[k]"""
        matrix = np.zeros((count, len(rows)))
        matrix[rows, np.arange(len(rows))] = factors
        return self._mixed(node, matrix, terms)

    # ---- one rule per primitive

    def _rules(self) -> dict[type[p.Primitive], Callable[..., Array]]:
        """The method that computes each primitive. A subclass may add primitives of its own."""
        return {
            p.Weight: self._weight,
            p.Constant: self._constant,
            p.Reshape: self._reshape,
            p.Einsum: self._einsum,
            p.BondVectors: self._bond_vectors,
            p.EnergyWeights: self._energy_weights,
            p.Lookup: self._lookup,
            p.Add: self._add,
            p.Cast: self._cast,
            p.Function: self._function,
            p.Window: self._window,
            p.Mix: self._mix,
            p.Couple: self._couple,
            p.Linear: self._linear,
            p.Aggregate: self._aggregate,
            p.Harmonics: self._harmonics,
            p.Chebyshev: self._chebyshev,
            p.Spline: self._spline,
        }

    def _weight(self, node: Node, op: p.Weight) -> Array:
        return self._typed(node, self.weights[op.name])

    def _constant(self, node: Node, op: p.Constant) -> Array:
        return self._typed(node, op.value)

    def _reshape(self, node: Node, op: p.Reshape, x: Array) -> Array:
        return self.xp.reshape(x, node.shape)

    def _einsum(self, node: Node, op: p.Einsum, *operands: Array) -> Array:
        return self.xp.einsum(op.subscripts, *operands)

    def _bond_vectors(self, node: Node, op: p.BondVectors) -> Array:
        return self._swapped(node, self._typed(node, self.graph.vectors)[:, :, None])

    def _energy_weights(self, node: Node, op: p.EnergyWeights) -> Array:
        return self._zeros(node, 1, 1) + 1

    def _lookup(self, node: Node, op: p.Lookup, table: Array) -> Array:
        table = self._swapped(node, self._typed(node, table))
        if op.by == "nothing":
            return table + self._zeros(node, 1, 1)
        return self.xp.take(table, self._keys(node, op.by), 1)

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
        return self._mixed(node, matrix, x)

    def _couple(self, node: Node, op: p.Couple, left: Array, right: Array) -> Array:
        parts = []
        for start in range(0, node.rows, _ROWS_AT_ONCE):
            count = min(_ROWS_AT_ONCE, node.rows - start)
            rows = op.table.indices[:, 0]
            table = op.table.select((rows >= start) & (rows < start + count))
            out, a, b = table.indices.T
            terms = self.xp.take(left, a, 0) * self.xp.take(right, b, 0)
            if node.channels == 1:
                terms = self.xp.einsum("itn->it", terms)[:, :, None]
            parts.append(self._sum_into_rows(node, terms, out - start, table.factors, count))
        return self.xp.concatenate(parts, 0)

    def _linear(self, node: Node, op: p.Linear, x: Array, matrices: Array) -> Array:
        xp, matrices = self.xp, self._typed(node, matrices)
        table = op.table.select(np.argsort(op.table.indices[:, 2], kind="stable"))
        out, source, number = table.indices.T
        axes = "ba" if op.transposed else "ab"
        parts = [self._zeros(node, 0, node.channels)]
        for g in np.unique(number).tolist():
            rows = xp.take(x, source[number == g], 0)
            if node.inputs[1].shape[0] > 1:
                own = xp.take(matrices[:, g], self.graph.species, 0)
                parts.append(xp.einsum(f"ria,i{axes}->rib", rows, own))
            else:
                parts.append(xp.matmul(rows, xp.einsum(f"{axes}->ab", matrices[0, g])))
        return self._sum_into_rows(node, xp.concatenate(parts, 0), out, table.factors, node.rows)

    def _aggregate(self, node: Node, op: p.Aggregate, *inputs: Array) -> Array:
        xp, graph = self.xp, self.graph
        operands = dict(zip(op.input_slots, inputs, strict=True))
        atom_of = {"center": graph.centers, "feature": graph.neighbors}
        if node.inputs[-1].domain == "weight":
            by_element = self._swapped(node, self._typed(node, inputs[-1]))
            operands["feature"] = xp.take(by_element, graph.species, 1)
        rows_of = dict(zip(p.SLOTS, [np.arange(len(op.rows)), *op.rows.T], strict=True))

        total = self._zeros(node, node.rows, node.channels)
        for start in range(0, len(op.rows), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            terms: Array = 1
            for slot, operand in operands.items():
                factor = xp.take(operand, rows_of[slot][some], 0)
                terms = terms * (xp.take(factor, atom_of[slot], 1) if slot in atom_of else factor)
            if op.result == "angular":
                terms = xp.einsum("tbn->tb", terms)[:, :, None]
            elif op.result in atom_of:
                terms = self._sum_by_atom(node, terms, atom_of[op.result])
            total = total + self._sum_into_rows(node, terms, rows_of[op.result][some], 1, node.rows)
        return total

    def _sum_by_atom(self, node: Node, terms: Array, atoms: Array) -> Array:
        count = self.xp.length(self.graph.species)
        return self._swapped(node, self.xp.segment_sum(self._swapped(node, terms), atoms, count))

    def _harmonics(self, node: Node, op: p.Harmonics, u: Array) -> Array:
        exponents, coefficients = harmonic_polynomials(op.lmax, (op.dx, op.dy, op.dz))
        # Factor k of each monomial is x, y, z or 1. Multiplying by zeros and ones selects it, so
        # only entry-by-entry operations are needed, which a compiler can fuse.
        ends = np.cumsum(exponents, axis=1)
        monomials = u[:1] * 0 + self._typed(node, np.ones((len(ends), 1, 1)))
        for k in range(ends.max(initial=0)):
            chosen = self._typed(node, np.eye(4)[(ends <= k).sum(axis=1)].T[:, :, None, None])
            monomials = monomials * sum((chosen[a] * u[a] for a in range(3)), chosen[3])
        return self._mixed(node, coefficients, monomials)

    def _chebyshev(self, node: Node, op: p.Chebyshev, t: Array) -> Array:
        known, n = self.xp.concatenate([t * 0 + 1, t], 0), 1
        while n + 1 < node.channels:  # T_(n+k) = 2 T_n T_k − T_(n−k)
            k = np.arange(1, min(n, node.channels - 1 - n) + 1)
            more = 2 * known[n:] * self.xp.take(known, k, 0) - self.xp.take(known, n - k, 0)
            known, n = self.xp.concatenate([known, more], 0), n + len(k)
        return self.xp.einsum("kia->aik", known[: node.channels])

    def _spline(self, node: Node, op: p.Spline, x: Array, coefficients: Array) -> Array:
        xp = self.xp
        tables, intervals = node.inputs[1].shape[:2]
        position = x[0, :, 0] * intervals
        interval = xp.clip(xp.apply("floor", position), 0, intervals - 1)
        t = self._typed(node, position - interval)[:, None, None]
        table = self._keys(node, "pair" if tables > 1 else "nothing")
        index = table * intervals + xp.cast(interval, "int32")
        flat = xp.reshape(self._typed(node, coefficients), (-1, p.SPLINE_TERMS, *node.shape))
        value: Array = 0
        for power in reversed(range(op.derivative, p.SPLINE_TERMS)):
            value = value * t + math.perm(power, op.derivative) * xp.take(flat[:, power], index, 0)
        return self._swapped(node, value * intervals**op.derivative)
