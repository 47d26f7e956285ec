"""A small reader and writer of the protobuf wire format, for TensorFlow's and ONNX's files.

The protobuf library needs schemas, which come only with TensorFlow or onnx. Models must load
without those, so fields are addressed here by their numbers.
"""

from collections import defaultdict


class WireError(ValueError):
    """The bytes are not valid in their format."""


class Reader:
    """Reads bytes from the front to the back, and raises WireError if they end early."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.position = 0

    def at_end(self) -> bool:
        """Whether all bytes have been read."""
        return self.position >= len(self._data)

    def take(self, count: int) -> bytes:
        """Read this many bytes."""
        if count > len(self._data) - self.position:
            raise WireError("a record ends early")
        self.position += count
        return self._data[self.position - count : self.position]

    def varint(self) -> int:
        """Read an unsigned integer that is stored with seven bits in each byte."""
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = self.take(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise WireError("a number has no end")


class Message:
    """The fields of one message, by number. A missing field reads as zero or empty."""

    def __init__(self, data: bytes) -> None:
        self._numbers: dict[int, int] = {}
        self._strings: dict[int, list[bytes]] = defaultdict(list)
        reader = Reader(data)
        while not reader.at_end():
            field, kind = divmod(reader.varint(), 8)
            if field == 0:  # as in a run of zeros, which could be very long
                raise WireError("a field has no number")
            if kind == 0:
                self._numbers[field] = reader.varint()
            elif kind == 2:
                self._strings[field].append(reader.take(reader.varint()))
            elif kind in (1, 5):
                self._numbers[field] = int.from_bytes(reader.take(8 if kind == 1 else 4), "little")
            else:
                raise WireError("a field has an unknown type")

    def number(self, field: int) -> int:
        """The value of an integer field."""
        return self._numbers.get(field, 0)

    def raw(self, field: int) -> bytes:
        """The bytes of a string or message field."""
        return (self._strings[field] or [b""])[-1]

    def text(self, field: int) -> str:
        """The value of a string field."""
        return self.raw(field).decode(errors="replace")

    def messages(self, field: int) -> list["Message"]:
        """The values of a repeated message field."""
        return [Message(data) for data in self._strings[field]]


def varint(value: int) -> bytes:
    """Encode an unsigned integer with seven bits in each byte."""
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def field(number: int, value: int | str | bytes) -> bytes:
    """Encode one field of a message: an integer, a string, or the bytes of another message."""
    if isinstance(value, int):
        return varint(8 * number) + varint(value)
    content = value.encode() if isinstance(value, str) else value
    return varint(8 * number + 2) + varint(len(content)) + content


def fixed32_field(number: int, value: int) -> bytes:
    """Encode an integer field that always takes four bytes."""
    return varint(8 * number + 5) + value.to_bytes(4, "little")
