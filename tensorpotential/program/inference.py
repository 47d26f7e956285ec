"""From a model's program to the one that executors run: frozen, simplified and with forces."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tensorpotential.program.build import energy_weights
from tensorpotential.program.gradient import bond_gradient
from tensorpotential.program.graph import Program
from tensorpotential.program.passes.elements import select_elements
from tensorpotential.program.passes.fold import fold_weights, share_repeats
from tensorpotential.program.passes.merge import merge_linear_maps
from tensorpotential.program.passes.narrow import narrow_sums
from tensorpotential.program.passes.prune import prune_rows
from tensorpotential.program.passes.tabulate import tabulate

ENERGY = "energy"  # [atom, 1, 1]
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
