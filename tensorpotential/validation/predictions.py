"""The work of grace_predict: adds a model's energies, forces and stresses to a data set."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from ase.constraints import FixAtoms

from tensorpotential.calculator import TPCalculator
from tensorpotential.calculator.bulk import Request, computations
from tensorpotential.calculator.relaxation import (
    Goal,
    Relaxed,
    relaxations,
    report_unconverged,
    unsupported_constraint,
)
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.dataframe import bare_atoms
from tensorpotential.data.labels.keys import meaning
from tensorpotential.data.prediction_files import (
    PREDICTED,
    check_prediction_output,
    write_predictions,
)
from tensorpotential.data.reading import check_source
from tensorpotential.data.record import Record
from tensorpotential.data.structure_file import StructureFile
from tensorpotential.errors import StructureError
from tensorpotential.execution.structure import Structure
from tensorpotential.model.locate import locate

_KEPT_ARRAYS = "initial_magmoms", "initial_charges", "tags", "masses"  # by a relaxed structure

_log = logging.getLogger(__name__)


def predict_file(
    model: str, path: Path, options: ReadOptions, output: Path, stop: bool, goal: Goal | None = None
) -> None:
    """Write the structures of the file `path` to `output`, with the predictions of `model`.

    A structure that fails gets empty values and a warning, or with `stop` raises an error. With a
    `goal`, the structures are relaxed first.
    """

    def row(compute: Callable[[], Any]) -> dict[str, Any]:
        return {PREDICTED[name]: value for name, value in compute()[0].items()}

    check_source(path)
    check_prediction_output(output, [path])  # first, since loading the model may download it
    calc = TPCalculator(model)
    if output.exists():
        check_prediction_output(output, locate(model).files)
    source = StructureFile(path, options)
    if goal:
        return _relax_file(source, calc, goal, output, stop)
    indices, structures = zip(*source.atoms.items(), strict=True)
    each = computations(structures, calc, Request(tuple(PREDICTED)))
    found = source.results(((indices[k], partial(row, x)) for k, x in each), "Predicting", stop)
    empty = dict.fromkeys(PREDICTED.values())
    rows = {index: found.get(index, empty) for index in range(len(source.records))}
    write_predictions(source, rows, output, outdated=empty)
    _log.info("Wrote %s, with predictions for %d structures", output, len(found))


def _relax_file(
    source: StructureFile, calc: TPCalculator, goal: Goal, output: Path, stop: bool
) -> None:
    """Write the relaxed structures. One that fails stays as it was, without predictions."""

    def checked(end: Relaxed | StructureError) -> Relaxed:
        if isinstance(end, StructureError):
            raise end
        return end

    ends = _relaxed_records(source.readable, calc, goal)
    found = source.results(((k, partial(checked, end)) for k, end in ends), "Relaxing", stop)
    report_unconverged([x.converged for x in found.values()], goal)
    empty = dict.fromkeys([*PREDICTED.values(), "relaxed", "relaxation_steps"])
    rows = dict.fromkeys(range(len(source.records)), empty | {"relaxed": False})
    for index, (atoms, converged, steps) in found.items():
        source.records[index].structure = Structure.of(atoms)
        source.atoms[index] = bare_atoms(Structure.of(atoms))
        values = {key: atoms.calc.results.get(name) for name, key in PREDICTED.items()}
        rows[index] = values | {"relaxed": converged, "relaxation_steps": steps}
    for record in source.records:
        _keep_only_names(record)
    source.table = None  # its columns are in the records too
    write_predictions(source, rows, output, outdated=empty, with_atoms=True)
    _log.info("Wrote %s, with %d relaxed structures", output, len(found))


def _relaxed_records(
    records: Sequence[Record], calc: TPCalculator, goal: Goal
) -> Iterator[tuple[int, Relaxed | StructureError]]:
    """Yield each record's index and end. Those with an unsupported constraint are refused first."""
    indices, structures = [], []
    for record in records:
        if kinds := sorted(record.constraints.keys() - {"FixAtoms"}):
            yield record.index, unsupported_constraint(kinds[0])
            continue
        atoms = bare_atoms(record.structure)
        if (frozen := record.constraints.get("FixAtoms")) is not None:
            atoms.set_constraint(FixAtoms(mask=frozen.any(axis=1)))
        indices.append(record.index)
        structures.append(atoms)
    for k, end in relaxations(structures, calc, goal):
        yield indices[k], end


def _keep_only_names(record: Record) -> None:
    """Drop all that may depend on the positions: old labels beside new positions would mislead."""
    given = record.values | record.columns
    record.values = {
        k: x for k, x in given.items() if isinstance(x, str | Integral) and not meaning(k)
    }
    record.arrays = {k: x for k, x in record.arrays.items() if k in _KEPT_ARRAYS}
    record.columns = {}
