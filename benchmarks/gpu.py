"""Checks the golden cases, and times the benchmark models, on whatever device JAX finds.

It needs this checkout, JAX and NumPy, and nothing installed or compiled beside them. So it takes
the models as programs, from a file that gpu_inputs.py writes.
"""

import argparse
import itertools
import json
import lzma
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tensorpotential.execution.bonds import Slots
from tensorpotential.execution.chunked.dense import DenseResults
from tensorpotential.execution.chunked.stages import frozen_weights
from tensorpotential.execution.jax.dense import JaxRun
from tensorpotential.program.graph import Program
from tensorpotential.program.inference import for_inference
from tensorpotential.program.schedule import schedule
from tensorpotential.program.serialization import from_plain_data

INPUTS = ROOT / "benchmarks" / "gpu_inputs.json.xz"
CASES = ROOT / "tests" / "cases"
LATTICE_CONSTANT = 3.165  # Å
CELLS = {250: (5, 5, 5), 1000: (10, 10, 5), 30_000: (25, 25, 24), 100_000: (50, 40, 25)}
# µs per atom: upstream GRACE on an A100, and its authors' hand-written CUDA on an H200
MARKS = {"2layer": 11, "1layer_large": 1, "2layer_large": 3.5}

Structure = tuple[np.ndarray, np.ndarray, np.ndarray, Slots]  # species, positions, cell, slots


def program_of(entry: Any) -> Program:
    arrays = {
        name: np.array(values, kind).reshape(shape)
        for name, (kind, shape, values) in entry["arrays"].items()
    }
    return from_plain_data(entry["program"], arrays).program


def weights_of(entry: Any, checkpoint: bytes = b"") -> dict[str, np.ndarray]:
    rng, weights = np.random.default_rng(0), {}
    for name, weight in entry["weights"].items():
        shape, size = weight["shape"], int(np.prod(weight["shape"]))
        if "offset" in weight:
            values = np.frombuffer(checkpoint, weight["dtype"], size, weight["offset"])
        else:
            values = weight["values"] if "values" in weight else rng.normal(*weight["normal"], size)
        weights[name] = np.reshape(values, shape)
    return weights


class Evaluator:
    """From positions to forces, for several structures of one width in one compilation."""

    def __init__(self, entry: Any, checkpoint: bytes = b"", chunk: int | None = None) -> None:
        plan = schedule(for_inference(program_of(entry), weights_of(entry, checkpoint)), False)
        frozen = frozen_weights(plan.program.nodes, entry["precision"])
        self.cutoff = plan.program.cutoffs.max()
        self._constants = jax.device_put(list(frozen.values()))

        @jax.jit
        def evaluate(constants: Any, structures: list[Structure]) -> DenseResults:
            run = JaxRun(plan, entry["precision"], dict(zip(frozen, constants, strict=True)), chunk)
            parts, start = [], 0
            for structure in structures:
                atoms = run.atoms(*structure)
                parts.append(atoms._replace(neighbors=atoms.neighbors + start))
                start += len(atoms.species)
            found = run.results(jax.tree.map(lambda *x: jax.numpy.concatenate(x), *parts))
            return found._replace(bond_gradients=None)

        self._evaluate = evaluate

    def __call__(self, structures: list[Structure]) -> DenseResults:
        return jax.block_until_ready(self._evaluate(self._constants, structures))


def error_of_case(name: str, entry: Any) -> float:
    checkpoint = (CASES / name / "checkpoint.data-00000-of-00001").read_bytes()
    expected = np.load(CASES / name / "expected.npz")
    structures = [
        (*map(np.array, arrays), Slots(*map(np.array, slots)))
        for *arrays, slots in entry["structures"].values()
    ]
    found = jax.device_get(Evaluator(entry, checkpoint)(structures))
    ends, errors = np.cumsum([len(species) for species, *_ in structures]), []
    for label, start, end in zip(entry["structures"], [0, *ends], ends, strict=False):
        for ours, theirs in [
            (found.energies[start:end], expected[f"{label}/energies"]),
            (found.forces[start:end], expected[f"{label}/forces"]),
            (found.virials[start:end].mean(axis=0), expected[f"{label}/virial"] / (end - start)),
        ]:
            errors.append(np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1))
    return float(np.max(errors))


def alloy(cells: tuple[int, int, int], cutoff: float) -> Structure:
    """Rattled bcc of four elements. The slots hold the lattice's neighbours within the cutoff."""
    halves = 2 * np.array(cells)  # sites are counted in half lattice constants
    sites = np.argwhere(np.ones(halves, bool))
    sites = sites[(sites % 2 == sites[:, :1] % 2).all(axis=1)]
    number = np.zeros(halves, np.int32)
    number[tuple(sites.T)] = range(len(sites))
    reach = int(2 * cutoff / LATTICE_CONSTANT)
    steps = np.array(list(itertools.product(range(-reach, reach + 1), repeat=3)))
    lengths = np.linalg.norm(steps, axis=1) * LATTICE_CONSTANT / 2
    steps = steps[(steps % 2 == steps[:, :1] % 2).all(axis=1) & (lengths > 0) & (lengths < cutoff)]
    shifts, ends = np.divmod(sites[:, None] + steps, halves)
    neighbors = number[tuple(np.moveaxis(ends, 2, 0))]
    rng = np.random.default_rng(0)
    positions = sites * LATTICE_CONSTANT / 2 + rng.normal(0, 0.02, sites.shape)
    slots = Slots(neighbors, np.ones(neighbors.shape, bool), shifts.astype(np.int8))
    species = rng.integers(0, 4, len(sites), np.int32)
    return species, positions, np.diag(cells) * LATTICE_CONSTANT, slots


def microseconds_per_atom(evaluator: Evaluator, atoms: int, seconds: float) -> float:
    structures = [jax.device_put(alloy(CELLS[atoms], evaluator.cutoff))]
    if not np.isfinite(evaluator(structures).forces).all():
        sys.exit("error: the forces are not finite.")
    times: list[float] = []
    while not times or sum(times) < seconds:
        started = time.perf_counter()
        evaluator(structures)
        times.append(time.perf_counter() - started)
    return float(np.median(times)) / atoms * 1e6


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    inputs = json.loads(lzma.decompress(INPUTS.read_bytes()))
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("cases", "models"):
        names = list(inputs[flag])
        parser.add_argument(
            f"--{flag}",
            nargs="*",
            choices=names,
            default=names,
            metavar="NAME",
            help=f"of: {' '.join(names)}",
        )
    parser.add_argument("--atoms", nargs="+", type=int, choices=CELLS, default=list(CELLS)[1:])
    parser.add_argument("--chunk", type=int, help="bonds in one chunk, to tune the layout")
    parser.add_argument("--seconds", type=float, default=2, help="to time each size for")
    arguments = parser.parse_args()
    device = jax.devices()[0]
    print(f"JAX {jax.__version__} on {device.platform}: {device.device_kind}", flush=True)

    failed = []
    for name in arguments.cases:
        error, bound = error_of_case(name, inputs["cases"][name]), inputs["cases"][name]["bound"]
        failed += [] if error <= bound else [name]
        print(f"{name:24} error {error:.1e}, bound {bound:.0e}", flush=True)
    if failed:
        sys.exit(f"error: beyond their bounds: {', '.join(failed)}")

    if arguments.models:
        sizes = "".join(f"{atoms:>10,}" for atoms in arguments.atoms)
        print(f"µs per atom, without the neighbour search\n{'atoms':14}{sizes}{'mark':>8}")
    for name in arguments.models:
        evaluator = Evaluator(inputs["models"][name], chunk=arguments.chunk)
        print(f"{name:14}", end="", flush=True)
        for atoms in arguments.atoms:
            measured = microseconds_per_atom(evaluator, atoms, arguments.seconds)
            print(f"{measured:10.2f}", end="", flush=True)
        print(f"{MARKS.get(name, ''):>8}", flush=True)


if __name__ == "__main__":
    main()
