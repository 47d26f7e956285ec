"""A model for TorchSim's batched relaxation and MD. docs/frameworks.md is the manual."""

from tensorpotential.calculator.torchsim import GraceModel

__all__ = ["GraceModel"]
