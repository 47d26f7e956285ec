"""Cuts a data file into chunks, and makes one shard of each chunk."""

import dataclasses
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.data.frame import Frame, ReadOptions
from tensorpotential.data.io import extxyz
from tensorpotential.data.labels.framing import Notes, make_frame
from tensorpotential.data.reading import finish_record, format_of, read_records
from tensorpotential.data.record import Record
from tensorpotential.data.shards.format import encode_record, encode_shard
from tensorpotential.errors import DataError, StructureError
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.instructions.builtin.cutoffs import cutoff_matrix

CHUNK_FRAMES, CHUNK_ATOMS = 1000, 50_000  # a chunk ends when it reaches either


@dataclass(frozen=True)
class Recipe:
    """The options that a shard and its statistics depend on."""

    options: ReadOptions
    energy_column: str | None  # energy, energy_corrected, or None for whichever there is
    cutoff: float
    cutoff_dict: dict[str, float] | str | None


def split_chunks(path: Path, options: ReadOptions) -> Iterator[list[Any]]:
    """Yield the structures of a file in lists, one for each shard.

    Those of an extxyz file are still text, so that the workers can parse them in parallel. Those of
    other formats are records.
    """
    is_text = format_of(path) == "extxyz"
    items: Iterator[Any] = extxyz.split_blocks(path) if is_text else read_records(path, options)
    chunk, atoms = [], 0
    for item in items:
        chunk.append(item)
        atoms += item.atom_count
        if len(chunk) >= CHUNK_FRAMES or atoms >= CHUNK_ATOMS:
            yield chunk
            chunk, atoms = [], 0
    if chunk:
        yield chunk


def make_shard(chunk: list[Any], source: str, recipe: Recipe) -> tuple[bytes, dict[str, Any]]:
    """Return the bytes of a shard, and the facts about it for the manifest and the statistics."""
    notes: Notes = Counter()
    frames = []
    for item in chunk:
        if not isinstance(item, Record):
            parse = partial(extxyz.parse_block, item, source)
            item = finish_record(parse, item.number, recipe.options)
        frame = make_frame(item, source, recipe.options, notes)
        if recipe.energy_column == "energy":
            frame = dataclasses.replace(frame, corrected_energy=None)
        frames.append(frame)
    content = encode_shard([encode_record(frame) for frame in frames])
    first_seen: dict[str, int] = {}
    for frame in frames:
        for number in set(frame.structure.numbers.tolist()):
            first_seen.setdefault(SYMBOLS[number], frame.index)
    forces = [x for frame in frames if (x := frame.known_forces) is not None]
    return content, {
        "first_frame": frames[0].index,
        "records": len(frames),
        "bytes": len(content),
        "crc32": zlib.crc32(content),
        "atoms": sum(frame.atom_count for frame in frames),
        "bonds": _count_bonds(frames, sorted(first_seen), recipe),
        "atoms_with_forces": sum(map(len, forces)),
        "sum_sqr_forces": sum(float(np.square(x).sum()) for x in forces),
        "corrected": sum(frame.corrected_energy is not None for frame in frames),
        "with_energy": sum((x.energy, x.corrected_energy) != (None, None) for x in frames),
        "elements": dict(sorted(first_seen.items())),
        "notes": sorted([*key, count] for key, count in notes.items()),
    }


def _count_bonds(frames: list[Frame], elements: list[str], recipe: Recipe) -> int:
    """Count the bonds. An atom without neighbours counts as one bond, as in upstream GRACE."""
    finder = BondFinder(elements, cutoff_matrix(recipe.cutoff_dict or {}, elements, recipe.cutoff))
    species = np.zeros(len(SYMBOLS), int)  # a table is faster than `species_of` for each frame
    species[[SYMBOLS.index(symbol) for symbol in elements]] = range(len(elements))
    total = 0
    for frame in frames:
        try:
            centers = finder(frame.structure, species[frame.structure.numbers]).centers
        except StructureError as error:
            raise DataError(f"{frame.place}: {error}") from None
        total += int(np.maximum(np.bincount(centers, minlength=frame.atom_count), 1).sum())
    return total
