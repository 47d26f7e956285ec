"""The command grace_validate, which tells whether a model behaves like matter."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

from tensorpotential.cli._label_flags import add_label_flags, parse, read_options
from tensorpotential.cli._running import Stopped, run

_FAILED = 3  # the exit code for a model that fails; 1 and 2 mean that it could not be tested


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="grace_validate",
        description="Compute a model's physical properties, and search for places where it fails.",
        epilog=f"The exit code is {_FAILED} if the model fails a test.",
    )
    add = parser.add_argument
    text = "a model's folder or file, or a name of `grace_models list`"
    add("-m", "--model", required=True, metavar="MODEL", help=text)
    text = "labelled data: report the errors, and test the crystals and molecules in them"
    add("-d", "--data", type=_path, metavar="FILE", help=text)
    text = "the crystals and molecules to test"
    add("-s", "--structures", type=_path, metavar="FILE", help=text)
    text = "test the crystals of these elements"
    add("-e", "--elements", nargs="+", default=(), metavar="ELEMENT", help=text)
    add("--compare", metavar="MODEL", help="a second model, to show beside the first")
    text = "known values to show too, as YAML: `Mo: {a: 3.168, C11: 479}`"
    add("--known", type=_path, metavar="FILE", help=text)
    text = "the length of the MD runs; default: %(default)s"
    add("--picoseconds", type=float, default=10.0, metavar="N", help=text)
    text = "the folder for the results; default: %(default)s"
    add("-o", "--output", type=_path, default="validation", metavar="FOLDER", help=text)
    add_label_flags(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or those of the process, and return the exit code."""
    parser = _parser()
    given = parse(parser, argv)
    if not 0 < given.picoseconds < math.inf:
        parser.error("--picoseconds must be above 0")

    def act() -> None:
        from tensorpotential.errors import printable
        from tensorpotential.validation.validate import Job, validate

        job = Job(
            given.model,
            given.output,
            given.data,
            given.structures,
            given.elements,
            given.compare,
            given.known,
            given.picoseconds,
        )
        found = validate(job, read_options(vars(given)))
        print(found.verdict)
        for finding in found.findings:
            print(printable(f"{'Failure' if finding.is_failure else 'Doubt'}: {finding.text}"))
        if found.outcome == "failed":
            raise Stopped(_FAILED)

    return run(act)
