"""Divides the training set into batches.

The batches depend only on the seed and the epoch, so a restarted fit sees the same ones.
"""

import math
from dataclasses import dataclass

import numpy as np

from tensorpotential.data.shards.reading import ShardSet
from tensorpotential.training.input.settings import Input
from tensorpotential.training.sets.dataset import Dataset

# The atoms that one device takes at once in a pass over all data. This limits the memory, and the
# time until the fit responds to a signal.
_ATOMS_IN_STEP = 4096


def consecutive(count: int, size: int) -> list[np.ndarray]:
    """The positions 0 to `count` − 1, in batches of `size`. The last batch may be smaller."""
    return np.split(np.arange(count), range(size, count, size))


@dataclass(frozen=True)
class Batching:
    """The rule by which a training set is divided into batches of about equal size."""

    sizes: np.ndarray  # [structure]: 1, or its number of atoms, or its number of bonds
    target: int  # the sum of the sizes in one batch
    seed: int
    shuffle: bool
    devices: int  # the number of devices; each takes one batch in every update

    @property
    def batch_count(self) -> int:
        """The number of batches in an epoch."""
        return min(math.ceil(self.sizes.sum() / self.target), len(self.sizes))

    @property
    def updates(self) -> int:
        """The number of updates in an epoch. In the last one, some devices may have no batch."""
        return math.ceil(self.batch_count / self.devices)

    @property
    def global_size(self) -> float:
        """The number of structures in one update, on all devices together."""
        by_count = (self.sizes == 1).all()
        return self.devices * (self.target if by_count else len(self.sizes) / self.batch_count)

    def batches(self, epoch: int | None = None) -> list[np.ndarray]:
        """The positions of the structures in each batch. Without an epoch they are not shuffled."""
        count = len(self.sizes)
        order = np.arange(count)
        if epoch is not None and self.shuffle:
            order = np.random.default_rng([self.seed, epoch]).permutation(count)
        numbers = np.arange(1, self.batch_count)
        cuts = np.searchsorted(np.cumsum(self.sizes[order]), numbers * self.target, side="right")
        # Move the cuts so that no batch is empty, even beside a structure larger than the target.
        spare = np.maximum.accumulate((cuts - numbers).clip(0, count - self.batch_count))
        return np.split(order, spare + numbers)

    def full_pass(self, atoms: int) -> list[list[list[np.ndarray]]]:
        """All batches, grouped as [step][device][batch] for one pass over the data.

        BFGS sums the gradient over the whole set, so a device can take several batches at once.
        `atoms` is the number of atoms in the set.
        """
        batches, devices = self.batches(), self.devices
        size = devices * max(_ATOMS_IN_STEP * len(batches) // atoms, 1)
        steps = (batches[k : k + size] for k in range(0, len(batches), size))
        return [[step[k::devices] for k in range(devices)] for step in steps]


def batching_of_fit(settings: Input, train: Dataset, bonds: np.ndarray, devices: int) -> Batching:
    """The batching that input.yaml asks for. `bonds` has the number of bonds of each structure."""
    data, fit, part = settings.data, settings.fit, train.parts[0]
    measure, target = "structures", fit.batch_size
    if data.pipeline == "streaming":
        measure, target = data.streaming.metric_strategy, data.streaming.target_metric
    elif data.distributed and isinstance(part, ShardSet):
        measure, target = part.batch_measure, part.stats["batch_size"]
    sizes = {"structures": np.ones(len(train), int), "atoms": train.summary["atoms"]}
    return Batching(sizes.get(measure, bonds), target, settings.seed, fit.train_shuffle, devices)
