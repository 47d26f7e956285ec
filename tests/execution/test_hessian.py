"""The analytic Hessian, against finite differences of the forces."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from support import (
    CASE_NAMES,
    MO_FS,
    ROOT,
    assert_close,
    calculator,
    model,
    mostly_slow,
    random_crystal,
    run_python,
)

from tensorpotential import load_model, save_runtime_file
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import OptionError, StructureError


def crystal(case, cells=(2, 2, 1), **options):
    return random_crystal(np.random.default_rng(0), model(case).elements, cells, **options)


def assert_matches_differences(hessian, case, atoms, directions):
    calc = calculator(case, exact=True, precision="float64")
    for direction in np.random.default_rng(0).normal(size=(directions, len(atoms), 3)):
        forth, back = atoms.copy(), atoms.copy()
        forth.positions += 1e-5 * direction
        back.positions -= 1e-5 * direction
        change = (calc.get_forces(back) - calc.get_forces(forth)).ravel() / 2e-5
        assert np.abs(change).max() > 0.1
        assert_close(hessian @ direction.ravel(), change[: len(hessian)], 1e-7)


@pytest.mark.slow
def test_a_cell_of_64_atoms():
    atoms = crystal("legacy_list", (4, 4, 4), spacing=2.9)  # two layers
    hessian = calculator("legacy_list").get_hessian(atoms)
    assert hessian.shape == (192, 192)
    assert_close(hessian, hessian.T, 1e-12)
    assert_close(hessian.reshape(192, 64, 3).sum(axis=1), np.zeros((192, 3)), 1e-11)
    assert_matches_differences(hessian, "legacy_list", atoms, 5)


@pytest.mark.parametrize("case", mostly_slow(CASE_NAMES))
def test_every_case(case):
    atoms = crystal(case)
    assert_matches_differences(calculator(case).get_hessian(atoms, [0]), case, atoms, 1)


@pytest.mark.slow
def test_it_agrees_with_numpy_also_for_an_isolated_atom():
    atoms = crystal("float32", (3, 1, 1), pbc=False)
    atoms.positions[2] += 50
    found = calculator("float32").get_hessian(atoms)
    assert_close(found, calculator("float32", backend="numpy").get_hessian(atoms), 1e-11)
    assert found[:6, :6].all() and not found[6:].any()


@pytest.mark.slow
def test_rows_ensembles_and_runtime_files(here):
    atoms, first = crystal("linear"), model("linear")
    whole = calculator("linear").get_hessian(atoms)
    assert_close(calculator("linear").get_hessian(atoms, [-1, 1]), whole[[9, 10, 11, 3, 4, 5]], 0)
    assert calculator("linear").get_hessian(Atoms()).shape == (0, 0)
    names = (name for name, spec in first.lowered.weights.items() if spec.trainable)
    second = first.with_weights({name: 1.1 * first.weights[name] for name in names})
    mean = (whole + TPCalculator(second).get_hessian(atoms)) / 2
    assert_close(TPCalculator([first, second]).get_hessian(atoms), mean, 1e-12)
    save_runtime_file(first, "exact.grace", exact=True)
    assert_close(TPCalculator("exact.grace").get_hessian(atoms), whole, 1e-12)
    save_runtime_file(first, "tables.grace")
    with pytest.raises(OptionError, match="--exact"):
        TPCalculator("tables.grace").get_hessian(atoms)
    with pytest.raises(OptionError, match="would lack the dispersion"):
        TPCalculator(first, dispersion=True).get_hessian(atoms)
    with pytest.raises(OptionError, match="indices of the 4 atoms"):
        calculator("linear").get_hessian(atoms, [4])
    with pytest.raises(StructureError, match="atom 0 is Og"):
        calculator("linear").get_hessian(Atoms("Og"))


@pytest.mark.slow
def test_the_example_gives_the_phonon_of_a_frozen_displacement(here):
    done = run_python(ROOT / "examples" / "phonons.py", "--model", MO_FS, "--cells", 2)
    assert done.returncode == 0, done.stderr
    lines = {line.split()[0]: line.split()[1:] for line in done.stdout.splitlines()}
    assert np.abs(np.array(lines["Γ"], float)).max() < 0.01 and (here / "phonons.png").exists()

    atoms = bulk("Mo", a=float(lines["a"][1]), cubic=True)  # at H its two atoms swing oppositely
    atoms.positions[0, 0] += 1e-4
    stiffness = -2e4 * TPCalculator(load_model(MO_FS), precision="float64").get_forces(atoms)[0, 0]
    terahertz = 15.6333 * np.sqrt(stiffness / atoms.get_masses()[0])
    assert np.array(lines["H"], float) == pytest.approx(terahertz, abs=0.01)
