"""Ranks the structures of a pool by how much they are worth labelling."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.progress import working
from tensorpotential.grades.instructions import Clusters
from tensorpotential.uq.maxvol import swap_in
from tensorpotential.uq.pool_atoms import PoolAtoms

Picks = dict[int, dict[str, Any]]  # the structures in the order of choice, each with why
Ranking = Iterator[tuple[int, dict[str, Any]]]

_ALPHAS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_FPS_ALL_POOL = 50_000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selector:
    """Each strategy ranks the structures that have not been picked yet."""

    atoms: PoolAtoms  # all of them, or at least the candidates
    frames: Sequence[int]  # all structures that may be picked
    rng: np.random.Generator
    gamma_min: float = 1.0
    gamma_max: float | None = None
    update_target: float = 1.25
    fps_max_pool: int | None = None
    clusters_of: Callable[[str], Clusters] | None = None

    def pick(self, parts: Sequence[tuple[str, int | None]]) -> Picks:
        picks: Picks = {}
        for name, count in parts:
            with working(f"Picking by {name}"):
                ranking = islice(STRATEGIES[name](self, list(picks)), count)
                new = {frame: {"strategy": name, **why} for frame, why in ranking}
            short = f" of the {count} asked for" if count and len(new) < count else ""
            _log.info("%s picks %d structures%s", name, len(new), short)
            picks |= new
        return picks

    @property
    def candidates(self) -> PoolAtoms:
        gamma = self.atoms.gamma
        highest = np.finfo(float).max if self.gamma_max is None else self.gamma_max
        return self.atoms.select((gamma >= self.gamma_min) & (gamma <= highest))

    def has_own_grades(self) -> bool:
        """Whether the atoms' grades are those that the clusters give their features."""
        atoms = self.candidates
        return not self.clusters_of or all(
            np.median(np.abs(x.grades(x.inverse_covariance) / atoms.gamma[x.rows] - 1)) < 0.05
            for x in self._groups(atoms)
        )

    def _shuffled(self, frames: Any, picked: list[int]) -> Ranking:
        return ((int(k), {}) for k in self.rng.permutation(np.setdiff1d(frames, picked)))

    def _random_all(self, picked: list[int]) -> Ranking:
        return self._shuffled(self.frames, picked)

    def _random_extrap(self, picked: list[int]) -> Ranking:
        return self._shuffled(self.candidates.frames, picked)

    def _fps_all(self, picked: list[int]) -> Ranking:
        atoms = self.atoms.select(np.isfinite(self.atoms.gamma))
        return self._farthest_first(atoms, picked, self.fps_max_pool or _FPS_ALL_POOL)

    def _fps_extrap(self, picked: list[int]) -> Ranking:
        atoms = self.candidates
        if self.clusters_of:
            whitened = np.zeros(atoms.features.shape)
            for group in self._groups(atoms):
                values, vectors = np.linalg.eigh(group.inverse_covariance)
                whitened[group.rows] = group.offsets @ (vectors * values.clip(0) ** 0.5) @ vectors.T
            atoms = replace(atoms, features=whitened)
        return self._farthest_first(atoms, picked, self.fps_max_pool)

    def _farthest_first(self, atoms: PoolAtoms, picked: list[int], most: int | None) -> Ranking:
        """The structure of the atom that is farthest from all atoms of the picked ones."""
        if most and len(atoms.frames) > most:
            atoms = atoms.select(np.sort(self.rng.choice(len(atoms.frames), most, replace=False)))
        mean = atoms.features.sum(axis=0, dtype=float) / max(len(atoms.frames), 1)
        points = atoms.features - mean
        lengths = (points**2).sum(axis=1)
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

    def _groups(self, atoms: PoolAtoms) -> Iterator["_Group"]:
        assert self.clusters_of
        for number in np.unique(atoms.numbers):
            clusters = self.clusters_of(SYMBOLS[number])
            rows = np.flatnonzero(atoms.numbers == number)
            nearest = clusters.nearest(atoms.features[rows])
            for k in np.unique(nearest):
                own = rows[nearest == k]
                offsets = atoms.features[own] - clusters.centers[k]
                yield _Group(own, offsets, clusters.inverse_covariances[k], clusters.thresholds[k])

    def _calm_greedy(self, picked: list[int]) -> Ranking:
        """The structure with the largest grade, whose clusters are then widened to cover it."""
        atoms = self.candidates
        groups, gamma = list(self._groups(atoms)), np.zeros(len(atoms.frames))
        is_open = ~np.isin(atoms.frames, picked)

        def cover(frame: int) -> None:
            touched = [(x, own) for x in groups if (own := atoms.frames[x.rows] == frame).any()]
            for alpha in _ALPHAS:
                trials = [group.widened(own, alpha) for group, own in touched]
                worst = [
                    group.grades(trial, own).max()
                    for (group, own), trial in zip(touched, trials, strict=True)
                ]
                if max(worst, default=0) < self.update_target:
                    break
            for (group, _), trial, grade in zip(touched, trials, worst, strict=True):
                # If even the largest step is too small, the whole cluster grows.
                group.inverse_covariance = trial / max(grade / self.update_target, 1) ** 2
                gamma[group.rows] = group.grades(group.inverse_covariance)

        for group in groups:
            gamma[group.rows] = group.grades(group.inverse_covariance)
        for frame in picked:
            cover(frame)
        for order in range(len(gamma)):
            atom = np.argmax(np.where(is_open, gamma, -np.inf))
            if not (is_open[atom] and gamma[atom] > self.gamma_min):
                return
            frame = int(atoms.frames[atom])
            yield frame, {"gamma_at_pick": float(gamma[atom]), "pick_order": order}
            is_open &= atoms.frames != frame
            cover(frame)

    def _maxvol(self, picked: list[int]) -> Ranking:
        """The structures with the most atoms that would enter the active set. The features are
        the coordinates in its basis."""
        atoms, entering = self.candidates, []
        for number in np.unique(atoms.numbers):
            own = atoms.select(atoms.numbers == number)
            taken = swap_in(own.features, max(self.gamma_min, 1.01), 20 * own.features.shape[1])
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
class _Group:
    """The candidate atoms of one cluster."""

    rows: np.ndarray
    offsets: np.ndarray  # from the centre
    inverse_covariance: np.ndarray
    threshold: float

    def grades(self, inverse: np.ndarray, which: Any = ...) -> np.ndarray:
        offsets = self.offsets[which]
        return np.sqrt((offsets @ inverse * offsets).sum(axis=1).clip(0) + 1e-8) / self.threshold

    def widened(self, which: np.ndarray, alpha: float) -> np.ndarray:
        """The inverse of C + alpha · (the covariance of these atoms about the centre)."""
        added = alpha * self.offsets[which].T @ self.offsets[which] / which.sum()
        inverse = self.inverse_covariance
        return np.linalg.solve(np.eye(len(added)) + inverse @ added, inverse)
