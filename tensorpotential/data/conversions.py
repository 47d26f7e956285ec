"""Converts data files to a DataFrame or to extended XYZ, for extxyz2df and df2extxyz."""

import dataclasses
import logging
import re
from pathlib import Path

import numpy as np

from tensorpotential.data.checks.duplicates import warn_about_duplicates
from tensorpotential.data.checks.plausibility import warn_about_labels
from tensorpotential.data.frame import Frame, ReadOptions
from tensorpotential.data.io.dataframe import from_columns, to_columns, write_dataframe
from tensorpotential.data.io.extxyz import write_extxyz
from tensorpotential.data.outputs import check_output
from tensorpotential.data.reading import read_frames
from tensorpotential.errors import DataError

_log = logging.getLogger(__name__)


def to_table(path: Path, output: Path | None, options: ReadOptions) -> Path:
    """Write the structures of any data file as a pickled DataFrame, and return its path."""
    output = output or _renamed(path, r"\.(ext)?xyz(\.(gz|bz2|xz))?", ".pkl.gz")
    check_output(output, [path], "--output-dataset-filename", "pickle")
    frames = _checked_frames(path, options)
    columns = to_columns(frames)
    for key in columns.keys() & {"energy_weight", "force_weight", "virial_weight"}:
        ones = (np.ones(x.atom_count) if key == "force_weight" else 1.0 for x in frames)
        # Other programs that read DataFrames expect a weight in every row.
        columns[key] = [one if x is None else x for x, one in zip(columns[key], ones, strict=True)]
    columns.setdefault("info", [dict(frame.info) for frame in frames])
    write_dataframe(from_columns(columns), output)
    return output


def to_extxyz(path: Path, output: Path | None, options: ReadOptions, energy: str | None) -> Path:
    """Write the structures of any data file as extended XYZ, and return its path.

    `energy` chooses between the columns energy and energy_corrected. By default, the second is used
    if the data have it.
    """
    output = output or _renamed(path, r"\.(pkl|pckl|pickle)(\.(gz|gzip))?", ".xyz")
    check_output(output, [path], "--output", "extxyz")
    frames = _checked_frames(path, options)
    corrected = sum(x.corrected_energy is not None for x in frames)
    with_energy = sum(x.corrected_energy is not None or x.energy is not None for x in frames)
    if uses_corrected_energy(energy, corrected, with_energy, "--energy-column"):
        frames = [dataclasses.replace(x, energy=x.corrected_energy) for x in frames]
    write_extxyz(frames, output)
    return output


def uses_corrected_energy(column: str | None, corrected: int, with_energy: int, flag: str) -> bool:
    """Decide whether energy_corrected is used in place of the energy, and log the choice.

    `column` is what the user has chosen with `flag`. `corrected` and `with_energy` count the
    structures that have a corrected energy, and any energy. The two energies have different zeros,
    so one data set must not mix them.
    """
    if column == "energy_corrected" and not corrected:
        raise DataError(f"no structure has energy_corrected. Leave out {flag} to use the energy.")
    if column is None and 0 < corrected < with_energy:
        raise DataError(
            f"only {corrected:,} of {with_energy:,} structures have energy_corrected. "
            f"Choose with `{flag} energy` or `{flag} energy_corrected`."
        )
    is_used = bool(corrected) and column in (None, "energy_corrected")
    if is_used:
        _log.info("The energy is energy_corrected; `%s energy` gives the uncorrected one.", flag)
    elif column is None and with_energy:
        _log.info("No energy_corrected is in use, so the energy is taken as it is.")
    return is_used


def _checked_frames(path: Path, options: ReadOptions) -> list[Frame]:
    frames = read_frames(path, options)
    warn_about_labels(frames, options)
    warn_about_duplicates({"": frames})
    return frames


def _renamed(path: Path, old: str, new: str) -> Path:
    """Return `path` with the ending `new` in place of one that matches the pattern `old`."""
    path = path if path.name not in ("", "..") else path.resolve()  # a folder, such as .
    return path.parent / (re.sub(f"(?i){old}$", "", path.name) + new)
