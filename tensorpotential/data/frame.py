"""`Frame` is one labelled structure, and `ReadOptions` says how to read frames from a file."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tensorpotential.data.labels.units import GPA as GPA
from tensorpotential.data.labels.units import KINDS_WITH_UNITS
from tensorpotential.execution.structure import Structure

KINDS = ("energy", "forces", "stress", "virial")  # the kinds of label that a file may hold
VOIGT_TO_MATRIX = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])  # indices into xx yy zz yz xz xy


@dataclass(frozen=True)
class ReadOptions:
    """The user's settings for reading data. They are needed only where a file is ambiguous."""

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
        """The keys that the user has named, by the kind of label."""
        return {kind: key for kind in KINDS if (key := getattr(self, f"{kind}_key"))}

    @cached_property
    def units(self) -> dict[str, str]:
        """The units that the user has named, by the kind of quantity."""
        return {kind: x for kind in KINDS_WITH_UNITS if (x := getattr(self, f"{kind}_units"))}

    def setting(self, name: str) -> str:
        """Return the name of an option for a message: its flag, or its key in input.yaml."""
        return f"--{name.replace('_', '-')}" if self.by_flags else f"`data.{name}`"

    def how_to_set(self, values: Mapping[str, str]) -> str:
        """Return a clause for a message that tells the user how to set these options."""
        if self.by_flags:
            words = (word for key, x in values.items() for word in (self.setting(key), x))
            return f"give {shlex.join(words)}"
        keys = " and ".join(map(self.setting, values))
        flags = " ".join("--set " + shlex.quote(f"data.{key}={x}") for key, x in values.items())
        return f"set {keys} in input.yaml (with `gracemaker --data`: `{flags}`)"

    def how_to_name_types(self, name: str) -> str:
        """Return the sentence that asks for `type_map` or `dump_elements`."""
        types = "0, 1, …" if name == "type_map" else "1, 2, …"
        cure = self.how_to_set({name: "Mo,Nb" if self.by_flags else "[Mo,Nb]"})
        return f"To name the elements of the types {types} in order, {cure}."


@dataclass(frozen=True)
class Frame:
    """One structure of a data set, with its labels and weights.

    All numbers are finite, and in eV and Å. A label or weight that the file lacks is None.
    """

    structure: Structure
    source: str  # the file, as the user named it
    index: int  # the position in that file, from 0
    energy: float | None = None
    forces: np.ndarray | None = None  # [atom, 3]
    stress: np.ndarray | None = None  # xx yy zz yz xz xy, positive under tension
    corrected_energy: float | None = None  # the energy minus that of the free atoms
    energy_weight: float | None = None
    force_weight: np.ndarray | None = None  # [atom]
    virial_weight: float | None = None
    is_force_weight_final: bool = True  # if false, a fit may still normalise force_weight
    name: str | None = None
    config_type: str | None = None
    groups: tuple[str, ...] = ()  # the x of each column group__x that is true
    extra: Mapping[str, Any] = field(default_factory=dict)  # other columns of a DataFrame
    info: Mapping[str, Any] = field(default_factory=dict)  # other values of the structure
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)  # other values of its atoms

    @property
    def place(self) -> str:
        """The file and the position of this structure, for messages."""
        return f"{self.source}, structure {self.index}"

    @property
    def atom_count(self) -> int:
        """The number of atoms."""
        return len(self.structure.numbers)

    @property
    def volume(self) -> float:
        """The volume of the cell in Å³, which is 0 without a cell."""
        return volume_of(self.structure.cell)

    @property
    def known_forces(self) -> np.ndarray | None:
        """The forces of the atoms whose weight is not 0."""
        if self.forces is None or self.force_weight is None:
            return self.forces
        return self.forces[self.force_weight > 0]

    def without_placeholders(self) -> "Frame":
        """Return this frame without the labels whose weight is 0."""
        masked: dict[str, Any] = {}
        if self.energy_weight == 0:
            masked |= {"energy": None, "corrected_energy": None}
        if self.force_weight is not None and not self.force_weight.any():
            masked["forces"] = None
        if self.virial_weight == 0:
            masked["stress"] = None
        return replace(self, **masked) if masked else self


def volume_of(cell: np.ndarray) -> float:
    """Return the volume of a cell. For one 3×3 matrix, this is faster than NumPy's determinant."""
    (a, b, c), (d, e, f), (g, h, i) = cell.tolist()
    return abs(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g))
