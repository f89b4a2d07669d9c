"""`dnc.compare` and compare.py."""

import csv
import dataclasses
import json
import math
import sys
from pathlib import Path

import filelock
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Echo, Linear

import dnc
from dnc import _compare
from dnc._comparing import plan, report, runs

OWN = """
import dataclasses, jax, dnc
from helpers import Linear

class Mine(Linear):
    def step(self, params, state, x, key):
        return super().step(params, state, {scale} * x, key)

short_copy = dnc.tasks.Copy(num_bits=2, min_length=2, max_length=2)
"""
FLAGS = [
    *("--models=own.py:Mine", "--tasks=own.py:short_copy", "--folder=out", "--seeds=2"),
    *("--learning_rates=1e-6,0.1", "--lengths=3", "--num_sequences=8", "--device=cpu"),
    "--num_training_iterations=4",
]
QUICK = dict(seeds=1, learning_rates=[0.1], num_sequences=8, device="cpu", quiet=True)


def test_the_command_takes_a_users_model_and_task_and_keeps_what_is_done(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own.py").write_text(OWN.format(scale=1))
    code, printed, _ = cli("compare", *FLAGS)
    assert code == 0 and Path("out/table.md").read_text() in printed
    assert Path("out/lengths.png").read_bytes().startswith(b"\x89PNG")

    found = Path("out/short_copy/Mine")
    tuned = {
        rate: json.loads((found / f"rate_{rate}/seed_0/result.json").read_text())["validation"]
        for rate in (1e-6, 0.1)
    }
    best = max(tuned, key=lambda rate: (tuned[rate]["bit_accuracy"], -tuned[rate]["loss"]))
    assert len(list(found.glob("*/seed_*"))) == 3
    rows = list(csv.DictReader(Path("out/results.csv").read_text().splitlines()))
    assert [row["seed"] + row["max_length"] for row in rows] == ["02", "03", "12", "13"]
    assert {(float(row["learning_rate"]), row["parameters"]) for row in rows} == {(best, "8")}
    run = dnc.load(found / f"rate_{best}/seed_1")
    longer = dataclasses.replace(run.task, min_length=3, max_length=3)
    scores = dnc.evaluate(run.config, run.params, longer, num_sequences=8)
    assert (run.step, float(rows[-1]["value"])) == (4, scores.bit_accuracy)

    monkeypatch.setattr(runs, "train", None)
    monkeypatch.setattr(runs, "evaluate", None)
    monkeypatch.setattr(_compare.importlib.util, "find_spec", lambda name: None)
    code, again, _ = cli("compare", *FLAGS)
    assert code == 0 and Path("out/table.md").read_text() in printed and "no picture" in again

    code, _, error = cli("compare", *FLAGS, "--batch_size=3")
    assert code == 2 and "differ in batch_size: they have 4, not 3" in error
    Path("edited.py").write_text(OWN.format(scale=2))
    code, _, error = cli("compare", *FLAGS, "--models=edited.py:Mine")
    assert code == 2 and "differ in the model's code" in error


def test_an_interrupted_comparison_ends_as_a_whole_one_does(monkeypatch):
    def compare(folder):
        settings = dict(num_training_iterations=6, report_interval=3)
        (row,) = dnc.compare([Linear], [Echo()], folder, **QUICK, **settings).rows
        assert row.pop("cpu_seconds") > 0
        return row, dnc.load(f"{folder}/Echo/Linear/rate_0.1/seed_0").params["w"].tolist()

    def interrupt(run):
        raise KeyboardInterrupt

    def interrupted(*arguments, callbacks, **options):
        return dnc.train(*arguments, callbacks=[*callbacks, interrupt], **options)

    monkeypatch.setattr(_compare.importlib.util, "find_spec", lambda name: None)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runs, "train", interrupted)
        compare("parts")
    assert dnc.load("parts/Echo/Linear/rate_0.1/seed_0").step == 3
    assert compare("parts") == compare("whole")


def test_a_run_that_diverges_is_counted():
    class Broken(Linear):
        def step(self, params, state, x, key):
            return super().step(params, state, x * jnp.nan, key)

    compared = dnc.compare([Broken], [Echo()], "out", **QUICK, num_training_iterations=60)
    assert "Broken (1 diverged)" in str(compared) and math.isnan(compared.rows[0]["value"])


def test_a_pairing_that_another_process_holds_is_left_until_last(tmp_path):
    order, held = [], filelock.FileLock(tmp_path / "first" / ".lock")

    class Stub:
        def __init__(self, name):
            self.folder = tmp_path / name

        def complete(self, rates, seeds):
            order.append(self.folder.name)
            held.release()
            return [self.folder.name]

    held.acquire()
    assert _compare._complete([Stub("first"), Stub("second")], [], []) == ["first", "second"]
    assert order == ["second", "first"]


def test_all_models_get_the_same_training_and_room_for_longer_sequences():
    models = ["dnc", "ntm", "transformer", dnc.TransformerConfig(memory_size=5)]
    pairings = plan.make(
        dict(zip("abcd", models, strict=True)), ["reverse_string"], "default", None, {}
    )
    assert len({pairing.train for pairing in pairings}) == 1 and not pairings[0].train.early_stop
    assert dnc.recipe("reverse_string", "ntm")[0].tape_init and not pairings[1].config.tape_init
    bands = [(band.task.min_length, band.task.max_length) for band in pairings[0].bands]
    assert bands == [(1, 40), (41, 100), (101, 200), (201, 350), (351, 500)]
    slots = [[band.config.memory_size for band in pairing.bands[::4]] for pairing in pairings]
    assert slots == [[48, 600], [96, 1200], [2048, 2048], [5, 5]]
    assert pairings[2].bands[-1].state_size == 2 * (1000 * 2 * 64 + 1)


def test_slots_do_not_narrow_a_window_or_grow_past_their_parameters():
    class LearnedMemory(dnc.NTMConfig):
        def init(self, key):
            return super().init(key) | {"first": jnp.zeros(self.memory_size)}

    models = ["ntm", "transformer", LearnedMemory]
    pairings = plan.make(models, ["parity"], "default", [80], dict(memory_size=20))
    assert [pairing.bands[-1].config.memory_size for pairing in pairings] == [40, 2048, 20]


def test_the_table_owns_up_to_an_unfinished_curriculum_and_to_a_missing_test_split(monkeypatch):
    monkeypatch.setattr(_compare.importlib.util, "find_spec", lambda name: None)
    values = np.random.default_rng(0).normal(size=(30, 2, 1))
    tasks = [dnc.tasks.Parity(max_length=11), dnc.tasks.Arrays(values, values)]
    options = QUICK | dict(num_training_iterations=1)
    parity = dnc.compare([Linear], tasks[:1], "out", lengths=[], **options).rows[0]
    assert (parity["trained_length"], parity["max_length"], parity["split"]) == (2, 11, "test")
    assert "mse, on validation" in str(dnc.compare([Linear], tasks[1:], "out", **options))


def test_the_table_weighs_bands_by_their_lengths_and_counts_a_failed_seed():
    fixed = dict(task="t", model="m", learning_rate=0.01, parameters=1234, cpu_seconds=7)
    fixed |= dict(trained_length=8, split="test", slots=None)
    values = {0: (1.0, 1.0, 0.6), 1: (0.9, 0.8, 0.4), 2: (math.nan,) * 3}
    rows = [
        fixed
        | dict(seed=seed, min_length=low, max_length=high, value=value, state_size=high)
        | dict(metric=None if seed == 2 else "score")
        for seed in values
        for (low, high), value in zip([(1, 10), (11, 20), (21, 50)], values[seed], strict=True)
    ]
    cells = [cell.strip() for cell in str(dnc.Comparison(rows)).splitlines()[2].split("|")[1:-1]]
    assert cells == [
        *("t", "m (1 diverged)", "score", "8 8 8", "90.0 (best 100.0)", "50.0", "70.0"),
        *("0.01", "1,234", "", "10", "50", "7"),
    ]
    (line,) = dnc.plot.comparison(dnc.Comparison(rows)).axes[0].lines
    assert line.get_xydata().tolist() == [[5.5, 0.9], [15.5, 0.8], [35.5, 0.4]]
    errors = report.summaries([row | dict(metric="mse") for row in rows])["t"]["m"]
    assert errors.best(errors.longer()) == pytest.approx(0.5) and errors.longer()[2] == math.inf


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--models=lstm,rnn", "--models=rnn is unknown"),
        ("--models=", "--models is needed"),
        ("--models=none.py:Mine", "There is no Python file none.py"),
        ("--word_size=3", "--word_size is not a setting of the trainer, or of any"),
        ("--learning_rate=0.1", "give --learning_rates"),
        ("--learning_rates=0.1,fast", "must be numbers"),
        ("--learning_rates=0", "--learning_rates=0.0 must be a finite number, above 0"),
        ("--lengths=30,90", "--lengths has 30, but parity is trained up to --max_length=40"),
        ("--max_seconds=5", "give --num_training_iterations"),
        ("--models=lstm,gru --kernel=fused", "--kernel=fused cannot run"),
        ("--models=mine.py", "write mine.py:NAME"),
        ("--seeds=0", "--seeds=0 must be at least 1"),
        ("--tasks=mqar --lengths=200", "mqar refuses --lengths=200: --max_pairs=200 needs"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_written(cli, flag, message):
    code, _, error = cli(
        "compare", "--models=lstm", "--tasks=parity", "--folder=out", *flag.split()
    )
    assert code == 2 and message in error and not Path("out").exists()


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ([Linear(), Linear(scale=(2,))], "two that are called Linear"),
        ({"../up": "lstm"}, "cannot name a folder"),
        ({"three": 3}, "must be a name, a config, its class, or a function"),
    ],
)
def test_models_must_be_models_with_labels_of_their_own(models, message):
    with pytest.raises(ValueError, match=message):
        dnc.compare(models, ["parity"], "out")
