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
        is_mapping = isinstance(instructions, Mapping)
        super().__init__(instructions if is_mapping else {x.name: x for x in instructions})  # type: ignore
        self.shortest_distances = shortest_distances


def recorded(instructions: object) -> Distances | None:
    """The record that comes with these instructions. A plain dict or list has none."""
    return instructions.shortest_distances if isinstance(instructions, InstructionDict) else None


def of_elements(distances: Distances | None, elements: Iterable[str]) -> Distances | None:
    """The part of a record that concerns only these elements."""
    kept = set(elements)
    return distances and {pair: x for pair, x in distances.items() if kept.issuperset(pair)}


def merged(known: Distances, seen: Distances) -> Distances:
    """New distances are rounded, so that model.yaml holds all of their digits."""
    rounded = {pair: round(x, 3) for pair, x in seen.items()}
    return {**known, **{pair: min(x, known.get(pair, x)) for pair, x in rounded.items()}}


def to_entries(distances: Distances | None) -> dict[str, Any]:
    """What a file's metadata get."""
    if distances is None:
        return {}
    return {KEY: {"-".join(pair): x for pair, x in sorted(distances.items())}}


def from_entries(metadata: Mapping[str, Any]) -> Distances | None:
    if (given := metadata.get(KEY)) is None:
        return None
    distances: dict[tuple[str, str], float] = {}
    for key, x in given.items() if isinstance(given, dict) else [(given, 0)]:
        first, _, second = str(key).partition("-")
        is_length = type(x) in (int, float) and 0 < x < math.inf
        if not (is_length and first in SYMBOLS and second in SYMBOLS):
            raise ModelError(
                f"{KEY} must hold entries such as `Al-Cu: 2.3`, in Å, and {str(key)[:40]!r} is "
                f"none. Correct it, or remove {KEY}."
            )
        distances[min(first, second), max(first, second)] = float(x)
    return distances
