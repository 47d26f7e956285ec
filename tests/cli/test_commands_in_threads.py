"""A command's main(argv) works in any thread, and leaves the process as it found it."""

import logging
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import pytest
from support import MO_FS
from support.fits import SEED, quick, set_up_fit  # noqa: F401

from tensorpotential.cli._running import run
from tensorpotential.training.output.log_file import LogFile

LOG = logging.getLogger("tensorpotential")


def process_state():
    signals = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    of_log = list(LOG.handlers), LOG.level, LOG.propagate, logging.lastResort
    return signals, of_log, warnings.showwarning


@pytest.mark.parametrize(
    "command, code",
    [
        (f"grace_utils -p {MO_FS} summary", 0),
        (f"grace_predict -m {MO_FS} -d {MO_FS}/expected.extxyz", 0),
        (f"grace_uq activeset -d {MO_FS}/expected.extxyz {MO_FS}", 0),
        ("grace_models list", 0),
        ("grace_preprocess data.extxyz", 0),
        ("extxyz2df data.extxyz", 0),
        ("df2extxyz absent.pkl.gz", 1),
        ("grace_collect -wd absent", 1),
        ("grace_lammps build --lammps absent", 1),
        pytest.param("gracemaker --no-jit --set fit.maxiter=1", 0, marks=pytest.mark.slow),
    ],
)
def test_in_a_thread(quick, monkeypatch, command, code):  # noqa: F811
    set_up_fit(quick)
    monkeypatch.setattr(LOG, "propagate", False)
    name, *arguments = command.split()
    before, main = process_state(), import_module(f"tensorpotential.cli.{name}").main
    with ThreadPoolExecutor() as pool:
        assert pool.submit(main, arguments).result() == code
    assert process_state() == before
    assert name != "gracemaker" or "FINAL" in (SEED / "log.txt").read_text()


def test_commands_that_overlap_share_stderr_and_keep_their_logs_apart(here, capsys):
    both_run, first_is_over = threading.Barrier(2, timeout=60), threading.Event()

    def act(name):
        log = LogFile()
        log.send_to(Path(name))
        with log.listening():
            both_run.wait()
            LOG.info("%s speaks", name)
            both_run.wait()
            if name == "second":
                assert first_is_over.wait(60)
                LOG.info("second goes on")

    before = process_state()
    with ThreadPoolExecutor() as pool:
        first, second = (pool.submit(run, lambda x=x: act(x)) for x in ("first", "second"))
        assert first.result() == 0
        first_is_over.set()
        assert second.result() == 0
    assert process_state() == before
    shown = capsys.readouterr().err
    assert [shown.count(x) for x in ("first speaks", "second speaks", "goes on")] == [1, 1, 1]
    assert "second" not in Path("first").read_text() and "first" not in Path("second").read_text()
