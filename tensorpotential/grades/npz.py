"""NumPy's archives, read member by member and never through pickle.

An archive that we write can hold a fingerprint of its model for each element. They are in the zip
file's comment, since upstream GRACE refuses an active set with a member that is no element.
"""

import io
import json
import math
import os
import struct
import tokenize
import weakref
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential._support.limits import MAX_ARRAY_BYTES
from tensorpotential.errors import MissingFileError, ModelError

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)
_END_RECORD = struct.Struct("<4s6xH10x")  # of a zip file: its signature, and the count of members
_FINGERPRINTS = b"GRACE model fingerprints 1\n"  # begins our comment, and JSON follows


class _SharedFile(io.RawIOBase):
    """Stays readable if the file is replaced, and keeps a position of its own after a fork."""

    def __init__(self, path: Path) -> None:
        self._descriptor, self._position = os.open(path, os.O_RDONLY), 0
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = (0, self._position, os.fstat(self._descriptor).st_size)[whence] + offset
        if position < 0:
            raise OSError("it is too short")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if len(buffer) > 2 * MAX_ARRAY_BYTES:
            raise OSError("a part of it is too large")
        data = os.pread(self._descriptor, len(buffer), self._position)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class Archive(Mapping[str, np.ndarray]):
    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.is_file():
            raise MissingFileError(f"{path} is no file. Check the path.")
        file = _SharedFile(path)
        try:
            self._zip = zipfile.ZipFile(file)
            _check_directory(self._zip, file)
            _, _, text = self._zip.comment.partition(_FINGERPRINTS)
            self.fingerprints: dict[str, Any] = {**json.loads(text)} if text else {}
        except (*_DAMAGE, TypeError):
            raise ModelError(
                f"{path} is cut short, or is no NumPy archive. Copy it again, or build it anew."
            ) from None
        self._members = {x.filename.removesuffix(".npy"): x for x in self._zip.infolist()}

    def __getitem__(self, name: str) -> np.ndarray:
        member = self._members[name]
        if member.file_size > MAX_ARRAY_BYTES:
            raise ModelError(f"{self._path}: {name} is larger than {MAX_ARRAY_BYTES >> 30} GiB.")
        try:
            with self._zip.open(member) as file:
                return _decoded(file.read(member.file_size))  # however much it would unpack to
        except _DAMAGE as error:
            raise ModelError(
                f"{self._path}: {name} cannot be read ({str(error)[:100]}). "
                "Copy the file again, or build it anew."
            ) from None

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"fingerprints": self.fingerprints}
        return _InMemory, (dict(self),), state  # a copy must outlive the file


class _InMemory(dict[str, np.ndarray]):
    """A dict that can have the attribute `fingerprints`."""


def fingerprints_in(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The fingerprints of an archive by element. Those of upstream GRACE have none."""
    return getattr(arrays, "fingerprints", {})


def _check_directory(archive: zipfile.ZipFile, file: _SharedFile) -> None:
    """It has no checksum, and a member that it has lost or renamed would pass for a default."""
    members = archive.infolist()
    file.seek(-_END_RECORD.size - len(archive.comment), os.SEEK_END)
    signature, count = _END_RECORD.unpack(file.read(_END_RECORD.size))
    if signature == b"PK\5\6" and count not in (len(members), 0xFFFF):
        raise ValueError("members are missing")
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("it is not packed as NumPy does")
        archive.open(member).close()  # compares its name with the copy in front of its data


def _decoded(content: bytes) -> np.ndarray:
    file, npy = io.BytesIO(content), np.lib.format
    is_old = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
    try:
        shape, by_column, dtype = read_header(file)
    except (SyntaxError, TypeError, LookupError, tokenize.TokenError):  # NumPy lets these through
        raise ValueError("its header is damaged") from None
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which are never loaded")
    if not dtype.itemsize and math.prod(shape) > 1:
        raise ValueError("its entries are empty")
    if math.prod(shape) * dtype.itemsize != len(content) - file.tell():
        raise ValueError("its size does not fit its shape")
    return np.ndarray(shape, dtype, content, file.tell(), order="F" if by_column else "C")


def numbers_in(
    arrays: Mapping[str, np.ndarray], name: str, shape: tuple[int | None, ...], path: Path
) -> np.ndarray:
    """Finite and in float64. None in `shape` stands for any length but zero."""
    if name not in arrays:
        raise ModelError(f"{path} lacks the member {name}. Copy it again, or build it anew.")
    x = arrays[name]
    fits = x.ndim == len(shape) and all(n in (m, None) for m, n in zip(x.shape, shape, strict=True))
    if not (fits and x.size and x.dtype.kind in "fiub" and np.isfinite(x).all()):
        wanted = ", ".join("any" if n is None else str(n) for n in shape)
        raise ModelError(
            f"{path}: {name} must hold finite numbers in the shape [{wanted}], and its shape is "
            f"{list(x.shape)}. Build the file anew, for this model."
        )
    return x.astype(np.float64)


def encode_archive(arrays: Mapping[str, Any], fingerprints: Mapping[str, Any] = {}) -> bytes:
    """The bytes of an archive: uncompressed, as all readers of these files expect.

    An archive that was read keeps its fingerprints.
    """
    file = io.BytesIO()
    np.savez(file, **arrays)
    if fingerprints := fingerprints or fingerprints_in(arrays):
        with zipfile.ZipFile(file, "a") as archive:
            archive.comment = _FINGERPRINTS + json.dumps(fingerprints).encode()
    return file.getvalue()
