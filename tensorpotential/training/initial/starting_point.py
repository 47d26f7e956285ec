"""Decides what a fit starts from: a new model, a given model, or the fit's own checkpoint."""

import logging
from dataclasses import dataclass
from pathlib import Path

from tensorpotential._support.atomic_write import note_inputs
from tensorpotential._support.progress import working
from tensorpotential.errors import InputError, MissingFileError, ModelError
from tensorpotential.execution.loading import load_model, reading
from tensorpotential.foundation import registry
from tensorpotential.instructions.fit_record import FitRecord
from tensorpotential.instructions.model_yaml import read_model_yaml
from tensorpotential.model import Model
from tensorpotential.model.formats.checkpoint import read_model
from tensorpotential.model.formats.fit_checkpoint import FitState, read_fit_state
from tensorpotential.model.locate import (
    checkpoint_prefix,
    find_yaml,
    locate,
    locate_checkpoint_of,
    named_model,
)
from tensorpotential.training.initial.architecture import NO_MODEL
from tensorpotential.training.initial.fading import fading_model
from tensorpotential.training.input.settings import Input
from tensorpotential.training.output.folder import BEST, Folder

LATEST = "latest"  # in place of a suffix: whichever checkpoint was written last

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StartFlags:
    """The flags of gracemaker that say where a fit starts. They take precedence over input.yaml."""

    restart: str | None = None  # -r, -rl or -rs: a checkpoint's suffix, or LATEST
    potential: Path | None = None  # -p
    checkpoint: Path | None = None  # -cn
    reset_epoch_and_step: bool = False
    skip_rest_of_epoch: bool = False  # --no-intra-epoch-redo


@dataclass(frozen=True)
class StartingPoint:
    """What a fit starts from, as far as that is known before the data are read."""

    state: FitState | None  # None if the model has to be built once the data are read
    checkpoint: Path | None = None  # the weights for such a model; without it they are random
    is_restart: bool = False


def restart_checkpoint(folder: Folder, restart: str) -> Path | None:
    """The checkpoint in `folder` that a restart flag names.

    It is None if the fit ended before it wrote any checkpoint.
    """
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
    _log.warning("%s has no checkpoint yet, so the fit starts from its beginning", folder.path)
    return None


def find_starting_point(
    settings: Input, flags: StartFlags, own_checkpoint: Path | None
) -> StartingPoint:
    """Find out what the fit starts from, and load it if it is an existing model.

    `own_checkpoint` is the checkpoint to restart from, if this is a restart. Loading comes before
    the data are read, so that a wrong name is reported at once.
    """
    potential, folder = settings.potential, Folder.of(settings.seed)
    model_file = flags.potential or (potential.filename and Path(potential.filename))
    if own_checkpoint:
        own = folder.model_yaml if folder.model_yaml.is_file() else None
        if own and read_model_yaml(own).keyed_by_position:
            raise InputError(
                f"{own} is in the old list form. Convert it with `grace_utils update_model`, or "
                "start a new fit from it with -p and -cn."
            )
        if own and flags.potential:  # the fit may have reduced or shifted the model of -p
            _log.warning("A restart reads %s, and not the file of -p", own)
        if flags.checkpoint:
            _log.warning("A restart reads %s, and not the checkpoint of -cn", own_checkpoint)
        if yaml := own or model_file:
            return StartingPoint(_load(yaml, own_checkpoint), is_restart=True)
        return StartingPoint(None, own_checkpoint, is_restart=True)

    named = potential.checkpoint_name and Path(potential.checkpoint_name)
    checkpoint = flags.checkpoint or named or None
    if potential.finetune_foundation_model and not flags.potential:
        return StartingPoint(
            _foundation_model(potential.finetune_foundation_model, flags.checkpoint)
        )
    if path := model_file:
        if checkpoint:
            return StartingPoint(_load(path, checkpoint))
        if path.expanduser().is_dir() or named_model(path):
            return StartingPoint(FitState(load_model(path)))
        _log.warning("No checkpoint is named for %s, so its weights start at random", path)
        note_inputs([path.expanduser()])
        instructions = read_model_yaml(path.expanduser()).instructions
        dtype = instructions[0].origin_dtype or "float64"
        if potential.fade_at_cutoff:
            return StartingPoint(
                FitState(fading_model(instructions, FitRecord(), dtype, settings.seed))
            )
        return StartingPoint(FitState(Model(instructions, dtype=dtype, seed=settings.seed)))
    if not potential.preset and not potential.custom:
        raise InputError(NO_MODEL)
    return StartingPoint(None, checkpoint and checkpoint_prefix(checkpoint.expanduser()))


def _load(yaml: Path, checkpoint: Path) -> FitState:
    with reading(yaml), working("Loading the model"):
        location = locate(find_yaml(yaml.expanduser()), checkpoint)
        assert location.yaml and location.prefix
        _log.info("Loading %s with the checkpoint %s", location.yaml, location.prefix)
        return read_fit_state(read_model(location.yaml, location.prefix), location.prefix)


def _foundation_model(name: str, checkpoint: Path | None) -> FitState:
    """Load a published model, with its own weights or with those of `checkpoint`.

    Of a published checkpoint only the weights are taken, and not the counters or the optimizer's
    state.
    """
    try:
        entry = registry.lookup(name)
        location = locate_checkpoint_of(entry, checkpoint)
    except ModelError as error:
        raise type(error)(f"potential.finetune_foundation_model: {error}") from None
    _log.info("Fine-tuning %s. Model license: %s", entry.name, entry.terms)
    if checkpoint:
        return _load(location.path, checkpoint)
    return FitState(load_model(location.path, location.prefix))
