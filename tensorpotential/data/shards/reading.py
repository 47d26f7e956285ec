"""Reads the structures in a folder of shards, in any order."""

import bisect
import itertools
import json
import operator
import os
import weakref
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from tensorpotential._support.limits import MAX_MANIFEST_BYTES, MAX_RECORD_BYTES
from tensorpotential._support.progress import tracked
from tensorpotential.data.frame import Frame
from tensorpotential.data.shards import format as layout
from tensorpotential.errors import DataError

_NEEDED = ("batch_size", "total_num_of_batches")  # the statistics that a fit needs
_OPEN_FILES = 64  # shards that are kept open; the others are opened for each record
_VERIFIED_BYTES = 2 << 30  # checked on opening; later damage is found when a record is read


def is_shard_folder(path: Path | str) -> bool:
    """Whether a path looks like an output of grace_preprocess.

    That includes one that is incomplete or from upstream GRACE, so that `open_shards` can explain
    it.
    """
    folder = Path(path)
    marks = (layout.RESULT_FOLDER, layout.WORK_FOLDER, layout.MANIFEST, layout.STATS, "shard_*")
    return folder.is_dir() and (
        folder.name == layout.RESULT_FOLDER or any(any(folder.glob(mark)) for mark in marks)
    )


def is_made_by_upstream(folder: Path) -> bool:
    """Whether a folder holds the TensorFlow datasets of upstream GRACE's grace_preprocess."""
    return any(x.is_dir() for x in folder.glob("shard_*"))


def open_shards(path: Path | str) -> "ShardSet":
    """Open the output folder of grace_preprocess, or its subfolder stage3."""
    folder = Path(path)
    if not folder.is_dir():
        raise DataError(f"{folder}: no such folder. Name the output of grace_preprocess.")
    if (folder / layout.RESULT_FOLDER).is_dir():
        folder /= layout.RESULT_FOLDER
    if (folder / layout.MANIFEST).is_file():
        return ShardSet(folder)
    if is_made_by_upstream(folder):
        raise DataError(
            f"{folder} holds TensorFlow datasets, which upstream GRACE wrote. "
            "Run this package's grace_preprocess on the original data, into another folder."
        )
    raise DataError(
        f"{folder} is incomplete, or not a folder of shards: it has no {layout.MANIFEST}. "
        "Run grace_preprocess to its end; it goes on where it stopped."
    )


class ShardSet(Sequence[Frame]):
    """The frames in a folder of shards. Each is read from the disk when it is asked for.

    Several threads may read at once. The memory that it keeps is four bytes for each structure.
    """

    def __init__(self, folder: Path) -> None:
        self._paths: list[Path] = []
        self._origins: list[tuple[str, int]] = []  # each shard's input, and its first frame there
        self._offsets: list[np.ndarray] = []
        self._files: list[int] = []
        weakref.finalize(self, _close, self._files)
        manifest = _read_json(folder / layout.MANIFEST)
        version = manifest.get("version")
        if isinstance(version, int) and version > layout.VERSION:
            raise DataError(
                f"{folder} has version {version} of the shard format, but this release reads up to "
                f"{layout.VERSION}. Upgrade tensorpotential, or run grace_preprocess again."
            )
        if layout.sealed(manifest) != manifest or manifest.get("format") != layout.FORMAT:
            raise _damaged(folder / layout.MANIFEST, "its checksum is wrong")
        self.stats = _read_json(folder / layout.STATS)
        if layout.sealed(self.stats)["crc32"] != manifest.get("stats_crc32"):
            raise _damaged(folder / layout.STATS, "it does not belong to these shards")
        if not all(type(self.stats.get(key)) is int and self.stats[key] > 0 for key in _NEEDED):
            raise _damaged(folder / layout.STATS, f"{' and '.join(_NEEDED)} must be counts")
        try:
            total, shards = 0, manifest["shards"]
            if len({Path(shard["file"]).name for shard in shards}) < len(shards):
                raise _damaged(folder / layout.MANIFEST, "it lists a shard twice")
            for shard in tracked(shards, len(shards), f"Checking {folder}"):
                total += shard["bytes"]
                self._paths.append(folder / Path(shard["file"]).name)
                source = manifest["sources"][shard["source"]]["file"]
                self._origins.append((str(source), operator.index(shard["first_frame"])))
                self._add(self._paths[-1], shard, verify=total <= _VERIFIED_BYTES)
        except (LookupError, TypeError, OverflowError) as error:
            raise _damaged(folder / layout.MANIFEST, repr(error)) from None
        self.shard_sizes = [len(offsets) - 1 for offsets in self._offsets]
        self._starts = [0, *itertools.accumulate(self.shard_sizes)]

    def _add(self, path: Path, shard: dict[str, Any], verify: bool) -> None:
        """Check a shard against its entry in the manifest, and read its table of offsets."""
        if not os.path.isfile(path):  # unlike Path.is_file, this accepts any name
            raise _damaged(path, "it is missing")
        size, count = path.stat().st_size, operator.index(shard["records"])
        if size != shard["bytes"] or not 0 < count * layout.SMALLEST_RECORD < size:
            raise _damaged(path, f"it has {size:,} bytes, and should have {shard['bytes']:,}")
        with path.open("rb") as file:
            if layout.HEADER.unpack(file.read(16)) != (layout.MAGIC, layout.VERSION, count):
                raise _damaged(path, "its header is wrong")
            offsets = np.frombuffer(file.read(4 * (count + 1)), "<u4")
            sizes = np.diff(offsets.astype(np.int64))
            fits = layout.SMALLEST_RECORD <= sizes.min() and sizes.max() <= MAX_RECORD_BYTES
            if not fits or offsets[0] != file.tell() or offsets[-1] != size:
                raise _damaged(path, "its table of records is wrong")
            if verify and file_checksum(path) != shard["crc32"]:
                raise _damaged(path, "its checksum is wrong")
            if len(self._files) < _OPEN_FILES:
                self._files.append(os.dup(file.fileno()))
        self._offsets.append(offsets)

    @property
    def batch_measure(self) -> str:
        """What the `batch_size` of the statistics counts: structures, atoms or neighbours."""
        stats, size = self.stats, self.stats["batch_size"]
        if "strategy" in stats:
            return str(stats["strategy"])
        # Shards of release 1.0 do not store it, but their number of batches reveals it.
        totals = {"atoms": "total_num_of_atoms", "neighbours": "total_num_of_neighs"}
        counts = {"structures": len(self)} | {x: stats.get(key, 0) for x, key in totals.items()}
        batches = {x: min(len(self), -(-count // size)) for x, count in counts.items()}
        return next(
            (x for x in counts if batches[x] == stats["total_num_of_batches"]), "structures"
        )

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> list[Frame]: ...
    def __getitem__(self, index: int | slice) -> Frame | list[Frame]:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        index = range(len(self))[operator.index(index)]
        shard = bisect.bisect_right(self._starts, index) - 1
        at = index - self._starts[shard]
        start, end = self._offsets[shard][at : at + 2].tolist()
        if shard < len(self._files):
            record = os.pread(self._files[shard], end - start, start)
        else:
            with self._paths[shard].open("rb", buffering=0) as file:
                record = os.pread(file.fileno(), end - start, start)
        source, first = self._origins[shard]
        try:
            frame = layout.decode_record(record, source)
            if frame.index != first + at:
                raise ValueError("it belongs elsewhere")
        except (ValueError, RecursionError) as error:
            raise _damaged(self._paths[shard], f"record {at}: {error}") from None
        return frame


def file_checksum(path: Path) -> int:
    """Return the CRC-32 of a file."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise _damaged(path, "it is missing")
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise _damaged(path, f"it is larger than {MAX_MANIFEST_BYTES >> 20} MiB")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise _damaged(path, "it is not a JSON object")
    return document


def _damaged(path: Path, why: str) -> DataError:
    return DataError(f"{path} is damaged: {why}. Run grace_preprocess again, which repairs it.")


def _close(files: list[int]) -> None:
    for file in files:
        os.close(file)
