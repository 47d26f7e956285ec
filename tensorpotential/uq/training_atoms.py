"""Computes the features of all training atoms, for a cluster model or an active set.

They are computed once and kept on disk, in one file for each element.
"""

import contextlib
import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from tensorpotential.grades.formulas import FEATURES
from tensorpotential.grades.graders import HeadPredictor

_ROWS_AT_ONCE = 8192

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingStructure:
    """A training structure, with the weight that its atoms have in a cluster model."""

    structure: Structure
    place: str  # its file and index, for messages
    weight: float = 1.0


def read_samples(
    path: Path,
    options: ReadOptions,
    weight: float,
    keep: Callable[[Any], object] | None,
    share: float,
    seed: int,
) -> Iterator[TrainingStructure]:
    """Read the structures of a file or of shards. Labels are not needed.

    Of those whose Atoms `keep` accepts, a random `share` is taken.
    """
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
            yield TrainingStructure(item.structure, item.place, weight)


@dataclass(frozen=True)
class ElementFeatures:
    """The features of all training atoms of one element."""

    features: np.ndarray  # [atom, feature]; mapped from disk, since it may exceed the memory
    weights: np.ndarray  # [atom]

    def parts(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Load the features piece by piece. Each piece comes with the slice of its rows."""
        for first in range(0, len(self.features), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            yield rows, np.array(self.features[rows])


def compute_features(
    predictor: HeadPredictor,
    samples: Sequence[TrainingStructure],
    sizes: dict[str, int],
    scratch: Path | None,
) -> dict[str, ElementFeatures]:
    """Compute the features of all atoms, for each element that occurs.

    `sizes` has the number of features of each element of the model. The features lie in nameless
    temporary files in the folder `scratch`, which vanish with the result or with the process.
    """
    if not samples:
        raise DataError("no training structure is left. Check the data, --frac and --filter-fn.")
    files: dict[str, IO[bytes]] = {}
    atoms = sum(len(x.structure.numbers) for x in samples)
    _log.info("Computing the features of %d structures, with %d atoms", len(samples), atoms)
    with contextlib.ExitStack() as stack:
        for sample in tracked(samples, len(samples), "Features"):
            features, numbers = _features(predictor, sample), sample.structure.numbers
            for number in np.unique(numbers):
                if (element := SYMBOLS[number]) not in files:
                    files[element] = stack.enter_context(tempfile.TemporaryFile(dir=scratch))
                own = features[numbers == number, : sizes[element]]
                # Each row is an atom's weight, and then its features.
                files[element].write(np.insert(own, 0, sample.weight, axis=1).tobytes())
        if absent := [element for element in sizes if element not in files]:
            _log.warning("The data have no %s, whose grades will be very large", ", ".join(absent))
        return {e: _mapped(files[e], size) for e, size in sizes.items() if e in files}


def _mapped(file: IO[bytes], size: int) -> ElementFeatures:
    """Map a file of features into memory. The map stays valid when the file is closed."""
    file.flush()
    table = np.memmap(file, np.float64, "r").reshape(-1, 1 + size)
    return ElementFeatures(table[:, 1:], np.array(table[:, 0]))


def _features(predictor: HeadPredictor, sample: TrainingStructure) -> np.ndarray:
    try:
        features = predictor.values(sample.structure, FEATURES)
    except StructureError as error:
        raise DataError(f"{sample.place}: {error}") from None
    if not np.isfinite(features).all():
        raise DataError(f"{sample.place}: its features overflow. Remove this structure.")
    return features
