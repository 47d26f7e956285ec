"""Lets a fit reach a point at which it can be saved before a signal ends it."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


@contextlib.contextmanager
def handling(
    handler: Callable[[int, Any], Any], numbers: Sequence[int] = SIGNALS
) -> Iterator[None]:
    """Let `handler` take these signals during the block.

    Python gives signals only to the main thread, so in another they stay with the calling program.
    So do those that it handles in C, since such a handler could not be put back.
    """
    with contextlib.ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is not None:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def interruptible() -> AbstractContextManager[None]:
    """For where there is nothing to save."""

    def stop(number: int, frame: Any) -> None:
        raise Interrupted(number)

    return handling(stop)


@dataclass
class Signals:
    received: int = 0

    def deferred(self) -> AbstractContextManager[None]:
        """A second Ctrl-C acts at once. A queue may well send SIGTERM twice."""

        def note(number: int, frame: Any) -> None:
            if self.received and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.received = number

        return handling(note)
