"""Many structures relax together as each would in ASE; ensembles and grades run in batches."""

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc100
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixBondLength, FixCartesian
from ase.filters import FrechetCellFilter
from ase.optimize import LBFGS
from support import CASES, MO_FS, ROOT, assert_close
from support.grades import LACKS_TANTALUM, artifact

from tensorpotential.calculator import TPCalculator, predict_structures, relax_structures
from tensorpotential.calculator import bulk as batches
from tensorpotential.calculator.relaxation import Goal, _Group
from tensorpotential.cli import grace_predict
from tensorpotential.errors import OptionError

ALLOY = ROOT / "examples" / "nbmotaw"

pytestmark = pytest.mark.filterwarnings("ignore:logm result may be inaccurate", LACKS_TANTALUM)


@pytest.fixture(scope="module")
def calc():
    return TPCalculator(ALLOY, threads=1)


def disturbed(repeats, seed, elements=("Mo", "Nb", "Ta", "W")):
    rng, atoms = np.random.default_rng(seed), bulk("W", a=3.2, cubic=True) * repeats
    atoms.symbols = list(rng.choice(elements, len(atoms)))
    atoms.set_cell(atoms.cell @ (np.eye(3) + rng.uniform(-0.03, 0.03, (3, 3))), scale_atoms=True)
    atoms.rattle(0.05, rng=rng)
    return atoms


@pytest.mark.parametrize("options", [{}, dict(pressure=10), dict(cell=False)], ids=str)
def test_the_minima_are_those_of_ase(calc, options):
    starts = [disturbed(x, k) for k, x in enumerate([(2, 1, 1), (3, 3, 2), (2, 2, 1)])]
    before = [x.copy() for x in starts]
    ends = relax_structures(starts, calc, fmax=1e-3, **options)
    assert starts == before
    for atoms, end in zip(starts, ends, strict=True):
        atoms.calc, pressure = calc, options.get("pressure", 0) * units.GPa
        free = atoms if "cell" in options else FrechetCellFilter(atoms, scalar_pressure=pressure)
        assert LBFGS(free, logfile=None).run(1e-3, 300) and end.converged and end.steps > 3
        assert end.atoms.get_potential_energy() == pytest.approx(
            atoms.get_potential_energy(), abs=5e-3
        )
        assert_close(end.atoms.cell.cellpar(), atoms.cell.cellpar(), 5e-4)
        assert_close(end.atoms.get_forces(), calc.get_forces(end.atoms.copy()), 1e-4)


def test_the_gradient_is_that_of_the_enthalpy_far_from_the_first_cell():
    atoms, rng = bulk("Cu", cubic=True), np.random.default_rng(0)
    group = _Group({0: atoms}, EMT(), Goal(pressure=5))
    start, direction = rng.normal(0, 0.1, (2, 1, 7, 3))
    for x in (start, direction):
        x[0, :3] = x[0, :3] + x[0, :3].T
    start += group._x

    def at(distance):
        group._x = start + distance * direction
        gradient, (found,) = group._gradient()
        return found["energy"] + 5 * units.GPa * atoms.get_volume(), (gradient * direction).sum()

    assert at(0)[1] == pytest.approx((at(1e-5)[0] - at(-1e-5)[0]) / 2e-5, rel=1e-6)


def test_symmetry_is_kept_only_on_request():
    atoms = bulk("Cu", "bcc", a=2.85, cubic=True)  # a saddle on the way to fcc
    atoms.set_cell(atoms.cell * [1, 1, 1.002], scale_atoms=True)
    kept, free = (relax_structures(atoms, EMT(), fmax=1e-5, keep_symmetry=x)[0] for x in (1, 0))
    assert kept.converged and np.ptp(kept.atoms.cell.lengths()) < 1e-9
    assert free.converged and np.ptp(free.atoms.cell.lengths()) > 0.1


def test_a_structure_that_fails_costs_no_other(calc, caplog):
    slab = fcc100("W", (1, 1, 4), a=4.0, vacuum=6)
    slab.set_constraint(FixAtoms([0, 1]))
    tied, overlapping, good = (disturbed((2, 1, 1), 0) for _ in range(3))
    tied.set_constraint(FixBondLength(0, 1))
    overlapping.positions[1] = overlapping.positions[0]
    starts = [bulk("Cu"), good, tied, slab, overlapping, Atoms(), Atoms("W2", [[0] * 3, [1.4] * 3])]
    counts = []
    ends = relax_structures(starts, calc, progress=lambda *x: counts.append(x))
    assert [bool(x and x.converged) for x in ends] == [0, 1, 0, 1, 0, 0, 1] and counts[-1] == (7, 7)
    assert "structure 0: atom 0 is Cu" in caplog.text and "FixBondLengths" in caplog.text
    assert_close(ends[1].atoms.positions, relax_structures(good, calc)[0].atoms.positions, 1e-3)
    moves = np.abs(ends[3].atoms.positions - slab.positions).max(axis=1)
    assert not moves[:2].any() and moves[3] > 0.01 and (ends[3].atoms.cell == slab.cell).all()
    assert relax_structures(good, calc, max_steps=2)[0][1:] == (False, 2)
    assert "1 structures have not converged after 2 steps" in caplog.text
    with pytest.raises(OptionError, match="fmax cannot be 0"):
        relax_structures(good, calc, fmax=0)


@pytest.mark.parametrize("source, output", [("a.traj", "b.extxyz"), ("a.pkl.gz", "b.pkl.gz")])
def test_grace_predict_writes_relaxed_structures_without_their_old_labels(
    here, calc, source, output
):
    starts = [disturbed((2, 1, 1), k) for k in range(3)]
    starts[1].set_constraint(FixAtoms([0]))
    starts[2].set_constraint(FixCartesian([0], (True, False, False)))
    names = ["free", "held", "sliding"]
    if source == "a.traj":
        for atoms, name in zip(starts, names, strict=True):
            atoms.calc, atoms.info["name"] = SinglePointCalculator(atoms, energy=-1.0), name
        ase.io.write(source, starts)
    else:
        pd.DataFrame({"ase_atoms": starts, "energy": -1.0, "name": names}).to_pickle(source)
    words = ["-m", str(ALLOY), "-d", source, "-o", output, "--relax", "--fixed-cell"]
    assert grace_predict.main(words) == 0
    if source == "a.traj":
        rows = [x.info | {"ase_atoms": x} for x in ase.io.read(output, ":")]
    else:
        rows = pd.read_pickle(output).to_dict("records")
    assert [(x["name"], x["relaxed"]) for x in rows] == list(zip(names, [1, 1, 0], strict=True))
    assert not any("energy" in x or x["ase_atoms"].calc for x in rows)
    free, held = (x["ase_atoms"] for x in rows[:2])
    assert np.abs(calc.get_forces(free)).max() < 0.01 < np.abs(calc.get_forces(starts[0])).max()
    assert rows[0]["energy_predicted"] == pytest.approx(calc.get_potential_energy(free), abs=1e-4)
    assert_close(held.positions[0], starts[1].positions[0], 1e-9)


def test_the_command_refuses_a_constraint_before_it_relaxes_anything(here, capsys, monkeypatch):
    starts = [disturbed((2, 1, 1), k) for k in range(2)]
    starts[1].set_constraint(FixCartesian([0], (True, False, False)))
    ase.io.write("a.traj", starts)
    monkeypatch.setattr(_Group, "run", lambda self: pytest.fail("it has begun to relax"))
    assert grace_predict.main(["-m", str(ALLOY), "-d", "a.traj", "--relax", "-e"]) == 1
    assert "FixCartesian is not supported" in capsys.readouterr().err


@pytest.mark.parametrize("keys", [("energy_std", "forces_std", "stress_std"), ("gamma",)], ids=str)
def test_spreads_and_grades_come_from_batches(keys, monkeypatch):
    if "gamma" in keys:
        calc = TPCalculator(CASES / "2layer_latest")
        calc.load_uq_artifacts(artifact("2layer_latest"))
    else:
        calc = TPCalculator([MO_FS, ROOT / "examples" / "mo_fs"])
    structures = [disturbed((k, 1, 1), k, list(calc.element_map)[:1]) for k in (1, 3, 2)]
    monkeypatch.setattr(batches, "_compute_singly", None)
    found = predict_structures(structures, calc, extra=keys)
    for k, atoms in enumerate(structures):
        calc.get_forces(atoms)
        for key in ("energy", "forces", *keys):
            assert np.abs(calc.results[key]).max() > 1e-6
            assert_close(found[key][k], calc.results[key], 2e-4, key)
