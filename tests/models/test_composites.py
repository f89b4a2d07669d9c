"""Models that are made of other models."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY_TASK, assert_close, assert_same, normal, random_params, short

import dnc
from dnc._kernel import calls, primitives
from dnc._runtime.scan import Sequences
from dnc._training import plan

model = dataclasses.dataclass(frozen=True, kw_only=True)
CORE = dnc.DNCConfig(input_size=4, output_size=6, hidden_size=8, memory_size=4, word_size=3)


@model
class Wrapped(dnc.ModelConfig):
    """An embedding before a model, and a head after it."""

    core: dnc.ModelConfig = CORE

    def init(self, key):
        keys = jax.random.split(key, 3)
        return {
            "embed": jax.random.normal(keys[0], (self.input_size, self.core.input_size)),
            "core": dnc.init(self.core, keys[1]),
            "head": jax.random.normal(keys[2], (self.core.output_size, self.output_size)),
        }

    def initial_state(self, params):
        return dnc.initial_state(self.core, params["core"])

    def step(self, params, state, x, key):
        state, y = dnc.step(self.core, params["core"], state, x @ params["embed"], key=key)
        return state, y @ params["head"] + 1, {}

    def apply_with_state(self, params, batch, **options):
        embedded = batch @ params["embed"]
        state, ys = dnc.apply_with_state(self.core, params["core"], embedded, **options)
        return state, ys @ params["head"] + 1


@model
class Bidirectional(dnc.ModelConfig):
    """It has no step and no state."""

    parts: tuple

    def init(self, key):
        return [dnc.init(part, key) for part in self.parts]

    def apply_with_state(self, params, batch, *, kernel, **_):
        ahead = dnc.apply(self.parts[0], params[0], batch, kernel=kernel)
        return None, ahead + dnc.apply(self.parts[1], params[1], batch[:, ::-1])[:, ::-1]


SIZES = dict(input_size=3, output_size=2)
WRAPPED = Wrapped(**SIZES)


def test_a_composite_equals_its_steps_and_need_not_think_of_padding(kernel):
    params, batch = random_params(WRAPPED), normal(2, 5, 3)
    batch[1, 3:] = np.nan

    def total(params):
        ys = dnc.apply(WRAPPED, params, batch, [5, 3], "fused")
        return ys.sum(), ys

    gradient, ys = jax.jit(jax.grad(total, has_aux=True))(params)
    assert_close(ys[1], dnc.unroll(WRAPPED, params, batch[1], length=3)[1], 1e-5)
    assert not ys[1, 3:].any()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


@pytest.mark.slow
def test_a_composite_trains_on_the_kernel_and_its_checkpoint_holds_its_parts(kernel, capsys):
    config = Wrapped(**SIZES, core=dataclasses.replace(CORE, bypass_dropout=0.1))
    run = dnc.train(config, TINY_TASK, short(40, kernel="fused", optimizer="adam"), "run")
    assert re.search("Wrapped with .*: fused kernel", capsys.readouterr().out)
    assert run.metrics[-1]["loss"] < run.metrics[0]["loss"]
    loaded = dnc.load("run")
    assert loaded.config == config
    assert_same(loaded.params, run.params)

    class Other(dnc.DNCConfig):
        pass

    swapped = Wrapped(**SIZES, core=Other(**dataclasses.asdict(config.core)))
    with pytest.raises(ValueError, match="core=Other contradicts"):
        dnc.train(swapped, TINY_TASK, short(50, optimizer="adam"), "run")


@pytest.mark.parametrize(
    "settings, seeds, threads",
    [({}, 1, 5), (dict(workers=2), 1, 1), (dict(strategy="hogwild"), 1, 1), ({}, 2, 1)],
)
def test_workers_keep_to_one_core_even_inside_a_composite(
    settings, seeds, threads, kernel, monkeypatch
):
    monkeypatch.setattr(calls, "_usable_cores", lambda: 5)
    model = plan.make(WRAPPED, TINY_TASK, short(1, **settings), seeds).update.objective.model
    traced = jax.make_jaxpr(model.__call__)(random_params(WRAPPED), Sequences(normal(4, 5, 3)))
    assert [program.cores for program, _ in primitives.calls_in(traced.jaxpr)] == [threads]


def test_a_composite_with_no_part_on_the_kernel_says_so(kernel):
    class Slow(dnc.DNCConfig):
        def allocation(self, usage):
            return usage

    config = Wrapped(**SIZES, core=Slow(**dataclasses.asdict(CORE)))
    summary = plan.make(config, TINY_TASK, short(1), 1).lines[-1]
    assert "JAX path (no part of the model Wrapped" in summary
    with pytest.raises(ValueError, match="Slow's own allocation"):
        dnc.train(config, TINY_TASK, short(1, kernel="fused"))


def test_a_model_of_whole_sequences_needs_no_step():
    config = Bidirectional(**SIZES, parts=(dnc.LSTMConfig(**SIZES, hidden_size=4),) * 2)
    run = dnc.train(config, TINY_TASK, short(10), "run", quiet=True)
    assert run.step == 10 and dnc.load("run").config == config
    with pytest.raises(ValueError, match="Bidirectional has no step"):
        dnc.step(config, run.params, None, normal(3))


def test_a_method_that_returns_the_wrong_thing_is_named():
    class Forgetful(Wrapped):
        def apply_with_state(self, params, batch, **options):
            return jnp.zeros((2, 5, 2))

    with pytest.raises(ValueError, match=r"Forgetful.apply_with_state must return a state and"):
        dnc.apply(Forgetful(**SIZES), random_params(WRAPPED), normal(2, 5, 3))
