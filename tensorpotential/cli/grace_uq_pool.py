"""The subcommands of grace_uq that work on a pool of structures."""

import hashlib
import logging
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential.atomic_write import scratch_beside
from tensorpotential.backends.graders import ModelGrader
from tensorpotential.calculator import TPCalculator
from tensorpotential.calculator.grading import NoGradesError
from tensorpotential.data.files import check_output
from tensorpotential.data.prediction_files import output_format
from tensorpotential.errors import DataError, OptionError, StructureError, suggest
from tensorpotential.formats.active_set import ActiveSet
from tensorpotential.formats.cluster_file import ClusterFile
from tensorpotential.formats.grade_files import GradeFile, read_grade_file
from tensorpotential.formats.locate import locate
from tensorpotential.foundation.cache import UQ_ARTIFACTS
from tensorpotential.progress import TimeLeft, progress
from tensorpotential.uq.pool import Pool
from tensorpotential.uq.pool_atoms import Needs, computed_atoms, stored_atoms
from tensorpotential.uq.selection import STRATEGIES, PoolAtoms, Selector, with_floors

Parts = list[tuple[str, int | None]]

_log = logging.getLogger(__name__)


def _check_output(arguments: Namespace, pool: Path) -> None:
    """Before the work, and not after it."""
    inputs = [pool, *filter(None, [arguments.artifact])]
    if arguments.model:
        inputs += locate(arguments.model, arguments.checkpoint).files
    check_output(arguments.output, inputs, "--output")
    output_format(arguments.output)
    with scratch_beside(arguments.output):
        pass


def _calculator(arguments: Namespace) -> TPCalculator:
    options = {"checkpoint": arguments.checkpoint, "threads": arguments.threads_per_worker}
    calc = TPCalculator(arguments.model, enable_uq_if_available=False, **options)
    has_instructions = hasattr(calc.models[0], "instructions")
    if arguments.artifact and has_instructions:
        calc.load_uq_artifacts(arguments.artifact, compute_dsigma_dr=False)
    elif calc.available_uq_modes:
        calc.enable_uq()
    elif has_instructions:
        raise NoGradesError(
            f"{arguments.model} has no data for grades. Name a gmm_artifacts.npz or an .asi file "
            "with --artifact; `grace_uq build` and `grace_uq activeset` make them."
        )
    else:
        raise NoGradesError(f"{arguments.model} has no grades. Pass the model that it comes from.")
    return calc


def _each(pool: Pool, act: Any, stop: bool) -> Iterator[tuple[int, Any]]:
    """act(index, atoms) for the structures for which it succeeds."""

    def report(problem: DataError) -> None:
        if stop:
            raise problem
        _log.warning("%s", problem)

    for problem in pool.problems.values():
        report(problem)
    structures, time_left, failed = pool.atoms(), TimeLeft(), len(pool.problems)
    with progress("Grading") as show:
        for done, (index, atoms) in enumerate(structures.items(), 1):
            try:
                yield index, act(index, atoms)
            except StructureError as error:
                report(DataError(f"{pool.records[index].place}: {error}"))
                failed += 1
            show(done / len(structures), time_left(done / len(structures)), "")
    if failed == len(pool.records):
        raise DataError("no structure could be graded, for the reasons above.")
    if failed:
        _log.warning("%d of %d structures could not be graded", failed, len(pool.records))


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def predict(arguments: Namespace) -> None:
    _check_output(arguments, arguments.dataset)
    calc, lowest = _calculator(arguments), arguments.features_gamma_min
    if arguments.save_features or lowest is not None:
        if not (calc._grader and calc._grader.has_clusters):
            raise OptionError("an active set has no features to save. Use `select --dataset`.")
        if output_format(arguments.output) != "pickle":
            _log.warning("%s cannot hold the features. A .pkl.gz can.", arguments.output)
    pool = Pool(arguments.dataset, arguments.dump_elements)
    digest = _sha256(arguments.artifact) if arguments.artifact else ""

    def row(index: int, atoms: Any) -> dict[str, Any]:
        atoms.calc = calc
        forces, found = atoms.get_forces(), calc.results
        values = {"energy_predicted": found["energy"], "forces_predicted": forces}
        values |= {"stress_predicted": found.get("stress"), "gamma": found["gamma"]}
        if "atomic_sigma" in found:
            values["sigma"] = found["atomic_sigma"]
        if arguments.save_features:
            values["features"] = found["features"]
        if lowest is not None:
            rows = np.flatnonzero(found["gamma"] >= lowest)
            values["cand_atom_index"] = rows.astype(np.int32)
            values["cand_features"] = found["features"][rows].astype(np.float32)
            values["cand_gamma"] = found["gamma"][rows].astype(np.float32)
            values |= {"cand_feature_gamma_min": lowest, "cand_artifact_sha256": digest}
        return values

    rows = dict(_each(pool, row, arguments.raise_errors))
    everything = {index: rows.get(index, {}) for index in range(len(pool.records))}
    pool.save(everything, arguments.output, not arguments.no_ase_atoms)
    largest = np.array([values["gamma"].max() for values in rows.values()])
    message = "Wrote %s. The largest grade of a structure is %.3g in the median, and at most %.3g"
    _log.info(message, arguments.output, np.median(largest), largest.max())


def select(arguments: Namespace) -> None:
    path = _pool_path(arguments)
    _check_output(arguments, path)
    calc = _calculator(arguments) if arguments.dataset and arguments.model else None
    file = _grade_file(arguments, calc)
    parts = _parts(arguments, file)
    names = [name for name, _ in parts]
    needs = Needs(
        features=any(not name.startswith("random") for name in names),
        lowest=0.0 if "fps-all" in names else arguments.gamma_min,
    )
    pool = Pool(path, arguments.dump_elements)
    if calc:
        found = dict(_each(pool, lambda k, atoms: computed_atoms(calc, k, atoms, needs), False))
    else:
        digest = _sha256(file.path) if file else None
        found = stored_atoms(pool, needs, digest, names == ["random-all"] * len(names))
    atoms = PoolAtoms.joined(list(found.values()))
    size = file.shape[1] if isinstance(file, ClusterFile) else atoms.features.shape[1]

    selector = Selector(
        *(atoms, list(found), np.random.default_rng(arguments.seed)),
        *(arguments.gamma_min, arguments.gamma_max, arguments.update_target),
        arguments.fps_max_pool,
        cache(file.clusters_of) if isinstance(file, ClusterFile) else None,
    )
    if needs.features and not (size == atoms.features.shape[1] and selector.has_own_grades()):
        raise DataError(
            f"the grades of {path} are not those of {file and file.path}. Name the --artifact "
            "that they were computed with."
        )
    floor = _floor(arguments, names, size)
    picks = selector.pick(parts)
    if floor:
        from_all = any(name.endswith("-all") for name in names)
        allowed = list(found) if from_all else np.unique(selector.candidates.frames).tolist()
        numbers = {k: pool.records[k].structure.numbers for k in allowed}
        picks = with_floors(picks, numbers, floor, any(count is None for _, count in parts))
    if not picks:
        _log.warning("No structure has an atom whose grade is in the window")
    pool.save(picks, arguments.output)
    _log.info("Wrote %s, with %d of %d structures", arguments.output, len(picks), len(pool.records))


def _pool_path(arguments: Namespace) -> Path:
    """Also fills in what --model-dir holds."""
    if arguments.hal_dirs:
        raise OptionError(
            "this package has no --hal-dirs. Pass the frames themselves, as in "
            f"--dataset {Path(arguments.hal_dirs[0], 'hal_collected.extxyz')}, with --model."
        )
    if bool(arguments.predicted) == bool(arguments.dataset):
        raise OptionError("give either --predicted, or --dataset with --model.")
    if arguments.gamma_max is not None and arguments.gamma_max < arguments.gamma_min:
        raise OptionError("--gamma-max is below --gamma-min, so no atom could be a candidate.")
    if folder := arguments.model_dir:
        files = filter(Path.is_file, [folder / UQ_ARTIFACTS, folder / "UQ" / UQ_ARTIFACTS])
        arguments.artifact = arguments.artifact or next(files, None)
        arguments.model = arguments.model or (str(folder) if arguments.dataset else None)
    return arguments.predicted or arguments.dataset


def _grade_file(arguments: Namespace, calc: TPCalculator | None) -> GradeFile | None:
    if calc and isinstance(calc._grader, ModelGrader):
        return calc._grader.file
    return read_grade_file(arguments.artifact) if arguments.artifact else None


def _parts(arguments: Namespace, file: GradeFile | None) -> Parts:
    has_active_set = isinstance(file, ActiveSet)
    words = arguments.strategy or ["maxvol" if has_active_set else "calm-greedy"]
    if arguments.n_structures and (len(words) > 1 or ":" in words[0]):
        raise OptionError("-n goes with a single strategy. Give each its own, as in fps-extrap:25.")
    parts: Parts = []
    for word in words:
        name, colon, text = word.partition(":")
        if name not in STRATEGIES:
            raise OptionError(f"there is no strategy {name!r}. {suggest(name, STRATEGIES)}")
        if colon and not (text.isdecimal() and int(text)):
            raise OptionError(f"--strategy {word}: a positive number must follow the colon.")
        count = int(text) if colon else arguments.n_structures
        if count is None and name.startswith(("fps", "random")):
            raise OptionError(f"{name} needs a number of structures. Give -n, or {name}:25.")
        if name == "calm-greedy" and not isinstance(file, ClusterFile):
            raise OptionError("calm-greedy needs a gmm_artifacts.npz. Name it with --artifact.")
        if name == "maxvol" and not (has_active_set and arguments.dataset and arguments.model):
            raise OptionError("maxvol needs --dataset, an FS --model, and its .asi as --artifact.")
        parts.append((name, count))
    return parts


def _floor(arguments: Namespace, names: Sequence[str], features: int) -> int:
    """How many atoms of each element the selection should have."""
    by_default = any(name.startswith(("fps", "random")) for name in names)
    if arguments.element_stratified is False:
        return 0
    if arguments.min_per_element is not None:
        return int(arguments.min_per_element)
    if not (arguments.element_stratified or by_default):
        return 0
    if not features:
        raise OptionError(
            "the fewest atoms of each element are unknown. Give --artifact with a "
            "gmm_artifacts.npz, --min-per-element, or --no-element-stratified."
        )
    return features + 1
