"""The loop of teacher and student.

A round labels new structures, fits the student to all labels so far, runs MD with it, and tests it
on frames of that MD. The MD also yields the new structures of the next round.
"""

import contextlib
import hashlib
import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential._support.atomic_write import note_inputs
from tensorpotential._support.progress import duration
from tensorpotential.data.frame import Frame
from tensorpotential.data.io.dataframe import bare_atoms
from tensorpotential.errors import DataError, OptionError, TeacherError
from tensorpotential.learning import exploration, results
from tensorpotential.learning.budget import FEWEST_CHECKS, FEWEST_NEW, Budget
from tensorpotential.learning.cells import Material
from tensorpotential.learning.comparison import errors_of
from tensorpotential.learning.folder import Ending, Request, Round, Runs, State, WorkFolder
from tensorpotential.learning.job import Job
from tensorpotential.learning.results import LearnResult
from tensorpotential.learning.student import Lesson, Student, choose_size, details_to, fit_student
from tensorpotential.learning.teachers.external import ExternalLabeller, Waiting
from tensorpotential.learning.teachers.labelling import CalculatorLabeller, Labeller
from tensorpotential.learning.teachers.processes import Teacher, TeacherProcesses
from tensorpotential.training.output.folder import Folder
from tensorpotential.training.output.log_file import LogFile

# A few percent of the training atoms themselves have a grade above 1.
_SHARE_OUTSIDE = 0.05
_LARGEST_FORCE = 100.0  # eV/Å; a label with more is an accident, and is not trained on
_OTHER_METHOD = 0.02  # eV per atom, between the user's data and the teacher
_FAR_OUT = "compressed", "expanded", "dimer"  # kinds of first structures
_PLENTY = 40  # labels in a round; with fewer, none are spent on dimers
_RELABELLED = 2  # structures of the user's data, to find that out

_log = logging.getLogger(__name__)


def run(job: Job, began: float) -> LearnResult:
    """Run the loop, or go on with it. `began` is by time.monotonic."""
    options, log = job.options, LogFile()
    folder = WorkFolder(job.root / "learning" / str(options.seed))
    output = Folder.of(options.seed, job.root)
    _protect_inputs(job.inputs, [output.path, folder.path])
    material = Material(job.structures, options)
    with contextlib.ExitStack() as stack:
        stack.enter_context(log.listening())
        stack.enter_context(Folder(folder.path).claimed())
        log.send_to(folder.path / "log.txt")
        stack.enter_context(details_to(folder.path / "details.log"))
        labeller = stack.enter_context(_labeller(job, material, folder))
        loop = _Loop(job, material, folder, labeller, began)
        try:
            ending = loop.run()
        except Waiting as waiting:
            assert isinstance(labeller, ExternalLabeller)
            folders = labeller.ask_for(waiting.requests)
            return results.waiting(loop.state, folders, labeller.list_file)
        return loop.deliver(ending, output)


def _protect_inputs(inputs: Sequence[Path], outputs: Sequence[Path]) -> None:
    note_inputs(inputs)
    for path in inputs:
        for output in (x for x in outputs if path.resolve().is_relative_to(x.resolve())):
            raise OptionError(
                f"{path} is an input, and {output} would get the results. Give another seed."
            )


@contextlib.contextmanager
def _labeller(job: Job, material: Material, folder: WorkFolder) -> Iterator[Labeller]:
    options = job.options
    if options.external:
        yield ExternalLabeller(folder, options.external, job.read_options, options.skip_missing)
        return
    recipe = job.teacher, options.teacher_args, material.elements
    is_named = isinstance(job.teacher, str | os.PathLike)
    if is_named or options.workers > 1 or options.teacher_timeout:
        log = folder.path / "teacher.log"
        teacher: Teacher = TeacherProcesses(*recipe, options.workers, options.teacher_timeout, log)
    else:
        teacher = Teacher(*recipe)
    with contextlib.closing(teacher):
        yield CalculatorLabeller(teacher, folder)


def _digest(arrays: Sequence[Any]) -> str:
    rounded = (np.round(np.asarray(x, float), 5) + 0.0 for x in arrays)
    return hashlib.sha256(b"".join(x.tobytes() for x in rounded)).hexdigest()[:16]


class _Loop:
    """One run of the loop. Each step is skipped if the state says that it is done."""

    def __init__(
        self, job: Job, material: Material, folder: WorkFolder, labeller: Labeller, began: float
    ) -> None:
        self._job, self._options, self._material = job, job.options, material
        self._folder, self._labeller = folder, labeller
        self.state = self._earlier_state() or self._new_state()
        self._budget = Budget(job.options, self.state, folder, began)

    # ---- beginning, and going on

    def _task(self) -> dict[str, Any]:
        """What must stay the same for labels and rounds to belong together."""
        job, options, cells = self._job, self._options, self._material.supercells
        keys = {"compositions", "atoms", "size", "microseconds"}
        return options.model_dump(mode="json", include=keys) | {
            "temperature": list(options.temperatures),
            "pressure": list(options.pressures),
            "teacher": self._labeller.description.identity,
            "structures": _digest(
                [x for atoms in cells for x in (atoms.cell, *atoms.arrays.values())]
            ),
            "data": _digest([x for f in job.data for x in (f.structure.positions, f.energy or 0)]),
        }

    def _earlier_state(self) -> State | None:
        """The state of an earlier run of this task. A run that has got no label binds nobody."""
        state, folder = self._folder.read_state(), self._folder
        has_work = folder.spent_labels or any(folder.path.glob("jobs/*/*"))
        if not has_work:
            return None
        cure = "To keep its labels, give them as the data of a run with another seed or folder."
        if state is None:
            raise DataError(f"{folder.path} has labels, but its state.json is gone. {cure}")
        for key, value in self._task().items():
            earlier = state.task.get(key)
            is_same = value == earlier
            if isinstance(value, float) and isinstance(earlier, float):
                is_same = math.isclose(value, earlier, rel_tol=1e-4)  # an energy varies by machine
            if not is_same:
                raise OptionError(
                    f"{folder.path} holds a run that differs in its {key}. To go on with it, "
                    f"repeat its command: state.json has the options. {cure}"
                )
        _log.info(
            "Going on in round %d, with %d labels, after %s",
            *(len(state.rounds), folder.count("extxyz"), duration(state.seconds)),
        )
        return state

    def _new_state(self) -> State:
        """Make the first structures, and choose the student's size."""
        material, data, rng = self._material, self._job.data, self._rng(0, 0)
        state = State(task=self._task(), size="")
        relabelled = [bare_atoms(x.structure) for x in _smallest(data)]
        for atoms in relabelled:
            atoms.info["config_type"] = "relabelled"
        budget = Budget(self._options, state, self._folder, 0)
        count = budget.next_labels(len(relabelled) + len(material.elements))
        structures = material.first_structures(rng, max(count // 2, FEWEST_NEW) if data else count)
        state.size = choose_size(structures, material.supercells[0], self._options)
        structures += material.dimers(structures) if count >= _PLENTY else []
        self._folder.write_requests(1, "new", [*relabelled, *material.free_atoms(), *structures])
        self._folder.write_state(state)
        _log.info(
            "A %s model of %s learns from %s, in cells of %s atoms",
            state.size,
            "-".join(material.elements),
            self._labeller.description.name,
            ", ".join(map(str, sorted({len(x) for x in material.supercells}))),
        )
        return state

    def _rng(self, number: int, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._options.seed, number, purpose])

    def _student(self, number: int) -> Student:
        return Student(Folder.of(self._options.seed, self._folder.round(number) / "fit"))

    # ---- the rounds

    def run(self) -> Ending:
        """Run rounds until one of them ends the loop."""
        state, step = self.state, self._budget.step
        while True:
            this, number = state.rounds[-1], len(state.rounds)
            if not this.is_labelled:
                with step():
                    self._label(this, number)
            if not this.training:
                with step():
                    self._fit(this, number)
            if not this.runs:
                with step():
                    self._explore(this, number)
            if not this.is_checked:
                with step():
                    self._check(this, number)
            if self._has_converged(this):
                return "converged"
            is_ordered = any(self._folder.path.glob(f"jobs/{number + 1:02}-*"))  # from outside
            if not is_ordered and (ending := self._budget.exhausted):
                return ending
            with step():
                state.rounds.append(Round())

    def _affordable(self, requests: Sequence[Request], reserved: int) -> list[Request]:
        """The first of these requests, as far as max_labels allows with some held in reserve."""
        settled = sum(self._folder.is_settled(x.name) for x in requests)
        return list(requests[: int(np.clip(self._budget.labels_left + settled - reserved, 0, 1e9))])

    def _label(self, this: Round, number: int) -> None:
        budget = self._budget
        requests = self._affordable(self._folder.requests(number, "new"), budget.checks)
        relabelled = [x for x in requests if x.atoms.info["config_type"] == "relabelled"]
        if relabelled and self._labeller.teacher:  # first, as a refusal would waste the others
            self._labeller.label(relabelled, math.inf, 0)
            _require_same_method(self._job.data, self._folder.labels())
        fewest = FEWEST_NEW + len(relabelled) + sum(len(x.atoms) == 1 for x in requests)
        self._labeller.label(requests, budget.labelling_deadline(number == 1), fewest)
        _require_same_method(self._job.data, self._folder.labels())
        this.is_labelled = True

    def _training_set(self, number: int) -> list[Frame]:
        """The user's data, and all labels up to the new ones of this round."""
        patterns = [f"{k:02}-*" for k in range(1, number)] + [f"{number:02}-new-*"]
        made = [frame for pattern in patterns for frame in self._folder.labels(pattern)]
        sound = [
            frame
            for frame in made
            if frame.config_type != "relabelled"
            and frame.forces is not None
            and np.abs(frame.forces).max() < _LARGEST_FORCE
        ]
        # The fit estimates a free atom that has no label from the lowest pure structure. Cells far
        # from the solid would spoil that estimate, and then contradict it.
        free = {x.structure.numbers[0] for x in sound if x.config_type == "isolated_atom"}
        usable = (
            x for x in sound if x.config_type not in _FAR_OUT or free >= set(x.structure.numbers)
        )
        frames = [*self._job.data, *usable]
        known = {z for x in frames if x.atom_count > 1 for z in bare_atoms(x.structure).symbols}
        if missing := [x for x in self._material.elements if x not in known]:
            raise TeacherError(
                f"no structure with {', '.join(missing)} has got a label. The files *.failed in "
                f"{self._folder.path / 'labels'} say why; if there are none, allow more labels."
            )
        return frames

    def _fit(self, this: Round, number: int) -> None:
        began, frames = time.monotonic(), self._training_set(number)
        start = self._student(number - 1) if number > 1 else self.state.size
        lesson = Lesson(self._folder.round(number) / "fit", frames, start, *self._budget.fit())
        _log.info("Round %d: fitting to %d structures", number, len(frames))
        student = fit_student(lesson, self._options)
        this.training = errors_of(student.model, frames)
        this.fit_seconds = time.monotonic() - began

    def _explore(self, this: Round, number: int) -> None:
        budget, options, student = self._budget, self._options, self._student(number)
        found = exploration.explore(
            student, self._material, options, *budget.exploration(), self._rng(number, 1)
        )
        rng, count = self._rng(number, 2), budget.next_labels(budget.checks)
        checks = exploration.frames_to_check(found.checking, budget.checks, rng)
        new = exploration.frames_to_learn(student, found.picking, count, options.selection, rng)
        # A student that fails at once leaves few frames. Disturbed cells are then the next best.
        new += self._material.first_structures(rng, count - len(new))
        self._folder.write_requests(number, "check", checks)
        self._folder.write_requests(number + 1, "new", new)
        grades = np.concatenate(
            [[], *(x for run in found.checking for x in run.grades[run.settled :])]
        )
        this.runs = Runs(
            count=len(found.checking),
            failed=sum(run.has_failed for run in found.checking),
            picoseconds=sum(run.picoseconds for run in found.checking),
            share_outside=float(np.mean(grades > 1)) if len(grades) else 1,
            largest_grade=grades.max(initial=0),
        )

    def _check(self, this: Round, number: int) -> None:
        budget, labeller = self._budget, self._labeller
        requests = self._affordable(self._folder.requests(number, "check"), 0)
        try:
            labeller.label(requests, budget.labelling_deadline(False), FEWEST_CHECKS)
        except Waiting as waiting:
            # If another round is certain, its structures can go through the queue with these.
            reserved = len(waiting.requests) + budget.checks
            early = self._affordable(self._folder.requests(number + 1, "new"), reserved)
            if not _stays_inside(this) and len(early) >= FEWEST_NEW and not budget.exhausted:
                assert isinstance(labeller, ExternalLabeller)
                waiting.requests += labeller.without_output(early)
            raise
        frames, model = self._folder.labels(f"{number:02}-check-*"), self._student(number).model
        coldest, hottest = self._options.temperatures
        hot = [x for x in frames if x.info["temperature_K"] + 1 > 0.25 * coldest + 0.75 * hottest]
        this.check, this.hot_check = errors_of(model, frames), errors_of(model, hot)
        this.is_checked = True
        _log.info("Round %d: %s", number, results.summary_of(this))

    def _has_converged(self, this: Round) -> bool:
        """Whether the MD stays inside the data, and the errors meet their targets beyond doubt.

        The hottest runs must meet them on their own, or the cold ones could hide their errors.
        """
        options = self._options
        return _stays_inside(this) and all(
            x and x.energy_bound <= options.energy_target and x.forces_bound <= options.force_target
            for x in (this.check, this.hot_check)
        )

    def deliver(self, ending: Ending, output: Folder) -> LearnResult:
        """Write the last student into seed/N, unless it is there."""
        state, number = self.state, len(self.state.rounds)
        outcome = results.Outcome(
            self._job,
            self._material,
            self._folder,
            state,
            ending,
            self._student(number),
            self._labeller,
        )
        if state.delivered != number or not outcome.is_in(output):
            with self._budget.step(), output.claimed():
                results.write(outcome, output, self._budget)
                state.delivered = number
        return results.finished(outcome, output)


def _stays_inside(this: Round) -> bool:
    return bool(this.runs and not this.runs.failed and this.runs.share_outside <= _SHARE_OUTSIDE)


def _smallest(data: Sequence[Frame]) -> list[Frame]:
    """The structures of the user's data that the teacher labels once more."""
    usable = [x for x in data if x.energy is not None and (x.atom_count > 1 or x.volume < 200)]
    return sorted(usable, key=lambda x: x.atom_count)[:_RELABELLED]


def _require_same_method(data: Sequence[Frame], labels: Sequence[Frame]) -> None:
    """Refuse data whose energies are not the teacher's: the student would be true to neither."""
    again = {Path(x.source).stem: x for x in labels if x.config_type == "relabelled"}
    for k, own in enumerate(_smallest(data)):
        if (
            (new := again.get(f"01-new-{k:03}"))
            and own.energy is not None
            and new.energy is not None
        ):
            if abs(gap := (own.energy - new.energy) / own.atom_count) > _OTHER_METHOD:
                raise DataError(
                    f"{own.place} has an energy that is {gap:+.3f} eV per atom from the teacher's, "
                    "so it comes from another method. Leave these data out, or give their "
                    "structures as those to start from, with another seed."
                )
