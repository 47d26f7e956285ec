"""The units of energy, force, stress and length, and the ways in which people spell them.

To add a unit, add one entry to `_ENERGIES`, `_LENGTHS` or `_PASCALS`, in lower case and without
punctuation, and list it in docs/data.md. Units of force and stress are then formed from it. Files,
flags and input.yaml all use `parse_unit`, so nothing else has to change.
"""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

GPA = 160.2176621  # GPa in one eV/Å³
_HARTREE, _KJ_PER_MOL = 27.211386245988, 1 / 96.48533212331  # in eV, from CODATA 2018

# The units that messages and --help suggest, for each kind of quantity.
EXAMPLES = {
    "energy": ("eV", "meV", "hartree", "Ry", "kcal/mol", "kJ/mol"),
    "forces": ("eV/A", "-eV/A", "hartree/bohr", "kcal/mol/A", "kJ/mol/nm"),
    "stress": ("eV/A3", "GPa", "kbar", "-kbar", "bar", "-bar", "atm"),
    "virial": ("eV", "-eV", "hartree", "kcal/mol", "eV/atom"),
    "length": ("A", "bohr", "nm"),
}
KINDS_WITH_UNITS = tuple(EXAMPLES)

# The spellings of each unit, as a regular expression, and its size in eV or in Å.
_ENERGIES = {
    "ev|electronvolts?": 1.0,
    "mev": 1e-3,
    "hartrees?|ha|eh|au": _HARTREE,
    "rydbergs?|ryd?": _HARTREE / 2,
    "kcal(?:mole?1?)?": 4.184 * _KJ_PER_MOL,
    "kj(?:mole?1?)?": _KJ_PER_MOL,
}
_LENGTHS = {
    "angstroe?ms?|angst?|ang|aa|a": 1.0,
    "bohrs?|a0|au": 0.529177210903,
    "nanomet(?:er|re)s?|nm": 10.0,
    "pm": 0.01,
}
# The units of pressure, and their sizes in Pa. "mbar" is the megabar.
_PASCALS = {"pa": 1, "kpa": 1e3, "mpa": 1e6, "gpa": 1e9, "tpa": 1e12, "atm": 101_325}
_PASCALS |= {"bar": 1e5, "bars": 1e5, "kbar": 1e8, "kb": 1e8, "mbar": 1e11}
_ATOMIC = ("au", "atomic", "atomicunits")
# Each quantity is an energy divided by a length to this power. A virial may be given per volume.
_POWERS = {"energy": (0,), "forces": (1,), "stress": (3,), "virial": (0, 3)}


class Unit(NamedTuple):
    """A unit, given by the factor that converts a number in this unit to eV and Å."""

    factor: float  # negative if the unit is written with a minus sign, as VASP's -kbar
    length_power: int = 0  # 1 for a force, 3 for a stress
    is_per_atom: bool = False

    @property
    def is_standard(self) -> bool:
        """Whether it is made of eV and Å, with either sign."""
        return abs(self.factor) == 1


@lru_cache(maxsize=1024)
def parse_unit(text: str, kind: str) -> Unit | None:
    """Return the unit that `text` names, or None if it is not a unit of this kind of quantity.

    Letter case and punctuation do not count, so `kcal/mol/Å`, `kcal_mol_per_Ang` and
    `kcal mol^-1 A^-1` are the same. `kind` is one of `KINDS_WITH_UNITS`.
    """
    plain = unicodedata.normalize("NFKD", text.strip()).lower().replace("−", "-")
    if "\ufffd" in text or "ų" in text:  # what UTF-8 makes of "Å" and "Å³" in Latin-1
        return None
    sign = -1 if plain.startswith("-") else 1
    name = re.sub(r"per|[^a-z0-9]", "", plain)
    if name in _ATOMIC:
        name = {"length": "bohr", "forces": "habohr", "stress": "habohr3"}.get(kind, "ha")
    if kind == "length":
        sizes = (size for pattern, size in _LENGTHS.items() if re.fullmatch(pattern, name))
        return next(map(Unit, sizes), None) if sign > 0 else None
    unit = Unit(_PASCALS[name] / 1e9 / GPA, 3) if name in _PASCALS else _energy_over_length(name)
    if unit is None or unit.length_power not in _POWERS[kind]:
        return None
    return unit._replace(factor=sign * unit.factor)


def _energy_over_length(name: str) -> Unit | None:
    """Parse a unit of energy, which may be divided by atom, by a length, or by a length cubed."""
    for start, energy in _ENERGIES.items():
        if match := re.fullmatch(f"(?:{start})(atom|cell)?", name):
            return Unit(energy, 0, match[1] == "atom")
        for end, length in _LENGTHS.items():
            if match := re.fullmatch(rf"(?:{start})({end})(?:1?|(3|\1\1))", name):
                power = 3 if match[2] else 1
                return Unit(energy / length**power, power)
    return None


def kind_of_unit(text: str) -> str | None:
    """Return what `text` is a unit of: energy, forces, stress or length; otherwise None."""
    kinds = ("energy", "forces", "stress", "length")
    return next((kind for kind in kinds if parse_unit(text, kind)), None)


def examples_of(kind: str) -> str:
    """List some units of this kind of quantity, for a message."""
    return f"{', '.join(EXAMPLES[kind][:-1])} or {EXAMPLES[kind][-1]}"


def not_a_unit(text: str, kind: str) -> str:
    """Return the message that refuses a unit which the user has typed."""
    return f"{text!r} is not a unit of {kind}. Write one like {examples_of(kind)}."
