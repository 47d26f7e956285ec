"""Compares a model's predictions with the labels of a data set, and computes the errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorpotential.data.frame import GPA, Frame


@dataclass(frozen=True)
class Predicted:
    """What a model predicts for one structure, in eV and Å."""

    energy: float
    forces: np.ndarray  # [atom, 3]
    stress: np.ndarray | None  # xx yy zz yz xz xy; None unless all axes are periodic


@dataclass(frozen=True)
class Comparison:
    """The frames of one set, with a prediction for each.

    A frame's `energy` is the one that was fitted, so any reference energies are already subtracted.
    """

    name: str  # train, validation or test
    frames: Sequence[Frame]
    predictions: Sequence[Predicted]
    total: int  # the structures in the set, of which `frames` may be a random sample


@dataclass(frozen=True)
class Quantity:
    """A kind of label, with the unit in which the report shows it."""

    name: str
    unit: str
    factor: float  # from eV and Å to `unit`
    metric: str  # its name in the metrics files


ENERGY = Quantity("Energy", "meV/atom", 1000.0, "depa")
FORCES = Quantity("Forces", "eV/Å", 1.0, "f_comp")
STRESS = Quantity("Stress", "GPa", GPA, "stress")
QUANTITIES = (ENERGY, FORCES, STRESS)


def paired(
    quantity: Quantity, frame: Frame, predicted: Predicted
) -> tuple[np.ndarray, np.ndarray] | None:
    """The components of the label and of the prediction, in eV and Å. None if one is missing.

    Energies are per atom. The forces of atoms whose weight is 0 are left out.
    """
    if quantity is ENERGY:
        if frame.energy is None:
            return None
        count = frame.atom_count
        return np.array([frame.energy / count]), np.array([predicted.energy / count], float)
    label, value = frame.stress, predicted.stress
    if quantity is FORCES:
        label, value = frame.known_forces, predicted.forces
        if label is not None and frame.force_weight is not None:
            value = predicted.forces[frame.force_weight > 0]
    return None if label is None or value is None else (label.ravel(), value.ravel())


@dataclass(frozen=True)
class Errors:
    """The errors of one quantity, in the unit of the report."""

    mae: float  # the mean absolute error
    rmse: float  # the root mean square error
    structures: int  # the number of those that have the label


class Residuals:
    """The differences between predictions and labels in one set, summed for each frame.

    Every component counts once, as in the metrics files. A prediction of NaN gives errors of NaN.
    """

    def __init__(self, comparison: Comparison) -> None:
        self.name, self.frames, self.total = comparison.name, comparison.frames, comparison.total
        self.cases = list(zip(comparison.frames, comparison.predictions, strict=True))
        self._sums = {quantity: self._summed(quantity) for quantity in QUANTITIES}

    def _summed(self, quantity: Quantity) -> np.ndarray:
        """For each frame, the number of components, Σ|Δ| and ΣΔ² of their differences Δ."""
        sums = np.zeros((len(self.cases), 3))
        with np.errstate(over="ignore", invalid="ignore"):
            for row, case in zip(sums, self.cases, strict=True):
                if (pair := paired(quantity, *case)) is not None:
                    difference = np.subtract(pair[1], pair[0], dtype=float)
                    row[:] = len(difference), np.abs(difference).sum(), difference @ difference
        return sums

    def errors(self, quantity: Quantity, among: Sequence[int] | None = None) -> Errors | None:
        """The errors of the frames `among`, or of all. None if none of them has the label."""
        sums = self._sums[quantity] if among is None else self._sums[quantity][list(among)]
        count, absolute, square = sums.sum(0)
        if not count:
            return None
        mae, rmse = absolute / count, np.sqrt(square / count)
        structures = int(np.count_nonzero(sums[:, 0]))
        return Errors(float(mae * quantity.factor), float(rmse * quantity.factor), structures)

    def worst(self, quantity: Quantity, most: int) -> list[tuple[float, int]]:
        """The mean square error and the index of the worst frames. NaN counts as the worst."""
        count, _, square = self._sums[quantity].T
        labelled = np.flatnonzero(count)
        badness = np.nan_to_num(square[labelled] / count[labelled], nan=np.inf)
        order = np.argsort(-badness, kind="stable")[:most]
        return [(float(badness[k]), int(labelled[k])) for k in order]
