"""Reading the databases of ASE, in SQLite, JSON or LMDB."""

import contextlib
import sqlite3
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tensorpotential.data.record import Guard, Record, record_of_atoms
from tensorpotential.errors import DataError
from tensorpotential.extras import require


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
