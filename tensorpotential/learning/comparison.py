"""Compares the student with its teacher: errors, speed, the structure in MD, and properties.

The last two need thousands of calls of the teacher. They go as far as their time allows, and a
teacher as slow as DFT is not asked at all.
"""

import contextlib
import itertools
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError
from ase.data import atomic_numbers

from tensorpotential._support.progress import working
from tensorpotential.calculator import TPCalculator
from tensorpotential.calculator.short_bonds import expecting_short_bonds
from tensorpotential.data.frame import Frame
from tensorpotential.data.io.dataframe import bare_atoms
from tensorpotential.errors import StructureError
from tensorpotential.learning.cells import bonds_of, is_bulk, put_in_box
from tensorpotential.learning.exploration import (
    STRIDE,
    Conditions,
    run_student,
    time_step,
    trajectory,
)
from tensorpotential.learning.folder import Errors
from tensorpotential.learning.student import Student, seconds_per_call
from tensorpotential.learning.teachers.labelling import SECONDS
from tensorpotential.learning.teachers.processes import Question, Teacher
from tensorpotential.model import Model
from tensorpotential.training.evaluation import Evaluator
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.validation.comparison import ENERGY, FORCES, Residuals
from tensorpotential.validation.physics.assessment import Test, tests_of
from tensorpotential.validation.physics.dynamics import Length, give_velocities
from tensorpotential.validation.physics.study import Curve, Study
from tensorpotential.validation.physics.subjects import Subjects

_MOST_EVALUATED = 2000  # structures
_RDF_REACH, _RDF_BINS = 6.0, 60  # Å
_MOST_PAIRS = 10
_WARM_UP, _FEWEST_STEPS, _MOST_STEPS = 2000, 100, 3000  # of the MD for the distribution functions


def residuals_of(model: Model, frames: Sequence[Frame], name: str) -> Residuals:
    """The model's predictions beside the labels. `name` is "train" or "test"."""
    dataset = Dataset.of([frames])
    return Residuals(Evaluator(model, dataset.atom_count).compare(name, dataset, _MOST_EVALUATED))


def errors_of(model: Model, frames: Sequence[Frame]) -> Errors | None:
    """The model's errors on these structures, or None if there are none."""
    if not frames:
        return None
    residuals, found = residuals_of(model, frames, "test"), []
    for quantity, to_milli in ((ENERGY, 1), (FORCES, 1000)):
        each = (residuals.errors(quantity, [k]) for k in range(len(residuals.frames)))
        single, mean = [x.mae for x in each if x], residuals.errors(quantity)
        error = mean.mae if mean else np.nan
        doubt = np.std(single, ddof=1) / np.sqrt(len(single)) if len(single) > 1 else error
        found.append((to_milli * error, to_milli * (error + doubt)))
    forces = np.concatenate([x.forces for x in frames if x.forces is not None])
    return Errors(
        structures=len(frames),
        energy=found[0][0],
        forces=found[1][0],
        energy_bound=found[0][1],
        forces_bound=found[1][1],
        rms_force=1000 * np.sqrt(np.mean(forces**2)),
    )


class Speeds(NamedTuple):
    """The µs for each atom of the same structures, with the same number of threads."""

    student: float
    teacher: float
    atoms: int
    threads: int


def speeds(model: Model, frames: Sequence[Frame], teacher: Teacher) -> Speeds | None:
    """Time the student on structures whose labels say how long the teacher took."""
    if not (frames := [x for x in frames if SECONDS in x.info]):
        return None
    counts = np.array([x.atom_count for x in frames])
    with expecting_short_bonds():
        own = seconds_per_call(model, [bare_atoms(x.structure) for x in frames], teacher.threads)
    others = [x.info[SECONDS] for x in frames]
    student, theirs = (float(1e6 * np.median(x / counts)) for x in (own, others))
    return Speeds(student, theirs, round(np.median(counts)), teacher.threads)


class _OutOfTime(Exception):
    """Raised in place of a call of the teacher that would end after the deadline."""


class TeacherCalculator(Calculator):
    """The teacher as an ASE calculator that keeps to a deadline, by time.monotonic."""

    implemented_properties = ["energy", "free_energy", "forces", "stress"]  # noqa: RUF012

    def __init__(self, teacher: Teacher, speed: Speeds, cutoff: float, folder: Path) -> None:
        super().__init__()
        self.cutoff, self.deadline = cutoff, 0.0  # the tests of physics leave `cutoff` as vacuum
        self.seconds_per_atom = speed.teacher / 1e6
        self._teacher, self._folder = teacher, folder

    def calculate(self, atoms: Atoms | None = None, *_: Any, **__: Any) -> None:
        assert atoms is not None
        if time.monotonic() + self.seconds_per_atom * len(atoms) > self.deadline:
            raise _OutOfTime
        super().calculate(atoms)
        boxed = atoms.copy()
        put_in_box(boxed, max(self.cutoff, 6))  # many codes know only periodic cells
        ((_, answer),) = self._teacher.answers([Question("", boxed, self._folder)])
        if isinstance(answer, str):
            self.reset()
            raise StructureError(answer)
        self.results = dict.fromkeys(["energy", "free_energy"], answer.energy)
        self.results |= {"forces": answer.forces}
        self.results |= {} if answer.stress is None else {"stress": answer.stress}


class Distributions(NamedTuple):
    """The radial distribution function of each pair of elements, from two runs that start alike."""

    kelvin: float
    picoseconds: float
    student: dict[str, Curve]
    teacher: dict[str, Curve]  # empty if there was no time


def distributions(
    student: Student, teacher: TeacherCalculator | None, start: Conditions, seconds: float
) -> Distributions | None:
    """Bring the cell to its temperature and pressure with the student, and go on with each.

    It is None if the student fails before that.
    """
    calc, rng = student.calculator(), np.random.default_rng(0)
    if (warm := run_student(calc, start, _WARM_UP, rng)).has_failed:
        return None
    atoms = warm.frames[-1]
    give_velocities(atoms, start.kelvin, rng)
    conditions, steps, theirs = Conditions(atoms, start.kelvin, None), _WARM_UP, []
    if teacher and _FEWEST_STEPS * teacher.seconds_per_atom * len(atoms) < seconds:
        teacher.deadline = time.monotonic() + seconds
        with working("MD with the teacher"):
            theirs = _frames(teacher, conditions, _MOST_STEPS)
        steps = STRIDE * len(theirs) or steps
    if not (own := _frames(calc, conditions, steps)):
        return None
    picoseconds = STRIDE * len(own) * time_step(atoms) / 1000
    return Distributions(start.kelvin, picoseconds, radial(own), radial(theirs))


def _frames(calc: Calculator, conditions: Conditions, steps: int) -> list[Atoms]:
    """The frames of a run, as far as it comes. All runs have the same random numbers."""
    frames, run = [], trajectory(calc, conditions, np.random.default_rng(1))
    with contextlib.suppress(_OutOfTime, StructureError), expecting_short_bonds():
        for atoms in itertools.islice(run, steps // STRIDE):
            frames.append(atoms.copy())
    return frames


def radial(frames: Sequence[Atoms]) -> dict[str, Curve]:
    """g(r) of each pair of elements, the commonest first, for frames with the same atoms and cell.

    Outside a bulk there is no density to divide by, so it is the pairs for each atom and Å.
    """
    if not frames:
        return {}
    first, edges = frames[0], np.linspace(0, _RDF_REACH, _RDF_BINS + 1)
    counts = first.symbols.formula.count()
    pairs = list(itertools.combinations_with_replacement(sorted(counts), 2))
    pairs = sorted(pairs, key=lambda x: -counts[x[0]] * counts[x[1]])[:_MOST_PAIRS]
    found = np.zeros((len(pairs), _RDF_BINS))
    for atoms in frames:
        bonds, lengths = bonds_of(atoms, _RDF_REACH)
        ends = atoms.numbers[bonds.centers], atoms.numbers[bonds.neighbors]
        for row, (a, b) in zip(found, pairs, strict=True):
            is_pair = (ends[0] == atomic_numbers[a]) & (ends[1] == atomic_numbers[b])
            row += np.histogram(lengths[is_pair], edges)[0] / (len(frames) * counts[a])
    middles, shells, curves = (edges[1:] + edges[:-1]) / 2, 4 / 3 * np.pi * np.diff(edges**3), {}
    for row, (a, b) in zip(found, pairs, strict=True):
        if is_bulk(first):
            label, values = "g(r)", row / shells * first.cell.volume / counts[b]
        else:
            label, values = "Pairs per atom and Å", row / np.diff(edges)
        curves[f"{a}–{b}"] = Curve("Distance (Å)", label, middles, values)
    return curves


def properties(teacher: TeacherCalculator, subjects: Subjects, seconds: float) -> list[Study]:
    """The teacher's values of the properties that grace_validate computes, as time allows.

    All subjects get their cheap tests first, and no test takes more than half of the time left.
    """
    end = time.monotonic() + seconds
    # The tests ask of a calculator only what this one has too.
    studies = [Study(name, cast(TPCalculator, teacher)) for name in subjects]

    @contextlib.contextmanager
    def attempt() -> Iterator[None]:
        teacher.deadline = (time.monotonic() + end) / 2
        with contextlib.suppress(_OutOfTime, StructureError, PropertyNotImplementedError):
            yield

    queues: list[list[tuple[Study, Atoms, Test]]] = []
    with working("Computing the teacher's properties"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "logm result may be inaccurate")  # by 1e-13, in ASE
        for study, start in zip(studies, subjects.values(), strict=True):
            with attempt():
                atoms = study.relaxed(start, start.pbc.all(), fmax=2e-3, steps=100)
                tests = (x for name, x in tests_of(atoms, Length(0, 0)) if name[:2] != "MD")
                queues.append([(study, atoms, test) for test in tests])
        for study, atoms, test in filter(None, itertools.chain(*itertools.zip_longest(*queues))):
            with attempt(), np.errstate(all="ignore"):
                test(study, atoms)
    return studies
