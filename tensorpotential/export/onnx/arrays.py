"""The interpreter's array operations for a TensorFlow graph that will be converted to ONNX.

Constants stay NumPy arrays until they are combined with a tensor, so the graph does no work on
them.
"""

from collections.abc import Sequence

import numpy as np

from tensorpotential.execution.tf import tf
from tensorpotential.execution.tf.arrays import TensorFlowArrays, gathered, integers, sliced
from tensorpotential.program.arrays import Array


def _stable_argsort(keys: Array) -> Array:
    """Sort with TopK, which ONNX has and which keeps equal keys in their order."""
    return tf.cast(tf.math.top_k(0 - keys, tf.size(keys)).indices, tf.int64)


def grouped(keys: Array, count: Array) -> tuple[Array, Array, Array]:
    """Group the positions of `keys`, which are integers below `count`, by their value.

    Return three arrays. The first is a table [count, width] whose row k lists the positions of the
    key k, padded with `len(keys)`. The second says which of its entries are not padding. The third
    gives each position's index in the flattened table.
    """
    size, count = tf.size(keys, tf.int64), tf.cast(count, tf.int64)
    order = _stable_argsort(
        tf.concat([tf.range(count), keys], 0)
    )  # each group begins with a marker
    starts = tf.where(order < count)[:, 0] + 1
    sizes = tf.concat([starts[1:], [count + size + 1]], 0) - starts - 1
    width = tf.maximum(tf.reduce_max(sizes), 1)
    used = tf.range(width) < sizes[:, None]
    places = tf.where(used, starts[:, None] + tf.range(width), np.int64(0))
    table = tf.where(used, tf.gather(order, places) - count, size)
    return table, used, keys * width + _stable_argsort(order)[count:] - tf.gather(starts, keys)


def _are_constant(*arrays: Array) -> bool:
    return not any(map(tf.is_tensor, arrays))


class OnnxArrays(TensorFlowArrays):
    """The operations of `Arrays`, using only what converts to standard and fast ONNX."""

    def cast(self, x: Array, dtype: str) -> Array:
        return np.asarray(x, dtype) if _are_constant(x) else tf.cast(x, dtype)

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        if not _are_constant(*shape):
            return tf.reshape(x, shape)
        if _are_constant(x):
            return np.reshape(x, shape)
        if x.shape.rank == len(shape) and all(
            wanted in (-1, size) for wanted, size in zip(shape, x.shape, strict=True)
        ):
            return x
        return tf.reshape(x, integers(shape, "int64"))  # any other type needs a Cast

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        if _are_constant(x, indices):
            return np.take(x, indices, axis)
        if _are_constant(indices) and np.array_equal(indices, range(x.shape[axis] or 0)):
            return x
        if _are_constant(indices) and axis == len(x.shape) - 1 and (np.diff(indices) == 1).all():
            return sliced(x, indices[0], indices[-1] + 1, axis)  # Gather copies number by number
        return gathered(x, self.cast(indices, "int64"), axis)

    def concatenate(self, parts: Sequence[Array], axis: int) -> Array:
        return tf.concat(list(parts), axis) if len(parts) > 1 else parts[0]

    def einsum(self, subscripts: str, *operands: Array) -> Array:
        if _are_constant(*operands):
            return np.einsum(subscripts, *operands)
        given, result = subscripts.split("->")
        if len(operands) > 1:
            return tf.einsum(subscripts, *operands)
        (x,), kept = operands, [letter for letter in given if letter in result]
        if summed := [k for k, letter in enumerate(given) if letter not in result]:
            x = tf.reduce_sum(x, summed)
        return x if kept == list(result) else tf.transpose(x, list(map(kept.index, result)))

    def matmul(self, left: Array, right: Array) -> Array:
        return tf.matmul(left, right)

    def segment_sum(self, x: Array, segments: Array, count: int) -> Array:
        zero = np.zeros((1, *x.shape[1:]), x.dtype.name)
        return tf.reduce_sum(tf.gather(tf.concat([x, zero], 0), grouped(segments, count)[0]), 1)

    def apply(self, name: str, x: Array) -> Array:
        return getattr(tf.math, name)(x)
