"""The output of grace_predict and grace_uq: what the input holds, and the predictions."""

import contextlib
import logging
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorpotential.data.io import extxyz
from tensorpotential.data.io.dataframe import from_columns, from_rows, write_dataframe
from tensorpotential.data.io.extxyz import Content, write_structures
from tensorpotential.data.io.files import check_output, named_format, plain_name
from tensorpotential.data.record import Record, to_reals
from tensorpotential.data.structure_file import StructureFile
from tensorpotential.errors import DataError

if TYPE_CHECKING:
    import pandas as pd
    from ase import Atoms

Row = Mapping[str, Any]  # what is predicted for one structure; None where there is none

PREDICTED = {name: f"{name}_predicted" for name in ("energy", "forces", "stress")}
_OF_EACH_ATOM = ("energies", "charges", "magmoms", "gamma", "sigma")  # ASE's results, and grades
_FORMATS = dict.fromkeys(extxyz.ENDINGS, "extxyz")
_FORMATS |= dict.fromkeys((".pkl", ".pckl", ".pickle"), "pickle")
_FORMATS |= {".traj": "traj", ".db": "db", ".json": "json"}

_log = logging.getLogger(__name__)


def output_format(path: Path) -> str:
    """A name that says nothing else is a DataFrame's."""
    name = Path(plain_name(path))
    format = _FORMATS.get(name.suffix.lower())
    if format in ("traj", "db", "json") and name.name != path.name:
        raise DataError(f"{path}: ASE cannot read such a file. Leave out {path.suffix}.")
    if not format and named_format(path):
        raise DataError(
            f"{path}: this format cannot hold predictions. Let the name of --output end in "
            ".pkl.gz, .extxyz, .traj, .db or .json."
        )
    return format or "pickle"


def check_prediction_output(output: Path, inputs: Iterable[Path]) -> None:
    check_output(output, inputs, "--output")
    output_format(output)


def write_predictions(
    source: StructureFile,
    rows: Mapping[int, Row],
    path: Path,
    outdated: Collection[str],
    with_atoms: bool = False,
) -> None:
    """These structures in this order, with their rows and without the keys that are `outdated`.
    `with_atoms` gives a DataFrame the column ase_atoms."""
    if (format := output_format(path)) == "pickle":
        table = _table(source, rows, outdated, with_atoms)
        # Scripts expect gzip under any name, also under out.pkl.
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
        from tensorpotential.data.io.ase_writer import write_with_ase

        write_with_ase(contents, path, format, searchable=PREDICTED["energy"])


def _table(
    source: StructureFile, rows: Mapping[int, Row], outdated: Collection[str], with_atoms: bool
) -> "pd.DataFrame":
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
    if atoms is not None and source.table:  # other files' values have become columns
        atoms.info.update(source.records[index].values)
        atoms.arrays.update(source.records[index].arrays)
    return atoms


def _content(record: Record, row: Row, outdated: Collection[str]) -> Content:
    info = record.columns.get("info")
    given = (info if isinstance(info, dict) else {}) | record.values
    given |= {key: x for key, x in record.columns.items() if x is not None and x is not info}
    values = {str(key): x for key, x in given.items() if key not in outdated} | dict(row)
    values = {key: x for key, x in values.items() if x is not None}
    arrays = {key: x for key, x in record.arrays.items() if key not in outdated}
    count = len(record.structure.numbers)
    for key in [key for key in values if "force" in key.lower() or key in _OF_EACH_ATOM]:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if (array := to_reals(values[key])).ndim:
                arrays[key] = array.reshape((count,) if key in _OF_EACH_ATOM else (count, 3))
                del values[key]
    return record.structure, values, arrays
