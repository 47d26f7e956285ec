"""The subcommands of grace_uq that build and describe the data of a grade."""

import math
from argparse import Namespace
from collections.abc import Callable
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

from tensorpotential.cli.label_flags import read_options
from tensorpotential.errors import OptionError, printable
from tensorpotential.formats.active_set import ActiveSet
from tensorpotential.formats.grade_files import read_grade_file
from tensorpotential.formats.locate import locate
from tensorpotential.uq import building, reports
from tensorpotential.uq.cluster_model import Recipe
from tensorpotential.uq.maxvol import Search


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
