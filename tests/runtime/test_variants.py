"""Changing the equations: by a subclass, and by a replacement at run time."""

import dataclasses
import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import MEMORY, MODELS, assert_close, assert_same, normal
from helpers import random_params as params_of

import dnc

model = dataclasses.dataclass(frozen=True, kw_only=True)
DNC, BATCH = MODELS["dnc"], normal(2, 3, 3)
OF_BOTH = "content_weights", "interpolate", "sharpen", "write_memory", "read_memory"
STAGES = [
    *(("dnc-repaired", name) for name in dnc.addressing.__all__ if name != "shift"),
    *(("ntm", name) for name in (*OF_BOTH, "shift")),
]


def like(config, **methods):
    return type("Variant", (type(config),), methods)(**dataclasses.asdict(config))


@pytest.mark.parametrize("name, stage", STAGES)
def test_every_stage_is_a_method_that_takes_the_functions_place(name, stage, monkeypatch):
    stock, function, seen = MODELS[name], getattr(dnc.addressing, stage), []
    names = [list(inspect.signature(f).parameters) for f in (getattr(stock, stage), function)]
    assert names[0] == names[1]

    def method(self, *arguments):
        seen.append(stage)
        return function(*arguments)

    variant = like(stock, **{stage: method})
    with pytest.raises(ValueError, match=f"lacks the model Variant's own {stage}"):
        dnc.apply(variant, params_of(stock), BATCH, kernel="fused")
    monkeypatch.setattr(dnc.addressing, stage, None)  # nothing may go around the method
    jax.eval_shape(functools.partial(dnc.apply, variant), params_of(stock), BATCH)
    assert seen


def test_a_subclass_that_changes_no_step_keeps_the_kernel(kernel):
    def init(self, key):
        return jax.tree.map(jnp.abs, dnc.DNCConfig.init(self, key))

    params = params_of(DNC)
    fused = dnc.apply(like(DNC, init=init), params, BATCH, kernel="fused")
    assert_same(fused, dnc.apply(DNC, params, BATCH))
    more = like(DNC, init=lambda self, key: init(self, key) | {"unused": jnp.ones(2)})
    with pytest.raises(ValueError, match="own parameters"):
        dnc.apply(more, params_of(more), BATCH, kernel="fused")


@model
class Decaying(dnc.DNCConfig):
    """Adds an interface field, a parameter and a piece of state."""

    def interface_fields(self):
        return super().interface_fields() | {"decay": ((1,), jax.nn.sigmoid)}

    def init(self, key):
        return super().init(key) | {"floor": jnp.zeros(())}

    def initial_memory(self, params):
        return dataclasses.replace(super().initial_memory(params), extra=jnp.zeros(()))

    def step_memory(self, params, state, gates):
        memory = gates["decay"][0] * state.memory + params["floor"]
        state = dataclasses.replace(state, memory=memory, extra=state.extra + 1)
        return super().step_memory(params, state, gates)


def test_a_variant_adds_a_field_a_parameter_and_state():
    config = Decaying(**MEMORY, temporal_links=False)
    params, resets = params_of(config), np.array([[0, 0, 0], [0, 1, 0]], bool)

    def total(params):
        state, ys = dnc.apply_with_state(config, params, BATCH, resets=resets)
        return ys.sum(), state

    gradient, state = jax.jit(jax.grad(total, has_aux=True))(params)
    assert state.extra.tolist() == [3, 2]
    assert gradient["floor"] and gradient["interface"]["b"][-1]


@pytest.mark.parametrize("name", ["dnc", "ntm"])
def test_the_memory_works_without_a_controller(name):
    config = MODELS[name]
    history = dnc.trace(config, params_of(config), BATCH[0])
    state, advance = config.initial_memory(None), jax.jit(config.step_memory)
    for t in range(3):
        state = advance(None, state, jax.tree.map(lambda x, t=t: x[t], history.gates))
    last = jax.tree.map(lambda x: x[-1], dataclasses.replace(history.state, controller=None))
    assert_close(state, last, 1e-5)
    assert config.split_interface(normal(config.interface_size)).keys() == history.gates.keys()
    with pytest.raises(ValueError, match=f"interface_size={config.interface_size}"):
        config.split_interface(normal(3))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RegisterState:
    controller: object
    read_words: jax.Array


@model
class Register(dnc.MemoryConfig):
    """Another memory, under another controller: it adds up all that it is given."""

    def interface_fields(self):
        return {"value": ((self.num_read_heads, self.word_size), jnp.tanh)}

    def initial_memory(self, params):
        return RegisterState(None, jnp.zeros((self.num_read_heads, self.word_size)))

    def step_memory(self, params, state, gates):
        return dataclasses.replace(state, read_words=state.read_words + gates["value"])

    def init_controller(self, key, inputs):
        return jax.random.normal(key, (inputs, self.controller_size))

    def initial_controller(self, params):
        return jnp.zeros(self.controller_size)

    def step_controller(self, params, state, x):
        return (jnp.sin(state + x @ params),) * 2


def test_the_memory_and_the_controller_can_be_swapped():
    config = Register(**MEMORY)
    params, hidden, words = params_of(config), np.zeros(5), np.zeros(8)
    for x in BATCH[0]:
        hidden = np.sin(hidden + np.concatenate([x, words]) @ params["controller"])
        words = words + np.tanh(hidden @ params["interface"]["w"] + params["interface"]["b"])
    y = np.concatenate([hidden, words]) @ params["output"]["w"] + params["output"]["b"]
    assert_close(dnc.apply(config, params, BATCH)[0, -1], y, 1e-5)


def test_a_value_that_hides_a_method_is_refused():
    @model
    class Retaining(dnc.DNCConfig):
        retention: float = 0.5

    with pytest.raises(ValueError, match=r"= 0.5 hides the method DNCConfig\.retention"):
        Retaining()
    with pytest.raises(ValueError, match=r"Variant\.mlp = 4 hides the method"):
        like(dnc.DeltaNetConfig(), mlp=4)


@pytest.mark.parametrize(
    "lost", [dict(memory_size=128), dict(clip_value=None), dict(layer_norm=lambda self, x: x)]
)
def test_a_default_that_python_would_ignore_is_refused(lost):
    with pytest.raises(ValueError, match=rf"Variant\.{min(lost)} = .* would have no effect"):
        like(DNC, **lost)


def test_fields_may_be_slots_factories_and_functions():
    @dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
    class Slotted(dnc.DNCConfig):
        memory_size: int = 128
        word_size: int = dataclasses.field(default_factory=lambda: 3)

    @model
    class Activated(dnc.DNCConfig):
        activation: object = lambda x: x

    assert (Slotted().memory_size, Slotted().word_size) == (128, 3)
    assert Activated(activation=None).activation is None


def test_mistakes_in_a_subclass_are_named():
    narrow = like(DNC, step_controller=lambda self, params, state, x: (state, x[:2]))
    with pytest.raises(ValueError, match="controller_size is 5"):
        dnc.apply(narrow, params_of(DNC), BATCH)
    headed = like(DNC, apply_with_state=lambda self, params, batch, **_: (None, batch[..., :2]))
    with pytest.raises(ValueError, match="no step of its own"):
        dnc.unroll(headed, params_of(DNC), BATCH[0])


# No cache may serve one model's equations to another.

SMALL = dnc.NTMConfig(**MEMORY, controller="feedforward")
CALLS = {
    "step": lambda c, p: dnc.step(c, p, dnc.initial_state(c, p), BATCH[0, 0])[1],
    "apply": lambda c, p: dnc.apply(c, p, BATCH[:1, :1])[0, 0],
    "unroll": lambda c, p: dnc.unroll(c, p, BATCH[0, :1])[1][0],
    "trace": lambda c, p: dnc.trace(c, p, BATCH[0, :1]).output[0],
}


@pytest.mark.filterwarnings("ignore:Taking the slower")
@pytest.mark.parametrize(
    "name",
    ["step", "apply", *(pytest.param(n, marks=pytest.mark.slow) for n in ("unroll", "trace"))],
)
@pytest.mark.slow
def test_every_change_is_seen_at_once(name, monkeypatch):
    params, factor = params_of(SMALL), [0.0]

    def output(config=SMALL):
        return np.asarray(CALLS[name](config, params))

    def scaled(*arguments):
        return factor[0] * arguments[-1] @ arguments[-2]

    stock, variant = output(), like(SMALL, read_memory=scaled)
    blind = output(variant)
    assert np.abs(blind - stock).max() > 1e-3
    for owner in dnc.addressing, dnc.NTMConfig, dnc.MemoryConfig:
        with monkeypatch.context() as patch:
            patch.setattr(owner, "read_memory", scaled)
            assert_close(output(), blind, 1e-5)
    one_object = dataclasses.replace(SMALL)
    object.__setattr__(one_object, "read_memory", scaled)
    assert_close(output(one_object), blind, 1e-5)
    factor[0] = 1.0
    assert_close((output(variant), output()), (stock, stock), 1e-5)


@pytest.mark.parametrize(
    "owner, name, value",
    [
        (dnc.addressing, "read_memory", functools.partial(jnp.dot)),
        (dnc.addressing, "_EPSILON", np.array([0.5, 0.5])),
        (dnc.addressing.allocation, "__code__", (lambda usage: usage).__code__),
        (dnc.DNCConfig, "step", None),
    ],
)
def test_the_kernel_never_runs_a_replaced_equation(owner, name, value, kernel, monkeypatch):
    arrays = params_of(DNC), BATCH
    dnc.apply(DNC, *arrays, kernel="fused")
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(ValueError, match="was replaced, and the kernel has the old equations"):
        dnc.apply(DNC, *arrays, kernel="fused")


def test_a_replacement_warns_and_spares_other_models(kernel, monkeypatch):
    monkeypatch.setattr(dnc.addressing, "_EPSILON", 0.5)
    with pytest.warns(UserWarning, match="addressing._EPSILON was replaced"):
        jax.eval_shape(lambda: dnc.apply(DNC, params_of(DNC), BATCH))
    dnc.apply(MODELS["lstm"], params_of(MODELS["lstm"]), BATCH, kernel="fused")


def test_a_replacement_in_the_lstm_reaches_a_model_that_reads_backwards(monkeypatch):
    config = dnc.GRUConfig(input_size=3, hidden_size=2, backward_size=2)
    params, step = params_of(config), dnc.LSTMConfig.step
    before = dnc.apply(config, params, BATCH, kernel="jax")
    monkeypatch.setattr(
        dnc.LSTMConfig, "step", lambda self, p, s, x, key: step(self, p, s, -x, key)
    )
    assert np.abs(dnc.apply(config, params, BATCH, kernel="jax") - before).max() > 1e-3


def test_a_users_fields_may_have_the_names_that_come_to_mind():
    names = "num_slots", "slots", "takes_tokens", "reads_ahead", "output_bound"
    fields = [(name, int) for name in names]
    kind = dataclasses.make_dataclass(
        "Mine", fields, bases=(dnc.NTMConfig,), frozen=True, kw_only=True
    )
    config = kind(**MEMORY, **dict.fromkeys(names, 1))
    assert jax.eval_shape(lambda: dnc.apply(config, params_of(config), BATCH)).shape[:2] == (2, 3)


def test_a_traced_kernel_call_never_mixes_in_a_later_replacement(kernel, monkeypatch):
    params = params_of(DNC)
    traced = jax.jit(lambda batch: dnc.apply(DNC, params, batch))
    batch = normal(1, 31, 3)  # no other test has differentiated this shape
    traced(batch)
    monkeypatch.setattr(dnc.addressing, "_EPSILON", 0.5)
    with pytest.raises(ValueError, match="replaced after this function was traced"):
        jax.jvp(traced, (batch,), (batch,))
