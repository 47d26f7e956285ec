"""Reads and writes extended XYZ files.

Reading has two steps. `split_blocks` cuts the text into structures, which is cheap. `parse_block`
then parses one of them, and grace_preprocess runs that in several processes.

We do not use ASE (3.30) for this format. Its reader is nine times slower on the mlearn data, turns
`id="007"` into 7 and `pbc=T T F` into a fully periodic cell, and refuses files with comment lines.
Its writer rounds positions and forces to eight decimals, and writes the text "007" without quotes.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.limits import MAX_FRAME_CHARACTERS
from tensorpotential.data.frame import VOIGT_TO_MATRIX, Frame, ReadOptions
from tensorpotential.data.io.files import (
    UnfinishedLine,
    check_text_size,
    is_blank,
    read_lines,
    to_float,
    writing,
)
from tensorpotential.data.labels.keys import meaning, tells_convergence
from tensorpotential.data.labels.units import kind_of_unit
from tensorpotential.data.record import (
    ATOMIC_NUMBERS,
    Record,
    RecordMaker,
    check_atom_count,
    checked_structure,
    reals_or_none,
)
from tensorpotential.errors import DataError
from tensorpotential.execution.structure import Structure

ENDINGS = (".xyz", ".extxyz", ".exyz")

# --- Reading: cutting the file into structures


class Block(NamedTuple):
    """The text of one structure."""

    number: int  # of the structure, from 0
    line: int  # of the header, from 1
    header: str
    atom_count: int
    rows: str


def read_extxyz(path: Path, options: ReadOptions) -> Iterator[RecordMaker]:
    """Read an extended or plain XYZ file."""
    return (partial(parse_block, block, str(path)) for block in split_blocks(path))


def split_blocks(path: Path) -> Iterator[Block]:
    """Yield the text of each structure in a file. Refuse a file that is cut short."""
    lines, at, number, end = read_lines(path), 0, 0, 0
    for line in lines:
        at += 1
        if is_blank(line):
            check_text_size(at - end, 0, path, end + 1)
            continue
        count = _atom_count(line, number, f"{path}, line {at}")
        header, rows = next(lines, ""), _rows(lines, count, path, at)
        if is_blank(header):  # the header may follow a comment, or a line end CR CR LF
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
    """Parse the first line of the structure with this number."""
    word = line.partition("#")[0].strip().lstrip("\ufeff").strip()
    if not word.isdecimal() or len(word) > 18:
        other = "correct that of the structure before" if number else "put # before a title"
        raise DataError(
            f"{place}: expected the number of atoms of structure {number}, "
            f"but found {line.strip()[:40]!r}. Add it, or {other}."
        )
    check_atom_count(int(word), f"{place} (structure {number})")
    return int(word)


def _rows(lines: Iterator[str], count: int, path: Path, start: int) -> list[str]:
    """Read `count` lines that are not empty, with any empty ones between them.

    Fewer are returned if the file ends.
    """
    rows: list[str] = []
    size = 0
    while count and (more := list(itertools.islice(lines, min(count, 64)))):
        rows += more
        count, size = count - _count_filled(more), size + sum(map(len, more))
        check_text_size(len(rows), size, path, start)
    return rows


def _count_filled(rows: list[str]) -> int:
    """Count the rows that are not empty."""
    return sum(map(bool, map(str.strip, rows)))


def _is_cut(rows: list[str]) -> bool:
    """Whether the last number has fewer decimals than the numbers before it, which all agree."""
    ends = [word for row in rows[-30:] for word in row.split()[-3:]]
    *others, last = (len(word.partition(".")[2]) for word in ends)
    is_fixed = len(others) > 4 and len(set(others)) == 1
    return is_fixed and last < others[0] and not rows[-1][-1].isspace()


# --- Reading: the header, which is the second line of a structure

_QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
_BRACKETED = r"\[(?:[^][]|\[[^][]*\])*\]|\{[^{}]*\}"
_PAIR = re.compile(
    rf"({_QUOTED}|[^\s=]+)(?:\s*=(?:\s+(?![^\s=\"']+=))?({_QUOTED}|{_BRACKETED}|\S*))?"
)
_SEPARATORS = str.maketrans("[]{},", "     ")
# A number or truth value as programs print them. `007` and `1D66` do not match.
_PLAIN_NUMBER = re.compile(
    r"[+-]?(?:(?:0|[1-9]\d*)(?:[eE][+-]\d\d?)?|(?:(?:0|[1-9]\d*)\.\d*|\.\d+)(?:[eEdD][+-]?\d+)?"
    r"|inf)|nan|[1-9]e-\d+|[TF]|(?i:true|false)"
)
_TRUTH = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}
_TEXTS = ("config_type", "name", "properties")  # always text, even config_type=300
_ONCE = ("lattice", "properties", "pbc")  # may be repeated only with the same value


class Column(NamedTuple):
    """One entry of `Properties`, which describes a column of the atoms' rows."""

    name: str
    kind: str  # S (text), R (real), I (integer) or L (logical)
    start: int  # the position of its first word in a row
    width: int


def parse_header(line: str) -> dict[str, Any]:
    """Return the keys of a header with their values, or raise ValueError.

    The free text of a plain XYZ file gives no keys.
    """
    values: dict[str, Any] = {}
    if "=" not in line:
        return values
    is_extended, texts, last = is_header(line), dict[str, str](), ""
    for match in _PAIR.finditer(line):
        key, text = _unquote(match[1]), match[2]
        if text is None:
            if is_extended and last:
                _add_bare_word(values, key, last)
            continue
        if text[:1] == '"' and (len(text) == 1 or text[-1] != '"'):
            raise ValueError(f"the value of {key} lacks its closing quote")
        is_quoted, text = _unquote(text) != text, _unquote(text)
        name, unit = key.lower(), ""
        if name in _TEXTS:
            value = parse_numbers(text) if text.startswith('_JSON "') else text.strip()
        elif name in _ONCE:
            value = parse_numbers(text)
        elif meaning(key):
            value, unit = _parse_label(text)
        else:
            value = parse_value(text, is_quoted)
        if name in _ONCE:
            if name in values and not np.array_equal(values[name], value):
                raise ValueError(f"{key} comes twice, with different values. Remove one of the two")
            last = name
        else:  # keep both values of a repeated key, so that two energies can be compared
            last = key if texts.setdefault(key, text) == text else f"second_{key}"
        values[last] = value
        if unit:
            values[f"{last}_unit"] = unit
    return values


def is_header(line: str) -> bool:
    """Whether this line is the header of an extended XYZ file, rather than free text."""
    return re.search(r"(?i)\b(properties|lattice)\s*=", line) is not None


def _add_bare_word(values: dict[str, Any], word: str, last: str) -> None:
    """Handle a word without `=`. It continues the value of the key `last`, or it is a flag."""
    value = parse_numbers(word)
    if last == "pbc" and isinstance(value, int):  # pbc=T T F
        values[last] = np.append(values[last], value)
    elif isinstance(value, int) or (
        word.lstrip("+-.")[:1].isdigit() and not isinstance(value, str)
    ):
        raise ValueError(f"{word} after {last} has no key. Put quotes around a list of values")
    elif meaning(last) and kind_of_unit(word):  # energy=-0.75 Ha
        values[f"{last}_unit"] = word
    elif word.isidentifier() and not meaning(word) and word.lower() not in (*_ONCE, *_TEXTS):
        values.setdefault(word, True)


def _parse_label(text: str) -> tuple[Any, str]:
    """Return the numbers of a label, and the unit that may follow them."""
    if isinstance(value := parse_numbers(text), str):
        numbers, _, unit = text.strip().rpartition(" ")
        if kind_of_unit(unit) and not isinstance(parse_numbers(numbers), str):
            return parse_numbers(numbers), unit
    return value, ""


def _unquote(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if "\\" in text else text[1:-1]
    return text


def parse_value(text: str, is_quoted: bool) -> Any:
    """Parse the value of a key that is not a label. What may be an identifier stays text.

    That is one word in quotes, and any word that a program would not print as a number, such as
    `007`, `1D66`, `12e345` or `NaN`.
    """
    words = text.translate(_SEPARATORS).split()
    is_list = len(words) > 1 or text.lstrip().startswith(("[", "{"))
    is_number = (is_list or not is_quoted) and all(map(_PLAIN_NUMBER.fullmatch, words))
    return parse_numbers(text) if is_number or text.startswith("_JSON ") else text


def parse_numbers(text: str) -> Any:
    """Parse numbers, truth values or JSON in any notation. Other text is returned as it is."""
    if text.startswith("_JSON "):
        try:
            return json.loads(text[6:])
        except (ValueError, RecursionError):
            return text
    words = text.translate(_SEPARATORS).split()
    if not words or "_" in text:  # Python takes 1_000 for a number
        return text
    for convert in (int, to_float, lambda word: _TRUTH[word.lower()]):
        try:
            items = [convert(word) for word in words]
        except (ValueError, KeyError):
            continue
        return items[0] if len(items) == 1 else np.array(items)
    return text


@lru_cache(maxsize=64)
def parse_properties(text: str) -> tuple[Column, ...]:
    """Parse the value of `Properties`, or raise ValueError."""
    words = [word.strip() for word in text.rstrip(":").split(":")]
    columns: dict[str, Column] = {}
    start = 0
    for at in range(0, len(words), 3):
        name, kind, width = [*words[at : at + 3], "", ""][:3]
        if kind.upper() not in ("S", "R", "I", "L") or not width.isdecimal() or not int(width):
            raise ValueError(f"Properties={text[:200]} is not a list like species:S:1:pos:R:3")
        if name in columns:
            raise ValueError(f"Properties names {name} twice. Rename one of the two")
        columns[name] = Column(name, kind.upper(), start, int(width))
        start += int(width)
    return tuple(columns.values())


# --- Reading: the cell and the atoms

_PLAIN = "species:S:1:pos:R:3"  # the columns of a file without Properties
_SPECIES = ("species", "symbols", "element", "elements", "z", "numbers")
_POSITIONS = ("pos", "positions", "position")


def parse_block(block: Block, source: str) -> Record:
    """Parse the text of one structure. `source` is the name of its file, for messages."""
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
        species = _atomic_numbers(species.tolist(), _pop(arrays, ("z",)), not properties, place)
    return Record(checked_structure(species, positions, cell, pbc, place), place, values, arrays)


def _atomic_numbers(words: list[str], column_z: Any, is_plain: bool, place: str) -> Any:
    """Translate the column of species. If it has other words than symbols, use the column Z."""
    numbers = [ATOMIC_NUMBERS.get(word.capitalize(), 0) for word in words]
    if all(numbers):
        return numbers
    if column_z is not None:
        return column_z
    for word, number in zip(words, numbers, strict=True):
        is_atomic_number = is_plain and word.isdecimal() and len(word) < 4  # plain XYZ allows it
        if not (number or is_atomic_number):
            raise DataError(f"{place}: {word[:40]!r} is not a chemical symbol. Name the elements.")
    return [number or int(word) for word, number in zip(words, numbers, strict=True)]


def _pop(values: dict[str, Any], names: tuple[str, ...]) -> Any:
    """Remove and return the value of the first of these keys, in any letter case, or None."""
    keys = {key.lower(): key for key in values}
    return next((values.pop(keys[name]) for name in names if name in keys), None)


def _cell(values: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Remove the cell and the periodicity from the values of a header, and return them."""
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
    """Return one array for each column of the atoms' rows."""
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
    for column in columns:
        try:
            array = _convert(words[column.start : column.start + column.width], column.kind)
        except (ValueError, KeyError, OverflowError):
            raise _bad_word(rows, column, block, source) from None
        arrays[column.name] = array[0] if column.width == 1 else np.ascontiguousarray(array.T)
    return arrays


def _convert(columns: list[tuple[str, ...]], kind: str) -> np.ndarray:
    """Convert the words of one `Column` to an array with the shape [width, atom]."""

    def each(convert: Callable[[str], Any], dtype: type) -> np.ndarray:
        words = itertools.chain.from_iterable(columns)
        return np.fromiter(map(convert, words), dtype).reshape(len(columns), -1)

    if kind == "S":
        longest = max(map(len, itertools.chain.from_iterable(columns)))
        if longest * len(columns) * len(columns[0]) > MAX_FRAME_CHARACTERS:
            raise OverflowError  # NumPy would give each word the memory of the longest one
        return np.array(columns)
    if kind == "L":
        return each(lambda word: _TRUTH[word.lower()], bool)
    try:
        return each(int, np.int64) if kind == "I" else each(float, float)
    except ValueError:
        return each(to_float, float)


def _bad_word(rows: list[list[str]], column: Column, block: Block, source: str) -> DataError:
    """Return the error that names the first word of a column that cannot be converted."""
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


# --- Writing

# What is written for one structure: the structure, its own values, and the arrays of its atoms.
Content = tuple[Structure, Mapping[str, Any], Mapping[str, np.ndarray]]

_KINDS = {"f": "R", "i": "I", "u": "I", "b": "L"}
_BREAKS = re.compile(r"\r\n|[\n\r\0\v\f\x1c-\x1e\x85\u2028\u2029]")
_RESERVED = ("lattice", "properties", "pbc", "species", "pos")
_KEY = re.compile(r"[A-Za-z_][\w.()/^*+-]*(\[[\w./^*+-]*\])?")  # it may end in a unit


def write_extxyz(frames: Iterable[Frame], path: Path) -> None:
    """Write frames with all digits, and with their weights.

    Each label is written twice: as `energy` and so on for ASE, and as `REF_energy` and so on for
    other fitting codes. Weights get the names that MACE reads. Force weights that differ among the
    atoms become the column `force_weight`.
    """
    write_structures(map(_content, frames), path)


def _content(frame: Frame) -> Content:
    arrays = {} if frame.forces is None else {"REF_forces": frame.forces, "forces": frame.forces}
    # Drop the unused label keys, or the output would be ambiguous when it is read again.
    arrays |= {key: x for key, x in frame.arrays.items() if meaning(key) is None}
    values = {key: x for key, x in frame.info.items() if meaning(key) is None}
    values |= {"config_type": frame.config_type, "REF_energy": frame.energy, "energy": frame.energy}
    values |= {"REF_stress": frame.stress, "stress": frame.stress}
    for key, weight in (("energy", frame.energy_weight), ("stress", frame.virial_weight)):
        if weight is not None:
            values[f"config_{key}_weight"] = weight
    if (weights := frame.force_weight) is not None:
        if (weights == weights[0]).all():
            values["config_forces_weight"] = float(weights[0])
        else:
            arrays["force_weight"] = weights
    values |= {key: x for key, x in frame.extra.items() if tells_convergence(key)}
    return frame.structure, values, arrays


def write_structures(contents: Iterable[Content], path: Path) -> None:
    """Write structures with any values. A value that the format cannot hold is left out."""
    with writing(path) as file:
        for content in contents:
            file.write(_format(*content).encode(errors="replace"))


def _format(
    structure: Structure, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> str:
    """Return the text of one structure."""
    count = len(structure.numbers)
    columns, properties = [[f"{SYMBOLS[z]:2}" for z in structure.numbers]], "species:S:1"
    usable = {key: x for key, x in arrays.items() if _is_writable(key) and _is_table(x, count)}
    for key, x in {"pos": structure.positions, **usable}.items():
        table = x.reshape(len(x), -1).T.tolist()
        properties += f":{key}:{_KINDS.get(x.dtype.kind, 'S')}:{len(table)}"
        columns += [[f"{_word(value):>16}" for value in column] for column in table]
    entries: dict[str, Any] = {"Lattice": structure.cell.ravel()} if structure.cell.any() else {}
    entries["Properties"] = properties
    entries |= {key: x for key, x in values.items() if _is_writable(key)}
    for key in ("stress", "virial"):  # ASE reads these only as nine numbers
        if isinstance(entries.get(key), (np.ndarray, list, tuple)):
            entries[key] = _as_matrix(entries[key])
    entries["pbc"] = structure.pbc
    header = " ".join(f"{key}={text}" for key, x in entries.items() if (text := _text(x)))
    rows = map(" ".join, zip(*columns, strict=True))
    return "\n".join([str(count), header, *rows, ""])


def _as_matrix(tensor: Any) -> np.ndarray | None:
    """Return the nine numbers of a tensor that may be in Voigt order."""
    if (numbers := reals_or_none(tensor)) is None:
        return None
    return numbers.ravel()[VOIGT_TO_MATRIX.ravel()] if numbers.size == 6 else numbers.ravel()


def _is_writable(key: str) -> bool:
    return _KEY.fullmatch(key) is not None and key.lower() not in _RESERVED


def _is_table(x: Any, count: int) -> bool:
    """Whether `x` can be written as columns for `count` atoms."""
    if not (isinstance(x, np.ndarray) and x.ndim in (1, 2) and len(x) == count and x.size):
        return False
    is_words = x.dtype.kind == "U" and all(re.fullmatch(r"[^\s#\0]+", word) for word in x.flat)
    return is_words or x.dtype.kind in _KINDS


def _word(value: Any) -> str:
    return "FT"[value] if isinstance(value, bool) else str(value)


def _text(value: Any) -> str | None:
    """Return a value as it is written in a header, such that it is read back unchanged, or None."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, int | float):
        return None if value is None else _word(value)
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in _KINDS:
        value = " ".join(map(_word, value.tolist()))
        if value and " " not in value:  # one word in quotes would be read back as text
            return value
    elif not isinstance(value, str) or not isinstance(parse_value(value, True), str):
        try:
            value = "_JSON " + json.dumps(value, default=np.ndarray.tolist)
        except (TypeError, ValueError):
            return None
    if re.fullmatch(r"[\w.:/+-]+", value) and isinstance(parse_numbers(value), str):
        return value
    return '"' + re.sub(r'(["\\])', r"\\\1", " ".join(_BREAKS.split(value))) + '"'
