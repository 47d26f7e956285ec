"""A fit that is killed, stopped or continued."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import yaml
from support import ROOT, contents
from support.fits import (
    SEED,
    Killed,
    gracemaker,
    kill,
    labelled_cells,
    metrics,
    on_call,
    outcome,
    quick,  # noqa: F401
    set_up_fit,
    uninterrupted,
    weights,
)

from tensorpotential import load_model
from tensorpotential.model.formats.fit_checkpoint import read_fit_state
from tensorpotential.training.objective import Objective
from tensorpotential.training.output import results
from tensorpotential.training.output.folder import BEST
from tensorpotential.training.output.recorder import Recorder

pytestmark = pytest.mark.usefixtures("quick")

LOSS = {"energy": {"weight": 5}, "forces": {"weight": 1}}
EVENTFUL = {
    "loss": LOSS | {"switch": {"after_iter": 3, "energy": {"weight": 50}, "learning_rate": 0.2}},
    "opt_params": {"learning_rate": 0.5, "use_ema": True, "ema_momentum": 0.3, "amsgrad": True},
    "scheduler": "reduce_on_plateau",
    "scheduler_params": {"patience": 0},
    "maxiter": 6,
    "checkpoint_freq": 2,
    "checkpoint_freq_steps": 7,
}


@pytest.mark.parametrize("fit", [EVENTFUL, {}], ids=["plateau and switch", "cosine"])
def test_a_fit_killed_between_any_two_renames_ends_with_the_same_bits(fit, here, monkeypatch):
    set_up_fit(here, fit=fit, data={"save_dataset": False})
    expected, kills = uninterrupted(), 0
    for flags, number in zip(
        [[], *[["-rl"]] * 30], [*range(2, 11), *range(11, 55, 2)], strict=True
    ):
        with monkeypatch.context() as patches:
            on_call(patches, Path, "replace", [number], kill)
            try:
                gracemaker(*flags)
                break
            except Killed:
                kills += 1
        for index in (SEED / "checkpoints").glob("*.index"):
            load_model(SEED / "model.yaml", index)
    assert kills >= 7
    assert outcome() == expected


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGINT, 0)])
def test_a_signal_saves_within_the_epoch(number, code, here, monkeypatch):
    set_up_fit(here, fit={"checkpoint_freq": 100})
    expected = uninterrupted()
    calls = on_call(monkeypatch, Objective, "gradient", [5], lambda: os.kill(os.getpid(), number))
    gracemaker(code=code)
    assert len(calls) == 5
    gracemaker("-rl")
    assert len(calls) == 12
    assert outcome() == expected


def test_resets_in_the_input_apply_once_and_again_after_the_end(here, monkeypatch):
    set_up_fit(here)
    gracemaker()
    start = shutil.move(SEED, "start")
    potential = {
        "filename": f"{start}/model.yaml",
        "checkpoint_name": f"{start}/checkpoints/checkpoint.index",
    }
    set_up_fit(
        here, potential=potential, fit={"reset_optimizer": True, "reset_epoch_and_step": True}
    )
    expected = uninterrupted()
    on_call(monkeypatch, Objective, "gradient", [8], kill)
    with pytest.raises(Killed):
        gracemaker()
    gracemaker("-rl")
    assert outcome() == expected
    gracemaker("-r")
    assert [row["epoch"] for row in metrics("test")] == [1, 2, 3, 4] * 2


def test_a_restart_keeps_a_better_checkpoint_and_reads_its_own_model(here):
    set_up_fit(here, fit={"save_all_regular_checkpoints": True})
    gracemaker()
    best = weights(suffix=BEST)
    worse = [
        "fit.maxiter=5",
        "fit.scheduler=null",
        "fit.opt_params.learning_rate=30",
        "potential.kwargs.lmax=0",
    ]
    gracemaker("-rs", ".epoch_4", *(f"--set={x}" for x in worse), code=1)  # it diverges
    assert metrics("test")[4]["total_loss/test"] > metrics("test")[3]["total_loss/test"]
    assert np.array_equal(weights(suffix=BEST), best)
    assert not np.array_equal(weights(), best)


@pytest.mark.parametrize(("margin", "epoch"), [(0, 1), (0.001, 1), (0.5, 4)])
def test_the_last_epoch_is_delivered_if_it_is_nearly_the_best(margin, epoch, here, monkeypatch):
    set_up_fit(here, fit={"prefer_last_within": margin, "save_all_regular_checkpoints": True})
    # With the inverse of the loss, each epoch seems a little worse than the one before.
    measured = Recorder.held_out_loss
    monkeypatch.setattr(Recorder, "held_out_loss", lambda *x: 1 / measured(*x))
    gracemaker("--set=fit.opt_params.use_ema=false")
    assert yaml.safe_load((SEED / "final_metrics.yaml").read_text())["epoch"] == epoch
    assert np.array_equal(weights(suffix=BEST), weights(suffix=f".epoch_{epoch}"))


def test_lbfgs_goes_on_from_its_last_weights(here, monkeypatch):
    fit = dict(
        optimizer="L-BFGS-B", opt_params=None, scheduler=None, maxiter=8, checkpoint_freq=100
    )
    set_up_fit(here, fit=fit)
    on_call(monkeypatch, Objective, "gradient", [6], lambda: os.kill(os.getpid(), signal.SIGTERM))
    gracemaker(code=143)
    assert 0 < len(metrics("train")) < 8
    gracemaker("-rl")
    assert [row["epoch"] for row in metrics("train")] == list(range(1, 9))
    assert (np.diff([row["total_loss/train"] for row in metrics("train")]) < 0).all()


def test_a_new_fit_loses_no_earlier_one_and_a_restart_needs_one(here, capsys):
    set_up_fit(here)
    for flags in (["-r"], ["-s"]):
        gracemaker(*flags, code=1)
        assert "no checkpoint" in capsys.readouterr().err
    gracemaker()
    before = sorted(contents(SEED / "checkpoints").values())
    gracemaker("--set", "potential.kwargs.lmax=0")
    assert sorted(contents(SEED / "earlier" / "1" / "checkpoints").values()) == before
    assert len(metrics("train")) == len(metrics("train", SEED / "earlier" / "1")) == 4


def test_a_fine_tuning_killed_in_its_first_epoch_goes_on_with_its_own_model(here, monkeypatch):
    set_up_fit(here)
    gracemaker()
    shutil.move(SEED, "old")
    cells = labelled_cells()
    for atoms in cells:
        atoms.calc.results["energy"] += 5.0 * len(atoms)
    plateau = {"scheduler": "reduce_on_plateau", "eval_init_stats": True}
    set_up_fit(here, cells, fit=plateau)
    flags = ["-p", "old/model.yaml", "-cn", "old/checkpoints/checkpoint", "--reset-epoch-and-step"]
    expected = uninterrupted(*flags)
    assert expected[2][1]["lr_epoch_begin"] == 0.05
    on_call(monkeypatch, Objective, "gradient", [2], kill)
    with pytest.raises(Killed):
        gracemaker(*flags)
    gracemaker("-s", code=1)
    gracemaker("-rl", *flags[:2])
    assert outcome() == expected


@pytest.mark.parametrize(
    "fit",
    [
        dict(optimizer="L-BFGS-B", opt_params=None, scheduler=None, eval_init_stats=True),
        dict(scheduler="reduce_on_plateau", opt_params={"learning_rate": 0}, stop_at_min=True)
        | dict(scheduler_params={"patience": 0}),
    ],
    ids=["L-BFGS-B", "stop_at_min"],
)
def test_a_fit_killed_while_it_exports_does_not_train_on(fit, here, monkeypatch):
    set_up_fit(here, fit=fit)
    on_call(monkeypatch, results, "export", [1], kill)
    with pytest.raises(Killed):
        gracemaker()
    before = outcome()
    gracemaker("-rl")
    assert outcome() == before


def test_without_a_test_set_any_more_the_folder_means_the_last_weights(here):
    set_up_fit(here)
    gracemaker()
    gracemaker("-r", "--set", "data.test_size=null", "--set", "fit.maxiter=6")
    assert np.array_equal(
        load_model(SEED).weights["R/crad"],
        load_model(SEED, SEED / "checkpoints/checkpoint").weights["R/crad"],
    )
    assert not np.array_equal(weights(), weights(suffix=".former_best"))


def test_a_checkpoint_of_version_1_goes_on(here):
    set_up_fit(here, fit=EVENTFUL)
    shutil.copytree(ROOT / "tests" / "formats" / "fit.v1", SEED)
    state = read_fit_state(load_model(SEED), SEED / "checkpoints" / "checkpoint")
    assert (state.progress.step, state.progress.steps_in_epoch, state.progress.switched) == (
        14,
        2,
        True,
    )
    assert state.slots.keys() == {"weights", "first_moment", "second_moment", "largest_moment"}
    gracemaker("-rl")
    expected = metrics("test", ROOT / "tests" / "formats" / "fit.v1" / "expected")[-2:]
    losses = [[row["total_loss/test"] for row in rows] for rows in (metrics("test"), expected)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
