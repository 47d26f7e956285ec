"""The program of a fit: energies, forces, and the gradient of a loss of both by the weights.

The forces are a program like any other, so the transform that made them is applied once more. It
stops at the operands, which are the weight-domain values that atoms and bonds read. What lies
before those does not depend on the structure, and each trainer differentiates it itself.
"""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, replace

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.gradient import bond_gradient, pull_back
from tensorpotential.program.graph import Node, Program, in_order
from tensorpotential.program.inference import BOND_GRADIENT, ENERGY
from tensorpotential.program.passes.fold import share_repeats
from tensorpotential.program.passes.prune import prune_rows
from tensorpotential.program.passes.sum_first import sum_first


@dataclass(frozen=True, eq=False)
class LossAdjoint(p.Primitive):
    """The derivative of the loss by one of the two inputs: the energies and the bond gradients."""

    position: int


@dataclass(frozen=True, eq=False)
class KeyedSum(p.Primitive):
    """out[key] = the sum over the items with that key: the gradient of a Lookup's table."""

    by: p.LookupKey


@dataclass(frozen=True, eq=False)
class OuterSum(p.Primitive):
    """out[e, g] = Σ factor · left[a]ᵀ @ right[b] over the terms (a, b, g) and the items of the
    element e: the gradient of a Linear's matrices."""

    table: p.Table


@dataclass(frozen=True)
class FitProgram:
    """The outputs of the program of a fit."""

    energies: Node
    bond_gradients: Node
    gradients: dict[Node, Node]  # by each operand that depends on a trained weight
    frozen: list[Node]  # the operands that depend only on other weights

    @property
    def nodes(self) -> list[Node]:
        outputs = [self.energies, self.bond_gradients, *self.gradients.values()]
        return in_order(outputs, stop={*self.gradients, *self.frozen})


def for_fitting(program: Program, trained: Container[str], by_element: bool = False) -> FitProgram:
    """The gradient by the weights of these names. `by_element` is as in `sum_first`."""
    program = sum_first(prune_rows(program), by_element)
    energies = program.outputs[ENERGY]
    outputs = {ENERGY: energies, BOND_GRADIENT: bond_gradient(energies)}
    program = share_repeats(replace(program, outputs=outputs))
    results = program.outputs[ENERGY], program.outputs[BOND_GRADIENT]

    weighted, varying = set[Node](), set[Node]()
    for node in program.nodes:
        if isinstance(node.op, p.Weight) or not weighted.isdisjoint(node.inputs):
            weighted.add(node)
        if getattr(node.op, "name", None) in trained or not varying.isdisjoint(node.inputs):
            varying.add(node)

    adjoints: dict[Node, list[Node]] = defaultdict(list)
    for position, node in enumerate(results):
        if node in varying:
            adjoints[node].append(replace(node, op=LossAdjoint(position), inputs=results))
    on_items = [node for node in program.nodes if node.domain != "weight"]
    for node in reversed(on_items):
        if node in adjoints:
            adjoint = b.add(*adjoints.pop(node))
            for source, term in pull_back(node, adjoint):
                if source in varying:
                    adjoints[source].append(term)
            if (operand := node.inputs[-1]).domain == "weight" and operand in varying:
                adjoints[operand].append(_by_operand(node, adjoint))

    operands = dict.fromkeys(x for node in on_items for x in node.inputs if x.domain == "weight")
    gradients = {node: b.add(*adjoints[node]) for node in operands if node in adjoints}
    frozen = [node for node in operands if node in weighted and node not in gradients]
    return FitProgram(*results, gradients, frozen)


def _by_operand(node: Node, adjoint: Node) -> Node:
    """What a node contributes to the gradient by its last input, which is an operand."""
    x, shape = node.inputs[0], node.inputs[-1].shape
    match node.op:
        case p.Lookup(by=by):
            return Node(KeyedSum(by), (adjoint,), "weight", shape, node.double)
        case p.Linear(table=table, transposed=True):
            return Node(OuterSum(table), (adjoint, x), "weight", shape, node.double)
        case p.Linear(table=table):
            op = OuterSum(table.columns(1, 0, 2))
            return Node(op, (x, adjoint), "weight", shape, node.double)
    raise NotImplementedError(f"no derivative of {node.op} by its weights")
