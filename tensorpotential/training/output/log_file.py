"""The log of a fit, which begins before it is known where it goes."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from tensorpotential._support.atomic_write import append_whole
from tensorpotential._support.progress import running_command
from tensorpotential.errors import TensorPotentialError

_log = logging.getLogger(__name__)


class LogFile(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname).1s - %(message)s"))
        self._waiting: list[str] = []
        self._path: Path | None = None
        self._is_behind = False

    def emit(self, record: logging.LogRecord) -> None:
        """A fit outlives a disk that is full for a while: the lines wait."""
        self._waiting.append(f"{self.format(record)}\n")
        was_behind, self._is_behind = self._is_behind, False
        try:
            self._write()
        except OSError as error:
            self._is_behind = True
            if not was_behind:
                _log.warning("%s cannot be written for now: %s", self._path, error.strerror)

    def _write(self) -> None:
        if self._path:
            append_whole(self._path, "".join(self._waiting).encode(errors="backslashreplace"))
            self._waiting.clear()

    def send_to(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        append_whole(path, b"")  # a name that cannot be used fails at once
        self._path = path

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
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
