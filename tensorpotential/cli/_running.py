"""Runs a command: shows its log on stderr, and turns its errors into a message and an exit code."""

import contextlib
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from tensorpotential._support.atomic_write import protecting_inputs
from tensorpotential._support.progress import running_command
from tensorpotential.errors import TensorPotentialError, printable
from tensorpotential.training.interruption import handling

_log = logging.getLogger("tensorpotential")


class _ToStderr(logging.StreamHandler):
    """Writes to the current sys.stderr. A progress bar replaces that, to keep lines above it."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)

    def format(self, record: logging.LogRecord) -> str:
        if (short := getattr(record, "on_terminal", None)) and sys.stderr.isatty():
            return printable(short)  # a line that is meant to be read, and not parsed
        return printable(super().format(record))


class Stopped(Exception):
    """Raised by a command that has cleaned up after a signal, to end with this exit code."""

    def __init__(self, code: int) -> None:
        self.code = code


@contextlib.contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Show our log and all warnings on stderr, and afterwards leave logging as it was."""

    def show(message: Any, *_: Any, **__: Any) -> None:
        _log.warning("%s", message)

    handler = _ToStderr()
    handler.setFormatter(
        logging.Formatter("%(asctime)s %(levelname).1s - %(message)s", "%Y/%m/%d %H:%M:%S")
    )
    level, propagates = _log.level, _log.propagate
    _log.addHandler(handler)
    _log.setLevel(logging.INFO)
    _log.propagate = False
    # Without a handler of last resort, the log lines of other libraries are not shown.
    last_resort, logging.lastResort = logging.lastResort, logging.NullHandler()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            yield
    finally:
        _log.removeHandler(handler)
        _log.setLevel(level)
        _log.propagate, logging.lastResort = propagates, last_resort


class _SharedLog:
    """Shows the log on stderr for as long as any command runs, in any thread.

    Logging belongs to the whole process, so the first command sets it up and the last restores it.
    """

    def __init__(self) -> None:
        self._lock, self._commands, self._stack = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._commands:
                self._stack.enter_context(_logging_to_stderr())
            self._commands += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._commands -= 1
            if not self._commands:
                self._stack.close()


_shared_log = _SharedLog()


def run(action: Callable[[], None]) -> int:
    """Run a command, in any thread, and return its exit code.

    A user's mistake gives a message of one line. Any other exception is a bug of ours, and keeps
    its traceback.
    """
    token = running_command.set(object())
    try:
        # SIGTERM acts like Ctrl-C, so that temporary files are removed.
        with (
            _shared_log,
            handling(signal.default_int_handler, [signal.SIGTERM]),
            protecting_inputs(),
        ):
            action()
            sys.stdout.flush()
        return 0
    except Stopped as stopped:
        return stopped.code
    except BrokenPipeError:  # as after `| head`; Python must not flush into the pipe at its exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except TensorPotentialError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError:
        return _fail("out of memory.")
    except KeyboardInterrupt:
        return _fail("interrupted.", 130)
    finally:
        running_command.reset(token)


def _fail(message: str, code: int = 1) -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    return code
