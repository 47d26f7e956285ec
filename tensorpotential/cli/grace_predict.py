"""grace_predict: its arguments, and what it tells the user."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorpotential.cli.label_flags import parse, read_options
from tensorpotential.cli.running import run
from tensorpotential.errors import DataError, StructureError

if TYPE_CHECKING:
    from tensorpotential.calculator import TPCalculator
    from tensorpotential.data.prediction_files import StructureFile

_PROPERTIES = ("energy", "forces", "stress")

_log = logging.getLogger(__name__)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="grace_predict",
        description="Add energy_predicted, forces_predicted and stress_predicted to a data set.",
    )
    add = parser.add_argument
    text = "a model's folder or file, or a name of `grace_models list`; default: %(default)s"
    add("-m", "--model_path", default="saved_model", metavar="MODEL", help=text)
    text = "a DataFrame, extxyz, MTP .cfg, or any file that ASE reads; default: %(default)s"
    add("-d", "--dataset", type=Path, default="dataset.pkl.gz", metavar="FILE", help=text)
    text = "a DataFrame, or by its ending .extxyz, .traj, .db or .json; default: %(default)s"
    add("-o", "--output", type=Path, default="predicted_dataset.pkl.gz", metavar="FILE", help=text)
    text = "stop at a structure that fails, which otherwise gets empty values and a warning"
    add("-e", "--raise-errors", action="store_true", help=text)
    text = "the elements of the types 0, 1, … of an MTP .cfg file"
    add("--type-map", metavar="El,El", help=text)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(_parser(), argv)
    return run(lambda: _predict(arguments))


def _predict(arguments: argparse.Namespace) -> None:
    from tensorpotential.data.prediction_files import StructureFile
    from tensorpotential.data.reading import check_is_file

    path, output = arguments.dataset.expanduser(), arguments.output.expanduser()
    _check_output(output, path)
    check_is_file(path)  # before a download
    calc = _calculator(arguments.model_path, output)
    source = StructureFile(path, read_options(vars(arguments)))
    predicted = _predictions(source, calc, arguments.raise_errors)
    source.write(predicted, output)
    total, failed = len(source.records), predicted["energy_predicted"].count(None)
    if failed:
        _log.warning("The prediction failed for %d of %d structures", failed, total)
    _log.info("Wrote %s, with predictions for %d structures", output, total - failed)


def _check_output(output: Path, dataset: Path) -> None:
    """Before the work, and not after it."""
    from tensorpotential.atomic_write import scratch_beside
    from tensorpotential.data.files import check_output
    from tensorpotential.data.prediction_files import output_format

    check_output(output, [dataset], "--output")
    output_format(output)
    with scratch_beside(output):
        pass


def _calculator(model: str, output: Path) -> "TPCalculator":
    from tensorpotential.calculator import TPCalculator
    from tensorpotential.data.files import check_output
    from tensorpotential.formats.locate import locate

    calc = TPCalculator(model)
    if output.exists():
        check_output(output, locate(model).files, "--output")
    return calc


def _predictions(source: "StructureFile", calc: "TPCalculator", stop: bool) -> dict[str, list[Any]]:
    from tensorpotential.calculator.bulk import Request, computations
    from tensorpotential.progress import TimeLeft, progress

    def report(problem: DataError) -> None:
        if stop:
            raise problem
        _log.warning("%s", problem)

    for problem in source.problems.values():
        report(problem)
    indices, structures = zip(*source.atoms().items(), strict=True)
    predicted = {f"{name}_predicted": [None] * len(source.records) for name in _PROPERTIES}
    done, total, time_left = 0, sum(map(len, structures)), TimeLeft()
    _log.info("Predicting %d structures, with %d atoms in all", len(structures), total)
    with progress("Predicting") as show:
        for k, compute in computations(structures, calc, Request(_PROPERTIES)):
            try:
                for name, value in compute()[0].items():
                    predicted[f"{name}_predicted"][indices[k]] = value
            except StructureError as error:
                report(DataError(f"{source.records[indices[k]].place}: {error}"))
            done += len(structures[k])
            show(done / total, time_left(done / total), "")
    return predicted
