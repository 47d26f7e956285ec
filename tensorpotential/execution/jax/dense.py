"""Runs a program as a pure JAX function of a whole structure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorpotential.execution.bonds import Slots
from tensorpotential.execution.chunked.chunks import even_shape, most_slots
from tensorpotential.execution.chunked.dense import DenseAtoms, DenseRun, Visit
from tensorpotential.execution.jax.arrays import JaxArrays
from tensorpotential.program.arrays import Array
from tensorpotential.program.graph import Node
from tensorpotential.program.schedule import Schedule


@dataclass
class JaxRun(DenseRun):
    """Loops over the chunks with `jax.lax.scan`, so that the loop is compiled only once."""

    schedule: Schedule
    precision: str
    constants: Mapping[Node, Array]
    slots_in_chunk: int | None = None
    xp = JaxArrays()

    def atoms(self, species: Array, positions: Array, cell: Array, slots: Slots) -> DenseAtoms:
        """Compute the bond vectors, and mark the slots beyond the cutoff as unused."""
        cutoffs = jnp.asarray(self.schedule.program.cutoffs)
        offsets = self.xp.matmul(self.xp.cast(slots.shifts, "float64"), cell)
        vectors = positions[slots.neighbors] - positions[:, None] + offsets
        limits = cutoffs[species[:, None], species[slots.neighbors]]
        used = slots.used & ~((vectors**2).sum(axis=2) >= limits**2)  # a NaN is kept, and shows
        vectors = jnp.where(used[:, :, None], vectors, 2 * cutoffs.max())
        return DenseAtoms(species, slots.neighbors, used, vectors)

    def over_chunks(
        self, visit: Visit, results: Sequence[Node], atoms: DenseAtoms, own: Sequence[Array]
    ) -> list[Array]:
        count, width = atoms.used.shape
        on_cpu = jax.default_backend() == "cpu"
        slots = self.slots_in_chunk or most_slots(self.schedule.program, on_cpu)
        size = even_shape(count, width, slots).atoms
        rows = np.arange(count + -count % size).reshape(-1, size)

        @jax.checkpoint  # so that differentiating also keeps only one chunk's values in memory
        def visit_rows(rows: Array) -> tuple[Array, dict[int, Array]]:
            some, stored = jax.tree.map(lambda x: x[rows.clip(max=count - 1)], (atoms, own))
            found = visit(some._replace(used=some.used & (rows < count)[:, None]), stored)
            return some.neighbors.ravel(), dict(enumerate(found))

        def step(totals: dict[int, Array], rows: Array) -> Any:
            neighbors, found = visit_rows(rows)
            return {k: total.at[neighbors].add(found.pop(k)) for k, total in totals.items()}, found

        zeros = {
            k: jnp.zeros((count, *node.shape), "float64" if node.double else self.precision)
            for k, node in enumerate(results)
            if node.scatters
        }
        totals, stacked = jax.lax.scan(step, zeros, rows)
        for k, x in stacked.items():
            items = count * (width if results[k].domain == "bond" else 1)
            totals[k] = x.reshape(-1, *results[k].shape)[:items]
        return [totals[k] for k in range(len(results))]
