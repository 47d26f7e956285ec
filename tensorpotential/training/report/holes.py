"""Where the energy of two atoms fails to keep them apart."""

from dataclasses import dataclass

import numpy as np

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
