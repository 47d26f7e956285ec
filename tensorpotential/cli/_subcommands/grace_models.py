"""The subcommands of grace_models. They print what tensorpotential.foundation knows and fetches."""

import logging
import math
from argparse import Namespace
from collections.abc import Callable, Sequence

from tensorpotential._support.progress import working
from tensorpotential._support.text_table import text_table
from tensorpotential.errors import ModelError, OptionError
from tensorpotential.foundation import fetching, published, registry
from tensorpotential.foundation.cache import KOKKOS, UQ_ARTIFACTS, Download, cache_folder, command
from tensorpotential.foundation.registry import Entry
from tensorpotential.model.formats.checkpoint import read_model
from tensorpotential.model.formats.saved_model import read_metadata
from tensorpotential.model.locate import locate_checkpoint_of

_YES_NO = {True: "Y", False: "N", None: "?"}

_log = logging.getLogger(__name__)


def _mark(is_cached: bool, is_offered: object) -> str:
    """The sign for a file in the table: cached, available for download, or neither."""
    return "Y" if is_cached else "." if is_offered else "-"


def _row(entry: Entry) -> list[str]:
    """The cells of one model in the table of `list`."""
    model, checkpoint = entry.saved_model, entry.checkpoint
    return [
        *(entry.name, entry.precision or "?", _YES_NO[entry.uq], _YES_NO[entry.parallel]),
        *("old" if x.is_outdated else _mark(x.is_cached, x.url) for x in (model, checkpoint)),
        _mark((model.folder / KOKKOS).is_file(), entry.kokkos_url),
        _mark((checkpoint.folder / UQ_ARTIFACTS).is_file(), entry.uq),
    ]


def _state(download: Download) -> str:
    """The folder of a download, and whether it is cached."""
    if not download.is_cached:
        if not download.url and not download.is_users_folder:
            return "none"
        return f"{download.folder} [{'not downloaded' if download.url else 'missing'}]"
    remark = ", from another or an unknown address" if download.is_outdated else ""
    return f"{download.folder} [cached{remark}]"


def _print_fields(fields: dict[str, object]) -> None:
    """Print a line for each field that has a value."""
    for key, value in fields.items():
        if value:
            print(f"  {key + ':':13}{value}")


def _print_block(entry: Entry) -> None:
    print(entry.name)
    aliases = [alias for alias, name in published.ALIASES.items() if name == entry.name]
    _print_fields(
        {
            "DESCRIPTION": entry.description,
            "ALIASES": ", ".join(aliases),
            "PATH": _state(entry.saved_model),
            "CHECKPOINT": _state(entry.checkpoint),
            "LICENSE": entry.terms,
        }
    )


def _list(arguments: Namespace) -> None:
    entries = registry.all_entries()
    print(f"Available models ({len(entries)}):\n")
    if arguments.verbose:
        for entry in entries:
            _print_block(entry)
            print()
        return
    header = "NAME PREC UQ PAR MODEL CKPT KK UQ-ART".split()
    print(text_table(header, [["-" * len(x) for x in header], *map(_row, entries)]))
    print(
        "\nUQ: has uncertainty data. PAR: upstream GRACE can run it on several ranks of LAMMPS."
        "\nMODEL, CKPT, KK, UQ-ART: the SavedModel, checkpoint, Kokkos file and uncertainty data:"
        f"\n  Y is in {cache_folder()}, . can be downloaded, - does not exist,"
        "\n  old is cached, but may be out of date (see `grace_models update`)."
    )


def _info(arguments: Namespace) -> None:
    entry = registry.lookup(arguments.name)
    model, checkpoint = entry.saved_model, entry.checkpoint
    _print_block(entry)
    print("\nDeclared")
    addresses = {"SavedModel": entry.url, "checkpoint": entry.checkpoint_url}
    uq = None if entry.uq is None else "yes" if entry.uq else "no"
    _print_fields(
        {"precision": entry.precision, "uncertainty": uq, **addresses, "Kokkos": entry.kokkos_url}
    )
    if checkpoint.is_cached:
        location = locate_checkpoint_of(entry)
        assert location.prefix
        with working("Verifying the checkpoint"):
            found = read_model(location.path, location.prefix)
        count = sum(math.prod(spec.shape) for spec in found.lowered.weights.values())
        print("\nIn the cached checkpoint")
        _print_fields(
            {
                "weights": f"{count:,} in {found.dtype}",
                **_model_facts(found.elements, found.cutoff, checkpoint),
                "uncertainty": "yes" if (checkpoint.folder / UQ_ARTIFACTS).is_file() else "no",
            }
        )
    elif checkpoint.url:
        print(f"\n`{command('checkpoint', entry.name)}` fetches what it needs to run natively.")
    if model.is_cached:
        export = read_metadata(model.folder)
        print("\nIn the cached SavedModel")
        _print_fields(_model_facts(export.elements, export.cutoffs.max(), model))


def _model_facts(elements: Sequence[str], cutoff: float, download: Download) -> dict[str, object]:
    return {
        "elements": f"{len(elements)}: {' '.join(elements)}",
        "cutoff": f"{cutoff:g} Angstrom",
        "downloaded": download.origin.get("downloaded_at"),
    }


def _for_each(entries: Sequence[Entry], action: Callable[[Entry], None]) -> None:
    """Call `action` for each model. If one fails, go on with the others, and raise at the end."""
    failed = []
    for entry in entries:
        try:
            action(entry)
        except ModelError as error:
            if len(entries) == 1:
                raise
            _log.error("%s", error)
            failed.append(entry.name)
    if failed:
        raise ModelError(f"{len(failed)} of {len(entries)} models failed: {', '.join(failed)}.")


def _chosen(name: str, has_address: Callable[[Entry], object]) -> list[Entry]:
    """The model of this name, or for "all" each current model that has the needed address."""
    if name != "all":
        return [registry.lookup(name)]
    return [x for x in registry.all_entries() if has_address(x) and x.name not in published.RETIRED]


def _download(arguments: Namespace) -> None:
    def fetch(entry: Entry) -> None:
        both = [entry.saved_model, entry.checkpoint]
        for download in [x for x in both if x.url or x.is_users_folder or x.is_cached] or both:
            print(f"{entry.name}: {fetching.provide(entry, download)}")
        if arguments.kokkos and entry.kokkos_url:
            print(f"{entry.name}: {fetching.provide_kokkos(entry)}")
        elif arguments.kokkos:
            _log.warning("%s has no Kokkos file", entry.name)

    _for_each(_chosen(arguments.name, lambda entry: entry.url or entry.checkpoint_url), fetch)


def _checkpoint(arguments: Namespace) -> None:
    def fetch(entry: Entry) -> None:
        print(f"{entry.name}: {fetching.provide(entry, entry.checkpoint)}")

    _for_each(_chosen(arguments.name, lambda entry: entry.checkpoint_url), fetch)


def _update(arguments: Namespace) -> None:
    def renew(entry: Entry) -> None:
        # A folder that has lost some of its files is fetched again too.
        cached = [x for x in (entry.checkpoint, entry.saved_model) if x.folder.is_dir()]
        if not cached and not arguments.all:
            print(f"{entry.name} is not cached. `{command('download', entry.name)}` fetches it.")
        for download in cached:
            if not download.can_be_replaced:
                print(f"{download.folder} is a link or your own, and is left alone.")
            elif download.is_cached and not (download.is_outdated or arguments.force):
                print(f"{download.folder} is up to date.")
            elif arguments.dry_run:
                print(f"{download.folder} would be fetched from {download.url}.")
            else:
                fetching.renew(entry, download)
                print(f"{download.folder} has been updated.")

    if not arguments.names and not arguments.all:
        raise OptionError("name the models to update, or pass --all.")
    named = [registry.lookup(name) for name in arguments.names]
    _for_each(registry.all_entries() if arguments.all else named, renew)


COMMANDS = {
    "list": _list,
    "info": _info,
    "download": _download,
    "checkpoint": _checkpoint,
    "update": _update,
}
