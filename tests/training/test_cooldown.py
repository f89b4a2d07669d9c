"""The updates between solving a task and stopping, while the rate falls to zero."""

import numpy as np
import optax
import pytest
from helpers import Echo, Linear, assert_same, logged, short

import dnc

MODEL = Linear(input_size=3, output_size=2)


def cooling(steps=400, **settings):
    defaults = dict(early_stop=True, cooldown_iterations=40, learning_rate=0.3, strategy="sync")
    return short(steps, **defaults | settings)


def drifting():
    """Adam, but for one weight that no target depends on, which moves by 0.001 at the full rate."""

    def update(changes, state, params=None):
        return {"w": changes["w"].at[3, 0].set(0.001)}, state

    last = optax.GradientTransformation(lambda params: (), update)
    return optax.chain(optax.adam(0.3), last)


def moves(settings):
    """Returns the run, and its mean share of the rate between each report and the next."""
    seen = []

    def note(run):
        seen.append(float(run.params["w"][3, 0]))

    run = dnc.train(MODEL, Echo(), settings, optimizer=drifting(), callbacks=[note], quiet=True)
    return run, np.diff(seen) / 0.01


def test_the_rate_falls_on_a_line_from_three_tenths_and_the_run_then_ends():
    run, shares = moves(cooling(learning_rate=None))
    solved = next(row for row in run.metrics if row["sequence_accuracy"] == 1)
    assert (run.outcome, run.step) == ("solved", solved["step"] + 40)
    expected = 0.3 * np.arange(40, 0, -1).reshape(4, 10).mean(1) / 40
    np.testing.assert_allclose(shares[-4:], expected, atol=1e-4)
    np.testing.assert_allclose(shares[:-4], 1, atol=1e-4)


@pytest.mark.slow
def test_a_run_that_is_stopped_in_its_cooldown_resumes_to_the_same_bits():
    whole = dnc.train(MODEL, Echo(), cooling(), quiet=True)
    stop = [lambda run: run.step == whole.step - 20]
    dnc.train(MODEL, Echo(), cooling(), "run", callbacks=stop, quiet=True)
    assert dnc.load("run").cooldown_end == logged("run")[-1]["cooldown_end"] == whole.step
    resumed = dnc.train(MODEL, Echo(), cooling(), "run", quiet=True)
    assert (resumed.outcome, resumed.step) == ("solved", whole.step)
    assert_same(resumed.params, whole.params)


@pytest.mark.slow
def test_hogwild_cools_down_too():
    settings = dict(strategy="hogwild", workers=1, cooldown_iterations=400, learning_rate=None)
    run, shares = moves(cooling(2000, **settings))
    assert run.outcome == "solved" and run.step > 400
    assert shares[-20:].max() < 0.16  # the worker may be some reports ahead when it begins
    assert 0 < shares[-1] < 0.01


def test_asking_for_one_turns_on_early_stopping():
    assert not dnc.recipe("copy", "dnc", "general")[2].early_stop
    assert dnc.recipe("copy", "dnc", "general", cooldown_iterations=5)[2].early_stop


@pytest.mark.parametrize("value", [-1, 1.5, 2**31])
def test_a_bad_length_is_refused(value):
    with pytest.raises(ValueError, match="cooldown_iterations"):
        dnc.TrainConfig(cooldown_iterations=value)
