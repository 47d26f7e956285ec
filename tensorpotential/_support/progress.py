"""Shows the progress of long work: as a bar on a terminal, and otherwise as an occasional log line.

Short work shows nothing. Progress is shown only if the logger `tensorpotential` is at the level
INFO, as it is in our commands. So a script that calls the library stays quiet.
"""

import contextlib
import contextvars
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tensorpotential.errors import printable

T = TypeVar("T")
# Reports progress. It takes the fraction that is done (None if it is unknown), and a remark.
Show = Callable[[float | None, str], None]

_SECONDS_TO_A_BAR = 1.0
_SECONDS_TO_A_LINE = 4.0
_SECONDS_BETWEEN_LINES = 60.0
_SECONDS_BETWEEN_FRAMES = 0.2

# Tells apart the log lines of commands that run in several threads of one process.
running_command: contextvars.ContextVar[object] = contextvars.ContextVar("command", default=None)

_log = logging.getLogger(__name__)


def is_shown() -> bool:
    """Whether progress is shown at all, which depends on the level of the logger."""
    return _log.isEnabledFor(logging.INFO)


def duration(seconds: float) -> str:
    """Format a time as h:mm:ss."""
    minutes, seconds = divmod(round(max(seconds, 0)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


class _Terminal:
    """The progress bars of all running work.

    They are drawn only when `draw` is called. A background thread would be unsafe in a process that
    forks.
    """

    def __init__(self) -> None:
        self._display: Any = None
        self._tasks: dict[object, int] = {}
        self._lock = threading.Lock()

    def draw(self, work: object, title: str, share: float | None, text: str) -> None:
        with self._lock:
            self._display = display = self._display or self._started()
            if work not in self._tasks:
                self._tasks[work] = display.add_task(title, total=None, text="")
            amount = {} if share is None else {"total": 1, "completed": share}
            display.update(self._tasks[work], text=text, refresh=True, **amount)

    def erase(self, work: object) -> None:
        with self._lock:
            if work in self._tasks:
                self._display.remove_task(self._tasks.pop(work))
                if not self._tasks:
                    self._display.stop()
                    self._display = None

    @staticmethod
    def _started() -> Any:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TaskProgressColumn(),
            TextColumn("{task.fields[text]}", markup=False),
            console=Console(stderr=True, soft_wrap=True, highlight=False),
            transient=True,
            auto_refresh=False,
            redirect_stdout=sys.stdout.isatty(),  # otherwise a piped result would go to stderr
        )
        display.start()
        return display


_terminal = _Terminal()


@contextlib.contextmanager
def progress(title: str, bar: bool = True) -> Iterator[Show]:
    """Show the progress of work that can report it, by calling the function that this yields.

    That function is cheap, so the work may call it as often as it likes. With `bar=False`, log
    lines are written even on a terminal.
    """
    bar, start, work = bar and sys.stderr.isatty(), time.monotonic(), object()
    due = start + (_SECONDS_TO_A_BAR if bar else _SECONDS_TO_A_LINE)

    def show(share: float | None, remark: str) -> None:
        nonlocal due
        if (now := time.monotonic()) < due or not is_shown():
            return
        due = now + (_SECONDS_BETWEEN_FRAMES if bar else _SECONDS_BETWEEN_LINES)
        remark = remark or f"{duration(now - start)} so far"
        if bar:
            _terminal.draw(work, printable(title), share, printable(remark))
        else:
            _log.info("%s: %s%s", title, "" if share is None else f"{share:.0%}, ", remark)

    try:
        yield show
    finally:
        _terminal.erase(work)


@contextlib.contextmanager
def working(title: str) -> Iterator[None]:
    """Show the elapsed time of work that cannot report its progress, such as compiling.

    This starts a thread, so do not fork within the block.
    """
    if not is_shown():
        yield
        return
    with progress(title) as show:
        done = threading.Event()

        def keep_showing() -> None:
            while not done.wait(_SECONDS_BETWEEN_FRAMES):
                show(None, "")

        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=[keep_showing], daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


class TimeLeft:
    """Estimates the remaining time, when called with the fraction of the work that is done.

    The speed is measured from the first call on, so that compiling at the start does not distort
    it.
    """

    def __init__(self) -> None:
        self._first: tuple[float, float] | None = None

    def __call__(self, share: float) -> str:
        now = time.monotonic()
        began, before = self._first = self._first or (now, share)
        if share <= before:
            return duration(0) if share >= 1 else "-:--:--"
        return duration((1 - share) * (now - began) / (share - before))


def tracked(items: Iterable[T], total: int, title: str) -> Iterator[T]:
    """Yield the items, of which there are `total`, and show the progress of the loop over them."""
    start = time.monotonic()
    with progress(title) as show:
        for done, item in enumerate(items, 1):
            yield item
            left = (time.monotonic() - start) * (total / done - 1)
            show(done / total, f"{duration(left)} left")
