"""Computes energies, forces and stresses for a batch of structures that are PyTorch tensors."""

from typing import Any, NamedTuple

import numpy as np
import torch

from tensorpotential.errors import StructureError
from tensorpotential.execution.bonds import Slots, in_slots, most_neighbors
from tensorpotential.execution.chunked.dense import DenseAtoms
from tensorpotential.execution.executor import check_finite
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.execution.structure import Structure, species_of
from tensorpotential.execution.torch.arrays import without_tf32
from tensorpotential.execution.torch.dense import TorchRun
from tensorpotential.execution.virial import as_matrices


class TensorBatch(NamedTuple):
    """Several structures, with the atoms of all of them in the same tensors."""

    numbers: torch.Tensor  # [atom]
    positions: torch.Tensor  # [atom, 3]
    cells: torch.Tensor  # [structure, 3, 3], one vector per row
    pbc: torch.Tensor  # [structure, 3]
    owners: torch.Tensor  # [atom]: the index of its structure

    @classmethod
    def of(
        cls, numbers: Any, positions: Any, cell: Any, pbc: Any, owners: Any, device: torch.device
    ) -> "TensorBatch":
        """Convert and check the arguments of `Potential.forward`."""

        def tensor(x: Any, dtype: torch.dtype) -> torch.Tensor:
            return torch.as_tensor(x if torch.is_tensor(x) else np.array(x)).to(device, dtype)

        numbers, positions = tensor(numbers, torch.int64), tensor(positions, torch.float64)
        owners = torch.zeros_like(numbers) if owners is None else tensor(owners, torch.int64)
        size = numbers.numel()
        if (numbers.shape, positions.shape, owners.shape) != ((size,), (size, 3), (size,)):
            shapes = (list(x.shape) for x in (numbers, positions, owners))
            raise StructureError(
                "numbers, positions and batch have the shapes {}, {} and {}, ".format(*shapes)
                + "but need [atoms], [atoms, 3] and [atoms]."
            )
        if not len(numbers) or owners.min() < 0:
            raise StructureError("a batch needs atoms, and its structures are numbered from 0.")
        count = int(owners.max()) + 1
        pbc = tensor(cell is not None if pbc is None else pbc, torch.bool)
        cells = tensor(np.zeros((3, 3)) if cell is None else cell, torch.float64)
        count = max(count, len(cells) if cells.ndim == 3 else 0)
        if cells.shape not in ((3, 3), (count, 3, 3)) or pbc.shape not in ((), (3,), (count, 3)):
            raise StructureError(
                f"cell and pbc have the shapes {list(cells.shape)} and {list(pbc.shape)}, but need "
                f"[3, 3] and [3] for all of the {count} structures, or one of those for each."
            )
        return cls(numbers, positions, cells.expand(count, 3, 3), pbc.expand(count, 3), owners)

    def on_host(self) -> list[tuple[np.ndarray, Structure]]:
        """Return each structure as NumPy arrays, with the indices of its atoms in the batch."""
        numbers, positions, cells, pbc, owners = (x.detach().cpu().numpy() for x in self)
        ends = np.cumsum(np.bincount(owners, minlength=len(cells)))
        members = np.split(np.argsort(owners, kind="stable"), ends[:-1])
        return [
            (atoms, Structure(numbers[atoms], positions[atoms], cells[k], pbc[k]))
            for k, atoms in enumerate(members)
        ]


def _find_slots(
    batch: TensorBatch, elements: tuple[str, ...], search: BondFinder
) -> tuple[np.ndarray, Slots]:
    """Find the species and the bonds of all structures, on the CPU."""
    species, found = np.zeros(len(batch.numbers), np.int64), []
    for k, (atoms, structure) in enumerate(batch.on_host()):
        try:
            species[atoms] = species_of(structure.numbers, elements)
            found.append((atoms, structure, search(structure, species[atoms])))
        except StructureError as error:
            raise StructureError(f"structure {k}: {error}") from None
    shape = len(species), max(1, *(most_neighbors(bonds) for *_, bonds in found))
    slots = Slots(np.zeros(shape, np.int64), np.zeros(shape, bool), np.zeros((*shape, 3)))
    for atoms, structure, bonds in found:
        neighbors, slots.used[atoms], slots.shifts[atoms] = in_slots(structure, bonds, shape[1])
        slots.neighbors[atoms] = atoms[neighbors]
    return species, slots


def evaluate(
    run: TorchRun, search: BondFinder, batch: TensorBatch, with_forces: bool
) -> dict[str, torch.Tensor]:
    """Compute the results of a batch, as tensors that autograd can differentiate."""
    program, xp, count = run.schedule.program, run.xp, len(batch.cells)
    on_host, slots = _find_slots(batch, program.elements, search)
    species, neighbors, used, shifts = (
        torch.from_numpy(x).to(xp.device) for x in (on_host, *slots)
    )
    with without_tf32(), torch.autocast(xp.device.type, enabled=False):
        vectors = batch.positions[neighbors] - batch.positions[:, None]
        vectors = vectors + shifts @ batch.cells[batch.owners]
        vectors = torch.where(used[:, :, None], vectors, 2 * float(program.cutoffs.max()))
        atoms = DenseAtoms(species, neighbors, used, vectors)
        if not with_forces:
            results = {"energies": run.energies(atoms)}
        else:
            found = run.results(atoms)
            virials = as_matrices(xp, xp.segment_sum(found.virials, batch.owners, count))
            results = {"energies": found.energies, "forces": found.forces, "virial": virials}
            results["stress"] = stresses(virials, batch.cells)
    sums = results["energies"] + (results["forces"].sum(dim=1) if with_forces else 0)
    check_finite(sums.detach().cpu().numpy(), np.arange(len(sums)))
    return {"energy": xp.segment_sum(results["energies"], batch.owners, count), **results}


def stresses(virials: torch.Tensor, cells: torch.Tensor) -> torch.Tensor:
    """Convert virials [structure, 3, 3] to stresses. A structure without a cell gets zero."""
    a, b, c = cells.unbind(dim=1)
    volumes = (torch.linalg.cross(a, b) * c).sum(dim=1).abs()
    return -virials / torch.where(volumes > 0, volumes, torch.inf)[:, None, None]
