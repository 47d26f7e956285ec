"""Lets a fit reach a point at which it can be saved before a signal ends it."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


@contextlib.contextmanager
def _handling(handler: Callable[[int, Any], None]) -> Iterator[None]:
    before = [signal.signal(number, handler) for number in SIGNALS]
    try:
        yield
    finally:
        for number, former in zip(SIGNALS, before, strict=True):
            signal.signal(number, former)


def interruptible() -> AbstractContextManager[None]:
    """For where there is nothing to save."""

    def stop(number: int, frame: Any) -> None:
        raise Interrupted(number)

    return _handling(stop)


@dataclass
class Signals:
    received: int = 0

    def deferred(self) -> AbstractContextManager[None]:
        """A second Ctrl-C acts at once. A queue may well send SIGTERM twice."""

        def note(number: int, frame: Any) -> None:
            if self.received and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.received = number

        return _handling(note)
