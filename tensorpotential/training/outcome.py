"""Judges a fit that has ended: whether it diverged, which weights it delivers, and whether the
clock cut it short."""

import logging
from dataclasses import replace

import numpy as np

from tensorpotential.model import Model
from tensorpotential.model.formats.fit_checkpoint import FitState, Progress
from tensorpotential.program.arrays import NumpyArrays
from tensorpotential.training.evaluation import Evaluator
from tensorpotential.training.loss import Loss, joined_labels, labels_of
from tensorpotential.training.output.folder import BEST
from tensorpotential.training.output.recorder import Recorder

_SAMPLED_STRUCTURES = 200  # of the training set, on which two models are compared
_DIVERGED = 10  # a loss that has grown by this factor

_log = logging.getLogger(__name__)


def _training_loss(recorder: Recorder, loss: Loss, model: Model | None) -> float:
    """The loss on a sample of the training set.

    Without a model it is that of the crudest guess: the mean energy per atom, and no forces.
    """
    frames = list(recorder.sets["train"].sample(_SAMPLED_STRUCTURES))
    labels = joined_labels(loss.weighted([labels_of(frame) for frame in frames]))
    if model:
        outputs = Evaluator(model, sum(frame.atom_count for frame in frames)).outputs(frames)
    else:
        per_atom = labels["energy"] * labels["per_atom"]
        mean = per_atom @ labels["has_energy"] / max(labels["has_energy"].sum(), 1)
        outputs = mean / labels["per_atom"], 0 * labels["forces"], 0 * labels["stress"]
    with np.errstate(all="ignore"):
        return float(loss.total(NumpyArrays(), labels, loss.deltas, outputs))


def refuse_divergence(recorder: Recorder, loss: Loss, start: FitState, last: FitState) -> None:
    """Raise if the fit has ended far worse than it began, and than no model at all."""
    final = _training_loss(recorder, loss, last.model)
    if final <= _DIVERGED * _training_loss(recorder, loss, None):
        return
    first = _training_loss(recorder, loss, start.model)
    if not final <= _DIVERGED * first:
        raise recorder.divergence(
            f"the fit has diverged: the training loss grew from {first:.3g} to {final:.3g}"
        )


def _prefer_last(recorder: Recorder, loss: Loss, last: FitState) -> None:
    """Make the last state the best one, if it is worse by less than `fit.prefer_last_within`.

    While the learning rate is high, the energies jump from epoch to epoch. Among hundreds of such
    epochs, one suits a small held-out set by chance. The last epoch has settled, which a lower
    training loss confirms.
    """
    best, margin = recorder.best, recorder.fit.prefer_last_within
    if not margin or not best:
        return
    if best.progress.step == last.progress.step:
        return _log.info("fit.prefer_last_within has no effect: the last epoch is the best")
    found = recorder.held_out_loss(recorder.measure(last.model, loss))
    if found is None or found > (1 + margin) * recorder.best_loss:
        return
    if _training_loss(recorder, loss, last.model) <= _training_loss(recorder, loss, best.model):
        _log.info("The last epoch is about as good as epoch %d, and is kept", best.progress.epoch)
        recorder.best, recorder.best_loss = last, found
        recorder.save(last, BEST)


def choose_final(recorder: Recorder, loss: Loss, last: FitState) -> tuple[FitState, FitState]:
    """The state whose model the fit delivers, and the one to keep as the latest checkpoint.

    That is the best state on the held-out set, or else the last one. But a moving average of the
    weights lags behind them, so the weights themselves are delivered if they are better.
    """
    _prefer_last(recorder, loss, last)
    final = recorder.best or last
    if "weights" not in last.slots:
        return final, last
    plain = replace(last, model=last.model.with_weights(last.slots["weights"]))
    if recorder.best:
        found = recorder.held_out_loss(recorder.measure(plain.model, loss))
        is_better = found is not None and found < recorder.best_loss
    else:
        found, averaged = (_training_loss(recorder, loss, x.model) for x in (plain, last))
        is_better = found < averaged
    if not is_better:
        return final, last
    _log.info("The last weights are better than their moving average, and take its place")
    if recorder.best:
        recorder.save(plain, BEST)
        return plain, last
    return plain, plain


def warnings_about_length(progress: Progress, epochs: int) -> list[str]:
    """A warning for the log and the report, if the time budget has ended the fit early."""
    if progress.time_share < 1 or progress.epoch >= epochs:
        return []
    return [
        f"The time budget cut this fit short, after {progress.epoch} of {epochs} planned epochs. "
        "It may not have converged: give it more time with `--minutes`."
    ]
