"""Bond lists from the native runtime's search, which is many times as fast as its plain twin."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tensorpotential.errors import InstallationError
from tensorpotential.execution.bonds import find_bonds
from tensorpotential.execution.executor import Detail
from tensorpotential.execution.native.executor import NativeExecutor
from tensorpotential.execution.structure import Bonds, Structure
from tensorpotential.model.formats import runtime_file
from tensorpotential.program import build as b
from tensorpotential.program.graph import Program
from tensorpotential.program.inference import ENERGY, for_inference

BondSearch = Callable[[Structure, np.ndarray], Bonds]


class BondFinder:
    """Runs the cheapest of all programs, for the bonds that it is run on. Their order depends on
    the structure alone."""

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


def bond_search(elements: Sequence[str], cutoffs: np.ndarray) -> BondSearch:
    """The fastest search that is installed."""
    try:
        return BondFinder(elements, cutoffs)
    except InstallationError:
        return partial(find_bonds, cutoffs=cutoffs)
