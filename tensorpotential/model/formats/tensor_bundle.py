"""TensorFlow's TensorBundle format, in which checkpoints store tensors by key.

The tensors are in the files <prefix>.data-*. The file <prefix>.index is a sorted table, in blocks,
that says where each tensor is. Every block and every tensor is verified by its checksum. This
module exists so that a model loads without TensorFlow.
"""

import contextlib
import math
import os
import struct
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import google_crc32c
import numpy as np

from tensorpotential._support.atomic_write import write_atomically
from tensorpotential._support.limits import MAX_INDEX_BYTES, MAX_TENSOR_BYTES, read_bounded
from tensorpotential.errors import MissingFileError, ModelError
from tensorpotential.model.formats import protobuf
from tensorpotential.model.formats.protobuf import Message, Reader, WireError, field, varint
from tensorpotential.program.weight_store import StoredArray

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_SIZE = 48
_MOST_AXES = 32
# TensorFlow's numbers for the types of tensors.
_TYPE_NAMES = {1: "<f4", 2: "<f8", 3: "<i4", 7: "O", 9: "<i8", 10: "?"}
_DTYPES = {number: np.dtype(name) for number, name in _TYPE_NAMES.items()}


def masked(crc: int) -> int:
    """Scramble a CRC-32C in the way in which TensorFlow stores it."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def masked_crc(data: bytes) -> int:
    """The checksum that TensorFlow stores for these bytes."""
    return masked(google_crc32c.value(data))


def read_table(content: bytes) -> dict[bytes, bytes]:
    """Decode an index into its keys and values."""
    if len(content) < _FOOTER_SIZE or not content.endswith(_MAGIC):
        raise WireError("its end is missing")
    # A small file can unpack to a huge table, since keys share prefixes and blocks can be reused.
    room = 4 * MAX_INDEX_BYTES

    def spend(size: int) -> None:
        nonlocal room
        if (room := room - size) < 0:
            raise WireError("it unpacks to far more than any index")

    def entries(handle: Reader) -> Iterator[tuple[bytes, bytes]]:
        block = _block(content, handle)
        spend(len(block))
        restarts = int.from_bytes(block[-4:], "little")
        reader, key = Reader(block[: -4 * (restarts + 1)]), b""
        while not reader.at_end():
            shared, unshared, length = reader.varint(), reader.varint(), reader.varint()
            key = key[:shared] + reader.take(unshared)
            spend(len(key))
            yield key, reader.take(length)

    footer, table = Reader(content[-_FOOTER_SIZE:]), {}
    footer.varint(), footer.varint()  # the handle of the metaindex, which is empty
    for _, handle in entries(footer):
        for key, value in entries(Reader(handle)):
            if key in table:
                raise WireError("it lists a tensor twice")
            table[key] = value
    return table


def _block(content: bytes, handle: Reader) -> bytes:
    """The verified content of the block that a handle, which is an offset and a size, points to."""
    start, size = handle.varint(), handle.varint()
    end = start + size + 1
    block, checksum = content[start:end], content[end : end + 4]
    if size < 4 or len(checksum) < 4 or masked_crc(block) != int.from_bytes(checksum, "little"):
        raise WireError("a block fails its checksum")
    if block[-1]:
        raise WireError("a block is compressed")
    return block[:-1]


def _append_block(table: bytearray, entries: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Append a block to a table, and return its handle. Keys are written whole, without sharing."""
    block, restarts = bytearray(), []
    for key, value in entries:
        restarts.append(len(block))
        block += varint(0) + varint(len(key)) + varint(len(value)) + key + value
    restarts = restarts or [0]
    block += struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
    handle = varint(len(table)) + varint(len(block))
    table += block + b"\0" + struct.pack("<I", masked_crc(bytes(block) + b"\0"))
    return handle


def encode_table(entries: Sequence[tuple[bytes, bytes]]) -> bytes:
    """Encode the keys and values of an index. They must be sorted by key."""
    table = bytearray()
    data_block = _append_block(table, entries)
    handles = _append_block(table, []) + _append_block(table, [(entries[-1][0], data_block)])
    return bytes(table) + handles.ljust(_FOOTER_SIZE - 8, b"\0") + _MAGIC


class DamagedCheckpoint(ModelError):
    """A checkpoint is corrupt, as opposed to being intact but made for another model.yaml."""


def damaged(path: Path | str, problem: object) -> ModelError:
    """The error for a corrupt file of a checkpoint."""
    return DamagedCheckpoint(
        f"{path}: the checkpoint is truncated or corrupt ({problem}). "
        "Copy it again, or use another checkpoint of the fit."
    )


@dataclass(frozen=True)
class Entry:
    """What the index says about a tensor. The dtype is object for strings, and None if unknown."""

    dtype: np.dtype | None
    shape: tuple[int, ...]
    path: Path
    offset: int
    size: int
    checksum: int

    @property
    def is_real(self) -> bool:
        """Whether the tensor holds floating-point numbers."""
        return self.dtype is not None and self.dtype.kind == "f"

    def checked_dtype(self) -> np.dtype:
        """The dtype, after checking that the tensor's size fits its shape and the limits."""
        if self.dtype is None:
            raise WireError("its dtype is unknown")
        if self.size > (MAX_INDEX_BYTES if self.dtype.hasobject else MAX_TENSOR_BYTES):
            raise WireError("it is larger than any tensor of a model")
        if not self.dtype.hasobject and math.prod(self.shape) * self.dtype.itemsize != self.size:
            raise WireError("its size does not fit its shape")
        return self.dtype


def _strings(data: bytes, count: int) -> tuple[list[bytes], bytes]:
    """Decode a tensor of strings. Also return the bytes that its checksum covers."""
    reader = Reader(data)
    lengths = [reader.varint() for _ in range(count)]
    rest = data[reader.position :]
    reader.take(4)
    return [reader.take(n) for n in lengths], struct.pack(f"<{count}I", *lengths) + rest


def _data_path(prefix: Path, shard: int, shards: int) -> Path:
    return Path(f"{prefix}.data-{shard:05}-of-{shards:05}")


def _entry(message: Message, prefix: Path, shards: int) -> Entry:
    shape = tuple(axis.number(1) for sizes in message.messages(2) for axis in sizes.messages(2))
    if len(shape) > _MOST_AXES:
        raise WireError("a tensor has too many axes")
    path = _data_path(prefix, message.number(3), shards)
    return Entry(_DTYPES.get(message.number(1)), shape, path, *map(message.number, (4, 5, 6)))


class _OpenFile:
    """A file that stays readable if it is renamed or removed. Threads and forks can share it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset)


class _StoredTensor(StoredArray):
    """A tensor that stays in its file. Each slice is verified whenever it is read.

    A memory map is not used, because overwriting the file in place would then change the model
    unnoticed, or crash the process.
    """

    def __init__(self, file: _OpenFile, entry: Entry) -> None:
        self.shape, self.dtype = entry.shape, entry.checked_dtype()
        self._file, self._offset = file, entry.offset
        self._step = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._checksums = [0]  # of the first k slices
        for k in range(self.shape[0]):
            data = self._bytes(k)
            self._checksums.append(google_crc32c.extend(self._checksums[k], data))
            if not np.isfinite(np.frombuffer(data, self.dtype)).all():
                raise ValueError("it is not finite")
        if masked(self._checksums[-1]) != entry.checksum:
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
    """A stored checkpoint whose index has been read. Its tensors are read on demand."""

    def __init__(self, prefix: Path) -> None:
        self.index_path = Path(f"{prefix}.index")
        self._open_files: dict[Path, _OpenFile] = {}
        try:
            table = read_table(read_bounded(self.index_path, MAX_INDEX_BYTES, "an index"))
            header = Message(table.pop(b"", b""))
            self.shards = header.number(1)
            if not self.shards or header.number(2):
                raise WireError("it has no little-endian header")
            self._entries = {
                key.decode(errors="replace"): _entry(Message(value), prefix, self.shards)
                for key, value in table.items()
            }
        except (WireError, ModelError) as error:
            raise damaged(self.index_path, str(error).rstrip(".")) from None
        for key, entry in self._entries.items():
            if not entry.path.is_file():
                raise MissingFileError(
                    f"{entry.path} is missing. Copy it along with {prefix.name}.index."
                )
            if entry.offset + entry.size > entry.path.stat().st_size:
                raise damaged(entry.path, f"it ends before the tensor {key!r}")

    def keys(self) -> list[str]:
        """The keys of all tensors."""
        return list(self._entries)

    def entry(self, key: str) -> Entry:
        """What the index says about this tensor."""
        if key not in self._entries:
            raise damaged(self.index_path, f"it has no tensor {key!r}")
        return self._entries[key]

    def leave_stored(self, key: str) -> np.ndarray | StoredArray:
        """Verify a tensor of real numbers, and leave it in its file. Any other tensor is read."""
        entry = self.entry(key)
        with contextlib.suppress(ValueError):  # read() or the model then says what is wrong
            if entry.is_real and entry.shape and entry.size:
                if entry.path not in self._open_files:
                    self._open_files[entry.path] = _OpenFile(entry.path)
                return _StoredTensor(self._open_files[entry.path], entry)
        return self.read(key)

    def read(self, key: str) -> np.ndarray:
        """Read and verify a tensor. Strings are returned as an array of bytes objects."""
        entry = self.entry(key)
        try:
            dtype = entry.checked_dtype()
            with entry.path.open("rb") as file:
                file.seek(entry.offset)
                data = file.read(entry.size)
            if dtype.hasobject:
                strings, data = _strings(data, math.prod(entry.shape))
                array = np.array(strings, object)
            else:
                array = np.frombuffer(data, dtype)
            if masked_crc(data) != entry.checksum:
                raise WireError("its checksum fails")
            return array.reshape(entry.shape)
        except ValueError as error:
            raise damaged(entry.path, f"tensor {key!r}: {error}") from None


def _encode_tensor(array: np.ndarray) -> tuple[int, bytes, int]:
    """The number of a tensor's dtype, its bytes, and its checksum."""
    (number,) = (k for k, dtype in _DTYPES.items() if dtype == array.dtype)
    if array.dtype != object:
        return number, array.tobytes(), masked_crc(array.tobytes())
    lengths = [len(string) for string in array.flat]
    packed = struct.pack(f"<{len(lengths)}I", *lengths)
    rest = struct.pack("<I", masked_crc(packed)) + b"".join(array.flat)
    return number, b"".join(map(varint, lengths)) + rest, masked_crc(packed + rest)


def encode_bundle(
    prefix: Path, tensors: Mapping[str, np.ndarray], shards: int = 1
) -> dict[Path, bytes]:
    """The bytes of a checkpoint's files, by path: the data files, and then the index.

    The first data file holds all tensors, and any others are empty.
    """
    entries = [(b"", field(1, shards) + field(3, field(1, 1)))]  # version 1
    pieces, offset = [], 0
    for key in sorted(tensors, key=str.encode):
        dtype, content, checksum = _encode_tensor(tensors[key])
        shape = b"".join(field(2, field(1, size)) for size in tensors[key].shape)
        place = field(4, offset) + field(5, len(content)) + protobuf.fixed32_field(6, checksum)
        entries.append((key.encode(), field(1, dtype) + field(2, shape) + place))
        pieces.append(content)
        offset += len(content)
    return {
        **{_data_path(prefix, k, shards): b"" if k else b"".join(pieces) for k in range(shards)},
        Path(f"{prefix}.index"): encode_table(entries),
    }


def write_bundle(prefix: Path, tensors: Mapping[str, np.ndarray]) -> None:
    """Write a checkpoint such that the prefix names a complete one, old or new, at every moment.

    The index and the data file cannot be replaced in one step. But the name of a data file depends
    on the number of shards, which the index states. So the new checkpoint is first written with two
    shards, which frees the usual name, and then again with one.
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
