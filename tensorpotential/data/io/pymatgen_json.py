"""Reads JSON files of pymatgen's structures with their labels, such as MatPES and MPtrj.

The structures are read as plain data. pymatgen's own decoder is not safe for this, because it
imports the modules that a file names.
"""

import itertools
import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential._support.limits import MAX_FRAME_CHARACTERS
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.files import open_text
from tensorpotential.data.labels.keys import meaning
from tensorpotential.data.record import (
    ATOMIC_NUMBERS,
    UNKNOWN_UNIT,
    Record,
    RecordMaker,
    checked_structure,
    reals_or_none,
    to_reals,
)
from tensorpotential.errors import DataError
from tensorpotential.execution.structure import Structure

# With one of these keys, an entry is from the Materials Project, whose stress is in VASP's -kbar.
_OF_MATERIALS_PROJECT = ("matpes_id", "mp_id")
_BETWEEN = re.compile(r"[\s,\]]*")  # what separates the items of a list


def is_pymatgen_json(start: str) -> bool:
    """Whether a file that begins with this text holds pymatgen's structures."""
    has_structure = re.search(r'"(structure|sites|matpes_id)"\s*:', start)
    return bool(start.lstrip()[:1] in ("[", "{") and has_structure and '"numbers"' not in start)


def read_pymatgen_json(path: Path, options: ReadOptions) -> Iterator[RecordMaker]:
    """Read the entries of a JSON list, of JSON Lines, or of mappings from names to entries."""
    entries = itertools.chain.from_iterable(map(_entries, _documents(path)))
    for index, entry in enumerate(entries):
        yield partial(_record, entry, f"{path}, structure {index}")


def _documents(path: Path) -> Iterator[Any]:
    """Yield the items of a JSON list, or the lines of JSON Lines.

    They are decoded one at a time, because MatPES is several gigabytes large.
    """
    decode = json.JSONDecoder().raw_decode
    with open_text(path) as file:
        text, count = file.read(1 << 20).lstrip(), 0
        is_open = text.startswith("[")
        at = int(is_open)
        while True:
            gap = _BETWEEN.match(text, at)
            assert gap
            at, is_open = gap.end(), is_open and "]" not in gap[0]
            try:
                document, at = decode(text, at)
            except (ValueError, RecursionError) as error:
                text, more = text[at:], file.read(max(len(text) - at, 1 << 20))
                if not (text or more or is_open):
                    return
                if not more or len(text) > MAX_FRAME_CHARACTERS:
                    why = getattr(error, "msg", "too deeply nested")
                    raise DataError(
                        f"{path}: item {count} is cut short, not JSON ({why}), or longer than "
                        f"{MAX_FRAME_CHARACTERS >> 20} MiB. Save a list of entries, or one entry "
                        "on each line."
                    ) from None
                text, at = text + more, 0
            else:
                yield document
                count += 1


def _entries(document: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Yield the mappings within a document that hold a structure."""
    if isinstance(document, dict) and ("structure" in document or "sites" in document):
        yield document
    elif isinstance(document, dict | list) and depth < 4:
        for item in document.values() if isinstance(document, dict) else document:
            yield from _entries(item, depth + 1)


def _record(entry: dict[str, Any], place: str) -> Record:
    record = Record(_structure(entry.get("structure", entry), place), place)
    layout = ("structure", "sites", "lattice", "@module", "@class", "@version")
    values = {key: x for key, x in entry.items() if key not in layout and x is not None}
    for name in ("outputs", "output", "properties"):
        values = (values.pop(name) if isinstance(values.get(name), dict) else {}) | values
    if "uncorrected_total_energy" in values:  # in MPtrj, only this energy matches the forces
        values["mp_corrected"] = values.pop("corrected_total_energy", None)
    for key, value in values.items():
        if meaning(key) and isinstance(value, list) and (array := reals_or_none(value)) is not None:
            values[key] = array
    record.add(values, "data")
    is_known = any(key in entry for key in _OF_MATERIALS_PROJECT)
    record.units = {"stress": "-kbar" if is_known else UNKNOWN_UNIT}
    return record


def _structure(source: Any, place: str) -> Structure:
    """Convert what pymatgen's `Structure.as_dict()` or `Molecule.as_dict()` gives."""
    try:
        lattice, sites = source.get("lattice"), source["sites"]
        cell = to_reals(lattice["matrix"]) if lattice else np.zeros((3, 3))
        pbc = lattice.get("pbc", [True] * 3) if lattice else [False] * 3
        positions = [x["xyz"] if "xyz" in x else to_reals(x["abc"]) @ cell for x in sites]
        is_ordered = all(len(x["species"]) == x["species"][0].get("occu", 1) == 1 for x in sites)
        numbers = [ATOMIC_NUMBERS.get(x["species"][0]["element"], 0) for x in sites]
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        raise DataError(
            f"{place}: `structure` is not what pymatgen's Structure.as_dict() gives. Remove it."
        ) from None
    if not is_ordered:
        raise DataError(f"{place}: a site is only partly occupied. Remove this structure.")
    return checked_structure(numbers, positions, cell, pbc, place)
