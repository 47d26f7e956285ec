"""Times one model in this process, and prints a line of JSON. run.py starts it."""

import argparse
import json
import resource
import sys
import time
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import bulk

from tensorpotential.calculator import TPCalculator


def alloy(cells: int | tuple[int, ...]) -> Atoms:
    """The structure of reference/reference_bench.py."""
    atoms = bulk("W", "bcc", a=3.165, cubic=True) * cells
    atoms.symbols = list(np.random.default_rng(0).choice(["Mo", "Nb", "Ta", "W"], len(atoms)))
    atoms.rattle(0.02, seed=0)
    return atoms


def microseconds_per_atom(atoms: Atoms, seconds: float, jump: float) -> float:
    """The median call. A jump of all atoms makes every call search for neighbours anew."""
    times: list[float] = []
    while sum(times) < seconds or (len(times) < 3 and sum(times) < 10):
        atoms.rattle(0.001, seed=len(times))
        atoms.translate([jump * (-1) ** len(times), 0, 0])
        started = time.perf_counter()
        atoms.get_forces()
        times.append(time.perf_counter() - started)
    return float(np.median(times)) / len(atoms) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--launched", type=float, required=True, help="time.time() at the launch")
    parser.add_argument("--cells", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--no-md", action="store_true", help="time only calls with a new search")
    arguments = parser.parse_args()

    atoms = alloy(arguments.cells)
    atoms.calc = TPCalculator(
        arguments.folder, backend=arguments.backend, threads=arguments.threads
    )
    atoms.get_forces()
    result = {
        "seconds_to_first_result": time.time() - arguments.launched,
        "atoms": len(atoms),
        "first_energy": atoms.get_potential_energy(),
        "us_per_atom": microseconds_per_atom(atoms, arguments.seconds, jump=1.0),
        "imported_tensorflow": "tensorflow" in sys.modules,
    }
    if not arguments.no_md:
        result["us_per_atom_in_md"] = microseconds_per_atom(atoms, arguments.seconds, jump=0.0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps({**result, "peak_mb": peak / (2**20 if sys.platform == "darwin" else 2**10)}))


if __name__ == "__main__":
    main()
