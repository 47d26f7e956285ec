"""Unpacking and checking of downloaded archives.

An archive may hold only plain files and folders, and nothing is written outside the target folder.
"""

import gzip
import os
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from tensorpotential._support.limits import MAX_UNPACKED_BYTES
from tensorpotential.errors import ModelError


class DamagedArchive(Exception):
    """The archive is corrupt. Downloading it again may help."""


def _parts(member: tarfile.TarInfo) -> tuple[str, ...]:
    """The parts of an entry's path, if it is safe to unpack."""
    path = PurePosixPath(member.name)
    if path.is_absolute() or ".." in path.parts or "\\" in member.name:
        raise ModelError(f"its entry {member.name!r} would lie outside the model's folder.")
    if not (member.isfile() or member.isdir()):
        raise ModelError(f"its entry {member.name!r} is a link or a device, not a plain file.")
    return path.parts


def unpack(archive: BinaryIO, target: Path) -> None:
    """Unpack a .tar.gz file into the target folder.

    The archive's owners and modes are ignored, so the umask decides who can read a shared cache.
    """
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            room = MAX_UNPACKED_BYTES
            for member in tar:
                if (room := room - member.size) < 0:
                    raise ModelError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB.")
                path = target.joinpath(*_parts(member))
                content = tar.extractfile(member)
                (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
                if content is not None and not path.name.startswith("._"):  # macOS adds such files
                    with path.open("wb") as file:
                        shutil.copyfileobj(content, file, 1 << 20)
                        file.flush()
                        os.fsync(file.fileno())
            while stream.read(1 << 20):  # gzip's checksum is at the very end
                pass
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise ModelError("it has a file and a folder of the same name.") from None
    except (gzip.BadGzipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise DamagedArchive(f"it is not a valid .tar.gz file: {error}") from None


def check_zip(archive: BinaryIO) -> None:
    """Raise DamagedArchive unless this is an intact zip file, as an .npz file is."""
    try:
        with zipfile.ZipFile(archive) as content:
            if name := content.testzip():
                raise zipfile.BadZipFile(f"{name} fails its checksum")
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DamagedArchive(f"it is not a valid .npz file: {error}") from None
