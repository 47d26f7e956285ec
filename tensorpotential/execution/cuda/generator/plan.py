"""What the generator hands to the launcher: kernels, buffers and launches, all as plain data.

Each atom has a *slot*. Slots come in *tiles* of 32, and all atoms of a tile are of one element. A
value of atoms is an array [tile, row, slot in the tile, channel]. Its channels are padded to a
multiple of 4, and the padding may hold anything. An atom's bonds come in *batches* of 32, and a
value of bonds is [slot, batch, field, bond in the batch].

The launcher takes a *chunk* of tiles at a time through all launches of a stage.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

TILE = 32
SIZES = {"int": 4, "float": 4, "double": 8, "Fixed": 8}  # in bytes

# How long a buffer lives, and who fills it:
#   constant  weights and tables, which are uploaded once
#   given     the launcher's own, which it knows by name
#   chunk     needed only for the chunk at hand
#   kept      for all atoms, from one stage to a later one
#   summed    like kept, but zero at the start of a step, because neighbours add to it
Life = Literal["constant", "given", "chunk", "kept", "summed"]


class UnsupportedError(Exception):
    """The program has a part that the generator cannot write. The CPU engine then runs it."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def padded(channels: int) -> int:
    """The room that these channels take in a value of atoms."""
    return 4 * ceil_div(channels, 4)


@dataclass(eq=False)
class Buffer:
    """An array on the card."""

    ctype: str
    life: Life
    count: int = 0  # the entries for each slot, or for each batch of bonds
    per_batch: bool = False
    name: str = ""  # if the source of a kernel refers to it by name
    data: np.ndarray | None = None  # of a constant

    @property
    def bytes(self) -> int:
        """For each slot, or for each batch of bonds."""
        return SIZES[self.ctype] * self.count


@dataclass(frozen=True)
class Argument:
    """A pointer that a kernel gets: to the chunk's first slot, or to slot 0 if `whole`."""

    buffer: Buffer
    whole: bool


@dataclass(frozen=True)
class Launch:
    """A call of kernel(int slots, int first_slot, int depth, int element_count, arguments…).

    `depth` is the number of batches that each slot has room for. Every `group` slots take `blocks`
    blocks of `threads` threads.
    """

    name: str
    label: str  # for people
    source: str
    arguments: tuple[Argument, ...]
    written: frozenset[Buffer]
    threads: int
    group: int
    blocks: int

    @property
    def buffers(self) -> list[Buffer]:
        return [argument.buffer for argument in self.arguments]


@dataclass(frozen=True)
class Value:
    """A value of atoms that leaves the card: the output, or what ghost atoms exchange."""

    buffer: Buffer
    ctype: str  # of the numbers that the host gets
    rows: int
    channels: int


@dataclass(frozen=True)
class Stage:
    """The launches of one stage, and the values that cross bonds after it."""

    launches: list[Launch]
    gathered: list[Value]  # later stages read these at neighbours
    scattered: list[Value]  # neighbours have added to these


@dataclass(frozen=True)
class Plan:
    """How to compute one output of a program, with or without the gradient.

    For each stage and chunk, the launcher finds the bonds, launches `geometry`, and then follows
    the stage's launches.
    """

    header: str  # each kernel compiles by itself behind this
    geometry: Launch
    stages: list[Stage]
    output: Value

    @property
    def launches(self) -> list[Launch]:
        return [self.geometry, *(launch for stage in self.stages for launch in stage.launches)]

    @property
    def sources(self) -> dict[str, str]:
        """The complete source of each kernel, by its name."""
        return {launch.name: self.header + launch.source for launch in self.launches}

    def without_gradient(self) -> "Plan":
        """Keep only the launches that the output needs. So no further kernels are compiled."""
        needed, gathered, stages = {self.output.buffer}, set[Buffer](), list[Stage]()
        for stage in reversed(self.stages):
            launches: list[Launch] = []
            for launch in reversed(stage.launches):
                if not needed.isdisjoint(x for x in launch.written if x.life != "given"):
                    launches.insert(0, launch)
                    needed.update(launch.buffers)
                    gathered.update(x.buffer for x in launch.arguments if x.whole)
            if launches:
                reads = [x for x in stage.gathered if x.buffer in gathered]
                stages.insert(0, Stage(launches, reads, _among(stage.scattered, needed)))
        return Plan(self.header, self.geometry, stages, self.output)

    def scratch_offsets(self) -> dict[Buffer, int]:
        """Place the chunk's values of atoms in one block. The offsets are in bytes per slot."""
        return _first_fit([launch.buffers for launch in self.launches])


def _among(values: Iterable[Value], buffers: set[Buffer]) -> list[Value]:
    return [value for value in values if value.buffer in buffers]


def _first_fit(uses: Sequence[list[Buffer]]) -> dict[Buffer, int]:
    """Give each buffer the first free place, which it holds from its first launch to its last."""
    last_use = {buffer: k for k, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    for k, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer.life != "chunk" or buffer.per_batch or buffer in offsets:
                continue
            place = 0
            for other in sorted((x for x in offsets if last_use[x] >= k), key=offsets.__getitem__):
                if place + buffer.bytes > offsets[other]:
                    place = max(place, offsets[other] + other.bytes)
            offsets[buffer] = place
    return offsets
