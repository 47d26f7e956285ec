"""The command grace_lammps, which builds the plugin for LAMMPS."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from tensorpotential.cli._running import run


def _how_to_load(plugin: Path) -> str:
    """LAMMPS loads each file in LAMMPS_PLUGIN_PATH whose name ends in plugin.so."""
    by_hand = f'begin your input with\n    plugin load "{plugin}"'
    if not plugin.name.endswith("plugin.so") or ":" in str(plugin.parent):
        return f"To use it, {by_hand}"
    return (
        "LAMMPS loads it by itself once you have run this line, or put it into ~/.bashrc:\n"
        f"    export LAMMPS_PLUGIN_PATH={shlex.quote(str(plugin.parent))}\nOr {by_hand}"
    )


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or those of the process, and return the exit code."""
    parser = argparse.ArgumentParser(prog="grace_lammps", description="GRACE models in LAMMPS.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="SUBCOMMAND")
    text = "compile the plugin for your LAMMPS, test it there, and print its path"
    add = commands.add_parser("build", help=text, description=text).add_argument
    add("--lmp", metavar="PROGRAM", help="your LAMMPS; by default lmp, lmp_mpi or lmp_serial")
    text = (
        "where its headers are: a source tree, an install prefix, or the lammps folder of the "
        "PyPI wheel; by default they are found or fetched. Without --lmp, no LAMMPS is then run"
    )
    add("--lammps", type=Path, metavar="DIR", help=text)
    add("-o", "--output", type=Path, default=Path("graceplugin.so"), metavar="FILE")
    add("--sizes", choices=["smallbig", "bigbig"], help="by default as `lmp -h` shows")
    add("--serial", action="store_true", help="for a LAMMPS without MPI")
    arguments = parser.parse_args(argv)

    def act() -> None:
        from tensorpotential.export.lammps.plugin import build_plugin

        output = arguments.output.expanduser().absolute()
        headers = arguments.lammps and arguments.lammps.expanduser()
        build_plugin(output, headers, arguments.lmp, arguments.sizes, arguments.serial)
        print(_how_to_load(output), file=sys.stderr)
        print(output)

    return run(act)
