"""Wherever the package carries the state of a Transformer without a window, it makes room."""

import dataclasses

import numpy as np
import optax
import pytest
from helpers import assert_close, random_params, short, untrained
from objective.test_feedback import Echoes
from tasks.data.test_text import Fixed, text

import dnc
from dnc._models.baselines import transformer

SIZES = dict(hidden_size=6, num_heads=1, num_layers=1)
WHOLE = dnc.TransformerConfig(input_size=3, output_size=2, **SIZES)
WIDE = dataclasses.replace(WHOLE, memory_size=32)


@pytest.fixture(autouse=True)
def little_room(monkeypatch):
    monkeypatch.setattr(transformer, "_SLOTS", 2)


def test_generating():
    run = untrained(text())
    sizes = dict(input_size=run.task.input_size, output_size=run.task.output_size)
    configs = [dataclasses.replace(config, **sizes) for config in (WHOLE, WIDE)]
    runs = (dataclasses.replace(run, config=c, params=random_params(c)) for c in configs)
    whole, wide = (dnc.generate(each, "no. 1", 20) for each in runs)
    assert whole == wide


@pytest.mark.slow
def test_feeding_back():
    task, params = Echoes(), random_params(WHOLE)
    batch = task.sample(np.random.default_rng(0), 4)
    whole, wide = (dnc.play(config, params, task, batch).heard for config in (WHOLE, WIDE))
    assert_close(whole, wide, 1e-5)
    assert dnc.evaluate(WHOLE, params, task).heard == pytest.approx(
        dnc.evaluate(WIDE, params, task).heard, rel=1e-4
    )


@pytest.mark.slow
def test_training_in_chunks():
    options = dict(params=random_params(WHOLE), optimizer=optax.sgd(0.1), quiet=True)
    settings = short(3, chunk_length=2, batch_size=4)
    whole, wide = (dnc.train(config, Fixed(), settings, **options) for config in (WHOLE, WIDE))
    assert whole.dropped == 0
    assert_close(whole.params, wide.params, 1e-4)
