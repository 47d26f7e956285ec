"""A program with forces whose weights stay variables, for a framework to differentiate by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.arrays import Array, Arrays
from tensorpotential.program.build import energy_weights
from tensorpotential.program.gradient import bond_gradient
from tensorpotential.program.graph import Node, Program, read_in_double
from tensorpotential.program.interpreter import Interpreter
from tensorpotential.program.passes.elements import select_elements
from tensorpotential.program.passes.fold import fold_weights, share_repeats
from tensorpotential.program.passes.merge import merge_linear_maps
from tensorpotential.program.passes.narrow import narrow_sums
from tensorpotential.program.passes.prune import prune_rows
from tensorpotential.program.passes.tabulate import tabulate
from tensorpotential.program.schedule import Schedule, schedule

# From a model's program to the one that executors run: frozen, simplified and with forces.

ENERGY = "energy"  # [atom, 1, 1]
GRADES = "grades"  # gamma; for a cluster model also sigma and the cluster
BOND_GRADIENT = "bond_gradient"  # [bond, 3, 1]: d(total energy) / d(bond vector)


def with_gradient(program: Program) -> Program:
    gradient = bond_gradient(program.outputs[ENERGY], energy_weights())
    return replace(program, outputs={**program.outputs, BOND_GRADIENT: gradient})


def for_inference(
    program: Program,
    weights: Mapping[str, np.ndarray],
    elements: Sequence[str] | None = None,
    tables: str | None = None,
) -> Program:
    """The outputs and the energy's gradient, for some of the elements or all.

    `tables` is the precision that spline tables must be good for; None keeps the program exact.
    """
    program = prune_rows(program)
    if elements is not None:
        program = select_elements(program, elements, weights)
    program = merge_linear_maps(share_repeats(fold_weights(program, weights)))
    program = narrow_sums(program)
    if tables:
        program = tabulate(program, tables)
    return share_repeats(fold_weights(with_gradient(program), {}))


# Second derivatives: a force is made an energy, and differentiated like one.


def force_as_energy(program: Program, axis: int) -> Program:
    """Each atom's energy becomes dE/d(its position along `axis`). With an energy weight of 1 for
    one atom and 0 for all others, the forces of this program are a row of the Hessian, negated."""
    slopes = b.take_rows(bond_gradient(program.outputs[ENERGY]), [axis])
    ones = b.filled(1, "bond", (1, 1), True)
    anything = b.constant(np.ones((len(program.elements), 1, 1)))
    as_center = b.aggregate(slopes, ones, anything, [(0, 0, 0)])
    assert isinstance(as_center.op, p.Aggregate)
    inputs = b.filled(1, "atom", (1, 1), True), slopes, ones
    as_neighbor = Node(replace(as_center.op, result="feature"), inputs, "atom", (1, 1), True)
    derivative = b.add(as_neighbor, b.affine(as_center, -1))
    first = share_repeats(fold_weights(replace(program, outputs={ENERGY: derivative}), {}))
    return share_repeats(fold_weights(with_gradient(first), {}))


@dataclass(frozen=True)
class TrainableProgram:
    schedule: Schedule
    operands: list[Node]  # what atoms and bonds read of the weights

    @classmethod
    def of(cls, program: Program) -> "TrainableProgram":
        planned = schedule(share_repeats(with_gradient(prune_rows(program))), in_phases=False)
        weighted, operands = set[Node](), dict[Node, None]()
        for node in planned.program.nodes:
            if node.domain != "weight":
                operands |= dict.fromkeys(filter(weighted.__contains__, node.inputs))
            elif isinstance(node.op, p.Weight) or not weighted.isdisjoint(node.inputs):
                weighted.add(node)
        return cls(planned, list(operands))

    def operand_values(
        self, xp: Arrays, weights: Mapping[str, Array], precision: str
    ) -> dict[Node, Array]:
        """They do not depend on the structure, so they are computed once for all its chunks."""
        values = Interpreter(weights=weights, precision=precision, xp=xp).run(self.operands)
        in_double = read_in_double(self.schedule.program.nodes)
        return {
            node: xp.cast(x, "float64" if node in in_double else precision)
            for node, x in zip(self.operands, values, strict=True)
        }
