"""Computes the Hessian row by row. A row takes a few times the time and memory of the forces."""

import logging
import time
from collections.abc import Sequence

import numpy as np

from tensorpotential.execution.native.executor import NativeExecutor
from tensorpotential.execution.numpy_executor import NumpyExecutor
from tensorpotential.execution.structure import Structure
from tensorpotential.model.formats import runtime_file
from tensorpotential.program.graph import Program
from tensorpotential.program.inference import force_as_energy

_WARNING_SECONDS = 30  # warn if the Hessian will take longer than this

_log = logging.getLogger(__name__)


def _executor(
    program: Program, natively: bool, threads: int | None
) -> NativeExecutor | NumpyExecutor:
    if natively:
        return NativeExecutor(runtime_file.encode(program, "float64"), "float64", threads)
    return NumpyExecutor(program, "float64")


def hessian_rows(
    program: Program,
    structure: Structure,
    species: np.ndarray,
    atoms: Sequence[int],
    natively: bool = True,
    threads: int | None = None,
) -> np.ndarray:
    """Compute d²E / dx[i, a] dx[j, b] as [i, a, j, b], for each i in `atoms` and all j."""
    rows = np.zeros((len(atoms), 3, len(species), 3))
    for axis in range(3 if len(atoms) else 0):
        executor = _executor(force_as_energy(program, axis), natively, threads)
        for k, atom in enumerate(atoms):
            started = time.perf_counter()
            weights = (np.arange(len(species)) == atom).astype(float)
            rows[k, axis] = -executor.weighted_forces(structure, species, weights)
            expected = 3 * len(atoms) * (time.perf_counter() - started)
            if (axis, k) == (0, 0) and expected > _WARNING_SECONDS:
                _log.warning(
                    "The Hessian's %d rows will take about %.0f s", 3 * len(atoms), expected
                )
    return rows
