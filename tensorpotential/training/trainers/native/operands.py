"""The arithmetic among the weights, and its derivative.

Atoms and bonds do not read a model's weights as they are stored. They read operands: arrays such
as a matrix times its normalisation. Those do not depend on the structure, so they are computed
here once for each step, and the runtime gets only them.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.gradient import pull_back
from tensorpotential.program.graph import Node, in_order
from tensorpotential.program.interpreter import Interpreter
from tensorpotential.training.weight_vector import WeightVector

Values = dict[Node, np.ndarray]


class Operands:
    """Maps the vector of trained weights to one vector of all operands, and gradients back."""

    def __init__(
        self, nodes: Sequence[Node], weights: Mapping[str, np.ndarray], vector: WeightVector
    ) -> None:
        self._nodes, self._vector = list(nodes), vector
        self._ends = np.cumsum([math.prod(node.shape) for node in nodes], dtype=int)
        self.size = int(self._ends[-1]) if nodes else 0
        self._varying: dict[Node, None] = {}  # what depends on a trained weight, inputs first
        for node in in_order(nodes):
            is_trained = isinstance(node.op, p.Weight) and node.op.name in vector.names
            if is_trained or any(source in self._varying for source in node.inputs):
                self._varying[node] = None
        fixed = [x for node in self._varying for x in node.inputs if x not in self._varying]
        self._fixed = dict(zip(fixed, Interpreter(weights=weights).run(fixed), strict=True))

    def compute(self, weights: np.ndarray) -> tuple[np.ndarray, Values]:
        """The operands in float64, and all values on the way, which `pull_back` needs."""
        by_name, values = self._vector.split(weights.astype(float)), dict(self._fixed)
        for node in self._varying:
            if isinstance(node.op, p.Weight):
                values[node] = by_name[node.op.name]
            else:
                values[node] = _value(node, [values[source] for source in node.inputs])
        operands = np.empty(self.size)
        for node, place in zip(self._nodes, self._split(operands), strict=True):
            place[...] = values[node]
        return operands, values

    def pull_back(self, by_operands: np.ndarray, values: Values, dtype: np.dtype) -> np.ndarray:
        """The gradient by the weights, given that by the operands."""
        adjoints = dict(zip(self._nodes, self._split(by_operands), strict=True))
        gradient = np.zeros(len(self._vector), dtype)
        by_name = self._vector.split(gradient)
        for node in reversed(self._varying):
            adjoint = adjoints.pop(node)
            if isinstance(node.op, p.Weight):
                by_name[node.op.name] += adjoint
            for position, source in enumerate(node.inputs):
                if source in self._varying:
                    term = _by_input(node, position, adjoint, [values[x] for x in node.inputs])
                    adjoints[source] = adjoints[source] + term if source in adjoints else term
        return gradient

    def _split(self, operands: np.ndarray) -> list[np.ndarray]:
        pieces = np.split(operands, self._ends)[:-1]
        return [x.reshape(node.shape) for node, x in zip(self._nodes, pieces, strict=True)]


def _value(node: Node, inputs: list[np.ndarray]) -> np.ndarray:
    """The value of a node. The two common kinds bypass the interpreter, since this is per step."""
    if isinstance(node.op, p.Reshape):
        return inputs[0].reshape(node.shape)
    if isinstance(node.op, p.Einsum):
        return np.einsum(node.op.subscripts, *inputs)
    return Interpreter().run([node], dict(zip(node.inputs, inputs, strict=True)))[0]


def _by_input(
    node: Node, position: int, adjoint: np.ndarray, inputs: list[np.ndarray]
) -> np.ndarray:
    """What a node passes back of its adjoint to the input at this position."""
    shape = node.inputs[position].shape
    match node.op:
        case p.Add() | p.Cast() | p.Reshape():
            return adjoint.reshape(shape)
        case p.Einsum(subscripts=subscripts):
            left, result = subscripts.split("->")
            axes, arrays = left.split(","), list(inputs)
            own, axes[position], arrays[position] = axes[position], result, adjoint
            if summed := [k for k, axis in enumerate(own) if axis not in "".join(axes)]:
                axes.append("".join(own[k] for k in summed))  # the adjoint is constant along these
                arrays.append(np.ones([shape[k] for k in summed]))
            return np.einsum(f"{','.join(axes)}->{own}", *arrays)
        case p.Function() as op:
            return adjoint * _slope(op, inputs[0])
    raise NotImplementedError(f"no derivative of {node.op} among the weights")


def _slope(op: p.Function, x: np.ndarray) -> np.ndarray:
    """The derivative of a function at each entry of x, from the rule that atoms' values use."""
    argument, one = (b.filled(1, "atom", (1, 1), double=True) for _ in range(2))
    given = {argument: x.reshape(-1, 1, 1), one: np.ones((x.size, 1, 1))}
    terms = [term for _, term in pull_back(b.function(argument, op.kind, op.a, op.b), one)]
    return sum(Interpreter().run(terms, given), np.zeros((x.size, 1, 1))).reshape(x.shape)
