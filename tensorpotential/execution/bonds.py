"""Finds bonds with matscipy, and arranges them in a table for JAX and PyTorch.

The native runtime has its own, faster search. It is tested against this one, and raises the same
errors.
"""

from typing import Any, NamedTuple

import numpy as np

from tensorpotential._support.limits import (
    MAX_CLOSE_ATOMS,
    MAX_COORDINATE,
    MAX_NEIGHBORS,
    MIN_DISTANCE,
)
from tensorpotential.errors import StructureError
from tensorpotential.execution.structure import Bonds, Structure

_MOST_BINS = 100  # along an axis that is not periodic
_SAMPLED_ATOMS = 8
_MOST_IN_A_CUBE = 8  # atoms in a cube of 0.5 Å; with more, look there for coincident atoms


def find_bonds(structure: Structure, species: np.ndarray, cutoffs: np.ndarray) -> Bonds:
    """Find all pairs of atoms that are closer than the cutoff for their two species.

    Periodic images are included. A structure beyond the limits in docs/formats.md raises a
    StructureError.
    """
    from matscipy.neighbours import neighbour_list

    _check_positions(structure.positions)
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
    _check_density(positions, box, structure.pbc, cutoff)
    _check_densest_place(positions, box, structure.pbc)
    i, j, vectors = neighbour_list(
        "ijD", positions=positions, cell=box, pbc=structure.pbc, cutoff=cutoff
    )

    counts = np.bincount(i, minlength=1)
    if counts.max() > MAX_NEIGHBORS:
        raise _too_many_neighbors(f"atom {counts.argmax()} has")
    lengths = np.linalg.norm(vectors, axis=1)
    _check_close_pairs(i, j, lengths)
    kept = lengths < cutoffs[species[i], species[j]]
    return Bonds(i[kept], j[kept], vectors[kept])


def _check_positions(positions: np.ndarray) -> None:
    for atom in np.flatnonzero(~(np.abs(positions) <= MAX_COORDINATE).all(axis=1)):
        raise StructureError(
            f"atom {atom} has a position that is NaN or beyond 1e9 Å. Has the simulation blown up?"
        )


def _reduced_basis(cell: np.ndarray, pbc: np.ndarray) -> np.ndarray:
    """The shortest periodic cell vectors, with orthogonal unit vectors for the other axes."""
    from ase.geometry import minkowski_reduce

    lengths = np.linalg.norm(cell, axis=1)
    for axis in np.flatnonzero(pbc & ~((lengths > 0) & (lengths < 2 * MAX_COORDINATE))):
        raise StructureError(
            f"axis {axis} is periodic, but has no usable cell vector. "
            "Give it one, or switch its periodicity off."
        )
    basis = np.where(pbc[:, None], cell, 0.0)
    basis[~pbc] = np.linalg.svd(basis)[2][pbc.sum() :]
    if not abs(np.linalg.det(basis)) > 1e-12 * lengths[pbc].prod():
        raise StructureError("the periodic cell vectors are linearly dependent. Check the cell.")
    return np.array(minkowski_reduce(basis, pbc)[0])


def _check_density(positions: np.ndarray, box: np.ndarray, pbc: np.ndarray, cutoff: float) -> None:
    """Refuse atoms with too many neighbours, before their bonds can fill the memory."""
    cells = pbc * cutoff / 3 / np.linalg.norm(box, axis=1)
    own_images = np.prod(2 * np.floor(cells) + 1)
    if max(own_images, np.prod(np.floor(2 * cells)) * len(positions)) > MAX_NEIGHBORS + 1:
        raise _too_many_neighbors("the cell is so small that its atoms have")

    reach = np.ceil(pbc * cutoff * np.linalg.norm(np.linalg.inv(box), axis=0))
    if len(positions) * np.prod(2 * reach + 1) <= MAX_NEIGHBORS:
        return
    from scipy.spatial import KDTree

    shifts = (np.indices(2 * reach.astype(int) + 1).reshape(3, -1).T - reach) @ box
    tree = KDTree(positions, balanced_tree=False)
    for atom in np.unique(np.linspace(0, len(positions) - 1, _SAMPLED_ATOMS).astype(int)):
        counts = tree.query_ball_point(positions[atom] + shifts, cutoff, return_length=True)
        if counts.sum() > MAX_NEIGHBORS + 1:
            raise _too_many_neighbors(f"atom {atom} has")
    if len(positions) > MAX_NEIGHBORS:
        cubes = np.floor(positions * np.sqrt(3) / cutoff)  # atoms in one are all neighbours
        if np.unique(cubes, axis=0, return_counts=True)[1].max() > MAX_NEIGHBORS + 1:
            raise _too_many_neighbors("some atoms have")


def _check_densest_place(positions: np.ndarray, box: np.ndarray, pbc: np.ndarray) -> None:
    """Refuse many atoms in one place, by checking the distances of just one of them.

    Finding all their bonds first would take quadratic time.
    """
    cubes = np.floor(2 * positions).astype(np.int64) @ [1, 1 << 21, 1 << 42]
    _, members, counts = np.unique(cubes, return_index=True, return_counts=True)
    if counts.max() <= _MOST_IN_A_CUBE:
        return
    atom = members[counts.argmax()]
    fractions = (positions - positions[atom]) @ np.linalg.inv(box)
    lengths = np.linalg.norm((fractions - pbc * np.rint(fractions)) @ box, axis=1)
    others = np.delete(np.arange(len(positions)), atom)
    _check_close_pairs(np.full_like(others, atom), others, lengths[others])


def _check_close_pairs(centers: np.ndarray, neighbors: np.ndarray, lengths: np.ndarray) -> None:
    if (lengths < MIN_DISTANCE).any():
        first, second = sorted([centers[lengths.argmin()], neighbors[lengths.argmin()]])
        raise StructureError(
            f"atoms {first} and {second} coincide: they, or their periodic images, are within "
            f"{MIN_DISTANCE} Å. Remove one."
        )
    counts = np.bincount(centers[lengths < 1], minlength=1)
    if counts.max() > MAX_CLOSE_ATOMS:
        raise StructureError(
            f"atom {counts.argmax()} nearly coincides with more than {MAX_CLOSE_ATOMS} others, "
            "which are within 1 Å of it. Are positions and cell in Å?"
        )


def _too_many_neighbors(who: str) -> StructureError:
    return StructureError(
        f"{who} more than {MAX_NEIGHBORS} neighbours, which is the limit. "
        "Are positions and cell in Å?"
    )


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
