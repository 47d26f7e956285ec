"""Turns the program of a model's energy into the programs that executors run.

- `for_inference` gives energies and forces, with the weights as constants.
- `force_as_energy` gives rows of the Hessian.
- `TrainableProgram` keeps the weights as variables, so that JAX or PyTorch can fit them.
"""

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

# The names of a program's outputs.
ENERGY = "energy"  # [atom, 1, 1]
GRADES = "grades"  # gamma; for a cluster model also sigma and the cluster
BOND_GRADIENT = "bond_gradient"  # [bond, 3, 1]: d(total energy) / d(bond vector)


def with_gradient(program: Program) -> Program:
    """Add the output BOND_GRADIENT, from which the forces and the virial follow."""
    gradient = bond_gradient(program.outputs[ENERGY], energy_weights())
    return replace(program, outputs={**program.outputs, BOND_GRADIENT: gradient})


def for_inference(
    program: Program,
    weights: Mapping[str, np.ndarray],
    elements: Sequence[str] | None = None,
    tables: str | None = None,
) -> Program:
    """Freeze the weights, simplify the program, and add the gradient of the energy.

    `elements` restricts the program to some of its elements. `tables` names the precision,
    "float32" or "float64", for which radial functions are replaced by spline tables. With None they
    stay exact.
    """
    program = prune_rows(program)
    if elements is not None:
        program = select_elements(program, elements, weights)
    program = merge_linear_maps(share_repeats(fold_weights(program, weights)))
    program = narrow_sums(program)
    if tables:
        program = tabulate(program, tables)
    return share_repeats(fold_weights(with_gradient(program), {}))


def force_as_energy(program: Program, axis: int) -> Program:
    """Make a program whose forces are second derivatives of the energy.

    In the new program, the "energy" of each atom is dE/d(its position along `axis`). Run it with an
    energy weight of 1 for one atom and 0 for all others: the forces are then minus one row of the
    Hessian.
    """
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
    """A program with forces whose weights stay variables, for JAX and PyTorch."""

    schedule: Schedule
    operands: list[Node]  # the values, computed from weights alone, that atoms and bonds read

    @classmethod
    def of(cls, program: Program) -> "TrainableProgram":
        """Prepare a model's program, using only the passes that do not freeze weights."""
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
        """Compute the operands from the weights.

        They do not depend on the structure, so this is done once for all chunks of atoms.
        """
        values = Interpreter(weights=weights, precision=precision, xp=xp).run(self.operands)
        in_double = read_in_double(self.schedule.program.nodes)
        return {
            node: xp.cast(x, "float64" if node in in_double else precision)
            for node, x in zip(self.operands, values, strict=True)
        }
