"""The arguments of grace_lammps."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from tensorpotential.cli._running import run
from tensorpotential.export.lammps_plugin import build_plugin


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="grace_lammps", description="GRACE models in LAMMPS.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="SUBCOMMAND")
    text = "compile the plugin with the mpicxx on PATH, and print its path"
    build = commands.add_parser("build", help=text, description=text)
    build.add_argument(
        "--lammps",
        type=Path,
        metavar="DIR",
        help="where its headers are: a source tree, an install prefix, or the lammps folder of the "
        "PyPI wheel; by default beside lmp, or in Python's lammps package",
    )
    build.add_argument("-o", "--output", type=Path, default=Path("graceplugin.so"), metavar="FILE")
    build.add_argument(
        "--sizes", choices=["smallbig", "bigbig"], default="smallbig", help="as `lmp -h` shows"
    )
    build.add_argument("--serial", action="store_true", help="for a LAMMPS without MPI")
    arguments = parser.parse_args(argv)

    def act() -> None:
        output = arguments.output.expanduser().absolute()
        build_plugin(
            output,
            arguments.lammps and arguments.lammps.expanduser(),
            arguments.sizes,
            arguments.serial,
        )
        print(output)

    return run(act)
