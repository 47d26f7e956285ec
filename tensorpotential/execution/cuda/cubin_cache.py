"""Compiles kernels on all cores, and keeps the results in the user's cache.

A kernel is filed under the hash of its source, its architecture and the compiler's version. The
source holds no weights, so models of one shape share their kernels.
"""

import contextlib
import hashlib
import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import filelock

from tensorpotential._support.atomic_write import write_atomically
from tensorpotential._support.progress import tracked, working
from tensorpotential.execution.cuda.nvrtc import Compiler
from tensorpotential.execution.native.machine import usable_cpus
from tensorpotential.foundation.cache import cache_folder

_DIGEST_BYTES = 32  # a file begins with the SHA-256 of the rest, so damage costs only time

_log = logging.getLogger(__name__)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _read(paths: dict[str, Path]) -> dict[str, bytes]:
    """Read those of the cubins that exist and are whole."""
    found = {}
    for source, path in paths.items():
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            digest, cubin = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
            if hashlib.sha256(cubin).digest() == digest:
                found[source] = cubin
    return found


@contextlib.contextmanager
def _alone(path: Path) -> Iterator[None]:
    """Wait while another job compiles the same kernels.

    The lock only saves work, since each file is written atomically. So a cache that is read-only,
    or on a file system without locks, does no harm.
    """
    lock = filelock.FileLock(path)
    with contextlib.suppress(OSError, NotImplementedError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with working("Waiting for another job that compiles the same kernels"):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


def compile_all(sources: Iterable[str], architecture: int, compiler: Compiler) -> dict[str, bytes]:
    """Return the cubin for each source."""
    folder = cache_folder() / ".kernels" / "nvrtc-{}.{}".format(*compiler.version)
    paths = {x: folder / f"{_hash(x)}.sm_{architecture}" for x in sorted(set(sources))}
    cubins = _read(paths)
    if len(cubins) == len(paths):
        return cubins

    def compile_one(source: str) -> None:
        cubins[source] = cubin = compiler.compile(source, architecture)
        with contextlib.suppress(OSError):
            write_atomically({paths[source]: hashlib.sha256(cubin).digest() + cubin})

    with _alone(folder / f"{_hash(''.join(x.name for x in paths.values()))}.lock"):
        cubins |= _read({x: path for x, path in paths.items() if x not in cubins})
        missing = sorted(paths.keys() - cubins.keys(), key=len, reverse=True)  # the slowest first
        if missing:
            title = f"Compiling {len(missing)} CUDA kernels for sm_{architecture}"
            _log.warning("%s. They are kept in %s", title, folder)
            pool = ThreadPoolExecutor(usable_cpus())
            try:
                jobs = [pool.submit(compile_one, source) for source in missing]
                for job in tracked(as_completed(jobs), len(jobs), title):
                    job.result()
            finally:
                pool.shutdown(cancel_futures=True)
    return cubins
