"""Reads ML_AB, the file in which VASP keeps the DFT steps that its force field was trained on.

Neither ASE nor dpdata has a reader for it.
"""

import itertools
import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.files import UnfinishedLine, read_sections, to_floats
from tensorpotential.data.record import (
    ATOMIC_NUMBERS,
    Record,
    RecordMaker,
    check_atom_count,
    checked_structure,
)
from tensorpotential.errors import DataError

_UNITS = {"length": "A", "energy": "eV", "forces": "eV/A", "stress": "-kbar"}
_RULE = re.compile(r"^\s*(?:\*{10,}|={10,}|-{10,})\s*$", re.MULTILINE)


def read_ml_ab(path: Path, options: ReadOptions) -> Iterator[RecordMaker]:
    """Read the configurations of an ML_AB or ML_ABN file."""
    sections = read_sections(path, r"Configuration num\.")
    for index, (start, lines) in enumerate(itertools.islice(sections, 1, None)):
        if isinstance(lines[-1], UnfinishedLine) and lines[-1].strip():
            raise DataError(f"{path} ends within a line. Copy it again, or add the last line end.")
        yield partial(_record, lines, f"{path}, line {start} (structure {index})")


def _record(lines: list[str], place: str) -> Record:
    """Parse one configuration. Lines of `*`, `=` or `-` separate each title from its content."""
    pieces = [piece.split() for piece in _RULE.split("\n".join(lines))]
    titles = [" ".join(piece).lower() for piece in pieces]

    def after(title: str) -> list[str]:
        for at, found in enumerate(titles[:-1]):
            if found.startswith(title.lower()):
                return pieces[at + 1]
        raise DataError(f"{place}: the section {title!r} is missing. Remove this structure.")

    def numbers(title: str, *shape: int) -> np.ndarray:
        found, size = to_floats(after(title), place), math.prod(shape)
        if len(found) != size:
            raise DataError(f"{place}: the section {title!r} must hold {size} numbers. Correct it.")
        return np.reshape(found, shape)

    words = after("Atom types and atom numbers")
    symbols, counts = words[::2], [int(x) for x in words[1::2] if x.isdecimal() and len(x) < 12]
    if len(symbols) != len(counts):
        raise DataError(f"{place}: expected a symbol and a count for each atom type. Correct it.")
    check_atom_count(count := sum(counts), place)
    # Atoms of one element may be split into types such as O1 and O2.
    elements = [ATOMIC_NUMBERS.get(re.split(r"[\d_]", x)[0], 0) for x in symbols]
    cell, positions = numbers("Primitive lattice", 3, 3), numbers("Atomic positions", count, 3)
    structure = checked_structure(np.repeat(elements, counts), positions, cell, [True] * 3, place)
    stress = np.append(numbers("XX YY ZZ", 3), numbers("XY YZ ZX", 3)[[1, 2, 0]])
    values = {"energy": numbers("Total energy").item(), "stress": stress}
    arrays = {"forces": numbers("Forces", count, 3)}
    record = Record(structure, place, values, arrays, units=_UNITS)
    if "system name" in titles:
        record.values["system_name"] = " ".join(after("System name"))
    return record
