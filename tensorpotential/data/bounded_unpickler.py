"""An unpickler whose time and memory are in proportion to the bytes that it reads.

The one in C is not: ten bytes make it clear gigabytes for its memo, and a deep tuple as a key
overflows its stack. The one in Python lets us look at each step.
"""

import io
import pickle
from collections.abc import Callable, Iterable
from typing import IO, Any, ClassVar

import numpy as np

_COPIES_OF_A_BYTE = 8  # an array of protocol 2 takes two
_SIZED = (tuple, bytes, str, list, dict, set, frozenset, bytearray, memoryview)
_BLOCK = 1 << 20
_LONGEST_KEY = 1000  # values in a tuple


def check_keys(keys: Iterable[Any]) -> None:
    """The hash of a tuple visits all that it holds, as often as it holds it."""
    for key in keys:
        if type(key) is tuple:
            parts = [key]
            for part in parts:
                parts += part if type(part) is tuple else ()
                if len(parts) > _LONGEST_KEY:
                    raise pickle.UnpicklingError("a key is too large")


def _preceded(opcode: bytes, check: Callable[[Any], None]) -> tuple[int, Callable[[Any], None]]:
    load = pickle._Unpickler.dispatch[opcode[0]]

    def checked(unpickler: Any) -> None:
        check(unpickler)
        load(unpickler)

    return opcode[0], checked


def _check_target(target: Any) -> None:
    if isinstance(target, np.ndarray):  # one step would fill it all
        raise pickle.UnpicklingError("it writes into an array")


def _before_item(unpickler: Any) -> None:
    _check_target(unpickler.stack[-3])
    check_keys(unpickler.stack[-2:-1])


def _before_items(unpickler: Any) -> None:
    _check_target(unpickler.metastack[-1][-1])
    check_keys(unpickler.stack[::2])


def _load_bytearray(unpickler: Any) -> None:
    """Python's own clears the memory before it knows that the bytes are there."""
    size = int.from_bytes(unpickler.read(8), "little")
    unpickler.append(bytearray(unpickler.read(size)))


class _Sceptic:
    """A file that sets no room aside for bytes that are only announced."""

    def __init__(self, file: IO[bytes]) -> None:
        self._read, self.readline = file.read, file.readline

    def read(self, size: int) -> bytes:
        if size <= _BLOCK:
            return self._read(size)
        found = io.BytesIO()
        while block := self._read(min(size - found.tell(), _BLOCK)):
            found.write(block)
        return found.getvalue()


class BoundedUnpickler(pickle._Unpickler):
    dispatch: ClassVar = pickle._Unpickler.dispatch | dict(
        [
            (pickle.BYTEARRAY8[0], _load_bytearray),
            _preceded(pickle.SETITEM, _before_item),
            _preceded(pickle.SETITEMS, _before_items),
            _preceded(pickle.DICT, lambda x: check_keys(x.stack[::2])),
            _preceded(pickle.ADDITEMS, lambda x: check_keys(x.stack)),
            _preceded(pickle.FROZENSET, lambda x: check_keys(x.stack)),
            _preceded(pickle.REDUCE, lambda x: x.charge(x.stack[-1])),
            _preceded(pickle.NEWOBJ, lambda x: x.charge(x.stack[-1])),
            _preceded(pickle.NEWOBJ_EX, lambda x: x.charge(x.stack[-2])),
            _preceded(pickle.BUILD, lambda x: x.charge(x.stack[-1])),
            _preceded(pickle.INST, lambda x: x.charge(x.stack)),
            _preceded(pickle.OBJ, lambda x: x.charge(x.stack)),
        ]
    )

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(_Sceptic(file), encoding="latin-1")
        self._file, self._copied, self._allowed = file, 0, 1 << 20

    def charge(self, arguments: Any) -> None:
        """A call may copy its arguments, and a pickle can name a large one again in two bytes."""
        self._copied += _size(arguments)
        if type(arguments) in (tuple, list):
            self._copied += sum(map(_size, arguments))
        if self._copied > self._allowed:
            self._allowed = (1 << 20) + _COPIES_OF_A_BYTE * self._file.tell()
            if self._copied > self._allowed:
                raise pickle.UnpicklingError("it makes far more than it holds")


def _size(value: Any) -> int:
    if isinstance(value, _SIZED):
        return len(value)
    return value.size if isinstance(value, np.ndarray) else 0
