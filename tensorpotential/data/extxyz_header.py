"""The second line of a structure in an extended XYZ file."""

import json
import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorpotential.data.files import to_float

_QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
_BRACKETED = r"\[(?:[^][]|\[[^][]*\])*\]|\{[^{}]*\}"
_PAIR = re.compile(
    rf"({_QUOTED}|[^\s=]+)(?:\s*=(?:\s+(?![^\s=\"']+=))?({_QUOTED}|{_BRACKETED}|\S*))?"
)
_SEPARATORS = str.maketrans("[]{},", "     ")
_TRUTH = {"t": True, "true": True, "f": False, "false": False}
_TEXTS = ("config_type", "name", "properties")  # config_type=300 and name=NaN are no numbers
_ONCE = ("lattice", "properties", "pbc")


class Column(NamedTuple):
    name: str
    kind: str  # S, R, I or L
    start: int
    width: int


def parse_header(line: str) -> dict[str, Any]:
    """Raises ValueError. The free text of a plain XYZ file gives no keys."""
    values: dict[str, Any] = {}
    if "=" not in line:
        return values
    is_extended, texts = "properties" in line.lower(), dict[str, str]()
    for match in _PAIR.finditer(line):
        key, text = _unquote(match[1]), match[2]
        if text is None:
            if is_extended and values and _is_number(key):
                raise ValueError(
                    f"the number {key} after {list(values)[-1]} has no key. "
                    "Put quotes around a value of several numbers"
                )
            continue
        if text[:1] == '"' and (len(text) == 1 or text[-1] != '"'):
            raise ValueError(f"the value of {key} lacks its closing quote")
        text = _unquote(text)
        name = key.lower()
        value = text.strip() if name in _TEXTS else _parse_value(text)
        if name in _ONCE:
            if name in values and not np.array_equal(values[name], value):
                raise ValueError(f"{key} comes twice, with other values. Remove one of the two")
            values[name] = value
        else:  # of two energies, none is lost, so that they can be compared
            values[key if texts.setdefault(key, text) == text else f"second_{key}"] = value
    return values


def _is_number(word: str) -> bool:
    return word.lstrip("+-.")[:1].isdigit() and not isinstance(_parse_value(word), str)


def _unquote(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if "\\" in text else text[1:-1]
    return text


def _parse_value(text: str) -> Any:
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
    """Raises ValueError."""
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


def to_truth(word: str) -> bool:
    return bool(int(word)) if word in ("0", "1") else _TRUTH[word.lower()]
