"""Puts downloads into the cache. A folder gets its name only when it is whole, and of several jobs
that want it, one fetches it."""

import contextlib
import hashlib
import logging
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import filelock

from tensorpotential import progress
from tensorpotential.atomic_write import replace_folder, scratch_beside, write_atomically
from tensorpotential.errors import ModelError
from tensorpotential.foundation import archives, transfer
from tensorpotential.foundation.cache import (
    KOKKOS,
    NEEDED,
    ORIGIN,
    UQ_ARTIFACTS,
    Download,
    missing_files,
)
from tensorpotential.foundation.registry import Entry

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
