"""Chooses the backend that runs a model."""

import os
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from tensorpotential.errors import OptionError, suggest

FRAMEWORKS = {"tensorflow": "tf", "jax": "jax", "torch": "torch"}  # each with its folder here
BACKENDS = ("auto", "native", "numpy", *FRAMEWORKS, "onnx")
_GPU_DRIVERS = (Path("/dev/nvidiactl"), Path("/dev/dxg"))
# A framework was installed for CUDA if a package whose name begins like this is installed too.
_CUDA_PACKAGES = {"tensorflow": "nvidia-cuda-nvcc", "jax": "jax-cuda", "torch": "nvidia-cublas"}


def framework_module(backend: str) -> ModuleType:
    """Import the adapter for TensorFlow, JAX or PyTorch, and with it the framework."""
    return import_module(f"tensorpotential.execution.{FRAMEWORKS[backend]}.framework")


def has_gpu(backend: str, thorough: bool = False) -> bool:
    """Whether this framework is installed and can use a GPU.

    Importing a framework takes seconds, so that is done only after all cheaper checks have passed.
    One of those looks for pip's CUDA packages. `thorough` skips it, to find any other CUDA too.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return False
    if not any(path.exists() for path in _GPU_DRIVERS):
        return False
    names = {(found.name or "").lower().replace("_", "-") for found in metadata.distributions()}
    has_cuda = any(name.startswith(_CUDA_PACKAGES[backend]) for name in names)
    may_have_gpu = find_spec(backend) is not None if thorough else backend in names and has_cuda
    return may_have_gpu and framework_module(backend).has_gpu()


def choose_backend(backend: str, seek_gpu: bool = True) -> str:
    """Check a backend's name. "auto" becomes a framework with a GPU, or else "native"."""
    if backend not in BACKENDS:
        raise OptionError(f"there is no backend {backend!r}. {suggest(backend, BACKENDS)}")
    if backend != "auto":
        return backend
    return next(filter(has_gpu, FRAMEWORKS if seek_gpu else ()), "native")
