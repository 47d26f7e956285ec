"""One whole fit: prepare the data and the model, run the optimizer, and write the results."""

import contextlib
import errno
import logging
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from tensorpotential._support.atomic_write import note_inputs, write_atomically
from tensorpotential._support.progress import working
from tensorpotential.errors import FitError
from tensorpotential.export.writing import require_room_for_saved_model
from tensorpotential.instructions.model_yaml import encode_model_yaml, read_model_yaml
from tensorpotential.model import Model
from tensorpotential.model.formats.fit_checkpoint import FitState, write_fit_state
from tensorpotential.model.formats.fs_writer import encode_fs_file
from tensorpotential.training import outcome
from tensorpotential.training.initial.from_data import edited
from tensorpotential.training.initial.starting_point import (
    LATEST,
    StartFlags,
    StartingPoint,
    find_starting_point,
    restart_checkpoint,
)
from tensorpotential.training.input.settings import Input
from tensorpotential.training.input.unused_keys import (
    report_unused,
    unused_with_data,
    unused_with_starting_point,
)
from tensorpotential.training.interruption import Interrupted
from tensorpotential.training.metrics import Row
from tensorpotential.training.optimizers.adam_fit import AdamFit
from tensorpotential.training.optimizers.bfgs_fit import BfgsFit
from tensorpotential.training.output import results
from tensorpotential.training.output.folder import Folder
from tensorpotential.training.output.recorder import EpochCallback
from tensorpotential.training.preparation import Prepared, prepare
from tensorpotential.training.session import Session, open_session
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.training.sets.loading import data_paths, held_out_name

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FitResult:
    """What a fit delivers."""

    model: Model
    metrics: dict[str, Row]  # its errors on "train", and on "validation" and "test" if they exist
    epoch: int  # the epoch whose weights it has


@dataclass(frozen=True)
class Fitting:
    """A fit that is ready to run. The caller has claimed its folder."""

    settings: Input
    flags: StartFlags
    folder: Folder
    began: float  # when the user started it, by time.monotonic
    with_fs_file: bool = False
    on_epoch: EpochCallback | None = None
    is_draft: bool = False  # then only the model and its metrics are written, to save time

    def run(self, train: Dataset | None = None) -> FitResult:
        """Run the fit. `train` is the training files, if they have been read already."""
        restart = self.flags.restart
        checkpoint = None if restart is None else restart_checkpoint(self.folder, restart)
        with _explaining_a_full_disk():
            origin = find_starting_point(self.settings, self.flags, checkpoint)
            report_unused(
                self.settings, unused_with_starting_point(self.settings, self.flags, origin)
            )
            before = origin.state.model if origin.state and not origin.is_restart else None
            origin = edited(self.settings, origin)
            prepared = prepare(self.settings, origin, train)
            report_unused(
                self.settings, unused_with_data(self.settings, prepared.sets, prepared.vector)
            )
            if self.with_fs_file:
                encode_fs_file(prepared.state.model)  # refuses any other model, before the fit
            if self.settings.fit.export_final_model:
                require_room_for_saved_model(self.folder.path / "final_model")
            with working("Planning the fit"):
                session, start = open_session(
                    self.settings,
                    self.flags,
                    origin,
                    prepared,
                    self.folder,
                    self.began,
                    self.is_draft,
                )
            session.recorder.on_epoch = self.on_epoch
            self._begin(session, origin, prepared, start)
            last = self._optimize(session, start)
            return self._end(session, prepared, start, last, before)

    def _begin(
        self, session: Session, origin: StartingPoint, prepared: Prepared, start: FitState
    ) -> None:
        """Set up the folder, and take over what an earlier run of this fit has left."""
        recorder, loss, at = session.recorder, session.loss(start.progress), start.progress
        _require_same_start(session, start)
        if origin.is_restart:
            recorder.load_best(start, loss)
            _log.info("Going on after epoch %d, step %d", at.epoch, at.step)
        stored = prepared.state.progress
        keeps_counters = (at.epoch, at.step) == (stored.epoch, stored.step)
        resumes = origin.is_restart and self.flags.restart == LATEST and keeps_counters
        if recorder.writes:
            self._set_up_folder(origin, prepared, start, resumes)
        if self.settings.fit.eval_init_stats and not (resumes and (at.epoch or at.step)):
            rows = recorder.measure(start.model, loss, with_train=True)
            recorder.log_errors("INITIAL   ", rows, {"epoch": at.epoch})

    def _optimize(self, session: Session, start: FitState) -> FitState:
        """Run the optimizer to its end. A signal stops it where it can be saved."""
        loop = AdamFit if self.settings.fit.optimizer == "Adam" else BfgsFit
        try:
            # NumPy's matrices are small here, and its idle threads would slow down the trainer's.
            with session.signals.deferred(), threadpool_limits(1, "blas"):
                last = loop(session, start).run()
                if signal := session.synchronize(last.progress.model_copy()).signal:
                    raise Interrupted(signal)
        except Interrupted:  # all workers have agreed on it
            session.recorder.devices.finish()
            raise
        return last

    def _end(
        self,
        session: Session,
        prepared: Prepared,
        start: FitState,
        last: FitState,
        before: Model | None,
    ) -> FitResult:
        """Choose the final model, and write the results. The slow export comes last.

        `before` is the model that was loaded, if this is a fine-tuning.
        """
        recorder, loss = session.recorder, session.loss(last.progress)
        outcome.refuse_divergence(recorder, loss, start, last)
        final, last = outcome.choose_final(recorder, loss, last)
        rows = recorder.measure(final.model, loss, with_train=True)
        if recorder.writes:
            _log.info("The final model has the weights of epoch %d", final.progress.epoch)
            recorder.log_final_errors(rows, final.progress.epoch)
        if recorder.writes and not self.is_draft:
            warnings = outcome.warnings_about_length(last.progress, session.epochs)
            with working("Writing the report"):
                seconds = session.budget.spent
                verdict = results.report(
                    self.settings, self.folder, prepared, final, before, seconds, warnings
                )
            results.export(final.model, self.folder, self.with_fs_file, self.settings.fit)
            _log.info("%s", verdict)
        recorder.save(replace(last, progress=last.progress.model_copy(update={"finished": True})))
        recorder.devices.finish()
        return FitResult(final.model, rows, final.progress.epoch)

    def _set_up_folder(
        self, origin: StartingPoint, prepared: Prepared, state: FitState, resumes: bool
    ) -> None:
        """Write model.yaml and the data as used, and drop the metrics that will be repeated."""
        folder, model, at = self.folder, state.model, state.progress
        inputs = [path for paths in data_paths(self.settings.data) for path in paths]
        note_inputs(inputs)
        if not origin.is_restart:
            folder.set_aside_earlier_fit(inputs, at.epoch)
        is_described = origin.is_restart and folder.model_yaml.exists()
        # A model.yaml without a record may be upstream GRACE's, and is left alone.
        record = read_model_yaml(folder.model_yaml).record if is_described else None
        if not is_described or (record and record != model.record):
            write_atomically(
                {folder.model_yaml: encode_model_yaml(model.instructions, model.dtype)}
            )
        if not origin.is_restart:
            write_fit_state(state, folder.start_checkpoint)
        if not held_out_name(prepared.sets):
            folder.retire_best_checkpoint()
        last_kept = (at.epoch if at.epoch or at.step else -1) if resumes else math.inf
        for name in prepared.sets:
            folder.metrics(name).rewind(last_kept)
        if self.is_draft:
            return
        with working("Saving and plotting the data"):
            if self.settings.data.save_dataset:
                results.save_sets(prepared.sets, folder, inputs)
            results.plot_sets(prepared.sets, folder)


@contextlib.contextmanager
def _explaining_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise FitError(
            f"{error.filename or 'a file'} cannot be written: {error.strerror}. The checkpoints "
            "are whole: make room, and go on with -rl."
        ) from None


def _require_same_start(session: Session, state: FitState) -> None:
    """Refuse workers that differ, since their summed gradients would belong to no model."""
    recorder = session.recorder
    weights = zlib.crc32(session.vector.joined(state.model.weights).astype("float32").tobytes())
    own = np.array([weights, state.progress.step, recorder.sets["train"].atom_count], float)
    if (recorder.devices.sum_over_workers(own) != own * recorder.devices.workers).any():
        raise FitError(
            "the workers start from different weights or data. Run them all with the same "
            "arguments, in one folder on a shared file system."
        )
