"""What a fit records about its data in model.yaml, beside the model's instructions.

The record never changes a prediction. It says how far the predictions can be trusted.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.errors import ModelError

Distances = Mapping[tuple[str, str], float]  # in Å, by pair in alphabetical order

DISTANCES_KEY, FREE_ATOMS_KEY = "shortest_distances", "free_atoms"
# Where the energy of a free atom came from: an isolated atom in the data, the user, or a table.
FREE_ATOM_SOURCES = "data", "given", "estimate"


@dataclass(frozen=True)
class FitRecord:
    """The record of a model. That of a model which another program has fitted is empty."""

    # The shortest distance of each pair of elements in the training data, so that MD can warn when
    # two atoms come much closer. A missing pair was never seen as neighbours. None means that the
    # model may have been trained on anything.
    shortest_distances: Distances | None = None
    # The elements whose free atom has a meaningful energy, each with one of FREE_ATOM_SOURCES.
    free_atoms: Mapping[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.shortest_distances is not None or bool(self.free_atoms)

    def of_elements(self, elements: Iterable[str]) -> "FitRecord":
        """The part that concerns only these elements."""
        kept, distances = set(elements), self.shortest_distances
        return FitRecord(
            distances and {pair: x for pair, x in distances.items() if kept.issuperset(pair)},
            {symbol: source for symbol, source in self.free_atoms.items() if symbol in kept},
        )

    def to_entries(self) -> dict[str, Any]:
        """The entries that store it in the metadata of a file."""
        entries: dict[str, Any] = {}
        if self.shortest_distances is not None:
            pairs = sorted(self.shortest_distances.items())
            entries[DISTANCES_KEY] = {"-".join(pair): x for pair, x in pairs}
        if self.free_atoms:
            entries[FREE_ATOMS_KEY] = dict(self.free_atoms)
        return entries

    @classmethod
    def from_entries(cls, metadata: Mapping[str, Any]) -> "FitRecord":
        """Read and check the record in the metadata of a file."""
        distances, free_atoms = metadata.get(DISTANCES_KEY), metadata.get(FREE_ATOMS_KEY) or {}
        if not isinstance(free_atoms, dict) or not all(
            symbol in SYMBOLS and source in FREE_ATOM_SOURCES
            for symbol, source in free_atoms.items()
        ):
            raise ModelError(
                f"{FREE_ATOMS_KEY} must hold entries such as `Al: estimate`, each with one of "
                f"{', '.join(FREE_ATOM_SOURCES)}. Correct it, or remove {FREE_ATOMS_KEY}."
            )
        return cls(None if distances is None else _checked_distances(distances), dict(free_atoms))


def _checked_distances(given: Any) -> Distances:
    distances: dict[tuple[str, str], float] = {}
    for key, x in given.items() if isinstance(given, dict) else [(given, 0)]:
        first, _, second = str(key).partition("-")
        is_length = type(x) in (int, float) and 0 < x < math.inf
        if not (is_length and first in SYMBOLS and second in SYMBOLS):
            raise ModelError(
                f"{DISTANCES_KEY} must hold entries such as `Al-Cu: 2.3`, in Å, but "
                f"{str(key)[:40]!r} is not such an entry. Correct it, or remove {DISTANCES_KEY}."
            )
        distances[min(first, second), max(first, second)] = float(x)
    return distances


class InstructionDict(dict[str, Any]):
    """A model's instructions by name, together with its record.

    Scripts pass the instructions alone from `load_instructions` to a model, and on to a new
    model.yaml. They are an ordinary dict to such a script, and the record is not lost on the way.
    """

    def __init__(
        self, instructions: Mapping[str, Any] | Iterable[Any] = (), record: FitRecord | None = None
    ) -> None:
        if isinstance(instructions, Mapping):
            super().__init__(instructions)
        else:
            listed: Iterable[Any] = instructions
            super().__init__((item.name, item) for item in listed)
        self.record = record or FitRecord()

    def copy(self) -> "InstructionDict":
        """A copy that has the same record. The result of `|` keeps it too."""
        return InstructionDict(self, self.record)

    def __or__(self, other: Any) -> "InstructionDict":  # type: ignore[override]
        return InstructionDict({**self, **other}, self.record)


def recorded(instructions: object) -> FitRecord:
    """The record that comes with these instructions. That of a plain dict or list is empty."""
    return instructions.record if isinstance(instructions, InstructionDict) else FitRecord()
