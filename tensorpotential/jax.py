"""A model as pure JAX functions. docs/frameworks.md is the manual."""

from tensorpotential.execution.jax.potential import Neighbors, Potential

__all__ = ["Neighbors", "Potential"]
