"""The function that an optimizer minimises: the loss of some batches, with its L2 term."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from tensorpotential.training.loss import Loss
from tensorpotential.training.metrics import Tally
from tensorpotential.training.sets.samples import Sample, Samples
from tensorpotential.training.trainers.trainer import Trainer
from tensorpotential.training.weight_vector import WeightVector

Batches = Sequence[np.ndarray]  # each holds positions in the training set


class Step(NamedTuple):
    """The structures of one call of the trainer. The lists have an item for each own device."""

    samples: list[list[Sample]]
    inputs: list[Any]  # what the trainer has made of the samples
    own_batches: int  # how many batches this worker has
    all_batches: int  # and how many all workers have


class Objective:
    """Feeds a trainer with batches of the training set, and adds up the errors that it reports."""

    def __init__(self, trainer: Trainer, samples: Samples, vector: WeightVector, l2: bool) -> None:
        self.trainer, self._samples = trainer, samples
        self._l2_factors = vector.l2_factors if l2 else 0
        self._background = ThreadPoolExecutor(1)

    def steps(self, plan: Iterable[Sequence[Batches]], loss: Loss) -> Iterator[Step]:
        """Load the steps of `plan`, each of which lists the batches of every device.

        The next step is loaded in the background while the caller works on the present one.
        """
        loading = None
        for batches_by_device in plan:
            loading, loaded = self._background.submit(self._load, batches_by_device, loss), loading
            if loaded:
                yield loaded.result()
        if loading:
            yield loading.result()

    def _load(self, batches_by_device: Sequence[Batches], loss: Loss) -> Step:
        own = batches_by_device[self.trainer.devices.own]
        samples = [[x for batch in batches for x in self._weighted(batch, loss)] for batches in own]
        inputs = [self.trainer.prepare(of_device) for of_device in samples]
        return Step(samples, inputs, sum(map(len, own)), sum(map(len, batches_by_device)))

    def _weighted(self, batch: np.ndarray, loss: Loss) -> list[Sample]:
        samples = [self._samples[k] for k in batch.tolist()]
        labels = loss.weighted([sample.labels for sample in samples])
        return [sample._replace(labels=x) for sample, x in zip(samples, labels, strict=True)]

    def gradient(self, weights: np.ndarray, step: Step, loss: Loss, tally: Tally) -> np.ndarray:
        """The gradient of the loss of all workers. `tally` gets this worker's errors and loss."""
        predictions, gradient = self.trainer.gradient(weights, step.inputs, loss)
        for samples, outputs in zip(step.samples, predictions, strict=True):
            if samples:
                tally.add(loss, [x.labels for x in samples], outputs, [x.groups for x in samples])
        tally.count(batches=step.own_batches)
        if strength := loss.settings.l2_reg:  # the loss of each batch has this term
            scaled = weights * self._l2_factors
            tally.count(l2_reg=strength * step.own_batches * (scaled * weights).sum(dtype=float))
            gradient = gradient + 2 * strength * step.all_batches * scaled
        return gradient
