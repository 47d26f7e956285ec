"""All that an optimizer needs for one run of a fit."""

import contextlib
import logging
import math
from dataclasses import dataclass

import numpy as np

from tensorpotential.backends.tf.devices import Devices
from tensorpotential.errors import ModelError
from tensorpotential.formats.fit_checkpoint import FitState, Progress, read_fit_state
from tensorpotential.training.batching import batching_of_fit
from tensorpotential.training.continuation import continued, epochs_of_fit
from tensorpotential.training.folder import Folder
from tensorpotential.training.interruption import SIGNALS, Signals
from tensorpotential.training.loss import Loss
from tensorpotential.training.objective import Objective
from tensorpotential.training.preparation import Prepared
from tensorpotential.training.records import Records
from tensorpotential.training.results import closing_seconds
from tensorpotential.training.samples import Samples
from tensorpotential.training.schedules import Budget, Schedule
from tensorpotential.training.settings import Fit, Input
from tensorpotential.training.start import Origin, Request
from tensorpotential.training.weight_vector import WeightVector

_EXTREMES = 4  # of each measure; the compiled shapes are made to hold them

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Session:
    fit: Fit
    vector: WeightVector
    objective: Objective
    records: Records
    budget: Budget
    signals: Signals
    epochs: int

    def loss(self, progress: Progress) -> Loss:
        loss = Loss(self.fit.full_loss)
        loss = loss.switched() if progress.switched else loss
        return self.records.loss_divided_by(loss, self.records.batching.global_size)

    def agree(self, progress: Progress, loss: float = 0.0) -> tuple[int, bool]:
        """Advances the clock, which is the first worker's. Returns any worker's signal, and
        whether the loss of all is finite."""
        devices, received = self.records.devices, self.signals.received
        clock = np.array([self.budget.advanced(progress.time_share), self.budget.spent])
        own = [*clock * (devices.worker == 0), loss, *(received == x for x in SIGNALS)]
        share, spent, loss, *counts = devices.sum_over_workers(np.array(own)).tolist()
        progress.time_share, progress.seconds = share, spent
        return max(x * bool(n) for x, n in zip(SIGNALS, counts, strict=True)), math.isfinite(loss)


def open_session(
    settings: Input, request: Request, origin: Origin, prepared: Prepared, began: float
) -> tuple[Session, FitState]:
    """With the state that the first update starts from."""
    fit, folder, train = settings.fit, Folder.of(settings.seed), prepared.sets["train"]
    found, model, is_adam = prepared.neighborhoods, prepared.state.model, fit.optimizer == "Adam"
    devices = Devices(fit.strategy == "mirrored")
    batching = batching_of_fit(settings, train, found.bonds, devices.replicas)
    kind = "GPU" if devices.is_gpu else "CPU"
    _log.info(
        "Fitting on %d %s device(s), with %d batches", devices.replicas, kind, batching.batch_count
    )
    if fit.strategy and devices.replicas == 1:
        _log.info("fit.strategy has no effect with one device")

    finished = origin.is_restart and prepared.state.progress.finished
    if origin.is_restart and not finished and folder.has_checkpoint():
        with contextlib.suppress(ModelError):
            finished = read_fit_state(model, folder.checkpoint()).progress.finished
    state = continued(prepared.state, fit, request, origin, batching.updates, finished)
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
    objective = Objective(
        model, prepared.vector, samples, Loss(fit.full_loss), devices, fit.jit_compile
    )
    typical = batching.batches(0)
    if not is_adam:
        typical = [np.concatenate(go[0]) for go in batching.portions(train.atom_count)]
    measures = train.census["atoms"], found.bonds, found.most_neighbors
    extremes = sorted({k for x in measures for k in np.argsort(x)[-_EXTREMES:].tolist()})
    objective.plan(typical, extremes, epochs * len(typical), (fit.minutes or math.inf) * 60)

    records = Records(fit, prepared.sets, prepared.groups, batching, folder, devices)
    budget = Budget(
        fit.minutes,
        began,
        at,
        lambda: closing_seconds(model, prepared.sets, objective.compilation_seconds),
    )
    return Session(fit, prepared.vector, objective, records, budget, Signals(), epochs), state
