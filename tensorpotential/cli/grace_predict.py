"""grace_predict: its arguments, and what it tells the user."""

import argparse
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tensorpotential.cli._label_flags import add_label_flags, parse, read_options
from tensorpotential.cli._running import run

_log = logging.getLogger(__name__)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="grace_predict",
        description="Add energy_predicted, forces_predicted and stress_predicted to a data set.",
    )
    add = parser.add_argument
    text = "a model's folder or file, or a name of `grace_models list`; default: %(default)s"
    add("-m", "--model_path", default="saved_model", metavar="MODEL", help=text)
    text = "a DataFrame, extxyz, or any other data that gracemaker reads; default: %(default)s"
    add("-d", "--dataset", type=Path, default="dataset.pkl.gz", metavar="FILE", help=text)
    text = "a DataFrame, or by its ending .extxyz, .traj, .db or .json; default: %(default)s"
    add("-o", "--output", type=Path, default="predicted_dataset.pkl.gz", metavar="FILE", help=text)
    text = "stop at a structure that fails, which otherwise gets empty values and a warning"
    add("-e", "--raise-errors", action="store_true", help=text)
    add_label_flags(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(_parser(), argv)
    return run(lambda: _predict(arguments))


def _predict(arguments: argparse.Namespace) -> None:
    from tensorpotential.calculator import TPCalculator
    from tensorpotential.calculator.bulk import Request, computations
    from tensorpotential.data.prediction_files import (
        PREDICTED,
        check_prediction_output,
        write_predictions,
    )
    from tensorpotential.data.reading import check_source
    from tensorpotential.data.structure_file import StructureFile
    from tensorpotential.model.locate import locate

    def row(compute: Callable[[], Any]) -> dict[str, Any]:
        return {PREDICTED[name]: value for name, value in compute()[0].items()}

    path, output = arguments.dataset.expanduser(), arguments.output.expanduser()
    check_source(path)
    check_prediction_output(output, [path])  # before a download
    calc = TPCalculator(arguments.model_path)
    if output.exists():
        check_prediction_output(output, locate(arguments.model_path).files)
    source = StructureFile(path, read_options(vars(arguments)))
    indices, structures = zip(*source.atoms.items(), strict=True)
    each = computations(structures, calc, Request(tuple(PREDICTED)))
    found = source.results(
        ((indices[k], partial(row, x)) for k, x in each), "Predicting", arguments.raise_errors
    )
    empty = dict.fromkeys(PREDICTED.values())
    rows = {index: found.get(index, empty) for index in range(len(source.records))}
    write_predictions(source, rows, output, outdated=empty)
    _log.info("Wrote %s, with predictions for %d structures", output, len(found))
