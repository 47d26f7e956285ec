"""Opening data files, whatever their compression and line ends, and writing large ones."""

import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import lzma
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from tensorpotential.atomic_write import scratch_beside
from tensorpotential.errors import DataError
from tensorpotential.limits import MAX_LINE_LENGTH

_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ENDINGS = (".gz", ".gzip", ".bz2", ".xz")


def _opener(path: Path) -> Callable[..., Any] | None:
    with path.open("rb") as file:
        start = file.read(6)
    return next((x for magic, x in _OPENERS.items() if start.startswith(magic)), None)


def is_compressed(path: Path) -> bool:
    return _opener(path) is not None


def plain_name(path: Path) -> str:
    """Without the ending of a compression."""
    return path.stem if path.suffix.lower() in _ENDINGS else path.name


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Decompressed. The content tells how, since names often lie."""
    opener = _opener(path)
    try:
        with (opener or open)(path, "rb") as file:
            yield file
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if opener is None or getattr(error, "errno", None):
            raise
        raise DataError(
            f"{path}: the compressed file is cut short or damaged ({error}). Copy it again."
        ) from None


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    with open_bytes(path) as file:
        is_wide = file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        yield io.TextIOWrapper(file, "utf-16" if is_wide else "utf-8-sig", "replace")


def read_lines(path: Path) -> Iterator[str]:
    """Without their ends. A last line that has none is an `UnfinishedLine`."""
    return itertools.chain.from_iterable(_batches_of_lines(path))


class UnfinishedLine(str):
    """The file may have been cut here."""


def _batches_of_lines(path: Path) -> Iterator[list[str]]:
    with open_text(path) as file:
        rest, count = "", 0
        while text := file.read(1 << 17):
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


def to_float(word: str) -> float:
    """Also as Fortran writes it."""
    try:
        return float(word)
    except ValueError:
        return float(word.lower().replace("d", "e").replace("−", "-"))


@contextlib.contextmanager
def writing(path: Path, ending: str | None = None) -> Iterator[Any]:
    """A binary file, compressed as `ending` or its name says, that gets the name once complete."""
    with scratch_beside(path) as folder:
        with (folder / "file").open("wb") as raw:
            with _compressing(raw, ending or path.suffix.lower()) as file:
                yield file
            raw.flush()
            os.fsync(raw.fileno())
        try:
            (folder / "file").replace(path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None


def _compressing(file: IO[bytes], ending: str) -> Any:
    if ending in (".gz", ".gzip"):
        return gzip.GzipFile("", "wb", 1, file, mtime=0)  # floats gain little from more effort
    if ending == ".bz2":
        return bz2.BZ2File(file, "wb")
    return lzma.LZMAFile(file, "wb") if ending == ".xz" else contextlib.nullcontext(file)


def check_output(output: Path, inputs: Iterable[Path], flag: str) -> None:
    if output.is_dir():
        raise DataError(f"{output} is a folder. Name a file with {flag}.")
    if output.exists() and any(x.exists() and output.samefile(x) for x in inputs):
        raise DataError(f"{output} is an input, and would be lost. Name another file with {flag}.")
