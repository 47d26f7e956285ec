"""The plain executor, which judges all others. It is slow, and holds all bonds' values at once."""

from dataclasses import dataclass

import numpy as np

from tensorpotential.backends.bond_sums import assemble
from tensorpotential.backends.executor import Detail, Prediction
from tensorpotential.neighbors.search import find_bonds
from tensorpotential.neighbors.structure import Bonds, Structure
from tensorpotential.program.graph import Program
from tensorpotential.program.inference import BOND_GRADIENT, ENERGY
from tensorpotential.program.interpreter import BondGraph, Interpreter


@dataclass(frozen=True)
class NumpyExecutor:
    program: Program
    precision: str

    def compute(self, structure: Structure, species: np.ndarray, detail: Detail) -> Prediction:
        names = [ENERGY] if detail == Detail.ENERGY else [ENERGY, BOND_GRADIENT]
        bonds, values = self._run(structure, species, names)
        return assemble(bonds, values[0][:, 0, 0], values[1][:, :, 0] if detail else None)

    def output(self, structure: Structure, species: np.ndarray, name: str, size: int) -> np.ndarray:
        return self._run(structure, species, [name])[1][0].reshape(-1, size)

    def _run(
        self, structure: Structure, species: np.ndarray, names: list[str]
    ) -> tuple[Bonds, list[np.ndarray]]:
        bonds = find_bonds(structure, species, self.program.cutoffs)
        elements = len(self.program.elements)
        graph = BondGraph(species, bonds.centers, bonds.neighbors, bonds.vectors, elements)
        outputs = [self.program.outputs[name] for name in names]
        with np.errstate(all="ignore"):  # an overflow is reported later
            return bonds, Interpreter(graph, precision=self.precision).run(outputs)
