"""Builds the stand-ins for NVIDIA's driver and compiler, which run the CUDA engine on a CPU."""

import ctypes
import hashlib
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import filelock
import pytest

from support import ROOT
from tensorpotential.execution.cuda.generator.settings import Tuning

SOURCES = ROOT / "tests" / "cuda" / "stand_in"
RUNTIME = ROOT / "cpp_export" / "runtime"
TINY_TWO_LAYERS = ROOT / "cpp_export/tests/seeds/two_layers.grace"  # with the output "further"

# With these sizes a narrow model gets the kernels of a wide one, and has them cut into parts.
AS_IF_WIDE = Tuning(heavy=100, linear_columns=16, product_live=24, bond_terms=24)


def nvidia_headers(name):
    """The folder of one of NVIDIA's headers, which the extra `test` installs."""
    for packages in map(Path, sys.path):
        for header in sorted(packages.glob(f"nvidia/*/include/{name}"), reverse=True):
            return header.parent
    pytest.skip(f"needs NVIDIA's {name}, from the extra `test`")


@cache
def stand_in_folder():
    """Build the stand-ins, unless that has been done for the present sources."""
    sources = [*sorted(SOURCES.iterdir()), RUNTIME / "cuda" / "driver.h"]
    digest = hashlib.sha256(b"".join(x.read_bytes() for x in sources)).hexdigest()[:12]
    folder = ROOT / "build" / "stand-in" / digest
    folder.mkdir(parents=True, exist_ok=True)
    headers = [f"-I{x}" for x in (nvidia_headers("cuda.h"), nvidia_headers("nvrtc.h"), RUNTIME)]
    with filelock.FileLock(folder / "lock"):
        if not (folder / "ready").exists():
            for name, files in {"driver": ["driver", "shim"], "nvrtc": ["nvrtc"]}.items():
                command = ["c++", "-std=c++20", "-O2", "-fPIC", "-shared", "-pthread", *headers]
                command += [SOURCES / f"{x}.cpp" for x in files]
                library = f"lib{name}.so"
                command += [f"-Wl,-soname,{folder / library}", "-ldl", "-o", folder / library]
                subprocess.run(command, check=True)
            shutil.copy(SOURCES / "shim.h", folder)
            (folder / "ready").touch()
    return folder


def stand_in_environment():
    folder = stand_in_folder()
    return {
        "GRACE_CUDA_DRIVER": str(folder / "libdriver.so"),
        "GRACE_NVRTC": str(folder / "libnvrtc.so"),
        "STAND_IN_FOLDER": str(folder),
    }


def counter(name):
    """One of the stand-in driver's counters, such as "launches"."""
    driver = ctypes.CDLL(stand_in_environment()["GRACE_CUDA_DRIVER"])
    return ctypes.c_longlong.in_dll(driver, f"stand_in_{name}").value
