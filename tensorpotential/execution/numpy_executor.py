"""The NumPy executor: a slow and simple implementation that all others are tested against."""

from collections.abc import Mapping

import numpy as np

from tensorpotential.execution.bonds import find_bonds
from tensorpotential.execution.executor import Detail, Prediction, assemble
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.execution.structure import Bonds, Structure
from tensorpotential.program.graph import Node, Program
from tensorpotential.program.inference import BOND_GRADIENT, ENERGY
from tensorpotential.program.interpreter import BondGraph, Interpreter
from tensorpotential.program.primitives import EnergyWeights


class NumpyExecutor:
    """Runs a program with the interpreter. It holds the values of all bonds at once."""

    def __init__(self, program: Program, precision: str) -> None:
        self.program, self.precision = program, precision
        self._native_search = BondFinder(program.elements, program.cutoffs)

    def compute(self, structure: Structure, species: np.ndarray, detail: Detail) -> Prediction:
        names = [ENERGY] if detail == Detail.ENERGY else [ENERGY, BOND_GRADIENT]
        bonds, values = self._run(structure, species, names)
        return assemble(bonds, values[0][:, 0, 0], values[1][:, :, 0] if detail else None)

    def output(self, structure: Structure, species: np.ndarray, name: str, size: int) -> np.ndarray:
        return self._run(structure, species, [name])[1][0].reshape(-1, size)

    def weighted_forces(
        self, structure: Structure, species: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Compute the forces of Σ_i weights[i] · E_i, as the Hessian needs."""
        nodes = (node for node in self.program.nodes if isinstance(node.op, EnergyWeights))
        given = dict.fromkeys(nodes, weights[:, None, None])
        bonds, (gradients,) = self._run(structure, species, [BOND_GRADIENT], given)
        found = assemble(bonds, 0 * weights, gradients[:, :, 0]).gradient
        assert found
        return found.forces

    def _run(
        self,
        structure: Structure,
        species: np.ndarray,
        names: list[str],
        given: Mapping[Node, np.ndarray] = {},
    ) -> tuple[Bonds, list[np.ndarray]]:
        # The native search refuses a bad structure. Its bonds are not used, so that this executor
        # stays an independent check of them.
        self._native_search(structure, species)
        bonds = find_bonds(structure, species, self.program.cutoffs)
        elements = len(self.program.elements)
        graph = BondGraph(species, bonds.centers, bonds.neighbors, bonds.vectors, elements)
        outputs = [self.program.outputs[name] for name in names]
        with np.errstate(all="ignore"):  # an overflow is reported later
            return bonds, Interpreter(graph, precision=self.precision).run(outputs, given)
