"""The ASE calculator, and foundation models by name."""

from tensorpotential.calculator.asecalculator import TPCalculator
from tensorpotential.calculator.foundation_models import grace_fm

__all__ = ["TPCalculator", "grace_fm"]
