"""The cluster model (gmm_artifacts.npz), which gives a grade for any model.

It describes the training atoms of each element as a few Gaussian clusters in a space of features.
An atom's grade is its distance from the nearest cluster, divided by that cluster's threshold.
"""

import contextlib
import warnings
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.limits import MAX_ARRAY_BYTES, MAX_CLUSTERS
from tensorpotential.errors import ModelError
from tensorpotential.grades.basis import basis_digest, element_digests, invariant_basis
from tensorpotential.grades.formulas import UNUSED_CENTER, ClusterGrade, Clusters, Projection
from tensorpotential.grades.npz import Archive, encode_archive, numbers_in
from tensorpotential.model import Model

VERSION, DIGEST = "__schema_version__", "basis_digest"
SCHEMAS = (3, 4, 6)
_CURE = "Build it anew with `grace_uq build --restart`."
_KNOWN_SETTINGS = frozenset(
    "uq_feature_mode uq_feature_transform uq_rp_matrix uq_rp_dim uq_rp_seed uq_rp_normalize "
    "uq_rp_add_density_channel uq_rp_density_scale".split()
)


def encode_cluster_file(model: Model, arrays: Mapping[str, Any]) -> bytes:
    """Return the bytes of a gmm_artifacts.npz, with fingerprints of this model."""
    basis, _ = invariant_basis(model.instructions, model.lowered)
    return encode_archive(arrays, element_digests(basis, model.lowered, model.weights))


class ClusterFile:
    """A gmm_artifacts.npz that has been opened. An element's matrices are read on demand.

    `indices` maps each element to its number in the file. `shape` is (clusters, features).
    """

    def __init__(self, path: Path, arrays: Archive) -> None:
        self.path, self.arrays = path, arrays
        self.schema = int(self._numbers(VERSION, ())) if VERSION in arrays else None
        if self.schema not in SCHEMAS or self.text("uq_feature_mode") != "basis_rp":
            raise ModelError(f"{path} is not a cluster model of schema 3, 4 or 6. {_CURE}")
        for name in (x for x in arrays if x.startswith("uq_") and x not in _KNOWN_SETTINGS):
            warnings.warn(f"{path}: the setting {name} is unknown, and ignored.", stacklevel=2)
        name = "eff_interp_thresholds" if "eff_interp_thresholds" in arrays else "interp_thresholds"
        self.thresholds = self._numbers(name, (None, None))
        if self.thresholds.shape[1] > MAX_CLUSTERS:
            raise ModelError(f"{path} has more than {MAX_CLUSTERS} clusters. {_CURE}")
        symbols = self._words("element_map")
        indices = list(map(int, self._numbers("elements", (None,))))
        if not 0 <= min(indices) <= max(indices) < min(len(symbols), len(self.thresholds)):
            raise ModelError(f"{path}: element_map or {name} lacks one of its elements. {_CURE}")
        self.indices: dict[str, int] = {symbols[k]: k for k in indices}
        count = self.thresholds.shape[1]
        self.shape = self._numbers(f"centroids_{indices[0]}", (count, None)).shape
        if 8 * count * self.shape[1] ** 2 > MAX_ARRAY_BYTES:
            raise ModelError(f"{path} has more features than its matrices could hold. {_CURE}")

    def _numbers(self, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
        return numbers_in(self.arrays, name, shape, self.path)

    def text(self, name: str) -> str:
        """Return a member that holds text, or "" if there is no such member."""
        return " ".join(self._words(name))

    def _words(self, name: str) -> list[str]:
        x = np.ravel(self.arrays.get(name, ()))
        if x.size <= len(SYMBOLS):
            with contextlib.suppress(TypeError, ValueError):
                return x.astype(str).tolist()
        raise ModelError(f"{self.path}: {name} must hold a few words. {_CURE}")

    @cached_property
    def projection(self) -> Projection:
        """The settings with which features are computed from the model's basis."""

        def setting(name: str, default: float) -> float:
            return float(self._numbers(name, ())) if name in self.arrays else default

        transform = self.text("uq_feature_transform")
        if transform not in ("", "none", "None", "asinh"):
            raise ModelError(f"{self.path} has the unknown transform {transform!r}. {_CURE}")
        return Projection(
            self._numbers("uq_rp_matrix", (None, None)),
            normalize=bool(setting("uq_rp_normalize", 0)),
            asinh=transform == "asinh",
            densities=bool(setting("uq_rp_add_density_channel", 0)),
            density_scale=setting("uq_rp_density_scale", 1),
        )

    def clusters_of(self, element: str) -> Clusters:
        """Read the clusters of one element.

        An element that the file lacks gets very narrow clusters, so that its grades are very large.
        """
        count, size = self.shape
        if (k := self.indices.get(element)) is None:
            message = f"{self.path} has no clusters for {element}, whose grades will be very large."
            warnings.warn(message, stacklevel=2)
            narrow = np.tile(1e6 * np.eye(size), (count, 1, 1))
            return Clusters(np.zeros(self.shape), narrow, np.ones(count))
        inverses = self._numbers(f"inv_cov_{k}", (count, size, size))
        centers, thresholds = self.centers(k), self.thresholds[k]
        is_unused = centers[:, 0] > UNUSED_CENTER / 2
        thresholds = np.where(is_unused & (thresholds <= 0), 1, thresholds)
        if thresholds.min() <= 0:
            raise ModelError(f"{self.path}: the thresholds of {element} must be positive. {_CURE}")
        return Clusters(centers, inverses, thresholds)

    def centers(self, index: int) -> np.ndarray:
        """Read the centres [cluster, feature] of the element with this number."""
        return self._numbers(f"centroids_{index}", self.shape)

    def grade_of(self, model: Model) -> ClusterGrade:
        """Return the formula of the grade for this model, if the file belongs to it."""
        basis, blocks = invariant_basis(model.instructions, model.lowered)
        grade = ClusterGrade(basis, blocks, self.projection, self.clusters_of)
        own = sum(x.rows * x.channels for x in basis), grade.size
        if own != (stored := (len(self.projection.matrix), self.shape[1])):
            raise ModelError(
                f"{self.path} belongs to another model: it has {stored[0]} basis functions and "
                f"{stored[1]} features, where this one gives {own[0]} and {own[1]}. {_CURE}"
            )
        digest = self.text(DIGEST)
        differs = bool(digest) and digest != basis_digest(basis, model.lowered, model.weights)
        if by_element := self.arrays.fingerprints:
            found = element_digests(basis, model.lowered, model.weights)
            differs |= any(by_element.get(element, x) != x for element, x in found.items())
        if differs:
            raise ModelError(f"{self.path} was built for other weights of this model. {_CURE}")
        return grade
