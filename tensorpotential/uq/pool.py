"""A file of candidate structures, and the files that `grace_uq` makes of it."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorpotential.data.extxyz_writer import format_structure
from tensorpotential.data.files import plain_name, writing
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.prediction_files import StructureFile, _contents, output_format
from tensorpotential.data.reading import check_is_file
from tensorpotential.data.record import Record
from tensorpotential.data.tables import from_columns, write_dataframe
from tensorpotential.uq.dumps import dump_columns, needs_elements, read_dump

Row = Mapping[str, Any]

_OF_EACH_ATOM = ("forces_predicted", "gamma", "sigma")
_ONLY_IN_TABLES = ("features", "cand_atom_index", "cand_features", "cand_gamma")
PREDICTED = (
    *("energy_predicted", "stress_predicted", "cand_feature_gamma_min", "cand_artifact_sha256"),
    *_OF_EACH_ATOM,
    *_ONLY_IN_TABLES,
)


class Pool(StructureFile):
    def __init__(self, path: Path, dump_elements: Sequence[str] | None = None) -> None:
        """`dump_elements` are those of the types 1, 2, … of a LAMMPS dump that names none."""
        check_is_file(path)
        if needs_elements(dump_columns(path), bool(dump_elements)):
            self.records = list(read_dump(path, dump_elements or ()))
            self.problems, self._table = {}, None
        else:
            super().__init__(path, ReadOptions(by_flags=True))

    def value(self, index: int, key: str) -> Any:
        record = self.records[index]
        return {**record.values, **record.arrays, **record.columns}.get(key)

    def save(self, rows: Mapping[int, Row], path: Path, with_atoms: bool = True) -> None:
        """These structures in this order, with these values in place of earlier predictions."""
        if (format := output_format(path)) == "pickle":
            return self._save_table(rows, path, with_atoms)
        contents = [self._merged(k, row) for k, row in rows.items() if k not in self.problems]
        if format == "extxyz":
            with writing(path) as file:
                for content in contents:
                    file.write(format_structure(*content).encode(errors="replace"))
        else:
            from tensorpotential.data.ase_writer import write_with_ase

            merged = ((structure, values | arrays) for structure, values, arrays in contents)
            write_with_ase(merged, path, format, searchable="energy_predicted")

    def _merged(self, index: int, row: Row) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        values, arrays = (_without(x, PREDICTED) for x in _contents(self.records[index], {}))
        for key, value in _without(row, _ONLY_IN_TABLES).items():
            if value is not None:
                (arrays if key in _OF_EACH_ATOM else values)[key] = value
        return self.records[index].structure, values, arrays

    def _save_table(self, rows: Mapping[int, Row], path: Path, with_atoms: bool) -> None:
        records = [self.records[k] for k in rows]
        if self._table:
            table = self._table.without_atoms().iloc[list(rows)]
        else:
            table = _table_of([record.values | record.arrays for record in records])
            table.index = list(rows)
        table = table.drop(columns=list(PREDICTED), errors="ignore")
        if with_atoms:
            readable = self.atoms()
            atoms = [self._dressed(readable.get(record.index), record) for record in records]
            table.insert(0, "ase_atoms", from_columns({"_": atoms})["_"].to_numpy())
        for key, column in _table_of(list(rows.values())).items():
            table[key] = column.to_numpy()
        write_dataframe(table, path, ".gz" if plain_name(path) == path.name else None)

    def _dressed(self, atoms: Any, record: Record) -> Any:
        if atoms is not None and self._table:  # other files' values become columns
            atoms.info.update(record.values)
            atoms.arrays.update(record.arrays)
        return atoms


def _without(values: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: x for key, x in values.items() if key not in keys}


def _table_of(rows: Sequence[Row]) -> Any:
    keys = dict.fromkeys(key for row in rows for key in row)
    table = from_columns({key: [row.get(key) for row in rows] for key in keys})
    return table.reindex(range(len(rows)))
