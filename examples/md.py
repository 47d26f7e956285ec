"""Molecular dynamics of a Nb-Mo-Ta-W alloy at constant energy, with the model in nbmotaw/."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from ase import units
from ase.build import bulk
from ase.md.verlet import VelocityVerlet
from rich.progress import track

from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import TensorPotentialError

LATTICE_CONSTANTS = {"Nb": 3.32, "Mo": 3.167, "Ta": 3.32, "W": 3.19}  # Å
TIME_STEP = 2  # fs
# Half of the kinetic energy soon becomes potential energy, so the run settles near 300 K. In a much
# hotter run, atoms of different elements would come closer than any in the training data.
START_TEMPERATURE = 600  # K


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def run(model: Path, cells: int, steps: int) -> None:
    """Run MD of a random bcc alloy, and print the energy drift and the speed."""
    calc, rng = TPCalculator(model), np.random.default_rng(0)
    elements = [symbol for symbol in LATTICE_CONSTANTS if symbol in calc.element_map] or ["Mo"]
    a = np.mean([LATTICE_CONSTANTS[symbol] for symbol in elements])
    atoms = bulk("Mo", "bcc", a=a, cubic=True) * cells
    atoms.symbols = list(rng.permutation(np.resize(elements, len(atoms))))
    atoms.calc = calc

    # Draw the momenta from the Maxwell-Boltzmann distribution, and keep the crystal at rest.
    spread = np.sqrt(atoms.get_masses() * units.kB * START_TEMPERATURE)[:, None]
    momenta = rng.normal(size=(len(atoms), 3)) * spread
    atoms.set_momenta(momenta - momenta.mean(axis=0))

    dynamics = VelocityVerlet(atoms, timestep=TIME_STEP * units.fs)
    energies = []
    started = time.perf_counter()
    for _ in track(
        dynamics.irun(steps), f"{len(atoms)} atoms of {'-'.join(elements)}", total=steps + 1
    ):
        energies.append(1000 * atoms.get_total_energy() / len(atoms))
    seconds = time.perf_counter() - started

    picoseconds = np.arange(len(energies)) * TIME_STEP / 1000
    drift = np.polyfit(picoseconds, energies, 1)[0]
    print(f"Simulated:    {picoseconds[-1]:g} ps, ending at {atoms.get_temperature():.0f} K")
    print(
        f"Energy drift: {drift:+.4f} meV/atom/ps, within a band of {np.ptp(energies):.3f} meV/atom"
    )
    print(
        f"Speed:        {seconds / steps / len(atoms) * 1e6:.1f} µs per atom and step, "
        f"{picoseconds[-1] / 1000 * 86400 / seconds:.1f} ns per day"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=Path(__file__).parent / "nbmotaw")
    parser.add_argument("--cells", type=positive, default=6, help="cubic cells along each edge")
    parser.add_argument("--steps", type=positive, default=1000)
    arguments = parser.parse_args()
    try:
        run(arguments.model, arguments.cells, arguments.steps)
    except TensorPotentialError as error:
        sys.exit(f"error: {error}")
