"""Moves the energy zero of a trained model to that of new data."""

import logging

import numpy as np

from tensorpotential.errors import DataError
from tensorpotential.instructions.lowering import ENERGY_TARGET
from tensorpotential.instructions.manager import InstructionManager
from tensorpotential.instructions.readouts import ConstantScaleShiftTarget
from tensorpotential.model import Model
from tensorpotential.training.dataset import Dataset
from tensorpotential.training.evaluation import Evaluator

_STRUCTURES, _PER_ELEMENT = 50, 4
_PREFERRED_ATOMS = 10, 100

_log = logging.getLogger(__name__)


def _representatives(dataset: Dataset) -> Dataset:
    """Spread evenly over the sets of elements, and with several of each element."""
    dataset = dataset.select(~np.isnan(dataset.energies))
    atoms, present = dataset.census["atoms"], dataset.census.counts > 0
    order = np.random.default_rng(0).permutation(len(dataset))
    order = order[np.argsort(atoms.clip(*_PREFERRED_ATOMS)[order] != atoms[order], kind="stable")]
    kinds = np.unique(np.packbits(present[order], axis=1), axis=0, return_inverse=True)[1].ravel()
    by_kind = np.argsort(kinds, kind="stable")
    turns = np.empty(len(order), int)
    turns[by_kind] = np.arange(len(order)) - np.searchsorted(kinds[by_kind], kinds[by_kind])
    order = order[np.argsort(turns, kind="stable")]
    of_each = (order[has[order]][:_PER_ELEMENT] for has in present.T)
    return dataset.select(np.unique(np.concatenate([order[:_STRUCTURES], *of_each])))


def with_aligned_energies(model: Model, train: Dataset) -> Model:
    if np.isnan(train.energies).all():
        raise DataError("potential.shift needs energies, and the data have none. Remove the key.")
    chosen = _representatives(train)
    evaluator = Evaluator(model, chosen.atom_count)
    predicted = np.concatenate([evaluator.outputs(frame)[0] for frame in chosen])
    changes = chosen.energy_per_element(chosen.energies - predicted)
    _log.info("Shifting the model's energies per atom by %s", changes)

    instructions = dict(model.instructions)
    own = [
        item
        for item in instructions.values()
        if isinstance(item, ConstantScaleShiftTarget) and item.target == ENERGY_TARGET
    ]
    if own:
        last = own[-1]
    else:
        with InstructionManager():  # so that none of the caller's takes it in
            last = ConstantScaleShiftTarget(
                name="ConstantScaleShiftTarget_FM_auto", target=ENERGY_TARGET
            )
    shifts = {
        index: last.shift + (last.atomic_shift_map or {}).get(index, 0) + changes.get(symbol, 0)
        for index, symbol in enumerate(model.elements)
    }
    instructions[last.name] = last.model_copy(update={"shift": 0.0, "atomic_shift_map": shifts})
    return Model(instructions, model.weights, dtype=model.dtype)
