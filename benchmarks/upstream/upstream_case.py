#!/usr/bin/env python
"""Make or check a golden case by calling upstream GRACE package as a black box.

Run it in a separate environment that holds `tensorpotential` and TensorFlow;
neither may become a dependency of this project. The folder it writes is
described in tests/cases/README.md.

    upstream_case.py make OUT --preset FS --elements Mo Nb --kwargs '{"max_order": 3}'
    upstream_case.py make OUT --model model.yaml                    # random weights
    upstream_case.py make OUT --model model.yaml --checkpoint PREFIX  # given weights
    upstream_case.py check CASE [CASE ...] [--xla]
"""

import argparse
import inspect
import json
import os
import shutil
from pathlib import Path

os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import ase.io
import numpy as np
import tensorflow as tf
import yaml
from ase import Atoms
from ase.neighborlist import neighbor_list

import tensorpotential  # must be imported before TensorFlow
from tensorpotential.calculator import TPCalculator
from tensorpotential.instructions import base as model_io

TRACED = "cluster"  # the structure whose intermediate arrays are recorded


# ---------------------------------------------------------------- structures


def make_structures(elements, cutoff, rng):
    """Seven small structures, each aimed at a different way of going wrong."""

    def build(name, positions, rattle=0.0, **kwargs):
        positions = np.array(positions, float)
        positions += rng.uniform(-rattle, rattle, positions.shape)
        symbols = np.resize(rng.permutation(elements), len(positions))
        atoms = Atoms(list(rng.permutation(symbols)), positions=positions, **kwargs)
        atoms.info["name"] = name
        return atoms

    def bcc(nx, ny, nz):
        corners = np.array(list(np.ndindex(nx, ny, nz)), float)
        return np.concatenate([corners, corners + 0.5])

    def direction():
        v = rng.normal(size=3)
        return v / np.linalg.norm(v)

    unit = 3.3 * (np.eye(3) + rng.uniform(-0.08, 0.08, (3, 3)))
    bulk = build("bulk", bcc(3, 2, 1) @ unit, 0.25, cell=unit * [[3], [2], [1]], pbc=True)
    bulk.positions[1] += bulk.cell[0] - 2 * bulk.cell[2]  # an atom far outside the cell

    unit = 3.1 * (np.eye(3) + rng.uniform(-0.1, 0.1, (3, 3)))
    tiny = build("tiny_cell", bcc(1, 1, 1) @ unit, 0.25, cell=unit, pbc=True)

    # The vacuum is wider than the cutoff: see "Mixed periodicity" in the README.
    unit = np.array([[3.3, 0.2, 0], [-0.3, 3.2, 0], [0, 0, 3.2]])
    cell = [2 * unit[0], unit[1], [0, 0, 9 + cutoff]]
    slab = build("slab", bcc(2, 1, 2) @ unit + [0, 0, 2], 0.2, cell=cell, pbc=[1, 1, 0])

    octahedron = 1.8 * np.concatenate([np.eye(3), -np.eye(3)])
    octahedron[5] = [0.4, 0.3, -2.4]
    cluster = build("cluster", octahedron, 0.25)

    dimer = build("dimer", [[0, 0, 0], 1.2 * direction()])
    atom = build("atom", [[0.1, -0.2, 0.3]])
    # One long bond along z, and a third atom that has no neighbour at all.
    sparse = build("sparse", [[0, 0, 0], [0, 0, 0.8 * cutoff], [1.5 * cutoff, 1, 2]])
    return [bulk, tiny, slab, cluster, dimer, atom, sparse]


def write_structures(path, structures):
    """Extended XYZ with every digit kept (ASE's own writer rounds to eight)."""

    def numbers(values):
        return " ".join(repr(float(x)) for x in np.ravel(values))

    lines = []
    for atoms in structures:
        lattice = f'Lattice="{numbers(atoms.cell[:])}" ' if atoms.cell.rank else ""
        pbc = " ".join("T" if p else "F" for p in atoms.pbc)
        lines += [
            str(len(atoms)),
            f'{lattice}Properties=species:S:1:pos:R:3 name={atoms.info["name"]} pbc="{pbc}"',
            *(f"{a.symbol} {numbers(a.position)}" for a in atoms),
        ]
    Path(path).write_text("\n".join(lines) + "\n")


# ------------------------------------------------------ driving upstream GRACE


def as_list(instructions):
    return list(instructions.values() if hasattr(instructions, "values") else instructions)


def build_potential(instructions, dtype="float64", **kwargs):
    """An upstream potential with fresh weights. Old releases name the dtype differently."""
    cls = tensorpotential.TensorPotential
    key = "param_dtype" if "param_dtype" in inspect.signature(cls).parameters else "float_dtype"
    defaults = {key: tf.as_dtype(dtype), "fit_config": {}, "eager_mode": True, "jit_compile": False}
    return cls(instructions, **{**defaults, **kwargs})


def declared_dtype(model_yaml):
    data = yaml.safe_load(Path(model_yaml).read_text())
    metadata = data.get("metadata", {}) if isinstance(data, dict) else {}
    return metadata.get("param_dtype", "float64")


def load_potential(model_yaml, checkpoint):
    """Rebuild a model from disk; fails if any of its variables is not in the checkpoint."""
    potential = build_potential(
        model_io.load_instructions(str(model_yaml)), declared_dtype(model_yaml)
    )
    status = tf.train.Checkpoint(model=potential.model).read(str(checkpoint))
    status.expect_partial().assert_existing_objects_matched()
    return potential


def evaluate(calc, atoms):
    """What upstream GRACE's ASE calculator gives for one structure."""
    probe = atoms.copy()  # the calculator may alter the cell and pbc of what it is given
    calc.calculate(probe)
    raw = calc.models[0].compute(calc.data)
    return {
        "energy": np.float64(calc.results["energy"]),
        "energies": np.asarray(raw["atomic_energy"], float).ravel()[: len(atoms)],
        "forces": np.asarray(calc.results["forces"], float),
        "stress": np.asarray(calc.results["stress"], float)
        if atoms.cell.rank == 3
        else np.full(6, np.nan),
        "virial": np.asarray(raw["virial"], float).ravel(),
    }


def model_inputs(calc, structures):
    """Unpadded input tensors for the given structures, joined into one graph."""
    cutoff = getattr(calc, "cutoff_dict", None) or float(calc.cutoff)
    i, j, vectors, types = [], [], [], []
    for atoms in structures:
        first, second, vector = neighbor_list("ijD", atoms, cutoff)
        i += list(first + len(types))
        j += list(second + len(types))
        vectors += list(vector)
        types += [calc.element_map[s] for s in atoms.symbols]
    types = np.array(types)
    integers = dict(
        ind_i=i,
        ind_j=j,
        mu_i=types[i],
        mu_j=types[j],
        atomic_mu_i=types,
        batch_tot_nat=len(types),
        batch_tot_nat_real=len(types),
        n_neigh_real=len(i),
    )
    data = {key: tf.constant(np.array(value, np.int32)) for key, value in integers.items()}
    data["bond_vector"] = tf.constant(np.array(vectors))
    return data


def output_of(instruction, data):
    """Run one instruction on a copy of `data`. Read-outs return their updated target."""
    after = instruction(dict(data))
    key = instruction.name if instruction.name in after else instruction.target.name
    return np.asarray(after[key])


# -------------------------------------------------------------------- weights


def randomise_weights(model, data, rng):
    """Give every trainable variable a random value that matters to the result.

    Freshly built models hold many zeros and ones, which hide mistakes, and a
    product of small numbers would vanish beside the other terms. So the graph is
    walked in order, and each instruction's new weights are scaled until what it
    contributes is of order one on the structures in `data`.
    """

    def rms(x):
        return float(np.sqrt(np.mean(np.square(x))))

    def assign(variable, value):
        variable.assign(np.asarray(value, variable.dtype.as_numpy_dtype))

    data, seen = dict(data), set()
    for instruction in as_list(model.instructions):
        own = [v for v in instruction.trainable_variables if id(v) not in seen]
        seen.update(map(id, own))
        kind = type(instruction).__name__
        for v in own:
            old, noise = v.numpy(), rng.normal(size=tuple(v.shape))
            if "Basis" in kind and "Radial" in kind:  # centres and widths: stay near them
                assign(v, old * (1 + 0.05 * noise))
            elif np.ptp(old) < 1e-6:  # gains, biases, shifts: keep away from 0 and from 1
                assign(v, rng.choice([-1, 1, 1], old.shape) * rng.uniform(0.3, 0.9, old.shape))
            else:
                assign(v, rms(old) * noise)

        values = [v.numpy() for v in own]
        if own and kind.startswith(("FunctionReduce", "FCRight2Left")):
            # A sum with one term per variable: give the terms equal weight.
            for v in own:
                assign(v, 0 * v.numpy())
            rest, sizes = output_of(instruction, data), []
            for v, value in zip(own, values):
                assign(v, value)
                sizes.append(rms(output_of(instruction, data) - rest) or 1.0)
                assign(v, 0 * value)
            for v, value, size in zip(own, values, sizes):
                assign(v, value * 0.8 / (size * np.sqrt(len(own))))
        elif own and kind.startswith(
            ("SingleParticle", "SPBF", "GeneralProduct", "LinearRadial", "MLPRadial")
        ):
            for _ in range(3):
                factor = (0.6 / rms(output_of(instruction, data))) ** (1 / len(own))
                for v in own:
                    assign(v, v.numpy() * np.clip(factor, 0.1, 10))
        instruction(data)


# --------------------------------------------------------------- case folders


def write_trace(folder, model, data):
    arrays = {f"input/{key}": np.asarray(value) for key, value in data.items()}
    components, data = {}, dict(data)
    for instruction in as_list(model.instructions):
        arrays[f"output/{instruction.name}"] = output_of(instruction, data)
        instruction(data)
        table = getattr(instruction, "coupling_meta_data", None)
        if table is not None:
            rows = zip(table["l"], table["m"], table["parity"], table["hist"])
            components[instruction.name] = [[int(l), int(m), int(p), str(h)] for l, m, p, h in rows]
    np.savez_compressed(folder / "trace.npz", **arrays)
    body = ",\n".join(
        f" {json.dumps(name)}: {json.dumps(rows)}" for name, rows in components.items()
    )
    (folder / "components.json").write_text("{\n" + body + "\n}\n")


def write_checkpoint_listing(prefix, path):
    """Key, dtype, shape and sum of every tensor: a test for a checkpoint reader."""
    reader = tf.train.load_checkpoint(str(prefix))
    lines = []
    for key, dtype in sorted(reader.get_variable_to_dtype_map().items()):
        value = np.asarray(reader.get_tensor(key))
        entry = {"dtype": dtype.name, "shape": list(value.shape)}
        if dtype != tf.string:
            entry["sum"] = float(value.sum(dtype=np.float64))
        lines.append(f" {json.dumps(key)}: {json.dumps(entry)}")
    Path(path).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def make_case(folder, potential, seed=0, randomise=True, trace=True, about="", version=None):
    """Fill `folder`, which already holds the model.yaml that `potential` matches."""
    folder, rng, model = Path(folder), np.random.default_rng(seed), potential.model
    calc = TPCalculator(model)
    elements = [str(e) for e in calc.element_map]
    used = [
        elements[i] for i in np.linspace(0, len(elements) - 1, min(len(elements), 12)).astype(int)
    ]
    write_structures(folder / "structures.extxyz", make_structures(used, float(calc.cutoff), rng))
    structures = {a.info["name"]: a for a in ase.io.read(folder / "structures.extxyz", ":")}

    if randomise:
        randomise_weights(model, model_inputs(calc, structures.values()), rng)
    if randomise or not (folder / "checkpoint.index").exists():
        potential.checkpoint.write(str(folder / "checkpoint"))
    write_checkpoint_listing(folder / "checkpoint", folder / "checkpoint_keys.json")

    expected = {
        f"{name}/{key}": value
        for name, atoms in structures.items()
        for key, value in evaluate(calc, atoms).items()
    }
    np.savez(folder / "expected.npz", **expected)
    if trace:
        write_trace(folder, model, model_inputs(calc, [structures[TRACED]]))
    info = {
        "about": about,
        "written_by": version or getattr(tensorpotential, "__version__", "unknown"),
        "param_dtype": model.trainable_variables[0].dtype.name,
        "elements": sorted(elements, key=calc.element_map.get),
        "cutoff": float(calc.cutoff),
        "seed": seed,
        "classes": sorted({type(i).__name__ for i in as_list(model.instructions)}),
    }
    (folder / "case.json").write_text(json.dumps(info, indent=1) + "\n")
    return expected


def check_case(folder, xla=False, step=1e-4):
    """Reload a case and return its largest deviations, in eV, eV/Å and eV/Å³."""
    folder = Path(folder)
    model = load_potential(folder / "model.yaml", folder / "checkpoint").model
    if xla:
        model.decorate_compute_function(jit_compile=True)
    calc, expected = TPCalculator(model), np.load(folder / "expected.npz")
    structures = {a.info["name"]: a for a in ase.io.read(folder / "structures.extxyz", ":")}
    errors = {}

    def note(key, difference):
        errors[key] = float(np.max([errors.get(key, 0.0), np.max(np.abs(difference))]))

    for name, atoms in structures.items():
        for key, value in evaluate(calc, atoms).items():
            if key != "stress" or atoms.cell.rank == 3:
                note(key, value - expected[f"{name}/{key}"])
        note("sum_of_energies", expected[f"{name}/energies"].sum() - expected[f"{name}/energy"])
    if (folder / "trace.npz").exists():
        last = [
            i
            for i in as_list(model.instructions)
            if getattr(i, "target", i).name == "atomic_energy"
        ][-1]
        traced = np.load(folder / "trace.npz")[f"output/{last.name}"]
        note("trace", traced.ravel() - expected[f"{TRACED}/energies"])
    if xla:
        return errors
    if (folder / "saved_model").exists():
        exported = TPCalculator(str(folder / "saved_model"))
        for key, value in evaluate(exported, structures["bulk"]).items():
            note("saved_model", value - expected[f"bulk/{key}"])

    # A rotation combined with a mirror, and the atoms in reverse order.
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
    turn *= -np.linalg.det(turn)
    turned = structures["bulk"][::-1]
    turned.set_cell(turned.cell[:] @ turn, scale_atoms=True)
    result = evaluate(calc, turned)
    note("turned_energies", result["energies"][::-1] - expected["bulk/energies"])
    note("turned_forces", result["forces"][::-1] - expected["bulk/forces"] @ turn)

    # Central differences along one random displacement and one random strain.
    rng = np.random.default_rng(0)
    if declared_dtype(folder / "model.yaml") == "float32":
        step *= 30

    def slope(atoms, shift, strain):
        energies = []
        for h in (step, -step):
            moved = atoms.copy()
            deformation = np.eye(3) + h * strain
            moved.set_cell(atoms.cell[:] @ deformation)
            moved.positions = atoms.positions @ deformation + h * shift
            calc.calculate(moved)
            energies.append(calc.results["energy"])
        return (energies[0] - energies[1]) / (2 * step)

    for name in ("bulk", "tiny_cell", "slab", "cluster", "dimer"):
        atoms = structures[name]
        shift = rng.normal(size=(len(atoms), 3))
        shift /= np.linalg.norm(shift)
        note(
            "fd_forces",
            slope(atoms, shift, np.zeros((3, 3))) + np.sum(expected[f"{name}/forces"] * shift),
        )
        if atoms.cell.rank == 3:
            voigt = rng.normal(size=6) / 6
            strain = voigt[[[0, 5, 4], [5, 1, 3], [4, 3, 2]]] * (1 + np.eye(3)) / 2
            note(
                "fd_stress",
                slope(atoms, 0, strain) / atoms.get_volume() - expected[f"{name}/stress"] @ voigt,
            )
    return errors


def preset_instructions(name, elements, **kwargs):
    from tensorpotential.potentials import get_preset

    element_map = {symbol: index for index, symbol in enumerate(elements)}
    made = get_preset(name)(element_map=element_map, **kwargs)
    return made if isinstance(made, dict) else made.get_instructions()


def start_case(folder, instructions, dtype="float64", **kwargs):
    """Write model.yaml for `instructions` and return the potential built from them."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    model_io.save_instructions_dict(
        str(Path(folder) / "model.yaml"), instructions, param_dtype=tf.as_dtype(dtype)
    )
    return build_potential(instructions, dtype, **kwargs)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    make = commands.add_parser("make", help="write a case folder")
    make.add_argument("folder", type=Path)
    source = make.add_mutually_exclusive_group(required=True)
    source.add_argument("--preset", help="name of a preset, such as GRACE_1LAYER_latest")
    source.add_argument("--model", help="an existing model.yaml")
    make.add_argument("--checkpoint", help="with --model: keep these weights (path without .index)")
    make.add_argument("--elements", nargs="+", default=["Mo", "Nb"], help="with --preset")
    make.add_argument(
        "--kwargs", type=yaml.safe_load, default={}, help="with --preset: JSON or YAML mapping"
    )
    make.add_argument(
        "--dtype", choices=["float64", "float32"], default="float64", help="with --preset"
    )
    make.add_argument("--seed", type=int, default=0)
    make.add_argument("--no-trace", action="store_true")
    check = commands.add_parser("check", help="reload cases, compare, and take finite differences")
    check.add_argument("folders", type=Path, nargs="+")
    check.add_argument("--xla", action="store_true", help="compare with the compiled model instead")
    args = parser.parse_args()

    if args.command == "check":
        for folder in args.folders:
            print(json.dumps({"case": folder.name, **check_case(folder, args.xla)}), flush=True)
        return
    if args.checkpoint and not args.model:
        parser.error("--checkpoint needs --model")
    if args.folder.exists() and any(args.folder.iterdir()):
        parser.error(f"{args.folder} is not empty")
    tf.random.set_seed(args.seed)
    if args.preset:
        potential = start_case(
            args.folder, preset_instructions(args.preset, args.elements, **args.kwargs), args.dtype
        )
    else:
        args.folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(args.model, args.folder / "model.yaml")
        if args.checkpoint:
            potential = load_potential(args.model, args.checkpoint)
        else:
            potential = build_potential(
                model_io.load_instructions(args.model), declared_dtype(args.model)
            )
    make_case(
        args.folder, potential, args.seed, randomise=not args.checkpoint, trace=not args.no_trace
    )


if __name__ == "__main__":
    main()
