"""Ordinary LAMMPS inputs that could give a wrong number give the right one, or stop."""

import re

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from support import MO_FS, ROOT, assert_close, calculator, model
from support.lammps import crystal, needs_lammps, pair, thermo

from tensorpotential import Model, load_model, save_runtime_file
from tensorpotential.calculator import TPCalculator
from tensorpotential.instructions.fit_record import FitRecord, InstructionDict

pytestmark = needs_lammps
CASE = "2layer_latest"
ENERGY = "thermo_style custom step pe\nthermo_modify format float %.15g\n"
SAVE = "write_dump all custom last id type x y z modify sort id format float %.17g\n"


def last_atoms(lammps, start, types):
    table = np.loadtxt(lammps.folder / "last", skiprows=9)
    symbols = [types[int(k) - 1] for k in table[:, 1]]
    return Atoms(symbols, table[:, 2:], cell=start.cell, pbc=start.pbc)


def warnings_in(log):
    return re.findall("WARNING: Pair style grace:? (.*)", log)


# ---- bonds that the neighbour list could lack


@pytest.mark.parametrize(
    "change",
    [
        "fix c all sgcmc 2 0.06 300 -1000 randseed 3",
        "variable t atom 1+(id<40)\nfix c all set 2 0 group all type v_t",  # not of the ghosts
    ],
)
def test_types_that_change_without_a_new_list(lammps, change):
    case, types = "pair_cutoffs_zbl", ["H", "Fe"]
    atoms = bulk("H", "sc", a=3.6) * 7
    script = lammps.system(case, atoms, types) + pair(case, types) + "neighbor 0.2 bin\n"
    log = lammps.run(f"{script}change_box all ortho\n{change}\n{ENERGY}run 3\n{SAVE}")
    changed = last_atoms(lammps, atoms, types)
    assert {"H", "Fe"} == set(changed.symbols)
    assert_close(thermo(log)[-1, 1], calculator(case).get_potential_energy(changed), 1e-6)


@pytest.mark.parametrize("setting", ["once yes", "every 50 check no", "delay 50"])
def test_a_list_is_never_too_old(lammps, setting):
    atoms = crystal(CASE)
    script = lammps.system(CASE, atoms) + pair(CASE) + "neighbor 0.2 bin\n"
    script += f"neigh_modify {setting}\ngroup g id 1:18\nfix m g move linear 0 200 0\n"
    log = lammps.run(f"{script}{ENERGY}run 10\n{SAVE}")
    moved = last_atoms(lammps, atoms, model(CASE).elements)
    assert_close(thermo(log)[-1, 1], calculator(CASE).get_potential_energy(moved), 1e-6)


@pytest.mark.parametrize("ranks", [1, 2])
def test_special_bonds_hide_atoms_only_from_other_styles(lammps, ranks):
    def with_bonds(style, coefficients):
        return (
            "units metal\natom_style bond\nlattice sc 2.6\nregion b block 0 6 0 6 0 6\n"
            "create_box 1 b bond/types 1 extra/bond/per/atom 2 extra/special/per/atom 4\n"
            f"create_atoms 1 box\nmass 1 27\npair_style {style}\n{coefficients}\n"
            "bond_style zero\nbond_coeff *\n"
            "create_bonds single/bond 1 1 2\ncreate_bonds single/bond 1 2 3\n"
            f"{ENERGY}run 0\nrun 0\ninfo system\n"
        )

    save_runtime_file(model(CASE), lammps.folder / "model.grace")
    grace, lj = "pair_coeff * * grace model.grace Al", "pair_coeff * * lj/cut 0.1 2.0"
    both = with_bonds("hybrid/overlay grace lj/cut 6", f"{grace}\n{lj}")
    log = lammps.run(f"{both}clear\n{with_bonds('hybrid lj/cut 6', lj)}", ranks)
    expected = calculator(CASE).get_potential_energy(bulk("Al", "sc", a=2.6) * 6)
    for run in (0, 1):
        assert_close(thermo(log, run)[0, 1] - thermo(log, 2)[0, 1], expected, 1e-7)


HYBRID = "pair_style hybrid grace{} zero 4\npair_coeff * * grace model.grace Al Li NULL\n"
HYBRID += "pair_coeff * 3 zero\n"


@pytest.mark.parametrize(
    "commands, named",
    [
        ("neigh_modify exclude type 1 2", "neigh_modify exclude type"),
        ("neigh_modify exclude group first first", "neigh_modify exclude group"),
        ("neigh_modify exclude molecule/intra all", "neigh_modify exclude molecule"),
        ("atom_modify first first\nneigh_modify include first", "neigh_modify include"),
        ("atom_modify first first\ncomm_modify group first", "comm_modify group"),
        ("pair_coeff 1 2 zero", "a later pair_coeff"),
    ],
)
def test_exclusions_among_the_models_atoms_are_refused(lammps, commands, named):
    script = lammps.system(CASE, crystal(CASE)) + HYBRID.format("") + "fix m all property/atom mol"
    done = lammps.start(f"{script} ghost yes\ngroup first type 1\n{commands}\nrun 0")
    assert done.returncode and re.search(f"ERROR.*'{named}'.*allow_exclusions", done.stdout)


def test_exclusions_of_other_atoms_and_those_that_are_allowed(lammps):
    atoms = crystal(CASE)
    script = lammps.system(CASE, atoms) + HYBRID.format("") + "group other type 3\n" + ENERGY
    script += "neigh_modify exclude type 1 3 exclude group other all\nrun 0\n"
    script += HYBRID.format(" allow_exclusions") + "neigh_modify exclude type 1 2\nrun 0"
    log, energy = lammps.run(script, 2), calculator(CASE).get_potential_energy
    assert_close(thermo(log, 0)[0, 1], energy(atoms[atoms.numbers != 8]), 1e-6)
    apart = sum(energy(atoms[atoms.symbols == symbol]) for symbol in ("Al", "Li"))
    assert_close(thermo(log, 1)[0, 1], apart, 1e-6)


def test_an_atom_that_joins_the_model_behind_hybrids_back_stops_the_run(lammps):
    script = lammps.system(CASE, crystal(CASE)) + HYBRID.format("")
    done = lammps.start(f"{script}variable t atom 1\nfix c all set 2 0 type 3 type v_t\nrun 3")
    assert done.returncode and "changed from a NULL type" in done.stdout


# ---- finite differences


def molybdenum(lammps, style="grace"):
    """A small crystal with a float32 model."""
    atoms = bulk("Mo", a=3.17, cubic=True) * (2, 1, 1)
    atoms.rattle(0.05)
    atoms.wrap()
    save_runtime_file(load_model(MO_FS), lammps.folder / "model.grace")
    return atoms, "atom_modify map array\n" + lammps.box(atoms, ["Mo"]) + pair(None, ["Mo"], style)


def test_force_constants(lammps):
    atoms, script = molybdenum(lammps)
    log = lammps.run(f"{script}mass 1 1\ndynamical_matrix all regular 1e-6 file matrix")
    found = np.loadtxt(lammps.folder / "matrix").reshape(12, 12)
    assert_close(found, TPCalculator(MO_FS).get_hessian(atoms), 1e-4)
    assert "in float32" in log and "asked for float32" not in log


DIFFERENCES = """
compute virial all pressure NULL virial
compute born all born/matrix numdiff 1e-6 virial
fix forces all numdiff 2 1e-6
fix stress all numdiff/virial 2 1e-6
compute force all reduce max f_forces[1]
thermo_style custom step c_born[1] c_born[4] c_force f_stress[1]
thermo_modify format float %.15g
run 2
"""
STRAINS = """
thermo_style custom step pxx
thermo_modify format float %.15g
run 0
change_box all x scale 1.000001 remap
run 0
minimize 0 1e-11 200 2000
change_box all x scale 1.000001 remap
minimize 0 1e-11 200 2000
"""


def test_other_differences_are_those_of_float64(lammps):
    def results(style):
        system = molybdenum(lammps, style)[1]
        script = f"{system}third_order all regular 1e-4 file third\nclear\n"
        script += f"{system}fix n all nve\n{DIFFERENCES}clear\n{system}{STRAINS}"
        log = lammps.run(script)
        stresses = [thermo(log, k)[-1, 1] for k in range(1, 5)]
        third = np.loadtxt(lammps.folder / "third")[:, -3:]
        return log, [third, *thermo(log, 0)[:, 1:].T, *np.diff(stresses)[::2]]

    (log, default), (_, double) = results("grace"), results("grace precision float64")
    told, single = results("grace precision float32")
    for found, expected, spoilt in zip(default, double, single, strict=True):
        assert_close(found, expected, 1e-5)
        assert np.abs(spoilt - expected).max() > 1e-4 * np.abs(expected).max()
    assert "asked for float32" in told and "asked for float32" not in log


def test_dynamics_stays_in_float32_between_the_differences(lammps):
    def trajectory(style):
        script = molybdenum(lammps, style)[1] + "compute v all pressure NULL virial\n"
        script += "compute b all born/matrix numdiff 1e-6 v\nfix a all ave/time 4 1 4 c_b[1]\n"
        return thermo(lammps.run(f"{script}fix n all nve\n{ENERGY}thermo 1\nrun 3"))

    default = trajectory("grace")
    assert np.array_equal(default, trajectory("grace precision float32"))
    assert not np.array_equal(default, trajectory("grace precision float64"))


# ---- elements


def test_masses_and_labels_that_contradict_the_elements(lammps):
    entries = [  # the element in pair_coeff, the mass, the label, and what is wrong
        ("H", 2.014, "D", None),
        ("H", 3.016, "H2", None),
        ("C", 14.003, "CA", None),
        ("O", 17.999, "Ow", None),
        ("Fe", 56, "Fe", None),
        ("Mo", 97.905, "heavy", None),
        ("NULL", 1, "He", None),
        ("Mo", 92.906, "a", "mass is 92.906, which is that of Nb"),
        ("O", 12, "b", "mass is 12, which is that of C"),
        ("Fe", 30, "c", "mass is 30, which is far from that of Fe"),
        ("Mo", 95.95, "W", "label is W"),
        ("Mo", 95.95, "Fe1", "label is Fe1"),
    ]
    elements = ["H", "C", "O", "Fe", "Mo"]
    save_runtime_file(model("omat_2layer"), lammps.folder / "model.grace", elements=elements)
    script = f"units metal\nregion b block 0 9 0 9 0 9\ncreate_box {len(entries)} b\n"
    script += "pair_style hybrid grace zero 1\npair_coeff * * grace model.grace "
    script += " ".join(entry[0] for entry in entries) + "\n"
    script += "pair_coeff *7 7 zero\npair_coeff 7 8* zero\n"
    for number, (_, mass, label, _) in enumerate(entries, 1):
        script += f"mass {number} {mass}\nlabelmap atom {number} {label}\n"
    log = lammps.run(script + "run 0\nrun 0")
    assert "type 1 is H, type 2 is H, type 3 is C," in log and "type 7 is NULL" in log
    found = [re.match(r"pair_coeff makes (.*)\. Check", x)[1] for x in warnings_in(log)]
    expected = [f"type {k} {x[0]}, but its {x[3]}" for k, x in enumerate(entries, 1) if x[3]]
    assert sorted(found) == sorted(expected)


# ---- short distances


@pytest.mark.parametrize("ranks", [1, 3])
def test_one_warning_in_the_log_when_a_pair_comes_too_close_for_its_elements(lammps, ranks):
    plain, seen = model(CASE), {("Al", "Al"): 1.0, ("Al", "O"): 2.0, ("Li", "Li"): 3.0}
    remembering = Model(InstructionDict(plain.instructions, FitRecord(seen)), plain.weights)
    save_runtime_file(remembering, lammps.folder / "model.grace")
    positions = [[x, 5, 5] for x in (5, 5.9, 30, 31.95, 50, 51.95)]
    atoms, types = Atoms("Al3OAlO", positions, cell=[60, 10, 10]), ["O", "Al"]
    script = lammps.box(atoms, types) + "mass 1 16\nmass 2 27\n" + pair(None, types)
    lammps.run(script + "group o type 1\nfix m o move linear -100 0 0\nrun 5\nrun 1", ranks)
    (warning,) = warnings_in((lammps.folder / "log.lammps").read_text())
    expected = (
        r"on step 3, atoms [35] \(Al\) and [46] \(O\) are 1.65 .* no Al-O distance below 2.00"
    )
    assert re.match(expected, warning)


def test_a_warning_about_one_pair_does_not_hide_another(lammps):
    seen = FitRecord({("Al", "Al"): 2.0, ("Al", "O"): 2.0})
    save_runtime_file(model(CASE).with_record(seen), lammps.folder / "model.grace")
    positions = [[x, 5, 5] for x in (5, 6.6, 30, 31.95)]
    atoms, types = Atoms("Al3O", positions, cell=[60, 10, 10]), ["O", "Al"]
    script = lammps.box(atoms, types) + "mass 1 16\nmass 2 27\n" + pair(None, types)
    lammps.run(script + "group o type 1\nfix m o move linear -100 0 0\nrun 8")
    first, second = warnings_in((lammps.folder / "log.lammps").read_text())
    assert "no Al-Al distance" in first and "no Al-O distance" in second


def test_trial_moves_may_come_close(lammps):
    script = molybdenum(lammps)[1] + "mass 1 95.95\nfix g all gcmc 1 20 0 1 5 300 0 1 full_energy\n"
    log = lammps.run(script + "thermo_style custom step f_g[3] atoms\nrun 2")
    assert thermo(log)[-1, 1] > 5 and thermo(log)[-1, 2] == 4 and not warnings_in(log)


@pytest.mark.parametrize("name", ["mo_fs", "nbmotaw"])
def test_the_embedded_models_know_their_shortest_distances(lammps, name):
    atoms = Atoms("Mo2", [[1, 1, 1], [2.1, 1, 1]], cell=[9, 9, 9])
    save_runtime_file(load_model(ROOT / "examples" / name), lammps.folder / "model.grace")
    with pytest.warns(UserWarning, match="1.10 Å apart"):
        TPCalculator(lammps.folder / "model.grace").get_forces(atoms)
    log = lammps.run(lammps.box(atoms, ["Mo"]) + pair(None, ["Mo"]) + "run 0")
    assert "1.10 Angstrom apart" in log
