"""Cuts a structure into chunks of atoms that all have the same shape.

XLA compiles a program again for each new shape of its arrays. With fixed chunks it compiles once,
whatever the size of the structure.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorpotential.execution.structure import Bonds
from tensorpotential.program.arrays import Array
from tensorpotential.program.cost import multiply_adds
from tensorpotential.program.graph import Program

# The number of slots for bonds in one chunk. A CPU is fastest when a chunk fits its cache, unless
# the model is so cheap that the overhead of each call matters. A GPU is fastest with large chunks.
_SLOTS_ON_CPU, _SLOTS_FOR_CHEAP_MODELS, _SLOTS_ON_GPU = 2048, 4096, 1 << 17
_CHEAP = 2_000_000  # multiply-adds per atom
_NARROWEST = 32  # an atom's own values take about as much room as this many bonds'
_HEADROOM = 1.05  # a factor on the width, for neighbours that an atom may gain
_GROWTH = 1.5  # the least factor by which the width grows when a compiled shape is too narrow
_MOST_WASTE = 4  # a compiled shape is reused while it is at most this many times too large
_FEWEST_SLOTS = 1024  # below this many bonds, a call costs the same whatever its size


class Shape(NamedTuple):
    """The size of a chunk."""

    atoms: int
    width: int  # slots for the bonds of each atom


def most_slots(program: Program, on_cpu: bool) -> int:
    """The number of slots for bonds that one chunk should have at most."""
    is_cheap = sum(map(multiply_adds, program.nodes)) < _CHEAP
    return (_SLOTS_FOR_CHEAP_MODELS if is_cheap else _SLOTS_ON_CPU) if on_cpu else _SLOTS_ON_GPU


def even_shape(atoms: int, neighbors: int, most_slots: int) -> Shape:
    """Choose the shape with the least padding, for frameworks that need not compile it."""
    width = max(neighbors, 1)
    count = math.ceil(atoms / max(most_slots // max(width, _NARROWEST), 1))
    return Shape(math.ceil(atoms / count) if count else 1, width)


def choose_shape(
    compiled: Sequence[Shape], atoms: int, neighbors: int, most_slots: int, nearby: int = 0
) -> Shape:
    """Choose one of the shapes that are already compiled, or a new one if none is suitable.

    `neighbors` is the most that any atom has now, and `nearby` is the most that one may soon have.
    """

    def cost(shape: Shape) -> int:
        return math.ceil(atoms / shape.atoms) * max(shape.atoms * shape.width, _FEWEST_SLOTS)

    widest = max((shape.width for shape in compiled), default=0)
    wanted = max(nearby, neighbors * _HEADROOM + 2, widest * _GROWTH if neighbors > widest else 0)
    width = 4 * math.ceil(wanted / 4)
    enough = 4 ** math.ceil(math.log(max(atoms, _FEWEST_SLOTS / width, 1), 4))
    fresh = Shape(max(min(enough, most_slots // width), 1), width)
    best = min((shape for shape in compiled if shape.width >= neighbors), key=cost, default=fresh)
    return best if cost(best) <= _MOST_WASTE * cost(fresh) else fresh


class Chunk(NamedTuple):
    """The inputs for one chunk. Slot k is for a bond of the chunk's atom k // width."""

    species: Array
    neighbor_species: Array
    vectors: Array
    used: Array


@dataclass(frozen=True)
class Placement:
    """Where a chunk's atoms and bonds are in the structure. Padding refers to atom 0."""

    atoms: np.ndarray
    neighbors: np.ndarray
    bonds: slice  # those that fill the used slots, in order


def split(
    species: np.ndarray, bonds: Bonds, shape: Shape, far: float
) -> Iterator[tuple[Chunk, Placement]]:
    """Cut a structure into chunks. Unused slots get the coordinates `far`, beyond the cutoff."""
    starts = np.searchsorted(bonds.centers, np.arange(len(species) + 1))
    for first in range(0, len(species), shape.atoms):
        last = min(first + shape.atoms, len(species))
        atoms, counts = np.zeros((2, shape.atoms), np.int32)
        atoms[: last - first] = range(first, last)
        counts[: last - first] = np.diff(starts[first : last + 1])
        used = (np.arange(shape.width) < counts[:, None]).ravel()
        some = slice(starts[first], starts[last])
        neighbors, vectors = np.zeros(len(used), np.int32), np.full((len(used), 3), far)
        neighbors[used], vectors[used] = bonds.neighbors[some], bonds.vectors[some]
        chunk = Chunk(species[atoms], species[neighbors], vectors, used)
        yield chunk, Placement(atoms, neighbors, some)
