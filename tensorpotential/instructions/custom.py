"""The building blocks for an instruction class of your own. docs/instructions.md has an example."""

from tensorpotential.instructions.instruction import Instruction, Ref
from tensorpotential.program.build import add, affine, dot, function, matmul, multiply, power

__all__ = ["Instruction", "Ref", "add", "affine", "dot", "function", "matmul", "multiply", "power"]
