"""Encodes and decodes the bytes of a shard. docs/formats.md describes the layout."""

import json
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.limits import MAX_RECORD_BYTES
from tensorpotential.data.frame import Frame
from tensorpotential.errors import DataError
from tensorpotential.execution.structure import Structure

VERSION = 1
FORMAT = "tensorpotential shards"
RESULT_FOLDER, WORK_FOLDER = "stage3", "stage1"
MANIFEST, STATS = "manifest.json", "stats.json"
MAGIC = b"GRACESHD"
HEADER = struct.Struct("<8sII")  # magic, version, records
_RECORD = struct.Struct("<IIIIQ")  # checksum, atoms, flags, bytes of text, index in the source
SMALLEST_RECORD = _RECORD.size + 8 * 12 + 1
# The optional fields of a frame, in the order of their bits in the flags and of their numbers.
_SCALARS = ("energy", "corrected_energy", "energy_weight", "virial_weight")
_ARRAYS = ("stress", "forces", "force_weight")
_PERIODIC = [np.array([bits & 1, bits & 2, bits & 4], bool) for bits in range(8)]


def encode_shard(records: Sequence[bytes]) -> bytes:
    """Return the content of a shard: the header, the offset of each record, and the records."""
    start = HEADER.size + 4 * (len(records) + 1)
    offsets = np.cumsum([start, *map(len, records)]).astype("<u4")
    return b"".join([HEADER.pack(MAGIC, VERSION, len(records)), offsets.tobytes(), *records])


def encode_record(frame: Frame) -> bytes:
    """Return the bytes of one frame, which begin with their checksum."""
    structure = frame.structure
    flags = sum(bool(x) << axis for axis, x in enumerate(structure.pbc))
    parts = [structure.cell, structure.positions]
    for bit, name in enumerate(_SCALARS + _ARRAYS, 3):
        if (value := getattr(frame, name)) is not None:
            flags |= 1 << bit
            parts.append(value)
    texts = [frame.name, frame.config_type, *frame.groups]
    text = b"" if texts == [None, None] else json.dumps(texts, separators=(",", ":")).encode()
    record = b"".join(
        [
            _RECORD.pack(0, frame.atom_count, flags, len(text), frame.index)[4:],
            *(np.asarray(part, "<f8").tobytes() for part in parts),
            structure.numbers.astype(np.uint8).tobytes(),
            text,
        ]
    )
    if len(record) + 4 > MAX_RECORD_BYTES:
        raise DataError(f"{frame.place}: it takes over {MAX_RECORD_BYTES >> 20} MiB. Remove it.")
    return zlib.crc32(record).to_bytes(4, "little") + record


def decode_record(record: bytes, source: str) -> Frame:
    """Return the frame that these bytes hold, or raise ValueError if they are damaged."""
    if len(record) < SMALLEST_RECORD:
        raise ValueError("it is cut short")
    checksum, count, flags, text_size, index = _RECORD.unpack_from(record)
    if checksum != zlib.crc32(memoryview(record)[4:]):
        raise ValueError("its checksum is wrong")
    sizes = [
        size * (flags >> bit & 1) for bit, size in enumerate((1, 1, 1, 1, 6, 3 * count, count), 3)
    ]
    at = 9 + 3 * count
    end = _RECORD.size + 8 * (at + sum(sizes))
    if not count or flags >> 10 or end + count + text_size != len(record):
        raise ValueError("its sizes do not add up")
    reals = np.frombuffer(record, "<f8", at + sum(sizes), _RECORD.size).astype(float)
    numbers = record[end : end + count]
    if min(numbers) < 1 or max(numbers) >= len(SYMBOLS) or not np.isfinite(reals).all():
        raise ValueError("it holds impossible values")
    structure = Structure(
        np.frombuffer(numbers, np.uint8).astype(np.int64),
        reals[9:at].reshape(count, 3),
        reals[:9].reshape(3, 3),
        _PERIODIC[flags & 7].copy(),
    )
    fields: dict[str, Any] = {}
    for name, size in zip(_SCALARS + _ARRAYS, sizes, strict=True):
        if size:
            fields[name] = float(reals[at]) if name in _SCALARS else reals[at : at + size]
            at += size
    if "forces" in fields:
        fields["forces"] = fields["forces"].reshape(count, 3)
    if text_size:
        texts = json.loads(record[end + count :].decode())
        is_text = isinstance(texts, list) and all(isinstance(x, str | None) for x in texts)
        if not is_text or None in texts[2:]:
            raise ValueError("its text is malformed")
        fields["name"], fields["config_type"], *groups = texts
        fields["groups"] = tuple(groups)
    return Frame(structure, source, index, **fields)


def encode_json(document: Any) -> bytes:
    """Return the content of a JSON file in a folder of shards."""
    return (json.dumps(document, indent=1) + "\n").encode()


def sealed(document: dict[str, Any]) -> dict[str, Any]:
    """Return a document with the key crc32, which is a checksum of all its other keys.

    A document that was read from a file is intact if `sealed(document) == document`.
    """
    content = {key: value for key, value in document.items() if key != "crc32"}
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return {**content, "crc32": zlib.crc32(text.encode())}
