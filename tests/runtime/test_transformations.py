"""`dnc.apply_with_state` under JAX's transformations and their pairs, on both paths."""

import functools
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, normal, random_params, random_state
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import dnc

SIZES = dict(input_size=2, output_size=2, hidden_size=3)
DNC = dnc.DNCConfig(**SIZES, memory_size=3, word_size=2, num_read_heads=1, bypass_dropout=0.25)
LSTM = dnc.LSTMConfig(**SIZES)
both_paths = pytest.mark.parametrize("path", ["auto", "jax"])


def arguments(config, size=4):
    """Returns the parameters, and everything that has a batch axis."""
    return random_params(config), (normal(size, 3, 2), random_state(config, size))


def scores(config, path):
    """Returns a function that gives a number for each sequence, as each transformation does."""

    def function(params, data):
        batch, state = data
        lengths, resets = jnp.where(batch[:, 0, 0] > 0, 3, 2), batch[..., 1] > 1
        state, ys = dnc.apply_with_state(
            config, params, batch, state=state, lengths=lengths, resets=resets, kernel=path
        )
        return (ys**2).sum((1, 2)) + state.controller[0].cell.sum(1)

    return function


def per_sequence(data):
    return sum(jnp.sin(leaf).sum(range(1, leaf.ndim)) for leaf in jax.tree.leaves(data))


def in_halves(data):
    return jax.tree.map(lambda x: x.reshape(2, -1, *x.shape[1:]), data)


def vmap(f):
    return lambda params, data: jax.vmap(f, (None, 0))(params, in_halves(data)).ravel()


def vmap_params(f):
    def ensemble(params, data):
        both = jax.tree.map(lambda x: jnp.stack([x, x / 2], -1), params)
        return jax.vmap(f, (-1, None))(both, data).sum(0)

    return ensemble


def grad(f):
    def function(params, data):
        values, back = jax.vjp(f, params, data)
        return values + per_sequence(back(jnp.cos(values))[1])

    return function


def jvp(f):
    return lambda *arrays: sum(jax.jvp(f, arrays, jax.tree.map(jnp.cos, arrays)))


def scan(f):
    def function(params, data):
        return jax.lax.scan(lambda p, half: (p, f(p, half)), params, in_halves(data))[1].ravel()

    return function


def mesh(kind=AxisType.Auto):
    return jax.make_mesh((2,), ("data",), (kind,), devices=jax.devices("cpu")[:2])


def shard_map(f):
    return jax.shard_map(f, mesh=mesh(), in_specs=(P(), P("data")), out_specs=P("data"))


TRANSFORMATIONS = {
    "jit": jax.jit,
    "checkpoint": jax.checkpoint,
    **{f.__name__: f for f in (vmap, vmap_params, grad, jvp, scan, shard_map)},
}
# The others leave a function as it is.
CHANGE_THE_VALUE = {"vmap_params", "grad", "jvp"}
PAIRS = [
    pair for pair in itertools.product(TRANSFORMATIONS, repeat=2) if pair != ("shard_map",) * 2
]
QUICK = [("grad", "vmap"), ("grad", "grad"), ("shard_map", "jvp"), ("vmap_params", "checkpoint")]


def transformed(f, names):
    for name in reversed(names):
        f = TRANSFORMATIONS[name](f)
    return f


def value_and_gradient(f, arrays):
    def total(params, data):
        values = f(params, data)
        return values.sum(), values

    return jax.jit(jax.grad(total, (0, 1), has_aux=True))(*arrays)


def result(config, path, names):
    """Up to a second derivative, the gradient is taken too: it sums over what devices share."""
    f = transformed(scores(config, path), names)
    if sum(name in ("grad", "jvp") for name in names) == 2:
        return jax.jit(f)(*arguments(config))
    return value_and_gradient(f, arguments(config))


@functools.cache
def expected(config, names):
    return result(config, "jax", names)


def check(config, path, names):
    plain = tuple(name for name in names if name in CHANGE_THE_VALUE)
    assert_close(result(config, path, names), expected(config, plain), 1e-4)


@pytest.mark.parametrize(
    "path, names",
    [
        pytest.param(
            path,
            names,
            id=f"{path}-{'-of-'.join(names)}",
            marks=() if path == "auto" and names in QUICK else pytest.mark.slow,
        )
        for path, pairs in [("auto", PAIRS), ("jax", itertools.combinations(TRANSFORMATIONS, 2))]
        for names in pairs
        if path == "auto" or not CHANGE_THE_VALUE.issuperset(names)  # else it is what is expected
    ],
)
def test_every_pair(path, names):
    """The rules are the same for every model, and the LSTM compiles fastest."""
    check(LSTM, path, names)


@pytest.mark.parametrize(
    "path, name",
    [
        pytest.param(
            path, name, marks=() if (path, name) == ("auto", "shard_map") else pytest.mark.slow
        )
        for path, name in [
            ("auto", "shard_map"),
            ("auto", "vmap"),
            ("auto", "jvp"),
            ("jax", "shard_map"),
        ]
    ],
)
def test_on_a_dnc(path, name):
    check(DNC, path, (name,))


@both_paths
@pytest.mark.parametrize(
    "names",
    [
        pytest.param((name,), id=name, marks=() if name == "vmap" else pytest.mark.slow)
        for name in ("jit", "checkpoint", "vmap", "vmap_params", "grad", "jvp", "scan")
    ],
)
def test_an_export_takes_any_batch_and_can_be_transformed(path, names):
    params, data = arguments(LSTM)
    (half,) = jax.export.symbolic_shape("half")
    symbolic = jax.tree.map(lambda x: jax.ShapeDtypeStruct((2 * half, *x.shape[1:]), x.dtype), data)
    plain = tuple(name for name in names if name in CHANGE_THE_VALUE)
    inside = jax.jit(transformed(scores(LSTM, path), names))
    exported = jax.export.export(inside)(params, symbolic)
    assert_close(value_and_gradient(exported.call, (params, data)), expected(LSTM, plain), 1e-4)


@both_paths
@pytest.mark.slow
def test_a_dnc_is_exported_with_any_batch_and_length(path):
    params, key = random_params(DNC), jax.random.key(0)
    model = jax.jit(lambda batch: dnc.apply(DNC, params, batch, kernel=path, key=key))
    batch = normal(5, 4, 2)
    for shape in jax.export.symbolic_shape("batch, time, 2"), batch.shape:
        exported = jax.export.export(model)(jax.ShapeDtypeStruct(shape, jnp.float32))
        assert "dnc_forward" not in exported.mlir_module()
        assert_close(exported.call(batch), model(batch), 1e-5)


def kernel_calls(f, *arrays, platform="cpu"):
    program = jax.jit(f).trace(*arrays).lower(lowering_platforms=(platform,)).as_text()
    return set(re.findall(r"custom_call @dnc_(forward|backward)", program))


@pytest.mark.parametrize("name", ["jit", "checkpoint", "vmap", "vmap_params", "scan", "shard_map"])
def test_a_first_derivative_stays_on_the_kernel(name, kernel):
    """With "fused", to fall back is an error."""
    for names in (name, "grad"), ("grad", name):
        f = transformed(scores(DNC, "fused"), names)
        assert kernel_calls(f, *arguments(DNC)) == {"forward", "backward"}


def test_a_program_for_cuda_has_no_cpu_call(kernel):
    assert not kernel_calls(grad(scores(DNC, "auto")), *arguments(DNC), platform="cuda")


def test_a_demand_for_the_kernel_is_refused_where_it_cannot_be_met(kernel):
    f, arrays = scores(LSTM, "fused"), arguments(LSTM)
    for attempt in (
        lambda: jvp(f)(*arrays),
        lambda: jax.jit(jvp(jax.jit(f)))(*arrays),
        lambda: grad(grad(f))(*arrays),
        lambda: kernel_calls(f, *arrays, platform="cuda"),
    ):
        with pytest.raises(TypeError, match='kernel="jax"'):
            attempt()


@pytest.mark.slow
def test_jacobians_a_hessian_and_transposes_without_jit(kernel):
    params, batch = random_params(LSTM), normal(1, 2, 2)

    def derivatives(path):
        def f(x):
            return dnc.apply(LSTM, params, x, kernel=path)

        ys, back = jax.vjp(f, batch)
        transposed_twice = jax.linear_transpose(back, ys)((batch,))
        return jax.jacrev(f)(batch), jax.hessian(f)(batch), transposed_twice

    assert_close(derivatives("auto"), jax.jit(derivatives, static_argnums=0)("jax"), 1e-4)


def test_a_branch_that_is_not_taken_does_no_harm():
    """Under `vmap`, both branches run, and the backward pass of the other gets a tape of zeros."""
    params, batches = random_params(DNC), normal(2, 1, 3, 2)

    def total(params, batch, taken):
        return jax.lax.cond(taken, lambda: dnc.apply(DNC, params, batch).sum(), lambda: 0.0)

    each = jax.jit(jax.vmap(jax.grad(total), (None, 0, 0)))(
        params, batches, np.array([False, True])
    )
    alone = jax.jit(jax.grad(total))(params, batches[1], True)
    assert_close(each, jax.tree.map(lambda x: np.stack([0 * x, x]), alone), 1e-6)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_arrays_that_are_sharded_over_a_mesh(kind):
    params, data = arguments(LSTM)
    with jax.set_mesh(mesh(kind)):
        data = jax.device_put(data, NamedSharding(mesh(kind), P("data")))
        got = value_and_gradient(scores(LSTM, "auto"), (params, data))
    assert_close(got, expected(LSTM, ()), 1e-4)


@pytest.mark.parametrize("path", ["auto", pytest.param("jax", marks=pytest.mark.slow)])
def test_a_new_state_and_dropout_under_shard_map(path):
    params, batch, key = random_params(DNC), normal(4, 3, 2), jax.random.key(0)

    def f(params, batch):
        return dnc.apply(DNC, params, batch, kernel=path, key=key).sum((1, 2))

    got, halves = (value_and_gradient(g(f), (params, batch)) for g in (shard_map, scan))
    assert_close(got, halves, 1e-5)


def test_one_sequence_at_a_time_under_shard_map():
    params, batch = random_params(DNC), normal(2, 3, 2)

    def f(params, batch):
        return (dnc.unroll(DNC, params, batch[0])[1] + dnc.trace(DNC, params, batch[0]).output)[
            None
        ]

    assert_close(jax.jit(shard_map(f))(params, batch), 2 * dnc.apply(DNC, params, batch), 1e-5)


def test_debugging_modes_work():
    f, arrays = grad(scores(LSTM, "auto")), arguments(LSTM)
    plain = f(*arrays)
    with jax.debug_nans(True), jax.disable_jit(), jax.checking_leaks():
        assert_close(f(*arrays), plain, 1e-6)
