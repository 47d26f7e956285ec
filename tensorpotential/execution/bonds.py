"""Finds bonds with matscipy, and arranges them in a table for JAX and PyTorch.

The native runtime has its own, faster search (`BondFinder`), which is tested against this one. Only
that one checks a structure against the limits in docs/formats.md.
"""

from typing import Any, NamedTuple

import numpy as np

from tensorpotential.execution.structure import Bonds, Structure

_MOST_BINS = 100  # along an axis that is not periodic


def find_bonds(structure: Structure, species: np.ndarray, cutoffs: np.ndarray) -> Bonds:
    """Find all pairs of atoms that are closer than the cutoff for their two species.

    Periodic images are included. The structure is not checked, so pass a user's structure to
    `BondFinder` first.
    """
    from matscipy.neighbours import neighbour_list

    cutoff = float(cutoffs.max())
    basis = _reduced_basis(structure.cell, structure.pbc)
    if not len(species):
        return Bonds(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 3)))

    # matscipy needs a box even along axes that are not periodic. It puts atoms outside the box
    # into the outermost bins, so the box need not grow for an atom that has flown away.
    fractions = structure.positions @ np.linalg.inv(basis)
    middle = np.median(fractions, axis=0)
    half = np.abs(fractions - middle).max(axis=0).clip(cutoff, _MOST_BINS * cutoff / 2)
    positions = (
        structure.positions - np.where(structure.pbc, np.floor(fractions), middle - half) @ basis
    )
    box = basis * np.where(structure.pbc, 1, 2 * half)[:, None]
    i, j, vectors = neighbour_list(
        "ijD", positions=positions, cell=box, pbc=structure.pbc, cutoff=cutoff
    )

    kept = np.linalg.norm(vectors, axis=1) < cutoffs[species[i], species[j]]
    return Bonds(i[kept], j[kept], vectors[kept])


def _reduced_basis(cell: np.ndarray, pbc: np.ndarray) -> np.ndarray:
    """The shortest periodic cell vectors, with orthogonal unit vectors for the other axes."""
    from ase.geometry import minkowski_reduce

    basis = np.where(pbc[:, None], cell, 0.0)
    basis[~pbc] = np.linalg.svd(basis)[2][pbc.sum() :]
    return np.array(minkowski_reduce(basis, pbc)[0])


class Slots(NamedTuple):
    """Bonds as a table with one row for each atom, and the same number of slots in each row.

    The table stays valid when the atoms move, since each bond vector follows from the positions:

        vector = positions[neighbor] − positions[atom] + shift @ cell
    """

    neighbors: Any  # [atom, slot]; the atom itself where the slot is not used
    used: Any  # [atom, slot]
    shifts: Any  # [atom, slot, 3]


def periodic_part(structure: Structure) -> np.ndarray:
    """The cell, with zero vectors along the axes that are not periodic."""
    return np.where(structure.pbc[:, None], structure.cell, 0.0)


def most_neighbors(bonds: Bonds) -> int:
    """The largest number of neighbours that any atom has."""
    return int(np.bincount(bonds.centers).max(initial=0))


def in_slots(structure: Structure, bonds: Bonds, width: int) -> Slots:
    """Arrange bonds in a table with `width` slots for each atom."""
    positions, count = structure.positions, len(structure.positions)
    used = np.arange(width) < np.bincount(bonds.centers, minlength=count)[:, None]
    neighbors = np.repeat(np.arange(count, dtype=np.int32)[:, None], width, axis=1)
    shifts = np.zeros((count, width, 3), np.int32)
    offsets = bonds.vectors - positions[bonds.neighbors] + positions[bonds.centers]
    neighbors[used] = bonds.neighbors
    shifts[used] = np.rint(offsets @ np.linalg.pinv(periodic_part(structure)))
    return Slots(neighbors, used, shifts)
