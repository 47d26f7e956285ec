"""Checks the CUDA engine on a GPU, and times it beside JAX. gpu.sh builds the runtime first.

Each piece of work is a child process, so a crash or a hang costs only that piece. Whatever has not
ended at the time limit is reported as not run.
"""

import argparse
import json
import logging
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ase.io
import kernel_counts
import numpy as np
from measure import alloy
from wide_models import PRESETS, made_here

from tensorpotential import load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.execution.cuda.cards import describe_card
from tensorpotential.execution.cuda.executor import CudaExecutor, CudaOptions
from tensorpotential.execution.cuda.generator.settings import Tuning
from tensorpotential.execution.executor import Detail
from tensorpotential.execution.native.machine import usable_cpus
from tensorpotential.execution.structure import Structure, species_of
from tensorpotential.export.runtime_file import runtime_content

CASES = Path(__file__).resolve().parents[1] / "tests" / "cases"
CASE_NAMES = sorted(path.parent.name for path in CASES.glob("*/case.json"))
MODELS = [*PRESETS, "3layer"]
PARTS = ["cases", "sanitizer", "speed", "million", "jax"]
# What the engine should beat on an H100, in µs per atom from 30,000 atoms on.
MARKS = {"fs": 0.3, "1layer_large": 1, "2layer_large": 3.5, "3layer": 13}
SMALL_CASE = "converted"  # it has two layers, and so every kind of kernel


# ---- the work of the children


def use_tuning(text: str) -> None:
    """Make every new executor of this process use these sizes, given as name=value,name=value."""
    pairs = (item.split("=") for item in text.split(",") if item)
    tuning, create = Tuning(**{name: int(x) for name, x in pairs}), CudaExecutor.__init__

    def create_tuned(self: Any, content: bytes, precision: str, threads: Any, _: Any) -> None:
        create(self, content, precision, threads, CudaOptions(tuning=tuning))

    CudaExecutor.__init__ = create_tuned  # type: ignore[method-assign]


def error_of_case(name: str, precision: str) -> float:
    """The largest error of a golden case, as a multiple of its bound."""
    model, expected = load_model(CASES / name), np.load(CASES / name / "expected.npz")
    executor = CudaExecutor(runtime_content(model), precision, None, CudaOptions())
    errors = []
    for atoms in ase.io.read(CASES / name / "structures.extxyz", ":"):
        species, label = species_of(atoms.numbers, model.elements), atoms.info["name"]
        found = executor.compute(Structure.of(atoms), species, Detail.GRADIENT)
        if not executor.used_gpu:
            sys.exit(f"the GPU has left {label} to the CPU")
        for ours, theirs in [
            (found.energies, expected[f"{label}/energies"]),
            (found.gradient.forces, expected[f"{label}/forces"]),
            (found.gradient.virial / len(atoms), expected[f"{label}/virial"] / len(atoms)),
        ]:
            errors.append(np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1))
    return float(np.max(errors)) / (2e-4 if "float32" in (precision, model.dtype) else 1e-6)


def step_times(name: str, backend: str, sizes: list[int], seconds: float) -> list[float]:
    """For each size, the median µs per atom of an MD step through ASE."""
    calc, medians = TPCalculator(made_here(name), backend=backend), []
    for cells in sizes:
        atoms, times = alloy(cells), list[float]()
        atoms.rattle(0.1, seed=1)  # a cold crystal would read few intervals of the spline tables
        atoms.calc, shake = calc, np.random.default_rng(0).normal(0, 0.001, (len(atoms), 3))
        atoms.get_forces()
        while not times or sum(times) < seconds:
            atoms.positions += shake * (-1) ** len(times)
            started = time.perf_counter()
            atoms.get_forces()
            times.append(time.perf_counter() - started)
        medians.append(float(np.median(times)) / len(atoms) * 1e6)
    if backend == "cuda" and not calc.ensemble.predictors[0].prepare(atoms.numbers)[0].used_gpu:
        sys.exit("the GPU has left the work to the CPU")
    return medians


# ---- the parent


class Session:
    """Starts the children, and keeps the time limit and the list of failures."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.failures = arguments, list[str]()
        self.deadline = time.monotonic() + 60 * arguments.minutes

    def child(
        self, function: str, *given: Any, under: tuple[str, ...] = (), tuning: str = ""
    ) -> Any:
        """Call a function of this file in a new process. Returns None if it fails."""
        command = [*under, sys.executable, __file__, "--tuning", tuning or self.arguments.tuning]
        command += ["--child", json.dumps([function, *given])]
        try:
            left = max(self.deadline - time.monotonic(), 0.01)
            done = subprocess.run(command, capture_output=True, text=True, timeout=left)
        except subprocess.TimeoutExpired:
            print(f"{function} {given}: not run, for lack of time")
            self.failures += [f"{given[0]} (not run)"] * (function == "error_of_case")
            return None
        if done.returncode:
            print(f"{function} {given} has failed:\n{(done.stdout + done.stderr)[-1500:]}")
            self.failures.append(given[0])
            return None
        return json.loads(next(x for x in done.stdout.splitlines() if x.startswith("[")))[0]

    def report_case(self, title: str, error: float | None) -> None:
        if error is not None:
            print(f"{title:32} {error:.2g} of its bound")
            self.failures += [] if error <= 1 else [title]

    def cases(self) -> None:
        # Narrow models reach the kernels for wide ones only with a lower threshold.
        jobs = [(x, "float64", "") for x in self.arguments.cases]
        jobs += [(x, "float32", "heavy=100") for x in self.arguments.cases]

        def run(job: tuple[str, str, str]) -> float | None:
            return self.child("error_of_case", job[0], job[1], tuning=job[2])

        with ThreadPoolExecutor(max(1, usable_cpus() // 2)) as pool:
            for (name, precision, _), error in zip(jobs, pool.map(run, jobs), strict=True):
                self.report_case(f"{name} in {precision}", error)

    def sanitizer(self) -> None:
        if not shutil.which("compute-sanitizer"):
            print("compute-sanitizer: not run, since it is not on PATH")
            return
        for tool in ("memcheck", "racecheck"):
            under = "compute-sanitizer", "--tool", tool, "--error-exitcode", "1"
            error = self.child(
                "error_of_case", SMALL_CASE, "float32", under=under, tuning="heavy=100"
            )
            self.report_case(f"{SMALL_CASE} under {tool}", error)

    def table(self, backend: str, models: list[str], sizes: list[int]) -> None:
        heads = "".join(f"{2 * x**3:>11,}" for x in sizes)
        print(f"µs per atom, backend={backend!r}\n{'atoms':14}{heads}{'mark':>8}")
        for name in models:
            if times := self.child("step_times", name, backend, sizes, self.arguments.seconds):
                print(f"{name:14}{''.join(f'{x:11.3f}' for x in times)}{MARKS.get(name, ''):>8}")

    def speed(self) -> None:
        self.table("cuda", self.arguments.models, self.arguments.cells)

    def million(self) -> None:
        self.table("cuda", ["2layer_large"], [80])

    def jax(self) -> None:
        self.table("jax", self.arguments.models, self.arguments.cells[1:2] or self.arguments.cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--cases", nargs="+", choices=CASE_NAMES, default=CASE_NAMES, metavar="NAME")
    add("--models", nargs="+", choices=MODELS, default=MODELS)
    add("--cells", nargs="+", type=int, default=[5, 25, 37], help="along each edge of a bcc cube")
    add("--seconds", type=float, default=0.5, help="to time each size for")
    add("--minutes", type=float, default=9, help="the time limit")
    add("--tuning", default="", help="such as bond_terms=96,heavy=1000; see the class Tuning")
    add("--count", type=int, metavar="SM", help="needs no GPU: count traffic, registers and spills")
    add("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    if arguments.child:
        use_tuning(arguments.tuning)
        function, *given = json.loads(arguments.child)
        print(json.dumps([globals()[function](*given)]))
    elif arguments.count:
        kernel_counts.show(arguments.models, arguments.count)
    else:
        print(describe_card(0))
        session = Session(arguments)
        for part in arguments.parts:
            getattr(session, part)()
        if session.failures:
            sys.exit(f"error: these have failed: {', '.join(session.failures)}")


if __name__ == "__main__":
    main()
