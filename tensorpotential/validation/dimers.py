"""The energy of two atoms alone, against their distance."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.errors import StructureError
from tensorpotential.execution.executor import Detail
from tensorpotential.execution.predictor import Predictor
from tensorpotential.execution.structure import Structure
from tensorpotential.model import Model

# Where the energy of two atoms fails to keep them apart.

SAFE_BARRIER = 30.0  # eV: 35 kT at 10,000 K
SMALLEST_FALL = 1.0  # eV: less is a wiggle
LOWEST_WALL = 5.0  # eV

# No real bond is deeper (CO has 11.2 eV), or shorter (Cr₂ has 0.6 of its covalent radii).
_DEEPEST_BOND = 12.0
_SHORTEST_BOND = 0.55


@dataclass(frozen=True)
class Hole:
    distance: float  # of the top of the barrier, in Å
    barrier: float  # above the lowest energy further out, in eV
    fall: float  # from that top: infinite if the model overflows, 0 if there merely is no wall

    @property
    def is_dangerous(self) -> bool:
        return self.barrier < SAFE_BARRIER


def find_hole(
    distances: np.ndarray, energies: np.ndarray, shortest: float, covalent: float
) -> Hole | None:
    """The outermost hole of a curve that runs inwards, with NaN where the model overflows.

    The data vouch for the curve down to `shortest`. Further in, a hole is a fall of more than
    SMALLEST_FALL and of more than half the barrier before it. `covalent` is the sum of the radii.
    """
    finite = np.logical_and.accumulate(np.isfinite(energies))
    count = int(finite.sum())
    if not count:
        return Hole(float(distances[0]), 0.0, np.inf)
    energies = energies[:count]
    heights = energies - np.minimum.accumulate(energies)
    start = min(int(np.count_nonzero(distances > shortest)), count - 1)

    # A molecule's bond can be shorter than any in the data, as that of N₂ is in nitrides.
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


Pair = tuple[str, str]

CLOSEST = 0.1  # Å
_FEW_PAIRS = 28  # those of seven elements: they are scanned finely, and however long it takes
_SECONDS = 5.0  # for the others


@dataclass(frozen=True)
class Dimer:
    pair: Pair
    shortest: float  # in the training data
    distances: np.ndarray  # inwards, from beyond the cutoff
    energies: np.ndarray  # above those of the separate atoms; NaN where the model overflows
    hole: Hole | None

    @property
    def name(self) -> str:
        return "–".join(self.pair)

    @property
    def is_dangerous(self) -> bool:
        return self.hole is not None and self.hole.is_dangerous


def scan_dimers(model: Model, shortest: Mapping[Pair, float]) -> list[Dimer]:
    """As many pairs as time allows. The lowest barriers come first, and sound pairs last."""
    if not shortest:
        return []
    from ase.data import covalent_radii

    covalent = {p: sum(float(covalent_radii[SYMBOLS.index(e)]) for e in p) for p in shortest}
    present = [(symbol, symbol) for symbol in {symbol for pair in shortest for symbol in pair}]
    predictor = Predictor(model, "native", exact=True, quiet=True)
    # Meeting all elements at once has the model compiled once.
    _energies(predictor, present, [2 * model.cutoff] * len(present))

    dimers: list[Dimer] = []
    deadline = time.monotonic() + _SECONDS
    points = 120 if len(shortest) <= _FEW_PAIRS else 36
    # Holes are likeliest where the data keep the atoms furthest apart.
    for pair in sorted(shortest, key=lambda pair: (-shortest[pair] / covalent[pair], pair)):
        if len(dimers) >= _FEW_PAIRS and time.monotonic() > deadline:
            break
        i, j = (model.elements.index(symbol) for symbol in pair)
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
    """All dimers are one structure, in a row and out of each other's reach."""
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
