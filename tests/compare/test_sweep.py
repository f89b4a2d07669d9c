"""Varying settings in a comparison, and saying where models differ in size."""

import csv
from pathlib import Path

import numpy as np
import pytest
from helpers import Linear

import dnc
from dnc._compare import plan, sizes, sweep


def pairings(models, swept, tasks=("copy",), **settings):
    return plan.make(models, tasks, "default", [], settings, swept)


def test_each_pairing_varies_only_in_the_settings_that_it_has():
    models = ["ntm", "lstm", "transformer", dnc.GRUConfig(hidden_size=3)]
    found = pairings(models, dict(memory_size=[30, 40], hidden_size=[8]))
    assert [(each.folder.name, each.config.hidden_size) for each in found] == [
        *(("ntm,hidden_size=8,memory_size=30", 8), ("ntm,hidden_size=8,memory_size=40", 8)),
        *(("lstm,hidden_size=8", 8), ("transformer,hidden_size=8", 8), ("gru", 3)),
    ]
    assert [found[place].config.memory_size for place in (0, 1, 3)] == [30, 40, 0]


def test_it_reaches_the_task_and_the_trainer_with_all_that_follows_from_a_setting():
    found = pairings(["lstm"], dict(num_bits=[2, 3], num_training_iterations=[5, 6]))
    assert [(each.config.output_size, each.train.decay_iterations) for each in found] == [
        *((2, 5), (2, 6), (3, 5), (3, 6))
    ]
    assert found[-1].of_task == {"num_bits": 3}


def test_a_value_names_one_folder_inside_the_comparisons():
    assert sweep.folder_name("m", dict(data="../a b.csv")) == "m,data=..%2Fa%20b.csv"
    assert sweep.folder_name("m", dict(a=1.0, b=2)) == sweep.folder_name("m", dict(b=2, a=1))
    assert sweep.checked(dict(a=np.array([2, 1, 2])), {}) == {"a": [2, 1]}


@pytest.mark.parametrize(
    "swept, message",
    [
        ("hidden_size=4,8", "must be a dict"),
        (dict(hidden_size=4), "needs a list of values for hidden_size"),
        (dict(optimizer="adam"), "needs a list of values for optimizer"),
        (dict(hidden_size=[]), "needs a list of values"),
        (dict(hidden_size=[None]), "which a table cannot show"),
        (dict(hidden_size=range(1, 41), batch_size=range(1, 41)), "1,600 combinations"),
        (dict(learning_rate=[0]), "learning_rate=0"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_written(swept, message):
    with pytest.raises(ValueError, match=message):
        dnc.compare(["lstm"], ["parity"], "out", sweep=swept)
    assert not Path("out").exists()


def test_a_model_of_other_sizes_is_pointed_out_but_a_sweep_or_a_window_is_not():
    mine = dnc.NTMConfig(memory_size=20, word_size=8, num_read_heads=2)
    models, tasks = {"ntm": "ntm", "mine": mine, "lstm": "lstm"}, ["parity", "even_pairs"]
    assert list(sizes.differences(pairings(models, {}, tasks, memory_size=20))) == []
    assert list(sizes.differences(pairings(models, {}, tasks, memory_size=9))) == [
        "Sizes differ on parity, even_pairs: memory_size is 9 for ntm, but 20 for mine."
    ]
    found = pairings(["ntm", "transformer"], dict(hidden_size=[8, 16]), tasks, num_layers=1)
    assert list(sizes.differences(found)) == []


@pytest.mark.slow
def test_each_swept_name_is_a_column_and_a_figure():
    compared = dnc.compare(
        [Linear],
        ["copy"],
        "out",
        sweep=dict(max_length=[1, 2], learning_rate=[0.1]),
        **dict(seeds=1, lengths=[], num_sequences=64, num_training_iterations=1, quiet=True),
    )
    rows = list(csv.DictReader(Path("out/results.csv").read_text().splitlines()))
    assert [row["swept_max_length"] + " " + row["learning_rate"] for row in rows] == [
        "1 0.1",
        "2 0.1",
    ]
    assert float(rows[1]["chance"]) == pytest.approx(0.5, abs=0.06)
    assert (
        dnc.load("out/copy/Linear,learning_rate=0.1,max_length=2/rate_0.1/seed_0").task.max_length
        == 2
    )
    assert Path("out/sweep_max_length.png").exists() and dnc.Comparison.load("out") == compared
