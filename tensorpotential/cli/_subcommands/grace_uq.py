"""The subcommands of grace_uq. Each checks its flags and calls tensorpotential.uq."""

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
from tensorpotential.model.locate import locate
from tensorpotential.uq.build import (
    TrainingData,
    cluster_file_at,
    make_active_set,
    make_cluster_file,
)
from tensorpotential.uq.cluster_model import ClusterOptions
from tensorpotential.uq.info import describe
from tensorpotential.uq.maxvol import MaxVolOptions
from tensorpotential.uq.pool.job import PoolJob
from tensorpotential.uq.pool.predict import predict_pool
from tensorpotential.uq.pool.select import artifact_in, select_from_pool
from tensorpotential.uq.pool.spread import select_by_spread
from tensorpotential.uq.pool.strategies import STRATEGIES, Plan, SelectionOptions


def _given(arguments: Namespace, options: type) -> dict[str, Any]:
    """The values that flags give to the fields of this dataclass. Each field must have a flag."""
    values = {field.name: getattr(arguments, field.name) for field in fields(options)}
    return {name: x for name, x in values.items() if x is not None}


def build(arguments: Namespace) -> None:
    """Build a cluster model, and export the model with it."""
    path = cluster_file_at(arguments.artifact_path)
    files, keep = _weighted_files(arguments), _imported(arguments.filter_fn)
    make_cluster_file(
        locate(arguments.model_yaml, arguments.checkpoint),
        TrainingData(files, read_options(vars(arguments)), keep, arguments.frac),
        ClusterOptions(**_given(arguments, ClusterOptions)),
        path,
        None if arguments.no_export else arguments.export_path or path.parent / "saved_model",
        arguments.restart,
        arguments.threads_per_worker,
    )


def _weighted_files(arguments: Namespace) -> list[tuple[Path, float]]:
    """The training files, each with its weight."""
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
    """The function that --filter-fn names as module:function."""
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
    """Build the active set of an FS model."""
    location, threads = locate(arguments.model), arguments.threads_per_worker
    data = TrainingData([(x, 1.0) for x in arguments.dataset], read_options(vars(arguments)))
    options = MaxVolOptions(**_given(arguments, MaxVolOptions))
    make_active_set(location, data, options, arguments.output, threads)


def info(arguments: Namespace) -> None:
    """Print a description of a cluster model or an active set."""
    print(printable(describe(arguments.artifact_path, arguments.verbose)))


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
    """Add predictions and grades to a pool of structures."""
    predict_pool(
        _job(arguments, arguments.dataset),
        all_features=arguments.save_features,
        features_from=arguments.features_gamma_min,
        with_atoms=not arguments.no_ase_atoms,
        stop=arguments.raise_errors,
    )


def select(arguments: Namespace) -> None:
    """Pick the structures of a pool that are worth labelling."""
    if arguments.hal_dirs:
        frames = shlex.quote(str(Path(arguments.hal_dirs[0], "hal_collected.extxyz")))
        raise OptionError(
            "this package has no --hal-dirs. Pass the frames themselves, as in "
            f"--dataset {frames}, with --model."
        )
    if arguments.ensemble:
        return _select_by_spread(arguments)
    if arguments.spread_min is not None or arguments.spread_max:
        raise OptionError("--spread-min and --spread-max go only with --ensemble.")
    if bool(arguments.predicted) == bool(arguments.dataset):
        raise OptionError("give either --predicted, or --dataset with --model.")
    options = SelectionOptions(**_given(arguments, SelectionOptions))
    if options.gamma_max is not None and options.gamma_max < options.gamma_min:
        raise OptionError("--gamma-max is below --gamma-min, so no atom could be a candidate.")
    job = _job(arguments, arguments.predicted or arguments.dataset)
    if folder := arguments.model_dir:
        model = job.model or (str(folder) if arguments.dataset else None)
        job = replace(job, model=model, artifact=job.artifact or artifact_in(folder))
    plan = _plan(arguments.strategy or [], options.n_structures)
    select_from_pool(job, plan, options, grades_anew=bool(arguments.dataset and job.model))


def _select_by_spread(arguments: Namespace) -> None:
    for_grades = ["model", "checkpoint", "artifact", "model_dir", "predicted", "strategy"]
    for_grades += [x for x in _given(arguments, SelectionOptions) if x != "n_structures"]
    for name in (x for x in for_grades if getattr(arguments, x) is not None):
        raise OptionError(f"--{name.replace('_', '-')} cannot go with --ensemble. Leave it out.")
    if len(arguments.ensemble) < 2 or not arguments.dataset:
        raise OptionError("--ensemble needs two or more models, and a --dataset.")
    lowest, highest = arguments.spread_min or 0, arguments.spread_max or math.inf
    if not (arguments.n_structures or lowest):
        raise OptionError("--ensemble needs a number of structures. Give -n, or --spread-min.")
    if highest < lowest:
        raise OptionError("--spread-max is below --spread-min, so nothing could be selected.")
    job = _job(arguments, arguments.dataset)
    select_by_spread(job, arguments.ensemble, arguments.n_structures, lowest, highest)


def _plan(words: list[str], count: int | None) -> Plan:
    """Parse the words of --strategy, such as fps-extrap:25. `count` is the value of -n."""
    if count and (len(words) > 1 or any(":" in word for word in words)):
        raise OptionError("-n goes with a single strategy. Give each its own, as in fps-extrap:25.")
    plan = []
    for word in words:
        name, colon, text = word.partition(":")
        if name not in STRATEGIES:
            raise OptionError(f"there is no strategy {name!r}. {suggest(name, STRATEGIES)}")
        if colon and not (text.isdecimal() and int(text)):
            raise OptionError(f"--strategy {word}: a positive number must follow the colon.")
        plan.append((name, int(text) if colon else count))
    return plan
