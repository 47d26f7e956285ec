"""The plain executor, which judges all others. It is slow, and holds all bonds' values at once."""

import math
from dataclasses import dataclass

import numpy as np

from tensorpotential.backends.executor import Detail, Gradient, Prediction
from tensorpotential.errors import StructureError
from tensorpotential.neighbors.search import find_bonds
from tensorpotential.neighbors.structure import Bonds, Structure
from tensorpotential.program.arrays import NumpyArrays
from tensorpotential.program.graph import Program
from tensorpotential.program.inference import BOND_GRADIENT, ENERGY
from tensorpotential.program.interpreter import BondGraph, Interpreter


@dataclass(frozen=True)
class NumpyExecutor:
    program: Program
    precision: str

    def compute(self, structure: Structure, species: np.ndarray, detail: Detail) -> Prediction:
        bonds = find_bonds(structure, species, self.program.cutoffs)
        elements = len(self.program.elements)
        graph = BondGraph(species, bonds.centers, bonds.neighbors, bonds.vectors, elements)
        names = [ENERGY] if detail == Detail.ENERGY else [ENERGY, BOND_GRADIENT]
        with np.errstate(all="ignore"):  # an overflow is reported below
            values = Interpreter(graph, precision=self.precision).run(
                [self.program.outputs[name] for name in names]
            )
        energies = values[0][:, 0, 0]
        _check_finite(energies, np.arange(len(species)))
        shortest = float(np.linalg.norm(bonds.vectors, axis=1).min(initial=np.inf))
        if detail == Detail.ENERGY:
            return Prediction(math.fsum(energies), energies, shortest)
        bond_gradients = values[1][:, :, 0]
        _check_finite(bond_gradients.sum(axis=1), bonds.centers)
        gradient = _sum_over_bonds(bonds, bond_gradients, len(species))
        return Prediction(math.fsum(energies), energies, shortest, gradient, bonds, bond_gradients)


def _check_finite(values: np.ndarray, atoms: np.ndarray) -> None:
    for atom in atoms[~np.isfinite(values)]:
        raise StructureError(
            f"atom {atom} gets an energy or a force that overflows. Its surroundings are far "
            "denser than any that the model was made for: check the structure."
        )


def _sum_over_bonds(bonds: Bonds, gradients: np.ndarray, atoms: int) -> Gradient:
    def at_both_ends(values: np.ndarray) -> list[np.ndarray]:
        ends = (bonds.centers, bonds.neighbors)
        return [NumpyArrays().segment_sum(values, end, atoms) for end in ends]

    a, b = [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]
    virials = -(gradients[:, a] * bonds.vectors[:, b] + gradients[:, b] * bonds.vectors[:, a]) / 2
    forces = np.subtract(*at_both_ends(gradients))
    return Gradient(forces, virials.sum(axis=0), np.add(*at_both_ends(virials)) / 2)
