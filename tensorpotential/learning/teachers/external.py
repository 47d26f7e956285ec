"""Gets labels through files, for DFT on a cluster.

Each structure gets a folder in learning/N/jobs, and the command stops. The user runs DFT in those
folders, and the same command then reads the outputs.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.io.formats import ioformats

from tensorpotential._support.atomic_write import replacing, write_atomically
from tensorpotential.data.frame import Frame, ReadOptions
from tensorpotential.data.io.dataframe import bare_atoms
from tensorpotential.data.labels.framing import is_unconverged
from tensorpotential.data.reading import read_frames
from tensorpotential.errors import DataError, OptionError, StructureError, printable, suggest
from tensorpotential.learning.cells import bonds_of
from tensorpotential.learning.folder import Request, WorkFolder
from tensorpotential.learning.teachers.calculators import Description
from tensorpotential.learning.teachers.processes import Teacher

# The names under which an output is sought in a job's folder. The first that can be read counts.
_OUTPUTS = "result*", "vasprun.xml*", "OUTCAR*", "*.pwo", "*.castep", "aims.out"
_FILE_NAMES = {"vasp": "POSCAR", "aims": "geometry.in", "castep-cell": "structure.cell"}
_REACH = 5.0  # Å around each atom, by which two structures are compared
_SAME = 0.003  # in that measure, for positions with four or more decimals

_log = logging.getLogger(__name__)


class Waiting(Exception):
    """Raised when the loop cannot go on until the user has brought these labels."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self.requests = list(requests)


class ExternalLabeller:
    """Writes the structures in one of ASE's formats, and reads the outputs that are there."""

    description = Description("calculations outside this program", "not known", "external")
    teacher: Teacher | None = None

    def __init__(
        self, folder: WorkFolder, format: str, options: ReadOptions, skip_missing: bool
    ) -> None:
        writable = [name for name, x in ioformats.items() if x.modes != "r"]
        if format not in ioformats or not ioformats[format].can_write:
            raise OptionError(
                f"ASE cannot write the format {format!r}. {suggest(format, writable)}"
            )
        self._folder, self._format, self._options = folder, format, options
        self._file_name = _FILE_NAMES.get(format, f"structure.{format}")
        self.list_file = folder.path / "to_label.txt"
        listed = self.list_file.read_text().splitlines() if self.list_file.exists() else []
        # Only what an earlier run has asked for can be missing.
        self._dispensable = {Path(line).name for line in listed if skip_missing}

    def job_folder(self, name: str) -> Path:
        return self._folder.path / "jobs" / name

    def label(self, requests: Sequence[Request], deadline: float, fewest: int) -> None:
        """Save the labels that have come, and raise `Waiting` for the others."""
        missing = []
        for request in (x for x in requests if not self._folder.is_settled(x.name)):
            try:
                self._folder.write_label(request.name, self._read(request))
            except DataError as problem:
                if request.name in self._dispensable:
                    _log.warning("%s is given up: %s", request.name, printable(str(problem)))
                    self._folder.write_failure(request.name, str(problem))
                    continue
                if self._outputs(request.name):
                    _log.warning("%s", printable(str(problem)))
                missing.append(request)
        if missing:
            raise Waiting(missing)

    def without_output(self, requests: Sequence[Request]) -> list[Request]:
        """Those of these structures for which no calculation has begun."""
        return [x for x in requests if not self._outputs(x.name)]

    def ask_for(self, requests: Sequence[Request]) -> list[Path]:
        """Write a folder for each structure and the list of these folders, and return them."""
        folders = [self.job_folder(name) for name, _ in requests]
        for folder, (_, atoms) in zip(folders, requests, strict=True):
            if not (path := folder / self._file_name).exists():
                self._write(atoms, path)
        write_atomically({self.list_file: "".join(f"{x}\n" for x in folders).encode()})
        return folders

    def _write(self, atoms: Atoms, path: Path) -> None:
        try:
            with replacing(path) as new:
                ase.io.write(new, atoms, self._format)
        except OSError:
            raise
        except Exception as error:  # some formats need more than a structure
            raise OptionError(
                f"ASE cannot write a bare structure as {self._format} ({error}). Take extxyz, and "
                "make the inputs from that."
            ) from None

    def _outputs(self, name: str) -> list[Path]:
        return [x for pattern in _OUTPUTS for x in sorted(self.job_folder(name).glob(pattern))]

    def _read(self, request: Request) -> Frame:
        """The label in a job's folder. It raises DataError if there is none that can be trusted."""
        problems = []
        for path in self._outputs(request.name):
            try:
                frame = _label_in(path, request.atoms, self._options)
            except DataError as problem:
                problems.append(problem)
            else:
                info = dict(request.atoms.info)
                kind = info.pop("config_type")
                return replace(frame, config_type=kind, info=info, arrays={}, extra={})
        raise problems[0] if problems else DataError("its folder has no output")


def _label_in(path: Path, asked: Atoms, options: ReadOptions) -> Frame:
    """The frame of this file that has the structure that was asked for.

    It keeps its own positions, since the code may have rotated the cell or reordered the atoms.
    """
    frames = [x for x in read_frames(path, options) if x.atom_count == len(asked)]
    wanted = _fingerprint(asked)
    for frame in frames:
        if np.allclose(_fingerprint(bare_atoms(frame.structure)), wanted, rtol=0, atol=_SAME):
            if frame.energy is None or frame.forces is None:
                raise DataError(f"{path} lacks the energy or the forces. Have the code print both.")
            if is_unconverged({**frame.info, **frame.extra}):
                raise DataError(f"{path}: the calculation has not converged. Run it again.")
            return frame
    raise DataError(
        f"{path} is not about the structure in its folder. Compute that structure as it is, "
        "without relaxing it."
    )


def _fingerprint(atoms: Atoms) -> np.ndarray:
    """Numbers that depend on the elements and distances, but not on rotation or on any order."""
    try:
        bonds, lengths = bonds_of(atoms, _REACH)
    except StructureError:
        return np.full(len(atoms), np.nan)
    crowding = np.bincount(bonds.centers, (1 - lengths / _REACH) ** 2, len(atoms))
    return np.sort(100 * atoms.numbers + crowding)
