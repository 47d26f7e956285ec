"""The input of grace_predict, and its output: what the input holds, and the predictions."""

import contextlib
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorpotential.data.extxyz_writer import format_structure
from tensorpotential.data.files import plain_name, writing
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.framing import check_options
from tensorpotential.data.pickled_table import PickledTable
from tensorpotential.data.reading import format_of, read_records
from tensorpotential.data.record import Record
from tensorpotential.data.tables import bare_atoms, from_columns, write_dataframe
from tensorpotential.errors import DataError
from tensorpotential.neighbors.structure import Structure

if TYPE_CHECKING:
    from ase import Atoms

Predicted = Mapping[str, Sequence[Any]]  # by key and structure; None where there is none

_NO_ATOMS = Structure(np.zeros(0, int), np.zeros((0, 3)), np.zeros((3, 3)), np.zeros(3, bool))
_OF_EACH_ATOM = ("energies", "charges", "magmoms")  # among the results of ASE's calculators
_FORMATS = dict.fromkeys((".xyz", ".extxyz", ".exyz"), "extxyz")
_FORMATS |= dict.fromkeys((".pkl", ".pckl", ".pickle"), "pickle")
_FORMATS |= {".traj": "traj", ".db": "db", ".json": "json"}

_log = logging.getLogger(__name__)


class StructureFile:
    """Labels are not looked for, so they cannot be in doubt. A structure that cannot be read has a
    record without atoms, and its error in `problems`."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        check_options(options)
        self.records: list[Record] = []
        self.problems: dict[int, DataError] = {}
        self._table = PickledTable(path) if format_of(path) == "pickle" else None
        table, guard = self._table, self._guard
        for record in table.records(guard) if table else read_records(path, options, guard):
            for key in record.factors.keys() & record.values.keys():  # the output names no units
                record.values[key] = np.multiply(record.values[key], record.factors[key])
            self.records.append(record)
        if not self.records:
            raise DataError(f"{path} holds no structures.")
        if len(self.problems) == len(self.records):
            raise self.problems[0]

    def _guard(self, make: Callable[[], Record]) -> Record:
        try:
            return make()
        except DataError as error:
            self.problems[len(self.records)] = error
            return Record(_NO_ATOMS, len(self.records), "")

    def _readable(self) -> Iterator[Record]:
        return (x for x in self.records if x.index not in self.problems)

    def atoms(self) -> dict[int, "Atoms"]:
        """The readable ones. Those of a DataFrame keep FixAtoms, as they do in the reference."""
        from ase.constraints import FixAtoms

        found = {x.index: bare_atoms(x.structure) for x in self._readable()}
        ignored = Counter[str]()
        for index, atoms in found.items():
            for kind, held in self._table.constraints(index) if self._table else ():
                if kind == "FixAtoms" and np.isin(held, range(-len(atoms), len(atoms))).all():
                    atoms.constraints.append(FixAtoms(indices=np.asarray(held, int)))
                else:
                    ignored[kind] += 1
        for kind, count in ignored.items():
            _log.warning("The predictions ignore the constraint %s of %d structures", kind, count)
        return found

    def write(self, predicted: Predicted, path: Path) -> None:
        format = output_format(path)
        if format == "pickle":
            return self._write_table(predicted, path)
        if self.problems:
            _log.warning("%s lacks the %d structures that cannot be read", path, len(self.problems))
        contents = ((x, *_contents(x, predicted)) for x in self._readable())
        if format == "extxyz":
            with writing(path) as file:
                for record, values, arrays in contents:
                    text = format_structure(record.structure, values, arrays)
                    file.write(text.encode(errors="replace"))
        else:
            from tensorpotential.data.ase_writer import write_with_ase

            structures = ((x.structure, values | arrays) for x, values, arrays in contents)
            write_with_ase(structures, path, format, searchable="energy_predicted")

    def _write_table(self, predicted: Predicted, path: Path) -> None:
        if self._table:
            table = self._table.without_atoms()
        else:
            rows = [record.values | record.arrays for record in self.records]
            keys = dict.fromkeys(key for row in rows for key in row)
            table = from_columns({key: [row.get(key) for row in rows] for key in keys})
        for key, column in from_columns(predicted).items():
            table[key] = column.to_numpy()
        # Scripts expect gzip under any name, also under out.pkl.
        write_dataframe(table, path, ".gz" if plain_name(path) == path.name else None)


def output_format(path: Path) -> str:
    """A name that says nothing else is a DataFrame's."""
    from ase.io.formats import extension2format, ioformats

    name = Path(plain_name(path))
    format = _FORMATS.get(ending := name.suffix.lower())
    if format in ("traj", "db", "json") and name.name != path.name:
        raise DataError(f"{path}: ASE cannot read such a file. Leave out {path.suffix}.")
    is_known = ending[1:] in {*extension2format, *ioformats, "csv", "lmp"} - {"", "dat", "out"}
    if not format and (is_known or re.search("POSCAR|CONTCAR", name.name)):
        raise DataError(
            f"{path}: this format cannot hold predictions. Let the name of --output end in "
            ".pkl.gz, .extxyz, .traj, .db or .json."
        )
    return format or "pickle"


def _contents(record: Record, predicted: Predicted) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The values of the structure and of its atoms. No earlier prediction survives."""
    own = {key: cells[record.index] for key, cells in predicted.items()}
    info = record.columns.get("info")
    values = (info if isinstance(info, dict) else {}) | record.values
    values |= {key: x for key, x in record.columns.items() if x is not None and x is not info}
    values = {str(key): x for key, x in (values | own).items() if x is not None}
    arrays = {key: x for key, x in record.arrays.items() if key not in own}
    count = len(record.structure.numbers)
    for key in [key for key in values if "force" in key.lower() or key in _OF_EACH_ATOM]:
        with contextlib.suppress(TypeError, ValueError):
            shape = (count,) if key in _OF_EACH_ATOM else (count, 3)
            arrays[key] = np.array(values[key], float).reshape(shape)
            del values[key]
    return values, arrays
