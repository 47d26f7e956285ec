"""Turns frames into samples: the indices of their elements, their bonds, and their labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorpotential._support.progress import tracked
from tensorpotential.data.frame import Frame
from tensorpotential.errors import DataError, StructureError
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.execution.structure import Bonds, species_of
from tensorpotential.model import Model
from tensorpotential.training.loss import Labels, labels_of
from tensorpotential.training.sets.dataset import Dataset

_CACHED_BYTES = 192 << 20  # the bonds of further structures are found again in each epoch
_BYTES_PER_BOND, _BYTES_PER_SAMPLE = 32, 4000


class Sample(NamedTuple):
    """One training structure, in the form that a trainer takes."""

    species: np.ndarray  # [atom]: the index of each atom's element in the model
    bonds: Bonds
    labels: Labels  # each has one row, or one row for each atom
    groups: tuple[str, ...]  # the groups of structures for which its errors are reported

    @property
    def neighbor_counts(self) -> np.ndarray:
        """The number of neighbours of each atom."""
        return np.bincount(self.bonds.centers, minlength=len(self.species))


class Sampler:
    """Makes the sample of a frame, for a model with these elements and cutoffs."""

    def __init__(self, elements: Sequence[str], cutoffs: np.ndarray) -> None:
        self.elements, self._find_bonds = tuple(elements), BondFinder(elements, cutoffs)

    @classmethod
    def of(cls, model: Model) -> "Sampler":
        """The sampler for an existing model."""
        return cls(model.elements, model.lowered.program.cutoffs)

    def __call__(self, frame: Frame) -> Sample:
        try:
            species = species_of(frame.structure.numbers, self.elements)
            bonds = self._find_bonds(frame.structure, species)
        except StructureError as error:
            raise DataError(f"{frame.place}: {error}") from None
        if species.min() < species.max():  # the native trainer is faster with sorted neighbours
            order = np.lexsort((species[bonds.neighbors], bonds.centers))
            bonds = Bonds(bonds.centers, bonds.neighbors[order], bonds.vectors[order])
        return Sample(species, bonds, labels_of(frame), frame.groups)


class Samples:
    """The samples of a data set, by position. As many are cached as fit into a fixed memory."""

    def __init__(self, dataset: Dataset, sampler: Sampler) -> None:
        self._dataset, self._sampler, self._room = dataset, sampler, _CACHED_BYTES
        self._kept: dict[int, Sample] = {}

    def __getitem__(self, position: int) -> Sample:
        if position in self._kept:
            return self._kept[position]
        sample = self._sampler(self._dataset[position])
        self._room -= _BYTES_PER_SAMPLE + _BYTES_PER_BOND * len(sample.bonds.centers)
        if self._room > 0:
            self._kept[position] = sample
        return sample


@dataclass(frozen=True)
class BondStatistics:
    """Statistics of the bonds in a data set."""

    bonds: np.ndarray  # [frame]: the number of bonds; an isolated atom counts as one
    most_neighbors: np.ndarray  # [frame]: the largest number of neighbours of any atom
    shortest: dict[tuple[str, str], float]  # in Å, by pair of elements in alphabetical order
    groups: frozenset[str]  # the names of all groups that the frames belong to


def bond_statistics(dataset: Dataset, sampler: Sampler) -> BondStatistics:
    """Find the bonds of every frame once, and return their statistics.

    A structure that cannot be evaluated, such as one with coinciding atoms, is thereby refused
    before the fit begins.
    """
    size, groups = len(sampler.elements), set[str]()
    bonds, most = np.zeros((2, len(dataset)), np.int64)
    squares = np.full(size * size, np.inf)
    for k, frame in enumerate(tracked(dataset, len(dataset), "Finding neighbours")):
        sample = sampler(frame)
        counts, found = sample.neighbor_counts, sample.bonds
        bonds[k], most[k] = counts.clip(1).sum(), counts.max()
        pairs = sample.species[found.centers] * size + sample.species[found.neighbors]
        np.minimum.at(squares, pairs, np.einsum("bk,bk->b", found.vectors, found.vectors))
        groups.update(frame.groups)
    shortest = {
        (first, second): float(np.sqrt(squares[i * size + j]))
        for i, first in enumerate(sampler.elements)
        for j, second in enumerate(sampler.elements)
        if first <= second and np.isfinite(squares[i * size + j])
    }
    return BondStatistics(bonds, most, shortest, frozenset(groups))
