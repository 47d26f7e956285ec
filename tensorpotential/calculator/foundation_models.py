"""Foundation models by name. docs/foundation-models.md describes them and their cache."""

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
    """The names as attributes: `GRACEModels.GRACE_2L_OAM == "GRACE-2L-OAM"`."""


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
    """The calculator of a model, which is downloaded on first use. It takes further keywords.

    The three arguments on padding and recompilation have no effect.
    """
    options = {"min_dist": min_dist, "enable_uq_if_available": enable_uq, **kwargs}
    # The name comes first, since a folder of results may bear it too.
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
        # It may use an instruction that we lack. Its SavedModel needs none.
        _log.warning("Falling back on the SavedModel of %s, which is slower: %s", entry.name, error)
        return TPCalculator(fetching.provide(entry, entry.saved_model), **options)


def get_or_download_model(model: str) -> str:
    """The folder of the SavedModel."""
    return str(fetching.provide_saved_model(registry.lookup(model)))


def get_or_download_checkpoint(model: str) -> str:
    """The folder with model.yaml and the checkpoint."""
    entry = registry.lookup(model)
    return str(fetching.provide(entry, entry.checkpoint))


def get_or_download_kokkos(model: str) -> str:
    """The file that the reference's Kokkos pair styles read."""
    return str(fetching.provide_kokkos(registry.lookup(model)))


download_fm = get_or_download_model
