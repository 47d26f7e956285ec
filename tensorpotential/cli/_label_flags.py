"""The flags that say how to read data files. They match the section `data` of input.yaml."""

import argparse
import dataclasses
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tensorpotential.data.frame import KINDS, ReadOptions
from tensorpotential.data.labels.units import EXAMPLES, examples_of, parse_unit

_KEYS = tuple(f"{kind}_key" for kind in KINDS)
_UNITS = tuple(f"{kind}_units" for kind in EXAMPLES)
_LISTS = ("type_map", "dump_elements")
NAMES = (*_KEYS, *_UNITS, *_LISTS, "mtp_stress_sign")


@dataclasses.dataclass
class _UnitsOf:
    """The `choices` of a flag for a unit: it contains every unit of this kind, and lists a few."""

    kind: str

    def __contains__(self, text: str) -> bool:
        return parse_unit(text, self.kind) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(EXAMPLES[self.kind])


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_label_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags to a parser. Every command that reads data has the same ones."""
    add = parser.add_argument_group("reading data, where a file leaves it in doubt").add_argument
    for kind, name in zip(KINDS, _KEYS, strict=True):
        add(_flag(name), metavar="KEY", help=f"the key or column of the {kind}")
    for kind, name in zip(EXAMPLES, _UNITS, strict=True):
        text = f"such as {examples_of(kind)}"
        add(_flag(name), metavar="UNIT", choices=_UnitsOf(kind), help=text)
    text = "the elements of the types 0, 1, … of an MTP .cfg file or a DeePMD folder"
    add("--type-map", metavar="El,El", help=text)
    text = "the elements of the types 1, 2, … of a LAMMPS dump or data file"
    add("--dump-elements", metavar="El,El", help=text)
    text = "plus if Stress: in an MTP .cfg file means the same as PlusStress:, and minus otherwise"
    add("--mtp-stress-sign", choices=["plus", "minus"], help=text)


def parse(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None, of_symbols: Sequence[str] = ()
) -> argparse.Namespace:
    """Parse the arguments, allowing values such as `-kbar` and `-3:`, and lists such as `Al Li`.

    argparse alone would take such a value for a flag, and the second symbol for a file.
    `of_symbols` are further flags that take a list of elements.
    """
    with_dashes = [*map(_flag, _UNITS), "--selection"]
    with_lists = [*map(_flag, _LISTS), *of_symbols]
    words: list[str] = []
    for word in sys.argv[1:] if argv is None else argv:
        if words and words[-1] in with_dashes:
            words[-1] += f"={word}"
        elif len(words) > 1 and words[-2] in with_lists and re.fullmatch("[A-Z][a-z]?,?", word):
            words[-1] += f",{word}"
        else:
            words.append(word)
    return parser.parse_args(words)


def split_symbols(text: str) -> tuple[str, ...]:
    """The symbols of a list such as `Mo,Nb` or `['Mo', 'Nb']`."""
    return tuple(re.findall(r"[^\s,\[\]'\"]+", text))


def given_flags(given: dict[str, Any]) -> dict[str, Any]:
    """Pick the flags of this module that were given out of all parsed arguments."""
    found = {name: given[name] for name in NAMES if given.get(name)}
    return found | {name: split_symbols(found[name]) for name in _LISTS if name in found}


def read_options(
    given: dict[str, Any],
    energy: str | None = None,
    forces: str | None = None,
    stress: str | None = None,
) -> ReadOptions:
    """The options for reading data that the parsed flags stand for.

    The last three arguments are the values of upstream GRACE's flags for columns, such as
    --energy-col. If one names the usual column, the label is found as if the flag were absent.
    """
    options = ReadOptions(
        energy_key=None if energy in ("energy", "energy_corrected") else energy,
        forces_key=None if forces == "forces" else forces,
        stress_key=None if stress == "stress" else stress,
        by_flags=True,
    )
    return dataclasses.replace(options, **given_flags(given))
