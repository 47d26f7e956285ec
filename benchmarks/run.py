"""Times this package beside the reference, one process after the other, on the same cores.

The reference is installed into an environment of its own, where it also makes the models.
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
import training
import uncertainty
from in_lammps import Lammps
from rich.console import Console
from rich.table import Table

HERE = Path(__file__).resolve().parent
MODELS = ["fs", "1layer", "2layer", "2layer_fp64", "2layer_large"]
EXECUTORS = ["native", "tensorflow", "jax", "torch", "onnx", "numpy"]
PARTS = "speed executors size lammps training streaming foundation batches grades".split()
CONSOLE = Console(width=120)


def last_line(*command: object) -> str:
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    arguments = [str(word) for word in command]
    with CONSOLE.status(" ".join(Path(word).name for word in arguments[1:4])):
        done = subprocess.run(arguments, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(f"{done.stderr[-2000:]}\nerror: {' '.join(arguments)} failed.")
    return (done.stdout.splitlines() or [""])[-1]


def reference(*arguments: object) -> str:
    python = last_line("bash", HERE / "reference" / "reference_env.sh")
    return last_line(python, "-B", HERE / "reference" / "reference_bench.py", *arguments)


def ours(folder: Path, *options: object) -> Any:
    launch = ["--launched", time.time()]
    return json.loads(last_line(sys.executable, HERE / "measure.py", folder, *options, *launch))


def model_folder(parent: Path, name: str) -> Path:
    if not (parent / name / "structure.extxyz").exists():
        reference("make", parent, name)
    return parent / name


def check_agreement(name: str, mine: Any, theirs: Any) -> None:
    if abs(mine["first_energy"] - theirs["first_energy"]) > 1e-5 * mine["atoms"]:
        sys.exit(f"error: the energies of {name} differ: {mine} against {theirs}")


@cache
def time_the_reference(folder: Path) -> Any:
    return json.loads(reference("time", folder))


def compare_speed(parent: Path, names: list[str]) -> None:
    table = Table(
        *("Model", "Reference, µs/atom", "Ours, new list", "Ratio", "Ours, in MD", "Ratio"),
        *("First forces, s", "Peak MB", "TensorFlow imported"),
        title="432 atoms; in brackets the reference",
    )
    for name in names:
        folder = model_folder(parent, name)
        theirs, mine = time_the_reference(folder), ours(folder)
        check_agreement(name, mine, theirs)
        times = [mine["us_per_atom"], mine["us_per_atom_in_md"]]
        table.add_row(
            name,
            f"{theirs['us_per_atom']:.0f}",
            *(text for t in times for text in (f"{t:.1f}", f"{theirs['us_per_atom'] / t:.0f}×")),
            f"{mine['seconds_to_first_result']:.2f} ({theirs['seconds_to_first_result']:.0f})",
            f"{mine['peak_mb']:.0f} ({theirs['peak_mb']})",
            "yes" if mine["imported_tensorflow"] else "no",
        )
    CONSOLE.print(table)


def compare_executors(parent: Path, names: list[str], executors: list[str]) -> None:
    table = Table(
        *("Model", "Executor", "µs/atom", "Ratio", "First forces, s", "Peak MB", "Share"),
        title="432 atoms; the ratio and the share of memory are to the reference",
    )
    for name in names:
        folder = model_folder(parent, name)
        theirs = time_the_reference(folder)
        for executor in ["reference", *executors]:
            found = theirs if executor == "reference" else time_executor(folder, executor)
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


def compare_sizes(parent: Path) -> None:
    table = Table("Atoms", "µs/atom, new list", "Relative", "Peak MB", title="2layer")
    runs = [ours(model_folder(parent, "2layer"), "--cells", n, "--seconds", 10) for n in (10, 37)]
    for run in runs:
        relative = run["us_per_atom"] / runs[0]["us_per_atom"]
        cells = f"{run['us_per_atom']:.1f}", f"{relative:.2f}", f"{run['peak_mb']:.0f}"
        table.add_row(f"{run['atoms']:,}", *cells)
    CONSOLE.print(table)


def compare_training(parent: Path, names: list[str]) -> None:
    python = Path(last_line("bash", HERE / "reference" / "reference_env.sh"))
    table = Table(
        *("Model", "µs/atom", "Ratio", "Whole run, s", "Peak MB"),
        title="gracemaker with Adam, 8 cells of 54 atoms in a batch; in brackets the reference",
    )
    for name in (name for name in names if name in training.PRESETS):
        with CONSOLE.status(f"fitting {name}"):
            (theirs, their_run), (mine, my_run) = (
                training.time_fit(command, parent / "fit", name)
                for command in ([python.with_name("gracemaker")], training.ours("gracemaker"))
            )
        usage = (f"{x:.0f} ({y:.0f})" for x, y in zip(my_run, their_run, strict=True))
        table.add_row(name, f"{mine:.0f} ({theirs:.0f})", f"{theirs / mine:.1f}×", *usage)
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
    arguments = parser.parse_args()
    if "speed" in arguments.parts:
        compare_speed(arguments.folder, arguments.models)
    if "executors" in arguments.parts:
        compare_executors(arguments.folder, arguments.models, arguments.executors)
    if "size" in arguments.parts:
        compare_sizes(arguments.folder)
    if "lammps" in arguments.parts:
        compare_lammps(arguments.folder, arguments.models)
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
