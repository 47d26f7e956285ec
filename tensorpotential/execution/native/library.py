"""Finds the native runtime, and declares its C interface (cpp_export/include/grace.h)."""

import ctypes
import os
import sys
from ctypes import POINTER, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from tensorpotential.errors import (
    CudaError,
    GpuCheckError,
    InstallationError,
    ModelError,
    OptionError,
    StructureError,
)

ABI_VERSION = 1
_FILE_NAME = "libgrace.dylib" if sys.platform == "darwin" else "libgrace.so"
_CURE = "Run `pip install .` in the checkout, which compiles it."
_ERRORS = {
    1: OptionError,
    2: ModelError,
    3: StructureError,
    4: MemoryError,
    7: CudaError,
    8: GpuCheckError,
}


class CStructure(ctypes.Structure):
    _fields_ = (
        ("atom_count", c_int64),
        ("positions", c_void_p),
        ("species", c_void_p),
        ("cell", c_double * 9),
        ("periodic", c_int32 * 3),
    )


class CResults(ctypes.Structure):
    _fields_ = (
        ("energies", c_void_p),
        ("forces", c_void_p),
        ("atom_virials", c_void_p),
        ("keep_bonds", c_int32),
        ("energy", c_double),
        ("virial", c_double * 6),
        ("shortest_distance", c_double),
        ("flux_virials", c_void_p),
    )


class CBonds(ctypes.Structure):
    _fields_ = (
        ("count", c_int64),
        ("centers", c_void_p),
        ("neighbors", c_void_p),
        ("vectors", c_void_p),
        ("gradients", c_void_p),
    )


class CBatch(ctypes.Structure):
    _fields_ = (
        ("structure_count", c_int64),
        ("atom_counts", c_void_p),
        ("positions", c_void_p),
        ("species", c_void_p),
        ("cells", c_void_p),
        ("periodic", c_void_p),
    )


class CBatchResults(ctypes.Structure):
    _fields_ = (
        ("statuses", c_void_p),
        ("total_energies", c_void_p),
        ("virials", c_void_p),
        ("shortest_distances", c_void_p),
        ("energies", c_void_p),
        ("forces", c_void_p),
        ("atom_virials", c_void_p),
    )


class CCard(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("architecture", c_int32),
        ("driver_version", c_int32),
        ("name", ctypes.c_char * 256),
    )


def library_path() -> Path:
    """A checkout that shadows the installed package has no library, so search all of sys.path."""
    if chosen := os.environ.get("GRACE_LIBRARY"):
        return Path(chosen)
    for root in [Path(__file__).parents[3], *map(Path, sys.path)]:
        if (path := root / "tensorpotential" / "lib" / _FILE_NAME).is_file():
            return path.absolute()
    raise InstallationError(f"the native runtime, {_FILE_NAME}, is not installed. {_CURE}")


InterruptCallback = ctypes.CFUNCTYPE(c_int, c_void_p)
_HANDLE, _STRUCTURE = POINTER(c_void_p), POINTER(CStructure)
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, and then the arguments
    "grace_last_error": (c_char_p,),
    "grace_model_load_bytes": (c_int, c_char_p, c_size_t, c_int, _HANDLE),
    "grace_model_free": (None, c_void_p),
    "grace_model_instruction_set": (c_char_p, c_void_p),
    "grace_cuda_describe_card": (c_int, c_int, POINTER(CCard)),
    "grace_model_on_cuda": (c_int, c_void_p, c_int, c_char_p, _HANDLE),
    "grace_model_on_cuda_bytes": (c_int, c_void_p, c_int, c_char_p, c_size_t, _HANDLE),
    "grace_used_gpu": (c_int, c_void_p),
    "grace_computed_atoms": (c_int64, c_void_p),
    "grace_default_thread_count": (c_int,),
    "grace_workspace_create": (c_int, c_void_p, c_int, _HANDLE),
    "grace_workspace_free": (None, c_void_p),
    "grace_workspace_set_interrupt": (None, c_void_p, InterruptCallback, c_void_p),
    "grace_compute": (c_int, c_void_p, _STRUCTURE, POINTER(CResults)),
    "grace_compute_weighted": (c_int, c_void_p, _STRUCTURE, c_void_p, POINTER(CResults)),
    "grace_compute_batch": (c_int, c_void_p, POINTER(CBatch), POINTER(CBatchResults)),
    "grace_compute_output": (c_int, c_void_p, _STRUCTURE, c_char_p, c_void_p, c_size_t),
    "grace_get_bonds": (c_int, c_void_p, POINTER(CBonds)),
    # These are private, and are declared in cpp_export/runtime/fit_interface.cpp.
    "grace_fit_create": (c_int, c_char_p, c_size_t, c_int, c_int, c_size_t, _HANDLE),
    "grace_fit_free": (None, c_void_p),
    "grace_fit_set_operands": (c_int, c_void_p, c_void_p),
    "grace_fit_forward": (c_int, c_void_p, c_int64, *[c_void_p] * 4, POINTER(CResults)),
    "grace_fit_backward": (c_int, c_void_p, c_void_p, c_void_p, c_void_p),
    "grace_fit_take_gradient": (c_int, c_void_p, c_void_p),
}


@cache
def load_library() -> ctypes.CDLL:
    path = library_path()
    try:
        library = ctypes.CDLL(str(path))
        version = library.grace_abi_version()
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(library, name)  # an older build of the same ABI can lack one
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise InstallationError(f"the native runtime cannot be loaded: {error}. {_CURE}") from None
    if version != ABI_VERSION:
        raise InstallationError(
            f"{path} has ABI version {version}, but this package needs {ABI_VERSION}. {_CURE}"
        )
    return library


def check(status: int) -> None:
    if status:
        message = load_library().grace_last_error().decode(errors="replace")
        raise _ERRORS.get(status, RuntimeError)(message)
