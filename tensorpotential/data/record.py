"""A structure as a file holds it, before its labels have been told from its other values."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.limits import (
    MAX_COORDINATE,
    MAX_FRAME_ATOMS,
    MAX_FRAME_CHARACTERS,
    MAX_FRAME_LINES,
)
from tensorpotential.errors import DataError, TensorPotentialError
from tensorpotential.execution.structure import Structure

ATOMIC_NUMBERS = {symbol: number for number, symbol in enumerate(SYMBOLS) if number}
UNKNOWN_UNIT = "unknown"  # what a format without fixed units states


@dataclass
class Record:
    structure: Structure
    index: int
    place: str  # for messages
    values: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # one row for each atom
    columns: dict[str, Any] = field(default_factory=dict)  # a table's; None in an empty cell
    frozen: np.ndarray | None = None  # [atom, 3]: the axes along which a constraint holds an atom

    # The units that the format or its metadata state, by key or by kind of quantity.
    units: Mapping[str, str] = field(default_factory=dict)
    # Set if the units are fixed and already converted: those that were not eV and Å in the file.
    converted_from: Mapping[str, str] | None = None

    # The rest is filled in by resolve_units().
    factors: dict[str, float] = field(default_factory=dict)  # by key: to eV and Å
    units_used: dict[str, str] = field(default_factory=dict)  # the units behind those factors
    doubts: dict[str, str] = field(default_factory=dict)  # by key: why its unit is not known
    unit_keys: list[str] = field(default_factory=list)  # that state units which no longer hold

    def value(self, key: str) -> Any:
        """None if there is none."""
        return self.columns.get(key, self.arrays.get(key, self.values.get(key)))

    def add(self, values: Mapping[Any, Any], origin: str) -> None:
        """A key that is taken gets `origin` in front, so that the two can be compared."""
        for key, value in zip(map(str, values), values.values(), strict=True):
            if isinstance(value, float) and repr(self.values.get(key)) == repr(value):
                continue  # as a database has it twice, to be found by it
            taken = key in self.values or key in self.arrays
            self.values[f"{origin}_{key}" if taken else key] = value


# A reader makes each record through a guard, which may put another in place of a bad one.
Guard = Callable[[Callable[[], Record]], Record]


def unguarded(make: Callable[[], Record]) -> Record:
    return make()


def atomic_numbers(symbols: Sequence[str], setting: str) -> list[int]:
    """Of symbols that the user has typed. There, NO may be two elements, so letter case counts."""
    for symbol in symbols:
        if symbol not in ATOMIC_NUMBERS:
            meant = symbol.capitalize()
            cure = f"Did you mean {meant}?" if meant in ATOMIC_NUMBERS else "Write it like Mo."
            raise DataError(f"{setting}: {symbol!r} is not a chemical symbol. {cure}")
    return [ATOMIC_NUMBERS[symbol] for symbol in symbols]


@contextlib.contextmanager
def left_to_library(place: str, format: str, cure: str, library: str = "ASE") -> Iterator[None]:
    """Turns whatever another library's parser raises into an error for the user."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they are about the library's own interface
            yield
    except (TensorPotentialError, MemoryError):
        raise
    except Exception as error:  # parsers raise anything at a malformed file
        why = f"{type(error).__name__}: {str(error)[:200]}"
        raise DataError(f"{place}: {library} cannot read it as {format} ({why}). {cure}") from None


def record_of_atoms(atoms: Any, index: int, place: str) -> Record:
    structure = checked_structure(atoms.numbers, atoms.positions, atoms.cell[:], atoms.pbc, place)
    arrays = {key: x for key, x in atoms.arrays.items() if key not in ("numbers", "positions")}
    record = Record(structure, index, place, arrays=arrays)
    constraints = ((type(x).__name__, vars(x)) for x in atoms.constraints)
    record.frozen = frozen_axes(constraints, len(atoms))
    # Not get_forces(), which gives zero for atoms that a constraint holds.
    record.add(getattr(atoms.calc, "results", {}), "calc")
    record.add(atoms.info, "info")
    return record


def frozen_axes(
    constraints: Iterable[tuple[str, Mapping[str, Any]]], atom_count: int
) -> np.ndarray | None:
    """The axes that ASE's constraints hold, given the name and the attributes of each."""
    frozen = None
    for name, state in constraints:
        if name in ("FixAtoms", "FixCartesian", "FixScaled"):
            frozen = np.zeros((atom_count, 3), bool) if frozen is None else frozen
            with contextlib.suppress(IndexError, KeyError, TypeError, ValueError):
                frozen[np.asarray(state["index"])] |= np.asarray(state.get("mask", True), bool)
    return frozen


def to_reals(value: Any) -> np.ndarray:
    """Raises TypeError, ValueError or OverflowError. NumPy alone would drop an imaginary part."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "cMm":
        raise TypeError(value.dtype)
    with np.errstate(all="ignore"):
        return np.array(value, float)


def checked_structure(numbers: Any, positions: Any, cell: Any, pbc: Any, place: str) -> Structure:
    try:
        numbers = to_reals(numbers).reshape(-1)
        positions = to_reals(positions).reshape(len(numbers), 3)
        cell, pbc = to_reals(cell).reshape(3, 3), np.array(pbc, bool).reshape(3)
    except (TypeError, ValueError, OverflowError):
        raise DataError(f"{place}: the atoms, the positions or the cell are malformed.") from None
    check_atom_count(len(numbers), place)
    is_element = (numbers >= 1) & (numbers < len(SYMBOLS)) & (numbers == numbers.round())
    if not is_element.all():
        atom = int(is_element.argmin())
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
    return Structure(numbers.astype(np.int64), positions, cell, pbc)


def check_atom_count(count: int, place: str) -> None:
    if not 0 < count <= MAX_FRAME_ATOMS:
        raise DataError(
            f"{place}: it has {count:,} atoms, but a structure must have 1 to "
            f"{MAX_FRAME_ATOMS:,}. Correct or remove it."
        )


def check_text_size(lines: int, characters: int, path: Path, first_line: int) -> None:
    """Of what has been read since the structure before."""
    if lines > MAX_FRAME_LINES or characters > MAX_FRAME_CHARACTERS:
        raise DataError(
            f"{path}, line {first_line}: no structure ends within {MAX_FRAME_LINES:,} lines and "
            f"{MAX_FRAME_CHARACTERS >> 20} MiB from here. Is this a data file?"
        )
