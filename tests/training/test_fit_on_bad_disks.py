"""A fit whose disk fills up, or whose folder is read-only."""

import logging
import os
from pathlib import Path

import pytest
from support import contents
from support.disks import files_limited_to, read_only
from support.fits import SEED, gracemaker, outcome, quick, set_up_fit, uninterrupted  # noqa: F401

from tensorpotential import load_model
from tensorpotential.training.output import results
from tensorpotential.training.output.log_file import LogFile
from tensorpotential.training.output.metrics_file import MetricsFile
from tensorpotential.training.output.recorder import Recorder
from tensorpotential.utils import load_metrics

pytestmark = pytest.mark.usefixtures("quick")


def fill_disk_during(patches, owner, name, number, room):
    """`room` is for each file, and follows from the arguments of that call."""
    original, calls = getattr(owner, name), []

    def starved(*arguments):
        calls.append(arguments)
        if len(calls) != number:
            return original(*arguments)
        with files_limited_to(room(*arguments)):
            return original(*arguments)

    patches.setattr(owner, name, starved)


@pytest.mark.slow
def test_a_full_disk_names_the_file_and_the_fit_goes_on_to_the_same_bits(here, monkeypatch, capsys):
    set_up_fit(here)
    expected, flags = uninterrupted(), []
    for name, *when in [
        ("training_set.pkl.gz", results, "save_sets", 1, lambda *_: 100),
        ("checkpoints/checkpoint.data", Recorder, "save", 4, lambda *_: 100),
        ("train_metrics.yaml", MetricsFile, "append", 3, lambda x, _: x.path.stat().st_size + 9),
    ]:
        with monkeypatch.context() as patches:
            fill_disk_during(patches, *when)
            gracemaker(*flags, code=1)
        flags, error = ["-rl"], capsys.readouterr().err.partition("error: ")[2]
        assert error.startswith(f"{SEED}/{name}") and "make room" in error
        assert not list(SEED.rglob("*.partial"))
        assert all(load_model(SEED, index) for index in SEED.glob("checkpoints/*.index"))
        assert all(len(load_metrics(path)) for path in SEED.glob("*_metrics.yaml"))
    gracemaker("-rl")
    assert outcome() == expected


def test_the_log_catches_up_once_there_is_room(here, caplog, capsys):
    log, logger = LogFile(), logging.getLogger("tensorpotential")
    with log.listening():
        log.send_to(here / "log.txt")
        with files_limited_to(10):
            logger.warning("first")
            logger.warning("second")
            assert not (here / "log.txt").read_text()
        logger.warning("third")
    lines = [line.partition(" - ")[2] for line in (here / "log.txt").read_text().splitlines()]
    assert lines[1].startswith(f"{here}/log.txt cannot be written")
    assert [lines[0], *lines[2:]] == ["first", "second", "third"]


def test_the_former_input_stays_if_the_new_one_has_no_room(here, capsys):
    set_up_fit(here)
    os.remove("input.yaml")
    gracemaker("--data", "data.extxyz", "--check")
    before = contents(here)
    with files_limited_to(len(before[here / "input.yaml"])):
        gracemaker("--data", "data.extxyz", "--check", "--seed", 1000, code=1)
    assert "error: input.yaml: " in capsys.readouterr().err and contents(here) == before


@pytest.mark.parametrize("flags", [[], ["-t"], ["--data", "data.extxyz"]])
def test_a_read_only_folder_is_named(flags, here, capsys):
    set_up_fit(here)
    with read_only(here):
        gracemaker(*["new.yaml"] * bool(flags), *flags, code=1)
    name = "new.yaml" if flags == ["-t"] else "seed"
    assert f"error: {name}: Permission denied" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["model.yaml", "test_metrics.yaml", "../../input.yaml"])
def test_the_log_goes_into_no_other_file(name, here, capsys):
    set_up_fit(here)
    SEED.mkdir(parents=True)
    before = contents(Path())
    gracemaker("-l", name, code=1)
    assert "would write into" in capsys.readouterr().err and contents(Path()) == before
