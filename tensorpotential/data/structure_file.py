"""A file of structures for which something is to be predicted."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tensorpotential._support.progress import TimeLeft, progress
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.dataframe import PickledTable, bare_atoms
from tensorpotential.data.labels.framing import check_options
from tensorpotential.data.labels.stated_units import convert_values
from tensorpotential.data.reading import format_of, read_records, with_units
from tensorpotential.data.record import Record, to_reals
from tensorpotential.errors import DataError, StructureError
from tensorpotential.execution.structure import Structure

if TYPE_CHECKING:
    from ase import Atoms

T = TypeVar("T")

_NO_ATOMS = Structure(np.zeros(0, int), np.zeros((0, 3)), np.zeros((3, 3)), np.zeros(3, bool))

_log = logging.getLogger(__name__)


class StructureFile:
    """Labels are not looked for, so they cannot be in doubt. A structure that cannot be read has a
    record without atoms, and its error in `problems`."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        check_options(options)
        self.records: list[Record] = []
        self.problems: dict[int, DataError] = {}
        self.table = PickledTable(path) if format_of(path) == "pickle" else None
        table, guard = self.table, self._guard
        self.converted: set[str] = set()  # the keys whose values are no longer those in the file
        if table:
            records = with_units(table.records(guard), options, guard)
        else:
            records = read_records(path, options, guard)
        for record in records:
            self.converted.update(convert_values(record))
            self.records.append(record)
        if not self.records:
            raise DataError(f"{path} holds no structures.")
        if len(self.problems) == len(self.records):
            raise self.problems[0]

    def _guard(self, make: Callable[[], Record]) -> Record:
        try:
            return make()
        except DataError as error:
            self.problems.setdefault(len(self.records), error)
            return Record(_NO_ATOMS, len(self.records), "")

    @property
    def readable(self) -> list[Record]:
        return [x for x in self.records if x.index not in self.problems]

    @cached_property
    def atoms(self) -> dict[int, "Atoms"]:
        """The readable ones. Those of a DataFrame keep FixAtoms, as they do in the reference."""
        from ase.constraints import FixAtoms

        found = {x.index: bare_atoms(x.structure) for x in self.readable}
        ignored = Counter[str]()
        for index, atoms in found.items():
            for kind, held in self.table.constraints(index) if self.table else ():
                if kind == "FixAtoms" and _are_indices(held, len(atoms)):
                    atoms.constraints.append(FixAtoms(np.unique(np.asarray(held, int))))
                else:
                    ignored[kind] += 1
        for kind, count in ignored.items():
            _log.warning("The predictions ignore the constraint %s of %d structures", kind, count)
        return found

    def results(
        self, computations: Iterable[tuple[int, Callable[[], T]]], title: str, stop: bool
    ) -> dict[int, T]:
        """Runs a computation for each of `atoms`, and gives what succeeds. A failure is a warning,
        or with `stop` an error."""

        def report(problem: DataError) -> None:
            if stop:
                raise problem
            _log.warning("%s", problem)

        for problem in self.problems.values():
            report(problem)
        found, done, total = {}, 0, sum(map(len, self.atoms.values()))
        _log.info("%s %d structures, with %d atoms in all", title, len(self.atoms), total)
        time_left = TimeLeft()
        with progress(title) as show:
            for index, compute in computations:
                try:
                    found[index] = compute()
                except StructureError as error:
                    report(DataError(f"{self.records[index].place}: {error}"))
                done += len(self.atoms[index])
                show(done / total, f"{time_left(done / total)} left")
        if failed := len(self.records) - len(found):
            _log.warning("The prediction failed for %d of %d structures", failed, len(self.records))
        return found


def _are_indices(held: Any, count: int) -> bool:
    try:
        indices = to_reals(held)
    except (TypeError, ValueError, OverflowError):
        return False
    return indices.ndim == 1 and bool(np.isin(indices, range(-count, count)).all())
