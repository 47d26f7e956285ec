"""Records what grace_preprocess has done so far, so that it can resume and share the work.

After each shard, a note about it is written, and after each input a note of how many shards it
gives. A note holds a hash of the input's content and of the options, and counts only while that
hash is the same. So nothing has to be deleted first, and tasks that share a folder need no lock.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorpotential import __version__
from tensorpotential._support.atomic_write import destination, note_inputs, replacing
from tensorpotential._support.hashing import sha256_of
from tensorpotential._support.progress import working
from tensorpotential.data.reading import format_of
from tensorpotential.data.shards import format as layout
from tensorpotential.data.shards.making import Recipe
from tensorpotential.data.shards.reading import file_checksum


class Ledger:
    """The shards and notes in one output folder.

    In its methods, `source` is the position of an input, and `part` that of a shard within the
    input.
    """

    def __init__(self, output: Path, inputs: Sequence[Path], recipe: Recipe, task: int) -> None:
        self.inputs = inputs
        note_inputs(inputs)
        self.result, self.work = output / layout.RESULT_FOLDER, output / layout.WORK_FOLDER
        self._recipe = json.dumps([__version__, dataclasses.asdict(recipe)], sort_keys=True)
        self._hashes: dict[int, str] = {}  # by the position of the input
        self._intact: set[tuple[str, int]] = set()  # shards with a verified checksum
        self._prefix = f".task{task}-"

    def prepare(self) -> None:
        """Create the folders, and remove the temporary files that this task has left."""
        for folder in (self.result, self.work):
            folder.mkdir(parents=True, exist_ok=True)
        for leftover in self.work.glob(f"{self._prefix}*"):  # from a killed run of this task
            leftover.unlink(missing_ok=True)

    def write(self, path: Path, content: bytes) -> None:
        """Write a file atomically, unless it already has this content.

        The temporary file lies in the work folder, so a kill leaves nothing among the shards.
        """
        temporary = self.work / f"{self._prefix}{os.getpid()}"
        if not _holds(path, content):
            # A link may lead to another file system. Then the temporary file must lie there.
            with replacing(path, None if path.is_symlink() else temporary) as new:
                new.write_bytes(content)

    def content_hash(self, source: int) -> str:
        """Return the SHA-256 of an input."""
        if source not in self._hashes:
            with working(f"Checking {self.inputs[source]}"):
                self._hashes[source] = sha256_of(*files_of(self.inputs[source]))
        return self._hashes[source]

    def _key(self, source: int) -> str:
        return hashlib.sha256((self.content_hash(source) + self._recipe).encode()).hexdigest()

    def _write_note(self, name: str, source: int, content: dict[str, Any]) -> None:
        document = layout.sealed({**content, "key": self._key(source)})
        self.write(self.work / f"{name}.json", layout.encode_json(document))

    def _read_note(self, name: str, source: int) -> dict[str, Any] | None:
        """Return a note, or None if it is missing, damaged, or about other data or options."""
        document = read_sealed(self.work / f"{name}.json")
        return document if document and document.get("key") == self._key(source) else None

    def is_outdated(self, source: int) -> bool:
        """Whether this input has shards that were made from other data or with other options."""
        name = _name(source, 0)
        return (self.work / f"{name}.json").exists() and not self._read_note(name, source)

    def add_shard(self, source: int, part: int, content: bytes, facts: dict[str, Any]) -> None:
        """Write a shard, and then the note with its facts."""
        name = _name(source, part)
        path = self.result / f"{name}.bin"
        if not _holds(path, content):
            self.mark_incomplete()
            self.write(path, content)
        self._write_note(
            name, source, {"shard": {"file": f"{name}.bin", "source": source, **facts}}
        )
        self._intact.add((name, facts["crc32"]))

    def mark_incomplete(self) -> None:
        """Remove the manifest and the statistics, so that no fit reads the folder meanwhile."""
        for name in (layout.MANIFEST, layout.STATS):
            destination(self.result / name).unlink(missing_ok=True)

    def shard(self, source: int, part: int) -> dict[str, Any] | None:
        """Return the facts about a shard, or None unless it exists and is intact."""
        name = _name(source, part)
        note, path = self._read_note(name, source), self.result / f"{name}.bin"
        if not note or not path.is_file():
            return None
        facts = note["shard"]
        if (name, facts["crc32"]) not in self._intact and file_checksum(path) != facts["crc32"]:
            return None
        self._intact.add((name, facts["crc32"]))
        return facts

    def set_part_count(self, source: int, count: int) -> None:
        """Note how many shards an input gives."""
        self._write_note(f"input_{source:05}", source, {"parts": count})

    def part_count(self, source: int) -> int | None:
        """Return how many shards an input gives, or None if that is not yet known."""
        note = self._read_note(f"input_{source:05}", source)
        return note["parts"] if note else None

    def all_shards(self) -> list[dict[str, Any]] | None:
        """Return the facts about all shards, or None while any is missing."""
        sources = range(len(self.inputs))
        if not all((self.work / f"input_{source:05}.json").exists() for source in sources):
            return None  # this quick test saves most tasks from reading all inputs
        shards = []
        for source in sources:
            if (count := self.part_count(source)) is None:
                return None
            for part in range(count):
                if (facts := self.shard(source, part)) is None:
                    return None
                shards.append(facts)
        return shards


def files_of(source: Path) -> list[Path]:
    """Return all files that are read for one input."""
    if source.is_dir():
        return sorted(path for path in source.rglob("*") if path.is_file())
    if format_of(source) == "cp2k":  # its trajectory lies beside it
        beside = (x for pattern in ("*-1.xyz", "*-1.cell") for x in source.parent.glob(pattern))
        return [source, *sorted(beside)]
    return [source]


def _holds(path: Path, content: bytes) -> bool:
    """Whether the file exists and has this content."""
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


def _name(source: int, part: int) -> str:
    return f"shard_{source:05}-{part:05}"


def read_sealed(path: Path) -> dict[str, Any] | None:
    """Return the content of a JSON file with a checksum, or None if it is missing or damaged."""
    try:
        document = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) and layout.sealed(document) == document else None
