"""The ASE calculator, foundation models by name, and work on many structures at once.

asecalculator.py is the interface to ASE. Below it, ensemble.py holds the models and computes.
"""

from tensorpotential.calculator.asecalculator import TPCalculator
from tensorpotential.calculator.bulk import predict_structures
from tensorpotential.calculator.foundation_models import grace_fm
from tensorpotential.calculator.relaxation import relax_structures

__all__ = ["TPCalculator", "grace_fm", "predict_structures", "relax_structures"]
