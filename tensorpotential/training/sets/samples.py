"""A data set as a model sees it: with its indices of elements, and its bonds."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.progress import tracked
from tensorpotential.data.frame import Frame
from tensorpotential.errors import DataError, StructureError
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.execution.structure import Bonds
from tensorpotential.model import Model
from tensorpotential.training.loss import Labels, labels_of
from tensorpotential.training.sets.dataset import Dataset

_CACHED_BYTES = 192 << 20  # beyond these, bonds are found anew in each epoch
_BYTES_PER_BOND, _BYTES_PER_SAMPLE = 32, 4000


class Sample(NamedTuple):
    """One training structure, in the form that a trainer takes."""

    species: np.ndarray  # [atom]: the index of each atom's element in the model
    bonds: Bonds
    labels: Labels  # each has one row, or one row for each atom
    groups: tuple[str, ...]  # the groups of structures for which its errors are reported

    @property
    def neighbor_counts(self) -> np.ndarray:
        return np.bincount(self.bonds.centers, minlength=len(self.species))


@contextlib.contextmanager
def naming_structure_in_errors(frame: Frame) -> Iterator[None]:
    try:
        yield
    except StructureError as error:
        raise DataError(f"{frame.place}: {error}") from None


class Sampler:
    def __init__(self, elements: Sequence[str], cutoffs: np.ndarray) -> None:
        self.elements, self._find_bonds = tuple(elements), BondFinder(elements, cutoffs)
        self._index_of_number = np.full(len(SYMBOLS), -1, np.int32)
        self._index_of_number[[SYMBOLS.index(symbol) for symbol in elements]] = range(len(elements))

    @classmethod
    def of(cls, model: Model) -> "Sampler":
        return cls(model.elements, model.lowered.program.cutoffs)

    def __call__(self, frame: Frame) -> Sample:
        species = self._index_of_number[frame.structure.numbers]
        with naming_structure_in_errors(frame):
            bonds = self._find_bonds(frame.structure, species)
        return Sample(species, bonds, labels_of(frame), frame.groups)


class Samples:
    """Keeps as many as fit into a fixed amount of memory."""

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
class Neighborhoods:
    bonds: np.ndarray  # [frame]; an isolated atom counts as one
    most_neighbors: np.ndarray  # [frame]
    shortest: dict[tuple[str, str], float]  # by pair, in alphabetical order
    groups: frozenset[str]


def survey_bonds(dataset: Dataset, sampler: Sampler) -> Neighborhoods:
    """Meets any structure that cannot be evaluated before the fit does."""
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
    return Neighborhoods(bonds, most, shortest, frozenset(groups))
