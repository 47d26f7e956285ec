"""From the predictions of one or more models to the entries of `results`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorpotential.calculator.results import Results, Values
from tensorpotential.errors import OptionError, StructureError
from tensorpotential.execution.executor import Detail, Prediction
from tensorpotential.execution.predictor import Predictor
from tensorpotential.execution.structure import VIRIAL_TO_VOIGT, Structure

# A model's raw outputs, under the names of its exported signature, and what each of them costs.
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
    """Scripts call `.numpy()` on raw outputs, as on a tensor."""

    def numpy(self) -> np.ndarray:
        return self.view(np.ndarray)


def raw_outputs(prediction: Prediction) -> dict[str, np.ndarray]:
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
    """Zero if the cell has none."""
    if not np.isfinite(cell).all():
        raise StructureError("the cell holds NaN or infinity. Has the simulation blown up?")
    return abs(float(np.linalg.det(cell)))


def _of_one_model(prediction: Prediction, volume: float, extras: Sequence[str]) -> Values:
    energy = prediction.energy
    values: Values = {"energy": energy, "free_energy": energy, "energies": prediction.energies}
    if gradient := prediction.gradient:
        values["forces"] = gradient.forces
        if volume:
            values["stress"] = gradient.virial[VIRIAL_TO_VOIGT] / -volume
        if volume and gradient.atom_virials is not None:
            values["stresses"] = gradient.atom_virials[:, VIRIAL_TO_VOIGT] / -volume
    if extras:
        values |= {name: x.copy() for name, x in raw_outputs(prediction).items() if name in extras}
    return values


def _combined(members: list[Values]) -> Values:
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


def evaluate(
    predictors: Sequence[Predictor],
    structure: Structure,
    extras: Sequence[str],
    gradient: bool,
    add_dispersion: Callable[[Values, Structure], None] | None = None,
) -> tuple[Results, float]:
    """The results, and the length of the shortest bond."""
    volume = cell_volume(structure.cell)
    descriptors = [name for name in extras if name not in RAW_OUTPUTS]
    extras = [name for name in extras if name in RAW_OUTPUTS]
    full = max([Detail.GRADIENT, *(RAW_OUTPUTS[name] for name in extras)])

    def run(detail: Detail) -> tuple[Values, float]:
        predictions = [predictor.predict(structure, detail) for predictor in predictors]
        values = _combined([_of_one_model(p, volume, extras) for p in predictions])
        if add_dispersion:
            add_dispersion(values, structure)
        return values, min(p.shortest_distance for p in predictions)

    keys = {"forces", "stress", "stresses"} if volume else {"forces"}
    if add_dispersion:
        keys.discard("stresses")
    if len(predictors) > 1:
        keys |= {f"{name}_std" for name in keys.intersection(_WITH_SPREAD)}
    keys |= {name for name in extras if RAW_OUTPUTS[name] > Detail.ENERGY}
    gradient |= any(p.backend not in ("native", "numpy") for p in predictors)  # they always do
    values, shortest = run(full if gradient else Detail.ENERGY)
    values |= _combined([{k: p.descriptor(structure, k) for k in descriptors} for p in predictors])
    finish = None if gradient else lambda: run(full)[0]
    return Results(values, frozenset(keys), finish), shortest


def hessian(
    predictors: Sequence[Predictor], structure: Structure, indices: Sequence[int] | None
) -> np.ndarray:
    count = len(structure.numbers)
    try:
        atoms = np.arange(count)[slice(None) if indices is None else list(indices)].tolist()
    except (IndexError, TypeError):
        raise OptionError(f"indices must be a list of indices of the {count} atoms.") from None
    total = predictors[0].hessian_rows(structure, atoms)
    for predictor in predictors[1:]:
        total += predictor.hessian_rows(structure, atoms)
    total /= len(predictors)
    return total.reshape(3 * len(atoms), 3 * count)
