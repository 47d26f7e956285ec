"""Structures with their values, as a trajectory or a database of ASE."""

import contextlib
import errno
import sqlite3
from collections.abc import Iterable
from numbers import Real
from pathlib import Path
from typing import Any

import ase.db
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.db.core import now
from ase.db.row import atoms2dict
from ase.io.jsonio import encode
from ase.io.trajectory import TrajectoryWriter
from ase.stress import full_3x3_to_voigt_6_stress

from tensorpotential.data.io.dataframe import bare_atoms
from tensorpotential.data.io.extxyz import Content
from tensorpotential.data.io.files import replacing
from tensorpotential.execution.structure import Structure

Entry = tuple[Atoms, dict[str, Any]]  # with the values that Atoms has no place for

# The only columns for atoms that these formats have: their kinds, and the shape of a row.
_COLUMNS = {
    "tags": ("i", ()),
    "masses": ("f", ()),
    "momenta": ("f", (3,)),
    "initial_charges": ("f", ()),
    "initial_magmoms": ("f", ()),
}


def write_with_ase(
    structures: Iterable[Content],
    path: Path,
    format: str,
    searchable: str,
) -> None:
    """`format` is traj, db or json. A database can select by the value named `searchable`."""
    entries = (_entry(structure, {**values, **arrays}) for structure, values, arrays in structures)
    with replacing(path) as file:
        if format == "traj":
            _write_trajectory(entries, file)
        else:
            rows = ((atoms, _picked(data, searchable), data) for atoms, data in entries)
            (_write_sqlite if format == "db" else _write_json)(rows, file)


def _picked(values: dict[str, Any], key: str) -> dict[str, Any]:
    return {key: values[key]} if key in values else {}


def _entry(structure: Structure, values: dict[str, Any]) -> Entry:
    atoms = bare_atoms(structure)
    for key, (kind, row) in _COLUMNS.items():
        if _is_array(values.get(key), kind, (len(atoms), *row)):
            atoms.new_array(key, values.pop(key))
    if labels := _take_labels(values, len(atoms)):
        atoms.calc = SinglePointCalculator(atoms, **labels)
    rest = {}
    for key, value in values.items():
        with contextlib.suppress(TypeError, RecursionError):
            rest[key] = _storable(value)
    return atoms, rest


def _is_array(value: Any, kinds: str, *shapes: tuple[int, ...]) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in kinds and value.shape in shapes


def _take_labels(values: dict[str, Any], atoms: int) -> dict[str, Any]:
    """Those that ASE's getters give."""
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


def _write_trajectory(entries: Iterable[Entry], file: Path) -> None:
    with TrajectoryWriter(str(file), master=True) as trajectory:
        for atoms, values in entries:
            atoms.info = values
            trajectory.write(atoms)


def _write_sqlite(rows: Iterable[tuple[Atoms, Any, Any]], file: Path) -> None:
    try:
        with ase.db.connect(str(file), "db", use_lock_file=False, serial=True) as database:
            for atoms, keys, data in rows:
                database.write(atoms, keys, data)
    except sqlite3.OperationalError as error:  # as on a full disk
        raise OSError(errno.EIO, str(error)) from None


def _write_json(rows: Iterable[tuple[Atoms, Any, Any]], file: Path) -> None:
    """ASE's own writer reads and writes the whole file again for each row."""
    ids, made = [], {"ctime": now(), "mtime": now(), "user": ""}
    with file.open("w", encoding="utf-8") as text:
        text.write("{")
        for number, (atoms, keys, data) in enumerate(rows, 1):
            row = atoms2dict(atoms) | made | {"key_value_pairs": keys, "data": data}
            text.write(f'"{number}": {encode(row)},\n')
            ids.append(number)
        text.write(f'"ids": {ids},\n"nextid": {len(ids) + 1}}}\n')
