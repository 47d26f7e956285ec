"""The command grace_uq, which builds extrapolation grades and selects structures by them.

This module has the arguments. _subcommands/grace_uq.py acts on them, and is imported late so that
--help is quick.
"""

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tensorpotential._support.limits import MAX_CLUSTERS, MAX_THREADS, MAX_WIDTH
from tensorpotential.cli._label_flags import add_label_flags, parse
from tensorpotential.cli._running import run
from tensorpotential.errors import OptionError

_NO_HAL = (
    "this package has no `grace_uq hal`. Run hot MD in ASE or LAMMPS, keep the frames with a high "
    "gamma, and pass them to `grace_uq select --dataset`. For a bias of your own, the calculator "
    "gives the gradient of gamma after enable_uq('full')."
)
_NO_EFFECT = "has no effect"


def _number(kind: type, low: float, high: float = math.inf, above: bool = False) -> Any:
    """An argparse type for a finite number from `low` to `high`. `above` excludes `low` itself."""

    def convert(text: str) -> Any:
        x = kind(text)
        if not (low <= x <= high and math.isfinite(x)) or (above and x == low):
            upper = f" and at most {high:g}" if high < math.inf else ""
            raise argparse.ArgumentTypeError(
                f"must be {'above' if above else 'at least'} {low:g}{upper}"
            )
        return x

    convert.__name__ = kind.__name__  # argparse names it in its message
    return convert


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _threads(text: str) -> int | None:
    """A number of threads. Both auto and 0 give None, which means all cores."""
    return None if text == "auto" else _number(int, 0, MAX_THREADS)(text) or None


_COUNT, _SEED, _POSITIVE = _number(int, 1), _number(int, 0), _number(float, 0, above=True)


def _build(add: Callable[..., Any]) -> None:
    add("--model-yaml", default="model.yaml", help="or any model that has instructions")
    add("--checkpoint", help="by default the one beside model.yaml, or the fit's best")
    text = "files or shards; default: training_set.pkl.gz, else those of ../../input.yaml"
    add("--train-data", nargs="+", type=_path, help=text)
    text = "a weight and its files, in place of --train-data; repeatable"
    add("--train-data-weighted", nargs="+", action="append", metavar="W FILE", help=text)
    add("--artifact-path", "--output-path", type=_path, default="gmm_artifacts.npz")
    text = "the numbers to choose from; default: 1 2 4 8 16"
    add("--n-clusters", "--n_clusters", nargs="+", type=_number(int, 1, MAX_CLUSTERS), help=text)
    add("--min-atoms-per-cluster", type=int, help="default: features + 1")
    add("--rp-dim", "--rp_dim", type=_number(int, 1, MAX_WIDTH), help="default: 128")
    add("--rp-seed", "--rp_seed", type=_SEED)
    add("--seed", type=_SEED)
    add("--regularization", type=_POSITIVE, help="default: 1e-6")
    text = "put gamma = 1 at this percentile of the training atoms"
    add("--threshold-percentile", type=_number(float, 0, 100, True), metavar="Q", help=text)
    add("--frac", type=_number(float, 0, 1, True), default=1.0, help="use this share of the data")
    add("--filter-fn", metavar="MODULE:FUNCTION", help="keeps an Atoms if it returns true")
    add("--restart", action="store_true", help="build anew, also if the file exists")
    text = "default: saved_model beside the file; a name that ends in .grace gives a runtime file"
    add("--export-path", type=_path, help=text)
    add("--no-export", action="store_true")
    add("--max-neighbours-per-batch", help=_NO_EFFECT)


def _activeset(add: Callable[..., Any]) -> None:
    add("model", help="an FS file, or an FS model in any other form")
    add("-d", "--dataset", action="append", type=_path, required=True, help="repeatable")
    add("-o", "--output", type=_path, help="default: the FS file's name, with the ending .asi")
    text = "no training atom gets a larger grade; default: 1.01"
    add("-g", "--gamma_tolerance", type=_number(float, 1, above=True), dest="tolerance", help=text)
    add("-i", "--maxvol_iters", type=_COUNT, dest="most_swaps", help="extra swaps for each batch")
    add("-r", "--maxvol_refinement", type=_COUNT, dest="most_passes", help="over all the data")
    add("-b", "--batch_size", help=_NO_EFFECT)
    add("-m", "--memory-limit", help=_NO_EFFECT)


def _info(add: Callable[..., Any]) -> None:
    add("artifact_path", nargs="?", type=_path, default="gmm_artifacts.npz")


def _model_and_pool(add: Callable[..., Any], required: bool) -> None:
    add("--model", required=required, help="any model that TPCalculator takes")
    add("--checkpoint")
    text = "a gmm_artifacts.npz or an .asi file; by default the model's own"
    add("--artifact", *["--uq"] * (not required), type=_path, help=text)
    add("--dataset", type=_path, required=required, help="any data file, or a LAMMPS text dump")


def _predict(add: Callable[..., Any]) -> None:
    _model_and_pool(add, required=True)
    add("--output", type=_path, default="predicted.pkl.gz", help="its ending picks the format")
    add("--save-features", action="store_true", help="keep the features of all atoms")
    text = "keep the features of the atoms from this grade on"
    add("--features-gamma-min", type=_number(float, 0), metavar="X", help=text)
    add("--no-ase-atoms", action="store_true", help="leave that column out")
    add("--raise-errors", action="store_true", help="stop at a structure that fails")
    add("--sort-by-natoms", action=argparse.BooleanOptionalAction, help=_NO_EFFECT)
    add("--pad-atoms-number", metavar="X", help=_NO_EFFECT)
    add("--pad-neighbors-fraction", metavar="X", help=_NO_EFFECT)
    add("--max-number-reduction-recompilation", metavar="X", help=_NO_EFFECT)


def _select(add: Callable[..., Any]) -> None:
    _model_and_pool(add, required=False)
    add("--model-dir", type=_path, help="a folder with the model and its gmm_artifacts.npz")
    add("--predicted", type=_path, help="the output of predict, in place of --dataset")
    text = "in place of grades, select by how much the forces of these models differ"
    add("--ensemble", nargs="+", metavar="MODEL", help=text)
    add("--spread-min", type=_number(float, 0), metavar="X", help="in eV/Å; default: 0")
    add("--spread-max", type=_POSITIVE, metavar="X", help="pass over structures with more")
    add("--hal-dirs", nargs="+", help=argparse.SUPPRESS)
    add("--output", type=_path, default="selected.pkl.gz", help="its ending picks the format")
    add("-n", "--n-structures", type=_COUNT)
    text = (
        "in turn, any of calm-greedy (the default), fps-extrap, fps-all, random-extrap, "
        "random-all, and maxvol (the default with an active set)"
    )
    add("--strategy", nargs="+", metavar="NAME[:N]", help=text)
    add("--gamma-min", type=_number(float, 0), help="of a candidate atom; default: 1")
    add("--gamma-max", type=_POSITIVE)
    add("--update-target", type=_POSITIVE, help="of calm-greedy; default: 1.25")
    text = "bring each element up to --min-per-element atoms; the default for fps and random"
    add("--element-stratified", action=argparse.BooleanOptionalAction, help=text)
    add("--min-per-element", type=_number(int, 0), help="default: features + 1")
    add("--fps-max-pool", type=_COUNT, help="fps looks at a sample of so many atoms")
    add("--seed", type=_SEED)


# For each subcommand, the function that adds its flags, and its help. Flags without a default here
# get that of their field in the options of tensorpotential.uq, such as SelectionOptions.
_COMMANDS = {
    "build": (_build, "build a cluster model, for any model"),
    "activeset": (_activeset, "build an active set, for an FS model"),
    "info": (_info, "describe a cluster model or an active set"),
    "predict": (_predict, "add energies, forces and grades to a data set"),
    "select": (_select, "choose the structures to label next"),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="grace_uq", description="Extrapolation grades: when not to trust a GRACE model."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="SUBCOMMAND")
    for name, (flags, text) in _COMMANDS.items():
        command = commands.add_parser(name, help=text, description=text)
        add = command.add_argument
        flags(add)
        text = "list each cluster" if name == "info" else _NO_EFFECT
        add("-v", "--verbose", action="store_true", help=text)
        if name != "info":
            add_label_flags(command)
            add("--threads-per-worker", type=_threads, metavar="N", help="default: all cores")
            for flag in ("--n-workers", "--gpus"):
                add(flag, metavar="X", help=f"{_NO_EFFECT}: one process runs on all cores")
            for flag in ("--worker-id", "--step", "--step1-artifacts", "--step2-artifacts"):
                add(flag, dest="as_worker", help=argparse.SUPPRESS)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or those of the process, and return the exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = None if words[:1] == ["hal"] else parse(_parser(), words)

    def act() -> None:
        if arguments is None:
            raise OptionError(_NO_HAL)
        if getattr(arguments, "as_worker", None) is not None:
            raise OptionError(
                "this package has no workers. Leave out --worker-id and --step: one process does "
                "all steps, on all cores."
            )
        from tensorpotential.cli._subcommands import grace_uq

        getattr(grace_uq, arguments.command)(arguments)

    return run(act)
