"""Searches for holes in a potential, in the energy of two isolated atoms against their distance.

Below the shortest distance in the training data, a model's energy may fall where it should rise. MD
that reaches such a hole collapses.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS, covalent_distance
from tensorpotential.errors import StructureError
from tensorpotential.execution.executor import Detail
from tensorpotential.execution.predictor import Predictor
from tensorpotential.execution.structure import Structure

Pair = tuple[str, str]

SAFE_BARRIER = 30.0  # eV, or 35 kT at 10,000 K; MD does not reach a hole behind such a barrier
SMALLEST_FALL = 1.0  # eV; a smaller fall of the energy is not a hole
LOWEST_WALL = 5.0  # eV; the core must repel by at least this much
CLOSEST = 0.1  # Å; the scan ends at this distance

# A well that is deeper or shorter than any real bond is a hole.
_DEEPEST_BOND = 12.0  # eV; CO has 11.2 eV
_SHORTEST_BOND = 0.55  # of the sum of the covalent radii; Cr₂ has 0.6

# Up to this many pairs (seven elements) are all scanned, on a fine grid. Of more pairs, as many as
# the time allows are scanned, on a coarser grid.
_FEW_PAIRS, _SECONDS = 28, 5.0


@dataclass(frozen=True)
class Hole:
    """A place where the energy fails to keep two atoms apart."""

    distance: float  # of the top of the barrier, in Å
    barrier: float  # above the lowest energy further out, in eV
    fall: float  # in eV from that top: infinite if the model overflows, 0 if it only fails to repel

    @property
    def is_dangerous(self) -> bool:
        """Whether the barrier is low enough for MD to cross it."""
        return self.barrier < SAFE_BARRIER

    @property
    def description(self) -> str:
        """A clause that says what is wrong with the curve."""
        barrier = f"{self.barrier:.3g} eV at {self.distance:.2f} Å"
        is_negligible = self.barrier < 0.01
        if not self.fall:
            if is_negligible:
                return "the two atoms do not repel each other"
            return f"the repulsion reaches only {barrier}"
        where = "with no barrier" if is_negligible else f"behind a barrier of {barrier}"
        if np.isinf(self.fall):
            return f"{where}, the energy overflows on compression"
        return f"{where}, the energy falls by {self.fall:.3g} eV on compression"


def find_hole(
    distances: np.ndarray, energies: np.ndarray, shortest: float, covalent: float
) -> Hole | None:
    """The outermost hole of a dimer's curve, or None if it has none.

    The `distances` fall, and the `energies` are NaN where the model overflows. The curve is trusted
    down to `shortest`, the shortest distance in the training data. Further in, a hole is a fall by
    more than SMALLEST_FALL and by more than half the barrier before it. `covalent` is the sum of
    the two covalent radii.
    """
    finite = np.logical_and.accumulate(np.isfinite(energies))
    count = int(finite.sum())
    if not count:
        return Hole(float(distances[0]), 0.0, np.inf)
    energies = energies[:count]
    # At each distance, the height above the lowest energy further out.
    heights = energies - np.minimum.accumulate(energies)
    start = min(int(np.count_nonzero(distances > shortest)), count - 1)

    # Pass over an ordinary bond that is shorter than any in the data, such as N₂ after a fit to
    # nitrides.
    before_wall = np.logical_and.accumulate(heights[start:] < SMALLEST_FALL).sum()
    bottom = start + int(np.argmin(energies[start : start + before_wall + 1]))
    is_long = distances[bottom] >= _SHORTEST_BOND * covalent
    if before_wall and is_long and energies[start] - energies[bottom] <= _DEEPEST_BOND:
        start = bottom

    top = start
    for k in range(start, count):
        if energies[k] >= energies[top]:
            top = k
        elif energies[top] - energies[k] > max(SMALLEST_FALL, heights[top] / 2):
            while top and energies[top - 1] > energies[top]:  # it began to fall further out
                top -= 1
            fall = energies[top] - energies[top:].min() if finite.all() else np.inf
            return Hole(float(distances[top]), float(heights[top]), float(fall))
    if not finite.all():
        return Hole(float(distances[top]), float(heights[top]), np.inf)
    if heights[start:].max() < LOWEST_WALL:
        top = start + int(np.argmax(heights[start:]))
        return Hole(float(distances[top]), float(heights[top]), 0.0)
    return None


@dataclass(frozen=True)
class Dimer:
    """The energy curve of one pair of elements, and its hole if it has one."""

    pair: Pair
    shortest: float  # the shortest distance of this pair in the training data
    distances: np.ndarray  # falling, from beyond the cutoff to CLOSEST
    energies: np.ndarray  # above those of the separate atoms; NaN where the model overflows
    hole: Hole | None

    @property
    def name(self) -> str:
        return "–".join(self.pair)

    @property
    def is_dangerous(self) -> bool:
        return self.hole is not None and self.hole.is_dangerous

    @property
    def warning(self) -> str:
        """Two sentences about its hole."""
        assert self.hole
        return (
            f"The {self.name} dimer has a hole, into which MD can collapse: "
            f"{self.hole.description}. The model is trusted down to {self.shortest:.2f} Å."
        )


def scan_dimers(predictor: Predictor, shortest: Mapping[Pair, float]) -> list[Dimer]:
    """Compute the curve of each pair of elements in `shortest`, as far as the time allows.

    The result is sorted by rising barrier, with the pairs that have no hole last.
    """
    if not shortest:
        return []
    covalent = {pair: covalent_distance(*pair) for pair in shortest}
    present = [(symbol, symbol) for symbol in {symbol for pair in shortest for symbol in pair}]
    # A first call with all elements makes the predictor compile the model only once.
    _energies(predictor, present, [2 * predictor.cutoffs.max()] * len(present))

    dimers: list[Dimer] = []
    deadline = time.monotonic() + _SECONDS
    points = 120 if len(shortest) <= _FEW_PAIRS else 36
    # Holes are likeliest where the data keep the atoms furthest apart.
    for pair in sorted(shortest, key=lambda pair: (-shortest[pair] / covalent[pair], pair)):
        if len(dimers) >= _FEW_PAIRS and time.monotonic() > deadline:
            break
        i, j = (predictor.elements.index(symbol) for symbol in pair)
        cutoff = float(max(predictor.cutoffs[i, j], predictor.cutoffs[j, i]))
        distances = _grid(cutoff, shortest[pair], points)
        energies = _energies(predictor, [pair] * len(distances), list(distances))
        energies -= energies[0]
        hole = find_hole(distances, energies, shortest[pair], covalent[pair])
        dimers.append(Dimer(pair, shortest[pair], distances, energies, hole))
    return sorted(dimers, key=lambda d: (d.hole.barrier if d.hole else np.inf, d.pair))


def _grid(cutoff: float, shortest: float, points: int) -> np.ndarray:
    """`points` distances below the shortest one, and half as many above it."""
    middle = min(max(shortest, 2 * CLOSEST), cutoff)
    outer = np.geomspace(cutoff + 0.01, middle, points // 2, endpoint=False)
    return np.concatenate([outer, np.linspace(middle, CLOSEST, points)])


def _energies(predictor: Predictor, pairs: list[Pair], distances: list[float]) -> np.ndarray:
    """The energies of these dimers. They are computed as one structure, far apart in a row."""
    positions = np.zeros((len(pairs), 2, 3))
    positions[:, :, 0] = (predictor.cutoffs.max() + 1) * np.arange(len(pairs))[:, None]
    positions[:, 1, 1] = distances
    numbers = np.array([SYMBOLS.index(symbol) for pair in pairs for symbol in pair])
    row = Structure(numbers, positions.reshape(-1, 3), np.zeros((3, 3)), np.zeros(3, bool))
    try:
        return predictor.predict(row, Detail.ENERGY).energies.reshape(-1, 2).sum(1, dtype=float)
    except StructureError:  # an overflow: find the dimers that cause it
        if not (half := len(pairs) // 2):
            return np.array([np.nan])
        parts = (slice(half), slice(half, None))
        return np.concatenate([_energies(predictor, pairs[k], distances[k]) for k in parts])
