"""The first result of a foundation model of full size, in a new process and from a warm cache.

The model is the graph of GRACE-2L-OMAT-large-base, with random weights.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import published_graphs
from rich.console import Console
from rich.table import Table

ROOT = Path(__file__).resolve().parents[1]
NAMES = {"float32": "GRACE-2L-OMAT-large-base", "float64": "GRACE-2L-OMAT-large-base-fp64"}
SYSTEMS = [["W"], ["Mo", "Nb", "Ta", "W"], published_graphs.OMAT_ELEMENTS]

_FIRST_RESULT = """
import json, sys, time
from ase import Atoms
from tensorpotential.calculator import grace_fm

def megabytes():
    # ru_maxrss would start from the size of the parent.
    with open("/proc/self/status") as status:
        sizes = dict(line.split(":") for line in status)
    return [int(sizes[key].split()[0]) / 1024 for key in ("VmRSS", "VmHWM")]

launched, name, *elements = sys.argv[1:]
imported, _ = megabytes()
cell = Atoms("W2", scaled_positions=[[0, 0, 0], [0.5, 0.5, 0.5]], cell=[3.165] * 3, pbc=True)
atoms = cell * 4
atoms.symbols = (elements * len(atoms))[: len(atoms)]
atoms.rattle(0.02)
atoms.calc = grace_fm(name)
atoms.get_forces()
seconds = time.time() - float(launched)
print(json.dumps([seconds, time.process_time(), *(x - imported for x in megabytes()), imported]))
"""


def first_result(cache: Path, name: str, elements: list[str]) -> list[float]:
    environment = {**os.environ, "GRACE_CACHE": str(cache), "GRACE_NO_UPDATE_CHECK": "1"}
    command = [sys.executable, "-c", _FIRST_RESULT, str(time.time()), name, *elements]
    done = subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def measure_foundation_model(parent: Path) -> None:
    table = Table(
        *("Weights", "File, MB", "Elements", "First forces, s", "CPU, s"),
        *("MB held", "MB at the peak", "MB of imports"),
        title="grace_fm with 89 elements and 26.4 million weights, on 128 atoms; best of 3",
        caption="The time includes Python's start. The memory is on top of that of the imports.",
    )
    cache = parent / "foundation"
    for dtype, name in NAMES.items():
        folder = cache / "checkpoints" / name
        if not (folder / "checkpoint.index").exists():
            published_graphs.write(NAMES["float32"], folder, dtype=dtype)
        size = sum(path.stat().st_size for path in folder.iterdir()) / 2**20
        for elements in SYSTEMS:
            seconds, cpu, *memory = min(first_result(cache, name, elements) for _ in range(3))
            cells = f"{seconds:.2f}", f"{cpu:.2f}", *(f"{x:.0f}" for x in memory)
            table.add_row(dtype, f"{size:.0f}", str(len(elements)), *cells)
    Console(width=120).print(table)


if __name__ == "__main__":
    measure_foundation_model(ROOT / "build" / "benchmark-models")
