"""A program under XLA, on a GPU if there is one."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from tensorpotential.backends import chunks
from tensorpotential.backends.bond_sums import assemble
from tensorpotential.backends.chunks import Chunk, Placement, Shape, Stage
from tensorpotential.backends.executor import Detail, Prediction
from tensorpotential.backends.locks import ForkSafeLock
from tensorpotential.backends.tf.arrays import TensorFlowArrays, release_freed_memory, without_tf32
from tensorpotential.neighbors.search import find_bonds
from tensorpotential.neighbors.structure import Bonds, Structure
from tensorpotential.program.cost import multiply_adds
from tensorpotential.program.graph import Node
from tensorpotential.program.inference import BOND_GRADIENT, ENERGY
from tensorpotential.program.schedule import Schedule

# Bonds in one chunk. A CPU is fastest within its cache, unless a model is so cheap that the calls
# themselves count. A GPU is fastest with much to do at once.
_SLOTS_ON_CPU, _SLOTS_FOR_CHEAP_MODELS, _SLOTS_ON_GPU = 2048, 4096, 1 << 17
_CHEAP = 2_000_000  # multiply-adds per atom
_VIBRATION = 0.35  # Å; atoms this far beyond the cutoff are likely to cross it during MD

_log = logging.getLogger(__name__)


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


class TensorFlowExecutor:
    def __init__(self, schedule: Schedule, precision: str, threads: int) -> None:
        self._schedule, self._precision = schedule, precision
        self.device = "GPU" if has_gpu() else "CPU"
        self._threads = threads if self.device == "CPU" else 1
        is_cheap = sum(map(multiply_adds, schedule.program.nodes)) < _CHEAP
        on_cpu = _SLOTS_FOR_CHEAP_MODELS if is_cheap else _SLOTS_ON_CPU
        self._most_slots = on_cpu if self.device == "CPU" else _SLOTS_ON_GPU
        self._has_run: set[tuple[int, int, int]] = set()
        frozen = chunks.frozen_weights(schedule.program.nodes, precision)
        self._constants = {node: tf.constant(array) for node, array in frozen.items()}
        self._functions: dict[tuple[str, ...], list[tuple[Stage, Any]]] = {}
        self.shapes: list[Shape] = []
        self._lock = ForkSafeLock()

    def compute(self, structure: Structure, species: np.ndarray, detail: Detail) -> Prediction:
        # Leaving out the gradient would save less than compiling a second program costs.
        bonds, (energies, gradients) = self._run(structure, species, (ENERGY, BOND_GRADIENT))
        return assemble(bonds, energies[:, 0, 0], gradients[:, :, 0])

    def output(self, structure: Structure, species: np.ndarray, name: str, size: int) -> np.ndarray:
        return self._run(structure, species, (name,))[1][0].reshape(-1, size)

    def _run(
        self, structure: Structure, species: np.ndarray, names: tuple[str, ...]
    ) -> tuple[Bonds, list[np.ndarray]]:
        program = self._schedule.program
        bonds = find_bonds(structure, species, program.cutoffs)
        counts = {"atom": len(species), "bond": len(bonds.centers)}
        if not len(species):
            return bonds, [np.zeros((0, *program.outputs[name].shape)) for name in names]
        values: dict[Node, np.ndarray] = {}
        with self._lock, without_tf32():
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
        terms = (chunks.output_terms(self._schedule, name) for name in names)
        return bonds, [np.sum([values[node] for node in some], axis=0) for some in terms]

    def _shape(self, structure: Structure, species: np.ndarray, bonds: Bonds) -> Shape:
        needs = len(species), _most_neighbors(bonds), self._most_slots
        shape = chunks.choose_shape(self.shapes, *needs)
        if shape not in self.shapes:
            nearby = find_bonds(structure, species, self._schedule.program.cutoffs + _VIBRATION)
            shape = chunks.choose_shape(self.shapes, *needs, _most_neighbors(nearby))
        if shape not in self.shapes:
            self.shapes.append(shape)
            message = (
                "Compiling with XLA on the %s, for %d atoms at a time with up to %d neighbours"
            )
            _log.warning(message, self.device, *shape)
        return shape

    def _stages(self, names: tuple[str, ...]) -> list[tuple[Stage, Any]]:
        if names not in self._functions:
            outputs = [n for name in names for n in chunks.output_terms(self._schedule, name)]
            stages = chunks.stages_for(self._schedule, outputs)
            self._functions[names] = [(stage, self._compiled(stage)) for stage in stages]
        return self._functions[names]

    def _compiled(self, stage: Stage) -> Any:
        settings = TensorFlowArrays(), self._precision, len(self._schedule.program.elements)
        nodes = list(self._constants)

        def run(constants: Sequence[Any], *inputs: Any) -> Any:
            return stage.run(*settings, dict(zip(nodes, constants, strict=True)), *inputs)

        return tf.function(run, jit_compile=True, autograph=False)

    def _each_chunk(
        self,
        stage: Stage,
        function: Any,
        parts: list[tuple[Chunk, Placement]],
        values: dict[Node, np.ndarray],
    ) -> Iterator[list[np.ndarray]]:
        read = {node: tf.constant(values[node]) for node in stage.at_neighbors}
        constants = list(self._constants.values())

        def run(part: tuple[Chunk, Placement]) -> list[np.ndarray]:
            chunk, place = part
            own = [tf.constant(values[node][place.atoms]) for node in stage.at_centers]
            gathered = [tf.gather(read[node], place.neighbors) for node in stage.at_neighbors]
            tensors = Chunk(*map(tf.constant, chunk))
            return [x.numpy() for x in function(constants, tensors, own, gathered)]

        key = id(function), len(parts[0][0].species), len(parts[0][0].used)
        alone = int(key not in self._has_run or len(parts) == 1)
        yield from map(run, parts[:alone])
        if key not in self._has_run:
            self._has_run.add(key)
            release_freed_memory()
        with ThreadPoolExecutor(self._threads) as pool:
            batch = 16 * self._threads  # bounds the results that wait to be collected
            for first in range(alone, len(parts), batch):
                yield from pool.map(run, parts[first : first + batch])


def _most_neighbors(bonds: Bonds) -> int:
    return int(np.bincount(bonds.centers).max(initial=0))


def _collect(total: np.ndarray, node: Node, chunk: Chunk, place: Placement, x: np.ndarray) -> None:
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
