"""`gracemaker -t`, with answers from a terminal or from a pipe."""

import io
import itertools
import os
import sys

import pytest
import yaml
from support import model, run_python

from tensorpotential._support.yaml_text import parse_yaml_text
from tensorpotential.cli._wizard import run_wizard
from tensorpotential.errors import InputError
from tensorpotential.training.input import template
from tensorpotential.training.input.reading import read_input

DATA = ["train.xyz", "", ""]


@pytest.fixture
def wizard(here, monkeypatch):
    """From the lines typed to the document, which gracemaker must accept."""

    def answer(*lines):
        path = here / "input.yaml"
        monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{line}\n" for line in lines)))
        run_wizard(path)
        read_input(path)
        document = yaml.safe_load(path.read_bytes())
        path.unlink()
        return document

    return answer


def test_the_default_is_to_fine_tune(wizard):
    huber = dict(type="huber", delta=0.01)
    assert wizard("", "train.xyz") == dict(
        seed=1,
        cutoff="n/a",
        data=dict(filename="train.xyz", test_size=0.05, reference_energy=0),
        potential=dict(
            finetune_foundation_model="GRACE-1L-OMAT-medium-ft-AM",
            reduce_elements=True,
            shift="auto",
        ),
        fit=dict(
            loss=dict(energy=dict(weight=16, **huber), forces=dict(weight=32, **huber)),
            optimizer="Adam",
            opt_params=dict(
                learning_rate=0.001, use_ema=True, ema_momentum=0.99, weight_decay=None, clipnorm=1
            ),
            scheduler="cosine_decay",
            scheduler_params=dict(minimum_learning_rate=0.001 / 12),
            target_total_updates=10_000,
            trainable_variable_names=["rho/reducing_"],
            eval_init_stats=True,
            batch_size=16,
            test_batch_size=64,
            train_shuffle=True,
            checkpoint_freq=2,
            progressbar=True,
        ),
    )
    assert wizard("", "train.xyz", *[""] * 30) == wizard("", "train.xyz")


def test_defaults_from_scratch(wizard):
    document = wizard("scratch", *DATA)
    widths = dict(n_rad_max=32, prod_func_n_max=64, n_mlp_dens=12, n_rad_base=8)
    assert document["cutoff"] == 6
    assert document["potential"] == dict(
        preset="GRACE_1LAYER_latest",
        kwargs=dict(lmax=4, max_order=4, **widths),
        scale=True,
        param_dtype="float32",
    )
    assert document["fit"]["opt_params"]["learning_rate"] == 0.008
    assert document["fit"]["target_total_updates"] == 50_000


@pytest.mark.parametrize(
    "kind, optimizer, iterations", [("from", "BFGS", 500), ("fine", "L-BFGS-B", 100)]
)
def test_fs_gets_a_quasi_newton_method_and_no_switch(wizard, capsys, kind, optimizer, iterations):
    fit = wizard(kind, *DATA, "fs")["fit"]
    assert (fit["optimizer"], fit["maxiter"]) == (optimizer, iterations)
    assert fit["opt_params"] == dict(maxcor=100, maxls=20, gtol=1e-8, iprint=-1)
    assert not {"scheduler", "trainable_variable_names"} & fit.keys()
    assert "Switch" not in capsys.readouterr().out


def test_every_answer_arrives(wizard):
    document = wizard(
        *["from scratch", "a.xyz", "y", "b.xyz", "2layer_v1", "s", "5.5", "64", "adam"],
        *["huber", "2e-2", "3", "4", "yes", "5", "y", "0.6", "0.2", "6", "7", "8"],
        *["energy", "10", "2e3"],
    )
    fit, huber = document["fit"], dict(type="huber", delta=0.02)
    assert document["data"] == dict(filename="a.xyz", test_filename="b.xyz", reference_energy=0)
    assert (document["cutoff"], document["potential"]["param_dtype"]) == (5.5, "float64")
    assert document["potential"]["kwargs"]["n_rad_max"] == [20, 32]
    assert fit["loss"] == dict(
        energy=dict(weight=3, **huber),
        forces=dict(weight=4, **huber),
        stress=dict(weight=5, **huber),
        switch=dict(
            after_iter=0.6,
            learning_rate_reduction_factor=0.2,
            energy=dict(weight=6),
            forces=dict(weight=7),
            stress=dict(weight=8),
        ),
    )
    assert (fit["scheduler"], fit["scheduler_params"]["patience"]) == ("reduce_on_plateau", 50)
    assert (fit["weighting"]["DFup"], fit["weighting"]["wlow"]) == (50, 0.75)
    assert (fit["batch_size"], fit["target_total_updates"]) == (10, 2000)


def test_continuing_finds_the_checkpoint(wizard, here):
    (here / "old" / "checkpoints").mkdir(parents=True)
    (here / "old" / "checkpoints" / "checkpoint.index").touch()
    document = wizard("continue", *DATA, "old/model.yaml")
    assert document["potential"] == dict(
        filename="old/model.yaml", checkpoint_name="old/checkpoints/checkpoint"
    )
    assert document["fit"]["reset_epoch_and_step"] and document["fit"]["eval_init_stats"]


@pytest.mark.slow
def test_every_model_is_accepted(wizard):
    for preset, size in itertools.product(template.PRESETS, ["small", "medium", "large"]):
        assert wizard("from", *DATA, preset, size)["potential"]["preset"] == preset
    for depth, by_data in template.FOUNDATION_MODELS.items():
        for data, by_size in by_data.items():
            for size, name in by_size.items():
                document = wizard("fine", *DATA, depth, data, *[size] * (len(by_size) > 1))
                assert document["potential"]["finetune_foundation_model"] == name


@pytest.mark.parametrize(
    "start", [["fine", *DATA, "", "", "", "n"], ["from", *DATA, *[""] * 4], ["c", *DATA, "m", ""]]
)
def test_every_recipe_is_accepted(wizard, start):
    for optimizer, stress, switch in itertools.product(template.OPTIMIZERS, [0, 1], [0, 1]):
        if switch and optimizer != "Adam":
            continue
        loss = ["square"] if stress else ["huber", ""]
        lines = [*start, optimizer, *loss, "", "", *(["y", ""] if stress else ["n"])]
        if optimizer == "Adam":
            lines += ["y", *[""] * (4 + stress)] if switch else ["n"]
        fit = wizard(*lines, "energy" if stress else "uniform")["fit"]
        assert fit["optimizer"] == optimizer and "trainable_variable_names" not in fit
        assert ("stress" in fit["loss"], "weighting" in fit) == (stress, stress)
        assert ("switch" in fit["loss"]) == switch


@pytest.mark.parametrize(
    "name, case",
    [
        ("GRACE-1L-OMAT", "1layer_v1_24"),
        ("GRACE-1L-OMAT-large-ft-E", "1layer_latest"),
        ("GRACE-2L-OMAT", "omat_2layer"),
        ("GRACE-2L-OMAT-large-ft-AM", "omat_2layer_large"),
        ("GRACE-3L-OMAT-large", "published_3l"),
    ],
)
def test_the_recommended_variables_exist(name, case):
    parts = template.recommended_variables(name)
    assert parts and all(any(part in weight for weight in model(case).weights) for part in parts)


def test_file_names_stay_text(wizard):
    names = ["1e3", "no", "null", "x~", "12:30", "a #1.xyz", "b: c", "données é.xyz", "数据", "[a]"]
    for name in [
        *names,
        "*.xyz",
        'it\'s "x".xyz',
        "C:\\new\\t.xyz",
        "a,b",
        "2026-01-02",
        "x" * 300,
    ]:
        assert wizard("", name, "y", name)["data"]["test_filename"] == name
        document = parse_yaml_text(template.line("filename", name).encode())
        assert document == {"filename": name}


def test_answers_as_editors_and_terminals_give_them(wizard, here):
    (here / "my data.xyz").touch()
    data = wizard("\ufefffrom\r", "my\\ data.xyz\r", "y", "caf\udce9", "~nobody-here")["data"]
    assert (data["filename"], data["test_filename"]) == ("my data.xyz", f"{here}/~nobody-here")


def test_a_bad_answer_is_asked_again(wizard, capsys):
    bad_numbers = ["1", "0", "-1", "nan", "0,1", "²"]
    document = wizard("f", "what", "from", "", "a.xyz", "maybe", "n", *bad_numbers, "0.2")
    assert document["data"]["test_size"] == 0.2 and "preset" in document["potential"]
    assert capsys.readouterr().out.count("Give a number above 0 and below 1") == len(bad_numbers)


@pytest.mark.parametrize("lines", [[], ["y"] * 1000, [""] * 1000, ["continue", "a.xyz"]])
def test_without_a_needed_answer_nothing_is_written(wizard, here, lines):
    with pytest.raises(InputError, match="nothing was written"):
        wizard(*lines)
    assert not list(here.iterdir())


@pytest.mark.parametrize("typed", ["", "\n\ntrain.xyz\n", "no\n\ntrain.xyz\n"])
def test_a_file_is_overwritten_only_on_request(wizard, here, monkeypatch, typed):
    path = here / "input.yaml"
    path.write_text("mine")
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    run_wizard(path)
    assert path.read_text() == "mine"
    assert wizard("yes", "", "new.xyz")["data"]["filename"] == "new.xyz"


def test_on_a_terminal(here):
    pty = pytest.importorskip("pty")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"from\na.xyz\n" + b"\n" * 30)
    script = (
        "import pathlib, tensorpotential.cli._wizard as w; w.run_wizard(pathlib.Path('i.yaml'))"
    )
    try:
        result = run_python("-c", script, stdin=terminal, timeout=60)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert result.returncode == 0, result.stderr
    assert read_input(here / "i.yaml").potential.preset == "GRACE_1LAYER_latest"
