"""Gathers the VASP runs below a folder into one DataFrame, for grace_collect."""

import dataclasses
import itertools
import logging
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.progress import tracked, working
from tensorpotential.data.checks.duplicates import find_originals, warn_about_duplicates
from tensorpotential.data.checks.plausibility import warn_about_labels
from tensorpotential.data.frame import Frame, ReadOptions
from tensorpotential.data.io.dataframe import to_dataframe, write_dataframe
from tensorpotential.data.io.files import plain_name
from tensorpotential.data.io.vasp import read_outcar, read_vasprun
from tensorpotential.data.labels.framing import (
    Notes,
    make_frame,
    report_labels,
    warn_about_convergence,
)
from tensorpotential.data.outputs import check_output
from tensorpotential.data.reading import finish_record
from tensorpotential.data.record import ATOMIC_NUMBERS, RecordMaker
from tensorpotential.errors import DataError, OptionError

_log = logging.getLogger(__name__)
_READERS = {"OUTCAR": read_outcar, "vasprun.xml": read_vasprun}
_SELECTIONS = {"first": [0], "last": [-1], "first_and_last": [0, -1]}
_FREE_ATOM_VOLUME = 500.0  # Å³; one atom in a larger cell counts as a free atom
_OPTIONS = ReadOptions(by_flags=True)


def collect(folder: Path, output: Path, free_atoms: Sequence[str], selection: str) -> None:
    """Read the runs below `folder`, and write their structures to `output`.

    `free_atoms` and `selection` are the values of the flags --free-atom-energy and --selection.
    """
    energies, is_auto = _parse_free_atoms(free_atoms)
    _select(selection, 0)  # refuses a wrong selection before the work
    if not folder.is_dir():
        raise DataError(f"{folder}: no such folder. Name the top of the runs with --working-dir.")
    with working("Looking for runs"):
        runs = list(_find_runs(folder.absolute()))
    check_output(output, itertools.chain(*runs), "--output-dataset-filename", "pickle")
    notes: Notes = Counter()
    found = [_read_run(x, selection, notes) for x in tracked(runs, len(runs), "Reading the runs")]
    frames = _each_run_once([run for run in found if run])
    if not frames:
        raise DataError(
            f"{folder}: no structure was found in any OUTCAR or vasprun.xml below it. "
            "Check --working-dir and --selection."
        )
    report_labels(str(folder), _OPTIONS, notes)
    warn_about_labels(frames, _OPTIONS, str(folder))
    warn_about_duplicates({"": frames})
    zeros = {}
    for number in sorted({z for frame in frames for z in frame.structure.numbers.tolist()}):
        given = energies.get(number, None if is_auto else 0.0)
        zeros[number] = _free_atom_energy(number, frames) if given is None else given
    _log.info("Free atoms, eV: %s.", ", ".join(f"{SYMBOLS[z]} {x}" for z, x in zeros.items()))
    write_dataframe(to_dataframe(_corrected(frame, zeros) for frame in frames), output)


def _parse_free_atoms(specifications: Sequence[str]) -> tuple[dict[int, float | None], bool]:
    """Return the energies by atomic number, and whether `auto` applies to all other elements.

    An energy of None stands for `auto`.
    """
    words = " ".join(specifications).replace(",", " ").split()
    energies: dict[int, float | None] = {}
    for word in words:
        if word == "auto":
            continue
        symbol, _, text = word.partition(":")
        try:
            energy = energies[ATOMIC_NUMBERS[symbol]] = None if text == "auto" else float(text)
            if not math.isfinite(energy or 0):
                raise ValueError
        except (KeyError, ValueError):
            raise OptionError(
                f"--free-atom-energy cannot be {word!r}. Give Al:-0.12, Al:auto or auto."
            ) from None
    return energies, "auto" in words


def _select(selection: str, count: int) -> Sequence[int]:
    """Return the positions of the selected steps, in a run of `count` steps."""
    if selection in _SELECTIONS:
        return sorted({at % count for at in _SELECTIONS[selection]}) if count else []
    try:
        parts = [int(x) if x.strip() else None for x in selection.replace("all", ":").split(":")]
        if len(parts) < 2:
            raise ValueError
        return range(count)[slice(*parts)]
    except (ValueError, TypeError):
        raise OptionError(
            f"--selection cannot be {selection!r}. "
            "Choose first, last, all, first_and_last, or a slice such as ::10."
        ) from None


def _find_runs(top: Path) -> Iterator[list[Path]]:
    """Yield, for each run, its OUTCAR and vasprun.xml files. Any one of them is enough."""

    def complain(error: OSError) -> None:
        _log.warning("Skipped %s: %s.", error.filename, error.strerror)

    for folder, subfolders, names in os.walk(top, onerror=complain):
        subfolders.sort()
        runs: dict[str, list[Path]] = {}
        for kind in _READERS:
            for name in sorted(x for x in names if kind in x):
                # OUTCAR.relax1.gz and vasprun.xml.relax1 belong to the same run.
                label = re.sub(r"^[\W_]+", "", plain_name(Path(name)).replace(kind, "", 1))
                runs.setdefault(label, []).append(Path(folder, name))
        yield from [runs[""]] if "" in runs else (runs[label] for label in sorted(runs))


def _read_run(paths: list[Path], selection: str, notes: Notes) -> list[Frame]:
    """Return the selected frames from the first of these files that can be read."""
    for path in paths:
        read = next(read for name, read in _READERS.items() if name in path.name)
        found: Notes = Counter()
        try:
            if not path.is_file():
                raise DataError(f"{path} is not a regular file.")
            steps = list(read(path, _OPTIONS))
            frames = [_frame(steps[at], at, path, found) for at in _select(selection, len(steps))]
        except (DataError, OSError) as error:
            _log.warning("Skipped: %s", error)
        else:
            warn_about_convergence(str(path), found)
            notes.update({key: n for key, n in found.items() if "unconverged" not in key[0]})
            return frames
    return []


def _frame(step: RecordMaker, index: int, path: Path, notes: Notes) -> Frame:
    """Make the frame of one step, with the columns name and results as in upstream GRACE."""
    record = finish_record(step, index, _OPTIONS)
    results = {key: x for key, x in record.values.items() if key != "scf_converged"}
    info = {key: x for key, x in record.values.items() if key not in results}
    frame = make_frame(record, str(path), _OPTIONS, notes)
    name, extra = f"{path}##{index}", {"results": results}
    return dataclasses.replace(frame, name=name, extra=extra, info=info)


def _each_run_once(runs: list[list[Frame]]) -> list[Frame]:
    """Return the frames of all runs, but skip a link to a run, or a copy in the run's folder."""
    last_frames = [run[-1] for run in runs]
    kept: dict[int, list[list[Frame]]] = {}
    frames = []
    for run, original in zip(runs, find_originals(last_frames).tolist(), strict=True):
        alike = kept.setdefault(original, [])
        if first := next((other for other in alike if _is_same_run(run, other)), None):
            _log.info("Skipped %s, which is the same run as %s.", run[0].source, first[0].source)
        else:
            alike.append(run)
            frames += run
    return frames


def _is_same_run(first: list[Frame], second: list[Frame]) -> bool:
    """Whether two runs that end with the same structure have the same folder and energies."""
    a, b = (Path(run[0].source).resolve().parent for run in (first, second))
    energies = [[round(frame.energy or 0, 6) for frame in run] for run in (first, second)]
    return a == b and energies[0] == energies[1]


def _free_atom_energy(number: int, frames: list[Frame]) -> float:
    """Return the energy of the run that has one atom of this element in the largest cell."""
    alone = [x for x in frames if x.structure.numbers.tolist() == [number]]
    best = max(alone, key=lambda x: x.volume, default=None)
    if best is None or best.energy is None or best.volume <= _FREE_ATOM_VOLUME:
        _log.warning(
            "No run has one %s atom in more than %g Å³, so its free atom energy is 0.",
            *(SYMBOLS[number], _FREE_ATOM_VOLUME),
        )
        return 0.0
    return best.energy


def _corrected(frame: Frame, zeros: dict[int, float]) -> Frame:
    """Add energy_corrected, which is the energy minus that of the free atoms in `zeros`."""
    assert frame.energy is not None
    energy = frame.energy - math.fsum(zeros[z] for z in frame.structure.numbers.tolist())
    extra = {**frame.extra, "energy_corrected_per_atom": energy / frame.atom_count}
    return dataclasses.replace(frame, corrected_energy=energy, extra=extra)
