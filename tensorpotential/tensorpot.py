"""Upstream GRACE's `TensorPotential`: a `TPModel` with its checkpoints and exports."""

from tensorpotential.compat.tensorpot import TensorPotential

__all__ = ["TensorPotential"]
