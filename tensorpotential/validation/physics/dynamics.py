"""Hot MD of crystals, particles and molecules, which is where a model usually fails."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from ase import Atoms, units
from ase.data import covalent_radii
from ase.md.langevin import Langevin

from tensorpotential._support.chemistry import cohesive_energy
from tensorpotential.validation.physics.molecules import piece_count
from tensorpotential.validation.physics.study import Study, repeats_for

_PARTICLE_ATOMS = 65
_MELTING = 0.035  # kT at the melting point of a metal is about this share of the cohesive energy
_STEPS_PER_CHECK = 20
_COLLAPSED = 0.5  # of the shortest distance at the start
_HOLE = 0.5  # eV per atom below the start


class Length(NamedTuple):
    """How long each run is. It ends with whichever comes first."""

    picoseconds: float
    seconds: float  # on the clock, so that a large model takes no longer


def _mean_cohesive(atoms: Atoms) -> float:
    return float(np.mean([cohesive_energy(symbol) for symbol in atoms.symbols]))


def give_velocities(atoms: Atoms, kelvin: float, rng: np.random.Generator) -> None:
    """Draw the atoms' momenta from the Maxwell-Boltzmann distribution at this temperature."""
    spread = np.sqrt(atoms.get_masses() * units.kB * kelvin)[:, None]
    atoms.set_momenta(rng.normal(size=(len(atoms), 3)) * spread)


def hot_crystal(study: Study, crystal: Atoms, length: Length) -> None:
    """MD at constant volume, at about the melting point, for a fifth of the length."""
    kelvin = round(_MELTING * _mean_cohesive(crystal) / units.kB, -1)
    short = length._replace(picoseconds=length.picoseconds / 5)
    _run(study, "crystal", crystal * repeats_for(crystal, 9.0), kelvin, short, lambda _: None)


def hot_particle(study: Study, crystal: Atoms, length: Length) -> None:
    """MD of a particle of an element, at 1000 K or less: too cold for any atom to evaporate."""
    block = crystal * repeats_for(crystal, 30.0)
    middle = block.positions[
        np.linalg.norm(block.positions - block.positions.mean(0), axis=1).argmin()
    ]
    nearest = np.argsort(np.linalg.norm(block.positions - middle, axis=1).round(4), kind="stable")
    chosen = nearest[:_PARTICLE_ATOMS]
    kelvin = min(round(0.025 * _mean_cohesive(crystal) / units.kB, -1), 1000)
    _stays_whole(
        study, "particle", Atoms(block.numbers[chosen], block.positions[chosen]), kelvin, length
    )


def hot_molecule(study: Study, molecule: Atoms, length: Length) -> None:
    """MD of a molecule at 600 K."""
    _stays_whole(study, "molecule", molecule, 600, length)


def _stays_whole(study: Study, what: str, start: Atoms, kelvin: float, length: Length) -> None:
    # A bond that vibrates is not broken, and nor are the long ones of a noble gas.
    shortest = np.sort(start.get_all_distances(), axis=1)[:, 1].min()
    reach = 1.6 * max(shortest / (2 * covalent_radii[start.numbers].max()), 1)
    pieces = piece_count(start, reach)

    def problem(atoms: Atoms) -> str | None:
        found = piece_count(atoms, 1.5 * reach)
        return f"falls into {found} pieces" if found > pieces == 1 else None

    _run(study, what, start, kelvin, length, problem)


def _run(
    study: Study,
    what: str,
    start: Atoms,
    kelvin: float,
    length: Length,
    problem: Callable[[Atoms], str | None],
) -> None:
    """Run Langevin MD until it fails or ends, and record how far it came."""
    atoms, rng, calc = start.copy(), np.random.default_rng(0), study.calc
    atoms.calc = calc
    give_velocities(atoms, kelvin, rng)
    step = float(np.clip(np.sqrt(atoms.get_masses().min()) / 2, 0.5, 4))  # fs
    dynamics = Langevin(
        atoms,
        step * units.fs,
        temperature_K=kelvin,
        friction=0.005 / units.fs,
        rng=rng,
        fixcm=False,
    )
    energy, shortest = atoms.get_potential_energy(), calc.current_min_dist or 0.0
    # The atoms at the surface of a freshly cut particle have much energy to lose.
    lowest = energy - len(atoms) * (_HOLE + 0.1 * _mean_cohesive(atoms))
    deadline, done, last_good = time.monotonic() + length.seconds, 0.0, start
    while done < length.picoseconds - 1e-9 and time.monotonic() < deadline:
        study.values[f"md_{what}"] = done
        dynamics.run(_STEPS_PER_CHECK)
        done = dynamics.nsteps * step / 1000
        trouble = problem(atoms)
        if atoms.get_potential_energy() < lowest:
            trouble = "falls into a hole of the energy"
        elif (calc.current_min_dist or np.inf) < _COLLAPSED * shortest:
            trouble = f"has two atoms {calc.current_min_dist:.2f} Å apart"
        elif atoms.get_temperature() > 10 * kelvin:
            trouble = "explodes"
        if trouble:
            text = f"in MD at {kelvin:.0f} K, the {what} {trouble} after {done:.2g} ps."
            return study.fail(text, last_good)
        last_good = atoms.copy()
    study.values[f"md_{what}"] = done
