"""Provides the files of a named model, and downloads those that the cache lacks.

A folder in the cache gets its name only when it is complete. If several jobs need the same folder,
one downloads it and the others wait.
"""

import contextlib
import hashlib
import logging
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import filelock

from tensorpotential._support import progress
from tensorpotential._support.atomic_write import replace_folder, scratch_beside, write_atomically
from tensorpotential.errors import MissingFileError, ModelError
from tensorpotential.foundation import archives, transfer
from tensorpotential.foundation.cache import (
    KOKKOS,
    NEEDED,
    ORIGIN,
    UQ_ARTIFACTS,
    Download,
    command,
    missing_files,
)
from tensorpotential.foundation.registry import Entry, registry_file

_log = logging.getLogger(__name__)

# These files belong to one set of weights. An update removes them, even if the new archive has no
# such file.
_TIED_TO_THE_WEIGHTS = {
    "model": (KOKKOS, UQ_ARTIFACTS, "model.yaml", "metadata.yaml", "metadata.json", "assets"),
    "checkpoint": (UQ_ARTIFACTS, "checkpoint.index", "checkpoint.data-00000-of-00001"),
}
_ABANDONED_AFTER = 3600  # seconds


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def _showing_progress() -> Iterator[None]:
    """Show progress even in a script that has not set up logging: it may not expect a download."""
    logger = logging.getLogger(progress.__name__)
    if logger.isEnabledFor(logging.INFO):
        yield
        return
    handler, level, propagates = logging.StreamHandler(), logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagates


@contextlib.contextmanager
def _locked_work_folder(folder: Path) -> Iterator[Path]:
    """A folder for partial downloads on the file system of `folder`, for one job at a time.

    The lock ends with the process, so a killed job does not block the others.
    """
    place = folder.parent / ".downloads" / folder.name
    place.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(place / "lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        _say(f"Waiting for another job, which is downloading {folder}")
        with progress.working("Waiting"):
            lock.acquire()
    except NotImplementedError:  # The file system has no locks, so each job downloads for itself.
        pass
    try:
        for leftover in place.glob(".*.partial"):
            with contextlib.suppress(OSError):
                if time.time() - leftover.stat().st_mtime > _ABANDONED_AFTER:
                    shutil.rmtree(leftover)
        yield place
    finally:
        lock.release()


def _fetch(
    entry: Entry,
    title: str,
    url: str,
    folder: Path,
    is_done: Callable[[], bool],
    use: Callable[[BinaryIO, Path], None],
    retry: bool = True,
) -> None:
    """Download a file for `folder`, unless `is_done` says that another job has done so meanwhile.

    `use` gets the complete file, and a path beside which it can make a scratch folder.
    """
    url = transfer.mirrored(url)
    try:
        transfer.require_network()
        with _showing_progress(), _locked_work_folder(folder) as place:
            if not is_done():
                _say(f"Downloading {title} from {url}\nModel license: {entry.terms}")
                partial = place / hashlib.sha256(url.encode()).hexdigest()[:16]
                transfer.download(url, partial, lambda file: use(file, partial), retry)
    except ModelError as error:
        raise ModelError(
            f"{title} cannot be downloaded from {url}: {error} You can also download it with "
            f"grace_models on another machine and copy it to {folder}."
        ) from None
    except OSError as error:
        raise ModelError(
            f"{title} cannot be written to {folder}: {error.strerror or error}. "
            "Set GRACE_CACHE to a folder that you can write to, and that has room."
        ) from None


def _unpacked_folder(archive: BinaryIO, scratch: Path, download: Download) -> Path:
    """Unpack an archive, and return the folder in it that holds the model."""
    root, marker = scratch / "all", NEEDED[download.payload][0]
    archives.unpack(archive, root)
    tops = [path.parent for path in list(root.glob(marker)) or root.glob(f"*/{marker}")]
    if len(tops) != 1:
        raise ModelError(f"it must hold one folder with a {marker}, and has {len(tops)}.")
    if missing := missing_files(tops[0], download.payload):
        raise ModelError(f"it holds no {missing[0].removeprefix('**/')}.")
    return tops[0]


def _download_folder(
    entry: Entry, download: Download, replace: bool = False, retry: bool = True
) -> None:
    """Download and unpack a SavedModel or a checkpoint into its folder.

    With `replace`, an existing folder is replaced once the new one is complete. Files that the user
    has added to it are kept.
    """
    assert download.url
    before = download.origin

    def is_done() -> bool:
        return download.is_cached and (not replace or download.origin != before)

    def install(archive: BinaryIO, beside: Path) -> None:
        with scratch_beside(beside) as scratch:
            new = _unpacked_folder(archive, scratch, download)
            write_atomically({new / ORIGIN: download.describe_origin(entry.kokkos_url).encode()})
            try:
                if not is_done():
                    replace_folder(new, download.folder, _TIED_TO_THE_WEIGHTS[download.payload])
            except OSError:
                if not is_done():  # Otherwise another job was faster, where locks have no effect.
                    raise

    _fetch(entry, download.title, download.url, download.folder, is_done, install, retry)


def _download_kokkos(entry: Entry, path: Path) -> None:
    assert entry.kokkos_url

    def install(archive: BinaryIO, beside: Path) -> None:
        archives.check_zip(archive)
        archive.seek(0)
        write_atomically({path: archive.read()})

    title = f"the Kokkos file of {entry.name}"
    _fetch(entry, title, entry.kokkos_url, path.parent, path.is_file, install)


# The checkpoints that could not be downloaded. They are not tried again in this process, so that a
# job without a network waits only once.
_failed: set[Download] = set()


def provide(entry: Entry, download: Download, retry: bool = True) -> Path:
    """Return the folder of a SavedModel or a checkpoint, and download it first if it is missing.

    Without `retry`, a request that fails is not repeated.
    """
    folder = download.folder
    if download.is_cached:
        download.warn_if_outdated()
        return folder
    has_users_files = download.is_users_folder and os.path.isdir(folder) and os.listdir(folder)
    if download.url and not has_users_files and not os.path.islink(folder):
        _download_folder(entry, download, retry=retry)
        return folder
    if download.url or download.is_users_folder:
        missing = missing_files(folder, download.payload)[0].removeprefix("**/")
        cure = (
            f"Correct the path in {registry_file()}"
            if download.is_users_folder
            else "Remove the link"
        )
        problem = f"{folder} should be {download.title}, but holds no {missing}"
        raise MissingFileError(f"{problem}. {cure}.")
    raise MissingFileError(
        f"{download.title} is not in {folder}, and no address of it is known. "
        f"`{command('info', entry.name)}` shows what there is."
    )


def _try_checkpoint(entry: Entry) -> None:
    """Try to download the checkpoint of a cached SavedModel. A failure is only a warning."""
    checkpoint = entry.checkpoint
    if not checkpoint.url or checkpoint.is_cached or checkpoint in _failed:
        return
    try:
        provide(entry, checkpoint, retry=False)
    except ModelError as error:
        _failed.add(checkpoint)
        _log.warning("Continuing with the SavedModel alone, which is much slower: %s", error)


def provide_saved_model(entry: Entry) -> Path:
    """Return the folder of a model's SavedModel, and download it first if it is missing.

    The checkpoint is downloaded with it, because its model.yaml lets the SavedModel run natively.
    """
    was_there = entry.saved_model.is_cached
    folder = provide(entry, entry.saved_model)
    if not was_there:
        _try_checkpoint(entry)
    return folder


def provide_best(entry: Entry) -> Download:
    """Choose whether a model's weights come from its checkpoint or its SavedModel, and provide it.

    The checkpoint is preferred. But upstream GRACE would use the weights of a cached SavedModel, so
    a checkpoint replaces those only if the two come from the same release.
    """
    saved_model, checkpoint = entry.saved_model, entry.checkpoint
    if saved_model.is_cached:
        _try_checkpoint(entry)
        is_same_release = (
            checkpoint.is_cached
            and saved_model.can_be_replaced
            and checkpoint.is_outdated == saved_model.is_outdated
        )
        best = checkpoint if is_same_release else saved_model
    else:
        has_checkpoint = checkpoint.is_cached or checkpoint.url or checkpoint.is_users_folder
        best = checkpoint if has_checkpoint and not saved_model.is_users_folder else saved_model
    provide(entry, best)
    _log.info("%s is %s. Model license: %s", entry.name, best.folder, entry.terms)
    return best


def renew(entry: Entry, download: Download) -> None:
    """Download a cached folder again, with the Kokkos file if it had one."""
    had_kokkos = (download.folder / KOKKOS).is_file()
    _download_folder(entry, download, replace=True)
    if had_kokkos and entry.kokkos_url:
        provide_kokkos(entry)


def provide_kokkos(entry: Entry) -> Path:
    """Return a model's file for upstream GRACE's Kokkos pair style, and download it if missing."""
    path = entry.saved_model.folder / KOKKOS
    if not path.is_file():
        if not entry.kokkos_url:
            raise MissingFileError(f"{entry.name} has no Kokkos file.")
        provide(entry, entry.saved_model)
        _download_kokkos(entry, path)
    return path
