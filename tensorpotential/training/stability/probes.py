"""Makes probes: unlabelled structures far from the data, with bounds on their energy.

The bounds say only what holds for any material, such as "a compressed crystal pushes back". So a
probe that keeps them costs the fit nothing, and no made-up label competes with the data.

Many bounds come from the universal binding curve of Rose et al., Phys. Rev. B 29, 2963 (1984):

    E(λ) = −E_c (1 + a) e^−a,    a = η (λ − 1)

λ scales all lengths, E_c is the cohesive energy, and the stiffness η of real bonds lies in 2 to 9.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS, cohesive_energy, covalent_distance
from tensorpotential.execution.structure import Structure

_SOFTEST, _STIFFEST = 2.0, 9.0  # η
_COMPRESSED = 0.52, 0.88  # λ
_LEAST_EXPANDED = 1.12
_BELOW_THE_DATA = 0.1  # of the cohesive energy: how far any structure may lie below its parent
_LARGEST_CLUSTER = 20
_SURFACE = 0.55  # n atoms of a metal lose at least this share of their binding, times n^(−1/3)
DROPLET_ATOMS = 60
_DROPLET_SURFACE = 0.45  # like _SURFACE, for a droplet that has relaxed
_DEEPEST_ATOM = 1.25, 2.0  # in an element and in a compound, as a multiple of the cohesive energy
_POLAR_BOND = 2.5  # eV per atom, by which a dimer may be better bound than its elements, as LiF is
_WEAKLY_BOUND = 2.0  # eV; the cohesive energy of magnesium, zinc and the noble gases is below it
_LEAST_BCC_VACANCY = 0.37  # of the cohesive energy
_MOST_OPEN_CELL = 8  # atoms; a larger cell with few neighbours may be a hot or a liquid metal
_METAL_ABOVE_OPEN = 0.01  # of the cohesive energy
# The primitive cells of sc, fcc and bcc, with a nearest-neighbour distance of 1.
_DENSE_CELLS = np.eye(3), (1 - np.eye(3)) / math.sqrt(2), (1 - 2 * np.eye(3)) / math.sqrt(3)
_STRAINED = 0.5  # a parent whose slope exceeds this share of its cohesive energy is not at rest

Range = tuple[float, float]
_ANY: Range = -math.inf, math.inf


class Probe(NamedTuple):
    """A structure and its bounds, in eV per atom."""

    structure: Structure
    scale: float  # a typical binding energy, in which a broken bound is measured
    energy: Range = _ANY  # above the free atoms
    slope: Range = _ANY  # dE / d ln λ, which is negative under pressure
    perfect: Structure | None = None  # if given, `energy` is above this crystal instead
    deepest_atom: float = -math.inf  # the lowest energy of a single atom, above the free one


def _rose_slope(stiffness: float, stretch: float) -> float:
    """dE / d ln λ of the universal curve, for a cohesive energy of 1."""
    a = stiffness * (stretch - 1)
    return stiffness * stretch * a * math.exp(-a)


def _deformed(
    structure: Structure, rng: np.random.Generator, stretch: float, strain: float, rattle: float
) -> Structure:
    """A structure with its atoms moved by about `rattle` Å, then sheared at random, then scaled."""
    shear = rng.uniform(-strain, strain, (3, 3))
    matrix = np.eye(3) + (shear + shear.T) / 2
    matrix *= stretch / np.cbrt(np.linalg.det(matrix))
    positions = structure.positions + rng.normal(0, rattle, structure.positions.shape)
    return Structure(structure.numbers, positions @ matrix, structure.cell @ matrix, structure.pbc)


def _cluster(numbers: np.ndarray, positions: np.ndarray) -> Structure:
    return Structure(numbers, positions, np.zeros((3, 3)), np.zeros(3, bool))


def _images(structure: Structure, repeats: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The atomic numbers and positions of so many copies of the cell along each axis."""
    shifts = np.array(list(itertools.product(*map(range, repeats)))) @ structure.cell
    positions = (shifts[:, None] + structure.positions).reshape(-1, 3)
    return np.tile(structure.numbers, len(shifts)), positions


def _packed(rng: np.random.Generator, count: int) -> np.ndarray:
    """The centres of so many balls of diameter 1, thrown together at random."""
    positions = rng.normal(0, 0.2 * np.cbrt(count), (count, 3))
    for _ in range(15):  # all balls move inwards, and those that overlap push each other away
        positions *= 0.93
        vectors = positions[:, None] - positions
        lengths = np.linalg.norm(vectors, axis=2, keepdims=True) + np.eye(count)[..., None]
        positions += 0.4 * (vectors * (1 / lengths - 1).clip(0)).sum(axis=1)
    return positions


@dataclass(frozen=True)
class Parent:
    """A crystal or molecule of the data, of low energy. Each method makes a random probe of it."""

    structure: Structure
    cohesive: float  # its binding energy per atom, which is positive
    slope: float  # its dE / d ln λ per atom, or 0 if that is unknown
    bond: float  # its shortest distance
    neighbors: float  # the mean number of an atom's neighbours at about that distance
    cutoff: float  # the model's

    @property
    def _floor(self) -> Range:
        """The range of the energy of other structures with the same composition."""
        is_at_rest = abs(self.slope) < _STRAINED * self.cohesive
        return (-(1 + _BELOW_THE_DATA) * self.cohesive, math.inf) if is_at_rest else _ANY

    @property
    def deepest_atom(self) -> float:
        """The lowest energy that any one atom of its probes may have, above the free atom.

        An atom's share of the energy is not physical, so this bound excludes no real behaviour. But
        a hole begins at one atom, and in the total the repulsion of the others would hide it.
        """
        if not self.structure.pbc.all():
            return -math.inf
        symbols = {SYMBOLS[number] for number in self.structure.numbers.tolist()}
        return -_DEEPEST_ATOM[len(symbols) > 1] * max(self.cohesive, *map(cohesive_energy, symbols))

    def compressed(self, rng: np.random.Generator) -> Probe:
        """A compressed structure pushes back."""
        stretch, disorder = rng.uniform(*_COMPRESSED), rng.random() ** 2
        structure = _deformed(
            self.structure, rng, stretch, 0.2 * disorder, 0.1 * self.bond * disorder
        )
        if self.slope > _STRAINED * self.cohesive:  # under tension, where it would first relax
            return Probe(structure, self.cohesive)
        most = self.cohesive * _rose_slope(_SOFTEST, stretch) / 2
        return Probe(structure, self.cohesive, self._floor, (-math.inf, most))

    def expanded(self, rng: np.random.Generator) -> Probe:
        """An expanded structure pulls together, and stays bound, until its atoms are free."""
        reach = max(self.cutoff / self.bond, 2 * _LEAST_EXPANDED - 1)
        stretch = _LEAST_EXPANDED * (reach / _LEAST_EXPANDED) ** rng.random()
        structure = _deformed(self.structure, rng, stretch, 0.02, 0.005 * self.bond)
        if self._floor == _ANY:
            return Probe(structure, self.cohesive)
        fading = self.cohesive * (reach - stretch) / (reach - 1)  # all forces end at the cutoff
        a = _STIFFEST * (stretch - 1)
        highest = -fading * (1 + a) * math.exp(-a)
        least = fading * min(_rose_slope(x, stretch) for x in (_SOFTEST, _STIFFEST))
        return Probe(structure, self.cohesive, (self._floor[0], highest), (least, math.inf))

    def distorted(self, rng: np.random.Generator) -> Probe:
        """No other arrangement of the same atoms lies far below the data."""
        structure = self.structure
        if structure.pbc.all() and len(structure.numbers) < 3:
            repeats = rng.integers(1, 3, 3)
            numbers, positions = _images(structure, repeats.tolist())
            structure = Structure(
                numbers, positions, repeats[:, None] * structure.cell, structure.pbc
            )
        stretch, rattle = rng.uniform(0.8, 1.25), rng.uniform(0, 0.25) * self.bond
        return Probe(_deformed(structure, rng, stretch, 0.3, rattle), self.cohesive, self._floor)

    def vacancy(self, rng: np.random.Generator) -> Probe | None:
        """A vacancy in a bcc metal costs over a third of the cohesive energy.

        This is a rule of experience. Other crystals have none as good, so they get no such probe.
        """
        if (len(self.structure.numbers), self.neighbors) != (1, 8) or self._floor == _ANY:
            return None
        numbers, positions = _images(self.structure, (4, 4, 4))
        vectors = np.delete(positions - positions[21], 21, axis=0)  # from the site (1, 1, 1)
        vectors[np.linalg.norm(vectors, axis=1) < 1.07 * self.bond] *= rng.uniform(0.95, 1)
        cell = Structure(numbers[1:], vectors, 4 * self.structure.cell, self.structure.pbc)
        least = _LEAST_BCC_VACANCY * self.cohesive / len(cell.numbers)
        return Probe(cell, least / 10, (least, math.inf), perfect=self.structure)

    def close_packed(self, rng: np.random.Generator) -> Probe | None:
        """An element with an open crystal, such as silicon, is not better bound as a dense metal.

        If it were, the open crystal would not be the one that people compute.
        """
        numbers = self.structure.numbers
        is_open = len(numbers) <= _MOST_OPEN_CELL and self.neighbors <= 4
        if not (is_open and self.is_crystal_at_rest and len(set(numbers)) == 1):
            return None
        cell = _DENSE_CELLS[rng.integers(len(_DENSE_CELLS))]
        metal = Structure(numbers[:1], np.zeros((1, 3)), cell * self.bond, self.structure.pbc)
        metal = _deformed(metal, rng, rng.uniform(0.95, 1.3), 0.1 * rng.random() ** 2, 0)
        return Probe(metal, self.cohesive, (-(1 - _METAL_ABOVE_OPEN) * self.cohesive, math.inf))

    def fragment(self, rng: np.random.Generator) -> Probe:
        """A small piece pushes back if it is compressed. A piece of an element is bound, but less
        strongly than its crystal."""
        is_small = len(self.structure.numbers) < 2 * _LARGEST_CLUSTER
        numbers, positions = _images(self.structure, 1 + 2 * is_small * self.structure.pbc)
        middle = positions[np.linalg.norm(positions - positions.mean(0), axis=1).argmin()]
        distances = np.linalg.norm(positions - middle - rng.normal(0, self.bond / 2, 3), axis=1)
        nearest = np.argsort(distances)[: rng.integers(3, _LARGEST_CLUSTER + 1)]
        piece = _cluster(numbers[nearest], positions[nearest])
        if rng.random() < 0.25:
            squeezed = _deformed(piece, rng, rng.uniform(0.5, 0.7), 0.1, 0.05 * self.bond)
            return Probe(squeezed, self.cohesive, slope=(-math.inf, 0))
        stretch, disorder = rng.uniform(0.8, 1.15), rng.random()
        piece = _deformed(piece, rng, stretch, 0.2 * disorder, 0.17 * self.bond * disorder)
        is_element = len(set(self.structure.numbers)) == 1
        if not (is_element and self.structure.pbc.all()) or self._floor == _ANY:
            return Probe(piece, self.cohesive)
        lost = _SURFACE * len(nearest) ** (-1 / 3) * (self.neighbors >= 8)
        highest = 0 if stretch > 1.05 and disorder < 0.5 else math.inf
        return Probe(piece, self.cohesive, (-self.cohesive * (1 - lost), highest))

    @property
    def is_crystal_at_rest(self) -> bool:
        """Only such a parent tells how strongly other packings of its atoms may be bound."""
        return bool(self.structure.pbc.all()) and self._floor != _ANY

    def droplet(self, rng: np.random.Generator, positions: np.ndarray | None = None) -> Probe:
        """A dense, disordered cluster is less strongly bound than the crystal.

        A hot particle collapses into such a packing if the model overrates it. Without `positions`,
        the atoms are thrown together at random.
        """
        numbers = rng.choice(self.structure.numbers, DROPLET_ATOMS)
        if positions is None:
            positions = _packed(rng, DROPLET_ATOMS) * self.bond * rng.uniform(0.95, 1.15)
        energy = self._floor if len(set(self.structure.numbers)) == 1 else _ANY
        if energy != _ANY and self.neighbors >= 4:  # molecules and sheets lose almost nothing
            energy = -self.cohesive * (1 - _DROPLET_SURFACE / np.cbrt(DROPLET_ATOMS)), math.inf
        piece = _cluster(numbers, positions)
        return Probe(piece, self.cohesive, energy, deepest_atom=self.deepest_atom)

    def downhill(self, rng: np.random.Generator, forces: np.ndarray) -> np.ndarray:
        """How far the atoms of a droplet move in one step, in Å: along the forces, with noise."""
        moves = 0.04 * self.bond / self.cohesive * forces  # in bond lengths
        moves /= np.maximum(np.linalg.norm(moves, axis=1, keepdims=True) / 0.06, 1)
        return self.bond * (moves + rng.normal(0, 0.008, moves.shape))


def dimer(rng: np.random.Generator, pair: tuple[str, str], shortest: float, cutoff: float) -> Probe:
    """Two atoms repel at short range and attract at long range, and no bond is very deep.

    `shortest` is the shortest distance of this pair in the data.
    """
    bond, scale = covalent_distance(*pair), sum(map(cohesive_energy, pair)) / 2
    distance = 0.25 * bond * (cutoff / (0.25 * bond)) ** rng.random()
    numbers = np.array([SYMBOLS.index(symbol) for symbol in pair])
    structure = _cluster(numbers, np.array([[0, 0, 0], [0, 0, distance]]))
    lowest = -scale - _POLAR_BOND * (pair[0] != pair[1]) - 0.5
    if distance < min(0.55 * bond, shortest):
        return Probe(structure, scale, (lowest, math.inf), (-math.inf, -scale))
    if scale < _WEAKLY_BOUND:  # such a bond may be far longer than the covalent radii say
        bond = max(bond, shortest)
    if distance > 1.3 * bond:
        return Probe(structure, scale, (lowest, 0), (0, math.inf))
    if distance > 1.05 * bond:
        return Probe(structure, scale, (lowest, 0.1 * scale))
    return Probe(structure, scale, (lowest, math.inf))
