"""The heat flux in ASE, against its definition. test_lammps.py compares LAMMPS with ASE."""

import numpy as np
import pytest
from ase import Atoms
from support import ROOT, assert_close, calculator, model, random_crystal

from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import OptionError


def moving(elements, cells=(2, 1, 1), spacing=3.3):
    rng = np.random.default_rng(0)
    atoms = random_crystal(rng, elements, cells, spacing)
    atoms.set_velocities(rng.normal(size=(len(atoms), 3)))
    return atoms


def virial_part_by_differences(calc, atoms, layers):
    """Σ_ij (r_i − r_j) dE_i/dr_j · v_j, in a cluster of the atoms i and all within reach."""
    reach = layers * calc.cutoff
    most = np.ceil(reach * np.linalg.norm(atoms.cell.reciprocal(), axis=1)).astype(int) + 1
    shifts = sorted(np.array(list(np.ndindex(*2 * most + 1))) - most, key=np.any)
    x = np.concatenate([atoms.positions + shift @ atoms.cell.array for shift in shifts])
    near = np.flatnonzero(np.linalg.norm(x[:, None] - atoms.positions, axis=2).min(axis=1) < reach)
    x, originals = x[near], near % len(atoms)
    v = atoms.get_velocities()[originals]

    def rate(u, step=1e-6):
        ahead, behind = (
            calc.get_potential_energies(Atoms(atoms.numbers[originals], x + h * u))[: len(atoms)]
            for h in (step, -step)
        )
        return (ahead - behind) / (2 * step)

    return rate(v) @ atoms.positions - [rate(v * x[:, [axis]]).sum() for axis in range(3)]


@pytest.mark.parametrize(
    "case, layers",
    [
        ("1layer_latest", 1),
        ("2layer_latest", 2),
        ("omat_2layer", 2),
        pytest.param("3layer", 3, marks=pytest.mark.slow),
    ],
)
def test_the_virial_part_is_that_of_the_unfolded_cell(case, layers):
    calc = calculator(case, exact=True, precision="float64", threads=2)
    atoms = moving(model(case).elements[:3])
    expected = virial_part_by_differences(calc, atoms, layers)
    unit = np.abs(expected).max()
    assert_close(calc.get_heat_flux(atoms).virial / unit, expected / unit, 1e-6)
    many = calc.get_heat_flux(atoms * (2, 3, 2))  # enough for both threads
    assert_close(many.virial / unit, 12 * expected / unit, 1e-6)


def test_runtime_files_of_the_first_release_give_it():
    calc = TPCalculator(ROOT / "tests/formats/two_layers.v1.grace", precision="float64")
    atoms = moving(calc.element_map)
    expected = virial_part_by_differences(calc, atoms, 2)
    unit = np.abs(expected).max()
    assert_close(calc.get_heat_flux(atoms).virial / unit, expected / unit, 1e-6)


def test_the_total_is_the_rate_at_which_a_cluster_moves_its_energy():
    calc, atoms = calculator("3layer", exact=True), moving(model("3layer").elements, (3, 2, 2), 2.6)
    atoms.pbc = False
    v, masses = atoms.get_velocities(), atoms.get_masses()[:, None]
    accelerations = calc.get_forces(atoms) / masses

    def first_moment(time):
        moved = Atoms(atoms.numbers, atoms.positions + time * v)
        kinetic = np.sum(masses * (v + time * accelerations) ** 2, axis=1) / 2
        return (calc.get_potential_energies(moved) + kinetic) @ moved.positions

    flux = calc.get_heat_flux(atoms)
    assert_close(flux.total, (first_moment(1e-6) - first_moment(-1e-6)) / 2e-6, 1e-7)
    assert np.array_equal(flux.total, flux.convective + flux.virial)
    assert np.abs(flux.virial).max() > 1e-4 * np.abs(flux.total).max()


def test_float32_loses_nothing_far_from_the_origin(instruction_set):
    atoms = moving(model("3layer").elements, (3, 2, 2), 2.6)
    expected = calculator("3layer", exact=True).get_heat_flux(atoms).virial
    atoms.positions += 1e6
    found = TPCalculator(model("3layer"), precision="float32").get_heat_flux(atoms).virial
    assert np.abs(found - expected).max() < 2e-4 * np.abs(expected).max()


def test_other_backends_ensembles_and_dispersion():
    cases, atoms = ["2layer_latest", "1layer_latest"], moving(["Al", "O"])
    members = [calculator(case, exact=True).get_heat_flux(atoms) for case in cases]
    ensemble = TPCalculator([model(case) for case in cases], backend="numpy")
    assert_close(np.array(ensemble.get_heat_flux(atoms)), np.mean(members, axis=0), 1e-12)
    with pytest.raises(OptionError, match="would lack the dispersion"):
        TPCalculator(model(cases[0]), dispersion=True).get_heat_flux(atoms)
