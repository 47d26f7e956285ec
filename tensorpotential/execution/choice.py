"""Which backend runs a model."""

import os
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType

from tensorpotential.errors import OptionError, suggest

FRAMEWORKS = {"tensorflow": "tf", "jax": "jax", "torch": "torch"}  # and their packages of ours
BACKENDS = ("auto", "native", "numpy", *FRAMEWORKS, "onnx")
_GPU_DRIVERS = (Path("/dev/nvidiactl"), Path("/dev/dxg"))
# What each has beside it if it was installed for CUDA. TensorFlow's XLA needs the compiler.
_CUDA_PACKAGES = {"tensorflow": "nvidia-cuda-nvcc", "jax": "jax-cuda", "torch": "nvidia-cublas"}


def framework_module(backend: str) -> ModuleType:
    return import_module(f"tensorpotential.execution.{FRAMEWORKS[backend]}.framework")


def has_gpu(backend: str) -> bool:
    """Imports the framework, which takes seconds, only if all else says yes."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return False
    if not any(path.exists() for path in _GPU_DRIVERS):
        return False
    names = {(found.name or "").lower().replace("_", "-") for found in metadata.distributions()}
    has_cuda = any(name.startswith(_CUDA_PACKAGES[backend]) for name in names)
    return backend in names and has_cuda and framework_module(backend).has_gpu()


def choose_backend(backend: str, seek_gpu: bool = True) -> str:
    if backend not in BACKENDS:
        raise OptionError(f"there is no backend {backend!r}. {suggest(backend, BACKENDS)}")
    if backend != "auto":
        return backend
    return next(filter(has_gpu, FRAMEWORKS if seek_gpu else ()), "native")
