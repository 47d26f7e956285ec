"""The gradient of a loss by a model's weights, under XLA. The trained weights are one vector."""

import math
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from tensorpotential._support.progress import working
from tensorpotential.execution.chunked.tiles import Tiles
from tensorpotential.execution.native.machine import release_freed_memory
from tensorpotential.execution.structure import VIRIAL_TO_VOIGT
from tensorpotential.execution.tf import tf
from tensorpotential.execution.tf.arrays import TensorFlowArrays
from tensorpotential.execution.virial import TO_VIRIAL
from tensorpotential.model import Model
from tensorpotential.program.arrays import Array, Arrays
from tensorpotential.program.graph import Node, read_in_double
from tensorpotential.program.interpreter import BondGraph, Interpreter
from tensorpotential.program.weight_gradient import for_fitting
from tensorpotential.training.trainers.tf.interpreter import FitInterpreter
from tensorpotential.training.trainers.tf.packs import Pack

# [component, 3, 3]: maps a matrix to the six components of its symmetric part, in ASE's order.
_TO_VOIGT = -TO_VIRIAL.transpose(2, 0, 1)[VIRIAL_TO_VOIGT]


class Outputs(NamedTuple):
    """The predictions for a pack, with its padding."""

    energy: Array  # [structure]
    forces: Array  # [atom, 3]
    strain_slopes: Array  # [structure, 6]: the stress times the volume


# The loss, as a function of an array library, a pack's labels, the Huber deltas and the outputs.
Loss = Callable[[Arrays, Mapping[str, Array], Mapping[str, Array], Outputs], Array]


class Gradients:
    """Computes the gradient for a list of packs.

    The operands, which are the arrays that atoms and bonds read, are computed from the weights
    once. The packs then run on `threads` threads. Their gradients by the operands are added in a
    fixed order, and carried back to the weights.
    """

    def __init__(
        self, model: Model, trained: Sequence[str], loss: Loss, jit_compile: bool, threads: int
    ) -> None:
        self.program = for_fitting(model.lowered.program, trained)
        self._dtype, self._elements, self._loss = model.dtype, len(model.elements), loss
        self._shapes = {name: model.weights[name].shape for name in trained}
        self._others = {name: x for name, x in model.weights.items() if name not in self._shapes}
        self._in_double = read_in_double(self.program.nodes)
        values = Interpreter(weights=model.weights).run(self.program.frozen)
        self._frozen = [
            x.astype(self._dtype_of(node))
            for node, x in zip(self.program.frozen, values, strict=True)
        ]
        self._frozen_on: dict[str, list[Array]] = {}

        def compiled(function: Callable[..., Any]) -> Any:
            return tf.function(function, jit_compile=jit_compile, autograph=False)

        self._unfold, self._fold = compiled(self._operands), compiled(self._folded)
        self._gradients_of_pack = compiled(self._gradients)
        self._add = compiled(lambda a, b: [x + y for x, y in zip(a, b, strict=True)])
        self._threads, self._pool = threads, ThreadPoolExecutor(threads)
        self._compiled: set[tuple[Any, ...]] = set()  # devices and shapes
        self._compiling = threading.Lock()

    def _dtype_of(self, operand: Node) -> str:
        return "float64" if operand in self._in_double else self._dtype

    def __call__(
        self, weights: Array, packs: Sequence[Pack], numbers: Mapping[str, float], device: str
    ) -> tuple[list[Outputs], Array]:
        """The outputs of each pack, and the gradient of their summed loss."""
        with tf.device(device):
            weights = tf.identity(weights)
            if not packs:
                return [], tf.zeros_like(weights)
            if device not in self._frozen_on:
                self._frozen_on[device] = [tf.identity(x) for x in self._frozen]
            operands = [*self._unfold(weights), *self._frozen_on[device]]
            scalars = {name: tf.constant(x, tf.float64) for name, x in numbers.items()}
            outputs, total = [], None
            running: deque[Future[Any]] = deque()
            for k in range(len(packs) + self._threads + 1):  # bounds the gradients that wait
                if k > self._threads:
                    arrays, gradients = running.popleft().result()
                    outputs.append(arrays)
                    total = gradients if total is None else self._add(total, gradients)
                if k < len(packs):
                    running.append(
                        self._pool.submit(self._run, operands, packs[k], scalars, device)
                    )
            return outputs, self._fold(weights, total)

    def _run(
        self, operands: Sequence[Array], pack: Pack, numbers: Mapping[str, Array], device: str
    ) -> tuple[Outputs, list[Array]]:
        key = device, len(pack.species), len(pack.centers), len(pack.used)
        with tf.device(device):
            arguments, result = (operands, tf.nest.map_structure(tf.constant, pack), numbers), None
            if key not in self._compiled:
                with self._compiling:  # one at a time, which bounds the memory
                    if key not in self._compiled:
                        with working("Compiling"):
                            result = self._gradients_of_pack(*arguments)
                        self._compiled.add(key)
                        release_freed_memory()
            outputs, gradients = result or self._gradients_of_pack(*arguments)
        return Outputs(*(x.numpy() for x in outputs)), gradients

    def _operands(self, vector: Array) -> list[Array]:
        pieces = tf.split(vector, [math.prod(shape) for shape in self._shapes.values()])
        named = zip(self._shapes.items(), pieces, strict=True)
        weights = self._others | {name: tf.reshape(x, shape) for (name, shape), x in named}
        nodes = list(self.program.gradients)
        values = Interpreter(weights=weights, xp=TensorFlowArrays()).run(nodes)
        return [tf.cast(x, self._dtype_of(node)) for node, x in zip(nodes, values, strict=True)]

    def _folded(self, vector: Array, gradients: Sequence[Array]) -> Array:
        with tf.GradientTape() as tape:
            tape.watch(vector)
            operands = self._operands(vector)
        return tape.gradient(operands, vector, list(gradients), tf.UnconnectedGradients.ZERO)

    def _gradients(
        self, operands: Sequence[Array], pack: Pack, numbers: Mapping[str, Array]
    ) -> tuple[Outputs, list[Array]]:
        """The function that XLA compiles: a pack's outputs, and the gradient by each operand."""
        xp, program = TensorFlowArrays(), self.program
        width = pack.used.shape[0] // pack.centers.shape[0]
        is_dense = pack.centers.shape == pack.species.shape
        outputs: list[Outputs] = []

        def loss_adjoints(energies: Array, slopes: Array) -> Sequence[Array]:
            outputs.append(_summed(pack, width, energies, slopes))
            with tf.GradientTape() as tape:
                tape.watch(outputs[0])
                loss = self._loss(xp, pack.labels, numbers, outputs[0])
            by_outputs = tape.gradient(loss, outputs[0], None, tf.UnconnectedGradients.ZERO)
            return _spread(pack, width, by_outputs)

        centers = tf.repeat(tf.gather(pack.species, pack.centers), width)
        ends = centers, tf.gather(pack.species, pack.neighbors)
        interpreter = FitInterpreter(
            BondGraph(pack.species, None, pack.neighbors, pack.vectors, self._elements),
            precision=self._dtype,
            xp=xp,
            tiles=Tiles(width, pack.used, *ends, None if is_dense else pack.centers),
            loss_adjoints=loss_adjoints,
        )
        given = dict(zip([*program.gradients, *program.frozen], operands, strict=True))
        values = interpreter.run(list(program.gradients.values()), given)
        typed = zip(program.gradients, values, strict=True)
        return outputs[0], [tf.cast(x, self._dtype_of(node)) for node, x in typed]


def _summed(pack: Pack, width: int, energies: Array, slopes: Array) -> Outputs:
    """Add up the energies of atoms and the gradients of bonds to the predictions."""

    def by(keys: Array, x: Array) -> Array:
        return tf.math.unsorted_segment_sum(x, keys, pack.species.shape[0])

    slopes = tf.where(pack.used[:, None], slopes, 0)
    tiled, vectors = (tf.reshape(x, (-1, width, 3)) for x in (slopes, pack.vectors))
    strain = tf.einsum("tab,kab->tk", tf.einsum("twa,twb->tab", tiled, vectors), _TO_VOIGT)
    return Outputs(
        by(pack.structures, tf.where(pack.is_real, energies, 0)),
        by(pack.centers, tf.reduce_sum(tiled, 1)) - by(pack.neighbors, slopes),
        by(tf.gather(pack.structures, pack.centers), strain),
    )


def _spread(pack: Pack, width: int, adjoints: Outputs) -> tuple[Array, Array]:
    """The transpose of `_summed`."""
    strain = tf.gather(adjoints.strain_slopes, tf.gather(pack.structures, pack.centers))
    matrices = tf.einsum("tk,kab->tab", strain, _TO_VOIGT)
    tiled = tf.einsum("twa,tab->twb", tf.reshape(pack.vectors, (-1, width, 3)), matrices)
    tiled += tf.gather(adjoints.forces, pack.centers)[:, None]
    slopes = tf.reshape(tiled, (-1, 3)) - tf.gather(adjoints.forces, pack.neighbors)
    energies = tf.where(pack.is_real, tf.gather(adjoints.energy, pack.structures), 0)
    return energies, tf.where(pack.used[:, None], slopes, 0)
