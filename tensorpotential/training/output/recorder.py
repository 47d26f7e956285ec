"""Measures a fit's errors and writes its metrics and checkpoints, whatever its optimizer is."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from tensorpotential._support.atomic_write import write_atomically
from tensorpotential.errors import FitError, ModelError
from tensorpotential.execution.loading import reading
from tensorpotential.instructions.model_yaml import ModelYaml
from tensorpotential.model import Model
from tensorpotential.model.formats.checkpoint import restore
from tensorpotential.model.formats.fit_checkpoint import FitState, read_fit_state, write_fit_state
from tensorpotential.training.evaluation import Evaluator
from tensorpotential.training.input.settings import Fit
from tensorpotential.training.loss import Loss
from tensorpotential.training.metrics import Row, Tally, log_line, terminal_line
from tensorpotential.training.output.folder import BEST, Folder
from tensorpotential.training.output.metrics_file import json_and_yaml
from tensorpotential.training.sets.batching import Batching, consecutive
from tensorpotential.training.sets.loading import Sets, held_out_name
from tensorpotential.training.trainers.devices import Devices

EpochCallback = Callable[[int, Mapping[str, Row]], object]  # the epoch, and its errors by set

_log = logging.getLogger(__name__)


@dataclass
class Recorder:
    """Keeps the record of one fit: its errors after each epoch, and its best state so far.

    In a fit with several workers, each measures its share of the data, and all get the totals. Only
    the first worker writes files.
    """

    fit: Fit
    sets: Sets
    groups: tuple[str, ...]  # the groups of structures whose errors are reported separately
    batching: Batching
    folder: Folder
    devices: Devices
    best: FitState | None = None  # the state with the lowest held-out loss so far
    best_loss: float = math.inf
    on_epoch: EpochCallback | None = None

    @property
    def writes(self) -> bool:
        """Whether this worker is the one that writes the files."""
        return self.devices.worker == 0

    def loss_divided_by(self, loss: Loss, batch_size: float) -> Loss:
        """The loss divided by the batch size, if `fit.loss_norm_by_batch_size` asks for that."""
        return replace(loss, divisor=batch_size) if self.fit.loss_norm_by_batch_size else loss

    def measure(self, model: Model, loss: Loss, with_train: bool = False) -> dict[str, Row]:
        """The model's errors on each held-out set, and on the training set if `with_train`."""
        sets = {name: x for name, x in self.sets.items() if with_train or name != "train"}
        if not sets:
            return {}
        evaluator, rows = Evaluator(model, sum(x.atom_count for x in sets.values())), {}
        size = self.fit.test_batch_size * self.devices.count
        loss = self.loss_divided_by(loss, size)
        for name, dataset in sets.items():
            start = time.perf_counter()
            batches = consecutive(len(dataset), self.fit.test_batch_size)
            if name == "train":
                batches = self.batching.batches()
            own = batches[self.devices.worker :: self.devices.workers]
            tally = self.of_all_workers(evaluator.tally(dataset, own, loss, self.groups))
            kind = "train" if name == "train" else "test"
            rows[name] = tally.row(kind, loss, size, time.perf_counter() - start)
        return rows

    def of_all_workers(self, tally: Tally) -> Tally:
        """Add up the tallies of all workers."""
        return replace(tally, sums=self.devices.sum_over_workers(tally.sums))

    def log_errors(
        self, title: str, rows: Mapping[str, Row], counters: Row, remark: str = ""
    ) -> None:
        """Log the errors in one line, and append them with the `counters` to the metrics files."""
        short = f"{title} {terminal_line(rows)}{remark}"
        _log.info("%s %s%s", title, log_line(rows), remark, extra={"on_terminal": short})
        for name, row in rows.items() if self.writes else ():
            self.folder.metrics(name).append(row | counters)

    def log_final_errors(self, rows: Mapping[str, Row], epoch: int) -> None:
        """Log the errors of the final model, and write final_metrics.yaml."""
        short = f"FINAL {terminal_line(rows)}"
        _log.info("FINAL      %s", log_line(rows), extra={"on_terminal": short})
        text = json_and_yaml({"epoch": epoch, **rows})
        write_atomically({self.folder.final_metrics: f"{text}\n".encode()})

    def held_out_loss(self, rows: Mapping[str, Row]) -> float | None:
        """The held-out loss that decides which checkpoint is the best, if there is such a set."""
        held_out = held_out_name(self.sets)
        return rows[held_out]["total_loss/test"] if held_out else None

    def save(self, state: FitState, suffix: str = "") -> None:
        """Write the checkpoint with this suffix."""
        if self.writes:
            write_fit_state(state, self.folder.checkpoint(suffix))
            self.folder.drop_start_checkpoint()

    def end_epoch(self, state: FitState, rows: Mapping[str, Row], is_last: bool) -> None:
        """Write the best and the regular checkpoint, if they are due. Stop a diverged fit."""
        loss, epoch = self.held_out_loss(rows), state.progress.epoch
        if loss is not None and not np.isfinite(loss):
            raise self.not_finite(epoch)
        if loss is not None and loss < self.best_loss:
            self.best, self.best_loss = state, loss
            self.save(state, BEST)
        if is_last or epoch % self.fit.checkpoint_freq == 0:
            if self.fit.save_all_regular_checkpoints:
                self.save(state, f".epoch_{epoch}")
            self.save(state)
        if self.on_epoch:
            self.on_epoch(epoch, rows)

    def not_finite(self, epoch: int) -> FitError:
        """The error to raise when the loss is no longer finite."""
        return self.divergence(
            f"the loss turned NaN or infinite in epoch {epoch}, so the fit stopped"
        )

    def divergence(self, problem: str) -> FitError:
        """The error for a fit that has diverged, with what can be done about it."""
        kept = "It has no best checkpoint yet"
        if self.best:
            kept = (
                f"The best checkpoint, of epoch {self.best.progress.epoch}, is kept: "
                "the flags -r -s export it, and -r goes on from it"
            )
        return FitError(
            f"{problem}. {kept}. Lower the learning rate, set clipnorm, and look for structures "
            "with atoms far too close."
        )

    def load_best(self, state: FitState, loss: Loss) -> None:
        """On a restart, load the best checkpoint, so that only a better one replaces it.

        Its loss is measured again, since the data or the loss's weights may have changed.
        """
        if not held_out_name(self.sets) or not self.folder.has_checkpoint(BEST):
            return
        prefix, model = self.folder.checkpoint(BEST), state.model
        description = ModelYaml(tuple(model.instructions.values()), False, model.record)
        try:
            with reading(prefix):
                best = read_fit_state(restore(description, prefix), prefix)
        except ModelError as error:
            _log.warning("The best checkpoint cannot be loaded, and will be replaced: %s", error)
            return
        if state.progress.switched and best.progress.switched is False:
            return  # it is from before the switch of the loss
        found = self.held_out_loss(self.measure(best.model, loss))
        if found is not None and np.isfinite(found):
            self.best, self.best_loss = best, found
