import re
import shutil

import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.lj import LennardJones
from support import (
    CASES,
    MO_FS,
    ROOT,
    assert_close,
    bound,
    calculator,
    model,
    results,
    structures,
)
from support.grades import active_set, artifact, graded, tutorial
from support.lammps import (
    BAR,
    crystal,
    needs_lammps,
    pair,
    thermo,
    upright,
)

from tensorpotential import Model, load_model, save_runtime_file
from tensorpotential.calculator import TPCalculator
from tensorpotential.potentials import get_preset, get_preset_settings

pytestmark = [needs_lammps, pytest.mark.slow]
LAYERS = ["fs", "1layer_latest", "2layer_lmax3", "3layer"]
CASE = "2layer_latest"


def tilted(case):
    """Sheared far over, and thinner than the cutoff along one axis."""
    atoms = crystal(case, (5, 3, 1))
    atoms.set_cell([[1, 0, 0], [1, 1, 0], [0, 1, 1]] @ atoms.cell.array)
    return upright(atoms)


def in_a_corner(case):
    atoms = structures(case)["cluster"]
    return Atoms(atoms.symbols, atoms.positions - atoms.positions.min(0) + 0.5, cell=[50, 60, 70])


def assert_agrees(found, expected, atoms, tolerance):
    volume = atoms.get_volume()
    factors = dict(
        energy=1 / len(atoms), energies=1, forces=1, stress=volume / len(atoms), stresses=volume
    )
    for key, factor in factors.items():
        assert_close(found[key] * factor, expected[key] * factor, tolerance, key)


@pytest.mark.parametrize("ranks", [1, 2, 4])
@pytest.mark.parametrize("case", LAYERS)
def test_the_numbers_are_the_calculators(lammps, case, ranks):
    for atoms, exact in [(crystal(case), False), (tilted(case), True), (in_a_corner(case), True)]:
        found = lammps.observe(lammps.system(case, atoms, exact=exact) + pair(case), atoms, ranks)
        expected = results(calculator(case, exact=True), atoms)
        assert_agrees(found, expected, atoms, bound(case, tables=not exact))


@pytest.mark.parametrize(
    "case, style, commands",
    [
        (
            "pair_cutoffs_zbl",
            "grace/fs chunksize 100",
            "neighbor 0.3 multi\ncomm_modify mode multi\n",
        ),
        (
            "omat_2layer",
            "grace/2layer/parallel padding 0.05 pad_verbose threads 2",
            "atom_modify sort 1 2\n",
        ),
        ("float32", "grace pair_forces", "comm_style tiled\nbalance 1.0 rcb\n"),
        ("3layer", "grace/2layer/chunk precision float32", ""),
        (CASE, "grace/2l/cpu/kk/mixed", ""),
        (CASE, "grace/fs/kk", ""),
    ],
)
def test_styles_keywords_and_any_elements(lammps, case, style, commands):
    types = [model(case).elements[k] for k in (-1, 0, -1)]
    atoms = crystal(case, (4, 4, 4), types)
    found = lammps.observe(
        lammps.system(case, atoms, types) + pair(case, types, style) + commands, atoms, 3
    )
    is_single = re.search("float32|mixed", case + style)
    assert ("in float32" in (lammps.folder / "log.lammps").read_text()) == bool(is_single)
    assert_agrees(found, results(calculator(case), atoms), atoms, 2e-4 if is_single else 1e-6)


def test_rows_that_travel_in_slices(lammps):
    preset = "GRACE_2LAYER_latest"
    wide = Model(
        get_preset(preset)({"Al": 0}, **get_preset_settings(preset)["large"], avg_n_neigh=50.0)
    )
    atoms = crystal(CASE, elements=["Al"])
    system = lammps.system(CASE, atoms, ["Al"])
    weights = {k: np.ones_like(x) if k.endswith("/scale") else x for k, x in wide.weights.items()}
    wide = Model(wide.instructions, weights)
    save_runtime_file(wide, lammps.folder / "model.grace")
    found = lammps.observe(system + pair(CASE, ["Al"]), atoms, 2)
    assert int(re.search(r"(\d+) bytes", (lammps.folder / "log.lammps").read_text())[1]) > 2 * 2048
    assert_agrees(found, results(TPCalculator(wide), atoms), atoms, 1e-9)


@pytest.mark.parametrize("hybrid", ["hybrid", "hybrid/overlay"])
def test_null_types(lammps, hybrid):
    types, atoms = ["O", "Ar", "Al"], crystal(CASE, elements=["O", "Ar", "Al"])
    script = lammps.system(CASE, atoms, types) + f"pair_style {hybrid} grace lj/cut 4.0\n"
    script += "pair_coeff * * grace model.grace O NULL Al\npair_modify shift yes\n"
    overlaid = hybrid == "hybrid/overlay"
    for pairs in ["* *"] if overlaid else ["1 2", "2 2", "2 3"]:
        script += f"pair_coeff {pairs} lj/cut 0.1 2.0\n"
    found = lammps.observe(script, atoms, 2)

    known, lj = atoms.numbers != 18, LennardJones(epsilon=0.1, sigma=2.0, rc=4.0)
    energy, forces = lj.get_potential_energy(atoms), lj.get_forces(atoms).copy()
    for calc, sign in [(calculator(CASE), 1), (lj, 0 if overlaid else -1)]:
        energy += sign * calc.get_potential_energy(atoms[known])
        forces[known] += sign * calc.get_forces(atoms[known])
    assert_close(found["energy"], energy, 1e-7)
    assert_close(found["forces"], forces, 1e-6)


@pytest.mark.parametrize("case", LAYERS[1:])
def test_each_atoms_flux_virial_is_that_of_the_definition(lammps, case):
    atoms, calc = in_a_corner(case), calculator(case, exact=True)
    found = lammps.observe(lammps.system(case, atoms, exact=True) + pair(case), atoms, 2)
    expected = np.zeros((len(atoms), 3, 3))  # Σ_i (r_i − r_j) ⊗ dE_i/dr_j
    for j, axis in np.ndindex(len(atoms), 3):
        ahead, behind = atoms.copy(), atoms.copy()
        ahead.positions[j, axis] += 1e-5
        behind.positions[j, axis] -= 1e-5
        slopes = (calc.get_potential_energies(ahead) - calc.get_potential_energies(behind)) / 2e-5
        expected[j, :, axis] = slopes @ (atoms.positions - atoms.positions[j])
    assert_close(found["flux_virials"], expected, 1e-6)


@pytest.mark.parametrize("case, ranks", [(CASE, 1), ("3layer", 1), ("3layer", 4)])
def test_the_heat_flux_is_the_calculators(lammps, case, ranks):
    atoms = tilted(case)
    velocities = np.random.default_rng(0).normal(0, 5, (len(atoms), 3))  # in Å/ps
    atoms.set_masses([30] * len(atoms))
    atoms.set_velocities(velocities / (1000 * units.fs))
    script = lammps.system(case, atoms, exact=True) + pair(case)
    for number, (x, y, z) in enumerate(velocities.tolist(), 1):
        script += f"set atom {number} vx {x!r} vy {y!r} vz {z!r}\n"
    script += "compute k all ke/atom\ncompute e all pe/atom\n"
    script += "compute s all centroid/stress/atom NULL virial\ncompute j all heat/flux k e s\n"
    script += "thermo_style custom step c_j[*]\nthermo_modify format float %.15g\nrun 0"
    total, convective = thermo(lammps.run(script, ranks))[0, 1:].reshape(2, 3)
    expected = np.array(calculator(case, exact=True).get_heat_flux(atoms)) * 1000 * units.fs
    assert_close(convective, expected[1], 1e-6)
    assert_close(total - convective, expected[2], 1e-6)


def test_pair_local_lists_the_distances(lammps):
    atoms = in_a_corner(CASE)
    script = lammps.system(CASE, atoms) + pair(CASE) + "compute d all pair/local dist\n"
    script += "compute m all reduce min c_d inputs local\nthermo_style custom step c_m\nrun 0"
    shortest = atoms.get_all_distances()[np.triu_indices(len(atoms), 1)].min()
    assert thermo(lammps.run(script))[0, 1] == pytest.approx(shortest, rel=1e-6)


@pytest.mark.parametrize("types", ["* *", "2 2", "2 2 v_s pair grace scale 1 1"])
def test_fix_adapt_scales_the_energies_of_atoms(lammps, types):
    atoms, calc = crystal(CASE, (3, 2, 2)), calculator(CASE, exact=True)
    script = lammps.system(CASE, atoms, exact=True) + pair(CASE)
    script += f"variable s equal 0.3\nfix a all adapt 1 pair grace scale {types} v_s\n"
    found = lammps.observe(script, atoms, 2)
    weights = np.array(
        [
            0.3 if "*" in types or str(model(CASE).elements.index(s) + 1) in types else 1
            for s in atoms.symbols
        ]
    )
    assert_close(found["energies"], weights * calc.get_potential_energies(atoms), 1e-9)

    step = 1e-5 * np.random.default_rng(0).normal(size=(len(atoms), 3))
    moved = [
        Atoms(atoms.symbols, atoms.positions + s, cell=atoms.cell, pbc=True) for s in (step, -step)
    ]
    ahead, behind = (weights @ calc.get_potential_energies(a) for a in moved)
    assert np.sum(found["forces"] * step) == pytest.approx((behind - ahead) / 2, rel=1e-5)


def test_nve_conserves_energy_on_two_ranks_and_resumes(lammps):
    md = "fix n all nve\ntimestep 0.0001\nthermo 20\nthermo_style custom step etotal pe\n"
    md += "thermo_modify format float %.15g\n"
    script = lammps.system(CASE, crystal(CASE)) + pair(CASE) + "velocity all create 2000 1\n" + md
    log = lammps.run(script + "run 200\nwrite_restart half\nrun 200", 2)
    whole = np.vstack([thermo(log, 0), thermo(log, 1)])
    assert np.ptp(whole[:, 1]) < 2e-4 * np.ptp(whole[:, 2])
    resumed = lammps.run("read_restart half\n" + pair(CASE) + md + "run 200", 4)
    assert_close(thermo(resumed), thermo(log, 1), 1e-8)


def test_the_examples(lammps):
    folder = shutil.copytree(ROOT / "examples" / "lammps", lammps.folder, dirs_exist_ok=True)
    save_runtime_file(load_model(MO_FS), folder / "mo.grace")
    shutil.copy(lammps.plugin, folder)
    steps_and_ranks = {"in.relax": (0, 2), "in.npt": (300, 2), "in.flux": (20, 1)}
    assert steps_and_ranks.keys() == {path.name for path in folder.glob("in.*")}
    relax, npt, flux = (
        lammps.run(f"plugin clear\nvariable steps index {steps}\ninclude {name}", ranks)
        for name, (steps, ranks) in steps_and_ranks.items()
    )
    constant = float(re.search(r"\nLattice constant: (\S+)", relax)[1])
    assert constant == pytest.approx(3.167, abs=0.01) and abs(thermo(relax)[-1, 2]) < 1
    rows = thermo(npt)
    assert np.abs(rows[len(rows) // 2 :, 3].mean()) * BAR < 0.02 and rows[-1, 4] > rows[0, 4]
    assert np.abs(thermo(flux)[1:, 2:]).min() > 0


def test_md_does_not_grow_in_memory(lammps):
    atoms = crystal(CASE, (2, 2, 1))
    script = lammps.system(CASE, atoms) + pair(CASE) + "neighbor 0.1 bin\nfix n all nve\n"
    script += "velocity all create 3000 1\nfix t all temp/rescale 5 3000 3000 100 1\n"
    # Buffers grow whenever there are more bonds than ever before. That ends, unlike a leak.
    log = lammps.run(script + "run 4000\ninfo memory\nrun 10000\ninfo memory")
    before, after = map(float, re.findall(r"memory pool size: (\S+) Mbyte", log))
    assert int(re.findall(r"Neighbor list builds = (\d+)", log)[-1]) > 100
    assert before < 100, "the log has four digits"
    assert (after - before) * 2**20 / 10000 < 16


def test_atoms_that_are_lost_leave_the_numbers_of_the_rest(lammps):
    atoms = in_a_corner(CASE)
    script = lammps.system(CASE, atoms) + pair(CASE) + "thermo_modify lost ignore\n"
    script += f"group last id {len(atoms)}\nfix away {{}} move linear -1e5 0 0\nrun 2\n"
    found = lammps.observe(script.format("last"), atoms[:-1], 2)
    assert_agrees(found, results(calculator(CASE), atoms[:-1]), atoms[:-1], 1e-6)
    assert thermo(lammps.run(script.format("all")))[-1, 2] == 0


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("units metal", "units real", "Use 'units metal'"),
        ("units metal", "units metal\nnewton off", "Use 'newton on'"),
        ("pair_style grace", "pair_style grace thread 2", "unknown keyword thread"),
        ("pair_style grace", "pair_style grace threads", "threads needs a value"),
        ("pair_style grace", "pair_style grace precision half", "Use float32 or float64"),
        ("pair_style grace", "pair_style grace/fs extrapolation", "no data for gamma"),
        ("pair_style grace", "pair_style grace kappa 0.1", "no bias towards high grades"),
        ("model.grace", "model.grace a.asi", "Export that with --active-set a.asi"),
        ("Al Li O", "Al Li Xe", "no element Xe. It has Al Li O"),
        ("Al Li O", "Al Li", "each of the 3 atom types"),
        ("Al Li O", "Al NULL O", "All pair coeffs are not set"),
        ("model.grace", "other.grace", "other.grace: the file cannot be read"),
        ("model.grace", "atoms.data", "atoms.data: .*another kind of file"),
        (
            "run 0",
            "compute k all ke/atom\ncompute e all pe/atom\ncompute s all stress/atom NULL\n"
            "compute j all heat/flux k e s\nrun 0",
            "stress/atom gives a wrong heat flux",
        ),
        ("model.grace", "model.onnx", "Name the model that it comes from"),
        (
            "run 0",
            "set atom 7 vx 1e13\nfix n all nve\nrun 0\nneigh_modify delay 9\nrun 1 pre no",
            "atom 7 has a position that is NaN or beyond",
        ),
        (
            "run 0",
            "set atom 3 x 1 y 1 z 1\nset atom 7 x 1 y 1 z 1\nrun 0",
            "atoms (3 and 7|7 and 3) coincide",
        ),
        (
            "run 0",
            "variable s equal 2\nfix a all adapt 1 pair grace scale 1 2 v_s\nrun 0",
            "none for a pair",
        ),
    ],
)
def test_mistakes(lammps, old, new, message):
    script = lammps.system(CASE, crystal(CASE)) + pair(CASE) + "run 0"
    is_local = re.search("coincide|NaN|cannot be read", message)  # another rank must not hang
    done = lammps.start(script.replace(old, new), 2 if is_local else 1)
    assert done.returncode and re.search(f"ERROR.*{message}", done.stdout), done.stdout[-1500:]


def test_accents_in_the_path_of_the_model(lammps):
    script = lammps.system("fs", crystal("fs", (2, 2, 2))) + pair("fs") + "run 0"
    (lammps.folder / "model.grace").rename(lammps.folder / "modèle.grace")
    done = lammps.start(script.replace("model.grace", "modèle.grace"))
    assert done.returncode and "lmp -var model PATH" in done.stdout
    done = lammps.start(script.replace("model.grace", "${model}"), model="modèle.grace")
    assert done.returncode == 0 and "GRACE: modèle.grace in float64" in done.stdout


def dumped_grades(lammps, script, style, fields, steps=0, ranks=1):
    """At the last step: the positions, and a column for each field."""
    columns = "f_g[*]" if len(fields) > 1 else "f_g"
    script += f"fix g all pair 2 {style} {' '.join(f'{name} 1' for name in fields)}\n"
    script += f"dump d all custom 2 g.dump id x y z {columns}\n"
    lammps.run(f"{script}dump_modify d sort id format float %.17g\nrun {steps}", ranks)
    last = (lammps.folder / "g.dump").read_text().rpartition("ITEM: ATOMS")[2]
    table = np.loadtxt(last.splitlines()[1:])
    return table[:, 1:4], table[:, 4:].T


def test_cluster_grades_equal_those_in_ase_during_md_on_two_ranks(lammps):
    atoms, types = crystal(CASE), ["O", "Al", "Li"]
    script = lammps.system(CASE, atoms, types) + pair(CASE, types)
    save_runtime_file(model(CASE), lammps.folder / "model.grace", grades=artifact(CASE))
    script += "velocity all create 3000 1\nfix md all nve\n"
    fields = ["gamma", "atomic_sigma", "gmm_cluster"]
    atoms.positions, columns = dumped_grades(lammps, script, "grace", fields, steps=4, ranks=2)
    found = results(graded(model(CASE), artifact(CASE)), atoms)
    for name, column in zip(fields, columns, strict=True):
        assert_close(column, found[name], 1e-6, name)

    swaps = "fix mc all atom/swap 1 2 1 900 types 1 2\n"  # its trial moves run fix pair too
    assert dumped_grades(lammps, script + swaps, "grace", ["gamma"], steps=2)[1].min() > 0
    done = lammps.start(f"{script}fix g all pair 1 grace gamma 0\nrun 0")
    assert done.returncode and "End fix pair with 'gamma 1'" in done.stdout


def test_an_fs_file_with_its_active_set(lammps, monkeypatch):
    monkeypatch.chdir(lammps.folder)
    shutil.copy(CASES / "fs" / "FS_model.yaml", ".")
    atoms, path = crystal("fs"), active_set(lammps.folder)
    script = lammps.system("fs", atoms) + pair("fs", style="grace/fs extrapolation")
    script = script.replace("model.grace", "FS_model.yaml set.asi")
    _, (gamma,) = dumped_grades(lammps, script, "grace/fs", ["gamma"])
    assert_close(
        gamma / graded("FS_model.yaml", path).get_property("gamma", atoms), 0 * gamma + 1, 1e-6
    )
    done = lammps.start(f"{script}fix g all pair 1 grace/fs atomic_sigma 1\nrun 0")
    assert done.returncode and "no data for atomic_sigma" in done.stdout


def test_the_grades_of_the_tutorial(lammps):
    fs_file, asi, atoms, expected = tutorial()
    script = lammps.system("linear", upright(atoms), ["Al", "Li"])
    save_runtime_file(load_model(fs_file), lammps.folder / "model.grace", grades=asi)
    script += pair(None, ["Al", "Li"], "grace/fs extrapolation")
    _, (gamma,) = dumped_grades(lammps, script, "grace/fs", ["gamma"])
    assert_close(gamma, expected, 1e-5)
