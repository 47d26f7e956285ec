"""Times this package beside upstream GRACE, one process after the other, on the same cores.

Upstream GRACE is installed into an environment of its own, where it also makes the models.
Run nothing else meanwhile. docs/speed.md has the method and the current figures.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

import batches
import foundation
import limits
import training
import uncertainty
import wide_models
from in_lammps import Lammps
from rich.console import Console
from rich.table import Table

from tensorpotential.execution.native.machine import usable_cpus

HERE = Path(__file__).resolve().parent
OF_UPSTREAM = ["fs", "1layer", "2layer", "2layer_fp64", "2layer_large"]
MODELS = [*OF_UPSTREAM, *wide_models.MAKERS]
EXECUTORS = ["native", "tensorflow", "jax", "torch", "onnx", "numpy"]
PARTS = "speed calls executors size lammps training streaming foundation batches grades".split()
CONSOLE = Console(width=120)


def last_line(*command: object) -> str:
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    arguments = [str(word) for word in command]
    with CONSOLE.status(" ".join(Path(word).name for word in arguments[1:4])):
        done = subprocess.run(arguments, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(f"{done.stderr[-2000:]}\nerror: {' '.join(arguments)} failed.")
    return (done.stdout.splitlines() or [""])[-1]


def upstream(*arguments: object) -> str:
    python = last_line("bash", HERE / "upstream" / "upstream_env.sh")
    return last_line(python, "-B", HERE / "upstream" / "upstream_bench.py", *arguments)


def ours(folder: Path, *options: object) -> Any:
    launch = ["--launched", time.time()]
    return json.loads(last_line(sys.executable, HERE / "measure.py", folder, *options, *launch))


def model_folder(parent: Path, name: str) -> Path:
    if name in wide_models.MAKERS:
        if not (parent / name / "checkpoint.index").exists():
            wide_models.write(parent / name)
    elif not (parent / name / "structure.extxyz").exists():
        upstream("make", parent, name)
    return parent / name


def check_agreement(name: str, mine: Any, theirs: Any) -> None:
    if abs(mine["first_energy"] - theirs["first_energy"]) > 1e-5 * mine["atoms"]:
        sys.exit(f"error: the energies of {name} differ: {mine} against {theirs}")


@cache
def time_upstream(folder: Path) -> Any:
    return json.loads(upstream("time", folder))


def compare_speed(parent: Path, names: list[str]) -> None:
    table = Table(
        *("Model", "Upstream, µs/atom", "Ours", "Ratio", "Million multiply-adds", "Share of peak"),
        *("First forces, s", "Peak MB", "TensorFlow imported"),
        title="MD of 432 atoms on all cores; in brackets upstream GRACE",
    )
    ratios, shares, peaks = {}, {}, []
    for name in names:
        folder = model_folder(parent, name)
        theirs = time_upstream(folder) if name in OF_UPSTREAM else None
        mine = ours(folder)
        peaks.append(limits.peak_per_second(usable_cpus()))
        microseconds, (count, dtype) = mine["us_per_atom_in_md"], limits.arithmetic(folder)
        shares[name] = count / microseconds * 1e6 / peaks[-1] * (2 if dtype == "float64" else 1)
        first, memory = f"{mine['seconds_to_first_result']:.1f}", f"{mine['peak_mb']:.0f}"
        if theirs:
            check_agreement(name, mine, theirs)
            ratios[name] = theirs["us_per_atom"] / microseconds
            first += f" ({theirs['seconds_to_first_result']:.0f})"
            memory += f" ({theirs['peak_mb']})"
        table.add_row(
            *(name, f"{theirs['us_per_atom']:.0f}" if theirs else "", f"{microseconds:.1f}"),
            *(
                f"{ratios[name]:.0f}×" if theirs else "",
                f"{count / 1e6:.2f}",
                f"{shares[name]:.0%}",
            ),
            *(first, memory, "yes" if mine["imported_tensorflow"] else "no"),
        )
    table.caption = (
        f"Peak, in 10⁹ float32 multiply-adds per second: {min(peaks) / 1e9:.0f} to "
        f"{max(peaks) / 1e9:.0f} on all cores, {limits.peak_per_second(1) / 1e9:.0f} on one. "
        f"The chart is {parent / 'speed.png'}."
    )
    limits.draw(ratios, shares, parent / "speed.png")
    CONSOLE.print(table)


def compare_calls(parent: Path, names: list[str]) -> None:
    table = Table(
        *("Model", "Two threads, 250 atoms", "32 atoms", "New structure", "Energy alone"),
        title="The last three are times per atom, relative to MD of 1,024 atoms",
    )
    for name in names:
        with CONSOLE.status(name):
            costs = limits.relative_costs(model_folder(parent, name))
        table.add_row(name, *(f"{x:.2f}" for x in costs))
    CONSOLE.print(table)


def show_profiles(parent: Path, names: list[str]) -> None:
    with CONSOLE.status("profiling"):
        profiles = [limits.profile(model_folder(parent, name)) for name in names]
    table = Table("Primitive", *names, title="Shares of the time, on one thread and with a search")
    for label in sorted({label for x in profiles for label in x if x[label] >= 0.005}):
        table.add_row(label, *(f"{x.get(label, 0):.0%}" for x in profiles))
    CONSOLE.print(table)


def compare_executors(parent: Path, names: list[str], executors: list[str]) -> None:
    table = Table(
        *("Model", "Executor", "µs/atom", "Ratio", "First forces, s", "Peak MB", "Share"),
        title="432 atoms; the ratio and the share of memory are to upstream GRACE",
    )
    for name in names:
        folder = model_folder(parent, name)
        theirs = time_upstream(folder)
        for executor in ["upstream", *executors]:
            found = theirs if executor == "upstream" else time_executor(folder, executor)
            check_agreement(name, found, theirs)
            table.add_row(
                *(name, executor, f"{found['us_per_atom']:.0f}"),
                f"{theirs['us_per_atom'] / found['us_per_atom']:.1f}×",
                *(f"{found['seconds_to_first_result']:.1f}", f"{found['peak_mb']:.0f}"),
                f"{found['peak_mb'] / theirs['peak_mb']:.2f}",
                end_section=executor == executors[-1],
            )
    CONSOLE.print(table)


def time_executor(folder: Path, executor: str) -> Any:
    source = folder
    if executor == "onnx":
        source = folder.with_suffix(".onnx")
        last_line(*training.ours("grace_utils"), "-p", folder, "export", "-n", source)
    return ours(source, "--backend", executor, "--no-md", "--seconds", 3)


def compare_lammps(parent: Path, names: list[str]) -> None:
    lammps = Lammps(Path(last_line("bash", HERE.parent / "tests" / "lammps_env.sh")), parent)
    table = Table(
        *("Model", "ASE, µs/atom", "1 rank", "Relative", "2 ranks", "Speed-up"),
        *("Bytes/ghost", "Ghosts/rank", "Exchange, ms/step"),
        title="LAMMPS, 16,000 atoms, one thread; the exchange is that of 1 rank with itself",
    )
    for name in names:
        folder = model_folder(parent, name)
        ase = ours(folder, "--cells", 20, "--threads", 1, "--seconds", 8)["us_per_atom_in_md"]
        steps = max(round(8e6 / 16_000 / ase), 3)
        one, two = (lammps.run(folder, 20, steps, ranks) for ranks in (1, 2))
        table.add_row(
            *(name, f"{ase:.1f}", f"{one.us_per_atom:.1f}", f"{one.us_per_atom / ase:.2f}"),
            *(f"{two.us_per_atom:.1f}", f"{one.us_per_atom / two.us_per_atom:.2f}×"),
            *(str(one.bytes_per_ghost), f"{one.ghosts:,.0f}", f"{one.exchange_ms:.1f}"),
        )
    CONSOLE.print(table)
    large = lammps.run(model_folder(parent, "fs"), 80, 1, 1)
    CONSOLE.print(f"1,024,000 atoms of fs: {large.us_per_atom:.1f} µs/atom, {large.peak_mb:.0f} MB")


def compare_sizes(parent: Path, names: list[str]) -> None:
    table = Table(
        *("Model", "µs/atom", "Relative to 2,000 atoms", "Peak MB", "kB for each further atom"),
        title="207,646 atoms, with a new search; the memory includes ASE's and the neighbour list",
    )
    for name in (name for name in names if name in ("fs", "1layer", "2layer_large")):
        small, large = (ours(model_folder(parent, name), "--cells", n, "--no-md") for n in (10, 47))
        growth = (large["peak_mb"] - small["peak_mb"]) / (large["atoms"] - small["atoms"])
        relative = large["us_per_atom"] / small["us_per_atom"]
        cells = f"{large['us_per_atom']:.1f}", f"{relative:.2f}", f"{large['peak_mb']:.0f}"
        table.add_row(name, *cells, f"{growth * 2**20 / 1e3:.2f}")
    CONSOLE.print(table)


def compare_training(parent: Path, names: list[str]) -> None:
    python = Path(last_line("bash", HERE / "upstream" / "upstream_env.sh"))
    table = Table(
        *("Model", "Trainer", "µs/atom", "Native is faster by", "Whole run, s", "Peak MB"),
        title="gracemaker with Adam, 8 cells of 54 atoms in a batch",
    )
    ours = [*training.ours("gracemaker"), "--set=fit.export_final_model=false"]
    commands = {
        "native": [*ours, "--set=fit.trainer=native"],
        "tensorflow": [*ours, "--set=fit.trainer=tensorflow"],
        "upstream": [python.with_name("gracemaker")],
    }
    for name in [*(name for name in names if name in training.PRESETS), "automatic"]:
        times = {}
        for trainer, command in commands.items():
            if (name, trainer) == ("automatic", "upstream"):
                continue  # upstream GRACE cannot run core repulsion in float32
            with CONSOLE.status(f"fitting {name}: {trainer}"):
                times[trainer], usage = training.time_fit(command, parent / "fit", name)
            ratio = f"{times[trainer] / times['native']:.1f}×"
            table.add_row(
                name, trainer, f"{times[trainer]:.0f}", ratio, *(f"{x:.0f}" for x in usage)
            )
    CONSOLE.print(table)


def measure_streaming(parent: Path) -> None:
    with CONSOLE.status("preprocessing and fitting"):
        preprocessing, fit, per_atom = training.time_many_frames(parent / "fit", 200_000)
    table = Table("Command", "Seconds", "Peak MB", title="200,000 frames of 4 atoms")
    table.add_row("grace_preprocess", *(f"{x:.0f}" for x in preprocessing))
    table.add_row(f"gracemaker, one epoch at {per_atom:.0f} µs/atom", *(f"{x:.0f}" for x in fit))
    CONSOLE.print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--executors", nargs="+", choices=EXECUTORS, default=EXECUTORS)
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "benchmark-models")
    parser.add_argument("--profile", action="store_true", help="only show where the time goes")
    arguments = parser.parse_args()
    shared = [name for name in arguments.models if name in OF_UPSTREAM]
    if arguments.profile:
        return show_profiles(arguments.folder, arguments.models)
    if "speed" in arguments.parts:
        compare_speed(arguments.folder, arguments.models)
    if "calls" in arguments.parts:
        compare_calls(arguments.folder, arguments.models)
    if "executors" in arguments.parts:
        compare_executors(arguments.folder, shared, arguments.executors)
    if "size" in arguments.parts:
        compare_sizes(arguments.folder, arguments.models)
    if "lammps" in arguments.parts:
        compare_lammps(arguments.folder, shared)
    if "training" in arguments.parts:
        compare_training(arguments.folder, arguments.models)
    if "streaming" in arguments.parts:
        measure_streaming(arguments.folder)
    if "foundation" in arguments.parts:
        foundation.measure_foundation_model(arguments.folder)
    if "batches" in arguments.parts:
        batches.compare_batches()
    if "grades" in arguments.parts:
        uncertainty.compare_grades(None)


if __name__ == "__main__":
    main()
