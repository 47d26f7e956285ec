"""What `grace_uq build` and `grace_uq activeset` do: from a model and data to a file."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tensorpotential._support.atomic_write import (
    naming_file_in_errors,
    scratch_beside,
    write_atomically,
)
from tensorpotential.data.frame import ReadOptions
from tensorpotential.errors import DataError, OptionError
from tensorpotential.execution.loading import open_location, with_architecture
from tensorpotential.export import writing
from tensorpotential.foundation.cache import UQ_ARTIFACTS
from tensorpotential.grades.active_set import basis_functions, encode_active_set
from tensorpotential.grades.cluster_file import ClusterFile, encode_cluster_file
from tensorpotential.grades.npz import Archive
from tensorpotential.model import Model
from tensorpotential.model.formats.runtime_file import SUFFIX
from tensorpotential.model.locate import Location
from tensorpotential.training.input.reading import read_input
from tensorpotential.uq import reports
from tensorpotential.uq.cluster_model import Recipe, build_cluster_model
from tensorpotential.uq.maxvol import Search, build_active_set
from tensorpotential.uq.training_atoms import Sample, read_samples

_TRAINING_SET, _INPUT = Path("training_set.pkl.gz"), Path("../../input.yaml")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingData:
    files: Sequence[tuple[Path, float]]  # each with its weight
    options: ReadOptions
    keep: Callable[[Any], object] | None = None  # is asked about each Atoms
    share: float = 1.0

    @property
    def paths(self) -> list[Path]:
        return [path for path, _ in self.files]

    def or_those_of_the_fit(self) -> "TrainingData":
        if self.files:
            return self
        if _TRAINING_SET.exists():
            return replace(self, files=[(_TRAINING_SET, 1.0)])
        if _INPUT.is_file() and (data := read_input(_INPUT).data).filename:
            _log.info("Taking the training data that %s names", _INPUT)
            files = [(_INPUT.parent / Path(name).expanduser(), 1.0) for name in data.filename]
            flags = {key: x for key, x in asdict(self.options).items() if x}
            options = replace(data.read_options, **flags)
            return replace(self, files=files, options=options)
        raise DataError(
            f"there is no {_TRAINING_SET} here. Run this in a fit's seed/1, or give --train-data."
        )

    def samples(self, seed: int = 0) -> list[Sample]:
        return [
            sample
            for k, (path, weight) in enumerate(self.files)
            for sample in read_samples(path, self.options, weight, self.keep, self.share, seed + k)
        ]


def cluster_file_at(path: Path) -> Path:
    """The user may name its folder."""
    return _ending_in(".npz", path / UQ_ARTIFACTS if path.is_dir() or not path.suffix else path)


def _ending_in(ending: str, path: Path) -> Path:
    if path.suffix != ending:
        raise OptionError(
            f"{path} must end in {ending}, so that it replaces no other kind of file."
        )
    return path


def make_cluster_file(
    location: Location,
    data: TrainingData,
    recipe: Recipe,
    path: Path,
    export: Path | None,
    restart: bool,
    threads: int | None,
) -> None:
    model = with_architecture(open_location(location))
    if export:
        writing.spare_inputs([export], [*location.files, path])
        if export.suffix != SUFFIX:
            writing.require_room_for_saved_model(export)
    if path.exists() and not restart:
        _log.warning("%s exists, and is used as it is. --restart builds it anew.", path)
    else:
        data = data.or_those_of_the_fit()
        writing.spare_inputs([path], [*location.files, *filter(Path.exists, data.paths)])
        _write_clusters(model, data, recipe, path, threads)
    file = ClusterFile(path, Archive(path))
    file.grade_of(model)  # says so if it is another model's
    if export and export.suffix == SUFFIX:
        writing.export_runtime_file(model, export, grades=file)
    elif export:
        writing.export_saved_model(model, export, clusters=file)


def _write_clusters(
    model: Model, data: TrainingData, recipe: Recipe, path: Path, threads: int | None
) -> None:
    with scratch_beside(path) as scratch:
        samples = data.samples(recipe.seed)
        with naming_file_in_errors(path):
            arrays, inertias = build_cluster_model(model, samples, recipe, scratch, threads)
    files = {path: encode_cluster_file(model, arrays)}
    if len(set(recipe.n_clusters)) > 1:
        files[path.with_name(f"{path.stem}_elbow.txt")] = reports.elbow_text(inertias)
        files[path.with_name(f"{path.stem}_elbow.png")] = reports.elbow_plot(inertias)
    write_atomically(files)
    _log.info("Wrote %s", path)


def make_active_set(
    location: Location, data: TrainingData, search: Search, path: Path | None, threads: int | None
) -> None:
    model = with_architecture(open_location(location))
    basis_functions(model)  # says so, before the work, if it is no FS model
    beside = location.path if location.kind == "FS file" else Path("FS_model")
    path = _ending_in(".asi", path or beside.with_suffix(".asi"))
    writing.spare_inputs([path], [*location.files, *filter(Path.exists, data.paths)])
    with scratch_beside(path) as scratch:
        samples = data.samples()
        with naming_file_in_errors(path):
            inverses = build_active_set(model, samples, search, scratch, threads)
    write_atomically({path: encode_active_set(model, inverses)})
    _log.info("Wrote %s", path)
