"""Finds the native runtime, and declares its C interface (cpp_export/include/grace.h)."""

import ctypes
import os
import sys
from ctypes import POINTER, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path

from tensorpotential.errors import (
    InstallationError,
    ModelError,
    OptionError,
    StructureError,
)

ABI_VERSION = 1
_FILE_NAME = "libgrace.dylib" if sys.platform == "darwin" else "libgrace.so"
_CURE = "Run `pip install .` in the checkout, which compiles it; or use backend='numpy'."
_ERRORS = {1: OptionError, 2: ModelError, 3: StructureError, 4: MemoryError}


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
        ("centers", POINTER(c_int32)),
        ("neighbors", POINTER(c_int32)),
        ("vectors", POINTER(c_double)),
        ("gradients", POINTER(c_double)),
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


def library_path() -> Path:
    """A checkout that shadows the installed package has no library, so search all of sys.path."""
    if chosen := os.environ.get("GRACE_LIBRARY"):
        return Path(chosen)
    for root in [Path(__file__).parents[2], *map(Path, sys.path)]:
        if (path := root / "tensorpotential" / "lib" / _FILE_NAME).is_file():
            return path.absolute()
    raise InstallationError(f"the native runtime, {_FILE_NAME}, is not installed. {_CURE}")


@cache
def load_library() -> ctypes.CDLL:
    path = library_path()
    try:
        library = ctypes.CDLL(str(path))
        weighted = library.grace_compute_weighted
        version = library.grace_abi_version()
        compute_batch = library.grace_compute_batch  # an older build has the same ABI without it
    except (OSError, AttributeError) as error:
        raise InstallationError(f"the native runtime cannot be loaded: {error}. {_CURE}") from None
    if version != ABI_VERSION:
        raise InstallationError(
            f"{path} has ABI version {version}, but this package needs {ABI_VERSION}. {_CURE}"
        )

    handle = POINTER(c_void_p)
    library.grace_model_load_bytes.argtypes = [c_char_p, c_size_t, c_int, handle]
    library.grace_workspace_create.argtypes = [c_void_p, c_int, handle]
    library.grace_compute.argtypes = [c_void_p, POINTER(CStructure), POINTER(CResults)]
    compute_batch.argtypes = [c_void_p, POINTER(CBatch), POINTER(CBatchResults)]
    library.grace_compute_output.argtypes = [
        c_void_p,
        POINTER(CStructure),
        c_char_p,
        c_void_p,
        c_size_t,
    ]
    weighted.argtypes = [c_void_p, POINTER(CStructure), c_void_p, POINTER(CResults)]
    library.grace_get_bonds.argtypes = [c_void_p, POINTER(CBonds)]
    for name, result in [
        ("model_free", None),
        ("workspace_free", None),
        ("workspace_threads", c_int),
        ("model_instruction_set", c_char_p),
    ]:
        function = getattr(library, f"grace_{name}")
        function.argtypes, function.restype = [c_void_p], result
    library.grace_last_error.restype = c_char_p
    return library


def check(status: int) -> None:
    if status:
        message = load_library().grace_last_error().decode(errors="replace")
        raise _ERRORS.get(status, RuntimeError)(message)
