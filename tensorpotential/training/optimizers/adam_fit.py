"""A fit with Adam: epochs of updates, with a schedule and perhaps a switch of the loss."""

import logging
import math
import time

import numpy as np

from tensorpotential._support.progress import Show, TimeLeft, progress
from tensorpotential.model.formats.fit_checkpoint import FitState
from tensorpotential.training.interruption import Interrupted
from tensorpotential.training.metrics import Row, Tally
from tensorpotential.training.optimizers.adam import Adam, Slots
from tensorpotential.training.optimizers.schedules import Schedule
from tensorpotential.training.output.folder import BEST
from tensorpotential.training.session import Session

# The slots of SOAP that are no vectors of weights, and the name under which each is stored whole.
_MATRICES, _ALL = ("covariances", "bases"), "all/matrices"

_log = logging.getLogger(__name__)


class AdamFit:
    """Runs Adam from a state to the end of the fit, and writes metrics and checkpoints."""

    def __init__(self, session: Session, state: FitState) -> None:
        self._session, self._recorder, self._fit = session, session.recorder, session.fit
        self._params, vector = session.fit.adam, session.vector
        self._adam = Adam(self._params, vector)
        self._schedule = Schedule.of(session.fit, session.recorder.batching.updates, session.epochs)
        self._progress, self._time_left = state.progress.model_copy(), TimeLeft()
        self._take_weights_of(state)
        if not self._schedule.params.resume_lr or not self._schedule.has_plateau:
            self._progress.learning_rate = None
        if self._progress.learning_rate not in (None, self._params.learning_rate):
            message = (
                "The learning rate is the checkpoint's, %g; `resume_lr: false` would make it %g"
            )
            _log.info(message, self._progress.learning_rate, self._params.learning_rate)

    def _take_weights_of(self, state: FitState) -> None:
        """Go on from this state. The moments start from zero unless it has all of them."""
        vector, params = self._session.vector, self._params
        moments = ["first_moment", "second_moment", *["largest_moment"] * params.amsgrad]
        stored = {k: vector.joined(x) for k, x in state.slots.items() if vector.fits(x)}
        shown = vector.joined(state.model.weights)
        self._progress.iterations = state.progress.iterations
        if "second_moment" in stored:
            stored.setdefault("largest_moment", stored["second_moment"])
        sizes = dict.fromkeys(moments, len(vector))
        if rotations := self._adam.rotations:
            sizes |= dict.fromkeys(_MATRICES, rotations.size)
        stored |= {k: state.slots[k][_ALL] for k in _MATRICES if _ALL in state.slots.get(k, ())}
        is_complete = all(k in stored and stored[k].size == size for k, size in sizes.items())
        if not is_complete or ("bases" in stored) != params.soap:
            stored = {name: np.zeros(size, shown.dtype) for name, size in sizes.items()}
            self._progress.iterations = 0
        self._slots: Slots = {name: stored[name] for name in sizes} | {"weights": shown}
        if params.use_ema:
            self._slots = {**self._slots, "weights": stored.get("weights", shown), "average": shown}

    def _state(self) -> FitState:
        """The present state, as a checkpoint holds it. Its model has the averaged weights."""
        vector, slots = self._session.vector, dict(self._slots)
        shown = slots.pop("average" if self._params.use_ema else "weights")
        arrays = {k: {_ALL: x} if k in _MATRICES else vector.split(x) for k, x in slots.items()}
        self._progress.learning_rate = self._schedule.rate(self._progress)
        return FitState(vector.model(shown), self._progress.model_copy(), arrays)

    @property
    def _share(self) -> float:
        """The fraction of the fit that is done, by the updates or by the clock."""
        epochs = self._progress.epoch + self._progress.steps_in_epoch / self._schedule.updates
        return max(epochs / self._schedule.epochs, self._progress.time_share)

    def run(self) -> FitState:
        """Train until the last epoch or the end of the time, and return the last state."""
        state, at, schedule = self._state(), self._progress, self._schedule
        with progress("Fitting", self._fit.progressbar) as show:
            while at.epoch < schedule.epochs and at.time_share < 1:
                switch = None if at.switched else self._fit.full_loss.switch
                if at.stalled and not switch:
                    _log.info("The loss no longer falls at the smallest learning rate")
                    self._recorder.save(state)
                    break
                is_due = switch and (at.stalled or schedule.switch_is_due(switch, at))
                if is_due and not at.steps_in_epoch:
                    self._switch()
                state = self._epoch(show)
        return state

    def _switch(self) -> None:
        """Change to the second loss, starting from the best weights of the first."""
        recorder, switch = self._recorder, self._fit.full_loss.switch
        assert switch
        if recorder.best:
            recorder.save(recorder.best, f".stage1{BEST}")
            self._take_weights_of(recorder.best)
            _log.info("Back to the best checkpoint, of epoch %d", recorder.best.progress.epoch)
        self._schedule.switch(switch, self._progress)
        recorder.best, recorder.best_loss = None, math.inf
        recorder.save(self._state())
        terms = self._session.loss(self._progress).settings.terms
        weights = ", ".join(f"{name} {term.weight:g}" for name, term in terms.items())
        _log.info(
            "Switched to the weights %s, and the rate %g", weights, self._progress.learning_rate
        )

    def _epoch(self, show: Show) -> FitState:
        """Run one epoch, measure its errors, and write the checkpoints that are due."""
        recorder, at, schedule = self._recorder, self._progress, self._schedule
        first_rate = schedule.rate(at.model_copy(update={"steps_in_epoch": 0}))
        rows = {"train": self._updates(show)}
        at.epoch, at.steps_in_epoch, at.epoch_sums = at.epoch + 1, 0, []
        rates = {"lr_epoch_begin": first_rate, "lr_epoch_end": schedule.rate(at)}
        state = self._state()
        rows |= recorder.measure(state.model, self._session.loss(at))

        loss = recorder.held_out_loss(rows) if schedule.params.monitor == "test_loss" else None
        has_stalled = schedule.after_epoch(
            at, rows["train"]["total_loss/train"] if loss is None else loss
        )
        at.stalled = has_stalled and (schedule.params.stop_at_min or self._fit.stop_at_min)
        left = f" Left: {self._time_left(self._share)}"
        title = f"Iteration #{at.epoch}/{schedule.epochs}"
        recorder.log_errors(title, rows, {"epoch": at.epoch, "step": at.step} | rates, left)
        state = FitState(state.model, at.model_copy(), state.slots)
        recorder.end_epoch(state, rows, is_last=at.epoch >= schedule.epochs or at.time_share >= 1)
        return state

    def _updates(self, show: Show) -> Row:
        """Make the updates that are left of this epoch, and return their errors."""
        session, recorder, at = self._session, self._recorder, self._progress
        loss, tally, batching = session.loss(at), Tally.empty(recorder.groups), recorder.batching
        if recorder.writes and len(at.epoch_sums) == len(tally.sums):
            tally.sums[:] = at.epoch_sums
        start, earlier_atoms = time.perf_counter(), recorder.of_all_workers(tally)["atoms"]
        batches, devices = [[batch] for batch in batching.batches(at.epoch)], batching.devices
        batches += [[]] * (-len(batches) % devices)  # in the last step some devices may be idle
        updates = range(at.steps_in_epoch, batching.updates)
        plan = (batches[k * devices : (k + 1) * devices] for k in updates)

        for step in session.objective.steps(plan, loss):
            gradient = session.objective.gradient(self._slots["weights"], step, loss, tally)
            if session.stability:
                gradient = session.stability.added_to(gradient, self._slots["weights"], at)
            rate = self._schedule.rate(at)
            slots = self._adam.update(self._slots, gradient, rate, at.iterations + 1)
            signal, is_finite = session.synchronize(at, tally.loss_sum)
            if slots is None or not is_finite:
                raise recorder.not_finite(at.epoch + 1)
            self._slots = slots
            at.step += 1
            at.steps_in_epoch += 1
            at.iterations += 1
            left = self._time_left(self._share)
            show(self._share, f"{left} left, in epoch {at.epoch + 1}")
            if signal or at.step % (self._fit.checkpoint_freq_steps or math.inf) == 0:
                at.epoch_sums = recorder.of_all_workers(tally).sums.tolist()
                recorder.save(self._state())
            if signal:
                raise Interrupted(signal)
            if at.time_share >= 1:
                break

        tally = recorder.of_all_workers(tally)
        per_atom = (time.perf_counter() - start) / max(tally["atoms"] - earlier_atoms, 1)
        return tally.row("train", loss, batching.global_size, per_atom * tally["atoms"])
