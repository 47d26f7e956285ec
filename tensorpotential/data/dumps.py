"""Reading LAMMPS text dumps. We cut them into frames, since ASE believes any count of atoms."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorpotential.data.files import UnfinishedLine, is_blank, read_lines
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.record import (
    Guard,
    Record,
    atomic_numbers,
    check_text_size,
    left_to_ase,
    record_of_atoms,
)
from tensorpotential.errors import DataError

_ATOMS = "ITEM: ATOMS"


class _Text(NamedTuple):
    line: int  # where the frame starts, from 1
    head: list[str]  # up to the names of the columns
    rows: list[str]

    def after(self, item: str) -> str | None:
        return self.head[self.head.index(item) + 1] if item in self.head[:-1] else None


def read_dump(path: Path, options: ReadOptions, guard: Guard) -> Iterator[Record]:
    numbers = atomic_numbers(options.dump_elements or (), "--dump-elements")
    units = "metal"
    for index, text in enumerate(_frames(path)):
        place = f"{path}, structure {index}"
        if (declared := text.after("ITEM: NUMBER OF ATOMS")) != str(len(text.rows)):
            raise DataError(
                f"{place}: the frame at line {text.line} has {len(text.rows)} atoms, but its "
                f"NUMBER OF ATOMS is {str(declared)[:20]}. Remove that frame."
            )
        units = text.after("ITEM: UNITS") or units
        of_types = numbers if _needs_elements(text.head[-1].split(), path, options) else None
        yield guard(partial(_record, text, index, place, units, of_types))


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


def _needs_elements(columns: list[str], path: Path, options: ReadOptions) -> bool:
    """Masses tell the elements only where none are given. ASE would take type 1 for hydrogen."""
    if options.dump_elements and "type" in columns:
        return "element" not in columns
    if "element" in columns or "mass" in columns:
        return False
    cure = "Dump the column element or mass too"
    if options.dump_elements is not None:
        cure = "Give the symbols of the types 1, 2, … as in --dump-elements Al Li"
    raise DataError(f"{path} has atom types, but neither elements nor masses. {cure}.")


def _record(text: _Text, index: int, place: str, units: str, of_types: Any) -> Record:
    import ase.io

    if text.head.count("ITEM: TIMESTEP") != 1:
        raise DataError(f"{place}: a frame must have one ITEM: TIMESTEP. Remove this one.")
    with left_to_ase(
        place, "a dump", "Write it with `dump custom`, and the columns id type x y z."
    ):
        file = io.StringIO("\n".join([*text.head, *text.rows, ""]))
        atoms: Any = ase.io.read(file, 0, "lammps-dump-text", parallel=False, units=units)
    if of_types is not None:
        types = atoms.arrays["type"]
        for wrong in types[(types < 1) | (types > len(of_types))]:
            raise DataError(f"{place}: --dump-elements names no element for the type {wrong}.")
        atoms.numbers = np.array(of_types)[types - 1]
    if atoms.calc:
        atoms.calc.results.pop("energy", None)  # ASE makes up a zero to go with the forces
    return record_of_atoms(atoms, index, place)
