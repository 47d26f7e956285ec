"""Starts the large libraries that a fit uses, and keeps their remarks from its user."""

import contextlib
import importlib
import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager


@contextlib.contextmanager
def hushed(library: str) -> Iterator[None]:
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def tensorflow_started() -> AbstractContextManager[None]:
    """It would warn of tracing a function for several shapes, which is what we want of it."""
    importlib.import_module("tensorpotential.backends.tf")
    is_wanted = "TF_CPP_MIN_LOG_LEVEL" in os.environ
    return contextlib.nullcontext() if is_wanted else hushed("tensorflow")
