"""Times relax_structures against ASE, on rattled and strained cells of the example alloy."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.filters import FrechetCellFilter
from ase.optimize import LBFGS

from tensorpotential.calculator import TPCalculator, predict_structures, relax_structures

MODEL = Path(__file__).parents[1] / "examples" / "nbmotaw"
REPEATS = [(2, 1, 1), (3, 1, 1), (2, 2, 1), (3, 2, 1), (2, 2, 2)]  # 4 to 16 atoms


def cell(rng: np.random.Generator) -> Atoms:
    atoms = bulk("W", "bcc", a=3.22, cubic=True) * REPEATS[rng.integers(len(REPEATS))]
    atoms.symbols = list(rng.choice(["Mo", "Nb", "Ta", "W"], len(atoms)))
    atoms.set_cell(atoms.cell @ (np.eye(3) + rng.uniform(-0.03, 0.03, (3, 3))), scale_atoms=True)
    atoms.rattle(0.08, rng=rng)
    return atoms


def in_ase(start: Atoms, calc: TPCalculator, fmax: float) -> Atoms:
    atoms = start.copy()
    atoms.calc = calc
    LBFGS(FrechetCellFilter(atoms), logfile=None).run(fmax, 500)
    return atoms


def compare(count: int, fmax: float) -> None:
    rng, calc = np.random.default_rng(0), TPCalculator(MODEL)
    cells = [cell(rng) for _ in range(count)]
    predict_structures(cells, calc)  # compiles the model
    began = time.perf_counter()
    together = relax_structures(cells, calc, fmax=fmax)
    middle = time.perf_counter()
    singly = [in_ase(atoms, calc, fmax) for atoms in cells]
    batch, single = middle - began, time.perf_counter() - middle
    print(f"Together {batch:.2f} s, one by one {single:.1f} s: {single / batch:.1f} times as fast")
    print(f"{sum(x.converged for x in together)} of {count} have converged")
    pairs = list(zip((x.atoms for x in together), singly, strict=True))
    energies = [(a.get_potential_energy() - b.get_potential_energy()) / len(a) for a, b in pairs]
    volumes = [a.get_volume() / b.get_volume() - 1 for a, b in pairs]
    print(
        f"The energies differ by {1000 * min(energies):.3f} to {1000 * max(energies):.3f} meV/atom"
    )
    print(f"The volumes differ by at most {np.abs(volumes).max():.3%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=200)
    parser.add_argument("--fmax", type=float, default=0.01)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "logm result may be inaccurate")  # by 1e-13, in ASE
    compare(arguments.cells, arguments.fmax)
