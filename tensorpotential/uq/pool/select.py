"""`grace_uq select`: grades a pool, picks structures by the strategies, and saves them."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.hashing import sha256_of
from tensorpotential.data.structure_file import StructureFile
from tensorpotential.errors import DataError, OptionError
from tensorpotential.foundation.cache import UQ_ARTIFACTS
from tensorpotential.grades.active_set import ActiveSet
from tensorpotential.grades.cluster_file import ClusterFile
from tensorpotential.grades.files import GradeFile, read_grade_file
from tensorpotential.grades.graders import Grader, ModelGrader
from tensorpotential.uq.pool.graded_atoms import (
    AtomFilter,
    GradedAtoms,
    computed_atoms,
    stored_atoms,
)
from tensorpotential.uq.pool.job import PoolJob, grade_each, grader_of
from tensorpotential.uq.pool.strategies import Picks, Plan, SelectionOptions, Selector

_log = logging.getLogger(__name__)


def artifact_in(folder: Path) -> Path | None:
    """The cluster model in a model's folder, if it has one."""
    return next(filter(Path.is_file, [folder / UQ_ARTIFACTS, folder / "UQ" / UQ_ARTIFACTS]), None)


def select_from_pool(
    job: PoolJob, plan: Plan, options: SelectionOptions, grades_anew: bool
) -> None:
    """Write the structures that the strategies of `plan` pick. An empty plan takes the default.

    With `grades_anew` the model computes the grades. Otherwise the pool has them from `grace_uq
    predict`.
    """
    job.check_files()
    grader = grader_of(job.calculator()) if grades_anew else None
    file = _grade_file(job, grader)
    plan = _checked_plan(plan, options.n_structures, file, grades_anew)
    names = [name for name, _ in plan]
    wanted = AtomFilter(
        features=any(not name.startswith("random") for name in names),
        lowest=0.0 if "fps-all" in names else options.gamma_min,
    )
    pool = StructureFile(job.pool, job.options)
    if grader:
        found = grade_each(pool, lambda k: computed_atoms(grader, pool.records[k], wanted))
    else:
        digest = sha256_of(file.path) if file else None
        found = stored_atoms(pool, wanted, digest, without_grades=set(names) == {"random-all"})
    atoms = GradedAtoms.joined(list(found.values()))
    size = file.shape[1] if isinstance(file, ClusterFile) else atoms.features.shape[1]
    clusters_of = cache(file.clusters_of) if isinstance(file, ClusterFile) else None
    selector = Selector(atoms, list(found), options, clusters_of)
    if wanted.features and not (size == atoms.features.shape[1] and selector.has_own_grades()):
        raise DataError(
            f"the grades of {job.pool} are not those of {file and file.path}. Name the --artifact "
            "that they were computed with."
        )
    fewest = _fewest_atoms(options, names, size)
    picks = selector.pick(plan)
    if fewest:
        from_all = any(name.endswith("-all") for name in names)
        allowed = list(found) if from_all else np.unique(selector.candidates.frames).tolist()
        numbers = {k: pool.records[k].structure.numbers for k in allowed}
        picks = with_enough_atoms(picks, numbers, fewest, any(count is None for _, count in plan))
    if not picks:
        _log.warning("No atom has a grade between --gamma-min and --gamma-max")
    job.save(pool, picks)
    _log.info("Wrote %s, with %d of %d structures", job.output, len(picks), len(pool.records))


def _grade_file(job: PoolJob, grader: Grader | None) -> GradeFile | None:
    """The cluster model or the active set behind the grades, if it is known."""
    if isinstance(grader, ModelGrader):
        return grader.file
    return read_grade_file(job.artifact) if job.artifact else None


def _checked_plan(plan: Plan, count: int | None, file: GradeFile | None, grades_anew: bool) -> Plan:
    """The plan, or the default strategy with `count`. Refuse a strategy that cannot run."""
    has_active_set = isinstance(file, ActiveSet)
    plan = plan or [("maxvol" if has_active_set else "calm-greedy", count)]
    for name, count in plan:
        if count is None and name.startswith(("fps", "random")):
            raise OptionError(f"{name} needs a number of structures. Give -n, or {name}:25.")
        if name == "calm-greedy" and not isinstance(file, ClusterFile):
            raise OptionError("calm-greedy needs a gmm_artifacts.npz. Name it with --artifact.")
        if name == "maxvol" and not (has_active_set and grades_anew):
            raise OptionError("maxvol needs --dataset, an FS --model, and its .asi as --artifact.")
    return plan


def _fewest_atoms(options: SelectionOptions, names: Sequence[str], features: int) -> int:
    """How many atoms of each element the selection should have. 0 means no such rule."""
    by_default = any(name.startswith(("fps", "random")) for name in names)
    if options.element_stratified is False:
        return 0
    if options.min_per_element is not None:
        return options.min_per_element
    if not (options.element_stratified or by_default):
        return 0
    if not features:
        raise OptionError(
            "it is unknown how many atoms of each element to select. Give --artifact with a "
            "gmm_artifacts.npz, --min-per-element, or --no-element-stratified."
        )
    return features + 1


def with_enough_atoms(
    picks: Picks, numbers: Mapping[int, np.ndarray], fewest: int, may_grow: bool = False
) -> Picks:
    """Replace the last picks, so that the selection has `fewest` atoms of each element if it can.

    `numbers` has the atomic numbers of each structure that may be taken. With `may_grow`,
    structures are added and no pick is dropped.
    """
    frames = list(numbers)
    counts = np.array([np.bincount(x, minlength=len(SYMBOLS)) for x in numbers.values()])
    if not picks:
        return picks
    largest = np.sort(counts, axis=0)[::-1][: None if may_grow else len(picks)]
    targets = np.minimum(fewest, largest.sum(axis=0))
    picks, is_free = dict(picks), ~np.isin(frames, list(picks))

    def shortfall(held: np.ndarray) -> np.ndarray:
        return (targets - held).clip(0).sum(axis=-1)

    # Each round adds the structure that best fills the shortfall, in place of the pick `leaving`.
    for leaving in [None] * len(frames) if may_grow else list(picks)[::-1]:
        held = counts[~is_free].sum(axis=0)
        rest = held if leaving is None else held - counts[frames.index(leaving)]
        best = np.argmin(np.where(is_free, shortfall(rest + counts), np.inf))
        if not is_free[best] or shortfall(rest + counts[best]) >= shortfall(held):
            break
        if leaving is not None:
            del picks[leaving]
            is_free[frames.index(leaving)] = True
        picks[frames[best]], is_free[best] = {"strategy": "floors"}, False
    if short := [SYMBOLS[z] for z in np.flatnonzero(counts[~is_free].sum(axis=0) < targets)]:
        _log.warning("The selection has fewer than %d atoms of %s", fewest, ", ".join(short))
    return picks
