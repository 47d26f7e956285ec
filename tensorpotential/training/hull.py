"""Heights above the lower convex hull of energy against composition."""

import numpy as np

from tensorpotential.errors import InputError

MAX_DIMENSIONS = 5  # six elements; the number of facets grows steeply
_ROWS_AT_ONCE = 256


def height_above_hull(concentrations: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """`concentrations` is [structure, element], and `energies` is per atom."""
    from scipy.spatial import ConvexHull

    points, which = np.unique(concentrations.round(12), axis=0, return_inverse=True)
    which = which.ravel()
    lowest = np.full(len(points), np.inf)
    np.minimum.at(lowest, which, energies)

    # The compositions may span only a line or a plane.
    _, spread, axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    x = (points - points.mean(axis=0)) @ axes[spread > 1e-9].T
    if len(points) <= x.shape[1] + 1:
        return energies - lowest[which]
    if x.shape[1] > MAX_DIMENSIONS:
        raise InputError(
            f"fit.compute_convex_hull allows {MAX_DIMENSIONS + 1} elements, and the data have "
            f"{points.shape[1]}. Switch it off, and weight by `energy: cohesive`."
        )
    affine = np.column_stack([x, np.ones(len(x))])
    y = lowest - affine @ np.linalg.lstsq(affine, lowest, rcond=None)[0]
    apex = [*np.zeros(x.shape[1]), y.max() + 1]  # gives the hull a volume
    facets = ConvexHull(
        np.vstack([np.column_stack([x, y]), apex]), qhull_options="Qt Q12"
    ).equations
    lower = facets[facets[:, -2] < -1e-7]
    planes = -np.delete(lower, -2, axis=1) / lower[:, -2:-1]
    rows = np.array_split(affine, len(affine) // _ROWS_AT_ONCE + 1)
    hull = np.concatenate([(some @ planes.T).max(axis=1) for some in rows])
    return energies - lowest[which] + (y - hull).clip(0)[which]
