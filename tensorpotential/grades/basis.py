"""Finds a model's invariant basis, from which a cluster model takes its features.

The basis is the input of the last linear reductions to scalars, which the energy is then computed
from.
"""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensorpotential.errors import ModelError
from tensorpotential.instructions.builtin.linear_maps import (
    FunctionReduce,
    FunctionReduceN,
    FunctionReduceParticular,
)
from tensorpotential.instructions.builtin.polynomials import FSPolynomials
from tensorpotential.instructions.instruction import Instruction, Name
from tensorpotential.instructions.lowering import ENERGY_TARGET, Lowered
from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.graph import Node, in_order
from tensorpotential.program.weight_store import WeightStore

# Upstream GRACE looks only for the first class. The others are tried if a model has none of it.
_REDUCTIONS = ((FunctionReduceN,), (FunctionReduce, FunctionReduceParticular, FSPolynomials))


def _names_in(value: Any) -> Iterator[str]:
    """Yield the names of the instructions that a setting refers to."""
    if isinstance(value, Name):
        yield value
    for item in value if isinstance(value, tuple) else ():
        yield from _names_in(item)


def _last_reductions(instructions: Mapping[str, Instruction], lowered: Lowered) -> list[str]:
    """Walk back from the energy, and name the first reduction to scalars on each path."""
    for classes in _REDUCTIONS:
        names = [k for k, x in instructions.items() if getattr(x, "target", None) == ENERGY_TARGET]
        found = []
        for name in names:  # the list grows during the loop
            item = instructions[name]
            if isinstance(item, classes) and not any(x.l for x in lowered.trace[name].blocks):
                found.append(name)
            else:
                sources = dict.fromkeys(_names_in(tuple(vars(item).values())))
                names += [source for source in sources if source not in names]
        if found:
            return sorted(found)
    raise ModelError("the model has no reduction to scalars, from which features could be taken.")


def _collected(total: Node) -> Iterator[Node]:
    """Yield the rows that a reduction reads, as one node for each of its inputs."""
    if isinstance(total.op, p.Linear):
        yield b.take_rows(total.inputs[0], np.unique(total.op.table.indices[:, 1]).tolist())
    for term in total.inputs if isinstance(total.op, p.Add) else ():
        yield from _collected(term)


def invariant_basis(
    instructions: Mapping[str, Instruction], lowered: Lowered
) -> tuple[tuple[Node, ...], tuple[int, ...]]:
    """Return the nodes of the basis, and for each the number of the reduction that reads it."""
    totals = [lowered.trace[name].node for name in _last_reductions(instructions, lowered)]
    nodes, blocks = zip(
        *((x, k) for k, total in enumerate(totals) for x in _collected(total)), strict=True
    )
    return nodes, blocks


def basis_digest(
    basis: tuple[Node, ...], lowered: Lowered, weights: Mapping[str, np.ndarray]
) -> str:
    """Hash the weights that the basis depends on and that all elements share.

    Another fit changes this hash. Casting the model, or removing elements, does not.
    """
    digest = hashlib.sha256()
    for name in sorted(x.op.name for x in in_order(basis) if isinstance(x.op, p.Weight)):
        if not lowered.weights[name].element_axes:
            digest.update(weights[name].astype("<f4").tobytes())
    return digest.hexdigest()


def element_digests(
    basis: tuple[Node, ...], lowered: Lowered, weights: Mapping[str, np.ndarray]
) -> dict[str, str]:
    """Hash, for each element, its own weights among those that the basis depends on.

    `basis_digest` leaves these out, and fine-tuning often changes only these.
    """
    elements, store = lowered.program.elements, WeightStore.of(weights)
    digests = {element: hashlib.sha256() for element in elements}
    for name in sorted(x.op.name for x in in_order(basis) if isinstance(x.op, p.Weight)):
        spec = lowered.weights[name]
        if spec.element_axes == (0,) and spec.shape[0] == len(elements):
            for k, element in enumerate(elements):
                digests[element].update(store.slices(name, [k]).astype("<f4").tobytes())
    return {element: digest.hexdigest() for element, digest in digests.items()}
