"""Converts the predictions of models to the entries of an ASE calculator's `results`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorpotential.calculator.results import Values
from tensorpotential.errors import OptionError, StructureError
from tensorpotential.execution.executor import Detail, Prediction
from tensorpotential.execution.structure import VIRIAL_TO_VOIGT

# A model's raw outputs under their names in a SavedModel, and how much must be computed for each.
RAW_OUTPUTS = {
    "atomic_energy": Detail.ENERGY,
    "total_energy": Detail.ENERGY,
    "total_f": Detail.GRADIENT,
    "virial": Detail.GRADIENT,
    "z_pair_f": Detail.BONDS,
    "bond_vector": Detail.BONDS,
    "ind_i": Detail.BONDS,
    "ind_j": Detail.BONDS,
}
ENERGIES = frozenset({"energy", "free_energy", "energies"})  # these need no backward pass
_WITH_SPREAD = ("energy", "forces", "stress")


class OutputArray(np.ndarray):
    """A NumPy array with a `.numpy()` method, which scripts for upstream GRACE call."""

    def numpy(self) -> np.ndarray:
        return self.view(np.ndarray)


def raw_outputs(prediction: Prediction) -> dict[str, np.ndarray]:
    """The arrays of a prediction, under the names and in the shapes of a SavedModel."""
    outputs = {
        "atomic_energy": prediction.energies[:, None],
        "total_energy": np.array([[prediction.energy]]),
    }
    if gradient := prediction.gradient:
        outputs |= {"total_f": gradient.forces, "virial": gradient.virial}
    if (bonds := prediction.bonds) and prediction.bond_gradients is not None:
        outputs |= {"z_pair_f": -prediction.bond_gradients, "bond_vector": bonds.vectors}
        outputs |= {"ind_i": bonds.centers, "ind_j": bonds.neighbors}
    return outputs


def cell_volume(cell: np.ndarray) -> float:
    """The volume of a cell, which is zero unless it has three independent vectors."""
    if not np.isfinite(cell).all():
        raise StructureError("the cell holds NaN or infinity. Has the simulation blown up?")
    return abs(float(np.linalg.det(cell)))


def energy_values(energy: float, energies: np.ndarray) -> Values:
    """The total energy and the atoms' energies, under ASE's names."""
    return {"energy": energy, "free_energy": energy, "energies": energies}


def gradient_values(
    forces: np.ndarray, virial: np.ndarray, atom_virials: np.ndarray | None, volume: float
) -> Values:
    """The forces and, if the cell has a volume, the stresses, in ASE's order and sign."""
    values: Values = {"forces": forces}
    if volume:
        values["stress"] = virial.take(VIRIAL_TO_VOIGT) / -volume
    if volume and atom_virials is not None:
        values["stresses"] = atom_virials.take(VIRIAL_TO_VOIGT, axis=1) / -volume
    return values


def of_prediction(prediction: Prediction, volume: float, extras: Sequence[str]) -> Values:
    """The results of one model, including the raw outputs that `extras` names."""
    values = energy_values(prediction.energy, prediction.energies)
    if gradient := prediction.gradient:
        values |= gradient_values(gradient.forces, gradient.virial, gradient.atom_virials, volume)
    if extras:
        values |= {name: x.copy() for name, x in raw_outputs(prediction).items() if name in extras}
    return values


def mean(members: list[Values]) -> Values:
    """Average the results of several models, and add the spread of energy, forces and stress.

    A result that only some of the models have is left out.
    """
    if len(members) == 1:
        return members[0]
    values: Values = {}
    for name, first in members[0].items():
        series: list[Any] = [member[name] for member in members if name in member]
        if len(series) < len(members):
            continue
        if len({np.shape(x) for x in series}) > 1:
            raise OptionError(f"{name!r} has no mean over models for which its size differs.")
        values[name] = first if name.startswith("ind_") else np.mean(series, axis=0)
        if name in _WITH_SPREAD:
            values[f"{name}_std"] = np.std(series, axis=0)
    return values
