"""Reading a data file of any kind."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from tensorpotential.data.frame import Frame, ReadOptions
from tensorpotential.data.io import extxyz
from tensorpotential.data.io.ase_formats import read_with_ase
from tensorpotential.data.io.cp2k import find_logs, is_cp2k_log, read_cp2k
from tensorpotential.data.io.dataframe import PickledTable
from tensorpotential.data.io.deepmd import find_systems, read_deepmd
from tensorpotential.data.io.extxyz_header import is_header
from tensorpotential.data.io.files import check_is_file, is_blank, open_bytes, open_text, plain_name
from tensorpotential.data.io.lammps import read_dump
from tensorpotential.data.io.ml_ab import read_ml_ab
from tensorpotential.data.io.mtp import read_mtp
from tensorpotential.data.io.pymatgen_json import is_pymatgen_json, read_pymatgen_json
from tensorpotential.data.io.vasp import read_outcar, read_vasprun
from tensorpotential.data.labels.framing import (
    Notes,
    check_named_keys,
    check_options,
    conclude,
    make_frame,
)
from tensorpotential.data.labels.stated_units import resolve_units
from tensorpotential.data.record import Guard, Record, unguarded
from tensorpotential.errors import DataError

_TELLING_LINES = 30  # there may be a title before the first structure
_WITH_OPTIONS: dict[str, Callable[[Path, ReadOptions, Guard], Iterator[Record]]]
_WITH_OPTIONS = {"mtp": read_mtp, "dump": read_dump, "deepmd": read_deepmd, "ase": read_with_ase}
_WITHOUT_OPTIONS = {
    "outcar": read_outcar,
    "vasprun": read_vasprun,
    "ml_ab": read_ml_ab,
    "cp2k": read_cp2k,
    "pymatgen": read_pymatgen_json,
}


def read_frames(path: Path, options: ReadOptions) -> list[Frame]:
    return list(iterate_frames(path, options))


def iterate_frames(path: Path, options: ReadOptions) -> Iterator[Frame]:
    """Logs which keys were used, after the last frame."""
    check_options(options)
    notes: Notes = Counter()
    for record in read_records(path, options):
        yield make_frame(record, str(path), options, notes)
    if notes:
        check_named_keys(str(path), options, notes)
    conclude(str(path), options, notes)


def read_records(path: Path, options: ReadOptions, guard: Guard = unguarded) -> Iterator[Record]:
    """The structures of a file or a folder, in Å, with the units of their values resolved."""
    return with_units(_raw_records(path, options, guard), options, guard)


def with_units(records: Iterable[Record], options: ReadOptions, guard: Guard) -> Iterator[Record]:
    """These records with their units resolved."""
    return (guard(partial(resolve_units, record, options)) for record in records)


def _raw_records(path: Path, options: ReadOptions, guard: Guard) -> Iterator[Record]:
    format = format_of(path)
    if format == "extxyz":
        return (guard(partial(extxyz.parse_block, x, str(path))) for x in extxyz.split_blocks(path))
    if format == "pickle":
        return PickledTable(path).records(guard)
    if format == "aselmdb folder":
        return _read_databases(path, options, guard)
    if format in _WITH_OPTIONS:
        return _WITH_OPTIONS[format](path, options, guard)
    return _WITHOUT_OPTIONS[format](path, guard)


def _read_databases(folder: Path, options: ReadOptions, guard: Guard) -> Iterator[Record]:
    """Large data sets, such as OMat24, come as a folder of many .aselmdb files."""
    files = sorted(folder.rglob("*.aselmdb"))
    records = itertools.chain.from_iterable(read_with_ase(x, options, guard) for x in files)
    for index, record in enumerate(records):
        record.index = index
        yield record


def check_source(path: Path) -> None:
    """Refuses a path at which there is nothing to read, without reading the data."""
    if path.is_dir():
        format_of(path)
    else:
        check_is_file(path)


def _format_of_folder(folder: Path) -> str:
    if find_systems(folder):
        return "deepmd"
    if any(folder.rglob("*.aselmdb")):
        return "aselmdb folder"
    if find_logs(folder):
        return "cp2k"
    raise DataError(
        f"{folder} is a folder, and holds no DeePMD systems, .aselmdb files or CP2K log. Name a "
        "file; grace_collect gathers VASP runs in one."
    )


def format_of(path: Path) -> str:
    """The name of the reader for a file or a folder: by the content, and only then by the name."""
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
    lines = [line.strip() for line in text.split("\n") if not is_blank(line)][:_TELLING_LINES]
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
    if is_cp2k_log(text):
        return "cp2k"
    if is_pymatgen_json(text):
        return "pymatgen"
    has_header = any(
        count.isdecimal() and is_header(line) for count, line in itertools.pairwise(lines)
    )
    if has_header or name.lower().endswith(extxyz.ENDINGS):
        return "extxyz"
    return "outcar" if "OUTCAR" in name else "ase"
