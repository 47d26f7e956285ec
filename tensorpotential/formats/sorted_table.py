"""The index of a checkpoint: a sorted table in blocks, each of which has a checksum."""

import struct
from collections.abc import Iterable, Iterator, Sequence

import google_crc32c

from tensorpotential.formats.protobuf import Reader, WireError, varint
from tensorpotential.limits import MAX_INDEX_BYTES

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_SIZE = 48


def masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def masked_crc(data: bytes) -> int:
    return masked(google_crc32c.value(data))


def read_table(content: bytes) -> dict[bytes, bytes]:
    if len(content) < _FOOTER_SIZE or not content.endswith(_MAGIC):
        raise WireError("its end is missing")
    room = 4 * MAX_INDEX_BYTES  # keys share their beginnings, and blocks could be named often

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
    start, size = handle.varint(), handle.varint()
    end = start + size + 1
    block, checksum = content[start:end], content[end : end + 4]
    if size < 4 or len(checksum) < 4 or masked_crc(block) != int.from_bytes(checksum, "little"):
        raise WireError("a block fails its checksum")
    if block[-1]:
        raise WireError("a block is compressed")
    return block[:-1]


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


def encode_table(entries: Sequence[tuple[bytes, bytes]]) -> bytes:
    """The entries must be sorted by their keys."""
    table = bytearray()
    data_block = _append_block(table, entries)
    handles = _append_block(table, []) + _append_block(table, [(entries[-1][0], data_block)])
    return bytes(table) + handles.ljust(_FOOTER_SIZE - 8, b"\0") + _MAGIC
