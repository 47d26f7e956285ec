"""Finds NVRTC, which is NVIDIA's compiler as a library, and compiles CUDA source with it."""

import ctypes
import os
import re
import shutil
import sys
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path

from tensorpotential.errors import CudaError, InstallationError

_CURE = (
    "Run `pip install nvidia-cuda-nvrtc-cu12`, install conda's cuda-nvrtc, or load a CUDA module."
)
_LIBRARY = re.compile(r"libnvrtc\.so\.(1[2-9]|[2-9]\d)")  # from CUDA 12 on


def _folders() -> Iterator[Path]:
    """Yield the folders in which pip, conda, a cluster's module or the system keep CUDA."""
    for packages in map(Path, sys.path):
        yield from sorted(packages.glob("nvidia/*/lib"))
    variables = ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "CUDA_ROOT")
    roots = [Path(x) for x in [sys.prefix, *map(os.environ.get, variables)] if x]
    if nvcc := shutil.which("nvcc"):
        roots.append(Path(nvcc).resolve().parents[1])
    yield from (root / name for root in roots for name in ("lib", "lib64"))
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    yield from (Path("/usr/local/cuda/lib64"), Path("/usr/lib64"), *Path("/usr/lib").glob("*-gnu"))


def installed_libraries() -> list[Path]:
    """List the copies of NVRTC. The oldest comes first, since most drivers can run its code."""
    if chosen := os.environ.get("GRACE_NVRTC"):
        return [Path(chosen)]
    found = [x for folder in _folders() for x in folder.glob("libnvrtc.so.*")]
    return sorted((x for x in found if _LIBRARY.fullmatch(x.name)), key=lambda x: x.name)


class Compiler:
    """One copy of NVRTC. Several threads may compile at once."""

    def __init__(self, path: Path) -> None:
        # NVRTC opens this library by its name alone, which fails outside of the loader's paths.
        for builtins in path.parent.glob("libnvrtc-builtins.so.*.*"):
            ctypes.CDLL(str(builtins))
        self._library = library = ctypes.CDLL(str(path))
        major, minor, count = c_int(), c_int(), c_int()
        library.nvrtcVersion(byref(major), byref(minor))
        library.nvrtcGetNumSupportedArchs(byref(count))
        library.nvrtcGetSupportedArchs(architectures := (c_int * count.value)())
        self.path, self.version = path, (major.value, minor.value)
        self.architectures = list(architectures)

    def compile(self, source: str, architecture: int) -> bytes:
        """Compile source into a cubin, which is the machine code for one architecture."""
        return self.compile_with_log(source, architecture)[0]

    def compile_with_log(self, source: str, architecture: int, *more: str) -> tuple[bytes, str]:
        """The same with further options. It also returns what the compiler has said."""
        library, program = self._library, c_void_p()
        words = [f"-arch=sm_{architecture}", "-std=c++17", "-default-device", *more]
        options = (c_char_p * len(words))(*(word.encode() for word in words))
        if library.nvrtcCreateProgram(byref(program), source.encode(), b"kernel.cu", 0, None, None):
            raise MemoryError("NVRTC cannot start on a kernel.")
        try:
            status = library.nvrtcCompileProgram(program, len(words), options)
            log = self._result(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if status:
                raise CudaError(f"{self.path} cannot compile a kernel:\n{log[-2000:]}")
            return self._result(program, "CUBIN"), log
        finally:
            library.nvrtcDestroyProgram(byref(program))

    def _result(self, program: c_void_p, kind: str) -> bytes:
        size = c_size_t()
        self._library[f"nvrtcGet{kind}Size"](program, byref(size))
        content = ctypes.create_string_buffer(size.value + 1)
        self._library[f"nvrtcGet{kind}"](program, content)
        return content.raw[: size.value]


@cache
def _opened(path: Path) -> Compiler:
    return Compiler(path)


def find_compiler(architecture: int, driver_version: int | None = None) -> Compiler:
    """Find an NVRTC for this architecture, whose code the driver can load if that is known.

    `architecture` is 90 for sm_90, and `driver_version` is 12040 for CUDA 12.4.
    """
    problems = []
    for path in installed_libraries():
        try:
            compiler = _opened(path)
        except (OSError, AttributeError) as error:
            problems.append(f"{path} cannot be loaded ({error})")
            continue
        if architecture not in compiler.architectures:
            known = ", ".join(f"sm_{x}" for x in compiler.architectures)
            problems.append(f"{path} cannot compile for sm_{architecture}, but only for {known}")
        elif driver_version and compiler.version[0] > driver_version // 1000:
            problems.append(f"{path} is newer than the driver's CUDA {driver_version // 1000}")
        else:
            return compiler
    problem = "; ".join(dict.fromkeys(problems)) or "it is not installed"
    raise InstallationError(f"the CUDA engine needs NVIDIA's compiler NVRTC: {problem}. {_CURE}")
