"""Reading a data file of any kind."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tensorpotential.data import extxyz
from tensorpotential.data.ase_files import read_with_ase
from tensorpotential.data.dumps import read_dump
from tensorpotential.data.files import check_is_file, is_blank, open_bytes, open_text, plain_name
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
from tensorpotential.errors import DataError

_TELLING_LINES = 30  # there may be a title before the first structure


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
    if format == "dump":
        return read_dump(path, options, guard)
    if format == "pickle":
        return PickledTable(path).records(guard)
    return read_with_ase(path, guard=guard)


def format_of(path: Path) -> str:
    """extxyz, mtp, dump, pickle or ase: by the content, and only then by the name."""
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
    has_header = any(
        count.isdecimal() and extxyz.is_header(line) for count, line in itertools.pairwise(lines)
    )
    return "extxyz" if has_header or plain_name(path).lower().endswith(extxyz.ENDINGS) else "ase"
