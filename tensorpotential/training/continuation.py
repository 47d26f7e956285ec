"""How long a fit is, and what it keeps of the counters and the optimizer that it has loaded."""

import logging
import math
from dataclasses import replace

from tensorpotential.formats.fit_checkpoint import FitState, Progress
from tensorpotential.training.settings import Fit, Input
from tensorpotential.training.start import Origin, Request

_FEWEST_EPOCHS, _MOST_EPOCHS = 10, 5000

_log = logging.getLogger(__name__)


def epochs_of_fit(settings: Input, updates: int) -> int:
    """`updates` are those of one epoch."""
    fit, is_tuning = settings.fit, bool(settings.potential.finetune_foundation_model)
    if fit.maxiter != "auto" and not fit.target_total_updates:
        return fit.maxiter
    if fit.optimizer == "Adam":
        epochs = math.ceil(
            (fit.target_total_updates or (10_000 if is_tuning else 50_000)) / updates
        )
    else:
        epochs = fit.target_total_updates or (100 if is_tuning else 500)
    limited = min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS)
    if fit.target_total_updates and limited != epochs:
        message = "fit.target_total_updates means %d epochs, and is limited to %d; maxiter is not"
        _log.warning(message, epochs, limited)
    return limited


def continued(
    state: FitState, fit: Fit, request: Request, origin: Origin, updates: int, finished: bool
) -> FitState:
    """`finished` says whether the fit in the folder ran to its end."""
    at = state.progress.model_copy(update={"finished": False})
    # The resets in input.yaml were meant for the fit's start, and not for going on after a kill.
    obeys = not (origin.is_restart and at.began_with_reset and not finished)
    if not origin.is_restart or finished:
        at.seconds, at.time_share, at.stalled = 0.0, 0.0, False
    if not origin.is_restart:
        at.switched, at.rate_factor, at.plateau_loss, at.plateau_epochs = None, 1.0, None, 0
        at.steps_in_epoch, at.epoch_sums, at.began_with_reset = 0, [], False
    if request.reset_epoch_and_step or (obeys and fit.reset_epoch_and_step):
        rate = at.learning_rate if origin.is_restart else None
        at = Progress(iterations=at.iterations, learning_rate=rate, began_with_reset=True)
    if obeys and fit.reset_optimizer:
        state = replace(state, slots={})
        at.iterations, at.learning_rate, at.began_with_reset = 0, None, True
    if at.steps_in_epoch and request.skip_rest_of_epoch:
        at.steps_in_epoch = updates
    return replace(state, progress=at)
