"""A structure as executors take it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorpotential.chemistry import SYMBOLS
from tensorpotential.errors import StructureError

VIRIAL_AXES = [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]


@dataclass(frozen=True)
class Structure:
    numbers: np.ndarray  # [atom]: atomic numbers
    positions: np.ndarray  # [atom, 3]
    cell: np.ndarray  # [3, 3], one vector per row
    pbc: np.ndarray  # [3]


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
