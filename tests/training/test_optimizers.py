"""SOAP against a plain statement of its algorithm, and both matrix optimizers in the trainer."""

import jax
import numpy as np
import optax
import pytest
from helpers import (
    TINY_LSTM,
    TINY_TASK,
    Echo,
    Linear,
    assert_close,
    assert_same,
    normal,
    random_params,
    short,
)

import dnc
from dnc._training.optimizers import optimizers, soap
from dnc._util import trees

B1, B2, EPS, INTERVAL = 0.9, 0.8, 1e-8, 3


def stated(gradients, rotates_rows=True):
    """Yields the directions for a matrix, in NumPy."""
    first, *rest = gradients
    yield 0 * first
    left, right = (1 - B2) * first @ first.T, (1 - B2) * first.T @ first
    q_left, q_right = (np.linalg.svd(covariance)[0] for covariance in (left, right))
    m = v = 0
    for t, g in enumerate(rest, 1):
        q_left = q_left if rotates_rows else np.eye(len(g))
        m = B1 * m + (1 - B1) * g
        v = B2 * v + (1 - B2) * (q_left.T @ g @ q_right) ** 2
        rotated = q_left.T @ m @ q_right / (1 - B1**t) / (np.sqrt(v / (1 - B2**t)) + EPS)
        yield q_left @ rotated @ q_right.T
        left, right = B2 * left + (1 - B2) * g @ g.T, B2 * right + (1 - B2) * g.T @ g
        if t % INTERVAL == 0:
            q_left, q_right = np.linalg.qr(left @ q_left)[0], np.linalg.qr(right @ q_right)[0]


def directions(transformation, gradients):
    state, update = transformation.init(gradients[0]), jax.jit(transformation.update)
    with jax.numpy_dtype_promotion("standard"):
        for gradient in gradients:
            direction, state = update(gradient, state)
            yield direction


@pytest.mark.parametrize("rows, longest", [(5, 9), (4, 9), (3, 9), (7, 4)])
def test_soap_follows_its_algorithm(rows, longest, x64, monkeypatch):
    """Sides differ by at most one, or the first gradient would leave the bases undecided."""
    monkeypatch.setattr(soap, "LONGEST_SIDE", longest)
    gradients = list(normal(11, rows, 4, dtype=float))
    ours = directions(soap.scale_by_soap(B1, B2, EPS, INTERVAL), gradients)
    assert_close(list(ours), list(stated(gradients, rows <= longest)), 1e-6)


def test_soap_is_adam_for_what_is_no_matrix():
    gradients = [{"b": normal(3, seed=i), "s": normal(2, 2, 2, seed=i)} for i in range(5)]
    _, *ours = directions(soap.scale_by_soap(B1, B2), gradients)
    assert_close(ours, list(directions(optax.scale_by_adam(B1, B2), gradients[1:])), 1e-5)


@pytest.mark.parametrize("name", ["muon", "soap", "own"])
def test_every_product_has_full_precision_on_a_gpu(name):
    params = {"w": normal(4, 3)}
    if name == "own":
        optimizer = optimizers.Own(optax.contrib.muon(1e-3), params, 1)
    else:
        optimizer = optimizers.BuiltIn(short(1, optimizer=name), params, 1)
    flat = trees.ravel(params)
    with jax.numpy_dtype_promotion("standard"):
        traced = jax.jit(optimizer.update).trace(
            flat, optimizer.shapes, flat, 0.0, np.uint32(0), 1.0
        )
        lines = traced.lower(lowering_platforms=("cuda",)).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line]
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)


def test_the_rate_warms_up_evenly():
    """Under a constant gradient, each of Adam's steps is as long as the rate."""
    config = Linear(input_size=3, output_size=2)
    settings = short(6, optimizer="adam", learning_rate=0.5, warmup_iterations=4, report_interval=1)
    biases = [0.0]
    dnc.train(
        config,
        Echo(),
        settings,
        quiet=True,
        params={"w": np.zeros((4, 2))},
        loss=lambda outputs, batch: outputs[:, 0, 0],
        callbacks=[lambda run: biases.append(float(run.params["w"][0, 0]))],
    )
    assert -np.diff(biases) == pytest.approx([0.125, 0.25, 0.375, 0.5, 0.5, 0.5], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["muon", "soap"])
def test_a_resume_keeps_the_optimizer_and_its_bits(name, cli):
    settings = dict(optimizer=name, weight_decay=0.1, decay_iterations=50)
    whole = dnc.train(TINY_LSTM, TINY_TASK, short(45, **settings), quiet=True)
    dnc.train(TINY_LSTM, TINY_TASK, short(13, **settings), "run", quiet=True)
    flags = "--checkpoint_dir=run", "--device=cpu", "--num_training_iterations=45"
    assert f"{name} at 0.003" in cli("train", *flags)[1]
    assert_same(dnc.load("run").params, whole.params)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["muon", "soap"])
def test_racing_workers_learn_across_a_resume(name):
    settings = dict(optimizer=name, workers=2, oversubscribe=True, early_stop=True)
    dnc.train(TINY_LSTM, Echo(), short(25, **settings), "run", quiet=True)
    run = dnc.train(TINY_LSTM, Echo(), short(5000, **settings), "run", quiet=True)
    assert (run.outcome, run.dropped) == ("solved", 0)


@pytest.mark.slow
@pytest.mark.parametrize("name, bias_share", [("adam", 0.75), ("muon", 1), ("soap", 1)])
def test_the_matrix_optimizers_decay_only_matrices(name, bias_share):
    start = random_params(TINY_LSTM)
    settings = short(1, optimizer=name, learning_rate=0.5, weight_decay=0.5)
    flat = dict(params=start, loss=lambda outputs, batch: 0 * outputs[:, 0, 0])
    layer = dnc.train(TINY_LSTM, Echo(), settings, quiet=True, **flat).params["output"]
    expected = {"w": 0.75 * start["output"]["w"], "b": bias_share * start["output"]["b"]}
    assert_close(layer, expected, 1e-6)


@pytest.mark.slow
def test_muon_is_optaxs():
    own = optax.chain(optax.clip_by_global_norm(10), optax.contrib.muon(3e-3, consistent_rms=0.2))
    named = dnc.train(TINY_LSTM, Echo(), short(5, optimizer="muon"), quiet=True)
    given = dnc.train(TINY_LSTM, Echo(), short(5), optimizer=own, quiet=True)
    assert_close(named.params, given.params, 1e-5)


def test_what_a_preset_tuned_for_one_optimizer_goes_with_it():
    def schedule(**settings):
        train = dnc.recipe("repeat_copy", preset="paper", **settings)[2]
        return train.optimizer, train.base_learning_rate, train.decay_iterations

    assert schedule() == schedule(optimizer="muon") == ("muon", 0.01, 8000)
    assert schedule(optimizer="adam") == ("adam", None, 20_000)
    assert schedule(model="lstm", optimizer="muon") == ("muon", None, 8000)
    assert schedule(decay_iterations=7) == ("muon", 0.01, 7)
