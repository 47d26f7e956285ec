"""Measures the part of an MD step in ASE that runs on one thread only, and so limits a large node.

The runtime's profile gives the time during which all threads work. The rest of a step is serial.
It is compared with the whole step on one thread. Adding up the parcels is serial too, but overlaps
with the other threads' work, so it is given apart.
"""

import argparse
import gc
import os
import re
import tempfile
import time

import wide_models
from measure import alloy

from tensorpotential import load_model
from tensorpotential.calculator import TPCalculator

STEPS = 15  # with one neighbour search, as in MD of a hot solid


def run(model: object, threads: int, cells: int, steps: int) -> tuple[float, str]:
    """Return the seconds of these steps, and the profile that the runtime has printed."""
    calc = TPCalculator(model, backend="native", threads=threads)
    atoms = alloy(cells, list(calc.element_map))
    atoms.calc = calc
    started = time.perf_counter()
    for _ in range(steps):
        atoms.positions[0] += 1e-4
        atoms.get_forces()
    seconds, stderr = time.perf_counter() - started, os.dup(2)
    with tempfile.TemporaryFile("w+") as file:
        os.dup2(file.fileno(), 2)
        del atoms, calc
        gc.collect()
        os.dup2(stderr, 2)
        file.seek(0)
        return seconds, file.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help=f"paths, or of: {' '.join(wide_models.PRESETS)}")
    parser.add_argument("--cells", type=int, default=25, help="along each edge of a bcc cube")
    arguments = parser.parse_args()
    atoms = 2 * arguments.cells**3
    for name in arguments.models:
        model = wide_models.made_here(name) if name in wide_models.PRESETS else load_model(name)
        os.environ["GRACE_PROFILE"] = "0"
        whole = run(model, 1, arguments.cells, 3)[0] / 3
        os.environ["GRACE_PROFILE"] = "1"
        seconds, profile = run(model, 2, arguments.cells, STEPS)
        parallel, adding = (
            sum(map(float, re.findall(rf"([\d.]+) s {label}", profile)))
            for label in ("all threads at once", "atoms: Add parcels")
        )
        serial = (seconds - parallel) / STEPS
        print(
            f"{name}: {whole / atoms * 1e6:.1f} µs per atom; {serial / atoms * 1e9:.0f} ns "
            f"or {serial / whole:.2%} are serial; adding up takes {adding / STEPS / whole:.2%}"
        )


if __name__ == "__main__":
    main()
