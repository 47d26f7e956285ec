"""The folders of a named model. Only what is not in the cache needs the network."""

import logging
import os
from pathlib import Path

from tensorpotential.errors import MissingFileError, ModelError
from tensorpotential.foundation.cache import KOKKOS, Download, command, missing_files
from tensorpotential.foundation.registry import Entry, registry_file

_failed: set[Download] = set()  # so that a job without a network waits only once

_log = logging.getLogger(__name__)


def provide(entry: Entry, download: Download, patient: bool = True) -> Path:
    if download.is_there:
        download.warn_if_outdated()
        return download.folder
    is_taken = download.is_users and os.path.isdir(download.folder) and os.listdir(download.folder)
    if download.url and not is_taken and not os.path.islink(download.folder):
        from tensorpotential.foundation.filling import fill  # it imports huggingface_hub

        fill(entry, download, patient=patient)
        return download.folder
    if download.url or download.is_users:
        missing = missing_files(download.folder, download.payload)[0].removeprefix("**/")
        cure = f"Correct the path in {registry_file()}" if download.is_users else "Remove the link"
        raise MissingFileError(
            f"{download.folder} should be {download.title}, but holds no {missing}. {cure}."
        )
    raise MissingFileError(
        f"{download.title} is not in {download.folder}, and no address of it is known. "
        f"`{command('info', entry.name)}` shows what there is."
    )


def _try_checkpoint(entry: Entry) -> None:
    """Beside a SavedModel, which can run without it."""
    checkpoint = entry.checkpoint
    if not checkpoint.url or checkpoint.is_there or checkpoint in _failed:
        return
    try:
        provide(entry, checkpoint, patient=False)
    except ModelError as error:
        _failed.add(checkpoint)
        _log.warning("Going on with the SavedModel alone, which is much slower: %s", error)


def provide_saved_model(entry: Entry) -> Path:
    """The checkpoint is fetched along with it, as its model.yaml lets the folder run natively."""
    was_there = entry.saved_model.is_there
    folder = provide(entry, entry.saved_model)
    if not was_there:
        _try_checkpoint(entry)
    return folder


def provide_best(entry: Entry) -> Download:
    """Where the weights come from. A cached SavedModel has those that the reference would use, so
    it yields to the checkpoint only if the two were fetched from the same release."""
    saved_model, checkpoint = entry.saved_model, entry.checkpoint
    if saved_model.is_there:
        _try_checkpoint(entry)
        are_twins = (
            checkpoint.is_there
            and saved_model.can_be_replaced
            and checkpoint.is_outdated == saved_model.is_outdated
        )
        best = checkpoint if are_twins else saved_model
    elif saved_model.is_users:
        best = saved_model
    elif checkpoint.is_there or checkpoint.url or checkpoint.is_users:
        best = checkpoint
    else:
        best = saved_model
    provide(entry, best)
    _log.info("%s is %s. Model license: %s", entry.name, best.folder, entry.terms)
    return best


def renew(entry: Entry, download: Download) -> None:
    """Fetches a cached folder again, with the Kokkos file if it had one."""
    from tensorpotential.foundation.filling import fill

    had_kokkos = (download.folder / KOKKOS).is_file()
    fill(entry, download, again=True)
    if had_kokkos and entry.kokkos_url:
        provide_kokkos(entry)


def provide_kokkos(entry: Entry) -> Path:
    path = entry.saved_model.folder / KOKKOS
    if not path.is_file():
        if not entry.kokkos_url:
            raise MissingFileError(f"{entry.name} has no Kokkos file.")
        from tensorpotential.foundation.filling import fill_kokkos

        provide(entry, entry.saved_model)
        fill_kokkos(entry, path)
    return path
