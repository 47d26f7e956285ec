"""The stages of a schedule, as functions of one chunk of atoms.

A stage sees only its chunk, so neither its compilation nor its memory depends on the size of the
structure. The caller gathers and sums whatever passes between chunks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tensorpotential.execution.chunked.chunks import Chunk
from tensorpotential.execution.chunked.tiles import TiledInterpreter, Tiles
from tensorpotential.program import primitives as p
from tensorpotential.program.arrays import Array, Arrays
from tensorpotential.program.graph import Node, in_order, read_in_double
from tensorpotential.program.interpreter import BondGraph
from tensorpotential.program.schedule import Schedule

_LARGEST_INLINED = 1 << 18  # entries of a constant that is compiled into the code


@dataclass(frozen=True)
class Stage:
    """What one stage computes, and what it reads from earlier ones."""

    results: list[Node]
    at_centers: list[Node]  # results of earlier stages that it reads at the chunk's own atoms
    at_neighbors: list[Node]  # and those that it reads at their neighbours

    def run(
        self,
        xp: Arrays,
        precision: str,
        elements: int,
        constants: Mapping[Node, Array],
        chunk: Chunk,
        own: Sequence[Array],
        gathered: Sequence[Array],
        kind: type[TiledInterpreter] = TiledInterpreter,
    ) -> list[Array]:
        """Compute the results for one chunk.

        `own` and `gathered` hold the values of `at_centers` and `at_neighbors`. A result that is to
        be added to neighbours is returned for each bond.
        """
        atoms = xp.length(chunk.species)
        by_atom = xp.reshape(chunk.neighbor_species, (atoms, -1))
        centers = xp.reshape(chunk.species[:, None] + 0 * by_atom, (-1,))
        interpreter = kind(
            BondGraph(chunk.species, None, None, chunk.vectors, elements),
            precision=precision,
            xp=xp,
            tiles=Tiles(-1, chunk.used, centers, chunk.neighbor_species, count=atoms),
            at_neighbors=dict(zip(self.at_neighbors, gathered, strict=True)),
        )
        given = dict.fromkeys(self.at_neighbors) | dict(zip(self.at_centers, own, strict=True))
        return interpreter.run(self.results, {**constants, **given})


def output_terms(schedule: Schedule, name: str) -> Sequence[Node]:
    """Return the results of stages that must be added up to give this output."""
    output = schedule.program.outputs[name]
    is_computed = any(output in phase for stage in schedule.stages for phase in stage)
    return [output] if is_computed else output.inputs


def stages_for(schedule: Schedule, outputs: Sequence[str]) -> list[Stage]:
    """List the stages that these outputs need, each with only the results that are needed."""
    wanted, stages = [node for name in outputs for node in output_terms(schedule, name)], []
    for phases in reversed(schedule.stages):
        members = {node for phase in phases for node in phase}
        results = [node for node in dict.fromkeys(wanted) if node in members]
        at_centers: dict[Node, bool] = {}
        at_neighbors: dict[Node, bool] = {}
        for node in in_order(results):
            for k, source in enumerate(node.inputs if node in members else ()):
                if source.domain == "atom" and source not in members:
                    is_gathered = node.gathered is source and k == len(node.inputs) - 1
                    (at_neighbors if is_gathered else at_centers)[source] = True
        wanted += [*at_centers, *at_neighbors]
        if results:
            stages.append(Stage(results, list(at_centers), list(at_neighbors)))
    return stages[::-1]


def frozen_weights(nodes: Sequence[Node], precision: str) -> dict[Node, np.ndarray]:
    """Return the large constants, in the precision in which they are read.

    XLA compiles slowly if they are part of the code, so they are passed as arguments instead.
    """
    in_double = read_in_double(nodes)
    return {
        node: node.op.value.astype("float64" if node in in_double else precision)
        for node in nodes
        if isinstance(node.op, p.Constant) and node.op.value.size > _LARGEST_INLINED
    }
