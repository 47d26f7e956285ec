"""The grades and features that a selection needs: computed, or as `grace_uq predict` left them."""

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
class PoolAtoms:
    """Some atoms of a pool, sorted by structure."""

    frames: np.ndarray  # the index of each one's structure
    numbers: np.ndarray
    gamma: np.ndarray
    features: np.ndarray  # [atom, feature]; no columns if no strategy needs any

    @classmethod
    def joined(cls, parts: Sequence["PoolAtoms"]) -> "PoolAtoms":
        return cls(*map(np.concatenate, zip(*(vars(x).values() for x in parts), strict=True)))

    def select(self, rows: np.ndarray) -> "PoolAtoms":
        return PoolAtoms(*(x[rows] for x in vars(self).values()))


@dataclass(frozen=True)
class Needs:
    features: bool
    lowest: float  # atoms of a lower grade are not needed

    def of(self, index: int, numbers: np.ndarray, gamma: np.ndarray, features: Any) -> PoolAtoms:
        features = features if self.features else np.zeros((len(gamma), 0))
        atoms = PoolAtoms(np.full(len(gamma), index), numbers, gamma, features)
        return atoms.select(gamma >= self.lowest)


def computed_atoms(grader: Grader, record: Record, needs: Needs) -> PoolAtoms:
    """With an active set, the features are the coordinates in its basis."""
    index, structure = record.index, record.structure
    if isinstance(grader, ModelGrader) and not grader.has_clusters:
        coordinates = grader.coordinates(structure)
        return needs.of(index, structure.numbers, np.abs(coordinates).max(axis=1), coordinates)
    if needs.features and not grader.has_clusters:
        raise OptionError("a runtime file has no features of an active set. Pass the FS model.")
    table = grader.grades(structure)
    return needs.of(index, structure.numbers, table[:, 0], table[:, 3:])


def stored_atoms(
    pool: StructureFile, needs: Needs, digest: str | None, without_grades: bool
) -> dict[int, PoolAtoms]:
    """`digest` is the SHA-256 of the cluster model that they must come from."""
    found = {}
    for record in pool.readable:
        index, numbers = record.index, record.structure.numbers
        if without_grades:
            found[index] = needs.of(index, numbers, np.zeros(len(numbers)), None)
        elif any(record.value(key) is not None for key in ("gamma", "cand_gamma")):
            try:
                found[index] = _stored(record, needs, digest)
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


def _stored(record: Record, needs: Needs, digest: str | None) -> PoolAtoms:
    value = record.value
    numbers, gamma, features = record.structure.numbers, value("gamma"), value("features")
    if digest and value("cand_artifact_sha256") not in (None, "", digest):
        raise DataError("it was graded with another --artifact. Name that, or predict it anew.")
    if gamma is None or (needs.features and features is None):
        if value("cand_features") is None or value("cand_feature_gamma_min") > needs.lowest:
            raise DataError(
                f"it lacks the features of the atoms from gamma = {needs.lowest:g} on. Predict "
                "with --save-features, or pass it as --dataset, with --model."
            )
        numbers = numbers[np.asarray(value("cand_atom_index"), int)]
        gamma, features = value("cand_gamma"), value("cand_features")
    gamma = to_reals(gamma).reshape(len(numbers))
    if needs.features:
        features = to_reals(features)
        features = features.reshape(len(numbers), features.shape[1])
    return needs.of(record.index, numbers, gamma, features)
