"""Reads the folders of DeePMD-kit, with the library dpdata."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tensorpotential._support.extras import require
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.record import (
    Record,
    RecordMaker,
    atomic_numbers,
    checked_structure,
    library_errors,
)
from tensorpotential.errors import DataError

_LABELS = {"energies": "energy", "virials": "virial"}  # dpdata's names, and ours


def find_systems(top: Path) -> list[Path]:
    """Return the folders of DeePMD systems: `top` itself, or those at any depth below it."""
    walk = os.walk(top)
    return sorted(Path(folder) for folder, _, names in walk if "type.raw" in names)


def read_deepmd(top: Path, options: ReadOptions) -> Iterator[RecordMaker]:
    """Read all frames of all systems, in the npy, raw or mixed layout."""
    index = 0
    for folder in find_systems(top):
        if not (folder / "type_map.raw").is_file() and not options.type_map:
            cure = options.how_to_name_types("type_map")
            raise DataError(f"{folder} has no type_map.raw. {cure}")
        with library_errors(str(folder), "a DeePMD system", "Is it complete?", "dpdata"):
            systems = _load(folder, options)
        for data in systems:
            for at in range(len(data["coords"])):
                yield partial(_record, data, at, f"{top}, structure {index}", folder)
                index += 1


def _load(folder: Path, options: ReadOptions) -> list[dict[str, Any]]:
    """Return dpdata's arrays for the systems in one folder, with the atomic numbers added.

    This runs no code from the files: dpdata calls `np.load` with its default, which refuses
    pickles.
    """
    dpdata = require("dpdata", "data")
    sets = list(folder.glob("set.*"))
    is_mixed = any((x / "real_atom_types.npy").exists() for x in sets)
    for name in ("energy.npy", "force.npy", "virial.npy"):
        if 0 < sum((x / name).exists() for x in sets) < len(sets):  # dpdata would misalign them
            raise DataError(f"{folder}: only some sets have {name}. Split it into two systems.")
    layout = dpdata.system.load_format("deepmd/" + ("npy" if sets else "raw") + "/mixed" * is_mixed)
    if is_mixed:
        systems = layout.from_labeled_system_mix(str(folder))
    else:
        systems = [layout.from_labeled_system(str(folder), type_map=options.type_map)]
    for data in systems:
        # Atoms of one element may be split into types such as Fe1 and Fe2.
        symbols = [name.rstrip("0123456789") for name in data["atom_names"]]
        if data["atom_types"].max() >= len(symbols) or data["atom_types"].min() < 0:
            raise DataError(f"{folder}: an atom's type has no element. Complete the type map.")
        used = [symbols[kind] for kind in data["atom_types"]]
        data["numbers"] = atomic_numbers(used, f"{folder}, type_map.raw")
        for key in ("cells", "forces", *_LABELS):
            if key in data and len(data[key]) != len(data["coords"]):
                raise DataError(f"{folder}: the {key} and the coordinates differ in number.")
    return systems


def _record(data: dict[str, Any], at: int, place: str, folder: Path) -> Record:
    numbers, pbc = data["numbers"], [not data.get("nopbc")] * 3
    structure = checked_structure(numbers, data["coords"][at], data["cells"][at], pbc, place)
    values = {ours: data[key][at].astype(float) for key, ours in _LABELS.items() if key in data}
    arrays = {"forces": data["forces"][at].astype(float)} if "forces" in data else {}
    if "energy" in values:
        values["energy"] = values["energy"].item()
    return Record(structure, place, values | {"system": str(folder)}, arrays)
