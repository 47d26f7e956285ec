"""`pair_style grace device cuda`, on the stand-in for NVIDIA's driver."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import (
    CASES,
    ROOT,
    assert_close,
    assert_same_results,
    bound,
    model,
    random_crystal,
    structures,
)
from support.cuda import TINY_TWO_LAYERS
from support.lammps import ENVIRONMENT, needs_lammps, pair, thermo, upright

from tensorpotential import load_model, save_runtime_file
from tensorpotential.cli import grace_utils
from tensorpotential.model.formats.runtime_file import read_runtime_file

pytestmark = [pytest.mark.slow, needs_lammps, pytest.mark.usefixtures("stand_in")]
FORCES = """
compute e all pe/atom
compute s all stress/atom NULL virial
thermo_style custom step pe pxx pyz
thermo_modify format float %.17g
dump d all custom 1 atoms.dump id c_e fx fy fz c_s[*]
dump_modify d sort id format float %.17g
"""
MD = "velocity all create 3000 1\nfix md all nve\ntimestep 0.01\nrun 4\n"


@pytest.fixture(autouse=True)
def commands_on_path(monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "PATH", f"{ENVIRONMENT['PATH']}:{Path(sys.executable).parent}")


def set_up(lammps, sample, cells=(4, 2, 2), **options):
    """Return the commands that make a crystal, and its types in another order than the model's."""
    if sample:
        shutil.copy(sample, lammps.folder / "model.grace")
    types = read_runtime_file(lammps.folder / "model.grace").elements[:2][::-1]
    atoms = upright(random_crystal(np.random.default_rng(0), types, cells, **options))
    return lammps.box(atoms, types), " ".join(types)


def compare(lammps, script, ranks=2, keywords=""):
    """Run a script with $device on both engines, and return the log of the GPU's run."""
    found = {}
    for device in ("cpu", f"cuda {keywords}"):
        log = lammps.run(script.replace("$device", f"device {device}"), ranks)
        last = (lammps.folder / "atoms.dump").read_text().split("ITEM: ATOMS")[-1].splitlines()[1:]
        found[device] = {"thermo": thermo(log), **dict(enumerate(np.loadtxt(last).T))}
    assert_same_results(*found.values(), 1e-8)
    assert "with CUDA kernels" in log
    return log


@pytest.mark.parametrize("case", ["fs_shifted", "1layer_v1_24", "legacy_list"])
def test_golden_cases_on_two_ranks(lammps, case):
    name, atoms = max(
        ((k, x) for k, x in structures(case).items() if x.pbc.all()), key=lambda x: len(x[1])
    )
    turned, expected = upright(atoms), np.load(CASES / case / "expected.npz")
    style = pair(case, style="grace device cuda")
    log = lammps.run(lammps.system(case, turned) + style + FORCES + "run 0\n", ranks=2)
    found = np.loadtxt(lammps.folder / "atoms.dump", skiprows=9, ndmin=2)
    forces = expected[f"{name}/forces"] @ np.linalg.solve(atoms.cell, turned.cell)
    assert_close(found[:, 1], expected[f"{name}/energies"], bound(case, tables=True))
    assert_close(found[:, 2:5], forces, bound(case, tables=True))
    assert "with CUDA kernels" in log and "to the CPU" not in log


def test_md_of_two_layers_on_two_ranks(lammps):
    box, types = set_up(lammps, TINY_TWO_LAYERS)
    style = f"pair_style grace precision float64 $device\npair_coeff * * model.grace {types}\n"
    scale = "variable half equal 0.5\nfix scale all adapt 1 pair grace scale 1 1 v_half\n"
    log = compare(lammps, box + style + scale + FORCES + MD)
    assert "to the CPU" not in log and "pair grace, perpetual" not in log


def test_an_empty_rank_and_a_step_that_one_rank_cannot_do(lammps):
    box, types = set_up(lammps, TINY_TWO_LAYERS, (2, 2, 2))
    box = "processors 2 1 1\n" + box + "change_box all x final -9 70 units box\n"
    style = f"pair_style grace precision float64 $device\npair_coeff * * model.grace {types}\n"
    assert "to the CPU" not in compare(lammps, box + style + FORCES + "run 0\n")

    done = lammps.start(
        box
        + "create_atoms 1 single 60 0 0\ncreate_atoms 1 single 60 0 0\n"
        + style.replace("$device", "device cuda")
        + "run 0\n",
        ranks=2,
    )
    assert done.returncode and "atoms 9 and 10 coincide" in done.stdout


def test_a_kernel_file_with_grades_under_hybrid_and_with_exclusions(lammps):
    grades = ROOT / "tests/grades/fs/gmm_artifacts.npz"
    save_runtime_file(
        model("fs"), lammps.folder / "model.grace", elements=["Mo", "Nb"], grades=grades
    )
    box, types = set_up(lammps, None)
    words = ["-p", lammps.folder / "model.grace", "export", "-n", lammps.folder / "m.kernels"]
    assert grace_utils.main([*map(str, words), "--arch", "sm_90"]) == 0
    first = types.split()[0]
    hybrid = "pair_style hybrid/overlay zero 3 grace $device\npair_coeff * * zero\n"
    hybrid += f"pair_coeff * * grace model.grace {first} NULL\n"
    compare(lammps, box + hybrid + FORCES + MD, keywords="kernels m.kernels")

    style = f"pair_style grace allow_exclusions $device\npair_coeff * * model.grace {types}\n"
    style += "neigh_modify exclude type 1 2\nfix g all pair 1 grace gamma 1\n"
    compare(
        lammps,
        box + style + FORCES.replace("c_e fx", "f_g c_e fx") + "run 1\n",
        1,
        "kernels m.kernels",
    )


def test_a_model_that_is_converted_first(lammps):
    atoms = upright(random_crystal(np.random.default_rng(0), ["Mo"]))
    style = f"pair_style grace $device\npair_coeff * * {CASES / 'fs_shifted'} Mo\n"
    compare(lammps, lammps.box(atoms, ["Mo"]) + style + FORCES + "run 0\n")


def test_the_heat_flux_and_short_bonds(lammps):
    save_runtime_file(load_model(ROOT / "examples/mo_fs"), lammps.folder / "model.grace")
    box, types = set_up(lammps, None, (2, 2, 2), spacing=1.75)
    script = (
        box + f"pair_style grace precision float64 $device\npair_coeff * * model.grace {types}\n"
    )
    warnings = []
    for device in ("cpu", "cuda"):
        log = lammps.run(script.replace("$device", f"device {device}") + "run 0\n")
        warnings.append([x for x in log.splitlines() if "Angstrom apart" in x])
    assert warnings[0] and warnings[0] == warnings[1] and "to the CPU" not in log

    flux = FORCES.replace("stress/atom", "centroid/stress/atom") + "run 0\n"
    assert "the GPU left 1 of 1 evaluations to the CPU" in compare(lammps, script + flux)


@pytest.mark.parametrize(
    ("keywords", "environment", "message"),
    [
        ("device tpu", {}, "the device cannot be tpu"),
        ("kernels m.kernels", {}, "needs 'device cuda'"),
        ("device cuda:7", {}, "there is no card 7"),
        ("device cuda", {"STAND_IN_CARDS": "0"}, "driver sees no card"),
        ("device cuda", {"GRACE_NVRTC": "/absent.so"}, "has no kernels for the GPU"),
        ("device cuda kernels absent", {}, "absent: the file cannot be read"),
        ("device cuda", {"STAND_IN_FAULT": "1"}, "failed its check against the CPU"),
    ],
)
def test_errors(lammps, monkeypatch, keywords, environment, message):
    for name, value in environment.items():
        monkeypatch.setitem(ENVIRONMENT, name, value)
    box, types = set_up(lammps, TINY_TWO_LAYERS)
    done = lammps.start(box + f"pair_style grace {keywords}\npair_coeff * * model.grace {types}\n")
    assert done.returncode and message in done.stdout
