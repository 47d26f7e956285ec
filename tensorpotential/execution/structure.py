"""Structures, bonds and species as plain NumPy arrays, which is how executors take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.errors import StructureError

if TYPE_CHECKING:
    from ase import Atoms

# The rows and columns of a symmetric matrix's six components, in its two orders.
VIRIAL_AXES = [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]  # xx yy zz xy xz yz, as in LAMMPS
VOIGT_AXES = [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]  # xx yy zz yz xz xy, as in ASE
VIRIAL_TO_VOIGT = [0, 1, 2, 5, 4, 3]


@dataclass(frozen=True)
class Structure:
    """The atoms and the cell of one structure. Lengths are in Å."""

    numbers: np.ndarray  # [atom]: atomic numbers
    positions: np.ndarray  # [atom, 3]
    cell: np.ndarray  # [3, 3], one vector per row
    pbc: np.ndarray  # [3]

    @classmethod
    def of(cls, atoms: "Atoms") -> "Structure":
        """Make a view of ASE's atoms. The arrays are shared, not copied."""
        return cls(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)


@dataclass(frozen=True)
class Bonds:
    """The pairs of atoms within the cutoff, sorted by centre. Each appears in both directions."""

    centers: np.ndarray
    neighbors: np.ndarray
    vectors: np.ndarray  # [bond, 3]: from the centre to the neighbour


@lru_cache(maxsize=64)
def _species_table(elements: tuple[str, ...]) -> np.ndarray:
    """Entry Z + 1 is the species of atomic number Z. The two ends are for numbers out of range."""
    table = np.full(len(SYMBOLS) + 2, -1, np.int32)
    table[[SYMBOLS.index(symbol) + 1 for symbol in elements]] = range(len(elements))
    return table


def find_species(numbers: np.ndarray, elements: Sequence[str]) -> np.ndarray:
    """Convert atomic numbers to species, which are indices into a model's list of elements.

    An atom whose element is not in the list gets −1.
    """
    return _species_table(tuple(elements)).take(numbers + 1, mode="clip")


def species_of(numbers: np.ndarray, elements: Sequence[str]) -> np.ndarray:
    """Convert atomic numbers to species like `find_species`, but raise for an unknown element."""
    species = find_species(numbers, elements)
    if species.min(initial=0) < 0:
        number = numbers[atom := species.argmin()]
        symbol = SYMBOLS[number] if 0 <= number < len(SYMBOLS) else f"element {number}"
        raise StructureError(
            f"atom {atom} is {symbol}, but the model knows only {', '.join(elements)}. "
            f"Use a model that was fitted to {symbol}."
        )
    return species
