"""The strategies of `grace_uq select`, which rank structures by how much they are worth labelling.

A new strategy is a method of `Selector` and an entry in `STRATEGIES`.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.progress import working
from tensorpotential.grades.formulas import Clusters
from tensorpotential.uq.maxvol import swap_in
from tensorpotential.uq.pool.graded_atoms import GradedAtoms

# The indices of the picked structures in their order, each with the columns to be saved with it.
Picks = dict[int, dict[str, Any]]
Ranking = Iterator[tuple[int, dict[str, Any]]]  # the same, as a strategy yields them one by one
Plan = Sequence[tuple[str, int | None]]  # strategies, each with the most structures it may pick

# The steps by which calm-greedy tries to widen a cluster. It takes the first that is enough.
_WIDENINGS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_FPS_ALL_POOL = 50_000  # the atoms that fps-all looks at by default

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SelectionOptions:
    """The settings of `grace_uq select`, under the names of its flags."""

    n_structures: int | None = None  # for the default strategy
    gamma_min: float = 1.0  # candidates are the atoms with a grade from gamma_min to gamma_max
    gamma_max: float | None = None
    update_target: float = 1.25  # calm-greedy widens clusters until a pick's grades are below this
    fps_max_pool: int | None = None  # fps looks at a random sample of this many atoms
    element_stratified: bool | None = None  # whether min_per_element applies; None: by strategy
    min_per_element: int | None = None  # the fewest atoms of each element in the selection
    seed: int = 42


@dataclass(frozen=True)
class Selector:
    """Picks structures of a pool. Each strategy is a method that ranks those not yet picked."""

    atoms: GradedAtoms  # all of them, or at least the candidates
    frames: Sequence[int]  # all structures that may be picked
    options: SelectionOptions
    clusters_of: Callable[[str], Clusters] | None = None  # by element, for a cluster model

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.options.seed)

    def pick(self, plan: Plan) -> Picks:
        """Run the strategies one after another."""
        picks: Picks = {}
        for name, count in plan:
            with working(f"Picking by {name}"):
                ranking = islice(STRATEGIES[name](self, list(picks)), count)
                new = {frame: {"strategy": name, **details} for frame, details in ranking}
            short = f" of the {count} asked for" if count and len(new) < count else ""
            _log.info("%s picks %d structures%s", name, len(new), short)
            picks |= new
        return picks

    @property
    def candidates(self) -> GradedAtoms:
        """The atoms whose grade lies from gamma_min to gamma_max."""
        gamma, highest = self.atoms.gamma, self.options.gamma_max or np.finfo(float).max
        return self.atoms.select((gamma >= self.options.gamma_min) & (gamma <= highest))

    def has_own_grades(self) -> bool:
        """Whether the atoms' grades are those that the clusters give their features.

        If not, the grades were saved with another cluster model.
        """
        atoms = self.candidates
        return not self.clusters_of or all(
            np.median(np.abs(x.grades(x.inverse_covariance) / atoms.gamma[x.rows] - 1)) < 0.05
            for x in self._groups(atoms)
        )

    def _shuffled(self, frames: Any, picked: list[int]) -> Ranking:
        return ((int(k), {}) for k in self._rng.permutation(np.setdiff1d(frames, picked)))

    def _random_all(self, picked: list[int]) -> Ranking:
        return self._shuffled(self.frames, picked)

    def _random_extrap(self, picked: list[int]) -> Ranking:
        return self._shuffled(self.candidates.frames, picked)

    def _fps_all(self, picked: list[int]) -> Ranking:
        """Farthest-point sampling among all atoms."""
        atoms = self.atoms.select(np.isfinite(self.atoms.gamma))
        return self._farthest_first(atoms, picked, self.options.fps_max_pool or _FPS_ALL_POOL)

    def _fps_extrap(self, picked: list[int]) -> Ranking:
        """Farthest-point sampling among the candidates, in units of their clusters' widths."""
        atoms = self.candidates
        if self.clusters_of:
            whitened = np.zeros(atoms.features.shape)
            for group in self._groups(atoms):
                values, vectors = np.linalg.eigh(group.inverse_covariance)
                whitened[group.rows] = group.offsets @ (vectors * values.clip(0) ** 0.5) @ vectors.T
            atoms = replace(atoms, features=whitened)
        return self._farthest_first(atoms, picked, self.options.fps_max_pool)

    def _farthest_first(self, atoms: GradedAtoms, picked: list[int], most: int | None) -> Ranking:
        """Always take the structure with the atom that is farthest from all picked atoms.

        The first is the one farthest from the mean. Only a sample of `most` atoms is looked at.
        """
        if most and len(atoms.frames) > most:
            atoms = atoms.select(np.sort(self._rng.choice(len(atoms.frames), most, replace=False)))
        mean = atoms.features.sum(axis=0, dtype=float) / max(len(atoms.frames), 1)
        points = atoms.features - mean
        lengths = (points**2).sum(axis=1)
        # Each atom's squared distance from the picked atoms, or −1 once it is picked itself.
        squares = np.full(len(points), np.inf) if np.isin(atoms.frames, picked).any() else None

        def cover(frame: int) -> np.ndarray:
            own = atoms.frames == frame
            found = np.full(len(points), np.inf) if squares is None else squares
            for rows in np.array_split(np.flatnonzero(own), own.sum() // 64 + 1):
                gaps = lengths[rows] - 2 * points @ points[rows].T
                found = np.minimum(found, (lengths + gaps.min(axis=1, initial=np.inf)).clip(0))
            return np.where(own, -1, found)

        for frame in picked if squares is not None else ():
            squares = cover(frame)
        while len(points) and (squares is None or squares.max() >= 0):
            frame = int(atoms.frames[np.argmax(lengths if squares is None else squares)])
            yield frame, {}
            squares = cover(frame)

    def _groups(self, atoms: GradedAtoms) -> Iterator["_ClusterAtoms"]:
        """Divide the atoms by their nearest cluster."""
        assert self.clusters_of
        for number in np.unique(atoms.numbers):
            clusters = self.clusters_of(SYMBOLS[number])
            rows = np.flatnonzero(atoms.numbers == number)
            nearest = clusters.nearest(atoms.features[rows])
            for k in np.unique(nearest):
                own = rows[nearest == k]
                offsets = atoms.features[own] - clusters.centers[k]
                yield _ClusterAtoms(
                    own, offsets, clusters.inverse_covariances[k], clusters.thresholds[k]
                )

    def _calm_greedy(self, picked: list[int]) -> Ranking:
        """Take the structure with the largest grade, widen its clusters to cover it, and repeat.

        The widening lowers the grades of similar structures, so that they are not picked too.
        """
        atoms = self.candidates
        groups, gamma = list(self._groups(atoms)), np.zeros(len(atoms.frames))
        is_open, target = ~np.isin(atoms.frames, picked), self.options.update_target

        def cover(frame: int) -> None:
            touched = [(x, own) for x in groups if (own := atoms.frames[x.rows] == frame).any()]
            for alpha in _WIDENINGS:
                trials = [group.widened(own, alpha) for group, own in touched]
                worst = [
                    group.grades(trial, own).max()
                    for (group, own), trial in zip(touched, trials, strict=True)
                ]
                if max(worst, default=0) < target:
                    break
            for (group, _), trial, grade in zip(touched, trials, worst, strict=True):
                # If even the largest step is too small, the whole cluster grows.
                group.inverse_covariance = trial / max(grade / target, 1) ** 2
                gamma[group.rows] = group.grades(group.inverse_covariance)

        for group in groups:
            gamma[group.rows] = group.grades(group.inverse_covariance)
        for frame in picked:
            cover(frame)
        for order in range(len(gamma)):
            atom = np.argmax(np.where(is_open, gamma, -np.inf))
            if not (is_open[atom] and gamma[atom] > self.options.gamma_min):
                return
            frame = int(atoms.frames[atom])
            yield frame, {"gamma_at_pick": float(gamma[atom]), "pick_order": order}
            is_open &= atoms.frames != frame
            cover(frame)

    def _maxvol(self, picked: list[int]) -> Ranking:
        """Rank the structures by the number of their atoms that would enter the active set.

        The features are the coordinates in the basis of that set.
        """
        atoms, tolerance, entering = self.candidates, max(self.options.gamma_min, 1.01), []
        for number in np.unique(atoms.numbers):
            own = atoms.select(atoms.numbers == number)
            taken = swap_in(own.features, tolerance, 20 * own.features.shape[1])
            entering += own.frames[taken[taken >= 0]].tolist()
        frames, counts = np.unique(entering, return_counts=True)
        for k in np.argsort(-counts, kind="stable"):
            if frames[k] not in picked:
                yield int(frames[k]), {"active_atoms": int(counts[k])}


STRATEGIES: dict[str, Callable[[Selector, list[int]], Ranking]] = {
    "calm-greedy": Selector._calm_greedy,
    "fps-extrap": Selector._fps_extrap,
    "fps-all": Selector._fps_all,
    "random-extrap": Selector._random_extrap,
    "random-all": Selector._random_all,
    "maxvol": Selector._maxvol,
}


@dataclass
class _ClusterAtoms:
    """The candidate atoms of one cluster."""

    rows: np.ndarray  # their positions among the candidates
    offsets: np.ndarray  # their features minus the centre
    inverse_covariance: np.ndarray
    threshold: float

    def grades(self, inverse: np.ndarray, which: Any = ...) -> np.ndarray:
        """The grades that these atoms would have with this inverse covariance."""
        offsets = self.offsets[which]
        return np.sqrt((offsets @ inverse * offsets).sum(axis=1).clip(0) + 1e-8) / self.threshold

    def widened(self, which: np.ndarray, alpha: float) -> np.ndarray:
        """The inverse of C + alpha · (the covariance of these atoms about the centre)."""
        added = alpha * self.offsets[which].T @ self.offsets[which] / which.sum()
        inverse = self.inverse_covariance
        return np.linalg.solve(np.eye(len(added)) + inverse @ added, inverse)
