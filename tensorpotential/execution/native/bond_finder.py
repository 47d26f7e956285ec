"""Bond lists from the native runtime's search, which is many times as fast as its plain twin."""

from collections.abc import Sequence

import numpy as np

from tensorpotential.execution.executor import Detail
from tensorpotential.execution.native.executor import NativeExecutor
from tensorpotential.execution.structure import Bonds, Structure
from tensorpotential.model.formats import runtime_file
from tensorpotential.program import build as b
from tensorpotential.program.graph import Program
from tensorpotential.program.inference import ENERGY, for_inference


class BondFinder:
    """Finds the bonds of structures, and refuses a structure beyond the limits in docs/formats.md.

    It runs the cheapest of all programs, and takes the bonds that the runtime has found for it.
    Their order depends on the structure alone.
    """

    def __init__(self, elements: Sequence[str], cutoffs: np.ndarray) -> None:
        vectors = b.bond_vectors()
        square, ones = b.dot(vectors, vectors), b.constant(np.ones((len(elements), 1, 1)))
        total = b.aggregate(square, square, ones, [(0, 0, 0)])
        program = for_inference(Program({ENERGY: total}, tuple(elements), cutoffs), {})
        self._executor = NativeExecutor(runtime_file.encode(program, "float64"), "float64", 1)

    def __call__(self, structure: Structure, species: np.ndarray) -> Bonds:
        bonds = self._executor.compute(structure, species, Detail.BONDS).bonds
        assert bonds is not None
        return bonds
