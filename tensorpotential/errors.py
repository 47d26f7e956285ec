"""The exceptions that report a user's mistake, and helpers that word their messages.

Any other exception is a bug in this package.
"""

import contextlib
import difflib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class TensorPotentialError(Exception):
    """The base class of every error that reports a user's mistake."""


class ModelError(TensorPotentialError, ValueError):
    """A model, or one of its files, cannot be used."""


class MissingFileError(ModelError, FileNotFoundError):
    """A file of a model is not where it should be."""


class StructureError(TensorPotentialError, ValueError):
    """The model cannot be evaluated on this structure."""


class MinimumDistanceError(StructureError, RuntimeError):
    """Two atoms are closer than the calculator's `min_dist`."""


class DataError(TensorPotentialError, ValueError):
    """A data set, or one of its files, cannot be used."""


class InputError(TensorPotentialError, ValueError):
    """The input file of a fit asks for something that cannot be done."""


class FitError(TensorPotentialError, RuntimeError):
    """A fit cannot continue."""


class TeacherError(TensorPotentialError, RuntimeError):
    """The calculator that is to label structures cannot be started, or fails on all of them."""


class OptionError(TensorPotentialError, ValueError):
    """An argument has a value that it cannot take."""


class InstallationError(TensorPotentialError, RuntimeError):
    """The native runtime is missing, or belongs to another version."""


class CudaError(TensorPotentialError, RuntimeError):
    """A GPU cannot be used: there is no driver or no card, or the driver reports a failure."""


class GpuCheckError(CudaError):
    """A GPU does not give the results of the CPU for a small test structure."""


class MissingExtraError(InstallationError, ImportError):
    """An optional package is not installed."""


@contextlib.contextmanager
def errors_at(place: object) -> Iterator[None]:
    """Begin the message of any ModelError in this block with its place, such as a file or line."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{place}: {error}") from None


@contextlib.contextmanager
def reading_model_file(path: object) -> Iterator[None]:
    """Turn every failure to open or understand this file into a ModelError that names it."""
    try:
        with errors_at(path):
            yield
    except FileNotFoundError:
        raise MissingFileError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None


def printable(text: str) -> str:
    """Write control characters as escapes, so that text from a file cannot act on the terminal."""
    return "".join(x if x.isprintable() or x in "\n\t" else ascii(x)[1:-1] for x in text)


def closest(word: object, known: Iterable[str]) -> str | None:
    """Find the known word of which `word` is probably a misspelling, if there is one."""
    by_lower_case = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def suggest(word: object, known: Iterable[str]) -> str:
    """Write a sentence that names the word that was probably meant, or else lists all choices."""
    known = list(known)
    if match := closest(word, known):
        return f"Did you mean {match!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There is none to choose from."


def checks_keywords(*further: str) -> Callable[[Function], Function]:
    """Make a method refuse an unknown keyword with a suggestion, even if it takes `**others`.

    The known keywords are the method's named parameters and those in `further`.
    """

    def decorate(method: Function) -> Function:
        _, *parameters = inspect.signature(method).parameters.values()
        known = [x.name for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
        known += further
        name = method.__qualname__.removesuffix(".__init__")

        @functools.wraps(method)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            for key in (key for key in keywords if key not in known):
                raise OptionError(f"{name} has no keyword {key!r}. {suggest(key, known)}")
            return method(*arguments, **keywords)

        return cast(Function, checked)

    return decorate
