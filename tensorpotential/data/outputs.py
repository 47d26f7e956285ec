"""Checks the name of a command's output file before the work starts, so that no work is lost."""

import re
from collections.abc import Iterable
from pathlib import Path

from tensorpotential._support.atomic_write import note_inputs, scratch_beside
from tensorpotential.data.io import extxyz
from tensorpotential.data.io.files import plain_name
from tensorpotential.errors import DataError

# The formats that we write, by the ending of the name.
_FORMATS = dict.fromkeys(extxyz.ENDINGS, "extxyz")
_FORMATS |= dict.fromkeys((".pkl", ".pckl", ".pickle"), "pickle")
_FORMATS |= {".traj": "traj", ".db": "db", ".json": "json"}
_DESCRIPTIONS = {
    "pickle": "a pickled DataFrame, as in .pkl.gz",
    "extxyz": "extended XYZ, as in .xyz",
}
# Endings of formats that we do not write, in addition to those that ASE knows.
_OTHER_ENDINGS = """
    csv tsv tab psv txt text md tex html yaml yml toml jsonl ndjson xls xlsx ods parquet feather
    arrow h5 hdf hdf5 nc npy npz mat pt sql sqlite sqlite3 lmdb aselmdb lmp dump lammpstrj
    zip tar tgz zst 7z pdf svg jpg
    """.split()


def check_output(output: Path, inputs: Iterable[Path], flag: str, format: str = "") -> None:
    """Refuse an output that cannot be written, or that is one of the inputs.

    If the command always writes one `format`, also refuse a name that stands for another format.
    `flag` is the option with which the user names the output.
    """
    note_inputs(inputs := list(inputs))
    if output.is_dir():
        raise DataError(f"{output} is a folder. Name a file with {flag}.")
    if output.exists() and not output.is_file():  # such as /dev/null, which we would replace
        raise DataError(f"{output} is not a regular file. Name one with {flag}.")
    if output.exists() and any(x.exists() and output.samefile(x) for x in inputs):
        raise DataError(f"{output} is an input, and would be lost. Name another file with {flag}.")
    is_text = format == "extxyz" and plain_name(output).lower().endswith(".txt")
    if format and named_format(output) not in (None, format) and not is_text:
        raise DataError(
            f"{output}: the name stands for another format, but this command writes "
            f"{_DESCRIPTIONS[format]}. Name such a file with {flag}."
        )
    with scratch_beside(output):  # fails if the folder cannot be written
        pass


def named_format(path: Path) -> str | None:
    """Return the format that a file name stands for: a value of `_FORMATS`, "other", or None."""
    from ase.io.formats import extension2format, ioformats

    name = Path(plain_name(path))
    ending = name.suffix.lower()
    known = {*extension2format, *ioformats, *_OTHER_ENDINGS} - {"", "dat", "data", "out"}
    is_other = ending[1:] in known or re.search("POSCAR|CONTCAR", name.name)
    return _FORMATS.get(ending, "other" if is_other else None)
