"""Opens whatever a user passes as a model: a path, a foundation model's name, or an object."""

import contextlib
import logging
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorpotential._support.atomic_write import note_inputs, write_atomically
from tensorpotential.errors import ModelError, OptionError, StructureError
from tensorpotential.execution.agreement import deviation
from tensorpotential.execution.predictor import Predictor, Source
from tensorpotential.foundation import registry
from tensorpotential.foundation.cache import cache_folder
from tensorpotential.instructions.model_yaml import ModelYaml, read_model_yaml
from tensorpotential.model import Model
from tensorpotential.model.formats import saved_model
from tensorpotential.model.formats.checkpoint import read_model, restore
from tensorpotential.model.formats.fs_reader import read_fs_file
from tensorpotential.model.formats.onnx_file import OnnxFile, read_onnx_file
from tensorpotential.model.formats.runtime_file import RuntimeFile, read_runtime_file
from tensorpotential.model.formats.saved_model import OpaqueSavedModel
from tensorpotential.model.locate import AnyPath, Location, locate

# How far a SavedModel's graph may differ from its model.yaml. Older graphs avoid a division by
# zero distance in another way, which changes results by up to 1e-7.
GRAPH_TOLERANCES = {"float64": 1e-6, "float32": 5e-5}

_log = logging.getLogger(__name__)


class ModelHolder:
    """An object whose model can change, such as a TPModel. A calculator follows the changes."""

    descriptor_sources: dict[str, str]  # for a descriptor, the instruction to take it from

    def snapshot(self) -> Model:
        """Return the current model. It is the same object until something changes."""
        raise NotImplementedError


@contextlib.contextmanager
def reading(path: AnyPath) -> Iterator[None]:
    """Turn an OSError within this block into a ModelError that names the file."""
    try:
        yield
    except OSError as error:
        if isinstance(error, ModelError):
            raise
        raise ModelError(f"{error.filename or path} cannot be read: {error.strerror}.") from None


def open_source(model: Any, checkpoint: AnyPath | None = None) -> Source:
    """Open a model in any form that a `Predictor` can run."""
    if isinstance(model, (str, os.PathLike)):
        with reading(model):
            return open_location(locate(model, checkpoint))
    if not isinstance(model, (Model, ModelHolder)):
        kind = type(model).__name__
        raise OptionError(f"the model must be a path, a Model or a TPModel, not a {kind}.")
    if checkpoint is not None:
        raise OptionError("a model in memory has its own weights. Leave out checkpoint=.")
    return model if isinstance(model, Model) else model.snapshot()


def open_location(location: Location, description: ModelYaml | None = None) -> Source:
    """Read the model that `locate` has found.

    `description` is the content of its model.yaml, if the caller has already read that.
    """
    note_inputs(location.files)
    if location.kind == "runtime file":
        return read_runtime_file(location.path)
    if location.kind == "ONNX file":
        return read_onnx_file(location.path)
    if location.kind == "FS file":
        return read_fs_file(location.path)
    if location.kind == "SavedModel":
        source = _open_saved_model(location.path, location.yaml)
        if isinstance(source, OpaqueSavedModel):
            saved_model.warn_if_misdescribed(source)
        return source
    assert location.prefix
    _log.info("Loading %s with the checkpoint %s", location.path, location.prefix)
    try:
        description = description or read_model_yaml(location.path)
        return restore(description, location.prefix, location.path)
    except ModelError as error:
        owner = registry.owner_of(location.prefix.parent)
        if owner and owner.checkpoint.can_be_replaced:
            cure = f"`grace_models update --force {shlex.quote(owner.name)}` downloads it again."
            raise type(error)(f"{error} {cure}") from None
        raise


def load_model(path: AnyPath, checkpoint: AnyPath | None = None) -> Model:
    """Load a model with its instructions and weights.

    Args:
        path: A model.yaml or its folder, an FS file, a SavedModel, or a foundation model's name.
        checkpoint: The checkpoint for a model.yaml. By default it is the one beside that file or
            in checkpoints/. Of a fit's checkpoints, the best is taken, or else the latest.
    """
    return with_architecture(open_source(path, checkpoint))


def with_architecture(source: Source) -> Model:
    """Return `source` if it is a `Model`. Otherwise raise an error that explains why not."""
    if isinstance(source, (RuntimeFile, OnnxFile)):
        raise ModelError(
            f"{source.path} is {source.kind}, which holds a compiled program and no "
            "instructions. Pass the model that it was exported from."
        )
    if isinstance(source, OpaqueSavedModel):
        raise ModelError(f"the architecture of {source.path} is unknown: {source.advice}")
    return source


def _open_saved_model(folder: Path, yaml: Path | None) -> Source:
    """Read a SavedModel as a `Model`, if its model.yaml is known to describe its graph.

    Our own exports have a hash that proves this. Any other is compared with its graph once, and the
    outcome is cached. Without a matching model.yaml, the result can only be run through TensorFlow.
    """
    opaque = saved_model.read_metadata(folder)
    if yaml is None:
        return opaque
    content = saved_model.content_hash(folder, yaml)
    if saved_model.is_sealed(folder, content):
        return read_model(yaml, folder / saved_model.VARIABLES)
    try:
        model = read_model(yaml, folder / saved_model.VARIABLES)
    except ModelError as error:
        return replace(opaque, why_opaque=f"{yaml} does not fit it ({error})")

    remembered = cache_folder() / ".verdicts" / content
    try:
        agrees = {b"agree": True, b"differ": False}[remembered.read_bytes()]
    except (OSError, KeyError):
        _log.warning("Checking once, with TensorFlow, that %s describes %s", yaml, folder)
        agrees = _agree(opaque, model)
        with contextlib.suppress(OSError):  # a read-only cache costs only time
            write_atomically({remembered: b"agree" if agrees else b"differ"})
    return model if agrees else replace(opaque, why_opaque=f"{yaml} gives other numbers")


def _agree(opaque: OpaqueSavedModel, model: Model) -> bool:
    """Whether a SavedModel's own graph gives the same results as `model`."""
    if opaque.elements != model.elements:
        return False
    try:
        found = deviation(Predictor(opaque, quiet=True), Predictor.for_checking(model))
    except StructureError:  # one of the two overflows
        return False
    return found <= GRAPH_TOLERANCES[model.dtype]
