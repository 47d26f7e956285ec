"""The two precisions that a model can have."""

from typing import Any

from tensorpotential.errors import OptionError

PRECISIONS = ("float32", "float64")


def precision_name(dtype: Any) -> str:
    """Return "float32" or "float64", given that name or a NumPy or TensorFlow dtype."""
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype)
    if not isinstance(name, str) or name not in PRECISIONS:
        raise OptionError(f"the precision cannot be {dtype!r}. Use 'float32' or 'float64'.")
    return name
