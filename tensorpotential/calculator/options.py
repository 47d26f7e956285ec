"""The keywords of `TPCalculator` and of its method `set`.

Each keyword either takes effect or is refused. If a misspelt keyword were ignored, the user would
get results without the setting that they asked for.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorpotential._support.precision import precision_name
from tensorpotential.errors import OptionError, suggest

DEFAULTS: dict[str, Any] = {
    "backend": "auto",
    "device": None,
    "kernels": None,
    "precision": None,
    "exact": False,
    "threads": None,
    "min_dist": None,
    "extra_properties": None,
    "dispersion": False,
    "enable_uq_if_available": True,
    "cutoff": None,
}
# A change of one of these compiles the model again.
EXECUTOR_OPTIONS = ("backend", "device", "kernels", "precision", "exact", "threads")
# ASE's base class reads these when a calculator is made.
ASE_KEYWORDS = ("restart", "ignore_bad_restart_file", "label", "atoms", "directory")
# In upstream GRACE these tune padding and recompilation, and never change a result.
_IGNORED_KEYWORDS = frozenset(
    "pad_neighbors_fraction pad_atoms_number max_number_reduction_recompilation adaptive_padding "
    "adaptive_padding_config debug_padding debug_padding_verbose mode float_dtype "
    "truncate_extras_by_natoms".split()
)


def checked_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Check keywords, and return those that have an effect.

    The values are converted to plain Python types, which ASE can write to a trajectory file.
    """
    options = {key: value for key, value in keywords.items() if key not in _IGNORED_KEYWORDS}
    for key, value in options.items():
        if key in ("model", "checkpoint", *ASE_KEYWORDS):
            raise OptionError(f"{key} cannot be changed. Make a new TPCalculator with it.")
        if key not in DEFAULTS:
            meant = "precision" if "dtype" in key else key
            hint = suggest(meant, ["checkpoint", *DEFAULTS])
            raise OptionError(f"TPCalculator has no keyword {key!r}. {hint}")
        options[key] = None if value is None else _checked_value(key, value)
    return options


def _checked_value(key: str, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if key in ("exact", "enable_uq_if_available") and value not in (True, False):
        raise OptionError(f"{key} cannot be {value!r}. Use True or False.")
    if key in ("min_dist", "cutoff") and not (
        isinstance(value, int | float) and 0 <= value < math.inf
    ):
        raise OptionError(f"{key} cannot be {value!r}. Give a number, in Å.")
    if key == "extra_properties":
        return [value] if isinstance(value, str) else list(value)
    if key == "precision":
        return precision_name(value)
    return str(value) if key in ("device", "kernels") else value
