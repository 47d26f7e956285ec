"""Sees to it that a selection has enough atoms of each element."""

import logging
from collections.abc import Mapping

import numpy as np

from tensorpotential.chemistry import SYMBOLS
from tensorpotential.uq.strategies import Picks

_log = logging.getLogger(__name__)


def with_floors(
    picks: Picks, numbers: Mapping[int, np.ndarray], floor: int, may_grow: bool = False
) -> Picks:
    """Trades the last picks for structures that bring each element up to `floor` atoms, or to what
    so many structures can hold. `numbers` are the atomic numbers of those that may be taken."""
    frames = list(numbers)
    counts = np.array([np.bincount(x, minlength=len(SYMBOLS)) for x in numbers.values()])
    if not picks:
        return picks
    largest = np.sort(counts, axis=0)[::-1][: None if may_grow else len(picks)]
    floors = np.minimum(floor, largest.sum(axis=0))
    picks, is_free = dict(picks), ~np.isin(frames, list(picks))

    def lack(held: np.ndarray) -> np.ndarray:
        return (floors - held).clip(0).sum(axis=-1)

    for leaving in [None] * len(frames) if may_grow else list(picks)[::-1]:
        held = counts[~is_free].sum(axis=0)
        rest = held if leaving is None else held - counts[frames.index(leaving)]
        best = np.argmin(np.where(is_free, lack(rest + counts), np.inf))
        if not is_free[best] or lack(rest + counts[best]) >= lack(held):
            break
        if leaving is not None:
            del picks[leaving]
            is_free[frames.index(leaving)] = True
        picks[frames[best]], is_free[best] = {"strategy": "floors"}, False
    if short := [SYMBOLS[z] for z in np.flatnonzero(counts[~is_free].sum(axis=0) < floors)]:
        _log.warning("The selection has fewer than %d atoms of %s", floor, ", ".join(short))
    return picks
