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
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

HERE = Path(__file__).resolve().parent
MODELS = ["fs", "1layer", "2layer", "2layer_fp64", "2layer_large"]
PARTS = ["speed", "size"]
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


def compare_speed(parent: Path, names: list[str]) -> None:
    table = Table(
        *("Model", "Reference, µs/atom", "Ours, new list", "Ratio", "Ours, in MD", "Ratio"),
        *("First forces, s", "Peak MB", "TensorFlow imported"),
        title="432 atoms; in brackets the reference",
    )
    for name in names:
        folder = model_folder(parent, name)
        theirs, mine = json.loads(reference("time", folder)), ours(folder)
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


def compare_sizes(parent: Path) -> None:
    table = Table("Atoms", "µs/atom, new list", "Relative", "Peak MB", title="2layer")
    runs = [ours(model_folder(parent, "2layer"), "--cells", n, "--seconds", 10) for n in (10, 37)]
    for run in runs:
        relative = run["us_per_atom"] / runs[0]["us_per_atom"]
        cells = f"{run['us_per_atom']:.1f}", f"{relative:.2f}", f"{run['peak_mb']:.0f}"
        table.add_row(f"{run['atoms']:,}", *cells)
    CONSOLE.print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "benchmark-models")
    arguments = parser.parse_args()
    if "speed" in arguments.parts:
        compare_speed(arguments.folder, arguments.models)
    if "size" in arguments.parts:
        compare_sizes(arguments.folder)


if __name__ == "__main__":
    main()
