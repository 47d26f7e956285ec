"""Reads a data file of any format: it finds the format, and calls the reader for it in `io/`."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from tensorpotential.data.frame import Frame, ReadOptions
from tensorpotential.data.io import (
    ase_formats,
    cp2k,
    dataframe,
    deepmd,
    extxyz,
    lammps,
    ml_ab,
    mtp,
    pymatgen_json,
    vasp,
)
from tensorpotential.data.io.files import check_is_file, is_blank, open_bytes, open_text, plain_name
from tensorpotential.data.labels.framing import Notes, check_options, make_frame, report_labels
from tensorpotential.data.labels.keys import meaning, subject_of_unit_key
from tensorpotential.data.labels.stated_units import resolve_units
from tensorpotential.data.record import Record, RecordMaker
from tensorpotential.errors import DataError

# The reader for each name that `format_of` returns.
_READERS: dict[str, Callable[[Path, ReadOptions], Iterator[RecordMaker]]] = {
    "ase": ase_formats.read_with_ase,
    "aselmdb folder": ase_formats.read_aselmdb_folder,
    "cp2k": cp2k.read_cp2k,
    "deepmd": deepmd.read_deepmd,
    "dump": lammps.read_dump,
    "extxyz": extxyz.read_extxyz,
    "ml_ab": ml_ab.read_ml_ab,
    "mtp": mtp.read_mtp,
    "outcar": vasp.read_outcar,
    "pickle": dataframe.read_dataframe,
    "pymatgen": pymatgen_json.read_pymatgen_json,
    "vasprun": vasp.read_vasprun,
}
_FIRST_LINES = 30  # examined to find the format; there may be a title before the first structure


def read_frames(path: Path, options: ReadOptions) -> list[Frame]:
    """Read the labelled structures of a file or folder, and log which keys gave the labels."""
    check_options(options)
    notes: Notes = Counter()
    frames = [make_frame(x, str(path), options, notes) for x in read_records(path, options)]
    report_labels(str(path), options, notes)
    return frames


def read_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    """Yield the structures of a file or folder one by one, without looking for labels."""
    for index, make in enumerate(record_makers(path, options)):
        yield finish_record(make, index, options)


def record_makers(path: Path, options: ReadOptions) -> Iterator[RecordMaker]:
    """Start the reader for the format of `path`. Pass what it yields to `finish_record`."""
    return _READERS[format_of(path)](path, options)


def finish_record(make: RecordMaker, index: int, options: ReadOptions) -> Record:
    """Make the record at this position of its file, in Å and with the units of its values known."""
    record = make()
    record.index = index
    _check_letters(record)
    return resolve_units(record, options)


def _check_letters(record: Record) -> None:
    """Refuse bytes that are not UTF-8 where they would change a result.

    All such bytes are read as the same character. That is harmless in free text, but it would
    merge two values of config_type, or turn the unit eV/Å^3 into eV.
    """
    for key, value in itertools.chain(record.values.items(), record.arrays.items()):
        is_label_damaged = "\ufffd" in key and meaning(key)
        is_text_damaged = isinstance(value, str) and "\ufffd" in value
        if is_label_damaged or (
            is_text_damaged
            and (key.lower() == "config_type" or subject_of_unit_key(key) is not None)
        ):
            raise DataError(
                f"{record.place}: {key} has a letter that is not in UTF-8. Open the file in an "
                "editor, and save it as UTF-8."
            )


def check_source(path: Path) -> None:
    """Refuse a path at which there is nothing to read. This is quick, as it reads no data."""
    if path.is_dir():
        format_of(path)
    else:
        check_is_file(path)


def _format_of_folder(folder: Path) -> str:
    if deepmd.find_systems(folder):
        return "deepmd"
    if any(folder.rglob("*.aselmdb")):
        return "aselmdb folder"
    if cp2k.find_logs(folder):
        return "cp2k"
    raise DataError(
        f"{folder} is a folder, and holds no DeePMD systems, .aselmdb files or CP2K log. Name a "
        "file; grace_collect gathers VASP runs in one."
    )


def format_of(path: Path) -> str:
    """Return the format of a file or folder, as a key of `_READERS`.

    The content decides, and the name only where the content does not.
    """
    if path.is_dir():
        return _format_of_folder(path)
    check_is_file(path)
    with open_bytes(path) as file:
        start = file.read(64)
    if re.match(rb"\x80[\x02-\x05]|c(copy_reg|pandas[.\w]*)\n", start):
        return "pickle"
    if start.startswith(b"version https://git-lfs"):
        raise DataError(f"{path} only points to a file in Git LFS. Fetch it with `git lfs pull`.")
    if start.startswith(b"PK\x03\x04"):
        raise DataError(f"{path} is a zip archive. Unpack it.")
    with open_text(path) as file:
        text = file.read(1 << 16)
    lines = [line.strip() for line in text.split("\n") if not is_blank(line)][:_FIRST_LINES]
    if not lines and len(text) < 1 << 16:
        raise DataError(f"{path} holds no structures.")
    if any(line.upper().startswith("BEGIN_CFG") for line in lines):
        return "mtp"
    if any(line.split() == ["ITEM:", "TIMESTEP"] for line in lines):
        return "dump"
    name = plain_name(path)
    if "<modeling>" in text[:4096] or fnmatchcase(name, "*vasp*.xml"):
        return "vasprun"
    if re.match(r"\s*vasp\.\d", text):
        return "outcar"
    if "The number of configurations" in lines[:5]:
        return "ml_ab"
    if cp2k.is_cp2k_log(text):
        return "cp2k"
    if pymatgen_json.is_pymatgen_json(text):
        return "pymatgen"
    has_header = any(a.isdecimal() and extxyz.is_header(b) for a, b in itertools.pairwise(lines))
    if has_header or name.lower().endswith(extxyz.ENDINGS):
        return "extxyz"
    return "outcar" if "OUTCAR" in name else "ase"
