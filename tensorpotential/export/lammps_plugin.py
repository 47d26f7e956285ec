"""Compiles the LAMMPS plugin against the user's LAMMPS headers and MPI.

The native runtime is linked into the plugin, so LAMMPS needs no other file of this package.
"""

import errno
import importlib.util
import logging
import mmap
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tensorpotential._support.atomic_write import scratch_beside, write_atomically
from tensorpotential._support.progress import working
from tensorpotential.errors import InstallationError, OptionError
from tensorpotential.execution.native.library import library_path

_HEADER_FOLDERS = ("src", "include/lammps", "lammps/include/lammps", "lammps", ".")
_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()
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
    return next(
        (f for f in folders if (f / "pair.h").is_file() and (f / "lmptype.h").is_file()), None
    )


def _likely_roots() -> Iterator[Path]:
    """Yield the folders of the LAMMPS installations on PATH and in Python's environment."""
    for name in ("lmp", "lmp_mpi", "lmp_serial"):
        if program := shutil.which(name):
            yield Path(program).resolve().parents[1]
    if spec := importlib.util.find_spec("lammps"):
        yield from map(Path, spec.submodule_search_locations or ())


def find_headers(root: Path | None) -> Path:
    """Find the folder with LAMMPS's headers below `root`, or else in the usual places."""
    found = next(filter(None, map(_headers_in, [root] if root else _likely_roots())), None)
    if found is None:
        place = f"in {root}" if root else "beside lmp or in Python's lammps package"
        raise OptionError(f"there are no LAMMPS headers (pair.h) {place}. {_WHERE_HEADERS_ARE}")
    return found.resolve()


def version_of(headers: Path) -> int | None:
    """Return the release date of this LAMMPS as yyyymmdd, or None if it is unknown.

    An installed LAMMPS has no version.h, so the files that it leaves for CMake and pip are read
    too.
    """
    if (headers / "version.h").is_file():
        text = (headers / "version.h").read_text(errors="replace")
        if date := re.search(
            rf'LAMMPS_VERSION\s+"(\d+) ?({"|".join(_MONTHS)})\w* ?(\d{{4}})', text
        ):
            return int(date[3]) * 10000 + (_MONTHS.index(date[2]) + 1) * 100 + int(date[1])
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


def string_abi(headers: Path) -> int | None:
    """Return the value of _GLIBCXX_USE_CXX11_ABI that this LAMMPS was built with, if known.

    The plugin must use the same, or it crashes. Compilers default to 1, but PyPI's older wheels
    have 0.
    """
    prefix = headers.parent.parent
    for library in [*prefix.glob("liblammps.so*"), *prefix.glob("lib*/liblammps*.so*")]:
        with (
            library.open("rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
        ):
            for abi, symbol in _WARNING_SYMBOLS.items():
                if content.find(symbol) >= 0:
                    return abi
    return None


def _words_of(variable: str) -> list[str]:
    """Split an environment variable into words, as a shell would."""
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError:
        raise OptionError(f"the variable {variable} has a quote that is never closed.") from None


def _compiler(headers: Path, serial: bool) -> tuple[list[str], dict[str, str]]:
    """Return the compiler's command, and the environment variables that it needs."""
    plain = _words_of("CXX") or ["c++"]
    if serial:
        stubs = next((f for f in (headers / "STUBS", headers) if (f / "mpi.h").is_file()), None)
        if stubs is None:
            raise OptionError(
                f"--serial needs STUBS/mpi.h, which {headers} lacks. Use a source tree."
            )
        return [*plain, f"-I{stubs}"], {}
    if not shutil.which("mpicxx"):
        raise InstallationError(
            "there is no mpicxx on PATH. Load or activate the MPI that your LAMMPS uses; "
            "for PyPI's LAMMPS, run `pip install mpich`; for a LAMMPS without MPI, pass --serial."
        )
    shown = subprocess.run(["mpicxx", "-show"], capture_output=True).stdout.split()
    if shown and not shutil.which(shown[0]):  # conda's wrapper names a compiler that is optional
        return ["mpicxx"], dict.fromkeys(["OMPI_CXX", "MPICH_CXX"], " ".join(plain))
    return ["mpicxx"], {}


def _run(command: Sequence[object], environment: Mapping[str, str]) -> None:
    """Run a step of the build. If it fails, raise an error with its output and the likely cure."""
    words = list(map(str, command))
    environment = {**os.environ, **environment, "LC_ALL": "C"}  # its messages are searched below
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", env=environment)
    if not done.returncode:
        return
    cure = (
        "The plugin needs a C++17 compiler, and the headers of a recent LAMMPS; it is tested with "
        "those from 2 Aug 2023 to 22 Jul 2025."
    )
    if any(os.strerror(code) in done.stderr for code in (errno.ENOSPC, errno.EDQUOT)):
        cure = "The disk is full. Make room, or name another place with -o."
    raise InstallationError(f"{shlex.join(words)} failed:\n{done.stderr[-3000:]}\n{cure}")


def _compiler_flags(headers: Path, kit: Path, sizes: str) -> list[str]:
    version = version_of(headers)
    _log.info("Compiling against %s, of LAMMPS version %s", headers, version or "unknown")
    if version is None:
        _log.warning("Without version.h, the plugin can check only roughly that it fits LAMMPS")
    flags = ["-std=c++17", "-O2", "-fPIC", f"-I{kit / 'lammps'}", f"-I{headers}"]
    flags += ["-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX", f"-DGRACE_LAMMPS_VERSION={version or 0}"]
    if (abi := string_abi(headers)) is not None:
        flags.append(f"-D_GLIBCXX_USE_CXX11_ABI={abi}")
    return flags + ["-DLAMMPS_BIGBIG"] * (sizes == "bigbig")


def _linker_flags() -> list[str]:
    if sys.platform == "darwin":
        return ["-shared", "-undefined", "dynamic_lookup"]
    # The plugin must not load a second MPI library. With weak symbols, --as-needed links none.
    return ["-shared", "-Wl,--as-needed,--exclude-libs,ALL", "-pthread", "-ldl"]


def build_plugin(
    output: Path, lammps: Path | None = None, sizes: str = "smallbig", serial: bool = False
) -> None:
    """Compile the plugin into the shared library `output`.

    `lammps` is where to look for the headers. `sizes` is the integer model of that LAMMPS,
    "smallbig" or "bigbig". `serial` is for a LAMMPS without MPI.
    """
    if output.suffix != ".so":
        raise OptionError(f"{output} must end in .so, so that it replaces no other kind of file.")
    headers, kit = find_headers(lammps), library_path().parent
    sources, runtime = sorted(kit.glob("lammps/*.cpp")), kit / "libgrace.a"
    if not sources or not runtime.is_file():
        raise InstallationError(f"{kit} lacks the plugin's sources. Install tensorpotential again.")
    compiler, environment = _compiler(headers, serial)
    own_flags = _words_of("CXXFLAGS")
    flags = _compiler_flags(headers, kit, sizes) + own_flags

    with scratch_beside(output) as scratch, working("Compiling the plugin"):
        environment["TMPDIR"] = str(scratch)  # so that only one disk can be full
        # Compile all sources as one file, since most of the time is spent in LAMMPS's headers.
        whole, compiled, linked = scratch / "all.cpp", scratch / "all.o", scratch / "linked"
        write_atomically({whole: "".join(f"#include <{x.name}>\n" for x in sources).encode()})
        _run([*compiler, *flags, "-c", whole, "-o", compiled], environment)
        if sys.platform == "linux" and shutil.which("objcopy"):
            # Make the symbols of LAMMPS and MPI weak. The plugin then loads even into a LAMMPS
            # that lacks some of them, and can report the mismatch.
            weak = [f"--weaken-symbol={x}" for x in ("_Z*LAMMPS_NS*", "*MPI_*", "ompi_*")]
            _run(["objcopy", "--wildcard", *weak, compiled], environment)
        _run(
            [*compiler, *own_flags, compiled, runtime, *_linker_flags(), "-o", linked], environment
        )
        write_atomically({output: linked.read_bytes()})
