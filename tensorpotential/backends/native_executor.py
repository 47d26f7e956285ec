"""The C++ runtime, through ctypes."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_void_p, memmove

import numpy as np

from tensorpotential.backends.batch import Batch, BatchPrediction
from tensorpotential.backends.executor import Detail, Gradient, Prediction
from tensorpotential.backends.library import (
    CBatch,
    CBatchResults,
    CBonds,
    CResults,
    CStructure,
    check,
    load_library,
)
from tensorpotential.backends.locks import ForkSafeLock
from tensorpotential.neighbors.structure import Bonds, Structure


class NativeExecutor:
    def __init__(self, runtime_file: bytes, precision: str, threads: int | None = None) -> None:
        self._library = library = load_library()
        self._model = c_void_p()
        bits = int(precision.removeprefix("float"))
        check(library.grace_model_load_bytes(runtime_file, len(runtime_file), bits, self._model))
        weakref.finalize(self, library.grace_model_free, self._model).atexit = False
        self._threads = threads or 0
        self._lock = ForkSafeLock()  # ctypes releases the GIL
        self._new_workspace()

    def _new_workspace(self) -> None:
        self._workspace, self._process = c_void_p(), os.getpid()
        check(self._library.grace_workspace_create(self._model, self._threads, self._workspace))
        weakref.finalize(self, _free_workspace, self._workspace, self._process).atexit = False

    def _follow_fork(self) -> None:
        if self._process != os.getpid():  # the parent's may have been in the middle of a call
            self._new_workspace()

    @property
    def threads(self) -> int:
        return int(self._library.grace_workspace_threads(self._workspace))

    @property
    def instruction_set(self) -> str:
        return str(self._library.grace_model_instruction_set(self._model).decode())

    @contextmanager
    def _calling(self, structure: Structure, species: np.ndarray) -> Iterator[CStructure]:
        positions = np.ascontiguousarray(structure.positions, np.float64)
        species = np.ascontiguousarray(species, np.int32)
        assert positions.shape == (len(species), 3)
        cell, pbc = tuple(structure.cell.ravel().tolist()), tuple(structure.pbc.tolist())
        with self._lock:
            self._follow_fork()
            yield CStructure(len(species), positions.ctypes.data, species.ctypes.data, cell, pbc)

    def output(self, structure: Structure, species: np.ndarray, name: str, size: int) -> np.ndarray:
        values = np.empty((len(species), size))
        with self._calling(structure, species) as given:
            arguments = given, name.encode(), values.ctypes.data, size
            check(self._library.grace_compute_output(self._workspace, *arguments))
        return values

    def weighted_forces(
        self, structure: Structure, species: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Of the sum of the atoms' energies, each times its weight."""
        weights = np.ascontiguousarray(weights, np.float64).reshape(len(species))
        forces = np.empty((len(species), 3))
        with self._calling(structure, species) as given:
            arguments = given, weights.ctypes.data, CResults(forces=forces.ctypes.data)
            check(self._library.grace_compute_weighted(self._workspace, *arguments))
        return forces

    def compute(self, structure: Structure, species: np.ndarray, detail: Detail) -> Prediction:
        atoms = len(species)
        energies, forces, virials = np.empty(atoms), np.empty((atoms, 3)), np.empty((atoms, 6))
        results = CResults(energies.ctypes.data, keep_bonds=detail == Detail.BONDS)
        if detail >= Detail.GRADIENT:
            results.forces, results.atom_virials = forces.ctypes.data, virials.ctypes.data
        with self._calling(structure, species) as given:
            check(self._library.grace_compute(self._workspace, given, results))
            bonds = self._bonds() if detail == Detail.BONDS else (None, None)
        gradient = Gradient(forces, np.array(results.virial), virials) if detail else None
        return Prediction(results.energy, energies, results.shortest_distance, gradient, *bonds)

    def compute_batch(self, batch: Batch, species: np.ndarray, gradient: bool) -> BatchPrediction:
        """A structure with a negative species is a bad one."""
        size, atoms = len(batch.counts), int(batch.counts.sum())
        given = (
            np.ascontiguousarray(batch.counts, np.int64),
            np.ascontiguousarray(batch.positions, np.float64).reshape(atoms, 3),
            np.ascontiguousarray(species, np.int32).reshape(atoms),
            np.ascontiguousarray(batch.cells, np.float64).reshape(size, 9),
            np.ascontiguousarray(batch.pbc, np.int32).reshape(size, 3),
        )
        found = BatchPrediction.empty(size, atoms, gradient)
        results = CBatchResults(**{k: x.ctypes.data for k, x in vars(found).items() if x.size})
        with self._lock:
            self._follow_fork()
            arrays = CBatch(size, *(x.ctypes.data for x in given))
            check(self._library.grace_compute_batch(self._workspace, arrays, results))
        return found

    def _bonds(self) -> tuple[Bonds, np.ndarray]:
        view = CBonds()
        check(self._library.grace_get_bonds(self._workspace, view))

        # Not np.ctypeslib.as_array: ctypes would keep a type for every number of bonds, for ever.
        def copy(address: int, dtype: type, *shape: int) -> np.ndarray:
            array: np.ndarray = np.empty((view.count, *shape), dtype)
            if view.count:
                memmove(array.ctypes.data, address, array.nbytes)
            return array

        ends = copy(view.centers, np.int32), copy(view.neighbors, np.int32)
        return Bonds(*ends, copy(view.vectors, np.float64, 3)), copy(view.gradients, np.float64, 3)


def _free_workspace(workspace: c_void_p, process: int) -> None:
    if process == os.getpid():
        load_library().grace_workspace_free(workspace)
