"""The centres of one element's clusters: k-means, and the choice of k."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from tensorpotential.uq.training_atoms import TrainingAtoms

_MOST_SAMPLED = 20_000
_STARTS, _ITERATIONS = 3, 20


def sample_of(atoms: TrainingAtoms, rng: np.random.Generator) -> np.ndarray:
    """Features in which each atom is as likely as it is heavy."""
    count, weights = len(atoms.weights), atoms.weights
    if np.ptp(weights):
        rows = rng.choice(count, _MOST_SAMPLED, p=weights / weights.sum())
    else:
        rows = rng.choice(count, min(count, _MOST_SAMPLED), replace=False)
    return np.array(atoms.features[np.sort(rows)])


def k_means(
    sample: np.ndarray, counts: Sequence[int], rng: np.random.Generator
) -> dict[int, tuple[np.ndarray, float]]:
    """For each count, at most that many centres, and the mean squared distance from them."""
    distinct = len(np.unique(sample.round(6), axis=0))

    def attempt(count: int) -> tuple[np.ndarray, float]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # an empty cluster is dropped later
            centers, _ = kmeans2(sample, _spread_out(sample, count, rng), _ITERATIONS)
        return centers, float(np.mean(vq(sample, centers)[1] ** 2))

    return {
        count: min((attempt(min(count, distinct)) for _ in range(_STARTS)), key=lambda x: x[1])
        for count in counts
    }


def _spread_out(sample: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """k-means++. SciPy's own takes a time that is quadratic in `count`."""
    rows, squares = [int(rng.integers(len(sample)))], np.full(len(sample), np.inf)
    while len(rows) < count:
        squares = np.minimum(squares, ((sample - sample[rows[-1]]) ** 2).sum(axis=1))
        rows.append(rng.choice(len(sample), p=squares / squares.sum()))
    return sample[rows]


def elbow(inertias: Mapping[int, float]) -> int:
    """The count that lies farthest below the chord from the first to the last."""
    counts, values = np.array(sorted(inertias.items())).T
    chord = np.interp(counts, counts[[0, -1]], values[[0, -1]])
    return int(counts[np.argmax(chord - values)])


def settled(centers: np.ndarray, atoms: TrainingAtoms, fewest_atoms: int) -> np.ndarray:
    """Moved to the means of all atoms, without clusters that are too small, the largest first."""
    for is_final in (False, True):
        while True:
            nearest = np.concatenate([vq(part, centers)[0] for _, part in atoms.parts()])
            counts = np.bincount(nearest, minlength=len(centers))
            if len(centers) == 1 or counts.min() >= max(fewest_atoms, 1):
                break
            centers = np.delete(centers, counts.argmin(), axis=0)
        if not is_final:
            sums = sum(
                (np.eye(len(centers))[nearest[rows]] * atoms.weights[rows, None]).T @ part
                for rows, part in atoms.parts()
            )
            centers = sums / np.bincount(nearest, atoms.weights)[:, None]
    return centers[np.argsort(-counts, kind="stable")]
