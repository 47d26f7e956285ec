"""Reading a pickled DataFrame from the stubs that stand for pandas' and ASE's objects."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential.data.record import Record, checked_structure
from tensorpotential.data.unpickling import Stub, load_pickle
from tensorpotential.errors import DataError, suggest

_MALFORMED = (AttributeError, TypeError, ValueError, LookupError, RecursionError, StopIteration)
_MASKED = ("BooleanArray", "IntegerArray", "FloatingArray")


def read_table(path: Path) -> Iterator[Record]:
    table = load_pickle(path)
    if _kind(table) not in ("DataFrame", "DataFrameWithMetadata"):
        raise DataError(
            f"{path} holds a {_kind(table) or type(table).__name__}, not a pandas DataFrame. "
            "Save a DataFrame with the column ase_atoms, or an extxyz file."
        )
    try:
        columns = _columns(table)
    except _MALFORMED as error:
        raise DataError(f"{path}: the DataFrame cannot be read ({error}). Save it again.") from None
    if "ase_atoms" not in columns:
        raise DataError(f"{path} has no column 'ase_atoms'. {suggest('ase_atoms', columns)}")
    for index, atoms in enumerate(columns.pop("ase_atoms")):
        place = f"{path}, structure {index}"
        if _kind(atoms) not in ("Atoms", "Lattice"):
            raise DataError(f"{place}: ase_atoms does not hold an ase.Atoms. Remove this row.")
        try:
            record = _record(atoms.state, index, place)
            record.columns = {key: _cell(cells[index]) for key, cells in columns.items()}
        except DataError:
            raise
        except _MALFORMED as error:
            raise DataError(f"{place}: the row is malformed ({error}). Remove it.") from None
        results = record.columns.get("results")
        if "stress" not in columns and isinstance(results, dict) and "stress" in results:
            record.columns["stress"] = _cell(results["stress"])
        yield record


def _kind(value: Any) -> str:
    return value.kind if isinstance(value, Stub) else ""


def _columns(table: Stub) -> dict[str, Any]:
    state = table.state
    manager = (state.get("_mgr") or state["_data"]) if isinstance(state, dict) else state
    if manager.state is None:
        blocks, axes = manager.arguments[:2]
        parts = [block.arguments[:2] for block in blocks]
    else:  # before pandas 1.3
        layout = manager.state[3]["0.14.1"]
        axes, parts = layout["axes"], [(x["values"], x["mgr_locs"]) for x in layout["blocks"]]
    names = [str(name) for name in _values(axes[0])]
    if twice := [name for name in names if names.count(name) > 1]:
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
    return {name: columns[name] for name in names}


def _values(array: Any) -> np.ndarray:
    """Of an index, or of any of pandas' arrays."""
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
        return np.concatenate([_values(chunk) for chunk in array.arguments[0]])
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
    """Where pyarrow is installed, pandas 3 keeps all text in its arrays."""
    width = {"string": "<i4", "large_string": "<i8"}[kind.arguments[0]]
    valid, offsets, text = (x and bytes(memoryview(x.arguments[0])) for x in buffers)
    ends = np.frombuffer(offsets, width)[start : start + count + 1].tolist()
    strings = np.array([(text or b"")[a:b].decode() for a, b in itertools.pairwise(ends)], object)
    if valid:
        bits = np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")
        strings[bits[start : start + count] == 0] = None
    return strings


def _record(state: dict[str, Any], index: int, place: str) -> Record:
    arrays = {
        str(key): x for key, x in _plain(state["arrays"]).items() if isinstance(x, np.ndarray)
    }
    cell = state["_cellobj"] if "_cellobj" in state else state["_cell"]
    pbc = state.get("_pbc")
    if isinstance(cell, Stub):
        pbc = cell.state.get("_pbc", cell.state.get("pbc")) if pbc is None else pbc  # ASE 3.18
        cell = cell.state["array"]
    structure = checked_structure(arrays.pop("numbers"), arrays.pop("positions"), cell, pbc, place)
    record = Record(structure, index, place, arrays=arrays)
    record.add({str(key): x for key, x in _plain(state.get("info", {})).items()}, "info")
    calculator = state.get("_calc", state.get("calc"))
    if isinstance(calculator, Stub) and isinstance(calculator.state, dict):
        computed_for = calculator.state.get("atoms")  # a calculator may be shared, or out of date
        if isinstance(computed_for, Stub) and np.array_equal(
            computed_for.state["arrays"]["positions"], structure.positions
        ):
            record.add(_plain(calculator.state.get("results", {})), "calc")
    return record


def _cell(value: Any) -> Any:
    value = _plain(value)
    return None if isinstance(value, float) and value != value else value


def _plain(value: Any, budget: Iterator[int] | None = None) -> Any:
    """With None for each stub. The budget ends a structure that holds itself many times over."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return np.asarray(value)
    if isinstance(value, np.generic):
        return str(value) if value.dtype.kind in "Mm" else value.item()
    if isinstance(value, str | int | float | complex | bytes):
        return value
    budget = budget or iter(range(2_000_000))
    if next(budget, None) is None:
        raise ValueError("a cell holds too many values")
    if isinstance(value, dict):
        return {key: _plain(x, budget) for key, x in value.items() if not callable(key)}
    if isinstance(value, np.ndarray):
        return _plain(value.tolist(), budget)
    if isinstance(value, list | tuple | set | frozenset):
        return type(value)(_plain(x, budget) for x in value)
    return None
