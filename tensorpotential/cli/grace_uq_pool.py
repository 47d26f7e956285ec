"""The subcommands of grace_uq that work on a pool of structures."""

import shlex
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from tensorpotential.cli.label_flags import read_options
from tensorpotential.errors import OptionError, suggest
from tensorpotential.uq import predicting, selecting
from tensorpotential.uq.pool import PoolJob
from tensorpotential.uq.strategies import STRATEGIES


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
