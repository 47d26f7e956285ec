"""Lets a fit reach a point at which it can be saved before a signal ends it."""

import contextlib
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(Exception):
    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


@dataclass
class Signals:
    received: int = 0

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """A second Ctrl-C acts at once. A queue may well send SIGTERM twice."""

        def note(number: int, frame: Any) -> None:
            if self.received and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.received = number

        before = [signal.signal(number, note) for number in SIGNALS]
        try:
            yield
        finally:
            for number, handler in zip(SIGNALS, before, strict=True):
                signal.signal(number, handler)
