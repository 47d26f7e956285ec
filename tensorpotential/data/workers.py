"""Running a function on a stream of arguments in several processes, in bounded memory."""

import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from tensorpotential.backends.machine import usable_cpus
from tensorpotential.errors import DataError

_MOST_WORKERS = 8  # one reader cannot feed more


def worker_count() -> int:
    return min(usable_cpus(), _MOST_WORKERS)


class Workers:
    """They are forked at once, while this process is small and has no threads. A count of one
    means this process itself."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._pool = None
        if count > 1:
            context = multiprocessing.get_context("fork")
            self._pool = ProcessPoolExecutor(count, context, _serve, (os.getpid(),))
            self._pool.submit(int).result()

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def map(
        self, function: Callable[..., Any], jobs: Iterable[tuple[Any, tuple[Any, ...]]]
    ) -> Iterator[tuple[Any, Any]]:
        """A job is a tag and the arguments. Gives the tags with the results, in order."""
        if self._pool is None:
            yield from ((tag, function(*arguments)) for tag, arguments in jobs)
            return
        pending: deque[tuple[Any, Future]] = deque()
        try:
            for tag, arguments in jobs:
                pending.append((tag, self._pool.submit(function, *arguments)))
                while pending and (len(pending) > self._count + 1 or pending[0][1].done()):
                    done, future = pending.popleft()
                    yield done, future.result()
            yield from ((tag, future.result()) for tag, future in pending)
        except BrokenProcessPool:
            raise DataError(
                "a worker process was killed, perhaps for lack of memory. Run the same command "
                "to go on; OMP_NUM_THREADS limits the number of workers."
            ) from None


def _serve(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=end_with_parent, daemon=True).start()
