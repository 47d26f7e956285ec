"""How a fit ends: by the clock, by diverging, or with an average that lags behind its weights."""

import subprocess
import sys
import types

import pytest
import yaml
from support.fits import SEED, gracemaker, labelled_cells, metrics, quick, set_up_fit  # noqa: F401

from tensorpotential import load_model
from tensorpotential.cli import gracemaker as command
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.reading import read_frames
from tensorpotential.training import session
from tensorpotential.training.evaluation import Evaluator
from tensorpotential.training.initial.starting_point import StartingPoint
from tensorpotential.training.input.reading import read_input
from tensorpotential.training.objective import Objective
from tensorpotential.training.optimizers import schedules
from tensorpotential.training.output import results
from tensorpotential.training.preparation import prepare

SMALL = "--set=potential.kwargs.lmax=1", "--set=potential.kwargs.n_rad_max=4"


def final_metrics():
    return yaml.safe_load((SEED / "final_metrics.yaml").read_text())


@pytest.mark.slow
def test_a_fit_that_the_clock_cuts_short_delivers_its_weights_and_says_so(here, monkeypatch):
    """The machine is suddenly so busy that 60 of the planned 8,000 updates are made."""
    clock, gradient = [0.0], Objective.gradient

    def slower_and_slower(*arguments):
        clock.append(clock[-1] + (1 if len(clock) < 60 else 1000))
        return gradient(*arguments)

    # The learning rate follows the clock, so no real time may enter, or each run would differ.
    for module in (schedules, command):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: clock[-1]))
    monkeypatch.setattr(session, "closing_seconds", lambda *arguments: 6)
    monkeypatch.setattr(Objective, "gradient", slower_and_slower)
    set_up_fit(here)
    (here / "input.yaml").unlink()
    # A validation set would be a single structure here, and would choose an epoch by chance.
    flags = "--set=fit.export_final_model=no", "--set=data.validation_size=null"
    gracemaker("--data", "data.extxyz", "--minutes", 10, *flags, *SMALL)
    epochs = [row["total_loss/train"] for row in metrics("train")]
    assert len(clock) == 61
    assert final_metrics()["train"]["total_loss/train"] < epochs[-2] < epochs[0]
    for name in ("log.txt", "report.html"):
        assert f"cut this fit short, after {len(epochs)} of 1000" in (SEED / name).read_text()
    assert not (SEED / "final_model").exists()


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("test_size", [0.25, None])
def test_an_average_that_lags_is_not_delivered(test_size, here):
    options = {"learning_rate": 0.05, "use_ema": True, "ema_momentum": 0.9999}
    set_up_fit(here, data={"test_size": test_size}, fit={"opt_params": options, "maxiter": 30})
    gracemaker()
    epochs = [row["mae/f_comp"] for row in metrics("train")]
    assert final_metrics()["train"]["mae/f_comp"] < 1.1 * epochs[-1] < 0.8 * epochs[0]

    frames = read_frames(SEED / "training_set.pkl.gz", ReadOptions())
    evaluator = Evaluator(load_model(SEED), 0)
    errors = [abs(evaluator.outputs([x])[0] - x.energy) / x.atom_count for x in frames]
    assert sum(errors) / len(errors) == pytest.approx(final_metrics()["train"]["mae/depa"])


@pytest.mark.usefixtures("quick")
def test_a_fit_that_diverges_fails_and_exports_nothing(here, monkeypatch, capsys):
    monkeypatch.setattr(results, "export", None)
    set_up_fit(
        here, fit={"opt_params": {"learning_rate": 30}}, potential={"param_dtype": "float64"}
    )
    gracemaker(code=1)
    assert "error: the fit has diverged: the training loss grew" in capsys.readouterr().err
    assert not (SEED / "final_metrics.yaml").exists()


@pytest.mark.usefixtures("quick")
def test_a_terminal_gets_short_lines_and_the_log_keeps_its_format(here, monkeypatch, capsys):
    set_up_fit(here, fit={"progressbar": False})
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    gracemaker()
    (line,) = (x for x in capsys.readouterr().err.splitlines() if "Iteration #4/4" in x)
    train, test = (1000 * metrics(name)[-1]["mae/f_comp"] for name in ("train", "test"))
    assert f"{train:.1f}/{test:.1f} meV/Å" in line and len(line) < 100
    assert "Iteration #4/4 TRAIN(TEST): total_loss: " in (SEED / "log.txt").read_text()


@pytest.mark.usefixtures("quick")
def test_an_ensemble_has_one_split_and_different_weights(here):
    set_up_fit(here, seed=3)
    gracemaker("--ensemble", 2)
    gracemaker("--seed", 5)
    folders = [here / "seed" / name for name in "345"]
    held_out = [
        [x.energy for x in read_frames(f / "test_set.pkl.gz", ReadOptions())] for f in folders
    ]
    assert held_out[0] == held_out[1] != held_out[2]
    assert (
        metrics("test", folders[0])[-1]["mae/f_comp"]
        != metrics("test", folders[1])[-1]["mae/f_comp"]
    )
    assert [(x / "log.txt").read_text().count("FINAL") for x in folders] == [1, 1, 1]


@pytest.mark.slow
def test_a_fit_needs_no_tensorflow(here):
    set_up_fit(here, labelled_cells(8))
    script = (
        "import sys; sys.modules['tensorflow'] = None; "
        "from tensorpotential.cli.gracemaker import main; sys.exit(main())"
    )
    done = subprocess.run([sys.executable, "-c", script, "-sf"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("TensorFlow") == 1 and "final_model is not written" in done.stderr
    assert (SEED / "report.html").exists() and (SEED / "FS_model.yaml").exists()


def test_the_time_kept_for_the_end_is_that_of_a_few_passes_over_the_data(here, monkeypatch):
    """On a clock by which each atom takes one second."""
    set_up_fit(here, fit={"export_final_model": False})
    settings, clock = read_input(here / "input.yaml"), [0]
    prepared = prepare(settings, StartingPoint(None))
    monkeypatch.setattr(results, "time", types.SimpleNamespace(perf_counter=lambda: sum(clock)))
    monkeypatch.setattr(Evaluator, "outputs", lambda _, xs: clock.extend(x.atom_count for x in xs))
    atoms = sum(dataset.atom_count for dataset in prepared.sets.values())
    assert (
        atoms
        < results.closing_seconds(prepared.state.model, prepared.sets, settings.fit, False)
        < 4 * atoms
    )
