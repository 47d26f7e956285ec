"""Active learning for copper: fit, run MD, select by grade, label, and fit again.

ASE's EMT potential takes the place of DFT, so all labels come from a model. The first fit sees only
a cold crystal. Each fit is tested on an EMT trajectory of the liquid, which no fit is trained on.
"""

import argparse
import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import ase.io
import numpy as np
import yaml
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.langevin import Langevin

from tensorpotential.calculator import TPCalculator
from tensorpotential.cli import grace_uq, gracemaker
from tensorpotential.errors import MinimumDistanceError

COLD, HOT = 300, 2500  # K
COLLAPSED = 1.8  # Å; if two atoms come this close, the model has failed and the run stops
FIT = {
    "cutoff": 5.0,
    "data": {"filename": "train.extxyz", "reference_energy": 0},
    "potential": {
        "preset": "FS",
        "kwargs": {"max_order": 3, "lmax": [3, 3, 2], "n_rad_base": 10, "n_rad_max": [8, 6, 4]},
        "param_dtype": "float64",
        "shift": True,
    },
    "fit": {
        "loss": {"energy": {"weight": 10}, "forces": {"weight": 1}},
        "optimizer": "BFGS",
    },
}


def trajectory(calc, lattice: float, kelvin: float, seed: int, frames: int) -> Iterator[Atoms]:
    """Run MD of 32 copper atoms with this calculator, and yield the atoms every 50 fs."""
    atoms, rng = bulk("Cu", a=lattice, cubic=True) * 2, np.random.default_rng(seed)
    atoms.calc = calc
    # Start at twice the temperature, because half of the kinetic energy becomes potential energy.
    spread = np.sqrt(atoms.get_masses() * units.kB * 2 * kelvin)[:, None]
    atoms.set_momenta(rng.normal(size=(len(atoms), 3)) * spread)
    md = Langevin(atoms, 5 * units.fs, temperature_K=kelvin, friction=0.02, fixcm=False, rng=rng)
    for _ in range(frames):
        md.run(10)
        yield atoms


def labelled(structure: Atoms) -> Atoms:
    """A copy of the structure with the energy and forces of EMT. Real work would use DFT here."""
    atoms = Atoms(structure.symbols, structure.positions, cell=structure.cell, pbc=True)
    atoms.calc = EMT()
    labels = {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces()}
    atoms.calc = SinglePointCalculator(atoms, **labels)
    return atoms


def command(main: Callable[[list[str]], int], line: str) -> None:
    """Run a command with these arguments, and append its output to commands.log."""
    with open("commands.log", "a") as log:
        with contextlib.redirect_stderr(log), contextlib.redirect_stdout(log):
            failed = main(line.split())
    if failed:
        sys.exit(f"error: `{line}` failed. See {Path('commands.log').resolve()}")


def fit(train: list[Atoms], number: int) -> TPCalculator:
    """Fit a model and build its active set. Return a calculator that gives grades."""
    ase.io.write("train.extxyz", train)
    command(gracemaker.main, f"--seed {number}")
    command(grace_uq.main, f"activeset -d train.extxyz -o seed/{number}/set.asi seed/{number}")
    calc = TPCalculator(f"seed/{number}", min_dist=COLLAPSED)
    calc.set_active_set(f"seed/{number}/set.asi")
    return calc


def explore(calc: TPCalculator, number: int, most: int) -> list[Atoms]:
    """Run hot MD with the model, and return the frames that add most to its active set."""
    pool = []
    for run, lattice in enumerate((3.7, 3.8, 3.9)):
        with contextlib.suppress(MinimumDistanceError):
            for atoms in trajectory(calc, lattice, HOT, 10 * number + run, 60):
                pool.append(atoms.copy())
    ase.io.write("pool.extxyz", pool)
    model = f"--model seed/{number} --artifact seed/{number}/set.asi"
    command(grace_uq.main, f"select {model} --dataset pool.extxyz -n {most} --output new.extxyz")
    return ase.io.read("new.extxyz", ":") if Path("new.extxyz").stat().st_size else []


def report(calc: TPCalculator, number: int, train: list[Atoms], test: list[Atoms]) -> None:
    """Print one row of the table: the model's errors and grades on the test frames."""
    energies, forces, grades = [], [], []
    for atoms in test:
        energies.append((calc.get_potential_energy(atoms) - atoms.get_potential_energy()) / 32)
        forces.append(calc.get_forces(atoms) - atoms.get_forces())
        grades.append(calc.results["gamma"].max())
    energy, force = (1000 * np.sqrt(np.mean(np.square(x))) for x in (energies, forces))
    print(f"{number:3} {len(train):11} {energy:14.1f} {force:11.1f} {np.median(grades):15.1f}")
    sys.stdout.flush()


def run(fits: int, per_round: int, iterations: int) -> None:
    settings = {**FIT, "fit": {**FIT["fit"], "maxiter": iterations}}
    Path("input.yaml").write_text(yaml.safe_dump(settings))
    cold = (x for a in (3.55, 3.6, 3.65) for x in trajectory(EMT(), a, COLD, round(100 * a), 4))
    train = [labelled(atoms) for atoms in cold]
    test = [labelled(atoms) for atoms in trajectory(EMT(), 3.8, HOT, 0, 60)][20:]
    print(f"Errors against EMT at {HOT} K, and the median of each frame's largest grade")
    print("fit  structures  RMSE meV/atom  RMSE meV/Å           grade")
    for number in range(1, fits + 1):
        calc = fit(train, number)
        report(calc, number, train, test)
        if number < fits:
            train += map(labelled, explore(calc, number, per_round))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for all output files")
    parser.add_argument("--fits", type=int, default=3, help="the number of fits")
    parser.add_argument("--per-round", type=int, default=12, help="structures to label after a fit")
    parser.add_argument("--iterations", type=int, default=150, help="iterations of each fit")
    arguments = parser.parse_args()
    if arguments.folder.exists():
        sys.exit(f"error: {arguments.folder} exists. Name a new folder.")
    arguments.folder.mkdir(parents=True)
    os.chdir(arguments.folder)
    # The hot runs are meant to go beyond the training data, so do not warn of short distances.
    warnings.filterwarnings("ignore", "atoms .* apart")
    run(arguments.fits, arguments.per_round, arguments.iterations)
