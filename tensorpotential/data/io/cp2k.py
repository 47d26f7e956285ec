"""Reading the log of a CP2K run, together with the trajectory files beside it.

dpdata does not serve here: since CP2K 8 it drops the stress in silence and cannot read MD, it takes
the names of kinds for elements, and it has the cell to only three decimals.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tensorpotential.data.io import extxyz
from tensorpotential.data.io.files import UnfinishedLine, open_text, read_lines
from tensorpotential.data.labels.units import parse_unit
from tensorpotential.data.record import Guard, Record, check_text_size, checked_structure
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
    """Whether a file that begins with this text is CP2K's."""
    return _START in start


def find_logs(folder: Path) -> list[Path]:
    """The logs of CP2K in a folder."""

    def is_log(path: Path) -> bool:
        with open_text(path) as file:
            return is_cp2k_log(file.read(1 << 16))

    names = sorted(x for x in folder.iterdir() if re.search(r"(?i)out|log", x.name))
    return [x for x in names if x.is_file() and is_log(x)]


def read_cp2k(path: Path, guard: Guard) -> Iterator[Record]:
    """The steps whose positions are known. `path` is a log, or a folder with logs."""
    index = 0
    for log in find_logs(path) if path.is_dir() else [path]:
        run, steps = None, 0
        for before, after in _evaluations(log):
            if _START in before:  # CP2K appends to the log of an earlier run
                run = _Run(before[before.rindex(_START) :], log)
            if run and (step := run.step(before, after)):
                yield guard(partial(run.record, step, index, f"{path}, structure {index}"))
                index, steps = index + 1, steps + 1
        if not steps:
            raise DataError(
                f"{log} holds no finished step with its positions. An MD run or an optimisation "
                "needs its file <project>-pos-1.xyz beside the log."
            )


def _evaluations(log: Path) -> Iterator[tuple[str, str]]:
    """For each energy in a log, the text before it, and the text from there to the next."""
    before, lines, size = None, list[str](), 0
    for at, line in enumerate(read_lines(log), 1):
        if "ENERGY| Total FORCE_EVAL" in line:
            text = "\n".join([*lines, ""])
            if before is not None:
                yield before, text
            before, lines, size = text, [], 0
        lines.append("" if isinstance(line, UnfinishedLine) else line)  # it may end in a number
        size += len(line)
        check_text_size(len(lines), size, log, at - len(lines) + 1)
    if before is not None and len(lines) > 1:
        yield before, "\n".join([*lines, ""])


@dataclass(frozen=True)
class _Step:
    text: str  # of the log, from the energy on
    is_converged: bool
    cell: np.ndarray
    block: extxyz.Block | None = None  # of the positions; None if they are those in the log
    forces: extxyz.Block | None = None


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
        self._positions, self._forces = (
            _Trajectory(log.parent / f"{project}-{name}-1.xyz") for name in ("pos", "frc")
        )
        self._cells: dict[int, np.ndarray] = {}
        if (cells := log.parent / f"{project}-1.cell").is_file() and not self._is_single:
            for row in (line.split() for line in read_lines(cells)):
                if len(row) == 12 and row[0].isdecimal():
                    self._cells[int(row[0])] = _numbers(row[2:11], str(cells)).reshape(3, 3)

    def step(self, before: str, after: str) -> _Step | None:
        """None if the run was killed during this step, or if the trajectory lacks it."""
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
            return _Step(after, is_converged, self._cell)
        if not (found := self._positions.take(float(energy[2]) * _hartrees(energy[1]))):
            return None
        number, block = found
        if self._has_md_cell and number not in self._cells:
            raise DataError(
                f"{self._log}: the cell changes, and step {number} is not in the file "
                "<project>-1.cell. Run CP2K with MOTION/PRINT/CELL at each step of the trajectory."
            )
        forces = self._forces.take(float(energy[2]) * _hartrees(energy[1]))
        cell = self._cells.get(number, self._cell)
        return _Step(after, is_converged, cell, block, forces[1] if forces else None)

    def record(self, step: _Step, index: int, place: str) -> Record:
        """The structure and the labels of a step."""
        numbers, positions = self._atoms[:, 0], self._atoms[:, 1:]
        if step.block:
            positions = _vectors(step.block, place)
            if not len(numbers):
                numbers = extxyz.parse_block(step.block, place).structure.numbers
        elif not len(numbers):
            raise DataError(f"{place}: the log does not list the atoms. Use PRINT_LEVEL MEDIUM.")
        structure = checked_structure(numbers, positions, step.cell, self._pbc, place)
        energy = _ENERGY.search(step.text)
        assert energy
        units = {"length": "A", "energy": energy[1]}
        record = Record(structure, index, place, {"energy": float(energy[2])}, units=units)
        if table := _FORCES.search(step.text):
            record.arrays["forces"] = np.array(_FORCE.findall(table[2]), float)
            units["forces"] = table[1]
        elif step.forces:
            record.arrays["forces"], units["forces"] = _vectors(step.forces, place), "hartree/bohr"
        if stress := _STRESS.search(step.text):  # CP2K's is positive under compression
            record.values["stress"] = np.array(stress.groups()[1:], float).reshape(3, 3)
            units["stress"] = f"-{stress[1]}"
        if not step.is_converged:
            record.values["scf_converged"] = False
        return record


class _Trajectory:
    """An XYZ file of CP2K. Each frame names its energy, by which it is matched with the log."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._blocks = extxyz.split_blocks(path) if path.is_file() else iter(())
        self._energies: np.ndarray | None = None
        self._read = 0

    def take(self, energy: float) -> tuple[int, extxyz.Block] | None:
        """The step and the text of the next frame with this energy, in hartree."""
        if self._energies is None:
            lines = read_lines(self._path) if self._path.is_file() else ()
            found = (re.search(rf"i =.* E =\s*({_NUMBER})", line) for line in lines if "=" in line)
            self._energies = np.array([float(match[1]) for match in found if match])
        matches = np.flatnonzero(np.abs(self._energies[self._read :] - energy) < 1e-9)
        if not len(matches):
            return None
        for _ in range(matches[0] + 1):
            block = next(self._blocks, None)
        self._read += matches[0] + 1
        number = re.search(r"i =\s*(\d+)", block.header) if block else None
        return (int(number[1]), block) if block and number else None


def _hartrees(unit: str) -> float:
    given, hartree = parse_unit(unit, "energy"), parse_unit("hartree", "energy")
    return given.factor / hartree.factor if given and hartree else 1.0


def _numbers(words: list[str], place: str) -> np.ndarray:
    try:
        return np.array(words, float)
    except ValueError:
        raise DataError(f"{place}: expected numbers, but found {' '.join(words)[:60]!r}.") from None


def _vectors(block: extxyz.Block, place: str) -> np.ndarray:
    """The names in front may be those of kinds, and no elements."""
    words = [word for row in block.rows.split("\n") for word in row.split()[1:4]]
    return _numbers([*words, *[""] * (-len(words) % 3)], place).reshape(-1, 3)


def _printed_cell(text: str) -> np.ndarray | None:
    """The last cell in a part of a log.

    Its vectors have three decimals, but their lengths and angles have more. So those give the
    shape, and the vectors only the orientation.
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
    if np.abs(exact - rough).max() > 6e-4:  # it is turned
        left, _, right = np.linalg.svd(exact.T @ rough)
        exact = exact @ left @ right
    return exact if np.abs(exact - rough).max() < 2e-3 else rough
