"""Times Monte Carlo moves against whole evaluations of the energy, on one thread.

It also makes a long walk with models of one to three layers, and compares the energy at its end
with a fresh one.
"""

import argparse
import ctypes
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ase import Atoms
from in_lammps import ALLOY, Lammps
from measure import alloy

from tensorpotential import load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.execution.native.library import CResults, CStructure, check, load_library
from tensorpotential.execution.structure import species_of
from tensorpotential.export.runtime_file import runtime_content

ROOT = Path(__file__).resolve().parents[1]
MODEL = ROOT / "examples" / "nbmotaw"
WALKERS = {1: "1layer_latest", 2: "2layer_latest", 3: "3layer"}  # golden cases, by their layers
ACCEPTED = 0.3  # the share of the moves
# Among 2,000 atoms, each of these makes 200 trial moves in a step.
FIXES = {
    "atom/swap": "atom/swap 1 200 1 600 types 1 3",
    "gcmc": "gcmc 1 100 100 1 1 600 -11 0.1 full_energy",
    "widom": "widom 1 200 1 1 600",
    "sgcmc": "sgcmc 1 0.1 600 0 0 0",
    "sgcmc with atomic/energy": "sgcmc 1 0.1 600 0 0 0 atomic/energy yes",
}


def seconds_per_swap(kinds: np.ndarray, energy: Callable[[], object], count: int) -> float:
    """The mean time of `energy` after each of some swaps of two unlike entries of `kinds`."""
    rng, times = np.random.default_rng(0), []
    while len(times) < count + 5:
        pair = rng.integers(len(kinds), size=2)
        if kinds[pair[0]] == kinds[pair[1]]:
            continue
        kinds[pair] = kinds[pair[::-1]]
        started = time.perf_counter()
        energy()
        times.append(time.perf_counter() - started)
        if rng.random() > ACCEPTED:
            kinds[pair] = kinds[pair[::-1]]
    return float(np.mean(times[5:]))  # the first calls compute all atoms


def in_ase(model: Path) -> None:
    atoms = alloy(10)
    atoms.calc = TPCalculator(model, backend="native", threads=1)

    def after_moving_all() -> None:
        atoms.positions[:] += 1e-6
        atoms.get_potential_energy()

    whole = seconds_per_swap(atoms.numbers, after_moving_all, 50)
    swap = seconds_per_swap(atoms.numbers, atoms.get_potential_energy, 1000)
    print(f"ASE: whole {1e3 * whole:.2f} ms, swap {1e3 * swap:.2f} ms, ratio {swap / whole:.3f}")


def seconds_per_swap_in_c(content: bytes, elements: tuple[str, ...], atoms: Atoms) -> float:
    library, model, workspace = load_library(), ctypes.c_void_p(), ctypes.c_void_p()
    check(library.grace_model_load_bytes(content, len(content), 0, model))
    check(library.grace_workspace_create(model, 1, workspace))
    species, results = species_of(atoms.numbers, elements), CResults()
    arrays = atoms.positions.ctypes.data, species.ctypes.data
    structure = CStructure(len(atoms), *arrays, tuple(atoms.cell.array.ravel()), (1, 1, 1))
    seconds = seconds_per_swap(
        species, lambda: check(library.grace_compute(workspace, structure, results)), 2000
    )
    library.grace_workspace_free(workspace)
    library.grace_model_free(model)
    return seconds


def in_c(path: Path) -> None:
    model = load_model(path)
    content = runtime_content(model)
    small, large = (
        seconds_per_swap_in_c(content, model.elements, alloy(x)) for x in (10, (29, 29, 30))
    )
    print(
        f"C: swap {1e3 * small:.2f} ms among 2,000 atoms, {1e3 * large:.2f} ms among 50,460, "
        f"ratio {large / small:.2f}"
    )


def in_lammps(model: Path, prefix: Path) -> None:
    """The times include LAMMPS's own work, and each step's evaluation of the forces."""

    def seconds_per_move(fix: str, keyword: str, steps: int) -> float:
        script = ALLOY.format(cells=10) + f"pair_style grace {keyword}\n"
        script += f"pair_coeff * * model.grace Mo Nb Ta W\nfix mc all {fix}\nrun {steps}"
        loop = re.search(r"Loop time of (\S+)", lammps.log_of(script, model))
        assert loop
        return float(loop[1]) / steps / 200

    with tempfile.TemporaryDirectory() as folder:
        lammps = Lammps(prefix, Path(folder))
        # With this keyword, each trial computes the energies of all atoms, and no forces.
        whole = seconds_per_move(FIXES["atom/swap"], "allow_exclusions", 1)
        for name, fix in FIXES.items():
            move = seconds_per_move(fix, "", 5)
            print(
                f"LAMMPS, {name}: whole {1e3 * whole:.2f} ms, move {1e3 * move:.2f} ms, "
                f"ratio {move / whole:.3f}"
            )


def walk(layers: int, moves: int) -> None:
    """Swap, displace, insert and delete atoms of a thin rod, where a move takes little time."""
    model, rng = load_model(ROOT / "tests/cases" / WALKERS[layers]), np.random.default_rng(layers)
    sites = 3.2 * np.array(list(np.ndindex(100, 2, 1)), float)
    atoms = Atoms(rng.choice(model.elements, len(sites)), sites, cell=[320, 0, 0], pbc=[1, 0, 0])
    calc = TPCalculator(model, backend="native", threads=1)
    running = calc.get_potential_energy(atoms)
    for _ in range(moves):
        trial, (i, j), kind = atoms.copy(), rng.integers(len(atoms), size=2), rng.random()
        if kind < 0.4:
            trial.numbers[[i, j]] = trial.numbers[[j, i]]
        elif kind < 0.8:
            trial.positions[i] += rng.normal(0, 0.02, 3)
        elif len(trial) >= len(sites):
            del trial[i]
        else:
            vacant = np.linalg.norm(sites[:, None] - trial.positions, axis=2).min(1).argmax()
            trial += Atoms([trial.numbers[j]], [sites[vacant]])
        energy = calc.get_potential_energy(trial)
        if rng.random() < ACCEPTED:
            atoms, running = trial, energy
    fresh = TPCalculator(model, backend="native").get_potential_energy(atoms)
    print(f"{layers} layers, {moves} moves: {running!r} eV, which is off by {running - fresh!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=MODEL, help="it must know Mo, Nb, Ta and W")
    parser.add_argument("--lammps", type=Path, help="the folder of tests/lammps_env.sh")
    parser.add_argument("--moves", type=int, default=100_000, help="of each walk")
    arguments = parser.parse_args()
    in_ase(arguments.model)
    in_c(arguments.model)
    if arguments.lammps:
        in_lammps(arguments.model, arguments.lammps.absolute())
    for count in WALKERS if arguments.moves else ():
        walk(count, arguments.moves)
