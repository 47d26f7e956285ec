"""The formulas of the extrapolation grades, written as programs so that every executor runs them.

Like instructions, they read values of the model. But they are not listed in model.yaml, because
their data have files of their own. docs/uncertainty.md explains the formulas.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.graph import Node, Program
from tensorpotential.program.inference import ENERGY, GRADES, for_inference
from tensorpotential.program.passes.elements import select_elements
from tensorpotential.program.passes.prune import prune_rows
from tensorpotential.program.primitives import Table

# The names of outputs. Each is one row of channels for each atom.
GRADES_AND_FEATURES = "grades_and_features"  # so that one pass gives both
FEATURES = "features"

UNUSED_CENTER = 1e10  # an unused cluster has this in every coordinate, so it is never the nearest


@dataclass(frozen=True, eq=False)
class Head:
    """Computes further outputs from `basis`, which are intermediate values of a model's program."""

    basis: tuple[Node, ...]

    always_double: ClassVar[bool] = False

    def lower(self, basis: Sequence[Node], elements: Sequence[str]) -> dict[str, Node]:
        """Build the outputs. `basis` is `self.basis` in a program for only these elements."""
        raise NotImplementedError

    def program(
        self,
        model: Program,
        weights: Mapping[str, np.ndarray],
        elements: Sequence[str],
        tables: str | None = None,
        with_gradient: bool = False,
    ) -> Program:
        """Build a program that computes the head's outputs for these elements.

        It is separate from the model's program, so the speed and the exact results of that stay as
        they are. Its "energy" is gamma if `with_gradient` is set, and otherwise zero.
        """
        program = replace(model, outputs={str(k): x for k, x in enumerate(self.basis)})
        program = select_elements(prune_rows(program), elements, weights)
        if self.always_double:
            program, tables = program.rewrite(_in_double), tables and "float64"
        outputs = self.lower(list(program.outputs.values()), elements)
        zero = b.filled(0, "atom", (1, 1), double=True)
        outputs[ENERGY] = b.window(outputs[GRADES], 0, 1) if with_gradient else zero
        return for_inference(replace(program, outputs=outputs), weights, None, tables)


def _in_double(old: Node, node: Node) -> Node:
    return node.inputs[0] if isinstance(node.op, p.Cast) else replace(node, double=True)


def _contracted(x: Node, matrices: np.ndarray) -> Node:
    """Compute Σ_r x[r] @ matrices[element, r]."""
    table = Table.of(((0, row, row, 1) for row in range(x.rows)), 3)
    return b.linear(x, b.constant(matrices), table, 1)


def _positive_part(x: Node) -> Node:
    return b.multiply(x, b.function(x, "step"))


def _absolute(x: Node) -> Node:
    return b.multiply(x, b.function(x, "sign"))


def _largest(x: Node) -> Node:
    """The maximum over the channels.

    The two halves are compared until one channel is left. If the number of channels is odd, the
    halves overlap.
    """
    while x.channels > 1:
        half = (x.channels + 1) // 2
        first, second = b.window(x, 0, half), b.window(x, x.channels - half, half)
        x = b.add(second, _positive_part(b.add(first, b.affine(second, -1))))
    return x


def _first_smallest(x: Node) -> Node:
    """Give 1 in the first row that holds the minimum, and 0 in all other rows."""
    if x.rows == 1:
        return b.filled(1, x.domain, x.shape, x.double)
    pairs = list(enumerate(itertools.combinations(range(x.rows), 2)))
    gaps = Table.of((term for k, (i, j) in pairs for term in [(k, i, 1), (k, j, -1)]), 2)
    later_wins = b.function(b.mix(x, gaps, len(pairs)), "step")
    # Row i loses to each later row that wins, and to each of the i earlier ones unless it wins.
    losses = b.mix(later_wins, gaps.columns(1, 0), x.rows)
    losses = b.add(losses, b.shared(b.constant(np.arange(x.rows)[:, None]), x))
    return b.function(b.affine(losses, -1, 0.5), "step")


@dataclass(frozen=True, eq=False)
class BasisFunctions(Head):
    """The descriptor b[f] of an FS model, with zeros after an element's last function."""

    places: Mapping[str, np.ndarray]  # by element, [function, 3]: its node, row and channel

    always_double = True  # the inverse of an active set magnifies rounding errors

    def lower(self, basis: Sequence[Node], elements: Sequence[str]) -> dict[str, Node]:
        return {FEATURES: self._times(basis, {e: np.eye(len(self.places[e])) for e in elements})}

    def _times(self, basis: Sequence[Node], matrices: Mapping[str, np.ndarray]) -> Node:
        """Multiply each atom's descriptor by the matrix of its element."""
        width, terms = max(map(len, matrices.values())), []
        for number, x in enumerate(basis):
            spread = np.zeros((len(matrices), *x.shape, width))
            for k, (element, matrix) in enumerate(matrices.items()):
                nodes, rows, channels = self.places[element].T
                own = nodes == number
                np.add.at(spread[k, :, :, : len(matrix)], (rows[own], channels[own]), matrix[own])
            terms.append(_contracted(x, spread))
        return b.add(*terms)


@dataclass(frozen=True, eq=False)
class ActiveSetGrade(BasisFunctions):
    """The D-optimality grade, gamma = max_k |Σ_f b[f] · inverses[element][f, k]|.

    Its features are the sums over f.
    """

    inverses: Mapping[str, np.ndarray]

    def lower(self, basis: Sequence[Node], elements: Sequence[str]) -> dict[str, Node]:
        coordinates = self._times(basis, {element: self.inverses[element] for element in elements})
        return {GRADES: _largest(_absolute(coordinates)), FEATURES: coordinates}


@dataclass(frozen=True, eq=False)
class Projection:
    """The settings with which `ProjectedBasis` turns the basis into features."""

    matrix: np.ndarray  # [entry of the basis, feature]
    normalize: bool = True
    asinh: bool = False
    densities: bool = True
    density_scale: float = 1.0


@dataclass(frozen=True, eq=False)
class ProjectedBasis(Head):
    """The features z of a cluster model: a random projection of the basis, and its norms.

        z = [asinh(b / |b|) R, s ln|b|, s ln|b⁽¹⁾|, s ln|b⁽²⁾|, …]

    b lists the nodes of the basis in order, each channel by channel, and the b⁽ᵏ⁾ are its blocks.
    `projection` holds the matrix R and the scale s, and can switch off the division by |b|, the
    asinh and the logarithms.
    """

    blocks: tuple[int, ...]  # the block of each node
    projection: Projection

    @property
    def size(self) -> int:
        """The number of features."""
        densities = (1 + len(set(self.blocks))) * self.projection.densities
        return self.projection.matrix.shape[1] + densities

    def lower(self, basis: Sequence[Node], elements: Sequence[str]) -> dict[str, Node]:
        return {FEATURES: self._features(basis)}

    def _features(self, basis: Sequence[Node]) -> Node:
        how, wide = self.projection, [b.cast(x, double=True) for x in basis]
        squares = [
            b.add(*(b.dot(x, x) for x, k in zip(wide, self.blocks, strict=True) if k == block))
            for block in sorted(set(self.blocks))
        ]
        norms = [
            b.affine(b.power(b.affine(x, 1, 1e-30), 0.5), 1, 1e-12)
            for x in [b.add(*squares), *squares]
        ]

        def normalized(x: Node) -> Node:
            return b.multiply(x, b.power(norms[0], -1)) if how.normalize else x

        if how.asinh:
            z = self._projected([_asinh(normalized(x)) for x in wide])
        else:
            z = normalized(self._projected(basis))
        densities = [b.affine(b.function(x, "log"), how.density_scale) for x in norms]
        return b.concatenate_channels(z, *densities * how.densities)

    def _projected(self, basis: Sequence[Node]) -> Node:
        ends = np.cumsum([x.rows * x.channels for x in basis])
        terms = (
            _contracted(x, matrix.reshape(1, x.channels, x.rows, -1).swapaxes(1, 2))
            for x, matrix in zip(basis, np.split(self.projection.matrix, ends[:-1]), strict=True)
        )
        return b.add(*(b.cast(term, double=True) for term in terms))


def _asinh(x: Node) -> Node:
    root = b.power(b.affine(b.multiply(x, x), 1, 1), 0.5)
    return b.multiply(b.function(b.add(_absolute(x), root), "log"), b.function(x, "sign"))


@dataclass(frozen=True, eq=False)
class Clusters:
    """The clusters of one element. Its methods are the NumPy version of `ClusterGrade`."""

    centers: np.ndarray  # [cluster, feature]
    inverse_covariances: np.ndarray  # [cluster, feature, feature]
    thresholds: np.ndarray  # [cluster]

    def nearest(self, features: np.ndarray) -> np.ndarray:
        """For each row of features, the index of the cluster with the nearest centre."""
        return np.argmin((self.centers**2).sum(axis=1) - 2 * features @ self.centers.T, axis=1)

    def sigmas(self, features: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        """For each row of features, its Mahalanobis distance from the cluster `nearest`."""
        squares = np.zeros(len(features))
        for k in np.unique(nearest):
            offsets = features[nearest == k] - self.centers[k]
            squares[nearest == k] = (offsets @ self.inverse_covariances[k] * offsets).sum(axis=1)
        return np.sqrt(squares.clip(0) + 1e-8)


@dataclass(frozen=True, eq=False)
class ClusterGrade(ProjectedBasis):
    """The grade of a cluster model: a Mahalanobis distance, divided by a threshold.

        gamma = sigma / θ[k],  sigma² = (z − c[k]) C⁻¹[k] (z − c[k]) + 1e-8

    k is the cluster of the atom's element whose centre c[k] is nearest to the features z.
    """

    clusters_of: Callable[[str], Clusters]  # equally many for each element

    def lower(self, basis: Sequence[Node], elements: Sequence[str]) -> dict[str, Node]:
        z, found = self._features(basis), [self.clusters_of(element) for element in elements]
        centers = np.array([x.centers for x in found])
        count = centers.shape[1]

        def of_element(values: np.ndarray) -> Node:
            table = b.constant(values.reshape(len(found), count, -1))
            return b.lookup(table, "center", "atom", double=True)

        offsets = b.add(b.take_rows(z, [0] * count), of_element(-centers))
        each_row = Table.of(((k, k, k, 1) for k in range(count)), 3)
        chosen = _first_smallest(b.couple(offsets, offsets, each_row, count, 1))
        offsets = b.multiply(offsets, chosen)
        offset = b.mix(offsets, Table.of(((0, k, 1) for k in range(count)), 2), 1)
        scaled = _contracted(offsets, np.array([x.inverse_covariances for x in found]))
        sigma = b.power(b.affine(_positive_part(b.dot(scaled, offset)), 1, 1e-8), 0.5)
        scale = b.dot(chosen, of_element(1 / np.array([x.thresholds for x in found])))
        cluster = b.mix(chosen, Table.of(((0, k, k) for k in range(count)), 2), 1)
        grades = b.concatenate_channels(b.multiply(sigma, scale), sigma, cluster)
        return {GRADES: grades, GRADES_AND_FEATURES: b.concatenate_channels(grades, z)}
