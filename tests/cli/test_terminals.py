"""Signals, pipes and terminals that go away, and time spent suspended."""

import errno
import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import ROOT, SHIPPED, TINY_FLAGS, TINY_LSTM, TINY_TASK, short

import dnc
from dnc._training import clock

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
TRAIN = [sys.executable, ROOT / "train.py", *TINY_FLAGS, "--noearly_stop", "--checkpoint_dir=run"]


def train_while_sending(*names):
    def send(run):
        for name in names if run.step == 10 else ():
            signal.raise_signal(signal.Signals[name])

    return dnc.train(TINY_LSTM, TINY_TASK, short(30), "run", quiet=True, callbacks=[send])


@pytest.mark.parametrize("others", [[], ["SIGHUP"], ["SIGTERM"]])
def test_a_hangup_saves_and_stops_whatever_comes_with_it(others):
    with pytest.raises(SystemExit) as ending:
        train_while_sending("SIGHUP", *others)
    run = dnc.load("run")
    assert (ending.value.code, run.outcome) == (129, "interrupted") and 10 <= run.step < 30
    assert signal.getsignal(signal.SIGHUP) == signal.SIG_DFL


@pytest.mark.parametrize("name", ["SIGHUP", "SIGINT", "SIGTERM"])
def test_an_ignored_signal_stays_ignored(name):
    before = signal.signal(signal.Signals[name], signal.SIG_IGN)
    try:
        assert train_while_sending(name).outcome == "finished"
    finally:
        assert signal.signal(signal.Signals[name], before) == signal.SIG_IGN


def test_a_programs_own_use_of_a_hangup_is_kept():
    heard = []
    before = signal.signal(signal.SIGHUP, lambda number, _: heard.append(number))
    try:
        assert train_while_sending("SIGHUP").outcome == "finished" and heard == [signal.SIGHUP]
    finally:
        signal.signal(signal.SIGHUP, before)


@pytest.mark.slow
@pytest.mark.parametrize("connect, seen", [("pipe", b"Training"), ("openpty", b"/3000")])
def test_a_run_that_loses_its_reader_trains_to_its_end(connect, seen):
    ours, theirs = getattr(os, connect)()
    command = [*TRAIN, "--num_training_iterations=3000"]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while seen not in shown:
            shown += os.read(ours, 1000) or pytest.fail(shown.decode())
        os.close(ours)
        assert process.wait(120) == 0
    assert dnc.load("run").step == 3000


@pytest.fixture
def closed_pipe():
    ours, theirs = os.pipe()
    os.close(ours)
    with os.fdopen(theirs, "w") as stream:
        yield stream


@pytest.mark.parametrize("iterations, code", [(2, 0), (-1, 2)])
def test_a_closed_pipe_changes_neither_the_work_nor_the_exit_code(
    iterations, code, cli, closed_pipe, monkeypatch
):
    monkeypatch.setattr(sys, "stdout", closed_pipe)
    monkeypatch.setattr(sys, "stderr", closed_pipe)
    assert cli("train", *TRAIN[2:], f"--num_training_iterations={iterations}")[0] == code
    assert code or dnc.load("run").step == 2


def test_a_run_needs_no_standard_output(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert cli("train", *TRAIN[2:], "--num_training_iterations=2")[0] == 0
    assert dnc.load("run").step == 2


def test_progress_that_cannot_be_written_does_not_end_a_run(monkeypatch):
    class Gone(io.StringIO):
        def write(self, text):
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(sys, "stdout", Gone())
    assert dnc.train(TINY_LSTM, TINY_TASK, short(20)).step == 20


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a full device")
def test_a_result_that_a_full_disk_lost_is_a_failure(cli, monkeypatch):
    with Path("/dev/full").open("w") as full:
        monkeypatch.setattr(sys, "stdout", full)
        flags = "--checkpoint_dir", SHIPPED / "dnc_copy.npz", "--export=model.npz"
        code, _, error = cli("evaluate", *flags)
    assert code == 1 and "No space left" in error


def test_a_terminal_may_lack_the_letters_of_a_name(cli, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", terminal)
    assert cli("evaluate", "--checkpoint_dir", SHIPPED / "dnc_copy.npz", "--export=é.npz")[0] == 0
    assert terminal.buffer.getvalue() == b"Wrote \\xe9.npz\n"


@pytest.mark.parametrize(
    "wall, cpu, counted",
    [(0.3, 0, 0.3), (3600, 0, 0.1), (3600, 2, 2.1), (5, 20, 5)],
    ids=["waiting", "suspended", "busy and then suspended", "busy on four cores"],
)
def test_what_the_clock_counts_between_ticks(wall, cpu, counted):
    awake = clock.Reading(wall=100, cpu=50, awake=7).later(100 + wall, lambda: 50 + cpu)
    assert awake == pytest.approx(7 + counted)


@pytest.mark.parametrize("strategy", ["sync", "hogwild"])
def test_time_spent_suspended_is_not_training(strategy, monkeypatch):
    real, days = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: real() + 86_400 * len(days))
    settings = short(300, strategy=strategy, max_seconds=3600, report_interval=100)
    run = dnc.train(TINY_LSTM, TINY_TASK, settings, quiet=True, callbacks=[days.append])
    assert run.step == 300 and 0 < run.seconds < 3600
