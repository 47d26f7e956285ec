"""From the section `data` of input.yaml to the sets of a fit."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensorpotential.data.checks.duplicates import warn_about_duplicates
from tensorpotential.data.checks.plausibility import warn_about_labels
from tensorpotential.data.frame import Frame, ReadOptions
from tensorpotential.data.labels.units import parse_unit
from tensorpotential.data.reading import format_of, read_frames
from tensorpotential.data.shards.reading import ShardSet, is_shard_folder, open_shards
from tensorpotential.errors import DataError, InputError, suggest
from tensorpotential.training.input.settings import Data, Input
from tensorpotential.training.sets.dataset import Dataset

Sets = dict[str, Dataset]  # "train", and perhaps "validation" and "test"

_RARE = 20  # structures

_log = logging.getLogger(__name__)


def judge_of(sets: Mapping[str, object]) -> str | None:
    """The set whose loss picks the best checkpoint."""
    return next((name for name in ("validation", "test") if name in sets), None)


def data_paths(data: Data) -> tuple[list[Path], list[Path]]:
    both = (data.path, data.test_path) if data.distributed else (data.filename, data.test_filename)
    train, test = ([Path(name).expanduser() for name in names or ()] for names in both)
    return train, test


def read_dataset(paths: Sequence[Path], data: Data) -> Dataset:
    """The structures of these files and shards. It warns about labels that look wrong."""
    options = data.read_options
    parts: list[Sequence[Frame]] = []
    for path in paths:
        if data.distributed or is_shard_folder(path):
            _check_options_for_shards(path, options)
            parts.append(open_shards(path))
        else:
            parts.append(read_frames(path, options))
        if not len(parts[-1]):
            raise DataError(f"{path} holds no structures.")
        warn_about_labels(parts[-1])
    return Dataset.of(parts, data.config_type_weights)


def _check_options_for_shards(path: Path, options: ReadOptions) -> None:
    given = [f"{kind}_key" for kind in options.keys]
    for kind, text in options.units.items():
        if (unit := parse_unit(text, kind)) and (unit.factor != 1 or unit.is_per_atom):
            given.append(f"{kind}_units")
    if given:
        raise InputError(
            f"{path} holds shards, whose labels are already chosen and in eV and Å. Remove "
            f"{' and '.join(given)} from data; grace_preprocess takes such options."
        )


def _report_keys_without_a_file(data: Data, paths: Sequence[Path]) -> None:
    for key, formats, file in (
        ("dump_elements", ("dump", "ase"), "a file of LAMMPS"),
        ("mtp_stress_sign", ("mtp",), "an MTP .cfg file"),
        ("type_map", ("mtp", "deepmd"), "an MTP .cfg file or a DeePMD folder"),
    ):
        files = (path for path in paths if not (data.distributed or is_shard_folder(path)))
        if getattr(data, key) and not any(format_of(path) in formats for path in files):
            _log.warning("data.%s has no effect without %s", key, file)


def _check_config_types(data: Data, datasets: Sequence[Dataset]) -> None:
    known = sorted({name for dataset in datasets for name in dataset.census.config_types})
    for name in sorted(data.config_type_weights.keys() - known):
        raise InputError(
            f"data.config_type_weights: no structure has the config_type {name!r}. "
            + suggest(name, known)
        )


def load_sets(settings: Input, train: Dataset | None = None) -> Sets:
    """`train` is the training files, if they have been read already."""
    data, seed = settings.data, settings.seed
    train_paths, test_paths = data_paths(data)
    if train is None:
        train = read_dataset(train_paths, data)
    test = read_dataset(test_paths, data) if test_paths else None
    _report_keys_without_a_file(data, train_paths + test_paths)
    _check_config_types(data, [train] if test is None else [train, test])
    unit = _frames_in_batch(train) if data.distributed else 1
    if data.test_shards:
        sizes = [n for part in train.parts if isinstance(part, ShardSet) for n in part.shard_sizes]
        held = np.arange(len(train))[len(train) - sum(sizes[-data.test_shards :]) :]
        train, test = _split(train, held, "test_shards")

    def count_of(dataset: Dataset, size: float) -> int:
        return max(round(size * len(dataset)), 1) if size < 1 else round(size * unit)

    def drawn(dataset: Dataset, size: float) -> np.ndarray:
        """As DataFrame.sample does."""
        return np.random.RandomState(seed).permutation(len(dataset))[: count_of(dataset, size)]

    if data.train_size:
        train = train.select(drawn(train, data.train_size))
    if test is None and data.test_size:
        train, test = _split(train, drawn(train, data.test_size), "test_size")
    elif test is not None and data.test_size not in (None, 0, 1):
        test = test.select(drawn(test, data.test_size or 1))
    sets = {"train": train}
    if data.validation_size:
        held = _dispensable(train, seed)[: count_of(train, data.validation_size)]
        name = "test" if test is None else "validation"
        sets["train"], sets[name] = _split(train, held, "validation_size")
    if test is not None:
        sets["test"] = test
    warn_about_duplicates(sets)
    return _with_reference_energy(sets, data)


def _dispensable(dataset: Dataset, seed: int) -> np.ndarray:
    """In random order, but those of a rare config_type last: the fit can least spare them."""
    order, kinds = np.random.RandomState(seed).permutation(len(dataset)), dataset.census["kind"]
    is_rare = np.bincount(kinds)[kinds] < _RARE
    return order if is_rare.mean() > 0.5 else order[np.argsort(is_rare[order], kind="stable")]


def _frames_in_batch(dataset: Dataset) -> float:
    (part, *_) = dataset.parts
    assert isinstance(part, ShardSet)
    return len(part) / max(part.stats["total_num_of_batches"], 1)


def _split(dataset: Dataset, held: np.ndarray, key: str) -> tuple[Dataset, Dataset]:
    if len(held) >= len(dataset):
        raise InputError(f"data.{key} leaves none of the {len(dataset)} structures to train on.")
    return dataset.select(np.setdiff1d(np.arange(len(dataset)), held)), dataset.select(held)


def _with_reference_energy(sets: Sets, data: Data) -> Sets:
    reference = data.reference_energy
    if reference is None and any(_has(d, "corrected_energy").any() for d in sets.values()):
        _log.info("Fitting the column energy_corrected, as data.reference_energy is not given")
        for dataset in sets.values():
            cure = "Set data.reference_energy, to fit the energies instead."
            _require(
                dataset,
                "corrected_energy",
                "an energy, but no energy_corrected as others have",
                cure,
            )
        return {k: replace(d, energies=d.census["corrected_energy"]) for k, d in sets.items()}
    for dataset in sets.values():
        cure = "Remove data.reference_energy, to fit energy_corrected as it is."
        _require(dataset, "energy", "energy_corrected, but no energy", cure)
    if not reference:
        return sets

    per_atom = sets["train"].energy_per_element() if reference == "auto" else reference
    _log.info("Subtracting these energies per atom, which the model will lack: %s", per_atom)
    if missing := sorted({e for d in sets.values() for e in d.census.elements} - set(per_atom)):
        _log.warning("There is no reference energy for %s, so it is 0", ", ".join(missing))

    def corrected(dataset: Dataset) -> Dataset:
        values = [per_atom.get(e, 0) + per_atom.get("shift", 0) for e in dataset.census.elements]
        return replace(dataset, energies=dataset.energies - dataset.census.counts @ values)

    return {name: corrected(dataset) for name, dataset in sets.items()}


def _has(dataset: Dataset, column: str) -> np.ndarray:
    return ~np.isnan(dataset.census[column])


def _require(dataset: Dataset, column: str, problem: str, cure: str) -> None:
    has_any = _has(dataset, "energy") | _has(dataset, "corrected_energy")
    for position in np.flatnonzero(has_any & ~_has(dataset, column)):
        raise DataError(f"{dataset.as_read(position).place} has {problem}. {cure}")
