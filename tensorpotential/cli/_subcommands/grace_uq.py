"""The subcommands of grace_uq that work on a pool of structures."""

import math
import shlex
from argparse import Namespace
from collections.abc import Callable
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from tensorpotential.cli._label_flags import read_options
from tensorpotential.errors import OptionError, printable, suggest
from tensorpotential.grades.active_set import ActiveSet
from tensorpotential.grades.files import read_grade_file
from tensorpotential.model.locate import locate
from tensorpotential.uq import building, predicting, reports, selecting
from tensorpotential.uq.cluster_model import Recipe
from tensorpotential.uq.maxvol import Search
from tensorpotential.uq.pool import PoolJob
from tensorpotential.uq.strategies import STRATEGIES

# The subcommands of grace_uq that build and describe the data of a grade.


def build(arguments: Namespace) -> None:
    path = building.cluster_file_at(arguments.artifact_path)
    data = building.TrainingData(
        _weighted_files(arguments),
        read_options(vars(arguments)),
        _imported(arguments.filter_fn),
        arguments.frac,
    )
    building.make_cluster_file(
        locate(arguments.model_yaml, arguments.checkpoint),
        data,
        Recipe(**{field.name: getattr(arguments, field.name) for field in fields(Recipe)}),
        path,
        None if arguments.no_export else arguments.export_path or path.parent / "saved_model",
        arguments.restart,
        arguments.threads_per_worker,
    )


def _weighted_files(arguments: Namespace) -> list[tuple[Path, float]]:
    if arguments.train_data and arguments.train_data_weighted:
        raise OptionError("give --train-data or --train-data-weighted, and not both.")
    files = [(path, 1.0) for path in arguments.train_data or ()]
    for text, *names in arguments.train_data_weighted or ():
        try:
            weight = float(text)
        except ValueError:
            weight = math.nan
        if not (names and 0 < weight < math.inf):
            raise OptionError(
                f"--train-data-weighted {text}: give a positive weight, and then its files."
            )
        files += [(Path(name).expanduser(), weight) for name in names]
    return files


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
    building.make_active_set(
        locate(arguments.model),
        building.TrainingData([(x, 1.0) for x in arguments.dataset], read_options(vars(arguments))),
        Search(arguments.gamma_tolerance, arguments.maxvol_iters, arguments.maxvol_refinement),
        arguments.output,
        arguments.threads_per_worker,
    )


def info(arguments: Namespace) -> None:
    file = read_grade_file(arguments.artifact_path)
    if isinstance(file, ActiveSet):
        print(printable(reports.describe_active_set(file)))
    else:
        print(printable(reports.describe_clusters(file, arguments.verbose)))


def _job(arguments: Namespace, pool: Path) -> PoolJob:
    return PoolJob(
        pool,
        read_options(vars(arguments)),
        arguments.output,
        arguments.model,
        arguments.checkpoint,
        arguments.artifact,
        arguments.threads_per_worker,
    )


def predict(arguments: Namespace) -> None:
    predicting.predict(
        _job(arguments, arguments.dataset),
        all_features=arguments.save_features,
        features_from=arguments.features_gamma_min,
        with_atoms=not arguments.no_ase_atoms,
        stop=arguments.raise_errors,
    )


def select(arguments: Namespace) -> None:
    if arguments.hal_dirs:
        frames = shlex.quote(str(Path(arguments.hal_dirs[0], "hal_collected.extxyz")))
        raise OptionError(
            "this package has no --hal-dirs. Pass the frames themselves, as in "
            f"--dataset {frames}, with --model."
        )
    if bool(arguments.predicted) == bool(arguments.dataset):
        raise OptionError("give either --predicted, or --dataset with --model.")
    if arguments.gamma_max is not None and arguments.gamma_max < arguments.gamma_min:
        raise OptionError("--gamma-max is below --gamma-min, so no atom could be a candidate.")
    job = _job(arguments, arguments.predicted or arguments.dataset)
    if folder := arguments.model_dir:
        model = job.model or (str(folder) if arguments.dataset else None)
        job = replace(job, model=model, artifact=job.artifact or selecting.artifact_in(folder))
    wishes = selecting.Wishes(
        _parts(arguments.strategy or [], arguments.n_structures),
        arguments.n_structures,
        arguments.gamma_min,
        arguments.gamma_max,
        arguments.update_target,
        arguments.fps_max_pool,
        arguments.element_stratified,
        arguments.min_per_element,
        arguments.seed,
    )
    selecting.select(job, wishes, grades_anew=bool(arguments.dataset and job.model))


def _parts(words: list[str], count: int | None) -> selecting.Parts:
    if count and (len(words) > 1 or any(":" in word for word in words)):
        raise OptionError("-n goes with a single strategy. Give each its own, as in fps-extrap:25.")
    parts = []
    for word in words:
        name, colon, text = word.partition(":")
        if name not in STRATEGIES:
            raise OptionError(f"there is no strategy {name!r}. {suggest(name, STRATEGIES)}")
        if colon and not (text.isdecimal() and int(text)):
            raise OptionError(f"--strategy {word}: a positive number must follow the colon.")
        parts.append((name, int(text) if colon else count))
    return parts
