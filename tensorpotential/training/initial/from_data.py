"""Adapts the starting model to the data: its elements, its scale and its zero of energy."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorpotential.errors import DataError, InputError
from tensorpotential.instructions.builtin.readouts import ConstantScaleShiftTarget
from tensorpotential.instructions.instruction import InstructionManager
from tensorpotential.instructions.lowering import ENERGY_TARGET, lower
from tensorpotential.instructions.model_yaml import ModelYaml
from tensorpotential.instructions.shortest_distances import InstructionDict
from tensorpotential.model import Model
from tensorpotential.model.formats.checkpoint import restore
from tensorpotential.model.formats.fit_checkpoint import FitState, read_fit_state
from tensorpotential.training.evaluation import Evaluator
from tensorpotential.training.initial.architecture import DataFacts, new_instructions
from tensorpotential.training.initial.starting_point import StartingPoint
from tensorpotential.training.input.settings import Input
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.training.sets.loading import Sets, elements_in
from tensorpotential.training.sets.samples import Sampler

_SMALLEST_SCALE = 0.1  # eV/Å
# The structures on which a loaded model's zero of energy is compared with that of the data:
_STRUCTURES, _PER_ELEMENT = 50, 4  # how many, and the fewest that contain each element
_PREFERRED_ATOMS = 10, 100  # the range of their sizes

_log = logging.getLogger(__name__)


def elements_of_fit(settings: Input, origin: StartingPoint, sets: Sets) -> tuple[str, ...]:
    """The elements of the model to be fitted, in order. Data with any other element are refused."""
    present = elements_in(sets)
    potential, source = settings.potential, "potential.elements"
    elements = potential.elements or tuple(present)
    if origin.state:
        known = origin.state.model.elements
        if potential.reduce_elements and not origin.is_restart:
            if not potential.elements:
                elements, source = tuple(e for e in present if e in known), "the model"
        elif potential.elements and set(elements) != set(known):
            raise InputError(
                f"potential.elements lists {', '.join(elements)}, and the model has "
                f"{', '.join(known)}. Remove the key, or set potential.reduce_elements."
            )
        else:
            elements, source = known, "the model"
    for dataset in sets.values():
        _require_elements(dataset, elements, source)
    if unseen := set(present) - set(sets["train"].summary.elements):
        _log.warning("No training structure has %s, but others do", ", ".join(sorted(unseen)))
    return elements


def _require_elements(dataset: Dataset, elements: Sequence[str], source: str) -> None:
    """Refuse data with an element that is not among `elements`, which come from `source`."""
    for column, symbol in enumerate(dataset.summary.elements):
        if symbol not in elements:
            having = np.flatnonzero(dataset.summary.counts[:, column])
            raise DataError(
                f"{dataset.as_read(having[0]).place} has {symbol}, which {source} lacks. Give a "
                f"model with {symbol}, or remove the {len(having)} structures that contain it."
            )


def sampler_of_fit(settings: Input, origin: StartingPoint, elements: Sequence[str]) -> Sampler:
    """The sampler for the model to be fitted.

    It is needed before a new model can be built, since that model's settings depend on the bonds.
    """
    if origin.state:
        return Sampler.of(_reduced(origin.state.model, elements))
    instructions = new_instructions(settings, DataFacts(elements))
    return Sampler(elements, lower(instructions, "float64").program.cutoffs)


def _reduced(model: Model, elements: Sequence[str]) -> Model:
    return model if model.elements == tuple(elements) else model.reduce_elements(elements)


def starting_state(
    settings: Input, origin: StartingPoint, elements: Sequence[str], train: Dataset, bonds: int
) -> FitState:
    """The model and the optimizer's state with which the fit starts.

    `bonds` is the total number of bonds in the training set.
    """
    potential, state = settings.potential, origin.state
    if state is None:
        instructions = new_instructions(settings, _data_facts(settings, elements, train, bonds))
        if origin.checkpoint is None:
            dtype = potential.param_dtype or "float32"
            return FitState(Model(instructions, dtype=dtype, seed=settings.seed))
        _log.warning(
            "The model is built anew for %s. Its scale, shifts and avg_n_neigh match that "
            "checkpoint only if the data are the same. To be safe, give potential.filename",
            origin.checkpoint,
        )
        model = restore(ModelYaml(instructions, False), origin.checkpoint)
        return read_fit_state(model, origin.checkpoint)

    model = _reduced(state.model, elements)
    # The optimizer's moments no longer match the weights once elements have been removed.
    slots = state.slots if model is state.model else {}
    if potential.shift and not origin.is_restart:
        model = _with_aligned_energies(model, train)
    return replace(state, model=model, slots=slots)


def _data_facts(settings: Input, elements: Sequence[str], train: Dataset, bonds: int) -> DataFacts:
    """Measure the scale, the shifts and the mean number of neighbours for a new model."""
    potential, summary = settings.potential, train.summary
    scale = float(potential.scale or 1)
    if potential.scale is True:
        atoms = summary["atoms_with_forces"].sum()
        rms = np.sqrt(np.nansum(summary["force_squares"]) / (3 * atoms)) if atoms else 1.0
        scale = max(float(rms), _SMALLEST_SCALE)
        _log.info("Data (auto) scale: %s", scale)
    neighbors = potential.avg_n_neigh or bonds / train.atom_count
    _log.info(
        "Average number of neighbors (%s): %s",
        "given" if potential.avg_n_neigh else "computed",
        neighbors,
    )
    shifts = None
    if potential.shift:
        fitted = train.energy_per_element()
        _log.info("Energy per atom of each element, which the model adds: %s", fitted)
        shifts = {index: fitted.get(symbol, 0.0) for index, symbol in enumerate(elements)}
    return DataFacts(elements, neighbors, scale, shifts)


def _with_aligned_energies(model: Model, train: Dataset) -> Model:
    """Shift a trained model's energy of each element, so that it matches the new data.

    Data from another DFT code or functional have another zero of energy. The shifts are a
    least-squares fit to the model's errors on a few structures.
    """
    if np.isnan(train.energies).all():
        raise DataError("potential.shift needs energies, and the data have none. Remove the key.")
    chosen = _representatives(train)
    evaluator = Evaluator(model, chosen.atom_count)
    predicted = evaluator.outputs(list(chosen))[0]
    changes = chosen.energy_per_element(chosen.energies - predicted)
    _log.info("Shifting the model's energies per atom by %s", changes)

    instructions = InstructionDict(model.instructions, model.shortest_distances)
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
