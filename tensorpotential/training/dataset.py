"""Some of the frames of some files, with the energies and weights that a fit gives them."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorpotential.chemistry import SYMBOLS
from tensorpotential.data.frame import Frame
from tensorpotential.progress import tracked

Change = Callable[[int, Frame], Frame]  # of the frame with this number among all that were read

_COLUMNS = np.dtype(
    [
        ("atoms", np.int64),
        ("energy", float),  # NaN where there is none
        ("corrected_energy", float),
        ("force_squares", float),
        ("largest_force", float),
        ("has_stress", bool),
        ("is_bulk", bool),
        ("kind", np.int32),  # a number for each config_type
    ]
)


@dataclass(frozen=True)
class Census:
    """What is kept in memory of frames that may stay on disk."""

    table: np.ndarray
    counts: np.ndarray  # [frame, element]
    elements: tuple[str, ...]  # in alphabetical order

    def __getitem__(self, column: str) -> np.ndarray:
        return self.table[column]

    def select(self, rows: np.ndarray) -> "Census":
        counts = self.counts[rows]
        present = counts.any(axis=0)
        elements = tuple(itertools.compress(self.elements, present))
        return Census(self.table[rows], counts[:, present], elements)


def take_census(parts: Sequence[Sequence[Frame]]) -> Census:
    total = sum(map(len, parts))
    table, columns = np.zeros(total, _COLUMNS), {}
    kinds: dict[str | None, int] = {}
    for row, frame in enumerate(tracked(itertools.chain(*parts), total, "Surveying the data")):
        squares = np.array([np.nan]) if frame.forces is None else (frame.forces**2).sum(axis=1)
        table[row] = (
            frame.atom_count,
            np.nan if frame.energy is None else frame.energy,
            np.nan if frame.corrected_energy is None else frame.corrected_energy,
            squares.sum(),
            np.sqrt(squares.max()),
            fitted_stress(frame) is not None,
            np.all(frame.extra.get("pbc", frame.structure.pbc)),
            kinds.setdefault(frame.config_type, len(kinds)),
        )
        counts = np.bincount(frame.structure.numbers)
        for number in np.flatnonzero(counts):
            if SYMBOLS[number] not in columns:
                columns[SYMBOLS[number]] = np.zeros(total, np.int32)
            columns[SYMBOLS[number]][row] = counts[number]
    elements = tuple(sorted(columns))
    return Census(table, np.column_stack([columns[symbol] for symbol in elements]), elements)


def fitted_stress(frame: Frame) -> np.ndarray | None:
    """The stress of a cluster or a slab refers to a made-up volume."""
    return frame.stress if frame.structure.pbc.all() else None


@dataclass(frozen=True)
class Dataset:
    """A frame's `energy` is the one to be learnt."""

    parts: tuple[Sequence[Frame], ...]
    ends: tuple[int, ...]
    rows: np.ndarray  # among the frames of all parts
    census: Census
    energies: np.ndarray
    changes: tuple[Change, ...] = ()

    @classmethod
    def of(cls, parts: Sequence[Sequence[Frame]]) -> "Dataset":
        census, ends = take_census(parts), tuple(itertools.accumulate(map(len, parts)))
        return cls(tuple(parts), ends, np.arange(ends[-1]), census, census["energy"])

    def __len__(self) -> int:
        return len(self.rows)

    def as_read(self, position: int | np.integer) -> Frame:
        row = int(self.rows[position])
        number = bisect.bisect_right(self.ends, row)
        return self.parts[number][row - (self.ends[number - 1] if number else 0)]

    def __getitem__(self, position: int) -> Frame:
        energy = float(self.energies[position])
        frame = replace(self.as_read(position), energy=None if np.isnan(energy) else energy)
        for change in self.changes:
            frame = change(int(self.rows[position]), frame)
        return frame

    def __iter__(self) -> Iterator[Frame]:
        return map(self.__getitem__, range(len(self)))

    def select(self, positions: np.ndarray) -> "Dataset":
        """By their numbers, or by a mask."""
        census, energies = self.census.select(positions), self.energies[positions]
        return replace(self, rows=self.rows[positions], census=census, energies=energies)

    def sample(self, most: int) -> "Dataset":
        """Always the same ones, in their order."""
        chosen = np.random.default_rng(0).permutation(len(self))[:most]
        return self.select(np.sort(chosen))

    def with_values(self, values: np.ndarray, change: Callable[[Frame, float], Frame]) -> "Dataset":
        """Each frame is changed, by its own of the values, whenever it is read."""
        by_row = np.zeros(self.ends[-1])
        by_row[self.rows] = values
        return replace(self, changes=(*self.changes, lambda k, frame: change(frame, by_row[k])))

    @property
    def atom_count(self) -> int:
        return int(self.census["atoms"].sum())

    def energy_per_element(self, energies: np.ndarray | None = None) -> dict[str, float]:
        """The least-squares fit of the energies to the numbers of atoms."""
        energies = self.energies if energies is None else energies
        known = ~np.isnan(energies)
        solution = np.linalg.lstsq(self.census.counts[known], energies[known], rcond=1e-10)[0]
        return dict(zip(self.census.elements, solution.tolist(), strict=True))
