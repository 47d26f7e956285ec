"""Labels a list of structures with a teacher, and saves each label as soon as it is there."""

import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Protocol

from ase import Atoms

from tensorpotential._support.progress import progress
from tensorpotential.data.frame import Frame
from tensorpotential.data.io.dataframe import bare_atoms
from tensorpotential.errors import TeacherError, printable
from tensorpotential.execution.structure import Structure
from tensorpotential.learning.folder import Request, WorkFolder
from tensorpotential.learning.teachers.calculators import Description, Label
from tensorpotential.learning.teachers.processes import Question, Teacher

SECONDS = "teacher_seconds"  # the key under which a label's file says how long it took
_SUSPICIOUS = 8  # failures in a row

_log = logging.getLogger(__name__)


class Labeller(Protocol):
    """A source of labels."""

    description: Description

    @property
    def teacher(self) -> Teacher | None:
        """The teacher, if it can be asked directly."""

    def label(self, requests: Sequence[Request], deadline: float, fewest: int) -> None:
        """Settle these structures in their order: each gets a label, or is given up.

        After the deadline, by time.monotonic, none is begun if `fewest` are settled.
        """


class CalculatorLabeller:
    """Gets labels from a teacher that runs on this machine."""

    def __init__(self, teacher: Teacher, folder: WorkFolder) -> None:
        self.teacher, self.description, self._folder = teacher, teacher.description, folder

    def label(self, requests: Sequence[Request], deadline: float, fewest: int) -> None:
        folder, done = self._folder, sum(self._folder.is_settled(x.name) for x in requests)
        waiting = deque((k, x) for k, x in enumerate(requests) if not folder.is_settled(x.name))
        # A failure is recorded only once it is clear that the teacher works. If it does not, the
        # next run tries these structures again.
        failures: list[tuple[Question, str]] = []

        def questions() -> Iterator[Question]:
            while waiting and not _is_suspicious(failures):
                k, (name, atoms) = waiting.popleft()
                if k < fewest or time.monotonic() < deadline:
                    yield Question(name, atoms, folder.calculation(name))

        with progress("Labelling") as show:
            while waiting:
                for question, answer in self.teacher.answers(questions()):
                    if isinstance(answer, str):
                        failures.append((question, answer))
                    else:
                        folder.write_label(question.name, _frame(question.atoms, answer))
                        self._give_up(failures)
                    show((done := done + 1) / len(requests), f"{done} of {len(requests)}")
                if _is_suspicious(failures) or (failures and not folder.count("extxyz")):
                    self._require_working_teacher(failures)
                self._give_up(failures)

    def _require_working_teacher(self, failures: Sequence[tuple[Question, str]]) -> None:
        """Raise, unless the teacher can label once more a structure that it has labelled."""
        known = [x for x in self._folder.labels() if x.atom_count > 1]
        trials = [
            Question("", bare_atoms(x.structure), self._folder.calculation("trial"))
            for x in known[:1]
        ]
        if not any(isinstance(answer, Label) for _, answer in [*self.teacher.answers(trials)]):
            raise TeacherError(
                f"the teacher has failed on {len(failures)} structures in a row, last with "
                f"“{failures[-1][1]}”. Put that right, and run the same command again: it keeps "
                "all labels, and tries these structures once more."
            )

    def _give_up(self, failures: list[tuple[Question, str]]) -> None:
        for question, reason in failures:
            _log.warning("The teacher fails on %s: %s", question.name, printable(reason))
            self._folder.write_failure(question.name, reason)
        failures.clear()


def _is_suspicious(failures: Sequence[tuple[Question, str]]) -> bool:
    """Whether so many failures in a row may be the teacher's fault. Free atoms often fail."""
    return sum(len(question.atoms) > 1 for question, _ in failures) >= _SUSPICIOUS


def _frame(atoms: Atoms, label: Label) -> Frame:
    """The frame for a requested structure and its label."""
    info = {**atoms.info, SECONDS: round(label.seconds, 6)}
    kind = info.pop("config_type")
    labels = label.energy, label.forces, label.stress
    return Frame(Structure.of(atoms), "", 0, *labels, config_type=kind, info=info)
