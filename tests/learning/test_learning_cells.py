"""The cells that grace_learn makes of a material, and its MD."""

import itertools

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from support import ROOT

from tensorpotential.calculator import TPCalculator
from tensorpotential.data.frame import ReadOptions
from tensorpotential.errors import DataError, OptionError
from tensorpotential.learning.cells import Material, is_bulk, shortest_bond
from tensorpotential.learning.comparison import radial
from tensorpotential.learning.exploration import Conditions, _asked, _both_parts, trajectory
from tensorpotential.learning.job import Job, Options

PARTLY_OCCUPIED = """data_x
_cell_length_a 3.9
_cell_length_b 3.9
_cell_length_c 3.9
_cell_angle_alpha 90
_cell_angle_beta 90
_cell_angle_gamma 90
_space_group_IT_number 225
loop_
_atom_site_label
_atom_site_type_symbol
_atom_site_fract_x
_atom_site_fract_y
_atom_site_fract_z
_atom_site_occupancy
Cu1 Cu 0 0 0 0.625
Au1 Au 0 0 0 0.25
"""


def material(structures, **given):
    options = Options(temperature=1000, **given)
    job = Job.of("teacher", structures, None, options, ReadOptions(), ROOT, ROOT)
    return Material(job.structures, options)


def draws(found, count=60):
    rng = np.random.default_rng(0)
    return [found.draw(rng, turn) for turn in range(count)]


def test_a_supercell_grows_only_where_there_is_matter():
    slab = fcc111("Cu", (1, 1, 3), vacuum=8, periodic=True)
    crystal, repeated, water = material([bulk("Cu", cubic=True), slab, molecule("H2O")]).supercells
    assert (len(crystal), len(water)) == (32, 3) and water.cell.volume > 1000
    assert len(repeated) == 48 and repeated.cell[2, 2] == slab.cell[2, 2]
    assert [is_bulk(x) for x in (crystal, repeated, water)] == [True, False, False]
    assert len(material(bulk("Cu", cubic=True), atoms=120).supercells[0]) == 108


def test_an_alloy_is_mixed_and_a_compound_is_not():
    alloy, oxide = bulk("NiAl", "cesiumchloride", a=2.9), bulk("MgO", "rocksalt", a=4.2)
    shares = [np.mean(x.symbols == "Ni") for x in draws(material(alloy))]
    assert shares[::3] == [0.5] * 20 and min(shares) < 0.2 and max(shares) > 0.8
    found = material(oxide)
    assert all((x.numbers == found.supercells[0].numbers).all() for x in draws(found))


def test_compositions_fill_their_own_sites_within_their_range():
    found = material(bulk("MgO", "rocksalt", a=4.2), compositions=["Mg", "MgCa"])
    is_oxygen = found.supercells[0].symbols == "O"
    assert found.elements == ["Ca", "Mg", "O"]
    assert all(((x.symbols == "O") == is_oxygen).all() for x in draws(found))
    shares, volumes = np.transpose(
        [(2 * np.mean(x.symbols == "Ca"), x.cell.volume) for x in draws(found)]
    )
    assert shares.min() < 0.05 and 0.45 < shares.max() < 0.52
    assert np.corrcoef(shares, volumes)[0, 1] > 0.99


def test_partly_occupied_sites_of_a_cif_file_are_filled_in_their_shares(tmp_path):
    (tmp_path / "a.cif").write_text(PARTLY_OCCUPIED)
    (cell,) = material(tmp_path / "a.cif").supercells
    assert cell.symbols.formula.count() == {"Cu": 20, "Au": 8}


def test_the_first_structures_are_of_all_kinds_and_keep_their_magnetic_moments():
    start = bulk("FeAl", "cesiumchloride", a=2.9)
    start.set_initial_magnetic_moments([2, 0])
    found = material(start)
    first, whole = found.first_structures(np.random.default_rng(0), 12), len(found.supercells[0])
    sizes = {x.info["config_type"]: len(x) - whole for x in first}
    assert (sizes.pop("vacancy"), sizes.pop("interstitial")) == (-1, 1)
    assert list(sizes.values()) == [0] * 6
    for atoms in first:
        assert is_bulk(atoms) == (atoms.info["config_type"] != "surface")
        assert (atoms.get_initial_magnetic_moments() == 2 * (atoms.symbols == "Fe")).all()
        assert shortest_bond(atoms) > 1.6
    lengths = [x.get_distance(0, 1) for x in found.dimers(first)]
    assert len(lengths) == 9 and min(lengths) == pytest.approx(min(map(shortest_bond, first)))
    assert [x.get_initial_magnetic_moments()[0] for x in found.free_atoms()] == [1, 4]


@pytest.mark.parametrize(
    "structure, options, error, words",
    [
        (bulk("Cu", a=0.36), {}, DataError, "in Å"),
        (bulk("Cu", a=1.2), {}, DataError, "0.85 Å apart"),
        (Atoms("Cu"), {}, DataError, "no two atoms"),
        (bulk("Cu") * 13, {}, DataError, "at most 2,000 atoms"),
        (bulk("Cu"), dict(compositions=["Ag", "Au"]), OptionError, "which sites"),
        (bulk("Cu"), dict(compositions=[["Cu", "Au"], ["Cu"]]), OptionError, "two groups"),
    ],
)
def test_what_is_no_material_is_refused(structure, options, error, words):
    with pytest.raises(error, match=words):
        material(structure, **options)


@pytest.mark.parametrize("pressure", [0, 20])
def test_md_keeps_its_temperature_and_its_pressure(pressure):
    calc = TPCalculator(ROOT / "examples" / "mo_fs", threads=1)
    start = Conditions(bulk("Mo", a=3.25, cubic=True) * 2, 600, pressure)
    run = itertools.islice(trajectory(calc, start, np.random.default_rng(0)), 40, 200)
    stress = [(x.get_temperature(), -x.get_stress(include_ideal_gas=True)[:3].mean()) for x in run]
    kelvin, found = np.mean(stress, axis=0)
    assert kelvin == pytest.approx(600, rel=0.15)
    assert found / units.GPa == pytest.approx(pressure, abs=1)


@pytest.mark.slow
def test_the_hottest_run_finds_the_liquid_where_a_small_crystal_would_stay_superheated():
    alloy, rng = bulk("Cu", a=3.92, cubic=True) * 2, np.random.default_rng(0)
    alloy.symbols = rng.permutation(np.resize(["Cu", "Ag", "Au"], 32))
    options = Options(temperature=1500, compositions=["CuAgAu"])
    hottest = _asked(Material([alloy], options), options, 8, rng)[-1]
    run = _both_parts(EMT(), hottest, 180, rng)
    places = [x.get_scaled_positions(wrap=False) for x, kelvin in run if kelvin == 1500]
    moves = (places[-1] - places[0]) @ alloy.cell[:]
    assert moves.var(axis=0).sum() > 1  # Å²; the atoms of the crystal stay within 0.4


def test_the_radial_distribution_counts_neighbours_and_is_one_for_a_gas():
    crystal = bulk("NaCl", "rocksalt", a=5.5, cubic=True)
    curve = radial([crystal])["Cl–Na"]
    shell = 4 * np.pi * curve.x**2 * 0.1 * curve.y * 4 / crystal.cell.volume
    assert shell[curve.x < 3.5].sum() == pytest.approx(6, rel=1e-3)
    rng, cell = np.random.default_rng(0), np.eye(3) * 13
    gas = [Atoms("Cu100Au50", 13 * rng.random((150, 3)), cell=cell, pbc=True) for _ in range(10)]
    for curve in radial(gas).values():
        assert curve.y[30:].mean() == pytest.approx(1, abs=0.05)
