"""A loss that takes each sequence's history."""

import dataclasses
import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import TINY_LSTM, TINY_TASK, assert_close, random_params, short

import dnc
from dnc._objective import footprint
from dnc._objective.objective import reads_history

DNC = dnc.DNCConfig(input_size=3, output_size=2, hidden_size=5, memory_size=4, word_size=3)
STEPS = np.array([[5], [3]])
BATCH = dnc.tasks.Batch(
    np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32),
    np.ones((2, 5, 2), np.float32),
    np.float32(np.arange(1, 6) == STEPS),
)


class Two:
    """The same two sequences, of which one is padded."""

    input_size, output_size = 3, 2

    def sample(self, rng, batch_size):
        return jax.tree.map(lambda array: array[np.arange(batch_size) % 2], BATCH)


def of_one(history):
    """What one step costs: a gate, a head, the links and an output."""
    shut, reads = 1 - history.gates["write_gate"][..., 0], history.state.read_weights[..., 0, 1]
    return shut + reads + 3 * history.state.link[..., 0, 1, 0] + history.output[..., 0] ** 2


def looking(outputs, batch, history):
    return jnp.where(history.live, of_one(history), 0).sum(1)


def by_trace(params):
    traces = (dnc.trace(DNC, params, BATCH.inputs[i, : STEPS[i, 0]]) for i in range(2))
    return sum(of_one(history).sum() for history in traces) / 2


@pytest.mark.parametrize(
    "settings",
    [
        {},
        pytest.param(dict(kernel="jax"), marks=pytest.mark.slow),
        pytest.param(dict(strategy="hogwild"), marks=pytest.mark.slow),
        pytest.param(dict(workers=2, strategy="sync", oversubscribe=True), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_trainer_follows_the_gradient_through_the_history(settings):
    start, own = random_params(DNC), dict(optimizer=optax.sgd(1.0), loss=looking, quiet=True)
    run = dnc.train(DNC, Two(), short(1, **dict(settings, batch_size=2)), params=start, **own)
    gradient = jax.jit(jax.grad(by_trace))(start)
    assert_close(jax.tree.map(np.subtract, start, run.params), gradient, 1e-4)
    assert run.scores["loss"] == pytest.approx(float(jax.jit(by_trace)(run.params)), 1e-4)


def test_padding_is_zero_and_other_scores_are_unchanged():
    def usage(outputs, batch, history):
        return history.state.usage.sum((1, 2))

    params = random_params(DNC)
    scores = dnc.evaluate(DNC, params, Two(), num_sequences=2, loss=usage)
    whole = jax.vmap(functools.partial(dnc.trace, DNC, params))(BATCH.inputs).state.usage
    assert scores.pop("loss") == pytest.approx(float(whole[0].sum() + whole[1, :3].sum()) / 2, 1e-5)
    plain = dnc.evaluate(DNC, params, Two(), num_sequences=2)
    assert scores.bits_per_sequence == pytest.approx(plain.bits_per_sequence, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config, settings",
    [
        (dataclasses.replace(DNC, bypass_dropout=0.3), {}),
        (DNC, dict(chunk_length=2)),
        (dataclasses.replace(DNC, backward_size=2), dict(grow_memory=True)),
        (dnc.TransformerConfig(input_size=3, output_size=2, hidden_size=8), {}),
        (dnc.SDNCConfig(input_size=3, output_size=2, hidden_size=5, memory_size=16), {}),
    ],
    ids=["dropout", "chunks", "backward", "transformer", "sparse"],
)
def test_an_unused_history_changes_nothing(config, settings):
    def ignoring(outputs, batch, history):
        return dnc.losses.sigmoid_cross_entropy(history.output, batch)

    own = dict(optimizer=optax.sgd(0.1), params=random_params(config), quiet=True)
    plain, recorded = (
        dnc.train(config, Two(), short(3, **settings), loss=loss, **own).params
        for loss in (None, ignoring)
    )
    assert_close(recorded, plain, 1e-4)


@pytest.mark.slow
def test_a_tasks_default_loss_may_read_it_and_a_resume_notices_a_change():
    task = Two()
    task.default_loss = looking
    params = random_params(DNC)
    scores = dnc.evaluate(DNC, params, task, num_sequences=2)
    assert scores.loss == pytest.approx(float(by_trace(params)), 1e-5)

    def doubled(outputs, batch, history):
        return looking(outputs, batch, history) + history.gates["free_gate"].sum((1, 2))

    dnc.train(DNC, task, short(0), "run", loss=looking, quiet=True)
    dnc.train(DNC, task, short(0), "run", loss=looking, quiet=True)
    with pytest.warns(UserWarning, match="another loss"):
        dnc.train(DNC, task, short(0), "run", loss=doubled, quiet=True)


@pytest.mark.parametrize(
    "config, settings",
    [
        (dataclasses.replace(DNC, bypass_dropout=0.3, layer_norm=True), {}),
        pytest.param(dataclasses.replace(DNC, clip_value=0.02), {}, marks=pytest.mark.slow),
        pytest.param(dataclasses.replace(DNC, gate_threshold=0.45), {}, marks=pytest.mark.slow),
        pytest.param(DNC, dict(chunk_length=2), marks=pytest.mark.slow),
        pytest.param(dataclasses.replace(DNC, backward_size=2), {}, marks=pytest.mark.slow),
        pytest.param(dnc.NTMConfig(input_size=3, output_size=2), {}, marks=pytest.mark.slow),
        pytest.param(dnc.SAMConfig(input_size=3, output_size=2), {}, marks=pytest.mark.slow),
    ],
    ids=["options", "clip", "shut", "chunks", "backward", "ntm", "sam"],
)
def test_a_loss_of_the_gates_keeps_the_kernel_and_has_the_historys_gradient(
    config, settings, kernel
):
    def of_gates(outputs, batch, gates):
        cost = sum(jnp.sin(each).reshape(len(outputs), -1).sum(1) for each in gates.values())
        return cost + dnc.losses.sigmoid_cross_entropy(outputs, batch)

    def of_history(outputs, batch, history):
        return of_gates(outputs, batch, history.gates)

    params = random_params(config)
    if config.clip_value < 1:  # the read words then pass the clip, and the outputs do not
        params["output"] = jax.tree.map(lambda leaf: leaf / 1000, params["output"])
    own = dict(optimizer=optax.sgd(0.01), params=params, quiet=True)
    fused, plain = (
        dnc.train(config, Two(), short(3, **settings, kernel=name), loss=loss, **own).params
        for name, loss in (("fused", of_gates), ("jax", of_history))
    )
    assert_close(fused, plain, 1e-4)


def test_only_a_parameter_named_history_gets_it():
    assert reads_history(looking) and reads_history(jax.jit(looking))
    assert reads_history(None, lambda outputs, batch, *, history=None: 0)
    assert not reads_history(None, lambda outputs, batch, weight: 0, lambda *arguments: 0)
    assert not reads_history(functools.partial(looking, history=[]))


def test_in_chunks_padding_is_not_live():
    def steps(outputs, batch, history):
        return history.live.sum(1).astype(jnp.float32) + 0 * outputs.sum((1, 2))

    settings = short(3, chunk_length=2, batch_size=2, report_interval=1)
    run = dnc.train(TINY_LSTM, Two(), settings, loss=steps, quiet=True)
    assert [row["loss"] for row in run.metrics] == [2, 1.5, 0.5]  # of 5 and 3 steps


def test_a_comparison_checks_every_model_before_it_trains():
    with pytest.raises(KeyError, match=r"history has: state/controller"):
        dnc.compare([DNC, TINY_LSTM], [Two()], "out", loss=looking, num_training_iterations=1)
    assert not Path("out").exists()


def test_a_batch_has_no_state_after_a_step():
    with pytest.raises(ValueError, match=r"by \[:, step\]"):
        dnc.train(TINY_LSTM, Two(), short(1), loss=lambda *_, history: history.state_after(1))


def test_arrays_that_the_loss_leaves_unread_need_no_memory(no_gpu, monkeypatch):
    def gate(outputs, batch, history):
        return history.gates["write_gate"].sum((1, 2))

    task = dnc.tasks.Copy(min_length=100, max_length=100)
    config = dataclasses.replace(DNC, input_size=9, output_size=8, memory_size=256)
    asked = []
    monkeypatch.setattr(footprint.Check, "require", lambda self, needed: asked.append(needed))
    dnc.evaluate(config, random_params(config), task, num_sequences=1, loss=gate)
    assert max(asked) < 201 * 256**2 * 4 / 5  # a fifth of the links' history


def test_the_whole_kernel_cannot_be_demanded():
    with pytest.raises(ValueError, match="the loss reads the history"):
        dnc.train(TINY_LSTM, TINY_TASK, short(1, kernel="fused"), loss=looking)
