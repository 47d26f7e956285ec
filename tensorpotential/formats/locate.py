"""Finds a model's files from whatever path a user gives."""

import logging
import os
from pathlib import Path

from tensorpotential.errors import MissingFileError, ModelError
from tensorpotential.formats.checkpoint import read_model
from tensorpotential.model import Model

AnyPath = str | os.PathLike[str]

_PREFERRED_CHECKPOINTS = ("checkpoint.best_test_loss", "checkpoint")
_log = logging.getLogger(__name__)


def load_model(path: AnyPath, checkpoint: AnyPath | None = None) -> Model:
    """Read a model.yaml, or a folder that holds one, together with a checkpoint.

    Without `checkpoint`, the one beside model.yaml or in checkpoints/ is used: the best of a fit,
    else its latest.
    """
    try:
        yaml_path = _find_yaml(Path(path).expanduser())
        if checkpoint is None:
            prefix = _find_checkpoint(yaml_path.parent, yaml_path)
        else:
            prefix = _named_checkpoint(Path(checkpoint).expanduser())
        _log.info("Loading %s with the checkpoint %s", yaml_path, prefix)
        return read_model(yaml_path, prefix)
    except OSError as error:
        if isinstance(error, ModelError):
            raise
        raise ModelError(f"{error.filename or path} cannot be read: {error.strerror}.") from None


def _find_yaml(path: Path) -> Path:
    if path.is_file():
        if path.suffix == ".index" or path.suffix.startswith(".data-"):
            raise ModelError(
                f"{path} is a checkpoint. Pass its model.yaml, and this as checkpoint=."
            )
        return path
    if not path.is_dir():
        raise MissingFileError(f"{path} does not exist. Pass a model's folder or its model.yaml.")
    if (path / "model.yaml").is_file():
        return path / "model.yaml"
    if (path / "saved_model.pb").exists():
        raise ModelError(
            f"{path} is a SavedModel, which does not describe its architecture. Pass the folder "
            "with model.yaml and the checkpoints; for a fit that is the one above it."
        )
    below = sorted([*path.glob("*/model.yaml"), *path.glob("seed/*/model.yaml")])
    hint = f"Did you mean {below[0].parent}?" if below else "Pass the folder that does."
    raise MissingFileError(f"{path} holds no model.yaml. {hint}")


def _named_checkpoint(path: Path) -> Path:
    prefix = path.with_suffix("") if path.suffix == ".index" or ".data-" in path.suffix else path
    if Path(f"{prefix}.index").is_file():
        return prefix
    if path.is_dir():
        return _find_checkpoint(path)
    raise MissingFileError(f"{prefix}.index does not exist. Check the checkpoint's path.")


def _find_checkpoint(folder: Path, yaml_path: Path | None = None) -> Path:
    indices = [*folder.glob("*.index"), *folder.glob("checkpoints/*.index")]
    prefixes = [index.with_suffix("") for index in indices]
    if yaml_path and yaml_path.stem.startswith("model-"):
        # Converted models lie beside their source: model-X.yaml goes with checkpoint…-X.
        suffix = yaml_path.stem.removeprefix("model")
        prefixes = [p for p in prefixes if p.name.endswith(suffix)] or prefixes
    else:
        suffix = ""
    if not prefixes:
        raise MissingFileError(
            f"{folder} holds no checkpoint (a file *.index), nor does its checkpoints/ folder. "
            "Name one with checkpoint=."
        )
    for name in _PREFERRED_CHECKPOINTS:
        if named := [p for p in prefixes if p.name.removesuffix(suffix) == name]:
            prefixes = named
            break
    else:
        epochs = {p: p.name.removeprefix("checkpoint.epoch_") for p in prefixes}
        if numbered := {int(epoch): p for p, epoch in epochs.items() if epoch.isdecimal()}:
            return numbered[max(numbered)]
    if len(prefixes) > 1:
        names = ", ".join(sorted(str(p.relative_to(folder)) for p in prefixes))
        raise ModelError(f"{folder} holds several checkpoints: {names}. Name one with checkpoint=.")
    return prefixes[0]
