"""Fits the three sizes of `gracemaker --data`, and draws their test errors against their speed.

The folder must hold mlearn/Mo_train.extxyz.gz and Mo_test.extxyz.gz, from Zuo et al., J. Phys.
Chem. A 124, 731 (2020), and nbmotaw/train.extxyz.gz and test.extxyz.gz, from Li et al., npj Comput.
Mater. 6, 70 (2020). A fit that has finished before is used again.
"""

import argparse
import shutil
from pathlib import Path

import yaml
from matplotlib.figure import Figure
from measure import alloy, microseconds_per_atom
from training import ROOT, ours, watched

from tensorpotential.calculator import TPCalculator

# The start of each set's file names, and the minutes for each size.
SETS = {
    "Mo": ("mlearn/Mo_", {"small": 2, "medium": 4, "large": 7}),
    "Nb-Mo-Ta-W": ("nbmotaw/", {"small": 2, "medium": 4, "large": 6}),
}
# The published potentials for these data, in LAMMPS on one core of a Zen 4: µs per atom, and the
# mean absolute errors over the same test sets in meV/atom and eV/Å. docs/speed.md says more.
PEERS = {
    "Mo": {"MTP": (298, 2.94, 0.090), "SNAP": (119, 5.48, 0.207), "qSNAP": (135, 2.77, 0.184)},
    "Nb-Mo-Ta-W": {"MTP": (51, 5.15, 0.101), "SNAP": (103, 4.97, 0.125)},
}

Point = tuple[float, float, float]


def measure(start: str, size: str, minutes: float, folder: Path) -> Point:
    metrics = folder / "seed" / "1" / "final_metrics.yaml"
    if not metrics.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        flags = ["--data", f"{start}train.extxyz.gz", "--test-data", f"{start}test.extxyz.gz"]
        flags += ["--size", size, "--minutes", minutes, "--set", "fit.export_final_model=false"]
        watched([*ours("gracemaker"), *flags], folder)
    errors = yaml.safe_load(metrics.read_text())["test"]
    calc = TPCalculator(metrics.parent, backend="native", threads=1)
    atoms = alloy(8, list(calc.element_map))
    atoms.calc = calc
    time = microseconds_per_atom(atoms, seconds=2, jump=0.0)
    return time, errors["mae/depa"] * 1000, errors["mae/f_comp"]


def draw(found: dict[str, dict[str, Point]], path: Path) -> None:
    figure = Figure(figsize=(9, 6), layout="constrained")
    panels = figure.subplots(2, len(found), sharex=True, squeeze=False)
    for column, (name, own) in enumerate(found.items()):
        for row, label in enumerate(["Energy error, meV/atom", "Force error, eV/Å"]):
            axes = panels[row, column]
            for points, style, color in [(own, "o-", "#2a6f97"), (PEERS[name], "s", "#b5651d")]:
                places = {key: (x[0], x[1 + row]) for key, x in points.items()}
                axes.plot(*zip(*places.values(), strict=True), style, color=color)
                for key, place in places.items():
                    shift = 0, -14 if points is own else 6
                    axes.annotate(
                        key, place, shift, textcoords="offset points", ha="center", color=color
                    )
            axes.set(xscale="log", xlim=(4, 600), ylim=(0, 1.1 * axes.get_ylim()[1]), ylabel=label)
            axes.spines[["top", "right"]].set_visible(False)
        panels[0, column].set_title(name)
        panels[1, column].set_xlabel("µs per atom and step, on one core")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with mlearn/ and nbmotaw/")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "error-and-time")
    arguments = parser.parse_args()
    found: dict[str, dict[str, Point]] = {name: {} for name in SETS}
    for name, (start, sizes) in SETS.items():
        for size, minutes in sizes.items():
            where = f"{arguments.data.resolve()}/{start}"
            point = found[name][size] = measure(
                where, size, minutes, arguments.folder / name / size
            )
            print(
                "| {} | `{}` | {} | {:.1f} | {:.2f} | {:.3f} |".format(name, size, minutes, *point),
                flush=True,
            )
    draw(found, arguments.folder / "error-and-time.png")


if __name__ == "__main__":
    main()
