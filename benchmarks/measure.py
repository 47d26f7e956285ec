"""Times one model in this process, and prints a line of JSON. run.py starts it."""

import argparse
import gc
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import bulk

from tensorpotential.calculator import TPCalculator


def alloy(cells: int | tuple[int, ...], elements: Sequence[str] = ("Mo", "Nb", "Ta", "W")) -> Atoms:
    """The structure of upstream/upstream_bench.py."""
    atoms = bulk("W", "bcc", a=3.165, cubic=True) * cells
    atoms.symbols = list(np.random.default_rng(0).choice(elements, len(atoms)))
    atoms.rattle(0.02, seed=0)
    return atoms


def microseconds_per_atom(atoms: Atoms, seconds: float, jump: float, fewest: int = 3) -> float:
    """The median call. A jump of all atoms makes every call search for neighbours anew."""
    times: list[float] = []
    while sum(times) < seconds or (len(times) < fewest and sum(times) < 10):
        atoms.rattle(0.001, seed=len(times))
        atoms.translate([jump * (-1) ** len(times), 0, 0])
        started = time.perf_counter()
        atoms.get_forces()
        times.append(time.perf_counter() - started)
    return float(np.median(times)) / len(atoms) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--launched", type=float, default=time.time(), help="by time.time()")
    parser.add_argument("--cells", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--no-md", action="store_true", help="time only calls with a new search")
    arguments = parser.parse_args()

    calc = TPCalculator(arguments.folder, backend=arguments.backend, threads=arguments.threads)
    atoms = alloy(arguments.cells, list(calc.element_map))
    atoms.calc = calc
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
    with open("/proc/self/status") as status:  # ru_maxrss would start from the size of the parent
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    print(json.dumps({**result, "peak_mb": peak / 1024}))


if __name__ == "__main__":
    main()
    gc.collect()  # a profile is printed when its calculator is freed
