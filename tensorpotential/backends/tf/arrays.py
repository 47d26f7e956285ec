"""TensorFlow's adapter for the interpreter."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorpotential.program.arrays import Array


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """On a GPU, float32 products would otherwise keep only ten bits."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)


class TensorFlowArrays:
    def cast(self, x: Array, dtype: str) -> Array:
        return tf.cast(x, dtype) if tf.is_tensor(x) else tf.constant(np.asarray(x, dtype))

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return tf.reshape(x, shape)

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        if isinstance(indices, np.ndarray) and len(indices) and (np.diff(indices) == 1).all():
            return x[(slice(None),) * axis + (slice(int(indices[0]), int(indices[-1]) + 1),)]
        return tf.gather(x, indices, axis=axis)

    def concatenate(self, parts: Sequence[Array], axis: int) -> Array:
        return tf.concat(list(parts), axis)

    def einsum(self, subscripts: str, *operands: Array) -> Array:
        return tf.einsum(subscripts, *operands)

    def matmul(self, left: Array, right: Array) -> Array:
        return tf.einsum("ria,ab->rib", left, right)

    def mix_rows(self, matrix: Array, x: Array) -> Array:
        return tf.einsum("ab,bin->ain", matrix, x)

    def length(self, x: Array) -> Any:
        return tf.shape(x)[0] if x.shape[0] is None else x.shape[0]

    def segment_sum(self, x: Array, segments: Array, count: int) -> Array:
        return tf.math.unsorted_segment_sum(x, segments, count)

    def clip(self, x: Array, low: float, high: float) -> Array:
        return tf.clip_by_value(x, low, high)

    def apply(self, name: str, x: Array) -> Array:
        y = getattr(tf.math, name)(x)
        # XLA takes these for cheap, and would compute them anew for each use. A quotient it keeps.
        return y / (1 + 0 * x) if name in ("sin", "cos") else y
