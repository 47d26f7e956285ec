"""Loads foundation models by name. docs/foundation-models.md describes them and their cache."""

import logging
import os
import re
from typing import Any

from tensorpotential.calculator.asecalculator import TPCalculator
from tensorpotential.errors import MissingFileError, ModelError
from tensorpotential.foundation import fetching, published, registry
from tensorpotential.foundation.cache import CHECKPOINTS, cache_folder
from tensorpotential.model.formats.tensor_bundle import DamagedCheckpoint
from tensorpotential.model.locate import AnyPath, locate_named

FOUNDATION_CACHE_DIR = str(cache_folder())
FOUNDATION_CHECKPOINTS_CACHE_DIR = str(cache_folder() / CHECKPOINTS)
MODELS_METADATA = registry.all_metadata()
MODELS_NAME_LIST = list(MODELS_METADATA)
MODELS_ALIASES_DICT = published.ALIASES

_log = logging.getLogger(__name__)


class GRACEModels:
    """The models' names as attributes: `GRACEModels.GRACE_2L_OAM == "GRACE-2L-OAM"`."""


for _label, _name in {**MODELS_ALIASES_DICT, **{name: name for name in MODELS_NAME_LIST}}.items():
    setattr(GRACEModels, re.sub(r"\W", "_", _label), _name)


def grace_fm(
    model: AnyPath,
    pad_neighbors_fraction: float | None = 0.05,
    pad_atoms_number: int | None = 10,
    max_number_reduction_recompilation: int | None = 2,
    min_dist: float | None = None,
    enable_uq: bool = False,
    **kwargs: Any,
) -> TPCalculator:
    """Make the ASE calculator of a foundation model, which is downloaded on first use.

    `model` is a name such as "GRACE-2L-OAM", or a path. `enable_uq` puts the extrapolation grade
    into `results`. `min_dist` and any further keywords go to `TPCalculator`. The three arguments on
    padding and recompilation have no effect.
    """
    options = {"min_dist": min_dist, "enable_uq_if_available": enable_uq, **kwargs}
    # A model's name wins over a path, since a folder of results may have the same name.
    if not registry.find(str(model)) and os.path.exists(str(model)):
        return TPCalculator(model, **options)
    entry, own_weights = registry.lookup(model), options.pop("checkpoint", None)
    location = locate_named(entry, own_weights)
    folder = location.path.parent if location.kind == "checkpoint" else location.path
    print(f"Using {entry.name} from {folder}\nModel license: {entry.terms}")
    if location.kind != "checkpoint":
        return TPCalculator(folder, **options)
    try:
        return TPCalculator(folder, checkpoint=location.prefix, **options)
    except ModelError as error:
        if own_weights or not entry.url or isinstance(error, (DamagedCheckpoint, MissingFileError)):
            raise
        # The model may use an instruction that this package lacks. Its SavedModel runs without it.
        _log.warning("Falling back on the SavedModel of %s, which is slower: %s", entry.name, error)
        return TPCalculator(fetching.provide(entry, entry.saved_model), **options)


def get_or_download_model(model: str) -> str:
    """Return the folder of a foundation model's SavedModel, downloading it if needed."""
    return str(fetching.provide_saved_model(registry.lookup(model)))


def get_or_download_checkpoint(model: str) -> str:
    """Return the folder with a foundation model's model.yaml and checkpoint.

    They are downloaded if needed.
    """
    entry = registry.lookup(model)
    return str(fetching.provide(entry, entry.checkpoint))


def get_or_download_kokkos(model: str) -> str:
    """Return the file that upstream GRACE's Kokkos pair styles read.

    It is downloaded if needed.
    """
    return str(fetching.provide_kokkos(registry.lookup(model)))


download_fm = get_or_download_model
