"""A model's weights by name. Large ones stay in their file until they are needed.

A foundation model has weights for 89 elements, and a simulation usually needs only a few of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np


class StoredArray(ABC):
    """An array of finite numbers that is still in its file, and can be read in parts."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @abstractmethod
    def slices(self, indices: Sequence[int]) -> np.ndarray:
        """Read the entries with these indices along the first axis."""

    def read(self) -> np.ndarray:
        """Read the whole array. The result is read-only."""
        array = self.slices(range(self.shape[0]))
        array.flags.writeable = False
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.read(),)  # a copy must outlive the file


class WeightStore(Mapping[str, np.ndarray]):
    """A read-only mapping from names to weights, which reads a stored one on first use.

    A weight that has been read as a whole stays in memory.
    """

    def __init__(self, entries: Mapping[str, np.ndarray | StoredArray]) -> None:
        self._entries = dict(entries)

    @staticmethod
    def of(weights: Mapping[str, Any]) -> "WeightStore":
        """Wrap a mapping, unless it is a WeightStore already."""
        return weights if isinstance(weights, WeightStore) else WeightStore(weights)

    def entries(self) -> dict[str, np.ndarray | StoredArray]:
        """Return all weights as they are held now, without reading any from its file."""
        return dict(self._entries)

    def slices(self, name: str, indices: Sequence[int]) -> np.ndarray:
        """Return some entries of a weight along its first axis, without reading the rest."""
        entry = self._entries[name]
        return entry.slices(indices) if isinstance(entry, StoredArray) else entry.take(indices, 0)

    def __getitem__(self, name: str) -> np.ndarray:
        entry = self._entries[name]
        if isinstance(entry, StoredArray):
            entry = self._entries[name] = entry.read()
        return entry

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def copy(self) -> dict[str, np.ndarray]:
        return dict(self)

    def __or__(self, other: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {**self, **other}

    def __repr__(self) -> str:
        return f"<weights { ({name: entry.shape for name, entry in self._entries.items()}) }>"
