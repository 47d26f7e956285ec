"""A fit with BFGS or L-BFGS-B: each iteration counts as an epoch."""

import logging
import time
from dataclasses import replace

import numpy as np

from tensorpotential._support.progress import Show, TimeLeft, progress, tracked
from tensorpotential.model.formats.fit_checkpoint import FitState
from tensorpotential.training.input.settings import SCIPY_OPTIONS
from tensorpotential.training.interruption import Interrupted
from tensorpotential.training.metrics import Row, Tally
from tensorpotential.training.session import Session

_log = logging.getLogger(__name__)


class BfgsFit:
    """Lets SciPy minimise the loss of the whole training set, and records each iteration."""

    def __init__(self, session: Session, state: FitState) -> None:
        self._session, self._recorder = session, session.recorder
        of_adam = {"steps_in_epoch": 0, "epoch_sums": [], "iterations": 0, "learning_rate": None}
        self._state = FitState(state.model, state.progress.model_copy(update=of_adam))
        self._progress, self._time_left = self._state.progress.model_copy(), TimeLeft()
        self._loss, batching = session.loss(self._progress), session.recorder.batching
        atoms = session.recorder.sets["train"].atom_count
        self._plan = batching.full_pass(atoms)
        self._last: tuple[np.ndarray, Row] | None = None  # the last weights, with their errors
        self._highest = -np.inf  # the highest finite loss so far

    def run(self) -> FitState:
        """Iterate until SciPy, the count or the clock ends it, and return the last state."""
        from scipy.optimize import minimize

        fit, remaining = self._session.fit, self._session.epochs - self._progress.epoch
        if remaining <= 0 or self._progress.time_share >= 1:
            return self._state
        options = fit.scipy.model_dump(include=SCIPY_OPTIONS[fit.optimizer], exclude_none=True)
        start = self._session.vector.joined(self._state.model.weights).astype(float)
        try:
            with progress("Fitting", fit.progressbar) as show:
                result = minimize(
                    self._value_and_gradient,
                    start,
                    jac=True,
                    method=fit.optimizer,
                    callback=lambda x: self._iterated(x, show),
                    options={**options, "maxiter": remaining},
                )
        except Interrupted:
            self._recorder.save(self._state)
            raise
        if self._progress.epoch < self._session.epochs and self._progress.time_share < 1:
            _log.info("%s ended after %d iterations: %s", fit.optimizer, result.nit, result.message)
        self._recorder.save(self._state)
        return self._state

    def _value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss of the whole training set at the weights x, and its gradient."""
        session, start = self._session, time.perf_counter()
        tally, gradient = Tally.empty(self._recorder.groups), np.zeros(len(x))
        with np.errstate(over="ignore"):
            weights = x.astype(self._state.model.dtype)
        steps = session.objective.steps(self._plan, self._loss)
        for step in tracked(steps, len(self._plan), "Summing the gradient"):
            gradient += session.objective.gradient(weights, step, self._loss, tally)
            if signal := session.synchronize(self._progress).signal:
                raise Interrupted(signal)
        tally = self._recorder.of_all_workers(tally)
        if not (np.isfinite(tally.loss_sum) and np.isfinite(gradient).all()):
            if self._last is None:
                raise self._recorder.not_finite(self._progress.epoch + 1)
            return 10 * self._highest + 1, np.zeros(len(x))  # the line search then steps back
        size, seconds = self._recorder.batching.global_size, time.perf_counter() - start
        self._last = x.copy(), tally.row("train", self._loss, size, seconds)
        self._highest = max(self._highest, tally.loss_sum)
        return tally.loss_sum, gradient

    def _iterated(self, x: np.ndarray, show: Show) -> None:
        """SciPy calls this after each iteration, with the new weights."""
        if self._last is None or not np.array_equal(x, self._last[0]):
            self._value_and_gradient(x)
        assert self._last
        at, epochs = self._progress, self._session.epochs
        at.epoch += 1
        self._state = replace(
            self._state, model=self._session.vector.model(x), progress=at.model_copy()
        )
        rows = {"train": self._last[1], **self._recorder.measure(self._state.model, self._loss)}
        share = max(at.epoch / epochs, at.time_share)
        left = self._time_left(share)
        show(share, f"{left} left, after iteration {at.epoch}")
        title = f"Iteration #{at.epoch}/{epochs}"
        self._recorder.log_errors(title, rows, {"epoch": at.epoch}, f" Left: {left}")
        self._recorder.end_epoch(self._state, rows, is_last=share >= 1)
        if at.time_share >= 1:
            raise StopIteration
