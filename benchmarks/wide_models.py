"""Two models that upstream GRACE's benchmark lacks, with random weights."""

from pathlib import Path

import published_graphs

from tensorpotential._support.atomic_write import write_atomically
from tensorpotential.instructions.model_yaml import encode_model_yaml
from tensorpotential.model import Model
from tensorpotential.model.formats.checkpoint import encode_checkpoint
from tensorpotential.potentials import get_preset, get_preset_settings

FOUR = ["Mo", "Nb", "Ta", "W"]
MANY = "Ag Al Au Co Cr Cu Fe Hf Ir Mg Mn Mo Nb Ni Os Pd Pt Re Rh Ru Ta Ti V W Zr".split()


def three_layers(folder: Path) -> None:
    published_graphs.write("GRACE-3L-OMAT-large", folder, FOUR)


def many_elements(folder: Path) -> None:
    preset, elements = "GRACE_2LAYER_latest", {symbol: k for k, symbol in enumerate(MANY)}
    settings = {**get_preset_settings(preset)["large"], "avg_n_neigh": 58.0}
    model = Model(get_preset(preset)(elements, **settings), dtype="float32")
    description = encode_model_yaml(model.instructions, model.dtype)
    files = encode_checkpoint(model, folder / "checkpoint")
    write_atomically({folder / "model.yaml": description, **files})


MAKERS = {"3layer": three_layers, "2layer_25_elements": many_elements}


def write(folder: Path) -> None:
    MAKERS[folder.name](folder)
