"""What can be read and written of a SavedModel folder without TensorFlow."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from tensorpotential.chemistry import SYMBOLS
from tensorpotential.errors import MissingFileError, ModelError
from tensorpotential.formats.checkpoint import stored_elements_and_cutoffs
from tensorpotential.foundation.cache import UQ_ARTIFACTS
from tensorpotential.instructions.codec import encode_model_yaml
from tensorpotential.model import Model
from tensorpotential.yaml_text import parse_yaml

GRAPH = "saved_model.pb"
VARIABLES = "variables/variables"
SEAL = "tensorpotential.json"
FORMAT_VERSION = 1
OWN_ENTRIES = frozenset(
    [GRAPH, SEAL, *"variables assets fingerprint.pb metadata.yaml metadata.json model.yaml".split()]
) | {UQ_ARTIFACTS}


@dataclass(frozen=True, eq=False)
class OpaqueSavedModel:
    """An export whose architecture is unknown, so that only its own graph can run it."""

    path: Path
    elements: tuple[str, ...]
    cutoffs: np.ndarray
    has_pair_cutoffs: bool
    why_opaque: str = "no model.yaml lies in or beside it"

    @property
    def advice(self) -> str:
        return (
            f"{self.why_opaque}. Put its own model.yaml into the folder, and it runs natively: a "
            "fit leaves that in seed/1. For a foundation model, run `grace_models download NAME`."
        )


def is_saved_model(path: Path) -> bool:
    return (path / GRAPH).is_file()


def read_metadata(folder: Path) -> OpaqueSavedModel:
    path = folder / "metadata.yaml"
    if not Path(f"{folder / VARIABLES}.index").is_file():
        raise MissingFileError(f"{folder / VARIABLES}.index is missing. Copy the whole folder.")
    try:
        if path.is_file():
            metadata = parse_yaml(path)
            symbols, matrix = metadata["chemical_symbols"], metadata.get("cutoff_matrix")
            given = metadata["cutoff"] if matrix is None else matrix
        else:  # the oldest exports
            symbols, given = stored_elements_and_cutoffs(folder / VARIABLES)
        cutoffs = np.array(given, float) + np.zeros((len(symbols),) * 2)
        if set(symbols) <= set(SYMBOLS) and cutoffs.ndim == 2 and 0 < cutoffs.min() < np.inf:
            return OpaqueSavedModel(folder, tuple(symbols), cutoffs, np.ndim(given) == 2)
    except (ValueError, TypeError, LookupError):
        pass
    raise ModelError(f"{path} does not give chemical_symbols and cutoff. Copy the folder again.")


def has_grades(folder: Path) -> bool:
    path = folder / "metadata.yaml"
    return path.is_file() and parse_yaml(path).get("has_uq") is True


def content_hash(folder: Path, yaml_path: Path) -> str:
    """Of the graph, the weights and the description. An index holds its tensors' checksums."""
    digest = hashlib.sha256()
    for path in (folder / GRAPH, Path(f"{folder / VARIABLES}.index"), yaml_path):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def is_sealed(folder: Path, content: str) -> bool:
    """Whether we wrote graph, weights and model.yaml together, and none has changed since."""
    try:
        seal = json.loads((folder / SEAL).read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return seal == {"format_version": FORMAT_VERSION, "content": content}


def describe(model: Model, folder: Path, cluster_file: bytes | None = None) -> None:
    """Adds our files to a folder that TensorFlow has written."""
    metadata: dict[str, Any] = {"chemical_symbols": list(model.elements), "cutoff": model.cutoff}
    if model.lowered.has_pair_cutoffs:
        metadata["cutoff_matrix"] = model.lowered.program.cutoffs.tolist()
    if cluster_file:
        metadata["has_uq"] = True
        (folder / UQ_ARTIFACTS).write_bytes(cluster_file)
    (folder / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    (folder / "metadata.json").write_text(json.dumps(metadata, indent=4))
    description = folder / "model.yaml"
    description.write_bytes(encode_model_yaml(list(model.instructions.values()), model.dtype))
    seal = {"format_version": FORMAT_VERSION, "content": content_hash(folder, description)}
    (folder / SEAL).write_text(json.dumps(seal))
