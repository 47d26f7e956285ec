"""What every executor takes and gives."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np

from tensorpotential.neighbors.structure import Bonds, Structure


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
