"""The parts of a SavedModel folder that are read and written without TensorFlow.

These are its metadata, its model.yaml, and a hash that ties the model.yaml to the graph.
"""

import contextlib
import hashlib
import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from tensorpotential._support import limits
from tensorpotential._support.chemistry import symbol_problem
from tensorpotential._support.yaml_text import Dumper, parse_yaml
from tensorpotential.errors import MissingFileError, ModelError, errors_at
from tensorpotential.foundation.cache import UQ_ARTIFACTS
from tensorpotential.instructions.model_yaml import encode_model_yaml
from tensorpotential.model.formats.checkpoint import stored_elements_and_cutoffs
from tensorpotential.model.model import Model

GRAPH = "saved_model.pb"
VARIABLES = "variables/variables"
METADATA = "metadata.yaml"
SEAL = "tensorpotential.json"  # holds a hash which shows that model.yaml belongs to the graph
FORMAT_VERSION = 1
# What an export writes, and therefore replaces in an existing folder. The user's other files stay.
_TENSORFLOW_ENTRIES = {GRAPH, "variables", "assets", "fingerprint.pb"}
OWN_ENTRIES = _TENSORFLOW_ENTRIES | {METADATA, "metadata.json", "model.yaml", SEAL, UQ_ARTIFACTS}


@dataclass(frozen=True, eq=False)
class OpaqueSavedModel:
    """A SavedModel whose instructions are unknown, so that only TensorFlow can run it."""

    path: Path
    elements: tuple[str, ...]
    cutoffs: np.ndarray
    has_pair_cutoffs: bool
    why_opaque: str = "no model.yaml lies in or beside it"

    @property
    def advice(self) -> str:
        """Why the instructions are unknown, and how the user can supply them."""
        return (
            f"{self.why_opaque}. Put its own model.yaml into the folder, and it runs natively: a "
            "fit leaves that in seed/1. For a foundation model, run `grace_models download NAME`."
        )


def is_saved_model(path: Path) -> bool:
    """Whether this is the folder of a SavedModel."""
    return (path / GRAPH).is_file()


def _metadata(folder: Path) -> dict[Any, Any] | None:
    """The content of metadata.yaml, or None for the oldest exports, which lack that file."""
    if not (path := folder / METADATA).is_file():
        return None
    with errors_at(path):
        metadata = parse_yaml(path)
    return metadata if isinstance(metadata, dict) else {}


def read_metadata(folder: Path) -> OpaqueSavedModel:
    """Read the elements and cutoffs of a SavedModel, from its metadata or else its variables."""
    if not Path(f"{folder / VARIABLES}.index").is_file():
        raise MissingFileError(f"{folder / VARIABLES}.index is missing. Copy the whole folder.")
    if (folder / GRAPH).stat().st_size > limits.MAX_GRAPH_BYTES:
        raise ModelError(f"{folder / GRAPH} is larger than a graph can be. Copy the folder again.")
    given: Any
    if (metadata := _metadata(folder)) is None:
        symbols, given = stored_elements_and_cutoffs(folder / VARIABLES) or (None, None)
    else:
        symbols, given = metadata.get("chemical_symbols"), metadata.get("cutoff_matrix")
        given = metadata.get("cutoff") if given is None else given
    try:
        return OpaqueSavedModel(folder, *_checked(symbols, given), np.ndim(given) == 2)
    except ModelError as error:
        raise ModelError(f"{folder / METADATA}: {error}. Or copy the folder again.") from None


def _checked(symbols: Any, given: Any) -> tuple[tuple[str, ...], np.ndarray]:
    if not isinstance(symbols, list) or not symbols or given is None:
        raise ModelError("it does not give chemical_symbols and cutoff. Add them")
    for problem in filter(None, map(symbol_problem, symbols)):
        raise ModelError(f"chemical_symbols: {problem}")
    if len(set(symbols)) < len(symbols):
        raise ModelError("chemical_symbols lists an element twice. Correct it")
    shape = (len(symbols),) * 2
    with contextlib.suppress(ValueError, TypeError):
        cutoffs = np.array(given, float)
        is_length = not isinstance(given, bool) and ((cutoffs > 0) & (cutoffs < np.inf)).all()
        if is_length and (cutoffs.shape == shape or cutoffs.size == 1):
            return tuple(symbols), np.full(shape, cutoffs)
    raise ModelError("cutoff must be a length, and cutoff_matrix one for each pair. Correct it")


def warn_if_misdescribed(export: OpaqueSavedModel) -> None:
    """Warn if metadata.yaml contradicts the elements or cutoffs in the variables.

    The metadata have no checksum, and wrong ones would give the graph wrong species or too few
    bonds.
    """
    if stored := stored_elements_and_cutoffs(export.path / VARIABLES):
        symbols, cutoffs = stored
        if tuple(symbols) != export.elements or (export.cutoffs < cutoffs * (1 - 1e-6)).any():
            warnings.warn(
                f"{export.path / METADATA} does not fit the variables beside it, which are for "
                f"{' '.join(symbols)} with a cutoff of up to {cutoffs.max():g} Å. "
                "The results may be wrong: correct it, or copy the folder again.",
                stacklevel=2,
            )


def has_grades(folder: Path) -> bool:
    """Whether the SavedModel also computes extrapolation grades."""
    return (_metadata(folder) or {}).get("has_uq") in (True, "yes")


def content_hash(folder: Path, yaml_path: Path) -> str:
    """A hash of the graph, the weights and a model.yaml.

    The index stands for the weights, since it holds the checksum of every tensor.
    """
    digest = hashlib.sha256()
    for path, limit, kind in [
        (folder / GRAPH, limits.MAX_GRAPH_BYTES, "a graph"),
        (Path(f"{folder / VARIABLES}.index"), limits.MAX_INDEX_BYTES, "an index"),
        (yaml_path, limits.MAX_YAML_BYTES, "YAML"),
    ]:
        try:
            digest.update(hashlib.sha256(limits.read_bounded(path, limit, kind)).digest())
        except ModelError as error:
            raise ModelError(f"{path}: {error} Copy the folder again.") from None
    return digest.hexdigest()


def is_sealed(folder: Path, content: str) -> bool:
    """Whether we wrote the graph, the weights and model.yaml together, and none has changed since.

    `content` is their present `content_hash`.
    """
    try:
        seal = json.loads(limits.read_bounded(folder / SEAL, limits.MAX_YAML_BYTES, "a seal"))
    except (OSError, ValueError, RecursionError):
        return False
    return seal == {"format_version": FORMAT_VERSION, "content": content}


def describe(model: Model, folder: Path, cluster_file: bytes | None = None) -> None:
    """Add the metadata, model.yaml and their hash to a folder that TensorFlow has written."""
    metadata: dict[str, Any] = {"chemical_symbols": list(model.elements), "cutoff": model.cutoff}
    if model.lowered.has_pair_cutoffs:
        metadata["cutoff_matrix"] = model.lowered.program.cutoffs.tolist()
    if cluster_file:
        metadata["has_uq"] = True
        (folder / UQ_ARTIFACTS).write_bytes(cluster_file)
    (folder / METADATA).write_text(yaml.dump(metadata, Dumper=Dumper))
    (folder / "metadata.json").write_text(json.dumps(metadata, indent=4))
    description = folder / "model.yaml"
    description.write_bytes(encode_model_yaml(model.instructions, model.dtype))
    seal = {"format_version": FORMAT_VERSION, "content": content_hash(folder, description)}
    (folder / SEAL).write_text(json.dumps(seal))
