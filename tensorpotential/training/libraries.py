"""Starts the large libraries that a fit uses, and keeps their remarks from its user."""

import contextlib
import importlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager

from tensorpotential.progress import working


@contextlib.contextmanager
def hushed(library: str) -> Iterator[None]:
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _own_stderr() -> AbstractContextManager[object]:
    """The descriptor 2 is muted while TensorFlow loads. The copy stays open, since its loggers may
    hold on to it."""
    if (stderr := sys.__stderr__) is None or sys.stderr is not stderr:
        return contextlib.nullcontext()
    copy = open(os.dup(2), "w", 1, stderr.encoding, "backslashreplace", closefd=False)
    return contextlib.redirect_stderr(copy)


def tensorflow_started() -> AbstractContextManager[None]:
    """It would warn of tracing a function for several shapes, which is what we want of it."""
    if "tensorflow" not in sys.modules:
        with _own_stderr(), working("Starting TensorFlow"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            importlib.import_module("tensorpotential.backends.tf")
    is_wanted = "TF_CPP_MIN_LOG_LEVEL" in os.environ
    return contextlib.nullcontext() if is_wanted else hushed("tensorflow")
