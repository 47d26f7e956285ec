"""Reads the formats that we leave to ASE, and writes its trajectories and databases.

ASE is imported inside the functions, so that commands start quickly.
"""

import contextlib
import errno
import itertools
import logging
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorpotential._support.atomic_write import replacing
from tensorpotential._support.extras import require
from tensorpotential._support.limits import MAX_UNPACKED_BYTES
from tensorpotential._support.progress import progress, working
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.dataframe import bare_atoms
from tensorpotential.data.io.extxyz import Content
from tensorpotential.data.io.files import as_text, is_compressed, open_bytes, plain_name
from tensorpotential.data.io.lammps import TypeElements
from tensorpotential.data.record import (
    UNKNOWN_UNIT,
    Record,
    RecordMaker,
    library_errors,
    record_of_atoms,
)
from tensorpotential.errors import DataError

if TYPE_CHECKING:
    from ase import Atoms

_log = logging.getLogger(__name__)

# --- Reading

# To read these, ASE would contact a server, unpickle, or start another program. A LAMMPS dump that
# `lammps.py` has not recognised is refused too.
_REFUSED = ("postgresql", "mysql", "bundletrajectory", "gpw", "py", "lammps-dump-text")
_CURE = (
    "It must be a complete file in extxyz, MTP .cfg, a pickled DataFrame, or a format that ASE "
    "reads. If it is text, save it as UTF-8."
)
# These formats may hold numbers in any units. All others have fixed units, which ASE converts.
_WITHOUT_UNITS = ("traj", "xyz", "extxyz", "lammps-data", "runnerdata")
# What CASTEP, Quantum ESPRESSO, FHI-aims, ABINIT, ORCA, Gaussian and GPAW print when they give up.
_UNCONVERGED = re.compile(
    rb"has not reached the groundstate|convergence NOT achieved|CYCLE DID NOT CONVERGE"
    rb"|not enough SCF cycles to converge|SCF NOT CONVERGED|Convergence criterion not met"
    rb"|Did not converge!"
)


def read_with_ase(path: Path, options: ReadOptions) -> Iterator[RecordMaker]:
    """Read any file that ASE can read safely."""
    with _unpacked(path) as file, progress(f"Reading {path}") as show:
        format = _format(file, path)
        if format in ("db", "json", "aselmdb"):
            makers = _read_database(file, path, format)
        else:
            makers = _read_images(file, path, format, options)
        for count in itertools.count():
            with library_errors(f"{path}, structure {count}", format, _CURE):
                make = next(makers, None)
            if make is None:
                break
            yield make
            show(None, f"{count + 1:,} structures")


def read_aselmdb_folder(folder: Path, options: ReadOptions) -> Iterator[RecordMaker]:
    """Read all .aselmdb files below a folder. Large data sets, such as OMat24, come in this way."""
    for path in sorted(folder.rglob("*.aselmdb")):
        yield from read_with_ase(path, options)


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """Give the path of the file, or of a temporary unpacked copy if it is compressed.

    The path is absolute, because ASE takes a name that starts with `postgres` for a server.
    """
    if not is_compressed(path) and plain_name(path) == path.name:
        yield path.absolute()
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / plain_name(path)
        try:
            with open_bytes(path, MAX_UNPACKED_BYTES) as content, copy.open("wb") as file:
                shutil.copyfileobj(content, file)
        except OSError as error:
            raise DataError(
                f"{path} cannot be unpacked into {tempfile.gettempdir()}: {error.strerror}. "
                "Name another folder with TMPDIR."
            ) from None
        yield copy


def _format(file: Path, path: Path) -> str:
    """Return ASE's name for the format of a file, or refuse a format that is unknown or unsafe."""
    from ase.io.formats import UnknownFileTypeError, filetype, ioformats

    with file.open("rb") as stream:
        start = stream.read(1 << 12)
    if start.startswith(b"SQLite format 3"):
        return "db"
    if start[16:20] == (0xBEEFC0DE).to_bytes(4, "little"):  # the mark of LMDB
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
        raise DataError(f"{path}: the format is unknown. {_CURE}")
    return format


def _read_images(
    file: Path, path: Path, format: str, options: ReadOptions
) -> Iterator[RecordMaker]:
    """Read a file that is not a database, with `ase.io`."""
    import ase.io

    settings: dict[str, Any] = {"parallel": False, "do_not_split_by_at_sign": True}
    if format == "runnerdata":
        from ase.io.runner.runneratoms import Units

        _require_n2p2_units(path, options)
        settings["input_units"] = Units.ASE  # so that ASE leaves the numbers as they are

    def record(atoms: Any, place: str) -> Record:
        with library_errors(place, format, _CURE):
            if format == "lammps-data":
                types, masses = atoms.arrays["type"], atoms.arrays.get("masses")
                atoms.numbers = TypeElements(options).numbers(types, None, masses, place)
            made = record_of_atoms(atoms, place)
        made.units = {"energy": UNKNOWN_UNIT} if format == "runnerdata" else {}
        made.converted_from = None if format in _WITHOUT_UNITS else {}
        return made

    # We decode text ourselves, since ASE would stop at a stray byte in a comment.
    reader, has_results = ase.io.formats.ioformats[format], False
    is_text = reader.acceptsfd and (not reader.isbinary or format == "cif")
    with as_text(file.open("rb")) if is_text else contextlib.nullcontext(str(file)) as source:
        for index, atoms in enumerate(ase.io.iread(source, ":", format, **settings)):
            has_results = has_results or atoms.calc is not None
            yield partial(record, atoms, f"{path}, structure {index}")
    if has_results and format not in _WITHOUT_UNITS:
        _warn_if_unconverged(file, path)


def _require_n2p2_units(path: Path, options: ReadOptions) -> None:
    if not options.length_units:
        cure = options.how_to_set({"energy_units": "hartree", "length_units": "bohr"})
        raise DataError(
            f"{path}: a file of n2p2 or RuNNer does not say which units it is in. Name them: for "
            f"atomic units, {cure}; otherwise write eV and A there."
        )


def _warn_if_unconverged(file: Path, path: Path) -> None:
    """Warn about the lines in which a DFT program says that it did not converge.

    ASE does not report this, and does not tell which structure a line belongs to.
    """
    with file.open("rb") as lines:
        found = [at for at, line in enumerate(lines, 1) if _UNCONVERGED.search(line)]
    if found:
        _log.warning(
            "%s: the calculations at the lines %s are unconverged. Their labels may be wrong.",
            *(path, ", ".join(map(str, found[:10])) + ", …" * (len(found) > 10)),
        )


# --- Reading databases


def _read_database(file: Path, path: Path, format: str) -> Iterator[RecordMaker]:
    """Read a database in SQLite, JSON or LMDB. `file` is the unpacked form of the user's `path`."""

    def record(row: Any, place: str) -> Record:
        with library_errors(place, format, _CURE):
            made = record_of_atoms(row.toatoms(), place)
            made.add(row.key_value_pairs, "info")
            made.add(row.data, "data")
        made.units = units
        return made

    with _connected(file, path, format) as database:
        database.count()  # this loads the metadata
        units = _declared_units(database.metadata)
        for index, row in enumerate(database.select()):
            yield partial(record, row, f"{path}, structure {index}")


@contextlib.contextmanager
def _connected(file: Path, path: Path, format: str) -> Iterator[Any]:
    """Open a database without changing it."""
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
    """Whether an SQLite file has ASE's tables. If it had not, ASE would write them into it."""
    with contextlib.closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as connection:
        query = "SELECT name FROM sqlite_master WHERE name = 'systems'"
        return connection.execute(query).fetchone() is not None


def _check_lmdb(file: Path, path: Path) -> None:
    """Refuse an LMDB file that is cut short or is not ASE's.

    LMDB maps the file into memory, so reading past the end of a cut file would crash the program.
    """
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
    """Return the units that SchNetPack's metadata give for lengths and for each property."""
    units = {**metadata.get("_property_unit_dict", {}), "length": metadata.get("_distance_unit")}
    # SchNetPack also allows a factor in place of a name. 1 means eV and Å; any other is a unit
    # that we do not know, so the user has to name it.
    return {key: str(unit) for key, unit in units.items() if unit and unit != 1}


# --- Writing

# The only arrays of atoms that these formats can store: the kind of number, and a row's shape.
_COLUMNS = {
    "tags": ("i", ()),
    "masses": ("f", ()),
    "momenta": ("f", (3,)),
    "initial_charges": ("f", ()),
    "initial_magmoms": ("f", ()),
}


def write_with_ase(structures: Iterable[Content], path: Path, format: str, searchable: str) -> None:
    """Write a file of the format traj, db or json.

    A database stores the values as the `data` of its rows. The value called `searchable` also
    becomes a key, by which rows can be selected.
    """
    images = map(_atoms, structures)
    with working(f"Writing {path}"), replacing(path) as file:
        if format == "traj":
            from ase.io.trajectory import TrajectoryWriter

            with TrajectoryWriter(str(file), master=True) as trajectory:
                for atoms in images:
                    trajectory.write(atoms)
        else:
            rows = ((x, {key: x.info[key] for key in x.info.keys() & {searchable}}) for x in images)
            (_write_sqlite if format == "db" else _write_json)(rows, file)


def _atoms(content: Content) -> "Atoms":
    """Put each value where ASE expects it: in the arrays, in a calculator, or else in `info`."""
    from ase.calculators.singlepoint import SinglePointCalculator

    atoms, values = bare_atoms(content[0]), {**content[1], **content[2]}
    for key, (kind, row) in _COLUMNS.items():
        if _is_array(values.get(key), kind, (len(atoms), *row)):
            atoms.new_array(key, values.pop(key))
    if labels := _take_labels(values, len(atoms)):
        atoms.calc = SinglePointCalculator(atoms, **labels)
    for key, value in values.items():
        with contextlib.suppress(TypeError, RecursionError):  # such a value is left out
            atoms.info[key] = _storable(value)
    return atoms


def _is_array(value: Any, kinds: str, *shapes: tuple[int, ...]) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in kinds and value.shape in shapes


def _take_labels(values: dict[str, Any], atoms: int) -> dict[str, Any]:
    """Remove and return the values that an ASE calculator holds: energy, forces and stress."""
    from ase.stress import full_3x3_to_voigt_6_stress

    keys = [key for key in ("energy", "free_energy") if isinstance(values.get(key), Real)]
    labels: dict[str, Any] = {key: float(values.pop(key)) for key in keys}
    if _is_array(values.get("forces"), "fi", (atoms, 3)):
        labels["forces"] = values.pop("forces")
    if _is_array(values.get("stress"), "fi", (6,)):
        labels["stress"] = values.pop("stress")
    elif _is_array(values.get("stress"), "fi", (9,), (3, 3)):
        labels["stress"] = full_3x3_to_voigt_6_stress(values.pop("stress").reshape(3, 3))
    return labels


def _storable(value: Any) -> Any:
    """Convert a value to types that ASE's JSON can hold, or raise TypeError."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.ndim:
        return np.ascontiguousarray(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _storable(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(x) for x in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(type(value))


def _write_sqlite(rows: Iterable[tuple["Atoms", Any]], file: Path) -> None:
    import ase.db

    try:
        with ase.db.connect(str(file), "db", use_lock_file=False, serial=True) as database:
            for atoms, keys in rows:
                database.write(atoms, keys, atoms.info)
    except sqlite3.OperationalError as error:  # as on a full disk
        raise OSError(errno.EIO, str(error)) from None


def _write_json(rows: Iterable[tuple["Atoms", Any]], file: Path) -> None:
    """Write a JSON database. ASE's own writer would rewrite the whole file for each row."""
    from ase.db.core import now
    from ase.db.row import atoms2dict
    from ase.io.jsonio import encode

    ids, made = [], {"ctime": now(), "mtime": now(), "user": ""}
    with file.open("w", encoding="utf-8") as text:
        text.write("{")
        for number, (atoms, keys) in enumerate(rows, 1):
            row = atoms2dict(atoms) | made | {"key_value_pairs": keys, "data": atoms.info}
            text.write(f'"{number}": {encode(row)},\n')
            ids.append(number)
        text.write(f'"ids": {ids},\n"nextid": {len(ids) + 1}}}\n')
