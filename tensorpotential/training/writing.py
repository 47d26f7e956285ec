"""Changing a file so that nothing of it is lost."""

import contextlib
import itertools
import os
from pathlib import Path

from tensorpotential.atomic_write import blaming


def append_whole(path: Path, content: bytes) -> None:
    """On a full disk the file stays as it was, and does not end within a line."""
    with blaming(path), path.open("ab", buffering=0) as file:
        end = os.fstat(file.fileno()).st_size
        try:
            while content:
                content = content[file.write(content) :]
        except OSError:
            with contextlib.suppress(OSError):  # it may be a pipe
                file.truncate(end)
            raise


def backup_path(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.{k}.bak") for k in itertools.count(1))
    return next(name for name in names if not name.exists())
