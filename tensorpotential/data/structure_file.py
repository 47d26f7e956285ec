"""The input of grace_predict and grace_uq: a file of structures that need no labels."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from tensorpotential._support.progress import TimeLeft, progress
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.dataframe import PickledTable, bare_atoms
from tensorpotential.data.labels.framing import check_options
from tensorpotential.data.labels.stated_units import convert_values
from tensorpotential.data.reading import finish_record, format_of, record_makers
from tensorpotential.data.record import Record
from tensorpotential.errors import DataError, StructureError
from tensorpotential.execution.structure import Structure

if TYPE_CHECKING:
    from ase import Atoms

T = TypeVar("T")

_NO_ATOMS = Structure(np.zeros(0, int), np.zeros((0, 3)), np.zeros((3, 3)), np.zeros(3, bool))

_log = logging.getLogger(__name__)


class StructureFile:
    """All structures of a file, with their values converted to eV and Å.

    No labels are picked, so ambiguous labels are not an error here. A structure that cannot be read
    keeps its position in `records`, as a record without atoms, and its error is in `problems`.
    """

    def __init__(self, path: Path, options: ReadOptions) -> None:
        check_options(options)
        self.records: list[Record] = []
        self.problems: dict[int, DataError] = {}
        self.table = PickledTable(path) if format_of(path) == "pickle" else None
        self.converted: set[str] = set()  # the keys whose values now differ from those in the file
        makers = self.table.rows() if self.table else record_makers(path, options)
        for index, make in enumerate(makers):
            try:
                record = finish_record(make, index, options)
            except DataError as error:
                self.problems[index], record = error, Record(_NO_ATOMS, "", index=index)
            self.converted.update(convert_values(record))
            self.records.append(record)
        if not self.records:
            raise DataError(f"{path} holds no structures.")
        if len(self.problems) == len(self.records):
            raise self.problems[0]

    @property
    def readable(self) -> list[Record]:
        """The records of the structures that could be read."""
        return [x for x in self.records if x.index not in self.problems]

    @cached_property
    def atoms(self) -> dict[int, "Atoms"]:
        """The readable structures as `ase.Atoms`, by their position in the file.

        Those from a DataFrame keep the constraint FixAtoms, as they do in upstream GRACE.
        """
        from ase.constraints import FixAtoms

        found = {x.index: bare_atoms(x.structure) for x in self.readable}
        ignored = Counter[str]()
        for index, atoms in found.items():
            for kind, frozen in self.records[index].constraints.items() if self.table else ():
                if kind == "FixAtoms":
                    atoms.constraints.append(FixAtoms(mask=frozen.any(axis=1)))
                else:
                    ignored[kind] += 1
        for kind, count in ignored.items():
            _log.warning("The predictions ignore the constraint %s of %d structures", kind, count)
        return found

    def results(
        self, computations: Iterable[tuple[int, Callable[[], T]]], title: str, stop: bool
    ) -> dict[int, T]:
        """Run one computation for each of `atoms`, and return the results by position.

        A structure that cannot be read or computed gives a warning and no result. With `stop`, it
        gives an error.
        """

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
