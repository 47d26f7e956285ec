"""Small functions of upstream GRACE that users' scripts import."""

from tensorpotential.compat.utils import Parity, convert_model_reduce_elements, load_metrics

__all__ = ["Parity", "convert_model_reduce_elements", "load_metrics"]
