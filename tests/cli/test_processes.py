"""The commands as real processes: signals, kills and two hosts on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import ROOT, TINY_FLAGS, assert_close, assert_same, logged

import dnc

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
ENDLESS = [
    *TINY_FLAGS,
    "--noearly_stop",
    "--num_training_iterations=100000000",
    "--checkpoint_interval=100",
]


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:

        def start(*flags, script=ROOT / "train.py", cores=(), **environment):
            pinned = ["taskset", "--cpu-list", ",".join(map(str, cores))] if cores else []
            command = [*pinned, sys.executable, script, *flags]
            log = stack.enter_context(Path(f"output-{time.monotonic_ns()}").open("w"))
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=os.environ | environment
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            process.output = Path(log.name).read_text
            return process

        yield start


def await_line(process, text):
    deadline = time.monotonic() + 120
    while text not in process.output():
        assert process.poll() is None and time.monotonic() < deadline, process.output()
        time.sleep(0.02)


def test_the_readmes_command(start):
    process = start("--task", "repeat_copy", "--device", "cpu", "--workers", "32")
    assert process.wait(240) == 0, process.output()
    (folder,) = Path("runs").iterdir()
    assert all(
        part in process.output() for part in ("hogwild", "target", "Solved", f"Saved in {folder}")
    )
    assert {"step", "sequences", "seconds", "loss"} <= logged(folder)[0].keys()


@pytest.mark.slow
@posix
@pytest.mark.parametrize(
    "number, flag", [(signal.SIGINT, "--workers=2"), (signal.SIGTERM, "--workers=1")]
)
def test_a_signal_saves_and_exits(number, flag, start):
    process = start(*ENDLESS, flag, "--checkpoint_interval=-1", "--checkpoint_dir=run")
    await_line(process, "step 200")
    process.send_signal(number)
    assert process.wait(60) == 128 + number
    run = dnc.load("run")
    assert f"Interrupted at step {run.step}; saved in run" in process.output()
    assert run.step == logged("run")[-1]["step"] >= 200
    assert "Traceback" not in process.output()


@pytest.mark.slow
def test_a_kill_loses_at_most_one_interval_and_no_bits(start, cli):
    process = start(*ENDLESS, "--report_interval=20", "--checkpoint_dir=run")
    await_line(process, "step 240")
    assert "Another trainer" in cli("train", "--checkpoint_dir=run")[2]
    process.kill()
    process.wait()
    saved = dnc.load("run").step
    assert saved >= 200 and logged("run")[-1]["step"] - saved <= 100
    end = f"--num_training_iterations={saved + 120}"
    assert cli("train", "--checkpoint_dir=run", "--device=cpu", end)[0] == 0
    assert [row["step"] for row in logged("run")] == list(range(20, saved + 121, 20))
    assert cli("train", *ENDLESS, "--checkpoint_dir=whole", "--report_interval=1000", end)[0] == 0
    assert_same(dnc.load("run").params, dnc.load("whole").params)


@pytest.mark.slow
@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores, and a way to choose them")
def test_sync_gives_the_same_bits_on_fewer_cores(start):
    """The model is large enough for XLA and OpenBLAS to share out their sums."""
    flags = "--model=lstm", "--hidden_size=200", "--kernel=jax", "--optimizer=soap", "--device=cpu"
    flags += "--strategy=sync", "--workers=2", "--batch_size=256", "--num_training_iterations=3"
    processes = [start(*flags, f"--checkpoint_dir=on{n}", cores=CORES[:n]) for n in (1, 2)]
    for process in processes:
        assert process.wait(120) == 0 and "over 2 devices" in process.output(), process.output()
    assert_same(dnc.load("on1").params, dnc.load("on2").params)


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def two_hosts(start, *flags, slurm=False):
    address = f"--coordinator_address={free_address()}"
    processes = []
    for i in range(2):
        # Only process 0 may use its folder: hosts need not share a disk.
        own = [*flags, address, f"--checkpoint_dir=host{i}", "--strategy=sync"]
        if slurm:  # these hosts also have unequal numbers of cores
            own.append("--workers=2")
            step = dict(SLURM_JOB_ID="1", SLURM_STEP_NODELIST="127.0.0.1", SLURM_NTASKS="2")
            step |= dict(SLURM_PROCID=str(i), SLURM_LOCALID=str(i))
            processes.append(start(*own, cores=CORES[: i + 1], **step))
        else:
            processes.append(start(*own, "--num_processes=2", f"--process_id={i}"))
    return processes


def assert_explains_the_loss(survivor):
    assert survivor.wait(60) == 1, survivor.output()
    assert "Error: Lost contact with another process. Start them all again" in survivor.output()
    assert "Traceback" not in survivor.output()


@posix
@pytest.mark.slow
def test_a_host_explains_the_loss_of_one_that_falls_silent(start):
    """No socket closes, so it is JAX's heartbeat that notices, and JAX then aborts."""
    processes = two_hosts(start, *ENDLESS)
    await_line(processes[0], "step 100")
    processes[1].send_signal(signal.SIGSTOP)
    assert_explains_the_loss(processes[0])


@posix
@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_two_hosts_survive_a_kill_and_equal_one(victim, start, cli):
    flags = [*ENDLESS, "--optimizer_epsilon=0.01", "--learning_rate=1e-4", "--batch_size=5"]
    processes = two_hosts(start, *flags)
    await_line(processes[0], "step 100")
    processes[victim].kill()
    assert_explains_the_loss(processes[1 - victim])

    end = f"--num_training_iterations={dnc.load('host0').step + 50}"
    processes = two_hosts(start, *flags, end, slurm=bool(victim))
    assert [process.wait(120) for process in processes] == [0, 0], processes[0].output()
    assert "Resuming" in processes[0].output() and not Path("host1").exists()
    assert cli("train", *flags, end, "--checkpoint_dir=one")[0] == 0
    assert_close(dnc.load("host0").params, dnc.load("one").params, 1e-4)


OWN_OBJECTS = """
import sys, jax, optax, dnc
from helpers import TINY_LSTM, TINY_TASK, random_params, short

address, hosts, host = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
if hosts > 1:
    jax.distributed.initialize(address, hosts, host, coordinator_bind_address=address)
for stop in 10, 30:
    run = dnc.train(
        TINY_LSTM, TINY_TASK, short(999, batch_size=5), f"{hosts}_{host}",
        params=random_params(TINY_LSTM),
        optimizer=optax.sgd(0.1, 0.9),
        loss=lambda ys, batch: dnc.losses.squared_error(ys, batch) / batch.mask.sum(1),
        callbacks=[lambda run: run.step == stop] if host == hosts - 1 else [],
    )
    assert (run.step, run.outcome) == (stop, "stopped")
"""


@posix
@pytest.mark.slow
def test_two_hosts_take_a_users_objects_and_one_can_stop_both(start):
    Path("own.py").write_text(OWN_OBJECTS)
    address, path = free_address(), os.pathsep.join(map(str, [ROOT, ROOT / "tests"]))
    processes = [
        start(address, *place, script="own.py", PYTHONPATH=path) for place in ("20", "21", "10")
    ]
    for process in processes:
        assert process.wait(120) == 0, process.output()
    assert_close(dnc.load("2_0").params, dnc.load("1_0").params, 1e-4)
    assert dnc.load("2_0", best=True).step == dnc.load("1_0", best=True).step


@pytest.mark.slow
def test_importing_changes_nothing_and_leaves_out_flax_and_matplotlib():
    script = """
import sys
import jax
before = dict(jax.config.values)
from dnc import *
import dnc._cli.train, dnc._cli.evaluate
assert all(jax.config.values[name] == value for name, value in before.items())
assert not {"flax", "matplotlib"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 2)  # refused once any array has been made
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
