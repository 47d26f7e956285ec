"""Times MD steps of this checkout beside an earlier commit, and on one thread beside two.

Each contestant is a process of its own. They take turns of a fraction of a second, so that a change
in the speed of the machine hits all alike. A ratio is the median over the rounds.
"""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import wide_models

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ["mo_fs", "nbmotaw"]
MODELS = [*EXAMPLES, "fs", "fs_float32", "1layer", "2layer", "2layer_large"]

# For each line that it reads, this takes steps for a while and prints the median µs per atom.
CONTESTANT = """
import sys
sys.meta_path[:] = [x for x in sys.meta_path if "editable" not in type(x).__module__]
from measure import alloy, microseconds_per_atom
from tensorpotential.calculator import TPCalculator

folder, precision, threads, cells = sys.argv[1:]
calc = TPCalculator(folder, backend="native", precision=precision or None, threads=int(threads))
atoms = alloy(int(cells), list(calc.element_map))
atoms.rattle(0.1, seed=1)  # as in a hot crystal; a cold one would read few intervals of the tables
atoms.calc = calc
print(atoms.get_potential_energy() / len(atoms), flush=True)
for _ in sys.stdin:
    print(microseconds_per_atom(atoms, 0.1, jump=0.0, fewest=1), flush=True)
"""


class Contestant:
    """One process, or several copies that work at the same time and count as one."""

    def __init__(self, environment: dict[str, str], *arguments: object, copies: int = 1) -> None:
        command = [sys.executable, "-c", CONTESTANT, *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._processes = [
            subprocess.Popen(
                command, cwd=ROOT / "benchmarks", env=os.environ | environment, **pipes
            )
            for _ in range(copies)
        ]
        self.energy = self._answers()[0]

    def _answers(self) -> np.ndarray:
        return np.array([float(x.stdout.readline()) for x in self._processes])

    def take_turn(self) -> float:
        for process in self._processes:
            print(file=process.stdin, flush=True)
        return 1 / (1 / self._answers()).sum()

    def close(self) -> None:
        for process in self._processes:
            process.communicate()


def race(contestants: list[Contestant], rounds: int) -> np.ndarray:
    """Return the µs per atom as [round, contestant]."""
    if np.ptp([x.energy for x in contestants]) > 1e-4:
        sys.exit(f"error: the energies differ: {[x.energy for x in contestants]}")
    times = np.array([[x.take_turn() for x in contestants] for _ in range(rounds)])
    for contestant in contestants:
        contestant.close()
    return times


def built(commit: str) -> Path:
    """Check out a commit under build/, and compile its runtime."""
    folder = ROOT / "build" / f"commit-{commit}"
    if not (folder / "runtime" / "libgrace.so").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["git", "archive", "-o", folder / "all.tar", commit], cwd=ROOT, check=True)
        with tarfile.open(folder / "all.tar") as archive:
            archive.extractall(folder, filter="data")
        for words in ("-S cpp_export -B runtime", "--build runtime --target grace -j"):
            subprocess.run(["cmake", *words.split()], cwd=folder, check=True, capture_output=True)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--commit", default="1c4bad8", help="by default that of release 1.0.0")
    add("--models", nargs="+", choices=MODELS, default=MODELS)
    add("--cells", type=int, default=8, help="along each edge of a bcc cube")
    add("--rounds", type=int, default=15)
    add("--two-threads", action="store_true", help="beside one, and beside two separate processes")
    add("--also", nargs="+", default=[], metavar="NAME=VALUE", help="such as GRACE_SIMD=amx")
    arguments = parser.parse_args()
    old = built(arguments.commit)
    earlier = {"PYTHONPATH": str(old), "GRACE_LIBRARY": str(old / "runtime" / "libgrace.so")}
    titles = ["2 threads", "2 processes"] if arguments.two_threads else ["now"]
    print(f"{2 * arguments.cells**3} atoms. µs per atom, and in brackets how many times as fast:")
    print(
        "",
        "1 thread" if arguments.two_threads else arguments.commit,
        *titles,
        *arguments.also,
        sep=" | ",
    )

    for name in arguments.models:
        with tempfile.TemporaryDirectory() as scratch:
            folder, base = Path(scratch), name.removesuffix("_float32")
            if name in EXAMPLES:
                folder = old / "examples" / name
            else:
                wide_models.save(wide_models.made_here(base), folder)
            precision, cells = "float32" * (base != name), arguments.cells
            threads = 1 + arguments.two_threads
            first = ({}, folder, precision) if arguments.two_threads else (earlier, folder, "")
            settings = [
                {},
                *(dict(x.split("=") for x in text.split(",")) for text in arguments.also),
            ]
            contestants = [Contestant(*first, 1, cells)]
            contestants += [Contestant(x, folder, precision, threads, cells) for x in settings]
            if arguments.two_threads:  # two virtual cores may give less than twice as much as one
                contestants.insert(2, Contestant(*first, 1, cells, copies=2))
            times = race(contestants, arguments.rounds)
        medians, ratios = np.median(times, axis=0), np.median(times[:, :1] / times, axis=0)
        others = (f"{x:.1f} ({y:.2f})" for x, y in zip(medians[1:], ratios[1:], strict=True))
        print(name, f"{medians[0]:.1f}", *others, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
