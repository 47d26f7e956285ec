"""The interpreter's array operations in PyTorch."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tensorpotential.program.arrays import Array


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """Use full float32 in matrix products, even if a script has allowed TF32 or bfloat16."""
    backends: Any = torch.backends
    libraries = [backends.cuda.matmul, backends.mkldnn.matmul]
    lowered = {x: x.fp32_precision for x in libraries if x.fp32_precision in ("tf32", "bf16")}
    try:
        for library in lowered:
            library.fp32_precision = "ieee"
        yield
    finally:
        for library, precision in lowered.items():
            library.fp32_precision = precision


@dataclass(frozen=True)
class TorchArrays:
    """The operations of `Arrays` in PyTorch. They also accept the proxies of torch.fx."""

    device: torch.device

    def cast(self, x: Array, dtype: str) -> Array:
        if isinstance(x, (torch.Tensor, torch.fx.Proxy)):
            return x.to(getattr(torch, dtype))
        return torch.from_numpy(np.array(x, dtype)).to(self.device)

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return torch.reshape(x, tuple(shape))

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        if isinstance(indices, np.ndarray):
            if len(indices) and (np.diff(indices) == 1).all():
                return torch.narrow(x, axis, int(indices[0]), len(indices))
            indices = self.cast(indices, "int64")
        return torch.index_select(x, axis, indices)

    def concatenate(self, parts: Sequence[Array], axis: int) -> Array:
        return torch.cat(list(parts), axis) if len(parts) > 1 else parts[0]

    def einsum(self, subscripts: str, *operands: Array) -> Array:
        return torch.einsum(subscripts, *operands)

    def matmul(self, left: Array, right: Array) -> Array:
        return torch.matmul(left, right)

    def mix_rows(self, matrix: Array, x: Array) -> Array:
        return torch.einsum("ab,bin->ain", matrix, x)

    def length(self, x: Array) -> Any:
        return x.shape[0]

    def segment_sum(self, x: Array, segments: Array, count: int) -> Array:
        return x.new_zeros((count, *x.shape[1:])).index_add_(0, segments, x)

    def clip(self, x: Array, low: float, high: float) -> Array:
        return torch.clamp(x, low, high)

    def apply(self, name: str, x: Array) -> Array:
        return getattr(torch, name)(x)
