"""Bonds as a table with a row for each atom, from which the vectors follow for any positions."""

from typing import Any, NamedTuple

import numpy as np

from tensorpotential.neighbors.structure import Bonds, Structure


class Slots(NamedTuple):
    """vector = positions[neighbor] − positions[atom] + shift @ cell"""

    neighbors: Any  # [atom, slot]; the atom itself where the slot is not used
    used: Any  # [atom, slot]
    shifts: Any  # [atom, slot, 3]


def periodic_part(structure: Structure) -> np.ndarray:
    return np.where(structure.pbc[:, None], structure.cell, 0.0)


def most_neighbors(bonds: Bonds) -> int:
    return int(np.bincount(bonds.centers).max(initial=0))


def in_slots(structure: Structure, bonds: Bonds, width: int) -> Slots:
    positions, count = structure.positions, len(structure.positions)
    used = np.arange(width) < np.bincount(bonds.centers, minlength=count)[:, None]
    neighbors = np.repeat(np.arange(count, dtype=np.int32)[:, None], width, axis=1)
    shifts = np.zeros((count, width, 3), np.int32)
    offsets = bonds.vectors - positions[bonds.neighbors] + positions[bonds.centers]
    neighbors[used] = bonds.neighbors
    shifts[used] = np.rint(offsets @ np.linalg.pinv(periodic_part(structure)))
    return Slots(neighbors, used, shifts)
