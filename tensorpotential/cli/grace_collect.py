"""The arguments of grace_collect."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from tensorpotential.cli._label_flags import parse
from tensorpotential.cli._running import run
from tensorpotential.data.collecting import collect


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="grace_collect", description="Gather a tree of VASP runs in a pickled DataFrame."
    )
    text = "the top of the tree; default: this folder"
    parser.add_argument("-wd", "--working-dir", type=Path, default=Path(), metavar="DIR", help=text)
    parser.add_argument(
        "--output-dataset-filename",
        type=Path,
        default=Path("collected.pkl.gz"),
        metavar="OUT",
        help="default: %(default)s",
    )
    parser.add_argument(
        "--free-atom-energy",
        nargs="*",
        default=[],
        metavar="SPEC",
        help="what energy_corrected leaves out for each atom: Al:-0.12, Al:auto, or auto for all "
        "elements not named; default: 0",
    )
    parser.add_argument(
        "--selection",
        default="last",
        help="the steps of each run: first, last (the default), all, first_and_last, or a:b:c",
    )
    arguments = parse(parser, argv)

    def act() -> None:
        output = arguments.output_dataset_filename
        collect(arguments.working_dir, output, arguments.free_atom_energy, arguments.selection)
        logging.getLogger(__name__).info("Wrote %s.", output)

    return run(act)
