"""Shows how far long work has come: as a bar on a terminal, and otherwise as a rare line."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
Show = Callable[[float, float, str], None]  # the share that is done, the seconds left, a remark

_QUIET_SECONDS = 60
_BRIEF_SECONDS = 1

_log = logging.getLogger(__name__)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(max(seconds, 0)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


@contextlib.contextmanager
def progress(title: str, bar: bool = True) -> Iterator[Show]:
    if not (bar and sys.stderr.isatty()):
        last = time.monotonic()

        def log(share: float, left: float, remark: str) -> None:
            nonlocal last
            if time.monotonic() - last > _QUIET_SECONDS:
                last = time.monotonic()
                _log.info("%s: %.0f%%, %s left %s", title, 100 * share, duration(left), remark)

        yield log
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    console = Console(stderr=True, soft_wrap=True, highlight=False)
    with Progress(*columns, console=console, transient=True, refresh_per_second=2) as display:
        task = display.add_task("", total=1)
        yield lambda share, left, remark: display.update(
            task, completed=share, description=f"{duration(left)} left  {remark}"
        )


class TimeLeft:
    """From the pace since the first call, which compilation does not distort."""

    def __init__(self) -> None:
        self._first: tuple[float, float] | None = None

    def __call__(self, share: float) -> float:
        now = time.monotonic()
        began, before = self._first = self._first or (now, share)
        return (1 - share) * (now - began) / (share - before) if share > before else 0.0


def tracked(items: Iterable[T], total: int, title: str) -> Iterator[T]:
    start, show = time.monotonic(), None
    with contextlib.ExitStack() as stack:
        for done, item in enumerate(items, 1):
            yield item
            if done % 64 == 0 and (spent := time.monotonic() - start) > _BRIEF_SECONDS:
                show = show or stack.enter_context(progress(title))
                show(done / total, spent * (total / done - 1), "")
