"""Puts whole structures side by side into arrays of a few fixed shapes, each compiled once.

A loss is a sum over structures, so a batch may be cut into any packs. Their size is chosen for the
device, and the memory of a fit does not depend on the size of its batches.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorpotential.program.arrays import Array
from tensorpotential.training.sets.samples import Sample


class PackShape(NamedTuple):
    """The sizes of a pack. A tile is a fixed number of bonds that all have the same centre."""

    atoms: int
    tiles: int  # if as many as atoms, tile k belongs to atom k
    width: int  # bonds in a tile

    def room_for(self, neighbor_counts: np.ndarray) -> tuple[int, int]:
        """The atoms and tiles that a structure takes."""
        return len(neighbor_counts), int(_tile_counts(neighbor_counts, self.width).sum())

    def holds(self, neighbor_counts: np.ndarray) -> bool:
        atoms, tiles = self.room_for(neighbor_counts)
        return atoms <= self.atoms and tiles <= self.tiles and (tiles == atoms or not self.is_dense)

    @property
    def is_dense(self) -> bool:
        return self.tiles == self.atoms


class Pack(NamedTuple):
    """Structures in arrays of a fixed shape.

    The padding has labels of weight zero, and belongs to the first atom and the first structure.
    """

    species: Array  # [atom]
    structures: Array  # [atom]
    is_real: Array  # [atom]
    centers: Array  # [tile]
    neighbors: Array  # [tile · width]
    used: Array  # [tile · width]
    vectors: Array  # [tile · width, 3]
    labels: Mapping[str, Array]  # [atom, …]; those of structure k are in row k


def _tile_counts(neighbor_counts: np.ndarray, width: int) -> np.ndarray:
    return np.maximum(-(-neighbor_counts // width), 1)


def fill(samples: Sequence[Sample], shape: PackShape, far: float) -> Pack:
    """Put these structures into a pack. Unused bonds get components of the size `far`."""
    species, structures = np.zeros((2, shape.atoms), np.int32)
    centers = np.zeros(shape.tiles, np.int32)
    slots = shape.tiles * shape.width
    neighbors, used = np.zeros(slots, np.int32), np.zeros(slots, bool)
    vectors = np.full((slots, 3), far)
    atom = tile = 0
    for number, sample in enumerate(samples):
        counts, bonds = sample.neighbor_counts, sample.bonds
        own, tiles = slice(atom, atom + len(counts)), _tile_counts(counts, shape.width)
        species[own], structures[own] = sample.species, number
        centers[tile : tile + tiles.sum()] = np.repeat(np.arange(own.start, own.stop), tiles)
        gaps = (tile + np.cumsum(tiles) - tiles) * shape.width - (np.cumsum(counts) - counts)
        places = gaps[bonds.centers] + np.arange(len(bonds.centers))
        neighbors[places], vectors[places] = bonds.neighbors + atom, bonds.vectors
        used[places] = True
        atom, tile = own.stop, tile + tiles.sum()

    labels = {}
    for name, first in samples[0].labels.items():
        labels[name] = np.zeros((shape.atoms, *first.shape[1:]))
        rows = np.concatenate([sample.labels[name] for sample in samples])
        labels[name][: len(rows)] = rows
    is_real = np.arange(shape.atoms) < atom
    return Pack(species, structures, is_real, centers, neighbors, used, vectors, labels)


@dataclass(frozen=True)
class Costs:
    """Estimates of the time that the parts of a pack take, in seconds."""

    atom: float
    bond: float
    split_tile: float  # for adding up an atom's tiles
    pack: float
    threads: int
    most_atoms: int  # beyond which a pack gains nothing

    def of(self, shape: PackShape) -> float:
        per_tile = shape.width * self.bond + (0 if shape.is_dense else self.split_tile)
        return self.pack + shape.atoms * self.atom + shape.tiles * per_tile


Plan = list[tuple[PackShape, list[int]]]


@dataclass(frozen=True)
class Packer:
    """Divides batches into packs. It sees each structure as its atoms' numbers of neighbours."""

    shapes: tuple[PackShape, ...]  # the cheapest first

    def plan(self, batch: Sequence[np.ndarray]) -> Plan:
        """Put each structure, from the largest down, into the first pack that has room for it."""
        packs: Plan = []
        free: list[tuple[int, int]] = []
        for number in sorted(range(len(batch)), key=lambda k: -len(batch[k])):
            counts = batch[number]
            most, rooms = counts.max(), {}
            for k, (shape, members) in enumerate(packs):
                if len(counts) > free[k][0] or (shape.is_dense and most > shape.width):
                    continue
                if shape not in rooms:
                    rooms[shape] = shape.room_for(counts)
                if rooms[shape][1] <= free[k][1]:
                    members.append(number)
                    free[k] = free[k][0] - len(counts), free[k][1] - rooms[shape][1]
                    break
            else:
                shape = self._shape_for(counts)
                atoms, tiles = shape.room_for(counts)
                packs.append((shape, [number]))
                free.append((shape.atoms - atoms, shape.tiles - tiles))
        return packs

    def _shape_for(self, counts: np.ndarray) -> PackShape:
        for shape in self.shapes:
            if shape.holds(counts):
                return shape
        # Only a sample of a large set is planned for. Outliers get shapes that double.
        atoms, tiles = shape.room_for(counts)
        factor = 2 ** math.ceil(math.log2(max(atoms / shape.atoms, tiles / shape.tiles, 1)))
        return PackShape(shape.atoms * factor, shape.tiles * factor + 1, shape.width)
