"""Reading a data file of any kind."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tensorpotential.data import extxyz
from tensorpotential.data.ase_files import read_with_ase
from tensorpotential.data.files import open_bytes, open_text, plain_name
from tensorpotential.data.frame import Frame, ReadOptions
from tensorpotential.data.framing import (
    Notes,
    check_named_keys,
    check_options,
    conclude,
    make_frame,
)
from tensorpotential.data.mtp import read_mtp
from tensorpotential.data.pickled_table import PickledTable
from tensorpotential.data.record import Guard, Record, unguarded
from tensorpotential.errors import DataError, closest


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
    format = format_of(path)
    if format == "extxyz":
        return (guard(partial(extxyz.parse_block, x, str(path))) for x in extxyz.split_blocks(path))
    if format == "mtp":
        return read_mtp(path, options, guard)
    return (
        PickledTable(path).records(guard)
        if format == "pickle"
        else read_with_ase(path, guard=guard)
    )


def check_is_file(path: Path) -> None:
    if path.is_dir():
        raise DataError(f"{path} is a folder. Name a file; grace_collect gathers VASP runs in one.")
    if not path.exists():
        beside = (x.name for x in path.parent.iterdir()) if path.parent.is_dir() else ()
        match = closest(path.name, beside)
        hint = f"Did you mean {path.with_name(match)}?" if match else "Check the name."
        raise DataError(f"{path}: no such file. {hint}")
    if not path.is_file():
        raise DataError(f"{path} is not a regular file. Save the data in one.")


def format_of(path: Path) -> str:
    """extxyz, mtp, pickle or ase: by the content, and only then by the name."""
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
        lines = [line for line in file.read(1 << 16).split("\n") if not extxyz.is_blank(line)]
    if not lines:
        raise DataError(f"{path} holds no structures.")
    if any(line.strip().upper() == "BEGIN_CFG" for line in lines[:10]):
        return "mtp"
    is_named = plain_name(path).lower().endswith((".xyz", ".extxyz", ".exyz"))
    has_header = any(re.search(r"(?i)\b(properties|lattice)\s*=", line) for line in lines[1:2])
    return "extxyz" if is_named or (has_header and lines[0].strip().isdecimal()) else "ase"
