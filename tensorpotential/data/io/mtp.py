"""Reads the .cfg files of MLIP, the code for moment tensor potentials (MTP).

Neither ASE nor dpdata has a reader for them. ASE's `cfg` is another format.
"""

import contextlib
import itertools
import logging
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from tensorpotential.data.checks.plausibility import sample
from tensorpotential.data.checks.stress import sign_of_stress
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.files import check_text_size, is_blank, read_lines, to_floats
from tensorpotential.data.labels.framing import make_frame
from tensorpotential.data.labels.stated_units import resolve_units
from tensorpotential.data.record import (
    Record,
    RecordMaker,
    atomic_numbers,
    check_atom_count,
    checked_structure,
)
from tensorpotential.errors import DataError

_VOIGT = ("xx", "yy", "zz", "yz", "xz", "xy")
# Other titles of a section.
_SECTIONS = {"plusstress": "stress", "virial": "stress", "atomic_data": "atomdata"}
_MOST_SURVEYED = 20_000  # structures that are read to find the sign of `Stress:`

_log = logging.getLogger(__name__)


class _Section:
    """One section of a structure, such as AtomData: its column names and its rows of numbers."""

    def __init__(self, title: str, words: list[str], place: str) -> None:
        self.title, self.place = title, place
        self.names = [word.lower() for word in words if word[0].isalpha()]
        self.rows: list[list[float]] = []

    def table(self, rows: int, width: int) -> np.ndarray:
        """Return the numbers, which must have this many rows and columns."""
        if len(self.rows) != rows or any(len(row) != width for row in self.rows):
            raise DataError(
                f"{self.place}: expected {rows} line(s) of {width} number(s) after {self.title}. "
                "Correct or remove this structure."
            )
        return np.array(self.rows)


def read_mtp(path: Path, options: ReadOptions) -> Iterator[RecordMaker]:
    """Read the structures of a .cfg file.

    `PlusStress:` and `Virial:` hold the virial in eV. MLIP reads `Stress:` as minus the virial, but
    some programs write the virial there, so the user or the data have to decide its sign.
    """
    stress_sign = cache(partial(_sign_of_stress, path, options))

    def record(lines: list[str], index: int, start: int) -> Record:
        made, is_ambiguous = _record(lines, index, path, start, options)
        if is_ambiguous and (sign := stress_sign()):
            made.values["virial"] *= sign
        elif is_ambiguous:
            made.doubts["virial"] = (
                "`Stress:` is minus the virial in MLIP, but the virial, like `PlusStress:`, in "
                "files of mlearn and maml, and these data do not show which. If it is positive "
                f"under compression, {options.how_to_set({'mtp_stress_sign': 'plus'})}; otherwise "
                "write minus there."
            )
        return made

    for index, (start, lines) in enumerate(_blocks(path)):
        yield partial(record, lines, index, start)


def _sign_of_stress(path: Path, options: ReadOptions) -> int | None:
    """Return 1 if `Stress:` holds the virial, -1 if it holds minus that, and None if unclear."""
    if options.mtp_stress_sign:
        return 1 if options.mtp_stress_sign == "plus" else -1
    frames = []
    with contextlib.suppress(DataError):  # read_mtp will report it
        for index, (start, lines) in enumerate(itertools.islice(_blocks(path), _MOST_SURVEYED)):
            record, is_ambiguous = _record(lines, index, path, start, options)
            if is_ambiguous:
                record = resolve_units(record, options)
                frames.append(make_frame(record, str(path), options, Counter()))
    if (sign := sign_of_stress(sample(frames))) is not None:
        meaning = "the virial, like PlusStress:" if sign > 0 else "minus the virial, as in MLIP"
        _log.info("%s: its energies and forces show that Stress: holds %s.", path, meaning)
    return sign


def _blocks(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each line BEGIN_CFG, and the lines from there to END_CFG."""
    lines: list[str] = []
    start = end = size = index = 0
    for at, line in enumerate(read_lines(path), 1):
        size += len(line)
        check_text_size(at - end, size, path, end + 1)
        word = line.partition("#")[0].strip().lstrip("\ufeff").lstrip()[:9].upper()
        if start and word.startswith("END_CFG"):
            yield start, lines
            lines, start, end, size, index = [], 0, at, 0, index + 1
        elif start and word != "BEGIN_CFG":
            lines.append(line)
        elif not start and word == "BEGIN_CFG":
            start = at
        # Text outside of the structures is allowed only as a title, before the first one.
        elif start or (not is_blank(line) and (index or word.startswith("END_CFG"))):
            raise DataError(
                f"{path}, line {at} (structure {index}): {'END' if start else 'BEGIN'}_CFG is "
                "missing before this line. Add it."
            )
    if start:
        raise DataError(
            f"{path}, line {start} (structure {index}): the file ends before END_CFG. "
            "Remove this structure, or copy the file again."
        )


def _parse(
    lines: list[str], index: int, path: Path, start: int
) -> tuple[dict[str, _Section], dict[str, str]]:
    """Return the sections of one structure, and the values of its `Feature` lines."""
    sections: dict[str, _Section] = {}
    features, section = {}, None
    for at, line in enumerate(lines, start + 1):
        if not (words := line.partition("#")[0].replace(":", ": ", 1).split()):
            continue
        word, place = words[0].lower().rstrip(":"), f"{path}, line {at} (structure {index})"
        if word == "feature":
            _, key, value = [*line.split(None, 2), "", ""][:3]
            features[key] = value.strip()
        elif word[:1].isalpha() and word not in ("nan", "inf"):
            section = _Section(words[0].rstrip(":"), words[1:], place)
            if sections.setdefault(_SECTIONS.get(word, word), section) is not section:
                raise DataError(f"{place}: this section comes twice. Remove one of the two.")
            if words[1:] and not section.names:
                section.rows.append(to_floats(words[1:], place))
        elif section is None:
            raise DataError(f"{place}: expected a section such as Size.")
        else:
            section.rows.append(to_floats(words, place))
    return sections, features


def _record(
    lines: list[str], index: int, path: Path, start: int, options: ReadOptions
) -> tuple[Record, bool]:
    """Return the record of one structure, and whether the sign of its virial is ambiguous."""
    sections, features = _parse(lines, index, path, start)
    place = f"{path}, line {start} (structure {index})"
    if "size" not in sections or "atomdata" not in sections:
        raise DataError(f"{place}: it needs the sections Size and AtomData.")
    if not (size := sections["size"].table(1, 1).item()).is_integer():
        raise DataError(f"{place}: Size must be the number of atoms, but is {size:g}. Correct it.")
    count = int(size)
    check_atom_count(count, place)
    cell, periodic = np.zeros((3, 3)), 0
    if "supercell" in sections:  # fewer vectors mean fewer periodic axes
        periodic = min(len(sections["supercell"].rows), 3)
        cell[:periodic] = sections["supercell"].table(periodic, 3).reshape(-1, 3)
    atoms = sections["atomdata"]
    if len(set(atoms.names)) < len(atoms.names):
        raise DataError(f"{atoms.place}: AtomData names a column twice. Correct it.")
    columns = dict(zip(atoms.names, atoms.table(count, len(atoms.names)).T, strict=True))

    def vectors(prefix: str) -> np.ndarray | None:
        found = [columns[prefix + axis] for axis in "xyz" if prefix + axis in columns]
        if 0 < len(found) < 3:
            raise DataError(f"{atoms.place}: AtomData has only some of {prefix}x, y and z.")
        return np.stack(found, axis=1) if found else None

    positions = vectors("cartes_")
    if positions is None:
        if (direct := vectors("direct_")) is None or periodic < 3:
            raise DataError(f"{atoms.place}: AtomData needs cartes_x, cartes_y and cartes_z.")
        with np.errstate(all="ignore"):  # checked_structure reports an overflow
            positions = direct @ cell
    numbers = _elements(columns.get("type", np.zeros(count)), place, options)
    structure = checked_structure(numbers, positions, cell, np.arange(3) < periodic, place)
    record = Record(structure, place)
    if (forces := vectors("f")) is not None:
        record.arrays["forces"] = forces
    if "energy" in sections:
        record.values["energy"] = sections["energy"].table(1, 1).item()
    if stress := sections.get("stress"):
        names = ["".join(sorted(name)) for name in stress.names or _VOIGT]
        if sorted(names) != sorted(_VOIGT):
            raise DataError(f"{stress.place}: expected the components {' '.join(_VOIGT)}.")
        record.values["virial"] = stress.table(1, 6)[0, [names.index(x) for x in _VOIGT]]
    record.add(features, "feature")
    is_ambiguous = stress and stress.title.lower() == "stress" and record.values["virial"].any()
    return record, bool(is_ambiguous)


def _elements(types: np.ndarray, place: str, options: ReadOptions) -> np.ndarray:
    """Return the atomic number for each atom type, from the user's `type_map`."""
    symbols = options.type_map or ()
    unknown = types[~np.isin(types, np.arange(len(symbols)))]
    if unknown.size:
        problem = f"the file does not say which element type {unknown[0]:g} is"
        raise DataError(f"{place}: {problem}. {options.how_to_name_types('type_map')}")
    return np.array(atomic_numbers(symbols, options.setting("type_map")))[types.astype(int)]
