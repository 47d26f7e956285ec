"""The loss of batches and its gradient, over all devices."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from tensorpotential.backends.machine import usable_cpus
from tensorpotential.backends.pack_shapes import choose_packer, estimate_costs
from tensorpotential.backends.packs import Pack, Sample, fill
from tensorpotential.backends.tf.arrays import without_tf32
from tensorpotential.backends.tf.devices import Devices
from tensorpotential.backends.tf.gradients import Gradients
from tensorpotential.model import Model
from tensorpotential.program.arrays import Array
from tensorpotential.progress import working
from tensorpotential.training.loss import Loss
from tensorpotential.training.metrics import Tally
from tensorpotential.training.samples import Samples
from tensorpotential.training.weight_vector import WeightVector

Batches = Sequence[np.ndarray]  # each holds positions in the training set

_TRIED_STRUCTURES, _TRIED_BATCHES = 200, 24

_log = logging.getLogger(__name__)


class Work(NamedTuple):
    """What one device does in one go."""

    batch_count: int
    packs: list[Pack]
    members: list[list[tuple[Sample, tuple[str, ...]]]]  # of each pack, with their groups


class Objective:
    def __init__(
        self,
        model: Model,
        vector: WeightVector,
        samples: Samples,
        loss: Loss,
        devices: Devices,
        jit_compile: bool,
    ) -> None:
        self._samples, self._devices, self._vector = samples, devices, vector
        self._far = 2 * model.cutoff
        local = len(devices.local)
        self._threads = 1 if devices.is_gpu else max(usable_cpus() // local, 1)
        self._gradients = Gradients(
            model, vector.names, loss.total, jit_compile, self._threads * local
        )
        self._l2_factors = vector.l2_factors if loss.settings.l2_reg else 0
        self._callers, self._preparer = ThreadPoolExecutor(local), ThreadPoolExecutor(1)
        self._met: set[tuple[int, int]] = set()

    def plan(self, typical: Batches, extreme: Iterable[int], goes: int, seconds: float) -> None:
        """Chooses the shapes to compile, for so many goes like the typical ones, or so long."""
        count = int(np.clip(_TRIED_STRUCTURES // len(typical[0]), 1, _TRIED_BATCHES))
        chosen = np.random.default_rng(0).permutation(len(typical))[:count]
        tried = [[self._samples[k][0].neighbor_counts for k in typical[n].tolist()] for n in chosen]
        structures = [counts for batch in tried for counts in batch]
        neighbors = float(np.concatenate(structures).mean())
        structures += [self._samples[k][0].neighbor_counts for k in extreme]
        nodes, gpu = self._gradients.program.nodes, self._devices.is_gpu
        costs = estimate_costs(nodes, neighbors, len(self._vector), self._threads, gpu)
        self.packer = choose_packer(structures, tried, costs, goes, seconds)
        shapes = ", ".join(
            f"{s.atoms} atoms with {s.tiles * s.width} bonds" for s in self.packer.shapes
        )
        _log.info("XLA will compile once for each of these packs: %s", shapes)

    @property
    def compilation_seconds(self) -> float:
        return max(self._gradients.compiled_in.values(), default=0)

    def _work(self, batches: Batches, loss: Loss) -> Work:
        members = []
        for batch in batches:
            found = [self._samples[k] for k in batch.tolist()]
            weighted = loss.weighted([sample.labels for sample, _ in found])
            for (sample, groups), labels in zip(found, weighted, strict=True):
                members.append((sample._replace(labels=labels), groups))
        plan = self.packer.plan([sample.neighbor_counts for sample, _ in members])
        packs = [fill([members[k][0] for k in some], shape, self._far) for shape, some in plan]
        return Work(len(batches), packs, [[members[k] for k in some] for _, some in plan])

    def prepared(self, goes: Iterable[Sequence[Batches]], loss: Loss) -> Iterator[list[Work]]:
        """Each go has the batches of every replica. One is prepared while the last one runs."""
        first, local = self._devices.first_replica, len(self._devices.local)

        def prepare(go: Sequence[Batches]) -> list[Work]:
            return [self._work(batches, loss) for batches in go[first : first + local]]

        waiting = None
        for go in goes:
            waiting, ready = self._preparer.submit(prepare, go), waiting
            if ready:
                yield ready.result()
        if waiting:
            yield waiting.result()

    def _compiling(self, works: Sequence[Work]) -> AbstractContextManager[None]:
        """Shows the wait for a shape that has not been met."""
        shapes = {(len(pack.species), len(pack.used)) for work in works for pack in work.packs}
        is_known, self._met = shapes <= self._met, shapes | self._met
        return nullcontext() if is_known else working("Compiling")

    def gradient(self, weights: Array, works: Sequence[Work], loss: Loss, tally: Tally) -> Array:
        """Summed over all replicas. `tally` gets the share of this worker."""

        def run(work: Work, device: str) -> tuple[Sequence[Sequence[np.ndarray]], Array]:
            return self._gradients(weights, work.packs, loss.deltas, device)

        with without_tf32(), self._compiling(works):
            results = list(self._callers.map(run, works, self._devices.local))
        gradients = []
        for work, (outputs, gradient) in zip(works, results, strict=True):
            _count(tally, loss, work, outputs)
            if strength := loss.settings.l2_reg * work.batch_count:
                regularized = np.asarray(weights) * self._l2_factors
                tally.count(l2_reg=strength * (regularized * np.asarray(weights)).sum(dtype=float))
                gradient = gradient + 2 * strength * regularized
            gradients.append(gradient)
        return self._devices.sum(gradients)


def _count(tally: Tally, loss: Loss, work: Work, outputs: Sequence[Sequence[np.ndarray]]) -> None:
    unpadded = []
    for pack, members, (energy, forces, slopes) in zip(
        work.packs, work.members, outputs, strict=True
    ):
        unpadded.append((energy[: len(members)], forces[pack.is_real], slopes[: len(members)]))
    if unpadded:
        samples, groups = zip(*(x for members in work.members for x in members), strict=True)
        joined = [np.concatenate(x) for x in zip(*unpadded, strict=True)]
        tally.add(loss, [sample.labels for sample in samples], joined, groups)
    tally.count(batches=work.batch_count)
