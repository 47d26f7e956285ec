"""Small fits, on Al-Cu cells that ASE's EMT has labelled."""

import copy
import json
import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest
import yaml
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

from tensorpotential import load_model
from tensorpotential.cli.gracemaker import main
from tensorpotential.training.output import results
from tensorpotential.training.output.folder import BEST

SEED = Path("seed/1")
INPUT = {
    "cutoff": 4.2,
    "data": {"filename": "data.extxyz", "test_size": 0.25, "reference_energy": 0},
    "potential": {
        "preset": "FS",
        "kwargs": dict(max_order=2, lmax=1, n_rad_base=4, n_rad_max=3, embedding_size=2)
        | dict(Lmax=[None, 0], fs_parameters=[[1, 1], [1, 0.5]]),
        "scale": True,
        "shift": True,
    },
    "fit": {
        "loss": {"energy": {"weight": 5}, "forces": {"weight": 1}, "stress": {"weight": 1}},
        "opt_params": {"learning_rate": 0.05, "use_ema": True, "ema_momentum": 0.5},
        "scheduler": "cosine_decay",
        "maxiter": 4,
        "batch_size": 4,
        "checkpoint_freq": 1,
    },
}


def labelled_cells(count=16, seed=0, sizes=(1, 2)):
    rng, cells = np.random.default_rng(seed), []
    for k in range(count):
        atoms = bulk("Cu", a=3.8, cubic=True) * (1, 1, sizes[k % len(sizes)])
        atoms.symbols[: rng.integers(0, len(atoms) + 1)] = "Al"
        strain = np.eye(3) + rng.normal(0, 0.02, (3, 3))
        atoms.set_cell(atoms.cell[:] @ strain, scale_atoms=True)
        atoms.positions += rng.normal(0, 0.08, atoms.positions.shape)
        atoms.calc = EMT()
        labels = {
            key: atoms.calc.get_property(key, atoms) for key in ("stress", "energy", "forces")
        }
        atoms.calc = SinglePointCalculator(atoms, **labels)
        cells.append(atoms)
    return cells


def set_up_fit(folder, cells=None, **sections):
    """`sections` change those of INPUT; None removes a key."""
    document = copy.deepcopy(INPUT)
    for name, changes in sections.items():
        document[name] = document[name] | changes if isinstance(changes, dict) else changes
    folder.mkdir(exist_ok=True)
    ase.io.write(folder / "data.extxyz", cells or labelled_cells())
    (folder / "input.yaml").write_text(yaml.safe_dump(document))


def gracemaker(*arguments, code=0):
    """Without XLA, which would take most of the time."""
    assert main(["--no-jit", *map(str, arguments)]) == code


def skip_exports(setattr):
    for name in ("export", "report", "plot_sets"):
        setattr(results, name, lambda *arguments: None)


@pytest.fixture
def quick(here, monkeypatch):
    """An empty working folder, in which fits end with their checkpoints."""
    skip_exports(monkeypatch.setattr)
    return here


def metrics(name, folder=SEED):
    lines = (folder / f"{name}_metrics.yaml").read_text().splitlines()
    return [json.loads(line.removeprefix("- ")) for line in lines]


def weights(folder=SEED, suffix=""):
    model = load_model(folder / "model.yaml", folder / "checkpoints" / f"checkpoint{suffix}")
    return np.concatenate([x.ravel() for x in model.weights.values()])


class Killed(BaseException):
    pass


def on_call(monkeypatch, owner, name, numbers, action):
    """Does `action` before the calls with these numbers."""
    original, calls = getattr(owner, name), []

    def counted(*arguments):
        calls.append(arguments)
        if len(calls) in numbers:
            action()
        return original(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return calls


def kill():
    raise Killed


def outcome():
    rows = [
        {k: x for k, x in row.items() if "time" not in k}
        for row in metrics("train") + metrics("test")
    ]
    return weights().tolist(), weights(suffix=BEST).tolist(), rows


def uninterrupted(*arguments):
    gracemaker(*arguments)
    result = outcome()
    shutil.rmtree(SEED)
    return result
