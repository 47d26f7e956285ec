"""The limits on input, which keep a damaged file from using up time and memory.

docs/formats.md lists them for users. Those that the C++ runtime also checks must agree with its
input_limits.h.
"""

import os
from pathlib import Path

from tensorpotential.errors import ModelError

# Structures
MIN_DISTANCE = 1e-3  # Å; atoms that are closer count as being at the same place
MAX_COORDINATE = 1e9  # Å; beyond it, a float64 no longer resolves 1e-7 Å

# One instruction
MAX_DEGREE = 12  # of a spherical harmonic
MAX_WIDTH = 4096  # channels
MAX_BLOCKS = 20_000  # in one product
MAX_FACTORS = 64  # in one product, counting those of the products that it is made of

# A whole model
MAX_INSTRUCTIONS = 1000
MAX_WEIGHTS = 1_000_000_000
MAX_CONSTANTS = 100_000_000
MAX_DERIVED_WEIGHTS = 4_000_000_000
MAX_TERMS = 2_000_000
MAX_BLOCK_PAIRS = 500_000  # pairs of blocks that products and linear maps examine
MAX_NODES = 50_000
MAX_MULTIPLY_ADDS = 10_000_000_000  # for the energy of one atom, as the model summary counts them

# The files of a model
MAX_YAML_BYTES = 2 << 20
MAX_YAML_VALUES = 200_000  # with every alias written out
MAX_YAML_DEPTH = 64
MAX_FS_BYTES = 512 << 20
MAX_FS_VALUES = 100_000_000  # with every alias written out
MAX_FS_FACTORS = 200_000  # in all distinct polynomials of an FS file
MAX_INDEX_BYTES = 16 << 20  # of a checkpoint's index, and of each text in its data
MAX_TENSOR_BYTES = 8 * MAX_WEIGHTS
MAX_GRAPH_BYTES = 2 << 30  # of saved_model.pb and of an ONNX file; protobuf allows no more
MAX_RUNTIME_FILE_BYTES = 8 << 30
MAX_ARRAY_BYTES = 1 << 30  # of one array in an .asi or .npz file
MAX_CLUSTERS = 256  # for each element of a cluster model

# Data files
MAX_FRAME_ATOMS = 1_000_000  # in one structure
MAX_FRAME_CHARACTERS = 256 << 20  # of one structure in a text file
MAX_FRAME_LINES = 4_000_000  # of one structure, with the blank lines and comments before it
MAX_LINE_LENGTH = 1 << 20  # characters
MAX_LABEL = 1e100  # so that sums of squares do not overflow
MAX_CELL_VALUES = 16_000_000  # in the lists and dicts of one cell of a DataFrame
MAX_UNPACKED_BYTES = 16 << 30  # of a pickle, or of a compressed file that ASE is to read
MAX_COMPRESSION = 500  # the unpacked size of a file over its packed size
ALWAYS_UNPACKED_BYTES = 64 << 20  # up to this unpacked size, MAX_COMPRESSION does not apply
MAX_RECORD_BYTES = 128 << 20  # of one structure in a shard
MAX_MANIFEST_BYTES = 256 << 20  # enough for a million shards

# Settings
MAX_THREADS = 1024
MAX_COUNT = 10**12  # of epochs, updates or structures, in input.yaml
MAX_FIT_CUTOFF = 100  # Å; within it, a solid has far more neighbours than the runtime allows
MAX_BFGS_WEIGHTS = 20_000  # BFGS keeps several square matrices of this size, and multiplies them
MAX_LBFGS_HISTORY = 5_000  # the option maxcor; L-BFGS-B keeps eleven square matrices of this size


def read_bounded(path: Path, limit: int, kind: str) -> bytes:
    """Return the content of a file, or raise ModelError if it has more than `limit` bytes.

    The file may also be a pipe or a device that never ends. `kind` names the format in the message,
    and the caller adds the name of the file.
    """
    # Without the flag, opening a pipe that nothing writes to would wait for ever.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        os.set_blocking(file.fileno(), True)
        size = os.fstat(file.fileno()).st_size
        if size <= limit:
            pieces = [file.read(size)]
            while size <= limit and (piece := file.read(1 << 20)):
                pieces.append(piece)
                size += len(piece)
    if size > limit:
        raise ModelError(f"it is larger than {limit >> 20:,} MiB, the limit for {kind}.")
    return b"".join(pieces)
