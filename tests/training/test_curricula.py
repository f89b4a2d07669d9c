"""A curriculum's review and preview of other stages, and its growing memory."""

import dataclasses

import numpy as np
import pytest
from helpers import MODELS, TINY_LSTM, TINY_TASK, assert_same, random_params, short

import dnc
from dnc._cli import display
from dnc._training import batches, plan
from dnc.tasks import Batch
from dnc.tasks._adapter import Adapted


@dataclasses.dataclass(frozen=True)
class Lasting(dnc.tasks.BaseTask):
    """Sequences of one length, whose curriculum has three shorter ones."""

    steps: int
    input_size, output_size = 3, 2

    def sample(self, rng, batch_size):
        shape = batch_size, self.steps
        return Batch(rng.normal(size=(*shape, 3)), rng.integers(0, 2, (*shape, 2)), np.ones(shape))

    def curriculum(self):
        return [Lasting(30), Lasting(40), Lasting(50), self]


@pytest.mark.parametrize("size", [dict(batch_size=16), dict(batch_tokens=1024)])
def test_a_review_draws_evenly_from_earlier_stages(size):
    stages = list(map(Adapted, Lasting(64).curriculum()))
    train = dnc.TrainConfig(curriculum_review=0.2, **size)
    stream = batches.Feed(stages[-1], stages, train, np.inf, False).stream(0)
    lengths = np.array([stream(number, 2)[..., -1].sum(1) for number in range(320)])
    shares = [np.mean(lengths == steps) for steps in (30, 40, 50, 64)]
    assert shares == pytest.approx([0.1, 0.1, 0.8, 0], abs=0.02)
    assert np.mean((lengths != 50).all(1)) < 0.01
    assert set(stream(0, 0)[..., -1].sum(1)) == {30}


def _drawn(stage, slots=0, **settings):
    """Returns the length and the padded length of each sequence in many batches."""
    stages = list(map(Adapted, Lasting(64).curriculum()))
    feed = batches.Feed(stages[-1], stages, dnc.TrainConfig(**settings), np.inf, False, slots=slots)
    stream = feed.stream(0)
    masks = [mask for number in range(320) for mask in stream(number, stage)[..., -1]]
    return np.array([mask.sum() for mask in masks]), np.array([len(mask) for mask in masks]), feed


@pytest.mark.parametrize("size", [dict(batch_size=16), dict(batch_tokens=1024)])
def test_a_preview_draws_from_the_last_stage(size):
    lengths, _, _ = _drawn(1, curriculum_review=0.2, curriculum_preview=0.1, **size)
    shares = [np.mean(lengths == steps) for steps in (30, 40, 50, 64)]
    assert shares == pytest.approx([0.2, 0.7, 0, 0.1], abs=0.02)
    assert set(_drawn(3, curriculum_preview=0.1, **size)[0]) == {64}


def test_a_review_and_a_preview_must_leave_some_of_the_current_stage():
    with pytest.raises(ValueError, match="leave no sequences for the current stage"):
        dnc.TrainConfig(curriculum_review=0.5, curriculum_preview=0.5)


@pytest.mark.parametrize("size", [dict(batch_size=16), dict(batch_tokens=1024)])
def test_a_share_of_sequences_is_marked_to_get_the_full_memory(size):
    lengths, padded, feed = _drawn(0, 200, grow_memory=True, full_memory_share=0.25, **size)
    assert set(lengths) == {30} and set(padded) == {32, feed.full_time}
    assert np.mean(padded == feed.full_time) == pytest.approx(0.25, abs=0.03)
    assert feed.largest == (16, 65)  # the check of memory must see these batches


def test_marked_batches_run_with_every_slot_and_others_with_one_for_each_step():
    config = dataclasses.replace(MODELS["ntm"], memory_size=200)
    made = plan.make(config, Lasting(64), short(1, grow_memory=True, full_memory_share=0.2), 1)
    for steps, slots in (32, 32), (64, 64), (made.feed.full_time, 200):
        batch = Lasting(steps).sample(np.random.default_rng(0), 1)
        assert made.update.objective._model_for(batch).config.memory_size == slots


@pytest.mark.parametrize("slots, steps", [(40, 48), (48, 48), (64, 64)])
def test_short_sequences_get_their_share_of_a_memory_that_long_ones_outgrow(slots, steps):
    _, padded, _ = _drawn(0, slots, grow_memory=True, full_memory_share=0.25, batch_tokens=1024)
    assert set(padded) == {32, steps}
    assert np.mean(padded == steps) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("slots, grows", [(32, True), (200, False)])
def test_nothing_is_padded_where_every_batch_has_the_full_memory(slots, grows):
    settings = dict(grow_memory=grows, batch_tokens=1024)
    padded = _drawn(0, slots, full_memory_share=0.25, **settings)[1]
    assert set(padded) == set(_drawn(0, slots, **settings)[1])


def test_a_short_stage_fills_a_batch_of_tokens_with_more_sequences():
    task = dnc.tasks.MQAR(min_pairs=2, max_pairs=8, sequence_length=64)
    stages = list(map(Adapted, task.curriculum()))
    feed = batches.Feed(stages[-1], stages, dnc.TrainConfig(batch_tokens=128), np.inf, False)
    assert [feed.stream(0)(0, stage).shape[:2] for stage in (0, 1)] == [(8, 15), (4, 31)]

    stages[0].longest_length = lambda: None  # as a user's task may say that it does not know
    feed = batches.Feed(stages[-1], stages, dnc.TrainConfig(batch_tokens=128), np.inf, False)
    assert feed.stream(0)(0, 0).shape[:2] == (4, 31)


@pytest.mark.slow
def test_an_early_stage_trains_and_is_scored_with_a_smaller_memory():
    def run(slots, task, **settings):
        config = dataclasses.replace(MODELS["dnc"], memory_size=slots)
        train = short(3, curriculum=True, **settings)
        return dnc.train(config, task, train, params=random_params(config), quiet=True)

    grown, small = run(64, Lasting(64), grow_memory=True), run(32, Lasting(32))
    assert_same(grown.params, small.params)
    assert grown.scores == small.scores and grown.config.memory_size == 64


@pytest.mark.slow
def test_the_last_stage_is_scored_with_the_whole_memory():
    config, task = dataclasses.replace(MODELS["dnc"], memory_size=200), Lasting(8)
    run = dnc.train(config, task, short(1, grow_memory=True), params=random_params(config))
    scores = dnc.evaluate(config, run.params, task, split="validation")
    assert run.scores["loss"] == pytest.approx(scores.loss, 1e-6)


def test_a_model_without_a_memory_cannot_grow_one():
    with pytest.raises(ValueError, match="grow_memory needs a model with a memory_size"):
        dnc.train(TINY_LSTM, TINY_TASK, short(1, grow_memory=True))


@pytest.mark.slow
def test_a_graph_task_resumes_at_its_lesson():
    sizes = dict(hidden_size=8, min_nodes=6, max_nodes=10, max_degree=3, max_length=3)
    settings = dict(optimizer="adam", batch_size=4, report_interval=2, report_sequences=16)
    recipe = dnc.recipe("shortest_path", "lstm", curriculum_accuracy=0.01, **sizes, **settings)

    def until(step, folder):
        return dnc.train(*recipe, folder, callbacks=[lambda run: run.step == step])

    assert until(2, "run").stage == 1
    parts, whole = until(4, "run"), until(4, None)
    assert [row["stage"] for row in parts.metrics] == [1, 2]
    assert_same(parts.params, whole.params)
    assert display.sample(parts, parts.task) == ""


def test_a_doubling_curriculum_doubles_up_to_the_tasks_own_size():
    recall = dnc.tasks.AssociativeRecall(min_items=8, max_items=100, doubling=True)
    assert [stage.max_items for stage in recall.curriculum()] == [8, 16, 32, 64, 100]
    copy = dnc.tasks.Copy(max_length=8, doubling=True)
    assert [stage.max_length for stage in copy.curriculum()] == [1, 2, 4, 8]
    assert recall.curriculum()[-1] == recall and copy.curriculum()[-1] == copy
    assert dnc.recipe("copy", doubling=True)[2].curriculum
