"""GRACE machine-learned interatomic potentials. docs/api.md lists what is public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorpotential.compat.tensorpot import TensorPotential
    from tensorpotential.compat.tpmodel import TPModel
    from tensorpotential.execution.loading import load_model
    from tensorpotential.export.runtime_file import save_runtime_file
    from tensorpotential.learning.api import learn
    from tensorpotential.model import Model
    from tensorpotential.training.api import fit

__version__ = "1.0.0"
__all__ = [
    "Model",
    "TPModel",
    "TensorPotential",
    "__version__",
    "fit",
    "learn",
    "load_model",
    "save_runtime_file",
]

# Each name is imported when it is first used, so that importing the package costs nothing.
_MODULE_OF = {
    "Model": "model",
    "TPModel": "tpmodel",
    "TensorPotential": "tensorpot",
    "fit": "training.api",
    "learn": "learning.api",
    "load_model": "execution.loading",
    "save_runtime_file": "export.runtime_file",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
