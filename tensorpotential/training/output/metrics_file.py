"""Reads and writes the metrics files of a fit, such as test_metrics.yaml.

Each line is "- " and one row in JSON. So the file is a YAML list, and can be appended to.
"""

import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from tensorpotential._support.atomic_write import append_whole, backup_path, write_atomically
from tensorpotential.training.metrics import Row

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MetricsFile:
    """The errors on one set, with one row for each epoch."""

    path: Path

    def append(self, row: Row) -> None:
        """Add a row at the end."""
        append_whole(self.path, _line(row))

    def rows(self) -> list[Row]:
        """All rows. Lines that cannot be read are skipped."""
        return [row for row in map(_row, self._lines()) if row is not None]

    def rewind(self, epoch: float) -> None:
        """Drop the last rows if they are later than `epoch`, since a restart repeats those epochs.

        If the file has lines that cannot be read, a backup keeps them.
        """
        if not (lines := self._lines()):
            return
        if not lines[-1].endswith(b"\n") and _row(lines[-1]) is None:  # cut short by a kill
            lines.pop()
        rows = [row for row in map(_row, lines) if row is not None]
        copy = {backup_path(self.path): self.path.read_bytes()} if len(rows) < len(lines) else {}
        while rows and rows[-1].get("epoch", 0) > epoch:
            rows.pop()
        write_atomically({**copy, self.path: b"".join(map(_line, rows))})
        for kept in copy:
            _log.warning("Dropped the unreadable lines of %s. They are kept in %s", self.path, kept)

    def _lines(self) -> list[bytes]:
        content = self.path.read_bytes() if self.path.exists() else b""
        return [line for line in content.splitlines(keepends=True) if line.strip()]


def _row(line: bytes) -> Row | None:
    """The row in a line, or None if the line cannot be read."""
    try:
        row = json.loads(line.decode("utf-8-sig").removeprefix("- "))
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) and isinstance(row.get("epoch", 0), int | float) else None


def _line(row: Row) -> bytes:
    return f"- {json_and_yaml(row)}\n".encode()


def json_and_yaml(value: object) -> str:
    """Write a value as JSON that a YAML 1.1 reader understands in the same way.

    `json.dumps` differs in two ways. It writes 1e-05, which is text in YAML. And it writes a
    character beyond U+FFFF as two escapes, which YAML does not join.
    """
    if isinstance(value, dict):
        pairs = (f"{json_and_yaml(key)}: {json_and_yaml(x)}" for key, x in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, str):
        return '"' + re.sub(r"[\0-\uffff]+", lambda run: json.dumps(run[0])[1:-1], value) + '"'
    text = json.dumps(value)
    return text.replace("e", ".0e") if isinstance(value, float) and "." not in text else text
