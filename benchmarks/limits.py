"""How close the native runtime comes to the hardware's limit, and where its time goes."""

import collections
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from ase import Atoms
from matplotlib.figure import Figure
from measure import alloy

from tensorpotential import load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.execution.bonds import find_bonds
from tensorpotential.execution.native.machine import usable_cpus
from tensorpotential.execution.structure import Structure, species_of
from tensorpotential.program.cost import multiply_adds
from tensorpotential.program.inference import for_inference
from tensorpotential.program.schedule import schedule

HERE = Path(__file__).resolve().parent


def peak_per_second(processes: int) -> float:
    """Multiply-adds in float32, of this many cores at once. float64 has half as many."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "peak")
        flags = "-O2", "-march=native", "-ffp-contract=fast"
        subprocess.run(["cc", *flags, HERE / "fma_peak.c", "-o", program], check=True)
        running = [subprocess.Popen(program, stdout=subprocess.PIPE) for _ in range(processes)]
        return sum(np.median(list(map(float, x.communicate()[0].split()))) for x in running)


def arithmetic(folder: Path) -> tuple[float, str]:
    """The multiply-adds per atom that the runtime is scheduled to do, and their precision."""
    model = load_model(folder)
    atoms = alloy(4, model.elements)
    structure = Structure.of(atoms)
    program = for_inference(model.lowered.program, model.weights, tables=model.dtype)
    bonds = find_bonds(structure, species_of(atoms.numbers, model.elements), program.cutoffs)
    neighbors = len(bonds.centers) / len(atoms)
    nodes = schedule(program).program.nodes
    return sum(multiply_adds(node, neighbors) for node in nodes), model.dtype


def timer(
    folder: Path,
    cells: int | tuple[int, ...],
    threads: int | None = None,
    jump: float = 0.0,
    ask: Callable[[Atoms], object] = Atoms.get_forces,
) -> Callable[[], float]:
    """A function that moves the atoms, and gives the seconds per atom of one call."""
    calc, rng = TPCalculator(folder, threads=threads), np.random.default_rng(0)
    atoms = alloy(cells, list(calc.element_map))
    atoms.calc, home = calc, atoms.get_positions()

    def once() -> float:
        home[:, 0] += jump
        atoms.positions = home + rng.normal(0, 0.001, home.shape)
        started = time.perf_counter()
        ask(atoms)
        return (time.perf_counter() - started) / len(atoms)

    for _ in range(1 if ask is Atoms.get_forces else 3):  # until it leaves the forces out
        once()
    return once


def in_turns(timers: Mapping[str, Callable[[], float]], seconds: float) -> dict[str, float]:
    """Medians. Taking turns, all meet the same drift of the machine."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < 2 or time.perf_counter() < deadline:
        rounds += 1
        for name, once in timers.items():
            turn_ends = time.perf_counter() + 0.1
            while time.perf_counter() < turn_ends:
                times[name].append(once())
    return {name: float(np.median(x)) for name, x in times.items()}


def relative_costs(folder: Path) -> list[float]:
    """The speed-up on two threads; and per atom, relative to MD of 1,024 atoms: a small cell, a
    new structure, and the energy alone."""
    timers = {f"{n} threads": timer(folder, 5, threads=n) for n in (1, 2)}
    timers |= {"large": timer(folder, 8), "small": timer(folder, (2, 2, 4))}
    timers["new"] = timer(folder, 8, jump=1.0)
    timers["energy"] = timer(folder, 8, ask=Atoms.get_potential_energy)
    times = in_turns(timers, 6)
    others = (times[name] / times["large"] for name in ("small", "new", "energy"))
    return [times["1 threads"] / times["2 threads"], *others]


def profile(folder: Path) -> dict[str, float]:
    """Each primitive's share of the time."""
    command = [sys.executable, HERE / "measure.py", folder, "--no-md", "--threads", "1"]
    environment = {**os.environ, "GRACE_PROFILE": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    seconds: dict[str, float] = collections.defaultdict(float)
    for taken, label in re.findall(r"grace profile: (\S+) s (\S+ \S+)", done.stderr):
        if label != "all threads":  # that time is the sum of others
            seconds[label] += float(taken)
    return {label: seconds[label] / sum(seconds.values()) for label in seconds}


def draw(ratios: Mapping[str, float], shares: Mapping[str, float], path: Path) -> None:
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    panels = [
        (ratios, "{:.0f}×", "times upstream GRACE's speed"),
        (shares, "{:.0%}", f"of the peak of {usable_cpus()} cores"),
    ]
    for axes, (values, form, title) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        bars = axes.barh(list(shares), [values.get(name, 0) for name in shares], color="#2a6f97")
        labels = [form.format(values[name]) if name in values else "not run" for name in shares]
        axes.bar_label(bars, labels, padding=3)
        axes.set(title=title, xticks=[], xlim=(0, 1.15 * max(values.values(), default=1)))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)
