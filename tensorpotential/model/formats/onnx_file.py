"""The metadata of an exported ONNX file, which docs/frameworks.md describes.

They are read and written without the onnx package. The graph is made in `tensorpotential.export`.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.limits import MAX_GRAPH_BYTES, read_bounded
from tensorpotential._support.precision import PRECISIONS
from tensorpotential.errors import ModelError, reading_model_file
from tensorpotential.instructions.fit_record import DISTANCES_KEY, FitRecord
from tensorpotential.model.formats.protobuf import Message, WireError, field
from tensorpotential.model.formats.runtime_file import CompiledFile
from tensorpotential.model.model import Model

FORMAT_VERSION = "1"
SUFFIX = ".onnx"
OPSET = 18
SIGNATURE: dict[str, list[str | int]] = {
    "species": ["atoms"],
    "centers": ["bonds"],
    "neighbors": ["bonds"],
    "bond_vectors": ["bonds", 3],
    "energies": ["atoms"],
    "forces": ["atoms", 3],
    "virial": [6],
    "bond_gradients": ["bonds", 3],
}
_GRAPH, _METADATA = 7, 14  # fields of ONNX's ModelProto


@dataclass(frozen=True, eq=False)
class OnnxFile(CompiledFile):
    """An ONNX file that we exported."""

    kind = "an ONNX file"


def _checksum(message: Message, metadata: Mapping[str, str]) -> str:
    described = (metadata.get(key, "") for key in ("elements", "cutoffs"))
    return f"{zlib.crc32(''.join(described).encode(), zlib.crc32(message.raw(_GRAPH))):08x}"


def with_metadata(graph: bytes, model: Model) -> bytes:
    """Append the model's elements, cutoffs and a checksum to the bytes of an ONNX model."""
    metadata = {
        "grace_format": FORMAT_VERSION,
        "elements": json.dumps(model.elements),
        "cutoff": repr(model.cutoff),
        "cutoffs": json.dumps(model.lowered.program.cutoffs.tolist()),
        "has_pair_cutoffs": json.dumps(model.lowered.has_pair_cutoffs),
        "length_unit": "angstrom",
        "energy_unit": "eV",
        "precision": model.dtype,
    }
    seen = FitRecord(model.shortest_distances).to_entries()
    metadata |= {key: json.dumps(value) for key, value in seen.items()}
    metadata["checksum"] = _checksum(Message(graph), metadata)
    return graph + b"".join(
        field(_METADATA, field(1, k) + field(2, v)) for k, v in metadata.items()
    )


def is_onnx_file(path: Path) -> bool:
    """Whether this path has the name of an ONNX file."""
    return path.suffix.lower() == SUFFIX and not path.is_dir()


def read_onnx_file(path: Path) -> OnnxFile:
    """Read an exported ONNX file, and check its metadata and its checksum."""
    with reading_model_file(path):
        content = read_bounded(path, MAX_GRAPH_BYTES, "an ONNX file")
    cure = "Copy it again, or write it with `grace_utils export --format onnx`."
    try:
        message = Message(content)
        metadata = {entry.text(1): entry.text(2) for entry in message.messages(_METADATA)}
    except WireError as error:
        raise ModelError(f"{path} is damaged or not an ONNX file ({error}). {cure}") from None
    if "grace_format" not in metadata:
        raise ModelError(f"{path} lacks the metadata of a GRACE potential. {cure}")
    if metadata["grace_format"] != FORMAT_VERSION:
        raise ModelError(
            f"{path} has format version {metadata['grace_format']}, which is newer than this "
            "release. Update tensorpotential."
        )
    if "checksum" in metadata and metadata["checksum"] != _checksum(message, metadata):
        raise ModelError(
            f"{path} has changed since it was exported. {cure} "
            "If you changed it on purpose, remove `checksum` from its metadata."
        )
    try:
        elements = tuple(SYMBOLS[SYMBOLS.index(x)] for x in json.loads(metadata["elements"]))
        cutoffs = np.array(json.loads(metadata["cutoffs"]), float).reshape((len(elements),) * 2)
        if not 0 < cutoffs.min() <= cutoffs.max() < np.inf or len(set(elements)) < len(elements):
            raise ValueError
        precision = PRECISIONS[PRECISIONS.index(metadata["precision"])]
        has_pair_cutoffs = {"true": True, "false": False}[metadata["has_pair_cutoffs"]]
        record = json.loads(metadata.get(DISTANCES_KEY, "null"))
        seen = FitRecord.from_entries({DISTANCES_KEY: record}).shortest_distances
    except (ValueError, LookupError, TypeError, RecursionError, OverflowError):
        raise ModelError(f"{path}: its metadata are damaged. {cure}") from None
    return OnnxFile(path, content, elements, cutoffs, has_pair_cutoffs, precision, seen)
