"""LAMMPS's Monte Carlo fixes, whose trial moves compute only the atoms that they reach."""

import re

import numpy as np
import pytest
from ase import Atoms
from support import calculator, model
from support.grades import artifact
from support.lammps import crystal, needs_lammps, pair, thermo

from tensorpotential import Model, save_runtime_file
from tensorpotential.instructions import ConstantScaleShiftTarget

pytestmark = [needs_lammps, pytest.mark.slow]
CASE = "2layer_latest"
PLAIN = "grace debug_no_energy_only_calc"
NOT_TILTED = "change_box all ortho\n"  # as fix sgcmc needs it


def atoms_per_trial(log):
    return int(re.search(r"for the energy alone, and computed (\d+) atoms", log)[1])


@pytest.mark.parametrize(
    "move",
    [
        "atom/swap 2 5 11 20000 types 1 2",
        "gcmc 2 5 5 3 11 20000 -3.0 0.3 full_energy",
        "widom 2 5 3 11 20000",
    ],
)
def test_monte_carlo_needs_no_forces_and_decides_alike(lammps, move):
    system = lammps.system(CASE, crystal(CASE))
    commands = f"fix m all {move}\nfix n all nve\ntimestep 0.0002\nthermo 1\n"
    commands += "thermo_style custom step pe atoms f_m[2]\nrun 6"
    quick, plain = (
        lammps.run(system + pair(CASE, style=style) + commands, 2)
        for style in ("grace", "grace debug_no_energy_only_calc")
    )
    assert "for the energy alone" in quick and "for the energy alone" not in plain
    assert np.array_equal(thermo(quick), thermo(plain)) and thermo(quick)[-1, 3] > 0


def test_gcmc_does_not_depend_on_the_zero_of_energy(lammps):
    system, tables = lammps.system(CASE, crystal(CASE, (3, 3, 3))), []
    for shift in (0.0, -5.0):
        last = ConstantScaleShiftTarget(name="zero", target="atomic_energy", shift=shift)
        shifted = Model([*model(CASE).instructions.values(), last], model(CASE).weights)
        save_runtime_file(shifted, lammps.folder / "model.grace")
        commands = f"fix m all gcmc 1 10 0 3 11 20000 {shift - 24} 0.3 full_energy\nthermo 1\n"
        commands += "thermo_style custom step atoms f_m[4] f_m[6]\nrun 8"
        tables.append(thermo(lammps.run(system + pair(CASE) + commands, 2)))
    assert np.array_equal(*tables) and tables[0][-1, 2:].min() > 0


@pytest.mark.parametrize(
    "case, ranks, move",
    [
        ("fs", 1, "atom/swap 2 20 11 20000 types 1 2"),
        ("3layer", 2, "atom/swap 2 8 11 20000 types 1 2"),
        (CASE, 1, "gcmc 2 15 5 2 11 20000 -24.0 0.3 full_energy"),
        (CASE, 3, "gcmc 2 15 5 2 11 20000 -24.0 0.3 full_energy"),
        (CASE, 2, "widom 2 20 2 11 20000"),
    ],
)
def test_moves_in_a_long_tilted_box_are_cheap_and_decided_alike(lammps, case, ranks, move):
    atoms = crystal(case, (90, 3, 3))
    system = lammps.system(case, atoms)
    commands = f"fix m all {move}\nfix n all nve\ntimestep 0.0002\nthermo 1\n"
    commands += "thermo_style custom step pe atoms f_m[1] f_m[2]\n"
    commands += "thermo_modify format float %.15g\n"
    quick, plain = (
        lammps.run(system + pair(case, style=style) + commands + "run 4", ranks)
        for style in ("grace", PLAIN)
    )
    assert thermo(quick) == pytest.approx(thermo(plain), rel=1e-10) and thermo(quick)[-1, 4] > 0
    assert atoms_per_trial(quick) < 0.4 * len(atoms) / ranks


def test_with_exclusions_all_atoms_are_computed(lammps):
    atoms = crystal("fs", (40, 3, 3))
    script = lammps.system("fs", atoms) + pair("fs", style="grace allow_exclusions")
    log = lammps.run(script + "fix m all atom/swap 1 5 11 20000 types 1 2\nrun 1")
    assert atoms_per_trial(log) == len(atoms)


def test_a_minimization_gets_its_forces_although_a_fix_widom_is_due(lammps):
    system = lammps.system("fs", crystal("fs"))
    commands = "fix w all widom 1 5 1 7 900\nthermo_style custom step pe fnorm\nminimize 0 0 4 99"
    quick, plain = (lammps.run(system + pair("fs", style=x) + commands) for x in ("grace", PLAIN))
    assert np.array_equal(thermo(quick), thermo(plain)) and thermo(quick)[-1, 0] == 4


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_grades_of_a_step_are_those_after_its_insertions(lammps, ranks):
    atoms = crystal(CASE)
    script = lammps.system(CASE, atoms) + pair(CASE)
    save_runtime_file(model(CASE), lammps.folder / "model.grace", grades=artifact(CASE))
    script += "fix one all pair 1 grace gamma 1\nfix two all pair 1 grace gmm_cluster 1 gamma 1\n"
    script += "compute sums all reduce sum f_one f_two[1] f_two[2]\nthermo 1\n"
    script += "thermo_style custom step atoms c_sums[*]\n"
    script += "fix m all gcmc 1 20 0 2 11 20000 5 0.3 full_energy\nrun 1\nunfix m\nrun 1"
    log = lammps.run(script, ranks)
    with_moves, afterwards = thermo(log, 0)[-1, 1:], thermo(log, 1)[-1, 1:]
    assert with_moves == pytest.approx(afterwards) and with_moves[0] > len(atoms)
    assert with_moves[1] == with_moves[3] != with_moves[2]


def cubic_alloy(case, lengths):
    """A rattled cubic lattice of two elements, in a box of at least these lengths."""
    rng, cells = np.random.default_rng(0), np.ceil(np.divide(lengths, 3.0) + 0.01).astype(int)
    sites = np.array(list(np.ndindex(*cells))) + rng.uniform(0.4, 0.6, (np.prod(cells), 3))
    types = list(model(case).elements[:2])
    return Atoms(list(rng.choice(types, len(sites))), 3 * sites, cell=3 * cells, pbc=True), types


@pytest.mark.parametrize("case", ["fs", CASE])
def test_sgcmc_decides_alike_in_all_its_ways(lammps, case):
    atoms, types = cubic_alloy(case, [4 * calculator(case).cutoff] * 3)
    system = lammps.system(case, atoms, types) + NOT_TILTED

    def run(style, keyword, more):
        commands = "fix n all nve\ntimestep 0.0002\nvariable s equal 0.9\n"
        commands += "fix a all adapt 0 pair grace scale 2 2 v_s\n"
        commands += f"fix m all sgcmc 1 0.03 20000 0 {keyword}\nthermo 1\n"
        commands += "thermo_style custom step f_m[1] f_m[2] f_m[3] pe ke press\n"
        return lammps.run(system + pair(case, types, style) + commands + more)

    plain, quick = run(PLAIN, "", "run 2"), run("grace", "", "run 2")
    assert np.array_equal(thermo(quick), thermo(plain)) and thermo(plain)[1:, 1:3].min() > 0
    # This way leaves the forces as they were before the flips, so only its first step is the same.
    atomic = run("grace", "atomic/energy yes", "run 1")
    assert np.array_equal(thermo(atomic)[1, :4], thermo(plain)[1, :4])
    assert max(map(atoms_per_trial, [quick, atomic])) < len(atoms) / 2


@pytest.mark.parametrize("case, layers, ranks", [("fs", 1, 2), (CASE, 2, 2), ("3layer", 3, 1)])
def test_sgcmc_gets_the_right_energy_for_a_flip_in_the_corner_of_a_rank(
    lammps, case, layers, ranks
):
    calc = calculator(case)
    edge = 4 * calc.cutoff * (layers if ranks > 1 else 1)
    atoms, types = cubic_alloy(case, [ranks * edge + 3, edge, edge])
    corner = atoms.cell.lengths() * [1 / ranks, 0, 1]  # where the fix puts its first window
    inside = np.flatnonzero(atoms.positions[:, 0] < corner[0])
    chosen = inside[np.linalg.norm(atoms.positions[inside] - corner, axis=1).argmin()]
    energies = []
    for symbol in types[::-1]:
        atoms.symbols[chosen] = symbol
        energies.append(calc.get_potential_energy(atoms))

    # Near 0 K, the flip is accepted exactly if its energy is below minus the chemical potential.
    script = (
        f"processors {ranks} 1 1\n"
        + lammps.system(case, atoms, types)
        + NOT_TILTED
        + pair(case, types)
    )
    script += f"group one id {chosen + 1}\n"
    for margin in (1e-6, -1e-6):
        potential = energies[1] - energies[0] + margin
        script += f"fix m one sgcmc 1 1 1e-5 {potential!r} window_moves 1 atomic/energy yes\n"
        script += "thermo_style custom step f_m[1]\nrun 1\nunfix m\n"
    log = lammps.run(script + "thermo_style custom step\nrun 0", ranks)
    assert (thermo(log, 0)[-1, 1], thermo(log, 1)[-1, 1]) == (0, 1)
    assert float(re.findall(r"ghost atom cutoff = (\S+)", log)[-1]) == calc.cutoff + 2


@pytest.mark.parametrize(
    "keyword, message", [("", "cell is too small"), ("window_size 1", "must be 48.0+ Angstrom")]
)
def test_sgcmc_refuses_ranks_whose_flips_would_reach_each_other(lammps, keyword, message):
    edge = 4 * calculator(CASE).cutoff
    atoms, types = cubic_alloy(CASE, [2 * edge, edge, edge])
    script = lammps.system(CASE, atoms, types) + NOT_TILTED + pair(CASE, types)
    done = lammps.start(
        f"{script}fix m all sgcmc 1 0.05 900 0 atomic/energy yes {keyword}\nrun 1", 2
    )
    assert done.returncode and re.search(message, done.stdout)
