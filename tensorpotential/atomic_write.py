"""Writing files and folders so that each is either complete or untouched."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path


def _temporary_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{uuid.uuid4().hex}.partial")


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """A full disk names no file, and the name of a temporary one means nothing to the user."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def write_atomically(files: Mapping[Path, bytes]) -> None:
    """None of the files gets its name before all are on disk. They get them in this order."""
    temporaries: dict[Path, Path] = {}
    try:
        for path, content in files.items():
            with blaming(path):
                temporaries[path] = _temporary_beside(path)
                with temporaries[path].open("xb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
        for path, temporary in temporaries.items():
            with blaming(path):
                temporary.replace(path)
    finally:
        for temporary in temporaries.values():
            temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """An empty folder on the file system of `path`, for as long as the block lasts."""
    with blaming(path):
        folder = _temporary_beside(path)
        folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def replace_folder(new: Path, path: Path, outdated: Collection[str] = ()) -> None:
    """Give `new` the name `path`. Of a folder that has it now, all is kept but what is `outdated`
    or has a namesake in `new`."""
    with blaming(path):
        if not path.exists():
            new.rename(path)
            return
        for entry in path.iterdir():
            if entry.name not in outdated and not (new / entry.name).exists():
                if entry.is_dir() and not entry.is_symlink():
                    shutil.copytree(entry, new / entry.name, symlinks=True)
                else:
                    shutil.copy2(entry, new / entry.name, follow_symlinks=False)
        old = path.rename(path.with_name(f"{path.name}.replaced-{uuid.uuid4().hex[:8]}"))
        try:
            new.rename(path)
        except BaseException:
            old.rename(path)
            raise
        shutil.rmtree(old, ignore_errors=True)
