"""The interpreter's array operations in TensorFlow."""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorpotential.program.arrays import Array

_constants: weakref.WeakValueDictionary[tuple, Array] = weakref.WeakValueDictionary()


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """Use full float32 in matrix products. A GPU would otherwise keep only ten bits."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)


def integers(values: Any, dtype: str = "int32") -> Array:
    """Make an integer constant, or reuse an equal one in the current graph.

    Without the reuse, half of a graph's nodes would be copies of a few constants.
    """
    array = np.asarray(values, dtype)
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    key = id(graph), dtype, array.shape, array.tobytes()
    if (constant := _constants.get(key)) is None:
        constant = tf.constant(array)
        if graph is not None:
            _constants[key] = constant
    return constant


def sliced(x: Array, first: int, end: int, axis: int) -> Array:
    """Take the entries from `first` up to `end` along an axis, with reused constants."""
    bounds = [0] * axis + [first], [0] * axis + [end], [1] * (axis + 1)
    whole = 2**axis - 1
    return tf.strided_slice(x, *map(integers, bounds), begin_mask=whole, end_mask=whole)


def gathered(x: Array, indices: Array, axis: int) -> Array:
    """Take the entries `indices` along an axis, with reused constants."""
    indices = indices if tf.is_tensor(indices) else integers(indices, "int64")
    return tf.raw_ops.GatherV2(params=x, indices=indices, axis=integers(axis))


class TensorFlowArrays:
    """The operations of `Arrays` in TensorFlow."""

    def cast(self, x: Array, dtype: str) -> Array:
        return tf.cast(x, dtype) if tf.is_tensor(x) else tf.constant(np.asarray(x, dtype))

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return tf.reshape(x, shape if any(map(tf.is_tensor, shape)) else integers(shape))

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        if isinstance(indices, np.ndarray) and len(indices) and (np.diff(indices) == 1).all():
            return sliced(x, indices[0], indices[-1] + 1, axis)
        return gathered(x, indices, axis)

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
        # XLA considers these cheap, and would compute them again for each use. It does not
        # repeat a division, so divide by one.
        return y / (1 + 0 * x) if name in ("sin", "cos") else y
