"""Loads a pickle without running any code that it names, and in limited time and memory.

No class of pandas, ASE or Arrow is ever instantiated. Each allowed name gives a `Stub`, which only
stores what the pickle passes to it. So it does not matter which versions wrote the file, or whether
those packages are installed. NumPy's arrays are made by functions of ours that check their
arguments. Any other name is refused. `dataframe.py` reads the data out of the stubs.
"""

import collections
import io
import math
import operator
import pickle
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np

from tensorpotential._support.limits import MAX_UNPACKED_BYTES
from tensorpotential.data.io.files import open_bytes
from tensorpotential.errors import DataError

# --- Limiting time and memory

_COPIES_OF_A_BYTE = 8  # how often the content may be copied; an array of protocol 2 needs two
_SIZED = (tuple, bytes, str, list, dict, set, frozenset, bytearray, memoryview)
_BLOCK = 1 << 20
_LONGEST_KEY = 1000  # values in a tuple that is used as a key


def _check_keys(keys: Iterable[Any]) -> None:
    """Refuse a key that is a very large tuple.

    Hashing a tuple visits every item each time it occurs, and a short pickle can nest 2^60 of them.
    """
    for key in keys:
        if type(key) is tuple:
            parts = [key]
            for part in parts:
                parts += part if type(part) is tuple else ()
                if len(parts) > _LONGEST_KEY:
                    raise pickle.UnpicklingError("a key is too large")


def _checked(opcode: bytes, check: Callable[[Any], None]) -> tuple[int, Callable[[Any], None]]:
    """Return an entry for the unpickler's table of opcodes that runs `check` before the opcode."""
    load = pickle._Unpickler.dispatch[opcode[0]]

    def checked(unpickler: Any) -> None:
        check(unpickler)
        load(unpickler)

    return opcode[0], checked


def _check_items(target: Any, keys: Iterable[Any]) -> None:
    """Check an assignment `target[key] = value` for each key."""
    if isinstance(target, np.ndarray):  # one short instruction could fill a whole array
        raise pickle.UnpicklingError("it writes into an array")
    _check_keys(keys)


def _load_bytearray(unpickler: Any) -> None:
    """Load a bytearray. Python's own code allocates it before it knows that the bytes exist."""
    size = int.from_bytes(unpickler.read(8), "little")
    unpickler.append(bytearray(unpickler.read(size)))


class _BlockReader:
    """Reads a file in blocks, so that a false size in a pickle does not allocate memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._read, self.readline = file.read, file.readline

    def read(self, size: int) -> bytes:
        if size <= _BLOCK:
            return self._read(size)
        found = io.BytesIO()
        while block := self._read(min(size - found.tell(), _BLOCK)):
            found.write(block)
        return found.getvalue()


class _BoundedUnpickler(pickle._Unpickler):
    """An unpickler whose time and memory are proportional to the bytes that it reads.

    That does not hold for Python's usual unpickler, which is written in C: ten bytes can make it
    allocate gigabytes, and a deep tuple as a key overflows its stack. The pure Python one lets us
    check each step.
    """

    dispatch: ClassVar = pickle._Unpickler.dispatch | dict(
        [
            (pickle.BYTEARRAY8[0], _load_bytearray),
            _checked(pickle.SETITEM, lambda x: _check_items(x.stack[-3], x.stack[-2:-1])),
            _checked(pickle.SETITEMS, lambda x: _check_items(x.metastack[-1][-1], x.stack[::2])),
            _checked(pickle.DICT, lambda x: _check_keys(x.stack[::2])),
            _checked(pickle.ADDITEMS, lambda x: _check_keys(x.stack)),
            _checked(pickle.FROZENSET, lambda x: _check_keys(x.stack)),
            _checked(pickle.REDUCE, lambda x: x.count_copies(x.stack[-1])),
            _checked(pickle.NEWOBJ, lambda x: x.count_copies(x.stack[-1])),
            _checked(pickle.NEWOBJ_EX, lambda x: x.count_copies(x.stack[-2])),
            _checked(pickle.BUILD, lambda x: x.count_copies(x.stack[-1])),
            _checked(pickle.INST, lambda x: x.count_copies(x.stack)),
            _checked(pickle.OBJ, lambda x: x.count_copies(x.stack)),
        ]
    )

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(_BlockReader(file), encoding="latin-1")
        self._file, self._copied, self._allowed = file, 0, 1 << 20

    def count_copies(self, arguments: Any) -> None:
        """Add up the sizes of the arguments of calls, and stop if they far exceed the file.

        A call may copy its arguments, and a pickle can repeat a large argument with two bytes.
        """
        self._copied += _size(arguments)
        if type(arguments) in (tuple, list):
            self._copied += sum(map(_size, arguments))
        if self._copied > self._allowed:
            self._allowed = (1 << 20) + _COPIES_OF_A_BYTE * self._file.tell()
            if self._copied > self._allowed:
                raise pickle.UnpicklingError("it would need far more memory than its size")


def _size(value: Any) -> int:
    if isinstance(value, _SIZED):
        return len(value)
    return value.size if isinstance(value, np.ndarray) else 0


# --- The names that a pickle may use

# For each package, the classes and functions that are replaced by a `Stub`.
_STUBS = {
    "pandas": """
        DataFrame Series BlockManager SingleBlockManager _unpickle_block new_block _new_Index
        _new_DatetimeIndex Index RangeIndex Int64Index UInt64Index Float64Index NumericIndex
        MultiIndex DatetimeIndex CategoricalIndex FrozenList FrozenNDArray BlockPlacement
        __pyx_unpickle_NDArrayBacked StringArray StringDtype ArrowStringArray NumpyExtensionArray
        PandasArray ArrowStringArrayNumpySemantics Categorical CategoricalDtype BooleanArray
        BooleanDtype IntegerArray Int8Dtype Int16Dtype Int32Dtype Int64Dtype FloatingArray
        Float32Dtype Float64Dtype DatetimeArray TimedeltaArray DatetimeTZDtype Timestamp Timedelta
        _unpickle_timestamp _timedelta_unpickle __nat_unpickle _nat_unpickle NA
    """,
    "pyarrow": "_restore_array type_for_alias py_buffer chunked_array",
    "pyace": "DataFrameWithMetadata",
    "ase": """
        Atoms Cell Lattice Spacegroup Parameters SinglePointCalculator SinglePointDFTCalculator
        SinglePointKPoint FixAtoms FixScaled FixCartesian FixedPlane FixedLine FixBondLengths
        FixCom FixSymmetry Hookean EMT LennardJones MorsePotential NeighborList
        PrimitiveNeighborList NewPrimitiveNeighborList
    """,
    "datetime": "datetime date timedelta timezone",
    "pytz": "_UTC _p",
    "pathlib": "Path PosixPath WindowsPath PurePosixPath",
    "functools": "partial",
    # ASE's calculators hold bound methods of their own, which a pickle stores as calls of getattr.
    "builtins": "object getattr",
}
_NUMPY_CORES = ("numpy.core", "numpy._core")
_LONGEST_EMPTY = 100_000  # the product of the other axes of an empty array


class Stub:
    """Stands in for an object of another package, and stores its arguments and its state."""

    kind = ""  # the name in the pickle
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "Stub":
        stub = super().__new__(cls)
        stub.arguments = arguments
        return stub

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """Ignore the items. None of the objects that we read is a subclass of dict."""

    def extend(self, items: Any) -> None:
        """Store the items of a subclass of list, such as pandas' FrozenList."""
        self.state = self.state or []
        self.state.extend(items)

    def __call__(self, *arguments: Any) -> "Stub":
        """Allow one call: pandas 1.3 makes its blocks through functools.partial."""
        if self.kind != "partial" or getattr(self.arguments[0], "kind", "") != "new_block":
            raise pickle.UnpicklingError(f"it calls the result of {self.kind}")
        return self.arguments[0](*arguments)


class _Dtype:
    """Stands in for `np.dtype`, which trusts a pickle's flags and may take bytes for pointers."""

    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[biufcOSUMm]\d{0,7}", code):
            raise pickle.UnpicklingError(f"it holds an array of the type {code!r}")
        self.dtype = np.dtype("O" if code[0] == "O" else code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if self.dtype.kind in "Mm":
            if not (unit := state[8][1][0]).isalpha():
                raise pickle.UnpicklingError("an array of times has no unit")
            self.dtype = np.dtype(f"{self.dtype.kind}8[{unit.decode()}]")
        if state[1] in ("<", ">"):
            self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    """A NumPy array that checks its pickled state before it accepts it."""

    def __setstate__(self, state: Any) -> None:
        shape, kind, is_fortran, content = state[-4:]
        dtype = _dtype(kind)
        if isinstance(content, str):  # from Python 2
            content = content.encode("latin-1")
        size = _count(shape) * (1 if dtype.hasobject else dtype.itemsize)
        if self.size or type(content) is not (list if dtype.hasobject else bytes):
            raise pickle.UnpicklingError("an array is malformed")
        if len(content) != size or not dtype.itemsize:
            raise pickle.UnpicklingError("an array has the wrong size")
        super().__setstate__((1, shape, dtype, bool(is_fortran), content))  # type: ignore[arg-type]
        _check_text(self)


def _count(shape: Any) -> int:
    """Return the number of items in an array of this shape.

    The shape of an empty array is limited too, since no bytes in the file limit its other axes.
    """
    if len(shape) > 32 or not all(type(x) is int and 0 <= x < 1 << 48 for x in shape):
        raise pickle.UnpicklingError("an array has no shape")
    if 0 in shape and math.prod(filter(None, shape)) > _LONGEST_EMPTY:
        raise pickle.UnpicklingError("an empty array is too long")
    return math.prod(shape)


def _check_text(array: np.ndarray) -> None:
    """Refuse an array of text with codes outside Unicode, from which NumPy makes broken strings."""
    if array.dtype.kind == "U":
        codes = np.frombuffer(array.tobytes(), array.dtype.str[0] + "u4")
        if codes.max(initial=0) > sys.maxunicode:
            raise pickle.UnpicklingError("an array of text is malformed")


def _dtype(kind: Any) -> np.dtype:
    if type(kind) is not _Dtype:
        raise pickle.UnpicklingError("an array has no type")
    return kind.dtype


def _from_buffer(buffer: Any, kind: Any, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    if not isinstance(buffer, bytes | bytearray | memoryview):
        raise pickle.UnpicklingError("an array is malformed")
    array = np.frombuffer(buffer, _dtype(kind))
    if array.size != _count(shape):
        raise pickle.UnpicklingError("an array has the wrong size")
    _check_text(array)
    shaped = array.reshape(shape).transpose(axes) if axes else array.reshape(shape, order=order)
    return shaped.view(_Array)


def _scalar(kind: Any, content: Any) -> Any:
    if not _dtype(kind).itemsize:
        return ""
    content = content.encode("latin-1") if isinstance(content, str) else content
    value = _from_buffer(content, kind, (1,), "C")[0]
    return value.item() if _dtype(kind).kind not in "Mm" else str(value)


def _new_object(kind: Any, _: Any, state: Any) -> Stub:
    if not issubclass(kind, Stub):
        raise pickle.UnpicklingError("it makes an object of an unexpected type")
    return kind()


def _bytes(content: Any = b"") -> bytes:
    return b"" + content  # unlike bytes(), this refuses a size such as 10**12


def _slice(*bounds: Any) -> slice:
    return slice(*(x if x is None else operator.index(x) for x in bounds))


def _set(items: Any = ()) -> set[Any]:
    _check_keys(items)
    return set(items)


def _dict(items: Any = ()) -> dict[Any, Any]:
    _check_keys(items if isinstance(items, dict) else (pair[0] for pair in items))
    return dict(items)


# The functions and classes that are replaced by functions of ours, which check their arguments.
_FUNCTIONS: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): None,  # only ever an argument of _reconstruct
    **{(f"{x}.multiarray", "_reconstruct"): lambda *_: _Array(0, "b") for x in _NUMPY_CORES},
    **{(f"{x}.multiarray", "scalar"): _scalar for x in _NUMPY_CORES},
    **{(f"{x}.numeric", "_frombuffer"): _from_buffer for x in _NUMPY_CORES},
    **{("builtins", x.__name__): x for x in (complex, list, tuple)},
    ("builtins", "slice"): _slice,
    ("builtins", "set"): _set,
    ("builtins", "frozenset"): lambda *items: frozenset(_set(*items)),
    ("builtins", "dict"): _dict,
    **{("builtins", x): None for x in ("int", "float", "str")},  # as a defaultdict's factory
    ("builtins", "bytes"): _bytes,
    ("builtins", "bytearray"): _bytes,
    ("collections", "OrderedDict"): _dict,
    ("collections", "Counter"): _dict,
    ("collections", "defaultdict"): lambda *_: collections.defaultdict(),
    ("copyreg", "_reconstructor"): _new_object,
    ("_codecs", "encode"): lambda text, _: str.encode(text, "latin-1"),
}


class _ForbiddenName(Exception):
    """The pickle names a class or function that is not allowed."""


class _Unpickler(_BoundedUnpickler):
    """A bounded unpickler that allows only the names in `_STUBS` and `_FUNCTIONS`."""

    def find_class(self, module: str, name: str) -> Any:
        """Return a new object each time, because a pickle can set attributes of what it gets."""
        module = {"__builtin__": "builtins", "copy_reg": "copyreg"}.get(module, module)
        if (module, name) in _FUNCTIONS:
            function = _FUNCTIONS[module, name]
            return lambda *arguments: function(*arguments)
        if name in _STUBS.get(module.partition(".")[0], "").split():
            return type(name, (Stub,), {"kind": name})
        raise _ForbiddenName(f"{module}.{name}"[:200])


def load_pickle(path: Path) -> Any:
    """Load a pickle that may be compressed. Objects of other packages are returned as `Stub`."""
    with open_bytes(path, MAX_UNPACKED_BYTES) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # damaged bytes cause warnings that would only confuse
        try:
            content = _Unpickler(file).load()
            while file.read(1 << 20):  # the checksum of a compressed file comes at its end
                pass
            return content
        except _ForbiddenName as error:
            raise DataError(
                f"{path}: the pickle names {error}, which is not among the types that a data set "
                "may hold, and loading it could run code. If you trust the file, load it with "
                "pandas, drop that column or calculator, and save it again."
            ) from None
        except (DataError, OSError):
            raise
        except MemoryError:
            raise DataError(f"{path} is too large for the memory, or damaged. Split it.") from None
        except Exception as error:  # damaged bytes can cause nearly any exception
            why = error if isinstance(error, pickle.UnpicklingError) else type(error).__name__
            raise DataError(
                f"{path}: the pickle is cut short or damaged ({why!s:.200}). Copy or save it again."
            ) from None
