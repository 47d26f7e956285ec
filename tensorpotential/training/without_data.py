"""What gracemaker can do without reading any data."""

import logging

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.errors import InputError, MissingFileError
from tensorpotential.execution.loading import load_model
from tensorpotential.export import writing
from tensorpotential.model import Model
from tensorpotential.training.initial.architecture import NO_MODEL, DataFacts, new_instructions
from tensorpotential.training.initial.origin import Request, find_origin, restart_checkpoint
from tensorpotential.training.input.settings import Input
from tensorpotential.training.output.folder import Folder
from tensorpotential.training.weight_vector import WeightVector

_log = logging.getLogger(__name__)


def export_checkpoint(seed: int, request: Request, with_fs_file: bool, jit_compile: bool) -> None:
    """Unless one is named, the best checkpoint is taken, or else the latest."""
    folder, checkpoint = Folder.of(seed), request.checkpoint
    if checkpoint is None and not request.potential and not folder.suffixes:
        raise MissingFileError(
            f"{folder.checkpoint().parent} holds no checkpoint. Check the seed, or pass -cn."
        )
    if checkpoint is None and request.restart is not None:
        checkpoint = restart_checkpoint(folder, request.restart)
    model = load_model(request.potential or folder.model_yaml, checkpoint)
    for name in ("saved_model.yaml", "FS_model.yaml") if with_fs_file else ():
        writing.export_fs_file(model, folder.path / name)
    from tensorpotential.execution.tf import without_remarks

    with without_remarks():
        writing.export_saved_model(model, folder.path / "saved_model", None, jit_compile)


def require_model(settings: Input, request: Request) -> None:
    potential = settings.potential
    sources = potential.preset, potential.custom, potential.filename, request.potential
    if not any(sources) and not potential.finetune_foundation_model and request.restart is None:
        raise InputError(NO_MODEL)


def count_weights(settings: Input, request: Request) -> None:
    if state := find_origin(settings, request, None).state:
        model = state.model
    else:
        model = Model(new_instructions(settings, DataFacts(sorted(SYMBOLS[1:90]))), dtype="float32")
    count = len(WeightVector(model, settings.fit.trainable_variable_names))
    _log.info("Number of trainable parameters: %d, for %d elements", count, len(model.elements))
