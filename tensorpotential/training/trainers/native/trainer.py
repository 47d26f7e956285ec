"""The `Trainer` that runs on the C++ runtime. It pads nothing, and needs no compiler."""

import weakref
from collections.abc import Iterator, Sequence
from ctypes import c_void_p
from typing import NamedTuple, Protocol

import numpy as np

from tensorpotential.errors import StructureError
from tensorpotential.execution.native.library import CResults, check, load_library
from tensorpotential.execution.structure import VIRIAL_TO_VOIGT, VOIGT_AXES
from tensorpotential.model import Model
from tensorpotential.training.loss import Labels, Outputs, joined_labels
from tensorpotential.training.sets.samples import Sample
from tensorpotential.training.trainers.devices import Devices
from tensorpotential.training.trainers.native.operands import Operands
from tensorpotential.training.trainers.native.program import compile_fit
from tensorpotential.training.trainers.trainer import Gradient, Trainer
from tensorpotential.training.weight_vector import WeightVector

# The runtime keeps values of each atom from the forward to the backward pass. A batch is cut into
# groups of whole structures that need about this much memory, so its size does not matter.
_BYTES_PER_THREAD = 48 << 20


class Differentiable(Protocol):
    """What this trainer needs of a loss."""

    def slopes(self, labels: Labels, outputs: Outputs) -> Outputs:
        """The derivatives of the loss by the outputs."""


class Group(NamedTuple):
    """Structures side by side, as the runtime takes them."""

    atom_counts: np.ndarray  # [structure]
    species: np.ndarray  # [atom]
    bond_counts: np.ndarray  # [atom]
    neighbors: np.ndarray  # [bond]: an index among the atoms of the whole group
    vectors: np.ndarray  # [bond, 3]
    labels: Labels

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Group":
        counts = np.array([len(x.species) for x in samples])
        starts = (np.cumsum(counts) - counts).tolist()
        neighbors = [x.bonds.neighbors + k for x, k in zip(samples, starts, strict=True)]
        return cls(
            counts,
            np.concatenate([x.species for x in samples], dtype=np.int32),
            np.concatenate([x.neighbor_counts for x in samples], dtype=np.int64),
            np.concatenate(neighbors, dtype=np.int32),
            np.concatenate([x.bonds.vectors for x in samples], dtype=np.float64),
            joined_labels([x.labels for x in samples]),
        )


class NativeTrainer(Trainer[list[Group]]):
    """Computes gradients on the threads of this process, and adds up those of all workers.

    The same number of threads gives the same bits.
    """

    def __init__(self, model: Model, vector: WeightVector, devices: Devices, threads: int) -> None:
        self.devices, self._library, self._fit = devices, load_library(), c_void_p()
        compiled = compile_fit(model, vector.names)
        self._operands = Operands(compiled.operands, model.weights, vector)
        self._most_atoms = threads * _BYTES_PER_THREAD // compiled.bytes_per_atom
        content, bits = compiled.content, int(model.dtype.removeprefix("float"))
        size = self._operands.size
        check(self._library.grace_fit_create(content, len(content), bits, threads, size, self._fit))
        weakref.finalize(self, self._library.grace_fit_free, self._fit).atexit = False

    def prepare(self, samples: Sequence[Sample]) -> list[Group]:
        return [Group.of(some) for some in _in_groups(samples, self._most_atoms)]

    @np.errstate(all="ignore")  # the caller notices results that are not finite
    def gradient(
        self, weights: np.ndarray, inputs: Sequence[list[Group]], loss: Differentiable
    ) -> Gradient:
        (groups,) = inputs
        operands, values = self._operands.compute(weights)
        check(self._library.grace_fit_set_operands(self._fit, operands.ctypes.data))
        predictions = []
        for group in groups:
            predictions.append(self._forward(group))
            if np.isfinite(predictions[-1][0]).all():
                self._backward(group, loss.slopes(group.labels, predictions[-1]))
        by_operands = operands  # the runtime has its own copy of those
        check(self._library.grace_fit_take_gradient(self._fit, by_operands.ctypes.data))
        gradient = self._operands.pull_back(by_operands, values, weights.dtype)
        outputs = [np.concatenate(parts) for parts in zip(*predictions, strict=True)]
        return Gradient([outputs], self.devices.sum_over_workers(gradient))

    def _forward(self, group: Group) -> Outputs:
        """The predictions for a group. They are all NaN if the model overflows."""
        atoms = len(group.species)
        energies, forces, virials = np.empty(atoms), np.empty((atoms, 3)), np.empty((atoms, 6))
        results = CResults(*(x.ctypes.data for x in (energies, forces, virials)))
        arrays = group.species, group.bond_counts, group.neighbors, group.vectors
        pointers = (x.ctypes.data for x in arrays)
        try:
            check(self._library.grace_fit_forward(self._fit, atoms, *pointers, results))
        except StructureError:
            energies[:] = forces[:] = virials[:] = np.nan
        starts = np.cumsum(group.atom_counts) - group.atom_counts
        strain_slopes = -np.add.reduceat(virials, starts)[:, VIRIAL_TO_VOIGT]
        return np.add.reduceat(energies, starts), forces, strain_slopes

    def _backward(self, group: Group, slopes: Outputs) -> None:
        """Add a group's share to the gradient, given the loss's derivatives by its predictions."""
        by_energies, by_forces, by_voigt = slopes
        matrices = np.zeros((len(by_voigt), 3, 3))
        matrices[(slice(None), *VOIGT_AXES)] = by_voigt / 2
        by_strains = matrices + matrices.swapaxes(1, 2)
        arrays = (
            by_energies.repeat(group.atom_counts),
            np.ascontiguousarray(by_forces),
            by_strains.repeat(group.atom_counts, axis=0),
        )
        check(self._library.grace_fit_backward(self._fit, *(x.ctypes.data for x in arrays)))


def _in_groups(samples: Sequence[Sample], most_atoms: int) -> Iterator[Sequence[Sample]]:
    """Cut the samples into runs of up to so many atoms. A larger structure is a run of its own."""
    first = atoms = 0
    for k, sample in enumerate(samples):
        if atoms and atoms + len(sample.species) > most_atoms:
            yield samples[first:k]
            first, atoms = k, 0
        atoms += len(sample.species)
    if atoms:
        yield samples[first:]
