"""A structure as executors take it."""

from collections.abc import Sequence
from dataclasses import dataclass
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
    numbers: np.ndarray  # [atom]: atomic numbers
    positions: np.ndarray  # [atom, 3]
    cell: np.ndarray  # [3, 3], one vector per row
    pbc: np.ndarray  # [3]

    @classmethod
    def of(cls, atoms: "Atoms") -> "Structure":
        """It shares their arrays."""
        return cls(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)


@dataclass(frozen=True)
class Bonds:
    """Grouped by centre. Each pair appears in both directions."""

    centers: np.ndarray
    neighbors: np.ndarray
    vectors: np.ndarray  # [bond, 3]: from the centre to the neighbour


def species_of(numbers: np.ndarray, elements: Sequence[str]) -> np.ndarray:
    """Each atom's index among a model's elements."""
    known = np.array([SYMBOLS.index(symbol) for symbol in elements])
    for atom in np.flatnonzero(~np.isin(numbers, known)):
        number = numbers[atom]
        symbol = SYMBOLS[number] if 0 <= number < len(SYMBOLS) else f"element {number}"
        raise StructureError(
            f"atom {atom} is {symbol}, but the model knows only {', '.join(elements)}. "
            f"Use a model that was fitted to {symbol}."
        )
    order = np.argsort(known)
    return order[np.searchsorted(known[order], numbers)].astype(np.int32)
