"""Writing data files, which may be too large for the memory, so that each is whole or untouched."""

import bz2
import contextlib
import gzip
import lzma
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from tensorpotential.atomic_write import blaming, note_inputs, put_in_place, scratch_beside
from tensorpotential.data.files import plain_name
from tensorpotential.errors import DataError
from tensorpotential.progress import working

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
