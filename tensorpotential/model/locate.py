"""Finds a model's files from whatever path or name a user gives."""

import glob
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tensorpotential.errors import MissingFileError, ModelError, OptionError
from tensorpotential.foundation import fetching, registry
from tensorpotential.foundation.registry import Entry
from tensorpotential.model.formats.fs_reader import is_fs_file
from tensorpotential.model.formats.onnx_file import is_onnx_file
from tensorpotential.model.formats.runtime_file import is_runtime_file
from tensorpotential.model.formats.saved_model import GRAPH, VARIABLES, is_saved_model

AnyPath = str | os.PathLike[str]
Kind = Literal["checkpoint", "SavedModel", "FS file", "runtime file", "ONNX file"]

_PREFERRED_CHECKPOINTS = ("checkpoint.best_test_loss", "checkpoint")
_NAME_ONE = "Name one with checkpoint=, or with -c in grace_utils."


@dataclass(frozen=True)
class Location:
    """The files of a model. `path` is its model.yaml, its SavedModel's folder, or its one file."""

    kind: Kind
    path: Path
    yaml: Path | None = (
        None  # for a SavedModel, a model.yaml nearby that may or may not describe it
    )
    prefix: Path | None = None  # of the checkpoint: its index is <prefix>.index

    @property
    def files(self) -> list[Path]:
        """The model's files, which a command must not overwrite with its output."""
        found = [path for path in (self.path, self.yaml) if path]
        if self.prefix:
            shards = self.prefix.parent.glob(f"{glob.escape(self.prefix.name)}.data-*")
            found += [Path(f"{self.prefix}.index"), *sorted(shards)]
        if self.kind == "SavedModel":
            found += [self.path / GRAPH, *sorted(self.path.glob("metadata.*"))]
        return found

    def absolute(self) -> "Location":
        """The same location with absolute paths, which survive a change of directory."""
        yaml, prefix = (path and path.absolute() for path in (self.yaml, self.prefix))
        return Location(self.kind, self.path.absolute(), yaml, prefix)


def named_model(given: AnyPath) -> Entry | None:
    """The foundation model of this name, unless there is such a path."""
    return None if os.path.lexists(given) else registry.find(os.fspath(given))


def locate(given: AnyPath, checkpoint: AnyPath | None = None) -> Location:
    """Find the files of a model that is given by a path, or by the name of a foundation model."""
    if entry := named_model(given):
        return locate_named(entry, checkpoint)
    return _locate_path(Path(given).expanduser(), checkpoint)


def locate_named(entry: Entry, checkpoint: AnyPath | None = None) -> Location:
    """Find the files of a foundation model, and download them if necessary."""
    if checkpoint is None and (best := fetching.provide_best(entry)).payload == "model":
        return _locate_path(best.folder, None)
    return locate_checkpoint_of(entry, checkpoint)


def locate_checkpoint_of(entry: Entry, checkpoint: AnyPath | None = None) -> Location:
    """Like `locate_named`, but always give model.yaml with a checkpoint, and never a SavedModel."""
    folder = fetching.provide(entry, entry.checkpoint)
    if checkpoint is None and (folder / "checkpoint.index").is_file():
        checkpoint = folder / "checkpoint.index"  # the published one, not one that a user added
    return _locate_path(folder, checkpoint)


def _kind_of_file(path: Path) -> Kind | None:
    """The format of a file that holds a whole model, or None for any other path."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise ModelError(f"{path} is a pipe or a device. Save the model to a file, and pass that.")
    if is_onnx_file(path):
        return "ONNX file"
    if is_runtime_file(path):
        return "runtime file"
    return "FS file" if is_fs_file(path) else None


def _locate_path(path: Path, checkpoint: AnyPath | None) -> Location:
    if path.name == GRAPH:
        path = path.parent
    if kind := _kind_of_file(path):
        if checkpoint is not None:
            raise OptionError(f"{path} has its own weights. Leave out the checkpoint.")
        return Location(kind, path)
    if checkpoint is None and is_saved_model(path):
        owner = registry.owner_of(path)
        folders = [path, *([owner.checkpoint.folder] if owner else []), path.resolve().parent]
        nearby = (folder / "model.yaml" for folder in folders)
        return _saved_model(path, next(filter(Path.is_file, nearby), None))

    yaml = _yaml_at(path)
    folder = yaml.parent if checkpoint is None else Path(checkpoint).expanduser()
    if checkpoint is not None and not _is_folder_of_checkpoints(folder):
        return Location("checkpoint", yaml, yaml, checkpoint_prefix(folder))
    if prefix := _find_checkpoint(folder, yaml):
        return Location("checkpoint", yaml, yaml, prefix)
    exports = [folder] if is_saved_model(folder) else [p.parent for p in folder.glob(f"*/{GRAPH}")]
    if len(exports) == 1:
        return _saved_model(exports[0], yaml)
    hint = f" Or pass one of its SavedModels, such as {min(exports)}." if exports else ""
    raise MissingFileError(
        f"{folder} holds no checkpoint (a file *.index), nor does its checkpoints/ folder. "
        f"{_NAME_ONE}{hint}"
    )


def _saved_model(folder: Path, yaml: Path | None) -> Location:
    return Location("SavedModel", folder, yaml, folder / VARIABLES)


def _is_folder_of_checkpoints(path: Path) -> bool:
    return path.is_dir() and not Path(f"{path}.index").is_file()


def find_yaml(path: Path) -> Path:
    """Find the model.yaml of a file, a folder or a foundation model. No checkpoint is needed."""
    entry = named_model(path)
    return _yaml_at(fetching.provide(entry, entry.checkpoint) if entry else path)


def find_yaml_unless_export(given: AnyPath) -> Path | None:
    """Like `find_yaml`, but give None for an export that holds its own weights."""
    path = Path(given).expanduser()
    is_export = path.name == GRAPH or is_saved_model(path) or _kind_of_file(path)
    return None if is_export else find_yaml(path)


def _yaml_at(path: Path) -> Path:
    if path.is_file():
        if path.suffix == ".index" or path.suffix.startswith(".data-"):
            raise ModelError(
                f"{path} is a checkpoint. Pass its model.yaml, and this as checkpoint=."
            )
        return path
    if not path.is_dir():
        raise MissingFileError(
            f"{path} does not exist. Pass a model's folder, its model.yaml, or a name of "
            f"`grace_models list`.{registry.hint_for(str(path))}"
        )
    if (path / "model.yaml").is_file():
        return path / "model.yaml"
    # Hidden folders are left out: they are the unfinished outputs of killed jobs.
    patterns = ("[!.]*/model.yaml", "seed/[!.]*/model.yaml", f"[!.]*/{GRAPH}")
    below = [found for pattern in patterns for found in sorted(path.glob(pattern))]
    hint = f"Did you mean {below[0].parent}?" if below else "Pass the folder that does."
    if registry.find(str(path)):
        hint += " It hides the foundation model of that name: rename it, or use grace_fm."
    raise MissingFileError(f"{path} holds no model.yaml. {hint}")


def checkpoint_prefix(path: Path) -> Path:
    """The prefix of an existing checkpoint, from the prefix itself or from one of its files."""
    prefix = path.with_suffix("") if path.suffix == ".index" or ".data-" in path.suffix else path
    if not Path(f"{prefix}.index").is_file():
        raise MissingFileError(f"{prefix}.index does not exist. Check the checkpoint's path.")
    return prefix


def _find_checkpoint(folder: Path, yaml: Path) -> Path | None:
    """Choose among the checkpoints of a folder: a fit's best, or its latest, or the only one."""
    indices = [*folder.glob("*.index"), *folder.glob("checkpoints/*.index")]
    # macOS leaves a file named ._* beside each file that it copies.
    prefixes = [index.with_suffix("") for index in indices if not index.name.startswith("._")]
    # Converted models lie beside their source: model-X.yaml goes with checkpoint…-X.
    endings = [yaml.stem[k:] for k, letter in enumerate(yaml.stem) if letter == "-"]
    suffix = next((s for s in endings if any(p.name.endswith(s) for p in prefixes)), "")
    prefixes = [p for p in prefixes if p.name.endswith(suffix)]
    for name in _PREFERRED_CHECKPOINTS:
        if named := [p for p in prefixes if p.name.removesuffix(suffix) == name]:
            prefixes = named
            break
    else:
        epochs = {p: p.name.removeprefix("checkpoint.epoch_") for p in prefixes}
        if numbered := {int(epoch): p for p, epoch in epochs.items() if epoch.isdecimal()}:
            return numbered[max(numbered)]
    prefixes = [p for p in prefixes if not any(str(p).startswith(f"{q}-") for q in prefixes)]
    if len(prefixes) > 1:
        names = ", ".join(sorted(str(p.relative_to(folder)) for p in prefixes))
        raise ModelError(f"{folder} holds several checkpoints: {names}. {_NAME_ONE}")
    return prefixes[0] if prefixes else None
