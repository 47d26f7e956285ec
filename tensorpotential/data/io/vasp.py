"""Reads the DFT steps of a VASP run, from its OUTCAR or its vasprun.xml.

ASE parses the numbers, but we cut the file into steps. ASE alone gives up on a whole run at the
first step that it cannot use, such as a prediction of VASP's own force field, or a step during
which the job was killed.
"""

import contextlib
import io
import itertools
import logging
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.files import (
    UnfinishedLine,
    check_text_size,
    open_text,
    read_lines,
    read_sections,
)
from tensorpotential.data.record import (
    Record,
    RecordMaker,
    check_atom_count,
    library_errors,
    record_of_atoms,
)
from tensorpotential.errors import DataError

_log = logging.getLogger(__name__)
_NELM = re.compile(r'NELM(?:\s*=|">)\s*(\d+)')
_ITERATION = re.compile(r"-+ Iteration\s*[\d*]+\s*\(\s*(\d+)\)")
_END_OF_STEP = "FREE ENERGIE OF THE ION-ELECTRON SYSTEM"
_ENERGY_LINES = 5  # that title, and the lines with the energies
# Large parts of a vasprun.xml that are not needed, and the parts of a step that are.
_BULKY = re.compile(r"\s*<(eigenvalues|dos|projected|dielectricfunction|dynmat)[ >]")
_PARTS = (
    r"<structure\s*>.*?</structure>",
    *(rf'<varray name="{name}"\s*>.*?</varray>' for name in ("forces", "stress")),
)
_STEP = "<calculation>"
_CURE = "Is it a complete output of VASP?"


def _record(atoms: Any, index: int, path: Path, is_converged: bool) -> Record:
    atoms.constraints = []  # VASP prints the true forces of frozen atoms
    record = record_of_atoms(atoms, f"{path}, structure {index}")
    record.converted_from = {"stress": "-kbar"}
    if not is_converged:
        record.values["scf_converged"] = False
    return record


def _report(path: Path, count: int, skipped: dict[str, int], has_ended: bool) -> None:
    """After the last step, log what was skipped, and warn if the run was killed."""
    left_out = ", ".join(f"{what} ({n:,})" for what, n in skipped.items() if n)
    if not count:
        only = f", but only {left_out}" if left_out else ""
        raise DataError(f"{path} holds no finished DFT step{only}.")
    if left_out:
        _log.info("%s: these were left out: %s.", path, left_out)
    if not has_ended:
        _log.warning("%s: the run did not end; %d structures were read.", path, count)


# --- OUTCAR


def read_outcar(path: Path, options: ReadOptions) -> Iterator[RecordMaker]:
    """Read the steps of an OUTCAR that DFT computed, and whose forces were printed."""
    skipped = dict.fromkeys(("steps of VASP's force field", "steps without forces"), 0)
    header: _OutcarHeader | None = None
    count, sections = 0, read_sections(path, _END_OF_STEP)
    _, following = next(sections)
    for _, section in sections:  # each begins with the energy of the step before it
        lines, energy_lines, following = following, section[:_ENERGY_LINES], section[_ENERGY_LINES:]
        if len(energy_lines) < _ENERGY_LINES or isinstance(energy_lines[-1], UnfinishedLine):
            continue
        with library_errors(f"{path}, structure {count}", "an OUTCAR", _CURE):
            header = header or _OutcarHeader(lines, path)
            is_predicted = "ML FREE" in energy_lines[0]
            atoms = None if is_predicted else header.step(lines, energy_lines)
        if atoms is None:
            skipped["steps of VASP's force field" if is_predicted else "steps without forces"] += 1
        else:
            # VASP 5 says "EDIFF is reached" even when it gives up, so the iterations are counted.
            found = (_ITERATION.search(line) for line in reversed(lines) if "Iteration" in line)
            iterations = next((int(match[1]) for match in found if match), 0)
            yield partial(_record, atoms, count, path, not 0 < header.nelm <= iterations)
            count += 1
    has_ended = any("General timing and accounting" in line for line in following)
    _report(path, count, skipped, has_ended)


class _OutcarHeader:
    """The facts from the start of an OUTCAR that are needed to parse each step."""

    def __init__(self, lines: list[str], path: Path) -> None:
        from ase.io.vasp_parsers import vasp_outcar_parsers as ase_outcar

        text = "\n".join(lines)
        self.nelm = int(([0, *_NELM.findall(text)])[-1])
        titles = [line for line in lines if line.lstrip().startswith("POTCAR:")]
        parser = ase_outcar.OutcarHeaderParser([ase_outcar.SpeciesTypes()])
        species = parser.parse(titles).get("species", [])
        counts = _ions_per_type(text, species, path)
        check_atom_count(sum(counts), str(path))
        symbols = [x for x, count in zip(species, counts, strict=True) for _ in range(count)]
        header = {"symbols": symbols, "natoms": len(symbols)}
        needed = (ase_outcar.Cell, ase_outcar.PositionsAndForces, ase_outcar.Stress)
        optional = (ase_outcar.Magmom, ase_outcar.Magmoms)
        self._needed, self._optional = (
            ase_outcar.OutcarChunkParser(header, [x() for x in parsers])
            for parsers in ((*needed, ase_outcar.Energy), optional)
        )
        self._cell = _last_block(lines, "direct lattice vectors", 3)
        self._has_fixed_cell = not re.search(r"ISIF\s*=\s*[3-8]", text)

    def step(self, lines: list[str], energy_lines: list[str]) -> Any:
        """Return the atoms of a step with their results, or None if its forces were not printed."""
        forces = _last_block(lines, "TOTAL-FORCE", self._needed.header["natoms"] + 1)
        cell = _last_block(lines, "direct lattice vectors", 3) or self._cell * self._has_fixed_cell
        if not (forces and cell):
            return None
        # With a van der Waals functional, each energy may be followed by one without it.
        energies = [re.sub(r"(eV)?\s+w/o vdW\s*=\s*\S+", "", line) for line in energy_lines]
        atoms = self._needed.build([*cell, *_last_block(lines, "in kB ", 0), *forces, *energies])
        with contextlib.suppress(ValueError, IndexError):  # the labels are good without these
            magnetic = [line for line in lines if "number of electron" in line][-1:]
            starts = [at for at, line in enumerate(lines) if "magnetization (x)" in line]
            atoms.calc.results |= self._optional.parse(
                magnetic + lines[[len(lines), *starts][-1] :]
            )
        return atoms


def _last_block(lines: list[str], title: str, length: int) -> list[str]:
    """Return the last line with this title, and `length` lines after it."""
    at = next((at for at in reversed(range(len(lines))) if title in lines[at]), None)
    return [] if at is None else lines[at : at + 1 + length]


def _ions_per_type(text: str, species: list[str], path: Path) -> list[int]:
    """Return the number of atoms of each species.

    Before version 6.4, VASP prints only the first ten of these numbers. An eleventh follows from
    the total, and more must come from another source.
    """
    if not species or not (match := re.search(r"ions per type =([\d\s]*)", text)):
        raise DataError(f"{path} does not name its atoms. {_CURE}")
    total = int(found[1]) if (found := re.search(r"NIONS\s*=\s*(\d+)", text)) else 0
    counts = [int(word) for word in match[1].split()]
    if len(counts) < len(species) and sum(counts) > total > 0:  # counts of four digits run together
        fields = re.findall(r".{1,4}", match[1].partition("\n")[0].rstrip()[::-1])
        counts = [int(x[::-1]) for x in reversed(fields) if x.strip()]
    if len(counts) == len(species) - 1 and total > sum(counts):
        counts.append(total - sum(counts))
    if len(counts) == len(species):
        return counts
    for known in itertools.chain(_counts_beside(path), _counts_in_title(text, species)):
        if len(known) == len(species) and known[: len(counts)] == counts and sum(known) == total:
            return known
    raise DataError(
        f"{path} counts the atoms of only {len(counts)} of its {len(species)} species, as VASP did "
        "before version 6.4. Put the run's POSCAR or CONTCAR beside it, or read its vasprun.xml."
    )


def _counts_beside(path: Path) -> Iterator[list[int]]:
    """Yield the numbers of atoms by species, from each of the run's other files that has them."""
    for file in sorted(path.parent.iterdir()):
        if file.name.startswith(("POSCAR", "CONTCAR", "vasprun.xml")) and file.is_file():
            with contextlib.suppress(DataError, OSError), open_text(file) as stream:
                text = stream.read(1 << 24)
                if match := re.search(r'name="atomtypes".*?</array>', text, re.DOTALL):
                    yield [int(x) for x in re.findall(r"<rc>\s*<c>\s*(\d+)", match[0])]
                for line in text.split("\n", 7)[5:7]:
                    yield [int(word) for word in line.split() if word.isdecimal()]


def _counts_in_title(text: str, species: list[str]) -> Iterator[list[int]]:
    """Yield those numbers from the title of the POSCAR, where pymatgen writes the formula."""
    for title in re.findall(r"POSCAR\s*[=:](.*)", text):
        pairs = re.findall(r"([A-Z][a-z]?)(\d+)", title)
        if [symbol for symbol, _ in pairs] == species:
            yield [int(count) for _, count in pairs]


# --- vasprun.xml


def read_vasprun(path: Path, options: ReadOptions) -> Iterator[RecordMaker]:
    """Read the steps of a vasprun.xml that DFT computed to the end.

    Each step is cut out, and given to ASE as a small document of its own.
    """
    import ase.io

    pieces = _split_xml(path)
    start = next(pieces)
    nelm = int(match[1]) if (match := _NELM.search(start)) else 0  # a later NELM is for responses
    header = _short_header(start, path)
    count, unfinished, step = 0, 0, start
    for step in pieces:
        parts = [re.search(pattern, step, re.DOTALL) for pattern in _PARTS]
        middle = parts[1].start() if parts[1] else 0  # loops for responses may follow the forces
        loop = re.findall(r"<scstep>.*?</scstep>", step[:middle], re.DOTALL)
        after_loop = step[step.rfind("</scstep>", 0, middle) :].partition("<scstep>")[0]
        energy = re.search(r"<energy>.*?</energy>", after_loop, re.DOTALL)
        if not (loop and parts[0] and parts[1] and energy):
            unfinished += 1
            continue
        results = "".join(part[0] for part in (*parts, energy) if part)
        text = f"{header}{_STEP}{loop[-1]}{results}</calculation></modeling>"
        with library_errors(f"{path}, structure {count}", "a vasprun.xml", _CURE):
            atoms = ase.io.read(io.StringIO(text), 0, "vasp-xml", parallel=False)
        yield partial(_record, atoms, count, path, not 0 < nelm <= len(loop))
        count += 1
    _report(path, count, {"steps without forces": unfinished}, "</modeling>" in step)


def _split_xml(path: Path) -> Iterator[str]:
    """Yield the text before the first <calculation>, and then that of each, without bulky parts."""
    kept, size, start, skip_to = list[str](), 0, 1, ""
    for at, line in enumerate(read_lines(path), 1):
        if not skip_to and (match := _BULKY.match(line)):
            skip_to = f"</{match[1]}>"
        if skip_to:
            if skip_to not in line and "</modeling>" not in line:
                continue
            line, skip_to = line if skip_to == _STEP or "</modeling>" in line else "", ""
        first, *others = line.split(_STEP)
        kept.append(first)
        size += len(line)
        check_text_size(len(kept), size, path, start)
        for text in others:
            yield "\n".join(kept)
            kept, size, start = [text], 0, at
        if "</calculation>" in kept[-1]:  # the steps of VASP's force field lie between those of DFT
            skip_to = _STEP
    yield "\n".join(kept)


def _short_header(text: str, path: Path) -> str:
    """Return the parts of the header that ASE needs. VASP often writes invalid XML in others."""
    parts = ["<modeling><kpoints/>"]
    if pressure := re.search(r'<i name="PSTRESS"\s*>[^<]*</i>', text):
        parts.append(f"<parameters>{pressure[0]}</parameters>")
    for pattern in ("<atominfo>.*?</atominfo>", r'<structure name="initialpos".*?</structure>'):
        if not (match := re.search(pattern, text, re.DOTALL)):
            raise DataError(f"{path} holds no finished DFT step.")
        parts.append(match[0])
    # VASP drops one letter of the symbols Xe and Zr.
    return "".join(parts).replace("<c>X </c>", "<c>Xe</c>").replace("<c>r </c>", "<c>Zr</c>")
