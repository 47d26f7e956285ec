"""Frames as a pandas DataFrame, in the reference's layout."""

import pickle
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorpotential.data.frame import Frame
from tensorpotential.data.framing import GROUP
from tensorpotential.data.outputs import writing
from tensorpotential.neighbors.structure import Structure

if TYPE_CHECKING:
    import pandas as pd
    from ase import Atoms

_OPTIONAL = {
    "energy": "energy",
    "energy_corrected": "corrected_energy",
    "forces": "forces",
    "stress": "stress",
    "energy_weight": "energy_weight",
    "force_weight": "force_weight",
    "virial_weight": "virial_weight",
    "config_type": "config_type",
}


def bare_atoms(x: Structure) -> "Atoms":
    from ase import Atoms

    return Atoms(numbers=x.numbers, positions=x.positions, cell=x.cell, pbc=x.pbc)


def to_atoms(frame: Frame) -> "Atoms":
    atoms = bare_atoms(frame.structure)
    atoms.info.update(frame.info)
    atoms.arrays.update(frame.arrays)
    return atoms


def to_dataframe(frames: Iterable[Frame]) -> "pd.DataFrame":
    return from_columns(to_columns(list(frames)))


def to_columns(frames: Sequence[Frame]) -> dict[str, list[Any]]:
    """A column is there if any frame has a value for it."""
    columns: dict[str, list[Any]] = {
        "ase_atoms": [to_atoms(x) for x in frames],
        "name": [x.name or f"{x.source}:{x.index}" for x in frames],
    }
    for column, field in _OPTIONAL.items():
        cells = [getattr(x, field) for x in frames]
        if any(cell is not None for cell in cells):
            columns[column] = cells
    for group in dict.fromkeys(group for x in frames for group in x.groups):
        columns[GROUP + group] = [group in x.groups for x in frames]
    for key in dict.fromkeys(key for x in frames for key in x.extra):
        columns.setdefault(key, [x.extra.get(key) for x in frames])
    return columns


def from_columns(columns: Mapping[str, Sequence[Any]]) -> "pd.DataFrame":
    """Text is kept as objects, since pandas 2 cannot load the strings of pandas 3."""
    import pandas as pd

    arrays = {key: _array(cells) for key, cells in columns.items()}
    table = pd.DataFrame({key: pd.Series(x, dtype=x.dtype) for key, x in arrays.items()})
    table.columns = pd.Index(list(columns), dtype=object)
    return table


def from_rows(rows: Sequence[Mapping[str, Any]]) -> "pd.DataFrame":
    keys = dict.fromkeys(key for row in rows for key in row)
    table = from_columns({key: [row.get(key) for row in rows] for key in keys})
    return table.reindex(range(len(rows)))


def _array(cells: Sequence[Any]) -> np.ndarray:
    types = set(map(type, cells))
    if types == {bool} or (types == {int} and max(map(abs, cells)) < 2**63):
        return np.array(cells)
    if types - {type(None)} and types <= {float, np.float64, int, type(None)}:
        if all(abs(x) <= 2**53 for x in cells if type(x) is int):  # a float would round an id
            return np.array(cells, float)
    return np.fromiter(cells, object, len(cells))


def write_dataframe(table: "pd.DataFrame", path: Path, ending: str | None = None) -> None:
    with writing(path, ending) as file:
        pickle.dump(table, file, protocol=4)
