"""Finds the centres of each element's clusters by k-means, and chooses their number."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from tensorpotential._support.text_table import text_table
from tensorpotential.uq.training_atoms import ElementFeatures
from tensorpotential.validation.report import canvas

# The inertia is the mean squared distance of the atoms from their nearest centre.
Inertias = dict[str, dict[int, float]]  # by element and number of clusters

_MOST_SAMPLED = 20_000  # atoms on which k-means runs
_STARTS, _ITERATIONS = 3, 20


def weighted_sample(atoms: ElementFeatures, rng: np.random.Generator) -> np.ndarray:
    """The features of a random sample of atoms. An atom's chance is proportional to its weight."""
    count, weights = len(atoms.weights), atoms.weights
    if np.ptp(weights):
        rows = rng.choice(count, _MOST_SAMPLED, p=weights / weights.sum())
    else:
        rows = rng.choice(count, min(count, _MOST_SAMPLED), replace=False)
    return np.array(atoms.features[np.sort(rows)])


def k_means(
    sample: np.ndarray, counts: Sequence[int], rng: np.random.Generator
) -> dict[int, tuple[np.ndarray, float]]:
    """For each of the `counts`, the centres of at most that many clusters, and their inertia."""
    distinct = len(np.unique(sample.round(6), axis=0))

    def attempt(count: int) -> tuple[np.ndarray, float]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # an empty cluster is dropped later
            centers, _ = kmeans2(sample, _first_centers(sample, count, rng), _ITERATIONS)
        return centers, float(np.mean(vq(sample, centers)[1] ** 2))

    return {
        count: min((attempt(min(count, distinct)) for _ in range(_STARTS)), key=lambda x: x[1])
        for count in counts
    }


def _first_centers(sample: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Choose starting centres by k-means++. SciPy's version takes time quadratic in `count`."""
    rows, squares = [int(rng.integers(len(sample)))], np.full(len(sample), np.inf)
    while len(rows) < count:
        squares = np.minimum(squares, ((sample - sample[rows[-1]]) ** 2).sum(axis=1))
        rows.append(rng.choice(len(sample), p=squares / squares.sum()))
    return sample[rows]


def elbow(inertias: Mapping[int, float]) -> int:
    """The number of clusters beyond which more of them gain little.

    It is the point of the curve that lies farthest below the straight line between its two ends.
    """
    counts, values = np.array(sorted(inertias.items())).T
    chord = np.interp(counts, counts[[0, -1]], values[[0, -1]])
    return int(counts[np.argmax(chord - values)])


def refined(centers: np.ndarray, atoms: ElementFeatures, fewest_atoms: int) -> np.ndarray:
    """Move the centres that were found on a sample to the means of all atoms.

    Clusters with fewer than `fewest_atoms` are dropped, and the others are sorted by falling size.
    """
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


def chosen_count(inertias: Inertias) -> int:
    """The number of clusters that all elements get: the largest of their elbows."""
    return max(map(elbow, inertias.values()))


def elbow_table(inertias: Inertias) -> str:
    """A report of each element's inertias, and of the number of clusters that was chosen."""
    header = ["element", *(f"K={count}" for count in next(iter(inertias.values()))), "elbow"]
    table = text_table(header, [(e, *x.values(), elbow(x)) for e, x in inertias.items()], header)
    title = "Mean squared distance from the nearest centre"
    return f"{title}\n\n{table}\n\nK = {chosen_count(inertias)}\n"


def elbow_plot(inertias: Inertias) -> bytes:
    """The numbers of `elbow_table` as a PNG image, each curve relative to its largest value."""
    with canvas.plot("Clusters", "Relative squared distance", width=5, height=3.5) as axes:
        for element, x in inertias.items():
            relative = np.divide(list(x.values()), max(x.values()) or 1)
            axes.plot(list(x), relative, "o-", label=element)
        axes.axvline(chosen_count(inertias), color=canvas.GREY, linestyle=":")
        axes.set_ylim(0, 1.05)
        if len(inertias) <= 10:
            axes.legend()
        return canvas.png(axes)
