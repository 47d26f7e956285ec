"""Reads and writes the NumPy archives (.npz and .asi) that hold the data of grades.

An archive that we write can hold a fingerprint of its model for each element. The fingerprints are
in the zip file's comment, because upstream GRACE refuses an active set with any further member.
"""

import io
import json
import os
import weakref
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tensorpotential._support.limits import MAX_ARRAY_BYTES
from tensorpotential.errors import MissingFileError, ModelError

_FINGERPRINTS = b"GRACE model fingerprints 1\n"  # our comment begins with this, and JSON follows
_CURE = "Copy the file again, or build it anew."


class _ForkSafeFile(io.FileIO):
    """A file that keeps its position in Python, and not in the operating system.

    Members are read long after an archive is opened, perhaps by several forked workers at once.
    With an ordinary file they would share one position, and disturb each other.
    """

    _position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = (0, self._position, os.fstat(self.fileno()).st_size)[whence] + offset
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        rest = max(os.fstat(self.fileno()).st_size - self._position, 0)
        size = rest if size is None or size < 0 else min(size, rest)
        data = os.pread(self.fileno(), size, self._position)
        self._position += len(data)
        return data


class Archive(Mapping[str, np.ndarray]):
    """The arrays of an archive by name. NumPy reads each when it is asked for, never with pickle.

    The file stays open, so it can be read even after it has been replaced or deleted.
    `fingerprints` has an entry for each element, and is empty for upstream GRACE's files.
    """

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        """If `content` is given, it is read instead of the file."""
        if content is None and not path.is_file():
            raise MissingFileError(f"{path} is not a file. Check the path.")
        file = _ForkSafeFile(path) if content is None else io.BytesIO(content)
        weakref.finalize(self, file.close).atexit = False
        try:
            self._path, self._zip = path, zipfile.ZipFile(file)
            _check_directory(self._zip, file)
            _, _, text = self._zip.comment.partition(_FINGERPRINTS)
            self.fingerprints: dict[str, Any] = {**json.loads(text)} if text else {}
        except Exception:  # zipfile raises many kinds of error for a damaged file
            raise ModelError(f"{path} is cut short, or is not a NumPy archive. {_CURE}") from None
        self._members = {x.filename.removesuffix(".npy"): x for x in self._zip.infolist()}

    def __getitem__(self, name: str) -> np.ndarray:
        member = self._members[name]
        if member.file_size > MAX_ARRAY_BYTES:
            raise ModelError(f"{self._path}: {name} is larger than {MAX_ARRAY_BYTES >> 30} GiB.")
        try:
            # Read the member to its end first, because only then is its checksum verified.
            with self._zip.open(member) as file:
                content = io.BytesIO(file.read(member.file_size))
            return np.lib.format.read_array(content, allow_pickle=False)
        except Exception as error:  # zipfile and NumPy raise many kinds of error
            problem = str(error)[:100]
            raise ModelError(f"{self._path}: {name} cannot be read ({problem}). {_CURE}") from None

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self._path, encode_archive(self))  # a copy must outlive the file


def _check_directory(archive: zipfile.ZipFile, file: BinaryIO) -> None:
    """Raise if the zip file's list of members is damaged.

    That list has no checksum. A setting that it had lost would silently get its default value.
    """
    file.seek(-12 - len(archive.comment), os.SEEK_END)  # where the number of members is stored
    if int.from_bytes(file.read(2), "little") not in (len(archive.infolist()), 0xFFFF):
        raise ValueError("members are missing")
    for member in archive.infolist():
        archive.open(member).close()  # this compares the name with its copy in front of the data


def numbers_in(
    arrays: Mapping[str, np.ndarray], name: str, shape: tuple[int | None, ...], path: Path
) -> np.ndarray:
    """Return a member as float64, after checking its shape and that its numbers are finite.

    None in `shape` stands for any length but zero.
    """
    if name not in arrays:
        raise ModelError(f"{path} lacks the member {name}. {_CURE}")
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
    """Return the bytes of an archive, uncompressed as all readers of these files expect.

    If `arrays` is an archive that was read, it keeps its fingerprints.
    """
    file = io.BytesIO()
    np.savez(file, **arrays)
    if isinstance(arrays, Archive):
        fingerprints = fingerprints or arrays.fingerprints
    if fingerprints:
        with zipfile.ZipFile(file, "a") as archive:
            archive.comment = _FINGERPRINTS + json.dumps(fingerprints).encode()
    return file.getvalue()
