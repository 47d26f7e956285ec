"""Writes the log of a fit, by default seed/N/log.txt."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from tensorpotential._support.atomic_write import append_whole
from tensorpotential._support.progress import running_command
from tensorpotential.errors import TensorPotentialError

_log = logging.getLogger(__name__)


class LogFile(logging.Handler):
    """A logging handler that keeps lines in memory until it can write them.

    The log begins before the fit's folder is known. Also, a full disk must not end the fit.
    """

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname).1s - %(message)s"))
        self._unwritten: list[str] = []
        self._path: Path | None = None
        self._has_failed = False

    def emit(self, record: logging.LogRecord) -> None:
        """Append a line, together with all earlier lines that could not be written yet."""
        self._unwritten.append(f"{self.format(record)}\n")
        had_failed, self._has_failed = self._has_failed, False
        try:
            self._write()
        except OSError as error:
            self._has_failed = True
            if not had_failed:
                _log.warning("%s cannot be written for now: %s", self._path, error.strerror)

    def _write(self) -> None:
        if self._path:
            append_whole(self._path, "".join(self._unwritten).encode(errors="backslashreplace"))
            self._unwritten.clear()

    def send_to(self, path: Path) -> None:
        """Write to this file from now on, beginning with the lines that were kept."""
        path.parent.mkdir(parents=True, exist_ok=True)
        append_whole(path, b"")  # a name that cannot be used fails at once
        self._path = path

    def pause(self) -> None:
        """Keep the lines in memory again, until `send_to` names the log of the next fit."""
        self._path = None

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Record the package's log during the block, and the user's error that ends it, if any.

        Lines of commands that run in other threads are left out.
        """
        logger = logging.getLogger("tensorpotential")
        own = running_command.get()
        self.addFilter(lambda record: running_command.get() in (own, None))
        logger.addHandler(self)
        try:
            yield
        except TensorPotentialError as error:
            self.emit(logging.makeLogRecord({"levelname": "ERROR", "msg": str(error)}))
            raise
        finally:
            logger.removeHandler(self)
            self.close()
