"""Runs the stages of a program in PyTorch, for `ChunkExecutor`."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from tensorpotential._support.locks import ForkSafeLock
from tensorpotential.execution.chunked.chunks import Chunk
from tensorpotential.execution.chunked.executor import StageFunction
from tensorpotential.execution.chunked.stages import Stage
from tensorpotential.execution.torch.arrays import without_tf32
from tensorpotential.execution.torch.dense import traced
from tensorpotential.program.arrays import Array
from tensorpotential.program.graph import Program

_SETTINGS = ForkSafeLock()  # PyTorch's settings are global, so one calculator runs at a time


def has_gpu() -> bool:
    """Whether PyTorch sees a GPU."""
    return torch.cuda.is_available()


class Framework:
    """Records stages with torch.fx, and runs them without autograd."""

    name, compiles_each_shape = "PyTorch", False

    def __init__(self, program: Program, precision: str) -> None:
        self.device = "GPU" if has_gpu() else "CPU"
        self._device = torch.device("cuda" if has_gpu() else "cpu")
        self._settings = precision, len(program.elements)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Limit PyTorch to one thread for each operation.

        The operations are too small to divide among threads. Instead, each of our threads takes its
        own chunks.
        """
        with _SETTINGS:
            threads = torch.get_num_threads()
            torch.set_num_threads(1)
            try:
                with without_tf32():
                    yield
            finally:
                torch.set_num_threads(threads)

    def on_device(self, x: np.ndarray) -> Array:
        return torch.from_numpy(x).to(self._device)

    def function(self, stage: Stage) -> StageFunction:
        run = traced(stage, *self._settings, [], self._device)

        def call(
            chunk: Chunk, own: Sequence[np.ndarray], read: Sequence[Array], neighbors: np.ndarray
        ) -> list[np.ndarray]:
            with torch.inference_mode(), torch.autocast(self._device.type, enabled=False):
                inputs = ([self.on_device(x) for x in arrays] for arrays in (chunk, own))
                gathered = [x.index_select(0, self.on_device(neighbors)) for x in read]
                return [x.cpu().numpy() for x in run([], *inputs, gathered)]

        return call
