"""Limits on input. docs/formats.md lists them; cpp_export/runtime/input_limits.h agrees."""

import os
from pathlib import Path

from tensorpotential.errors import ModelError

# Reading a whole file that may be huge, or a pipe or a device that never ends.

_PIECE = 1 << 20


def read_bounded(path: Path, limit: int, kind: str) -> bytes:
    """`kind` names the format for the error, which leaves it to the caller to name the file."""
    # Without the flag, opening a pipe that nothing writes to would wait for ever.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        os.set_blocking(file.fileno(), True)
        size = os.fstat(file.fileno()).st_size
        if size <= limit:
            pieces = [file.read(size)]
            while size <= limit and (piece := file.read(_PIECE)):
                pieces.append(piece)
                size += len(piece)
    if size > limit:
        raise ModelError(f"it is larger than {limit >> 20:,} MiB, the limit for {kind}.")
    return b"".join(pieces)


MAX_NEIGHBORS = 50_000  # per atom; a 1 Å cubic cell gives 2,100 within 8 Å
MIN_DISTANCE = 1e-3  # Å; atoms that are closer coincide
MAX_CLOSE_ATOMS = 1000  # within 1 Å of an atom
MAX_COORDINATE = 1e9  # Å; beyond it a float64 no longer resolves 1e-7 Å
MAX_DEGREE = 12
MAX_WIDTH = 4096
MAX_BLOCKS = 20_000  # in one product
MAX_FACTORS = 64  # in one product, with those of the products that it is made of
MAX_INSTRUCTIONS = 1000
MAX_WEIGHTS = 1_000_000_000  # this and the next six hold for a whole model
MAX_CONSTANTS = 100_000_000
MAX_DERIVED_WEIGHTS = 4_000_000_000
MAX_TERMS = 2_000_000
MAX_BLOCK_PAIRS = 500_000  # that products and linear maps consider
MAX_NODES = 50_000
MAX_MULTIPLY_ADDS = 10_000_000_000  # for the energy of one atom, as a summary counts them
MAX_YAML_BYTES = 2 << 20
MAX_YAML_VALUES = 200_000  # with every alias written out
MAX_YAML_DEPTH = 64
MAX_FS_BYTES = 512 << 20
MAX_FS_VALUES = 100_000_000  # with every alias written out
MAX_FS_FACTORS = 200_000  # in its distinct polynomials
MAX_INDEX_BYTES = 16 << 20  # of a checkpoint's index, and of each text in its data
MAX_TENSOR_BYTES = 8 * MAX_WEIGHTS
MAX_GRAPH_BYTES = 2 << 30  # of saved_model.pb and of an ONNX file; protobuf allows no more
MAX_RUNTIME_FILE_BYTES = 8 << 30
MAX_THREADS = 1024
MAX_FRAME_ATOMS = 1_000_000  # in one structure of a data set
MAX_LINE_LENGTH = 1 << 20  # characters, in a data file
MAX_UNPACKED_BYTES = 16 << 30  # of a pickle, or of a compressed file that ASE is to read
MAX_RECORD_BYTES = 128 << 20  # of one structure in a shard
MAX_MANIFEST_BYTES = 256 << 20  # a million shards
MAX_ARRAY_BYTES = 1 << 30  # of one member of an .asi or .npz file
MAX_CLUSTERS = 256  # for each element of a cluster model
MAX_FRAME_CHARACTERS = 256 << 20  # of one structure in a text file
MAX_FRAME_LINES = 4_000_000  # of the same, with the blank lines and comments before it
MAX_COMPRESSION = 500  # times its size that a data file unpacks to, beyond the next
ALWAYS_UNPACKED_BYTES = 64 << 20
MAX_LABEL = 1e100  # in a data set; sums of squares must not overflow
MAX_CELL_VALUES = 16_000_000  # in the lists and dicts of one cell of a DataFrame
MAX_COUNT = 10**12  # of epochs, updates or structures, in input.yaml
MAX_FIT_CUTOFF = 100  # Å; within it a solid has far more than MAX_NEIGHBORS
MAX_BFGS_WEIGHTS = 20_000  # it keeps several square matrices of this size, and multiplies them
MAX_LBFGS_HISTORY = 5_000  # maxcor; it keeps eleven square matrices of this size
