"""Energies that are computed only where a move reaches, against those of a whole evaluation."""

import ctypes

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from support import ROOT, model, mostly_slow, random_crystal, run_python

from tensorpotential import load_model, save_runtime_file
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import StructureError
from tensorpotential.execution.executor import Detail
from tensorpotential.execution.native.library import load_library
from tensorpotential.execution.predictor import Predictor
from tensorpotential.execution.structure import Structure
from tensorpotential.model.formats.runtime_file import read_runtime_file

ALLOY = ROOT / "examples" / "nbmotaw"


class Twins:
    """One predictor that is asked for energies alone, and one whose forces make it compute all."""

    def __init__(self, source, **options):
        self.quick = Predictor(source, "native", quiet=True, threads=2, **options)
        self.plain = Predictor(source, "native", quiet=True, threads=1, **options)

    def compare(self, atoms):
        """Return how many atoms were computed."""
        structure = Structure.of(atoms)
        found = self.quick.predict(structure, Detail.ENERGY)
        expected = self.plain.predict(structure, Detail.GRADIENT)
        assert np.array_equal(found.energies, expected.energies)
        assert found.energy == expected.energy
        assert found.shortest_distance == expected.shortest_distance
        return self.quick.prepare(atoms.numbers)[0].computed_atoms


def moved(atoms, rng):
    """A copy after a random move."""
    atoms, (i, j) = atoms.copy(), rng.choice(len(atoms), 2, replace=False)
    match rng.integers(8):
        case 0:
            atoms.numbers[[i, j]] = atoms.numbers[[j, i]]
        case 1:
            atoms.positions[[i, j]] = atoms.positions[[j, i]]
        case 2:
            atoms.positions[i] += rng.normal(0, 0.3, 3)
        case 3:  # far outside the cell
            atoms.positions[i] += (rng.integers(-3, 4, 3) * atoms.pbc) @ atoms.cell
        case 4:
            del atoms[i]
        case 5:
            atoms.append(atoms.pop(i))
        case _:
            new = Atoms([atoms.numbers[j]], [atoms.positions[j] + rng.normal(0, 1, 3)])
            atoms = atoms[:i] + new + atoms[i:]
    return atoms


def assert_moves_agree(twins, atoms, moves):
    rng, computed = np.random.default_rng(0), []
    twins.compare(atoms)
    for _ in range(moves):
        computed.append(twins.compare(trial := moved(atoms, rng)))
        if rng.random() < 0.5:
            atoms = trial
    assert 0 < np.median(computed) < len(atoms) / 2


@pytest.mark.parametrize(
    "case",
    mostly_slow(
        ["fs_shifted", "pair_cutoffs_zbl", "float32", "2layer_latest", "omat_2layer", "3layer"]
    ),
)
@pytest.mark.parametrize("pbc", [True, [True, False, True], False])
def test_any_moves_give_the_bits_of_a_whole_evaluation(case, pbc):
    rod = random_crystal(np.random.default_rng(1), model(case).elements, (70, 3, 1), 2.7, pbc)
    rod.set_cell([[1, 0, 2], [0, 1, 0], [0, 0, 1]] @ rod.cell.array)  # the same lattice
    assert_moves_agree(Twins(model(case)), rod, 25)


@pytest.fixture
def alloy():
    atoms = bulk("W", a=3.24, cubic=True) * 8
    atoms.symbols = list(np.random.default_rng(0).choice(["Nb", "Mo", "Ta", "W"], len(atoms)))
    atoms.symbols[[0, 584, 100, 900]] = ["Nb", "Mo", "Ta", "W"]
    return atoms


@pytest.fixture(scope="module")
def twins():
    return Twins(load_model(ALLOY))


def swapped(atoms, *pairs):
    atoms = atoms.copy()
    for i, j in pairs:
        atoms.numbers[[i, j]] = atoms.numbers[[j, i]]
    return atoms


@pytest.mark.slow
def test_the_alloy_with_atoms_in_reach_of_its_core_repulsion(twins, alloy):
    assert_moves_agree(twins, alloy, 40)


def test_a_swap_costs_its_neighbours_and_taking_it_back_nothing(twins, alloy):
    twins.compare(alloy)
    assert twins.compare(swapped(alloy, (0, 584))) == 2 * 65
    assert twins.compare(alloy) == 0
    twins.compare(swapped(alloy, (100, 900)))
    assert twins.compare(swapped(alloy, (0, 584))) == 2 * 65  # the first was rejected
    twins.quick.predict(Structure.of(alloy), Detail.GRADIENT)  # forces make it forget nothing
    assert twins.compare(swapped(alloy, (0, 584), (100, 900))) <= 2 * 65
    assert twins.compare(alloy[1:]) < 3 * 65


def test_another_cell_or_many_changes_are_computed_whole(twins, alloy):
    twins.compare(alloy)
    alloy.cell[0, 1] += 1e-9
    assert twins.compare(alloy) == len(alloy)
    alloy.pbc[2] = False
    assert twins.compare(alloy) == len(alloy)
    alloy.positions[::20] += 1e-13
    assert twins.compare(alloy) == len(alloy)


@pytest.mark.parametrize(
    "place, message",
    [([3.24, 0, 8 * 3.24], "atoms 7 and 128 coincide"), ([0, np.nan, 0], "atom 7 has a position")],
)
def test_a_bad_move_is_refused_and_does_no_harm(twins, alloy, place, message):
    twins.compare(alloy)
    bad = alloy.copy()
    bad.positions[7] = place
    with pytest.raises(StructureError, match=message):
        twins.compare(bad)
    twins.compare(swapped(alloy, (0, 584)))


def test_the_bits_stay_the_same_beside_a_bond_that_is_too_short_for_the_fast_kernels(twins, alloy):
    twins.compare(alloy)
    alloy.positions[1] = [0.2, 0, 0]
    assert twins.compare(alloy) < 100


def test_a_huge_energy_leaves_no_trace_in_the_total(twins, alloy):
    twins.compare(alloy)
    alloy.positions[1] = [0.002, 0, 0]
    for _ in range(2):  # the second call makes it an accepted move
        assert twins.quick.predict(Structure.of(alloy), Detail.ENERGY).energy > 1e6
    alloy.positions[1] = 1.6
    assert 0 < twins.compare(alloy) < 100


def test_the_runtime_names_a_short_bond_by_the_callers_numbers(tmp_path, alloy):
    class ShortBond(ctypes.Structure):
        _fields_ = (("size", ctypes.c_size_t), ("ends", ctypes.c_int32 * 2))

    def short_bond(atoms):
        predictor.predict(Structure.of(atoms), Detail.ENERGY)
        bond = ShortBond(ctypes.sizeof(ShortBond))
        with predictor.prepare(atoms.numbers)[0]._workspace() as workspace:
            is_found = load_library().grace_get_short_bond(workspace.handle, ctypes.byref(bond))
        return sorted(bond.ends) if is_found else None

    save_runtime_file(load_model(ALLOY), tmp_path / "alloy.grace")
    predictor = Predictor(read_runtime_file(tmp_path / "alloy.grace"), "native", quiet=True)
    assert short_bond(alloy) is None
    close = alloy.copy()
    close.positions[501] = close.positions[500] + 0.8
    assert short_bond(close) == [500, 501]
    assert short_bond(close[1:]) == [499, 500]
    assert short_bond(alloy[1:]) is None


def test_the_calculator_does_so_by_itself(alloy):
    alloy.calc = TPCalculator(ALLOY, backend="native")
    for k in range(4):
        alloy.numbers[[k, 584]] = alloy.numbers[[584, k]]
        alloy.positions[k] += 0.01
        energy = alloy.get_potential_energy()
    executor, _ = alloy.calc.ensemble.predictors[0].prepare(alloy.numbers)
    assert executor.computed_atoms <= 2 * 65
    fresh = TPCalculator(ALLOY, backend="native")
    assert energy == fresh.get_potential_energy(alloy)
    assert np.array_equal(alloy.get_forces(), fresh.get_forces(alloy))


@pytest.mark.slow
def test_the_example_finds_that_mo_and_ta_attract_each_other_when_it_is_cold():
    arguments = "--cells", 3, "--sweeps", 30, "--temperatures", 300, 1e6
    done = run_python(ROOT / "examples" / "short_range_order.py", *arguments)
    names, hot, cold = (line.split() for line in done.stdout.splitlines())
    assert np.abs(np.array(hot[2:], float)).max() < 0.2
    assert float(cold[names.index("Mo-Ta")]) < -0.4 and float(cold[1]) < float(hot[1])
