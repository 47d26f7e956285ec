"""The command grace_lammps, which builds the plugin for LAMMPS."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from tensorpotential.cli._running import run
from tensorpotential.export.lammps_plugin import build_plugin


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or those of the process, and return the exit code."""
    parser = argparse.ArgumentParser(prog="grace_lammps", description="GRACE models in LAMMPS.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="SUBCOMMAND")
    text = "compile the plugin with the mpicxx on PATH, and print its path"
    add = commands.add_parser("build", help=text, description=text).add_argument
    text = (
        "where its headers are: a source tree, an install prefix, or the lammps folder of the "
        "PyPI wheel; by default beside lmp, or in Python's lammps package"
    )
    add("--lammps", type=Path, metavar="DIR", help=text)
    add("-o", "--output", type=Path, default=Path("graceplugin.so"), metavar="FILE")
    add("--sizes", choices=["smallbig", "bigbig"], default="smallbig", help="as `lmp -h` shows")
    add("--serial", action="store_true", help="for a LAMMPS without MPI")
    arguments = parser.parse_args(argv)

    def act() -> None:
        output = arguments.output.expanduser().absolute()
        headers = arguments.lammps and arguments.lammps.expanduser()
        build_plugin(output, headers, arguments.sizes, arguments.serial)
        print(output)

    return run(act)
