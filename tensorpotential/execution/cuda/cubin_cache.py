"""Compiles kernels on all cores, and keeps the results in the user's cache.

A kernel is filed under the hash of its source, its architecture and the compiler's version. The
source holds no weights, so models of one shape share their kernels.
"""

import contextlib
import hashlib
import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from tensorpotential._support.atomic_write import write_atomically
from tensorpotential._support.locks import alone_among_jobs
from tensorpotential._support.progress import tracked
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

    lock_file = folder / f"{_hash(''.join(x.name for x in paths.values()))}.lock"
    with alone_among_jobs(lock_file, "compiles the same kernels"):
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
