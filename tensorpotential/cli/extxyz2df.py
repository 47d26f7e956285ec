"""The command extxyz2df, which turns a data file into a DataFrame."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from tensorpotential.cli._label_flags import add_label_flags, parse, read_options
from tensorpotential.cli._running import run
from tensorpotential.data.conversions import to_table


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or those of the process, and return the exit code."""
    parser = argparse.ArgumentParser(
        prog="extxyz2df", description="Turn a data file into a pickled pandas DataFrame."
    )
    parser.add_argument("file", type=Path, help="extxyz, or any other file that gracemaker reads")
    text = "default: the file's name, with .pkl.gz in place of .extxyz or .xyz"
    parser.add_argument("--output-dataset-filename", type=Path, metavar="OUT", help=text)
    add_label_flags(parser)
    arguments = parse(parser, argv)

    def act() -> None:
        options = read_options(vars(arguments))
        output = to_table(arguments.file, arguments.output_dataset_filename, options)
        logging.getLogger(__name__).info("Wrote %s.", output)

    return run(act)
