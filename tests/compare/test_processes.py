"""A comparison's runs in several processes."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from helpers import ROOT

import dnc
from dnc._compare import processes
from dnc._compare.runs import Job

OWN = """
import dataclasses, jax, dnc

@dataclasses.dataclass(frozen=True, kw_only=True)
class Mine(dnc.ModelConfig):
    gain: float = 1.0

    def init(self, key):
        return {"w": jax.random.normal(key, (self.input_size, self.output_size))}

    def initial_state(self, params):
        return ()

    def step(self, params, state, x, key):
        return state, self.gain * x @ params["w"], {}
"""
FLAGS = [
    *("--models=own.py:Mine", "--tasks=copy", "--max_length=1", "--sweep=gain=2", "--seeds=2"),
    *("--learning_rates=0.1", "--lengths=none", "--num_sequences=8", "--device=cpu"),
]


class FakeRuns:
    """Has two rates to try, and then two seeds. A file stands for each job that is done."""

    def __init__(self, name, fails=False):
        self.folder, self.fails = Path(name), fails

    def agree_terms(self):
        pass

    def due(self):
        for jobs in [Job(1, 0, False), Job(2, 0, False)], [Job(2, 0, True), Job(2, 1, True)]:
            if left := [job for job in jobs if not (self.folder / str(job)).exists()]:
                return left
        return []

    def do(self, job):
        assert job in self.due() and not self.fails
        (self.folder / str(job)).touch(exist_ok=False)


def dispatch(all_runs):
    """Returns the order that failed, with three threads in place of processes."""

    def serve(pipe):
        with pipe, contextlib.suppress(EOFError, AssertionError, OSError):
            while True:
                index, job = pipe.recv()
                all_runs[index].do(job)
                pipe.send(None)

    with contextlib.ExitStack() as stack:
        ours, theirs = zip(*(processes.connection.Pipe() for _ in range(3)), strict=True)
        for pipe in theirs:
            threading.Thread(target=serve, args=[pipe], daemon=True).start()
        pipes = list(map(stack.enter_context, ours))
        return processes._dispatch(processes._Orders(all_runs, stack), pipes, threading.Event())


def test_each_job_is_done_once_when_it_is_due_unless_another_command_holds_its_folder():
    all_runs = [FakeRuns(name) for name in "abc"]
    Path("b").mkdir()
    with processes.locks.holding(Path("b")):
        assert dispatch(all_runs) is None
    assert [len(list(runs.folder.glob("Job*"))) for runs in all_runs] == [4, 0, 4]


def test_a_failure_is_handed_back():
    assert dispatch([FakeRuns("a"), FakeRuns("b", fails=True)])[0] == 1


def command(*flags):
    Path("own.py").write_text(OWN)
    arguments = sys.executable, ROOT / "compare.py", *FLAGS, "--processes=2", *flags
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, start_new_session=True)


@pytest.mark.slow
def test_processes_give_the_rows_of_one(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with command("--folder=two", "--num_training_iterations=3") as two:
        flags = "--folder=one", "--num_training_iterations=3", "--processes=1"
        assert cli("compare", *FLAGS, *flags)[0] == 0
        printed = two.communicate(timeout=300)[0]
    assert two.returncode == 0 and "in 2 processes" in printed and "failed" not in printed
    rows = ([r | {"cpu_seconds": 0} for r in dnc.Comparison.load(f).rows] for f in ("one", "two"))
    assert next(rows) == next(rows)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="It signals a group of processes.")
def test_ctrl_c_saves_every_run_and_leaves_no_process():
    with command(
        "--folder=out", "--num_training_iterations=9999999", "--checkpoint_interval=0"
    ) as p:
        try:
            for _ in range(3000):
                logs = [log for log in Path("out").rglob("metrics.jsonl") if log.stat().st_size]
                if len(logs) == 2 or p.poll() is not None:
                    break
                time.sleep(0.1)
            children = psutil.Process(p.pid).children()
            os.killpg(p.pid, signal.SIGINT)
            p.communicate(timeout=120)
        except BaseException:
            os.killpg(p.pid, signal.SIGKILL)
            raise
    assert p.returncode == 130 and len(logs) == 2
    alive = psutil.wait_procs(children, 10)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    for log in logs:
        assert dnc._checkpoints.files.read(log.parent).metadata["progress"]["step"] > 0
