"""The second line of a structure in an extended XYZ file."""

import json
import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorpotential.data.io.files import to_float
from tensorpotential.data.labels.keys import meaning
from tensorpotential.data.labels.units import kind_of_unit

_QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
_BRACKETED = r"\[(?:[^][]|\[[^][]*\])*\]|\{[^{}]*\}"
_PAIR = re.compile(
    rf"({_QUOTED}|[^\s=]+)(?:\s*=(?:\s+(?![^\s=\"']+=))?({_QUOTED}|{_BRACKETED}|\S*))?"
)
_SEPARATORS = str.maketrans("[]{},", "     ")
_PLAIN_NUMBER = re.compile(
    r"[+-]?(?:(?:0|[1-9]\d*)(?:[eE][+-]\d\d?)?|(?:(?:0|[1-9]\d*)\.\d*|\.\d+)(?:[eEdD][+-]?\d+)?"
    r"|inf)|nan|[1-9]e-\d+|[TF]|(?i:true|false)"
)
_TRUTH = {"t": True, "true": True, "f": False, "false": False}
_TEXTS = ("config_type", "name", "properties")  # config_type=300 and name=NaN are no numbers
_ONCE = ("lattice", "properties", "pbc")


class Column(NamedTuple):
    name: str
    kind: str  # S, R, I or L
    start: int
    width: int


def parse_header(line: str) -> dict[str, Any]:
    """The keys of a header, with their values. Raises ValueError.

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
                raise ValueError(f"{key} comes twice, with other values. Remove one of the two")
            last = name
        else:  # of two energies, none is lost, so that they can be compared
            last = key if texts.setdefault(key, text) == text else f"second_{key}"
        values[last] = value
        if unit:
            values[f"{last}_unit"] = unit
    return values


def is_header(line: str) -> bool:
    """Whether this is the header of an extended XYZ file, and no free text."""
    return re.search(r"(?i)\b(properties|lattice)\s*=", line) is not None


def _add_bare_word(values: dict[str, Any], word: str, last: str) -> None:
    """A word without `=` goes on with the value of the key `last`, or is a flag."""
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
    """The numbers of a label, and the unit that may follow them."""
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
    """The value of a key that is no label. What may be a name or an identifier stays text.

    That is one word in quotes, and whatever a program would not print as a number: `007`,
    `1D66`, `12e345` or `NaN`.
    """
    words = text.translate(_SEPARATORS).split()
    is_list = len(words) > 1 or text.lstrip().startswith(("[", "{"))
    is_number = (is_list or not is_quoted) and all(map(_PLAIN_NUMBER.fullmatch, words))
    return parse_numbers(text) if is_number or text.startswith("_JSON ") else text


def parse_numbers(text: str) -> Any:
    """Numbers, truth values or JSON, however they are written; or else the text itself."""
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
