"""Finds the crystals and molecules that a data set is about: its structures of lowest energy."""

import contextlib
import os
import warnings
from collections.abc import Iterator

import numpy as np

from tensorpotential.execution.structure import Structure

_TOLERANCES = 0.05, 0.15, 0.4  # Å; how far atoms may lie from their sites, as in a frame of MD


def lowest_of_each_system(
    counts: np.ndarray, energies: np.ndarray, is_bulk: np.ndarray
) -> list[int]:
    """The position of the lowest structure of each chemical system, the commonest system first.

    `counts` is [structure, element], and a missing energy is NaN. A system is a set of elements.
    It is represented by a periodic structure if it has any. Compositions are compared after one
    energy for each element is subtracted.
    """
    atoms = counts.sum(axis=1)
    if not len(usable := np.flatnonzero(~np.isnan(energies) & ((atoms > 1) | is_bulk))):
        return []
    shares, per_atom = counts[usable] / atoms[usable, None], energies[usable] / atoms[usable]
    excess = per_atom - shares @ np.linalg.lstsq(shares, per_atom, rcond=1e-10)[0]
    order = usable[np.lexsort((excess, ~is_bulk[usable]))]
    systems = np.packbits(counts[order] > 0, axis=1)
    _, first, sizes = np.unique(systems, axis=0, return_index=True, return_counts=True)
    positions: list[int] = order[first[np.argsort(-sizes, kind="stable")]].tolist()
    return positions


@contextlib.contextmanager
def quiet_spglib() -> Iterator[None]:
    """Keep spglib from printing about cells without symmetry, and about a change of its errors."""
    os.environ.setdefault("SPGLIB_WARNING", "OFF")  # the only switch of its C library
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        yield


def primitive_cell(structure: Structure) -> Structure:
    """The smallest cell of the crystal that this structure is close to, or else the structure."""
    if not structure.pbc.all():
        return structure
    import spglib

    smallest, fractions = structure, structure.positions @ np.linalg.inv(structure.cell)
    for tolerance in _TOLERANCES:
        found = None
        with quiet_spglib(), contextlib.suppress(spglib.SpglibError):
            cell = structure.cell.tolist(), fractions.tolist(), structure.numbers.tolist()
            found = spglib.standardize_cell(cell, to_primitive=True, symprec=tolerance)
        if found and len(found[2]) < len(smallest.numbers):
            lattice, sites, numbers = map(np.array, found)
            smallest = Structure(numbers, sites @ lattice, lattice, structure.pbc)
    return smallest
