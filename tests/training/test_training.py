import dataclasses
import io
import sys

import jax
import numpy as np
import pytest
from helpers import (
    TINY_FLAGS,
    TINY_LSTM,
    TINY_TASK,
    Echo,
    Linear,
    assert_close,
    assert_same,
    logged,
    random_params,
    short,
)

import dnc
from dnc._training.optimizers import optimizers
from dnc._util import machine
from dnc.tasks import Batch


def test_the_default_task_is_learned_on_every_device(device):
    run = dnc.train(*dnc.recipe(device=device, num_training_iterations=5000), quiet=True)
    assert run.outcome == "solved"
    assert dnc.evaluate(run.config, run.params, run.task, device=device)["sequence_accuracy"] > 0.99


def test_one_worker_a_core_unless_forced(monkeypatch, capsys):
    monkeypatch.setattr(machine, "usable_cores", lambda: 4)
    dnc.train(TINY_LSTM, Echo(), short(0, workers=32))
    output = capsys.readouterr().out
    assert (
        "Running 4 of the 32 workers" in output
        and "hogwild with 4 workers; rmsprop at 0.01" in output
    )


@pytest.mark.parametrize(
    "group, files",
    [
        ("0::/a/b", {"a/cpu.max": "100000 100000", "a/b/cpu.max": "max 100000"}),
        (
            "3:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
        ),
    ],
)
def test_affinity_and_container_quotas(group, files, tmp_path, monkeypatch):
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: {0, 3, 5}, raising=False)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    assert machine.usable_cores() == 3
    for name, text in {"own": group, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.usable_cores() == 1


@pytest.mark.slow
def test_sync_gives_the_same_bits_across_a_resume_with_dropout_noise_and_a_curriculum():
    config = dnc.DNCConfig(input_size=3, output_size=2, hidden_size=16, bypass_dropout=0.1)
    task = dnc.tasks.Copy(num_bits=2, min_length=3, max_length=5)
    settings = dict(curriculum=True, curriculum_accuracy=0.1, decay_iterations=200, strategy="sync")
    settings["weight_noise"] = 0.01
    whole = dnc.train(config, task, short(200, **settings), quiet=True)
    first = dnc.train(config, task, short(157, **settings), "run", quiet=True)
    resumed = dnc.train(config, task, short(200, **settings), "run", quiet=True)
    assert first.stage > 0 and resumed.stage == whole.stage
    assert_same(resumed.params, whole.params)
    assert_same(dnc.load("run").params, whole.params)
    assert [row["step"] for row in logged("run")] == sorted([*range(10, 201, 10), 157])


@pytest.mark.slow
def test_both_paths_train_alike(kernel, capsys):
    config = dnc.DNCConfig(input_size=3, output_size=2, hidden_size=8, bypass_dropout=0.2)
    runs = [
        dnc.train(config, TINY_TASK, short(5, kernel=k, optimizer_epsilon=0.01))
        for k in ("auto", "jax")
    ]
    assert_close(runs[0].params, runs[1].params, 1e-4)
    output = capsys.readouterr().out
    assert "fused kernel" in output and "JAX path" in output


@pytest.mark.parametrize(
    "setting",
    dict(
        seed=1, batch_size=3, optimizer="adam", learning_rate=0.1, base_learning_rate=0.1,
        decay_iterations=2, weight_decay=0.1, optimizer_epsilon=0.1, max_grad_norm=1e-3,
    ).items(),
    ids=lambda setting: setting[0],
)  # fmt: skip
def test_every_optimizer_setting_takes_effect(setting, plain_run):
    changed = dnc.train(TINY_LSTM, Echo(), short(3, **dict([setting])), quiet=True)
    assert np.abs(changed.params["output"]["w"] - plain_run.params["output"]["w"]).max() > 1e-4


@pytest.fixture(scope="module")
def plain_run():
    return dnc.train(TINY_LSTM, Echo(), short(3), quiet=True)


def test_masked_targets_never_touch_the_loss(plain_run):
    def spoil(batch, rng):
        batch.targets[:, 1] = np.nan

    assert_same(dnc.train(TINY_LSTM, Echo(spoil), short(3), quiet=True).params, plain_run.params)


@pytest.mark.parametrize("strategy", ["sync", "hogwild"])
def test_non_finite_updates_are_dropped_and_a_run_of_them_stops(strategy):
    def sometimes(batch, rng):
        batch.inputs[0] = np.nan

    def always(batch, rng):
        batch.inputs[:] = np.nan

    run = dnc.train(TINY_LSTM, Echo(sometimes), short(64, strategy=strategy), "run", quiet=True)
    assert run.dropped == 2 == logged("run")[-1]["dropped"]
    settings = short(1000, strategy=strategy, checkpoint_interval=10)
    with pytest.raises(FloatingPointError, match=r"Lower learning_rate.*step 64 is intact"):
        dnc.train(TINY_LSTM, Echo(always), settings, "run", quiet=True)
    assert_same(dnc.load("run").params, run.params)


def test_a_model_of_ones_own_trains_saves_and_opens():
    config = Linear(input_size=3, output_size=2)
    run = dnc.train(config, Echo(), short(1000, early_stop=True), "run", quiet=True)
    opened = dnc.load("run")
    assert (run.outcome, opened.config, opened.task) == ("solved", config, None)
    assert (
        dnc.train(config, Echo(), short(1000, early_stop=True), "run", quiet=True).step == run.step
    )


def test_the_time_limit():
    run = dnc.train(TINY_LSTM, Echo(), short(10**9, max_seconds=0.01), quiet=True)
    assert run.outcome == "finished" and run.step == run.metrics[-1]["step"] < 10**9


def test_a_terminal_gets_a_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", terminal)
    dnc.train(TINY_LSTM, Echo(), short(20))
    last = terminal.getvalue().rpartition("\r")[2]
    assert all(part in last for part in ("20/20", "loss", "accuracy", "seq/s"))


def test_tensorboard_reads_the_log():
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    dnc.train(TINY_LSTM, Echo(), short(20, tensorboard=True), "run", quiet=True)
    assert [
        e.step for e in events.EventAccumulator("run/tensorboard").Reload().Tensors("loss")
    ] == [10, 20]


def test_scores_by_hand():
    config = Linear(input_size=3, output_size=2)
    weights = np.float32([[-1, -1], [2, 0], [0, 0], [0, 0]])  # the second output is always 0
    scores = dnc.evaluate(config, {"w": weights}, Echo(), num_sequences=4001)
    assert scores.num_sequences == 4001
    assert scores.bit_accuracy == pytest.approx(0.75, abs=0.01)
    assert scores.sequence_accuracy == pytest.approx(1 / 8, abs=0.02)
    assert scores.loss == pytest.approx(3 * (2 * np.log1p(np.exp(-1)) + 0.5), rel=0.02)
    assert dnc.evaluate(config, {"w": weights * np.nan}, Echo()).sequence_accuracy == 0


def test_an_unfit_task_is_named():
    class TimeMajor(Echo):
        def sample(self, rng, batch_size):
            return Batch(
                *(a.swapaxes(0, 1) for a in dataclasses.astuple(super().sample(rng, batch_size)))
            )

    cases = {
        r"inputs of shape \[4, 16, 3\], not \[batch=16, time, 3\]": TimeMajor(),
        "mask of Echo is all zero": Echo(lambda batch, rng: batch.mask.fill(0)),
        "has a target of 7": Echo(lambda batch, rng: batch.targets.fill(7)),
        "model has input_size=3, but the task has input_size=9": dnc.tasks.Copy(),
        "A task is an object": dnc.tasks.Copy,
    }
    for message, task in cases.items():
        with pytest.raises(ValueError, match=message):
            dnc.train(TINY_LSTM, task, short(1), quiet=True)
    with pytest.raises(ValueError, match="num_sequences=0 must be at least 1"):
        dnc.evaluate(TINY_LSTM, random_params(TINY_LSTM), Echo(), num_sequences=0)


def test_a_presets_decay_is_stretched_for_many_workers_but_a_users_is_not():
    def rate(step, **settings):
        train = dnc.recipe("associative_recall", **settings)[2]
        params = {"w": np.zeros(1, np.float32)}
        optimizer = optimizers.BuiltIn(train, params, racing=16)
        arguments = np.ones(1, np.float32), optimizer.init(params), params["w"], 0, np.uint32(step)
        with jax.numpy_dtype_promotion("standard"):
            return -float(optimizer.update(*arguments, optimizer.rate)[0][0])

    halfway = pytest.approx(0.525 * rate(0), rel=1e-3)
    assert rate(6000) == halfway and rate(500, decay_iterations=1000) == halfway


@pytest.mark.parametrize("task, updates", [("ngrams", 100_000), ("traversal", 500)])
def test_the_rate_decays_over_the_updates_that_are_asked_for(task, updates):
    asked = dict(num_training_iterations=updates)
    assert dnc.recipe(task, **asked)[2].decay_iterations == updates
    assert dnc.recipe(task, **asked, decay_iterations=7)[2].decay_iterations == 7
    assert dnc.recipe("repeat_copy", **asked)[2].decay_iterations == 0


def test_the_decay_follows_a_run_that_is_lengthened(cli):
    flags = "train", "--task=ngrams", "--length=8", *TINY_FLAGS, "--checkpoint_dir=run"
    for updates in 1, 2:
        assert cli(*flags, f"--num_training_iterations={updates}")[0] == 0
        assert dnc.load("run").train_config.decay_iterations == updates


def test_with_no_settings_a_model_gets_its_own():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Particular(Linear):
        training_defaults = dict(optimizer="adam", num_training_iterations=0)  # noqa: RUF012

    run = dnc.train(Particular(input_size=3, output_size=2), TINY_TASK, quiet=True)
    assert run.train_config == dnc.TrainConfig(**Particular.training_defaults)


def test_an_early_stages_score_is_not_shown_as_the_tasks(cli):
    flags = "--task=copy", "--curriculum", "--num_training_iterations=1", "--checkpoint_dir=run"
    assert (
        "on validation of the curriculum's stage 0 alone: " in cli("train", *TINY_FLAGS, *flags)[1]
    )
    assert dnc.load("run").scores["stage"] == 0
