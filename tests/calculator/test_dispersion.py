"""The D3(BJ) correction, against dftd3's own calculator and finite differences."""

import pickle
import sys

import numpy as np
import pytest
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from support import assert_close, calculator, model, random_crystal, results, structure_of

from tensorpotential.calculator import TPCalculator, predict_structures
from tensorpotential.calculator.dispersion import Dispersion
from tensorpotential.errors import InstallationError, OptionError, StructureError

DFTD3 = pytest.importorskip("dftd3.ase", reason="needs the extra `dispersion`").DFTD3


def crystal(pbc=True):
    atoms = random_crystal(np.random.default_rng(1), ["C", "O", "Cu"], (3, 1, 1), pbc=pbc)
    atoms.positions -= 0.01  # so that the cell's faces cut through it
    return atoms


def corrected(atoms, dispersion=None, per_atom=False):
    """What it makes of results that are all one, less that one."""
    n = len(atoms)
    shapes = dict(energy=(), free_energy=(), energies=n, forces=(n, 3), stress=6, stresses=(n, 6))
    values = {k: np.ones(x) for k, x in shapes.items() if atoms.cell.rank == 3 or "stress" not in k}
    (dispersion or Dispersion()).add(values, structure_of(atoms), per_atom)
    return {key: x - 1 for key, x in values.items()}


class Alone(Calculator):
    implemented_properties = ("energy", "free_energy")

    def calculate(self, atoms, *_):
        super().calculate(atoms)
        self.results = corrected(atoms)


@pytest.mark.parametrize("functional, pbc", [(True, True), ("r2SCAN", True), (True, False)])
def test_it_equals_the_calculator_of_dftd3(functional, pbc):
    atoms = crystal(pbc)
    atoms.cell *= pbc
    found = corrected(atoms, pickle.loads(pickle.dumps(Dispersion(functional))))
    atoms.calc = DFTD3(method="PBE" if functional is True else functional, damping="d3bj")
    assert found.keys() == {"energy", "free_energy", "forces", *["stress"] * pbc}
    for key, value in found.items():
        assert np.abs(value).max() > 1e-4
        assert_close(value, atoms.calc.get_property(key.removeprefix("free_"), atoms), 1e-12, key)


@pytest.mark.parametrize("pbc", [(1, 1, 0), (0, 1, 0)])
def test_axes_that_are_not_periodic_have_no_images_and_no_walls(pbc):
    atoms = crystal(pbc)
    atoms.positions[0, 2] -= 1.5
    wide = atoms.copy()
    wide.cell[~atoms.pbc] *= 40
    wide.pbc, wide.calc = True, DFTD3(method="PBE", damping="d3bj")
    found = corrected(atoms)
    assert_close(found["energy"], wide.get_potential_energy(), 1e-12)
    assert_close(found["forces"], wide.get_forces(), 1e-12)
    assert_close(found["stress"] * atoms.get_volume(), wide.get_stress() * wide.get_volume(), 1e-12)
    atoms.cell[~atoms.pbc] = 0
    assert_close(corrected(atoms)["energy"], found["energy"], 1e-12)


@pytest.mark.parametrize("pbc", [True, (1, 1, 0), False])
def test_forces_and_stress_are_the_derivatives_of_the_energy(pbc):
    atoms = crystal(pbc)
    found, atoms.calc = corrected(atoms), Alone()
    # The steps are so small that no pair crosses the cutoff of dftd3.
    assert_close(found["forces"], calculate_numerical_forces(atoms, 1e-6), 1e-7)
    assert_close(found["stress"], calculate_numerical_stress(atoms, 1e-7), 1e-8)


def test_the_energies_of_atoms_add_up_and_follow_their_atoms():
    atoms = crystal((1, 0, 1))
    found = corrected(atoms, per_atom=True)
    assert "stresses" not in found and np.ptp(found["energies"]) > 1e-3
    assert_close(found["energies"].sum(), found["energy"], 1e-12)
    assert_close(corrected(atoms[::-1], per_atom=True)["energies"], found["energies"][::-1], 1e-12)
    assert corrected(Atoms(), per_atom=True)["energy"] == 0


def test_what_cannot_be_done_is_refused(monkeypatch):
    for number in (0, 104, 118):
        with pytest.raises(StructureError, match="only for H to Lr"):
            corrected(Atoms([1, number], [[0, 0, 0], [0, 0, 2]]))
    for functional, message in [("PBE-D3", "no D3"), ("", "no D3"), (0.5, "cannot be 0.5")]:
        with pytest.raises(OptionError, match=message):
            Dispersion(functional)
    with pytest.raises(OptionError, match="'atomic_energy' is an output of the model alone"):
        Dispersion.check_extras(["ind_i", "atomic_energy"])
    monkeypatch.setitem(sys.modules, "dftd3", None)
    with pytest.raises(InstallationError, match="pip install dftd3"):
        Dispersion()


def cells(count):
    rng = np.random.default_rng(2)
    return [random_crystal(rng, model("linear").elements, (2, 1, 1), 3.0) for _ in range(count)]


@pytest.mark.parametrize("members", [1, 2])
def test_the_calculator_adds_it_also_to_forces_that_come_late(members):
    calc = pickle.loads(pickle.dumps(TPCalculator([model("linear")] * members, dispersion=True)))
    for atoms in cells(4):  # the last ones get no backward pass at first
        energy = calc.get_potential_energy(atoms)
    plain, term = results(calculator("linear"), atoms), corrected(atoms)
    assert_close(energy, plain["energy"] + term["energy"], 1e-12)
    assert "stresses" not in calc.results
    for key in ("forces", "stress"):
        assert_close(calc.results[key], plain[key] + term[key], 1e-12, key)
    assert_close(calc.get_potential_energies(atoms).sum(), energy, 1e-12)
    with pytest.raises(PropertyNotImplementedError, match="no stress for each atom"):
        calc.get_stresses(atoms)


def test_a_batch_gets_what_single_structures_get():
    calc, structures = TPCalculator(model("linear"), dispersion="r2SCAN"), cells(2)
    keys = ("energy", "forces", "stress")
    found = predict_structures(structures, calc, properties=keys, extra=["energies"])
    for k, atoms in enumerate(structures):
        for key, column in found.items():
            assert_close(column[k], calc.get_property(key, atoms), 1e-11, key)


def test_raw_outputs_that_would_lack_it_are_refused():
    with pytest.raises(OptionError, match="would lack the dispersion"):
        TPCalculator(model("linear"), dispersion=True, extra_properties=["total_f"])
