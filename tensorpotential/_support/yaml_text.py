"""Reads and writes YAML, with limits on its size and with messages that explain common mistakes.

An error gives the line number, and the caller adds the name of the file.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from tensorpotential._support.limits import (
    MAX_YAML_BYTES,
    MAX_YAML_DEPTH,
    MAX_YAML_VALUES,
    read_bounded,
)
from tensorpotential.errors import ModelError

_TAG = "tag:yaml.org,2002:"
_NUMBER_TAGS = f"{_TAG}int", f"{_TAG}float"
_OCTAL_OR_BASE_60 = re.compile(r"[-+]?0[0-9_]+|.*:.*")
_UNDECODED = "\ufffd"  # stands for a byte that is not UTF-8
_LONGEST_NUMBER = 200  # characters; a number of this length still fits into a float
# A longer text counts as several values. Otherwise aliases could repeat it without any limit.
_LETTERS_OF_A_VALUE = 64


def decoded(content: bytes) -> str:
    """Return the text of a UTF-8 file. A byte of another encoding does no harm in a comment.

    Tabs in blank lines and before comments are removed, because PyYAML refuses them.
    """
    text = content.decode("utf-8-sig", errors="replace")
    return re.sub(r"(?m)^[ \t]+(?=#|\r?$)", "", text) if "\t" in text else text


@contextlib.contextmanager
def explaining_syntax(text: str) -> Iterator[None]:
    """Turn an error of PyYAML about this text into a ModelError that names the line."""
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise ModelError(
            f"line {line}: {problem}. Mend the YAML in this line or above it: indent with spaces, "
            "use no tabs or no-break spaces, and put a # in front of a title."
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise ModelError(
            f"line {line} holds the control character {error.character:#04x}, so this is not "
            "YAML in UTF-8. Check that it is the right file, and save it as UTF-8."
        ) from None


def _refusal(mark: Any, problem: str) -> ModelError:
    return ModelError(f"line {mark.line + 1}: {problem}")


class LocatedMapping(dict[Any, Any]):
    """The YAML mapping of an instruction, with the number of its first line for messages."""

    line: int


if TYPE_CHECKING or not yaml.__with_libyaml__:
    _SafeLoader = yaml.SafeLoader
else:

    class _SafeLoader(yaml.composer.Composer, yaml.CSafeLoader):
        """Parses in C for speed, but builds the tree in Python, where limits can be checked."""

        def __init__(self, stream: str) -> None:
            yaml.CSafeLoader.__init__(self, stream)
            yaml.composer.Composer.__init__(self)


class _Loader(_SafeLoader):
    """Reads YAML without the surprises of its version 1.1.

    No is nobelium and not false. 010 and 12:00:00 are text, and not 8 and 43,200. A key that is
    repeated with another value is an error.
    """

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._values = self._depth = self._deepest = 0  # with every alias written out
        self._extents: dict[str, tuple[int, int]] = {}  # the values and depth of each anchor

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        """Choose the type of a value, and keep the surprising ones as text."""
        tag: str = super().resolve(kind, value, implicit)
        is_word = tag == f"{_TAG}bool" and value.lower() not in ("true", "false")
        is_odd_number = tag in _NUMBER_TAGS and _OCTAL_OR_BASE_60.fullmatch(value)
        return f"{_TAG}str" if is_word or is_odd_number or tag == f"{_TAG}timestamp" else tag

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Build one node, and count its values and its depth against the limits."""
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if event.anchor not in self._extents:
                raise _refusal(event.start_mark, "an alias stands for a block that holds it.")
            self._count(event, *self._extents[event.anchor])
            return node
        values, deepest, self._deepest = self._values, self._deepest, 0
        self._count(event, 1 + len(getattr(event, "value", "")) // _LETTERS_OF_A_VALUE, 1)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor:
            self._extents[event.anchor] = self._values - values, self._deepest - self._depth
        self._deepest = max(self._deepest, deepest)
        return node

    def _count(self, event: Any, values: int, depth: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, self._depth + depth)
        if self._values > MAX_YAML_VALUES:
            problem = f"with aliases written out, it holds over {MAX_YAML_VALUES:,} values"
            raise _refusal(event.start_mark, f"{problem}, far more than any model or fit needs.")
        if self._deepest > MAX_YAML_DEPTH:
            problem = f"it is nested too deeply, by over {MAX_YAML_DEPTH} levels"
            raise _refusal(event.start_mark, f"{problem}. Is a bracket not closed?")

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Build one value, and refuse text or numbers that were damaged when the file was saved."""
        if not isinstance(node, yaml.ScalarNode):
            return super().construct_object(node, deep)
        if _UNDECODED in node.value:
            raise _refusal(node.start_mark, "a letter is not in UTF-8. Save the file as UTF-8.")
        if node.value.startswith("\xa0"):
            raise _refusal(node.start_mark, "it has no-break spaces. Type plain ones instead.")
        if node.tag in _NUMBER_TAGS and len(node.value) > _LONGEST_NUMBER:
            raise _refusal(node.start_mark, f"a number has over {_LONGEST_NUMBER} digits.")
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):  # PyYAML trusts a tag such as !!int
            kind = node.tag.removeprefix(_TAG)
            raise _refusal(node.start_mark, f"{node.value[:40]!r} is not a valid {kind}.") from None

    def construct_located(self, node: yaml.Node) -> dict[Any, Any]:
        """Build a mapping, and refuse decimal commas and keys that contradict each other."""
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        for (_, before), (key, value) in itertools.pairwise(pairs):
            is_adjacent = key.start_mark.index == before.end_mark.index + 1
            if is_adjacent and value.value == "" and str(key.value)[:1].isdigit():
                problem = f"{before.value},{key.value} has a decimal comma. Write a point instead."
                raise _refusal(key.start_mark, problem)
        seen: dict[str, yaml.Node] = {}
        for key, value in pairs:
            first = seen.setdefault(key.value, value) if isinstance(key, yaml.ScalarNode) else value
            if first is not value:
                if not _same(*(self.construct_object(x, deep=True) for x in (first, value))):
                    problem = f"{key.value!r} is given twice, with different values. Remove one."
                    raise _refusal(key.start_mark, problem)
        mapping = self.construct_mapping(node, deep=True)  # type: ignore[arg-type]
        if "__cls__" in mapping:
            mapping = LocatedMapping(mapping)
            mapping.line = node.start_mark.line + 1
        return mapping


def _same(a: Any, b: Any) -> bool:
    """Like ==, except that true is not 1: `scale: true` and `scale: 1` mean different things."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    return a == b and isinstance(a, bool) == isinstance(b, bool)


_Loader.add_constructor(f"{_TAG}map", _Loader.construct_located)


def flag_from_text(value: Any) -> Any:
    """Turn the words yes, no, on and off into a bool, for a setting that must be one.

    The loader leaves these words as text, because No is also nobelium.
    """
    words = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
    return words.get(value.lower(), value) if isinstance(value, str) else value


def parse_yaml(path: Path) -> Any:
    """Return the content of a YAML file."""
    return parse_yaml_text(read_bounded(path, MAX_YAML_BYTES, "YAML"))


def parse_yaml_text(content: bytes) -> Any:
    """Return the content of a YAML document that is given as bytes."""
    with explaining_syntax(text := decoded(content)):
        return _Loader(text).get_single_data()


def compose_yaml(path: Path) -> yaml.Node | None:
    """Return the nodes of a YAML file. Unlike the values of `parse_yaml`, they know their lines."""
    with explaining_syntax(text := decoded(read_bounded(path, MAX_YAML_BYTES, "YAML"))):
        return _Loader(text).get_single_node()


class Dumper(yaml.SafeDumper):
    """Writes YAML with the symbols N and Y in quotes. Some readers take them for false and true."""


Dumper.add_implicit_resolver(f"{_TAG}bool", re.compile("^[NYny]$"), list("NYny"))
