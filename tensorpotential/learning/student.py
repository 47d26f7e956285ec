"""The student: chooses its size, fits it, and builds its extrapolation grades."""

import contextlib
import logging
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from tensorpotential._support.atomic_write import write_atomically
from tensorpotential.calculator import TPCalculator
from tensorpotential.data.frame import Frame
from tensorpotential.data.io.extxyz import write_extxyz
from tensorpotential.errors import OptionError
from tensorpotential.execution.loading import load_model
from tensorpotential.execution.structure import Structure
from tensorpotential.foundation.cache import UQ_ARTIFACTS
from tensorpotential.grades.cluster_file import ClusterFile, encode_cluster_file
from tensorpotential.grades.npz import Archive
from tensorpotential.learning.job import Options
from tensorpotential.model import Model
from tensorpotential.training.fit import Fitting
from tensorpotential.training.initial.architecture import DataFacts, new_instructions
from tensorpotential.training.initial.starting_point import StartFlags
from tensorpotential.training.input.automatic import SIZES, write_automatic_input
from tensorpotential.training.input.fine_tuning import Tuning
from tensorpotential.training.input.reading import apply_overrides
from tensorpotential.training.input.settings import Fit
from tensorpotential.training.interruption import Interrupted
from tensorpotential.training.output.folder import Folder
from tensorpotential.training.output.log_file import LogFile
from tensorpotential.uq.cluster_model import ClusterOptions, build_cluster_model
from tensorpotential.uq.training_atoms import TrainingStructure

LOG = "log.txt"  # of a fit
_DEFAULT_SIZE = "medium"
_TIMED_ATOMS, _TIMED_CALLS = 400, 5
_SPARE = 1.1  # a size must be this much faster than asked, since a fitted model differs a little
# Few features and clusters, because the first rounds have only a few thousand atoms.
_CLUSTERS = ClusterOptions(n_clusters=(1, 2, 4), rp_dim=32)
_GRADED_STRUCTURES = 3000  # the most from which the grades are built
# The packages whose messages would drown those of the loop.
_DETAILED = "data", "execution", "export", "grades", "model", "training", "uq"

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def details_to(path: Path | None) -> Iterator[None]:
    """Within this block the log of a fit goes to this file alone, or without one to nowhere."""
    handler: logging.Handler = logging.NullHandler()
    if path:
        handler = LogFile()
        handler.send_to(path)
    with contextlib.ExitStack() as stack:
        for logger in (logging.getLogger(f"tensorpotential.{name}") for name in _DETAILED):
            stack.callback(logger.setLevel, logger.level)
            stack.callback(setattr, logger, "propagate", logger.propagate)
            stack.callback(logger.removeHandler, handler)
            logger.setLevel(logging.INFO)
            logger.propagate = False
            logger.addHandler(handler)
        yield


@dataclass(frozen=True)
class Student:
    """A fitted model with its grades, in the folder of its fit."""

    folder: Folder

    @cached_property
    def model(self) -> Model:
        return load_model(self.folder.path)

    @cached_property
    def clusters(self) -> ClusterFile:
        path = self.folder.path / UQ_ARTIFACTS
        return ClusterFile(path, Archive(path))

    def calculator(self) -> TPCalculator:
        """A calculator with grades. It stays on the CPU, as the cells are small."""
        return TPCalculator(self.folder.path, backend="native")


def seconds_per_call(model: Model, structures: Sequence[Atoms], threads: int) -> list[float]:
    """For each structure, the shortest of a few times that the model takes for its forces."""
    calc, rng = TPCalculator(model, backend="native", threads=threads), np.random.default_rng(0)
    times = np.zeros((len(structures), _TIMED_CALLS + 1))
    for atoms, row in zip((x.copy() for x in structures), times, strict=True):
        for call in range(len(row)):
            atoms.positions += rng.normal(0, 1e-3, (len(atoms), 3))
            began = time.perf_counter()
            calc.get_forces(atoms)
            row[call] = time.perf_counter() - began
    return times.min(axis=1).tolist()


def microseconds_per_atom(model: Model, cell: Atoms) -> float:
    """The time of an MD step on one core, in a cell large enough to hide the cost of Python."""
    while len(cell) < _TIMED_ATOMS and cell.pbc.any():
        lengths = np.where(cell.pbc, cell.cell.lengths(), np.inf)
        cell = cell * (1 + np.eye(3, dtype=int)[lengths.argmin()])
    return 1e6 * seconds_per_call(model, [cell], 1)[0] / len(cell)


def choose_size(structures: Sequence[Atoms], cell: Atoms, options: Options) -> str:
    """The size that the user has named, or the largest that is fast enough on this machine.

    The settings for the fits are checked too, so that a mistake in them costs no label.
    """
    frames = [Frame(Structure.of(x), "", k) for k, x in enumerate(structures)]
    elements = sorted({symbol for atoms in structures for symbol in atoms.symbols})
    sizes = list(SIZES)[::-1] if options.microseconds else [options.size or _DEFAULT_SIZE]
    with tempfile.TemporaryDirectory() as scratch, details_to(None):
        write_extxyz(frames, file := Path(scratch, "structures.extxyz"))
        for size in sizes:
            path, overrides = Path(scratch, f"{size}.yaml"), _overrides(options, True)
            settings, _ = write_automatic_input(path, [str(file)], None, overrides, None, size)
            instructions = new_instructions(settings, DataFacts(elements))
            if not options.microseconds:
                return size
            model = Model(instructions, dtype=settings.potential.param_dtype or "float32")
            if (found := _SPARE * microseconds_per_atom(model, cell)) <= options.microseconds:
                return size
    raise OptionError(
        f"even the smallest model needs {found:.3g} µs for each atom of this material on one core "
        f"of this machine. Allow more than {options.microseconds:g} microseconds."
    )


def _overrides(options: Options, is_first: bool, *others: str) -> list[str]:
    """The changes to the automatic settings of a fit. The user's come last, and so prevail.

    No labels are held out, since each student is tested on new trajectories. The native trainer
    starts at once, where TensorFlow would compile in every round.
    """
    own = ["data.validation_size=", "fit.prefer_last_within=", "fit.trainer=native"]
    given = [x for x in options.settings if is_first or x.lstrip().startswith("fit")]
    return [*own, "fit.eval_init_stats=", f"seed={options.seed}", *others, *given]


@dataclass(frozen=True)
class Lesson:
    """One fit of the student. It ends after the updates or the seconds, whichever is first."""

    folder: Path  # it gets input.yaml and seed/N
    frames: Sequence[Frame]
    start: Student | str  # the last student, or the size of the first
    updates: int
    seconds: float


def fit_student(lesson: Lesson, options: Options) -> Student:
    """Fit a student and build its grades. What a stopped run has left of this fit is dropped."""
    began, root = time.monotonic(), lesson.folder
    shutil.rmtree(root, ignore_errors=True)
    folder, is_first = Folder.of(options.seed, root), isinstance(lesson.start, str)
    tuning = (
        None if isinstance(lesson.start, str) else Tuning(lesson.start.folder.path, goes_on=True)
    )
    own = [f"fit.minutes={lesson.seconds / 60:.4f}", "fit.export_final_model=false"]
    if not any(x.lstrip().startswith("fit.maxiter") for x in options.settings):
        own += ["fit.maxiter=auto", f"fit.target_total_updates={lesson.updates}"]
    with details_to(folder.log(LOG)):
        write_extxyz(lesson.frames, file := root / "train.extxyz")
        settings, train = write_automatic_input(
            root / "input.yaml",
            [str(file)],
            None,
            _overrides(options, is_first, *own),
            tuning,
            lesson.start if isinstance(lesson.start, str) else None,
        )
        try:
            result = Fitting(settings, StartFlags(), folder, began, is_draft=True).run(train)
        except Interrupted:
            raise KeyboardInterrupt from None
        bound = (x for x in train.sample(_GRADED_STRUCTURES) if x.atom_count > 1)
        samples = [TrainingStructure(x.structure, x.place) for x in bound]
        arrays, _ = build_cluster_model(result.model, samples, _CLUSTERS, root)
        write_atomically({folder.path / UQ_ARTIFACTS: encode_cluster_file(result.model, arrays)})
    return Student(folder)


def exports_of(options: Options) -> Fit:
    """The section `fit` with only the user's settings, which say what is exported at the end."""
    document: dict[str, Any] = {"fit": {}}
    apply_overrides(document, options.settings)
    keys = document["fit"].keys() & {"export_final_model", "jit_compile"}
    return Fit.model_validate({key: document["fit"][key] for key in keys})
