"""The features of all training atoms, computed once and kept on disk, element by element."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.progress import tracked
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.dataframe import bare_atoms
from tensorpotential.data.labels.framing import check_options
from tensorpotential.data.reading import read_records
from tensorpotential.data.shards.reading import is_shard_folder, open_shards
from tensorpotential.errors import DataError, StructureError
from tensorpotential.execution.structure import Structure
from tensorpotential.grades.graders import HeadPredictor
from tensorpotential.grades.instructions import FEATURES

_ROWS_AT_ONCE = 8192

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sample:
    structure: Structure
    place: str  # for messages
    weight: float = 1.0


def read_samples(
    path: Path,
    options: ReadOptions,
    weight: float,
    keep: Callable[[Any], object] | None,
    share: float,
    seed: int,
) -> Iterator[Sample]:
    """A random `share` of the structures of a file or of shards whose Atoms `keep` accepts."""
    check_options(options)
    source: Iterable[Any]
    if is_shard_folder(path):
        shards = open_shards(path)
        source = tracked(shards, len(shards), f"Reading {path}")
    else:
        source = read_records(path, options)
    rng = np.random.default_rng(seed)
    for item in source:
        if keep:
            atoms = bare_atoms(item.structure)
            atoms.info.update(getattr(item, "values", None) or getattr(item, "info", {}))
            if not keep(atoms):
                continue
        if rng.random() < share:
            yield Sample(item.structure, item.place, weight)


@dataclass(frozen=True)
class TrainingAtoms:
    """Those of one element."""

    features: np.ndarray  # [atom, feature]; it may be larger than the memory
    weights: np.ndarray

    def parts(self) -> Iterator[tuple[slice, np.ndarray]]:
        for first in range(0, len(self.features), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            yield rows, np.array(self.features[rows])


def collect(
    predictor: HeadPredictor, samples: Sequence[Sample], sizes: Mapping[str, int], folder: Path
) -> dict[str, TrainingAtoms]:
    """`sizes` has the number of features of each element. The result reads from `folder`."""
    if not samples:
        raise DataError("no training structure is left. Check the data, and what filters them.")
    files: dict[str, IO[bytes]] = {}
    atoms = sum(len(x.structure.numbers) for x in samples)
    _log.info("Computing the features of %d structures, with %d atoms", len(samples), atoms)
    with contextlib.ExitStack() as stack:
        for sample in tracked(samples, len(samples), "Features"):
            features, numbers = _features(predictor, sample), sample.structure.numbers
            for number in np.unique(numbers):
                if (element := SYMBOLS[number]) not in files:
                    files[element] = stack.enter_context((folder / element).open("wb"))
                own = features[numbers == number, : sizes[element]]
                files[element].write(np.insert(own, 0, sample.weight, axis=1).tobytes())
    tables = {
        element: np.memmap(folder / element, np.float64, "r").reshape(-1, 1 + size)
        for element, size in sizes.items()
        if element in files
    }
    return {element: TrainingAtoms(x[:, 1:], np.array(x[:, 0])) for element, x in tables.items()}


def _features(predictor: HeadPredictor, sample: Sample) -> np.ndarray:
    try:
        features = predictor.values(sample.structure, FEATURES)
    except StructureError as error:
        raise DataError(f"{sample.place}: {error}") from None
    if not np.isfinite(features).all():
        raise DataError(f"{sample.place}: its features overflow. Remove this structure.")
    return features
