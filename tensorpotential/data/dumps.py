"""Reading LAMMPS text dumps. We cut them into frames, since ASE believes any count of atoms."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorpotential.data.files import UnfinishedLine, is_blank, read_lines
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.lammps_types import TypeElements
from tensorpotential.data.record import (
    Guard,
    Record,
    check_text_size,
    left_to_library,
    record_of_atoms,
)
from tensorpotential.errors import DataError

_ATOMS = "ITEM: ATOMS"
_CONVERTED = {
    "real": {"energy": "kcal/mol", "forces": "kcal/mol/A"},
    "electron": {"energy": "hartree", "forces": "hartree/bohr", "length": "bohr"},
}


class _Text(NamedTuple):
    line: int  # where the frame starts, from 1
    head: list[str]  # up to the names of the columns
    rows: list[str]

    def after(self, item: str) -> str | None:
        return self.head[self.head.index(item) + 1] if item in self.head[:-1] else None


def read_dump(path: Path, options: ReadOptions, guard: Guard) -> Iterator[Record]:
    """The frames of a dump, with their forces if it has any."""
    elements, units = TypeElements(options), None
    for index, text in enumerate(_frames(path)):
        place = f"{path}, structure {index}"
        if (declared := text.after("ITEM: NUMBER OF ATOMS")) != str(len(text.rows)):
            raise DataError(
                f"{place}: the frame at line {text.line} has {len(text.rows)} atoms, but its "
                f"NUMBER OF ATOMS is {str(declared)[:20]}. Remove that frame."
            )
        units = text.after("ITEM: UNITS") or units
        yield guard(partial(_record, text, index, place, units, elements))


def _frames(path: Path) -> Iterator[_Text]:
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
        has_columns = has_columns or words.startswith(_ATOMS)
    declared = text.after("ITEM: NUMBER OF ATOMS")
    if declared != str(len(text.rows)) or isinstance(line, UnfinishedLine) or not has_columns:
        raise DataError(
            f"{path} ends within a frame, as after a killed run. Remove that frame, from line "
            f"{text.line} on; or end its last line, if it is whole."
        )
    yield text


def _record(text: _Text, index: int, place: str, units: str | None, of: TypeElements) -> Record:
    import ase.io

    if text.head.count("ITEM: TIMESTEP") != 1:
        raise DataError(f"{place}: a frame must have one ITEM: TIMESTEP. Remove this one.")
    columns, masses = text.head[-1].split()[2:], None
    cure = "Write it with `dump custom`, and the columns id type x y z."
    with left_to_library(place, "a dump", cure):
        file = io.StringIO("\n".join([*text.head, *text.rows, ""]))
        atoms: Any = ase.io.read(
            file, 0, "lammps-dump-text", parallel=False, units=units or "metal"
        )
        if "mass" in columns:
            masses = np.loadtxt(text.rows, usecols=columns.index("mass"), ndmin=1)
            if "id" in columns:  # ASE sorts the atoms
                masses = masses[
                    np.loadtxt(text.rows, usecols=columns.index("id"), ndmin=1).argsort()
                ]
    named = atoms.numbers if "element" in columns else None
    atoms.numbers = of.numbers(atoms.arrays.get("type"), named, masses, place)
    if atoms.calc:
        atoms.calc.results.pop("energy", None)  # ASE makes up a zero to go with the forces
    record = record_of_atoms(atoms, index, place)
    record.converted_from = _CONVERTED.get(units, {}) if units else None
    return record
