"""`grace_uq build` and `grace_uq activeset`: from a model and its data to a file for grades.

This module finds the inputs and writes the outputs. The algorithms are in cluster_model.py and
maxvol.py.
"""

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
from tensorpotential.uq.cluster_model import ClusterOptions, build_cluster_model
from tensorpotential.uq.kmeans import elbow_plot, elbow_table
from tensorpotential.uq.maxvol import MaxVolOptions, build_active_set
from tensorpotential.uq.training_atoms import TrainingStructure, read_samples

# Where the training data are found, seen from the folder seed/N of a fit.
_TRAINING_SET, _INPUT = Path("training_set.pkl.gz"), Path("../../input.yaml")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingData:
    """The structures that a model was fitted to, and which of them to use."""

    files: Sequence[tuple[Path, float]]  # each with its weight
    options: ReadOptions
    keep: Callable[[Any], object] | None = None  # gets each Atoms, and says whether to use it
    share: float = 1.0  # the fraction of the structures that is used, drawn at random

    @property
    def paths(self) -> list[Path]:
        return [path for path, _ in self.files]

    def with_default_files(self) -> "TrainingData":
        """These data; or, if no files are named, those of the fit in the working folder."""
        if self.files:
            return self
        if _TRAINING_SET.exists():
            return replace(self, files=[(_TRAINING_SET, 1.0)])
        if _INPUT.is_file() and (data := read_input(_INPUT).data).filename:
            _log.info("Taking the training data that %s names", _INPUT)
            files = [(_INPUT.parent / Path(name).expanduser(), 1.0) for name in data.filename]
            flags = {key: x for key, x in asdict(self.options).items() if x}
            return replace(self, files=files, options=replace(data.read_options, **flags))
        raise DataError(
            f"there is no {_TRAINING_SET} here. Run this in a fit's seed/1, or give --train-data."
        )

    def samples(self, seed: int = 0) -> list[TrainingStructure]:
        """Read the structures. `seed` decides which are drawn if `share` is below 1."""
        return [
            sample
            for k, (path, weight) in enumerate(self.files)
            for sample in read_samples(path, self.options, weight, self.keep, self.share, seed + k)
        ]


def cluster_file_at(path: Path) -> Path:
    """The path of the cluster model to write. The user may have named only its folder."""
    return _ending_in(".npz", path / UQ_ARTIFACTS if path.is_dir() or not path.suffix else path)


def _ending_in(ending: str, path: Path) -> Path:
    if path.suffix != ending:
        raise OptionError(f"{path} must end in {ending}, or it might replace another kind of file.")
    return path


def make_cluster_file(
    location: Location,
    data: TrainingData,
    options: ClusterOptions,
    path: Path,
    export: Path | None,
    restart: bool,
    threads: int | None,
) -> None:
    """Write a cluster model to `path`, and then export the model with it to `export`.

    A file that exists is used as it is, unless `restart` is true.
    """
    model = with_architecture(open_location(location))
    if export:
        writing.refuse_to_overwrite_inputs([export], [*location.files, path])
        if export.suffix != SUFFIX:
            writing.require_room_for_saved_model(export)
    if path.exists() and not restart:
        _log.warning("%s exists, and is used as it is. --restart builds it anew.", path)
    else:
        data = data.with_default_files()
        writing.refuse_to_overwrite_inputs(
            [path], [*location.files, *filter(Path.exists, data.paths)]
        )
        _write_clusters(model, data, options, path, threads)
    file = ClusterFile(path, Archive(path))
    file.grade_of(model)  # refuses a file that belongs to another model
    if export and export.suffix == SUFFIX:
        writing.export_runtime_file(model, export, grades=file)
    elif export:
        writing.export_saved_model(model, export, clusters=file)


def _write_clusters(
    model: Model, data: TrainingData, options: ClusterOptions, path: Path, threads: int | None
) -> None:
    """Build the cluster model, and write it with the report on the number of clusters."""
    with scratch_beside(path) as scratch:
        samples = data.samples(options.seed)
        with naming_file_in_errors(path):
            arrays, inertias = build_cluster_model(model, samples, options, scratch, threads)
    files = {path: encode_cluster_file(model, arrays)}
    if len(set(options.n_clusters)) > 1:
        files[path.with_name(f"{path.stem}_elbow.txt")] = elbow_table(inertias).encode()
        files[path.with_name(f"{path.stem}_elbow.png")] = elbow_plot(inertias)
    write_atomically(files)
    _log.info("Wrote %s", path)


def make_active_set(
    location: Location,
    data: TrainingData,
    options: MaxVolOptions,
    path: Path | None,
    threads: int | None,
) -> None:
    """Write the active set of an FS model to `path`: by default beside its FS file, as .asi."""
    model = with_architecture(open_location(location))
    basis_functions(model)  # refuses any but an FS model, before the long work begins
    beside = location.path if location.kind == "FS file" else Path("FS_model")
    path = _ending_in(".asi", path or beside.with_suffix(".asi"))
    writing.refuse_to_overwrite_inputs([path], [*location.files, *filter(Path.exists, data.paths)])
    with scratch_beside(path) as scratch:
        samples = data.samples()
        with naming_file_in_errors(path):
            inverses = build_active_set(model, samples, options, scratch, threads)
    write_atomically({path: encode_active_set(model, inverses)})
    _log.info("Wrote %s", path)
