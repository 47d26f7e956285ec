"""Writes the programs and structures that gpu.py runs. A test says when they are out of date."""

import json
import lzma
import sys
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential import Model
from tensorpotential._support.atomic_write import write_atomically
from tensorpotential.execution.bonds import find_bonds, in_slots, most_neighbors
from tensorpotential.execution.structure import species_of
from tensorpotential.potentials import get_preset, get_preset_settings
from tensorpotential.program.passes.prune import prune_rows
from tensorpotential.program.schedule import Schedule
from tensorpotential.program.serialization import to_plain_data

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))

import support

PRESETS = {
    "fs": ("FS", "medium", "float64"),
    "1layer": ("GRACE_1LAYER_latest", "medium", "float32"),
    "1layer_large": ("GRACE_1LAYER_latest", "large", "float32"),
    "2layer": ("GRACE_2LAYER_latest", "small", "float32"),
    "2layer_fp64": ("GRACE_2LAYER_latest", "small", "float64"),
    "2layer_large": ("GRACE_2LAYER_latest", "large", "float32"),
}


def described(model: Model) -> dict[str, Any]:
    program, arrays = to_plain_data(Schedule(prune_rows(model.lowered.program), []))
    listed = {name: [x.dtype.name, x.shape, x.ravel().tolist()] for name, x in arrays.items()}
    return {"program": program, "arrays": listed, "precision": model.dtype}


def case_entry(case: str) -> dict[str, Any]:
    model, weights = support.model(case), {}
    checkpoint = (support.CASES / case / "checkpoint.data-00000-of-00001").read_bytes()
    for name, x in model.weights.items():
        offset = checkpoint.find(x.tobytes())
        where = {"offset": offset} if offset >= 0 else {"values": x.ravel().tolist()}
        weights[name] = {"shape": x.shape, "dtype": x.dtype.name, **where}
    found = {}
    for name, atoms in support.structures(case).items():
        structure, species = support.structure_of(atoms), species_of(atoms.numbers, model.elements)
        found[name] = (
            structure,
            species,
            find_bonds(structure, species, model.lowered.program.cutoffs),
        )
    width = max(most_neighbors(bonds) for *_, bonds in found.values())
    structures = {
        name: [
            *(x.tolist() for x in (species, structure.positions, structure.cell)),
            [x.tolist() for x in in_slots(structure, bonds, width)],
        ]
        for name, (structure, species, bonds) in found.items()
    }
    return described(model) | dict(
        weights=weights, structures=structures, bound=support.bound(case)
    )


def model_entry(name: str) -> dict[str, Any]:
    preset, size, dtype = PRESETS[name]
    settings = {**get_preset_settings(preset)[size], "avg_n_neigh": 58.0}
    elements = {symbol: k for k, symbol in enumerate(["Mo", "Nb", "Ta", "W"])}
    model, weights = Model(get_preset(preset)(elements, **settings), dtype=dtype), {}
    for key, x in model.weights.items():
        if model.lowered.weights[key].trainable:
            source = {"normal": [round(float(x.mean()), 3), max(round(float(x.std()), 3), 0.01)]}
        else:
            source = {"values": x.ravel().tolist()}
        weights[key] = {"shape": np.shape(x), **source}
    return described(model) | {"weights": weights}


if __name__ == "__main__":
    inputs = {
        "cases": {case: case_entry(case) for case in support.CASE_NAMES},
        "models": {name: model_entry(name) for name in PRESETS},
    }
    text = json.dumps(inputs, separators=(",", ":"))
    write_atomically({HERE / "gpu_inputs.json.xz": lzma.compress(text.encode(), preset=9)})
