"""Runs a schedule on a whole structure within a framework, which can then differentiate or save it.

The layout is dense: every atom has the same number of slots for bonds. Frameworks differ only in
how they loop over chunks.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tensorpotential.execution.chunked.chunks import Chunk
from tensorpotential.execution.chunked.stages import Stage, output_terms, stages_for
from tensorpotential.execution.chunked.tiles import TiledInterpreter
from tensorpotential.execution.virial import sum_virials
from tensorpotential.program.arrays import Array, Arrays
from tensorpotential.program.graph import Node
from tensorpotential.program.inference import BOND_GRADIENT, ENERGY
from tensorpotential.program.schedule import Schedule


class DenseAtoms(NamedTuple):
    """A structure as a table with one row for each atom and one slot for each bond."""

    species: Array  # [atom]
    neighbors: Array  # [atom, slot]
    used: Array  # [atom, slot]
    vectors: Array  # [atom, slot, 3]; beyond the cutoff where a slot is not used


class DenseResults(NamedTuple):
    """The energies and their derivatives, as arrays of the framework."""

    energies: Array  # [atom]
    forces: Array  # [atom, 3]
    virials: Array  # [atom, 6]: the sum over the bonds that have this atom as their centre
    bond_gradients: Array  # [atom, slot, 3]


# Runs a stage on one chunk, given its atoms and their values from earlier stages. Results on bonds,
# and the terms that are to be added to neighbours, come back as [atom · slot, …].
Visit = Callable[[DenseAtoms, Sequence[Array]], list[Array]]


class DenseRun(ABC):
    """Runs a schedule in one framework. A subclass provides the loop over chunks."""

    xp: Arrays
    schedule: Schedule
    precision: str
    constants: Mapping[Node, Array]  # values that are passed in, and not computed by the stages
    interpreter = TiledInterpreter

    def run_stage(
        self, stage: Stage, chunk: Chunk, own: Sequence[Array], gathered: Sequence[Array]
    ) -> list[Array]:
        """Run one stage on one chunk. See `Stage.run`."""
        settings = self.xp, self.precision, len(self.schedule.program.elements)
        return stage.run(*settings, self.constants, chunk, own, gathered, self.interpreter)

    @abstractmethod
    def over_chunks(
        self, visit: Visit, results: Sequence[Node], atoms: DenseAtoms, own: Sequence[Array]
    ) -> list[Array]:
        """Call `visit` on each chunk, and join its results into arrays for all atoms.

        Terms that are to be added to neighbours are summed for each atom.
        """

    def energies(self, atoms: DenseAtoms) -> Array:
        """Compute only the energy of each atom."""
        return self._outputs(atoms, (ENERGY,))[0][:, 0, 0]

    def results(self, atoms: DenseAtoms) -> DenseResults:
        """Compute energies, forces and virials with the program's own backward pass."""
        xp, (energies, flat) = self.xp, self._outputs(atoms, (ENERGY, BOND_GRADIENT))
        count = xp.length(atoms.species)
        flat = flat[:, :, 0] * xp.reshape(xp.cast(atoms.used, "float64"), (-1, 1))
        gradients = xp.reshape(flat, (count, -1, 3))
        at_neighbors = xp.segment_sum(flat, xp.reshape(atoms.neighbors, (-1,)), count)
        virials = sum_virials(xp, gradients, atoms.vectors)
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
