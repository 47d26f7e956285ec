"""Rebuilds the graphs of ten published foundation models, and loads, exports and fine-tunes each.

The graphs are the golden cases of the same architecture with the published widths, elements and
keys. The weights are random, since the published ones may not be redistributed. The tests use the
narrow graphs; this script tries them at their true size, which takes about an hour.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
import yaml
from ase.build import bulk
from ase.calculators.emt import EMT

from tensorpotential._support.atomic_write import write_atomically
from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.instructions.model_yaml import read_model_yaml
from tensorpotential.model import Model
from tensorpotential.model.formats.checkpoint import encode_checkpoint
from tensorpotential.training.input.template import recommended_variables

CASES = Path(__file__).resolve().parents[1] / "tests" / "cases"
OMAT_ELEMENTS = sorted(set(SYMBOLS[1:95]) - {"Po", "At", "Rn", "Fr", "Ra"})
SMAX_ELEMENTS = sorted(SYMBOLS[1:89])

# Each graph's golden case, and its published number of weights in millions.
GRAPHS = {
    "GRACE-FS-OMAT": ("fs", 0.08),
    "GRACE-1L-OMAT-medium-base": ("1layer_latest", 4.46),
    "GRACE-1L-OMAT-large-base": ("1layer_latest", 8.95),
    "GRACE-1L-SMAX-large": ("1layer_latest", 8.86),
    "GRACE-2L-OAM": ("omat_2layer", 12.60),
    "GRACE-2L-OMAT-medium-base": ("omat_2layer_large", 21.76),
    "GRACE-2L-OMAT-large-base": ("omat_2layer_large", 26.39),
    "GRACE-2L-SMAX-medium": ("omat_2layer_large", 21.54),
    "GRACE-2L-SMAX-large": ("omat_2layer_large", 26.11),
    "GRACE-3L-OMAT-large": ("published_3l", 42.11),
}

Entries = dict[str, dict[str, Any]]  # what model.yaml says about each instruction


def _widths(name: str, instruction: str) -> dict[str, Any]:
    """The published widths. An instruction takes those whose keys it has."""
    depth = name.split("-")[1]
    widths: dict[str, Any] = {"embedding_size": 128 if depth in ("1L", "2L") else 64}
    layers = [256, 128] if depth == "3L" else [64, 64]
    widths["hidden_layers"] = [64] if "Target" in instruction or instruction == "out1" else layers
    if depth == "FS":
        crop = {"AA": 15, "AAA": 10, "AAAA": 5}.get(instruction)
        return widths | {"nfunc": 20, "n_rad_max": 20, "n_crop": crop, "n_in": [20, 15, 10, 5]}
    if depth == "1L":
        n_out = 17 if instruction == "rho" else 32 if "medium" in name else 64
        widths |= {"nfunc": 10, "n_rad_max": 32}
    elif name == "GRACE-2L-OAM":
        n_out = {"I0": 16, "I_out": 13}.get(instruction, 32)
        widths["n_rad_max"] = 32
    elif depth == "2L":
        of_tower = 42 if instruction.startswith("A") else 64
        n_out = {"I1": 12, "I": 32, "rho": 17, "I2": 17}.get(instruction, of_tower)
        widths["n_rad_max"] = 42 if instruction == "R" else 32
    else:
        is_narrow = instruction.endswith("_4_red") or instruction in ("A2_3_red", "A3_3_red")
        n_out = {"eq": 64, "rh": 32}.get(instruction[:2], 64 if is_narrow else 128)
        widths |= {"n_rad_max": 64, "rank": 64 if instruction.endswith("_2") else 32}
    return widths if widths["hidden_layers"] == [64] else widths | {"n_out": n_out}


def _rewire(name: str, entries: Entries) -> None:
    """Apply what sets this graph apart from its golden case, other than widths and elements."""
    if "FS" in name:
        leftovers = {"chemical_embedding": None, "downscale_embedding_size": 16}
        entries["R"] |= leftovers
        entries["E"] |= leftovers
        entries["RadialBasis"]["rcut"] = 6.0
        entries["FSOut2ScalarTarget"]["fs_parameters"] = [[1, 1], [1, 0.5], [0.1, 2], [0.5, 0.75]]
        entries["ConstantScaleShiftTarget"]["scale"] = 1.892985414710868
    if "1L" in name:
        del entries["ConstantScaleShiftTarget"]
    if "2L" in name and "medium" in name:  # messages up to l = 1
        entries["AAA"]["Lmax"], entries["I1"]["ls_max"], entries["I"]["ls_max"] = 1, [1] * 4, [1]
    if "SMAX" in name:
        basis = entries["RadialBasis"]
        entries["RadialBasis"] = {
            "__cls__": "tensorpotential.instructions.compute.BondSpecificRadialBasisFunction",
            **{key: basis[key] for key in ("name", "bonds", "basis_type", "nfunc")},
            "element_map": entries["Z"]["element_map"],
            "cutoff": 6.0,
            "cutoff_dict": "CUTOFF_2L",
            "cutoff_function_param": 16,
        }


def model_yaml(name: str, elements: Sequence[str] | None = None, narrow: bool = False) -> str:
    """The text of this graph's model.yaml, by default with all of its elements."""
    document = yaml.safe_load((CASES / GRAPHS[name][0] / "model.yaml").read_text())
    entries: Entries = document.get("instructions", document)
    _rewire(name, entries)
    elements = elements or (SMAX_ELEMENTS if "SMAX" in name else OMAT_ELEMENTS)
    for instruction, entry in entries.items():
        values = {
            "element_map": {symbol: k for k, symbol in enumerate(elements)},
            "number_of_atom_types": len(elements),
            "atomic_shift_map": {k: -0.1 * k for k in range(len(elements))},
            **({} if narrow else _widths(name, instruction)),
        }
        entry |= {key: value for key, value in values.items() if entry.get(key)}
    if name not in ("GRACE-FS-OMAT", "GRACE-2L-OAM"):  # these have the older form, in float64
        entries = {"metadata": {"param_dtype": "float32"}, "instructions": entries}
    return yaml.safe_dump(entries, sort_keys=False)


def write(
    name: str,
    folder: Path,
    elements: Sequence[str] | None = None,
    narrow: bool = False,
    dtype: str | None = None,
) -> Model:
    """Write model.yaml and a checkpoint of this graph into the folder, and return the model."""
    write_atomically({folder / "model.yaml": model_yaml(name, elements, narrow).encode()})
    instructions = read_model_yaml(folder / "model.yaml").instructions
    model = Model(instructions, dtype=dtype or instructions[0].origin_dtype)
    # Norms start with gains of zero, with which the layers before them would add nothing.
    zeros = {key: x for key, x in model.weights.items() if np.abs(x).max() < 1e-6}
    model = model.with_weights({key: np.full_like(x, 0.5) for key, x in zeros.items()})
    write_atomically(encode_checkpoint(model, folder / "checkpoint"))
    return model


def write_fit(name: str, folder: Path) -> None:
    """Write the data and input.yaml of a short fine-tuning of this foundation model."""
    cells = [bulk("Cu", a=3.7 + 0.03 * k, cubic=True) for k in range(6)]
    for k, atoms in enumerate(cells):
        atoms.symbols[: 1 + k % 3] = "Al"
        atoms.rattle(0.08, seed=k)
        atoms.calc = EMT()
        atoms.get_forces()
    ase.io.write(folder / "data.extxyz", cells)
    fit = {
        "loss": {"energy": {"weight": 1}, "forces": {"weight": 1}},
        "opt_params": {"learning_rate": 1e-3, "use_ema": False},
        "eval_init_stats": True,
        "maxiter": 2,
        "batch_size": 2,
    }
    if variables := recommended_variables(name):
        fit["trainable_variable_names"] = variables
    document = {
        "data": {"filename": "data.extxyz", "test_size": 0.34, "reference_energy": 0},
        "potential": {"finetune_foundation_model": name, "reduce_elements": True, "shift": "auto"},
        "fit": fit,
    }
    (folder / "input.yaml").write_text(yaml.safe_dump(document))


def try_out(name: str, folder: Path) -> bool:
    """Run the commands as a user would. Each export reads itself back and checks its results."""
    write(name, folder / "cache" / "checkpoints" / name)
    write_fit(name, folder)
    export = f"grace_utils -p {name} export"
    commands = [f"grace_predict -m {name} -d data.extxyz", f"{export} -n model.grace", export]
    commands += [f"{export} -n model.onnx", *[f"{export} -sf"] * ("FS" in name), "gracemaker"]
    environment = {**os.environ, "GRACE_CACHE": str(folder / "cache"), "GRACE_NO_UPDATE_CHECK": "1"}
    failures = 0
    for command in commands:
        start, line = time.monotonic(), f"{Path(sys.executable).parent}/{command}".split()
        done = subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)
        verdict = f"FAILED\n{done.stderr[-2000:]}" if done.returncode else "works"
        print(f"{name}: {command}: {time.monotonic() - start:.0f} s, {verdict}", flush=True)
        failures += bool(done.returncode)
    return not failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--folder", type=Path, help="keep the files here")
    arguments = parser.parse_args()
    kept = arguments.folder and contextlib.nullcontext(arguments.folder.resolve())
    with kept or tempfile.TemporaryDirectory() as parent:
        results = [try_out(name, Path(parent, name)) for name in arguments.graphs]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
