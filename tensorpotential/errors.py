"""The exceptions that report a user's mistake. Any other exception is a bug of ours."""

import difflib
from collections.abc import Iterable


class TensorPotentialError(Exception):
    """Base of the errors below."""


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
    """A fit cannot go on."""


class OptionError(TensorPotentialError, ValueError):
    """An argument has a value that it cannot take."""


class InstallationError(TensorPotentialError, RuntimeError):
    """The native runtime is missing, or belongs to another version."""


class MissingExtraError(InstallationError, ImportError):
    """An optional package is not installed."""


def printable(text: str) -> str:
    """With control characters spelled out, so that a name cannot steer the terminal."""
    return "".join(x if x.isprintable() or x in "\n\t" else ascii(x)[1:-1] for x in text)


def closest(word: object, known: Iterable[str]) -> str | None:
    """The known word that `word` is probably a misspelling of."""
    by_lower_case = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that names the probable intention, or else all choices."""
    known = list(known)
    if match := closest(word, known):
        return f"Did you mean {match!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There is none to choose from."
