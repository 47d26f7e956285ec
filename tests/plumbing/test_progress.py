"""Progress appears for long work in a command, and nowhere else. The clock is the tests' own."""

import io
import logging
import threading
from types import SimpleNamespace

import pytest
from support import run_python

from tensorpotential._support import progress
from tensorpotential.cli._running import run


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def work(clock, seconds, title="Work"):
    for _ in progress.tracked(range(seconds), seconds, title):
        clock.now += 1


def lines(capsys):
    return [line.partition(" - ")[2] for line in capsys.readouterr().err.splitlines()]


def test_a_log_gets_an_early_line_and_then_rare_ones(clock, capsys):
    run(lambda: work(clock, 3))
    assert not lines(capsys)
    run(lambda: work(clock, 100))
    assert lines(capsys) == ["Work: 4%, 0:01:36 left", "Work: 64%, 0:00:36 left"]


def test_a_script_stays_quiet(clock, capsys, caplog):
    work(clock, 100)
    assert not capsys.readouterr().err and not caplog.records


def test_the_time_left_is_unknown_at_first(clock):
    left = progress.TimeLeft()
    assert left(0.1) == "-:--:--"
    clock.now += 10
    assert left(0.2) == "0:01:20"


@pytest.mark.framework
def test_it_is_seen_while_tensorflow_loads_in_silence(monkeypatch):
    script = """
from tensorpotential._support import progress
from tensorpotential.cli._running import run
progress._SECONDS_TO_A_LINE = 0
run(lambda: __import__("tensorpotential.execution.tf"))
"""
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    said = run_python("-c", script).stderr.splitlines()
    assert said and all(" - Loading TensorFlow: " in line for line in said)


def test_work_that_cannot_report_is_shown_all_the_same(clock, capsys):
    shown = threading.Event()
    handler = logging.Handler()
    handler.emit = lambda record: shown.set()

    def action():
        with progress.working("Compiling"):
            clock.now += 10
            assert shown.wait(60)

    logging.getLogger("tensorpotential._support.progress").addHandler(handler)
    try:
        run(action)
    finally:
        logging.getLogger("tensorpotential._support.progress").removeHandler(handler)
    assert lines(capsys) == ["Compiling: 0:00:10 so far"]


def test_a_terminal_gets_a_bar_whose_title_stays_text(clock, monkeypatch, capsys):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")

    def action():
        for _ in progress.tracked([1, 2], 2, "[bold]a\x07"):
            work(clock, 2, "Inner")
            print("result")

    run(action)
    assert all(x in terminal.getvalue() for x in ("[bold]a\\x07", "Inner", "50%"))
    assert capsys.readouterr().out == "result\nresult\n"
