"""The folder learning/N, which holds all that a stopped run needs to go on.

    state.json          the task, the time that is spent, and the outcome of each round
    labels/             one file for each label, or with the reason why there is none
    round_01/           the structures to label (new.extxyz, check.extxyz), and the fit

Each file appears whole or not at all. A step is done once state.json says so, and is otherwise
repeated. docs/formats.md describes the files.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pydantic
from ase import Atoms

from tensorpotential._support.atomic_write import write_atomically
from tensorpotential.data.frame import Frame, ReadOptions
from tensorpotential.data.io.extxyz import write_extxyz, write_structures
from tensorpotential.data.reading import read_frames, read_records
from tensorpotential.errors import DataError
from tensorpotential.execution.structure import Structure
from tensorpotential.learning.job import MAGNETIC_MOMENTS, atoms_of

Kind = Literal["new", "check"]  # to be trained on, or first to test the student on
Ending = Literal["converged", "time", "labels"]


class Errors(pydantic.BaseModel, ser_json_inf_nan="strings"):
    """The mean absolute errors on some structures, in meV/atom and in meV/Å for each component."""

    structures: int
    energy: float
    forces: float
    # The same plus their standard errors, since the structures are few.
    energy_bound: float
    forces_bound: float
    rms_force: float  # of the labels' components


class Runs(pydantic.BaseModel):
    """What the trajectories that chose nothing have shown."""

    count: int
    failed: int
    picoseconds: float  # of all together
    share_outside: float  # of the atoms: those with a grade above 1
    largest_grade: float


class Round(pydantic.BaseModel):
    """The outcome of one round. Its steps fill it in, from the first field to the last."""

    is_labelled: bool = False
    training: Errors | None = None
    runs: Runs | None = None
    is_checked: bool = False
    check: Errors | None = None  # None if the teacher labelled none of the structures
    hot_check: Errors | None = None  # of those in the top quarter of the temperatures
    seconds: float = 0.0  # of this round
    fit_seconds: float = 0.0


class State(pydantic.BaseModel):
    """The content of state.json."""

    format_version: Literal[1] = 1
    task: dict[str, Any]  # the options that a run must share with this one, to go on with it
    size: str
    seconds: float = 0.0  # of all finished steps
    rounds: list[Round] = [Round()]
    delivered: int = 0  # the round whose student is in seed/N
    verdict: str = ""  # on the physics of that student


class Request(NamedTuple):
    """A structure that is to be labelled."""

    name: str  # such as 02-new-007
    atoms: Atoms


@dataclass
class WorkFolder:
    """Reads and writes the folder learning/N."""

    path: Path
    _labels: dict[str, Frame] = field(default_factory=dict)  # those that have been read

    @property
    def state_file(self) -> Path:
        return self.path / "state.json"

    def read_state(self) -> State | None:
        """The state that an earlier run has left, if any."""
        if not self.state_file.exists():
            return None
        try:
            return State.model_validate_json(self.state_file.read_bytes())
        except pydantic.ValidationError:
            raise DataError(
                f"{self.state_file} is damaged, or comes from a later release. Start again in "
                f"another folder, with the files in {self.path / 'labels'} as the data."
            ) from None

    def write_state(self, state: State) -> None:
        write_atomically({self.state_file: state.model_dump_json(indent=1).encode()})

    def round(self, number: int) -> Path:
        """The folder of a round. The first has the number 1."""
        return self.path / f"round_{number:02}"

    def calculation(self, name: str) -> Path:
        """The folder in which a teacher may write its own files for this structure."""
        return self.path / "calculations" / name

    def write_requests(self, number: int, kind: Kind, structures: Sequence[Atoms]) -> None:
        """Save the structures that a round may label, in the order in which it will.

        The atoms of each are sorted by element, as the inputs of some DFT codes need.
        """
        contents = []
        for atoms in (x[x.numbers.argsort(kind="stable")] for x in structures):
            arrays = {key: x for key, x in atoms.arrays.items() if key == MAGNETIC_MOMENTS}
            contents.append((Structure.of(atoms), atoms.info, arrays))
        write_structures(contents, self.round(number) / f"{kind}.extxyz")

    def requests(self, number: int, kind: Kind) -> list[Request]:
        path, found = self.round(number) / f"{kind}.extxyz", []
        for record in read_records(path, ReadOptions()) if path.stat().st_size else ():
            atoms = atoms_of(record)
            atoms.info = dict(record.values)
            found.append(Request(f"{number:02}-{kind}-{record.index:03}", atoms))
        return found

    def _label_file(self, name: str, ending: str = "extxyz") -> Path:
        return self.path / "labels" / f"{name}.{ending}"

    def write_label(self, name: str, frame: Frame) -> None:
        write_extxyz([frame], self._label_file(name))

    def write_failure(self, name: str, reason: str) -> None:
        text = f"{reason}\n".encode(errors="backslashreplace")
        write_atomically({self._label_file(name, "failed"): text})

    def is_settled(self, name: str) -> bool:
        """Whether this structure has its label, or has been given up."""
        return self._label_file(name).exists() or self._label_file(name, "failed").exists()

    def labels(self, pattern: str = "*") -> list[Frame]:
        """The labelled structures whose names match, such as 02-check-*."""
        paths = sorted(self.path.glob(f"labels/{pattern}.extxyz"))
        for path in (x for x in paths if x.stem not in self._labels and x.name[0] != "."):
            self._labels[path.stem] = read_frames(path, ReadOptions())[0]
        return [self._labels[path.stem] for path in paths if path.stem in self._labels]

    def count(self, ending: str) -> int:
        """The number of labels ("extxyz"), or of structures that were given up ("failed")."""
        return sum(1 for _ in self.path.glob(f"labels/[0-9]*.{ending}"))

    @property
    def spent_labels(self) -> int:
        """What counts for max_labels: a failure costs as much as a label."""
        return self.count("extxyz") + self.count("failed")
