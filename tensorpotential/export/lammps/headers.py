"""Finds the C++ headers of a LAMMPS, or fetches those of its release with pip."""

import importlib.util
import logging
import mmap
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

from tensorpotential._support.atomic_write import scratch_beside
from tensorpotential._support.progress import working
from tensorpotential.errors import InstallationError, OptionError
from tensorpotential.export.lammps.installation import Installation, date_parts, release_in
from tensorpotential.foundation.cache import cache_folder

_HEADER_FOLDERS = ("src", "include/lammps", "lammps/include/lammps", "lammps", ".")
_WHERE_HEADERS_ARE = (
    "Pass --lammps with a source tree, an install prefix, or the lammps folder of the PyPI wheel "
    "of the same release as your LAMMPS."
)

# How the name of LAMMPS's Error::warning(const std::string&, ...) is mangled, for each value of
# _GLIBCXX_USE_CXX11_ABI.
_WARNING_SYMBOLS = {
    0: b"_ZN9LAMMPS_NS5Error7warningERKSs",
    1: b"_ZN9LAMMPS_NS5Error7warningERKNSt7__cxx11",
}

_log = logging.getLogger(__name__)


def _headers_in(root: Path) -> Path | None:
    folders = (root / name for name in _HEADER_FOLDERS)
    found = (f for f in folders if (f / "pair.h").is_file() and (f / "lmptype.h").is_file())
    return next(map(Path.resolve, found), None)


def _roots_around(program: Path | None) -> Iterator[Path]:
    """Yield the folders that may hold a program's installation or its source, the likeliest first.

    The `lmp` from PyPI is a script, which starts the program in Python's package.
    """
    if program:
        folder = program.resolve().parent
        yield from [folder, folder.parent, *folder.parent.glob("lib*/python*/site-packages/lammps")]
    if spec := importlib.util.find_spec("lammps"):
        yield from map(Path, spec.submodule_search_locations or ())


def find_headers(root: Path | None, program: Path | None = None) -> Path:
    """Find the folder with LAMMPS's headers below `root`, or else in the usual places."""
    found = next(filter(None, map(_headers_in, [root] if root else _roots_around(program))), None)
    if found is None:
        place = f"in {root}" if root else "here, since there is no lmp on PATH to ask"
        cure = _WHERE_HEADERS_ARE if root else "Activate your LAMMPS, or name it with --lmp."
        raise OptionError(f"there are no LAMMPS headers (pair.h) {place}. {cure}")
    return found


def headers_for(lammps: Installation) -> Path:
    """Find the headers of this LAMMPS. If it has none, fetch them."""
    prefix = lammps.program.resolve().parents[1]
    for headers in filter(None, map(_headers_in, _roots_around(lammps.program))):
        release = version_of(headers)
        if release == lammps.release or (release is None and headers.is_relative_to(prefix)):
            return headers
    folder = cache_folder() / ".lammps" / f"{lammps.release}.{lammps.update}"
    if not folder.is_dir():
        _fetch(lammps, folder)
    return find_headers(folder)


def _fetch(lammps: Installation, folder: Path) -> None:
    """Fill `folder` with the headers from PyPI's wheel of this release. Nothing is installed."""
    version = ".".join(map(str, date_parts(lammps.release)))
    _log.info("It has no C++ headers, so pip fetches those of lammps %s into %s", version, folder)
    pip = [sys.executable, "-I", "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
    with scratch_beside(folder) as scratch, working("Fetching the headers"):
        # The updates of a release rarely change its headers. The nearest earlier one is preferred.
        for versions in (f">={version},<{version}.{lammps.update + 1}", f"=={version}.*"):
            command = [*pip, "--dest", str(scratch), f"lammps{versions}"]
            done = subprocess.run(command, capture_output=True, errors="replace")
            if wheel := next(scratch.glob("*.whl"), None):
                break
        else:
            raise InstallationError(
                f"{lammps.program} has no C++ headers, and pip cannot fetch lammps {version}:\n"
                f"{done.stderr.strip()[-600:]}\n{_WHERE_HEADERS_ARE}"
            )
        with zipfile.ZipFile(wheel) as archive:
            wanted = [x for x in archive.namelist() if x.startswith("lammps/include/")]
            archive.extractall(scratch, wanted)
        if not _headers_in(scratch / "lammps"):
            raise InstallationError(f"{wheel.name} has no C++ headers. {_WHERE_HEADERS_ARE}")
        try:
            (scratch / "lammps").rename(folder)
        except OSError:
            if not folder.is_dir():  # otherwise another job has been faster
                raise


def version_of(headers: Path) -> int | None:
    """Return the release date of this LAMMPS as yyyymmdd, or None if it is unknown.

    An installed LAMMPS has no version.h, so the files that it leaves for CMake and pip are read
    too.
    """
    if (headers / "version.h").is_file():
        text = (headers / "version.h").read_text(errors="replace")
        if release := release_in(text.partition("LAMMPS_VERSION")[2]):
            return release
    prefix = headers.parent.parent
    patterns = [f"{lib}cmake/LAMMPS/LAMMPSConfigVersion.cmake" for lib in ("", "lib*/")]
    texts = [p.read_text(errors="replace") for pattern in patterns for p in prefix.glob(pattern)]
    texts += [p.name for p in prefix.parent.glob("lammps-*.dist-info") if prefix.name == "lammps"]
    for text in texts:
        if number := re.search(r'PACKAGE_VERSION "(\d{8})', text):  # up to 29 Aug 2024
            return int(number[1])
        if date := re.search(r'(?:PACKAGE_VERSION "|lammps-)(\d{4})\.(\d+)\.(\d+)', text):
            return int(date[1]) * 10000 + int(date[2]) * 100 + int(date[3])
    return None


def string_abi(headers: Path, program: Path | None = None) -> int | None:
    """Return the value of _GLIBCXX_USE_CXX11_ABI that this LAMMPS was built with, if known.

    The plugin must use the same, or it crashes. Compilers default to 1, but PyPI's older wheels
    have 0.
    """
    roots = [*(_roots_around(program) if program else ()), headers.parent.parent]
    patterns = ("liblammps*.so*", "lib*/liblammps*.so*")
    libraries = [x for root in roots for pattern in patterns for x in root.glob(pattern)]
    for library in filter(None, [program, *libraries]):
        with (
            library.open("rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
        ):
            for abi, symbol in _WARNING_SYMBOLS.items():
                if content.find(symbol) >= 0:
                    return abi
    return None
