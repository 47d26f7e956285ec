"""What `grace_uq select` does: grade a pool, follow the strategies, and save the picks."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.data.structure_file import StructureFile
from tensorpotential.errors import DataError, OptionError
from tensorpotential.foundation.cache import UQ_ARTIFACTS
from tensorpotential.grades.active_set import ActiveSet
from tensorpotential.grades.cluster_file import ClusterFile
from tensorpotential.grades.files import GradeFile, read_grade_file
from tensorpotential.grades.graders import Grader, ModelGrader
from tensorpotential.uq.pool import PoolJob, digest_of, grade_each, grader_of
from tensorpotential.uq.pool_atoms import Needs, PoolAtoms, computed_atoms, stored_atoms
from tensorpotential.uq.strategies import Picks, Selector

_log = logging.getLogger(__name__)


# Sees to it that a selection has enough atoms of each element.


def with_floors(
    picks: Picks, numbers: Mapping[int, np.ndarray], floor: int, may_grow: bool = False
) -> Picks:
    """Trades the last picks for structures that bring each element up to `floor` atoms, or to what
    so many structures can hold. `numbers` are the atomic numbers of those that may be taken."""
    frames = list(numbers)
    counts = np.array([np.bincount(x, minlength=len(SYMBOLS)) for x in numbers.values()])
    if not picks:
        return picks
    largest = np.sort(counts, axis=0)[::-1][: None if may_grow else len(picks)]
    floors = np.minimum(floor, largest.sum(axis=0))
    picks, is_free = dict(picks), ~np.isin(frames, list(picks))

    def lack(held: np.ndarray) -> np.ndarray:
        return (floors - held).clip(0).sum(axis=-1)

    for leaving in [None] * len(frames) if may_grow else list(picks)[::-1]:
        held = counts[~is_free].sum(axis=0)
        rest = held if leaving is None else held - counts[frames.index(leaving)]
        best = np.argmin(np.where(is_free, lack(rest + counts), np.inf))
        if not is_free[best] or lack(rest + counts[best]) >= lack(held):
            break
        if leaving is not None:
            del picks[leaving]
            is_free[frames.index(leaving)] = True
        picks[frames[best]], is_free[best] = {"strategy": "floors"}, False
    if short := [SYMBOLS[z] for z in np.flatnonzero(counts[~is_free].sum(axis=0) < floors)]:
        _log.warning("The selection has fewer than %d atoms of %s", floor, ", ".join(short))
    return picks


Parts = Sequence[tuple[str, int | None]]  # strategies, each with its number of structures


@dataclass(frozen=True)
class Wishes:
    parts: Parts  # empty for the default strategy, with `count`
    count: int | None
    gamma_min: float
    gamma_max: float | None
    update_target: float
    fps_max_pool: int | None
    element_stratified: bool | None  # None leaves it to the strategies
    min_per_element: int | None
    seed: int


def artifact_in(folder: Path) -> Path | None:
    return next(filter(Path.is_file, [folder / UQ_ARTIFACTS, folder / "UQ" / UQ_ARTIFACTS]), None)


def select(job: PoolJob, wishes: Wishes, grades_anew: bool) -> None:
    """Unless `grades_anew`, the pool has its grades from `grace_uq predict`."""
    job.check_files()
    grader = grader_of(job.calculator()) if grades_anew else None
    file = _grade_file(job, grader)
    parts = _checked_parts(wishes, file, grades_anew)
    names = [name for name, _ in parts]
    needs = Needs(
        features=any(not name.startswith("random") for name in names),
        lowest=0.0 if "fps-all" in names else wishes.gamma_min,
    )
    pool = StructureFile(job.pool, job.options)
    if grader:
        found = grade_each(pool, lambda k: computed_atoms(grader, pool.records[k], needs))
    else:
        digest = digest_of(file.path) if file else None
        found = stored_atoms(pool, needs, digest, without_grades=set(names) == {"random-all"})
    atoms = PoolAtoms.joined(list(found.values()))
    size = file.shape[1] if isinstance(file, ClusterFile) else atoms.features.shape[1]
    selector = Selector(
        atoms,
        list(found),
        np.random.default_rng(wishes.seed),
        wishes.gamma_min,
        wishes.gamma_max,
        wishes.update_target,
        wishes.fps_max_pool,
        cache(file.clusters_of) if isinstance(file, ClusterFile) else None,
    )
    if needs.features and not (size == atoms.features.shape[1] and selector.has_own_grades()):
        raise DataError(
            f"the grades of {job.pool} are not those of {file and file.path}. Name the --artifact "
            "that they were computed with."
        )
    floor = _floor(wishes, names, size)
    picks = selector.pick(parts)
    if floor:
        from_all = any(name.endswith("-all") for name in names)
        allowed = list(found) if from_all else np.unique(selector.candidates.frames).tolist()
        numbers = {k: pool.records[k].structure.numbers for k in allowed}
        picks = with_floors(picks, numbers, floor, any(count is None for _, count in parts))
    if not picks:
        _log.warning("No structure has an atom whose grade is in the window")
    job.save(pool, picks)
    _log.info("Wrote %s, with %d of %d structures", job.output, len(picks), len(pool.records))


def _grade_file(job: PoolJob, grader: Grader | None) -> GradeFile | None:
    if isinstance(grader, ModelGrader):
        return grader.file
    return read_grade_file(job.artifact) if job.artifact else None


def _checked_parts(wishes: Wishes, file: GradeFile | None, grades_anew: bool) -> Parts:
    has_active_set = isinstance(file, ActiveSet)
    parts = wishes.parts or [("maxvol" if has_active_set else "calm-greedy", wishes.count)]
    for name, count in parts:
        if count is None and name.startswith(("fps", "random")):
            raise OptionError(f"{name} needs a number of structures. Give -n, or {name}:25.")
        if name == "calm-greedy" and not isinstance(file, ClusterFile):
            raise OptionError("calm-greedy needs a gmm_artifacts.npz. Name it with --artifact.")
        if name == "maxvol" and not (has_active_set and grades_anew):
            raise OptionError("maxvol needs --dataset, an FS --model, and its .asi as --artifact.")
    return parts


def _floor(wishes: Wishes, names: Sequence[str], features: int) -> int:
    """How many atoms of each element the selection should have."""
    by_default = any(name.startswith(("fps", "random")) for name in names)
    if wishes.element_stratified is False:
        return 0
    if wishes.min_per_element is not None:
        return wishes.min_per_element
    if not (wishes.element_stratified or by_default):
        return 0
    if not features:
        raise OptionError(
            "the fewest atoms of each element are unknown. Give --artifact with a "
            "gmm_artifacts.npz, --min-per-element, or --no-element-stratified."
        )
    return features + 1
