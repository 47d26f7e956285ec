"""Which backend runs a model."""

import os
from importlib import metadata
from pathlib import Path

from tensorpotential.errors import OptionError, suggest

BACKENDS = ("auto", "native", "numpy", "tensorflow")
_GPU_DRIVERS = (Path("/dev/nvidiactl"), Path("/dev/dxg"))


def _tensorflow_may_have_a_gpu() -> bool:
    """Without importing it, which takes seconds."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return False
    if not any(path.exists() for path in _GPU_DRIVERS):
        return False
    names = {(found.name or "").lower().replace("_", "-") for found in metadata.distributions()}
    # TensorFlow's CUDA extra brings the compiler along, which XLA needs and PyTorch does not.
    return "tensorflow" in names and any(name.startswith("nvidia-cuda-nvcc") for name in names)


def choose_backend(backend: str) -> str:
    if backend not in BACKENDS:
        raise OptionError(f"there is no backend {backend!r}. {suggest(backend, BACKENDS)}")
    if backend != "auto":
        return backend
    if _tensorflow_may_have_a_gpu():
        from tensorpotential.backends.tf.executor import has_gpu

        if has_gpu():
            return "tensorflow"
    return "native"


def usable_cpus() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    count = len(affinity(0)) if affinity else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(count, int(limit)) if limit.isdecimal() and int(limit) else count
