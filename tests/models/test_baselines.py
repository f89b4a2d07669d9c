"""The GRU, the Transformer and DeltaNet: their equations, and the agreement of their two forms."""

import dataclasses
import functools

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SIZES, random_params

import dnc
from dnc._models.baselines import deltanet, transformer
from dnc._runtime import scan

BLOCKS = dict(input_size=3, output_size=2, hidden_size=8, num_heads=2)
TRANSFORMER = dnc.TransformerConfig(**BLOCKS, memory_size=24)
DELTANET = dnc.DeltaNetConfig(**BLOCKS)
REFLECTING = dnc.DeltaNetConfig(**BLOCKS, negative_eigenvalues=True)
GRU = dnc.GRUConfig(**SIZES, num_layers=2)
each_parallel = pytest.mark.parametrize("config", [TRANSFORMER, DELTANET], ids=lambda c: c.name)


def inputs(*shape):
    return np.random.default_rng(1).normal(size=(*shape, 3)).astype(np.float32)


def assert_close(actual, expected, tolerance=2e-5):
    for one, other in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        scale = max(1, np.abs(other).max())
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance * scale, equal_nan=False)


def affine(layer, x):
    return x @ layer["w"] + layer["b"]


def normalised(layer, x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * layer["w"] + layer["b"]


def silu(x):
    return x / (1 + np.exp(-x))


def attention(params, xs):
    """Rotary positions are absolute here, and are products of complex numbers."""
    heads = affine(params["heads"], xs).reshape(len(xs), 3, 2, 4)
    turns = np.exp(1j * np.arange(len(xs))[:, None, None] * 10_000 ** -np.array([0, 2 / 4]))
    q, k = ((heads[:, i, :, ::2] + 1j * heads[:, i, :, 1::2]) * turns for i in (0, 1))
    for t in range(len(xs)):
        odds = np.exp((q[t] * k[: t + 1].conj()).real.sum(-1) / np.sqrt(4))
        read = (odds[..., None] * heads[: t + 1, 2]).sum(0) / odds.sum(0)[:, None]
        yield affine(params["output"], read.ravel())


def gated_delta(params, xs, largest_beta=1):
    padded = np.vstack([np.zeros((3, 32)), affine(params["heads"], xs)])
    memory = np.zeros((2, 4, 8))
    for t, x in enumerate(xs):
        heads = silu((padded[t : t + 4] * params["convolution"]).sum(0)).reshape(2, 16)
        rates, read = affine(params["rates"], x), []
        for head, (q, k, v) in enumerate(np.split(each, [4, 8]) for each in heads):
            q, k = q / np.sqrt(q @ q + 1e-6), k / np.sqrt(k @ k + 1e-6)
            beta = largest_beta / (1 + np.exp(-rates[head]))
            softplus = np.log1p(np.exp(rates[2 + head] + params["decay_bias"][head]))
            alpha = np.exp(-np.exp(params["log_decay_scale"][head]) * softplus)
            kept = alpha * (np.eye(4) - beta * np.outer(k, k)) @ memory[head]
            memory[head] = kept + beta * np.outer(k, v)
            o = memory[head].T @ q / np.sqrt(4)
            read.append(o / np.sqrt((o**2).mean() + 1e-6) * params["norm"])
        yield affine(params["output"], np.concatenate(read) * silu(affine(params["gate"], x)))


@pytest.mark.parametrize(
    ("config", "mixer"),
    [
        (TRANSFORMER, attention),
        (DELTANET, gated_delta),
        (REFLECTING, functools.partial(gated_delta, largest_beta=2)),
    ],
)
def test_the_blocks_compute_the_papers_equations(config, mixer):
    params, batch = random_params(config), inputs(1, 19)
    xs = affine(params["input"], batch[0].astype(float))
    for block in params["blocks"]:
        normal = np.stack([normalised(block["mixer_norm"], x) for x in xs])
        xs = xs + np.stack(list(mixer(block["mixer"], normal)))
        wide = np.stack([affine(block["expand"], normalised(block["mlp_norm"], x)) for x in xs])
        gelu = wide * (1 + np.tanh(np.sqrt(2 / np.pi) * (wide + 0.044715 * wide**3))) / 2
        xs = xs + affine(block["contract"], gelu)
    xs = np.stack([normalised(params["output_norm"], x) for x in xs])
    assert_close(dnc.apply(config, params, batch)[0], affine(params["output"], xs))


@jax.default_matmul_precision("highest")  # for Flax, on a GPU
def test_the_gru_is_flaxs():
    params, batch = random_params(GRU), inputs(2, 6)
    hiddens = []
    for layer in params["controller"]:
        (w, b), (u, c) = ([np.split(layer[p][n], 3, -1) for n in "wb"] for p in ("input", "hidden"))
        weights = {f"i{g}": {"kernel": w[i], "bias": b[i] + c[i]} for i, g in enumerate("rz")}
        weights |= {f"h{g}": {"kernel": u[i]} for i, g in enumerate("rz")}
        weights |= {"in": {"kernel": w[2], "bias": b[2]}, "hn": {"kernel": u[2], "bias": c[2]}}
        run = jax.jit(flax.linen.RNN(flax.linen.GRUCell(5)).apply)
        hiddens.append(run({"params": {"cell": weights}}, np.dstack([batch, *hiddens[-1:]])))
    assert_close(dnc.apply(GRU, params, batch), affine(params["output"], np.dstack(hiddens)))


@each_parallel
@pytest.mark.slow
def test_a_sequence_at_once_agrees_with_its_steps_in_outputs_states_and_gradients(config):
    """The stream is longer than the Transformer's cache, and than two of DeltaNet's chunks."""
    config = dataclasses.replace(config, num_layers=1)
    params, batch = random_params(config), inputs(5, 35)
    lengths, resets = np.array([35, 35, 17, 2, 0]), np.zeros((5, 35), bool)
    resets[1, [0, 5, 6, 16, 33]] = resets[2, [9, 20]] = resets[4, 0] = True

    def at_once(params, batch, state):
        options = dict(state=state, lengths=lengths, resets=resets)
        return dnc.apply_with_state(config, params, batch, **options)

    def by_steps(params, batch, state):
        sequences = scan.Sequences(batch, state, jnp.int32(lengths), resets)
        return jax.vmap(functools.partial(scan.unroll, config, params, keep_state=True))(sequences)

    def twice(run, params, batch):
        first = run(params, batch, None)
        results = first, run(params, batch[::-1], first[0])
        reals = (leaf for leaf in jax.tree.leaves(results) if leaf.dtype == np.float32)
        return sum(jnp.sin(leaf).sum() for leaf in reals), results

    differentiate = jax.jit(jax.grad(twice, (1, 2), has_aux=True), static_argnums=0)
    assert_close(differentiate(at_once, params, batch), differentiate(by_steps, params, batch))


@jax.default_matmul_precision("highest")  # as the model is run
def test_a_chunk_of_one_key_written_in_full_keeps_only_the_last_value():
    """Here a power series for the inverse would lose most of its digits."""
    keys, values = np.full((16, 3), 3**-0.5, np.float32), inputs(16)
    gates = deltanet.Gates(keys, keys, values, jnp.ones(16), jnp.zeros(16))
    _, read = jax.jit(deltanet.delta_rule_for_chunk)(jnp.ones((3, 3)), (gates, np.zeros(16, bool)))
    assert_close(read, values, 2e-6)


def test_deltanet_calls_no_lapack_whose_batches_can_hang_the_cpus_threads():
    gradient = jax.grad(lambda params: dnc.apply(DELTANET, params, inputs(2, 19)).sum())
    lowered = jax.jit(gradient).trace(random_params(DELTANET)).lower(lowering_platforms=("cpu",))
    assert "lapack" not in lowered.as_text()


@each_parallel
def test_no_output_depends_on_a_later_input(config):
    params, batch = random_params(config), inputs(1, 19)
    changed = np.hstack([batch[:, :11], -9 * batch[:, 11:]])
    first, second = (dnc.apply(config, params, each)[0] for each in (batch, changed))
    assert np.array_equal(first[:11], second[:11]) and (first[11:] != second[11:]).all()


@each_parallel
def test_a_nan_stays_in_the_later_steps_of_its_episode(config):
    """It is before a reset, near the end, in padding, and in states that are reset now or later."""
    config = dataclasses.replace(config, num_layers=1)
    params, clean = random_params(config), inputs(5, 35)
    lengths, resets = np.array([35, 35, 3, 35, 35]), np.zeros((5, 35), bool)
    resets[0, 9] = resets[3, 0] = resets[4, 20] = True

    @jax.jit
    def run(batch, state):
        def after_resets(batch):
            options = dict(state=state, lengths=lengths, resets=resets)
            final, ys = dnc.apply_with_state(config, params, batch, **options)
            return ys[0, 9:].sum() + ys[3].sum() + ys[4, 20:].sum(), (final, ys)

        gradient, (final, ys) = jax.grad(after_resets, has_aux=True)(batch)
        return final, ys, gradient

    state = run(clean, dnc.initial_state(config, params, batch_size=5))[0]
    spoilt = clean.copy()
    spoilt[0, 5, 0], spoilt[1, 33], spoilt[2, 3:] = np.nan, np.inf, np.nan
    nans = jax.tree.map(lambda x: x.at[3:].set(np.nan) if x.dtype == np.float32 else x, state)
    (_, expected, d_expected), (final, ys, gradient) = run(clean, state), run(spoilt, nans)

    is_nan = np.zeros((5, 35), bool)
    is_nan[0, 5:9] = is_nan[1, 33:] = is_nan[4, :20] = True
    assert np.isnan(ys[is_nan]).all()
    assert_close(ys[~is_nan], expected[~is_nan])
    assert_close((gradient[0, 9:], gradient[3]), (d_expected[0, 9:], d_expected[3]))
    later = np.isnan(run(clean, final)[1][:, 0, 0])
    assert later.tolist() == [False, True, False, False, False]


@pytest.fixture
def small_limits(monkeypatch):
    """Blocks of at most 4 queries, and room for 6 steps in a state without a window."""
    monkeypatch.setattr(transformer, "_BLOCK", 4)
    monkeypatch.setattr(transformer, "_SLOTS", 6)
    # No other test has these sizes, whose compiled code would be cached.
    return dataclasses.replace(TRANSFORMER, output_size=1, num_layers=1, memory_size=0)


@pytest.mark.parametrize("window", [0, 3])
def test_blocks_of_queries_agree_with_steps(window, small_limits):
    config = dataclasses.replace(small_limits, memory_size=window)
    params, batch, stepping = random_params(config), inputs(1, 19), window or 19

    def in_two_calls(batch):
        state, first = dnc.apply_with_state(config, params, batch[:, :5])
        rest = dnc.apply_with_state(config, params, batch[:, 5:], state=state)[1]
        return jnp.hstack([first, rest])[0]

    def by_steps(batch):
        return dnc.unroll(dataclasses.replace(config, memory_size=stepping), params, batch[0])[1]

    def with_gradient(run):
        ys, back = jax.vjp(run, batch)
        return ys, back(ys)

    assert_close(
        *(jax.jit(functools.partial(with_gradient, f))() for f in (in_two_calls, by_steps))
    )


def test_without_a_window_a_state_that_has_lost_a_step_is_refused_or_gives_nan(small_limits):
    config, batch = small_limits, inputs(1, 9)
    params = random_params(config)
    overfull, whole = dnc.apply_with_state(config, params, batch)
    go_on = functools.partial(dnc.apply_with_state, config, params, batch, state=overfull)
    for call in (
        go_on,
        lambda: dnc.step(config, params, jax.tree.map(lambda x: x[0], overfull), batch[0, 0]),
        lambda: dnc.unroll(config, params, batch[0]),
        lambda: dnc.trace(config, params, batch[0]),
    ):
        with pytest.raises(ValueError, match=r"room for 6 steps.*Set memory_size"):
            call()
    assert_close(go_on(resets=np.arange(9)[None] == 0)[1], whole)
    assert np.isnan(jax.jit(lambda state: go_on(state=state))(overfull)[1]).all()
    ys = jax.jit(lambda xs: dnc.unroll(config, params, xs)[1])(batch[0])
    assert_close(ys[:6], whole[0, :6])
    assert np.isnan(ys[6:]).all()


def test_a_variant_that_is_run_by_steps_sees_the_whole_sequence(small_limits):
    class Stepping(dnc.TransformerConfig):
        def mix_step(self, params, state, x):
            return super().mix_step(params, state, x)

    params, batch = random_params(small_limits), inputs(1, 9)
    ys = dnc.apply(Stepping(**dataclasses.asdict(small_limits)), params, batch)
    assert_close(ys, dnc.apply_with_state(small_limits, params, batch)[1])


@pytest.mark.parametrize("window", [0, 16])
def test_the_transformers_memory_is_linear_in_the_length(window):
    config = dataclasses.replace(TRANSFORMER, num_layers=1, memory_size=window)
    params = random_params(config)
    gradient = jax.grad(lambda batch: dnc.apply(config, params, batch).sum())
    programs = (jax.jit(gradient).lower(inputs(1, steps)).compile() for steps in (2048, 20_480))
    short, long = (program.memory_analysis().temp_size_in_bytes for program in programs)
    assert long < 10.5 * short


def test_a_subclass_that_changes_only_the_step_is_run_by_steps():
    class Muted(dnc.TransformerConfig):
        def mix_step(self, params, state, x):
            return state, 0 * x

    params, batch = random_params(TRANSFORMER), inputs(1, 19)
    muted = dnc.apply(Muted(**BLOCKS, memory_size=1), params, batch)
    for block in params["blocks"]:
        block["mixer"]["output"] = jax.tree.map(np.zeros_like, block["mixer"]["output"])
    assert_close(muted, dnc.apply(TRANSFORMER, params, batch))


@each_parallel
def test_half_precision_no_steps_and_a_demand_for_the_kernel(config):
    config = dataclasses.replace(config, num_layers=1)
    params = random_params(config)
    half = jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16), params)
    run = functools.partial(dnc.apply, config)
    with jax.numpy_dtype_promotion("standard"):  # which JAX's own attention needs
        assert jax.eval_shape(run, half, inputs(2, 3)).dtype == jnp.bfloat16
    assert jax.eval_shape(run, params, inputs(2, 0)).shape == (2, 0, 2)
    with pytest.raises(ValueError, match="kernel=fused cannot run"):
        run(params, inputs(2, 3), kernel="fused")


def test_a_tied_model_scores_each_token_by_its_embedding():
    untied = dataclasses.replace(TRANSFORMER, input_size=7, output_size=4, token_embedding_size=4)
    tied = dataclasses.replace(untied, output_size=7, tie_embedding=True)
    params, tokens = random_params(tied), np.array([[3, 0, 6, 3, 1]])
    expected = dnc.apply(untied, params, tokens) @ params["embedding"].T / np.sqrt(4)
    assert_close(dnc.apply(tied, params, tokens), expected)
    assert_close(dnc.unroll(tied, params, tokens[0])[1], expected[0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(tie_embedding=True), "tie_embedding needs an embedding"),
        (dict(tie_embedding=True, token_embedding_size=4), "3 tokens and 2 outputs"),
        (dict(tie_embedding="no", token_embedding_size=4), "tie_embedding"),
    ],
)
def test_a_tie_that_cannot_hold_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        dnc.init(dnc.DeltaNetConfig(**BLOCKS, **settings), jax.random.key(0))


def test_heads_must_divide_the_width():
    with pytest.raises(ValueError, match="hidden_size=10 must be a multiple of num_heads=4"):
        dnc.DeltaNetConfig(hidden_size=10)


def test_rotated_products_depend_only_on_distance_even_at_an_odd_width():
    vectors = np.tile(inputs(1, 1), (4, 1, 1))
    turned = np.asarray(transformer.rotate(vectors, jnp.array([0, 3, 50, 53])))[:, 0]
    assert turned[0] @ turned[1] == pytest.approx(turned[2] @ turned[3], abs=1e-5)
    assert (turned[:, 2] == vectors[:, 0, 2]).all() and turned[0, 0] != turned[1, 0]


def test_a_presets_slots_do_not_narrow_the_transformers_window():
    assert dnc.recipe("priority_sort", "dnc")[0].memory_size == 24
    assert dnc.recipe("priority_sort", "transformer")[0].memory_size == 0
    assert dnc.recipe("priority_sort", "transformer", memory_size=9)[0].memory_size == 9
