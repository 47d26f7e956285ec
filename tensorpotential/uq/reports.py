"""What `grace_uq` tells of a cluster model or an active set."""

import io
from collections.abc import Sequence

import numpy as np

from tensorpotential.grades.active_set import ActiveSet
from tensorpotential.grades.cluster_file import ClusterFile
from tensorpotential.grades.instructions import UNUSED_CENTER
from tensorpotential.grades.npz import numbers_in
from tensorpotential.uq.centers import elbow
from tensorpotential.uq.cluster_model import Inertias


def _table(rows: Sequence[Sequence[object]]) -> str:
    texts = [[f"{x:.4g}" if isinstance(x, float) else str(x) for x in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in texts)


def describe_active_set(file: ActiveSet) -> str:
    inverses = {e: numbers_in(file.arrays, e, (None, None), file.path) for e in file.arrays}
    rows = [(e, len(x), np.linalg.cond(x)) for e, x in inverses.items()]
    return f"Active set {file.path}\n\n" + _table([("element", "functions", "condition"), *rows])


def describe_clusters(file: ClusterFile, each_cluster: bool) -> str:
    count, size = file.shape
    overview: list[Sequence[object]] = [("element", "clusters", "atoms", "thresholds")]
    details: list[Sequence[object]] = [("element", "cluster", "atoms", "threshold", "condition")]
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
    head = (
        f"Cluster model {file.path}, schema {file.schema}\n"
        f"D = {size} features from {len(file.projection.matrix)} basis functions; "
        f"K = {count} clusters; thresholds by {file.text('threshold_mode') or 'robust_mad'}"
    )
    return "\n\n".join([head, _table(overview), *[_table(details)] * each_cluster])


def elbow_text(inertias: Inertias) -> bytes:
    counts = next(iter(inertias.values()))
    rows = [(element, *x.values(), elbow(x)) for element, x in inertias.items()]
    table = _table([("element", *(f"K={count}" for count in counts), "elbow"), *rows])
    chosen = max(map(elbow, inertias.values()))
    return f"Mean squared distance from the nearest centre\n\n{table}\n\nK = {chosen}\n".encode()


def elbow_plot(inertias: Inertias) -> bytes:
    from matplotlib.figure import Figure

    figure, file = Figure((5, 3.5), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    for element, x in inertias.items():
        axes.plot(list(x), np.divide(list(x.values()), max(x.values()) or 1), "o-", label=element)
    axes.axvline(max(map(elbow, inertias.values())), color="grey", linestyle=":")
    axes.set(xlabel="clusters", ylabel="relative squared distance", ylim=(0, 1.05))
    if len(inertias) <= 10:
        axes.legend()
    figure.savefig(file, format="png", dpi=120)
    return file.getvalue()
