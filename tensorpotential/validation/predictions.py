"""The work of grace_predict: adds a model's energies, forces and stresses to a data set."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tensorpotential.calculator import TPCalculator
from tensorpotential.calculator.bulk import Request, computations
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.prediction_files import (
    PREDICTED,
    check_prediction_output,
    write_predictions,
)
from tensorpotential.data.reading import check_source
from tensorpotential.data.structure_file import StructureFile
from tensorpotential.model.locate import locate

_log = logging.getLogger(__name__)


def predict_file(model: str, path: Path, options: ReadOptions, output: Path, stop: bool) -> None:
    """Write the structures of the file `path` to `output`, with the predictions of `model`.

    A structure that fails gets empty values and a warning, or with `stop` raises an error.
    """

    def row(compute: Callable[[], Any]) -> dict[str, Any]:
        return {PREDICTED[name]: value for name, value in compute()[0].items()}

    check_source(path)
    check_prediction_output(output, [path])  # first, since loading the model may download it
    calc = TPCalculator(model)
    if output.exists():
        check_prediction_output(output, locate(model).files)
    source = StructureFile(path, options)
    indices, structures = zip(*source.atoms.items(), strict=True)
    each = computations(structures, calc, Request(tuple(PREDICTED)))
    found = source.results(((indices[k], partial(row, x)) for k, x in each), "Predicting", stop)
    empty = dict.fromkeys(PREDICTED.values())
    rows = {index: found.get(index, empty) for index in range(len(source.records))}
    write_predictions(source, rows, output, outdated=empty)
    _log.info("Wrote %s, with predictions for %d structures", output, len(found))
