"""Times gracemaker beside upstream GRACE's, and streaming from shards."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import ase.io
import numpy as np
import yaml
from measure import alloy

from tensorpotential.calculator import TPCalculator
from tensorpotential.potentials import get_preset_settings

ROOT = Path(__file__).resolve().parents[1]
PRESETS = {
    "fs": ("FS", "float64"),
    "1layer": ("GRACE_1LAYER_latest", "float32"),
    "2layer": ("GRACE_2LAYER_latest", "float32"),
    "automatic": ("GRACE_1LAYER_v1_24", "float32"),
}
# The model that `gracemaker --data` chooses for a small data set.
AUTOMATIC = {
    "rcut": 6.0,
    "lmax": 4,
    "n_rad_max": 16,
    "n_mlp_dens": 8,
    "embedding_size": 16,
    "basis_type": "SBessel",
    "n_rad_base": 16,
    "mlp_radial": False,
    "zbl_cutoff": 2.0,
}
HUBER = {"type": "huber", "delta": 0.01}
FIT = {
    "loss": {
        "energy": {"weight": 16, **HUBER},
        "forces": {"weight": 32, **HUBER},
        "stress": {"weight": 128, **HUBER},
    },
    "optimizer": "Adam",
    "opt_params": {"learning_rate": 0.008, "use_ema": True, "clipnorm": 1.0},
    "scheduler": "cosine_decay",
    "scheduler_params": {"minimum_learning_rate": 0.001},
    "batch_size": 8,
    "progressbar": False,
}


class Usage(NamedTuple):
    seconds: float
    peak_mb: float  # of the process and its children together


def ours(name: str) -> list[object]:
    return [sys.executable, ROOT / "bin" / name]


def _resident_mb(process: int) -> float:
    try:
        pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
        lists = [path.read_text() for path in Path(f"/proc/{process}/task").glob("*/children")]
    except OSError:  # it has just ended
        return 0
    children = map(int, " ".join(lists).split())
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20 + sum(map(_resident_mb, children))


def watched(command: list[object], folder: Path) -> Usage:
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    began, peak = time.perf_counter(), 0.0
    with (folder / "output.txt").open("w") as log:
        options: Any = {"cwd": folder, "env": environment, "stdout": log, "stderr": log}
        process = subprocess.Popen(list(map(str, command)), **options)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = max(peak, _resident_mb(process.pid))
            time.sleep(0.2)
        process.returncode = ended[1]
    if process.returncode:
        sys.exit(f"error: {command} failed. See {folder / 'output.txt'}.")
    return Usage(time.perf_counter() - began, max(peak, ended[2].ru_maxrss / 1024))


def write_data(path: Path, cells: int | tuple[int, ...], different: int, copies: int = 1) -> None:
    """Labelled by the embedded model."""
    calc, rng, frames = TPCalculator(ROOT / "examples" / "nbmotaw"), np.random.default_rng(0), []
    for seed in range(different):
        atoms = alloy(cells)
        atoms.symbols = list(rng.choice(["Mo", "Nb", "Ta", "W"], len(atoms)))
        atoms.rattle(0.08, seed=seed)
        calc.calculate(atoms)
        atoms.info = {key: calc.results[key] for key in ("energy", "stress")}
        atoms.arrays["forces"] = calc.results["forces"]
        frames.append(atoms)
    ase.io.write(path, frames)
    text = path.read_text()
    with path.open("a") as file:
        file.writelines([text] * (copies - 1))


def _set_up(folder: Path, name: str, size: str, data: dict[str, Any], **fit: Any) -> None:
    preset, dtype = PRESETS[name]
    kwargs = dict(AUTOMATIC) if name == "automatic" else (get_preset_settings(preset) or {})[size]
    document = {
        "seed": 1,
        "cutoff": kwargs.pop("rcut"),
        "data": {**data, "reference_energy": 0},
        "potential": {"preset": preset, "kwargs": kwargs, "param_dtype": dtype, "scale": True},
        "fit": FIT | fit,
    }
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "input.yaml").write_text(yaml.safe_dump(document))


def _epochs_us_per_atom(folder: Path) -> list[float]:
    lines = (folder / "seed" / "1" / "train_metrics.yaml").read_text().splitlines()
    return [json.loads(line[2:])["total_time/train/per_atom"] * 1e6 for line in lines]


def time_fit(gracemaker: list[object], folder: Path, name: str) -> tuple[float, Usage]:
    """The median of the epochs after the first, which compiles."""
    _set_up(folder, name, "medium", {"filename": "data.extxyz"}, maxiter=4)
    write_data(folder / "data.extxyz", 3, 32)
    usage = watched(gracemaker, folder)
    return statistics.median(_epochs_us_per_atom(folder)[1:]), usage


def time_many_frames(folder: Path, frames: int) -> tuple[Usage, Usage, float]:
    """Preprocessing, a fit of one epoch, and that epoch's time per atom."""
    data = {"filename": "shards", "test_size": 2000}
    _set_up(folder, "fs", "small", data, maxiter=1, batch_size=64, test_batch_size=64)
    write_data(folder / "data.extxyz", (1, 1, 2), 1000, frames // 1000)
    preprocessing = watched([*ours("grace_preprocess"), "data.extxyz", "-o", "shards"], folder)
    return preprocessing, watched(ours("gracemaker"), folder), _epochs_us_per_atom(folder)[0]
