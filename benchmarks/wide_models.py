"""The benchmarks' models that this package makes itself, with random weights."""

import tempfile
from pathlib import Path

import published_graphs

from tensorpotential import load_model
from tensorpotential._support.atomic_write import write_atomically
from tensorpotential.instructions.model_yaml import encode_model_yaml
from tensorpotential.model import Model
from tensorpotential.model.formats.checkpoint import encode_checkpoint
from tensorpotential.potentials import get_preset, get_preset_settings

FOUR = ["Mo", "Nb", "Ta", "W"]
MANY = "Ag Al Au Co Cr Cu Fe Hf Ir Mg Mn Mo Nb Ni Os Pd Pt Re Rh Ru Ta Ti V W Zr".split()
# The presets of upstream/upstream_bench.py, for benchmarks that do without upstream GRACE.
PRESETS = {
    "fs": ("FS", "medium", "float64"),
    "1layer": ("GRACE_1LAYER_latest", "medium", "float32"),
    "1layer_large": ("GRACE_1LAYER_latest", "large", "float32"),
    "2layer": ("GRACE_2LAYER_latest", "small", "float32"),
    "2layer_fp64": ("GRACE_2LAYER_latest", "small", "float64"),
    "2layer_large": ("GRACE_2LAYER_latest", "large", "float32"),
}


def three_layers(folder: Path) -> None:
    published_graphs.write("GRACE-3L-OMAT-large", folder, FOUR)


def many_elements(folder: Path) -> None:
    preset, elements = "GRACE_2LAYER_latest", {symbol: k for k, symbol in enumerate(MANY)}
    settings = {**get_preset_settings(preset)["large"], "avg_n_neigh": 58.0}
    save(Model(get_preset(preset)(elements, **settings), dtype="float32"), folder)


def save(model: Model, folder: Path) -> None:
    description = encode_model_yaml(model.instructions, model.dtype)
    files = encode_checkpoint(model, folder / "checkpoint")
    write_atomically({folder / "model.yaml": description, **files})


MAKERS = {"3layer": three_layers, "2layer_25_elements": many_elements}


def write(folder: Path) -> None:
    MAKERS[folder.name](folder)


def made_here(name: str) -> Model:
    """One of PRESETS or MAKERS."""
    if name in PRESETS:
        preset, size, dtype = PRESETS[name]
        settings = {**get_preset_settings(preset)[size], "avg_n_neigh": 58.0}
        elements = {symbol: k for k, symbol in enumerate(FOUR)}
        return Model(get_preset(preset)(elements, **settings), dtype=dtype)
    with tempfile.TemporaryDirectory() as folder:
        MAKERS[name](Path(folder))
        return load_model(folder)
