"""Plots the phonons of a bcc metal, using the analytic Hessian. It needs `pip install phonopy`."""

import argparse
import sys
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import bulk
from matplotlib.figure import Figure
from scipy.optimize import brentq

from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import TensorPotentialError

POINTS = {"Γ": (0, 0, 0), "H": (0.5, -0.5, 0.5), "P": (0.25, 0.25, 0.25), "N": (0, 0, 0.5)}
PATH = "ΓHPΓN"


def relaxed(calc: TPCalculator, element: str) -> Atoms:
    """The cubic bcc cell of this element at zero pressure."""

    def pressure(a: float) -> float:
        return -calc.get_stress(bulk(element, "bcc", a=a))[0]

    guess = bulk(element, cubic=True).cell[0, 0]
    return bulk(element, "bcc", a=brentq(pressure, 0.96 * guess, 1.04 * guess), cubic=True)


def run(model: Path, element: str, cells: int) -> None:
    """Print the frequencies at the special points, and plot the bands in phonons.png."""
    from phonopy import Phonopy
    from phonopy.structure.atoms import PhonopyAtoms

    calc = TPCalculator(model)
    unit = relaxed(calc, element)
    print(f"a = {unit.cell[0, 0]:.4f} Å")
    given = PhonopyAtoms(symbols=list(unit.symbols), cell=unit.cell[:], positions=unit.positions)
    phonons = Phonopy(given, np.eye(3, dtype=int) * cells, primitive_matrix="I")

    # phonopy needs only the rows of the primitive cell's atoms, as [atom, other atom, 3, 3].
    large, own = phonons.supercell, phonons.primitive.p2s_map
    atoms = Atoms(large.symbols, large.positions, cell=large.cell, pbc=True)
    rows = calc.get_hessian(atoms, indices=own).reshape(len(own), 3, len(atoms), 3)
    phonons.force_constants = np.ascontiguousarray(rows.transpose(0, 2, 1, 3))

    def terahertz(points: np.ndarray) -> np.ndarray:
        phonons.run_qpoints(points)
        return phonons.qpoints.frequencies

    print("Frequencies in THz:")
    for name, frequencies in zip(POINTS, terahertz(np.array([*POINTS.values()])), strict=True):
        print(name, *(f"{x:7.3f}" for x in frequencies))
    figure = Figure(layout="tight")
    axes = figure.subplots()
    for k in range(len(PATH) - 1):
        points = np.linspace(POINTS[PATH[k]], POINTS[PATH[k + 1]], 50)
        axes.plot(np.linspace(k, k + 1, 50), terahertz(points), "C0")
    axes.set(xticks=range(len(PATH)), xticklabels=list(PATH), ylabel="THz", title=f"bcc {element}")
    figure.savefig("phonons.png")
    print("Wrote phonons.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=Path(__file__).parent / "nbmotaw")
    parser.add_argument("--element", default="Mo", choices=["Nb", "Mo", "Ta", "W"])
    parser.add_argument("--cells", type=int, default=6, choices=range(1, 11), help="per edge")
    try:
        run(**vars(parser.parse_args()))
    except TensorPotentialError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}. Run `pip install phonopy`.")
