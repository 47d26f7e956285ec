"""The C++ runtime, through ctypes."""

import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_void_p, memmove
from dataclasses import dataclass

import numpy as np

from tensorpotential._support.locks import ForkSafeLock
from tensorpotential.execution.executor import Detail, Gradient, Prediction
from tensorpotential.execution.native.library import (
    CBatch,
    CBatchResults,
    CBonds,
    CResults,
    CStructure,
    check,
    load_library,
)
from tensorpotential.execution.native.machine import usable_cpus
from tensorpotential.execution.native.workspace import Workspace
from tensorpotential.execution.structure import Bonds, Structure, find_species


@dataclass(frozen=True)
class BatchPrediction:
    """The results for many structures. The atoms of one structure follow those of the other.

    These are the members of grace_batch_results. Without the gradient, its arrays have no columns.
    """

    statuses: np.ndarray  # [structure]: nonzero for a bad one, whose results are NaN
    total_energies: np.ndarray
    shortest_distances: np.ndarray
    energies: np.ndarray  # [atom]
    virials: np.ndarray  # [structure, 6]
    forces: np.ndarray  # [atom, 3]
    atom_virials: np.ndarray  # [atom, 6]

    @classmethod
    def empty(cls, structures: int, atoms: int, gradient: bool) -> "BatchPrediction":
        return cls(
            statuses=np.empty(structures, np.int32),
            total_energies=np.empty(structures),
            shortest_distances=np.empty(structures),
            energies=np.empty(atoms),
            virials=np.empty((structures, 6 * gradient)),
            forces=np.empty((atoms, 3 * gradient)),
            atom_virials=np.empty((atoms, 6 * gradient)),
        )


class _Given(CStructure):
    """A structure for the runtime. It keeps the arrays alive that it points to."""

    def __init__(self, structure: Structure, species: np.ndarray) -> None:
        positions = np.ascontiguousarray(structure.positions, np.float64)
        species = np.ascontiguousarray(species, np.int32)
        assert positions.shape == (len(species), 3)
        self._arrays = positions, species
        cell, pbc = tuple(structure.cell.ravel().tolist()), tuple(structure.pbc.tolist())
        super().__init__(len(species), positions.ctypes.data, species.ctypes.data, cell, pbc)


class NativeExecutor:
    """Runs a runtime file on the CPU."""

    def __init__(self, runtime_file: bytes, precision: str, threads: int | None = None) -> None:
        self._library = library = load_library()
        self._model = c_void_p()
        bits = int(precision.removeprefix("float"))
        check(library.grace_model_load_bytes(runtime_file, len(runtime_file), bits, self._model))
        weakref.finalize(self, library.grace_model_free, self._model).atexit = False
        self.threads = threads or usable_cpus()
        self._lock = ForkSafeLock()  # ctypes releases the GIL
        self._idle: dict[int | None, Workspace] = {}  # by the address of its model
        self.used_gpu = False  # in the last call
        self.computed_atoms = 0  # by the last `compute`; few after a Monte Carlo move

    @property
    def instruction_set(self) -> str:
        return str(self._library.grace_model_instruction_set(self._model).decode())

    def _model_for(self, atoms: int) -> c_void_p:
        """The runtime's model for a call with this many atoms. A subclass may have one on a GPU."""
        return self._model

    @contextmanager
    def _workspace(self, atoms: int = 0) -> Iterator[Workspace]:
        """The workspace of the last call if it is free, since that has the neighbour list.

        A forked child needs a new one, and so does a signal handler that runs during a call. Give
        the number of atoms if a GPU could do the work.
        """
        with self._lock:
            model = self._model_for(atoms)
            workspace = self._idle.pop(model.value, None)
            if workspace is None or workspace.process != os.getpid():
                workspace = Workspace(model, self.threads)
            try:
                yield workspace
                self.used_gpu = bool(self._library.grace_used_gpu(workspace.handle))
            finally:
                self._idle[model.value] = workspace

    def output(self, structure: Structure, species: np.ndarray, name: str, size: int) -> np.ndarray:
        values = np.empty((len(species), size))
        arguments = _Given(structure, species), name.encode(), values.ctypes.data, size
        with self._workspace(len(species)) as workspace:
            workspace.call(self._library.grace_compute_output, *arguments)
        return values

    def weighted_forces(
        self, structure: Structure, species: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Of the sum of the atoms' energies, each times its weight."""
        weights = np.ascontiguousarray(weights, np.float64).reshape(len(species))
        forces = np.empty((len(species), 3))
        given, results = _Given(structure, species), CResults(forces=forces.ctypes.data)
        with self._workspace(len(species)) as workspace:
            workspace.call(
                self._library.grace_compute_weighted, given, weights.ctypes.data, results
            )
        return forces

    def flux_terms(
        self, structure: Structure, species: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each atom's energy, and for each atom j the matrix Σ_i (r_i − r_j) ⊗ dE_i/dr_j."""
        energies, virials = np.empty(len(species)), np.empty((len(species), 3, 3))
        results = CResults(energies.ctypes.data, flux_virials=virials.ctypes.data)
        with self._workspace() as workspace:
            workspace.call(self._library.grace_compute, _Given(structure, species), results)
        return energies, virials

    def compute(self, structure: Structure, species: np.ndarray, detail: Detail) -> Prediction:
        atoms = len(species)
        energies, forces, virials = np.empty(atoms), np.empty((atoms, 3)), np.empty((atoms, 6))
        results = CResults(energies.ctypes.data, keep_bonds=detail == Detail.BONDS)
        if detail >= Detail.GRADIENT:
            results.forces, results.atom_virials = forces.ctypes.data, virials.ctypes.data
        with self._workspace(0 if detail == Detail.BONDS else atoms) as workspace:
            workspace.call(self._library.grace_compute, _Given(structure, species), results)
            self.computed_atoms = self._library.grace_computed_atoms(workspace.handle)
            bonds = self._bonds(workspace) if detail == Detail.BONDS else (None, None)
        gradient = Gradient(forces, np.array(results.virial), virials) if detail else None
        return Prediction(results.energy, energies, results.shortest_distance, gradient, *bonds)

    def compute_batch(
        self, structures: Sequence[Structure], elements: Sequence[str], gradient: bool
    ) -> BatchPrediction:
        """Compute many structures at once. `elements` are those of the program."""
        counts = np.array([len(x.numbers) for x in structures], np.int64)
        size, atoms = len(counts), int(counts.sum())
        positions = np.concatenate([x.positions for x in structures])
        species = find_species(np.concatenate([x.numbers for x in structures]), elements)
        given = (
            counts,
            np.ascontiguousarray(positions, np.float64).reshape(atoms, 3),
            np.ascontiguousarray(species, np.int32),
            np.array([x.cell for x in structures], np.float64, order="C").reshape(size, 9),
            np.array([x.pbc for x in structures], np.int32).reshape(size, 3),
        )
        found = BatchPrediction.empty(size, atoms, gradient)
        results = CBatchResults(**{k: x.ctypes.data for k, x in vars(found).items() if x.size})
        arrays = CBatch(size, *(x.ctypes.data for x in given))
        with self._workspace(atoms) as workspace:
            workspace.call(self._library.grace_compute_batch, arrays, results)
        return found

    def _bonds(self, workspace: Workspace) -> tuple[Bonds, np.ndarray]:
        view = CBonds()
        check(self._library.grace_get_bonds(workspace.handle, view))

        # Not np.ctypeslib.as_array: ctypes would keep a type for every number of bonds, for ever.
        def copy(address: int, dtype: type, *shape: int) -> np.ndarray:
            array: np.ndarray = np.empty((view.count, *shape), dtype)
            if view.count:
                memmove(array.ctypes.data, address, array.nbytes)
            return array

        ends = copy(view.centers, np.int32), copy(view.neighbors, np.int32)
        return Bonds(*ends, copy(view.vectors, np.float64, 3)), copy(view.gradients, np.float64, 3)
