"""What fits in memory. The machine is made to look small, and nothing really runs out."""

import dataclasses
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest
from helpers import MODELS, ROOT, SHIPPED, TINY_LSTM, TINY_TASK, normal, random_params, short

import dnc
from dnc._evaluation.splitting import Splitter
from dnc._objective import footprint
from dnc._runtime import shapes
from dnc._training import plan, sync
from dnc._util import machine

pytestmark = pytest.mark.usefixtures("no_gpu")
MB = 10**6


@pytest.fixture
def free(monkeypatch):
    monkeypatch.setattr(footprint, "_compiler_holds", 1000 * MB)
    return lambda megabytes: monkeypatch.setattr(machine, "usable_memory", lambda: megabytes * MB)


@pytest.fixture
def plain_machine(monkeypatch):
    """It has 8 GB free and no limits, and this process holds 100 MB."""
    held = psutil.Process().memory_info()._replace(rss=100 * MB)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: held)
    memory = psutil.virtual_memory()._replace(available=8000 * MB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(machine, "_CGROUPS", Path())
    monkeypatch.setattr(machine, "_OWN_CGROUPS", Path("own"))
    assert machine.usable_memory() == 8000 * MB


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
    assert machine.usable_memory() == 600 * MB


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
    assert machine.usable_memory() == left


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_a_limit_on_the_address_space(plain_machine, monkeypatch):
    limits = {psutil.RLIMIT_AS: psutil.Process().memory_info().vms + 600 * MB}
    monkeypatch.setattr(psutil.Process, "rlimit", lambda _, kind: [limits.get(kind, -1)])
    assert machine.usable_memory() == 600 * MB


@pytest.fixture
def compiled():
    """The names of the functions that are compiled, in order."""
    names = []

    def record(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield names
    jax.monitoring.unregister_event_duration_listener(record)


def test_the_estimate_counts_the_kernels_own_scratch(kernel):
    config = dataclasses.replace(TINY_LSTM, hidden_size=256)
    arguments = shapes.of_params(config), jax.ShapeDtypeStruct((1, 10_000, 3), np.float32)
    gates = 10_000 * 4 * 256 * 4
    program = jax.jit(dnc.apply, static_argnums=0).trace(config, *arguments)
    assert gates < footprint.Check("", "").measure(program) < 4 * gates


@pytest.mark.parametrize(
    "settings",
    [
        dict(strategy="hogwild"),
        dict(strategy="sync"),
        pytest.param(dict(strategy="hogwild", kernel="jax"), marks=pytest.mark.slow),
        pytest.param(dict(strategy="sync", workers=3), marks=pytest.mark.slow),
        pytest.param(dict(strategy="sync", chunk_length=3), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_checks_compile_nothing_twice(settings, compiled):
    task = dnc.tasks.Copy(num_bits=2, min_length=2, max_length=2)
    params = random_params(TINY_LSTM)
    compiled.clear()
    dnc.train(TINY_LSTM, task, short(2, **settings), params=params, quiet=True)
    assert len([name for name in compiled if name != "jit(stage)"]) == 2  # to update, and to score


def test_a_size_that_would_overflow_in_the_compiler_is_refused(compiled):
    params, huge = random_params(MODELS["dnc"]), dict(memory_size=2 * 10**9)
    config = dataclasses.replace(MODELS["dnc"], **huge)
    compiled.clear()
    with pytest.raises(ValueError, match=r"Scoring needs.*lower memory_size or max_length"):
        dnc.evaluate(config, params, TINY_TASK, kernel="jax")
    assert not compiled


def test_compiling_needs_memory_too(free, monkeypatch):
    monkeypatch.setattr(footprint, "_compiler_holds", 0)
    free(50)
    with pytest.raises(ValueError, match=r"Compiling needs about \d+ MB.*50 MB is free"):
        dnc.evaluate(TINY_LSTM, random_params(TINY_LSTM), TINY_TASK)


@pytest.mark.slow
@pytest.mark.parametrize("name, slots", [("dnc", 400), ("sam", 50_000)])
def test_scores_do_not_depend_on_the_free_memory(name, slots, free, monkeypatch):
    class Watched(dnc.tasks.Copy):
        def tally(self, batch, outputs):
            batches.append(batch.inputs)
            return {}

    def rows_that_fit(*arguments, real=Splitter._rows_that_fit):
        rows.append(real(*arguments))
        return rows[-1]

    monkeypatch.setattr(Splitter, "_rows_that_fit", rows_that_fit)
    config, batches, rows = dataclasses.replace(MODELS[name], memory_size=slots), [], []
    arguments = config, random_params(config), Watched(num_bits=2, max_length=2)
    whole = dnc.evaluate(*arguments, num_sequences=50, kernel="jax")
    free(40)
    in_parts = dnc.evaluate(*arguments, num_sequences=50, kernel="jax")
    assert rows[0] == 50 and rows[-1] < 25
    np.testing.assert_array_equal(*batches)
    assert in_parts.pop("split") == whole.pop("split")
    assert dict(in_parts) == pytest.approx(dict(whole), rel=1e-6)


WIDE = dnc.tasks.Copy(num_bits=200, min_length=100, max_length=100)
WIDE_LSTM = dnc.LSTMConfig(input_size=201, output_size=200, hidden_size=2)


def test_sequences_that_do_not_fit_are_refused_and_not_exchanged_for_others(free):
    free(40)
    with pytest.raises(ValueError, match=r"A batch of 201 steps needs.*max_length"):
        dnc.evaluate(WIDE_LSTM, random_params(WIDE_LSTM), WIDE, num_sequences=64)
    free(70)  # enough for the probe and for training, but not for validation
    with pytest.raises(ValueError, match=r"A batch of 201 steps needs"):
        plan.make(WIDE_LSTM, WIDE, short(1, batch_size=1), 1)


def test_a_run_that_has_begun_is_scored_however_little_is_free(free):
    settings = short(2, batch_size=1, report_interval=1, target_accuracy=1)
    task = dataclasses.replace(WIDE, min_length=10, max_length=10)
    run = dnc.train(WIDE_LSTM, task, settings, quiet=True, callbacks=[lambda run: free(1)])
    assert (run.step, run.scores["num_sequences"]) == (2, 2048)


def test_one_long_sequence_among_many_is_foreseen(free):
    sequences = [np.ones(2)] * 20_000 + [np.ones(100_000)]
    task = dnc.tasks.Arrays(sequences, sequences)
    free(1000)
    with pytest.raises(ValueError, match=r"Training this model needs.*batch_size"):
        dnc.train(dnc.LSTMConfig(input_size=1, output_size=1), task, short(1), "run")
    assert not Path("run").exists()


@pytest.mark.slow
def test_every_shard_of_a_batch_is_counted(free):
    config = dataclasses.replace(MODELS["dnc"], memory_size=512)
    task = dnc.tasks.Copy(num_bits=2, min_length=100, max_length=100)
    settings = dict(batch_size=1, strategy="sync", kernel="jax")
    free(700)
    made = plan.make(config, task, short(1, **settings), 1)
    made.budget.require(sync.Lockstep(made.update, made.feed, made.placement, 1, print).trace)
    with pytest.raises(ValueError, match="workers"):
        dnc.train(config, task, short(1, workers=3, **settings), quiet=True)


@pytest.mark.slow
def test_predictions_are_the_same_in_batches_that_fit(free, compiled):
    inputs = normal(40, 4, 1)
    task = dnc.tasks.Arrays(inputs, inputs)
    config = dataclasses.replace(MODELS["dnc"], input_size=1, output_size=1, memory_size=400)
    run = dnc.Run(config=config, params=random_params(config), task=task, train_config=short(0))
    whole = dnc.predict(run, inputs, kernel="jax")
    compiled.clear()
    dnc.predict(run, inputs, kernel="jax")
    assert not compiled
    free(20)
    np.testing.assert_allclose(dnc.predict(run, inputs, kernel="jax"), whole, atol=1e-6)
    assert compiled
    run = dataclasses.replace(run, config=dataclasses.replace(config, memory_size=4000))
    with pytest.raises(ValueError, match=r"Predicting needs about \d+ MB.*20 MB is free"):
        dnc.predict(run, inputs, kernel="jax")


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
