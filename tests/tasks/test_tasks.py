import numpy as np
import pytest

import dnc
from dnc import tasks
from dnc._evaluation import evaluation
from dnc._models import MODELS
from dnc._training import batches
from dnc.tasks._adapter import adapt
from dnc.tasks._base import lengths_of

GENERATORS = ["copy", "repeat_copy", "associative_recall", "ngrams", "priority_sort"]


def sequences(task, count=50):
    batch = task.sample(np.random.default_rng(0), count)
    for row, length in enumerate(lengths_of(batch.mask)):
        assert not batch.inputs[row, length:].any()
        yield batch.inputs[row, :length], batch.targets[row][batch.mask[row] == 1]


@pytest.mark.parametrize("name", GENERATORS)
@pytest.mark.parametrize("model", MODELS)
def test_every_paper_preset_fits_its_task(name, model):
    config, task, _ = dnc.recipe(name, model, "paper")
    task = evaluation.fitted(config, task)
    first, again, other = (task.sample(np.random.default_rng(s), 8) for s in (0, 0, 1))
    assert np.array_equal(first.inputs, again.inputs)
    assert not np.array_equal(first.inputs, other.inputs)


def test_the_papers_ranges():
    expected = [
        tasks.Copy(num_bits=8, min_length=1, max_length=20),
        tasks.RepeatCopy(num_bits=8, min_length=1, max_length=10, min_repeats=1, max_repeats=10),
        tasks.AssociativeRecall(num_bits=6, item_length=3, min_items=2, max_items=6),
        tasks.NGrams(context_bits=5, length=200),
        tasks.PrioritySort(num_bits=8, num_vectors=20, num_sorted=16),
    ]
    assert [dnc.recipe(name, preset="paper")[1] for name in GENERATORS] == expected


def test_copy():
    seen = set()
    for inputs, answer in sequences(tasks.Copy(min_length=2, max_length=4)):
        n = len(answer)
        seen.add(n)
        assert np.array_equal(inputs[:n, :-1], answer)
        assert inputs[:, -1].tolist() == [0] * n + [1] + [0] * n
        assert not inputs[n:, :-1].any()
    assert seen == {2, 3, 4}


def test_repeat_copy():
    for inputs, answer in sequences(tasks.RepeatCopy(max_length=5, max_repeats=7)):
        at = inputs[:, -1].argmax()
        repeats = round(inputs[at, -1] * 10)
        assert np.array_equal(np.tile(inputs[1:at, :-2], (repeats, 1)), answer[:-1, :-1])
        assert answer[:, -1].tolist() == [0] * (len(answer) - 1) + [1]


def test_recall():
    for inputs, answer in sequences(tasks.AssociativeRecall()):
        items = [inputs[at + 1 : at + 4, :-2].tolist() for at in np.flatnonzero(inputs[:, -2])]
        start, end = np.flatnonzero(inputs[:, -1])
        assert answer.tolist() == items[items.index(inputs[start + 1 : end, :-2].tolist()) + 1]
        assert 2 <= len(items) <= 6 and not inputs[end + 1 :].any()


def test_sort():
    for inputs, answer in sequences(tasks.PrioritySort()):
        ranked = sorted(inputs[:20].tolist(), key=lambda row: -row[-2])
        assert answer.tolist() == [row[:-2] for row in ranked[:16]]


def test_the_ngram_optimum_counts_and_is_calibrated():
    task = tasks.NGrams(context_bits=2, length=40)
    batch = task.sample(np.random.default_rng(0), 2000)
    chances, bits = task.optimal(batch), [batch.inputs[0, 0, 0], *batch.targets[0, :, 0]]
    for t in range(2, 40):
        after = [bits[s] for s in range(2, t) if bits[s - 2 : s] == bits[t - 2 : t]]
        assert chances[0, t - 1] == pytest.approx((sum(after) + 0.5) / (len(after) + 1))
    for value in 0.25, 0.75, 5 / 6:
        assert batch.targets[np.isclose(chances, value), 0].mean() == pytest.approx(value, abs=0.03)


def test_curricula_end_at_the_task():
    for task in tasks.Copy(), tasks.RepeatCopy(), tasks.AssociativeRecall(), tasks.PrioritySort():
        assert task.curriculum()[-1] == task != task.curriculum()[0]


def test_buckets_are_few_and_tight_and_keep_the_distribution():
    config, task, _ = dnc.recipe("repeat_copy", preset="paper")
    task = evaluation.fitted(config, task)
    stream = batches.Feed(task, [task], dnc.TrainConfig(), 20, False).stream(0)
    drawn = [stream(number, 0) for number in range(320)]
    lengths = np.concatenate([lengths_of(batch[..., -1]) for batch in drawn])
    assert len({batch.shape for batch in drawn}) <= 5
    assert lengths.sum() / sum(16 * batch.shape[1] for batch in drawn) > 0.65
    assert lengths.mean() == pytest.approx(3 + 5.5 + 5.5**2, rel=0.03)
    assert np.array_equal(stream(7, 0), drawn[7])


class Bare:
    input_size, output_size = 9, 8

    def sample(self, rng, batch_size):
        return tasks.Copy().sample(rng, batch_size)


def test_a_duck_typed_task_gets_the_declared_defaults():
    class Real(Bare):
        target_kind = "real"

    bare, real = adapt(Bare()), adapt(Real())
    assert (bare.target_kind, bare.goal, real.goal) == ("binary", "sequence_accuracy", None)
    assert (bare.curriculum(), bare.describe(), bare.held_out("test", 1)) == ([], "", None)
    assert [len(batch.mask) for batch in bare.scored("test", 70)] == [64, 6]


def test_the_defaults_hide_nothing_of_a_wrapper():
    class Blanked:
        def __getattr__(self, name):
            return getattr(tasks.Copy(), name)

        input_size, output_size = 9, 8

        def sample(self, rng, batch_size):
            batch = tasks.Copy().sample(rng, batch_size)
            return tasks.Batch(0 * batch.inputs, batch.targets, batch.mask)

    assert not next(adapt(Blanked()).scored("validation", 4)).inputs.any()


def test_each_query_of_a_list_asks_for_another_item():
    task = dnc.tasks.AssociativeRecall(num_bits=20, item_length=1, max_items=9, num_queries=4)
    batch = task.sample(np.random.default_rng(0), 50)
    for inputs, targets, mask in zip(batch.inputs, batch.targets, batch.mask, strict=True):
        items = [inputs[t + 1, :-2].tolist() for t in np.flatnonzero(inputs[:, -2])]
        answers = np.flatnonzero(mask)
        asked = [items.index(inputs[t - 2, :-2].tolist()) for t in answers]
        assert len(set(asked)) == len(asked) == min(4, len(items) - 1)
        assert targets[answers].tolist() == [items[place + 1] for place in asked]
