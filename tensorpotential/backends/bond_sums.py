"""From the atoms' energies and the bonds' gradients to a prediction."""

import math

import numpy as np

from tensorpotential.backends.executor import Gradient, Prediction
from tensorpotential.errors import StructureError
from tensorpotential.neighbors.structure import VIRIAL_AXES, Bonds


def assemble(bonds: Bonds, energies: np.ndarray, gradients: np.ndarray | None) -> Prediction:
    check_finite(energies, np.arange(len(energies)))
    shortest = float(np.linalg.norm(bonds.vectors, axis=1).min(initial=np.inf))
    if gradients is None:
        return Prediction(math.fsum(energies), energies, shortest)
    check_finite(gradients.sum(axis=1), bonds.centers)
    gradient = _sum_over_bonds(bonds, gradients, len(energies))
    return Prediction(math.fsum(energies), energies, shortest, gradient, bonds, gradients)


def check_finite(values: np.ndarray, atoms: np.ndarray) -> None:
    for atom in atoms[~np.isfinite(values)]:
        raise StructureError(
            f"atom {atom} gets an energy or a force that overflows. Its surroundings are far "
            "denser than any that the model was made for: check the structure."
        )


def _sum_over_bonds(bonds: Bonds, gradients: np.ndarray, atoms: int) -> Gradient:
    def at_both_ends(values: np.ndarray) -> list[np.ndarray]:
        ends = (bonds.centers, bonds.neighbors)
        return [
            np.stack([np.bincount(end, x, atoms) for x in values.T], 1, dtype=float) for end in ends
        ]

    a, b = VIRIAL_AXES
    virials = -(gradients[:, a] * bonds.vectors[:, b] + gradients[:, b] * bonds.vectors[:, a]) / 2
    forces = np.subtract(*at_both_ends(gradients))
    return Gradient(forces, virials.sum(axis=0), np.add(*at_both_ends(virials)) / 2)
