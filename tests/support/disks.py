"""A disk that is full, and a folder that is read-only, also to root."""

import contextlib
import ctypes
import os
import resource
import sys
from pathlib import Path

_CAPABILITY_VERSION, _DAC_OVERRIDE = 0x20080522, 1 << 1


@contextlib.contextmanager
def files_limited_to(size):
    """Use capsys: pytest's own capture is a file too."""
    before, caching = resource.getrlimit(resource.RLIMIT_FSIZE), sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # Python would leave a cut .pyc file
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        sys.dont_write_bytecode = caching


@contextlib.contextmanager
def read_only(folder):
    """This thread gives up root's right to ignore permissions, if it has it."""
    libc, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    rights = (ctypes.c_uint32 * 6)()
    assert libc.capget(header, rights) == 0
    modes = {path: path.stat().st_mode for path in [Path(folder), *Path(folder).rglob("*")]}
    for path, mode in modes.items():
        os.chmod(path, mode & ~0o222)
    assert libc.capset(header, type(rights)(rights[0] & ~_DAC_OVERRIDE, *rights[1:])) == 0
    try:
        yield
    finally:
        libc.capset(header, rights)
        for path, mode in modes.items():
            os.chmod(path, mode)
