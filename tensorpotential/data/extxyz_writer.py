"""Writing extended XYZ files, with all digits."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential.chemistry import SYMBOLS
from tensorpotential.data.extxyz_header import parse_numbers, parse_value
from tensorpotential.data.outputs import writing
from tensorpotential.data.record import to_reals
from tensorpotential.neighbors.structure import Structure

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
