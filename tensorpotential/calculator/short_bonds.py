"""Warns when two atoms come much closer than any in the model's training data."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorpotential._support.limits import MIN_DISTANCE
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.execution.predictor import Predictor
from tensorpotential.execution.structure import Bonds, Structure, find_species
from tensorpotential.instructions.fit_record import Distances
from tensorpotential.model import Model
from tensorpotential.model.formats.onnx_file import OnnxFile
from tensorpotential.model.formats.runtime_file import RuntimeFile

# Warn below this fraction of the shortest distance. Thermal motion often goes a little below 1.
_WARNING_FRACTION = 0.85


@contextlib.contextmanager
def expecting_short_bonds() -> Iterator[None]:
    """Hide this module's warning, during work that seeks distances outside the training data."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"atoms \d+ .* Å apart")
        yield


class ShortBonds:
    """Compares bonds with the shortest distances that a model recorded during its fit.

    Each pair of elements has its own limit, and draws one warning. In an ensemble, a distance
    counts as known if any member has seen it. If a model has no such record, nothing is checked.
    """

    def __init__(self, predictors: Sequence[Predictor]) -> None:
        records = [_recorded_distances(predictor) for predictor in predictors]
        self._is_watching = None not in records
        if not self._is_watching:
            return
        first = predictors[0]
        self._elements, self._cutoffs = first.elements, first.cutoffs
        self._seen = np.min([_matrix(x or {}, first.elements) for x in records], axis=0)
        self._limits = (_WARNING_FRACTION * np.minimum(self._seen, first.cutoffs)).clip(
            MIN_DISTANCE
        )
        self._highest_limit = float(self._limits.max())
        self._search: BondFinder | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_search": None}

    def check(self, structure: Structure, shortest: float) -> None:
        """Warn if a bond is too short. `shortest` is the length of the shortest bond."""
        if not self._is_watching or shortest >= self._highest_limit:
            return
        species = find_species(structure.numbers, self._elements)
        present = np.flatnonzero(np.bincount(species))
        if shortest >= self._limits[present[:, None], present].max():
            return
        # Search with the limits as cutoffs. That is fast, since it usually finds no bonds.
        self._search = self._search or BondFinder(self._elements, self._limits)
        bonds = self._search(structure, species)
        if len(bonds.centers):
            warnings.warn(self._report_worst(bonds, species), stacklevel=2)

    def _report_worst(self, bonds: Bonds, species: np.ndarray) -> str:
        """The message about the worst of these bonds, whose pair is no longer watched after it."""
        lengths = np.linalg.norm(bonds.vectors, axis=1)
        worst = np.argmin(lengths / self._limits[species[bonds.centers], species[bonds.neighbors]])
        i, j = sorted([bonds.centers[worst], bonds.neighbors[worst]])
        pair = species[i], species[j]
        self._limits[pair] = self._limits[pair[::-1]] = MIN_DISTANCE
        self._highest_limit, self._search = float(self._limits.max()), None
        first, second = (self._elements[k] for k in pair)
        return (
            f"atoms {i} ({first}) and {j} ({second}) are {lengths[worst]:.2f} Å apart, but the "
            f"data of the model's last fit have no {first}-{second} distance below "
            f"{min(self._seen[pair], self._cutoffs[pair]):.2f} Å. Its results may be far off: "
            "check the structure, or fit to such distances too. This is said once for each pair."
        )


def _recorded_distances(predictor: Predictor) -> Distances | None:
    model = predictor.model
    return model.shortest_distances if isinstance(model, (Model, RuntimeFile, OnnxFile)) else None


def _matrix(distances: Distances, elements: Sequence[str]) -> np.ndarray:
    """The distances as [element, element], with infinity for pairs that were never seen."""
    pairs = itertools.product(elements, elements)
    seen = [distances.get((min(pair), max(pair)), np.inf) for pair in pairs]
    return np.reshape(seen, (len(elements), len(elements)))
