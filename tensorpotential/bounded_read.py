"""Reading a whole file that may be huge, or a pipe or a device that never ends."""

import os
from pathlib import Path

from tensorpotential.errors import ModelError

_PIECE = 1 << 20


def read_bounded(path: Path, limit: int, kind: str) -> bytes:
    """`kind` names the format for the error, which leaves it to the caller to name the file."""
    # Without the flag, opening a pipe that nothing writes to would wait for ever.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        os.set_blocking(file.fileno(), True)
        size = os.fstat(file.fileno()).st_size
        if size <= limit:
            pieces = [file.read(size)]
            while size <= limit and (piece := file.read(_PIECE)):
                pieces.append(piece)
                size += len(piece)
    if size > limit:
        raise ModelError(f"it is larger than {limit >> 20:,} MiB, the limit for {kind}.")
    return b"".join(pieces)
