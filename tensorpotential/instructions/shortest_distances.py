"""The shortest distance between each pair of elements in a model's training data.

A fit records these distances in model.yaml, so that MD can warn when two atoms come much closer.
A pair that the record lacks was never seen as neighbours. A model without a record (None) may have
been trained on anything.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.errors import ModelError

Distances = Mapping[tuple[str, str], float]  # in Å, by pair in alphabetical order

KEY = "shortest_distances"


class InstructionDict(dict[str, Any]):
    """A model's instructions by name, together with its record of shortest distances.

    Scripts pass the instructions alone from `load_instructions` to a model, and on to a new
    model.yaml. They are an ordinary dict to such a script, and the record is not lost on the way.
    """

    def __init__(
        self,
        instructions: Mapping[str, Any] | Iterable[Any] = (),
        shortest_distances: Distances | None = None,
    ) -> None:
        if isinstance(instructions, Mapping):
            super().__init__(instructions)
        else:
            listed: Iterable[Any] = instructions
            super().__init__((item.name, item) for item in listed)
        self.shortest_distances = shortest_distances

    def copy(self) -> "InstructionDict":
        """A copy that has the same record. The result of `|` keeps it too."""
        return InstructionDict(self, self.shortest_distances)

    def __or__(self, other: Any) -> "InstructionDict":  # type: ignore[override]
        return InstructionDict({**self, **other}, self.shortest_distances)


def recorded(instructions: object) -> Distances | None:
    """The record that comes with these instructions. A plain dict or list has none."""
    return instructions.shortest_distances if isinstance(instructions, InstructionDict) else None


def of_elements(distances: Distances | None, elements: Iterable[str]) -> Distances | None:
    """The part of a record that concerns only these elements."""
    kept = set(elements)
    return distances and {pair: x for pair, x in distances.items() if kept.issuperset(pair)}


def merged(known: Distances, seen: Distances) -> Distances:
    """Add newly seen distances to a record, which keeps the shorter one for each pair.

    The new ones are rounded, so that they are the same after model.yaml is written and read again.
    """
    rounded = {pair: round(x, 3) for pair, x in seen.items()}
    return {**known, **{pair: min(x, known.get(pair, x)) for pair, x in rounded.items()}}


def to_entries(distances: Distances | None) -> dict[str, Any]:
    """The entries that store a record in the metadata of a file."""
    if distances is None:
        return {}
    return {KEY: {"-".join(pair): x for pair, x in sorted(distances.items())}}


def from_entries(metadata: Mapping[str, Any]) -> Distances | None:
    """Read and check the record in the metadata of a file, if there is one."""
    if (given := metadata.get(KEY)) is None:
        return None
    distances: dict[tuple[str, str], float] = {}
    for key, x in given.items() if isinstance(given, dict) else [(given, 0)]:
        first, _, second = str(key).partition("-")
        is_length = type(x) in (int, float) and 0 < x < math.inf
        if not (is_length and first in SYMBOLS and second in SYMBOLS):
            raise ModelError(
                f"{KEY} must hold entries such as `Al-Cu: 2.3`, in Å, but {str(key)[:40]!r} is "
                f"not such an entry. Correct it, or remove {KEY}."
            )
        distances[min(first, second), max(first, second)] = float(x)
    return distances
