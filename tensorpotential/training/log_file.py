"""The log of a fit, which begins before it is known where it goes."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from tensorpotential.errors import TensorPotentialError


class LogFile(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname).1s - %(message)s"))
        self._waiting: list[str] = []
        self._path: Path | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self._waiting.append(f"{self.format(record)}\n")
        if self._path:
            with self._path.open("a", encoding="utf-8", errors="replace") as file:
                file.writelines(self._waiting)
            self._waiting.clear()

    def send_to(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        logger = logging.getLogger("tensorpotential")
        logger.addHandler(self)
        try:
            yield
        except TensorPotentialError as error:
            self.emit(logging.makeLogRecord({"levelname": "ERROR", "msg": str(error)}))
            raise
        finally:
            logger.removeHandler(self)
