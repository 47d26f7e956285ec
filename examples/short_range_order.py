"""Short-range order in the Nb-Mo-Ta-W alloy against temperature, by Monte Carlo on a bcc lattice.

It prints the Warren-Cowley parameter of nearest neighbours for each pair of elements,

    α(A, B) = 1 − (the share of B among the neighbours of A) / (the share of B in the alloy).

That is 0 in a random alloy, and negative if A and B attract each other.
"""

import argparse
import itertools
import sys
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.neighborlist import neighbor_list

from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import TensorPotentialError

ELEMENTS = ["Nb", "Mo", "Ta", "W"]
LATTICE_CONSTANT = 3.24  # Å


def sweep(atoms: Atoms, temperature: float, rng: np.random.Generator) -> float:
    """Try as many swaps as there are atoms, by Metropolis's rule. Return the final energy.

    The calculator notices by itself that only two atoms have changed, and that a swap was rejected.
    """
    energy = atoms.get_potential_energy()
    for _ in range(len(atoms)):
        pair = rng.integers(len(atoms), size=2)
        if atoms.numbers[pair[0]] == atoms.numbers[pair[1]]:
            continue
        atoms.numbers[pair] = atoms.numbers[pair[::-1]]
        trial = atoms.get_potential_energy()
        if trial - energy < units.kB * temperature * rng.exponential():
            energy = trial
        else:
            atoms.numbers[pair] = atoms.numbers[pair[::-1]]
    return energy


def warren_cowley(atoms: Atoms, centers: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """The parameters as [element, element], for the bonds between these atoms."""
    is_element = np.array([atoms.symbols == symbol for symbol in ELEMENTS], float)
    bonds = is_element[:, centers] @ is_element[:, neighbors].T
    return 1 - bonds / bonds.sum(axis=1, keepdims=True) / is_element.mean(axis=1)


def run(model: Path, cells: int, sweeps: int, temperatures: list[float]) -> None:
    """Cool a random alloy in steps. The first half of each step's sweeps is not counted."""
    rng = np.random.default_rng(0)
    atoms = bulk("Mo", "bcc", a=LATTICE_CONSTANT, cubic=True) * cells
    atoms.symbols = list(rng.permutation(np.resize(ELEMENTS, len(atoms))))
    atoms.calc = TPCalculator(model, backend="native")
    centers, neighbors = neighbor_list("ij", atoms, 0.93 * LATTICE_CONSTANT)
    pairs = list(itertools.combinations(range(len(ELEMENTS)), 2))

    names = [f"{ELEMENTS[a]}-{ELEMENTS[b]}" for a, b in pairs]
    print(f"{'T/K':>6}{'eV/atom':>10}", *(f"{name:>6}" for name in names), flush=True)
    for temperature in sorted(temperatures, reverse=True):
        energies, parameters = [], []
        for _ in range(sweeps):
            energies.append(sweep(atoms, temperature, rng) / len(atoms))
            parameters.append(warren_cowley(atoms, centers, neighbors))
        energy, order = (np.mean(x[sweeps // 2 :], axis=0) for x in (energies, parameters))
        row = (f"{order[pair]:6.2f}" for pair in pairs)
        print(f"{temperature:6g}{energy:10.4f}", *row, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", type=Path, default=Path(__file__).parent / "nbmotaw")
    parser.add_argument("--cells", type=int, default=6, help="cubic cells along each edge")
    parser.add_argument("--sweeps", type=int, default=40, help="at each temperature")
    parser.add_argument(
        "--temperatures", type=float, nargs="+", default=[3000, 2000, 1500, 1000, 700, 500, 300]
    )
    arguments = parser.parse_args()
    if arguments.cells < 2 or arguments.sweeps < 1 or min(arguments.temperatures) < 0:
        parser.error("it needs at least 2 cells and 1 sweep, and no negative temperature")
    try:
        run(arguments.model, arguments.cells, arguments.sweeps, arguments.temperatures)
    except TensorPotentialError as error:
        sys.exit(f"error: {error}")
