"""Runs a schedule on a whole structure within a framework, which can then differentiate or save it.

Every atom has equally many slots for bonds. The frameworks differ only in how they loop.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorpotential.execution.chunked.chunks import Chunk
from tensorpotential.execution.chunked.stages import Stage, output_terms, stages_for
from tensorpotential.execution.structure import VIRIAL_AXES
from tensorpotential.program.arrays import Array, Arrays
from tensorpotential.program.graph import Node
from tensorpotential.program.inference import BOND_GRADIENT, ENERGY
from tensorpotential.program.schedule import Schedule


class DenseAtoms(NamedTuple):
    species: Array  # [atom]
    neighbors: Array  # [atom, slot]
    used: Array  # [atom, slot]
    vectors: Array  # [atom, slot, 3]; beyond the cutoff where a slot is not used


class DenseResults(NamedTuple):
    energies: Array  # [atom]
    forces: Array  # [atom, 3]
    virials: Array  # [atom, 6]: of the bonds of which it is the centre
    bond_gradients: Array  # [atom, slot, 3]


# From some atoms and their stored values to a stage's results. Those on bonds, and those that
# neighbours add to, are [atom · slot, …].
Visit = Callable[[DenseAtoms, Sequence[Array]], list[Array]]


def as_matrices(xp: Arrays, virials: Array) -> Array:
    """[item, 3, 3] from [item, 6]"""
    return xp.reshape(xp.take(virials, np.array([0, 3, 4, 3, 1, 5, 4, 5, 2]), 1), (-1, 3, 3))


class DenseRun(ABC):
    xp: Arrays
    schedule: Schedule

    @abstractmethod
    def run_stage(
        self, stage: Stage, chunk: Chunk, own: Sequence[Array], gathered: Sequence[Array]
    ) -> list[Array]: ...

    @abstractmethod
    def over_chunks(
        self, visit: Visit, results: Sequence[Node], atoms: DenseAtoms, own: Sequence[Array]
    ) -> list[Array]:
        """The results for all atoms, with what neighbours add summed for each atom."""

    def energies(self, atoms: DenseAtoms) -> Array:
        return self._outputs(atoms, (ENERGY,))[0][:, 0, 0]

    def results(self, atoms: DenseAtoms) -> DenseResults:
        xp, (energies, flat) = self.xp, self._outputs(atoms, (ENERGY, BOND_GRADIENT))
        count = xp.length(atoms.species)
        flat = flat[:, :, 0] * xp.reshape(xp.cast(atoms.used, "float64"), (-1, 1))
        gradients = xp.reshape(flat, (count, -1, 3))
        at_neighbors = xp.segment_sum(flat, xp.reshape(atoms.neighbors, (-1,)), count)
        halves = np.zeros((3, 3, 6))
        for first, second in (VIRIAL_AXES, VIRIAL_AXES[::-1]):
            halves[first, second, range(6)] -= 0.5
        moments = xp.einsum("iwa,iwb->iab", gradients, atoms.vectors)
        virials = xp.einsum("iab,abk->ik", moments, xp.cast(halves, "float64"))
        forces = xp.einsum("iwa->ia", gradients) - at_neighbors
        return DenseResults(energies[:, 0, 0], forces, virials, gradients)

    def _outputs(self, atoms: DenseAtoms, names: tuple[str, ...]) -> list[Array]:
        values: dict[Node, Array] = {}
        for stage in stages_for(self.schedule, names):
            read = [values[node] for node in stage.at_neighbors]
            visit = partial(self._visit, stage, atoms.species, read)
            own = [values[node] for node in stage.at_centers]
            found = self.over_chunks(visit, stage.results, atoms, own)
            values |= zip(stage.results, found, strict=True)
        terms = ([values[node] for node in output_terms(self.schedule, name)] for name in names)
        return [sum(others, first) for first, *others in terms]

    def _visit(
        self,
        stage: Stage,
        species: Array,
        read: list[Array],
        some: DenseAtoms,
        own: Sequence[Array],
    ) -> list[Array]:
        xp = self.xp
        neighbors, used = (xp.reshape(x, (-1,)) for x in (some.neighbors, some.used))
        vectors = xp.reshape(some.vectors, (-1, 3))
        chunk = Chunk(some.species, xp.take(species, neighbors, 0), vectors, used)
        return self.run_stage(stage, chunk, own, [xp.take(x, neighbors, 0) for x in read])
