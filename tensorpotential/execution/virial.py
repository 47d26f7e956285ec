"""The virial of bonds, for the arrays of any library. The native runtime has its own in C++."""

import numpy as np

from tensorpotential.execution.structure import VIRIAL_AXES
from tensorpotential.program.arrays import Array, Arrays

# Maps a matrix M to the six components of −(M + Mᵀ) / 2.
TO_VIRIAL = np.zeros((3, 3, 6))
TO_VIRIAL[VIRIAL_AXES[0], VIRIAL_AXES[1], range(6)] -= 0.5
TO_VIRIAL[VIRIAL_AXES[1], VIRIAL_AXES[0], range(6)] -= 0.5


def sum_virials(xp: Arrays, gradients: Array, vectors: Array) -> Array:
    """Sum the virial, −Σ dE/d(vector) ⊗ vector, over each group of bonds.

    Both inputs are float64 [group, bond, 3]. The result is [group, 6], as xx yy zz xy xz yz.
    """
    moments = xp.einsum("iwa,iwb->iab", gradients, vectors)
    return xp.einsum("iab,abk->ik", moments, xp.cast(TO_VIRIAL, "float64"))


def as_matrices(xp: Arrays, virials: Array) -> Array:
    """Convert virials [item, 6] to symmetric matrices [item, 3, 3]."""
    return xp.reshape(xp.take(virials, np.array([0, 3, 4, 3, 1, 5, 4, 5, 2]), 1), (-1, 3, 3))
