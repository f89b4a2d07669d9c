"""The score of the best constant answer."""

import numpy as np
import pytest
from helpers import Echo

from dnc import tasks
from dnc._evaluation import chance
from dnc.tasks._adapter import adapt


class Constant(tasks.BaseTask):
    """Two targets, at random steps. Only their order tells what they are likely to be."""

    input_size = 1

    def __init__(self, kind, size, draw):
        self.target_kind, self.output_size, self.draw = kind, size, draw

    def sample(self, rng, count):
        mask = rng.permuted(np.tile([1, 1, 0, 0], (count, 1)), axis=1)
        is_second = mask.cumsum(1) > 1
        return tasks.Batch(np.zeros((count, 4, 1)), self.draw(rng, is_second), mask)


def noisy(rng, bits):
    return bits ^ (rng.random(bits.shape) < 0.2)


@pytest.mark.parametrize(
    "kind, size, draw, score, expected",
    [
        ("binary", 1, lambda rng, s: noisy(rng, s)[..., None], "bit_accuracy", 0.8),
        ("class", 3, lambda rng, s: 1 + noisy(rng, s), "accuracy", 0.8),
        ("class", 6, lambda rng, s: np.stack([noisy(rng, s), 2 * s], -1), "accuracy", 0.9),
        ("real", 1, lambda rng, s: rng.normal(5 * s, 0.5)[..., None], "mse", 0.25),
    ],
)
def test_it_knows_each_targets_place_in_the_answer(kind, size, draw, score, expected):
    found = chance.scores(adapt(Constant(kind, size, draw)), "test", 2048)
    assert found[score] == pytest.approx(expected, abs=0.02)


def test_it_does_not_read_the_inputs_and_gives_a_tasks_own_score():
    assert chance.scores(adapt(Echo()), "test", 512)["bit_accuracy"] == pytest.approx(0.5, abs=0.04)
    found = chance.scores(adapt(tasks.CycleNavigation(min_length=30)), "test", 1024)
    assert found["score"] == pytest.approx(0.2, abs=0.04)


def test_a_task_that_feeds_outputs_back_has_none():
    assert chance.scores(adapt(tasks.ShortestPath()), "test", 8) == {}
