"""Reading the databases of ASE, in SQLite or JSON."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tensorpotential.data.record import Guard, Record, record_of_atoms
from tensorpotential.errors import DataError

_log = logging.getLogger(__name__)
_ELECTRONVOLTS = {
    "ev": 1.0,
    "mev": 1e-3,
    "ha": 27.211386245988,
    "hartree": 27.211386245988,
    "ry": 13.605693122994,
    "kcal/mol": 0.04336410424180094,
    "kj/mol": 0.010364269656262175,
}
_ANGSTROMS = {"": 1.0, "a": 1.0, "ang": 1.0, "angstrom": 1.0, "bohr": 0.529177210903}


def read_rows(file: Path, path: Path, format: str, guard: Guard) -> Iterator[Record]:
    """`file` is what the user calls `path`, unpacked and absolute. `format` is db or json."""
    import ase.db

    if format == "db" and not _has_structures(file):
        raise DataError(f"{path} is an SQLite database, but not one of ASE. Check the name.")
    database = ase.db.connect(str(file), type=format, use_lock_file=False, serial=True)
    database.count()  # which loads the metadata
    factors = _declared_units(database.metadata, path)
    for index, row in enumerate(database.select()):
        record = guard(partial(record_of_atoms, row.toatoms(), index, f"{path}, structure {index}"))
        record.add(row.key_value_pairs, "info")
        record.add(row.data, "data")
        record.factors = factors
        yield record


def _has_structures(file: Path) -> bool:
    """ASE would write its tables into a database that lacks them."""
    with contextlib.closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as connection:
        query = "SELECT name FROM sqlite_master WHERE name = 'systems'"
        return connection.execute(query).fetchone() is not None


def _declared_units(metadata: dict[str, Any], path: Path) -> dict[str, float]:
    """SchNetPack notes the unit of each property."""
    if _ANGSTROMS.get(str(metadata.get("_distance_unit") or "").lower()) != 1:
        raise DataError(f"{path}: lengths are in {metadata['_distance_unit']}. Convert them to Å.")
    factors, units = {}, set()
    for key, unit in metadata.get("_property_unit_dict", {}).items():
        for name, energy in _ELECTRONVOLTS.items():
            if str(unit).lower().partition(name)[:2] == ("", name):
                length = _ANGSTROMS.get(str(unit).lower()[len(name) :].lstrip("/"))
                if length and energy / length != 1:
                    factors[key] = energy / length
                    units.add(unit)
    if units:
        _log.info("%s: labels in %s are converted to eV and Å.", path, ", ".join(sorted(units)))
    return factors
