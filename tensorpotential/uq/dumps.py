"""A LAMMPS text dump whose atoms have types but no elements."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential.data.ase_files import check_last_frame
from tensorpotential.data.files import open_text
from tensorpotential.data.record import ATOMIC_NUMBERS, Record, checked_structure
from tensorpotential.errors import DataError, OptionError


def dump_columns(path: Path) -> list[str]:
    """Empty for any other kind of file."""
    with open_text(path) as file:
        start = file.read(1 << 12)
    found = start.startswith("ITEM:") and re.search(r"^ITEM: ATOMS(.*)", start, re.MULTILINE)
    return found[1].split() if found else []


def needs_elements(columns: Sequence[str], are_given: bool) -> bool:
    """Masses tell the elements only where none are given."""
    return "type" in columns and "element" not in columns and (are_given or "mass" not in columns)


def read_dump(path: Path, elements: Sequence[str]) -> Iterator[Record]:
    """`elements` are those of the types 1, 2, …"""
    check_last_frame(path)
    if not elements or not set(elements) <= set(ATOMIC_NUMBERS):
        raise OptionError(
            f"{path} has atom types, but no elements. Give the symbols of the types 1, 2, … as in "
            "--dump-elements Al Li."
        )
    numbers = np.array([ATOMIC_NUMBERS[symbol] for symbol in elements])
    for index, atoms in enumerate(_images(path)):
        place, types = f"{path}, structure {index}", atoms.arrays["type"]
        for wrong in types[(types < 1) | (types > len(numbers))]:
            raise DataError(f"{place}: --dump-elements names no element for the type {wrong}.")
        cell = atoms.cell.array
        structure = checked_structure(numbers[types - 1], atoms.positions, cell, atoms.pbc, place)
        yield Record(structure, index, place, dict(atoms.info))


def _images(path: Path) -> list[Any]:
    import ase.io

    with open_text(path) as file:
        try:
            return list(ase.io.iread(file, ":", "lammps-dump-text", parallel=False))
        except Exception as error:  # ASE's parsers raise anything at a malformed file
            raise DataError(
                f"{path}: ASE cannot read this dump ({type(error).__name__}: {str(error)[:200]}). "
                "Write it with `dump custom`, and the columns id type x y z."
            ) from None
