"""Descriptors: the invariant inputs of a reduction, one vector for each atom."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tensorpotential.errors import OptionError, suggest
from tensorpotential.instructions.builtin.linear_maps import FunctionReduceN
from tensorpotential.model.model import Model
from tensorpotential.program import build as b
from tensorpotential.program.graph import Node, Program
from tensorpotential.program.primitives import Table

NAMES = ("1L_basis", "2L_basis")
AUTO = "AUTO"


@dataclass(frozen=True)
class Descriptor:
    """The node that computes a descriptor, and where in that node its entries are."""

    node: Node  # [component, channel], padded to the widest input
    picks: np.ndarray  # where in the flattened node each entry of the vector is


def program_with(model: Model, descriptors: Mapping[str, Descriptor]) -> Program:
    """The model's program, with these descriptors as further outputs."""
    program = model.lowered.program
    further = {name: descriptor.node for name, descriptor in descriptors.items()}
    return replace(program, outputs={**program.outputs, **further})


def find_descriptor(model: Model, name: str, reduction: str = AUTO) -> Descriptor:
    """Build the descriptor `name` from the scalar inputs of the named reduction.

    AUTO means the model's first reduction to scalars for 1L_basis, and its last for 2L_basis.
    """
    scalar = {
        item.name: item
        for item in model.instructions.values()
        if isinstance(item, FunctionReduceN) and np.max(item.ls_max) == 0
    }
    if reduction == AUTO and len(scalar) <= NAMES.index(name):
        raise OptionError(f"the model has no {name}: it has {len(scalar)} reductions to scalars.")
    if reduction == AUTO:
        reduction = list(scalar)[0 if name == NAMES[0] else -1]
    if reduction not in scalar:
        raise OptionError(f"{reduction!r} does not reduce to scalars. {suggest(reduction, scalar)}")

    inputs = [model.lowered.trace[source] for source in scalar[reduction].instructions]
    allowed = [symmetry for symmetry in scalar[reduction].allowed_l_p if symmetry[0] == 0]
    taken = [[block.start for block in x.blocks if block.symmetry in allowed] for x in inputs]
    starts = np.cumsum([0, *map(len, taken)]).tolist()
    width = max(x.node.channels for x in inputs)
    terms, picks = [], []
    for x, rows, start in zip(inputs, taken, starts, strict=False):
        table = Table.of(((start + k, row, 1) for k, row in enumerate(rows)), 2)
        terms.append(b.window(b.mix(x.node, table, starts[-1]), 0, x.node.channels, 0, width))
        picks.append(np.add.outer(range(x.node.channels), width * (start + np.arange(len(rows)))))
    return Descriptor(b.cast(b.add(*terms), True), np.concatenate([x.ravel() for x in picks]))
