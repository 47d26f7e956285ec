"""The output of grace_predict and grace_uq: the values of the input file, and the predictions."""

import logging
import math
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorpotential.data.io.ase_formats import write_with_ase
from tensorpotential.data.io.dataframe import from_columns, from_rows, write_dataframe
from tensorpotential.data.io.extxyz import Content, write_structures
from tensorpotential.data.io.files import plain_name
from tensorpotential.data.outputs import check_output, named_format
from tensorpotential.data.record import Record, reals_or_none
from tensorpotential.data.structure_file import StructureFile
from tensorpotential.errors import DataError

if TYPE_CHECKING:
    import pandas as pd
    from ase import Atoms

Row = Mapping[str, Any]  # the predictions for one structure; a missing one is None

PREDICTED = {name: f"{name}_predicted" for name in ("energy", "forces", "stress")}
_OF_EACH_ATOM = ("energies", "charges", "magmoms", "gamma", "sigma")  # ASE's results, and grades

_log = logging.getLogger(__name__)


def output_format(path: Path) -> str:
    """Return the format in which to write predictions to `path`. The default is a DataFrame."""
    format = named_format(path)
    if format in ("traj", "db", "json") and plain_name(path) != path.name:
        raise DataError(f"{path}: ASE cannot read such a file. Leave out {path.suffix}.")
    if format == "other":
        raise DataError(
            f"{path}: this format cannot hold predictions. Let the name of --output end in "
            ".pkl.gz, .extxyz, .traj, .db or .json."
        )
    return format or "pickle"


def check_prediction_output(output: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that cannot be written. Call this before the predictions are made."""
    check_output(output, inputs, "--output")
    output_format(output)


def write_predictions(
    source: StructureFile,
    rows: Mapping[int, Row],
    path: Path,
    outdated: Collection[str],
    with_atoms: bool = False,
) -> None:
    """Write the structures that `rows` has predictions for, in the order of `rows`.

    The keys in `outdated` are left out, since they hold the predictions of an earlier run. A
    DataFrame gets the column ase_atoms only with `with_atoms`.
    """
    if (format := output_format(path)) == "pickle":
        table = _table(source, rows, outdated, with_atoms)
        # Scripts for upstream GRACE expect gzip under any name, even out.pkl.
        return write_dataframe(table, path, ".gz" if plain_name(path) == path.name else None)
    if lacking := len(rows.keys() & source.problems):
        _log.warning("%s lacks the %d structures that cannot be read", path, lacking)
    contents = (
        _content(source.records[index], row, outdated)
        for index, row in rows.items()
        if index not in source.problems
    )
    if format == "extxyz":
        write_structures(contents, path)
    else:
        write_with_ase(contents, path, format, searchable=PREDICTED["energy"])


def _table(
    source: StructureFile, rows: Mapping[int, Row], outdated: Collection[str], with_atoms: bool
) -> "pd.DataFrame":
    """Build the output as a DataFrame. If the input was one, its index and columns are kept."""
    if source.table:
        table = source.table.without_atoms()
        for key in sorted(source.converted):
            if any(key in record.columns for record in source.records):
                cells = [record.columns.get(key) for record in source.records]
                table[key] = from_columns({key: cells})[key].to_numpy()
            else:
                table = table.drop(columns=key, errors="ignore")
    else:
        table = from_rows([record.values | record.arrays for record in source.records])
    if list(rows) != list(range(len(table))):
        table = table.iloc[list(rows)]
    table = table.drop(columns=["ase_atoms", *outdated], errors="ignore")
    if with_atoms:
        column = from_columns({"_": [_atoms(source, index) for index in rows]})["_"]
        table.insert(0, "ase_atoms", column.to_numpy())
    for key, column in from_rows(list(rows.values())).items():
        table[key] = column.to_numpy()
    return table


def _atoms(source: StructureFile, index: int) -> "Atoms | None":
    atoms = source.atoms.get(index)
    if atoms is not None and source.table:  # the values of other formats have become columns
        atoms.info.update(source.records[index].values)
        atoms.arrays.update(source.records[index].arrays)
    return atoms


def _content(record: Record, row: Row, outdated: Collection[str]) -> Content:
    """Collect the values and arrays of one structure, for any format other than a DataFrame."""
    info = record.columns.get("info")
    given = (info if isinstance(info, dict) else {}) | record.values
    given |= {key: x for key, x in record.columns.items() if x is not None and x is not info}
    values = {str(key): x for key, x in given.items() if key not in outdated} | dict(row)
    values = {key: x for key, x in values.items() if x is not None}
    arrays = {key: x for key, x in record.arrays.items() if key not in outdated}
    # A DataFrame does not tell which of its cells have one row for each atom, but the key does.
    for key in [key for key in values if "force" in key.lower() or key in _OF_EACH_ATOM]:
        shape = (record.atom_count,) if key in _OF_EACH_ATOM else (record.atom_count, 3)
        array = reals_or_none(values[key])
        if array is not None and array.ndim and array.size == math.prod(shape):
            arrays[key] = array.reshape(shape)
            del values[key]
    return record.structure, values, arrays
