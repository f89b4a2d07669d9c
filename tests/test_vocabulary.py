"""With many outputs, a model of blocks makes only those with targets. No result may change."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from helpers import assert_close, random_params, short

import dnc
from dnc._scoring import vocabulary
from dnc.tasks import BaseTask, Batch

SIZES = dict(input_size=9, output_size=1024, hidden_size=4, num_heads=1, num_layers=1)
MODEL = dnc.TransformerConfig(**SIZES, token_embedding_size=4)


@dataclasses.dataclass(frozen=True)
class Scattered(BaseTask):
    """Targets of unequal weight, enough to fill some groups of a batch and leave others empty."""

    labels: tuple[int, ...] = ()
    input_size, output_size, target_kind = 9, 1024, "class"

    def sample(self, rng, batch_size):
        shape = batch_size, 21
        mask = rng.choice([0, 0.5, 2], shape, p=[0.7, 0.2, 0.1]) * (rng.random((shape[0], 1)) < 0.8)
        return Batch(rng.integers(0, 9, shape), rng.integers(0, 2, shape + self.labels), mask)


def guessing():
    """Returns parameters that choose between labels 0 and 1, so that some answers are right."""
    params = random_params(MODEL)
    params["output"]["b"] = np.zeros(1024, np.float32)
    params["output"]["b"][[0, 1, 512, 513]] = 9, 9, 6, 6
    return params


@pytest.fixture
def skipping(monkeypatch):
    """Gives a list that grows whenever the shorter way is traced."""
    calls, score = [], vocabulary.score
    monkeypatch.setattr(vocabulary, "score", lambda *given: calls.append(1) or score(*given))
    return calls


@pytest.mark.parametrize("task", [Scattered(), Scattered(labels=(2,))], ids=["one", "two"])
def test_an_update_and_its_scores_are_those_of_all_the_outputs(task, skipping):
    def train(**options):
        options |= dict(quiet=True, params=guessing(), optimizer=optax.sgd(0.01))
        run = dnc.train(MODEL, task, short(1, batch_size=40), **options)
        return jax.tree.map(np.subtract, run.params, guessing()), dict(run.scores)

    expected = train(loss=lambda *given: dnc.losses.softmax_cross_entropy(*given))
    assert not skipping and 0.05 < expected[1]["accuracy"] < 0.95
    change, scores = train()
    assert len(skipping) >= 2
    assert_close(change, expected[0], 1e-3)  # a change has fewer digits than a parameter
    assert scores == pytest.approx(expected[1], rel=1e-5)


def test_outputs_of_nan_are_never_right(skipping):
    params = jax.tree.map(lambda leaf: leaf * np.nan, guessing())
    assert dnc.evaluate(MODEL, params, Scattered(), num_sequences=4).accuracy == 0 and skipping


def test_a_task_with_scores_of_its_own_is_given_every_output():
    class Counting(Scattered):
        def tally(self, batch, outputs):
            return {"outputs": np.count_nonzero(outputs[0, 0])}

        def summarise(self, totals):
            return {"outputs": totals["outputs"]}

    assert dnc.evaluate(MODEL, guessing(), Counting(), num_sequences=4).outputs == 1024


@pytest.mark.parametrize("method", ["step", "mix_step", "apply_with_state"])
def test_a_subclass_that_runs_in_its_own_way_makes_every_output(method):
    own = type("Own", (dnc.TransformerConfig,), {method: lambda *given, **named: None})
    assert vocabulary.is_worth_skipping(MODEL) and not vocabulary.is_worth_skipping(own(**SIZES))
