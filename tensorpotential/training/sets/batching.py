"""Which structures each update sees. That depends only on the seed and the epoch."""

import math
from dataclasses import dataclass

import numpy as np

from tensorpotential.data.shards.reading import ShardSet
from tensorpotential.training.input.settings import Input
from tensorpotential.training.sets.dataset import Dataset

_ATOMS_IN_PORTION = 4096  # on each device; bounds the memory, and the wait for a signal


def consecutive(count: int, size: int) -> list[np.ndarray]:
    return np.split(np.arange(count), range(size, count, size))


@dataclass(frozen=True)
class Batching:
    sizes: np.ndarray  # of each structure: 1, or its atoms, or its bonds
    target: int  # of a batch
    seed: int
    shuffle: bool
    replicas: int

    @property
    def batch_count(self) -> int:
        return min(math.ceil(self.sizes.sum() / self.target), len(self.sizes))

    @property
    def updates(self) -> int:
        """The updates of an epoch. In the last one, some devices may have no batch."""
        return math.ceil(self.batch_count / self.replicas)

    @property
    def global_size(self) -> float:
        """The structures in one update."""
        by_count = (self.sizes == 1).all()
        return self.replicas * (self.target if by_count else len(self.sizes) / self.batch_count)

    def batches(self, epoch: int | None = None) -> list[np.ndarray]:
        """Without an epoch, in the order of the data."""
        count = len(self.sizes)
        order = np.arange(count)
        if epoch is not None and self.shuffle:
            order = np.random.default_rng([self.seed, epoch]).permutation(count)
        numbers = np.arange(1, self.batch_count)
        cuts = np.searchsorted(np.cumsum(self.sizes[order]), numbers * self.target, side="right")
        spare = np.maximum.accumulate((cuts - numbers).clip(0, count - self.batch_count))
        return np.split(order, spare + numbers)  # none is empty

    def portions(self, atoms: int) -> list[list[list[np.ndarray]]]:
        """All batches of a set with so many atoms, as [portion][replica][batch]."""
        batches, replicas = self.batches(), self.replicas
        step = replicas * max(_ATOMS_IN_PORTION * len(batches) // atoms, 1)
        portions = (batches[k : k + step] for k in range(0, len(batches), step))
        return [[portion[k::replicas] for k in range(replicas)] for portion in portions]


def batching_of_fit(settings: Input, train: Dataset, bonds: np.ndarray, replicas: int) -> Batching:
    data, fit, part = settings.data, settings.fit, train.parts[0]
    measure, target = "structures", fit.batch_size
    if data.pipeline == "streaming":
        measure, target = data.streaming.metric_strategy, data.streaming.target_metric
    elif data.distributed and isinstance(part, ShardSet):
        measure, target = part.batch_measure, part.stats["batch_size"]
    sizes = {"structures": np.ones(len(train), int), "atoms": train.census["atoms"]}
    return Batching(sizes.get(measure, bonds), target, settings.seed, fit.train_shuffle, replicas)
