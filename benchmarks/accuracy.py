"""Fits public data sets with the defaults of `gracemaker --data`, and tests each model's physics.

The folder must hold mlearn/Mo_train.extxyz.gz and so on, from Zuo et al., J. Phys. Chem. A 124, 731
(2020), and acac/ with the acetylacetone files of Batatia et al., arXiv:2205.06643.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from ase import Atoms, units
from ase.md.langevin import Langevin
from training import ROOT, ours, watched

from tensorpotential.calculator import TPCalculator
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.reading import read_frames
from tensorpotential.validation.physics.molecules import piece_count
from tensorpotential.validation.validate import Job, validate

# The better of the published errors of GAP and MTP, in meV/atom and eV/Å.
PUBLISHED = {
    "Mo": (2.24, 0.09),
    "Si": (2.21, 0.06),
    "Cu": (0.41, 0.01),
    "Ni": (0.42, 0.01),
    "Li": (0.49, 0.01),
}


def fit(folder: Path, train: list[Path], test: Path, minutes: int) -> dict[str, Any]:
    """Fit a model, print its properties and its verdict, and return its test errors."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    flags = ["--data", *train, "--test-data", test, "--minutes", minutes]
    usage = watched([*ours("gracemaker"), *flags], folder)
    found = validate(Job(str(folder / "seed" / "1"), folder / "validation"), ReadOptions())
    print(f"\n{folder.name}: {usage.seconds / 60:.1f} minutes. {found.verdict}")
    print(*(finding.text for finding in found.findings), sep="\n")
    print(", ".join(f"{key} {x:.4g}" for key, x in found.studies[0].values.items()))
    return yaml.safe_load((folder / "seed" / "1" / "final_metrics.yaml").read_text())["test"]


def element(symbol: str, data: Path, folder: Path, minutes: int) -> None:
    train, test = (data / "mlearn" / f"{symbol}_{name}.extxyz.gz" for name in ("train", "test"))
    errors = fit(folder, [train], test, minutes)
    print(
        f"MAE: {errors['mae/depa'] * 1000:.2f} meV/atom and {errors['mae/f_comp']:.4f} eV/Å "
        f"(published: {PUBLISHED[symbol][0]} and {PUBLISHED[symbol][1]})"
    )


def acetylacetone(data: Path, folder: Path, minutes: int) -> None:
    names = "train_300K", "isolated_atoms", "test_MD_300K"
    train, atoms, test = (data / "acac" / f"{name}.xyz.gz" for name in names)
    errors = fit(folder, [train, atoms], test, minutes)
    print(f"RMSE: {errors['rmse/de'] * 1000:.2f} meV and {errors['rmse/f_comp'] * 1000:.1f} meV/Å")

    calc, frames = TPCalculator(folder / "seed" / "1", threads=1), read_frames(test, ReadOptions())
    free = {x.structure.numbers[0]: x.energy for x in read_frames(atoms, ReadOptions())}
    starts = [Atoms(x.structure.numbers, x.structure.positions) for x in frames[::65]]
    predicted = sum(calc.get_potential_energy(Atoms([z])) for z in starts[0].numbers)
    predicted -= calc.get_potential_energy(starts[0])
    label = sum(free[z] for z in starts[0].numbers) - frames[0].energy
    print(f"Atomization energy of the first test structure: {predicted:.3f} eV (DFT: {label:.3f})")
    whole = sum(stays_whole(calc, start, seed) for seed, start in enumerate(starts))
    print(f"{whole} of {len(starts)} runs of 20 ps at 600 K stay whole")


def stays_whole(calc: TPCalculator, atoms: Atoms, seed: int) -> bool:
    atoms.calc, rng = calc, np.random.default_rng(seed)
    dynamics = Langevin(
        atoms, 0.5 * units.fs, temperature_K=600, friction=0.01 / units.fs, rng=rng, fixcm=False
    )
    for _ in range(200):
        dynamics.run(200)
        if piece_count(atoms, 1.6) > 1 or atoms.get_temperature() > 3000:
            return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with mlearn/ and acac/")
    sets = [*PUBLISHED, "acac"]
    parser.add_argument("--sets", nargs="+", choices=sets, default=sets)
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "accuracy")
    parser.add_argument("--minutes", type=int, help="by default 10, and 30 for acac")
    arguments = parser.parse_args()
    data, minutes = arguments.data.resolve(), arguments.minutes
    for name in arguments.sets:
        if name == "acac":
            acetylacetone(data, arguments.folder / name, minutes or 30)
        else:
            element(name, data, arguments.folder / name, minutes or 10)


if __name__ == "__main__":
    main()
