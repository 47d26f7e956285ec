"""The interface that every executor has, and the results that it returns."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np

from tensorpotential.errors import StructureError
from tensorpotential.execution.structure import Bonds, Structure
from tensorpotential.execution.virial import sum_virials
from tensorpotential.program.arrays import NumpyArrays


class Detail(IntEnum):
    """How much to compute. Each level includes those before it."""

    ENERGY = 0
    GRADIENT = 1  # forces and virials
    BONDS = 2  # the bonds, and the gradient of each


@dataclass(frozen=True)
class Gradient:
    """The first derivatives of the energy."""

    forces: np.ndarray  # [atom, 3]
    virial: np.ndarray  # −dE/d(strain), in the order xx yy zz xy xz yz
    atom_virials: np.ndarray | None  # [atom, 6]: each atom has half of each of its bonds


@dataclass(frozen=True)
class Prediction:
    """The results for one structure, in eV and Å. `Detail` decides which are present."""

    energy: float
    energies: np.ndarray
    shortest_distance: float  # of a bond; infinite if there is none
    gradient: Gradient | None = None
    bonds: Bonds | None = None
    bond_gradients: np.ndarray | None = None  # [bond, 3]: dE/d(bond vector)


class Executor(Protocol):
    """Runs one compiled program on structures."""

    def compute(self, structure: Structure, species: np.ndarray, detail: Detail) -> Prediction:
        """Compute the energy and more. `species` indexes the program's elements."""

    def output(self, structure: Structure, species: np.ndarray, name: str, size: int) -> np.ndarray:
        """Compute another output of the program, such as a descriptor, as [atom, size]."""


def assemble(bonds: Bonds, energies: np.ndarray, gradients: np.ndarray | None) -> Prediction:
    """Make a prediction from the atoms' energies and, if given, the bonds' gradients."""
    check_finite(energies, np.arange(len(energies)))
    shortest = float(np.linalg.norm(bonds.vectors, axis=1).min(initial=np.inf))
    if gradients is None:
        return Prediction(math.fsum(energies), energies, shortest)
    check_finite(gradients.sum(axis=1), bonds.centers)
    gradient = _sum_over_bonds(bonds, gradients, len(energies))
    return Prediction(math.fsum(energies), energies, shortest, gradient, bonds, gradients)


def check_finite(values: np.ndarray, atoms: np.ndarray) -> None:
    """Raise if a value is NaN or infinite. `atoms` names the atom that each belongs to."""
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

    virials = sum_virials(NumpyArrays(), gradients[:, None], bonds.vectors[:, None])
    forces = np.subtract(*at_both_ends(gradients))
    return Gradient(forces, virials.sum(axis=0), np.add(*at_both_ends(virials)) / 2)
