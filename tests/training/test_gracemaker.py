"""gracemaker from its input file to its results."""

import os
import shutil
import subprocess
import sys
import time
import types

import ase.io
import numpy as np
import pandas
import pytest
import yaml
from support import CASES, MO_FS, ROOT, borrowed, contents, model
from support.fits import SEED, gracemaker, labelled_cells, metrics, quick, set_up_fit, weights  # noqa: F401

from tensorpotential import load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.cli import grace_preprocess
from tensorpotential.training.output.folder import BEST
from tensorpotential.training.sets.batching import Batching
from tensorpotential.training.sets.weighting import height_above_hull
from tensorpotential.utils import load_metrics

FINAL = SEED / "final_metrics.yaml"
pytestmark = pytest.mark.usefixtures("here")


def errors(calc, table):
    """The mean absolute errors of energy per atom, forces and stress."""
    found = [], [], []
    for row in table.itertuples():
        calc.calculate(row.ase_atoms)
        found[0].append([(calc.results["energy"] - row.energy_corrected) / len(row.ase_atoms)])
        found[1].append((calc.results["forces"] - row.forces).ravel())
        found[2].append(calc.results["stress"] - row.stress)
    return [np.abs(np.concatenate(x)).mean() for x in found]


@pytest.mark.framework
@pytest.mark.parametrize("trainer", ["auto", "tensorflow"])
def test_a_fit_and_its_export_as_users_run_them_have_upstreams_layout_and_honest_errors(
    trainer, here
):
    """In a process of its own, with nothing stubbed, and with XLA's default optimisation."""
    shutil.copytree(ROOT / "tests" / "fits" / "toy", here, dirs_exist_ok=True)
    environment = {k: x for k, x in os.environ.items() if not k.startswith(("XLA_", "TF_"))}
    command = [sys.executable, ROOT / "bin" / "gracemaker", "-sf", f"--set=fit.trainer={trainer}"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(" I - " in line or " W - " in line for line in done.stderr.splitlines())
    assert ("XLA will compile" in done.stderr) == (trainer == "tensorflow")
    assert done.stderr.index("Wrote the report") < done.stderr.index("Tracing the model")

    names = """checkpoints/checkpoint.best_test_loss.index checkpoints/checkpoint.index
        final_model/saved_model.pb FS_model.yaml model.yaml plots/forces.png report.html"""
    assert all((SEED / name).stat().st_size for name in names.split())
    log = (SEED / "log.txt").read_text()
    for fact in (
        "scale: 0.505127063882",
        "(computed): 23.6111",
        "parameters: 100",
        "Iteration #2/2 TRAIN(TEST)",
    ):
        assert fact in log
    test = load_metrics(SEED / "test_metrics.yaml")
    assert list(test["lr_epoch_end"][1:]) == pytest.approx([0.00282938, 0.0001], rel=1e-5)
    assert yaml.safe_load((SEED / "train_metrics.yaml").read_text()) == metrics("train")

    final = yaml.safe_load(FINAL.read_text())
    assert final["epoch"] == test["total_loss/test"][1:].idxmin()
    for name, file in [("train", "training_set"), ("test", "test_set")]:
        table = pandas.read_pickle(SEED / f"{file}.pkl.gz")
        logged = [final[name][f"mae/{key}"] for key in ("depa", "f_comp", "stress")]
        for source in ("final_model", "FS_model.yaml", "."):
            assert errors(TPCalculator(SEED / source), table) == pytest.approx(logged, rel=1e-5)
    assert sorted(name[-1] for name in table["name"]) == ["2", "3", "4"]

    (here / "toy.pkl.gz").unlink()
    gracemaker("-r", "-s", "-sf")
    assert (SEED / "saved_model.yaml").read_bytes() == (SEED / "FS_model.yaml").read_bytes()
    assert errors(TPCalculator(SEED / "saved_model"), table) == pytest.approx(logged, rel=1e-5)


@pytest.mark.usefixtures("quick")
class TestQuickly:
    @pytest.mark.parametrize("optimizer", ["Adam", "L-BFGS-B", "BFGS"])
    def test_each_optimizer_learns_without_a_test_set(self, optimizer, here):
        fit = dict(optimizer=optimizer, maxiter=25, eval_init_stats=True)
        fit |= {} if optimizer == "Adam" else dict(opt_params=None, scheduler=None)
        set_up_fit(here, fit=fit, data={"test_size": None})
        gracemaker("--seed", 0)
        rows = metrics("train", SEED.with_name("0"))
        assert [row["epoch"] for row in rows] == list(range(26))
        assert rows[-1]["rmse/f_comp"] < 0.5 * rows[0]["rmse/f_comp"]

    def test_the_oldest_keys_and_no_scheduler_fit_at_a_constant_rate(self, here):
        fit = dict(loss=None, opt_params=None, scheduler=None, forces_loss_weight=7, maxiter=2)
        set_up_fit(here, fit=fit | {"test_batch_size": 4})
        gracemaker()
        row = metrics("test")[-1]
        assert row["lr_epoch_begin"] == row["lr_epoch_end"] == 0.01
        assert row["total_loss/test"] == pytest.approx(
            row["rmse/depa"] ** 2 + 7 * row["rmse/f_comp"] ** 2
        )
        assert "mae/stress" not in row

    def test_missing_labels_and_the_stress_of_clusters_do_not_count(self, here):
        cells = labelled_cells(8)
        del cells[0].calc.results["stress"], cells[1].calc.results["forces"]
        del cells[2].calc.results["energy"]
        cells[3].pbc = cells[3].calc.atoms.pbc = [True, True, False]
        fit = dict(opt_params={"learning_rate": 0}, scheduler=None, maxiter=1, batch_size=8)
        set_up_fit(
            here, cells, fit=fit, data={"test_size": None}, potential={"param_dtype": "float64"}
        )
        gracemaker()
        calc, squares = TPCalculator(SEED, exact=True), {"energy": [], "forces": [], "stress": []}
        for atoms in ase.io.read("data.extxyz", ":"):
            calc.calculate(atoms)
            for key in atoms.calc.results.keys() - ({"stress"} if not atoms.pbc.all() else set()):
                error = np.ravel(calc.results[key] - atoms.calc.results[key])
                squares[key] += list((error / (len(atoms) if key == "energy" else 1)) ** 2)
        assert [len(x) for x in squares.values()] == [7, 3 * 40, 6 * 6]
        expected = (
            5 * np.mean(squares["energy"]) + np.mean(squares["forces"]) + np.mean(squares["stress"])
        )
        assert metrics("train")[0]["total_loss/train"] == pytest.approx(expected, rel=1e-9)

    @pytest.mark.parametrize(
        ("reference", "subtracted"),
        [({"Al": 2, "shift": 0.5}, {"Al": 2.5, "Cu": 0.5}), ("auto", None)],
    )
    def test_reference_energies_are_subtracted_and_shifts_are_stored(
        self, reference, subtracted, here
    ):
        cells = labelled_cells()
        for atoms in cells:
            atoms.calc.results["energy"] -= 5000.0 * (atoms.numbers == 29).sum()
        set_up_fit(here, cells, data={"reference_energy": reference}, fit={"maxiter": 1})
        gracemaker()
        table = pandas.read_pickle(SEED / "training_set.pkl.gz")
        counts = np.array(
            [[atoms.symbols.count(x) for x in ("Al", "Cu")] for atoms in table["ase_atoms"]]
        )
        values = (
            list(subtracted.values())
            if subtracted
            else np.linalg.lstsq(counts, table["energy"], rcond=None)[0]
        )
        np.testing.assert_allclose(
            table["energy_corrected"], table["energy"] - counts @ values, atol=1e-8
        )
        assert errors(TPCalculator(SEED), table)[0] < 0.2

    def test_fine_tuning_reduces_aligns_and_freezes(self, here, monkeypatch):
        old = model("omat_2layer_large")
        cells = labelled_cells(6)
        for atoms in cells:
            atoms.symbols = np.where(atoms.numbers == 13, *old.elements[:2]).tolist()
            atoms.calc.atoms.numbers[:] = atoms.numbers
            energy = TPCalculator(old).get_potential_energy(atoms)
            atoms.calc.results["energy"] = (
                energy + 3.0 * atoms.symbols.count(old.elements[0]) - len(atoms)
            )
        shutil.copytree(CASES / "omat_2layer_large", here / "cache" / "checkpoints" / "GRACE-2L")
        monkeypatch.setenv("GRACE_CACHE", str(here / "cache"))
        potential = dict(finetune_foundation_model="GRACE-2L", reduce_elements=True, shift="auto")
        fit = dict(trainable_variable_names=["I1/reducing_"], maxiter=1, eval_init_stats=True)
        set_up_fit(
            here, cells, cutoff="n/a", potential=potential, fit=fit, data={"test_size": None}
        )
        gracemaker()
        assert metrics("train")[0]["mae/depa"] < 1e-5
        new = load_model(SEED)
        before = old.reduce_elements(new.elements).weights
        changed = {name for name, x in new.weights.items() if not np.array_equal(x, before[name])}
        assert len(new.elements) == 2 < len(old.elements)
        assert "shortest_distances" in (SEED / "model.yaml").read_text()
        assert changed == {name for name in before if name.startswith("I1/reducing_")}

    def test_a_fit_of_the_reference_goes_on_with_its_optimizer(self, here, capsys):
        from tensorpotential.model.formats.fit_checkpoint import read_fit_state
        from tensorpotential.model.formats.tensor_bundle import TensorBundle

        state = read_fit_state(load_model(MO_FS), MO_FS / "checkpoint")
        stored = TensorBundle(MO_FS / "checkpoint").read(
            "optimizer/_variables/19/.ATTRIBUTES/VARIABLE_VALUE"
        )
        assert np.array_equal(state.slots["second_moment"]["R/crad"], stored)
        cells = labelled_cells(4)
        for atoms in cells:
            atoms.numbers[:] = atoms.calc.atoms.numbers[:] = 42
        set_up_fit(here, cells, fit={"maxiter": 101})
        (SEED / "checkpoints").mkdir(parents=True)
        for path in [MO_FS / "model.yaml", *MO_FS.glob("checkpoint.*")]:
            shutil.copy(path, SEED if path.suffix == ".yaml" else SEED / "checkpoints")
        gracemaker("-rl")
        assert [(row["epoch"], row["step"]) for row in metrics("train")] == [(101, 9701)]
        assert (SEED / "model.yaml").read_bytes() == (MO_FS / "model.yaml").read_bytes()
        assert (
            read_fit_state(
                load_model(SEED), SEED / "checkpoints" / "checkpoint"
            ).progress.iterations
            == 9701
        )

    def test_a_custom_model_comes_from_the_working_folder(self, here):
        (here / "my_own_model.py").write_text(
            "from tensorpotential.potentials import get_preset\n"
            "def build(width, **common):\n"
            "    return get_preset('LINEAR')(lmax=0, max_order=1, n_rad_max=width, **common)\n"
        )
        set_up_fit(
            here, potential=dict(preset=None, custom="my_own_model.build", kwargs={"width": 5})
        )
        gracemaker()
        assert load_model(SEED).instructions["R"].n_rad_max == 5

    def test_shards_and_streaming_give_the_same_fit(self, here):
        set_up_fit(here)
        gracemaker()
        assert grace_preprocess.main(["data.extxyz", "-o", "shards", "-b", "4"]) == 0
        gracemaker("--seed", 1, "--set", "data.filename=shards")
        np.testing.assert_array_equal(weights(), weights(SEED / "earlier" / "1"))
        shards = "data={distributed: true, path: shards/stage3, test_size: 1}"
        gracemaker("--set", shards, "--set", "fit.batch_size=1")
        np.testing.assert_array_equal(weights(), weights(SEED / "earlier" / "1"))
        streaming = "data.streaming={target_metric: 4, metric_strategy: structures}"
        gracemaker(
            "--set", "data.pipeline=streaming", "--set", streaming, "--set", "fit.batch_size=1"
        )
        np.testing.assert_array_equal(weights(), weights(SEED / "earlier" / "1"))

    def test_a_diverging_fit_stops_and_keeps_its_best_checkpoint(self, here, capsys):
        set_up_fit(here)
        gracemaker()
        before = contents(SEED / "checkpoints")
        changes = ["fit.opt_params.learning_rate=1e30", "fit.scheduler=null", "fit.maxiter=9"]
        gracemaker("-rl", *(f"--set={x}" for x in changes), code=1)
        assert "the loss turned NaN or infinite in epoch 5" in capsys.readouterr().err
        assert "E - the loss turned NaN" in (SEED / "log.txt").read_text()
        assert contents(SEED / "checkpoints") == before

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ("potential.elements=[Cu]", "has Al, which potential.elements lacks"),
            ("data.filename=absent.xyz", "absent.xyz"),
            ("potential={custom: os.getcwd}", "os.getcwd cannot be called"),
            ("data.test_size=16", "leaves none of the 16 structures"),
            (
                "fit.trainable_variable_names=[rho]",
                "matches none of the model's variables, which are R/crad",
            ),
            ("potential.finetune_foundation_model=GRACE-1L-AOM", "model 'GRACE-1L-OAM'?"),
            ("fit.weighting={DFup: 1e-9}", "leaves nothing of the train set"),
            ("potential={preset: GRACE_1LAYER_latest}", "FS"),
        ],
    )
    def test_what_cannot_be_fitted_is_refused(self, change, message, here, capsys):
        set_up_fit(here)
        gracemaker("-sf", "--set", change, code=1)
        assert message in capsys.readouterr().err.partition("error: ")[2]
        assert not (SEED / "checkpoints").exists()

    def test_coinciding_atoms_are_found_before_the_fit(self, here, capsys):
        cells = labelled_cells()
        cells[5].positions[1] = cells[5].calc.atoms.positions[1] = cells[5].positions[0]
        set_up_fit(here, cells)
        gracemaker(code=1)
        assert "data.extxyz, structure 5: atoms 0 and 1 coincide" in capsys.readouterr().err


@pytest.mark.parametrize("target", [1, 7, 40, 1000])
def test_batches_are_new_in_each_epoch_and_hold_every_structure_once(target):
    sizes = np.random.default_rng(0).integers(1, 30, 50)
    batching = Batching(sizes, target, seed=1, shuffle=True, devices=1)
    first, second = batching.batches(0), batching.batches(1)
    assert len(first) == len(second) == batching.updates
    assert sorted(np.concatenate(first)) == list(range(50)) != list(np.concatenate(first))
    assert not np.array_equal(np.concatenate(first), np.concatenate(second))
    assert all(len(batch) and sizes[batch].sum() < target + 30 for batch in first)


@pytest.mark.parametrize("elements", [1, 2, 4])
def test_the_hull_is_the_cheapest_mixture(elements):
    from scipy.optimize import linprog

    rng = np.random.default_rng(elements)
    counts = rng.integers(1, 4, (40, elements)) * (rng.random((40, elements)) < 0.7)
    counts = np.column_stack([counts, counts[:, 0]])[counts.any(axis=1)]  # spans less than it might
    x, energies = counts / counts.sum(axis=1)[:, None], rng.normal(-700, 0.3, len(counts))
    lowest = [linprog(energies, A_eq=x.T, b_eq=own).fun for own in x]
    np.testing.assert_allclose(height_above_hull(x, energies), energies - lowest, atol=1e-7)


@pytest.mark.usefixtures("quick")
def test_data_alone_give_a_model_of_total_energies_that_the_test_set_does_not_choose(here, capsys):
    for name, count, seed in [("train", 20, 0), ("test", 4, 1), ("other", 4, 2)]:
        cells = labelled_cells(count, seed)
        for atoms in cells:
            atoms.calc.results["energy"] -= 17_000.0 * (atoms.numbers == 29).sum()
        ase.io.write(f"{name}.extxyz", cells)
    small = [
        "--set=fit.maxiter=8",
        "--set=fit.prefer_last_within=0",
        "--set=potential.kwargs.lmax=1",
        "--set=potential.kwargs.max_order=2",
    ]
    gracemaker("--data", "train.extxyz", "--test-data", "other.extxyz", *small)
    gracemaker("--data", "train.extxyz", "--test-data", "test.extxyz", *small)
    assert np.array_equal(weights(suffix=BEST), weights(SEED / "earlier" / "1", BEST))
    assert "other.extxyz" in (here / "input.yaml.1.bak").read_text()

    final, calc = yaml.safe_load(FINAL.read_text()), TPCalculator(SEED)
    assert final["epoch"] == min(metrics("validation"), key=lambda x: x["total_loss/test"])["epoch"]
    assert len(metrics("validation")) == len(metrics("test")) == 8
    found = [
        abs(calc.get_potential_energy(x) - x.get_potential_energy()) / len(x)
        for x in ase.io.read("test.extxyz", ":")
    ]
    assert final["test"]["mae/depa"] == pytest.approx(np.mean(found), rel=1e-4)
    assert np.mean(found) < 0.1
    dimers = (ase.Atoms("AlCu", [(0, 0, 0), (0, 0, r)]) for r in (0.8, 2.5))
    with pytest.warns(UserWarning, match="no Al-Cu distance below"):
        assert np.subtract(*map(calc.get_potential_energy, dimers)) > 50

    (here / "input.yaml").write_text("# my own\n")
    gracemaker("--data", "train.extxyz", code=1)
    assert "input.yaml exists" in capsys.readouterr().err
    assert (here / "input.yaml").read_text() == "# my own\n"


@pytest.mark.usefixtures("quick")
def test_the_schedule_and_the_switch_follow_a_time_budget(here, monkeypatch):
    """On a clock that advances by 20 s with each update."""
    from tensorpotential.training import objective, session
    from tensorpotential.training.optimizers import schedules

    monkeypatch.setattr(session, "closing_seconds", lambda *arguments: 45)
    clock, gradient = [time.monotonic()], objective.Objective.gradient
    monkeypatch.setattr(schedules, "time", types.SimpleNamespace(monotonic=lambda: clock[-1]))
    monkeypatch.setattr(
        objective.Objective, "gradient", lambda *x: clock.append(clock[-1] + 20) or gradient(*x)
    )
    loss = {"energy": {"weight": 1}, "switch": {"after_iter": 0.5, "energy": {"weight": 9}}}
    set_up_fit(here, fit={"maxiter": 1000, "loss": loss})
    gracemaker("--minutes", 10)
    rates = [row["lr_epoch_end"] for row in metrics("train")]
    assert clock[-1] - clock[0] == pytest.approx(560)
    assert rates[0] > 0.045 and 0.02 < rates[len(rates) // 2 - 1] < 0.03 and rates[-1] == 1e-4
    assert (SEED / "checkpoints" / f"checkpoint.stage1{BEST}.index").exists()


@pytest.mark.slow
def test_the_embedded_model_has_its_stated_errors():
    from tensorpotential.data.frame import ReadOptions
    from tensorpotential.data.reading import read_frames
    from tensorpotential.training.evaluation import Evaluator

    folder = ROOT / "examples" / "nbmotaw"
    assert sum(map(len, contents(folder).values())) < 2_000_000
    frames = read_frames(borrowed("data/nbmotaw/test.extxyz.gz"), ReadOptions())
    evaluator = Evaluator(load_model(folder), 0)
    pairs = [(frame, evaluator.outputs([frame])) for frame in frames]
    energy = np.mean([abs(out[0] - frame.energy) / frame.atom_count for frame, out in pairs])
    forces = np.abs(np.concatenate([out[1] - frame.forces for frame, out in pairs])).mean()
    assert f"{1000 * energy:.2f} meV/atom | {forces:.3f} eV/Å" in (folder / "README.md").read_text()
