"""Compares a trained model's zero of energy with that of new data, and moves it there.

Another DFT code or functional adds a constant to the energy of each element. Those constants are a
least-squares fit to the model's errors on a few structures.
"""

import json
import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tensorpotential.errors import DataError
from tensorpotential.instructions.builtin.readouts import ConstantScaleShiftTarget
from tensorpotential.instructions.fit_record import InstructionDict
from tensorpotential.instructions.instruction import InstructionManager
from tensorpotential.instructions.lowering import ENERGY_TARGET
from tensorpotential.model import Model
from tensorpotential.training.evaluation import Evaluator
from tensorpotential.training.sets.dataset import Dataset

# The structures on which the model is compared with the data:
_STRUCTURES, _PER_ELEMENT = 50, 4  # how many, and the fewest that contain each element
_PREFERRED_ATOMS = 10, 100  # the range of their sizes
_OTHER_ZERO = 0.1  # eV per atom; a smaller difference may well be the model's own error
_MOST_FILES = 20  # that are compared with the first

_log = logging.getLogger(__name__)


class _Errors(NamedTuple):
    """Labels minus predictions on some structures."""

    dataset: Dataset
    values: np.ndarray

    @classmethod
    def of(cls, evaluator: Evaluator, dataset: Dataset) -> "_Errors":
        chosen = _representatives(dataset)
        return cls(chosen, chosen.energies - evaluator.outputs(list(chosen))[0])

    @property
    def per_element(self) -> dict[str, float]:
        return self.dataset.energy_per_element(self.values)


def with_aligned_energies(model: Model, train: Dataset) -> Model:
    """Shift a trained model's energy of each element, so that it matches the new data."""
    if np.isnan(train.energies).all():
        raise DataError("potential.shift needs energies, and the data have none. Remove the key.")
    changes = _Errors.of(Evaluator(model, 0), train).per_element
    _log.info("Shifting the model's energies per atom by %s", changes)
    return with_shifted_energies(model, changes)


def with_shifted_energies(model: Model, changes: Mapping[str, float]) -> Model:
    """The model with these energies, in eV, added for each atom of an element."""
    instructions = InstructionDict(model.instructions, model.record)
    own = [
        item
        for item in instructions.values()
        if isinstance(item, ConstantScaleShiftTarget) and item.target == ENERGY_TARGET
    ]
    if own:
        last = own[-1]
    else:
        with InstructionManager():  # keeps it out of any manager that the caller has open
            last = ConstantScaleShiftTarget(
                name="ConstantScaleShiftTarget_FM_auto", target=ENERGY_TARGET
            )
    shifts = {
        index: last.shift + (last.atomic_shift_map or {}).get(index, 0) + changes.get(symbol, 0)
        for index, symbol in enumerate(model.elements)
    }
    instructions[last.name] = last.model_copy(update={"shift": 0.0, "atomic_shift_map": shifts})
    return Model(instructions, model.weights, dtype=model.dtype)


def other_zero(model: Model, first: Dataset, second: Dataset) -> dict[str, float] | None:
    """The energies per atom by which the zero of `second` lies above that of `first`.

    It is None if one zero fits both, or if one of them has no energies.
    """
    if np.isnan(first.energies).all() or np.isnan(second.energies).all():
        return None
    evaluator = Evaluator(model, 0)
    both = _Errors.of(evaluator, first), _Errors.of(evaluator, second)
    own = [x.per_element for x in both]
    # Fit one zero to what the two own zeros predict, with the same weight for both sets.
    elements = sorted(own[0].keys() | own[1].keys())
    rows, targets = [], []
    for errors, zero in zip(both, own, strict=True):
        summary = errors.dataset.summary
        shares = summary.counts / summary["atoms"][:, None] / np.sqrt(len(errors.values))
        rows.append(shares @ np.eye(len(elements))[[elements.index(x) for x in summary.elements]])
        targets.append(shares @ [zero[x] for x in summary.elements])
    matrix, target = np.vstack(rows), np.concatenate(targets)
    if not np.isfinite(target).all():
        return None
    misfit = np.linalg.norm(matrix @ np.linalg.lstsq(matrix, target, rcond=1e-10)[0] - target)
    if misfit * np.sqrt(2) < _OTHER_ZERO:  # a difference d leaves each set d / 2 off
        return None
    return {x: round(own[1][x] - own[0][x], 4) for x in elements if x in own[0] and x in own[1]}


def warn_about_other_zeros(model: Model, train: Dataset) -> None:
    """Warn about each file whose zero of energy seems to differ from that of the first."""
    first, *others = train.by_file()[:_MOST_FILES]
    for other in others:
        if zero := other_zero(model, first, other):
            name = other.as_read(0).source
            _log.warning(
                "%s seems to have another zero of energy than %s, judged by the starting model. If "
                "it comes from other DFT settings, put this under `data`: files: %s",
                *(name, first.as_read(0).source, json.dumps({name: {"energy_zero": zero}})),
            )


def _representatives(dataset: Dataset) -> Dataset:
    """A few structures with energies, spread evenly over the chemical systems in the data."""
    dataset = dataset.select(~np.isnan(dataset.energies))
    atoms, present = dataset.summary["atoms"], dataset.summary.counts > 0
    order = np.random.default_rng(0).permutation(len(dataset))
    # Structures of the preferred sizes come first.
    order = order[np.argsort(atoms.clip(*_PREFERRED_ATOMS)[order] != atoms[order], kind="stable")]
    # Then the chemical systems take turns: the first structure of each, the second, and so on.
    kinds = np.unique(np.packbits(present[order], axis=1), axis=0, return_inverse=True)[1].ravel()
    by_kind = np.argsort(kinds, kind="stable")
    turns = np.empty(len(order), int)
    turns[by_kind] = np.arange(len(order)) - np.searchsorted(kinds[by_kind], kinds[by_kind])
    order = order[np.argsort(turns, kind="stable")]
    of_each = (order[has[order]][:_PER_ELEMENT] for has in present.T)
    return dataset.select(np.unique(np.concatenate([order[:_STRUCTURES], *of_each])))
