"""The NNX and Linen modules."""

import dataclasses
import re

import flax.errors
import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx, serialization
from helpers import (
    MEMORY,
    MODELS,
    Linear,
    assert_close,
    assert_same,
    normal,
    random_params,
    random_state,
)
from models.test_baselines import DELTANET, GRU, TRANSFORMER
from models.test_composites import Wrapped
from runtime.test_variants import Register

import dnc

DNC, LSTM, BATCH = MODELS["dnc"], MODELS["lstm"], normal(2, 3, 3)
DROPPING = dataclasses.replace(DNC, bypass_dropout=0.5)


@pytest.fixture(params=["nnx", "linen"])
def make(request):
    """Returns a function that makes a layer of either kind, ready to call."""

    def make(config, params, **options):
        if request.param == "nnx":
            return dnc.nnx.Layer(config, params, **options)
        return dnc.linen.Layer(config, **options).bind({"params": {"weights": params}})

    return make


def test_a_layer_is_apply_with_state_on_the_kernel(make, kernel):
    state, lengths, resets = random_state(DNC, 2), np.array([3, 2]), BATCH[..., 0] > 0

    def layer(params):
        call = make(DNC, params, return_carry=True, kernel="fused")
        return call(BATCH, initial_carry=state, seq_lengths=lengths, resets=resets)

    def plain(params):
        return dnc.apply_with_state(DNC, params, BATCH, state=state, lengths=lengths, resets=resets)

    def with_gradient(f):
        results, back = jax.vjp(f, random_params(DNC))
        return results, back(results)

    assert_same(with_gradient(layer), with_gradient(plain))


@pytest.mark.parametrize(
    "options", [dict(time_major=True), dict(reverse=True), dict(reverse=True, keep_order=True)]
)
def test_a_layer_is_called_as_flaxs_rnn_is(options, make):
    params, batch, lengths = random_params(LSTM), normal(3, 3, 3), np.array([3, 1, 2])
    live = np.arange(3) < lengths[:, None]
    live = live.T if "time_major" in options else live
    options = dict(**options, seq_lengths=lengths, return_carry=True)
    carry, ys = nnx.RNN(dnc.nnx.Cell(LSTM, params))(batch, **options)
    assert_close(
        make(LSTM, params)(batch, **options), (carry, ys * np.float32(live)[..., None]), 1e-5
    )


@pytest.mark.parametrize("axes", [(), (2, 3)])
def test_any_batch_axes_with_time_first(axes, make):
    params, inputs = random_params(LSTM), normal(4, *axes, 3)
    layer, resets = make(LSTM, params, time_major=True), inputs[..., 0] > 0
    key = [None] if isinstance(layer, dnc.linen.Layer) else []
    start = layer.initialize_carry(*key, (*axes, 3))
    carry, ys = layer(inputs, initial_carry=start, resets=resets, return_carry=True)
    flat = inputs.reshape(4, -1, 3).swapaxes(0, 1)
    expected = dnc.apply_with_state(LSTM, params, flat, resets=flat[..., 0] > 0)
    assert_same(ys, expected[1].swapaxes(0, 1).reshape(4, *axes, 2))
    assert_same(carry, jax.tree.map(lambda x: x.reshape(*axes, -1), expected[0]))
    with pytest.raises(ValueError, match=re.escape(f"booleans of shape {list(resets.shape)}")):
        layer(inputs, resets=resets[1:])


def test_nnx_layers_learn_and_go_into_flaxs_bidirectional():
    rngs = nnx.Rngs(0)
    both = nnx.Bidirectional(dnc.nnx.Layer(LSTM, rngs=rngs), dnc.nnx.Layer(LSTM, rngs=rngs))
    gradients = nnx.jit(nnx.grad(lambda both: both(BATCH).sum()))(both)
    expected = jax.grad(lambda p: dnc.apply(LSTM, p, BATCH[:, ::-1]).sum())(
        both.backward_rnn.params
    )
    assert_close(jax.tree.leaves(gradients["backward_rnn"]), jax.tree.leaves(expected), 1e-6)


@pytest.mark.parametrize("kind", ["layer", "cell"])
def test_nnx_drops_only_in_training(kind):
    params, rngs = random_params(DROPPING), nnx.Rngs(0)
    if kind == "layer":
        module = dnc.nnx.Layer(DROPPING, params, rngs)
    else:
        module = nnx.RNN(dnc.nnx.Cell(DROPPING, params, rngs=rngs))
    call, plain = nnx.jit(lambda module: module(BATCH)), dnc.apply(DROPPING, params, BATCH)
    assert_close(call(nnx.view(module, deterministic=True)), plain, 1e-5)
    assert np.any(call(module) != call(module))
    module.eval()
    assert_close(call(module), plain, 1e-5)


def test_a_layer_asks_for_a_stream_exactly_if_a_part_draws_from_it():
    quiet, noisy = (Wrapped(input_size=3, output_size=2, core=core) for core in (DNC, DROPPING))
    params = random_params(quiet)
    assert dnc.nnx.Layer(quiet, params, nnx.Rngs(0)).rngs is None
    layer = dnc.nnx.Layer(noisy, params, nnx.Rngs(0))
    assert np.any(layer(BATCH) != layer(BATCH, deterministic=True))
    with pytest.raises(ValueError, match="to draw its dropout"):
        dnc.nnx.Layer(noisy, params)
    with pytest.raises(flax.errors.InvalidRngError):
        dnc.linen.Layer(noisy).apply({"params": {"weights": params}}, BATCH)


def test_a_cell_gives_a_key_to_any_model_that_draws_from_it():
    class Noisy(Linear):
        def step(self, params, state, x, key):
            return state, jnp.zeros(2) if key is None else jax.random.normal(key, (2,)), {}

    cell = dnc.nnx.Cell(Noisy(input_size=3, output_size=2), rngs=nnx.Rngs(0))
    assert cell((), BATCH[0])[1].all()
    cell.eval()
    assert not cell((), BATCH[0])[1].any()


def test_linens_variables_and_carry_survive_serialization():
    layer, carry = dnc.linen.Layer(DNC), random_state(DNC, 2)
    variables = {"params": {"weights": random_params(DNC)}}
    raw = serialization.msgpack_restore(serialization.to_bytes(variables))
    restored = serialization.from_bytes(random_state(DNC, 2, seed=9), serialization.to_bytes(carry))
    assert_same(
        layer.apply(raw, BATCH, initial_carry=restored),
        layer.apply(variables, BATCH, initial_carry=carry),
    )


@pytest.mark.parametrize(
    "config",
    [*MODELS.values(), GRU, TRANSFORMER, DELTANET, Register(**MEMORY)],
    ids=lambda config: type(config).__name__,
)
def test_every_carry_can_be_saved_and_restored(config):
    blank = dnc.nnx.Layer(config, random_params(config)).initialize_carry((2, 3))
    carry = jax.tree.map(lambda leaf: (9 * normal(*leaf.shape)).astype(leaf.dtype), blank)
    restored = serialization.from_bytes(blank, serialization.to_bytes(carry))
    assert jax.tree.structure(restored) == jax.tree.structure(carry)
    assert_same(restored, carry)


def test_a_state_can_be_saved_without_a_layer():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Count:
        steps: jax.Array

    class Counting(Linear):
        def initial_state(self, params):
            return [Count(np.ones(2))]

    stored = serialization.to_state_dict(dnc.initial_state(Counting(), None))
    assert stored["0"]["steps"].tolist() == [1, 1]


@pytest.mark.parametrize("kind", ["nnx", "nnx with rngs", "linen"])
def test_dropout_follows_its_seed_inside_flaxs_bidirectional(kind):
    params = random_params(DROPPING)

    def outputs(seed):
        if kind == "linen":
            both = flax.linen.Bidirectional(dnc.linen.Layer(DROPPING), dnc.linen.Layer(DROPPING))
            weights = {name: {"weights": params} for name in ("forward_rnn", "backward_rnn")}
            return both.apply({"params": weights}, BATCH, rngs={"dropout": jax.random.key(seed)})
        layers = (dnc.nnx.Layer(DROPPING, params, nnx.Rngs(dropout=seed + n)) for n in (0, 9))
        return nnx.Bidirectional(*layers, rngs=kind == "nnx" or nnx.Rngs(0))(BATCH)

    assert_same(outputs(1), outputs(1))
    assert (outputs(1) != outputs(2)).any((0, 1)).all()


def test_a_call_may_bring_its_own_stream_for_dropout():
    layers = (dnc.nnx.Layer(DROPPING, random_params(DROPPING), nnx.Rngs(n)) for n in (0, 1))
    first, second = layers
    assert_same(first(BATCH, rngs=nnx.Rngs(dropout=5)), second(BATCH, rngs=nnx.Rngs(dropout=5)))
    assert_same(first(BATCH, rngs=nnx.Rngs(5)), first(BATCH, rngs=nnx.Rngs(5).dropout))
    assert np.any(first(BATCH, rngs=nnx.Rngs(5)) != first(BATCH, rngs=nnx.Rngs(6)))


def test_linen_drops_unless_it_is_deterministic():
    layer = dnc.linen.Layer(DROPPING)
    variables = layer.init(jax.random.key(0), BATCH)
    plain = dnc.apply(DROPPING, variables["params"]["weights"], BATCH)
    assert_same(layer.apply(variables, BATCH, deterministic=True), plain)
    assert np.any(layer.apply(variables, BATCH, rngs={"dropout": jax.random.key(1)}) != plain)
    with pytest.raises(flax.errors.InvalidRngError):
        layer.apply(variables, BATCH)


@pytest.mark.parametrize(
    "name", ["lstm", *(pytest.param(n, marks=pytest.mark.slow) for n in MODELS if n != "lstm")]
)
def test_the_cell_runs_and_learns_under_rnn(name):
    config = MODELS[name]
    params = random_params(config)
    layer = nnx.RNN(dnc.nnx.Cell(config, params))
    value, gradients = nnx.jit(nnx.value_and_grad(lambda layer: (layer(BATCH) ** 2).sum()))(layer)
    expected = jax.value_and_grad(lambda p: (dnc.apply(config, p, BATCH) ** 2).sum())(params)
    assert_close(
        (value, jax.tree.leaves(gradients)), (expected[0], jax.tree.leaves(expected[1])), 1e-3
    )
