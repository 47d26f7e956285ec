"""What a fit measures and keeps after each epoch, whatever its optimizer."""

import logging
import math
import time
from collections.abc import Mapping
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
from tensorpotential.training.metrics import Row, Tally, log_line
from tensorpotential.training.output.folder import BEST, Folder
from tensorpotential.training.output.metrics_file import json_and_yaml
from tensorpotential.training.sets.batching import Batching, consecutive
from tensorpotential.training.sets.loading import Sets, judge_of
from tensorpotential.training.trainers.devices import Devices

_log = logging.getLogger(__name__)


@dataclass
class Records:
    """Every worker measures its share, and knows all results. Only the first one writes."""

    fit: Fit
    sets: Sets
    groups: tuple[str, ...]
    batching: Batching
    folder: Folder
    devices: Devices
    best: FitState | None = None
    best_loss: float = math.inf

    @property
    def writes(self) -> bool:
        return self.devices.worker == 0

    def loss_divided_by(self, loss: Loss, batch_size: float) -> Loss:
        return replace(loss, divisor=batch_size) if self.fit.loss_norm_by_batch_size else loss

    def measure(self, model: Model, loss: Loss, with_train: bool = False) -> dict[str, Row]:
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
        return replace(tally, sums=self.devices.sum_over_workers(tally.sums))

    def note(self, title: str, rows: Mapping[str, Row], counters: Row, remark: str = "") -> None:
        _log.info("%s %s%s", title, log_line(rows), remark)
        for name, row in rows.items() if self.writes else ():
            self.folder.metrics(name).append(row | counters)

    def note_final(self, rows: Mapping[str, Row], epoch: int) -> None:
        _log.info("FINAL      %s", log_line(rows))
        text = json_and_yaml({"epoch": epoch, **rows})
        write_atomically({self.folder.final_metrics: f"{text}\n".encode()})

    def judged_loss(self, rows: Mapping[str, Row]) -> float | None:
        judge = judge_of(self.sets)
        return rows[judge]["total_loss/test"] if judge else None

    def save(self, state: FitState, suffix: str = "") -> None:
        if self.writes:
            write_fit_state(state, self.folder.checkpoint(suffix))
            self.folder.drop_start_checkpoint()

    def end_epoch(self, state: FitState, rows: Mapping[str, Row], is_last: bool) -> None:
        loss, epoch = self.judged_loss(rows), state.progress.epoch
        if loss is not None and not np.isfinite(loss):
            raise self.divergence(epoch)
        if loss is not None and loss < self.best_loss:
            self.best, self.best_loss = state, loss
            self.save(state, BEST)
        if is_last or epoch % self.fit.checkpoint_freq == 0:
            if self.fit.save_all_regular_checkpoints:
                self.save(state, f".epoch_{epoch}")
            self.save(state)

    def divergence(self, epoch: int) -> FitError:
        kept = "It has no best checkpoint yet"
        if self.best:
            kept = (
                f"The best checkpoint, of epoch {self.best.progress.epoch}, is kept: "
                "the flags -r -s export it, and -r goes on from it"
            )
        return FitError(
            f"the loss turned NaN or infinite in epoch {epoch}, so the fit stopped. {kept}. Lower "
            "the learning rate, set clipnorm, and look for structures with atoms far too close."
        )

    def recall_best(self, state: FitState, loss: Loss) -> None:
        """The stored best is measured anew, since data or loss may have changed."""
        if not judge_of(self.sets) or not self.folder.has_checkpoint(BEST):
            return
        prefix, model = self.folder.checkpoint(BEST), state.model
        description = ModelYaml(tuple(model.instructions.values()), False, model.shortest_distances)
        try:
            with reading(prefix):
                best = read_fit_state(restore(description, prefix), prefix)
        except ModelError as error:
            _log.warning("The best checkpoint is of no use, and will be replaced: %s", error)
            return
        if state.progress.switched and best.progress.switched is False:
            return
        found = self.judged_loss(self.measure(best.model, loss))
        if found is not None and np.isfinite(found):
            self.best, self.best_loss = best, found
