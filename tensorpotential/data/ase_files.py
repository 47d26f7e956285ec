"""Reading the formats that we leave to ASE."""

import codecs
import contextlib
import itertools
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tensorpotential.data.ase_databases import read_rows
from tensorpotential.data.files import (
    UTF16_MARKS,
    is_compressed,
    open_bytes,
    open_text,
    plain_name,
)
from tensorpotential.data.record import Guard, Record, left_to_ase, record_of_atoms, unguarded
from tensorpotential.data.vasp import warn_about_run
from tensorpotential.errors import DataError
from tensorpotential.limits import MAX_UNPACKED_BYTES
from tensorpotential.progress import progress

# These reach a server, unpickle, or start another program. Real dumps never come here.
_REFUSED = ("postgresql", "mysql", "bundletrajectory", "gpw", "py", "lammps-dump-text")
_KNOWN = "extxyz, MTP .cfg, a pickled DataFrame, or a format that ASE reads"


def read_with_ase(
    path: Path, format: str | None = None, guard: Guard = unguarded
) -> Iterator[Record]:
    with _as_ase_needs_it(path) as file, progress(f"Reading {path}") as show:
        format = format or _format(file, path)
        read = read_rows if format in ("db", "json") else _read_images
        records = read(file, path, format, guard)
        for count in itertools.count():
            place = f"{path}, structure {count}"
            with left_to_ase(place, format, f"Is it complete, and {_KNOWN}?"):
                record = next(records, None)
            if record is None:
                break
            yield record
            show(None, f"{count + 1:,} structures")
        if format in ("vasp-out", "vasp-xml") and count:
            warn_about_run(file, str(path), format, count)


@contextlib.contextmanager
def _as_ase_needs_it(path: Path) -> Iterator[Path]:
    """Unpacked, and any text in plain UTF-8. The path is absolute, since ASE takes a name that
    starts with `postgres` or `mysql` for a server."""
    is_foreign = _is_foreign_text(path)
    if not (is_foreign or is_compressed(path)) and plain_name(path) == path.name:
        yield path.absolute()
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / plain_name(path)
        try:
            with (
                (open_text if is_foreign else open_bytes)(path, MAX_UNPACKED_BYTES) as content,
                copy.open("w", encoding="utf-8") if is_foreign else copy.open("wb") as file,
            ):
                shutil.copyfileobj(content, file)  # type: ignore[misc]
        except OSError as error:
            raise DataError(
                f"{path} cannot be unpacked into {tempfile.gettempdir()}: {error.strerror}. "
                "Name another folder with TMPDIR."
            ) from None
        yield copy


def _is_foreign_text(path: Path) -> bool:
    with open_bytes(path) as file:
        start = file.read(1 << 16)
    if start.startswith((codecs.BOM_UTF8, *UTF16_MARKS)):
        return True
    return b"\0" not in start and "\ufffd" in start.decode(errors="replace")


def _format(file: Path, path: Path) -> str:
    from ase.io.formats import UnknownFileTypeError, filetype, ioformats

    with file.open("rb") as stream:
        start = stream.read(1 << 12)
    if start.startswith(b"SQLite format 3"):
        return "db"
    if b"<modeling>" in start:
        return "vasp-xml"
    if start.lstrip().startswith(b"vasp."):
        return "vasp-out"
    if b" atom types" in start and b"xlo xhi" in start:
        return "lammps-data"
    try:
        format = filetype(str(file))
    except UnknownFileTypeError:
        format = ""
    if format in _REFUSED or format not in ioformats or not ioformats[format].can_read:
        raise DataError(f"{path}: the format is unknown. Give {_KNOWN}.")
    return format


def _read_images(file: Path, path: Path, format: str, guard: Guard) -> Iterator[Record]:
    import ase.io

    if format == "lammps-data":
        with file.open("rb") as stream:
            if b"Masses" not in stream.read(1 << 20):  # ASE would take type 1 for hydrogen
                raise DataError(f"{path} has atom types, but no Masses. Add that section.")
    images = ase.io.iread(str(file), ":", format, parallel=False, do_not_split_by_at_sign=True)
    for index, atoms in enumerate(images):
        yield guard(partial(record_of_atoms, atoms, index, f"{path}, structure {index}"))
