"""Chooses the shapes of a fit's packs, by trying them on some of its batches."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensorpotential.program.cost import TYPICAL_NEIGHBORS, multiply_adds
from tensorpotential.program.graph import Node
from tensorpotential.program.primitives import Aggregate
from tensorpotential.training.trainers.tf.packs import Costs, Packer, PackShape

_NUMBER_SECONDS, _PRODUCT_SECONDS = 7e-10, 5e-11  # to write a number, and for a multiply-add
_CALL_SECONDS, _COMPILATION_SECONDS = 2e-3, 15.0
_GPU_SPEED = 200  # cores
_CPU_PACK, _GPU_PACK = (1e8, 128), (4e9, 8192)  # the most numbers in all values, and atoms
_SPLIT_WIDTHS = (16, 32)
_MOST_SHAPES = 6
_SHARES = (0.5, 0.8, 0.95)  # of the atoms, that a further and smaller shape is to serve


def estimate_costs(
    nodes: Sequence[Node], neighbors: float, weights: int, threads: int, gpu: bool
) -> Costs:
    """In seconds of one core. Only their ratios need be right."""
    seconds, numbers = {"atom": 0.0, "bond": 0.0}, 0.0
    for node in nodes:
        if node.domain != "weight":
            size, is_on_bonds = node.rows * node.channels, node.domain == "bond"
            seconds[node.domain] += size * _NUMBER_SECONDS
            numbers += size * (neighbors if is_on_bonds else 1)
            if is_on_bonds or isinstance(node.op, Aggregate):
                seconds["bond"] += multiply_adds(node) / TYPICAL_NEIGHBORS * _PRODUCT_SECONDS
            else:
                seconds["atom"] += multiply_adds(node) * _PRODUCT_SECONDS
    sums = sum(
        n.rows * n.channels for n in nodes if isinstance(n.op, Aggregate) and n.domain == "atom"
    )
    speed, (most_numbers, most_atoms) = (_GPU_SPEED, _GPU_PACK) if gpu else (1, _CPU_PACK)
    return Costs(
        atom=seconds["atom"] / speed,
        bond=seconds["bond"] / speed,
        split_tile=4 * sums * _NUMBER_SECONDS / speed,
        pack=_CALL_SECONDS + 3 * weights * _NUMBER_SECONDS / speed,
        threads=threads,
        most_atoms=int(np.clip(most_numbers / numbers, 16, most_atoms)),
    )


def choose_packer(
    structures: Sequence[np.ndarray],
    batches: Sequence[Sequence[np.ndarray]],
    costs: Costs,
    goes: int,
    seconds: float,
) -> Packer:
    """One shape holds any of `structures`. Smaller ones are added while they pay for their
    compilation, in a fit of so many batches or seconds. A structure is given by its atoms'
    numbers of neighbours."""

    def cost(shapes: Sequence[PackShape]) -> float:
        packer, total = Packer(tuple(sorted(shapes, key=costs.of))), 0.0
        for batch in batches:
            busy = np.zeros(costs.threads)
            for shape, _ in packer.plan(batch):
                busy[busy.argmin()] += costs.of(shape)
            total += (busy.max() + busy.mean()) / 2  # XLA gives idle threads some work
        return total / len(batches)

    largest_batch = max(sum(map(len, batch)) for batch in batches)
    most_atoms = min(costs.most_atoms, math.ceil(largest_batch / costs.threads))
    shapes = [min(_candidates(structures, most_atoms), key=lambda shape: cost([shape]))]
    smaller = {
        shape for some in _without_outliers(structures) for shape in _candidates(some, most_atoms)
    }
    while len(shapes) < _MOST_SHAPES:
        best = min(([*shapes, shape] for shape in sorted(smaller)), key=cost)
        if (cost(shapes) - cost(best)) * min(goes, seconds / cost(shapes)) < _COMPILATION_SECONDS:
            break
        shapes = best
    return Packer(tuple(sorted(shapes, key=costs.of)))


def _without_outliers(structures: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
    sizes = np.array([len(counts) for counts in structures])
    for measure in (sizes, np.array([counts.max() for counts in structures])):
        order = np.argsort(measure, kind="stable")
        served = np.cumsum(sizes[order]) / sizes.sum()
        for limit in set(measure[order[np.searchsorted(served, _SHARES)]]):
            yield [counts for counts, x in zip(structures, measure, strict=True) if x <= limit]


def _candidates(structures: Sequence[np.ndarray], most_atoms: int) -> Iterator[PackShape]:
    """Shapes that hold any of the structures."""
    largest, every = max(map(len, structures)), np.concatenate(structures)
    sizes = {largest, *(n for n in [most_atoms, most_atoms // 2, most_atoms // 4] if n > largest)}
    sizes |= {n * largest for n in (2, 3, 4) if n * largest <= most_atoms}
    for atoms in sorted(sizes):
        yield PackShape(atoms, atoms, max(int(every.max()), 1))
    starts = np.cumsum([0, *map(len, structures[:-1])])
    for width in _SPLIT_WIDTHS:
        tiles = np.maximum(-(-every // width), 1)
        needed = int(np.add.reduceat(tiles, starts).max())
        for atoms in sorted(sizes):
            yield PackShape(atoms, max(needed, math.ceil(atoms * tiles.mean()), atoms + 1), width)
