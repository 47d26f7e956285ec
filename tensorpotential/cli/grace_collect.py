"""The command grace_collect, which gathers the results of VASP runs in a DataFrame."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from tensorpotential.cli._label_flags import parse
from tensorpotential.cli._running import run
from tensorpotential.data.collecting import collect


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or those of the process, and return the exit code."""
    parser = argparse.ArgumentParser(
        prog="grace_collect", description="Gather a tree of VASP runs in a pickled DataFrame."
    )
    add = parser.add_argument
    text = "the top of the tree; default: this folder"
    add("-wd", "--working-dir", type=Path, default=Path(), metavar="DIR", help=text)
    text, default = "default: %(default)s", "collected.pkl.gz"
    add("--output-dataset-filename", type=Path, default=default, metavar="OUT", help=text)
    text = (
        "what is subtracted for each atom in energy_corrected: Al:-0.12, Al:auto, or auto for all "
        "elements not named; default: 0"
    )
    add("--free-atom-energy", nargs="*", default=[], metavar="SPEC", help=text)
    text = "the steps of each run: first, last (the default), all, first_and_last, or a:b:c"
    add("--selection", default="last", help=text)
    arguments = parse(parser, argv)

    def act() -> None:
        output = arguments.output_dataset_filename
        collect(arguments.working_dir, output, arguments.free_atom_energy, arguments.selection)
        logging.getLogger(__name__).info("Wrote %s.", output)

    return run(act)
