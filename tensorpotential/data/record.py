"""`Record` is a structure as a file holds it, before the labels are picked from its values.

The functions here help the readers in `io/` to make records.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.limits import MAX_COORDINATE, MAX_FRAME_ATOMS
from tensorpotential.errors import DataError, TensorPotentialError
from tensorpotential.execution.structure import Structure

ATOMIC_NUMBERS = {symbol: number for number, symbol in enumerate(SYMBOLS) if number}
UNKNOWN_UNIT = "unknown"  # in `Record.units`, it means that the user must name the unit


@dataclass
class Record:
    """One structure with all the values that its file gives for it, in the file's units."""

    structure: Structure
    place: str  # the file and the position, for messages
    values: dict[str, Any] = field(default_factory=dict)  # of the whole structure
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # with one row for each atom
    columns: dict[str, Any] = field(default_factory=dict)  # of a DataFrame; None if a cell is empty
    # For each kind of ASE constraint, the axes along which it freezes the atoms: [atom, 3].
    constraints: dict[str, np.ndarray] = field(default_factory=dict)

    # The units that the format or its metadata state, by key or by kind of quantity.
    units: Mapping[str, str] = field(default_factory=dict)
    # Set by a reader whose library has already converted the values to eV and Å. It holds the
    # units that were different in the file, to be compared with those that the user names.
    converted_from: Mapping[str, str] | None = None

    # Readers leave the remaining fields alone. `reading.finish_record` fills them in.
    index: int = 0  # the position in the file, from 0
    factors: dict[str, float] = field(default_factory=dict)  # by key: converts to eV and Å
    units_used: dict[str, str] = field(default_factory=dict)  # by key: the unit behind that factor
    doubts: dict[str, str] = field(default_factory=dict)  # by key: why its unit is not known
    unit_keys: list[str] = field(default_factory=list)  # keys that are wrong after the conversion

    @property
    def atom_count(self) -> int:
        """The number of atoms."""
        return len(self.structure.numbers)

    def value(self, key: str) -> Any:
        """Return the column, array or value with this key, or None if there is none."""
        return self.columns.get(key, self.arrays.get(key, self.values.get(key)))

    def all_values(self) -> dict[str, Any]:
        """Return the values, arrays and columns in one mapping."""
        return {**self.values, **self.arrays, **self.columns}

    def add(self, values: Mapping[Any, Any], origin: str) -> None:
        """Add values of the structure.

        A key that is already in use gets `origin` as a prefix. So no value is lost, and two
        energies that differ are noticed later.
        """
        for key, value in zip(map(str, values), values.values(), strict=True):
            if isinstance(value, float) and repr(self.values.get(key)) == repr(value):
                continue  # a database stores a value twice to make it searchable
            taken = key in self.values or key in self.arrays
            self.values[f"{origin}_{key}" if taken else key] = value

    def add_constraint(self, name: str, atoms: Any = None, axes: Any = True) -> None:
        """Note a constraint of ASE, with the indices of the atoms and the axes that it freezes."""
        frozen = self.constraints.setdefault(name, np.zeros((self.atom_count, 3), bool))
        with contextlib.suppress(IndexError, TypeError, ValueError):  # then it freezes no atom
            frozen[np.asarray(atoms)] |= np.asarray(axes, bool)


# A reader yields one such function for each structure, and the caller calls it. An error in the
# function concerns only that structure, so grace_predict can report it and go on with the next.
RecordMaker = Callable[[], Record]


def atomic_numbers(symbols: Sequence[str], setting: str) -> list[int]:
    """Return the atomic numbers of symbols that the user has typed for the option `setting`.

    Letter case counts here, because NO could mean N and O as well as nobelium.
    """
    for symbol in symbols:
        if symbol not in ATOMIC_NUMBERS:
            raise DataError(f"{setting}: {symbol!r} is not a chemical symbol. Write it like Mo.")
    return [ATOMIC_NUMBERS[symbol] for symbol in symbols]


@contextlib.contextmanager
def library_errors(place: str, format: str, cure: str, library: str = "ASE") -> Iterator[None]:
    """Turn any exception from a parser, such as that of another library, into a DataError."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they are about the library's own interface
            yield
    except (TensorPotentialError, MemoryError):
        raise
    except Exception as error:  # a parser may raise any exception for a malformed file
        why = f"{type(error).__name__}: {str(error)[:200]}"
        raise DataError(f"{place}: {library} cannot read it as {format} ({why}). {cure}") from None


def record_of_atoms(atoms: Any, place: str) -> Record:
    """Make a record of an `ase.Atoms`, with the results of its calculator."""
    from ase.constraints import FixAtoms, FixCartesian, FixScaled

    structure = checked_structure(atoms.numbers, atoms.positions, atoms.cell[:], atoms.pbc, place)
    arrays = {key: x for key, x in atoms.arrays.items() if key not in ("numbers", "positions")}
    record = Record(structure, place, arrays=arrays)
    for x in atoms.constraints:
        if isinstance(x, FixAtoms | FixCartesian | FixScaled):
            record.add_constraint(type(x).__name__, x.index, getattr(x, "mask", True))
    # get_forces() would give zero for frozen atoms, so take the results themselves.
    record.add(getattr(atoms.calc, "results", {}), "calc")
    record.add(atoms.info, "info")
    return record


def to_reals(value: Any) -> np.ndarray:
    """Convert a value to an array of floats, or raise TypeError, ValueError or OverflowError."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "cMm":
        raise TypeError(value.dtype)  # NumPy would convert complex numbers and dates silently
    with np.errstate(all="ignore"):
        return np.array(value, float)


def reals_or_none(value: Any) -> np.ndarray | None:
    """Convert a value to an array of floats, or return None if it does not consist of numbers."""
    try:
        return to_reals(value)
    except (TypeError, ValueError, OverflowError):
        return None


def checked_structure(numbers: Any, positions: Any, cell: Any, pbc: Any, place: str) -> Structure:
    """Make a `Structure` of what a file holds, or raise DataError if that is not a valid one."""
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
        raise DataError(f"{place}: atom {atom} is not an element. Give it a chemical symbol.")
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
    """Refuse an impossible number of atoms. Call this before allocating memory for them."""
    if not 0 < count <= MAX_FRAME_ATOMS:
        raise DataError(
            f"{place}: it has {count:,} atoms, but a structure must have 1 to "
            f"{MAX_FRAME_ATOMS:,}. Correct or remove it."
        )
