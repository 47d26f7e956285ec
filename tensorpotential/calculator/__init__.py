"""The ASE calculator."""

from tensorpotential.calculator.asecalculator import TPCalculator

__all__ = ["TPCalculator"]
