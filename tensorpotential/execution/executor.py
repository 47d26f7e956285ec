"""From the atoms' energies and the bonds' gradients to a prediction."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np

from tensorpotential.errors import StructureError
from tensorpotential.execution.structure import VIRIAL_AXES, Bonds, Structure

# What every executor takes and gives.


class Detail(IntEnum):
    """How much to compute. Each level includes those before it."""

    ENERGY = 0
    GRADIENT = 1
    BONDS = 2


@dataclass(frozen=True)
class Gradient:
    forces: np.ndarray  # [atom, 3]
    virial: np.ndarray  # −dE/d(strain), in the order xx yy zz xy xz yz
    atom_virials: np.ndarray | None  # [atom, 6]: each atom has half of each of its bonds


@dataclass(frozen=True)
class Prediction:
    energy: float
    energies: np.ndarray
    shortest_distance: float  # of a bond; infinite if there is none
    gradient: Gradient | None = None
    bonds: Bonds | None = None
    bond_gradients: np.ndarray | None = None  # [bond, 3]: dE/d(bond vector)


class Executor(Protocol):
    def compute(self, structure: Structure, species: np.ndarray, detail: Detail) -> Prediction:
        """`species` holds each atom's index among the program's elements."""

    def output(self, structure: Structure, species: np.ndarray, name: str, size: int) -> np.ndarray:
        """A further output of the program, as [atom, size]."""


def assemble(bonds: Bonds, energies: np.ndarray, gradients: np.ndarray | None) -> Prediction:
    check_finite(energies, np.arange(len(energies)))
    shortest = float(np.linalg.norm(bonds.vectors, axis=1).min(initial=np.inf))
    if gradients is None:
        return Prediction(math.fsum(energies), energies, shortest)
    check_finite(gradients.sum(axis=1), bonds.centers)
    gradient = _sum_over_bonds(bonds, gradients, len(energies))
    return Prediction(math.fsum(energies), energies, shortest, gradient, bonds, gradients)


def check_finite(values: np.ndarray, atoms: np.ndarray) -> None:
    for atom in atoms[~np.isfinite(values)]:
        raise StructureError(
            f"atom {atom} gets an energy or a force that overflows. Its surroundings are far "
            "denser than any that the model was made for: check the structure."
        )


def _sum_over_bonds(bonds: Bonds, gradients: np.ndarray, atoms: int) -> Gradient:
    def at_both_ends(values: np.ndarray) -> list[np.ndarray]:
        ends = (bonds.centers, bonds.neighbors)
        return [
            np.stack([np.bincount(end, x, atoms) for x in values.T], 1, dtype=float) for end in ends
        ]

    a, b = VIRIAL_AXES
    virials = -(gradients[:, a] * bonds.vectors[:, b] + gradients[:, b] * bonds.vectors[:, a]) / 2
    forces = np.subtract(*at_both_ends(gradients))
    return Gradient(forces, virials.sum(axis=0), np.add(*at_both_ends(virials)) / 2)
