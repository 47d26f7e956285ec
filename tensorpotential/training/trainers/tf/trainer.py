"""The `Trainer` that uses TensorFlow: it pads batches into packs, and runs them on its devices."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from tensorpotential.execution.native.machine import usable_cpus
from tensorpotential.execution.tf import without_remarks
from tensorpotential.execution.tf.arrays import without_tf32
from tensorpotential.model import Model
from tensorpotential.program.arrays import Array
from tensorpotential.training.loss import Loss, Outputs
from tensorpotential.training.sets.samples import Sample
from tensorpotential.training.trainers.tf.devices import TensorFlowDevices
from tensorpotential.training.trainers.tf.gradients import Gradients
from tensorpotential.training.trainers.tf.pack_shapes import choose_packer, estimate_costs
from tensorpotential.training.trainers.tf.packs import Pack, fill
from tensorpotential.training.trainers.trainer import Gradient, Trainer, Workload
from tensorpotential.training.weight_vector import WeightVector

# The shapes of the packs are chosen by trying them on about so many structures and batches.
_TRIED_STRUCTURES, _TRIED_BATCHES = 200, 24

_log = logging.getLogger(__name__)


class PackedBatch(NamedTuple):
    """The structures that one device takes in one step."""

    packs: list[Pack]
    members: list[list[int]]  # for each pack, the numbers of its structures within the batch


class TensorFlowTrainer(Trainer[PackedBatch]):
    """`loss` gives the kinds of the terms. Their weights and deltas may change in any step."""

    devices: TensorFlowDevices

    def __init__(
        self, model: Model, vector: WeightVector, loss: Loss, mirrored: bool, jit_compile: bool
    ) -> None:
        self.devices = TensorFlowDevices(mirrored)
        own, self._is_gpu = self.devices.per_worker, self.devices.kind == "GPU"
        self._threads = 1 if self._is_gpu else max(usable_cpus() // own, 1)
        self._gradients = Gradients(
            model, vector.names, loss.total, jit_compile, self._threads * own
        )
        self._weight_count = len(vector)
        self._padding_length = 2 * model.cutoff  # of the bonds that fill a pack
        self._device_threads = ThreadPoolExecutor(own)

    def plan(self, workload: Workload) -> None:
        """Choose the shapes of the packs. XLA compiles each shape once, which takes seconds."""
        samples, batches = workload.samples, workload.batches
        count = int(np.clip(_TRIED_STRUCTURES // len(batches[0]), 1, _TRIED_BATCHES))
        chosen = np.random.default_rng(0).permutation(len(batches))[:count]
        tried = [[samples[k].neighbor_counts for k in batches[n].tolist()] for n in chosen]
        structures = [counts for batch in tried for counts in batch]
        neighbors = float(np.concatenate(structures).mean())
        structures += [samples[k].neighbor_counts for k in workload.largest]
        nodes = self._gradients.program.nodes
        costs = estimate_costs(nodes, neighbors, self._weight_count, self._threads, self._is_gpu)
        self._packer = choose_packer(structures, tried, costs, workload.steps, workload.seconds)
        shapes = ", ".join(
            f"{s.atoms} atoms with {s.tiles * s.width} bonds" for s in self._packer.shapes
        )
        _log.info("XLA will compile once for each of these packs: %s", shapes)

    def prepare(self, samples: Sequence[Sample]) -> PackedBatch:
        plan = self._packer.plan([sample.neighbor_counts for sample in samples])
        packs = [
            fill([samples[k] for k in members], shape, self._padding_length)
            for shape, members in plan
        ]
        return PackedBatch(packs, [members for _, members in plan])

    def gradient(self, weights: np.ndarray, inputs: Sequence[PackedBatch], loss: Loss) -> Gradient:
        def run(batch: PackedBatch, device: str) -> tuple[Outputs, Array]:
            outputs, gradient = self._gradients(weights, batch.packs, loss.deltas, device)
            return _without_padding(batch, outputs), gradient

        with without_tf32(), without_remarks():
            results = list(self._device_threads.map(run, inputs, self.devices.names))
            total = self.devices.sum([gradient for _, gradient in results])
        return Gradient([outputs for outputs, _ in results], np.asarray(total))


def _without_padding(batch: PackedBatch, outputs: Sequence[Outputs]) -> Outputs:
    """Join the outputs of the packs, and put the structures back into the order of the batch."""
    by_structure = {}
    for pack, members, (energies, forces, strain_slopes) in zip(
        batch.packs, batch.members, outputs, strict=True
    ):
        for k, number in enumerate(members):
            atoms = pack.is_real & (pack.structures == k)
            by_structure[number] = energies[k : k + 1], forces[atoms], strain_slopes[k : k + 1]
    in_order = (by_structure[number] for number in sorted(by_structure))
    return [np.concatenate(parts) for parts in zip(*in_order, strict=True)]
