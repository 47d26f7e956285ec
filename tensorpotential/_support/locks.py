"""A lock for objects that may be inherited by a forked process."""

import os
import threading
import weakref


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
