"""Chooses the settings of `gracemaker --data FILE -p MODEL`, which fine-tunes a model."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorpotential.data.io.extxyz import write_extxyz
from tensorpotential.execution.loading import load_model
from tensorpotential.instructions import FSOut2ScalarTarget
from tensorpotential.model import Model
from tensorpotential.model.editing import core_repulsion_of, with_new_elements
from tensorpotential.model.locate import locate, named_model
from tensorpotential.training.initial.energy_zeros import other_zero
from tensorpotential.training.input.settings import Data
from tensorpotential.training.replay import replay_frames
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.training.sets.loading import read_dataset

_MOST_ELEMENTS = 10  # a model with more keeps only those of the data
_REPLAY_WEIGHT = 0.3
_REPLAYED = 100, 2000  # the range of the number of model-labelled structures

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tuning:
    """The arguments of gracemaker that ask for fine-tuning."""

    model: Path
    checkpoint: Path | None = None
    replay: Sequence[str] | None = None  # files of old data; if empty, structures are made
    goes_on: bool = False  # whether the data are the model's own, with some more of the same kind

    def load(self) -> tuple[Model, dict[str, str]]:
        """The starting model, and the keys of the section `potential` that name it."""
        model, keys = load_model(self.model, self.checkpoint), {"filename": str(self.model)}
        if self.checkpoint or not (named_model(self.model) or self.model.expanduser().is_dir()):
            location = locate(self.model, self.checkpoint)
            if location.yaml and location.prefix:
                keys = {"filename": str(location.yaml), "checkpoint_name": str(location.prefix)}
        return model, keys


def kept_part(model: Model, elements: Sequence[str]) -> Model:
    """The model that is tuned. One of many elements is reduced, since a step would be slow."""
    kept = [symbol for symbol in model.elements if symbol in elements]
    return model.reduce_elements(kept) if kept and len(model.elements) > _MOST_ELEMENTS else model


def replayed_files(
    tuning: Tuning, model: Model, train: Dataset, data: Data, folder: Path
) -> dict[str, dict[str, Any]]:
    """The entries of `data.files` for the old data. Model-labelled ones are written to `folder`."""
    names = list(tuning.replay or ())
    if tuning.replay is not None and not names:
        paths = (folder / f"replay{k or ''}.extxyz" for k in itertools.count())
        path = next(x for x in paths if not x.exists())
        count = min(max(len(train), _REPLAYED[0]), _REPLAYED[1])
        write_extxyz(replay_frames(kept_part(model, train.summary.elements), count, 1), path)
        _log.info("Wrote %s, whose labels come from the starting model", path)
        names = [str(path)]
    files: dict[str, dict[str, Any]] = {}
    for name in names:
        old = read_dataset([Path(name).expanduser()], data)
        elements = sorted({*old.summary.elements, *train.summary.elements} - set(model.elements))
        zero = other_zero(with_new_elements(model, elements) if elements else model, train, old)
        _log.info("The zero of energy of %s is taken as %s", name, zero or "that of the new data")
        files[name] = {"weight": _REPLAY_WEIGHT} | ({"energy_zero": zero} if zero else {})
    return files


def potential_section(
    model: Model, train: Dataset, core_radii: Mapping[tuple[str, str], float], has_energies: bool
) -> dict[str, Any]:
    """The keys that adapt the model to the data. `core_radii` lie below the data's distances."""
    present = train.summary.elements
    section: dict[str, Any] = {"shift": "auto"} if has_energies else {}
    if kept_part(model, present) is not model:
        _log.info("Of the model's %d elements, only those of the data stay", len(model.elements))
        section["reduce_elements"] = True
    if added := [symbol for symbol in present if symbol not in model.elements]:
        section["add_elements"] = added
    if has_energies and model.record.free_atoms:
        section["free_atom_energies"] = "auto"
    # Repulsion must stay below the distances that the model has learnt, so we must know them.
    known, has_core = model.shortest_distances, core_repulsion_of(model).any()
    if any(isinstance(x, FSOut2ScalarTarget) for x in model.instructions.values()):
        return section  # an FS file cannot hold core repulsion
    cutoffs = {
        "".join(pair): min(radius, round((known or {}).get(pair, radius) - 0.005, 2))
        for pair, radius in core_radii.items()
        if set(pair) & set(added) or (known is not None and not has_core)
    }
    return section | ({"zbl_cutoff": cutoffs} if cutoffs else {})
