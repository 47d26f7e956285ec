"""The grades and features that a selection needs: computed, or as `grace_uq predict` left them."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorpotential.backends.graders import ModelGrader
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import DataError, OptionError
from tensorpotential.neighbors.structure import Structure
from tensorpotential.uq.pool import Pool
from tensorpotential.uq.selection import PoolAtoms

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Needs:
    features: bool
    lowest: float  # atoms of a lower grade are not needed

    def of(self, index: int, numbers: np.ndarray, gamma: np.ndarray, features: Any) -> PoolAtoms:
        features = features if self.features else np.zeros((len(gamma), 0))
        atoms = PoolAtoms(np.full(len(gamma), index), numbers, gamma, features)
        return atoms.select(gamma >= self.lowest)


def computed_atoms(calc: TPCalculator, index: int, atoms: Any, needs: Needs) -> PoolAtoms:
    """With an active set, the features are the coordinates in its basis."""
    grader = calc._grader
    assert grader
    structure = Structure(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)
    if isinstance(grader, ModelGrader) and not grader.has_clusters:
        coordinates = grader.coordinates(structure)
        return needs.of(index, atoms.numbers, np.abs(coordinates).max(axis=1), coordinates)
    if needs.features and not grader.has_clusters:
        raise OptionError("a runtime file has no features of an active set. Pass the FS model.")
    table = grader.grades(structure)
    return needs.of(index, atoms.numbers, table[:, 0], table[:, 3:])


def stored_atoms(
    pool: Pool, needs: Needs, digest: str | None, without_grades: bool
) -> dict[int, PoolAtoms]:
    """`digest` is the SHA-256 of the cluster model that they must come from."""
    found = {}
    for record in (x for x in pool.records if x.index not in pool.problems):
        index, numbers = record.index, record.structure.numbers
        if without_grades:
            found[index] = needs.of(index, numbers, np.zeros(len(numbers)), None)
        elif any(pool.value(index, key) is not None for key in ("gamma", "cand_gamma")):
            try:
                found[index] = _stored(pool, index, needs, digest)
            except (ValueError, TypeError, IndexError) as error:
                problem = error if isinstance(error, DataError) else "its grades are malformed."
                raise DataError(f"{record.place}: {problem}") from None
    if not found:
        raise DataError("the structures have no grades. Pass them as --dataset, with --model.")
    if len({x.features.shape[1] for x in found.values()}) > 1:
        raise DataError("the features come from several models. Predict them anew.")
    if len(found) < len(pool.records):
        _log.warning("%d structures have no grades", len(pool.records) - len(found))
    return found


def _stored(pool: Pool, index: int, needs: Needs, digest: str | None) -> PoolAtoms:
    def value(key: str) -> Any:
        return pool.value(index, key)

    numbers, gamma, features = (
        pool.records[index].structure.numbers,
        value("gamma"),
        value("features"),
    )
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
    gamma = np.asarray(gamma, float).reshape(len(numbers))
    if needs.features:
        features = np.asarray(features, float)
        features = features.reshape(len(numbers), features.shape[1])
    return needs.of(index, numbers, gamma, features)
