"""Where a fit starts: a new model, a given one, or its own checkpoint."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tensorpotential.backends.sources import load_model, reading
from tensorpotential.errors import DataError, InputError, MissingFileError, ModelError
from tensorpotential.formats.checkpoint import read_model, restore
from tensorpotential.formats.fit_checkpoint import FitState, read_fit_state
from tensorpotential.formats.locate import (
    checkpoint_prefix,
    find_yaml,
    locate,
    locate_checkpoint_of,
    named_model,
)
from tensorpotential.foundation import registry
from tensorpotential.instructions.codec import ModelYaml, read_model_yaml
from tensorpotential.instructions.lowering import lower
from tensorpotential.model import Model
from tensorpotential.training.architecture import NO_MODEL, DataFacts, new_instructions
from tensorpotential.training.dataset import Dataset
from tensorpotential.training.energy_zero import with_aligned_energies
from tensorpotential.training.folder import BEST, Folder
from tensorpotential.training.samples import Sampler
from tensorpotential.training.sets import Sets
from tensorpotential.training.settings import Input

LATEST = "latest"
_SMALLEST_SCALE = 0.1

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """What the command line says."""

    restart: str | None = None  # a checkpoint's suffix, or LATEST
    potential: Path | None = None
    checkpoint: Path | None = None
    reset_epoch_and_step: bool = False
    skip_rest_of_epoch: bool = False


@dataclass(frozen=True)
class Origin:
    state: FitState | None  # None for a model that is made from the data
    checkpoint: Path | None = None  # the weights of such a model
    is_restart: bool = False


def restart_checkpoint(folder: Folder, restart: str) -> Path | None:
    """There is none if the fit was ended before it wrote one."""
    if restart != LATEST and folder.has_checkpoint(restart):
        return folder.checkpoint(restart)
    if restart in (LATEST, BEST) and (latest := folder.latest_checkpoint):
        if restart == BEST:
            _log.warning("There is no best checkpoint, so the latest is taken")
        return latest
    if folder.suffixes:
        missing = folder.checkpoint("" if restart == LATEST else restart)
        raise MissingFileError(
            f"{missing}.index does not exist. Pass -rl for the latest checkpoint, or -rs with one "
            f"of {', '.join(map(repr, folder.suffixes))}."
        )
    if not folder.path.is_dir():
        raise MissingFileError(
            f"{folder.path} does not exist, so there is no checkpoint to restart from. Check the "
            "seed and the working folder, or start the fit without the restart flag."
        )
    _log.warning("%s has no checkpoint yet, so the fit starts from its beginning", folder.path)
    return None


def find_origin(settings: Input, request: Request, own_checkpoint: Path | None) -> Origin:
    """Loads what can be loaded before the data are."""
    potential, folder = settings.potential, Folder.of(settings.seed)
    if own_checkpoint:
        own = folder.model_yaml if folder.model_yaml.is_file() else None
        if own and read_model_yaml(own).keyed_by_position:
            raise InputError(
                f"{own} is in the old list form. Convert it with `grace_utils update_model`, or "
                "start a new fit from it with -p and -cn."
            )
        if own and request.potential:  # the fit may have reduced or shifted that one
            _log.warning("A restart reads %s, and not the file of -p", own)
        yaml = own or request.potential or (potential.filename and Path(potential.filename))
        if yaml:
            return Origin(_load(yaml, own_checkpoint), is_restart=True)
        return Origin(None, own_checkpoint, is_restart=True)

    named = potential.checkpoint_name and Path(potential.checkpoint_name)
    checkpoint = request.checkpoint or named or None
    if potential.finetune_foundation_model and not request.potential:
        if named:
            _log.warning("potential.checkpoint_name has no effect with a foundation model")
        return Origin(_foundation_model(potential.finetune_foundation_model, request.checkpoint))
    if path := request.potential or (potential.filename and Path(potential.filename)):
        if checkpoint:
            return Origin(_load(path, checkpoint))
        if path.expanduser().is_dir() or named_model(path):
            return Origin(FitState(load_model(path)))
        _log.warning("No checkpoint is named for %s, so its weights start at random", path)
        instructions = read_model_yaml(path.expanduser()).instructions
        model = Model(instructions, dtype=instructions[0].origin_dtype, seed=settings.seed)
        return Origin(FitState(model))
    if not potential.preset and not potential.custom:
        raise InputError(NO_MODEL)
    return Origin(None, checkpoint and checkpoint_prefix(checkpoint.expanduser()))


def _load(yaml: Path, checkpoint: Path) -> FitState:
    with reading(yaml):
        location = locate(find_yaml(yaml.expanduser()), checkpoint)
        assert location.yaml and location.prefix
        _log.info("Loading %s with the checkpoint %s", location.yaml, location.prefix)
        return read_fit_state(read_model(location.yaml, location.prefix), location.prefix)


def _foundation_model(name: str, checkpoint: Path | None) -> FitState:
    """Its own checkpoint gives the weights alone, and not the state of the fit that made them."""
    try:
        entry = registry.lookup(name)
        location = locate_checkpoint_of(entry, checkpoint)
    except ModelError as error:
        raise type(error)(f"potential.finetune_foundation_model: {error}") from None
    _log.info("Fine-tuning %s. Model license: %s", entry.name, entry.terms)
    if checkpoint:
        return _load(location.path, checkpoint)
    return FitState(load_model(location.path, location.prefix))


def elements_of_fit(settings: Input, origin: Origin, sets: Sets) -> tuple[str, ...]:
    present = sorted({symbol for dataset in sets.values() for symbol in dataset.census.elements})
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
    if unseen := set(present) - set(sets["train"].census.elements):
        _log.warning("No training structure has %s, but others do", ", ".join(sorted(unseen)))
    return elements


def _require_elements(dataset: Dataset, elements: Sequence[str], source: str) -> None:
    for column, symbol in enumerate(dataset.census.elements):
        if symbol not in elements:
            having = np.flatnonzero(dataset.census.counts[:, column])
            raise DataError(
                f"{dataset.as_read(having[0]).place} has {symbol}, which {source} lacks. Give a "
                f"model with {symbol}, or remove the {len(having)} structures that contain it."
            )


def sampler_of_fit(settings: Input, origin: Origin, elements: Sequence[str]) -> Sampler:
    if origin.state:
        return Sampler.of(_reduced(origin.state.model, elements))
    instructions = new_instructions(settings, DataFacts(elements))
    return Sampler(elements, lower(instructions, "float64").program.cutoffs)


def _reduced(model: Model, elements: Sequence[str]) -> Model:
    return model if model.elements == tuple(elements) else model.reduce_elements(elements)


def starting_state(
    settings: Input, origin: Origin, elements: Sequence[str], train: Dataset, bonds: int
) -> FitState:
    potential, state = settings.potential, origin.state
    if state is None:
        instructions = new_instructions(settings, _facts(settings, elements, train, bonds))
        if origin.checkpoint is None:
            dtype = potential.param_dtype or "float32"
            return FitState(Model(instructions, dtype=dtype, seed=settings.seed))
        _log.warning(
            "The model is built anew for %s. Its scale, shifts and avg_n_neigh are those of the "
            "checkpoint's fit only if the data are; potential.filename avoids that",
            origin.checkpoint,
        )
        model = restore(ModelYaml(instructions, False), origin.checkpoint)
        return read_fit_state(model, origin.checkpoint)

    model = _reduced(state.model, elements)
    if potential.param_dtype not in (None, model.dtype):
        _log.warning("The model stays in %s. `grace_utils cast_model_param` casts it", model.dtype)
    if settings.cutoff_dict and not origin.is_restart:
        _log.warning("cutoff_dict has no effect on a loaded model, which has its own cutoffs")
    if settings.cutoff not in ("n/a", round(model.cutoff, 5)) and not settings.cutoff_dict:
        _log.warning("The cutoff is the model's, %g Å, and not %s Å", model.cutoff, settings.cutoff)
    slots = state.slots if model is state.model else {}
    if potential.shift and not origin.is_restart:
        model = with_aligned_energies(model, train)
    return replace(state, model=model, slots=slots)


def _facts(settings: Input, elements: Sequence[str], train: Dataset, bonds: int) -> DataFacts:
    potential, census = settings.potential, train.census
    scale = float(potential.scale or 1)
    if potential.scale is True:
        atoms = census["atoms"][~np.isnan(census["force_squares"])].sum()
        rms = np.sqrt(np.nansum(census["force_squares"]) / (3 * atoms)) if atoms else 1.0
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
