"""A model as pure JAX functions. docs/frameworks.md is the manual."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tensorpotential._support.precision import precision_name
from tensorpotential.errors import OptionError, StructureError, suggest
from tensorpotential.execution.bonds import Slots, in_slots, most_neighbors, periodic_part
from tensorpotential.execution.chunked.dense import DenseAtoms
from tensorpotential.execution.jax.dense import JaxRun
from tensorpotential.execution.loading import load_model
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.execution.structure import Structure, species_of
from tensorpotential.execution.virial import as_matrices
from tensorpotential.model import Model
from tensorpotential.model.locate import AnyPath
from tensorpotential.program.inference import TrainableProgram

if TYPE_CHECKING:
    from ase import Atoms


Weights = Mapping[str, jax.Array]
_ROUNDING = 1e-9  # Å


class Neighbors(NamedTuple):
    """A neighbour list, as a pytree of arrays.

    It holds the pairs within `reach`, and the positions and the cell for which they were found.
    """

    species: jax.Array
    slots: Slots
    reach: jax.Array
    positions: jax.Array
    cell: jax.Array  # zero along the axes that are not periodic
    inverse_cell: jax.Array


class Potential:
    """A GRACE model as pure functions that work with `jax.jit`, `jax.grad` and `jax.vmap`.

    `model` is a `Model`, or anything that `load_model` takes. The attribute `weights` holds the
    trainable weights by name.
    """

    def __init__(
        self, model: Any, *, checkpoint: AnyPath | None = None, precision: Any = None
    ) -> None:
        _require_x64()
        self._model = found = load_model(model, checkpoint)
        self._precision = precision_name(precision or found.dtype)
        self._program = TrainableProgram.of(found.lowered.program)
        specs = found.lowered.weights
        self._shapes = {name: spec.shape for name, spec in specs.items() if spec.trainable}
        self.weights = {name: jnp.asarray(found.weights[name]) for name in self._shapes}
        self.elements, self.cutoff = found.elements, found.cutoff

    def neighbors(self, atoms: "Atoms", skin: float = 0.3, width: int | None = None) -> Neighbors:
        """Build the neighbour list of a structure. This cannot be called under `jit`.

        The list includes pairs up to `skin` Å beyond the cutoff, so it stays valid while the atoms
        move a little. `width` is the number of slots for each atom's neighbours.
        """
        _require_x64()
        if not (isinstance(skin, Real) and 0 <= float(skin) < np.inf):
            raise OptionError(f"skin cannot be {skin!r}. Use a length in Å, or 0.")
        if not len(atoms):
            raise StructureError("the structure has no atoms.")
        structure = Structure.of(atoms)
        species = species_of(structure.numbers, self.elements)
        cutoffs = self._program.schedule.program.cutoffs + skin
        bonds = BondFinder(self.elements, cutoffs)(structure, species)
        needed = max(most_neighbors(bonds), 1)
        if width is not None and not (isinstance(width, Integral) and width >= needed):
            raise OptionError(f"width is {width!r}, but this structure needs {needed} or more.")
        slots = in_slots(structure, bonds, width or needed + -needed % 8)
        cell = periodic_part(structure)
        reach, inverse = np.float64(self.cutoff + skin), np.linalg.pinv(cell)
        found = Neighbors(species, slots, reach, structure.positions, cell, inverse)  # type: ignore[arg-type]
        return jax.tree.map(jnp.array, found)

    def is_current(self, positions: Any, cell: Any, neighbors: Neighbors) -> jax.Array:
        """Whether `neighbors` is sure to hold every pair that is now within the cutoff."""
        strain = jnp.eye(3) + neighbors.inverse_cell @ (jnp.asarray(cell) - neighbors.cell)
        moves = jnp.asarray(positions) - neighbors.positions @ strain
        farthest = jnp.sqrt(((moves - moves.mean(axis=0)) ** 2).sum(axis=1).max())
        metric = strain @ strain.T  # by Gershgorin, no length shrinks more than this
        shrinking = jnp.sqrt((2 * jnp.diag(metric) - jnp.abs(metric).sum(axis=1)).min())
        return jnp.minimum(shrinking, 1) * neighbors.reach - 2 * farthest > self.cutoff - _ROUNDING

    def energy(
        self, weights: Weights, positions: Any, cell: Any, neighbors: Neighbors
    ) -> jax.Array:
        """Compute the total energy in eV.

        The energy and its derivatives are NaN if `neighbors` is no longer current.
        """
        run, atoms, one = self._prepare(weights, positions, cell, neighbors)
        # This term is 0 or NaN. It carries a NaN into the derivatives even of atoms without bonds.
        guard = (one - 1) * (jnp.sum(positions) + jnp.sum(jnp.asarray(cell)))
        return one * run.energies(atoms).sum() + guard

    def evaluate(
        self, weights: Weights, positions: Any, cell: Any, neighbors: Neighbors
    ) -> dict[str, jax.Array]:
        """Compute `energy`, `energies`, `forces`, `virial` and `stress`.

        The forces equal those from `jax.grad`, but come from the model's own backward program.
        """
        run, atoms, one = self._prepare(weights, positions, cell, neighbors)
        found = run.results(atoms)
        virial = as_matrices(run.xp, found.virials.sum(axis=0, keepdims=True))[0]
        a, b, c = jnp.asarray(cell, "float64")
        volume = jnp.abs(jnp.cross(a, b) @ c)
        results = {"energy": found.energies.sum(), "energies": found.energies}
        results |= {"forces": found.forces, "virial": virial}
        results["stress"] = -virial / jnp.where(volume > 0, volume, jnp.inf)
        return {name: one * x for name, x in results.items()}

    def to_model(self, weights: Weights) -> Model:
        """Return a `Model` with these weights, for example to export it after a fit."""
        return self._model.with_weights({name: np.asarray(x) for name, x in weights.items()})

    def _prepare(
        self, weights: Weights, positions: Any, cell: Any, neighbors: Neighbors
    ) -> tuple[JaxRun, DenseAtoms, jax.Array]:
        """Check the arguments, and set up a run.

        The last value is 1 if `neighbors` is current, and otherwise NaN.
        """
        _require_x64()
        self._check(weights)
        positions, cell = jnp.asarray(positions, "float64"), jnp.asarray(cell, "float64")
        if (positions.shape, cell.shape) != (neighbors.positions.shape, (3, 3)):
            raise StructureError(
                f"positions and cell have the shapes {positions.shape} and {cell.shape}, but these "
                f"neighbors need {neighbors.positions.shape} and (3, 3). For a batch, use jax.vmap."
            )
        frozen = {k: self._model.weights[k] for k in self._model.weights if k not in weights}
        operands = self._program.operand_values(JaxRun.xp, {**frozen, **weights}, self._precision)
        run = JaxRun(self._program.schedule, self._precision, operands)
        is_current = self.is_current(*jax.lax.stop_gradient((positions, cell)), neighbors)
        atoms = run.atoms(neighbors.species, positions, cell, neighbors.slots)
        return run, atoms, jnp.where(is_current, 1.0, jnp.nan)

    def _check(self, weights: Weights) -> None:
        for name in weights.keys() - self._shapes.keys():
            raise OptionError(f"{name!r} is not a trainable weight. {suggest(name, self._shapes)}")
        for name, x in weights.items():
            if jnp.shape(x) != self._shapes[name]:
                raise OptionError(
                    f"the weight {name!r} has the shape {jnp.shape(x)}, and not "
                    f"{self._shapes[name]}. For a batch of weights, use jax.vmap."
                )


def _require_x64() -> None:
    if jax.dtypes.canonicalize_dtype(np.float64) != np.float64:
        raise OptionError(
            "distances and sums over atoms are float64, also in a float32 model, and JAX has that "
            "switched off. First call jax.config.update('jax_enable_x64', True)."
        )
