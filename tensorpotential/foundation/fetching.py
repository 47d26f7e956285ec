"""The folders of a named model. Only what is not in the cache needs the network."""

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


# Puts downloads into the cache. A folder gets its name only when it is whole, and of several jobs
# that want it, one fetches it.

# What belongs to the old weights must not outlive them, even if the new archive has no such file.
_OF_THE_WEIGHTS = {
    "model": (KOKKOS, UQ_ARTIFACTS, "model.yaml", "metadata.yaml", "metadata.json", "assets"),
    "checkpoint": (UQ_ARTIFACTS, "checkpoint.index", "checkpoint.data-00000-of-00001"),
}
_ABANDONED_AFTER = 3600  # seconds


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def _showing_progress() -> Iterator[None]:
    """Also to a script that has asked for no log, since it may not expect a download."""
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
def _workshop(folder: Path) -> Iterator[Path]:
    """A place on the file system of `folder`, under a lock that ends with the process."""
    place = folder.parent / ".downloads" / folder.name
    place.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(place / "lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        _say(f"Waiting for another job, which is downloading {folder}")
        with progress.working("Waiting"):
            lock.acquire()
    except NotImplementedError:  # a file system without locks, where each job does the work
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
    patient: bool = True,
) -> None:
    """`use` gets the file, and a path for scratch work."""
    url = transfer.mirrored(url)
    try:
        transfer.require_network()
        with _showing_progress(), _workshop(folder) as place:
            if not is_done():
                _say(f"Downloading {title} from {url}\nModel license: {entry.terms}")
                partial = place / hashlib.sha256(url.encode()).hexdigest()[:16]
                transfer.download(url, partial, lambda file: use(file, partial), patient)
    except ModelError as error:
        raise ModelError(
            f"{title} cannot be had from {url}: {error} You can also fetch it with "
            f"grace_models on another machine and copy it to {folder}."
        ) from None
    except OSError as error:
        raise ModelError(
            f"{title} cannot be written to {folder}: {error.strerror or error}. "
            "Set GRACE_CACHE to a folder that you can write to, and that has room."
        ) from None


def _unpacked_folder(archive: BinaryIO, scratch: Path, download: Download) -> Path:
    root, marker = scratch / "all", NEEDED[download.payload][0]
    archives.unpack(archive, root)
    tops = [path.parent for path in list(root.glob(marker)) or root.glob(f"*/{marker}")]
    if len(tops) != 1:
        raise ModelError(f"it must hold one folder with a {marker}, and has {len(tops)}.")
    if missing := missing_files(tops[0], download.payload):
        raise ModelError(f"it holds no {missing[0].removeprefix('**/')}.")
    return tops[0]


def fill(entry: Entry, download: Download, again: bool = False, patient: bool = True) -> None:
    """With `again` the folder is replaced, once the new one is whole. The user's files stay."""
    assert download.url
    before = download.origin

    def is_done() -> bool:
        return download.is_there and (not again or download.origin != before)

    def install(archive: BinaryIO, beside: Path) -> None:
        with scratch_beside(beside) as scratch:
            new = _unpacked_folder(archive, scratch, download)
            write_atomically({new / ORIGIN: download.describe_origin(entry.kokkos_url).encode()})
            try:
                if not is_done():
                    replace_folder(new, download.folder, _OF_THE_WEIGHTS[download.payload])
            except OSError:
                if not is_done():  # else a job that the lock did not reach was faster
                    raise

    _fetch(entry, download.title, download.url, download.folder, is_done, install, patient)


def fill_kokkos(entry: Entry, path: Path) -> None:
    assert entry.kokkos_url

    def install(archive: BinaryIO, beside: Path) -> None:
        archives.check_zip(archive)
        archive.seek(0)
        write_atomically({path: archive.read()})

    title = f"the Kokkos file of {entry.name}"
    _fetch(entry, title, entry.kokkos_url, path.parent, path.is_file, install)


_failed: set[Download] = set()  # so that a job without a network waits only once


def provide(entry: Entry, download: Download, patient: bool = True) -> Path:
    if download.is_there:
        download.warn_if_outdated()
        return download.folder
    is_taken = download.is_users and os.path.isdir(download.folder) and os.listdir(download.folder)
    if download.url and not is_taken and not os.path.islink(download.folder):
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

    had_kokkos = (download.folder / KOKKOS).is_file()
    fill(entry, download, again=True)
    if had_kokkos and entry.kokkos_url:
        provide_kokkos(entry)


def provide_kokkos(entry: Entry) -> Path:
    path = entry.saved_model.folder / KOKKOS
    if not path.is_file():
        if not entry.kokkos_url:
            raise MissingFileError(f"{entry.name} has no Kokkos file.")

        provide(entry, entry.saved_model)
        fill_kokkos(entry, path)
    return path
