"""Imports optional third-party packages, and silences the log messages of others."""

import contextlib
import logging
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

from tensorpotential.errors import MissingExtraError

_PACKAGES = {
    "data": "ase-db-backends dpdata",
    "dispersion": "dftd3",
    "jax": "jax",
    "mpi": "mpi4py",
    "onnx": "onnx onnxruntime tf2onnx",
    "torch": "torch",
    "torchsim": "torch-sim-atomistic",
}


def missing(module: str, extra: str, reason: object) -> MissingExtraError:
    """Return the error that tells the user how to install a missing package."""
    return MissingExtraError(
        f"this needs {module} ({reason}). Run `pip install {_PACKAGES[extra]}`, or install "
        f"tensorpotential with its extra `{extra}`."
    )


def require(module: str, extra: str) -> ModuleType:
    """Import a module of an optional package. `extra` is the extra that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise missing(module, extra, error) from None


@contextlib.contextmanager
def only_errors_from(library: str) -> Iterator[None]:
    """Within this block, the logger of this library drops all messages but errors."""
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
