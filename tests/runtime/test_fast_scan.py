"""The JAX path for a batch, and its fused links, against one sequence at a time in plain JAX."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import MEMORY, MODELS, assert_close, normal, random_params, random_state

import dnc
from dnc import addressing
from dnc._kernel import links, primitives
from dnc._models import layers
from dnc._runtime import fused_links, scan
from dnc._runtime.fast_scan import dense
from dnc._util import trees

model = dataclasses.dataclass(frozen=True, kw_only=True)
BATCH, LENGTHS = normal(3, 4, 3), np.array([4, 2, 3], np.int32)
RESETS = np.array([[0, 0, 1, 0], [0, 0, 0, 0], [1, 0, 0, 1]], bool)


@model
class Soft(dnc.DNCConfig):
    def allocation(self, usage):
        return jax.nn.softmax(-10 * usage)


@model
class Awkward(dnc.ModelConfig):
    """Uses its dense layers in every way that must not be deferred, and has an odd state."""

    zero: float = 0.0

    def init(self, key):
        names = "plain", "twice", "tied", "changed", "nested", "reused", "transposed", "unused"
        return {name: layers.init_dense(key, 3, 3) for name in names} | {"start": jnp.zeros(3)}

    def initial_state(self, params):
        return {"learned": params["start"], "count": jnp.zeros((), int), "sum": self.zero}

    def step(self, params, state, x, key):
        x = jnp.tanh(layers.dense(params["twice"], x + state["learned"]))
        x = jnp.tanh(layers.dense(params["twice"], x))
        x = jnp.tanh(layers.dense(params["tied"], x)) @ params["tied"]["w"].T
        x = layers.dense(jax.tree.map(jnp.sin, params["changed"]), x)
        x = jax.vmap(lambda x: layers.dense(params["nested"], x))(jnp.stack([x, -x])).prod(0)
        reused, transposed = params["reused"], params["transposed"]
        x = ((product := x @ reused["w"]) + reused["b"]) * product
        x = jnp.tanh(transposed["w"] @ x + transposed["b"])
        x = x @ params["plain"]["w"] + params["plain"]["b"]
        new = {"learned": x, "count": state["count"] + 1, "sum": state["sum"] + x.sum()}
        return new, x[:2] + new["sum"], {}


def run(config, kernel, params, inputs, state):
    """Returns the outputs and the final state's floats. With no kernel, it is the definition."""
    if kernel:
        options = dict(state=state, lengths=LENGTHS, resets=RESETS, kernel=kernel)
        results = dnc.apply_with_state(config, params, inputs, **options)
    else:
        unroll = functools.partial(scan.unroll, config, params, keep_state=True)
        results = jax.vmap(unroll)(scan.Sequences(inputs, state, LENGTHS, RESETS))
    return [leaf for leaf in jax.tree.leaves(results) if leaf.dtype == jnp.float32]


def gradient(config, kernel):
    def total(*arguments):
        leaves = run(config, kernel, *arguments)
        return sum(jnp.sum(jnp.sin(leaf) * normal(*leaf.shape)) for leaf in leaves)

    return jax.value_and_grad(total, (0, 1, 2))


@pytest.mark.parametrize(
    "config, asked",
    [
        (Soft(**MEMORY, num_write_heads=2), "auto"),
        (MODELS["lstm"], "jax"),
        pytest.param(MODELS["dnc-repaired"], "jax", marks=pytest.mark.slow),
    ],
)
def test_gradients_are_the_definitions(config, asked, request):
    if asked == "auto":
        request.getfixturevalue("kernel")
    arguments = random_params(config), BATCH, random_state(config, 3)
    actual, expected = (jax.jit(gradient(config, each))(*arguments) for each in (asked, None))
    assert_close(actual, expected, 1e-4)


@pytest.mark.parametrize(
    "config, expected",
    [
        (MODELS["dnc"], ["controller/0/w", "interface/w", "output/w"]),
        (Awkward(input_size=3, output_size=2), ["plain/w"]),
    ],
)
def test_dense_layers_are_found_in_the_traced_step(config, expected):
    found = []

    def find(params):
        names = {id(leaf): name for name, leaf in trees.named_leaves(params).items()}
        step = functools.partial(config.step, params, config.initial_state(params), key=None)
        traced = jax.make_jaxpr(step)(BATCH[0, 0])
        found.extend(names[id(traced.consts[layer.w])] for layer in dense.find(traced.jaxpr))

    jax.eval_shape(find, random_params(config))
    assert found == expected


@pytest.mark.parametrize("zero", [0.0, 0], ids=["fast", "promoted by the plain scan"])
def test_layers_that_cannot_be_deferred_keep_their_gradients(zero):
    config = Awkward(input_size=3, output_size=2, zero=zero)
    with jax.numpy_dtype_promotion("standard"):
        arguments = random_params(config), BATCH, None
        actual, expected = (jax.jit(gradient(config, each))(*arguments) for each in ("jax", None))
    assert_close(actual, expected, 1e-5)


@model
class Picky(dnc.ModelConfig):
    """Has no derivative in its input or in two parts of its state. A tangent reaches y late."""

    def init(self, key):
        return {name: layers.init_dense(key, 3, 3) for name in ("first", "second")}

    def initial_state(self, params):
        return {name: jnp.zeros(3) for name in ("seen", "cut", "hidden", "older")}

    def step(self, params, state, x, key):
        for fixed in state["seen"], state["cut"]:
            x = jnp.nextafter(x, fixed) / (jnp.linalg.norm(fixed) + 1)
        hidden = layers.dense(params["first"], x) * (1 + jnp.linalg.norm(state["seen"]))
        new = dict(seen=x, cut=jax.lax.stop_gradient(hidden), hidden=hidden, older=state["hidden"])
        return new, layers.dense(params["second"], state["older"])[:2], {}


@pytest.mark.parametrize("moved", ["w", "b"])
def test_only_what_moves_is_differentiated(moved):
    config = Picky(input_size=3, output_size=2)
    params = random_params(config)

    def derivatives(kernel):
        def total(leaf):
            changed = params | {"first": params["first"] | {moved: leaf}}
            return sum(jnp.sin(x).sum() for x in run(config, kernel, changed, BATCH, None))

        leaf = params["first"][moved]
        return jax.jvp(jax.value_and_grad(total), (leaf,), (leaf,))

    assert_close(*(jax.jit(derivatives, static_argnums=0)(each) for each in ("jax", None)), 1e-5)


def test_a_step_may_close_over_what_is_differentiated():
    def total(scale, kernel):
        class Scaled(dnc.LSTMConfig):
            def step(self, params, state, x, key):
                return super().step(params, state, scale * x, key)

        config = Scaled(input_size=3, output_size=2, hidden_size=4)
        return run(config, kernel, random_params(config), BATCH, None)[-1].sum()

    actual, expected = (jax.jit(jax.grad(total), static_argnums=1)(0.5, k) for k in ("jax", None))
    assert_close(actual, expected, 1e-5)


@pytest.mark.slow
def test_a_variant_has_second_derivatives_and_gradients_for_each_of_many_weights():
    config = Soft(**MEMORY)
    params = random_params(config)
    many = jax.tree.map(lambda x: np.stack([x, -x]), params)

    def results(kernel):
        first = lambda params: gradient(config, kernel)(params, BATCH, None)  # noqa: E731
        return jax.jvp(first, (params,), (params,))[1], jax.vmap(first)(many)

    assert_close(*(jax.jit(results, static_argnums=0)(each) for each in ("auto", None)), 1e-4)


def test_the_loop_stores_small_arrays_together_and_no_weights():
    config = dataclasses.replace(MODELS["dnc"], memory_size=50)
    total = lambda params: dnc.apply(config, params, BATCH, kernel="jax").sum()  # noqa: E731
    stored = jax.eval_shape(lambda params: jax.vjp(total, params)[1], random_params(config))
    stacks = [leaf.shape for leaf in jax.tree.leaves(stored) if leaf.shape[:1] == (4,)]
    assert all(shape[:2] == (4, 3) for shape in stacks)
    assert stacks.count((4, 3, 1, 50, 50)) == 1 and len(stacks) < 10


@pytest.mark.parametrize("slots, heads", [(1, 1), (3, 2), (16, 1), (37, 3)])
def test_the_link_stage_is_the_two_equations(kernel, slots, heads):
    shapes = (5, slots, slots), (5, slots), (5, slots), (5, heads, slots)
    operands = links.Operands(*(normal(*shape, seed=n) for n, shape in enumerate(shapes)))
    definition = fused_links._definition

    def with_gradients(stage):
        results, pull_back = jax.vjp(stage, operands)
        return results, pull_back([normal(*x.shape, seed=9) for x in results])

    fused = functools.partial(primitives.run, links.Program(kernel, 2), definition, True)
    assert_close(*(jax.jit(with_gradients, static_argnums=0)(f) for f in (fused, definition)), 1e-5)


def calls_of(config, kernel="auto"):
    total = lambda params: dnc.apply(config, params, BATCH, kernel=kernel).sum()  # noqa: E731
    text = jax.jit(jax.grad(total)).lower(random_params(config)).as_text()
    return text.count("@dnc_links_forward"), text.count("@dnc_links_backward")


def test_a_variant_keeps_the_fused_links_unless_it_changes_them(kernel, monkeypatch):
    assert calls_of(Soft(**MEMORY)) == (1, 1)
    assert calls_of(Soft(**MEMORY), "jax") == (0, 0)
    for name in "follow_links", "update_link", "directional_weights":
        own = {name: lambda *arguments, name=name: getattr(Soft, name)(*arguments)}
        assert calls_of(type("Own", (Soft,), own)(**MEMORY)) == (0, 0)
    monkeypatch.setattr(addressing, "update_link", lambda link, *_: link)
    assert calls_of(Soft(**MEMORY)) == (0, 0)


def test_the_trainer_keeps_them_too(kernel, capsys, monkeypatch):
    made, forward = [], links.Program.forward
    monkeypatch.setattr(
        links.Program, "forward", lambda *a, **k: made.append(1) or forward(*a, **k)
    )
    settings = dnc.TrainConfig(num_training_iterations=0, device="cpu")
    dnc.train(Soft(**MEMORY), dnc.tasks.Copy(num_bits=2, max_length=2), settings)
    assert "own allocation) with fused links" in capsys.readouterr().out and made


@pytest.mark.parametrize(
    "usage", [[0.4, 0.8, 0.1, 0.5], [0, 0, 0, 0], [0.5, 1, 0.5, 1], [1e-9, 0, 0.3, -0.2]]
)
def test_a_gpus_allocation_is_the_cpus(usage):
    usage = 1e-6 + jnp.float32(usage)

    def derivatives(function):
        return function(usage), jax.jacrev(function)(usage), jax.hessian(function)(usage)

    forms = addressing._allocate_by_comparing, addressing._allocate_by_sorting
    compared, ordered = (jax.jit(derivatives, static_argnums=0)(form) for form in forms)
    assert_close(compared, ordered, 1e-6)
