"""Opens data files for reading and writing, with any compression and any line ends.

Files are streamed, since they may be larger than the memory. Text is always UTF-8.
"""

import bz2
import contextlib
import gzip
import io
import itertools
import lzma
import math
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from tensorpotential._support.atomic_write import replacing
from tensorpotential._support.limits import (
    ALWAYS_UNPACKED_BYTES,
    MAX_COMPRESSION,
    MAX_FRAME_CHARACTERS,
    MAX_FRAME_LINES,
    MAX_LINE_LENGTH,
)
from tensorpotential._support.progress import Show, progress, working
from tensorpotential.errors import DataError, closest

# How to open a compressed file, by its first bytes.
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ENDINGS = (".gz", ".gzip", ".bz2", ".xz")


def check_is_file(path: Path) -> None:
    """Refuse a path that is not a regular file, and suggest a similar name if it does not exist."""
    if not path.exists():
        beside = (x.name for x in path.parent.iterdir()) if path.parent.is_dir() else ()
        match = closest(path.name, beside)
        hint = f"Did you mean {path.with_name(match)}?" if match else "Check the name."
        raise DataError(f"{path}: no such file. {hint}")
    if not path.is_file():
        raise DataError(f"{path} is not a regular file. Save the data in one.")


def _opener(path: Path) -> Callable[..., Any] | None:
    """Return the function that decompresses this file, or None if it is not compressed."""
    with path.open("rb") as file:
        start = file.read(6)
    return next((x for magic, x in _OPENERS.items() if start.startswith(magic)), None)


def is_compressed(path: Path) -> bool:
    """Whether the content of a file is compressed with gzip, bzip2 or xz."""
    return _opener(path) is not None


def plain_name(path: Path) -> str:
    """Return the name of a file without an ending such as .gz."""
    return path.stem if path.suffix.lower() in _ENDINGS else path.name


class _UnpackedStream(io.RawIOBase):
    """The decompressed bytes of a file. It shows progress, and refuses damaged or huge content."""

    def __init__(self, path: Path, packed: IO[bytes], most_bytes: float, show: Show) -> None:
        opener = _opener(path)
        self._path, self._packed, self._most_bytes, self._show = path, packed, most_bytes, show
        self._content: Any = opener(packed) if opener else packed
        self._size, self._count = path.stat().st_size or 1, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._count

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._content.readinto(memoryview(buffer)[: 1 << 22])
            # bz2 and lzma take a later part that they cannot read for the end of the file.
            if not count and self._packed.read(1 << 12).strip(b"\0"):
                raise EOFError("a later part cannot be read")
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise OSError(error.errno, error.strerror, str(self._path)) from None
            raise DataError(
                f"{self._path}: the compressed file is cut short or damaged ({error}). "
                "Copy it again."
            ) from None
        self._count += count
        if self._count > self._most_bytes:
            raise DataError(f"{self._path} holds over {self._most_bytes / 2**30:g} GiB. Split it.")
        if self._count > max(ALWAYS_UNPACKED_BYTES, MAX_COMPRESSION * self._size):
            raise DataError(
                f"{self._path} unpacks to over {MAX_COMPRESSION} times its size, which is unusual. "
                "If it is the right file, unpack it first."
            )
        self._show(self._packed.tell() / self._size, "")
        return count


@contextlib.contextmanager
def open_bytes(path: Path, most_bytes: float = math.inf) -> Iterator[io.BufferedReader]:
    """Open a file that may be compressed. Its content tells that, because names are often wrong."""
    with path.open("rb") as packed, progress(f"Reading {path}") as show:
        yield io.BufferedReader(_UnpackedStream(path, packed, most_bytes, show), 1 << 16)


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Open a file that may be compressed, as text."""
    with open_bytes(path) as file:
        yield as_text(file)


def as_text(file: IO[bytes]) -> IO[str]:
    """Decode UTF-8, with or without a byte-order mark. Other bytes become the character U+FFFD."""
    return io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")


def read_lines(path: Path) -> Iterator[str]:
    """Iterate over the lines of a text file, without their line ends.

    If the last line has no line end, it is an `UnfinishedLine`.
    """
    return itertools.chain.from_iterable(_batches_of_lines(path))


class UnfinishedLine(str):
    """A last line without a line end. The file may have been cut off in the middle of it."""


def _batches_of_lines(path: Path) -> Iterator[list[str]]:
    """Yield the lines in lists, which is faster than yielding each line."""
    with open_text(path) as file:
        rest, count = "", 0
        while text := file.read(1 << 17):
            if not count and "\0" in text[:8]:
                raise DataError(f"{path} is not UTF-8 text. If it is UTF-16, save it as UTF-8.")
            lines = (rest + text).split("\n")
            if len(lines[0]) > MAX_LINE_LENGTH:
                raise DataError(
                    f"{path}, line {count + 1}: it is longer than {MAX_LINE_LENGTH:,} characters. "
                    "Is this a data file?"
                )
            rest = lines.pop()
            count += len(lines)
            yield lines
        if rest:
            yield [UnfinishedLine(rest)]


def read_sections(path: Path, title: str) -> Iterator[tuple[int, list[str]]]:
    """Cut a text file before each line in which the regular expression `title` is found.

    Yields the number of the first line of each section, and its lines. The first section is what
    comes before the first title, and may be empty.
    """
    is_title = re.compile(title).search
    start, lines, size = 1, list[str](), 0
    for at, line in enumerate(read_lines(path), 1):
        if is_title(line):
            yield start, lines
            start, lines, size = at, [], 0
        lines.append(line)
        size += len(line)
        check_text_size(len(lines), size, path, start)
    yield start, lines


def check_text_size(lines: int, characters: int, path: Path, first_line: int) -> None:
    """Refuse a file once more text has been read for one structure than the limits allow."""
    if lines > MAX_FRAME_LINES or characters > MAX_FRAME_CHARACTERS:
        raise DataError(
            f"{path}, line {first_line}: no structure ends within {MAX_FRAME_LINES:,} lines and "
            f"{MAX_FRAME_CHARACTERS >> 20} MiB from here. Is this a data file?"
        )


def is_blank(line: str) -> bool:
    """Whether a line is empty or a comment.

    Files that were joined with `cat` can have a byte-order mark in the middle, and DOS ends a file
    with the character 0x1a. Both are ignored.
    """
    return line.lstrip("\ufeff").lstrip()[:1] in ("", "#", "\x1a")


def to_float(word: str) -> float:
    """Parse a number, also in Fortran's notation `1.5D-3`."""
    try:
        return float(word)
    except ValueError:
        return float(word.lower().replace("d", "e").replace("−", "-"))


def to_floats(words: list[str], place: str) -> list[float]:
    """Parse several numbers, or raise a DataError that names their `place` in the file."""
    try:
        return [to_float(word) for word in words]
    except ValueError:
        found = " ".join(words)[:80]
        raise DataError(f"{place}: expected numbers, but found {found!r}. Correct it.") from None


@contextlib.contextmanager
def writing(path: Path, ending: str | None = None) -> Iterator[IO[bytes]]:
    """Open a file for writing, which appears only once it is complete.

    It is compressed as the ending of its name says, or as `ending` says if that is given.
    """
    with (
        working(f"Writing {path}"),
        replacing(path) as new,
        new.open("wb") as raw,
        _compressing(raw, ending or path.suffix.lower()) as file,
    ):
        yield file


def _compressing(file: IO[bytes], ending: str) -> Any:
    if ending in (".gz", ".gzip"):
        return gzip.GzipFile("", "wb", 1, file, mtime=0)  # higher levels gain little on floats
    if ending == ".bz2":
        return bz2.BZ2File(file, "wb")
    return lzma.LZMAFile(file, "wb") if ending == ".xz" else contextlib.nullcontext(file)
