"""The command grace_predict, which adds a model's predictions to a data set."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from tensorpotential.cli._label_flags import add_label_flags, parse, read_options
from tensorpotential.cli._running import run

_OF_RELAXING = "fmax", "cell", "pressure", "keep_symmetry", "max_steps"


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
    add = parser.add_argument_group("relaxing").add_argument
    add("--relax", action="store_true", help="relax the positions and the cells, and write those")
    add("--fmax", type=float, metavar="X", help="the largest force at the end; default: 0.01 eV/Å")
    add("--fixed-cell", dest="cell", action="store_false", default=None, help="only the positions")
    add("--pressure", type=float, metavar="GPA", help="default: 0")
    add("--keep-symmetry", action="store_true", default=None, help="keep the space groups")
    add("--max-steps", type=int, metavar="N", help="for one structure; default: 500")
    add_label_flags(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or those of the process, and return the exit code."""
    parser = _parser()
    arguments = parse(parser, argv)
    given = {key: x for key in _OF_RELAXING if (x := getattr(arguments, key)) is not None}
    if given and not arguments.relax:
        parser.error("the flags for relaxing go only with --relax")

    def act() -> None:
        from tensorpotential.calculator.relaxation import Goal
        from tensorpotential.validation.predictions import predict_file

        path, output = arguments.dataset.expanduser(), arguments.output.expanduser()
        options = read_options(vars(arguments))
        goal = Goal(**given) if arguments.relax else None
        predict_file(arguments.model_path, path, options, output, arguments.raise_errors, goal)

    return run(act)
