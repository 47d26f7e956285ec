"""`Model`, which is instructions and their weights, and the files that hold one."""

from tensorpotential.model.model import Model

__all__ = ["Model"]
