"""Helpers for all tests: the golden cases, and the bounds within which we must reproduce them."""

import gc
import itertools
import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import ase.io
import numpy as np
import pytest
import yaml
from ase import Atoms

from tensorpotential import load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.execution.bonds import find_bonds
from tensorpotential.execution.structure import Structure, species_of

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"
CASE_NAMES = sorted(path.parent.name for path in CASES.glob("*/case.json"))
MO_FS = ROOT / "tests" / "support" / "upstream_mo_fs"


def borrowed(path):
    """Return a file that may not be redistributed, or skip the test if it is absent."""
    found = ROOT.parent / "shared" / path
    if not found.exists():
        pytest.skip(f"needs ../shared/{path}, which may not be redistributed")
    return found


def mostly_slow(cases, quick=("linear", "fs_shifted")):
    """The cases as parameters of a test, of which only those in `quick` are in the quick tier."""
    return [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in cases]


# Compiling a case in a framework takes up to half a minute. So these paths take the cases in turn,
# and the other combinations run only with --exhaustive. All paths run the same stages of a program.
_COMPILED_PATHS = ("jax", "onnx", "trainers", "tensorflow", "saved_model")
_ON_EVERY_PATH = ("linear", "legacy_list")  # one layer, and two


def marks_on(path, case):
    """The marks of a test that takes a golden case through one of the compiled paths."""
    is_usual = case not in CASE_NAMES or case in _ON_EVERY_PATH
    if is_usual or _COMPILED_PATHS[CASE_NAMES.index(case) % len(_COMPILED_PATHS)] == path:
        return [pytest.mark.framework]
    return [pytest.mark.framework, pytest.mark.exhaustive]


def cases_on(path):
    return [pytest.param(case, marks=marks_on(path, case)) for case in CASE_NAMES]


def case_info(case):
    return json.loads((CASES / case / "case.json").read_text())


@cache
def model(case):
    return load_model(CASES / case)


@cache
def calculator(case, **options):
    return TPCalculator(model(case), **options)


def structures(case):
    return {a.info["name"]: a for a in ase.io.read(CASES / case / "structures.extxyz", ":")}


def bound(case, precision=None, tables=False):
    if "float32" in (precision, case_info(case)["param_dtype"]):
        return 2e-4
    if tables:
        return 1e-6
    return 2e-7 if case in ("legacy_list", "flat_dict") else 1e-9  # another guard against r = 0


def assert_close(actual, expected, tolerance, what=""):
    """Compare arrays. The tolerance is relative to the largest entry, or to 1 if that is larger."""
    assert np.shape(actual) == np.shape(expected), what
    scale = max(1, np.abs(expected).max(initial=0))
    assert np.abs(np.subtract(actual, expected)).max(initial=0) <= tolerance * scale, what


def results(calc, atoms):
    calc.calculate(atoms)
    return dict(calc.results)


def assert_same_results(first, second, tolerance):
    assert first.keys() == second.keys()
    for key in first:
        assert_close(first[key], second[key], tolerance, key)


def assert_reproduces(calc, case, tolerance):
    expected = np.load(CASES / case / "expected.npz")
    for name, atoms in structures(case).items():
        found, count = results(calc, atoms), len(atoms)
        assert_close(found["energy"] / count, expected[f"{name}/energy"] / count, tolerance, name)
        assert_close(found["energies"], expected[f"{name}/energies"], tolerance, name)
        assert_close(found["forces"], expected[f"{name}/forces"], tolerance, name)
        virial = calc.outputs[0]["virial"].numpy()
        assert_close(virial / count, expected[f"{name}/virial"] / count, tolerance, name)
        if atoms.cell.rank == 3:
            volume = atoms.get_volume() / count
            stress = expected[f"{name}/stress"]
            assert_close(found["stress"] * volume, stress * volume, tolerance, name)


def random_crystal(rng, elements, cells=(2, 2, 1), spacing=2.5, pbc=True):
    basis = spacing * (np.eye(3) + rng.uniform(-0.12, 0.12, (3, 3)))
    sites = np.array(list(np.ndindex(*cells))) + rng.uniform(-0.12, 0.12, (np.prod(cells), 3))
    symbols = list(rng.choice(list(elements), len(sites)))
    return Atoms(symbols, sites @ basis, cell=basis * np.array(cells)[:, None], pbc=pbc)


def copy_case(case, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for path in [CASES / case / "model.yaml", *(CASES / case).glob("checkpoint.*")]:
        shutil.copyfile(path, folder / path.name)
    return folder


def replace_text(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def edit_instructions(folder, edit):
    document = yaml.safe_load((folder / "model.yaml").read_text())
    edit(document["instructions"])
    (folder / "model.yaml").write_text(yaml.safe_dump(document, sort_keys=False))


def structure_of(atoms):
    return Structure.of(atoms)


def signature_inputs(model, atoms, extra_atoms=0, extra_bonds=0, far=52.0):
    """Build the inputs of a SavedModel's signature, with padding as ASE and LAMMPS add it."""
    species = species_of(atoms.numbers, model.elements)
    bonds = find_bonds(structure_of(atoms), species, model.lowered.program.cutoffs)
    mu = np.pad(species, (0, extra_atoms))
    ends = (bonds.centers, bonds.neighbors)
    i, j = (np.pad(end, (0, extra_bonds), constant_values=len(mu) - 1) for end in ends)
    integers = dict(ind_i=i, ind_j=j, mu_i=mu[i], mu_j=mu[j], atomic_mu_i=mu)
    integers |= dict(batch_tot_nat=len(mu), batch_tot_nat_real=len(atoms))
    vectors = np.pad(bonds.vectors, ((0, extra_bonds), (0, 0)), constant_values=far)
    return {"bond_vector": vectors, **{key: np.array(x, np.int32) for key, x in integers.items()}}


def assert_honours_the_signature(compute, case, names, paddings):
    expected = np.load(CASES / case / "expected.npz")
    for name, (extra_atoms, extra_bonds, far) in itertools.product(names, paddings):
        atoms = structures(case)[name]
        data, n = signature_inputs(model(case), atoms, extra_atoms, extra_bonds, far), len(atoms)
        out = {key: x.numpy() for key, x in compute(data).items()}
        assert {x.dtype.name for x in out.values()} == {"float64"}
        energies = np.pad(expected[f"{name}/energies"], (0, extra_atoms))[:, None]
        assert_close(out["atomic_energy"], energies, bound(case), name)
        assert_close(out["total_energy"] / n, [[expected[f"{name}/energy"] / n]], bound(case), name)
        assert_close(out["total_f"][:n], expected[f"{name}/forces"], bound(case), name)
        assert_close(out["virial"] / n, expected[f"{name}/virial"] / n, bound(case), name)
        assert out["z_pair_f"].shape == data["bond_vector"].shape
        padding = out["z_pair_f"][len(out["z_pair_f"]) - extra_bonds :]
        assert not (padding.any() or out["total_f"][n:].any() or out["atomic_energy"][n:].any())


def converted_here(model, path):
    """Write an ONNX file quickly, without the child process and the check of a real export."""
    from tensorpotential.export.onnx.graph import convert
    from tensorpotential.model.formats.onnx_file import with_metadata
    from tensorpotential.program.inference import for_inference
    from tensorpotential.program.schedule import schedule

    plan = schedule(for_inference(model.lowered.program, model.weights), in_phases=False)
    gc.disable()
    try:
        path.write_bytes(with_metadata(convert(plan, model.dtype), model))
    finally:
        gc.enable()
    return path


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def run_python(*arguments, **options):
    """Run Python in a child process that imports this checkout."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, **options)
