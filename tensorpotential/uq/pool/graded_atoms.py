"""Gets the grades and features of a pool's atoms, for a selection.

They are either computed with a model, or read from the output of `grace_uq predict`.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorpotential.data.record import Record, to_reals
from tensorpotential.data.structure_file import StructureFile
from tensorpotential.errors import DataError, OptionError
from tensorpotential.grades.graders import Grader, ModelGrader

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GradedAtoms:
    """Atoms of a pool with their grades and features, sorted by structure."""

    frames: np.ndarray  # [atom]: the index of its structure in the pool
    numbers: np.ndarray  # [atom]: atomic numbers
    gamma: np.ndarray  # [atom]: grades
    features: np.ndarray  # [atom, feature]; no columns if no strategy needs any

    @classmethod
    def joined(cls, parts: Sequence["GradedAtoms"]) -> "GradedAtoms":
        """All atoms of these parts, in their order."""
        return cls(*map(np.concatenate, zip(*(vars(x).values() for x in parts), strict=True)))

    def select(self, rows: np.ndarray) -> "GradedAtoms":
        """The atoms with these positions, or with this mask."""
        return GradedAtoms(*(x[rows] for x in vars(self).values()))


@dataclass(frozen=True)
class AtomFilter:
    """Which atoms a selection needs. Keeping only these saves memory in a large pool."""

    features: bool  # whether their features are needed
    lowest: float  # atoms of a lower grade are not needed

    def keep(self, index: int, numbers: np.ndarray, gamma: Any, features: Any) -> GradedAtoms:
        """The needed atoms of the structure with this index."""
        features = features if self.features else np.zeros((len(gamma), 0))
        atoms = GradedAtoms(np.full(len(gamma), index), numbers, gamma, features)
        return atoms.select(gamma >= self.lowest)


def computed_atoms(grader: Grader, record: Record, wanted: AtomFilter) -> GradedAtoms:
    """Grade one structure. With an active set, the features are the coordinates in its basis."""
    index, structure = record.index, record.structure
    if isinstance(grader, ModelGrader) and not grader.has_clusters:
        coordinates = grader.coordinates(structure)
        return wanted.keep(index, structure.numbers, np.abs(coordinates).max(axis=1), coordinates)
    if wanted.features and not grader.has_clusters:
        raise OptionError("a runtime file has no features of an active set. Pass the FS model.")
    table = grader.grades(structure)  # [atom]: gamma, sigma, the cluster, and then the features
    return wanted.keep(index, structure.numbers, table[:, 0], table[:, 3:])


def stored_atoms(
    pool: StructureFile, wanted: AtomFilter, digest: str | None, without_grades: bool
) -> dict[int, GradedAtoms]:
    """Read the grades that `grace_uq predict` has saved, for each structure that has them.

    `digest` is the SHA-256 of the cluster model that they must come from. `without_grades` gives
    every atom the grade 0, for a strategy that does not look at grades.
    """
    found = {}
    for record in pool.readable:
        index, numbers = record.index, record.structure.numbers
        if without_grades:
            found[index] = wanted.keep(index, numbers, np.zeros(len(numbers)), None)
        elif any(record.value(key) is not None for key in ("gamma", "cand_gamma")):
            try:
                found[index] = _stored(record, wanted, digest)
            except (ValueError, TypeError, IndexError, OverflowError) as error:
                problem = error if isinstance(error, DataError) else "its grades are malformed."
                raise DataError(f"{record.place}: {problem}") from None
    if not found:
        raise DataError("the structures have no grades. Pass them as --dataset, with --model.")
    if len({x.features.shape[1] for x in found.values()}) > 1:
        raise DataError("the features come from several models. Predict them anew.")
    if len(found) < len(pool.records):
        _log.warning("%d structures have no grades", len(pool.records) - len(found))
    return found


def _stored(record: Record, wanted: AtomFilter, digest: str | None) -> GradedAtoms:
    """The needed atoms of one structure, from the columns for all atoms or for the candidates."""
    value = record.value
    numbers, gamma, features = record.structure.numbers, value("gamma"), value("features")
    if digest and value("cand_artifact_sha256") not in (None, "", digest):
        raise DataError("it was graded with another --artifact. Name that, or predict it anew.")
    if gamma is None or (wanted.features and features is None):
        if value("cand_features") is None or value("cand_feature_gamma_min") > wanted.lowest:
            raise DataError(
                f"it lacks the features of the atoms from gamma = {wanted.lowest:g} on. Predict "
                "with --save-features, or pass it as --dataset, with --model."
            )
        numbers = numbers[np.asarray(value("cand_atom_index"), int)]
        gamma, features = value("cand_gamma"), value("cand_features")
    gamma = to_reals(gamma).reshape(len(numbers))
    if wanted.features:
        features = to_reals(features)
        features = features.reshape(len(numbers), features.shape[1])
    return wanted.keep(record.index, numbers, gamma, features)
