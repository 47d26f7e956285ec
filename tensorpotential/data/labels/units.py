"""Units of energy, force, stress and length, as people spell them."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import NamedTuple

GPA = 160.2176621  # in one eV/Å³

EXAMPLES = {
    "energy": ("eV", "meV", "hartree", "Ry", "kcal/mol", "kJ/mol"),
    "forces": ("eV/A", "-eV/A", "hartree/bohr", "kcal/mol/A", "kJ/mol/nm"),
    "stress": ("eV/A3", "GPa", "kbar", "-kbar", "bar", "-bar", "atm"),
    "virial": ("eV", "-eV", "hartree", "kcal/mol", "eV/atom"),
    "length": ("A", "bohr", "nm"),
}
KINDS_WITH_UNITS = tuple(EXAMPLES)

_ENERGIES = {
    "eV": "ev|electronvolts?",
    "meV": "mev",
    "hartree": "hartrees?|ha|eh|au",
    "rydberg": "rydbergs?|ryd?",
    "kcal/mol": "kcal(?:mole?1?)?",
    "kJ/mol": "kj(?:mole?1?)?",
}
_LENGTHS = {
    "Å": "angstroe?ms?|angst?|ang|aa|a",
    "bohr": "bohrs?|a0|au",
    "nm": "nanomet(?:er|re)s?|nm",
    "pm": "pm",
}
_PASCALS = {"pa": 1, "kpa": 1e3, "mpa": 1e6, "gpa": 1e9, "tpa": 1e12, "atm": 101_325}
_PASCALS |= {"bar": 1e5, "bars": 1e5, "kbar": 1e8, "kb": 1e8, "mbar": 1e11}  # the last is Mbar
_ATOMIC = ("au", "atomic", "atomicunits")
# The powers of a length by which an energy is divided. A virial may be given per volume.
_POWERS = {"energy": (0,), "forces": (1,), "stress": (3,), "virial": (0, 3)}


class Unit(NamedTuple):
    """What a number in this unit is multiplied by, to give eV and Å."""

    factor: float  # negative if the unit is written with a minus sign, as VASP's -kbar
    length_power: int = 0  # 1 for a force, 3 for a stress
    is_per_atom: bool = False

    @property
    def is_standard(self) -> bool:
        """Whether it is made of eV and Å, with either sign."""
        return abs(self.factor) == 1


@cache
def _sizes() -> dict[str, float]:
    from ase.units import create_units

    units = create_units("2018")
    energies = {"eV": 1.0, "meV": 1e-3, "hartree": units["Hartree"], "rydberg": units["Rydberg"]}
    energies |= {f"{name}/mol": units[name] / units["mol"] for name in ("kcal", "kJ")}
    return energies | {"Å": 1.0, "bohr": units["Bohr"], "nm": 10.0, "pm": 0.01}


@lru_cache(maxsize=1024)
def parse_unit(text: str, kind: str) -> Unit | None:
    """The unit that `text` names, or None if it is no unit of this kind of quantity.

    Letter case and punctuation do not count, so `kcal/mol/Å`, `kcal_mol_per_Ang` and
    `kcal mol^-1 A^-1` are the same. `kind` is one of `KINDS_WITH_UNITS`.
    """
    plain = unicodedata.normalize("NFKD", text.strip()).lower().replace("−", "-")
    sign = -1 if plain.startswith("-") else 1
    name = re.sub(r"per|[^a-z0-9]", "", plain)
    if name in _ATOMIC:
        name = {"length": "bohr", "forces": "habohr", "stress": "habohr3"}.get(kind, "ha")
    if kind == "length":
        found = (x for x, pattern in _LENGTHS.items() if re.fullmatch(pattern, name))
        return next((Unit(_sizes()[x]) for x in found if sign > 0), None)
    unit = Unit(_PASCALS[name] / 1e9 / GPA, 3) if name in _PASCALS else _energy_over_length(name)
    if unit is None or unit.length_power not in _POWERS[kind]:
        return None
    return unit._replace(factor=sign * unit.factor)


def _energy_over_length(name: str) -> Unit | None:
    for energy, start in _ENERGIES.items():
        if match := re.fullmatch(f"(?:{start})(atom|cell)?", name):
            return Unit(_sizes()[energy], 0, match[1] == "atom")
        for length, end in _LENGTHS.items():
            if match := re.fullmatch(rf"(?:{start})({end})(?:1?|(3|\1\1))", name):
                power = 3 if match[2] else 1
                return Unit(_sizes()[energy] / _sizes()[length] ** power, power)
    return None


def kind_of_unit(text: str) -> str | None:
    """What `text` is a unit of: energy, forces, stress or length. None if it is no unit."""
    kinds = ("energy", "forces", "stress", "length")
    return next((kind for kind in kinds if parse_unit(text, kind)), None)


def examples_of(kind: str) -> str:
    """Some units of this kind of quantity, for a message."""
    return f"{', '.join(EXAMPLES[kind][:-1])} or {EXAMPLES[kind][-1]}"


def not_a_unit(text: str, kind: str) -> str:
    """The sentences that refuse a unit which the user has typed."""
    return f"{text!r} is not a unit of {kind}. Write one like {examples_of(kind)}."
