"""Many structures, and their results, as the native runtime takes and gives them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorpotential.neighbors.structure import Structure


@dataclass(frozen=True)
class Batch:
    """The atoms of one structure follow those of the other."""

    counts: np.ndarray  # [structure]
    numbers: np.ndarray  # [atom]
    positions: np.ndarray  # [atom, 3]
    cells: np.ndarray  # [structure, 3, 3]
    pbc: np.ndarray  # [structure, 3]

    @classmethod
    def of(cls, structures: Sequence[Structure]) -> "Batch":
        return cls(
            np.array([len(x.numbers) for x in structures]),
            np.concatenate([x.numbers for x in structures]),
            np.concatenate([x.positions for x in structures]),
            np.array([x.cell for x in structures]),
            np.array([x.pbc for x in structures]),
        )


@dataclass(frozen=True)
class BatchPrediction:
    """The members of grace_batch_results. Without the gradient, its arrays have no columns."""

    statuses: np.ndarray  # [structure]: nonzero for a bad one, whose results are NaN
    total_energies: np.ndarray
    shortest_distances: np.ndarray
    energies: np.ndarray  # [atom]
    virials: np.ndarray  # [structure, 6]
    forces: np.ndarray  # [atom, 3]
    atom_virials: np.ndarray  # [atom, 6]

    @classmethod
    def empty(cls, structures: int, atoms: int, gradient: bool) -> "BatchPrediction":
        return cls(
            statuses=np.empty(structures, np.int32),
            total_energies=np.empty(structures),
            shortest_distances=np.empty(structures),
            energies=np.empty(atoms),
            virials=np.empty((structures, 6 * gradient)),
            forces=np.empty((atoms, 3 * gradient)),
            atom_virials=np.empty((atoms, 6 * gradient)),
        )
