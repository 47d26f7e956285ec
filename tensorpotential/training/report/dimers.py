"""The energy of two atoms alone, against their distance."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tensorpotential.backends.executor import Detail
from tensorpotential.backends.predictor import Predictor
from tensorpotential.chemistry import SYMBOLS
from tensorpotential.errors import StructureError
from tensorpotential.model import Model
from tensorpotential.neighbors.structure import Structure
from tensorpotential.training.report.holes import Hole, find_hole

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
