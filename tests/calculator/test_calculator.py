"""TPCalculator: its results, keywords and errors, and its use in copies, threads and forks."""

import copy
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ase.build
import ase.io
import ase.neighborlist
import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.calculator import Calculator, PropertyNotImplementedError
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS, FIRE, BFGSLineSearch
from numpy.testing import assert_allclose
from support import (
    CASES,
    MO_FS,
    ROOT,
    assert_close,
    assert_same_results,
    calculator,
    model,
    random_crystal,
    results,
    run_python,
    structures,
)

from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import OptionError, StructureError
from tensorpotential.execution.executor import Detail
from tensorpotential.execution.loading import ModelHolder
from tensorpotential.execution.predictor import Predictor

CASE = "2layer_latest"


@pytest.fixture
def atoms():
    found = structures(CASE)["bulk"]
    found.calc = TPCalculator(model(CASE), threads=2)
    return found


@pytest.fixture
def evaluations(monkeypatch):
    details, predict = [], Predictor.predict

    def counting(self, structure, detail):
        details.append(detail)
        return predict(self, structure, detail)

    monkeypatch.setattr(Predictor, "predict", counting)
    return details


def scan_energies(atoms, count=5):
    for seed in range(count):
        atoms.rattle(0.01, seed=seed)
        atoms.get_potential_energy()


def test_every_property_comes_from_one_evaluation(atoms, evaluations):
    energy = atoms.get_potential_energy()
    assert energy == atoms.get_potential_energy(force_consistent=True)
    assert atoms.get_potential_energies().sum() == pytest.approx(energy)
    assert atoms.get_forces().shape == (12, 3)
    assert_close(atoms.get_stresses().sum(axis=0), atoms.get_stress(), 1e-13)
    assert evaluations == [Detail.GRADIENT]


def test_an_energy_scan_skips_the_backward_pass_until_forces_are_wanted(atoms, evaluations):
    scan_energies(atoms)
    assert evaluations == [Detail.GRADIENT] * 2 + [Detail.ENERGY] * 3
    atoms.get_forces()
    evaluations.clear()
    for seed in range(3):
        atoms.rattle(0.01, seed=seed)
        atoms.get_potential_energy(), atoms.calc.results["forces"]
    assert evaluations == [Detail.GRADIENT] * 3


@pytest.mark.parametrize(
    "read",
    [
        lambda r: r["forces"],
        lambda r: r.get("forces"),
        lambda r: dict(r)["forces"],
        lambda r: {**r}["forces"],
        lambda r: dict(r.items())["forces"],
        lambda r: r.copy()["forces"],
        lambda r: ({} | r)["forces"],
        lambda r: copy.deepcopy(r)["forces"],
        lambda r: r.pop("forces"),
    ],
)
def test_results_have_forces_after_an_energy_only_call(atoms, read):
    scan_energies(atoms)
    kept, expected = atoms.calc.results, calculator(CASE, threads=2).get_forces(atoms)
    assert "forces" in kept and "magmom" not in kept and len(kept) == 6
    scan_energies(atoms, 1)  # the kept results still belong to the earlier structure
    assert np.array_equal(read(kept), expected)


@pytest.mark.parametrize("name", ["frames.extxyz", "frames.traj"])
def test_written_frames_have_forces_after_an_energy_only_call(atoms, tmp_path, name):
    scan_energies(atoms)
    ase.io.write(tmp_path / name, atoms)
    assert_close(ase.io.read(tmp_path / name).get_forces(), atoms.get_forces(), 1e-7)


@pytest.mark.parametrize("driver", [BFGS, FIRE, BFGSLineSearch, VelocityVerlet])
def test_dynamics_and_relaxation_compute_each_structure_once(driver, evaluations):
    atoms = ase.io.read(MO_FS / "expected.extxyz")
    atoms.calc = TPCalculator(MO_FS)
    if driver is VelocityVerlet:
        driver(atoms, units.fs, logfile=os.devnull).run(6)
        assert len(evaluations) == 7
    else:
        driver(atoms, logfile=os.devnull).run(fmax=1e-6, steps=6)
    assert set(evaluations) == {Detail.GRADIENT}


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_the_callers_atoms_are_left_alone(backend):
    for atoms in structures(CASE).values():
        before = copy.deepcopy(atoms.todict())
        calculator(CASE, backend=backend).get_forces(atoms)
        np.testing.assert_equal(atoms.todict(), before)


def test_stress_needs_a_cell():
    cluster = structures(CASE)["cluster"]
    cluster.calc = calculator(CASE)
    for ask in (cluster.get_stress, cluster.get_stresses):
        with pytest.raises(PropertyNotImplementedError, match="without a cell"):
            ask()
    assert "stress" not in results(cluster.calc, cluster)
    cluster.center(vacuum=1)
    assert cluster.get_stress().any()


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("case", [CASE, "omat_2layer"])
def test_no_atoms(case, backend):
    found = results(TPCalculator(model(case), backend=backend), Atoms())
    assert found["energy"] == 0 and found["forces"].shape == (0, 3)


def test_attributes(atoms):
    calc = atoms.calc
    forces = atoms.get_forces()
    assert (calc.name, calc.cutoff, calc.cutoff_dict) == ("tpcalculator", 6.0, None)
    assert calc.element_map == {"Al": 0, "Li": 1, "O": 2} and len(calc.models) == 1
    assert calc.energy == calc.results["energy"] and np.array_equal(calc.forces, forces)
    assert calc.eval_time > 0 and calc.stress.shape == (6,)
    assert calc.current_min_dist == pytest.approx(
        ase.neighborlist.neighbor_list("d", atoms, 4).min()
    )
    assert np.array_equal(calc.outputs[0]["total_f"].numpy(), forces)
    assert calculator("pair_cutoffs_zbl").cutoff_dict["Fe", "H"] == 4.6


def test_keywords_of_upstream_change_nothing(atoms):
    tuning = dict(pad_neighbors_fraction=None, pad_atoms_number=10, mode="uniform", device="cpu")
    more = dict(max_number_reduction_recompilation=None, adaptive_padding=False, debug_padding=True)
    rest = dict(adaptive_padding_config=None, debug_padding_verbose=1, float_dtype="float32")
    last = dict(enable_uq_if_available=True, truncate_extras_by_natoms=True, cutoff=None)
    calc = TPCalculator(str(CASES / CASE), threads=2, **tuning, **more, **rest, **last)
    assert_same_results(results(calc, atoms), results(atoms.calc, atoms), 0)


@pytest.mark.parametrize(
    "keyword, message",
    [
        ({"device": "tpu"}, "runs on the CPU"),
        ({"cutoff": 4.0}, "the model's own is 6"),
    ],
)
def test_ignored_keywords_are_reported(keyword, message):
    with pytest.warns(UserWarning, match=message):
        calc = TPCalculator(model(CASE), **keyword)
    assert calc.todict() == keyword


@pytest.mark.parametrize(
    "keyword, message",
    [
        ({"dispresion": True}, "Did you mean 'dispersion'"),
        ({"dtype": "float64"}, "Did you mean 'precision'"),
        ({"default_dtype": "float64"}, "Did you mean 'precision'"),
        ({"charge": 1}, "no keyword 'charge'"),
        ({"min_dist": "2"}, "Give a number"),
        ({"min_dist": float("nan")}, "Give a number"),
        ({"exact": "false"}, "True or False"),
        ({"backend": "nativ"}, "Did you mean 'native'"),
        ({"extra_properties": ["total_f"], "dispersion": True}, "would lack the dispersion"),
    ],
)
def test_a_wrong_keyword_is_refused_and_changes_nothing(keyword, message, atoms):
    with pytest.raises(OptionError, match=message):
        TPCalculator(model(CASE), **keyword)
    before = results(atoms.calc, atoms), atoms.calc.todict()
    with pytest.raises(OptionError, match=message):
        atoms.calc.set(precision="float32", **keyword)
    atoms.calc.reset()
    assert_same_results(results(atoms.calc, atoms), before[0], 0)
    assert atoms.calc.todict() == before[1]


@pytest.mark.parametrize(
    "keyword",
    [{"dispersion": "PBE"}, {"precision": "float32"}, {"exact": True}, {"backend": "numpy"}],
    ids=str,
)
def test_set_gives_the_results_of_a_new_calculator(keyword, atoms):
    calc = TPCalculator(model(CASE))
    before = results(calc, atoms)
    assert calc.set(**keyword) == keyword == calc.todict()
    after = results(calc, atoms)
    assert not np.array_equal(after["forces"], before["forces"])
    assert_same_results(after, results(TPCalculator(model(CASE), **keyword), atoms), 0)
    assert calc.set(**keyword, pad_atoms_number=3) == {}
    assert_same_results(results(pickle.loads(pickle.dumps(calc)), atoms), after, 0)


def test_a_new_setting_also_holds_for_the_structure_that_was_computed_last(atoms):
    atoms.get_forces()
    atoms.calc.extra_properties = "atomic_energy"
    assert atoms.get_potential_energy() == pytest.approx(atoms.calc.results["atomic_energy"].sum())
    atoms.calc.min_dist = 3.5
    with pytest.raises(RuntimeError, match="below min_dist"):
        atoms.get_forces()
    with pytest.raises(OptionError, match="Make a new TPCalculator"):
        atoms.calc.set(model=model("linear"))


def test_set_switches_the_grades_and_gives_them_its_precision():
    folder = ROOT / "tests/formats/fs_model.v1"
    calc = TPCalculator(folder)
    atoms = ase.build.bulk(next(iter(calc.element_map)), "fcc", a=3.9, cubic=True)
    atoms.rattle(0.1)
    calc.set(precision="float32")
    single = calc.get_property("gamma", atoms)
    calc.set(precision="float64")
    assert not np.array_equal(calc.get_property("gamma", atoms), single)
    calc.set(enable_uq_if_available=False)
    calc.get_forces(atoms)
    assert "gamma" not in calc.results


def test_get_properties_passes_over_the_results_that_ase_does_not_know(atoms):
    energy = atoms.get_potential_energy()
    atoms.calc = TPCalculator([model(CASE)] * 2, extra_properties=["total_f"])
    assert atoms.get_properties(["energy", "forces"])["energy"] == pytest.approx(energy)


def test_deferred_forces_are_those_of_the_weights_that_gave_the_energy(atoms):
    class Holder(ModelHolder):
        def snapshot(self):
            return self.model

    holder = Holder()
    holder.model = model(CASE)
    calc = TPCalculator(holder)
    for _ in range(3):  # from now on, forces are computed only when they are read
        atoms.rattle(0.01)
        calc.get_potential_energy(atoms)
    earlier = calc.results
    holder.model = holder.model.with_weights({"Z/w": 0.9 * holder.model.weights["Z/w"]})
    calc.get_potential_energy(atoms)
    assert_allclose(earlier["forces"], TPCalculator(model(CASE)).get_forces(atoms), atol=1e-12)


@pytest.mark.parametrize(
    "keyword, message",
    [
        ({"backend": "nativ"}, "Did you mean 'native'"),
        ({"precision": "float16"}, "'float32' or 'float64'"),
        ({"threads": 0}, "threads cannot be 0"),
        ({"extra_properties": ["atomic_energi"]}, "Did you mean 'atomic_energy'"),
        ({"checkpoint": "x"}, "has its own weights"),
    ],
)
def test_bad_options(keyword, message):
    with pytest.raises(OptionError, match=message):
        TPCalculator(model(CASE), **keyword)


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_extra_properties(atoms, backend):
    extras = ["atomic_energy", "z_pair_f", "ind_i", "ind_j"]
    found = results(TPCalculator(model(CASE), backend=backend, extra_properties=extras), atoms)
    assert np.array_equal(found["atomic_energy"], found["energies"][:, None])
    forces = np.zeros((len(atoms), 3))
    np.add.at(forces, found["ind_j"], found["z_pair_f"])
    np.add.at(forces, found["ind_i"], -found["z_pair_f"])
    assert_close(forces, atoms.get_forces(), 1e-6)


@pytest.mark.slow
def test_an_ensemble_maps_elements_for_each_member(atoms):
    atoms.symbols[atoms.symbols == "Li"] = "O"
    cases = [CASE, "reduced", "1layer_latest"]
    members = [results(calculator(case), atoms) for case in cases]
    found = results(TPCalculator([model(case) for case in cases]), atoms)
    for key in ("energy", "forces", "stress"):
        assert_close(found[key], np.mean([m[key] for m in members], axis=0), 1e-12)
        assert_close(found[f"{key}_std"], np.std([m[key] for m in members], axis=0), 1e-12)


@pytest.mark.slow
def test_a_model_of_many_elements_meets_them_one_by_one():
    running, rng = TPCalculator(model("omat_2layer")), np.random.default_rng(0)
    for elements in (["Zr", "O"], ["O"], ["Y", "N"], ["Ac", "Zr"], ["H"], ["Fe", "N"]):
        atoms = random_crystal(rng, elements)
        plain = results(TPCalculator(model("omat_2layer"), backend="numpy"), atoms)
        assert_same_results(results(running, atoms), plain, 1e-6)


@pytest.mark.parametrize("distance, limit", [(1.0, 1.5), (6.5, 7.0)])
def test_min_dist(distance, limit):
    dimer = Atoms(
        "AlLi", [[0, 0, 0], [0, 0, distance]], calculator=TPCalculator(model(CASE), min_dist=limit)
    )
    for _ in range(2):  # a refused structure leaves no result behind
        with pytest.raises(RuntimeError, match=f"{distance:g} Å apart"):
            dimer.get_potential_energy()
    dimer.set_distance(0, 1, limit + 0.01)
    assert np.isfinite(dimer.get_potential_energy())


BAD_STRUCTURES = {
    "atom 1 is Pt, but the model knows only Al, Li, O": Atoms("AlPt", np.eye(3)[:2]),
    "atom 1 has a position that is NaN": Atoms("Al2", [[0, 0, 0], [1, np.nan, 0]]),
    "atom 0 has a position that is NaN or beyond": Atoms("Al2", [[1e30, 0, 0], [1, 0, 0]]),
    "atoms 0 and 2 coincide": Atoms("Al3", [[0, 0, 0], [2, 0, 0], [0, 0, 0]]),
    "atoms 0 and 1 coincide": Atoms("Al2", [[0, 0, 0], [4, 0, 0]], cell=[4, 4, 4], pbc=True),
    "axis 2 is periodic, but has no": Atoms("Al", cell=[4, 4, 0], pbc=True),
    "axis 0 is periodic, but has no": Atoms("Al", pbc=True),
    "linearly dependent": Atoms("Al", cell=[[4, 0, 0], [0, 4, 0], [4, 4, 0]], pbc=True),
    "the cell holds NaN": Atoms("Al", cell=[4, 4, np.nan]),
    "so small that its atoms have more than 50000": Atoms("Al", cell=[1e-9] * 3, pbc=True),
    "atom 0 has more than 50000 neighbours": Atoms("Al", cell=[0.25] * 3, pbc=True),
    "more than 50000 neighbours": Atoms("Al60000", np.random.default_rng(0).random((60000, 3))),
}


@pytest.mark.parametrize("backend", ["native", pytest.param("numpy", marks=pytest.mark.slow)])
@pytest.mark.parametrize("message", BAD_STRUCTURES)
def test_bad_structures(backend, message):
    calc, atoms = calculator(CASE, backend=backend), structures(CASE)["bulk"]
    before = results(calc, atoms)
    for _ in range(2):
        with pytest.raises(StructureError, match=message):
            calc.get_potential_energy(BAD_STRUCTURES[message])
    assert_same_results(results(calc, atoms), before, 0)


TOO_DENSE = """
import resource, sys
import numpy as np, pytest
from ase import Atoms
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import StructureError

calc = TPCalculator(sys.argv[1], backend=sys.argv[2], threads=1)
calc.get_potential_energy(Atoms("Al", cell=[4, 4, 4], pbc=True))
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**29, mapped + 2**29))
numbers, fractions = np.full(100_000, 13), np.random.default_rng(0).random((100_000, 3))
for cell in [100, 100, 0.01], [1000, 0.1, 0.1], [8, 8, 8]:
    for pbc in True, [False, True, True]:
        with pytest.raises(StructureError, match="more than 50000 neighbours"):
            calc.get_potential_energy(Atoms(numbers, fractions * cell, cell=cell, pbc=pbc))
"""


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.slow
def test_too_many_neighbours_are_refused_before_they_fill_the_memory(backend):
    done = run_python("-c", TOO_DENSE, CASES / CASE, backend)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_an_overflow_is_an_error(backend):
    weights = {k: w * 1e15 if k == "R/crad" else w for k, w in model("linear").weights.items()}
    huge = type(model("linear"))(model("linear").instructions, weights, dtype="float32")
    with pytest.raises(StructureError, match="overflows"):
        TPCalculator(huge, backend=backend).get_forces(structures("linear")["bulk"])


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_work_on_their_own(atoms, clone):
    scan_energies(atoms)
    twin, moved = clone(atoms.calc), atoms.copy()
    assert np.array_equal(twin.get_forces(atoms), atoms.get_forces())
    moved.rattle(0.1)
    forces = twin.get_forces(moved)
    assert not np.array_equal(forces, atoms.calc.results["forces"])
    assert np.array_equal(forces, atoms.calc.get_forces(moved))


def test_set_on_a_shallow_copy_leaves_the_original_as_it_was(atoms):
    before = results(atoms.calc, atoms)
    copy.copy(atoms.calc).set(precision="float32", min_dist=3.5)
    assert_same_results(results(atoms.calc, atoms), before, 0)


@pytest.mark.slow
def test_one_calculator_in_several_threads(atoms):
    variants = [atoms * (1, 1, 1 + k % 3) for k in range(6)]
    for seed, variant in enumerate(variants):
        variant.rattle(0.05, seed=seed)
    expected = [atoms.calc.get_forces(variant) for variant in variants]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(atoms.calc.get_forces, variants * 8))
    assert all(map(np.array_equal, found, expected * 8))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_fork_while_another_thread_computes(atoms):
    expected, stop = atoms.get_forces(), threading.Event()

    def keep_busy():
        while not stop.is_set():
            atoms.calc.calculate(atoms * 2)

    def child():
        atoms.calc.calculate(atoms)
        os._exit(0 if np.array_equal(atoms.calc.results["forces"], expected) else 1)

    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        for _ in range(4):
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            process.join(60)
            process.kill()
            assert process.exitcode == 0
    finally:
        stop.set()
        busy.join()


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.slow
def test_the_example_runs_without_importing_tensorflow():
    done = python("-X", "importtime", ROOT / "examples/md.py", "--cells", 2, "--steps", 20)
    assert done.returncode == 0
    assert "Energy drift" in done.stdout and "µs per atom" in done.stdout
    assert "tensorpotential.calculator" in done.stderr and "| tensorflow" not in done.stderr


@pytest.mark.slow
def test_the_example_reports_a_mistake_without_a_traceback():
    done = python(ROOT / "examples/md.py", "--model", CASES / CASE)
    assert done.returncode == 1 and done.stderr.startswith("error: atom 0 is Mo")


def test_the_executors_import_without_ase():
    blocked = "import sys; sys.modules['ase'] = None; import tensorpotential.execution.predictor"
    assert python("-c", blocked).returncode == 0


@pytest.mark.slow
def test_a_missing_or_stale_runtime_says_how_to_build_it():
    run = f"from tensorpotential.calculator import TPCalculator; TPCalculator({str(MO_FS)!r})"
    assert "pip install ." in python("-c", run, GRACE_LIBRARY="no/such/library").stderr
    newer = "from tensorpotential.execution.native import library; library.ABI_VERSION += 1; "
    assert "has ABI version" in python("-c", newer + run).stderr


@pytest.mark.parametrize(
    "change",
    [
        lambda atoms: None,
        lambda atoms: atoms.translate([0, 1e-17, 0]),
        lambda atoms: atoms.translate([0, 1e-13, 0]),
        lambda atoms: atoms.translate([np.nan, 0, 0]),
        lambda atoms: atoms.set_cell(atoms.cell * (1 + 1e-14)),
        lambda atoms: atoms.set_pbc([True, False, True]),
        lambda atoms: atoms.set_atomic_numbers(atoms.numbers - 1),
        lambda atoms: atoms.set_initial_magnetic_moments(np.ones(len(atoms))),
        lambda atoms: atoms.set_momenta(atoms.positions),
        lambda atoms: atoms.pop(),
    ],
)
def test_it_notices_the_changes_that_ase_does(change):
    calc = TPCalculator(model(CASE))
    atoms = random_crystal(np.random.default_rng(0), calc.element_map)
    assert calc.check_state(atoms) == Calculator.check_state(calc, atoms) != []
    calc.get_forces(atoms)
    change(atoms)
    assert sorted(calc.check_state(atoms)) == sorted(Calculator.check_state(calc, atoms))
