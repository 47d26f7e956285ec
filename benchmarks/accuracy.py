"""Fits Mo and Si with the defaults of `gracemaker --data`, and tries the Mo model out.

The data are the mlearn sets of Zuo et al., J. Phys. Chem. A 124, 731 (2020), as extxyz files.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import yaml
from ase import units
from ase.build import bulk
from ase.filters import FrechetCellFilter
from ase.md.langevin import Langevin
from ase.optimize import BFGS
from training import ROOT, ours, watched

from tensorpotential.calculator import TPCalculator

MTP = {"Mo": (2.83, 0.09), "Si": (2.21, 0.06)}  # published, in meV/atom and eV/Å
DFT_MO = {"C11": 479, "C12": 164, "C44": 108}  # GPa, from the strained cells of the data


def fit(element: str, data: Path, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    train, test = (data / f"{element}_{name}.extxyz.gz" for name in ("train", "test"))
    usage = watched([*ours("gracemaker"), "--data", train, "--test-data", test], folder)
    errors = yaml.safe_load((folder / "seed" / "1" / "final_metrics.yaml").read_text())["test"]
    print(
        f"{element}: {errors['mae/depa'] * 1000:.2f} meV/atom and {errors['mae/f_comp']:.3f} eV/Å "
        f"(MTP: {MTP[element][0]} and {MTP[element][1]}), in {usage.seconds / 60:.1f} minutes"
    )


def elastic_constants(calc: TPCalculator, strain: float = 0.01) -> dict[str, float]:
    crystal = bulk("Mo", "bcc", a=3.168, cubic=True)
    crystal.calc = calc
    BFGS(FrechetCellFilter(crystal), logfile=None).run(fmax=1e-4, steps=100)

    def slopes(deformation: np.ndarray) -> np.ndarray:
        stresses = []
        for sign in (1, -1):
            atoms = crystal.copy()
            atoms.set_cell(crystal.cell[:] @ (np.eye(3) + sign * strain * deformation), True)
            stresses.append(calc.get_stress(atoms))
        return (stresses[0] - stresses[1]) / (2 * strain) / units.GPa

    stretched = slopes(np.diag([1, 0, 0]))
    sheared = slopes(np.array([[0, 0, 0], [0, 0, 0.5], [0, 0.5, 0]]))
    return {"C11": stretched[0], "C12": stretched[1], "C44": sheared[3]}


def heat(calc: TPCalculator) -> None:
    atoms, rng = bulk("Mo", "bcc", a=3.23, cubic=True) * 4, np.random.default_rng(0)
    atoms.calc = calc
    dynamics = Langevin(
        atoms, 2 * units.fs, temperature_K=3000, friction=0.01 / units.fs, rng=rng, fixcm=False
    )
    seen = np.array(
        [(atoms.get_temperature(), calc.current_min_dist) for _ in dynamics.irun(10_000)]
    )
    print(
        f"20 ps of {len(atoms)} atoms: {seen[1000:, 0].mean():.0f} K on average and "
        f"{seen[:, 0].max():.0f} K at most, and no distance below {seen[:, 1].min():.2f} Å"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with Mo_train.extxyz.gz and the others")
    parser.add_argument("--elements", nargs="+", choices=MTP, default=list(MTP))
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "accuracy")
    arguments = parser.parse_args()
    for element in arguments.elements:
        fit(element, arguments.data.resolve(), arguments.folder / element)
        if element == "Mo":
            calc = TPCalculator(arguments.folder / element / "seed" / "1" / "final_model")
            for name, value in elastic_constants(calc).items():
                print(f"{name}: {value:.0f} GPa, {value / DFT_MO[name] - 1:+.1%} from DFT")
            heat(calc)


if __name__ == "__main__":
    main()
