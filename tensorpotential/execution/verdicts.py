"""Remembers in the user's cache whether a GPU has agreed with the CPU for a model.

A verdict is a complaint, which is empty if the check was passed.
"""

import contextlib
import hashlib

import tensorpotential
from tensorpotential._support.atomic_write import write_atomically
from tensorpotential.foundation.cache import cache_folder


def key_of(runtime_content: bytes, *circumstances: object) -> str:
    """Name a check by its model, this release, and such circumstances as the card and driver."""
    digest = hashlib.sha256(runtime_content)
    digest.update(repr((tensorpotential.__version__, *circumstances)).encode())
    return f"gpu-{digest.hexdigest()}"


def recall(key: str) -> str | None:
    """Return the verdict, or None if there is none."""
    try:
        text = (cache_folder() / ".verdicts" / key).read_text("utf-8", "replace")
    except OSError:
        return None
    outcome, _, complaint = text.partition("\n")
    return complaint if outcome == ("failed" if complaint else "passed") else None


def remember(key: str, complaint: str) -> None:
    """Store a verdict. A read-only cache costs only time."""
    if recall(key) != complaint:
        text = f"{'failed' if complaint else 'passed'}\n{complaint}"
        with contextlib.suppress(OSError):
            write_atomically({cache_folder() / ".verdicts" / key: text.encode()})
