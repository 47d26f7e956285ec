"""The code that needs TensorFlow. Importing this package loads it quietly, which takes seconds."""

import contextlib
import gc
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager

from tensorpotential._support.extras import only_errors_from
from tensorpotential._support.progress import is_shown, working
from tensorpotential.errors import InstallationError

# Other packages import TensorFlow from here, so that it starts quietly.
__all__ = ["tf", "without_remarks"]


def _copy_of_stderr() -> AbstractContextManager[object]:
    """Point sys.stderr at a copy of its descriptor, which `_quiet_start` does not mute.

    A command's progress then stays visible. The copy is never closed, since TensorFlow's loggers
    may keep using it.
    """
    if (stderr := sys.__stderr__) is None or sys.stderr is not stderr or not is_shown():
        return contextlib.nullcontext()
    copy = open(os.dup(2), "w", 1, stderr.encoding, "backslashreplace", closefd=False)
    return contextlib.redirect_stderr(copy)


@contextlib.contextmanager
def _quiet_start() -> Iterator[None]:
    """Mute the descriptor of stderr, to which TensorFlow's libraries write while they load."""
    if "tensorflow" in sys.modules or "TF_CPP_MIN_LOG_LEVEL" in os.environ or not sys.__stderr__:
        yield
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
    stderr = os.dup(2)
    try:
        with tempfile.TemporaryFile() as sink, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        del os.environ["TF_CPP_MIN_LOG_LEVEL"]


@contextlib.contextmanager
def _paused_gc() -> Iterator[None]:
    """Pause garbage collection. It would take a fifth of the import's time and free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def without_remarks() -> AbstractContextManager[None]:
    """Silence TensorFlow's warnings, such as the one that a function is traced for several shapes.

    A user who has set TF_CPP_MIN_LOG_LEVEL still gets them.
    """
    is_wanted = "TF_CPP_MIN_LOG_LEVEL" in os.environ
    return contextlib.nullcontext() if is_wanted else only_errors_from("tensorflow")


# Without this, TensorFlow takes all memory of every card as soon as it uses one.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

try:
    with _copy_of_stderr(), working("Loading TensorFlow"), _quiet_start(), _paused_gc():
        import tensorflow as tf

        tf.config.list_physical_devices()  # complains where there is no CUDA driver
except ImportError as error:
    raise InstallationError(
        f"this needs TensorFlow ({error}). Run `pip install tensorflow`."
    ) from None
