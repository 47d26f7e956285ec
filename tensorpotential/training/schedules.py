"""The learning rate, and the clock of a fit with a time budget."""

import math
import time
from dataclasses import dataclass

from tensorpotential.formats.fit_checkpoint import Progress
from tensorpotential.training.settings import Fit, SchedulerParams, Switch

_AUTO_SWITCH = 0.75


@dataclass(frozen=True)
class Schedule:
    """All that changes is in the `Progress`, and hence in the checkpoints."""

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
        """For the next update."""
        if self.has_plateau:
            return self.start_rate if progress.learning_rate is None else progress.learning_rate
        return progress.rate_factor * self._planned(progress)

    def _planned(self, progress: Progress) -> float:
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
        return cold + (rate - cold) * t / warmup if t < warmup else rate

    def after_epoch(self, progress: Progress, loss: float) -> bool:
        """Whether patience has run out at the smallest rate."""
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
        after = _AUTO_SWITCH if switch.after_iter == "auto" else switch.after_iter
        if after >= 1:
            return progress.epoch >= after
        return progress.epoch >= max(int(after * self.epochs), 1) or progress.time_share >= after

    def switch(self, switch: Switch, progress: Progress) -> None:
        old = self.rate(progress)
        new = switch.learning_rate or old * (switch.learning_rate_reduction_factor or 1)
        progress.learning_rate, progress.rate_factor = new, new / old if old else 1
        progress.switched, progress.plateau_loss, progress.plateau_epochs = True, None, 0


class Budget:
    """Spreads what is left of the schedule over the time that is left."""

    def __init__(self, minutes: float | None, began: float, progress: Progress) -> None:
        self._seconds = math.inf if minutes is None else 60 * minutes
        self._began = began - progress.seconds
        self._last: float | None = None
        self.reserve = 0.0  # for what follows the last update

    @property
    def spent(self) -> float:
        return time.monotonic() - self._began

    @property
    def left(self) -> float:
        return self._seconds - self.reserve - self.spent

    def advanced(self, share: float) -> float:
        """Call it after each update. The time before the first is not the schedule's."""
        now, last = time.monotonic(), self._last
        self._last = now
        if self.left <= 0:
            return 1.0
        return (
            share if last is None else share + (1 - share) * (now - last) / (now - last + self.left)
        )
