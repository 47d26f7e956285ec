"""Reads the data of a fit, and divides them into the training, validation and test sets.

It follows the section `data` of input.yaml, and also subtracts the reference energies.
"""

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
from tensorpotential.training.input.settings import Data, FileSettings, Input, TypeWeights
from tensorpotential.training.sets.dataset import Dataset, with_weights_times

Sets = dict[str, Dataset]  # "train", and perhaps "validation" and "test"

_RARE_BELOW = 20  # a config_type with fewer structures is rare

_log = logging.getLogger(__name__)


def held_out_name(sets: Mapping[str, object]) -> str | None:
    """The name of the held-out set whose loss decides which checkpoint is the best, if any."""
    return next((name for name in ("validation", "test") if name in sets), None)


def elements_in(sets: Sets) -> list[str]:
    """The elements that occur in any of the sets, in alphabetical order."""
    return sorted({symbol for dataset in sets.values() for symbol in dataset.summary.elements})


def data_paths(data: Data) -> tuple[list[Path], list[Path]]:
    """The paths of the training data, and those of the test data."""
    both = (data.path, data.test_path) if data.distributed else (data.filename, data.test_filename)
    train, test = ([Path(name).expanduser() for name in names or ()] for names in both)
    return train, test


def read_dataset(paths: Sequence[Path], data: Data) -> Dataset:
    """Read these files or folders of shards, and warn about labels that look wrong."""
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
    dataset = Dataset.of(parts, data.config_type_weights)
    given = {Path(name).expanduser(): x for name, x in data.files.items()}
    settings = [given.get(path, FileSettings()) for path in paths]
    return _with_file_settings(dataset, settings) if given.keys() & set(paths) else dataset


def _with_file_settings(dataset: Dataset, settings: Sequence[FileSettings]) -> Dataset:
    """Apply the weight and the zero of energy of each file."""
    summary, files = dataset.summary, dataset.file_numbers
    zeros = [
        [z.get(x, 0) if isinstance(z, dict) else z for x in summary.elements]
        for z in (file.energy_zero for file in settings)
    ]
    table = summary.table.copy()
    for column in ("energy", "corrected_energy"):
        table[column] -= (summary.counts * np.array(zeros)[files]).sum(axis=1)
    dataset = replace(dataset, summary=replace(summary, table=table), energies=table["energy"])

    def weighted(frame: Frame, x: float) -> Frame:
        return (
            frame
            if x == 1
            else with_weights_times(frame, TypeWeights(energy=x, forces=x, stress=x))
        )

    return dataset.with_values(np.array([file.weight for file in settings])[files], weighted)


def _check_options_for_shards(path: Path, options: ReadOptions) -> None:
    """Refuse keys and units that would have had to act when the shards were made."""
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
    """Warn about keys for a file format that none of the data have."""
    for key, formats, file in (
        ("dump_elements", ("dump", "ase"), "a file of LAMMPS"),
        ("mtp_stress_sign", ("mtp",), "an MTP .cfg file"),
        ("type_map", ("mtp", "deepmd"), "an MTP .cfg file or a DeePMD folder"),
    ):
        files = (path for path in paths if not (data.distributed or is_shard_folder(path)))
        if getattr(data, key) and not any(format_of(path) in formats for path in files):
            _log.warning("data.%s has no effect without %s", key, file)


def _check_config_types(data: Data, datasets: Sequence[Dataset]) -> None:
    known = sorted({name for dataset in datasets for name in dataset.summary.config_types})
    for name in sorted(data.config_type_weights.keys() - known):
        raise InputError(
            f"data.config_type_weights: no structure has the config_type {name!r}. "
            + suggest(name, known)
        )


def load_sets(settings: Input, train: Dataset | None = None) -> Sets:
    """The sets that input.yaml describes. Pass the training data as `train` if they are read."""
    data = settings.data
    seed = settings.seed if data.split_seed is None else data.split_seed
    train_paths, test_paths = data_paths(data)
    if train is None:
        train = read_dataset(train_paths, data)
    test = read_dataset(test_paths, data) if test_paths else None
    _report_keys_without_a_file(data, train_paths + test_paths)
    _check_config_types(data, [train] if test is None else [train, test])
    # With shards, a size of 1 or more counts batches, as in upstream GRACE.
    unit = _frames_in_batch(train) if data.distributed else 1
    if data.test_shards:
        sizes = [n for part in train.parts if isinstance(part, ShardSet) for n in part.shard_sizes]
        held_out = np.arange(len(train))[len(train) - sum(sizes[-data.test_shards :]) :]
        train, test = _split(train, held_out, "test_shards")

    def count_of(dataset: Dataset, size: float) -> int:
        return max(round(size * len(dataset)), 1) if size < 1 else round(size * unit)

    def drawn(dataset: Dataset, size: float) -> np.ndarray:
        """The positions of a random subset, drawn as by DataFrame.sample in upstream GRACE."""
        return np.random.RandomState(seed).permutation(len(dataset))[: count_of(dataset, size)]

    if data.train_size:
        train = train.select(drawn(train, data.train_size))
    if test is None and data.test_size:
        train, test = _split(train, drawn(train, data.test_size), "test_size")
    elif test is not None and data.test_size not in (None, 0, 1):
        test = test.select(drawn(test, data.test_size or 1))
    sets = {"train": train}
    if data.validation_size:
        held_out = _validation_order(train, seed)[: count_of(train, data.validation_size)]
        name = "test" if test is None else "validation"
        sets["train"], sets[name] = _split(train, held_out, "validation_size")
    if test is not None:
        sets["test"] = test
    warn_about_duplicates(sets)
    return _with_reference_energy(sets, data)


def _validation_order(dataset: Dataset, seed: int) -> np.ndarray:
    """The positions in the order in which they are taken for validation.

    The order is random, but structures of a rare config_type come last: the fit needs them most.
    """
    order, kinds = np.random.RandomState(seed).permutation(len(dataset)), dataset.summary["kind"]
    is_rare = np.bincount(kinds)[kinds] < _RARE_BELOW
    return order if is_rare.mean() > 0.5 else order[np.argsort(is_rare[order], kind="stable")]


def _frames_in_batch(dataset: Dataset) -> float:
    """The mean number of frames in one batch of grace_preprocess."""
    (part, *_) = dataset.parts
    assert isinstance(part, ShardSet)
    return len(part) / max(part.stats["total_num_of_batches"], 1)


def _split(dataset: Dataset, held_out: np.ndarray, key: str) -> tuple[Dataset, Dataset]:
    """The remaining frames, and the held-out ones. `key` is the setting to name in an error."""
    if len(held_out) >= len(dataset):
        raise InputError(f"data.{key} leaves none of the {len(dataset)} structures to train on.")
    return dataset.select(np.setdiff1d(np.arange(len(dataset)), held_out)), dataset.select(held_out)


def _with_reference_energy(sets: Sets, data: Data) -> Sets:
    """The sets with the energies to be fitted, as `data.reference_energy` says.

    Reference energies are subtracted from the labels before the fit. Predictions do not include
    them.
    """
    reference = data.reference_energy
    if reference is None and any(d.summary.has("corrected_energy").any() for d in sets.values()):
        _log.info("Fitting the column energy_corrected, as data.reference_energy is not given")
        problem = (
            "has an energy, but no energy_corrected as others have. Set data.reference_energy, to "
            "fit the energies instead."
        )
        _require_column(sets, "corrected_energy", problem)
        return {k: replace(d, energies=d.summary["corrected_energy"]) for k, d in sets.items()}
    problem = (
        "has energy_corrected, but no energy. Remove data.reference_energy, to fit "
        "energy_corrected as it is."
    )
    _require_column(sets, "energy", problem)
    if not reference:
        return sets

    per_atom = sets["train"].energy_per_element() if reference == "auto" else reference
    _log.info("Subtracting these energies per atom, which predictions will lack: %s", per_atom)
    if missing := [e for e in elements_in(sets) if e not in per_atom]:
        _log.warning("There is no reference energy for %s, so it is 0", ", ".join(missing))

    def corrected(dataset: Dataset) -> Dataset:
        values = [per_atom.get(e, 0) + per_atom.get("shift", 0) for e in dataset.summary.elements]
        return replace(dataset, energies=dataset.energies - dataset.summary.counts @ values)

    return {name: corrected(dataset) for name, dataset in sets.items()}


def _require_column(sets: Sets, column: str, problem: str) -> None:
    """Refuse a frame that has one of the two kinds of energy, but not the kind in `column`."""
    for dataset in sets.values():
        has = dataset.summary.has
        for position in np.flatnonzero((has("energy") | has("corrected_energy")) & ~has(column)):
            raise DataError(f"{dataset.as_read(position).place} {problem}")
