"""The command df2extxyz, which turns a DataFrame into an extxyz file."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from tensorpotential.cli._label_flags import add_label_flags, parse, read_options
from tensorpotential.cli._running import run
from tensorpotential.data.conversions import to_extxyz


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or those of the process, and return the exit code."""
    parser = argparse.ArgumentParser(
        prog="df2extxyz", description="Turn a pickled pandas DataFrame into an extxyz file."
    )
    parser.add_argument("file", type=Path, help="a DataFrame, or any file that gracemaker reads")
    text = "default: energy_corrected if there is one, else energy"
    parser.add_argument("-e", "--energy-column", metavar="COLUMN", help=text)
    parser.add_argument("-f", "--force-column", metavar="COLUMN", help="default: forces")
    parser.add_argument("-s", "--stress-column", metavar="COLUMN", help="default: stress")
    text = "default: the file's name, with .xyz in place of .pkl.gz"
    parser.add_argument("-o", "--output", type=Path, metavar="OUT", help=text)
    add_label_flags(parser)
    arguments = parse(parser, argv)

    def act() -> None:
        energy = arguments.energy_column
        options = read_options(
            vars(arguments), energy, arguments.force_column, arguments.stress_column
        )
        output = to_extxyz(arguments.file, arguments.output, options, energy)
        logging.getLogger(__name__).info("Wrote %s.", output)

    return run(act)
