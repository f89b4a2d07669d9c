"""The best checkpoint on validation, and patience."""

import json
import shutil
from pathlib import Path

import numpy as np
import optax
import pytest
from helpers import DATA, TINY_FLAGS, Linear, logged, short

import dnc
from dnc.tasks import BaseTask, Batch


class Target(BaseTask):
    """Its held-out loss is the squared distance of the model's bias from a value."""

    input_size = output_size = 1
    target_kind = "real"

    def __init__(self, value):
        self.value = value

    def sample(self, rng, batch_size):
        ones = np.ones((batch_size, 1, 1))
        return Batch(0 * ones, self.value * ones, ones[..., 0])


def train(steps, target=25, limit=np.inf, pace=1, **settings):
    """Every update adds `pace` to the bias, and is not finite once that would pass the limit."""

    def update(gradients, state, params):
        return {"w": optax.tree.where(params["w"] < limit, pace + 0 * params["w"], np.nan)}, state

    return dnc.train(
        Linear(input_size=1, output_size=1),
        Target(target),
        short(steps, **{"report_interval": 5} | settings),
        "run",
        params={"w": np.zeros((2, 1))},
        optimizer=optax.GradientTransformation(lambda params: (), update),
        quiet=True,
    )


def best():
    run = dnc.load("run", best=True)
    assert run.params["w"][0] == run.step == run.metrics[-1]["step"]
    return run.step


@pytest.mark.parametrize("strategy", ["sync", "hogwild"])
def test_patience_ends_a_run_and_the_best_is_kept(strategy):
    run = train(999, patience=3, strategy=strategy)
    assert (run.outcome, run.step, dnc.load("run").step, best()) == ("stalled", 40, 40, 25)


def test_the_best_and_the_patience_outlast_a_resume():
    assert (train(33, patience=3).outcome, best()) == ("finished", 25)
    assert (train(999, patience=3).step, best()) == (40, 25)
    assert train(999, patience=3).step == 40
    assert (train(999, patience=4).step, best()) == (45, 25)


def test_on_another_task_the_best_is_scored_again():
    train(999, patience=1)
    assert (train(999, target=62, patience=1).step, best()) == (65, 60)


def test_the_best_is_written_again_under_the_new_task():
    train(30)
    train(40, target=20)
    assert (best(), dnc.load("run", best=True).scores["loss"]) == (25, 25)


def test_the_best_by_an_earlier_measure_is_kept():
    train(30)
    train(30, target=40)
    assert (best(), dnc.load("run/best.1.npz").step) == (30, 25)
    with pytest.raises(ValueError, match="belongs to a run"):
        dnc.save(train(35, target=40), "run/best.1.npz")
    assert sorted(file.name for file in Path("run").glob("best*")) == ["best.1.npz", "best.npz"]


def test_the_best_takes_the_new_memory(cli):
    shutil.copytree(DATA / "format_1", "run")
    flags = "train", "--checkpoint_dir=run", "--device=cpu", "--learning_rate=30"
    assert cli(*flags, "--num_training_iterations=22")[0] == 0
    assert cli(*flags, "--num_training_iterations=23", "--memory_size=9", "--max_length=3")[0] == 0
    run = dnc.load("run", best=True)  # the release wrote no best, and its model is not lost
    assert (run.step, run.config.memory_size, run.task.max_length) == (20, 9, 3)


def test_the_starting_parameters_compete():
    assert (train(999, target=-1, patience=2).step, dnc.load("run", best=True).step) == (10, 0)


def test_a_damaged_best_is_named_with_the_way_out():
    train(5)
    Path("run/best.npz").write_bytes(b"")
    with pytest.raises(ValueError, match=r"best\.npz is damaged.*delete it"):
        train(10)


def test_a_run_that_diverges_keeps_its_best_through_a_resume():
    with pytest.raises(FloatingPointError):
        train(999, limit=32)
    assert (dnc.load("run").step, best()) == (0, 25)
    assert (train(30, pace=0.5).step, best()) == (30, 25)


def test_a_new_run_sets_an_old_best_aside():
    train(30)
    Path("run/checkpoint.npz").unlink()
    train(10)
    assert (best(), dnc.load("run/best.1.npz").step) == (10, 25)


def test_the_commands(cli):
    inputs, targets = np.random.default_rng(0).normal(size=(2, 20, 3, 1))  # it can only overfit
    np.savez("noise.npz", inputs=inputs, targets=targets)
    flags = "--task=arrays", "--data=noise.npz", "--report_interval=20", "--patience=3"
    code, output, _ = cli("train", *TINY_FLAGS, *flags, "--checkpoint_dir=run")
    assert code == 0 and "Ran out of --patience" in output
    losses = [row["held_out_loss"] for row in logged("run")]
    scores = json.loads(cli("evaluate", "--checkpoint_dir=run", "--best", "--json")[1])
    assert (scores["split"], scores["checkpoint"]) == ("validation", str(Path("run/best.npz")))
    assert scores["step"] == logged("run")[-4]["step"]
    assert scores["loss"] == pytest.approx(losses[-4]) and losses[-4] == min(losses)
    for location, message in (DATA / "format_1", "has no best"), ("run/checkpoint.npz", "a file"):
        code, _, error = cli("evaluate", "--checkpoint_dir", location, "--best")
        assert code == 2 and message in error
