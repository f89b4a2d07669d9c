"""SLURM's variables, and GPUs that fail to start. Nothing here opens a connection."""

import os
import subprocess
import sys
import types
from pathlib import Path

import jax
import pytest
from helpers import ROOT, TINY_FLAGS

import dnc
from dnc._cli.cluster import Cluster
from dnc._training import placement

STEP = dict(JOB_ID=7, STEP_ID=0, STEP_NODELIST="127.0.0.1", NTASKS=4, PROCID=1, LOCALID=1)
SHELLS = {"salloc": dict(STEP_ID=0xFFFFFFFA), "srun --pty": dict(PTY_PORT=1, TASK_PID=1)}
ALL_FLAGS = dict(coordinator_address="127.0.0.1:1", num_processes=4, process_id=1)


@pytest.fixture
def slurm(monkeypatch):
    def enter(visible=None, **changes):
        variables = {f"SLURM_{n}": str(v) for n, v in (STEP | changes).items() if v is not None}
        variables |= {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
        monkeypatch.setattr(os, "environ", variables)
        monkeypatch.setattr(jax.distributed, "initialize", lambda **_: pytest.fail("it waited"))

    return enter


@pytest.mark.parametrize(
    "variables, size",
    [
        ({}, 4),
        (dict(STEP_NUM_TASKS=2), 2),
        (dict(STEP_NODELIST=None), 1),
        (dict(PTY_PORT=1, TASK_PID="own"), 4),
    ],
    ids=["srun", "a step with fewer tasks than its job", "a batch script", "srun in a shell"],
)
def test_the_processes_that_slurm_started(variables, size, slurm):
    slurm(**{name: os.getpid() if value == "own" else value for name, value in variables.items()})
    assert Cluster().size == size
    assert Cluster(num_processes=1).size == 1


@pytest.mark.parametrize("shell", SHELLS)
def test_an_interactive_shell_trains_alone_unless_told_otherwise(shell, slurm, cli):
    slurm(**SHELLS[shell], PROCID=0)
    code, output, _ = cli("train", *TINY_FLAGS, "--num_training_iterations=0")
    assert code == 0 and "pass --num_processes=4" in output
    assert Cluster(num_processes=4).arguments(gpus=1)["local_device_ids"] == [1]
    # JAX would give each process that is started by hand the shell's one GPU.
    assert Cluster(**ALL_FLAGS).arguments(gpus=1)["cluster_detection_method"] == "deactivate"


def test_another_number_of_processes_than_tasks_needs_every_flag(slurm):
    slurm()
    with pytest.raises(ValueError, match="need coordinator_address"):
        Cluster(num_processes=2)


@pytest.mark.parametrize(
    "variables, wanted, own",
    [
        (dict(visible="0,1,2,3"), 1, [1]),
        (dict(visible="0,1,2,3"), 2, [2, 3]),
        (dict(visible="0,1,2,3", LOCALID=0), 4, [0, 1, 2, 3]),
        (dict(visible="3"), 1, [0]),
        (dict(visible="0", GPUS_PER_TASK=1), 1, [0]),
        (dict(visible="2,3", GPUS_PER_TASK=2), 1, [0, 1]),
        (dict(visible="2,3", TRES_PER_TASK="cpu=4,gres/gpu=2"), 1, [0, 1]),
        (dict(visible="0,1,2,3", GPUS_PER_TASK="h100:2"), 1, [2, 3]),  # with --gpu-bind=none
        ({}, 1, [1]),
    ],
)
def test_each_task_takes_its_own_gpus(variables, wanted, own, slurm):
    slurm(**variables)
    assert Cluster().arguments(wanted)["local_device_ids"] == own
    os.environ["JAX_LOCAL_DEVICE_IDS"] = "0"
    assert "local_device_ids" not in Cluster().arguments(wanted)


def test_too_few_gpus_for_the_tasks_are_refused(slurm):
    slurm(visible="0,1,2")
    with pytest.raises(ValueError, match="share 3 GPUs, too few for 2 each"):
        Cluster().arguments(gpus=2)


def test_hosts_with_unequal_devices_are_refused(monkeypatch):
    cpu = types.SimpleNamespace(platform="cpu")
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(jax, "local_devices", lambda host=0, backend="": [cpu] * (2 + host))
    with pytest.raises(ValueError, match="have 2, 3 devices"):
        placement.place(dnc.TrainConfig(device="cpu", workers=2), 1)


PLUGIN = """
import jax.extend.backend

def fail():
    raise RuntimeError("cuInit failed")

def initialize():
    jax.extend.backend.register_backend_factory("rocm", fail, priority=400, fail_quietly=False)
"""
WITH_A_BROKEN_PLUGIN = """
import dnc, pytest

def train(device):
    return dnc.train(*dnc.recipe(model="lstm", device=device, num_training_iterations=0))

assert train("cpu").outcome == train("auto").outcome == "finished"
with pytest.raises(ValueError, match="device=gpu cannot be used.*cuInit failed"):
    train("gpu")
"""


@pytest.mark.slow
def test_a_plugin_that_fails_leaves_the_cpu_and_says_why():
    """It poses as ROCm's, since JAX skips CUDA's on a machine without an NVIDIA device."""
    Path("jax_plugins").mkdir()
    Path("jax_plugins/broken.py").write_text(PLUGIN)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": ""}
    command = [sys.executable, "-c", WITH_A_BROKEN_PLUGIN]
    output = subprocess.check_output(command, env=environment, text=True)
    assert output.count("Training on the CPU, with no GPU") == output.count("cuInit failed") == 1
