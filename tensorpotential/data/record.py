"""A structure as a file holds it, before its labels have been told from its other values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorpotential.chemistry import SYMBOLS
from tensorpotential.errors import DataError
from tensorpotential.limits import MAX_COORDINATE, MAX_FRAME_ATOMS
from tensorpotential.neighbors.structure import Structure

ATOMIC_NUMBERS = {symbol: number for number, symbol in enumerate(SYMBOLS) if number}


@dataclass
class Record:
    structure: Structure
    index: int
    place: str  # for messages
    values: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # one row for each atom
    columns: dict[str, Any] = field(default_factory=dict)  # a table's; None in an empty cell
    factors: Mapping[str, float] = field(default_factory=dict)  # to eV and Å, if the file says

    def add(self, values: Mapping[str, Any], origin: str) -> None:
        """A key that is taken gets `origin` in front, so that the two can be compared."""
        for key, value in values.items():
            taken = key in self.values or key in self.arrays
            self.values[f"{origin}_{key}" if taken else key] = value


# A reader makes each record through a guard, which may put another in place of a bad one.
Guard = Callable[[Callable[[], Record]], Record]


def unguarded(make: Callable[[], Record]) -> Record:
    return make()


def checked_structure(numbers: Any, positions: Any, cell: Any, pbc: Any, place: str) -> Structure:
    try:
        numbers = np.array(numbers, np.int64).reshape(-1)
        positions = np.array(positions, float).reshape(len(numbers), 3)
        cell, pbc = np.array(cell, float).reshape(3, 3), np.array(pbc, bool).reshape(3)
    except (TypeError, ValueError, OverflowError):
        raise DataError(f"{place}: the atoms, the positions or the cell are malformed.") from None
    check_atom_count(len(numbers), place)
    if numbers.min() < 1 or numbers.max() >= len(SYMBOLS):
        atom = int(np.argmax((numbers < 1) | (numbers >= len(SYMBOLS))))
        raise DataError(f"{place}: atom {atom} is no element. Give it a chemical symbol.")
    for what, x in (("positions", positions), ("cell vectors", cell)):
        if not np.abs(x).max() < MAX_COORDINATE:
            raise DataError(
                f"{place}: the {what} hold NaN, or a number beyond {MAX_COORDINATE:g} Å. "
                "Correct or remove this structure."
            )
    if not cell.any(axis=1)[pbc].all():
        raise DataError(
            f"{place}: it is periodic along an axis that has no cell vector. "
            "Give the cell, or set pbc to false."
        )
    return Structure(numbers, positions, cell, pbc)


def check_atom_count(count: int, place: str) -> None:
    if not 0 < count <= MAX_FRAME_ATOMS:
        raise DataError(
            f"{place}: it has {count:,} atoms, but a structure must have 1 to "
            f"{MAX_FRAME_ATOMS:,}. Correct or remove it."
        )
