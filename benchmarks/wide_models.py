"""Two models that the reference's benchmark lacks, with random weights."""

from pathlib import Path

import yaml

from tensorpotential.atomic_write import write_atomically
from tensorpotential.formats.checkpoint_writer import encode_checkpoint
from tensorpotential.instructions.codec import encode_model_yaml, read_model_yaml
from tensorpotential.model import Model
from tensorpotential.potentials import get_preset, get_preset_settings

ROOT = Path(__file__).resolve().parents[1]
FOUR = ["Mo", "Nb", "Ta", "W"]
MANY = "Ag Al Au Co Cr Cu Fe Hf Ir Mg Mn Mo Nb Ni Os Pd Pt Re Rh Ru Ta Ti V W Zr".split()


def three_layers(folder: Path) -> Model:
    """The case 3layer with the widths of GRACE-3L-OMAT-large; where unknown, the largest."""
    document = yaml.safe_load((ROOT / "tests/cases/3layer/model.yaml").read_text())
    for name, item in document["instructions"].items():
        widths = {"n_rad_max": 64, "rank": 64, "embedding_size": 64, "number_of_atom_types": 4}
        widths["n_out"] = {"eq": 64, "rh": 32, "ou": 1}.get(name[:2], 128)
        widths["hidden_layers"] = [64] if name == "out1" else [256, 128]
        widths["element_map"] = {symbol: k for k, symbol in enumerate(FOUR)}
        item |= {key: value for key, value in widths.items() if item.get(key)}
        if isinstance(item.get("atomic_shift_map"), dict):
            item["atomic_shift_map"] = None
    write_atomically({folder / "model.yaml": yaml.safe_dump(document, sort_keys=False).encode()})
    return Model(read_model_yaml(folder / "model.yaml").instructions, dtype="float32")


def many_elements(folder: Path) -> Model:
    preset, elements = "GRACE_2LAYER_latest", {symbol: k for k, symbol in enumerate(MANY)}
    settings = {**get_preset_settings(preset)["large"], "avg_n_neigh": 58.0}
    return Model(get_preset(preset)(elements, **settings), dtype="float32")


MAKERS = {"3layer": three_layers, "2layer_25_elements": many_elements}


def write(folder: Path) -> None:
    model = MAKERS[folder.name](folder)
    description = encode_model_yaml(list(model.instructions.values()), model.dtype)
    files = encode_checkpoint(model, folder / "checkpoint")
    write_atomically({folder / "model.yaml": description, **files})
