"""The array operations that the interpreter needs from a library, and their NumPy version.

TensorFlow, JAX and PyTorch each have a class like `NumpyArrays`, so one interpreter serves them
all.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

Array = Any


class Arrays(Protocol):
    """The operations of one array library. Its arrays must also support arithmetic and slicing."""

    def cast(self, x: Array, dtype: str) -> Array:
        """Convert to an array of this dtype. `x` may also be a NumPy array or a number."""

    def reshape(self, x: Array, shape: Sequence[int]) -> Array: ...

    def take(self, x: Array, indices: Array, axis: int) -> Array: ...

    def concatenate(self, parts: Sequence[Array], axis: int) -> Array: ...

    def einsum(self, subscripts: str, *operands: Array) -> Array: ...

    def matmul(self, left: Array, right: Array) -> Array:
        """Multiply `left` […, in] by the matrix `right` [in, out]."""

    def mix_rows(self, matrix: Array, x: Array) -> Array:
        """Multiply the matrix [out, in] by `x` [in, …]."""

    def length(self, x: Array) -> Any:
        """The length of the first axis. It is a tensor if it is not known in advance."""

    def segment_sum(self, x: Array, segments: Array, count: int) -> Array:
        """out[s] = the sum of x[k] over all k with segments[k] == s."""

    def clip(self, x: Array, low: float, high: float) -> Array: ...

    def apply(self, name: str, x: Array) -> Array:
        """Apply exp, log, sqrt, sin, cos, tanh, sigmoid, sign or floor to each entry."""


class NumpyArrays:
    """The operations of `Arrays` in NumPy."""

    def cast(self, x: Array, dtype: str) -> Array:
        return np.asarray(x, dtype)

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return np.reshape(x, shape)

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        return np.take(x, indices, axis)

    def concatenate(self, parts: Sequence[Array], axis: int) -> Array:
        return np.concatenate(parts, axis)

    def einsum(self, subscripts: str, *operands: Array) -> Array:
        return np.einsum(subscripts, *operands)

    def matmul(self, left: Array, right: Array) -> Array:
        return np.tensordot(left, right, 1)

    mix_rows = matmul

    def length(self, x: Array) -> Any:
        return len(x)

    def segment_sum(self, x: Array, segments: Array, count: int) -> Array:
        out = np.zeros((count, *x.shape[1:]), x.dtype)
        order = np.argsort(segments, kind="stable")
        present, starts = np.unique(segments[order], return_index=True)
        if len(present):
            out[present] = np.add.reduceat(x[order], starts)
        return out

    def clip(self, x: Array, low: float, high: float) -> Array:
        return np.clip(x, low, high)

    def apply(self, name: str, x: Array) -> Array:
        if name == "sigmoid":
            small = np.exp(-np.abs(x))
            return np.where(x > 0, 1, small) / (1 + small)
        return getattr(np, name)(x)
