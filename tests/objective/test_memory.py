"""What fits in memory. The machine is made to look small, and nothing really runs out."""

import dataclasses
import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest
from helpers import MODELS, ROOT, SHIPPED, TINY_LSTM, assert_close, normal, random_params, short

import dnc
from dnc._evaluation import scorer
from dnc._objective import footprint
from dnc._runtime import shapes
from dnc._training import plan
from dnc._util import machine as _machine
from dnc.tasks._adapter import Adapted

MB = 10**6


@pytest.fixture
def free(monkeypatch):
    return lambda megabytes: monkeypatch.setattr(_machine, "usable_memory", lambda: megabytes * MB)


@pytest.fixture
def plain_machine(monkeypatch):
    """It has 8 GB free and no limits, and this process holds 100 MB."""
    held = psutil.Process().memory_info()._replace(rss=100 * MB)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: held)
    machine = psutil.virtual_memory()._replace(available=8000 * MB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(_machine, "_CGROUPS", Path())
    monkeypatch.setattr(_machine, "_OWN_CGROUPS", Path("own"))
    assert _machine.usable_memory() == 8000 * MB


CONTAINERS = {
    "version 2": {
        "own": "0::/job/step",
        "job/step/memory.max": "max",
        "job/memory.max": 1000 * MB,
        "job/memory.current": 900 * MB,
        "job/memory.stat": f"anon 1\ninactive_file {300 * MB}\nactive_file {200 * MB}",
    },
    "version 1": {
        "own": "4:memory:/job",
        "memory/job/memory.limit_in_bytes": 1000 * MB,
        "memory/job/memory.usage_in_bytes": 900 * MB,
        "memory/job/memory.stat": f"inactive_file 5\ntotal_inactive_file {500 * MB}",
    },
    "its use is hidden": {"own": "0::/", "memory.max": 700 * MB},
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_container_has_what_it_does_not_use(name, plain_machine):
    for path, text in CONTAINERS[name].items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(f"{text}\n")
    assert _machine.usable_memory() == 600 * MB


@pytest.mark.parametrize(
    "variables, left",
    [
        (dict(SLURM_MEM_PER_NODE="1024"), 2**30 - 100 * MB),
        (dict(SLURM_MEM_PER_CPU="256", SLURM_CPUS_ON_NODE="4"), 2**30 - 100 * MB),
        (dict(SLURM_MEM_PER_NODE="0"), 8000 * MB),  # the whole node
    ],
)
def test_a_job_has_what_it_asked_for(variables, left, plain_machine):
    os.environ.update(variables)
    assert _machine.usable_memory() == left


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_a_limit_on_the_address_space(plain_machine, monkeypatch):
    limits = {psutil.RLIMIT_AS: psutil.Process().memory_info().vms + 600 * MB}
    monkeypatch.setattr(psutil.Process, "rlimit", lambda _, kind: [limits.get(kind, -1)])
    assert _machine.usable_memory() == 600 * MB


@pytest.mark.parametrize("name", ["dnc", pytest.param("ntm", marks=pytest.mark.slow), "lstm"])
def test_the_estimate_is_a_little_above_what_xla_allocates(name):
    sizes = {"hidden_size": 256} if name == "lstm" else {"memory_size": 128}
    config = dataclasses.replace(MODELS[name], **sizes)
    arguments = shapes.of_params(config), jax.ShapeDtypeStruct((16, 200, 3), np.float32)
    gradient = jax.grad(lambda *arrays: dnc.apply(config, *arrays, kernel="jax").sum())
    figures = jax.jit(gradient).lower(*arguments).compile().memory_analysis()
    allocated = figures.temp_size_in_bytes + figures.output_size_in_bytes
    assert allocated < footprint.of(gradient, *arguments).running < 2 * allocated


def test_the_estimate_counts_the_kernels_own_scratch(kernel):
    config = dataclasses.replace(TINY_LSTM, hidden_size=256)
    arguments = shapes.of_params(config), jax.ShapeDtypeStruct((1, 10_000, 3), np.float32)
    gates = 10_000 * 4 * 256 * 4
    found = footprint.of(functools.partial(dnc.apply, config), *arguments)
    assert gates < found.running < 4 * gates


WIDE = dnc.tasks.Copy(num_bits=200, min_length=100, max_length=100)
WIDE_LSTM = dnc.LSTMConfig(input_size=201, output_size=200, hidden_size=2)


def test_scores_are_the_same_in_batches_that_fit(free, monkeypatch):
    class Counting(dnc.tasks.Copy):
        def tally(self, batch, outputs):
            sizes.append(len(outputs))
            return {}

    task, sizes = Counting(**dataclasses.asdict(WIDE)), []
    arguments = WIDE_LSTM, random_params(WIDE_LSTM), task
    whole = dnc.evaluate(*arguments, num_sequences=50)
    free(200)
    in_parts, at_once = dict(dnc.evaluate(*arguments, num_sequences=50)), dict(whole)
    assert in_parts.pop("split") == at_once.pop("split")
    assert_close(in_parts, at_once, 1e-5)
    assert sizes[0] == sum(sizes[1:]) == 50 and max(sizes[1:]) < 25


def test_a_part_of_a_batch_keeps_the_fields_that_a_task_adds():
    @dataclasses.dataclass(frozen=True)
    class Named(dnc.tasks.Batch):
        names: list
        source: str

    part = scorer._rows_of(Named(*normal(3, 3, 2), ["a", "b", "c"], "abc"), slice(2, 4))
    assert (part.mask.shape, part.names, part.source) == ((1, 2), ["c"], "abc")


def test_a_run_that_has_begun_is_scored_however_little_is_free(free):
    settings = short(2, batch_size=1, report_interval=1, target_accuracy=1)
    task = dataclasses.replace(WIDE, min_length=20, max_length=20)
    run = dnc.train(WIDE_LSTM, task, settings, quiet=True, callbacks=[lambda run: free(1)])
    assert (run.step, run.scores["num_sequences"]) == (2, 2048)


def test_held_out_sequences_are_drawn_in_batches_that_fit(free):
    free(40)
    assert [len(batch.mask) for batch in Adapted(WIDE).scored("test", 64)] == [32, 32]


def test_one_long_sequence_among_many_is_foreseen(free):
    sequences = [np.ones(2)] * 20_000 + [np.ones(100_000)]
    task = dnc.tasks.Arrays(sequences, sequences)
    free(1000)
    with pytest.raises(ValueError, match=r"Training this model needs.*batch_size"):
        dnc.train(dnc.LSTMConfig(input_size=1, output_size=1), task, short(1), "run")
    assert not Path("run").exists()


def test_rows_that_are_added_to_divide_a_batch_are_counted(free):
    config = dataclasses.replace(MODELS["dnc"], memory_size=512)
    task = dnc.tasks.Copy(num_bits=2, min_length=200, max_length=200)
    settings = dict(batch_size=1, strategy="sync", kernel="jax")
    free(1500)
    plan.make(config, task, short(1, **settings), 1)
    with pytest.raises(ValueError, match="workers"):
        plan.make(config, task, short(1, workers=3, **settings), 1)


def test_predictions_are_the_same_in_batches_that_fit(free):
    inputs = normal(40, 100, 1)
    task = dnc.tasks.Arrays(inputs, np.zeros((40, 100), int), num_classes=2000)
    config = dnc.LSTMConfig(input_size=1, output_size=2000, hidden_size=2)
    run = dnc.Run(config=config, params=random_params(config), task=task, train_config=short(0))
    whole = dnc.predict(run, inputs)
    free(250)
    np.testing.assert_array_equal(dnc.predict(run, inputs), whole)
    dnc.predict(run, inputs[:1])
    free(50)  # too little to compile in, but that is done
    np.testing.assert_array_equal(dnc.predict(run, inputs[:1]), whole[:1])
    free(250)
    with pytest.raises(ValueError, match=r"Predicting needs about [\d.]+ GB.*250 MB is free"):
        dnc.predict(run, normal(1, 30_000, 1))


@pytest.mark.parametrize(
    "model, flags, message",
    [
        ("copy", "--memory_size=8000", "Scoring.*lower --memory_size or --max_length"),
        ("copy", "--memory_size=2000 --plots=out", "Drawing.*lower --memory_size.*drop --plots"),
        ("babi1", "--memory_size=8000 --story=where?", "Predicting.*lower --memory_size"),
    ],
)
def test_what_does_not_fit_names_the_flag(model, flags, message, free, cli):
    free(500)
    code, _, error = cli("evaluate", f"--checkpoint_dir={SHIPPED}/dnc_{model}.npz", *flags.split())
    assert code == 2 and re.search(message, error)


SMALL_MACHINE = """
import atexit, pathlib, re, sys, psutil
from dnc._cli import evaluate, train
from dnc.tasks import _adapter

_adapter._HELD_OUT_SEQUENCES = 64

def free(real=psutil.virtual_memory):
    return real()._replace(available=800 * 10**6 - psutil.Process().memory_info().rss)

@atexit.register
def record_peak():
    status = pathlib.Path("/proc/self/status").read_text()
    pathlib.Path("peak").write_text(re.search(r"VmHWM:\\s*(\\d+)", status)[1])

psutil.virtual_memory = free
globals()[sys.argv.pop(1)].main()
"""
COPY = f"--checkpoint_dir={SHIPPED}/dnc_copy.npz"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "command",
    [
        f"evaluate {COPY} --num_sequences=32 --min_length=4000 --max_length=4000",
        f"evaluate {COPY} --num_sequences=1 --memory_size=800 --min_length=20 --plots=out",
        "train --task=copy --min_length=400 --max_length=400 --batch_size=48 --max_seconds=0.01",
    ],
    ids=["scoring", "plots", "training"],
)
def test_what_is_accepted_fits(command):
    """Each takes most of a machine of 800 MB, or would take more in one batch."""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"}
    words = sys.executable, "-c", SMALL_MACHINE, *command.split()
    subprocess.run(words, env=environment, check=True)
    assert 1024 * int(Path("peak").read_text()) < 800 * MB
