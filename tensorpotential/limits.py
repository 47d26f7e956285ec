"""Limits on input. docs/formats.md lists them; cpp_export/runtime/input_limits.h agrees."""

MAX_NEIGHBORS = 50_000  # per atom; a 1 Å cubic cell gives 2,100 within 8 Å
MIN_DISTANCE = 1e-3  # Å; atoms that are closer coincide
MAX_COORDINATE = 1e9  # Å; beyond it a float64 no longer resolves 1e-7 Å
MAX_DEGREE = 12
MAX_WIDTH = 4096
MAX_BLOCKS = 20_000  # in one product
MAX_YAML_BYTES = 2 << 20
MAX_YAML_VALUES = 200_000  # with every alias written out
MAX_YAML_DEPTH = 64
MAX_FS_BYTES = 512 << 20
MAX_THREADS = 1024
MAX_FRAME_ATOMS = 1_000_000  # in one structure of a data set
MAX_LINE_LENGTH = 1 << 20  # characters, in a data file
MAX_UNPACKED_BYTES = 16 << 30  # of a pickle, or of a compressed file that ASE is to read
MAX_RECORD_BYTES = 128 << 20  # of one structure in a shard
MAX_MANIFEST_BYTES = 256 << 20  # a million shards
MAX_ARRAY_BYTES = 1 << 30  # of one member of an .asi or .npz file
MAX_CLUSTERS = 256  # for each element of a cluster model
MAX_COUNT = 10**12  # of epochs, updates or structures, in input.yaml
MAX_FIT_CUTOFF = 100  # Å; within it a solid has far more than MAX_NEIGHBORS
MAX_BFGS_WEIGHTS = 20_000  # it keeps several square matrices of this size, and multiplies them
MAX_LBFGS_HISTORY = 5_000  # maxcor; it keeps eleven square matrices of this size
