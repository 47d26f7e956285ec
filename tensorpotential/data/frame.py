"""One structure of a data set, and how its labels are to be found."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorpotential.neighbors.structure import Structure

# What a stress in these units is multiplied by. VASP prints -kbar.
STRESS_UNITS = {
    "eV/A3": 1.0,
    "GPa": 1 / 160.2176621,
    "kbar": 1 / 1602.176621,
    "-kbar": -1 / 1602.176621,
}
GPA = 1 / STRESS_UNITS["GPa"]  # in one eV/Å³


@dataclass(frozen=True)
class ReadOptions:
    """A key that is given is the only candidate for its label."""

    energy_key: str | None = None
    forces_key: str | None = None
    stress_key: str | None = None
    virial_key: str | None = None
    stress_units: str = "eV/A3"  # of stresses alone: a virial is in eV
    type_map: tuple[str, ...] | None = None  # the elements of the types 0, 1, … of an MTP file
    by_flags: bool = False  # whether the user sets these by flags, and not in input.yaml
    # Those of the types 1, 2, … of a LAMMPS dump. None for a command that cannot be told them.
    dump_elements: tuple[str, ...] | None = None

    def setting(self, name: str) -> str:
        """What the user calls one of the above."""
        return f"--{name.replace('_', '-')}" if self.by_flags else f"`data.{name}`"

    def how_to_set(self, values: Mapping[str, str]) -> str:
        if self.by_flags:
            words = (word for key, x in values.items() for word in (self.setting(key), x))
            return f"give {shlex.join(words)}"
        keys = " and ".join(map(self.setting, values))
        flags = " ".join("--set " + shlex.quote(f"data.{key}={x}") for key, x in values.items())
        return f"set {keys} in input.yaml (with `gracemaker --data`: `{flags}`)"


@dataclass(frozen=True)
class Frame:
    """A label that the file lacks is None. All numbers are finite, and in eV and Å."""

    structure: Structure
    source: str  # the file, as the user named it
    index: int  # within that file, from 0
    energy: float | None = None
    forces: np.ndarray | None = None  # [atom, 3]
    stress: np.ndarray | None = None  # xx yy zz yz xz xy, positive under tension
    corrected_energy: float | None = None  # the column energy_corrected
    energy_weight: float | None = None
    force_weight: np.ndarray | None = None  # [atom]
    virial_weight: float | None = None
    name: str | None = None
    config_type: str | None = None
    groups: tuple[str, ...] = ()  # the x of each column group__x that is true
    extra: Mapping[str, Any] = field(default_factory=dict)  # other columns, to be written back
    info: Mapping[str, Any] = field(default_factory=dict)  # other values of the structure
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)  # and of its atoms

    @property
    def place(self) -> str:
        return f"{self.source}, structure {self.index}"

    @property
    def atom_count(self) -> int:
        return len(self.structure.numbers)

    @property
    def volume(self) -> float:
        return volume_of(self.structure.cell)


def volume_of(cell: np.ndarray) -> float:
    (a, b, c), (d, e, f), (g, h, i) = cell.tolist()
    return abs(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g))
