"""Laws that hold for any weights."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.filters import FrechetCellFilter
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support import (
    CASES,
    MO_FS,
    assert_close,
    calculator,
    mostly_slow,
    random_crystal,
    results,
    structures,
)

from tensorpotential.calculator import TPCalculator

SEEDS = st.integers(0, 2**32 - 1)
VOIGT = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])
CHECKED = ["linear", "fs", "1layer_latest", "2layer_lmax3", "3layer", "pair_cutoffs_zbl"]


# Each law is checked for twelve calculators, so a few examples for each are enough.
TEN_EXAMPLES = settings(max_examples=10)
CALCULATORS = mostly_slow(
    [(case, backend) for case in CHECKED for backend in ("native", "numpy")],
    quick=[("fs", "native"), ("2layer_lmax3", "native")],
)


@pytest.fixture(scope="module", params=CALCULATORS, ids=str)
def calc(request):
    return calculator(request.param[0], backend=request.param[1])


def sample(calc, seed, **options):
    rng = np.random.default_rng(seed)
    atoms = random_crystal(rng, calc.element_map, spacing=2.7, **options)
    found = results(calc, atoms)
    assert np.abs(found["forces"]).max() > 1e-3  # zero forces would pass anything
    return rng, atoms, found


@TEN_EXAMPLES
@given(seed=SEEDS)
@pytest.mark.parametrize("mirror", [1, -1])
def test_results_turn_with_the_structure(calc, mirror, seed):
    rng, atoms, before = sample(calc, seed)
    q = Rotation.from_quat(rng.normal(size=4)).as_matrix() * mirror
    atoms.set_cell(atoms.cell[:] @ q.T, scale_atoms=True)
    after = results(calc, atoms)
    assert_close(after["energies"], before["energies"], 1e-8)
    assert_close(after["forces"], before["forces"] @ q.T, 1e-8)
    assert_close(after["stresses"][:, VOIGT], q @ before["stresses"][:, VOIGT] @ q.T, 1e-8)


@TEN_EXAMPLES
@given(seed=SEEDS)
def test_order_and_origin_do_not_matter(calc, seed):
    rng, atoms, before = sample(calc, seed)
    order = rng.permutation(len(atoms))
    atoms.translate(rng.normal(0, 30, 3))
    after = results(calc, atoms[order])
    for key in ("energies", "forces", "stresses"):
        assert_close(after[key], before[key][order], 1e-10)


@TEN_EXAMPLES
@given(seed=SEEDS)
def test_a_supercell_repeats_its_cell(calc, seed):
    _, atoms, small = sample(calc, seed)
    large = results(calc, atoms * (1, 1, 3))
    assert_close(large["energies"], np.tile(small["energies"], 3), 1e-10)
    assert_close(large["forces"], np.tile(small["forces"], (3, 1)), 1e-10)
    assert_close(large["stress"], small["stress"], 1e-10)
    assert_close(large["stresses"].sum(axis=0), small["stress"], 1e-10)


@TEN_EXAMPLES
@given(seed=SEEDS, pbc=st.sampled_from([True, (True, False, True), False]))
def test_forces_and_stress_are_derivatives_of_the_energy(calc, seed, pbc):
    rng, atoms, found = sample(calc, seed, pbc=pbc)

    def slope(shift, strain):
        energies = []
        for h in (1e-6, -1e-6):
            moved = atoms.copy()
            moved.set_cell(atoms.cell[:] @ (np.eye(3) + h * strain), scale_atoms=True)
            moved.positions += h * shift
            energies.append(calc.get_potential_energy(moved))
        return (energies[0] - energies[1]) / 2e-6

    shift, strain = rng.normal(size=(len(atoms), 3)), rng.normal(size=6)[VOIGT]
    assert_close(slope(shift, np.zeros((3, 3))), -np.sum(found["forces"] * shift), 1e-6)
    assert_close(
        slope(0, strain), np.sum(found["stress"][VOIGT] * strain) * atoms.get_volume(), 1e-6
    )


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("height", [8, 0.5, 0])
def test_a_slab_does_not_feel_its_images(backend, height):
    slab = structures("1layer_latest")["slab"]
    slab.cell[2] = [0, 0, height]
    found = results(calculator("1layer_latest", backend=backend), slab)
    assert found["energy"] == pytest.approx(2.652556, abs=1e-6)
    expected = np.load(CASES / "1layer_latest" / "expected.npz")
    assert_close(found["forces"], expected["slab/forces"], 1e-6)


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("edge", [7, -7])
def test_a_lone_atom_has_no_phantom_neighbor(backend, edge):
    atom = Atoms("Al", cell=edge * np.eye(3), pbc=True)
    found = results(calculator("1layer_latest", backend=backend), atom)
    assert found["energy"] == pytest.approx(0.510222, abs=1e-6)
    assert not found["stress"].any()


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.slow
def test_energy_is_conserved_to_second_order_in_the_time_step(precision):
    def band(femtoseconds):
        atoms = bulk("Mo", "bcc", a=3.167, cubic=True) * 3
        atoms.calc = TPCalculator(MO_FS, precision=precision, threads=1)
        spread = np.sqrt(atoms.get_masses()[0] * units.kB * 3000)
        atoms.set_momenta(np.random.default_rng(0).normal(0, spread, (len(atoms), 3)))
        steps = VelocityVerlet(atoms, femtoseconds * units.fs).irun(600 // femtoseconds)
        return np.ptp([atoms.get_total_energy() for _ in steps]) / len(atoms)

    coarse, fine = band(2), band(1)
    assert fine < 2e-4
    assert 3 < coarse / fine < 5


def test_molybdenum_relaxes_to_its_lattice_constant():
    atoms = bulk("Mo", "bcc", a=3.3, cubic=True)
    atoms.calc = TPCalculator(MO_FS)
    assert BFGS(FrechetCellFilter(atoms), logfile=None).run(fmax=1e-3, steps=50)
    assert atoms.cell.lengths() == pytest.approx(3.167, abs=1e-3)
