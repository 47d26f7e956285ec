"""The command grace_models, which lists and downloads foundation models.

This module has the arguments. _subcommands/grace_models.py acts on them, and is imported late so
that --help is quick.
"""

import argparse
import io
import sys
from collections.abc import Sequence

from tensorpotential.cli._running import run


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="grace_models",
        description="List and download GRACE foundation models.",
        epilog="They are kept in $GRACE_CACHE, by default ~/.cache/grace.",
    )
    commands = parser.add_subparsers(dest="command", metavar="SUBCOMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text)

    listing = command("list", "list the models, and what is cached")
    listing.add_argument("-v", "--verbose", action="store_true", help="a block for each model")
    listing.add_argument("--ascii", action="store_true", help="has no effect: it is always ASCII")

    command("info", "describe a model and its cached files").add_argument("name", metavar="NAME")

    download = command("download", "fetch a model's checkpoint and its SavedModel")
    download.add_argument("name", metavar="NAME", help="a name, an alias, or all")
    download.add_argument("--kokkos", action="store_true", help="also upstream GRACE's Kokkos file")
    checkpoint = command("checkpoint", "fetch only the checkpoint, which is enough to run it")
    checkpoint.add_argument("name", metavar="NAME", help="a name, an alias, or all")

    update = command("update", "fetch a cached model again if its address has changed")
    update.add_argument("names", nargs="*", metavar="NAME")
    update.add_argument("--all", action="store_true", help="every cached model")
    update.add_argument("--force", action="store_true", help="also what is up to date")
    update.add_argument("--dry-run", action="store_true", help="only say what would be fetched")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or those of the process, and return the exit code."""
    parser = _parser()
    arguments = parser.parse_args(argv)
    if arguments.command is None:
        parser.print_help()
        return 0

    def act() -> None:
        from tensorpotential.cli._subcommands.grace_models import COMMANDS

        if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may lack a description's letters
            sys.stdout.reconfigure(errors="backslashreplace")
        COMMANDS[arguments.command](arguments)

    return run(act)
