"""What a run was trained on is never scored as held out without a word."""

import dataclasses
import json
import pickle
import shutil

import numpy as np
import pytest
from data.release import cases
from helpers import DATA, TINY_FLAGS, assert_close, short, untrained

import dnc
from dnc.tasks import ArrayFile, Arrays, _array_split

# A sequence's target is its number.
INPUTS, NUMBERS = np.random.default_rng(0).normal(size=(150, 3, 1)), np.arange(150)


def save(rows, name="data.npz", inputs=INPUTS, **more):
    np.savez(name, inputs=inputs[rows], targets=NUMBERS[rows], **more)


def scored(task, split="test"):
    return {int(label) for batch in task.held_out(split) for label in batch.targets[:, -1]}


def trained(task):
    return set(task.sample(np.random.default_rng(0), 3000).targets[:, -1].tolist())


def reopened(**changes):
    return dataclasses.replace(dnc.load("model.npz").task, **changes)


@pytest.fixture(params=[False, True])
def task(request):
    save(slice(100))
    task = ArrayFile(data="data.npz", num_classes=150, split_in_order=request.param)
    dnc.save(untrained(task), "model.npz")
    return task


def test_a_grown_file_keeps_its_split_and_says_so(task):
    held = scored(task)
    assert scored(reopened()) == held and len(held) == 10
    save(slice(150))
    with pytest.warns(UserWarning, match="has changed: 50 sequences were added"):
        grown = reopened()
        assert scored(grown, "validation") == held
    assert scored(grown) == held | set(range(100, 150))
    again = grown.for_training()
    assert len(scored(again)) == 15 and not scored(again) & (trained(task) | trained(again))
    assert scored(dataclasses.replace(again)) == scored(again)


def test_another_share_keeps_the_split_and_says_so(task):
    with pytest.warns(UserWarning, match="trained with validation_share=0.1"):
        other = reopened(validation_share=0.5)
        assert scored(other) == scored(other.for_training()) == scored(task)


@pytest.mark.parametrize("name", ["data.npz", "other.npz"])
@pytest.mark.parametrize("change", ["shuffled", "shrunk", "masked"])
def test_training_sequences_are_known_in_other_data(task, name, change):
    rows = {"shuffled": np.arange(100)[::-1], "shrunk": slice(60), "masked": slice(100)}[change]
    save(rows, name, **({"mask": np.arange(100) > 0} if change == "masked" else {}))
    with pytest.warns(UserWarning) as caught:
        found = scored(reopened(data=name))
    share = len(found - scored(task)) / len(found)
    assert f"trained on about {share:.1%} of these" in str(caught[0].message)


def test_a_fine_tuned_model_remembers_its_earlier_data(task):
    save(slice(100, 150), "other.npz")
    dnc.save(untrained(reopened(data="other.npz").for_training()), "model.npz")
    with pytest.warns(UserWarning, match=r"about 90\.0% of these"):
        scored(reopened(data="data.npz"))
    save(np.arange(100)[::-1], "shuffled.npz")
    with pytest.warns(UserWarning, match="of these"):
        dnc.save(untrained(reopened(data="shuffled.npz").for_training()), "model.npz")
    with pytest.warns(UserWarning, match="of the validation sequences in an earlier run"):
        scored(reopened())


def test_of_many_sequences_a_sample_is_remembered(monkeypatch):
    monkeypatch.setattr(_array_split, "_MOST_REMEMBERED", 500)
    inputs = np.random.default_rng(0).normal(size=(4000, 2))
    encoding = Arrays(inputs[:2000], inputs[:2000], split_in_order=True).encoding
    assert len(encoding.trained_on.digests()) == 500
    with pytest.warns(UserWarning, match=r"about [34]\d\.\d% of these"):  # 800 of 2,000
        Arrays(inputs[1000:3000], inputs[1000:3000], encoding=encoding)


def test_new_values_are_doubted_in_the_runs_own_file_alone(task):
    save(slice(100, 150), "other.npz")
    assert scored(reopened(data="other.npz")) == set(range(100, 150))
    save(slice(100), inputs=2 * INPUTS)
    with pytest.warns(UserWarning, match="has changed since training"):
        scored(reopened())


def test_a_resume_on_a_grown_file_says_so_and_records_it(cli):
    save(slice(100))
    flags = "--task=arrays", "--data=data.npz", "--num_classes=150", "--checkpoint_dir=run"
    assert cli("train", *TINY_FLAGS, *flags, "--num_training_iterations=0")[::2] == (0, "")
    assert cli("train", "--checkpoint_dir=run")[::2] == (0, "")
    save(slice(150))
    code, _, error = cli("train", "--checkpoint_dir=run", "--num_training_iterations=1")
    assert code == 0 and "50 sequences were added" in error
    _, output, error = cli("evaluate", "--checkpoint_dir=run", "--json")
    assert (json.loads(output)["num_sequences"], error) == (15, "")


@pytest.mark.parametrize("count, share, message", [(100, 0.5, "keeps that"), (150, 0.1, "added")])
def test_a_resume_from_python_keeps_the_split_and_says_so(count, share, message):
    def resume(count, share):
        ids = NUMBERS[:count, None]
        task = Arrays(ids, NUMBERS[:count], num_tokens=150, num_classes=150, validation_share=share)
        return dnc.train(untrained(task).config, task, short(0), "run", quiet=True).task

    first = resume(100, 0.1)
    with pytest.warns(UserWarning, match=message):
        second = resume(count, share)
    assert len(scored(second)) == count / 10 and not scored(second) & trained(first)


def test_a_released_run_keeps_its_split_too(cli):
    shutil.copytree(cases.FOLDER / "lstm_rmsprop_sync", "run")
    np.savez("values.npz", **cases.arrays("real"))
    flags = "--checkpoint_dir=run", "--data=values.npz"
    _, output, error = cli("evaluate", *flags, "--validation_share=0.5", "--json")
    assert json.loads(output)["num_sequences"] == 5 and "--validation_share=0.25" in error
    assert "did not store" in cli("evaluate", *flags, "--predict=out.npz", "--like_targets")[2]


def test_a_released_run_resumes_with_the_scales_that_its_padding_set():
    folder = DATA / "padded_arrays"
    shutil.copytree(folder, "run")
    old, arrays = pickle.loads((folder / "task.pickle").read_bytes())
    run = dnc.train(dnc.load("run").config, Arrays(**arrays), short(2), "run", quiet=True)
    assert run.task.encoding.input_scale == old.encoding.input_scale
    assert run.task.encoding.input_scale != Arrays(**arrays).encoding.input_scale
    (now,), (before,) = (each.held_out("test") for each in (run.task, old))
    assert_close(now.inputs, before.inputs[:, :3], 1e-6)
    assert_close(now.targets, before.targets[:, :3], 1e-6)
