"""Writing data files, which may be too large for the memory, so that each is whole or untouched."""

import bz2
import contextlib
import gzip
import lzma
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from tensorpotential.atomic_write import blaming, note_inputs, put_in_place, scratch_beside
from tensorpotential.errors import DataError
from tensorpotential.progress import working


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


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """The name for a new file, which takes the place of `path` once it is on disk."""
    with scratch_beside(path) as folder, blaming(path), working(f"Writing {path}"):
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
