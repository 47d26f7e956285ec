"""The command grace_learn, which fits a fast model to any calculator. The work is in learning/."""

import argparse
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorpotential._support.yaml_text import parse_yaml_text
from tensorpotential.cli._label_flags import add_label_flags, parse, read_options
from tensorpotential.cli._running import Stopped, run
from tensorpotential.errors import ModelError, printable

_WAITING = 4  # the exit code of a run that has stopped for labels from outside

_log = logging.getLogger(__name__)


def _keyword(text: str) -> tuple[str, Any]:
    key, is_assignment, value = text.partition("=")
    if not (is_assignment and key.isidentifier()):
        raise argparse.ArgumentTypeError(f"write {text!r} as KEY=VALUE")
    try:
        return key, parse_yaml_text(value.encode(errors="replace"))
    except ModelError as error:
        raise argparse.ArgumentTypeError(f"{text}: {error}") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="grace_learn",
        description="Fit a fast model to a slow calculator, on structures that the model finds in "
        "its own MD. The result is seed/1. The same command goes on after a stop.",
        epilog=f"The exit code is {_WAITING} if the command waits for labels, with --external.",
    )
    group = parser.add_argument_group("the teacher")
    add = group.add_mutually_exclusive_group(required=True).add_argument
    text = "a GRACE model, or module:callable for any ASE calculator, as in ase.calculators.emt:EMT"
    add("--teacher", help=text)
    text = "write the structures in this format of ASE, such as vasp, and stop for their labels"
    add("--external", nargs="?", const="extxyz", metavar="FORMAT", help=text)
    add = group.add_argument
    text = "its keywords; each value is read as YAML"
    add("--teacher-args", nargs="+", action="extend", type=_keyword, metavar="KEY=VALUE", help=text)
    add("--workers", type=int, metavar="N", help="teachers that work at once; default: 1")
    add("--teacher-timeout", type=float, metavar="SECONDS", help="for one structure")
    text = "with --external: give up the structures whose outputs are not there"
    add("--skip-missing", action="store_true", help=text)
    text = "do not have the teacher run MD and compute properties for the report"
    add("--no-comparison", dest="comparison", action="store_false", help=text)

    add = parser.add_argument_group("the material").add_argument
    add("--structures", nargs="+", metavar="FILE", help="its crystals, slabs or molecules")
    text = "the highest, or the lowest and the highest; by default the lowest is 300"
    add("--temperature", nargs="+", type=float, required=True, metavar="K", help=text)
    text = "one, or the lowest and the highest; default: 0"
    add("--pressure", nargs="+", type=float, metavar="GPA", help=text)
    text = "their elements share sites, in any mixture of these formulas; repeatable"
    add("--compositions", nargs="+", action="append", metavar="FORMULA", help=text)
    add("--data", nargs="+", metavar="FILE", help="structures that the same teacher has labelled")
    add("--atoms", type=int, metavar="N", help="the most in a supercell; by default 32 to 110")

    group = parser.add_argument_group("the student")
    add = group.add_mutually_exclusive_group().add_argument
    add("--size", choices=["small", "medium", "large"], help="default: medium")
    text = "take the largest size that needs at most this for each atom, on one core"
    add("--microseconds", type=float, metavar="X", help=text)
    text = "change a key of the fits' input.yaml, as in cutoff=6"
    group.add_argument("--set", dest="settings", action="append", metavar="KEY=VALUE", help=text)

    add = parser.add_argument_group("the loop").add_argument
    add("--minutes", type=float, metavar="N", help="the time of all runs together; default: 30")
    add("--max-labels", type=int, metavar="N", help="the most structures to give to the teacher")
    add("--energy-target", type=float, metavar="X", help="the MAE in meV/atom; default: 1.5")
    add("--force-target", type=float, metavar="X", help="the MAE in meV/Å; default: 20")
    add("--labels-per-round", type=int, metavar="N", help="default: by the teacher's speed")
    add("--selection", choices=["grade", "random"], help="of new structures; default: grade")
    add("--seed", type=int, metavar="N", help="it also names seed/N and learning/N; default: 1")
    add_label_flags(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or those of the process, and return the exit code."""
    began, parser = time.monotonic(), _parser()
    given = vars(parse(parser, argv))
    if not (given["structures"] or given["data"]):
        parser.error("give --structures, or --data")

    def act() -> None:
        from tensorpotential.learning.api import run_job  # late, so that --help is quick
        from tensorpotential.learning.job import Options, checked_options
        from tensorpotential.training.input.reading import with_types

        given["teacher_args"] = with_types(dict(given["teacher_args"] or ()))
        options = checked_options({key: given[key] for key in Options.model_fields}, by_flags=True)
        inputs = given["teacher"], given["structures"], given["data"]
        try:
            result = run_job(*inputs, options, read_options(given), Path(), began)
        except KeyboardInterrupt:
            _log.warning("All labels are kept. To go on, run the same command again")
            raise
        print(printable(result.message))
        if result.ending == "waiting":
            raise Stopped(_WAITING)

    return run(act)
