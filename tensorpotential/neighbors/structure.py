"""A structure as executors take it."""

from dataclasses import dataclass

import numpy as np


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
