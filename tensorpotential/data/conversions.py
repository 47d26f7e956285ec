"""What extxyz2df and df2extxyz do."""

import dataclasses
import logging
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tensorpotential.data.checks.duplicates import warn_about_duplicates
from tensorpotential.data.checks.plausibility import warn_about_labels
from tensorpotential.data.frame import Frame, ReadOptions
from tensorpotential.data.io.dataframe import from_columns, to_columns, write_dataframe
from tensorpotential.data.io.extxyz import Content, write_structures
from tensorpotential.data.io.files import check_named_format, check_output
from tensorpotential.data.labels.framing import tells_convergence
from tensorpotential.data.labels.keys import meaning
from tensorpotential.data.reading import read_frames
from tensorpotential.errors import DataError

_log = logging.getLogger(__name__)


def to_table(path: Path, output: Path | None, options: ReadOptions) -> Path:
    output = output or _renamed(path, r"\.(ext)?xyz(\.(gz|bz2|xz))?", ".pkl.gz")
    check_output(output, [path], "--output-dataset-filename")
    check_named_format(output, "pickle", "--output-dataset-filename")
    frames = read_frames(path, options)
    warn_about_labels(frames, options)
    warn_about_duplicates({"": frames})
    columns = to_columns(frames)
    for key in columns.keys() & {"energy_weight", "force_weight", "virial_weight"}:
        ones = (np.ones(x.atom_count) if key == "force_weight" else 1.0 for x in frames)
        # Other programs that read DataFrames expect a weight in every row.
        columns[key] = [one if x is None else x for x, one in zip(columns[key], ones, strict=True)]
    columns.setdefault("info", [dict(frame.info) for frame in frames])
    write_dataframe(from_columns(columns), output)
    return output


def to_extxyz(path: Path, output: Path | None, options: ReadOptions, energy: str | None) -> Path:
    output = output or _renamed(path, r"\.(pkl|pckl|pickle)(\.(gz|gzip))?", ".xyz")
    check_output(output, [path], "--output")
    check_named_format(output, "extxyz", "--output")
    frames = read_frames(path, options)
    warn_about_labels(frames, options)
    warn_about_duplicates({"": frames})
    corrected = sum(x.corrected_energy is not None for x in frames)
    with_energy = sum(x.corrected_energy is not None or x.energy is not None for x in frames)
    if uses_corrected_energy(energy, corrected, with_energy, "--energy-column"):
        frames = [dataclasses.replace(x, energy=x.corrected_energy) for x in frames]
    write_extxyz(frames, output)
    return output


def uses_corrected_energy(column: str | None, corrected: int, with_energy: int, flag: str) -> bool:
    """The counts are of structures. The two energies have different zeros, and never mix."""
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


def _renamed(path: Path, old: str, new: str) -> Path:
    path = path if path.name not in ("", "..") else path.resolve()  # a folder, such as .
    return path.parent / (re.sub(f"(?i){old}$", "", path.name) + new)


def write_extxyz(frames: Iterable[Frame], path: Path) -> None:
    """With all digits, and each label twice: for ASE, and as REF_* for other fitting codes.

    Weights get the names that MACE reads, but those that differ among the atoms `force_weight`.
    """
    write_structures(map(_content, frames), path)


def _content(frame: Frame) -> Content:
    arrays = {} if frame.forces is None else {"REF_forces": frame.forces, "forces": frame.forces}
    arrays |= {key: x for key, x in frame.arrays.items() if meaning(key) is None}
    # A label that was passed over would come back as a rival.
    values = {key: x for key, x in frame.info.items() if meaning(key) is None}
    values |= {"config_type": frame.config_type, "REF_energy": frame.energy, "energy": frame.energy}
    values |= {"REF_stress": frame.stress, "stress": frame.stress}
    of_all = {
        "config_energy_weight": frame.energy_weight,
        "config_stress_weight": frame.virial_weight,
    }
    values |= {key: x for key, x in of_all.items() if x is not None}
    if (weights := frame.force_weight) is not None:
        if (weights == weights[0]).all():
            values["config_forces_weight"] = float(weights[0])
        else:
            arrays["force_weight"] = weights
    values |= {key: x for key, x in frame.extra.items() if tells_convergence(key)}
    return frame.structure, values, arrays
