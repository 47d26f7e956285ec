"""Times predict_structures on many small cells against the calculator on one large cell.

python benchmarks/batches.py    # --threads 1 compares CPU times, which a busy machine spoils less
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from ase import Atoms
from ase.build import bulk
from rich.console import Console
from rich.table import Table

from tensorpotential import Model
from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.calculator import TPCalculator, predict_structures
from tensorpotential.potentials import get_preset, get_preset_settings

ALLOY, ALL = ("Mo", "Nb", "Ta", "W"), SYMBOLS[1:90]
MODELS = [("FS", ALLOY), ("FS", ALL), ("GRACE_1LAYER_latest", ALL), ("GRACE_2LAYER_latest", ALL)]
PROPERTIES = ("energy", "forces", "stress")
CONSOLE = Console(width=120)


def cell(repeats: Sequence[int], elements: Sequence[str], rng: np.random.Generator) -> Atoms:
    """All cells have one density, so that their atoms have equally many neighbours."""
    atoms = bulk("W", "bcc", a=3.165) * tuple(repeats)
    atoms.symbols = list(rng.choice(elements, len(atoms)))
    atoms.rattle(0.02, rng=rng)
    return atoms


def small_cells(elements: Sequence[str], rng: np.random.Generator) -> list[Atoms]:
    """1,000 cells of 2 to 30 atoms, each of up to four of the elements."""
    shapes = [x for x in np.ndindex(6, 6, 6) if 2 <= np.prod(x) <= 30]
    return [cell(rng.choice(shapes), rng.choice(elements, 4), rng) for _ in range(1000)]


def microseconds(action: Callable[[], object], clock: Callable[[], float]) -> float:
    started = clock()
    action()
    return (clock() - started) * 1e6


def one_by_one(cells: Sequence[Atoms], calc: TPCalculator) -> None:
    for atoms in cells:
        for name in PROPERTIES:
            calc.get_property(name, atoms)


def measure(preset: str, elements: Sequence[str], threads: int | None) -> tuple[float, ...]:
    """µs per atom: in one large cell, in a batch, and one by one."""
    rng, clock = np.random.default_rng(0), time.process_time if threads == 1 else time.perf_counter
    element_map = {symbol: k for k, symbol in enumerate(elements)}
    instructions = get_preset(preset)(element_map, **get_preset_settings(preset)["medium"])
    calc = TPCalculator(Model(instructions, dtype="float32"), backend="native", threads=threads)
    cells, large = small_cells(elements, rng), cell((13, 13, 13), elements[-4:], rng)
    predict_structures(cells, calc, properties=["energy"])  # compiles the model

    def alone() -> None:
        large.positions += 1.0  # so that it searches for neighbours, as the small cells must
        calc.calculate(large)

    runs = [
        (alone, [large]),
        (partial(predict_structures, cells, calc, properties=PROPERTIES), cells),
        (partial(one_by_one, cells[:200], calc), cells[:200]),
    ]
    times = [[microseconds(run, clock) / sum(map(len, x)) for run, x in runs] for _ in range(3)]
    return tuple(np.median(times, axis=0))


def compare_batches(threads: int | None = None) -> None:
    table = Table(
        *("Model", "Elements", "Large cell, µs/atom", "Batch", "Relative", "One by one"),
        title="1,000 cells of 2 to 30 atoms, against 2,197 atoms of four elements",
    )
    for preset, elements in MODELS:
        with CONSOLE.status(f"{preset} of {len(elements)} elements"):
            large, batch, single = measure(preset, elements, threads)
        figures = f"{large:.1f}", f"{batch:.1f}", f"{batch / large:.2f}", f"{single:.1f}"
        table.add_row(preset, str(len(elements)), *figures)
    CONSOLE.print(table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int)
    compare_batches(parser.parse_args().threads)
