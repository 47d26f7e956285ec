"""Reading the formats that we leave to ASE."""

import codecs
import contextlib
import itertools
import logging
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tensorpotential._support.extras import require
from tensorpotential._support.limits import MAX_UNPACKED_BYTES
from tensorpotential._support.progress import progress
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.files import (
    UTF16_MARKS,
    is_compressed,
    open_bytes,
    open_text,
    plain_name,
)
from tensorpotential.data.io.lammps import TypeElements
from tensorpotential.data.record import (
    UNKNOWN_UNIT,
    Guard,
    Record,
    left_to_library,
    record_of_atoms,
    unguarded,
)
from tensorpotential.errors import DataError

_log = logging.getLogger(__name__)


# Reading the databases of ASE, in SQLite, JSON or LMDB.


def is_lmdb(start: bytes) -> bool:
    """Whether a file that begins with these bytes is an LMDB database."""
    return start[16:20] == (0xBEEFC0DE).to_bytes(4, "little")


def read_rows(file: Path, path: Path, format: str, guard: Guard) -> Iterator[Record]:
    """The rows of a database of the type db, json or aselmdb.

    `file` is what the user calls `path`, unpacked and absolute.
    """
    with _connected(file, path, format) as database:
        database.count()  # which loads the metadata
        units = _declared_units(database.metadata)
        for index, row in enumerate(database.select()):
            place = f"{path}, structure {index}"
            record = guard(partial(record_of_atoms, row.toatoms(), index, place))
            record.add(row.key_value_pairs, "info")
            record.add(row.data, "data")
            record.units = units
            yield record


@contextlib.contextmanager
def _connected(file: Path, path: Path, format: str) -> Iterator[Any]:
    import ase.db

    if format == "aselmdb":
        backend = require("ase_db_backends.aselmdb", "data")
        _check_lmdb(file, path)
        database = backend.LMDBDatabase(file, use_lock_file=False, readonly=True)
        with contextlib.closing(database):
            yield database
        return
    if format == "db" and not _has_structures(file):
        raise DataError(f"{path} is an SQLite database, but not one of ASE. Check the name.")
    yield ase.db.connect(str(file), type=format, use_lock_file=False, serial=True)


def _has_structures(file: Path) -> bool:
    """ASE would write its tables into a database that lacks them."""
    with contextlib.closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as connection:
        query = "SELECT name FROM sqlite_master WHERE name = 'systems'"
        return connection.execute(query).fetchone() is not None


def _check_lmdb(file: Path, path: Path) -> None:
    """LMDB maps the file into memory, and would crash the program beyond the end of a cut one."""
    lmdb = require("lmdb", "data")
    with lmdb.open(str(file), subdir=False, readonly=True, lock=False) as environment:
        size = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
        if file.stat().st_size < size:
            raise DataError(f"{path} is cut short. Copy it again.")
        with environment.begin() as transaction:
            if transaction.get(b"nextid") is None:
                raise DataError(
                    f"{path} is an LMDB database, but holds no rows of ASE. The older .lmdb files "
                    "of fairchem hold pickles, which are not read; convert them to .aselmdb."
                )


def _declared_units(metadata: dict[str, Any]) -> dict[str, str]:
    """SchNetPack notes the unit of lengths, and that of each property."""
    units = {**metadata.get("_property_unit_dict", {}), "length": metadata.get("_distance_unit")}
    return {key: unit for key, unit in units.items() if isinstance(unit, str) and unit}


# These reach a server, unpickle, or start another program. Real dumps never come here.
_REFUSED = ("postgresql", "mysql", "bundletrajectory", "gpw", "py", "lammps-dump-text")
_KNOWN = "extxyz, MTP .cfg, a pickled DataFrame, or a format that ASE reads"
# These hold numbers in whatever units their writer had. All other formats have fixed units.
_CONTAINERS = ("traj", "xyz", "extxyz", "lammps-data", "runnerdata")
# What CASTEP, Quantum ESPRESSO, FHI-aims, ABINIT, ORCA, Gaussian and GPAW print when they give up.
_UNCONVERGED = re.compile(
    rb"has not reached the groundstate|convergence NOT achieved|CYCLE DID NOT CONVERGE"
    rb"|not enough SCF cycles to converge|SCF NOT CONVERGED|Convergence criterion not met"
    rb"|Did not converge!"
)


def read_with_ase(path: Path, options: ReadOptions, guard: Guard = unguarded) -> Iterator[Record]:
    """The structures of any file that ASE reads safely."""
    with _as_ase_needs_it(path) as file, progress(f"Reading {path}") as show:
        format = _format(file, path)
        if format in ("db", "json", "aselmdb"):
            records = read_rows(file, path, format, guard)
        else:
            records = _read_images(file, path, format, options, guard)
        for count in itertools.count():
            place = f"{path}, structure {count}"
            with left_to_library(place, format, f"Is it complete, and {_KNOWN}?"):
                record = next(records, None)
            if record is None:
                break
            yield record
            show(None, f"{count + 1:,} structures")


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
    if is_lmdb(start):
        return "aselmdb"
    if re.search(rb"(?m)^\s*begin\b", start) and re.search(rb"(?m)^\s*atom\s", start):
        if "runnerdata" not in ioformats:
            raise DataError(f"{path}: ASE reads n2p2 files since 3.29. Run `pip install -U ase`.")
        return "runnerdata"
    if b" atom types" in start and b"xlo xhi" in start:
        return "lammps-data"
    try:
        format = filetype(str(file))
    except UnknownFileTypeError:
        format = ""
    if format in _REFUSED or format not in ioformats or not ioformats[format].can_read:
        raise DataError(f"{path}: the format is unknown. Give {_KNOWN}.")
    return format


def _read_images(
    file: Path, path: Path, format: str, options: ReadOptions, guard: Guard
) -> Iterator[Record]:
    import ase.io

    settings: dict[str, Any] = {"parallel": False, "do_not_split_by_at_sign": True}
    if format == "runnerdata":
        from ase.io.runner.runneratoms import Units

        _require_n2p2_units(path, options)
        settings["input_units"] = Units.ASE  # so that ASE leaves the numbers as they are

    def record(atoms: Any, index: int) -> Record:
        place = f"{path}, structure {index}"
        if format == "lammps-data":
            types, masses = atoms.arrays["type"], atoms.arrays.get("masses")
            atoms.numbers = TypeElements(options).numbers(types, None, masses, place)
        made = record_of_atoms(atoms, index, place)
        made.units = {"energy": UNKNOWN_UNIT} if format == "runnerdata" else {}
        made.converted_from = None if format in _CONTAINERS else {}
        return made

    has_results = False
    for index, atoms in enumerate(ase.io.iread(str(file), ":", format, **settings)):
        has_results = has_results or atoms.calc is not None
        yield guard(partial(record, atoms, index))
    if has_results and format not in _CONTAINERS:
        _warn_if_unconverged(file, path)


def _require_n2p2_units(path: Path, options: ReadOptions) -> None:
    if not options.length_units:
        cure = options.how_to_set({"energy_units": "hartree", "length_units": "bohr"})
        raise DataError(
            f"{path}: a file of n2p2 or RuNNer does not say which units it is in. Name them: for "
            f"atomic units, {cure}; otherwise write eV and A there."
        )


def _warn_if_unconverged(file: Path, path: Path) -> None:
    """ASE does not tell this, nor which of its structures a line of the file belongs to."""
    with file.open("rb") as lines:
        found = [at for at, line in enumerate(lines, 1) if _UNCONVERGED.search(line)]
    if found:
        _log.warning(
            "%s: the calculations at the lines %s are unconverged. Their labels may be wrong.",
            *(path, ", ".join(map(str, found[:10])) + ", …" * (len(found) > 10)),
        )
