"""Batches that are sized by tokens."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import Linear, assert_close, assert_same, short

import dnc
from dnc._training import batches, placement, sync
from dnc.tasks import BaseTask, Batch
from dnc.tasks._adapter import Adapted

ODDS = {3: 0.02, 10: 0.6, 40: 0.35, 130: 0.03}
MODEL = Linear(input_size=1, output_size=1)


class Lengths(BaseTask):
    """Sequences of very different lengths, each with one target at its end."""

    input_size = output_size = 1

    def __init__(self, odds=ODDS):
        self.odds = odds

    def sample(self, rng, batch_size):
        lengths = rng.choice(list(self.odds), batch_size, p=list(self.odds.values()))
        mask = np.arange(1, lengths.max() + 1) == lengths[:, None]
        inputs = rng.normal(size=(*mask.shape, 1))
        return Batch(inputs, inputs > 0, mask)


TWO = Lengths({4: 0.5, 20: 0.5})


def stream(task, tokens):
    task = Adapted(task)
    return batches.Feed(task, [task], dnc.TrainConfig(batch_tokens=tokens), 20, False).stream(0)


def test_batches_are_full_and_keep_the_tasks_odds():
    draw = stream(Lengths(), 100)
    drawn = [draw(number, 0) for number in range(3200)]
    assert {batch.shape[:2] for batch in drawn} == {(10, 10), (2, 40), (1, 130)}
    lengths = np.concatenate([batch[..., -1].argmax(1) + 1 for batch in drawn])
    assert {length: (lengths == length).mean() for length in ODDS} == pytest.approx(ODDS, rel=0.15)


def test_rare_long_sequences_do_not_make_a_draw_larger_than_a_pool():
    steps = []

    class Watched(Lengths):
        def sample(self, rng, batch_size):
            batch = super().sample(rng, batch_size)
            steps.append(batch.mask.size)
            return batch

    stream(Watched({10: 0.99, 1000: 0.01}), 4096)(0, 0)
    assert 16 * 1000 < max(steps) <= 32 * 4096


@pytest.mark.parametrize("how", [{}, dict(strategy="hogwild"), dict(strategy="sync", workers=3)])
def test_every_sequence_counts_once_and_alike(how):
    """The loss has a gradient of 1 for each row, be it a sequence or padding."""
    settings = short(32, batch_tokens=41, oversubscribe=True, **how)  # a whole pool has both sizes
    start = {"w": np.zeros((2, 1), np.float32)}
    run = dnc.train(
        MODEL,
        TWO,
        settings,
        quiet=True,
        params=start,
        optimizer=optax.sgd(1.0),
        loss=lambda outputs, batch: outputs[:, 0, 0] + jnp.float32(1),
    )
    # Batches have 10 rows or 2, so an average one has 1 / (0.5 / 10 + 0.5 / 2).
    assert 32 * 2 < run.sequences < 32 * 10 and (run.sequences - 32 * 2) % 8 == 0
    assert -run.params["w"][0, 0] == pytest.approx(run.sequences * 0.3, rel=0.05)


@pytest.mark.slow
def test_a_resumed_run_has_the_same_bits():
    whole = dnc.train(MODEL, TWO, short(40, batch_tokens=41), quiet=True)
    for steps in 15, 40:
        resumed = dnc.train(MODEL, TWO, short(steps, batch_tokens=41), "run", quiet=True)
    assert_same(resumed.params, whole.params)
    assert resumed.sequences == whole.sequences


@pytest.mark.slow
def test_on_an_accelerator_seeds_take_turns(monkeypatch):
    expected = dnc.train(MODEL, TWO, short(12, batch_tokens=41, seed=1), quiet=True)
    monkeypatch.setattr(placement.Placement, "accelerated", True)
    runs = dnc.train_seeds(MODEL, TWO, short(12, batch_tokens=41), seeds=2, quiet=True)
    assert_close(runs[1].params, expected.params, 1e-6)


def test_on_an_accelerator_no_batch_is_padded_to_anothers_length(monkeypatch):
    monkeypatch.setattr(placement.Placement, "accelerated", True)
    sent, inputs = [], sync.Lockstep._inputs
    monkeypatch.setattr(sync.Lockstep, "_inputs", lambda *a: sent.append(inputs(*a)) or sent[-1])
    dnc.train(MODEL, TWO, short(20, batch_size=1), quiet=True)
    masks = [mask for _, packed in sent for mask in np.asarray(packed)[0, :, 0, :, -1]]
    assert len({len(mask) for mask in masks}) == 2 and all(mask[-1] for mask in masks)
