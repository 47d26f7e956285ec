"""A whole fit, from its settings to its report."""

import contextlib
import errno
import logging
import math
import operator
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tensorpotential._support.atomic_write import note_inputs, write_atomically
from tensorpotential._support.progress import working
from tensorpotential.errors import FitError
from tensorpotential.export.writing import require_room_for_saved_model
from tensorpotential.instructions.model_yaml import encode_model_yaml, read_model_yaml
from tensorpotential.model import Model
from tensorpotential.model.formats.fit_checkpoint import FitState, write_fit_state
from tensorpotential.model.formats.fs_writer import encode_fs_file
from tensorpotential.training.adam_fit import AdamFit
from tensorpotential.training.bfgs_fit import BfgsFit
from tensorpotential.training.initial.origin import (
    LATEST,
    Origin,
    Request,
    find_origin,
    restart_checkpoint,
)
from tensorpotential.training.input.settings import Input
from tensorpotential.training.input.unused_keys import report, unused_with_data, unused_with_origin
from tensorpotential.training.interruption import Interrupted
from tensorpotential.training.output import results
from tensorpotential.training.output.folder import Folder
from tensorpotential.training.preparation import Prepared, prepare
from tensorpotential.training.session import Session, open_session
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.training.sets.loading import data_paths, judge_of

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitting:
    settings: Input
    request: Request
    with_fs_file: bool
    began: float  # by time.monotonic

    @property
    def _folder(self) -> Folder:
        return Folder.of(self.settings.seed)

    def run(self, train: Dataset | None = None) -> None:
        """The caller has claimed the folder. `train` is the data, if they have been read."""
        restart = self.request.restart
        checkpoint = None if restart is None else restart_checkpoint(self._folder, restart)
        with _advising_on_writes():
            origin = find_origin(self.settings, self.request, checkpoint)
            report(self.settings, unused_with_origin(self.settings, self.request, origin))
            prepared = prepare(self.settings, origin, train)
            report(self.settings, unused_with_data(self.settings, prepared.sets, prepared.vector))
            if self.with_fs_file:
                encode_fs_file(prepared.state.model)  # refuses any other model, before the fit
            require_room_for_saved_model(self._folder.path / "final_model")
            from tensorpotential.execution.tf import without_remarks

            with without_remarks():
                self._fit(origin, prepared)

    def _fit(self, origin: Origin, prepared: Prepared) -> None:
        fit = self.settings.fit
        with working("Planning the fit"):
            session, state = open_session(self.settings, self.request, origin, prepared, self.began)
        records, loss = session.records, session.loss(state.progress)
        _require_same_start(session, state)
        if origin.is_restart:
            records.recall_best(state, loss)
            _log.info("Going on after epoch %d, step %d", state.progress.epoch, state.progress.step)
        counters = (
            x.progress.model_dump(include={"epoch", "step"}) for x in (state, prepared.state)
        )
        resumes = origin.is_restart and self.request.restart == LATEST and operator.eq(*counters)
        if records.writes:
            self._set_up_folder(origin, prepared, state, resumes)
        if fit.eval_init_stats and not (resumes and (state.progress.epoch or state.progress.step)):
            rows = records.measure(state.model, loss, with_train=True)
            records.note("INITIAL   ", rows, {"epoch": state.progress.epoch})

        with session.signals.deferred():
            last = (AdamFit if fit.optimizer == "Adam" else BfgsFit)(session, state).run()
            if signal := session.agree(last.progress.model_copy())[0]:
                raise Interrupted(signal)
        final = records.best or last
        rows = records.measure(final.model, session.loss(last.progress), with_train=True)
        if records.writes:
            _log.info("The final model has the weights of epoch %d", final.progress.epoch)
            records.note_final(rows, final.progress.epoch)
            shortest = prepared.neighborhoods.shortest
            results.export(final, self._folder, self.with_fs_file, fit.jit_compile)
            with working("Writing the report"):
                results.report(self.settings, prepared.sets, final, shortest, session.budget.spent)
        records.save(replace(last, progress=last.progress.model_copy(update={"finished": True})))
        records.devices.sum_over_workers(np.zeros(1))  # a worker that left early would be missed

    def _set_up_folder(
        self, origin: Origin, prepared: Prepared, state: FitState, resumes: bool
    ) -> None:
        folder, model, at = self._folder, state.model, state.progress
        inputs = [path for paths in data_paths(self.settings.data) for path in paths]
        note_inputs(inputs)
        if not origin.is_restart:
            folder.set_aside_earlier_fit(inputs, at.epoch)
        is_described = origin.is_restart and folder.model_yaml.exists()
        if not is_described or _has_older_record(folder.model_yaml, model):
            description = encode_model_yaml(model.instructions, model.dtype)
            write_atomically({folder.model_yaml: description})
        if not origin.is_restart:
            write_fit_state(state, folder.start_checkpoint)
        if not judge_of(prepared.sets):
            folder.retire_best_checkpoint()
        last_kept = (at.epoch if at.epoch or at.step else -1) if resumes else math.inf
        for name in prepared.sets:
            folder.metrics(name).rewind(last_kept)
        with working("Saving and plotting the data"):
            if self.settings.data.save_dataset:
                results.save_sets(prepared.sets, folder, inputs)
            results.plot_sets(prepared.sets, folder)


@contextlib.contextmanager
def _advising_on_writes() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise FitError(
            f"{error.filename or 'a file'} cannot be written: {error.strerror}. The checkpoints "
            "are whole: make room, and go on with -rl."
        ) from None


def _has_older_record(yaml: Path, model: Model) -> bool:
    """Of the shortest distances. A file without one may be the reference's, and is left alone."""
    return read_model_yaml(yaml).shortest_distances not in (None, model.shortest_distances)


def _require_same_start(session: Session, state: FitState) -> None:
    records = session.records
    weights = zlib.crc32(session.vector.joined(state.model.weights).astype("float32").tobytes())
    own = np.array([weights, state.progress.step, records.sets["train"].atom_count], float)
    if (records.devices.sum_over_workers(own) != own * records.devices.workers).any():
        raise FitError(
            "the workers start from different weights or data. Run them all with the same "
            "arguments, in one folder on a shared file system."
        )
