"""The flags that say how data files are to be read, as the section `data` of input.yaml does."""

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
    """The choices of a flag: argparse accepts any unit of this kind, and suggests some."""

    kind: str

    def __contains__(self, text: str) -> bool:
        return parse_unit(text, self.kind) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(EXAMPLES[self.kind])


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_label_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags. Every command that reads data has the same ones."""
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
    """Parses the arguments, with values such as `-kbar` and `-3:`, and lists such as `Al Li`.

    argparse alone would take the first for flags, and the second symbol for a file. `of_symbols`
    are further flags that take a list of elements.
    """
    words: list[str] = []
    for word in sys.argv[1:] if argv is None else argv:
        if words and words[-1] in (*map(_flag, _UNITS), "--selection"):
            words[-1] += f"={word}"
        elif (
            len(words) > 1 and words[-2] in (*map(_flag, _LISTS), *of_symbols) and _is_symbol(word)
        ):
            words[-1] += f",{word}"
        else:
            words.append(word)
    return parser.parse_args(words)


def _is_symbol(word: str) -> bool:
    return re.fullmatch("[A-Z][a-z]?,?", word) is not None


def split_symbols(text: str) -> tuple[str, ...]:
    """The symbols of a list such as `Mo,Nb` or `['Mo', 'Nb']`."""
    return tuple(re.findall(r"[^\s,\[\]'\"]+", text))


def given_flags(given: dict[str, Any]) -> dict[str, Any]:
    """The values of those of these flags that were given, by their names in input.yaml."""
    found = {name: given[name] for name in NAMES if given.get(name)}
    return found | {name: split_symbols(found[name]) for name in _LISTS if name in found}


def read_options(
    given: dict[str, Any],
    energy: str | None = None,
    forces: str | None = None,
    stress: str | None = None,
) -> ReadOptions:
    """The options that the parsed flags stand for.

    The last three arguments are upstream GRACE's flags for columns. There, a documented column
    stands for its label, whichever key the file has for that.
    """
    options = ReadOptions(
        energy_key=None if energy in ("energy", "energy_corrected") else energy,
        forces_key=None if forces == "forces" else forces,
        stress_key=None if stress == "stress" else stress,
        by_flags=True,
    )
    return dataclasses.replace(options, **given_flags(given))
