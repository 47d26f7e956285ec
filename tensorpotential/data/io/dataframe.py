"""Reads and writes pickled pandas DataFrames, with the columns that upstream GRACE uses.

Writing uses pandas. Reading does not: `unpickling` gives a `Stub` for each object of pandas and
ASE, and this module takes the columns and the atoms out of those stubs.

An unpickler that allowed the real classes would not do. It needs every package that wrote the file:
`pandas.read_pickle` fails on three of our five sample files, for lack of pyace (pacemaker), pyarrow
or pytz. It would also call their constructors with any arguments that a file gives, so the memory
that it takes could not be limited.
"""

import itertools
import logging
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorpotential._support.limits import MAX_CELL_VALUES
from tensorpotential._support.progress import tracked
from tensorpotential.data.frame import Frame, ReadOptions
from tensorpotential.data.io.files import writing
from tensorpotential.data.io.unpickling import Stub, load_pickle
from tensorpotential.data.labels.framing import GROUP
from tensorpotential.data.record import Record, RecordMaker, checked_structure, library_errors
from tensorpotential.errors import DataError, suggest
from tensorpotential.execution.structure import Structure

if TYPE_CHECKING:
    import pandas as pd
    from ase import Atoms

_log = logging.getLogger(__name__)

# --- Reading

_SAVE_AGAIN = "Load it with pandas, and save it again."
_MASKED = ("BooleanArray", "IntegerArray", "FloatingArray")  # pandas' arrays with missing values


def read_dataframe(path: Path, options: ReadOptions) -> Iterator[RecordMaker]:
    """Read the rows of a pickled DataFrame."""
    return PickledTable(path).rows()


class PickledTable:
    """The columns of a pickled DataFrame that has the column ase_atoms."""

    def __init__(self, path: Path) -> None:
        self._path, table = path, load_pickle(path)
        if _kind(table) not in ("DataFrame", "DataFrameWithMetadata"):
            raise DataError(
                f"{path} holds a {_kind(table) or type(table).__name__}, not a pandas DataFrame. "
                "Save a DataFrame with the column ase_atoms, or an extxyz file."
            )
        with _expecting_layout(str(path), _SAVE_AGAIN):
            self._columns, self._index = _columns_and_index(table)
        if "ase_atoms" not in self._columns:
            hint = suggest("ase_atoms", self._columns)
            raise DataError(f"{path} has no column 'ase_atoms'. {hint}")
        self._atoms = self._columns.pop("ase_atoms")

    def rows(self) -> Iterator[RecordMaker]:
        """Yield a function for each row that makes its record."""
        count = len(self._atoms)
        for index in tracked(range(count), count, f"Reading the rows of {self._path}"):
            yield partial(self._row, index)

    def _row(self, index: int) -> Record:
        atoms, place = self._atoms[index], f"{self._path}, structure {index}"
        if _kind(atoms) not in ("Atoms", "Lattice"):
            raise DataError(f"{place}: ase_atoms does not hold an ase.Atoms. Remove this row.")
        with _expecting_layout(place, "Remove this row."):
            record = _record(atoms.state, place)
            record.columns = {key: _cell(cells[index]) for key, cells in self._columns.items()}
        results = record.columns.get("results")
        if "stress" not in self._columns and isinstance(results, dict) and "stress" in results:
            record.columns["stress"] = _cell(results["stress"])
        return record

    def without_atoms(self) -> "pd.DataFrame":
        """Return the index and all columns except ase_atoms, as a real DataFrame.

        A cell that holds an object of another class becomes empty, with a warning.
        """
        with _expecting_layout(str(self._path), _SAVE_AGAIN):
            for key, cells in self._columns.items():
                if cells.dtype.hasobject and any(_kind(x) not in ("", "NA") for x in cells):
                    _log.warning("%s: the objects in the column %r are left out", self._path, key)
            columns = {key: _plain_cells(cells) for key, cells in self._columns.items()}
            table = _from_arrays(columns, len(self._atoms))
            table.index = _index(self._index)
        return table


def _expecting_layout(place: str, cure: str) -> AbstractContextManager[None]:
    """Report stubs with an unexpected layout as an error of the file."""
    return library_errors(place, "a DataFrame", cure, "this package")


def _plain_cells(cells: np.ndarray) -> np.ndarray:
    return np.fromiter(map(_plain, cells), object, len(cells)) if cells.dtype.hasobject else cells


def _index(axis: Stub) -> "pd.Index":
    """Rebuild the index of a DataFrame from its stub."""
    import pandas as pd

    parts = axis.arguments[1]
    if "levels" in parts:
        codes = [np.asarray(x) for x in parts["codes"]]
        return pd.MultiIndex(
            list(map(_index, parts["levels"])), codes, names=_plain(parts["names"])
        )
    name = _plain(parts.get("name"))
    if "data" not in parts:
        return pd.RangeIndex(parts["start"], parts["stop"], parts["step"], name=name)
    labels = _plain_cells(_values(axis).ravel())
    return pd.Index(labels, labels.dtype, name=name, tupleize_cols=False)


def _kind(value: Any) -> str:
    """Return the name that the pickle gave for a stub's class, or "" for any other value."""
    return value.kind if isinstance(value, Stub) else ""


def _columns_and_index(table: Stub) -> tuple[dict[str, Any], Stub]:
    """Return the columns of a DataFrame by name, and the stub of its index.

    pandas stores the columns in blocks of one dtype, each with the positions of its columns.
    """
    state = table.state
    manager = (state.get("_mgr") or state["_data"]) if isinstance(state, dict) else state
    if manager.state is None:
        blocks, axes = manager.arguments[:2]
        parts = [block.arguments[:2] for block in blocks]
    else:  # before pandas 1.3
        layout = manager.state[3]["0.14.1"]
        axes, parts = layout["axes"], [(x["values"], x["mgr_locs"]) for x in layout["blocks"]]
    names = [str(_plain(name)) for name in _values(axes[0])]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"it has two columns {twice[0]!r}")
    columns = {}
    for block, where in parts:
        where = where.arguments[0] if isinstance(where, Stub) else where
        places = range(len(names))[where] if isinstance(where, slice) else where
        values = _values(block)
        for place, cells in zip(places, values if values.ndim == 2 else [values], strict=True):
            columns[names[place]] = cells
    if len({len(cells) for cells in columns.values()}) > 1:
        raise ValueError("its columns differ in length")
    return {name: columns[name] for name in names}, axes[1]


def _values(array: Any) -> np.ndarray:
    """Return the values of an index, or of any of pandas' array types, as a NumPy array."""
    if isinstance(array, np.ndarray):
        return np.asarray(array)
    if array.kind in ("_new_Index", "_new_DatetimeIndex"):
        index = array.arguments[1]
        if "data" not in index:
            raise ValueError("its columns have no plain names")
        return _values(index["data"])
    if array.kind == "_restore_array":
        return _arrow_strings(*array.arguments[0])
    if array.kind == "chunked_array":
        return np.concatenate([_arrow_strings(*x.arguments[0]) for x in array.arguments[0]])
    state = array.state
    if array.kind in _MASKED:
        return np.where(np.asarray(state["_mask"]), None, np.asarray(state["_data"], object))  # type: ignore[call-overload]
    parts = list(state.values() if isinstance(state, dict) else state)
    arrow = ("_restore_array", "chunked_array")
    values = _values(next(x for x in parts if isinstance(x, np.ndarray) or _kind(x) in arrow))
    for part in parts:
        if _kind(part) == "CategoricalDtype":
            categories = part.state.get("categories") or part.state["_categories"]
            return np.array([*_values(categories).tolist(), None], object)[values]
    return values


def _arrow_strings(kind: Stub, count: int, _: int, start: int, buffers: Any, *__: Any) -> Any:
    """Decode an Arrow array of text. pandas 3 stores text in those if pyarrow is installed."""
    width = {"string": "<i4", "large_string": "<i8"}[kind.arguments[0]]
    valid, offsets, text = (x and bytes(memoryview(x.arguments[0])) for x in buffers)
    ends = np.frombuffer(offsets, width)[start : start + count + 1].tolist()
    if ends != sorted(ends):
        raise ValueError("a column of text is malformed")
    strings = np.array([(text or b"")[a:b].decode() for a, b in itertools.pairwise(ends)], object)
    if valid:
        bits = np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")
        strings[bits[start : start + count] == 0] = None
    return strings


def _record(state: dict[str, Any], place: str) -> Record:
    """Make a record from the attributes of an `ase.Atoms`."""
    arrays = {
        str(key): x for key, x in _plain(state["arrays"]).items() if isinstance(x, np.ndarray)
    }
    cell = state["_cellobj"] if "_cellobj" in state else state["_cell"]
    pbc = state.get("_pbc")
    if isinstance(cell, Stub):
        pbc = cell.state.get("_pbc", cell.state.get("pbc")) if pbc is None else pbc  # ASE 3.18
        cell = cell.state["array"]
    structure = checked_structure(arrays.pop("numbers"), arrays.pop("positions"), cell, pbc, place)
    record = Record(structure, place, arrays=arrays)
    for x in state.get("_constraints") or ():
        fields = _plain(x.state) if _kind(x) in ("FixAtoms", "FixCartesian", "FixScaled") else {}
        record.add_constraint(_kind(x), fields.get("index"), fields.get("mask", True))
    record.add(_plain(state.get("info", {})), "info")
    calculator = state.get("_calc", state.get("calc"))
    if isinstance(calculator, Stub) and isinstance(calculator.state, dict):
        computed_for = calculator.state.get("atoms")  # its results may be for another structure
        if isinstance(computed_for, Stub) and np.array_equal(
            computed_for.state["arrays"]["positions"], structure.positions
        ):
            record.add(_plain(calculator.state.get("results", {})), "calc")
    return record


def _cell(value: Any) -> Any:
    """Return the plain value of a cell. pandas marks an empty cell with NaN, and we use None."""
    value = _plain(value)
    return None if isinstance(value, float) and value != value else value


def _plain(value: Any) -> Any:
    """Copy a value with None in place of each stub. Raise ValueError if it is too large."""
    room = MAX_CELL_VALUES  # a small pickle can hold the same long list many times

    def plain(x: Any, is_item: bool = False) -> Any:
        nonlocal room
        if isinstance(x, str | int | float | complex | bytes):
            return x
        if isinstance(x, np.ndarray) and not x.dtype.hasobject:
            room -= x.size // 16 * is_item  # a label's list of arrays is copied later
            return np.asarray(x)
        if not isinstance(x, dict | list | tuple | set | frozenset | np.ndarray):
            return None
        room -= max(x.size if isinstance(x, np.ndarray) else len(x), 8)
        if room < 0:
            raise ValueError("a cell holds too many values")
        if isinstance(x, dict):
            return {plain(key): plain(item) for key, item in x.items() if not callable(key)}
        if isinstance(x, np.ndarray):
            return plain(x.tolist())
        return type(x)([plain(item, True) for item in x])

    if isinstance(value, np.generic):
        return str(value) if value.dtype.kind in "Mm" else value.item()
    result = plain(value)
    if room < 0:
        raise ValueError("a cell holds too many values")
    return result


# --- Writing

# The columns that are written only if a frame has a value, with their fields of `Frame`.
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
    """Return an `ase.Atoms` with this structure, and without any other values."""
    from ase import Atoms

    return Atoms(numbers=x.numbers, positions=x.positions, cell=x.cell, pbc=x.pbc)


def to_atoms(frame: Frame) -> "Atoms":
    """Return an `ase.Atoms` with the structure and the other values of a frame, but no labels."""
    atoms = bare_atoms(frame.structure)
    atoms.info.update(frame.info)
    atoms.arrays.update(frame.arrays)
    return atoms


def to_dataframe(frames: Iterable[Frame]) -> "pd.DataFrame":
    """Return a DataFrame with one row for each frame."""
    return from_columns(to_columns(list(frames)))


def to_columns(frames: Sequence[Frame]) -> dict[str, list[Any]]:
    """Return the cells of each column. A column exists if any frame has a value for it."""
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
    """Make a DataFrame from the cells of each column."""
    arrays = {key: _array(cells) for key, cells in columns.items()}
    return _from_arrays(arrays, max(map(len, arrays.values()), default=0))


def _from_arrays(arrays: Mapping[str, np.ndarray], rows: int) -> "pd.DataFrame":
    """Make a DataFrame that keeps text as objects: pandas 2 cannot load the strings of pandas 3."""
    import pandas as pd

    series = {key: pd.Series(x, dtype=x.dtype) for key, x in arrays.items()}
    table = pd.DataFrame(series, pd.RangeIndex(rows))
    table.columns = pd.Index(list(arrays), dtype=object)
    return table


def from_rows(rows: Sequence[Mapping[str, Any]]) -> "pd.DataFrame":
    """Make a DataFrame from the cells of each row. A cell that a row lacks is empty."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return _from_arrays({key: _array([row.get(key) for row in rows]) for key in keys}, len(rows))


def _array(cells: Sequence[Any]) -> np.ndarray:
    """Return the cells as an array of numbers if that loses nothing, and otherwise of objects."""
    types = set(map(type, cells))
    if types == {bool} or (types == {int} and max(map(abs, cells)) < 2**63):
        return np.array(cells)
    if types - {type(None)} and types <= {float, np.float64, int, type(None)}:
        if all(abs(x) <= 2**53 for x in cells if type(x) is int):  # larger ones would be rounded
            return np.array(cells, float)
    return np.fromiter(cells, object, len(cells))


def write_dataframe(table: "pd.DataFrame", path: Path, ending: str | None = None) -> None:
    """Pickle a DataFrame. It is compressed as its name says, or as `ending` says if given."""
    with writing(path, ending) as file:
        pickle.dump(table, file, protocol=4)
