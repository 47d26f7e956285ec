"""The flags by which the data tools name labels, as the section `data` of input.yaml does."""

import argparse
import dataclasses
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tensorpotential.data.frame import STRESS_UNITS, ReadOptions

_KEYS = ("energy_key", "forces_key", "stress_key", "virial_key")
NAMES = (*_KEYS, "stress_units", "type_map")


def add_label_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("labels, where the file leaves them in doubt")
    for key in _KEYS:
        flag, label = "--" + key.replace("_", "-"), key.partition("_")[0]
        group.add_argument(flag, metavar="KEY", help=f"the key or column of the {label}")
    group.add_argument("--stress-units", choices=list(STRESS_UNITS), help="default: eV/A3")
    add_type_map(group.add_argument)


def add_type_map(add: Callable[..., Any]) -> None:
    add("--type-map", metavar="El,El", help="the elements of the types 0, 1, … of an MTP .cfg file")


def parse(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None, of_symbols: Sequence[str] = ()
) -> argparse.Namespace:
    """argparse would take `-kbar` or `-3:` for a flag, and the second of two symbols for a file.
    `of_symbols` are the flags that take such a list, besides --type-map."""
    words: list[str] = []
    for word in sys.argv[1:] if argv is None else argv:
        if words and words[-1] in ("--stress-units", "--selection"):
            words[-1] += f"={word}"
        elif len(words) > 1 and words[-2] in ("--type-map", *of_symbols) and _is_symbol(word):
            words[-1] += f",{word}"
        else:
            words.append(word)
    return parser.parse_args(words)


def _is_symbol(word: str) -> bool:
    return re.fullmatch("[A-Z][a-z]?,?", word) is not None


def split_symbols(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,\[\]'\"]+", text))


def read_options(
    given: dict[str, Any],
    energy: str | None = None,
    forces: str | None = None,
    stress: str | None = None,
) -> ReadOptions:
    """The last three are the reference's flags for columns. There, a documented column stands for
    its label, whichever key the file has for that."""
    options = ReadOptions(
        energy_key=None if energy in ("energy", "energy_corrected") else energy,
        forces_key=None if forces == "forces" else forces,
        stress_key=None if stress == "stress" else stress,
        type_map=split_symbols(given.get("type_map") or "") or None,
        by_flags=True,
    )
    named = {key: given[key] for key in (*_KEYS, "stress_units") if given.get(key)}
    return dataclasses.replace(options, **named)
