"""Sets up one run of a fit: its trainer, its batches, its length, and where it stands."""

import contextlib
import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorpotential.errors import ModelError
from tensorpotential.model.formats.fit_checkpoint import FitState, Progress, read_fit_state
from tensorpotential.training.initial.starting_point import StartFlags, StartingPoint
from tensorpotential.training.input.settings import Fit, Input, default_length
from tensorpotential.training.interruption import SIGNALS, Signals
from tensorpotential.training.loss import Loss
from tensorpotential.training.objective import Objective
from tensorpotential.training.optimizers.schedules import Budget, Schedule
from tensorpotential.training.output.folder import Folder
from tensorpotential.training.output.recorder import Recorder
from tensorpotential.training.output.results import closing_seconds
from tensorpotential.training.preparation import Prepared
from tensorpotential.training.sets.batching import batching_of_fit
from tensorpotential.training.sets.samples import Samples
from tensorpotential.training.stability.penalty import Stability, stability_of_fit
from tensorpotential.training.trainers.choice import make_trainer
from tensorpotential.training.trainers.trainer import Workload
from tensorpotential.training.weight_vector import WeightVector

_log = logging.getLogger(__name__)


_FEWEST_EPOCHS, _MOST_EPOCHS = 10, 5000
_LARGEST_STRUCTURES = 4  # by each measure, that a trainer is told to make room for


def epochs_of_fit(settings: Input, updates: int) -> int:
    """The number of epochs that the settings ask for, given the updates of one epoch."""
    fit, is_tuning = settings.fit, bool(settings.potential.finetune_foundation_model)
    if fit.maxiter != "auto" and not fit.target_total_updates:
        return fit.maxiter
    length = fit.target_total_updates or default_length(fit.optimizer, is_tuning)
    epochs = math.ceil(length / updates) if fit.optimizer == "Adam" else length
    limited = min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS)
    if fit.target_total_updates and limited != epochs:
        message = "fit.target_total_updates means %d epochs, and is limited to %d; maxiter is not"
        _log.warning(message, epochs, limited)
    return limited


def continued(
    state: FitState,
    fit: Fit,
    flags: StartFlags,
    origin: StartingPoint,
    updates: int,
    finished: bool,
) -> FitState:
    """The loaded state, less the counters and the optimizer's arrays that this run resets.

    `finished` says whether the fit in the folder ran to its end.
    """
    at = state.progress.model_copy(update={"finished": False})
    # The resets in input.yaml were meant for the fit's start, and not for going on after a kill.
    obeys = not (origin.is_restart and at.began_with_reset and not finished)
    if not origin.is_restart or finished:
        at.seconds, at.time_share, at.stalled = 0.0, 0.0, False
    if not origin.is_restart:
        at.switched, at.rate_factor, at.plateau_loss, at.plateau_epochs = None, 1.0, None, 0
        at.steps_in_epoch, at.epoch_sums, at.began_with_reset = 0, [], False
    if flags.reset_epoch_and_step or (obeys and fit.reset_epoch_and_step):
        rate = at.learning_rate if origin.is_restart else None
        at = Progress(iterations=at.iterations, learning_rate=rate, began_with_reset=True)
    if obeys and fit.reset_optimizer:
        state = replace(state, slots={})
        at.iterations, at.learning_rate, at.began_with_reset = 0, None, True
    if at.steps_in_epoch and flags.skip_rest_of_epoch:
        at.steps_in_epoch = updates
    return replace(state, progress=at)


class Status(NamedTuple):
    """What all workers know after an update."""

    signal: int  # the signal that any of them has received, or 0
    is_finite: bool  # whether the loss of all of them is


@dataclass(frozen=True)
class Session:
    """All that an optimizer needs for one run of a fit."""

    fit: Fit
    vector: WeightVector
    objective: Objective
    stability: Stability | None
    recorder: Recorder
    budget: Budget
    signals: Signals
    epochs: int

    def loss(self, progress: Progress) -> Loss:
        """The loss that applies at this point of the fit."""
        loss = Loss(self.fit.full_loss)
        loss = loss.switched() if progress.switched else loss
        return self.recorder.loss_divided_by(loss, self.recorder.batching.global_size)

    def synchronize(self, progress: Progress, loss: float = 0.0) -> Status:
        """Set `progress` by the first worker's clock, and exchange signals and losses."""
        devices, received = self.recorder.devices, self.signals.received
        clock = np.array([self.budget.advanced(progress.time_share), self.budget.spent])
        own = [*clock * (devices.worker == 0), loss, *(received == x for x in SIGNALS)]
        share, spent, loss, *counts = devices.sum_over_workers(np.array(own)).tolist()
        progress.time_share, progress.seconds = share, spent
        signal = max(x * bool(n) for x, n in zip(SIGNALS, counts, strict=True))
        return Status(signal, math.isfinite(loss))


def open_session(
    settings: Input,
    flags: StartFlags,
    origin: StartingPoint,
    prepared: Prepared,
    folder: Folder,
    began: float,
    is_draft: bool,
) -> tuple[Session, FitState]:
    """Set up a run, and return it with the state from which its first update starts."""
    fit, train = settings.fit, prepared.sets["train"]
    found, model, is_adam = prepared.bond_statistics, prepared.state.model, fit.optimizer == "Adam"
    trainer = make_trainer(fit, model, prepared.vector)
    devices = trainer.devices
    batching = batching_of_fit(settings, train, found.bonds, devices.count)
    _log.info(
        "Fitting on %d %s device(s), with %d batches",
        devices.count,
        devices.kind,
        batching.batch_count,
    )
    if fit.strategy and devices.count == 1:
        _log.info("fit.strategy has no effect with one device")

    finished = origin.is_restart and prepared.state.progress.finished
    if origin.is_restart and not finished and folder.has_checkpoint():
        with contextlib.suppress(ModelError):
            finished = read_fit_state(model, folder.checkpoint()).progress.finished
    state = continued(prepared.state, fit, flags, origin, batching.updates, finished)
    at, epochs = state.progress, epochs_of_fit(settings, batching.updates)
    if not is_adam:
        has_ended = at.epoch >= at.first_epoch + epochs and (finished or at.switched is None)
        at.first_epoch = at.epoch if has_ended or not origin.is_restart else at.first_epoch
        epochs += at.first_epoch
    if at.epoch >= epochs > 0 and (finished or not origin.is_restart or at.switched is None):
        _log.warning(
            "The checkpoint is of epoch %d, and the fit ends with epoch %d, so nothing is trained. "
            "Raise fit.maxiter, or pass --reset-epoch-and-step", at.epoch, epochs,
        )  # fmt: skip
    switch = fit.full_loss.switch if is_adam else None
    if switch is None or at.switched is None:
        before = at.model_copy(update={"epoch": max(at.epoch - 1, 0)})
        schedule = switch and Schedule.of(fit, batching.updates, epochs)
        at.switched = bool(switch and schedule and schedule.switch_is_due(switch, before))

    samples = Samples(train, prepared.sampler)
    objective = Objective(trainer, samples, prepared.vector, bool(fit.full_loss.l2_reg))
    typical = batching.batches(0)
    if not is_adam:
        typical = [np.concatenate(step[0]) for step in batching.full_pass(train.atom_count)]
    measures = train.summary["atoms"], found.bonds, found.most_neighbors
    extremes = sorted({k for x in measures for k in np.argsort(x)[-_LARGEST_STRUCTURES:].tolist()})
    seconds = (fit.minutes or math.inf) * 60
    trainer.plan(Workload(samples, typical, extremes, epochs * len(typical), seconds))

    recorder = Recorder(fit, prepared.sets, prepared.groups, batching, folder, devices)
    closing = partial(closing_seconds, model, prepared.sets, fit, is_draft)
    budget = Budget(fit.minutes, began, at, closing)
    stability = stability_of_fit(settings, prepared, devices)
    session = Session(
        fit, prepared.vector, objective, stability, recorder, budget, Signals(), epochs
    )
    return session, state
