"""Reads LAMMPS text dumps, and finds the elements of the atom types in LAMMPS files.

ASE parses each frame of a dump. We cut the file into frames first, because ASE trusts the stated
number of atoms, and would allocate memory for any number.
"""

import io
import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.files import UnfinishedLine, check_text_size, is_blank, read_lines
from tensorpotential.data.record import (
    Record,
    RecordMaker,
    atomic_numbers,
    library_errors,
    record_of_atoms,
)
from tensorpotential.errors import DataError

_log = logging.getLogger(__name__)

# --- The elements of the atom types

_CARBON = 6  # what a dump calls every type, unless `dump_modify element` says otherwise
_WITH_MASSES = [*range(1, 84), *range(89, 95)]  # atomic numbers; the others have no standard mass


class TypeElements:
    """Finds the elements in one file: from the user's option, else its symbols, else its masses."""

    def __init__(self, options: ReadOptions) -> None:
        self._setting = options.setting("dump_elements")
        self._given = atomic_numbers(options.dump_elements or (), self._setting)
        self._cure = options.how_to_name_types("dump_elements")
        self._has_warned = False

    def numbers(self, types: Any, named: Any, masses: Any, place: str) -> np.ndarray:
        """Return the atomic number of each atom.

        `types` are the atom types, `named` the atomic numbers from the column `element`, and
        `masses` the masses. Each is an array, or None if the file lacks it.
        """
        is_default = named is not None and (named == _CARBON).all()
        weighed = None if masses is None else _elements_of_masses(masses)
        if self._given and types is not None:
            for wrong in types[(types < 1) | (types > len(self._given))]:
                raise DataError(f"{place}: {self._setting} names no element for the type {wrong}.")
            numbers = np.array(self._given)[types - 1]
            if named is not None and not is_default and (named != numbers).any():
                at = int((named != numbers).argmax())
                raise DataError(
                    f"{place}: the type {types[at]} is {SYMBOLS[named[at]]} in the file, but "
                    f"{SYMBOLS[numbers[at]]} in {self._setting}. Correct that, or leave it out."
                )
        elif named is not None and not is_default:
            numbers = named
        elif weighed is not None:
            if not weighed.all():
                mass = masses[weighed.argmin()]
                raise DataError(f"{place}: the mass {mass:g} fits no single element. {self._cure}")
            numbers = weighed
            if is_default and (weighed != _CARBON).any():
                message = f"{place}: C is only LAMMPS's default, so the masses give the elements."
                self._once(logging.INFO, message)
        elif named is None:
            raise DataError(f"{place} has atom types, but no elements or masses. {self._cure}")
        else:
            doubt = f"{place}: every element is C, which is LAMMPS's default."
            if types is not None and len(set(types.tolist())) > 1:
                raise DataError(f"{doubt} {self._cure}")
            numbers = named
            self._once(logging.WARNING, f"{doubt} It is read as carbon. {self._cure}")
        if weighed is not None and (differs := (weighed > 0) & (weighed != numbers)).any():
            at = int(differs.argmax())
            self._once(
                logging.WARNING,
                f"{place}: atom {at} is read as the element {SYMBOLS[numbers[at]]}, but has the "
                f"mass of {SYMBOLS[weighed[at]]}.",
            )
        return numbers

    def _once(self, level: int, message: str) -> None:
        """Log a message, unless one has already been logged for this file."""
        if not self._has_warned:
            _log.log(level, "%s", message)
        self._has_warned = True


def _elements_of_masses(masses: np.ndarray) -> np.ndarray:
    """Return the atomic number for each mass.

    It is 0 for a mass that fits no element, such as the dummy value 1.0, or that fits two.
    """
    from ase.data import atomic_masses

    distinct, which = np.unique(masses, return_inverse=True)
    numbers = np.zeros(len(distinct), int)
    for at, mass in enumerate(distinct[:1000]):
        gaps = np.abs(mass / atomic_masses[_WITH_MASSES] - 1)
        first, second = np.argsort(gaps)[:2]
        if gaps[first] < 0.004 and gaps[second] > 2 * gaps[first]:
            numbers[at] = _WITH_MASSES[first]
    return numbers[which]


# --- Dumps

# The units that ASE converts from, for each `ITEM: UNITS` that is not in eV and Å.
_CONVERTED = {
    "real": {"energy": "kcal/mol", "forces": "kcal/mol/A"},
    "electron": {"energy": "hartree", "forces": "hartree/bohr", "length": "bohr"},
}


class _Text(NamedTuple):
    """The text of one frame."""

    line: int  # where the frame starts, from 1
    head: list[str]  # the lines up to the names of the columns
    rows: list[str]  # one line for each atom

    def after(self, item: str) -> str | None:
        """Return the line after this `ITEM:` line, or None if the frame does not have it."""
        return self.head[self.head.index(item) + 1] if item in self.head[:-1] else None


def read_dump(path: Path, options: ReadOptions) -> Iterator[RecordMaker]:
    """Read the frames of a dump, with their forces if it has any."""
    elements, units = TypeElements(options), None
    for index, text in enumerate(_frames(path)):
        place = f"{path}, structure {index}"
        if (declared := text.after("ITEM: NUMBER OF ATOMS")) != str(len(text.rows)):
            raise DataError(
                f"{place}: the frame at line {text.line} has {len(text.rows)} atoms, but its "
                f"NUMBER OF ATOMS is {str(declared)[:20]}. Remove that frame."
            )
        units = text.after("ITEM: UNITS") or units
        yield partial(_record, text, place, units, elements)


def _frames(path: Path) -> Iterator[_Text]:
    """Yield the text of each frame. Refuse a file that ends within a frame."""
    text, has_columns, size, line = _Text(1, [], []), False, 0, ""
    for at, line in enumerate(read_lines(path), 1):
        size += len(line)
        check_text_size(at - text.line, size, path, text.line)
        if is_blank(line):
            continue
        words = " ".join(line.lstrip("\ufeff").split())
        if has_columns and words.startswith("ITEM:"):
            yield text
            text, has_columns, size = _Text(at, [], []), False, 0
        (text.rows if has_columns else text.head).append(words)
        has_columns = has_columns or words.startswith("ITEM: ATOMS")
    declared = text.after("ITEM: NUMBER OF ATOMS")
    if declared != str(len(text.rows)) or isinstance(line, UnfinishedLine) or not has_columns:
        raise DataError(
            f"{path} ends within a frame, as after a killed run. Remove that frame, from line "
            f"{text.line} on; or end its last line, if it is whole."
        )
    yield text


def _record(text: _Text, place: str, units: str | None, elements: TypeElements) -> Record:
    import ase.io

    if text.head.count("ITEM: TIMESTEP") != 1:
        raise DataError(f"{place}: a frame must have one ITEM: TIMESTEP. Remove this one.")
    columns, masses = text.head[-1].split()[2:], None
    cure = "Write it with `dump custom`, and the columns id type x y z."
    with library_errors(place, "a dump", cure):
        file = io.StringIO("\n".join([*text.head, *text.rows, ""]))
        atoms: Any = ase.io.read(
            file, 0, "lammps-dump-text", parallel=False, units=units or "metal"
        )
        if "mass" in columns:
            masses = np.loadtxt(text.rows, usecols=columns.index("mass"), ndmin=1)
            if "id" in columns:  # ASE sorts the atoms by their id
                ids = np.loadtxt(text.rows, usecols=columns.index("id"), ndmin=1)
                masses = masses[ids.argsort()]
    named = atoms.numbers if "element" in columns else None
    atoms.numbers = elements.numbers(atoms.arrays.get("type"), named, masses, place)
    if atoms.calc:
        atoms.calc.results.pop("energy", None)  # a dump has none, but ASE sets it to 0
    record = record_of_atoms(atoms, place)
    record.converted_from = _CONVERTED.get(units, {}) if units else None
    return record
