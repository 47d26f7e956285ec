"""Handles Ctrl-C and SIGTERM, so that a fit can write a checkpoint before it stops."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    """Raised when a signal has stopped a fit."""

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
    """Within this block a signal raises `Interrupted` at once: there is nothing to save."""

    def stop(number: int, frame: Any) -> None:
        raise Interrupted(number)

    return handling(stop)


@dataclass
class Signals:
    """Remembers a signal until the fit has reached a point at which it can stop."""

    received: int = 0

    def deferred(self) -> AbstractContextManager[None]:
        """Within this block a signal is only noted.

        A second Ctrl-C acts at once. A second SIGTERM does not, since a queue may send it twice.
        """

        def note(number: int, frame: Any) -> None:
            if self.received and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.received = number

        return handling(note)
