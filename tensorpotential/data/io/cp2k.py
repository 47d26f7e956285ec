"""Reads the log of a CP2K run, together with the trajectory files beside it.

We do not use dpdata (1.1) here. Since CP2K 8 it silently drops the stress and cannot read MD. It
also takes the names of kinds for elements, and has the cell to only three decimals.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io import extxyz
from tensorpotential.data.io.files import (
    UnfinishedLine,
    open_text,
    read_lines,
    read_sections,
    to_floats,
)
from tensorpotential.data.labels.units import parse_unit
from tensorpotential.data.record import Record, RecordMaker, checked_structure
from tensorpotential.errors import DataError

_START = "CP2K| version string"
_NUMBER = r"[-+]?\d*\.\d+(?:E[-+]?\d+)?"
_VECTOR = rf"\s*({_NUMBER})\s*({_NUMBER})\s*({_NUMBER})"
_ENERGY = re.compile(rf"ENERGY\| Total FORCE_EVAL .* energy [\[(](.*?)[\])]:?\s+({_NUMBER})")
_FORCES = re.compile(
    r"(?:ATOMIC FORCES in|FORCES\| Atomic forces) \[(.*?)\](.*?)(SUM OF ATOMIC|FORCES\| Sum|$)",
    re.DOTALL,
)
_FORCE = re.compile(rf"^ *(?:FORCES\|)? *\d+ +(?:\d+ +\w+ )?{_VECTOR}", re.MULTILINE)
_STRESS = re.compile(
    r"STRESS(?: TENSOR|\| (?:Analytical|Numerical) stress tensor) \[(\S*)\].{0,200}?"
    + ".{0,40}?".join(rf"\b{axis}{_VECTOR}\n" for axis in "xyz"),
    re.DOTALL | re.IGNORECASE,
)
_ATOM = re.compile(rf"^ *\d+ +\d+ +\w+ +(\d+) {_VECTOR} +{_NUMBER} +{_NUMBER} *$", re.MULTILINE)


def is_cp2k_log(start: str) -> bool:
    """Whether a file that begins with this text is a log of CP2K."""
    return _START in start


def find_logs(folder: Path) -> list[Path]:
    """Return the logs of CP2K in a folder."""

    def is_log(path: Path) -> bool:
        with open_text(path) as file:
            return is_cp2k_log(file.read(1 << 16))

    names = sorted(x for x in folder.iterdir() if re.search(r"(?i)out|log", x.name))
    return [x for x in names if x.is_file() and is_log(x)]


def read_cp2k(path: Path, options: ReadOptions) -> Iterator[RecordMaker]:
    """Read the steps whose positions are known. `path` is a log, or a folder with logs."""
    index = 0
    for log in find_logs(path) if path.is_dir() else [path]:
        run, first_index = None, index
        sections = read_sections(log, r"ENERGY\| Total FORCE_EVAL")
        # For each energy, take the text before it and the text from there to the next energy.
        for before, after in itertools.pairwise(_joined(lines) for _, lines in sections):
            if _START in before:  # CP2K appends to the log of an earlier run
                run = _Run(before[before.rindex(_START) :], log)
            if run and (step := run.step(before, after)):
                yield partial(run.record, step, f"{path}, structure {index}")
                index += 1
        if index == first_index:
            raise DataError(
                f"{log} holds no finished step with its positions. An MD run or an optimisation "
                "needs its file <project>-pos-1.xyz beside the log."
            )


def _joined(lines: list[str]) -> str:
    """Join lines, without an unfinished last one, which may end in the middle of a number."""
    return "".join(f"{line}\n" for line in lines if not isinstance(line, UnfinishedLine))


@dataclass(frozen=True)
class _Step:
    """The parts of the log and of the trajectories that belong to one energy."""

    text: str  # of the log, from the energy on
    energy: re.Match[str]  # its unit and its value
    is_converged: bool
    cell: np.ndarray
    block: extxyz.Block | None = None  # the positions; None if they are in the log
    forces: extxyz.Block | None = None  # from the trajectory of the forces


class _Run:
    """One run of CP2K: what the start of its log says, and its trajectory files."""

    def __init__(self, header: str, log: Path) -> None:
        def setting(name: str) -> str:
            return match[1] if (match := re.search(rf"{name} +(\S+)", header)) else ""

        self._log, self._cell = log, _printed_cell(header)
        self._is_single = setting(r"GLOBAL\| Run type") in ("ENERGY", "ENERGY_FORCE", "")
        self._has_md_cell = setting(r"(?i)MD(?:_PAR)?\| Ensemble type").startswith(("NP", "MSST"))
        periodic = setting(r"CELL\| Periodicity") or "XYZ"
        self._pbc = [axis in periodic for axis in "XYZ"]
        table = header.upper().rpartition("ATOMIC COORDINATES IN ANGSTROM")[2]
        self._atoms = np.array(_ATOM.findall(table), float).reshape(-1, 4)
        project = Path(setting(r"GLOBAL\| Project name")).name
        if not self._is_single:
            self._positions = _Trajectory(log.parent / f"{project}-pos-1.xyz")
            self._forces = _Trajectory(log.parent / f"{project}-frc-1.xyz")
        self._cells: dict[int, np.ndarray] = {}
        if (cells := log.parent / f"{project}-1.cell").is_file() and not self._is_single:
            for row in (line.split() for line in read_lines(cells)):
                if len(row) == 12 and row[0].isdecimal():
                    self._cells[int(row[0])] = np.reshape(to_floats(row[2:11], str(cells)), (3, 3))

    def step(self, before: str, after: str) -> _Step | None:
        """Find the parts of a step. Return None if it is unfinished or not in the trajectory."""
        energy, table = _ENERGY.search(after), _FORCES.search(after)
        if not energy or (table and not table[3]):
            return None
        before, after = before.rpartition(_START)[2], after.partition(_START)[0]
        if (cell := _printed_cell(before)) is not None:
            self._cell = cell
        if self._cell is None:
            raise DataError(f"{self._log} does not give the cell. Use PRINT_LEVEL MEDIUM.")
        verdicts = re.findall(r"(?i)SCF (?:run|loop) (NOT|FAILED|converged)", before)
        is_converged = not verdicts or verdicts[-1].lower() == "converged"
        if self._is_single:
            return _Step(after, energy, is_converged, self._cell)
        hartrees = float(energy[2]) * _hartrees(energy[1])
        if not (found := self._positions.take(hartrees)):
            return None
        number, block = found
        if self._has_md_cell and number not in self._cells:
            raise DataError(
                f"{self._log}: the cell changes, and step {number} is not in the file "
                "<project>-1.cell. Run CP2K with MOTION/PRINT/CELL at each step of the trajectory."
            )
        forces = self._forces.take(hartrees)
        cell = self._cells.get(number, self._cell)
        return _Step(after, energy, is_converged, cell, block, forces[1] if forces else None)

    def record(self, step: _Step, place: str) -> Record:
        """Parse the structure and the labels of a step."""
        numbers, positions = self._atoms[:, 0], self._atoms[:, 1:]
        if step.block:
            positions = _vectors(step.block, place)
            if not len(numbers):
                numbers = extxyz.parse_block(step.block, place).structure.numbers
        elif not len(numbers):
            raise DataError(f"{place}: the log does not list the atoms. Use PRINT_LEVEL MEDIUM.")
        structure = checked_structure(numbers, positions, step.cell, self._pbc, place)
        units = {"length": "A", "energy": step.energy[1]}
        record = Record(structure, place, {"energy": float(step.energy[2])}, units=units)
        if table := _FORCES.search(step.text):
            record.arrays["forces"] = np.array(_FORCE.findall(table[2]), float)
            units["forces"] = table[1]
        elif step.forces:
            record.arrays["forces"], units["forces"] = _vectors(step.forces, place), "hartree/bohr"
        if stress := _STRESS.search(step.text):  # it is positive under compression
            record.values["stress"] = np.array(stress.groups()[1:], float).reshape(3, 3)
            units["stress"] = f"-{stress[1]}"
        if not step.is_converged:
            record.values["scf_converged"] = False
        return record


class _Trajectory:
    """An XYZ file of CP2K. Each frame states its energy, by which it is matched with the log."""

    def __init__(self, path: Path) -> None:
        self._blocks = extxyz.split_blocks(path) if path.is_file() else iter(())
        lines = read_lines(path) if path.is_file() else ()
        found = (re.search(rf"i =.* E =\s*({_NUMBER})", line) for line in lines if "=" in line)
        self._energies = np.array([float(match[1]) for match in found if match])
        self._read = 0  # how many frames have been taken or skipped

    def take(self, energy: float) -> tuple[int, extxyz.Block] | None:
        """Return the step number and the text of the next frame with this energy, in hartree."""
        matches = np.flatnonzero(np.abs(self._energies[self._read :] - energy) < 1e-9)
        if not len(matches):
            return None
        for _ in range(matches[0] + 1):
            block = next(self._blocks, None)
        self._read += matches[0] + 1
        number = re.search(r"i =\s*(\d+)", block.header) if block else None
        return (int(number[1]), block) if block and number else None


def _hartrees(unit: str) -> float:
    """Return the size of a unit of energy in hartree."""
    given, hartree = parse_unit(unit, "energy"), parse_unit("hartree", "energy")
    return given.factor / hartree.factor if given and hartree else 1.0


def _vectors(block: extxyz.Block, place: str) -> np.ndarray:
    """Return the three numbers of each row. The first word is ignored: it may name a kind."""
    words = [word for row in block.rows.split("\n") for word in row.split()[1:4]]
    if len(words) % 3:
        raise DataError(f"{place}: a row of its trajectory lacks a number. Correct it.")
    return np.reshape(to_floats(words, place), (-1, 3))


def _printed_cell(text: str) -> np.ndarray | None:
    """Return the last cell that is printed in a part of a log, or None.

    Its vectors have three decimals, but their lengths and angles have more. So those give the
    shape, and the vectors give only the orientation.
    """
    from ase.geometry import cellpar_to_cell

    rows = re.findall(rf"CELL\| Vector [abc] \[angstrom\]:{_VECTOR}(?:.*=\s*({_NUMBER}))?", text)
    angles = re.findall(rf"CELL\| Angle .*\[degree\]:\s*({_NUMBER})", text)[-3:]
    if len(rows := rows[-3:]) < 3:
        return None
    rough = np.array([row[:3] for row in rows], float)
    if len(angles) < 3 or not all(row[3] for row in rows):
        return rough
    try:
        exact = cellpar_to_cell([*(float(row[3]) for row in rows), *map(float, angles)])
    except AssertionError:  # no cell has these angles
        return rough
    if np.abs(exact - rough).max() > 6e-4:  # the cell is rotated
        left, _, right = np.linalg.svd(exact.T @ rough)
        exact = exact @ left @ right
    return exact if np.abs(exact - rough).max() < 2e-3 else rough
