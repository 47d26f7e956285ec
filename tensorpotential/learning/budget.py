"""Shares the time and the labels among the steps of the loop.

Early fits are short, since they only have to lead the MD somewhere new. The last one gets at least
a quarter of the time, because the accuracy depends most on it.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tensorpotential.learning.folder import Ending, State, WorkFolder
from tensorpotential.learning.job import Options
from tensorpotential.learning.teachers.labelling import SECONDS

# The shares of the whole time that one step may take:
_FIRST_LABELS, _LABELS, _FIT, _EXPLORATION, _COMPARISON = 0.2, 0.05, 0.08, 0.03, 0.12
_LAST_FIT = 0.25  # this one is the least
_DELIVERY_SECONDS = 40  # for the tests of the student's physics, the report and the SavedModel
_LEAST_FIT_SECONDS = 12
_SLOW_TEACHER = 10.0  # seconds for a label; such a teacher is asked for nothing but labels
# A comparison needs no more time than these calls of the teacher take, and these seconds. They are
# for ASE's optimizers and phonopy's search for symmetry, which take longer than a fast teacher.
_COMPARED_CALLS, _SECONDS_BETWEEN_CALLS = 5000, 60
# A fit is longer by so many updates in each round, up to the second number. The third is the last.
_UPDATES, _MOST_UPDATES, _LAST_UPDATES = 2000, 12_000, 30_000
_STEPS, _MOST_STEPS = 1500, 4500  # the same, for the steps of one MD run
_PER_ROUND = 8, 48, 96  # the fewest new labels, those if the teacher's speed is unknown, the most
_ROUNDS = 5  # among which a limited number of labels is shared
FEWEST_CHECKS, _MOST_CHECKS = 2, 24
FEWEST_NEW = 4


class Budget:
    """The clock and the count of labels of one run, which go on from those of earlier runs."""

    def __init__(self, options: Options, state: State, folder: WorkFolder, began: float) -> None:
        self._options, self._state, self._folder = options, state, folder
        self._total = 60 * options.minutes
        self._last_step = began  # when the last step ended, by time.monotonic

    @contextmanager
    def step(self) -> Iterator[None]:
        """Count the time of a step, and save the state. A step that is stopped costs no time."""
        yield
        now, state = time.monotonic(), self._state
        state.seconds += now - self._last_step
        state.rounds[-1].seconds += now - self._last_step
        self._last_step = now
        self._folder.write_state(state)

    @property
    def spent(self) -> float:
        return self._state.seconds + time.monotonic() - self._last_step

    @property
    def _seconds_per_label(self) -> float | None:
        times = [x.info[SECONDS] for x in self._folder.labels() if SECONDS in x.info]
        return max(float(np.median(times)), 1e-4) if times else None

    @property
    def comparison_seconds(self) -> float:
        """The time for the teacher's own MD and properties."""
        per_label = self._seconds_per_label if self._options.comparison else None
        if not per_label or per_label > _SLOW_TEACHER:
            return 0.0
        return min(_COMPARISON * self._total, _COMPARED_CALLS * per_label + _SECONDS_BETWEEN_CALLS)

    @property
    def left(self) -> float:
        """The seconds until the results have to be begun."""
        closing = self.comparison_seconds + min(_DELIVERY_SECONDS, 0.3 * self._total)
        return self._total - closing - self.spent

    # ---- labels

    @property
    def new_labels(self) -> int:
        """The structures that a round adds to the training set."""
        options, (fewest, count, most) = self._options, _PER_ROUND
        if options.labels_per_round:
            return options.labels_per_round
        if per_label := self._seconds_per_label:
            affordable = _LABELS * self._total * options.workers / per_label
            count = round(np.clip(affordable, max(fewest, options.workers), most))
        if options.max_labels:  # a fifth of them go into the checks
            return min(count, max(round(0.8 * options.max_labels / _ROUNDS), fewest))
        return count

    def next_labels(self, promised: int) -> int:
        """The new labels of the next round, after `promised` others.

        It takes any rest of max_labels that would be too small for a round of its own.
        """
        rest = self.labels_left - promised - self.new_labels - self.checks
        return self.new_labels + (int(rest) if 0 < rest < self.checks + FEWEST_NEW else 0)

    @property
    def checks(self) -> int:
        """The structures on which a round tests its student. Later rounds train on them."""
        return int(np.clip(self.new_labels // 4, FEWEST_CHECKS, _MOST_CHECKS))

    @property
    def labels_left(self) -> float:
        return (self._options.max_labels or math.inf) - self._folder.spent_labels

    def labelling_deadline(self, is_first: bool) -> float:
        """When to stop labelling, by time.monotonic, if the teacher is slower than expected."""
        return time.monotonic() + (_FIRST_LABELS if is_first else 2 * _LABELS) * self._total

    # ---- fits and MD

    @property
    def _rest_of_a_round(self) -> float:
        """The seconds that a round takes apart from its fit, as far as that is known."""
        done = [x for x in self._state.rounds if x.is_checked]
        return done[-1].seconds - done[-1].fit_seconds if done else _EXPLORATION * self._total

    def fit(self) -> tuple[int, float]:
        """The most updates and seconds of this round's fit."""
        checking = self.checks * (self._seconds_per_label or 0) / self._options.workers
        left = self.left - _EXPLORATION * self._total - checking
        seconds = _FIT * self._total
        is_last = self.labels_left - self.checks < self.checks + FEWEST_NEW
        if is_last or left - seconds - self._rest_of_a_round < _LAST_FIT * self._total:
            return _LAST_UPDATES, max(left, _LEAST_FIT_SECONDS)
        updates = min(_UPDATES * len(self._state.rounds), _MOST_UPDATES)
        return updates, max(seconds, _LEAST_FIT_SECONDS)

    def exploration(self) -> tuple[int, float]:
        """The most steps of each of this round's MD runs, and the most seconds of them all."""
        return min(_STEPS * len(self._state.rounds), _MOST_STEPS), _EXPLORATION * self._total

    @property
    def exhausted(self) -> Ending | None:
        """What does not suffice for another round, if anything."""
        if self.labels_left < self.checks + FEWEST_NEW:
            return "labels"
        needed = self._rest_of_a_round + max(_FIT * self._total, _LEAST_FIT_SECONDS)
        return "time" if self.left < needed else None
