"""The runtime file, *.grace, which the native runtime and LAMMPS load.

It is a safetensors file that holds a scheduled program as JSON, the program's constants, and a
checksum. docs/formats.md describes it.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from operator import index
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import safetensors.numpy

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.limits import MAX_COORDINATE, MAX_RUNTIME_FILE_BYTES, read_bounded
from tensorpotential._support.precision import PRECISIONS
from tensorpotential.errors import ModelError, reading_model_file
from tensorpotential.instructions.fit_record import DISTANCES_KEY, Distances, FitRecord
from tensorpotential.program.graph import Program
from tensorpotential.program.inference import BOND_GRADIENT, ENERGY, GRADES
from tensorpotential.program.schedule import Schedule, schedule
from tensorpotential.program.serialization import from_plain_data, to_plain_data

FORMAT_VERSION = "1"
VERSION_WITH_GRADES = "2"  # An older runtime refuses it by this number, with a clear message.
SUFFIX = ".grace"

_MAX_JSON_BYTES = 16 << 20  # as in the C++ runtime
_BAD_VALUES = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


@dataclass(frozen=True, eq=False)
class CompiledFile:
    """What runtime files and ONNX files share: verified bytes, and the facts a calculator needs."""

    kind: ClassVar[str]

    path: Path
    content: bytes
    elements: tuple[str, ...]
    cutoffs: np.ndarray
    has_pair_cutoffs: bool
    precision: str
    shortest_distances: Distances | None


@dataclass(frozen=True, eq=False)
class RuntimeFile(CompiledFile):
    """A runtime file that has been read and checked."""

    kind = "a runtime file"

    exact: bool  # false if spline tables replace its radial functions
    output_sizes: Mapping[str, int]

    def schedule(self) -> Schedule:
        """Decode the program, for an executor other than the native one."""
        return schedule_in(self.content)


def _header(content: bytes) -> tuple[dict[str, Any], int]:
    """The safetensors header, and the position at which the arrays begin."""
    end = 8 + int.from_bytes(content[:8], "little")
    if end > min(len(content), _MAX_JSON_BYTES):
        raise ValueError("it has no header")
    return json.loads(content[8:end]), end


def _checksum(content: bytes) -> tuple[slice, bytes]:
    """Where the checksum lies, and the CRC-32 of all other bytes."""
    header, data_start = _header(content)
    start = data_start + header["checksum"]["data_offsets"][0]
    view = memoryview(content)
    crc = zlib.crc32(view[start + 4 :], zlib.crc32(view[:start]))
    return slice(start, start + 4), crc.to_bytes(4, "little")


def checksum_of(content: bytes) -> int:
    """The checksum of a runtime file. A kernel file names its model by this."""
    return int.from_bytes(_checksum(content)[1], "little")


def schedule_in(content: bytes) -> Schedule:
    """Decode the program of a runtime file that has been checked."""
    return _decode(content)[0]


def encode(
    program: Program,
    precision: str,
    has_pair_cutoffs: bool = False,
    distances: Distances | None = None,
) -> bytes:
    """The bytes of the runtime file for a program that `for_inference` has made."""
    description, arrays = to_plain_data(schedule(program))
    description |= {"precision": precision, "has_pair_cutoffs": has_pair_cutoffs}
    if distances is not None:
        seen = FitRecord(distances).to_entries()[DISTANCES_KEY]
        description[DISTANCES_KEY] = {"pairs": list(seen), "lengths": str(len(arrays))}
        arrays[str(len(arrays))] = np.array(list(seen.values()), np.float64)
    version = VERSION_WITH_GRADES if GRADES in program.outputs else FORMAT_VERSION
    return pack(description, arrays, version)


def pack(
    description: Any, arrays: Mapping[str, np.ndarray], version: str, key: str = "grace_format"
) -> bytes:
    """Put a description and its arrays into a safetensors file, with a checksum.

    The version is stored under `key`, which thereby names the kind of file.
    """
    text = json.dumps(description, separators=(",", ":")).encode()
    own = {"program": np.frombuffer(text, np.uint8), "checksum": np.zeros(4, np.uint8)}
    content = safetensors.numpy.save({**arrays, **own}, {key: version})
    place, checksum = _checksum(content)
    view = memoryview(content)
    return b"".join([view[: place.start], checksum, view[place.stop :]])


def _decode(content: bytes) -> tuple[Schedule, dict[str, Any]]:
    arrays = safetensors.numpy.load(content)
    if arrays["program"].nbytes > _MAX_JSON_BYTES:
        raise ValueError("its program is too long")
    description = json.loads(arrays["program"].tobytes())
    if seen := description.get(DISTANCES_KEY):
        lengths = arrays[seen["lengths"]].tolist()
        description[DISTANCES_KEY] = dict(zip(seen["pairs"], lengths, strict=True))
    return from_plain_data(description, arrays), description


def is_runtime_file(path: Path) -> bool:
    """Whether this is a runtime file, judged by its suffix or else by its first bytes."""
    if path.suffix == SUFFIX and not path.is_dir():
        return True
    try:
        with path.open("rb") as file:
            return file.read(40)[8:].startswith(b'{"__metadata__":{"grace_format"')
    except OSError:
        return False


@contextmanager
def _damaged_if_it_fails(path: Path, problem: str) -> Iterator[None]:
    """Report any failure as damage, since a file's JSON can hold any type of value anywhere."""
    try:
        yield
    except (*_BAD_VALUES, safetensors.SafetensorError):
        raise _damaged(path, problem) from None


def _damaged(path: Path, problem: str) -> ModelError:
    return ModelError(
        f"{path}: the runtime file is damaged ({problem}). "
        "Copy it again, or export it again from its model."
    )


def _check_container(path: Path, content: bytes) -> None:
    """Check the checksum and the format version."""
    foreign = "it ends early, or is another kind of file"
    with _damaged_if_it_fails(path, foreign):
        place, checksum = _checksum(content)
        version = _header(content)[0]["__metadata__"]["grace_format"]
        number = int(version)
    if content[place] != checksum:
        raise _damaged(path, "its checksum fails" if place.stop <= len(content) else foreign)
    if version not in (FORMAT_VERSION, VERSION_WITH_GRADES):
        raise ModelError(
            f"{path} has format version {number}, which is newer than this release. "
            "Update tensorpotential."
        )


def _described(path: Path, content: bytes) -> RuntimeFile:
    """Read and check the facts that a calculator needs. The runtime checks the program itself."""
    planned, description = _decode(content)
    elements, outputs = planned.program.elements, planned.program.outputs
    cutoffs = planned.program.cutoffs.reshape((len(elements),) * 2)
    sizes = {name: index(x.rows) * index(x.channels) for name, x in outputs.items()}
    if not (
        0 < len(elements) == len(set(elements) & set(SYMBOLS))
        and np.all((cutoffs > 0) & (cutoffs < MAX_COORDINATE))
        and {ENERGY, BOND_GRADIENT} <= sizes.keys()
        and description["precision"] in PRECISIONS
    ):
        raise ValueError("its description does not fit")
    return RuntimeFile(
        path,
        content,
        elements,
        cutoffs,
        bool(description["has_pair_cutoffs"]),
        description["precision"],
        exact=all(node["op"] != "Spline" for node in description["nodes"]),
        shortest_distances=FitRecord.from_entries(description).shortest_distances,
        output_sizes=sizes,
    )


def read_runtime_file(path: Path) -> RuntimeFile:
    """Read and check a runtime file."""
    with reading_model_file(path):
        content = read_bounded(path, MAX_RUNTIME_FILE_BYTES, "a runtime file")
    _check_container(path, content)
    with _damaged_if_it_fails(path, "its program cannot be read"):
        return _described(path, content)
