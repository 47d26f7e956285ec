"""Writes train.extxyz and test.extxyz, the practice data for the examples in the manual.

The structures are bcc molybdenum with random strains and displacements. Their labels come from the
model in nbmotaw/ and not from DFT, so a potential that is fitted to them is for practice only.
"""

import argparse
import sys
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator

from tensorpotential.calculator import TPCalculator

SIZES = {"train.extxyz": 60, "test.extxyz": 12}


def labelled_cell(calc: TPCalculator, rng: np.random.Generator) -> Atoms:
    """A distorted cell of 16 atoms, with the energy, forces and stress from `calc`."""
    atoms = bulk("Mo", "bcc", a=rng.uniform(3.08, 3.28), cubic=True) * 2
    atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, 0.015, (3, 3))), scale_atoms=True)
    atoms.positions += rng.normal(0, rng.uniform(0.02, 0.15), (len(atoms), 3))
    labels = {name: calc.get_property(name, atoms) for name in ("energy", "forces", "stress")}
    atoms.calc = SinglePointCalculator(atoms, **labels)
    return atoms


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    for name in filter(Path.exists, map(Path, SIZES)):
        sys.exit(f"error: {name} exists. Run this in another folder.")
    calc, rng = TPCalculator(Path(__file__).parent / "nbmotaw"), np.random.default_rng(0)
    for name, size in SIZES.items():
        ase.io.write(name, [labelled_cell(calc, rng) for _ in range(size)])
        print(f"Wrote {size} structures to {name}")
