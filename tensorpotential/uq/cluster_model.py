"""Fits a cluster model to the features of the training atoms: the arrays of gmm_artifacts.npz.

The atoms of each element are divided into clusters. Each cluster has a centre c, a covariance C and
a threshold. For an atom with the features z in the nearest cluster,

    sigma² = (z − c)ᵀ C⁻¹ (z − c)        gamma = sigma / threshold
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential._support.progress import working
from tensorpotential.grades.basis import basis_digest, invariant_basis
from tensorpotential.grades.cluster_file import DIGEST, VERSION
from tensorpotential.grades.formulas import UNUSED_CENTER, Clusters, ProjectedBasis, Projection
from tensorpotential.grades.graders import HeadPredictor
from tensorpotential.model import Model
from tensorpotential.uq.kmeans import Inertias, chosen_count, k_means, refined, weighted_sample
from tensorpotential.uq.training_atoms import ElementFeatures, TrainingStructure, compute_features

_BIN_EDGES = np.geomspace(0.01, 1000, 1001)  # of the histograms of sigma; thresholds stay within
_MAD_TO_SIGMA = 1.4826  # from the median absolute deviation to the standard deviation of a Gaussian
_FEWEST_FOR_THRESHOLD = 50  # atoms; a smaller cluster takes the threshold of another
_COLLAPSED = 0.8  # if 99% of a cluster's sigmas are below this, it holds copies of a few atoms

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClusterOptions:
    """The settings of `grace_uq build`, under the names of its flags."""

    n_clusters: Sequence[int] = (1, 2, 4, 8, 16)  # the numbers of clusters to choose from
    rp_dim: int = 128  # the basis functions are projected at random onto this many features
    rp_seed: int = 42  # of that projection
    seed: int = 42  # of k-means, and of the choice of structures
    regularization: float = 1e-6  # added to the diagonal of each covariance matrix
    min_atoms_per_cluster: int = -1  # negative: one more than there are features
    threshold_percentile: float | None = None  # None: the median plus three standard deviations


def _as_stored(x: np.ndarray) -> np.ndarray:
    """Round to float32, as the file does. Thresholds must be computed from the rounded numbers."""
    return x.astype(np.float32).astype(np.float64)


def build_cluster_model(
    model: Model,
    samples: Sequence[TrainingStructure],
    options: ClusterOptions,
    scratch: Path | None = None,
    threads: int | None = None,
) -> tuple[dict[str, Any], Inertias]:
    """Return the arrays of a cluster model, and the inertias behind its number of clusters.

    The features of all atoms are kept in temporary files in the folder `scratch` meanwhile.
    """
    basis, blocks = invariant_basis(model.instructions, model.lowered)
    shape = sum(x.rows * x.channels for x in basis), options.rp_dim
    matrix = np.random.default_rng(options.rp_seed).standard_normal(shape) / np.sqrt(options.rp_dim)
    head = ProjectedBasis(basis, blocks, Projection(_as_stored(matrix)))
    sizes = dict.fromkeys(model.elements, head.size)
    found = compute_features(HeadPredictor(model, head, threads=threads), samples, sizes, scratch)
    with working("Finding clusters"):
        arrays, inertias = _clusters(found, model.elements, options)
    percentile = options.threshold_percentile
    return arrays | {
        VERSION: 6,
        DIGEST: basis_digest(basis, model.lowered, model.weights),
        "elements": np.array([model.elements.index(element) for element in found], np.int32),
        "element_map": np.array(model.elements),
        "hist_bin_edges": _BIN_EDGES.astype(np.float32),
        "threshold_mode": f"percentile_{percentile:g}" if percentile else "robust_mad",
        "uq_feature_mode": "basis_rp",
        "uq_rp_matrix": matrix.astype(np.float32),
        "uq_rp_dim": options.rp_dim,
        "uq_rp_seed": options.rp_seed,
        "uq_rp_normalize": True,
        "uq_rp_add_density_channel": True,
        "uq_rp_density_scale": 1.0,
    }, inertias


def _clusters(
    found: dict[str, ElementFeatures], elements: Sequence[str], options: ClusterOptions
) -> tuple[dict[str, Any], Inertias]:
    """The arrays that describe the clusters of all elements, and the inertias of k-means."""
    rng, counts = np.random.default_rng(options.seed), sorted(set(options.n_clusters))
    tried = {e: k_means(weighted_sample(atoms, rng), counts, rng) for e, atoms in found.items()}
    inertias = {e: {k: inertia for k, (_, inertia) in x.items()} for e, x in tried.items()}
    count = chosen_count(inertias)
    arrays: dict[str, Any] = {
        name: np.ones((len(elements), count), np.float32)
        for name in ("interp_thresholds", "eff_interp_thresholds")
    }
    for element, atoms in found.items():
        size, index = atoms.features.shape[1], elements.index(element)
        fewest = size + 1 if options.min_atoms_per_cluster < 0 else options.min_atoms_per_cluster
        centers = _as_stored(refined(tried[element][count][0], atoms, fewest))
        _log.info("%s: %d atoms in %d clusters", element, len(atoms.weights), len(centers))
        if len(atoms.weights) <= size:
            _log.warning(
                "%s has only %d atoms for %d features, so any new one has a large grade. "
                "Add data, or lower --rp-dim.",
                *(element, len(atoms.weights), size),
            )
        unused = np.full((count - len(centers), size), UNUSED_CENTER)
        for name, x in _statistics(np.vstack([centers, unused]), atoms, options).items():
            if name in arrays:
                arrays[name][index] = x
            else:
                arrays[f"{name}_{index}"] = x
    return arrays, inertias


def _statistics(
    centers: np.ndarray, atoms: ElementFeatures, options: ClusterOptions
) -> dict[str, np.ndarray]:
    """The covariances, thresholds and histograms of one element's clusters, by their names.

    Arrays with the prefix eff_ count each atom with its weight, and the others count it once.
    """
    count, size = centers.shape
    scatter, inverses = np.zeros((2, count, size, size))
    clusters = Clusters(centers, inverses, np.ones(count))
    nearest = np.concatenate([clusters.nearest(part) for _, part in atoms.parts()])
    for rows, part in atoms.parts():
        for k in np.unique(nearest[rows]):
            own = nearest[rows] == k
            offsets = (part[own] - centers[k]) * np.sqrt(atoms.weights[rows][own, None])
            scatter[k] += offsets.T @ offsets
    counts, weights = (np.bincount(nearest, x, count) * 1.0 for x in (None, atoms.weights))
    covariances = scatter / np.where(counts, weights, 1)[:, None, None]
    regularized = covariances + options.regularization * np.eye(size)
    inverses[:] = _as_stored(np.linalg.pinv(regularized, hermitian=True))
    spectra = np.linalg.eigvalsh(regularized)

    sigmas = np.concatenate([clusters.sigmas(part, nearest[rows]) for rows, part in atoms.parts()])
    members = {
        "centroids": centers.astype(np.float32),
        "inv_cov": inverses.astype(np.float32),
        "scatter": scatter.astype(np.float32),
        "counts": counts,
        "effective_count": weights,
        "cond_number": (spectra[:, -1] / spectra[:, 0]).astype(np.float32),
        "effective_rank": np.linalg.matrix_rank(covariances, hermitian=True).astype(np.int32),
        "n_truncated": (spectra < 1e-15 * spectra[:, -1:]).sum(axis=1, dtype=np.int32),
    }
    for prefix, each in [("", np.ones(len(sigmas), np.int64)), ("eff_", atoms.weights)]:
        groups = [(sigmas[nearest == k], each[nearest == k]) for k in range(count)]
        members[f"{prefix}interp_thresholds"] = _thresholds(groups, size, options)
        histograms = [np.histogram(x.clip(0.01, 999), _BIN_EDGES, weights=w)[0] for x, w in groups]
        members[f"{prefix}hist"] = np.array(histograms, np.float32 if prefix else np.int64)
    return members


def _quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    """The smallest value up to which the weights add up to this share of their sum."""
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(totals, share * totals[-1])]])


def _thresholds(
    groups: Sequence[tuple[np.ndarray, np.ndarray]], size: int, options: ClusterOptions
) -> np.ndarray:
    """The sigma at which the grade is 1, for each cluster, from its sigmas and their weights.

    A cluster that is too small or too uniform for its own statistics gets the largest reliable one.
    """
    thresholds, is_reliable = np.zeros(len(groups)), np.zeros(len(groups), bool)
    for k, (sigmas, weights) in enumerate(groups):
        if not len(sigmas):
            continue
        if options.threshold_percentile:
            thresholds[k] = _quantile(sigmas, weights, options.threshold_percentile / 100)
        else:
            median = _quantile(sigmas, weights, 0.5)
            deviation = _quantile(np.abs(sigmas - median), weights, 0.5)
            thresholds[k] = median + 3 * _MAD_TO_SIGMA * deviation
        is_large = len(sigmas) >= max(_FEWEST_FOR_THRESHOLD, size)
        is_reliable[k] = is_large and _quantile(sigmas, weights, 0.99) >= _COLLAPSED
    thresholds[~is_reliable] = thresholds[is_reliable if is_reliable.any() else ...].max()
    return thresholds.clip(_BIN_EDGES[0], _BIN_EDGES[-1])
