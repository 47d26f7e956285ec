"""The YAML of an FS file, which can be far too large for the nodes of PyYAML."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from tensorpotential.bounded_read import read_bounded
from tensorpotential.errors import ModelError
from tensorpotential.limits import MAX_FS_BYTES, MAX_FS_VALUES, MAX_YAML_BYTES
from tensorpotential.progress import Show, progress
from tensorpotential.yaml_text import decoded, explaining_syntax

_DEEPEST = 8
_OWN_KEYS = re.compile(r"emb_spec|radbasename|gen_cgs|Z_shape")


def is_fs_file(path: Path) -> bool:
    """By its beginning, of which as much is read as a model.yaml can have."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = decoded(file.read(MAX_YAML_BYTES))
    return "__cls__" not in head and bool(_OWN_KEYS.search(head))


def read_fs_document(path: Path) -> "Section":
    text = decoded(read_bounded(path, MAX_FS_BYTES, "an FS file"))
    with explaining_syntax(text), progress(f"Reading {path}") as show:
        return Section(_parse(text, show), "")


def _parse(text: str, show: Show) -> Any:
    """With every scalar as text."""
    stack: list[list[Any]] = [[]]
    starts: list[tuple[Any, int]] = []  # of each open collection: its event, and the count before
    named: dict[str | None, tuple[Any, int]] = {}  # each anchor's value, and its count
    value: Any
    count = 0  # of the values, with every alias written out
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        if isinstance(event, yaml.ScalarEvent):
            value, size = named[event.anchor] = event.value, 1 + len(event.value) // 64
            stack[-1].append(value)
            count += size
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in named:
                raise _refusal(event, f"the alias *{event.anchor} is not defined above.")
            value, size = named[event.anchor]
            stack[-1].append(value)
            count += size
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > _DEEPEST:
                raise _refusal(event, f"it is nested too deeply, by over {_DEEPEST} levels.")
            stack.append([])
            starts.append((event, count))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (start, before), value = starts.pop(), stack.pop()
            if isinstance(event, yaml.MappingEndEvent):
                value = _mapping(value, start)
                show(start.start_mark.index / len(text), "")
            stack[-1].append(value)
            named[start.anchor] = value, count - before
        if count > MAX_FS_VALUES:
            raise _refusal(
                event, f"with aliases written out, it has over {MAX_FS_VALUES:,} values."
            )
    if len(stack[0]) != 1:
        raise ModelError("it must hold exactly one YAML document, with no title above a `---`.")
    return stack[0][0]


def _refusal(event: Any, problem: str) -> ModelError:
    return ModelError(f"line {event.start_mark.line + 1}: {problem}")


def _mapping(items: list[Any], start: Any) -> dict[str, Any]:
    mapping = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str) or key == "<<":  # a merge that is ignored would lose keys
            raise _refusal(start, "a key of this block is no plain name.")
        if key in mapping:
            raise _refusal(start, f"the key {key[:40]!r} is given twice in this block. Remove one.")
        mapping[key] = value
    return mapping


class Section:
    """A mapping of the file, which knows its place for the sake of errors."""

    def __init__(self, content: Any, place: str) -> None:
        if not isinstance(content, dict):
            raise ModelError(f"{place or 'the file'} must be a mapping of keys.")
        self.content, self.place = content, place

    def error(self, key: str, problem: str) -> ModelError:
        return ModelError(f"{self.place}{key} {problem}.")

    def get(self, key: str, kind: type = object) -> Any:
        if key not in self.content:
            raise self.error(key, "is missing")
        if not isinstance(self.content[key], kind):
            raise self.error(key, "must be a list" if kind is list else "must be a single value")
        return self.content[key]

    def section(self, key: str) -> "Section":
        return Section(self.get(key), f"{self.place}{key}.")

    def numbers(self, key: str, count: int | None = None, kind: type = float) -> np.ndarray:
        texts = self.get(key, list)
        if count not in (None, len(texts)):
            raise self.error(key, f"has {len(texts)} entries, and must have {count}")
        return np.array([self._converted(key, text, kind) for text in texts], kind)

    def number(self, key: str, default: float | None = None, kind: type = float) -> Any:
        if default is not None and key not in self.content:
            return default
        return self._converted(key, self.get(key, str), kind)

    def _converted(self, key: str, text: Any, kind: type) -> Any:
        try:
            if abs(value := kind(text)) < (2**31 if kind is int else np.inf):
                return value
        except (ValueError, TypeError):
            pass
        raise self.error(key, f"holds something that is no {'whole ' * (kind is int)}number")

    def array(self, key: str, axes: int) -> np.ndarray:
        shape = self.numbers(f"{key}_shape", axes, int).tolist()
        if min(shape) < 1:
            raise self.error(f"{key}_shape", "must be positive")
        return self.numbers(key, int(np.prod(shape, dtype=object))).reshape(shape)
