"""Locks: for objects that a forked process may inherit, and for jobs that share a cache."""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

import filelock

from tensorpotential._support.progress import working


@contextlib.contextmanager
def alone_among_jobs(path: Path, work: str) -> Iterator[None]:
    """Wait while another job holds the lock file `path`. `work` says what that job does.

    Use it only to save work, and write each file atomically. A cache that is read-only, or on a
    file system without locks, then does no harm.
    """
    lock = filelock.FileLock(path)
    with contextlib.suppress(OSError, NotImplementedError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with working(f"Waiting for another job that {work}"):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


class ForkSafeLock:
    """A re-entrant lock that is unlocked in a forked child process.

    An ordinary lock could stay locked there for ever, because the thread that held it does not
    exist in the child. A copy or a pickle of this lock is a new lock.
    """

    def __init__(self) -> None:
        self.reset()
        _LOCKS.add(self)

    def reset(self) -> None:
        """Replace the lock by an unlocked one."""
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ForkSafeLock, ()


_LOCKS: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _reset_all() -> None:
    for lock in _LOCKS:
        lock.reset()


os.register_at_fork(after_in_child=_reset_all)
