"""The loss of energies, forces and stresses.

Its value is written once, for NumPy and for TensorFlow. TensorFlow differentiates it by itself,
and the native trainer uses `Loss.slopes`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tensorpotential.data.frame import Frame
from tensorpotential.program.arrays import Array, Arrays
from tensorpotential.training.input.settings import ForceTerm, LossSettings, Term
from tensorpotential.training.sets.dataset import fitted_stress

Labels = Mapping[str, Array]
Outputs = Sequence[Array]  # energies, forces, and stresses times volumes

_COMPONENTS = {"energy": 1, "forces": 3, "stress": 6, "virial": 6}
_SMOOTHING = 1e-10  # a norm has no slope at zero


def labels_of(frame: Frame) -> dict[str, np.ndarray]:
    """The labels of a structure and their weights, as arrays. A missing label has the weight 0."""
    atoms, stress = frame.atom_count, fitted_stress(frame)

    def weights(given: Array, label: Array, count: int) -> np.ndarray:
        return np.full(count, 1.0 if given is None else given, float) * (label is not None)

    return {
        "energy": np.array([frame.energy or 0.0]),
        "forces": np.zeros((atoms, 3)) if frame.forces is None else frame.forces,
        "stress": np.zeros((1, 6)) if stress is None else stress[None],
        "per_atom": np.array([1 / atoms]),
        "volume": np.array([0.0 if stress is None else frame.volume]),
        "per_volume": np.array([0.0 if stress is None else 1 / frame.volume]),
        "has_energy": weights(None, frame.energy, 1),
        "has_forces": np.sign(weights(frame.force_weight, frame.forces, atoms)),
        "energy_weight": weights(frame.energy_weight, frame.energy, 1),
        "forces_weight": weights(frame.force_weight, frame.forces, atoms),
        "stress_weight": weights(frame.virial_weight, stress, 1),
        "virial_weight": weights(frame.virial_weight, stress, 1),
    }


def joined_labels(batch: Sequence[Labels]) -> Labels:
    """The labels of several structures, one after the other."""
    return {key: np.concatenate([labels[key] for labels in batch]) for key in batch[0]}


def residuals(labels: Labels, outputs: Outputs) -> dict[str, Array]:
    """Prediction minus label for each term of the loss, as [structure or atom, component]."""
    energy, forces, strain_slopes = outputs
    stress = strain_slopes * labels["per_volume"][:, None] - labels["stress"]
    return {
        "energy": ((energy - labels["energy"]) * labels["per_atom"])[:, None],
        "forces": forces - labels["forces"],
        "stress": stress,
        "virial": stress * labels["volume"][:, None],
    }


@dataclass(frozen=True)
class Loss:
    """The loss that the section `fit.loss` of input.yaml describes."""

    settings: LossSettings
    divisor: float = 1  # the batch size, if the terms are divided by it

    def switched(self) -> "Loss":
        """The loss of the second part of a fit, with the changes of `fit.loss.switch`."""
        changes = {}
        for name, term in self.settings.terms.items():
            if change := getattr(self.settings.switch, name, None):
                changes[name] = term.model_copy(update=change.model_dump(exclude_none=True))
        return Loss(self.settings.model_copy(update=changes), self.divisor)

    @property
    def deltas(self) -> dict[str, float]:
        """The Huber delta of each term. A compiled loss takes them as inputs, since a switch may
        change them."""
        return {name: term.delta for name, term in self.settings.terms.items()}

    def weighted(self, batch: Sequence[Labels]) -> list[Labels]:
        """The labels of a batch, with each weight multiplied by all factors of its term.

        After this the loss is a plain sum over structures, so a trainer may cut the batch freely.
        """
        result = [dict(labels) for labels in batch]
        for name, term in self.settings.terms.items():
            key, factor = f"{name}_weight", term.weight / self.divisor
            if isinstance(term, ForceTerm) and term.scale_w_by_norm:
                for labels in result:
                    norms = np.linalg.norm(labels["forces"], axis=1)
                    labels[key] = labels[key] / np.where(norms >= term.norm_threshold, norms, 1)
            if term.normalize_by_samples:
                total = sum(labels[key].sum() for labels in result)
                factor /= (total or 1) * (1 if term.takes_norm else _COMPONENTS[name])
            for labels in result:
                labels[key] = labels[key] * factor
        return list(result)

    def terms(
        self, xp: Arrays, labels: Labels, deltas: Mapping[str, Array], outputs: Outputs
    ) -> dict[str, Array]:
        """The value of each term, for labels that `weighted` has prepared."""
        differences, values = residuals(labels, outputs), {}
        for name, term in self.settings.terms.items():
            x = differences[name]
            if term.takes_norm:
                x = (xp.einsum("ik->i", x * x)[:, None] + _SMOOTHING) ** 0.5
            penalties = _penalty(xp, term, deltas[name], x)
            values[name] = xp.einsum("i,ik->", labels[f"{name}_weight"], penalties)
        return values

    def total(
        self, xp: Arrays, labels: Labels, deltas: Mapping[str, Array], outputs: Outputs
    ) -> Array:
        """The sum of the terms."""
        return sum(self.terms(xp, labels, deltas, outputs).values())

    def slopes(self, labels: Labels, outputs: Outputs) -> Outputs:
        """The derivatives of `total` by the outputs, in NumPy."""
        differences = residuals(labels, outputs)
        by = {name: np.zeros_like(x) for name, x in differences.items()}
        for name, term in self.settings.terms.items():
            x = differences[name]
            if term.takes_norm:
                norms = np.sqrt(np.sum(x * x, axis=1, keepdims=True) + _SMOOTHING)
                slope = _penalty_slope(term, norms) * x / norms
            else:
                slope = _penalty_slope(term, x)
            by[name] = labels[f"{name}_weight"][:, None] * slope
        by_stress = by["stress"] + by["virial"] * labels["volume"][:, None]
        by_energy = by["energy"][:, 0] * labels["per_atom"]
        return by_energy, by["forces"], by_stress * labels["per_volume"][:, None]


def _penalty(xp: Arrays, term: Term, delta: Array, x: Array) -> Array:
    """What each residual costs: its square, its size, or a Huber or piecewise linear function."""
    if term.type == "square":
        return x * x
    size = abs(x)
    if term.type == "mae":
        return size
    if term.type == "huber":
        inner = xp.clip(size, 0.0, delta)
        return inner * (size - inner / 2)
    first, second = xp.clip(size, 0.0, term.delta_1), xp.clip(size, 0.0, term.delta_2)
    return term.beta_1 * first + term.beta_2 * (second - first) + term.beta_3 * (size - second)


def _penalty_slope(term: Term, x: np.ndarray) -> np.ndarray:
    """The derivative of `_penalty` by x."""
    if term.type == "square":
        return 2 * x
    if term.type == "mae":
        return np.sign(x)
    if term.type == "huber":
        return x.clip(-term.delta, term.delta)
    ranges = abs(x) <= term.delta_1, abs(x) <= term.delta_2
    return np.sign(x) * np.select(ranges, [term.beta_1, term.beta_2], term.beta_3)
