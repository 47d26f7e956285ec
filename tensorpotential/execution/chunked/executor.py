"""The executor for TensorFlow, JAX and PyTorch. It runs on a GPU if the framework has one."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy as np

from tensorpotential._support.locks import ForkSafeLock
from tensorpotential._support.progress import working
from tensorpotential.execution.bonds import most_neighbors
from tensorpotential.execution.chunked import chunks
from tensorpotential.execution.chunked.chunks import Chunk, Placement, Shape
from tensorpotential.execution.chunked.stages import Stage, output_terms, stages_for
from tensorpotential.execution.executor import Detail, Prediction, assemble
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.execution.native.machine import release_freed_memory
from tensorpotential.execution.structure import Bonds, Structure
from tensorpotential.program.arrays import Array
from tensorpotential.program.graph import Node, Program
from tensorpotential.program.inference import BOND_GRADIENT, ENERGY
from tensorpotential.program.schedule import Schedule

_VIBRATION = 0.35  # Å; atoms this far beyond the cutoff are likely to cross it during MD

_log = logging.getLogger(__name__)

# Runs a stage. Its arguments are a chunk, the stored values that are read at the chunk's atoms,
# those that are read at neighbours (for all atoms, on the device), and the neighbour in each slot.
StageFunction = Callable[
    [Chunk, Sequence[np.ndarray], Sequence[Array], np.ndarray], list[np.ndarray]
]


class Framework(Protocol):
    """What `ChunkExecutor` needs from a framework. See framework.py in tf/, jax/ and torch/."""

    name: str
    device: str  # "CPU" or "GPU"
    compiles_each_shape: bool

    def __init__(self, program: Program, precision: str) -> None: ...

    def on_device(self, x: np.ndarray) -> Array:
        """Copy an array to the framework's device."""

    def function(self, stage: Stage) -> StageFunction:
        """Compile a stage. Several threads may call the result at once."""

    def running(self) -> AbstractContextManager[Any]:
        """A context that holds the framework's global settings during one evaluation."""


class ChunkExecutor:
    """Runs each stage on all chunks, and keeps the values between stages in NumPy arrays."""

    def __init__(
        self, kind: type[Framework], schedule: Schedule, precision: str, threads: int
    ) -> None:
        self._schedule, self._precision = schedule, precision
        self.framework = kind(schedule.program, precision)
        on_cpu = self.framework.device == "CPU"
        self._threads = threads if on_cpu else 1
        self._most_slots = chunks.most_slots(schedule.program, on_cpu)
        self._search = BondFinder(schedule.program.elements, schedule.program.cutoffs)
        self._has_run: set[tuple[int, int, int]] = set()
        self._functions: dict[tuple[str, ...], list[tuple[Stage, StageFunction]]] = {}
        self.shapes: list[Shape] = []
        self._lock = ForkSafeLock()

    def compute(self, structure: Structure, species: np.ndarray, detail: Detail) -> Prediction:
        # Always compute the gradient: compiling a second program would cost more than it saves.
        bonds, (energies, gradients) = self._run(structure, species, (ENERGY, BOND_GRADIENT))
        return assemble(bonds, energies[:, 0, 0], gradients[:, :, 0])

    def output(self, structure: Structure, species: np.ndarray, name: str, size: int) -> np.ndarray:
        return self._run(structure, species, (name,))[1][0].reshape(-1, size)

    def _run(
        self, structure: Structure, species: np.ndarray, names: tuple[str, ...]
    ) -> tuple[Bonds, list[np.ndarray]]:
        program = self._schedule.program
        bonds = self._search(structure, species)
        counts = {"atom": len(species), "bond": len(bonds.centers)}
        if not len(species):
            return bonds, [np.zeros((0, *program.outputs[name].shape)) for name in names]
        values: dict[Node, np.ndarray] = {}
        with self._lock, self.framework.running():
            shape = self._shape(structure, species, bonds)
            far = 2 * program.cutoffs.max()
            parts = list(chunks.split(species.astype(np.int32), bonds, shape, far))
            for stage, function in self._stages(names):
                for node in stage.results:
                    dtype = "float64" if node.double else self._precision
                    values[node] = np.zeros((counts[node.domain], *node.shape), dtype)
                outputs = self._each_chunk(stage, function, parts, values)
                for (chunk, place), arrays in zip(parts, outputs, strict=True):
                    for node, array in zip(stage.results, arrays, strict=True):
                        _collect(values[node], node, chunk, place, array)
        terms = (output_terms(self._schedule, name) for name in names)
        return bonds, [np.sum([values[node] for node in some], axis=0) for some in terms]

    def _shape(self, structure: Structure, species: np.ndarray, bonds: Bonds) -> Shape:
        """Choose the shape of the chunks, and warn if a new one has to be compiled."""
        needs = len(species), most_neighbors(bonds), self._most_slots
        if not self.framework.compiles_each_shape:
            return chunks.even_shape(*needs)
        shape = chunks.choose_shape(self.shapes, *needs)
        if shape not in self.shapes:
            program = self._schedule.program
            nearby = BondFinder(program.elements, program.cutoffs + _VIBRATION)(structure, species)
            shape = chunks.choose_shape(self.shapes, *needs, most_neighbors(nearby))
        if shape not in self.shapes:
            self.shapes.append(shape)
            message = (
                "Compiling with XLA on the %s, for %d atoms at a time with up to %d neighbours"
            )
            _log.warning(message, self.framework.device, *shape)
        return shape

    def _stages(self, names: tuple[str, ...]) -> list[tuple[Stage, StageFunction]]:
        if names not in self._functions:
            stages = stages_for(self._schedule, names)
            self._functions[names] = [(stage, self.framework.function(stage)) for stage in stages]
        return self._functions[names]

    def _each_chunk(
        self,
        stage: Stage,
        function: StageFunction,
        parts: list[tuple[Chunk, Placement]],
        values: dict[Node, np.ndarray],
    ) -> Iterator[list[np.ndarray]]:
        """Yield a stage's results for each chunk, computed on several threads.

        If the stage must be compiled, the first chunk runs alone, so that only one thread compiles.
        """
        read = [self.framework.on_device(values[node]) for node in stage.at_neighbors]

        def run(part: tuple[Chunk, Placement]) -> list[np.ndarray]:
            chunk, place = part
            own = [values[node][place.atoms] for node in stage.at_centers]
            return function(chunk, own, read, place.neighbors)

        key = id(function), len(parts[0][0].species), len(parts[0][0].used)
        must_compile = self.framework.compiles_each_shape and key not in self._has_run
        alone = int(must_compile or len(parts) == 1)
        with working("Compiling") if must_compile else nullcontext():
            first_results = list(map(run, parts[:alone]))
        if must_compile:
            self._has_run.add(key)
            release_freed_memory()
        yield from first_results
        with ThreadPoolExecutor(self._threads) as pool:
            batch = 16 * self._threads  # limits the memory of results that are not yet collected
            for first in range(alone, len(parts), batch):
                yield from pool.map(run, parts[first : first + batch])


def _collect(total: np.ndarray, node: Node, chunk: Chunk, place: Placement, x: np.ndarray) -> None:
    """Write or add one chunk's values `x` of a node into `total`, the array for the structure."""
    if node.scatters:
        from scipy.sparse import csr_array

        atoms, rows = np.unique(place.neighbors, return_inverse=True)
        adder = csr_array((chunk.used.astype(x.dtype), (rows, np.arange(len(x)))))
        total[atoms] += (adder @ x.reshape(len(x), -1)).reshape(-1, *node.shape)
    elif node.domain == "bond":
        total[place.bonds] = x[chunk.used]
    else:
        first = place.atoms[0]
        total[first : first + len(x)] = x[: len(total) - first]
