"""TensorFlow's TensorBundle: <prefix>.index is a sorted table of where in the data files each
tensor lies. Every block and every tensor is verified by its checksum."""

import contextlib
import math
import os
import struct
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import google_crc32c
import numpy as np

from tensorpotential.atomic_write import write_atomically
from tensorpotential.errors import MissingFileError, ModelError
from tensorpotential.formats.protobuf import (
    Message,
    Reader,
    WireError,
    field,
    fixed32_field,
    varint,
)
from tensorpotential.program.weight_store import StoredArray

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_SIZE = 48
_STRING = 7
_REAL = (1, 2)
_DTYPES = {1: "<f4", 2: "<f8", 3: "<i4", 9: "<i8", 10: "?"}


def _masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def masked_crc(data: bytes) -> int:
    return _masked(google_crc32c.value(data))


def _block_entries(index: bytes, handle: Reader) -> Iterator[tuple[bytes, bytes]]:
    offset, size = handle.varint(), handle.varint()
    block, checksum = index[offset : offset + size + 1], index[offset + size + 1 :][:4]
    if size < 4 or len(checksum) < 4 or masked_crc(block) != int.from_bytes(checksum, "little"):
        raise WireError("a block fails its checksum")
    if block[-1]:
        raise WireError("a block is compressed")
    restarts = int.from_bytes(block[-5:-1], "little")
    reader, key = Reader(block[: max(size - 4 * (restarts + 1), 0)]), b""
    while not reader.at_end():
        shared, unshared, length = reader.varint(), reader.varint(), reader.varint()
        key = key[:shared] + reader.take(unshared)
        yield key, reader.take(length)


def _read_table(index: bytes) -> dict[str, Message]:
    if len(index) < _FOOTER_SIZE or not index.endswith(_MAGIC):
        raise WireError("its end is missing")
    footer = Reader(index[-_FOOTER_SIZE:])
    footer.varint(), footer.varint()  # the handle of the metaindex, which is empty
    return {
        key.decode(errors="replace"): Message(value)
        for _, handle in _block_entries(index, footer)
        for key, value in _block_entries(index, Reader(handle))
    }


def _strings(data: bytes, count: int) -> tuple[list[bytes], bytes]:
    """The strings, and the bytes that the tensor's checksum covers."""
    reader = Reader(data)
    lengths = [reader.varint() for _ in range(count)]
    rest = data[reader.position :]
    reader.take(4)
    return [reader.take(n) for n in lengths], struct.pack(f"<{count}I", *lengths) + rest


class DamagedCheckpoint(ModelError):
    """Unlike one that is sound, but does not fit its model.yaml."""


def damaged(path: Path | str, problem: object) -> ModelError:
    return DamagedCheckpoint(
        f"{path}: the checkpoint is truncated or corrupt ({problem}). "
        "Copy it again, or use another checkpoint of the fit."
    )


def _data_path(prefix: Path, shard: int, shards: int) -> Path:
    return Path(f"{prefix}.data-{shard:05}-of-{shards:05}")


def _shape(entry: Message) -> tuple[int, ...]:
    return tuple(axis.number(1) for sizes in entry.messages(2) for axis in sizes.messages(2))


class _OpenFile:
    """Stays readable if the file is renamed, replaced or removed; threads and forks share it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset)


class _StoredTensor(StoredArray):
    """Each slice is verified whenever it is read. A memory map would not do: a file that is
    overwritten in place would change the model unnoticed, or end the process."""

    def __init__(self, file: _OpenFile, entry: Message) -> None:
        self.shape, self.dtype = _shape(entry), np.dtype(_DTYPES[entry.number(1)])
        self._file, self._offset = file, entry.number(4)
        self._step = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._checksums = [0]  # of the first k slices
        if not self._step or self._step * self.shape[0] != entry.number(5):
            raise ValueError("its size does not fit its shape")
        for k in range(self.shape[0]):
            data = self._bytes(k)
            self._checksums.append(google_crc32c.extend(self._checksums[k], data))
            if not np.isfinite(np.frombuffer(data, self.dtype)).all():
                raise ValueError("it is not finite")
        if _masked(self._checksums[-1]) != entry.number(6):
            raise ValueError("its checksum fails")

    def _bytes(self, k: int) -> bytes:
        return self._file.read(self._offset + k * self._step, self._step)

    def slices(self, indices: Sequence[int]) -> np.ndarray:
        result = np.empty((len(indices), *self.shape[1:]), self.dtype)
        for row, k in enumerate(indices):
            try:
                data = self._bytes(k)
            except OSError:  # another machine has replaced it
                data = b""
            checksum = google_crc32c.extend(self._checksums[k], data)
            if (len(data), checksum) != (self._step, self._checksums[k + 1]):
                raise ModelError(
                    f"{self._file.path} has changed since the model was loaded from it, and the "
                    "weights of further elements are read only now. Load the model again."
                )
            result[row] = np.frombuffer(data, self.dtype).reshape(self.shape[1:])
        return result


class TensorBundle:
    def __init__(self, prefix: Path) -> None:
        self.index_path = Path(f"{prefix}.index")
        self._prefix = prefix
        self._open_files: dict[Path, _OpenFile] = {}
        try:
            self._entries = _read_table(self.index_path.read_bytes())
            header = self._entries.pop("", None)
            if header is None or header.number(2):
                raise WireError("it has no little-endian header")
        except WireError as error:
            raise damaged(self.index_path, error) from None
        self.shards = header.number(1)
        for key, entry in self._entries.items():
            path = self._data_path(entry)
            if not path.is_file():
                raise MissingFileError(
                    f"{path} is missing. Copy it along with {prefix.name}.index."
                )
            if entry.number(4) + entry.number(5) > path.stat().st_size:
                raise damaged(path, f"it ends before the tensor {key!r}")

    def _data_path(self, entry: Message) -> Path:
        return _data_path(self._prefix, entry.number(3), self.shards)

    def keys(self) -> list[str]:
        return list(self._entries)

    def leave_stored(self, key: str) -> np.ndarray | StoredArray:
        """Verifies a tensor of real numbers without keeping it. Any other is read."""
        entry = self._entries.get(key)
        with contextlib.suppress(ValueError):  # read() or the model then says what is wrong
            if entry is not None and entry.number(1) in _REAL and _shape(entry):
                path = self._data_path(entry)
                if path not in self._open_files:
                    self._open_files[path] = _OpenFile(path)
                return _StoredTensor(self._open_files[path], entry)
        return self.read(key)

    def read(self, key: str) -> np.ndarray:
        """Strings come as an array of bytes objects."""
        if key not in self._entries:
            raise damaged(self.index_path, f"it has no tensor {key!r}")
        entry = self._entries[key]
        path = self._data_path(entry)
        with path.open("rb") as file:
            file.seek(entry.number(4))
            data = file.read(entry.number(5))
        try:
            shape = _shape(entry)
            if entry.number(1) == _STRING:
                strings, data = _strings(data, math.prod(shape))
                array = np.array(strings, object)
            elif entry.number(1) in _DTYPES:
                array = np.frombuffer(data, _DTYPES[entry.number(1)])
            else:
                raise WireError("its dtype is unknown")
            if masked_crc(data) != entry.number(6):
                raise WireError("its checksum fails")
            return array.reshape(shape)
        except ValueError as error:
            raise damaged(path, f"tensor {key!r}: {error}") from None


def _encode_tensor(array: np.ndarray) -> tuple[int, bytes, int]:
    """Its dtype's number, its bytes and its checksum."""
    if array.dtype != object:
        (number,) = (k for k, name in _DTYPES.items() if np.dtype(name) == array.dtype)
        return number, array.tobytes(), masked_crc(array.tobytes())
    lengths = [len(string) for string in array.flat]
    packed = struct.pack(f"<{len(lengths)}I", *lengths)
    rest = struct.pack("<I", masked_crc(packed)) + b"".join(array.flat)
    return _STRING, b"".join(map(varint, lengths)) + rest, masked_crc(packed + rest)


def _append_block(table: bytearray, entries: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Returns the block's handle. No key shares a prefix, so each is a restart point."""
    block, restarts = bytearray(), []
    for key, value in entries:
        restarts.append(len(block))
        block += varint(0) + varint(len(key)) + varint(len(value)) + key + value
    restarts = restarts or [0]
    block += struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
    handle = varint(len(table)) + varint(len(block))
    table += block + b"\0" + struct.pack("<I", masked_crc(bytes(block) + b"\0"))
    return handle


def encode_bundle(
    prefix: Path, tensors: Mapping[str, np.ndarray], shards: int = 1
) -> dict[Path, bytes]:
    """The data files, of which all but the first are empty, and then the index."""
    entries = [(b"", field(1, shards) + field(3, field(1, 1)))]  # version 1
    pieces, offset = [], 0
    for key in sorted(tensors, key=str.encode):
        dtype, content, checksum = _encode_tensor(tensors[key])
        shape = b"".join(field(2, field(1, size)) for size in tensors[key].shape)
        place = field(4, offset) + field(5, len(content)) + fixed32_field(6, checksum)
        entries.append((key.encode(), field(1, dtype) + field(2, shape) + place))
        pieces.append(content)
        offset += len(content)

    table = bytearray()
    data_block = _append_block(table, entries)
    handles = _append_block(table, []) + _append_block(table, [(entries[-1][0], data_block)])
    return {
        **{_data_path(prefix, k, shards): b"" if k else b"".join(pieces) for k in range(shards)},
        Path(f"{prefix}.index"): bytes(table) + handles.ljust(_FOOTER_SIZE - 8, b"\0") + _MAGIC,
    }


def write_bundle(prefix: Path, tensors: Mapping[str, np.ndarray]) -> None:
    """At every moment the prefix names a whole checkpoint, the old or the new.

    Two files cannot be replaced at once. But the index decides the names of the data files, so
    the new checkpoint is first written as one of two shards, which frees the usual name.
    """
    try:
        is_in_the_way = TensorBundle(prefix).shards == 1
    except (ModelError, FileNotFoundError):
        is_in_the_way = False
    if is_in_the_way:
        write_atomically(encode_bundle(prefix, tensors, shards=2))
    write_atomically(encode_bundle(prefix, tensors))
    for shard in range(2):
        _data_path(prefix, shard, 2).unlink(missing_ok=True)
