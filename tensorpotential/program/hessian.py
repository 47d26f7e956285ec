"""Second derivatives: a force is made an energy, and differentiated like one."""

from dataclasses import replace

import numpy as np

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.gradient import bond_gradient
from tensorpotential.program.graph import Node, Program
from tensorpotential.program.inference import ENERGY, with_gradient
from tensorpotential.program.passes.fold import fold_weights, share_repeats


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
