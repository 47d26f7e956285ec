"""`Dataset`: a selection of frames from data files, with the energies and weights of a fit.

The frames may stay on disk, in shards. So a data set keeps only a small summary of each in memory,
and applies its energies and weights whenever a frame is read.
"""

import bisect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.progress import tracked
from tensorpotential.data.frame import Frame
from tensorpotential.training.input.settings import TypeWeights

DEFAULT_TYPE = "Default"  # the config_type of a structure that has none, as in MACE

# Alters a frame whenever it is read. It also gets the frame's row among those of all files.
Change = Callable[[int, Frame], Frame]

_COLUMNS = np.dtype(
    [
        ("atoms", np.int64),
        ("energy", float),  # NaN where there is none
        ("corrected_energy", float),
        ("force_squares", float),  # the sum over all atoms; NaN without forces
        ("atoms_with_forces", np.int64),
        ("has_final_force_weights", bool),  # whether they must not be normalised
        ("largest_force", float),
        ("has_stress", bool),
        ("is_bulk", bool),  # whether it is periodic along all three axes
        ("kind", np.int32),  # the index of its config_type
    ]
)


@dataclass(frozen=True)
class FrameSummary:
    """A few numbers about each frame. `summary["energy"]` is one column, for all frames."""

    table: np.ndarray  # [frame], with the fields of _COLUMNS
    counts: np.ndarray  # [frame, element]: the number of atoms
    elements: tuple[str, ...]  # in alphabetical order
    config_types: tuple[str, ...]  # the column `kind` holds indices into it

    def __getitem__(self, column: str) -> np.ndarray:
        return self.table[column]

    def has(self, column: str) -> np.ndarray:
        """For each frame, whether it has a value in this column."""
        return ~np.isnan(self.table[column])

    def select(self, rows: np.ndarray) -> "FrameSummary":
        """The summary of some frames. Elements that they lack are dropped."""
        counts = self.counts[rows]
        present = counts.any(axis=0)
        elements = tuple(itertools.compress(self.elements, present))
        return FrameSummary(self.table[rows], counts[:, present], elements, self.config_types)


def _summary(parts: Sequence[Sequence[Frame]], weights: Mapping[str, TypeWeights]) -> FrameSummary:
    """Read all frames once, and summarise them. A label of weight 0 counts as missing."""
    total = sum(map(len, parts))
    table, columns = np.zeros(total, _COLUMNS), {}
    kinds: dict[str, int] = {}
    for row, frame in enumerate(tracked(itertools.chain(*parts), total, "Surveying the data")):
        frame = with_type_weights(frame, weights).without_placeholders()
        forces = frame.known_forces
        squares = np.array([np.nan]) if forces is None else (forces**2).sum(axis=1)
        table[row] = (
            frame.atom_count,
            np.nan if frame.energy is None else frame.energy,
            np.nan if frame.corrected_energy is None else frame.corrected_energy,
            squares.sum(),
            0 if forces is None else len(forces),
            forces is None or (frame.force_weight is not None and frame.is_force_weight_final),
            np.sqrt(squares.max()),
            fitted_stress(frame) is not None,
            np.all(frame.extra.get("pbc", frame.structure.pbc)),
            kinds.setdefault(frame.config_type or DEFAULT_TYPE, len(kinds)),
        )
        counts = np.bincount(frame.structure.numbers)
        for number in np.flatnonzero(counts):
            if SYMBOLS[number] not in columns:
                columns[SYMBOLS[number]] = np.zeros(total, np.int32)
            columns[SYMBOLS[number]][row] = counts[number]
    elements = tuple(sorted(columns))
    counts = np.column_stack([columns[symbol] for symbol in elements])
    return FrameSummary(table, counts, elements, tuple(kinds))


def with_type_weights(frame: Frame, weights: Mapping[str, TypeWeights]) -> Frame:
    """The frame with its own weights multiplied by those of its config_type."""
    factors = weights.get(frame.config_type or DEFAULT_TYPE)
    return frame if factors is None else with_weights_times(frame, factors)


def with_weights_times(frame: Frame, factors: TypeWeights) -> Frame:
    """The frame with the weights of its labels multiplied by these factors."""

    def times(weight: Any, factor: Any) -> Any:
        return factor if weight is None else weight * factor

    return replace(
        frame,
        energy_weight=times(frame.energy_weight, factors.energy),
        force_weight=times(frame.force_weight, np.full(frame.atom_count, factors.forces)),
        virial_weight=times(frame.virial_weight, factors.stress),
        is_force_weight_final=frame.is_force_weight_final and frame.force_weight is not None,
    )


def fitted_stress(frame: Frame) -> np.ndarray | None:
    """The stress, if it can be fitted. That of a cluster or a slab has an arbitrary volume."""
    return frame.stress if frame.structure.pbc.all() else None


@dataclass(frozen=True)
class Dataset(Sequence[Frame]):
    """The frames of one set of a fit, such as the training set.

    A frame's `energy` is the one to be fitted, with any reference energies subtracted. A label
    whose weight is 0 is None.
    """

    parts: tuple[Sequence[Frame], ...]  # all frames of each file or folder of shards
    ends: tuple[int, ...]  # the running total of their lengths
    rows: np.ndarray  # the frames of this set, numbered through all parts
    summary: FrameSummary
    energies: np.ndarray  # the energies to be fitted; NaN where there is none
    type_weights: Mapping[str, TypeWeights]
    changes: tuple[Change, ...] = ()

    @classmethod
    def of(
        cls, parts: Sequence[Sequence[Frame]], type_weights: Mapping[str, TypeWeights] | None = None
    ) -> "Dataset":
        """All frames of these files, with the weights of their config_types."""
        weights = type_weights or {}
        summary, ends = _summary(parts, weights), tuple(itertools.accumulate(map(len, parts)))
        return cls(tuple(parts), ends, np.arange(ends[-1]), summary, summary["energy"], weights)

    def __len__(self) -> int:
        return len(self.rows)

    def as_read(self, position: int | np.integer) -> Frame:
        """A frame as its file has it, without the energy and the weights of the fit."""
        row = int(self.rows[position])
        number = bisect.bisect_right(self.ends, row)
        return self.parts[number][row - (self.ends[number - 1] if number else 0)]

    def __getitem__(self, position: int) -> Frame:  # type: ignore[override]
        energy = float(self.energies[position])
        frame = with_type_weights(self.as_read(position), self.type_weights).without_placeholders()
        frame = replace(frame, energy=None if np.isnan(energy) else energy)
        for change in self.changes:
            frame = change(int(self.rows[position]), frame)
        return frame

    def __iter__(self) -> Iterator[Frame]:
        return map(self.__getitem__, range(len(self)))

    def select(self, positions: np.ndarray) -> "Dataset":
        """The subset with these positions, or with this mask."""
        summary, energies = self.summary.select(positions), self.energies[positions]
        return replace(self, rows=self.rows[positions], summary=summary, energies=energies)

    @property
    def file_numbers(self) -> np.ndarray:
        """For each frame, the position of its file among `parts`."""
        return np.searchsorted(self.ends, self.rows, side="right")

    def by_file(self) -> list["Dataset"]:
        """The frames of each file that has any here."""
        numbers = self.file_numbers
        return [self.select(numbers == k) for k in np.unique(numbers)]

    def sample(self, most: int) -> "Dataset":
        """A random subset of at most `most` frames, in their order. It is the same every time."""
        chosen = np.random.default_rng(0).permutation(len(self))[:most]
        return self.select(np.sort(chosen))

    def with_values(self, values: np.ndarray, change: Callable[[Frame, float], Frame]) -> "Dataset":
        """A data set that applies `change(frame, value)` to each frame that is read.

        `values` has one number for each frame.
        """
        by_row = np.zeros(self.ends[-1])
        by_row[self.rows] = values
        return replace(self, changes=(*self.changes, lambda k, frame: change(frame, by_row[k])))

    @property
    def atom_count(self) -> int:
        """The number of atoms in all frames."""
        return int(self.summary["atoms"].sum())

    def energy_per_element(self, energies: np.ndarray | None = None) -> dict[str, float]:
        """One energy for each element, from a least-squares fit to the frames' energies."""
        energies = self.energies if energies is None else energies
        known = ~np.isnan(energies)
        solution = np.linalg.lstsq(self.summary.counts[known], energies[known], rcond=1e-10)[0]
        return dict(zip(self.summary.elements, solution.tolist(), strict=True))
