"""Measures what `grace_learn` delivers, on trajectories that the loop has never seen.

    python benchmarks/learning.py alloy FOLDER       Cu-Ag-Au from EMT, from 300 K to the liquid
    python benchmarks/learning.py oxide FOLDER       Li2O from CHGNet; needs `pip install chgnet`
    python benchmarks/learning.py selection FOLDER   picks by grade against picks at random

All labels come from the teacher, which is a model. The tests use larger cells than the loop did.
Run it on an idle machine. With the same folder again, it only repeats the tests.
"""

import argparse
import itertools
import json
import time
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.langevin import Langevin
from ase.md.nptberendsen import NPTBerendsen
from ase.spacegroup import crystal

from tensorpotential import learn
from tensorpotential.calculator import TPCalculator

HOTTEST = 1500  # K


def alloy(repeats: int, seed: int) -> Atoms:
    """A random fcc alloy with equal shares of copper, silver and gold."""
    atoms = bulk("Cu", a=3.92, cubic=True) * repeats
    symbols = np.resize(["Cu", "Ag", "Au"], len(atoms))
    atoms.symbols = np.random.default_rng(seed).permutation(symbols)
    return atoms


def heated(atoms: Atoms, calc, kelvin: float, femtoseconds: float, seed: int) -> Langevin:
    """Bring the atoms to this temperature and to zero pressure, and return MD at that volume."""
    rng, step = np.random.default_rng(seed), femtoseconds * units.fs
    atoms.calc, thermal = calc, np.sqrt(atoms.get_masses() * units.kB * 2 * kelvin)[:, None]
    atoms.set_momenta(rng.normal(size=(len(atoms), 3)) * thermal)
    times = {"taut": 30 * step, "taup": 60 * step}
    softness = 1 / (80 * units.GPa)
    NPTBerendsen(
        atoms, step, temperature_K=kelvin, pressure_au=0, compressibility_au=softness, **times
    ).run(600)
    friction = 0.002 / units.fs
    return Langevin(atoms, step, temperature_K=kelvin, friction=friction, fixcm=False, rng=rng)


def labelled(atoms: Atoms, teacher) -> Atoms:
    copy = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=True)
    labels = {"forces": teacher.get_forces(copy), "energy": teacher.get_potential_energy(copy)}
    copy.calc = SinglePointCalculator(copy, **labels)
    return copy


def errors(calc: TPCalculator, frames: list[Atoms]) -> np.ndarray:
    """The energy's MAE in meV/atom, and the forces' MAE, RMSE and own RMS in meV/Å."""
    gaps = [(calc.get_potential_energy(x) - x.get_potential_energy()) / len(x) for x in frames]
    true = np.concatenate([x.get_forces() for x in frames])
    wrong = np.concatenate([calc.get_forces(x) for x in frames]) - true
    squares = np.mean(wrong**2), np.mean(true**2)
    return 1000 * np.array([np.abs(gaps).mean(), np.abs(wrong).mean(), *np.sqrt(squares)])


def print_errors(calc: TPCalculator, frames: dict[int, list[Atoms]]) -> None:
    print("    K  MAE meV/atom  MAE meV/Å  RMSE meV/Å  RMS force meV/Å")
    for kelvin, some in frames.items():
        print("{:5} {:13.2f} {:10.1f} {:11.1f} {:16.0f}".format(kelvin, *errors(calc, some)))


def emt_trajectories(folder: Path) -> dict[int, list[Atoms]]:
    """Frames of EMT's own MD of 108 atoms, by temperature. The hottest is a liquid."""
    found = {}
    for kelvin in (300, 700, 1100, HOTTEST):
        if not (path := folder / f"emt_{kelvin}.extxyz").exists():
            atoms, frames = alloy(3, kelvin), []
            dynamics = heated(atoms, EMT(), kelvin, 5, kelvin)
            for _ in range(12):
                dynamics.run(25)
                frames.append(labelled(atoms, EMT()))
            ase.io.write(path, frames)
        found[kelvin] = ase.io.read(path, ":")
    return found


def learned(*arguments, **keywords) -> TPCalculator:
    result = learn(*arguments, temperature=HOTTEST, **keywords)
    summary = json.loads((result.folder / "learning.json").read_text())
    print(result.message)
    print(f"{summary['seconds'] / 60:.1f} minutes, {len(result.rounds)} rounds")
    print(f"{summary['microseconds_per_atom']:.1f} µs for each atom on one core")
    return TPCalculator(result.folder)


def run_alloy(folder: Path, minutes: float) -> None:
    calc = learned("ase.calculators.emt:EMT", alloy(2, 0), minutes=minutes, folder=folder)
    print_errors(calc, emt_trajectories(folder))


def run_oxide(folder: Path, minutes: float) -> None:
    from chgnet.model.dynamics import CHGNetCalculator

    cell = crystal(["O", "Li"], [(0, 0, 0), (0.25, 0.25, 0.25)], spacegroup=225, cellpar=4.64)
    name = "chgnet.model.dynamics:CHGNetCalculator"
    calc, teacher = learned(name, cell, minutes=minutes, folder=folder), CHGNetCalculator()
    frames = {}
    for kelvin, picoseconds in ((300, 2), (900, 2), (HOTTEST, 100)):
        atoms, closest, frames[kelvin] = cell * (3, 2, 2), np.inf, []
        dynamics, start = heated(atoms, calc, kelvin, 2, kelvin), atoms.get_positions()
        for _ in range(10):
            for _ in dynamics.irun(50 * picoseconds):
                closest = min(closest, calc.current_min_dist)
            frames[kelvin].append(labelled(atoms, teacher))
    print_errors(calc, frames)
    moves = atoms.positions - start
    moves -= moves[atoms.symbols == "O"].mean(axis=0)
    print(f"After 100 ps of {len(atoms)} atoms at {HOTTEST} K: {atoms.get_temperature():.0f} K")
    print(f"The shortest distance was {closest:.2f} Å")
    for symbol in ("Li", "O"):
        square = (moves[atoms.symbols == symbol] ** 2).sum(axis=1).mean()
        print(f"The mean square displacement of {symbol} is {square:.2f} Å²")

    seconds = np.zeros((2, 10))
    for (row, each), k in itertools.product(enumerate([calc, teacher]), range(10)):
        began = time.perf_counter()
        each.get_forces(frames[HOTTEST][k])
        seconds[row, k] = time.perf_counter() - began
    own, theirs = 1e6 * np.median(seconds, axis=1) / len(atoms)
    print(
        f"µs for each atom, on all cores: {own:.1f} against {theirs:.0f}; {theirs / own:.0f} times"
    )


def run_selection(folder: Path, labels: int, seeds: list[int]) -> None:
    """Both loops have the same MD, fits and number of labels. Only their picks differ."""
    frames = [x for some in emt_trajectories(folder).values() for x in some]
    print("selection  seed  labels  MAE meV/atom  MAE meV/Å  RMSE meV/Å")
    for seed, selection in itertools.product(seeds, ("grade", "random")):
        result = learn(
            EMT(),
            alloy(2, 0),
            temperature=HOTTEST,
            selection=selection,
            max_labels=labels,
            force_target=0.01,  # so that all labels are spent
            size="small",
            minutes=4,
            settings={"fit.target_total_updates": 1500, "fit.export_final_model": False},
            comparison=False,
            seed=seed,
            folder=folder / selection,
        )
        count = json.loads((result.folder / "learning.json").read_text())["labels"]
        found = errors(TPCalculator(result.folder), frames)
        print("{:9} {:5} {:7} {:13.2f} {:10.1f} {:11.1f}".format(selection, seed, count, *found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("case", choices=["alloy", "oxide", "selection"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=30, help="of alloy and oxide")
    parser.add_argument("--labels", type=int, default=48, help="of selection")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4], help="of selection")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    if given.case == "selection":
        run_selection(given.folder, given.labels, given.seeds)
    else:
        {"alloy": run_alloy, "oxide": run_oxide}[given.case](given.folder, given.minutes)
