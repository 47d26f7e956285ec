"""One structure of a data set, and how its labels are to be found."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tensorpotential.data.labels.units import GPA as GPA
from tensorpotential.data.labels.units import KINDS_WITH_UNITS
from tensorpotential.execution.structure import Structure

KINDS = ("energy", "forces", "stress", "virial")


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about data files, where these leave something in doubt."""

    energy_key: str | None = None  # a key that is given is the only candidate for its label
    forces_key: str | None = None
    stress_key: str | None = None
    virial_key: str | None = None
    energy_units: str | None = None
    forces_units: str | None = None
    stress_units: str | None = None
    virial_units: str | None = None
    length_units: str | None = None
    type_map: tuple[str, ...] | None = None  # the elements of the types 0, 1, … (MTP, DeePMD)
    dump_elements: tuple[str, ...] | None = None  # those of the types 1, 2, … (LAMMPS)
    mtp_stress_sign: str | None = None  # "plus" if Stress: means the same as PlusStress:
    by_flags: bool = False  # whether the user sets these by flags, and not in input.yaml

    @cached_property
    def keys(self) -> dict[str, str]:
        """The keys that are given, by the kind of label."""
        return {kind: key for kind in KINDS if (key := getattr(self, f"{kind}_key"))}

    @cached_property
    def units(self) -> dict[str, str]:
        """The units that are given, by the kind of quantity."""
        return {kind: x for kind in KINDS_WITH_UNITS if (x := getattr(self, f"{kind}_units"))}

    @property
    def example_list(self) -> str:
        """How the user writes a list of elements."""
        return "Mo,Nb" if self.by_flags else "[Mo,Nb]"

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
    is_force_weight_final: bool = True  # false for a factor or a mask, which may be normalised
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

    @property
    def known_forces(self) -> np.ndarray | None:
        """The forces of the atoms whose weight is not 0."""
        if self.forces is None or self.force_weight is None:
            return self.forces
        return self.forces[self.force_weight > 0]

    def without_placeholders(self) -> "Frame":
        """This frame without the labels whose weight is 0."""
        masked: dict[str, Any] = {}
        if self.energy_weight == 0:
            masked |= {"energy": None, "corrected_energy": None}
        if self.force_weight is not None and not self.force_weight.any():
            masked["forces"] = None
        if self.virial_weight == 0:
            masked["stress"] = None
        return replace(self, **masked) if masked else self


def volume_of(cell: np.ndarray) -> float:
    (a, b, c), (d, e, f), (g, h, i) = cell.tolist()
    return abs(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g))
