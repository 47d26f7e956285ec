"""The subcommands of grace_uq that build and describe the data of a grade."""

import logging
import math
from argparse import Namespace
from collections.abc import Callable
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

from tensorpotential import conversions
from tensorpotential.atomic_write import scratch_beside, write_atomically
from tensorpotential.backends.sources import open_location, with_architecture
from tensorpotential.errors import DataError, OptionError
from tensorpotential.formats.active_set import ActiveSet, basis_functions
from tensorpotential.formats.cluster_file import ClusterFile
from tensorpotential.formats.grade_files import read_grade_file
from tensorpotential.formats.locate import Location, locate
from tensorpotential.formats.npz import Archive, encode_archive
from tensorpotential.formats.runtime_file import SUFFIX
from tensorpotential.foundation.cache import UQ_ARTIFACTS
from tensorpotential.model import Model
from tensorpotential.training.input_file import read_input
from tensorpotential.uq import reports
from tensorpotential.uq.cluster_model import Recipe, build_cluster_model
from tensorpotential.uq.maxvol import build_active_set
from tensorpotential.uq.training_atoms import read_samples

_TRAINING_SET, _INPUT = Path("training_set.pkl.gz"), Path("../../input.yaml")

_log = logging.getLogger(__name__)


def build(arguments: Namespace) -> None:
    path = arguments.artifact_path
    if path.is_dir() or not path.suffix:
        path /= UQ_ARTIFACTS
    if path.suffix != ".npz":
        raise OptionError(f"{path} must end in .npz, so that it replaces no other kind of file.")
    location = locate(arguments.model_yaml, arguments.checkpoint)
    model = with_architecture(open_location(location))
    export = None if arguments.no_export else arguments.export_path or path.parent / "saved_model"
    if export:
        conversions.spare_inputs([export], [*location.files, path])
        if export.suffix != SUFFIX:
            conversions.require_room_for_saved_model(export)

    if path.exists() and not arguments.restart:
        _log.warning("%s exists, and is used as it is. --restart builds it anew.", path)
    else:
        _build_file(arguments, location, model, path)
    file = ClusterFile(path, Archive(path))
    file.grade_of(model)
    if export and export.suffix == SUFFIX:
        conversions.export_runtime_file(model, export, grades=file)
    elif export:
        conversions.export_saved_model(model, export, clusters=file)


def _build_file(arguments: Namespace, location: Location, model: Model, path: Path) -> None:
    sources, keep = _sources(arguments), _imported(arguments.filter_fn)
    conversions.spare_inputs([path], [*location.files, *(source for source, _ in sources)])
    recipe = Recipe(**{field.name: getattr(arguments, field.name) for field in fields(Recipe)})
    with scratch_beside(path) as scratch:
        samples = [
            sample
            for k, (source, weight) in enumerate(sources)
            for sample in read_samples(source, weight, keep, arguments.frac, recipe.seed + k)
        ]
        threads = arguments.threads_per_worker
        arrays, inertias = build_cluster_model(model, samples, recipe, scratch, threads)
    files = {path: encode_archive(arrays)}
    if len(set(recipe.n_clusters)) > 1:
        files[path.with_name(f"{path.stem}_elbow.txt")] = reports.elbow_text(inertias)
        files[path.with_name(f"{path.stem}_elbow.png")] = reports.elbow_plot(inertias)
    write_atomically(files)
    _log.info("Wrote %s", path)


def _sources(arguments: Namespace) -> list[tuple[Path, float]]:
    """Each file with its weight."""
    if not arguments.train_data_weighted:
        return [(path, 1.0) for path in arguments.train_data or _data_of_the_fit()]
    if arguments.train_data:
        raise OptionError("give --train-data or --train-data-weighted, and not both.")
    sources = []
    for text, *names in arguments.train_data_weighted:
        try:
            weight = float(text)
        except ValueError:
            weight = math.nan
        if not (names and 0 < weight < math.inf):
            raise OptionError(
                f"--train-data-weighted {text}: give a positive weight, and then its files."
            )
        sources += [(Path(name).expanduser(), weight) for name in names]
    return sources


def _data_of_the_fit() -> list[Path]:
    if _TRAINING_SET.exists():
        return [_TRAINING_SET]
    if _INPUT.is_file() and (names := read_input(_INPUT).data.filename):
        _log.info("Taking the training data that %s names", _INPUT)
        return [_INPUT.parent / Path(name).expanduser() for name in names]
    raise DataError(
        f"there is no {_TRAINING_SET} here. Run this in a fit's seed/1, or give --train-data."
    )


def _imported(name: str | None) -> Callable[[Any], object] | None:
    if name is None:
        return None
    module, _, function = name.partition(":")
    try:
        return getattr(import_module(module), function)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise OptionError(
            f"--filter-fn {name} cannot be imported ({error}). Write module:function, and put the "
            "module's folder on PYTHONPATH."
        ) from None


def activeset(arguments: Namespace) -> None:
    location = locate(arguments.model)
    model = with_architecture(open_location(location))
    basis_functions(model)  # says so, before the work, if it is no FS model
    is_fs_file = location.kind == "FS file"
    beside = location.path.with_suffix(".asi") if is_fs_file else Path("FS_model.asi")
    path = arguments.output or beside
    if path.suffix != ".asi":
        raise OptionError(f"{path} must end in .asi, so that it replaces no other kind of file.")
    conversions.spare_inputs([path], [*location.files, *arguments.dataset])
    with scratch_beside(path) as scratch:
        samples = [sample for source in arguments.dataset for sample in read_samples(source)]
        limits = arguments.gamma_tolerance, arguments.maxvol_iters, arguments.maxvol_refinement
        inverses = build_active_set(model, samples, *limits, scratch, arguments.threads_per_worker)
    write_atomically({path: encode_archive(inverses)})
    _log.info("Wrote %s", path)


def info(arguments: Namespace) -> None:
    file = read_grade_file(arguments.artifact_path)
    if isinstance(file, ActiveSet):
        print(reports.describe_active_set(file))
    else:
        print(reports.describe_clusters(file, arguments.verbose))
