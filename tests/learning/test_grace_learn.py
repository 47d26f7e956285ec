"""grace_learn from start to end, with EMT as the teacher and very short fits."""

import itertools
import json
import logging
import shutil
import signal
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from moody import Moody
from support import MO_FS, ROOT, contents, run_python

from tensorpotential import learn
from tensorpotential.calculator import TPCalculator
from tensorpotential.cli import grace_learn
from tensorpotential.errors import DataError, OptionError
from tensorpotential.learning import api, budget, comparison, exploration, loop, results, student
from tensorpotential.learning.cells import Material
from tensorpotential.learning.exploration import Conditions, run_student, trajectory
from tensorpotential.learning.job import Options
from tensorpotential.validation.physics import assessment
from tensorpotential.validation.physics.dynamics import Length

EMT_NAME = "ase.calculators.emt:EMT"
TINY = {"fit.maxiter": 10, "fit.export_final_model": False}
COPPER = dict(temperature=600, atoms=8, size="small", comparison=False, settings=TINY)


class Reached(Exception):
    pass


@pytest.fixture(autouse=True)
def short_runs(here, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(budget, "_STEPS", 100)
    monkeypatch.setattr(comparison, "_WARM_UP", 100)
    monkeypatch.setattr(comparison, "_MOST_STEPS", 100)
    monkeypatch.setattr(results, "_TEST_MD", None)  # only the quick tests of the physics
    bulk("Cu").write("Cu.cif")


@pytest.fixture
def no_fit(monkeypatch):
    def stop(lesson, options):
        raise Reached(lesson)

    monkeypatch.setattr(loop, "fit_student", stop)


def labelled(atoms, shift=0):
    copy = atoms.copy()
    energy, forces = EMT().get_potential_energy(copy) + shift * len(copy), EMT().get_forces(copy)
    copy.calc = SinglePointCalculator(copy, energy=energy, forces=forces)
    return copy


@pytest.mark.slow
def test_a_tiny_alloy_converges_and_holds_on_the_teachers_own_md(monkeypatch, capsys):
    monkeypatch.setattr(results, "_TEST_MD", Length(0.1, 1))
    # The teacher gets only the quick tests, so that they end long before its time does.
    monkeypatch.setattr(comparison, "tests_of", lambda atoms, _: assessment.tests_of(atoms, None))
    alloy = bulk("Cu", a=3.92, cubic=True) * 2
    alloy.symbols = np.random.default_rng(0).permutation(np.resize(["Cu", "Ag", "Au"], 32))
    alloy.write("<b>.cif")
    words = f"--teacher {EMT_NAME} --structures <b>.cif --temperature 1500 --size small".split()
    words += "--labels-per-round 32 --max-labels 400 --energy-target 6 --force-target 40".split()
    words += "--set fit.target_total_updates=800 --set fit.export_final_model=false".split()
    assert grace_learn.main(words) == 0
    said = capsys.readouterr()
    assert said.out.startswith("Converged") and "Iteration" not in said.err

    summary = json.loads(Path("seed/1/learning.json").read_text())
    first, *_, last = summary["rounds"]
    assert last["check"]["forces"] < first["check"]["forces"] / 1.5
    assert last["runs"]["share_outside"] < min(first["runs"]["share_outside"], 0.05)
    sample = json.loads((ROOT / "tests/formats/learning.v1/learning.json").read_text())
    assert sample.keys() <= summary.keys() and sample["rounds"][0].keys() <= last.keys()

    calc, rng = TPCalculator("seed/1"), np.random.default_rng(7)
    for kelvin in (300, 1500):
        run = trajectory(EMT(), Conditions(alloy, kelvin, 0), rng)
        frames = list(map(labelled, itertools.islice(run, 9, 21, 4)))
        assert np.abs([calc.get_forces(x) - x.get_forces() for x in frames]).mean() < 0.04
        for atoms in frames:
            assert abs(calc.get_potential_energy(atoms) - atoms.get_potential_energy()) < 0.012 * 32
            assert np.median(calc.results["gamma"]) < 1
    free = ase.Atoms("Au")
    assert calc.get_potential_energy(free) == pytest.approx(EMT().get_potential_energy(free))
    hot = Conditions(alloy, 1500, 0)
    assert not run_student(calc, hot, 100, rng).has_failed
    for limit, value in (("_LOST", 0.2), ("_COLLAPSED", 0.99)):  # which any hot run exceeds
        with monkeypatch.context() as patch:
            patch.setattr(exploration, limit, value)
            assert run_student(calc, hot, 100, rng).has_failed

    page = Path("seed/1/report.html").read_text()
    for text in ("times as fast", "Ag–Au", "same thermostat", "<th>Teacher</th>", "Bulk", "GPL"):
        assert text in page
    before = contents(Path("seed")), contents(Path("learning/1/labels"))
    assert grace_learn.main(words) == 0 and capsys.readouterr().out == said.out
    assert (contents(Path("seed")), contents(Path("learning/1/labels"))) == before


@pytest.mark.slow
def test_a_kill_loses_no_label_and_leaves_no_teacher_running(no_fit):
    words = "--teacher moody:Moody --teacher-args diary=diary kill_at=5 --structures Cu.cif".split()
    words += "--temperature 600 --atoms 8 --labels-per-round 8".split()
    shutil.copy(Path(__file__).with_name("moody.py"), ".")
    assert run_python(ROOT / "bin/grace_learn", *words).returncode == -signal.SIGKILL
    before = contents(Path("learning/1/labels"))
    assert len(before) == 4

    with pytest.raises(Reached) as reached:
        grace_learn.main(words)
    assert len(reached.value.args[0].frames) == 9
    assert len(Path("diary").read_text().splitlines()) == 10, "only the lost call is repeated"
    assert before.items() <= contents(Path("learning/1/labels")).items()
    status = Path(f"/proc/{Path('child').read_text()}/status")
    assert not status.exists() or "zombie" in status.read_text()


@pytest.mark.slow
def test_a_run_of_version_1_goes_on_until_its_labels_or_its_time_are_spent(monkeypatch):
    shutil.copytree(ROOT / "tests/formats/learning.v1", "learning/1")
    before = contents(Path("learning/1/labels"))
    Path("seed/1").mkdir(parents=True)
    Path("seed/1/model.yaml").write_text("of an earlier fit")
    result = learn(EMT, bulk("Cu"), max_labels=24, **COPPER)
    assert (result.ending, len(result.rounds)) == ("labels", 2) and "24 labels" in result.message
    after = contents(Path("learning/1/labels"))
    assert before.items() < after.items() and len(after) == 24
    assert result.rounds[1].training.structures + result.errors.structures == 24
    assert Path("seed/1/earlier/1/model.yaml").read_text() == "of an earlier fit"
    fit = Path("learning/1/round_02/fit/input.yaml").read_text()
    assert "round_01/fit/seed/1" in fit, "it goes on from the last weights"
    assert learn(EMT, bulk("Cu"), minutes=0.1, **COPPER).ending == "time"


@pytest.mark.slow
def test_dft_on_a_cluster(capsys):
    words = "--external vasp --structures Cu.cif --temperature 2000 --atoms 8 --size small".split()
    words += "--max-labels 21 --set fit.maxiter=10 --set fit.export_final_model=false".split()
    waits = []
    while (code := grace_learn.main(words)) == 4:
        jobs = Path("learning/1/to_label.txt").read_text().splitlines()
        assert grace_learn.main(words) == 4 and f"for {len(jobs)} labels" in capsys.readouterr().out
        waits.append(len(jobs))
        for job in map(Path, jobs):
            labelled(ase.io.read(job / "POSCAR")).write(job / "result.traj")
    assert code == 0 and waits == [9, 2 + 8, 2]
    assert "runs outside" in Path("seed/1/report.html").read_text()
    assert len(TPCalculator("seed/1").get_property("gamma", bulk("Cu"))) == 1


def test_data_of_the_same_teacher_are_a_start_and_others_are_refused(no_fit):
    cells = [bulk("Cu", a=a, cubic=True) for a in (3.5, 3.6, 3.7)]
    options = COPPER | dict(labels_per_round=8)
    with pytest.raises(Reached) as reached:
        learn(EMT(), data=[labelled(x) for x in cells], **options)
    kinds = [x.config_type for x in reached.value.args[0].frames]
    assert kinds[:4] == [None, None, None, "isolated_atom"] and len(kinds) == 8
    with pytest.raises(DataError, match=r"\+0.500 eV per atom from the teacher's"):
        learn(Moody("diary"), data=[labelled(x, 0.5) for x in cells], seed=2, **options)
    assert len(Path("diary").read_text().splitlines()) == 2


@pytest.mark.slow
def test_the_cohesive_energy_is_sound_if_the_teacher_fails_on_free_atoms():
    options = COPPER | dict(atoms=16, compositions=["Cu", "Ag"], max_labels=12)
    calc = TPCalculator(learn(Moody(moods={1: "raise"}), bulk("Cu"), **options).model)
    for symbol in ("Cu", "Ag"):
        free = ase.Atoms(symbol)
        expected = EMT().get_potential_energy(free)
        assert calc.get_potential_energy(free) == pytest.approx(expected, abs=0.5)


def test_the_teachers_arguments_have_the_types_that_input_yaml_would_give(monkeypatch):
    def stop(teacher, structures, data, options, *others):
        raise Reached(options.teacher_args)

    monkeypatch.setattr(api, "run_job", stop)
    words = f"--teacher {EMT_NAME} --structures Cu.cif --temperature 600 --teacher-args".split()
    with pytest.raises(Reached) as reached:
        grace_learn.main([*words, "ediff=1e-6", "xc=PBE", "kpts=[2,2,2]", "mix={beta: 1e-1}"])
    found = reached.value.args[0]
    assert found == dict(ediff=1e-6, xc="PBE", kpts=[2, 2, 2], mix={"beta": 0.1})
    assert type(found["mix"]) is dict


def test_labels_of_two_tasks_are_never_mixed(no_fit):
    options = COPPER | dict(labels_per_round=4)
    with pytest.raises(Reached):
        learn(EMT, bulk("Cu"), **options)
    before = contents(Path("learning/1/labels"))
    for key, structure, changes in [
        ("teacher", bulk("Cu"), dict(teacher_args={"asap_cutoff": True})),
        ("structures", bulk("Cu", a=3.7), {}),
        ("temperature", bulk("Cu"), dict(temperature=900)),
    ]:
        with pytest.raises(OptionError, match=f"differs in its {key}"):
            learn(EMT, structure, **options | changes)
    state = Path("learning/1/state.json")
    state.write_text(state.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(DataError, match="later release"):
        learn(EMT, bulk("Cu"), **options)
    assert contents(Path("learning/1/labels")) == before
    assert logging.getLogger("tensorpotential.training").propagate


def test_the_largest_size_within_the_time_per_atom_is_chosen(monkeypatch):
    def size(microseconds):
        options = Options(temperature=600, microseconds=microseconds)
        material = Material([bulk("Cu")], options)
        cells = material.first_structures(np.random.default_rng(0), 2)
        return student.choose_size(cells, material.supercells[0], options)

    with monkeypatch.context() as patch:
        times = itertools.cycle([40, 20, 10])
        patch.setattr(student, "microseconds_per_atom", lambda model, cell: next(times))
        assert [size(15), size(25)] == ["small", "medium"]
    with pytest.raises(OptionError, match="even the smallest model needs"):
        size(0.001)


@pytest.mark.parametrize(
    "words, said",
    [
        ("--temperature 900 300", "--temperature cannot be [900.0, 300.0]: the lower value"),
        ("--temperature nan", "--temperature cannot be nan"),
        ("--minutes 0", "--minutes cannot be 0"),
        ("--max-labels 3", "--max-labels cannot be 3"),
        ("--compositions cu", "such as Cu3Au"),
        ("--skip-missing", "only with --external"),
        ("--set data.filename=x", "sets data.filename by itself"),
        ("--structures missing.cif", "missing.cif"),
        ("--data Cu.cif", "neither an energy nor forces"),
        ("--teacher seed/1", "Give another seed"),
        pytest.param("--set fit.maxitr=3", "Did you mean 'maxiter'", marks=pytest.mark.slow),
        pytest.param("--teacher no.such:Thing", "cannot be made", marks=pytest.mark.slow),
        pytest.param("--teacher os:getcwd", "not a calculator", marks=pytest.mark.slow),
        pytest.param(f"--teacher {MO_FS}", "knows only Mo", marks=pytest.mark.slow),
    ],
)
def test_a_mistake_is_refused_before_any_label(words, said, capsys):
    usual = f"--teacher {EMT_NAME} --structures Cu.cif --temperature 600"
    assert grace_learn.main(f"{usual} {words}".split()) == 1
    assert said in capsys.readouterr().err and not Path("learning/1/labels").exists()
