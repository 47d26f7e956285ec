"""Writing data files, which may be too large for the memory, so that each is whole or untouched."""

import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import lzma
import math
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from tensorpotential._support.atomic_write import (
    naming_file_in_errors,
    note_inputs,
    put_in_place,
    scratch_beside,
)
from tensorpotential._support.limits import ALWAYS_UNPACKED_BYTES, MAX_COMPRESSION, MAX_LINE_LENGTH
from tensorpotential._support.progress import Show, progress, working
from tensorpotential.errors import DataError, closest

# Opening data files, whatever their compression, encoding and line ends.

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ENDINGS = (".gz", ".gzip", ".bz2", ".xz")
_AS_WINDOWS = "tensorpotential.cp1252"


def _as_windows(error: Any) -> tuple[str, int]:
    """Bytes that are no UTF-8. One replacement for all would merge names that differ in them."""
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_AS_WINDOWS, _as_windows)


def check_is_file(path: Path) -> None:
    if path.is_dir():
        raise DataError(f"{path} is a folder. Name a file; grace_collect gathers VASP runs in one.")
    if not path.exists():
        beside = (x.name for x in path.parent.iterdir()) if path.parent.is_dir() else ()
        match = closest(path.name, beside)
        hint = f"Did you mean {path.with_name(match)}?" if match else "Check the name."
        raise DataError(f"{path}: no such file. {hint}")
    if not path.is_file():
        raise DataError(f"{path} is not a regular file. Save the data in one.")


def _opener(path: Path) -> Callable[..., Any] | None:
    with path.open("rb") as file:
        start = file.read(6)
    return next((x for magic, x in _OPENERS.items() if start.startswith(magic)), None)


def is_compressed(path: Path) -> bool:
    return _opener(path) is not None


def plain_name(path: Path) -> str:
    """Without the ending of a compression."""
    return path.stem if path.suffix.lower() in _ENDINGS else path.name


class _Unpacking(io.RawIOBase):
    """Shows progress, and ends at damage or at more content than a data file has."""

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
                f"{self._path} unpacks to over {MAX_COMPRESSION} times its size, unlike data. "
                "If it is the right file, unpack it first."
            )
        self._show(self._packed.tell() / self._size, "")
        return count


@contextlib.contextmanager
def open_bytes(path: Path, most_bytes: float = math.inf) -> Iterator[io.BufferedReader]:
    """Decompressed. The content tells how, since names often lie."""
    with path.open("rb") as packed, progress(f"Reading {path}") as show:
        yield io.BufferedReader(_Unpacking(path, packed, most_bytes, show), 1 << 16)


@contextlib.contextmanager
def open_text(path: Path, most_bytes: float = math.inf) -> Iterator[IO[str]]:
    with open_bytes(path, most_bytes) as file:
        if file.peek(2).startswith(UTF16_MARKS):
            yield io.TextIOWrapper(file, "utf-16", "replace")
        else:
            yield io.TextIOWrapper(file, "utf-8-sig", _AS_WINDOWS)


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


def is_blank(line: str) -> bool:
    """Or a comment. `cat` leaves byte-order marks in the middle, and DOS one for the end."""
    return line.lstrip("\ufeff").lstrip()[:1] in ("", "#", "\x1a")


def to_float(word: str) -> float:
    """Also as Fortran writes it."""
    try:
        return float(word)
    except ValueError:
        return float(word.lower().replace("d", "e").replace("−", "-"))


_OTHER_ENDINGS = """
    csv tsv tab psv txt text md tex html yaml yml toml jsonl ndjson xls xlsx ods parquet feather
    arrow h5 hdf hdf5 nc npy npz mat pt sql sqlite sqlite3 lmdb aselmdb lmp dump lammpstrj
    zip tar tgz zst 7z pdf svg jpg
    """.split()


def check_output(output: Path, inputs: Iterable[Path], flag: str) -> None:
    """To be called before the work, so that none is lost."""
    note_inputs(inputs := list(inputs))
    if output.is_dir():
        raise DataError(f"{output} is a folder. Name a file with {flag}.")
    if output.exists() and not output.is_file():  # such as /dev/null, which we would replace
        raise DataError(f"{output} is not a regular file. Name one with {flag}.")
    if output.exists() and any(x.exists() and output.samefile(x) for x in inputs):
        raise DataError(f"{output} is an input, and would be lost. Name another file with {flag}.")
    with scratch_beside(output):
        pass


def named_format(path: Path) -> str | None:
    """The format that a name promises: pickle, extxyz, or "other". None if it promises none."""
    from ase.io.formats import extension2format, ioformats

    name = Path(plain_name(path))
    ending = name.suffix.lower()[1:]
    if ending in ("pkl", "pckl", "pickle"):
        return "pickle"
    if ending in ("xyz", "extxyz", "exyz"):
        return "extxyz"
    known = {*extension2format, *ioformats, *_OTHER_ENDINGS} - {"", "dat", "data", "out"}
    return "other" if ending in known or re.search("POSCAR|CONTCAR", name.name) else None


def check_named_format(output: Path, format: str, flag: str) -> None:
    """Refuses a name that promises another format than the one that will be written."""
    is_text = format == "extxyz" and plain_name(output).lower().endswith(".txt")
    if named_format(output) not in (None, format) and not is_text:
        what = {
            "pickle": "a pickled DataFrame, as in .pkl.gz",
            "extxyz": "extended XYZ, as in .xyz",
        }
        raise DataError(
            f"{output}: the name promises another format, but this command writes {what[format]}. "
            f"Name such a file with {flag}."
        )


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """The name for a new file, which takes the place of `path` once it is on disk."""
    with scratch_beside(path) as folder, naming_file_in_errors(path), working(f"Writing {path}"):
        new = folder.absolute() / "file"
        yield new
        put_in_place(new, path)


@contextlib.contextmanager
def writing(path: Path, ending: str | None = None) -> Iterator[IO[bytes]]:
    """Compressed as `ending` or the name says."""
    with (
        replacing(path) as new,
        new.open("wb") as raw,
        _compressing(raw, ending or path.suffix.lower()) as file,
    ):
        yield file


def _compressing(file: IO[bytes], ending: str) -> Any:
    if ending in (".gz", ".gzip"):
        return gzip.GzipFile("", "wb", 1, file, mtime=0)  # floats gain little from more effort
    if ending == ".bz2":
        return bz2.BZ2File(file, "wb")
    return lzma.LZMAFile(file, "wb") if ending == ".xz" else contextlib.nullcontext(file)
