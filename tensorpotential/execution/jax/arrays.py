"""The interpreter's array operations in JAX."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorpotential.program.arrays import Array

_FULL = jax.lax.Precision.HIGHEST  # on a GPU, float32 products would otherwise keep only ten bits

# In the releases of JAX that support Python 3.10, this function is still experimental.
enable_x64 = import_module("jax" if hasattr(jax, "enable_x64") else "jax.experimental").enable_x64


class JaxArrays:
    """The operations of `Arrays` in JAX. 64-bit types must be enabled."""

    def cast(self, x: Array, dtype: str) -> Array:
        return jnp.asarray(x if isinstance(x, jax.Array) else np.asarray(x, dtype), dtype)

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return jnp.reshape(x, shape)

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        if isinstance(indices, np.ndarray) and len(indices) and (np.diff(indices) == 1).all():
            return jax.lax.slice_in_dim(x, int(indices[0]), int(indices[-1]) + 1, axis=axis)
        numbers = jax.lax.GatherDimensionNumbers(
            tuple(k for k in range(x.ndim) if k != axis), (axis,), (axis,)
        )
        sizes = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        return jax.lax.gather(x, indices[:, None], numbers, sizes, mode="promise_in_bounds")

    def concatenate(self, parts: Sequence[Array], axis: int) -> Array:
        return jnp.concatenate(list(parts), axis)

    def einsum(self, subscripts: str, *operands: Array) -> Array:
        return jnp.einsum(subscripts, *operands, precision=_FULL)

    def matmul(self, left: Array, right: Array) -> Array:
        return jnp.tensordot(left, right, 1, precision=_FULL)

    mix_rows = matmul

    def length(self, x: Array) -> Any:
        return len(x)

    def segment_sum(self, x: Array, segments: Array, count: int) -> Array:
        return jax.ops.segment_sum(x, segments, count)

    def clip(self, x: Array, low: float, high: float) -> Array:
        return jnp.clip(x, low, high)

    def apply(self, name: str, x: Array) -> Array:
        y = jax.nn.sigmoid(x) if name == "sigmoid" else getattr(jnp, name)(x)
        # XLA considers these cheap, and would compute them again for each use. It does not
        # repeat a division, so divide by one.
        return y / (1 + 0 * x) if name in ("sin", "cos") else y
