"""Reading the folders of DeePMD-kit, with dpdata."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential._support.extras import require
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.record import (
    ATOMIC_NUMBERS,
    Guard,
    Record,
    checked_structure,
    left_to_library,
)
from tensorpotential.errors import DataError

_LABELS = {"energies": "energy", "virials": "virial"}  # dpdata's names, and ours


def find_systems(top: Path) -> list[Path]:
    """The folders of DeePMD systems: `top` itself, or those at any depth below it."""
    walk = os.walk(top)
    return sorted(Path(folder) for folder, _, names in walk if "type.raw" in names)


def read_deepmd(top: Path, options: ReadOptions, guard: Guard) -> Iterator[Record]:
    """All frames of all systems, in the npy, raw or mixed layout."""
    index = 0
    for folder in find_systems(top):
        if not (folder / "type_map.raw").is_file() and not options.type_map:
            raise DataError(
                f"{folder} has no type_map.raw. To name the elements of the types 0, 1, … in "
                f"order, {options.how_to_set({'type_map': options.example_list})}."
            )
        with left_to_library(str(folder), "a DeePMD system", "Is it complete?", "dpdata"):
            systems = _load(folder, options)
        for data in systems:
            for at in range(len(data["coords"])):
                yield guard(partial(_record, data, at, index, f"{top}, structure {index}", folder))
                index += 1


def _load(folder: Path, options: ReadOptions) -> list[dict[str, Any]]:
    """dpdata calls NumPy's `load` as it is, which refuses pickles."""
    dpdata = require("dpdata", "data")
    sets = list(folder.glob("set.*"))
    is_mixed = any((x / "real_atom_types.npy").exists() for x in sets)
    for name in ("energy.npy", "force.npy", "virial.npy"):
        if 0 < sum((x / name).exists() for x in sets) < len(sets):  # dpdata would shift the labels
            raise DataError(f"{folder}: only some sets have {name}. Split it into two systems.")
    layout = dpdata.system.load_format("deepmd/" + ("npy" if sets else "raw") + "/mixed" * is_mixed)
    if is_mixed:
        systems = layout.from_labeled_system_mix(str(folder))
    else:
        systems = [layout.from_labeled_system(str(folder), type_map=options.type_map)]
    for data in systems:
        # Atoms of one element may be split into types such as Fe1 and Fe2.
        symbols = [name.rstrip("0123456789") for name in data["atom_names"]]
        data["numbers"] = np.array([ATOMIC_NUMBERS.get(x, 0) for x in symbols])
        if data["atom_types"].max() >= len(data["numbers"]) or data["atom_types"].min() < 0:
            raise DataError(f"{folder}: an atom's type has no element. Complete the type map.")
        for at in np.flatnonzero(data["numbers"][data["atom_types"]] == 0):
            name = data["atom_names"][data["atom_types"][at]]
            raise DataError(
                f"{folder}: {name!r} in type_map.raw is no chemical symbol. Correct it."
            )
        for key in ("cells", "forces", *_LABELS):
            if key in data and len(data[key]) != len(data["coords"]):
                raise DataError(f"{folder}: the {key} and the coordinates differ in number.")
    return systems


def _record(data: dict[str, Any], at: int, index: int, place: str, folder: Path) -> Record:
    numbers, pbc = data["numbers"][data["atom_types"]], [not data.get("nopbc")] * 3
    structure = checked_structure(numbers, data["coords"][at], data["cells"][at], pbc, place)
    values = {ours: data[key][at].astype(float) for key, ours in _LABELS.items() if key in data}
    arrays = {"forces": data["forces"][at].astype(float)} if "forces" in data else {}
    if "energy" in values:
        values["energy"] = values["energy"].item()
    return Record(structure, index, place, values | {"system": str(folder)}, arrays)
