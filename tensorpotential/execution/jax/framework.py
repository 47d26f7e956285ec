"""Runs the stages of a program in JAX, for `ChunkExecutor`."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np

from tensorpotential.execution.chunked.chunks import Chunk
from tensorpotential.execution.chunked.executor import StageFunction
from tensorpotential.execution.chunked.stages import Stage, frozen_weights
from tensorpotential.execution.jax.arrays import JaxArrays, enable_x64
from tensorpotential.program.arrays import Array
from tensorpotential.program.graph import Program


def has_gpu() -> bool:
    """Whether JAX sees a GPU."""
    return jax.default_backend() == "gpu"


class Framework:
    """Compiles stages with `jax.jit`.

    64-bit types are enabled only during its calls and on their threads, so the user's own JAX code
    is not affected.
    """

    name, compiles_each_shape = "JAX", True
    running = nullcontext

    def __init__(self, program: Program, precision: str) -> None:
        self.device = "GPU" if has_gpu() else "CPU"
        self._settings = JaxArrays(), precision, len(program.elements)
        frozen = frozen_weights(program.nodes, precision)
        with enable_x64(True):
            self._constants = {node: jax.device_put(array) for node, array in frozen.items()}

    def on_device(self, x: np.ndarray) -> Array:
        if self.device == "CPU":  # JAX would compile a gather for each number of atoms
            return x
        with enable_x64(True):
            return jax.device_put(x)

    def function(self, stage: Stage) -> StageFunction:
        @jax.jit
        def compiled(constants: Sequence[Array], *inputs: Any) -> list[Array]:
            given = dict(zip(self._constants, constants, strict=True))
            return stage.run(*self._settings, given, *inputs)

        def call(
            chunk: Chunk, own: Sequence[np.ndarray], read: Sequence[Array], neighbors: np.ndarray
        ) -> list[np.ndarray]:
            with enable_x64(True):
                gathered = [x[neighbors] for x in read]
                results = compiled(list(self._constants.values()), chunk, own, gathered)
            return [np.asarray(x) for x in results]

        return call
