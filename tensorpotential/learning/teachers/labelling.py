"""Labels a list of structures with a teacher, and saves each label as soon as it is there."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

from ase import Atoms

from tensorpotential._support.progress import progress
from tensorpotential.data.frame import Frame
from tensorpotential.errors import TeacherError, printable
from tensorpotential.execution.structure import Structure
from tensorpotential.learning.folder import Request, WorkFolder
from tensorpotential.learning.teachers.calculators import Description, Label
from tensorpotential.learning.teachers.processes import Question, Teacher

SECONDS = "teacher_seconds"  # the key under which a label's file says how long it took
_HOPELESS = 10  # so many failures in a row are the fault of the teacher, and not of the structures

_log = logging.getLogger(__name__)


class Labeller(Protocol):
    """A source of labels."""

    description: Description
    teacher: Teacher | None  # if it can be asked directly

    def label(self, requests: Sequence[Request], deadline: float, fewest: int) -> None:
        """Settle these structures in their order: each gets a label, or is given up.

        After the deadline, by time.monotonic, none is begun if `fewest` are settled.
        """


class CalculatorLabeller:
    """Gets labels from a teacher that runs on this machine."""

    def __init__(self, teacher: Teacher, folder: WorkFolder) -> None:
        self.teacher: Teacher | None = teacher
        self.description, self._folder = teacher.description, folder

    def label(self, requests: Sequence[Request], deadline: float, fewest: int) -> None:
        folder, failures = self._folder, dict[str, str]()
        assert self.teacher

        def questions() -> Iterator[Question]:
            for k, (name, atoms) in enumerate(requests):
                if len(failures) >= _HOPELESS or (k >= fewest and time.monotonic() > deadline):
                    return
                if not folder.is_settled(name):
                    yield Question(name, atoms, folder.path / "calculations" / name)

        def give_up() -> None:
            for name, reason in failures.items():
                _log.warning("The teacher fails on %s: %s", name, printable(reason))
                folder.write_failure(name, reason)
            failures.clear()

        done = sum(folder.is_settled(x.name) for x in requests)
        with progress("Labelling") as show:
            for (name, atoms, _), answer in self.teacher.answers(questions()):
                if isinstance(answer, str):
                    failures[name] = answer
                else:
                    folder.write_label(name, _frame(atoms, answer))
                    give_up()  # only now is it clear that the teacher works
                show((done := done + 1) / len(requests), f"{done} of {len(requests)}")
        if failures and (len(failures) >= _HOPELESS or not folder.count("extxyz")):
            raise TeacherError(
                f"the teacher has failed on {len(failures)} structures in a row, last with "
                f"“{[*failures.values()][-1]}”. Put that right, and run the same command again: "
                "it keeps all labels, and tries these structures once more."
            )
        give_up()


def _frame(atoms: Atoms, label: Label) -> Frame:
    """The frame for a requested structure and its label."""
    info = {**atoms.info, SECONDS: round(label.seconds, 6)}
    kind = info.pop("config_type")
    labels = label.energy, label.forces, label.stress
    return Frame(Structure.of(atoms), "", 0, *labels, config_type=kind, info=info)
