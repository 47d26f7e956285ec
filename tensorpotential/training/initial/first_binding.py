"""Gives a new model about the right binding energy before its first update.

With true free atoms as its shifts, a random model is off by the whole cohesive energy. Adam needs
hundreds of updates to make that up, so a short fit would deliver a useless model. The energy is
nearly linear in the weights of the reductions, so a least-squares step does it at once.
"""

import numpy as np

from tensorpotential.model import Model
from tensorpotential.training.loss import Labels, Outputs
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.training.sets.samples import Sampler
from tensorpotential.training.trainers.devices import Devices
from tensorpotential.training.trainers.native.trainer import NativeTrainer
from tensorpotential.training.weight_vector import WeightVector

_STRUCTURES, _STEPS = 12, 3
_RIDGE = 0.01  # relative; it keeps the step from following the details of single structures


class _EnergyPerAtom:
    """Stands in for a loss, so that the trainer returns the gradient of a structure's energy."""

    def slopes(self, labels: Labels, outputs: Outputs) -> Outputs:
        return labels["per_atom"], np.zeros_like(outputs[1]), np.zeros_like(outputs[2])


def with_first_binding(model: Model, train: Dataset, sampler: Sampler) -> Model:
    """The model after a few Gauss-Newton steps on the energies of a few structures."""
    if not any(WeightVector(model).decays):
        return model
    vector = WeightVector(model, ["reducing_"])
    trainer = NativeTrainer(model, vector, Devices(), threads=1)  # the same bits for all workers
    samples = list(map(sampler, train.select(~np.isnan(train.energies)).sample(_STRUCTURES)))
    inputs = [[trainer.prepare([sample])] for sample in samples]
    labels = np.array([[x.labels["energy"].item(), len(x.species)] for x in samples])
    weights = best = vector.joined(model.weights)
    least = np.inf
    for _ in range(_STEPS):
        found = [trainer.gradient(weights, x, _EnergyPerAtom()) for x in inputs]
        errors = (labels[:, 0] - [x.predictions[0][0].item() for x in found]) / labels[:, 1]
        if not np.abs(errors).mean() < least:
            break
        best, least = weights, np.abs(errors).mean()
        jacobian = np.array([x.by_weights for x in found])
        kernel = (jacobian @ jacobian.T).astype(float)
        kernel += _RIDGE * kernel.diagonal().mean() * np.eye(len(kernel))
        step = np.linalg.lstsq(kernel, errors, rcond=None)[0]
        weights = weights + step.astype(weights.dtype) @ jacobian
    return vector.model(best)
