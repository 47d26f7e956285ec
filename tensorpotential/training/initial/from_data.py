"""Adapts the starting model to the data: its elements, its scale and its zero of energy."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tensorpotential._support.chemistry import covalent_distance
from tensorpotential.errors import DataError, InputError, ModelError, OptionError
from tensorpotential.instructions.fit_record import Distances, FitRecord, InstructionDict
from tensorpotential.instructions.lowering import lower
from tensorpotential.instructions.model_yaml import ModelYaml
from tensorpotential.model import Model, editing
from tensorpotential.model.formats.checkpoint import restore
from tensorpotential.model.formats.fit_checkpoint import FitState, read_fit_state
from tensorpotential.training.evaluation import Evaluator
from tensorpotential.training.initial.architecture import DataFacts, new_instructions
from tensorpotential.training.initial.energy_zeros import (
    warn_about_other_zeros,
    with_aligned_energies,
    with_shifted_energies,
)
from tensorpotential.training.initial.fading import fading_instructions, fading_model
from tensorpotential.training.initial.first_binding import with_first_binding
from tensorpotential.training.initial.free_atoms import FreeAtom, find_free_atoms
from tensorpotential.training.initial.starting_point import StartingPoint
from tensorpotential.training.input.settings import Input
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.training.sets.loading import Sets, elements_in
from tensorpotential.training.sets.samples import Sampler

_SMALLEST_SCALE = 0.1  # eV/Å
_SHORTEST_BOND = 0.6  # of the sum of two covalent radii, as in Cr₂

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
                + " potential.add_elements adds elements to a model."
                * (source == "the model")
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
    settings: Input,
    origin: StartingPoint,
    elements: Sequence[str],
    sets: Sets,
    sampler: Sampler,
    bonds: int,
) -> FitState:
    """The model and the optimizer's state with which the fit starts.

    `bonds` is the total number of bonds in the training set.
    """
    potential, state, train = settings.potential, origin.state, sets["train"]
    if state is None:
        free = find_free_atoms(settings, sets, sampler) if potential.free_atom_energies else {}
        facts = _data_facts(settings, elements, train, bonds, free)
        instructions = new_instructions(settings, facts)
        record = FitRecord(free_atoms={symbol: atom.source for symbol, atom in free.items()})
        if origin.checkpoint is None:
            dtype = potential.param_dtype or "float32"
            if potential.fade_at_cutoff:
                model = fading_model(instructions, record, dtype, settings.seed)
            else:
                model = Model(
                    InstructionDict(instructions, record), dtype=dtype, seed=settings.seed
                )
            return FitState(with_first_binding(model, train, sampler) if free else model)
        _log.warning(
            "The model is built anew for %s. Its scale, shifts and avg_n_neigh match that "
            "checkpoint only if the data are the same. To be safe, give potential.filename",
            origin.checkpoint,
        )
        try:
            model = restore(ModelYaml(instructions, False, record), origin.checkpoint)
        except ModelError:  # the fit that wrote it may have had potential.fade_at_cutoff
            fading = fading_instructions(instructions, potential.param_dtype or "float32")
            model = restore(ModelYaml(fading, False, record), origin.checkpoint)
        return read_fit_state(model, origin.checkpoint)

    model = _reduced(state.model, elements)
    # The optimizer's moments no longer match the weights once elements have been removed.
    slots = state.slots if model is state.model else {}
    if not origin.is_restart:
        warn_about_other_zeros(model, train)
        if potential.shift:
            model = with_aligned_energies(model, train)
        if potential.free_atom_energies:
            model = _with_free_atoms(model, settings, sets, sampler)
    return replace(state, model=model, slots=slots)


def edited(settings: Input, origin: StartingPoint) -> StartingPoint:
    """The starting point with the changes to a loaded model that input.yaml asks for."""
    if origin.state is None or origin.is_restart:
        return origin
    potential, model, key = settings.potential, origin.state.model, ""
    try:
        if added := [x for x in potential.add_elements or () if x not in model.elements]:
            key = "add_elements"
            for symbol in added:
                like = editing.most_similar(symbol, model.elements)
                _log.info("Adding the element %s, which starts as a copy of %s", symbol, like)
            model = editing.with_new_elements(model, added)
        if potential.zbl_cutoff:
            key = "zbl_cutoff"
            model = editing.with_core_repulsion(model, potential.zbl_cutoff)
        if potential.reduce_lora:
            model = editing.with_lora_merged(model)
        if potential.lora:
            key = "lora"
            model = editing.with_lora(model, potential.lora, settings.seed)
    except (ModelError, OptionError) as error:
        raise InputError(f"potential.{key}: {error}") from None
    if model is origin.state.model:
        return origin
    return replace(origin, state=replace(origin.state, model=model, slots={}))


def _with_free_atoms(model: Model, settings: Input, sets: Sets, sampler: Sampler) -> Model:
    """A loaded model with the true energies of its free atoms, and estimates for those it lacks."""
    own, sources = Evaluator(model, 0).free_atom_energies(model.elements), model.record.free_atoms
    free = find_free_atoms(
        settings, sets, sampler, {x: FreeAtom(own[x], sources[x]) for x in sources}
    )
    model = with_shifted_energies(model, {x: atom.energy - own[x] for x, atom in free.items()})
    sources = {symbol: atom.source for symbol, atom in free.items()}
    return model.with_record(replace(model.record, free_atoms=sources))


def _data_facts(
    settings: Input,
    elements: Sequence[str],
    train: Dataset,
    bonds: int,
    free: Mapping[str, FreeAtom],
) -> DataFacts:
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
    if free:
        shifts = {k: free[x].energy if x in free else 0.0 for k, x in enumerate(elements)}
    elif potential.shift:
        fitted = train.energy_per_element()
        _log.info("Energy per atom of each element, which the model adds: %s", fitted)
        shifts = {index: fitted.get(symbol, 0.0) for index, symbol in enumerate(elements)}
    return DataFacts(elements, neighbors, scale, shifts)


def with_distances(model: Model, seen: Distances, is_trained: bool) -> Model:
    """The model with the shortest distances of the training data added to its record.

    `is_trained` says whether it has been fitted before. If that fit left no record, the pairs that
    the new data lack are taken to be known down to the shortest bonds that exist.
    """
    distances = dict(model.shortest_distances or {})
    for pair, x in seen.items():  # rounded, to be the same when model.yaml is read again
        distances[pair] = min(round(x, 3), distances.get(pair, np.inf))
    if is_trained and model.shortest_distances is None:
        for pair in itertools.combinations_with_replacement(sorted(model.elements), 2):
            distances.setdefault(pair, round(_SHORTEST_BOND * covalent_distance(*pair), 2))
    return model.with_record(replace(model.record, shortest_distances=distances))
