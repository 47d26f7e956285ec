"""`Trainer`: the interface between the fitting loop and whatever computes gradients.

The loop, the optimizers, the checkpoints and the metrics are written once, in NumPy, above this
interface. How structures are padded, compiled or spread over devices is each trainer's business.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tensorpotential.training.loss import Loss, Outputs
from tensorpotential.training.sets.samples import Sample, Samples
from tensorpotential.training.trainers.devices import Devices

Inputs = TypeVar("Inputs")  # structures, in the form in which a trainer computes with them


@dataclass(frozen=True)
class Workload:
    """What a fit will ask of its trainer, so that the trainer can get ready for it."""

    samples: Samples  # the training set
    batches: Sequence[np.ndarray]  # typical ones, as positions in the training set
    largest: Sequence[int]  # the positions of the structures with the most atoms or bonds
    steps: int  # of the whole fit
    seconds: float  # that the fit may take; infinite without a time budget


class Gradient(NamedTuple):
    """The result of one step."""

    predictions: list[Outputs]  # for each device of this process, in the order of its structures
    by_weights: np.ndarray  # the derivative of the loss, summed over the devices of all workers


class Trainer(ABC, Generic[Inputs]):
    """Computes the gradient of a loss by the trained weights, which it takes as one vector."""

    devices: Devices

    def plan(self, workload: Workload) -> None:
        """Get ready for this fit. It is called once, before the first step."""

    @abstractmethod
    def prepare(self, samples: Sequence[Sample]) -> Inputs:
        """Do the work for one device's structures that does not depend on the weights.

        This runs in another thread, while the step before is computed. `samples` may be empty.
        """

    @abstractmethod
    def gradient(self, weights: np.ndarray, inputs: Sequence[Inputs], loss: Loss) -> Gradient:
        """Compute one step. `inputs` has what `prepare` returned for each device of this process.

        The result depends only on the arguments, bit for bit, so that a restart repeats a fit.
        """
