"""`gracemaker --data FILE -p MODEL`, and files with their own weight and zero of energy."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
import yaml
from ase import Atoms
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator
from support import MO_FS, ROOT
from support.fits import SEED, gracemaker, metrics, quick  # noqa: F401

import tensorpotential
from tensorpotential import load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.model.editing import core_repulsion_of
from tensorpotential.training.input.settings import Data
from tensorpotential.training.sets.loading import read_dataset

ALLOY = ROOT / "examples" / "nbmotaw"
SHORT = "--set=fit.maxiter=1", "--set=fit.export_final_model=false"


def write_cells(name, teacher, shift=0.0, symbol="Mo", factor=1.0, count=10):
    """Molybdenum cells with the teacher's labels, changed as the arguments say."""
    calc, cells = TPCalculator(teacher), []
    for k in range(count):
        atoms = bulk("Mo", a=3.14 + 0.006 * k, cubic=True) * (1, 1, 2)
        atoms.rattle(0.06, seed=k + len(name))
        energy, forces = calc.get_potential_energy(atoms) + 4 * shift, calc.get_forces(atoms)
        atoms.symbols[:] = symbol
        atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=factor * forces)
        cells.append(atoms)
    ase.io.write(name, cells)


def test_each_file_has_its_weight_and_its_zero(here):
    write_cells("a.xyz", MO_FS, count=2)
    files = {"b.xyz": {"weight": 0.25, "energy_zero": {"Mo": 2}}, "c.xyz": {"energy_zero": -1}}
    paths = [Path(name) for name in ["a.xyz", *files]]
    for path in paths[1:]:
        path.write_text(paths[0].read_text())
    a, _, b, _, c, _ = read_dataset(paths, Data(files=files))
    assert [b.energy - a.energy, c.energy - a.energy] == pytest.approx([-8, 4])
    assert (a.energy_weight, b.energy_weight, b.force_weight.tolist()) == (None, 0.25, [0.25] * 4)


@pytest.mark.usefixtures("quick")
def test_old_data_get_their_own_zero_and_other_files_a_warning(capsys):
    write_cells("new.xyz", MO_FS, shift=-0.5)
    write_cells("old_data.xyz", MO_FS)
    gracemaker("--data", "new.xyz", "-p", MO_FS, "--replay", "old_data.xyz", *SHORT)
    assert metrics("train")[0]["mae/depa"] < 1e-3 and " W - " not in capsys.readouterr().err
    crystal = bulk("Mo")
    old, new = (TPCalculator(x).get_potential_energy(crystal) for x in (MO_FS, SEED))
    assert new - old == pytest.approx(-0.5, abs=0.02)
    gracemaker("--data", "new.xyz", "-p", MO_FS, "--replay", "old_data.xyz", "-rl", *SHORT)

    gracemaker("--data", "new.xyz", "old_data.xyz", "-p", MO_FS / "model.yaml", *SHORT)
    assert 'files: {"old_data.xyz": {"energy_zero": {"Mo": 0.5}}}' in capsys.readouterr().err
    gracemaker("--set", "data.files={old.xyz: {weight: 2}}", code=1)
    assert "old.xyz is not among the data" in capsys.readouterr().err


@pytest.mark.slow
def test_replay_keeps_what_the_report_would_call_forgotten(here, capsys):
    write_cells("new.xyz", ALLOY, factor=2.0)
    changes = []
    for replay in ([], ["--replay"]):
        flags = "--set=fit.maxiter=6", "--set=fit.opt_params.learning_rate=0.02", SHORT[1]
        gracemaker("--data", "new.xyz", "-p", ALLOY, *flags, *replay)
        log = capsys.readouterr().err
        changes.append(float(log.partition("Change in W crystals")[2].split(" and ")[1].split()[0]))
        assert "Change in W crystals" in (SEED / "report.html").read_text()
        assert "of its physics" in log.splitlines()[-1]
    assert changes[1] < changes[0] / 2
    assert "replay.extxyz" in yaml.safe_load(Path("input.yaml").read_text())["data"]["files"]


@pytest.mark.slow
@pytest.mark.usefixtures("quick")
def test_a_new_element_gets_its_free_atom_and_lora_freezes_the_rest():
    write_cells("new.xyz", ALLOY, shift=3, symbol="Cr")
    settings = {"fit.maxiter": 2, "potential.lora": {"rho": {"rank": 2}}}
    settings |= {"fit.trainable_variable_names": "LORA"}
    tuned, old = (
        tensorpotential.fit("new.xyz", model=ALLOY, settings=settings).model,
        load_model(ALLOY),
    )
    assert tuned.elements == (*old.elements, "Cr") and core_repulsion_of(tuned)[4, 4] > 2
    lowest = min(x.get_potential_energy() / 4 for x in ase.io.read("new.xyz", ":"))
    free = TPCalculator(tuned).get_potential_energy(Atoms("Cr"))
    assert free - lowest == pytest.approx(4.12, abs=0.03)
    assert np.array_equal(tuned.weights["rho/reducing_AA"][:4], old.weights["rho/reducing_AA"])
    assert tuned.weights["rho/reducing_AA_lora_tensors/3"].any()
