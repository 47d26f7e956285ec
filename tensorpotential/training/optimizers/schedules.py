"""The schedule of the learning rate, and the clock of a fit that has a time budget."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from tensorpotential.model.formats.fit_checkpoint import Progress
from tensorpotential.training.input.settings import Fit, SchedulerParams, Switch

_AUTO_SWITCH = 0.75  # the share of a fit after which `after_iter: auto` switches the loss
_LEAST_SHARE = 0.2  # of a time budget that goes into updates, however slow the rest is

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    """Gives the learning rate of each update, and says when to switch the loss.

    It has no state of its own. All that changes is in the `Progress`, and so in the checkpoints.
    """

    kind: str | None
    params: SchedulerParams
    start_rate: float
    updates: int  # in an epoch
    epochs: int

    @classmethod
    def of(cls, fit: Fit, updates: int, epochs: int) -> "Schedule":
        return cls(*fit.schedule, fit.adam.learning_rate, updates, epochs)

    @property
    def has_plateau(self) -> bool:
        return self.kind == "reduce_on_plateau"

    def rate(self, progress: Progress) -> float:
        """The learning rate for the next update."""
        if self.has_plateau:
            return self.start_rate if progress.learning_rate is None else progress.learning_rate
        return progress.rate_factor * self._planned(progress)

    def _planned(self, progress: Progress) -> float:
        """The rate of a fixed schedule. It follows the updates or the clock, whichever is ahead."""
        high, low = self.start_rate, self.params.minimum_learning_rate
        if self.kind is None:
            return high
        t = progress.epoch * self.updates + progress.steps_in_epoch
        warmup = math.floor(self.params.warmup_epochs * self.updates)
        x = max((t - warmup) / max(self.epochs * self.updates - warmup - 1, 1), progress.time_share)
        x = min(x, 1)
        if self.kind == "cosine_decay":
            rate = low + (high - low) * (1 + math.cos(math.pi * x)) / 2
        else:
            rate = (
                high + (low - high) * x if self.kind == "linear_decay" else high * (low / high) ** x
            )
        cold = self.params.cold_learning_rate
        done = max(t, progress.time_share * self.epochs * self.updates)
        return cold + (rate - cold) * done / warmup if done < warmup else rate

    def after_epoch(self, progress: Progress, loss: float) -> bool:
        """Lower the rate on a plateau. Returns whether it is stuck at the smallest rate."""
        if not self.has_plateau:
            return False
        params, rate = self.params, self.rate(progress)
        if progress.plateau_loss is None or loss < progress.plateau_loss:
            progress.plateau_loss = loss
            progress.plateau_epochs = min(progress.plateau_epochs + 1, 0)
            return False
        progress.plateau_epochs += 1
        if progress.plateau_epochs <= params.patience:
            return False
        progress.plateau_epochs = -params.cooldown
        if rate <= params.minimum_learning_rate:
            return True
        progress.learning_rate = max(rate * params.reduction_factor, params.minimum_learning_rate)
        return False

    def switch_is_due(self, switch: Switch, progress: Progress) -> bool:
        """Whether the fit has reached the point at which its loss changes."""
        after = _AUTO_SWITCH if switch.after_iter == "auto" else switch.after_iter
        if after >= 1:
            return progress.epoch >= after
        return progress.epoch >= max(int(after * self.epochs), 1) or progress.time_share >= after

    def switch(self, switch: Switch, progress: Progress) -> None:
        """Record the switch of the loss, and change the learning rate as it asks."""
        old = self.rate(progress)
        new = switch.learning_rate or old * (switch.learning_rate_reduction_factor or 1)
        progress.learning_rate, progress.rate_factor = new, new / old if old else 1
        progress.switched, progress.stalled = True, False
        progress.plateau_loss, progress.plateau_epochs = None, 0


class Budget:
    """The clock of a fit. It spreads the rest of the schedule over the time that is left.

    `closing` returns the seconds to keep free for the report and the export.
    """

    def __init__(
        self, minutes: float | None, began: float, progress: Progress, closing: Callable[[], float]
    ) -> None:
        self._seconds = math.inf if minutes is None else 60 * minutes
        self._began, self._closing = began - progress.seconds, closing
        self._last: float | None = None
        self._end = math.inf

    @property
    def spent(self) -> float:
        return time.monotonic() - self._began

    def advanced(self, share: float) -> float:
        """The share of the schedule that has passed by the clock, given that before this update.

        The time until the end of the first update does not count, since it may include compiling.
        """
        if self._seconds == math.inf:
            return 0.0
        if self._last is None:
            self._end = self._seconds - self._closing()
            if (least := self.spent + _LEAST_SHARE * self._seconds * (1 - share)) > self._end:
                _log.warning(
                    "Starting and exporting leave too little time to train, so the fit will take "
                    "about %.0f s longer than it was given",
                    least - self._end,
                )
                self._end = least
            self._last = self.spent
        last, self._last = self._last, self.spent
        if self._last >= self._end:
            return 1.0
        return share + (1 - share) * (self._last - last) / (self._end - last)
