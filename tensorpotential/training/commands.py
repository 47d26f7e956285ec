"""What gracemaker can do: fit a model, check an input file, or export a checkpoint.

cli/gracemaker.py parses the arguments and calls one of these functions. The fit itself is in
fit.py.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tensorpotential._support.atomic_write import note_inputs
from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.errors import InputError, MissingFileError
from tensorpotential.execution.loading import load_model
from tensorpotential.export import writing
from tensorpotential.model import Model
from tensorpotential.training.fit import Fitting
from tensorpotential.training.initial.architecture import NO_MODEL, DataFacts, new_instructions
from tensorpotential.training.initial.starting_point import (
    StartFlags,
    find_starting_point,
    restart_checkpoint,
)
from tensorpotential.training.input.automatic import write_automatic_input
from tensorpotential.training.input.fine_tuning import Tuning
from tensorpotential.training.input.reading import marked_in_use, read_input, read_seed
from tensorpotential.training.input.settings import Input
from tensorpotential.training.input.unused_keys import report_unused, unused_in_file
from tensorpotential.training.output.folder import Folder
from tensorpotential.training.output.log_file import LogFile
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.training.trainers.devices import cluster_position
from tensorpotential.training.weight_vector import WeightVector

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """The arguments of gracemaker that determine the settings and the starting model."""

    input_file: Path
    overrides: Sequence[str]  # each like "fit.maxiter=3"
    flags: StartFlags
    data: Sequence[str] | None  # the files of --data, for which the input file is to be written
    test_data: Sequence[str] | None
    tuning: Tuning | None = None  # the model that --data is to start from
    size: str | None = None  # of the model that --data is to make


def fit(
    job: Job, log: LogFile, log_name: str, with_fs_file: bool, began: float, members: int = 1
) -> None:
    """Run a fit, or one after the other for an ensemble. `began` is by time.monotonic."""
    settings = _fit_one(job, log, log_name, with_fs_file, began)
    split_seed = settings.seed if settings.data.split_seed is None else settings.data.split_seed
    for seed in range(settings.seed + 1, settings.seed + members):
        log.pause()
        overrides = [*job.overrides, f"seed={seed}", f"data.split_seed={split_seed}"]
        member = replace(job, overrides=overrides, data=None, test_data=None)
        _fit_one(member, log, log_name, with_fs_file, time.monotonic())


def _fit_one(job: Job, log: LogFile, log_name: str, with_fs_file: bool, began: float) -> Input:
    """Run one fit, with its folder and its input file locked, and return its settings."""
    is_first_worker = cluster_position()[0] == 0
    with contextlib.ExitStack() as locks:

        def claim_folder(seed: int) -> None:
            if is_first_worker:
                folder = Folder.of(seed)
                folder.log(log_name)  # refuses the name of another file of the fit
                locks.enter_context(folder.claimed(job.flags.restart is not None))

        settings, train = _settings_of(job, claim_folder)
        note_inputs([job.input_file])
        locks.enter_context(marked_in_use(job.input_file))
        if is_first_worker:
            log.send_to(Folder.of(settings.seed).log(log_name))
        Fitting(settings, job.flags, Folder.of(settings.seed), began, with_fs_file).run(train)
    return settings


def check_input(job: Job) -> None:
    """Check the input file, without opening the data or the model that it names."""
    _settings_of(job)
    _log.info("%s is valid", job.input_file)


def count_weights(job: Job) -> None:
    """Log the number of trainable weights. A new model is built for 89 elements."""
    settings, _ = _settings_of(job)
    if state := find_starting_point(settings, job.flags, None).state:
        model = state.model
    else:
        model = Model(new_instructions(settings, DataFacts(sorted(SYMBOLS[1:90]))), dtype="float32")
    count = len(WeightVector(model, settings.fit.trainable_variable_names))
    _log.info("Number of trainable parameters: %d, for %d elements", count, len(model.elements))


def export_checkpoint(job: Job, with_fs_file: bool, jit_compile: bool) -> None:
    """Export the checkpoint that the flags name: by default the best one, or else the latest."""
    flags, folder = job.flags, Folder.of(read_seed(job.input_file, job.overrides))
    checkpoint = flags.checkpoint
    if checkpoint is None and not flags.potential and not folder.suffixes:
        raise MissingFileError(
            f"{folder.checkpoint().parent} holds no checkpoint. Check the seed, or pass -cn."
        )
    if checkpoint is None and flags.restart is not None:
        checkpoint = restart_checkpoint(folder, flags.restart)
    model = load_model(flags.potential or folder.model_yaml, checkpoint)
    for name in ("saved_model.yaml", "FS_model.yaml") if with_fs_file else ():
        writing.export_fs_file(model, folder.path / name)
    from tensorpotential.execution.tf import without_remarks

    with without_remarks():
        writing.export_saved_model(model, folder.path / "saved_model", None, jit_compile)


def _settings_of(
    job: Job, claim_folder: Callable[[int], None] = lambda seed: None
) -> tuple[Input, Dataset | None]:
    """Read the input file, or write it for --data. In that case the training data come too.

    `claim_folder` gets the seed before anything is written, so a job that it refuses changes
    nothing.
    """
    path, is_restart, train = job.input_file, job.flags.restart is not None, None
    if job.data and not (is_restart and path.exists()):
        claim_folder(read_seed(None, job.overrides))
        settings, train = write_automatic_input(
            path, job.data, job.test_data, job.overrides, job.tuning, job.size
        )
    else:
        settings = read_input(path, job.overrides)
        given = {"filename": job.data, "test_filename": job.test_data}
        replayed = settings.data.files if job.tuning else {}
        named = {
            key: [x for x in getattr(settings.data, key) or () if x not in replayed]
            for key in given
        }
        if any(
            x and [name for name in x if name not in replayed] != named[key]
            for key, x in given.items()
        ):
            raise InputError(
                f"a restart reads {path}, which names other data than --data or --test-data."
            )
        potential = settings.potential
        sources = potential.preset, potential.custom, potential.filename, job.flags.potential
        if not (any(sources) or potential.finetune_foundation_model or is_restart):
            raise InputError(NO_MODEL)
        claim_folder(settings.seed)
    report_unused(settings, unused_in_file(settings))
    return settings, train
