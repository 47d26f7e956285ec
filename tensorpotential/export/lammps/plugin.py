"""Compiles the LAMMPS plugin against the user's LAMMPS headers and MPI.

The native runtime is linked into the plugin, so LAMMPS needs no other file of this package.
"""

import errno
import logging
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tensorpotential._support.atomic_write import scratch_beside, write_atomically
from tensorpotential._support.progress import working
from tensorpotential.errors import InstallationError, OptionError
from tensorpotential.execution.native.library import library_path
from tensorpotential.export.lammps.headers import find_headers, headers_for, string_abi, version_of
from tensorpotential.export.lammps.installation import (
    UnknownLammpsError,
    examine,
    find_command,
    find_program,
)
from tensorpotential.export.lammps.trial import try_plugin

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Target:
    """The LAMMPS that a plugin is built for."""

    headers: Path
    release: int | None  # as yyyymmdd
    sizes: str
    serial: bool
    program: Path | None = None  # if it is known, and can be run


def _find_target(root: Path | None, lmp: str | None, sizes: str | None, serial: bool) -> _Target:
    """See `build_plugin` for the arguments."""
    program = None if root and not lmp else find_program(lmp)
    if program:
        try:
            lammps = examine(program)
        except UnknownLammpsError as error:
            # On a cluster's login node, a LAMMPS with MPI may not start. Its headers still serve.
            try:
                root = find_headers(root, program)
            except OptionError:
                raise error from None
            _log.warning("The plugin cannot be tested, because %s", error)
        else:
            _log.info("%s", lammps)
            headers = find_headers(root) if root else headers_for(lammps)
            release, serial = version_of(headers) or lammps.release, serial or not lammps.mpi
            return _Target(headers, release, sizes or lammps.sizes, serial, program)
    headers = find_headers(root)
    return _Target(headers, version_of(headers), sizes or "smallbig", serial)


def _words_of(variable: str) -> list[str]:
    """Split an environment variable into words, as a shell would."""
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError:
        raise OptionError(f"the variable {variable} has a quote that is never closed.") from None


def _compiler(target: _Target, kit: Path) -> tuple[list[str], dict[str, str]]:
    """Return the compiler's command, and the environment variables that it needs."""
    plain = _words_of("CXX") or ["c++"]
    if not target.serial:
        # The MPI that is installed with a LAMMPS is its own, whichever is first on PATH.
        beside = target.program and shutil.which("mpicxx", path=target.program.parent)
        if not (wrapper := beside or shutil.which("mpicxx")):
            raise InstallationError(
                "there is no mpicxx on PATH. Load or activate the MPI that your LAMMPS uses; for "
                "PyPI's LAMMPS, run `pip install mpich`; for a LAMMPS without MPI, pass --serial."
            )
        shown = subprocess.run([wrapper, "-show"], capture_output=True).stdout.split()
        if not shown or shutil.which(shown[0]):  # conda's wrapper names a compiler that is optional
            return [wrapper], {}
    if not shutil.which(plain[0]):
        raise InstallationError(
            f"there is no C++ compiler {plain[0]} on PATH. Install g++ or clang, or conda-forge's "
            "cxx-compiler, or name one in the variable CXX."
        )
    if target.serial:
        return [*plain, f"-I{kit / 'lammps' / 'serial'}"], {}
    return [str(wrapper)], dict.fromkeys(["OMPI_CXX", "MPICH_CXX"], " ".join(plain))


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


def _compiler_flags(target: _Target, kit: Path) -> list[str]:
    headers, version = target.headers, target.release
    _log.info("Compiling against %s, of LAMMPS version %s", headers, version or "unknown")
    if version is None:
        _log.warning("Without version.h, the plugin can check only roughly that it fits LAMMPS")
    flags = ["-std=c++17", "-O2", "-fPIC", f"-I{kit / 'lammps'}", f"-I{headers}"]
    flags += ["-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX", f"-DGRACE_LAMMPS_VERSION={version or 0}"]
    if (abi := string_abi(headers, target.program)) is not None:
        flags.append(f"-D_GLIBCXX_USE_CXX11_ABI={abi}")
    return flags + ["-DLAMMPS_BIGBIG"] * (target.sizes == "bigbig")


def _linker_flags() -> list[str]:
    if sys.platform == "darwin":
        return ["-shared", "-undefined", "dynamic_lookup"]
    # The plugin must not load a second MPI library. With weak symbols, --as-needed links none.
    return ["-shared", "-Wl,--as-needed,--exclude-libs,ALL", "-pthread", "-ldl"]


def _as_one_source(sources: Sequence[Path]) -> bytes:
    """Join the sources, since most of the time for each would be spent in LAMMPS's headers."""
    lines = [f"#include <{source.name}>" for source in sources]
    # This Python's own comes first, since the one on PATH may be that of upstream GRACE.
    own = shutil.which("grace_utils", path=sysconfig.get_path("scripts"))
    if grace_utils := find_command(own or "grace_utils"):
        escaped = "".join(f"\\{byte:03o}" for byte in bytes(grace_utils))
        lines.insert(0, f'#define GRACE_UTILS "{escaped}"')
    return "\n".join([*lines, ""]).encode()


def build_plugin(
    output: Path,
    lammps: Path | None = None,
    lmp: str | None = None,
    sizes: str | None = None,
    serial: bool = False,
) -> None:
    """Compile the plugin into the shared library `output`, and test it if LAMMPS can be run.

    Args:
        output: The file to write.
        lammps: Where the headers are. If this is given without `lmp`, no LAMMPS is run.
        lmp: The LAMMPS program. By default, it is sought on PATH.
        sizes: The integer model, "smallbig" or "bigbig". By default, that of the program.
        serial: Build without MPI, whatever the program says.
    """
    if output.suffix != ".so":
        raise OptionError(f"{output} must end in .so, so that it replaces no other kind of file.")
    target, kit = _find_target(lammps, lmp, sizes, serial), library_path().parent
    sources, runtime = sorted(kit.glob("lammps/*.cpp")), kit / "libgrace.a"
    if not sources or not runtime.is_file():
        raise InstallationError(f"{kit} lacks the plugin's sources. Install tensorpotential again.")
    compiler, environment = _compiler(target, kit)
    own_flags = _words_of("CXXFLAGS")
    flags = _compiler_flags(target, kit) + own_flags

    with scratch_beside(output) as scratch, working("Compiling the plugin"):
        environment["TMPDIR"] = str(scratch)  # so that only one disk can be full
        whole, compiled, linked = scratch / "all.cpp", scratch / "all.o", scratch / "linked"
        write_atomically({whole: _as_one_source(sources)})
        _run([*compiler, *flags, "-c", whole, "-o", compiled], environment)
        if sys.platform == "linux" and shutil.which("objcopy"):
            # Make the symbols of LAMMPS and MPI weak. The plugin then loads even into a LAMMPS
            # that lacks some of them, and can report the mismatch.
            weak = [f"--weaken-symbol={x}" for x in ("_Z*LAMMPS_NS*", "*MPI_*", "ompi_*")]
            _run(["objcopy", "--wildcard", *weak, compiled], environment)
        _run(
            [*compiler, *own_flags, compiled, runtime, *_linker_flags(), "-o", linked], environment
        )
        if target.program:
            try_plugin(target.program, linked)
            _log.info("In a test, it gives the same energy and forces in LAMMPS as Python does")
        write_atomically({output: linked.read_bytes()})
