"""With many outputs, some models make only those with targets. No result may change."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from helpers import assert_close, random_params, short

import dnc
from dnc._objective import vocabulary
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


class Wide(Scattered):
    input_size = 1024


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


def scores_of_an_update_made_both_ways(config, params, task, skipping):
    def train(**options):
        options |= dict(quiet=True, params=params, optimizer=optax.sgd(1.0))
        run = dnc.train(config, task, short(1, batch_size=40), **options)
        return jax.tree.map(np.subtract, run.params, params), dict(run.scores)

    expected = train(loss=lambda *given: dnc.losses.softmax_cross_entropy(*given))
    assert not skipping
    change, scores = train()
    assert len(skipping) >= 2
    assert_close(change, expected[0], 1e-3)  # a change has fewer digits than a parameter
    assert scores.pop("split") == expected[1].pop("split")
    assert scores == pytest.approx(expected[1], rel=1e-5)
    return scores


@pytest.mark.parametrize("labels", [(), pytest.param((2,), marks=pytest.mark.slow)], ids=len)
@pytest.mark.slow
def test_an_update_and_its_scores_are_those_of_all_the_outputs(labels, skipping):
    scores = scores_of_an_update_made_both_ways(MODEL, guessing(), Scattered(labels), skipping)
    assert 0.05 < scores["accuracy"] < 0.95


@pytest.mark.slow
def test_so_they_are_with_a_tie_a_backward_lstm_and_a_mixer_that_reads_the_length(skipping):
    class Measuring(dnc.DeltaNetConfig):
        def mix_sequence(self, params, state, xs, span):
            return super().mix_sequence(params, state, xs * span.length.astype(xs.dtype) / 10, span)

    sizes = SIZES | dict(input_size=1024, token_embedding_size=4, backward_size=2)
    config = Measuring(**sizes, tie_embedding=True)
    scores_of_an_update_made_both_ways(config, random_params(config), Wide(), skipping)


@pytest.mark.slow
def test_so_they_are_for_a_tied_memory_with_dropout(skipping):
    sizes = dict(input_size=1024, output_size=1024, hidden_size=4, word_size=3, memory_size=24)
    config = dnc.DNCConfig(**sizes, token_embedding_size=4, tie_embedding=True, bypass_dropout=0.5)
    scores_of_an_update_made_both_ways(config, random_params(config), Wide(), skipping)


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
    assert MODEL.defers_read_out and not own(**SIZES).defers_read_out
