"""Where a fit starts: a new model, a given one, or its own checkpoint."""

import logging
from dataclasses import dataclass
from pathlib import Path

from tensorpotential._support.atomic_write import note_inputs
from tensorpotential._support.progress import working
from tensorpotential.errors import InputError, MissingFileError, ModelError
from tensorpotential.execution.loading import load_model, reading
from tensorpotential.foundation import registry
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
from tensorpotential.training.input.settings import Input
from tensorpotential.training.output.folder import BEST, Folder

LATEST = "latest"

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
        if request.checkpoint:
            _log.warning("A restart reads %s, and not the checkpoint of -cn", own_checkpoint)
        yaml = own or request.potential or (potential.filename and Path(potential.filename))
        if yaml:
            return Origin(_load(yaml, own_checkpoint), is_restart=True)
        return Origin(None, own_checkpoint, is_restart=True)

    named = potential.checkpoint_name and Path(potential.checkpoint_name)
    checkpoint = request.checkpoint or named or None
    if potential.finetune_foundation_model and not request.potential:
        return Origin(_foundation_model(potential.finetune_foundation_model, request.checkpoint))
    if path := request.potential or (potential.filename and Path(potential.filename)):
        if checkpoint:
            return Origin(_load(path, checkpoint))
        if path.expanduser().is_dir() or named_model(path):
            return Origin(FitState(load_model(path)))
        _log.warning("No checkpoint is named for %s, so its weights start at random", path)
        note_inputs([path.expanduser()])
        instructions = read_model_yaml(path.expanduser()).instructions
        model = Model(instructions, dtype=instructions[0].origin_dtype, seed=settings.seed)
        return Origin(FitState(model))
    if not potential.preset and not potential.custom:
        raise InputError(NO_MODEL)
    return Origin(None, checkpoint and checkpoint_prefix(checkpoint.expanduser()))


def _load(yaml: Path, checkpoint: Path) -> FitState:
    with reading(yaml), working("Loading the model"):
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
