"""Chooses the backend that runs a model."""

from importlib import import_module, metadata
from importlib.util import find_spec
from types import ModuleType

from tensorpotential.errors import OptionError, suggest
from tensorpotential.execution.cuda import nvrtc
from tensorpotential.execution.cuda.cards import card_index, may_have_card

FRAMEWORKS = {"tensorflow": "tf", "jax": "jax", "torch": "torch"}  # each with its folder here
BACKENDS = ("auto", "native", "cuda", "numpy", *FRAMEWORKS, "onnx")
# A framework was installed for CUDA if a package whose name begins like this is installed too.
_CUDA_PACKAGES = {"tensorflow": "nvidia-cuda-nvcc", "jax": "jax-cuda", "torch": "nvidia-cublas"}


def framework_module(backend: str) -> ModuleType:
    """Import the adapter for TensorFlow, JAX or PyTorch, and with it the framework."""
    return import_module(f"tensorpotential.execution.{FRAMEWORKS[backend]}.framework")


def has_gpu(backend: str, thorough: bool = False) -> bool:
    """Whether this framework is installed and can use a GPU.

    Importing a framework takes seconds, so that is done only after all cheaper checks have passed.
    One of those looks for CUDA: from pip, or a toolkit from conda, a module or the system.
    `thorough` skips it.
    """
    if not may_have_card() or find_spec(backend) is None:
        return False
    if not (thorough or nvrtc.installed_libraries()):
        names = ((x.name or "").lower().replace("_", "-") for x in metadata.distributions())
        if not any(name.startswith(_CUDA_PACKAGES[backend]) for name in names):
            return False
    return bool(framework_module(backend).has_gpu())


def choose_backend(
    backend: str, device: str | None = None, seek_gpu: bool = True, exact: bool = False
) -> str:
    """Check a backend's name, and replace "auto".

    That becomes "cuda" if there are a card and NVRTC, or else a framework with a GPU, or else
    "native". The CUDA engine is built for spline tables, so `exact` puts the frameworks first.
    """
    if backend not in BACKENDS:
        raise OptionError(f"there is no backend {backend!r}. {suggest(backend, BACKENDS)}")
    if backend == "cuda" and card_index(device) is None:
        raise OptionError(
            f"backend='cuda' cannot use device={device!r}. Name a card, such as 'cuda:1'."
        )
    if backend != "auto":
        return backend
    if not seek_gpu or str(device).lower() == "cpu":
        return "native"
    has_engine = may_have_card() and card_index(device) is not None and nvrtc.installed_libraries()
    if has_engine and not exact:
        return "cuda"
    return next(filter(has_gpu, FRAMEWORKS), "cuda" if has_engine else "native")
