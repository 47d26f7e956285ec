"""Compiles the LAMMPS plugin against a user's headers and MPI, with the runtime inside it."""

import importlib.util
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tensorpotential.atomic_write import scratch_beside
from tensorpotential.backends.library import library_path
from tensorpotential.errors import InstallationError, OptionError

_HEADER_FOLDERS = ("src", "include/lammps", "lammps/include/lammps", "lammps", ".")
_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()
_WHERE_HEADERS_ARE = (
    "Pass --lammps with a source tree, an install prefix, or the lammps folder of the PyPI wheel "
    "of the same release as your LAMMPS."
)

_log = logging.getLogger(__name__)


def _headers_in(root: Path) -> Path | None:
    folders = (root / name for name in _HEADER_FOLDERS)
    return next(
        (f for f in folders if (f / "pair.h").is_file() and (f / "lmptype.h").is_file()), None
    )


def _likely_roots() -> Iterator[Path]:
    for name in ("lmp", "lmp_mpi", "lmp_serial"):
        if program := shutil.which(name):
            yield Path(program).resolve().parents[1]
    if spec := importlib.util.find_spec("lammps"):
        yield from map(Path, spec.submodule_search_locations or ())


def find_headers(root: Path | None) -> Path:
    found = next(filter(None, map(_headers_in, [root] if root else _likely_roots())), None)
    if found is None:
        place = f"in {root}" if root else "beside lmp or in Python's lammps package"
        raise OptionError(f"there are no LAMMPS headers (pair.h) {place}. {_WHERE_HEADERS_ARE}")
    return found.resolve()


def version_of(headers: Path) -> int | None:
    """As yyyymmdd. An installation lacks version.h, but tells CMake and pip its version."""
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
        if date := re.search(r'(?:PACKAGE_VERSION "|lammps-)(\d{4})\.(\d+)\.(\d+)', text):
            return int(date[1]) * 10000 + int(date[2]) * 100 + int(date[3])
    return None


def _compiler(headers: Path, serial: bool) -> tuple[list[str], dict[str, str]]:
    plain = os.environ.get("CXX") or "c++"
    if serial:
        stubs = next((f for f in (headers / "STUBS", headers) if (f / "mpi.h").is_file()), None)
        if stubs is None:
            raise OptionError(
                f"--serial needs STUBS/mpi.h, which {headers} lacks. Use a source tree."
            )
        return [*shlex.split(plain), f"-I{stubs}"], {}
    if not shutil.which("mpicxx"):
        raise InstallationError(
            "there is no mpicxx on PATH. Load or activate the MPI that your LAMMPS uses; "
            "for a LAMMPS without MPI, pass --serial."
        )
    shown = subprocess.run(["mpicxx", "-show"], capture_output=True, text=True).stdout.split()
    if shown and not shutil.which(shown[0]):  # conda's wrapper names a compiler that is optional
        return ["mpicxx"], {"OMPI_CXX": plain, "MPICH_CXX": plain}
    return ["mpicxx"], {}


def _run(command: Sequence[object], environment: Mapping[str, str]) -> None:
    words = list(map(str, command))
    done = subprocess.run(
        words, capture_output=True, text=True, errors="replace", env={**os.environ, **environment}
    )
    if done.returncode:
        raise InstallationError(
            f"{shlex.join(words)} failed:\n{done.stderr[-3000:]}\nThe plugin needs a C++17 "
            "compiler, and the headers of a recent LAMMPS; it is tested with 22 Jul 2025."
        )


def build_plugin(
    output: Path, lammps: Path | None = None, sizes: str = "smallbig", serial: bool = False
) -> None:
    if output.suffix != ".so":
        raise OptionError(f"{output} must end in .so, so that it replaces no other kind of file.")
    headers, kit = find_headers(lammps), library_path().parent
    sources = sorted(kit.glob("lammps/*.cpp"))
    if not sources or not (kit / "libgrace.a").is_file():
        raise InstallationError(f"{kit} lacks the plugin's sources. Install tensorpotential again.")
    compiler, environment = _compiler(headers, serial)
    version = version_of(headers)
    _log.info("Compiling against %s, of LAMMPS version %s", headers, version or "unknown")
    if version is None:
        _log.warning("Without version.h, the plugin can check only roughly that it fits LAMMPS")
    flags = ["-std=c++17", "-O2", "-fPIC", f"-I{headers}", f"-I{kit / 'lammps'}"]
    flags += ["-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX", f"-DGRACE_LAMMPS_VERSION={version or 0}"]
    flags += ["-DLAMMPS_BIGBIG"] * (sizes == "bigbig") + shlex.split(os.environ.get("CXXFLAGS", ""))

    with scratch_beside(output) as scratch:
        objects = [scratch / f"{source.stem}.o" for source in sources]
        for source, target in zip(sources, objects, strict=True):
            _run([*compiler, *flags, "-c", source, "-o", target], environment)
            if sys.platform == "linux" and shutil.which("objcopy"):
                # Another version lacks some symbols. The plugin must still load, to say so.
                _run(["objcopy", "--wildcard", "--weaken-symbol=_Z*LAMMPS_NS*", target], {})
        # It calls no MPI function, and must not bring a second MPI into the process.
        linking = ["-Wl,--as-needed,--exclude-libs,ALL", "-pthread", "-ldl"]
        if sys.platform == "darwin":
            linking = ["-undefined", "dynamic_lookup"]
        trial = scratch / output.name
        _run(
            [*compiler, "-shared", *objects, kit / "libgrace.a", *linking, "-o", trial], environment
        )
        trial.replace(output)
