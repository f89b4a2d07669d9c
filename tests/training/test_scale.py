"""Several devices and seeds, and the code that a GPU runs."""

import dataclasses
import functools
import types

import jax
import numpy as np
import pytest
from helpers import (
    EVERY_MODEL,
    TINY_LSTM,
    TINY_TASK,
    Linear,
    assert_close,
    assert_same,
    normal,
    random_params,
    short,
)

import dnc
from dnc._objective.runner import Runner
from dnc._runtime import devices
from dnc._training import placement, plan, sync
from dnc._training.optimizers import soap
from dnc._util import trees

# A large epsilon keeps RMSProp from magnifying the rounding of gradients that are nearly zero.
STEADY = dict(optimizer_epsilon=0.01)


@pytest.mark.parametrize("config", EVERY_MODEL.values(), ids=EVERY_MODEL)
@pytest.mark.slow
def test_the_training_step_lowers_for_cuda(config):
    one = plan.make(config, TINY_TASK, short(1), 1).update
    objective = dataclasses.replace(one.objective, model=Runner(config, "auto", "gpu", (4, 5)))
    one = dataclasses.replace(one, objective=objective)
    start = trees.ravel(random_params(config)), one.start(one.optimizer.init(None), 0, 0, 0, 0)
    state = jax.tree.map(lambda x: np.stack([x, x]), start)
    step = jax.jit(functools.partial(sync.many_updates, one), donate_argnums=0)
    exported = jax.export.export(step, platforms=["cuda"])(
        state, np.ones((2, 10), bool), normal(2, 10, 4, 5, 6)
    )
    products = [line for line in exported.mlir_module().splitlines() if "dot_general %" in line]
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name == "dnc" else pytest.mark.slow) for name in EVERY_MODEL],
)
def test_every_device_gives_the_cpus_answers(name, device):
    """The reference takes single steps in float64, so it is a different program even on the CPU."""
    config = EVERY_MODEL[name]

    def with_gradient(model, params, batch):
        def loss(params):
            outputs = model(params, batch)
            return (outputs**2).sum(), outputs

        return jax.jit(jax.grad(loss, has_aux=True))(params)

    def by_steps(params, xs):
        start = dnc.initial_state(config, params)
        return jax.lax.scan(functools.partial(dnc.step, config, params), start, xs)[1]

    arrays = random_params(config), normal(4, 6, 3)
    actual = with_gradient(functools.partial(dnc.apply, config), *arrays)
    with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64(True):
        exact = jax.tree.map(lambda array: array.astype(np.float64), arrays)
        with jax.numpy_dtype_promotion("standard"):  # JAX's attention has a float32 softmax
            expected = with_gradient(jax.vmap(by_steps, (None, 0)), *exact)
    assert {place.platform for place in actual[1].devices()} == {device}
    assert (actual[1].dtype, expected[1].dtype) == (np.float32, np.float64)
    assert_close(actual, expected, 1e-4)


@pytest.mark.slow
def test_sharding_a_batch_that_does_not_divide(capsys):
    config = dnc.DNCConfig(input_size=3, output_size=2, hidden_size=8, bypass_dropout=0.2)
    settings = dict(strategy="sync", batch_size=7, oversubscribe=True, **STEADY)
    one, three = (dnc.train(config, TINY_TASK, short(20, workers=n, **settings)) for n in (1, 3))
    assert "sync over 3 devices" in capsys.readouterr().out
    assert_close(three.params, one.params, 1e-4)
    assert three.metrics[-1]["loss"] == pytest.approx(one.metrics[-1]["loss"], rel=1e-5)


@pytest.fixture(params=["threads", "vmapped"])
def engine(request, monkeypatch):
    """The second runs the accelerator's code, with its long dispatches and prefetch, on the CPU."""
    if request.param == "vmapped":
        monkeypatch.setattr(placement.Placement, "accelerated", True)


@pytest.fixture(scope="module")
def alone():
    return [
        dnc.train(TINY_LSTM, TINY_TASK, short(37, seed=s, **STEADY), quiet=True) for s in (3, 4)
    ]


@pytest.mark.slow
def test_seeds_equal_separate_runs_and_resume_from_different_steps(alone, engine, device):
    dnc.train(
        TINY_LSTM, TINY_TASK, short(13, seed=4, device=device, **STEADY), "run/seed_4", quiet=True
    )
    settings = short(37, seed=3, device=device, report_interval=25, **STEADY)
    runs = dnc.train_seeds(TINY_LSTM, TINY_TASK, settings, "run", seeds=2, quiet=True)
    for run, expected in zip(runs, alone, strict=True):
        assert_close(run.params, expected.params, 1e-4)
        assert_same(dnc.load(run.directory).params, run.params)


def test_vmapped_seeds_renew_soaps_bases_only_when_due_even_after_one_has_ended(monkeypatch):
    config, renewals, next_basis = Linear(input_size=3, output_size=2), [], soap._next_basis
    settings = short(40, optimizer="soap", device="cpu", **STEADY)
    alone = dnc.train(config, TINY_TASK, settings, quiet=True)
    dnc.train(config, TINY_TASK, dataclasses.replace(settings, seed=1), "run/seed_1", quiet=True)

    def counted(side):
        jax.debug.callback(lambda: renewals.append(1))
        return next_basis(side)

    monkeypatch.setattr(soap, "_next_basis", counted)
    monkeypatch.setattr(placement.Placement, "accelerated", True)
    runs = dnc.train_seeds(config, TINY_TASK, settings, "run", seeds=2, quiet=True)
    assert len(renewals) == 2 * 2  # sides, at the ended seed's update 40 and the other's 20
    assert_close(runs[0].params, alone.params, 1e-4)


def test_a_seed_that_diverges_harms_no_other(engine):
    class Unlucky(dnc.LSTMConfig):
        def init(self, key):
            poison = jax.numpy.where(jax.random.key_data(key)[1] == 1, np.nan, 0)
            return jax.tree.map(lambda x: x + poison, super().init(key))

    config = Unlucky(input_size=3, output_size=2, hidden_size=8)
    runs = dnc.train_seeds(config, TINY_TASK, short(100), seeds=3, quiet=True)
    assert [(run.outcome, run.dropped) for run in runs] == [
        ("finished", 0),
        ("diverged", 50),
        ("finished", 0),
    ]
    assert runs[2].metrics[-1]["loss"] < runs[2].metrics[0]["loss"]


@pytest.mark.parametrize(
    "environment, plugin, driver, cause",
    [
        ({}, False, True, "no CUDA plugin"),
        ({}, True, False, "no NVIDIA driver"),
        ({"CUDA_VISIBLE_DEVICES": ""}, True, True, "CUDA_VISIBLE_DEVICES='' hides"),
        ({"JAX_PLATFORMS": "cpu"}, True, True, "JAX_PLATFORMS=cpu hides"),
        ({}, True, True, "could not start one .it is on fire"),
    ],
)
def test_an_unusable_gpu_says_why(environment, plugin, driver, cause, monkeypatch):
    def local_devices(backend):
        raise RuntimeError("it is on fire")

    monkeypatch.setattr(devices.os, "environ", environment)
    monkeypatch.setattr(devices, "_first_failure", [])
    monkeypatch.setattr(devices, "_has_plugin", lambda: plugin)
    monkeypatch.setattr(devices, "_has_driver", lambda: driver)
    monkeypatch.setattr(jax, "local_devices", local_devices)
    with pytest.raises(ValueError, match=cause):
        devices.find("gpu")


def test_choosing_among_gpus(monkeypatch):
    cards = [types.SimpleNamespace(platform="gpu", process_index=0, id=i) for i in range(2)]
    monkeypatch.setattr(devices, "gpus", lambda: cards)
    assert devices.find("gpu:1") == cards[1:]
    with pytest.raises(ValueError, match="no such index"):
        devices.find("gpu:2")
    assert placement.place(dnc.TrainConfig(), 1) == placement.Placement("sync", (cards[0],))
    assert placement.place(dnc.TrainConfig(device="gpu", workers=2), 1).devices == tuple(cards)
    assert placement.place(dnc.TrainConfig(workers=32), 1).strategy == "hogwild"
