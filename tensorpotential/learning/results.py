"""What the loop delivers: the folder seed/N, and the words that say how it has ended."""

import itertools
import json
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tensorpotential import __version__
from tensorpotential._support.atomic_write import append_whole, write_atomically
from tensorpotential._support.progress import duration
from tensorpotential.calculator import TPCalculator
from tensorpotential.data.frame import Frame, ReadOptions
from tensorpotential.data.reading import read_frames
from tensorpotential.execution.structure import Structure
from tensorpotential.learning import comparison, report
from tensorpotential.learning.budget import Budget
from tensorpotential.learning.cells import Material
from tensorpotential.learning.exploration import conditions_of
from tensorpotential.learning.folder import Ending, Errors, Round, State, WorkFolder
from tensorpotential.learning.job import Job
from tensorpotential.learning.student import LOG, Student, exports_of, microseconds_per_atom
from tensorpotential.learning.teachers.labelling import Labeller
from tensorpotential.model import Model
from tensorpotential.training.output import results as fit_results
from tensorpotential.training.output.folder import Folder
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.validation.physics import subjects as choose
from tensorpotential.validation.physics.assessment import assess
from tensorpotential.validation.physics.dynamics import Length
from tensorpotential.validation.report import warnings_about
from tensorpotential.validation.validate import free_atom_facts

SUMMARY = "learning.json"
FORMAT_VERSION = 1  # of that file
_MOST_SUBJECTS = 4
_TEST_MD = Length(picoseconds=5, seconds=2)  # in the tests of the student's physics

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LearnResult:
    """What `learn` delivers."""

    ending: Literal["converged", "time", "labels", "waiting"]  # why the loop has stopped
    message: str  # the same in words, with the errors
    model: Model | None  # None while the loop waits for labels
    folder: Path | None  # seed/N, which also has the grades and the report
    errors: Errors | None  # of that model, on fresh trajectories
    rounds: Sequence[Round]
    to_label: Sequence[Path] = ()  # while it waits: the folders in which to run DFT


@dataclass(frozen=True)
class Outcome:
    """A loop that has ended."""

    job: Job
    material: Material
    folder: WorkFolder
    state: State
    ending: Ending
    student: Student
    labeller: Labeller

    def is_in(self, output: Folder) -> bool:
        """Whether seed/N holds the results of a loop. The summary is written last."""
        return (output.path / SUMMARY).is_file()

    @property
    def message(self) -> str:
        """Why the loop has ended, how good the student is, and what would improve it."""
        options, last = self.job.options, self.state.rounds[-1]
        targets = f"{options.energy_target:g} meV/atom and {options.force_target:g} meV/Å"
        why = {
            "converged": f"Converged: fresh trajectories stay inside the data, and meet {targets}.",
            "time": f"Not converged: the {options.minutes:g} minutes are spent.",
            "labels": f"Not converged: the {options.max_labels} labels allow no further round.",
        }[self.ending]
        text = f"{why} After {self.folder.count('extxyz')} labels, {summary_of(last)}."
        if self.ending == "converged":
            return text
        more = {"time": "minutes", "labels": "labels"}[self.ending]
        text += f" To go on, run the same command with more {more}."
        if last.training and last.training.forces > options.force_target:
            text += " The error on the training set is above the target too, so it also takes a"
            text += " longer fit or a larger model."
        return text


def summary_of(this: Round) -> str:
    """A clause on the errors and the grades of a round."""
    assert this.runs
    errors = "no frame of the student's MD has got a label"
    if x := this.check:
        errors = f"the MAE on fresh MD is {x.energy:.2f} meV/atom and {x.forces:.1f} meV/Å"
    grades = f"{this.runs.share_outside:.1%} of its atoms have a grade above 1"
    failed = f"; {this.runs.failed} of {this.runs.count} runs have failed" * bool(this.runs.failed)
    return f"{errors}; {grades}{failed}"


def waiting(state: State, folders: Sequence[Path], list_file: Path) -> LearnResult:
    """The result of a run that has stopped for labels from outside."""
    message = (
        f"Waiting for {len(folders)} labels. Run your DFT code in each folder that {list_file} "
        "lists, and then run the same command again."
    )
    return LearnResult("waiting", message, None, None, None, state.rounds, folders)


def finished(outcome: Outcome, output: Folder) -> LearnResult:
    """The result of a run whose student is in seed/N."""
    state, model = outcome.state, outcome.student.model
    message, errors = f"{outcome.message} {state.verdict}".strip(), state.rounds[-1].check
    return LearnResult(outcome.ending, message, model, output.path, errors, state.rounds)


def write(outcome: Outcome, output: Folder, budget: Budget) -> None:
    """Write seed/N. The model comes first, so that it can be used while the rest is made."""
    number, student, options = len(outcome.state.rounds), outcome.student, outcome.job.options
    fit = outcome.folder.round(number) / "fit"
    output.set_aside_earlier_fit(outcome.job.inputs, 0)
    files = (x for x in student.folder.path.rglob("[!.]*") if x.is_file())
    copies = {output.path / x.relative_to(student.folder.path): x.read_bytes() for x in files}
    append_whole(output.path / LOG, copies.pop(output.path / LOG))  # as any later fit does
    write_atomically(copies)
    _log.info("The model %s is ready for use. Its report is still to come", output.path)

    frames = {"train": read_frames(fit / "train.extxyz", ReadOptions())}
    if checks := outcome.folder.labels(f"{number:02}-check-*"):
        frames["test"] = checks
    fit_results.save_sets({k: Dataset.of([x]) for k, x in frames.items()}, output, [])
    found = _compare(outcome, frames, budget)
    warnings = _warnings(outcome, found)
    page = report.page(
        found, outcome.state, options, outcome.message, warnings, _facts(outcome, found, budget)
    )
    write_atomically({output.path / "report.html": page})
    for warning in warnings:
        _log.warning("%s", warning)
    outcome.state.verdict = found.physics.verdict
    _log.info("Wrote the report %s", output.path / "report.html")
    fit_results.export(student.model, output, False, exports_of(options))
    summary = {
        "format_version": FORMAT_VERSION,
        "ending": outcome.ending,
        "teacher": outcome.labeller.description.name,
        "teacher_licence": outcome.labeller.description.licence,
        "size": outcome.state.size,
        "labels": outcome.folder.count("extxyz"),
        "failed_labels": outcome.folder.count("failed"),
        "seconds": budget.spent,
        "microseconds_per_atom": found.microseconds,
        "speeds": found.speeds and found.speeds._asdict(),
        "physics": found.physics.outcome,
        "rounds": [x.model_dump(mode="json") for x in outcome.state.rounds],
    }
    write_atomically({output.path / SUMMARY: json.dumps(summary, indent=1).encode()})


def _compare(outcome: Outcome, frames: dict[str, list[Frame]], budget: Budget) -> report.Findings:
    """Test the student, and compare it with the teacher as far as that can be asked."""
    student, material, options = outcome.student, outcome.material, outcome.job.options
    model, teacher, seconds = student.model, outcome.labeller.teacher, budget.comparison_seconds
    speeds = comparison.speeds(model, frames.get("test", []), teacher) if teacher else None
    calc = None
    if teacher and speeds and seconds:
        scratch = outcome.folder.calculation("comparison")
        calc = comparison.TeacherCalculator(teacher, speeds, model.cutoff, scratch)

    cell = material.supercells[0]
    hottest = conditions_of(cell, options.temperatures[1], options.pressures[0], options, True)
    end = time.monotonic() + seconds
    distributions = comparison.distributions(student, calc, hottest, seconds / 2)
    seconds_left = max(end - time.monotonic(), seconds / 2)  # a fast teacher's MD ends early
    named = choose.named(map(Structure.of, itertools.islice(material.end_members(), 50)))
    subjects = dict(itertools.islice(named.items(), _MOST_SUBJECTS))
    exact = TPCalculator(model, backend="native", precision="float64")
    physics = assess(exact, subjects, model.shortest_distances or {}, _TEST_MD)
    return report.Findings(
        model.elements,
        [comparison.residuals_of(model, x, name) for name, x in frames.items()],
        student.folder.metrics("train").rows(),
        microseconds_per_atom(model, cell),
        speeds,
        distributions,
        physics,
        comparison.properties(calc, subjects, seconds_left) if calc else [],
    )


def _warnings(outcome: Outcome, found: report.Findings) -> list[str]:
    runs, limit = outcome.state.rounds[-1].runs, outcome.job.options.microseconds
    warnings = warnings_about(found.physics)
    if (runs and runs.failed) or not found.distributions:
        warnings.insert(
            0, "The student fails in MD at the conditions asked for. Do not use it yet."
        )
    if limit and found.microseconds > limit:
        warnings.append(
            f"The student takes {found.microseconds:.3g} µs for each atom, not {limit:g}."
        )
    return warnings


def _facts(outcome: Outcome, found: report.Findings, budget: Budget) -> dict[str, str]:
    """The lines of the report's summary."""
    options, folder, model = outcome.job.options, outcome.folder, outcome.student.model
    teacher, given = outcome.labeller.description, len(outcome.job.data)
    labels = f"{folder.count('extxyz')} from the teacher, which failed on {folder.count('failed')}"
    return {
        "Teacher": teacher.name,
        "The teacher's licence": f"{teacher.licence}. Check whether it also binds a model that is "
        "fitted to the teacher's results.",
        "Student": f"{outcome.state.size}, with a cutoff of {model.cutoff:g} Å and "
        f"{sum(x.size for x in model.weights.values()):,} weights",
        "Temperatures": "{:g} to {:g} K".format(*options.temperatures),
        "Pressures": "{:g} to {:g} GPa".format(*options.pressures),
        "Compositions": "; ".join(map(" ".join, options.compositions)) or "from the structures",
        "Labels": labels + f"; {given} from the given data" * bool(given),
        **free_atom_facts(model),
        "Physics": found.physics.verdict,
        "Time": duration(budget.spent),
        "tensorpotential": __version__,
    }
