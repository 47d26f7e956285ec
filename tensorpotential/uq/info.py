"""`grace_uq info`: describes a cluster model or an active set in a few lines of text."""

from pathlib import Path

import numpy as np

from tensorpotential._support.text_table import text_table
from tensorpotential.grades.active_set import ActiveSet
from tensorpotential.grades.cluster_file import ClusterFile
from tensorpotential.grades.files import read_grade_file
from tensorpotential.grades.formulas import UNUSED_CENTER
from tensorpotential.grades.npz import numbers_in


def describe(path: Path, each_cluster: bool) -> str:
    """A table with a row for each element, and if asked another with a row for each cluster."""
    file = read_grade_file(path)
    return _of_active_set(file) if isinstance(file, ActiveSet) else _of_clusters(file, each_cluster)


def _of_active_set(file: ActiveSet) -> str:
    inverses = {e: numbers_in(file.arrays, e, (None, None), file.path) for e in file.arrays}
    rows = [(e, len(x), np.linalg.cond(x)) for e, x in inverses.items()]
    header = ["element", "functions", "condition"]
    table = text_table(header, rows, header)
    return f"Active set {file.path}\n\n{table}"


def _of_clusters(file: ClusterFile, each_cluster: bool) -> str:
    count, size = file.shape
    overview, details = [], []
    for element, index in file.indices.items():
        clusters, name = file.clusters_of(element), f"counts_{index}"
        used = np.flatnonzero(clusters.centers[:, 0] < UNUSED_CENTER / 2)
        atoms = np.full(count, np.nan)
        if name in file.arrays:
            atoms = numbers_in(file.arrays, name, (count,), file.path)
        thresholds = clusters.thresholds[used if len(used) else ...]
        span = f"{thresholds.min():.4g} to {thresholds.max():.4g}"
        overview.append((element, len(used), f"{atoms.sum():.0f}", span))
        for k in used if each_cluster else ():
            condition = np.linalg.cond(clusters.inverse_covariances[k])
            details.append((element, k, f"{atoms[k]:.0f}", clusters.thresholds[k], condition))
    header = ["element", "clusters", "atoms", "thresholds"]
    parts = [
        f"Cluster model {file.path}, schema {file.schema}\n"
        f"D = {size} features from {len(file.projection.matrix)} basis functions; "
        f"K = {count} clusters; thresholds by {file.text('threshold_mode') or 'robust_mad'}",
        text_table(header, overview, header),
    ]
    if each_cluster:
        header = ["element", "cluster", "atoms", "threshold", "condition"]
        parts.append(text_table(header, details, header))
    return "\n\n".join(parts)
