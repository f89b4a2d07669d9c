"""Carrying a state from call to call, and resetting it within one."""

import dataclasses

import jax
import numpy as np
import pytest
from helpers import (
    EVERY_MODEL,
    MODELS,
    assert_close,
    assert_same,
    normal,
    random_params,
    random_state,
    reals,
)

import dnc

DNC = MODELS["dnc"]
every_path = pytest.mark.parametrize(
    "name, path",
    [
        *((name, "auto") for name in MODELS),
        ("lstm", "jax"),
        pytest.param("gru", "jax", marks=pytest.mark.slow),  # test_baselines.py has the other two
    ],
)


@every_path
def test_chunks_and_single_steps_equal_one_call_gradients_and_all(name, path):
    config, batch, lengths = EVERY_MODEL[name], normal(3, 7, 3), np.array([7, 2, 5])

    def total(params, state, *cuts):
        outputs = []
        for start, end in zip((0, *cuts), (*cuts, 7), strict=True):
            left = np.clip(lengths - start, 0, end - start)
            state, ys = dnc.apply_with_state(
                config, params, batch[:, start:end], state=state, lengths=left, kernel=path
            )
            outputs.append(ys)
        results = state, jax.numpy.concatenate(outputs, 1)
        return sum((leaf**2).sum() for leaf in jax.tree.leaves(reals(results))), results

    gradient = jax.grad(total, (0, 1), has_aux=True, allow_int=True)
    arrays = random_params(config), random_state(config, 3)
    whole, cut = (jax.jit(lambda *a, c=cuts: gradient(*a, *c))(*arrays) for cuts in [(), (3, 4)])
    assert_close((reals(cut[0]), cut[1]), (reals(whole[0]), whole[1]), 1e-4)


@every_path
def test_a_reset_starts_a_new_episode_and_stops_the_gradient(name, path):
    config, batch = EVERY_MODEL[name], normal(2, 30, 3)
    params, state = random_params(config), random_state(config, 2)
    resets = np.arange(30) == np.array([[13], [0]])

    def late(batch, state):
        ys = dnc.apply_with_state(config, params, batch, state=state, resets=resets, kernel=path)[1]
        return ys[0, 13:].sum() + ys[1].sum(), ys

    (d_batch, d_state), ys = jax.jit(jax.grad(late, (0, 1), has_aux=True, allow_int=True))(
        batch, state
    )
    episodes = np.stack([np.roll(batch[0], -13, 0), batch[1]])
    apart = dnc.apply(config, params, episodes, kernel=path)
    assert_close((ys[0, 13:], ys[1]), (apart[0, :17], apart[1]), 1e-5)
    assert not d_batch[0, :13].any() and d_batch[0, 13].all()
    assert not any(leaf.any() for leaf in jax.tree.leaves(reals(d_state)))


@pytest.mark.parametrize("path", ["auto", "jax"])
def test_no_steps_leave_a_state_as_it_was(path):
    params, state = random_params(DNC), random_state(DNC, 2)
    flagged = dict(lengths=[0, 0], resets=np.ones((2, 3), bool))
    for time, options in (3, flagged), (0, {}):
        batch = normal(2, time, 3)
        after, _ = dnc.apply_with_state(DNC, params, batch, state=state, kernel=path, **options)
        assert_same(after, state)
    fresh, _ = dnc.apply_with_state(DNC, params, normal(2, 3, 3), kernel=path, **flagged)
    assert_same(fresh, dnc.initial_state(DNC, params, batch_size=2))


def test_a_wrong_state_or_wrong_resets_name_the_right_ones():
    params, batch = random_params(DNC), normal(2, 4, 3)
    cases = {
        r"a NTMState.*It takes a DNCState": dict(state=random_state(MODELS["ntm"], 2)),
        r"to be \(2, 5\), but that is \(3, 5\).*batch_size=2": dict(state=random_state(DNC, 3)),
        r"that is \(5,\).*batch_size=2": dict(state=dnc.initial_state(DNC, params)),
        r"memory to be \(2, 6, 4\), but that is \(2, 9, 4\)": dict(
            state=random_state(dataclasses.replace(DNC, memory_size=9), 2)
        ),
        r"shape \[2, 4\].*bool of shape \[4, 2\]": dict(resets=np.zeros((4, 2), bool)),
        r"booleans.*float32 of shape": dict(resets=np.zeros((2, 4), np.float32)),
    }
    for message, options in cases.items():
        with pytest.raises(ValueError, match=message):
            dnc.apply_with_state(DNC, params, batch, **options)
    with pytest.raises(ValueError, match="does not fit the parameters"):
        dnc.apply_with_state(DNC, object(), batch)


def test_an_eager_step_is_traced_once(monkeypatch):
    config = dataclasses.replace(DNC, memory_size=7)
    params, checked, check = random_params(config), [], dnc._runtime.arguments.params
    monkeypatch.setattr(dnc._runtime.arguments, "params", lambda *a: checked.append(check(*a)))
    state = dnc.initial_state(config, params)
    for x in normal(5, 3):
        state, _ = dnc.step(config, params, state, x)
    assert len(checked) == 1


@pytest.mark.parametrize("name", ["dnc", "ntm", "lstm", "sam", "sdnc", "gru"])
def test_a_nan_stays_in_the_later_steps_of_its_episode(name):
    config, batch = EVERY_MODEL[name], normal(2, 30, 3)
    params, state = random_params(config), random_state(config, 2)
    resets = np.arange(30) == np.array([[13], [0]])
    expected = np.array(dnc.apply_with_state(config, params, batch, state=state, resets=resets)[1])
    batch[0, 5] = expected[0, 5:13] = np.nan
    state = jax.tree.map(np.array, state)
    for leaf in jax.tree.leaves(reals(state)):
        leaf[1] = np.nan
    ys = dnc.apply_with_state(config, params, batch, state=state, resets=resets)[1]
    np.testing.assert_array_equal(ys, expected)
