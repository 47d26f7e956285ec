"""Compiles the program of a fit for the C++ runtime, whose side is runtime/cpu/fit.h.

The runtime runs it in two parts. The first stages give the energies and forces. The later stages
take the loss's derivatives by those, and sum the gradient by each operand.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from tensorpotential.model import Model
from tensorpotential.model.formats import runtime_file
from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.graph import EarliestStages, Node, Program
from tensorpotential.program.inference import BOND_GRADIENT, ENERGY
from tensorpotential.program.interpreter import Interpreter
from tensorpotential.program.passes.fold import share_repeats
from tensorpotential.program.passes.tabulate import tabulate
from tensorpotential.program.schedule import Schedule, schedule
from tensorpotential.program.serialization import to_plain_data
from tensorpotential.program.weight_gradient import (
    FitProgram,
    KeyedSum,
    LossAdjoint,
    OuterSum,
    for_fitting,
)

# Keeping one number for a later stage is worth so many multiply-adds. It is less than in MD,
# because a batch has few atoms.
_STORAGE_COST = 16
_BYTES_OF_BONDS = 6000  # of one atom
_LARGEST_FLOAT32 = 1e30


@dataclass(frozen=True, eq=False)
class BondAdjoint(p.Primitive):
    """The derivative of the loss by each bond's gradient. The runtime forms it from the
    derivatives by the forces and the stresses."""


@dataclass(frozen=True)
class CompiledFit:
    content: bytes  # in the container of a runtime file
    operands: list[Node]  # in the order in which the runtime takes them and gives their gradients
    bytes_per_atom: int  # that the runtime keeps from the forward to the backward pass


def compile_fit(model: Model, trained: Collection[str]) -> CompiledFit:
    """Compile the gradient by the weights of these names. All other weights become constants."""
    original = model.lowered.program
    if model.dtype == "float32":  # whose rounding is larger than the error of a table
        original = tabulate(original, model.dtype)
    fit = for_fitting(original, trained, by_element=True)
    outputs = {ENERGY: fit.energies, BOND_GRADIENT: fit.bond_gradients}
    outputs |= {str(k): gradient for k, gradient in enumerate(fit.gradients.values())}
    program = share_repeats(_with_runtime_inputs(replace(original, outputs=outputs), fit, model))

    # The operands become constants only now, since equal constants would have been merged.
    operands = [b.constant(np.zeros(operand.shape)) for operand in fit.gradients]
    program = program.rewrite(
        lambda _, node: operands[int(node.op.name)] if isinstance(node.op, p.Weight) else node
    )
    outputs = {name: program.outputs[name] for name in (ENERGY, BOND_GRADIENT)}
    for k, operand in enumerate(operands):
        for term in _terms(program.outputs[str(k)]):
            outputs[str(len(outputs))] = _added_by_runtime(term, operand)
    program = replace(program, outputs=outputs)

    stages = EarliestStages()
    before_loss = 1 + max(stages[outputs[ENERGY]], stages[outputs[BOND_GRADIENT]])
    from_loss = (x for x in program.nodes if isinstance(x.op, (p.EnergyWeights, BondAdjoint)))
    stages |= dict.fromkeys(from_loss, before_loss)
    planned = schedule(program, earliest=stages, storage_cost=_STORAGE_COST)

    description, arrays = to_plain_data(planned)
    numbers = {node: k for k, node in enumerate(planned.program.nodes)}
    description["outputs"] = {k: description["outputs"][k] for k in (ENERGY, BOND_GRADIENT)}
    description["precision"] = model.dtype
    description["fit"] = {
        "operands": [numbers[operand] for operand in operands],
        "stages_before_loss": before_loss,
    }
    content = runtime_file.pack(description, arrays, runtime_file.FORMAT_VERSION)
    return CompiledFit(content, list(fit.gradients), _stored_bytes(planned, model.dtype))


def _with_runtime_inputs(program: Program, fit: FitProgram, model: Model) -> Program:
    """Replace all that the runtime does not compute itself.

    Operand k becomes a `Weight` of the name "k", any other array among the weights a constant, and
    the loss's derivatives become inputs.
    """
    numbers = {operand: str(k) for k, operand in enumerate(fit.gradients)}
    arrays = {x for n in program.nodes if n.domain != "weight" for x in n.inputs}
    interpreter = Interpreter(weights=model.weights)
    from_loss = b.energy_weights(), Node(BondAdjoint(), (), "bond", (3, 1), True)

    def replacement(old: Node, node: Node) -> Node:
        if old in numbers:
            return b.weight(numbers[old], old.shape)
        if old.domain == "weight":
            return b.constant(interpreter.run([old])[0]) if old in arrays else node
        if isinstance(node.op, LossAdjoint):
            return from_loss[node.op.position]
        return _without_overflow(node) if model.dtype == "float32" else node

    return program.rewrite(replacement)


def _terms(gradient: Node) -> list[Node]:
    """The sums over atoms or bonds that make up the gradient by one operand."""
    if isinstance(gradient.op, (KeyedSum, OuterSum)):
        return [gradient]
    return [term for source in gradient.inputs for term in _terms(source)]


def _stored_bytes(planned: Schedule, dtype: str) -> int:
    """About how much memory the runtime keeps for one atom from one stage to a later one."""
    stage_of = {x: k for k, stage in enumerate(planned.stages) for phase in stage for x in phase}
    stored = {x for node, k in stage_of.items() for x in node.inputs if stage_of.get(x, k) < k}
    return _BYTES_OF_BONDS + sum(x.rows * x.channels for x in stored) * np.dtype(dtype).itemsize


def _added_by_runtime(term: Node, operand: Node) -> Node:
    """One term of an operand's gradient, as a node that runs with the atoms or bonds that it sums.

    It has no value of its own: the runtime adds it to the gradient of its last input.
    """
    source = term.inputs[0]
    return Node(term.op, (*term.inputs, operand), source.domain, (1, 1), source.double)


def _without_overflow(node: Node) -> Node:
    """Keep a steep negative power finite in float32, by moving tiny arguments away from zero.

    The second derivative of a norm overflows for an isolated atom. It is multiplied by zero there,
    and infinity times zero would make the whole gradient NaN.
    """
    op = node.op
    if not (isinstance(op, p.Function) and op.kind == "power" and op.a < -2) or node.double:
        return node
    x, smallest = node.inputs[0], _LARGEST_FLOAT32 ** (1 / op.a)
    size = b.multiply(x, b.function(x, "sign"))
    is_tiny = b.function(b.affine(size, -1, smallest), "step")
    return b.power(b.add(x, b.affine(is_tiny, 2 * smallest)), op.a)
