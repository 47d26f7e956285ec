"""Writing extended XYZ files, with all digits."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.limits import MAX_FRAME_CHARACTERS
from tensorpotential.data.io.extxyz_header import (
    Column,
    is_header,
    parse_header,
    parse_numbers,
    parse_properties,
    parse_value,
    to_truth,
)
from tensorpotential.data.io.files import UnfinishedLine, is_blank, read_lines, to_float, writing
from tensorpotential.data.record import (
    ATOMIC_NUMBERS,
    Record,
    check_atom_count,
    check_text_size,
    checked_structure,
    to_reals,
)
from tensorpotential.errors import DataError
from tensorpotential.execution.structure import Structure

# Reading extended XYZ files: first cut into blocks, which is cheap, and then parsed.

ENDINGS = (".xyz", ".extxyz", ".exyz")
_PLAIN = "species:S:1:pos:R:3"
_SPECIES = ("species", "symbols", "element", "elements", "z", "numbers")
_POSITIONS = ("pos", "positions", "position")


class Block(NamedTuple):
    """The text of one structure."""

    number: int  # of the structure, from 0
    line: int  # of the header, from 1
    header: str
    atom_count: int
    rows: str


def split_blocks(path: Path) -> Iterator[Block]:
    lines, at, number, end = read_lines(path), 0, 0, 0
    for line in lines:
        at += 1
        if is_blank(line):
            check_text_size(at - end, 0, path, end + 1)
            continue
        count = _atom_count(line, number, f"{path}, line {at}")
        header, rows = next(lines, ""), _rows(lines, count, path, at)
        if is_blank(header):  # as where each line ends in CR CR LF
            first = next((k for k, row in enumerate(rows) if row.strip()), 0)
            if rows and is_header(rows[first]):
                at += first + 1
                header, rows = rows[first], rows[first + 1 :] + _rows(lines, 1, path, at)
        end = at + 1 + len(rows)
        if (found := _count_filled(rows)) < count:
            raise DataError(
                f"{path}, line {at} (structure {number}): the file ends at line {end}, after "
                f"{found} of {count} atoms. Remove this structure, or copy the file again."
            )
        if isinstance(rows[-1], UnfinishedLine) and _is_cut(rows):
            raise DataError(
                f"{path}, line {end}: the file ends in the middle of a number. "
                "Copy it again, or end the line if it is whole."
            )
        yield Block(number, at + 1, header, count, "\n".join(rows))
        at, number = end, number + 1


def _atom_count(line: str, number: int, place: str) -> int:
    word = line.partition("#")[0].strip().lstrip("\ufeff").strip()
    if "\0" in word:
        raise DataError(
            f"{place}: it holds zero bytes, as after a crash, or in UTF-16 without a byte-order "
            "mark. Copy the file again, or save it as UTF-8."
        )
    if not word.isdecimal() or len(word) > 18:
        other = "correct that of the structure before" if number else "put # before a title"
        raise DataError(
            f"{place}: expected the number of atoms of structure {number}, "
            f"but found {line.strip()[:40]!r}. Add it, or {other}."
        )
    check_atom_count(int(word), f"{place} (structure {number})")
    return int(word)


def _rows(lines: Iterator[str], count: int, path: Path, start: int) -> list[str]:
    """So many that are not empty, with those among them that are; fewer if the file ends."""
    rows: list[str] = []
    size = 0
    while count and (more := list(itertools.islice(lines, min(count, 64)))):
        rows += more
        count, size = count - _count_filled(more), size + sum(map(len, more))
        check_text_size(len(rows), size, path, start)
    return rows


def _count_filled(rows: list[str]) -> int:
    return sum(map(bool, map(str.strip, rows)))


def _is_cut(rows: list[str]) -> bool:
    """Whether the last number is shorter than those of a column of fixed format."""
    ends = [word for row in rows[-30:] for word in row.split()[-3:]]
    *others, last = (len(word.partition(".")[2]) for word in ends)
    is_fixed = len(others) > 4 and len(set(others)) == 1
    return is_fixed and last < others[0] and not rows[-1][-1].isspace()


def parse_block(block: Block, source: str) -> Record:
    place = f"{source}, line {block.line} (structure {block.number})"
    try:
        values = parse_header(block.header)
        properties = _pop(values, ("properties",))
        columns = parse_properties(properties or _PLAIN)
        cell, pbc = _cell(values)
    except ValueError as error:
        raise DataError(f"{place}: {error}.") from None
    arrays = _parse_rows(block, columns, source, has_properties=bool(properties))
    species, positions = _pop(arrays, _SPECIES), _pop(arrays, _POSITIONS)
    if species is None or positions is None or species.ndim != 1:
        raise DataError(f"{place}: Properties must include species:S:1 and pos:R:3.")
    if species.dtype.kind == "U":
        numbers = _pop(arrays, ("z",))
        try:
            species = [ATOMIC_NUMBERS[x.capitalize()] for x in species.tolist()]
        except KeyError as error:
            if numbers is None and properties:
                raise DataError(
                    f"{place}: {error.args[0][:40]!r} is not a chemical symbol. Name the elements."
                ) from None
            species = numbers if numbers is not None else _as_numbers(species, place)
    structure = checked_structure(species, positions, cell, pbc, place)
    return Record(structure, block.number, place, values, arrays)


def _as_numbers(species: np.ndarray, place: str) -> list[int]:
    """Plain XYZ files may give atomic numbers."""
    for word in species.tolist():
        if not (word.isdecimal() and len(word) < 4) and word.capitalize() not in ATOMIC_NUMBERS:
            raise DataError(f"{place}: {word[:40]!r} is not a chemical symbol. Name the elements.")
    return [ATOMIC_NUMBERS.get(word.capitalize()) or int(word) for word in species.tolist()]


def _pop(values: dict[str, Any], names: tuple[str, ...]) -> Any:
    keys = {key.lower(): key for key in values}
    return next((values.pop(keys[name]) for name in names if name in keys), None)


def _cell(values: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    lattice, pbc = _pop(values, ("lattice",)), _pop(values, ("pbc",))
    if lattice is None and np.size(values.get("cell", 0)) == 9:
        lattice = values.pop("cell")
    cell = np.zeros(9) if lattice is None else np.ravel(lattice)
    if cell.size != 9 or cell.dtype.kind not in "if":
        raise ValueError('Lattice must be nine numbers in quotes: "ax ay az bx by bz cx cy cz"')
    if isinstance(pbc, str) and len(pbc) == 3 and set(pbc.upper()) <= {"T", "F"}:
        pbc = [letter == "T" for letter in pbc.upper()]
    periodic = np.ravel(cell.any() if pbc is None else pbc)
    if periodic.size not in (1, 3) or periodic.dtype.kind not in "bi":
        raise ValueError('pbc must be three truth values in quotes, such as "T T F"')
    return cell, periodic if periodic.size == 3 else periodic.repeat(3)


def _parse_rows(
    block: Block, columns: tuple[Column, ...], source: str, has_properties: bool
) -> dict[str, np.ndarray]:
    width = columns[-1].start + columns[-1].width
    rows = [row.split() for row in block.rows.split("\n")]
    table = [row if has_properties else row[:width] for row in rows if row]
    if set(map(len, table)) != {width}:
        rows = [row.partition("#")[0].split() for row in block.rows.split("\n")]
        table = [row if has_properties else row[:width] for row in rows if row]
        for at, row in enumerate(rows, block.line + 1):
            if row and len(row) != width and (has_properties or len(row) < width):
                raise DataError(
                    f"{source}, line {at} (structure {block.number}): expected {width} columns, "
                    f"but found {len(row)}. Check this line, Properties and the number of atoms."
                )
        if len(table) != block.atom_count:
            raise DataError(f"{source}, line {block.line}: remove the comments among the atoms.")
    words, arrays = list(zip(*table, strict=True)), {}
    for name, kind, start, count in columns:
        part = words[start : start + count]
        try:
            array = _convert(part, kind)
        except (ValueError, KeyError, OverflowError):
            raise _bad_word(rows, Column(name, kind, start, count), block, source) from None
        arrays[name] = array[0] if count == 1 else np.ascontiguousarray(array.T)
    return arrays


def _convert(columns: list[tuple[str, ...]], kind: str) -> np.ndarray:
    def each(convert: Callable[[str], Any], dtype: type) -> np.ndarray:
        words = itertools.chain.from_iterable(columns)
        return np.fromiter(map(convert, words), dtype).reshape(len(columns), -1)

    if kind == "S":
        longest = max(map(len, itertools.chain.from_iterable(columns)))
        if longest * len(columns) * len(columns[0]) > MAX_FRAME_CHARACTERS:
            raise OverflowError  # NumPy gives each word the room of the longest
        return np.array(columns)
    if kind == "L":
        return each(to_truth, bool)
    try:
        return each(int, np.int64) if kind == "I" else each(float, float)
    except ValueError:
        return each(to_float, float)


def _bad_word(rows: list[list[str]], column: Column, block: Block, source: str) -> DataError:
    for at, row in enumerate(rows, block.line + 1):
        for word in row[column.start : column.start + column.width]:
            try:
                _convert([(word,)], column.kind)
            except (ValueError, KeyError, OverflowError):
                return DataError(
                    f"{source}, line {at} (structure {block.number}): {word[:40]!r} in the column "
                    f"{column.name} is not {'T or F' if column.kind == 'L' else 'a number'}. "
                    "Correct it, or remove this structure."
                )
    return DataError(f"{source}, line {block.line}: the column {column.name} has too long a word.")


# A structure, with its values and those of its atoms.
Content = tuple[Structure, Mapping[str, Any], Mapping[str, np.ndarray]]

_MATRIX = [0, 5, 4, 5, 1, 3, 4, 3, 2]
_KINDS = {"f": "R", "i": "I", "u": "I", "b": "L"}
_BREAKS = re.compile(r"\r\n|[\n\r\0\v\f\x1c-\x1e\x85\u2028\u2029]")
_RESERVED = ("lattice", "properties", "pbc", "species", "pos")


def write_structures(contents: Iterable[Content], path: Path) -> None:
    """What the format cannot hold is left out."""
    with writing(path) as file:
        for content in contents:
            file.write(_format(*content).encode(errors="replace"))


def _format(
    structure: Structure, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> str:
    count = len(structure.numbers)
    columns, properties = [[f"{SYMBOLS[z]:2}" for z in structure.numbers]], "species:S:1"
    usable = {key: x for key, x in arrays.items() if _is_free(key) and _is_table(x, count)}
    for key, x in {"pos": structure.positions, **usable}.items():
        table = x.reshape(len(x), -1).T.tolist()
        properties += f":{key}:{_KINDS.get(x.dtype.kind, 'S')}:{len(table)}"
        columns += [[f"{_word(value):>16}" for value in column] for column in table]
    entries: dict[str, Any] = {"Lattice": structure.cell.ravel()} if structure.cell.any() else {}
    entries["Properties"] = properties
    entries |= {key: x for key, x in values.items() if _is_free(key)}
    for key in ("stress", "virial"):  # ASE reads these only as nine numbers
        if isinstance(entries.get(key), (np.ndarray, list, tuple)):
            entries[key] = _as_matrix(entries[key])
    entries["pbc"] = structure.pbc
    header = " ".join(f"{key}={text}" for key, x in entries.items() if (text := _text(x)))
    rows = map(" ".join, zip(*columns, strict=True))
    return "\n".join([str(count), header, *rows, ""])


def _as_matrix(tensor: Any) -> np.ndarray | None:
    try:
        numbers = to_reals(tensor).ravel()
    except (TypeError, ValueError, OverflowError):
        return None
    return numbers[_MATRIX] if len(numbers) == 6 else numbers


def _is_free(key: str) -> bool:
    return re.fullmatch(r"[A-Za-z_][\w.-]*", key) is not None and key.lower() not in _RESERVED


def _is_table(x: Any, count: int) -> bool:
    if not (isinstance(x, np.ndarray) and x.ndim in (1, 2) and len(x) == count and x.size):
        return False
    is_words = x.dtype.kind == "U" and all(re.fullmatch(r"[^\s#\0]+", word) for word in x.flat)
    return is_words or x.dtype.kind in _KINDS


def _word(value: Any) -> str:
    return "FT"[value] if isinstance(value, bool) else str(value)


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, int | float):
        return None if value is None else _word(value)
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in _KINDS:
        value = " ".join(map(_word, value.tolist()))
        if value and " " not in value:  # one word in quotes would be text
            return value
    elif not isinstance(value, str) or not isinstance(parse_value(value, True), str):
        try:
            value = "_JSON " + json.dumps(value, default=np.ndarray.tolist)
        except (TypeError, ValueError):
            return None
    if re.fullmatch(r"[\w.:/+-]+", value) and isinstance(parse_numbers(value), str):
        return value
    return '"' + re.sub(r'(["\\])', r"\\\1", " ".join(_BREAKS.split(value))) + '"'
