"""What all commands share: their log, and how they end."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any

from tensorpotential.errors import TensorPotentialError, printable

_log = logging.getLogger("tensorpotential")


class _ToStderr(logging.StreamHandler):
    """Follows sys.stderr, which a progress bar replaces so that lines appear above it."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class Stopped(Exception):
    """A command that was told to stop has tidied up, and ends with this code."""

    def __init__(self, code: int) -> None:
        self.code = code


def run(action: Callable[[], None]) -> int:
    """The exit code. A user's mistake gives one line, and a traceback means a bug of ours."""

    def show(message: Any, *_: Any, **__: Any) -> None:
        _log.warning("%s", message)

    handler = _ToStderr()
    handler.setFormatter(
        logging.Formatter("%(asctime)s %(levelname).1s - %(message)s", "%Y/%m/%d %H:%M:%S")
    )
    level = _log.level
    _log.addHandler(handler)
    _log.setLevel(logging.INFO)
    _log.propagate = False
    last_resort, logging.lastResort = logging.lastResort, logging.NullHandler()  # of libraries
    on_term = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            action()
            sys.stdout.flush()
        return 0
    except Stopped as stopped:
        return stopped.code
    except BrokenPipeError:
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
        signal.signal(signal.SIGTERM, on_term)
        _log.removeHandler(handler)
        _log.setLevel(level)
        _log.propagate = True
        logging.lastResort = last_resort


def _fail(message: str, code: int = 1) -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    return code
