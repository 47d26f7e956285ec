"""Limits on input. docs/formats.md lists them; cpp_export/runtime/input_limits.h agrees."""

MAX_NEIGHBORS = 50_000  # per atom; a 1 Å cubic cell gives 2,100 within 8 Å
MIN_DISTANCE = 1e-3  # Å; atoms that are closer coincide
MAX_COORDINATE = 1e9  # Å; beyond it a float64 no longer resolves 1e-7 Å
MAX_DEGREE = 12
MAX_WIDTH = 4096
MAX_BLOCKS = 20_000  # in one product
MAX_YAML_BYTES = 2 << 20
MAX_YAML_VALUES = 200_000  # with every alias written out
MAX_FS_BYTES = 512 << 20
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
