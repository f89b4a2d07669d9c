"""The embedding, the backward LSTM, and tasks that give tokens."""

import dataclasses

import jax
import numpy as np
import pytest
from helpers import EVERY_MODEL, MODELS, assert_close, assert_same, random_params, short

import dnc
from dnc.tasks import BaseTask, Batch

TOKENS = np.random.default_rng(0).integers(0, 7, (3, 6), np.int32)
ONE_HOT = np.eye(7, dtype=np.float32)[TOKENS]
LENGTHS = np.array([6, 2, 4], np.int32)


def embedded(name="dnc", **settings):
    config = dataclasses.replace(
        EVERY_MODEL[name], input_size=7, token_embedding_size=3, **settings
    )
    return config, random_params(config)


def without(params, *names):
    return {name: value for name, value in params.items() if name not in names}


@pytest.mark.parametrize("name", ["dnc", "ntm", "lstm", "sam", "sdnc"])
def test_a_token_stands_for_its_row_of_the_embedding(name, kernel):
    config, params = embedded(name)
    vectors = params["embedding"][TOKENS]
    expected = dnc.apply(MODELS[name], without(params, "embedding"), vectors, LENGTHS, "jax")
    for inputs in TOKENS, ONE_HOT:
        assert_close(dnc.apply(config, params, inputs, LENGTHS, "fused"), expected, 1e-5)


@pytest.mark.parametrize("name", ["dnc", "lstm", "gru"])
def test_a_tied_model_scores_each_token_by_its_embedding(name):
    untied, params = embedded(name, output_size=3, clip_value=0.5)
    tied = dataclasses.replace(untied, output_size=7, tie_embedding=True)
    assert_same(*(jax.tree.map(np.shape, each) for each in (params, random_params(tied))))
    params["embedding"] *= 4
    scores = dnc.apply(untied, params, TOKENS, LENGTHS, "jax") @ params["embedding"].T / np.sqrt(3)
    assert np.abs(scores).max() > 0.5
    assert_close(dnc.apply(tied, params, TOKENS, LENGTHS, "jax"), scores.clip(-0.5, 0.5), 1e-5)


@pytest.mark.parametrize("name", ["dnc", pytest.param("sam", marks=pytest.mark.slow)])
def test_a_tied_model_keeps_the_kernel(name, kernel):
    config, params = embedded(name, output_size=7, tie_embedding=True)

    def results(path):
        outputs, pull = jax.vjp(lambda p: dnc.apply(config, p, TOKENS, LENGTHS, path), params)
        return outputs, pull(ONE_HOT)

    assert_close(*(jax.jit(results, static_argnums=0)(path) for path in ("fused", "jax")), 1e-4)


def test_every_way_to_run_a_model_takes_tokens():
    config, params = embedded()
    expected = dnc.apply(config, params, TOKENS.astype(np.uint8))
    state, first = dnc.unroll(config, params, TOKENS[0, :5].tolist())
    assert_close(first, expected[0, :5], 1e-5)
    assert_close(dnc.step(config, params, state, int(TOKENS[0, 5]))[1], expected[0, 5], 1e-5)
    assert_close(dnc.trace(config, params, TOKENS[0]).output, expected[0], 1e-5)
    layer = dnc.linen.Layer(config, time_major=True)
    outputs = layer.apply({"params": {"weights": params}}, TOKENS.T)
    assert_close(outputs.swapaxes(0, 1), expected, 1e-5)


@pytest.mark.slow
def test_the_kernel_gives_the_gradient_of_the_embedding_and_the_backward_lstm(kernel):
    config, params = embedded("dnc-repaired", backward_size=4)
    padded = np.where(np.arange(6) < LENGTHS[:, None], TOKENS, -1)

    def gradient(tokens, kernel):
        return jax.grad(lambda p: (dnc.apply(config, p, tokens, LENGTHS, kernel) ** 2).sum())(
            params
        )

    expected = gradient(TOKENS, "jax")
    assert all(np.any(leaf) for leaf in jax.tree.leaves(expected))
    assert_close(gradient(padded, "fused"), expected, 1e-4)


@pytest.mark.parametrize("token", [-1, 7])
def test_an_unknown_token_is_refused_or_under_jit_gives_nan(token):
    config, params = embedded()
    tokens = TOKENS.copy()
    tokens[1, 1] = token
    with pytest.raises(ValueError, match=f"no token {token}: .* from 0 to 6"):
        dnc.apply(config, params, tokens, LENGTHS)
    with pytest.raises(ValueError, match=f"no token {2**32}"):
        dnc.linen.Layer(config).apply({"params": {"weights": params}}, np.array([[2**32]]))
    outputs = jax.jit(lambda tokens: dnc.apply(config, params, tokens))(tokens)
    assert np.isnan(outputs).any((1, 2)).tolist() == [False, True, False]


def test_tokens_and_vectors_are_not_mistaken_for_each_other():
    config, params = embedded()
    with pytest.raises(ValueError, match="Tokens must be integers, not float32"):
        dnc.apply(config, params, TOKENS.astype(np.float32))
    with pytest.raises(ValueError, match="One-hot inputs must be floats"):
        dnc.apply(config, params, ONE_HOT.astype(np.int32))
    with pytest.raises(ValueError, match="has a token_embedding_size takes"):
        dnc.apply(MODELS["dnc"], random_params(MODELS["dnc"]), TOKENS[:, :3])
    with pytest.raises(ValueError, match="length of 7 is outside the 6 steps"):
        dnc.apply(config, params, TOKENS, np.array([7, 1, 1]))


def test_the_backward_lstm_reads_each_sequence_from_its_own_end():
    config, params = embedded(backward_size=4)
    lstm = dnc.LSTMConfig(input_size=3, hidden_size=4, output_size=4)
    core = dataclasses.replace(MODELS["dnc"], input_size=3 + 4)
    vectors = params["embedding"][TOKENS[2, :4]]
    ahead = dnc.unroll(lstm, params["backward"], vectors[::-1])[1][::-1]
    rest = without(params, "embedding", "backward")
    expected = dnc.unroll(core, rest, np.concatenate([vectors, ahead], 1))[1]
    assert_close(dnc.apply(config, params, TOKENS, LENGTHS)[2, :4], expected, 1e-5)
    assert_close(dnc.unroll(config, params, TOKENS[2], length=4)[1][:4], expected, 1e-5)
    assert_close(dnc.trace(config, params, TOKENS[2, :4]).output, expected, 1e-5)


def test_the_backward_lstm_does_not_see_past_a_reset():
    config, params = embedded(backward_size=4)
    resets = np.tile(np.arange(6) == 2, (3, 1))
    _, outputs = dnc.apply_with_state(config, params, TOKENS, lengths=LENGTHS, resets=resets)
    first = dnc.apply(config, params, TOKENS, np.minimum(LENGTHS, 2))
    second = dnc.apply(config, params, np.roll(TOKENS, -2, 1), LENGTHS - 2)
    assert_close(outputs, np.concatenate([first[:, :2], second[:, :4]], 1), 1e-5)


def test_a_bidirectional_model_refuses_to_stream():
    config, params = embedded(backward_size=4)
    with pytest.raises(ValueError, match=r"backward_size=4.*whole sequences"):
        dnc.step(config, params, dnc.initial_state(config, params), 1)
    state = dnc.initial_state(config, params, batch_size=3)
    with pytest.raises(ValueError, match=r"backward_size=4.*whole sequences"):
        dnc.apply_with_state(config, params, TOKENS, state=state)


class Successor(BaseTask):
    """Output the next token of the input, which only a bidirectional model can know."""

    input_size = output_size = 7
    target_kind = "class"

    def __init__(self, convert=lambda tokens: tokens):
        self.convert = convert

    def sample(self, rng, batch_size):
        tokens = rng.integers(0, 7, (batch_size, 4))
        targets = np.pad(tokens[:, 1:], ((0, 0), (0, 1)))
        return Batch(self.convert(tokens), targets, np.ones((batch_size, 4)))


LSTM = dnc.LSTMConfig(input_size=7, output_size=7, hidden_size=24)


@pytest.mark.slow
def test_a_bidirectional_model_learns_from_tokens_and_opens_again():
    config = dataclasses.replace(LSTM, token_embedding_size=8, backward_size=24)
    settings = short(400, optimizer="adam", learning_rate=0.02, report_interval=400)
    dnc.train(config, Successor(), settings, "run", quiet=True)
    run = dnc.load("run")
    assert run.config == config and run.scores["sequence_accuracy"] > 0.95


@pytest.mark.slow
def test_a_model_without_an_embedding_is_given_a_tasks_tokens_one_hot():
    tasks = Successor(), Successor(lambda tokens: np.eye(7)[tokens])
    tokens, one_hot = (dnc.train(LSTM, task, short(3), quiet=True) for task in tasks)
    assert_same(tokens.params, one_hot.params)


@pytest.mark.slow
def test_a_large_vocabulary_costs_only_its_table():
    task = Successor()
    task.input_size = 2**20
    config = dataclasses.replace(LSTM, input_size=2**20, token_embedding_size=1)
    assert dnc.train(config, task, short(1, batch_tokens=40_000), quiet=True).sequences == 10_000


def test_arrays_refuse_an_embedding():
    task = dnc.tasks.Arrays(TOKENS, TOKENS[:, 0], input_kind="real")
    config = dnc.LSTMConfig(input_size=1, output_size=task.output_size, token_embedding_size=2)
    with pytest.raises(ValueError, match="as numbers, not as tokens"):
        dnc.train(config, task, short(1))


def test_a_task_that_gives_an_unknown_token_is_refused():
    with pytest.raises(ValueError, match=r"Successor gave the token 7, .* from 0 to 6"):
        dnc.train(LSTM, Successor(lambda tokens: tokens + 1), short(3), quiet=True)
