"""Runs the stages of a program in TensorFlow, for `ChunkExecutor`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorpotential.execution.chunked.chunks import Chunk
from tensorpotential.execution.chunked.executor import StageFunction
from tensorpotential.execution.chunked.stages import Stage, frozen_weights
from tensorpotential.execution.tf.arrays import TensorFlowArrays, without_tf32
from tensorpotential.program.arrays import Array
from tensorpotential.program.graph import Program


def has_gpu() -> bool:
    """Whether TensorFlow sees a GPU."""
    return bool(tf.config.get_visible_devices("GPU"))


class Framework:
    """Compiles stages with TensorFlow's XLA."""

    name, compiles_each_shape = "TensorFlow", True
    running = staticmethod(without_tf32)

    def __init__(self, program: Program, precision: str) -> None:
        self.device = "GPU" if has_gpu() else "CPU"
        self._settings = TensorFlowArrays(), precision, len(program.elements)
        frozen = frozen_weights(program.nodes, precision)
        self._constants = {node: tf.constant(array) for node, array in frozen.items()}

    def on_device(self, x: np.ndarray) -> Array:
        return tf.constant(x)

    def function(self, stage: Stage) -> StageFunction:
        def run(constants: Sequence[Array], *inputs: Any) -> list[Array]:
            given = dict(zip(self._constants, constants, strict=True))
            return stage.run(*self._settings, given, *inputs)

        compiled = tf.function(run, jit_compile=True, autograph=False)

        def call(
            chunk: Chunk, own: Sequence[np.ndarray], read: Sequence[Array], neighbors: np.ndarray
        ) -> list[np.ndarray]:
            results = compiled(
                list(self._constants.values()),
                Chunk(*map(tf.constant, chunk)),
                [tf.constant(x) for x in own],
                [tf.gather(x, neighbors) for x in read],
            )
            return [x.numpy() for x in results]

        return call
