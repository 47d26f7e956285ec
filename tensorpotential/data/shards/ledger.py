"""What has been done so far in an output folder of grace_preprocess.

Each shard has a receipt, which is written after it, and each input a note of how many shards it
makes. Both name the input's content and the recipe, and count only while those are the same. So
nothing needs to be deleted first, and tasks that share the folder need no lock.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorpotential import __version__
from tensorpotential._support.atomic_write import (
    destination,
    naming_file_in_errors,
    note_inputs,
    put_in_place,
    write_atomically,
)
from tensorpotential._support.progress import working
from tensorpotential.data.reading import format_of
from tensorpotential.data.shards import format as layout
from tensorpotential.data.shards.making import Recipe
from tensorpotential.data.shards.reading import file_checksum


class Ledger:
    def __init__(self, output: Path, inputs: Sequence[Path], recipe: Recipe, task: int) -> None:
        self.inputs = inputs
        note_inputs(inputs)
        self.result, self.work = output / layout.RESULT_FOLDER, output / layout.WORK_FOLDER
        self._recipe = json.dumps([__version__, dataclasses.asdict(recipe)], sort_keys=True)
        self._hashes: dict[int, str] = {}
        self._intact: set[tuple[str, int]] = set()
        self._prefix = f".task{task}-"

    def prepare(self) -> None:
        for folder in (self.result, self.work):
            folder.mkdir(parents=True, exist_ok=True)
        for leftover in self.work.glob(f"{self._prefix}*"):  # of a run of this task that was killed
            leftover.unlink(missing_ok=True)

    def write(self, path: Path, content: bytes) -> None:
        """Atomically, and without leaving anything in the result if we are killed."""
        if _holds(path, content):
            return
        if path.is_symlink():  # perhaps to another file system
            return write_atomically({path: content})
        temporary = self.work / f"{self._prefix}{os.getpid()}"
        try:
            with naming_file_in_errors(path):
                temporary.write_bytes(content)
            put_in_place(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)

    def content_hash(self, source: int) -> str:
        if source not in self._hashes:
            digest = hashlib.sha256()
            for path in files_of(self.inputs[source]):
                with path.open("rb") as file, working(f"Checking {path}"):
                    while block := file.read(1 << 20):
                        digest.update(block)
            self._hashes[source] = digest.hexdigest()
        return self._hashes[source]

    def _key(self, source: int) -> str:
        return hashlib.sha256((self.content_hash(source) + self._recipe).encode()).hexdigest()

    def _note(self, name: str, source: int, content: dict[str, Any]) -> None:
        document = layout.sealed({**content, "key": self._key(source)})
        self.write(self.work / f"{name}.json", layout.encode_json(document))

    def _recall(self, name: str, source: int) -> dict[str, Any] | None:
        document = read_sealed(self.work / f"{name}.json")
        return document if document and document.get("key") == self._key(source) else None

    def is_outdated(self, source: int) -> bool:
        name = _name(source, 0)
        return (self.work / f"{name}.json").exists() and not self._recall(name, source)

    def add_shard(self, source: int, part: int, content: bytes, facts: dict[str, Any]) -> None:
        name = _name(source, part)
        path = self.result / f"{name}.bin"
        if not _holds(path, content):
            self.withdraw()
            self.write(path, content)
        self._note(name, source, {"shard": {"file": f"{name}.bin", "source": source, **facts}})
        self._intact.add((name, facts["crc32"]))

    def withdraw(self) -> None:
        """The result is no longer complete."""
        for name in (layout.MANIFEST, layout.STATS):
            destination(self.result / name).unlink(missing_ok=True)

    def shard(self, source: int, part: int) -> dict[str, Any] | None:
        """Its facts, if it is there and intact."""
        name = _name(source, part)
        receipt, path = self._recall(name, source), self.result / f"{name}.bin"
        if not receipt or not path.is_file():
            return None
        facts = receipt["shard"]
        if (name, facts["crc32"]) not in self._intact and file_checksum(path) != facts["crc32"]:
            return None
        self._intact.add((name, facts["crc32"]))
        return facts

    def set_part_count(self, source: int, count: int) -> None:
        self._note(f"input_{source:05}", source, {"parts": count})

    def part_count(self, source: int) -> int | None:
        note = self._recall(f"input_{source:05}", source)
        return note["parts"] if note else None

    def all_shards(self) -> list[dict[str, Any]] | None:
        """None while any is missing."""
        sources = range(len(self.inputs))
        if not all((self.work / f"input_{source:05}.json").exists() for source in sources):
            return None  # which spares most tasks the reading of all inputs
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
    """The files whose content makes an input."""
    if source.is_dir():
        return sorted(path for path in source.rglob("*") if path.is_file())
    if format_of(source) == "cp2k":  # its trajectory lies beside it
        beside = (x for pattern in ("*-1.xyz", "*-1.cell") for x in source.parent.glob(pattern))
        return [source, *sorted(beside)]
    return [source]


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


def _name(source: int, part: int) -> str:
    return f"shard_{source:05}-{part:05}"


def read_sealed(path: Path) -> dict[str, Any] | None:
    try:
        document = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) and layout.sealed(document) == document else None
