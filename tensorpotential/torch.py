"""A model as a PyTorch module. docs/frameworks.md is the manual."""

from tensorpotential.execution.torch.potential import Potential, to_tensors

__all__ = ["Potential", "to_tensors"]
