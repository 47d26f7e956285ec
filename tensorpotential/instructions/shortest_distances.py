"""How close the atoms of each pair of elements came in the data of a model's recorded fits.

A model's first instruction carries this record, so it goes wherever the instructions go. A pair
that it lacks was never seen as neighbours. A model without a record, None, may have seen anything.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from tensorpotential.chemistry import SYMBOLS
from tensorpotential.errors import ModelError
from tensorpotential.instructions.instruction import Instruction, in_sequence

Distances = Mapping[tuple[str, str], float]  # in Å, by pair in alphabetical order
Instructions = Mapping[str, Instruction] | Iterable[Instruction]

KEY = "shortest_distances"


def recorded(instructions: Instructions) -> Distances | None:
    """For the elements that the instructions still have."""
    items = in_sequence(instructions)
    distances = (items[0].__pydantic_private__ or {}).get(KEY) if items else None
    if distances is None:
        return None
    elements = {symbol for item in items for symbol in getattr(item, "element_map", None) or ()}
    return {pair: x for pair, x in distances.items() if elements.issuperset(pair)}


def with_record(instructions: Instructions, distances: Distances | None) -> tuple[Instruction, ...]:
    first, *others = in_sequence(instructions)
    first = first.model_copy()
    assert first.__pydantic_private__ is not None
    first.__pydantic_private__[KEY] = distances
    return first, *others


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
