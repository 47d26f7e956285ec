"""The optional packages."""

from importlib import import_module
from types import ModuleType

from tensorpotential.errors import MissingExtraError

_PACKAGES = {
    "data": "ase-db-backends dpdata",
    "dispersion": "dftd3",
    "jax": "jax",
    "onnx": "onnx onnxruntime tf2onnx",
    "torch": "torch",
    "torchsim": "torch-sim-atomistic",
}


def missing(module: str, extra: str, reason: object) -> MissingExtraError:
    return MissingExtraError(
        f"this needs {module} ({reason}). Run `pip install {_PACKAGES[extra]}`, or install "
        f"tensorpotential with its extra `{extra}`."
    )


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise missing(module, extra, error) from None
