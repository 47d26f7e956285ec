"""Chooses the shapes of a fit's packs, by trying them on some of its batches."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensorpotential.backends.packs import Costs, Packer, PackShape

_SPLIT_WIDTHS = (16, 32)
_MOST_SHAPES = 6
_SHARES = (0.5, 0.8, 0.95)  # of the atoms, that a further and smaller shape is to serve


def choose_packer(
    structures: Sequence[np.ndarray], batches: Sequence[Sequence[np.ndarray]], costs: Costs
) -> Packer:
    """One shape holds any of `structures`. Smaller ones are added while they pay for their
    compilation. A structure is given by its atoms' numbers of neighbours."""

    def cost(shapes: Sequence[PackShape]) -> float:
        packer, total = Packer(tuple(sorted(shapes, key=costs.of))), 0.0
        for batch in batches:
            busy = np.zeros(costs.threads)
            for shape, _ in packer.plan(batch):
                busy[busy.argmin()] += costs.of(shape)
            total += (busy.max() + busy.mean()) / 2  # XLA gives idle threads some work
        return total / len(batches) + len(shapes) * costs.compilation

    largest_batch = max(sum(map(len, batch)) for batch in batches)
    most_atoms = min(costs.most_atoms, math.ceil(largest_batch / costs.threads))
    shapes = [min(_candidates(structures, most_atoms), key=lambda shape: cost([shape]))]
    smaller = {
        shape for some in _without_outliers(structures) for shape in _candidates(some, most_atoms)
    }
    while len(shapes) < _MOST_SHAPES:
        best = min(([*shapes, shape] for shape in sorted(smaller)), key=cost)
        if cost(best) >= cost(shapes):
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
