"""Runs share their executables, unless they compute something else."""

import dataclasses

import jax
import numpy as np
import pytest
from helpers import TINY_TASK, Linear, short

import dnc
from dnc._runtime.shared_jit import SharedJit
from dnc._training import update

COMPILED = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **about: (
        event.endswith("backend_compile_duration") and COMPILED.append(about)
    )
)


def test_a_variant_compiles_once_for_all_its_seeds_and_says_so(capsys):
    offset = [1.37]

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Shifted(Linear):
        def step(self, params, state, x, key):
            return super().step(params, state, x + offset[0], key)

    def train(seed):
        COMPILED.clear()
        run = dnc.train(Shifted(input_size=3, output_size=2), TINY_TASK, short(2, seed=seed))
        return len(COMPILED), "Compiling the update" in capsys.readouterr().out, run.scores.loss

    compilations, said, loss = train(0)
    assert compilations and said
    assert train(1)[:2] == (0, False)
    offset[0] = 2.37
    _, said, other = train(0)
    assert said and other != loss


def test_constants_and_callbacks_are_never_shared():
    table, x = np.arange(3, dtype=np.float32), np.ones(3, np.float32)
    assert SharedJit(lambda x: x * table)(x).tolist() == [0, 1, 2]
    table = table + 1
    assert SharedJit(lambda x: x * table)(x).tolist() == [1, 2, 3]
    heard = [], []
    for listener in heard:
        SharedJit(lambda x, to=listener: jax.debug.callback(lambda x: to.append(1), x))(x)
    jax.effects_barrier()
    assert heard == ([1], [1])


def test_an_array_that_was_changed_after_its_trace_is_not_used():
    def scaling(table):
        return SharedJit(lambda x: x * table)(np.ones(3, np.float32)).tolist()

    table = np.ones(3, np.float32)
    assert scaling(table) == [1, 1, 1]
    table *= 100
    with jax.default_matmul_precision("highest"):  # under which JAX lowers the old trace again
        assert scaling(np.ones(3, np.float32)) == [1, 1, 1]


def test_options_are_not_shared():
    x = jax.numpy.ones(3)
    SharedJit(lambda x: x + 1, donate_argnums=0)(jax.numpy.ones(3))
    SharedJit(lambda x: x + 1)(x)
    assert not x.is_deleted()


@pytest.mark.parametrize("strategy", ["sync", "hogwild"])
def test_the_optimizer_is_compiled_once_for_all_lengths_and_rates(strategy, kernel, monkeypatch):
    task, traced = dnc.tasks.Copy(num_bits=2, min_length=1, max_length=12), []
    real = update.Update.apply
    monkeypatch.setattr(update.Update, "apply", lambda *given: traced.append(1) or real(*given))

    def train(rate):
        COMPILED.clear()
        settings = short(32, strategy=strategy, batch_size=2, learning_rate=rate)
        return dnc.train(Linear(input_size=3, output_size=2), task, settings, quiet=True).params

    first = train(0.01)
    assert COMPILED and len(traced) == 1
    second = train(0.02)
    assert not COMPILED and (first["w"] != second["w"]).any()
