#!/usr/bin/env python
"""Make the benchmark models, and time upstream GRACE's ASE calculator on them.

Run it with the python that upstream_env.sh prints.

    upstream_bench.py make DIR [NAME ...]    DIR/NAME/{model.yaml, checkpoint.*, structure.extxyz}
    upstream_bench.py time DIR/NAME          one line of JSON

The structure is a rattled bcc alloy, a = 3.165 Å: 58 neighbours within 6 Å. A timed call gives
energy, forces and stress after every atom has moved a little, as in MD. Users get XLA by default.
"""

import argparse
import json
import resource
import shutil
import time
from pathlib import Path

STARTED = time.perf_counter()

import ase.io
import numpy as np
import upstream_case as rc
from ase.build import bulk

ALLOY = ["Mo", "Nb", "Ta", "W"]
PRESETS = {
    "fs": ("FS", "medium", "float64"),
    "1layer": ("GRACE_1LAYER_latest", "medium", "float32"),
    "2layer": ("GRACE_2LAYER_latest", "small", "float32"),
    "2layer_fp64": ("GRACE_2LAYER_latest", "small", "float64"),
    "2layer_large": ("GRACE_2LAYER_latest", "large", "float32"),
}


def alloy(repeat):
    atoms = bulk("W", "bcc", a=3.165, cubic=True) * repeat
    atoms.symbols = list(np.random.default_rng(0).choice(ALLOY, len(atoms)))
    atoms.rattle(0.02, seed=0)
    return atoms


def make(folder, name):
    from tensorpotential.potentials import get_preset_settings

    preset, size, dtype = PRESETS[name]
    shutil.rmtree(folder, ignore_errors=True)
    rc.tf.random.set_seed(0)
    settings = dict(get_preset_settings(preset)[size], avg_n_neigh=58.0)
    potential = rc.start_case(folder, rc.preset_instructions(preset, ALLOY, **settings), dtype)
    data = rc.model_inputs(rc.TPCalculator(potential.model), [alloy(2)])
    rc.randomise_weights(potential.model, data, np.random.default_rng(0))
    potential.save_checkpoint(checkpoint_name=str(folder / "checkpoint"))
    ase.io.write(folder / "structure.extxyz", alloy(6))


def measure(folder, repeat, calls, xla):
    model = rc.load_potential(folder / "model.yaml", folder / "checkpoint").model
    model.decorate_compute_function(jit_compile=xla)
    atoms = alloy(repeat) if repeat else ase.io.read(folder / "structure.extxyz")
    atoms.calc = rc.TPCalculator(model)
    energy = atoms.get_potential_energy()
    first = time.perf_counter() - STARTED
    wall, cpu = [], []
    for seed in range(calls):
        atoms.rattle(0.001, seed=seed)
        t0, c0 = time.perf_counter(), time.process_time()
        atoms.get_forces()
        wall.append(time.perf_counter() - t0)
        cpu.append(time.process_time() - c0)
    return {
        "model": folder.name,
        "atoms": len(atoms),
        "xla": xla,
        "first_energy": float(energy),
        "seconds_to_first_result": round(first, 1),
        "us_per_atom": round(np.median(wall) / len(atoms) * 1e6, 1),
        "cpu_us_per_atom": round(np.median(cpu) / len(atoms) * 1e6, 1),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    maker = commands.add_parser("make")
    maker.add_argument("folder", type=Path)
    maker.add_argument("names", nargs="*", help=f"default: {' '.join(PRESETS)}")
    timer = commands.add_parser("time")
    timer.add_argument("folder", type=Path)
    timer.add_argument(
        "--repeat", type=int, help="cubic cells per edge, in place of structure.extxyz"
    )
    timer.add_argument("--calls", type=int, default=5)
    timer.add_argument("--no-xla", action="store_true", help="a plain TensorFlow graph")
    args = parser.parse_args()
    if args.command == "make":
        for name in args.names or PRESETS:
            make(args.folder / name, name)
    else:
        print(json.dumps(measure(args.folder, args.repeat, args.calls, not args.no_xla)))


if __name__ == "__main__":
    main()
