"""Reading ML_AB, in which VASP keeps the DFT steps that its force field was trained on."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from tensorpotential.data.io.files import UnfinishedLine, read_lines, to_float
from tensorpotential.data.record import (
    ATOMIC_NUMBERS,
    Guard,
    Record,
    check_atom_count,
    check_text_size,
    checked_structure,
)
from tensorpotential.errors import DataError

_UNITS = {"length": "A", "energy": "eV", "forces": "eV/A", "stress": "-kbar"}
_RULE = re.compile(r"^\s*(?:\*{10,}|={10,}|-{10,})\s*$", re.MULTILINE)


def read_ml_ab(path: Path, guard: Guard) -> Iterator[Record]:
    """The configurations of an ML_AB or ML_ABN file."""
    lines, size, start, index = list[str](), 0, 0, 0
    for at, line in enumerate(read_lines(path), 1):
        if line.lstrip().startswith("Configuration num."):
            if start:
                yield guard(partial(_record, lines, index, path, start))
            lines, size, start, index = [], 0, at, index + bool(start)
        elif start:
            lines.append(line)
            size += len(line)
            check_text_size(len(lines), size, path, start)
    if lines and isinstance(lines[-1], UnfinishedLine) and lines[-1].strip():
        raise DataError(
            f"{path} ends within a line. Copy it again, or end the line if it is whole."
        )
    if start:
        yield guard(partial(_record, lines, index, path, start))


def _record(lines: list[str], index: int, path: Path, start: int) -> Record:
    """Between the rules of a configuration, each title is followed by its content."""
    place = f"{path}, line {start} (structure {index})"
    pieces = [piece.split() for piece in _RULE.split("\n".join(lines))]
    titles = [" ".join(piece).lower() for piece in pieces]

    def after(title: str) -> list[str]:
        for at, found in enumerate(titles[:-1]):
            if found.startswith(title.lower()):
                return pieces[at + 1]
        raise DataError(f"{place}: the section {title!r} is missing. Remove this structure.")

    def numbers(title: str, *shape: int) -> np.ndarray:
        words = after(title)
        try:
            return np.array([to_float(word) for word in words]).reshape(shape)
        except ValueError:
            raise DataError(
                f"{place}: the section {title!r} must hold {int(np.prod(shape))} number(s). "
                "Correct or remove this structure."
            ) from None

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
    record = Record(structure, index, place, values, arrays, units=_UNITS)
    if "system name" in titles:
        record.values["system_name"] = " ".join(after("System name"))
    return record
