"""Runs a function on a stream of arguments in several processes, in bounded memory."""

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

from tensorpotential.errors import DataError


class Workers:
    """A pool of `count` processes. With a count of one, the work is done in this process.

    The workers are forked at once, while this process is still small and has no threads.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._pool = None
        if count > 1:
            context = multiprocessing.get_context("fork")
            self._pool = ProcessPoolExecutor(count, context, _start_worker, (os.getpid(),))
            self._pool.submit(int).result()  # forks the workers now

    def close(self) -> None:
        """End the workers, and drop the jobs that have not begun."""
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def map(
        self, function: Callable[..., Any], jobs: Iterable[tuple[Any, tuple[Any, ...]]]
    ) -> Iterator[tuple[Any, Any]]:
        """Call `function` for each job, which is a tag and the arguments, and yield (tag, result).

        The results come in order. Unlike `Executor.map`, this takes only a few jobs ahead, so a
        large file is never in the memory as a whole.
        """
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


def _start_worker(parent: int) -> None:
    """Make a worker leave signals to its parent, and end if the parent is killed."""

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=end_with_parent, daemon=True).start()
