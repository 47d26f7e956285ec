"""Finds structures that occur twice, within one data set or in two sets.

Each structure gets a fingerprint: two numbers that change smoothly with its positions. A copy with
fewer digits, or with its atoms reordered or wrapped into the cell, gets almost the same
fingerprint. Sorting brings such structures together, and only neighbours in that order are
compared. This takes 40 bytes of memory for each structure.
"""

import bisect
import itertools
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from tensorpotential._support.progress import tracked
from tensorpotential.data.frame import Frame
from tensorpotential.data.labels.framing import MOST_NAMED
from tensorpotential.execution.structure import Structure

_log = logging.getLogger(__name__)
_SAME = 1e-4  # Å; positions and cells that differ by less are the same
# Arbitrary numbers without any symmetry, from which the fingerprints are made.
_PHASES = np.array([0.7, 1.9, 2.6])
_MIXING = np.array([[0.93, 0.31], [0.57, -0.83], [0.39, 0.67]])


def warn_about_duplicates(sets: Mapping[str, Sequence[Frame]]) -> None:
    """Warn about structures that a set has twice, or that it shares with the first set.

    The keys are words such as "train" and "test", or "" if there is only one set.
    """
    frames = _Joined(list(sets.values()))
    originals = find_originals(frames)
    first_name = next(iter(sets))
    for (name, own), end in zip(sets.items(), frames.ends, strict=True):
        start = end - len(own)
        copies = start + np.flatnonzero(originals[start:end] != np.arange(start, end))
        label = f"{len(own):,} {name} structures" if name else f"{len(own):,} structures"
        if start and len(shared := copies[originals[copies] < frames.ends[0]]):
            _log.warning(
                "%s of %s are also in the %s set: %s. So the %s errors look better than they are; "
                "remove them from one set.",
                *(f"{len(shared):,}", label, first_name, _pairs(frames, shared, originals), name),
            )
        if len(repeated := copies[originals[copies] >= start]):
            _log.warning(
                "%s of %s are duplicates of others: %s. Each counts twice, and a split may put "
                "copies on both sides. Remove them, unless you meant to repeat them.",
                *(f"{len(repeated):,}", label, _pairs(frames, repeated, originals)),
            )


def _pairs(frames: "_Joined", copies: np.ndarray, originals: np.ndarray) -> str:
    """Name the first copies and their originals, for a message."""
    phrases = []
    for copy, original in ((frames[k], frames[originals[k]]) for k in copies[:MOST_NAMED]):
        other = f"structure {original.index}" if copy.source == original.source else original.place
        phrases.append(f"{copy.place} is the same as {other}")
    return "; ".join(phrases) + "; …" * (len(copies) > MOST_NAMED)


def find_originals(frames: "Sequence[Frame] | _Joined") -> np.ndarray:
    """Return, for each frame, the position of the first frame that has the same structure.

    Isolated atoms never count as copies. They are repeated on purpose, to give the energy of each
    element.
    """
    count = len(frames)
    # For each frame: a hash of its composition, its fingerprint, and how far a copy's may differ.
    kinds, prints, reach = np.zeros(count, np.int64), np.zeros((count, 2)), np.zeros(count)
    for at in tracked(range(count), count, "Looking for duplicates"):
        x = frames[at].structure
        if len(x.numbers) == 1 and not (x.pbc.any() and abs(np.linalg.det(x.cell)) < 500):
            reach[at] = -1
            continue
        kinds[at] = hash((np.bincount(x.numbers).tobytes(), x.pbc.tobytes()))
        prints[at] = _signatures(x)[1].sum(axis=0) + (x.cell[x.pbc] @ _MIXING).sum(axis=0)
        reach[at] = 10 * _SAME * np.sqrt(len(x.numbers))
    order = np.lexsort((prints[:, 0], kinds))
    is_near = (np.diff(kinds[order]) == 0) & (
        np.abs(np.diff(prints[order], axis=0)).max(axis=1, initial=0) < reach[order[1:]]
    )
    is_copy = np.zeros(count, bool)  # in sorted order: whether it is the same as the one before
    for at in np.flatnonzero(is_near).tolist():
        is_copy[at + 1] = _are_same(frames[order[at]].structure, frames[order[at + 1]].structure)
    originals = np.empty(count, int)
    if count:
        firsts = np.minimum.reduceat(order, np.flatnonzero(~is_copy))
        originals[order] = firsts[np.cumsum(~is_copy) - 1]
    return originals


def _basis(x: Structure) -> np.ndarray:
    """Return three basis vectors: the periodic cell vectors, completed by others of 5 Å."""
    if not x.pbc.any():
        return 5 * np.eye(3)
    if x.pbc.all():
        return x.cell
    basis = x.cell.copy()
    basis[~x.pbc] = 5 * np.linalg.svd(x.cell[x.pbc])[2][x.pbc.sum() :]
    return basis


def _signatures(x: Structure) -> tuple[np.ndarray, np.ndarray]:
    """Return the fractional coordinates, and two numbers per atom that wrapping does not change."""
    try:
        fractions = x.positions @ np.linalg.inv(_basis(x))
    except np.linalg.LinAlgError:  # a flat cell, which is refused elsewhere
        fractions = x.positions
    waves = np.sin(2 * np.pi * fractions + _PHASES + x.numbers[:, None])
    return fractions, np.sin(waves @ _MIXING + 0.5)


def _are_same(a: Structure, b: Structure) -> bool:
    """Whether two structures agree, with the atoms in the given order or in a sorted order."""
    if len(a.numbers) != len(b.numbers) or np.abs(a.cell - b.cell)[a.pbc].max(initial=0) > _SAME:
        return False
    (first, marks_a), (second, marks_b) = _signatures(a), _signatures(b)
    as_given = np.arange(len(first))
    orders = np.lexsort((marks_a[:, 0], a.numbers)), np.lexsort((marks_b[:, 0], b.numbers))
    for i, j in ((as_given, as_given), orders):
        steps = first[i] - second[j]
        steps -= np.rint(steps) * a.pbc
        if (a.numbers[i] == b.numbers[j]).all() and np.abs(steps @ _basis(a)).max() < _SAME:
            return True
    return False


class _Joined:
    """Several sequences of frames as one. Nothing is copied, since they may be shards on disk."""

    def __init__(self, parts: Sequence[Sequence[Frame]]) -> None:
        self._parts, self.ends = parts, list(itertools.accumulate(map(len, parts)))

    def __len__(self) -> int:
        return self.ends[-1]

    def __getitem__(self, at: int) -> Frame:
        part = bisect.bisect_right(self.ends, at)
        return self._parts[part][int(at) - (self.ends[part - 1] if part else 0)]
