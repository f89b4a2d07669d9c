"""Forecasting from a table: its windows, its scores, and the file of forecasts."""

import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_FLAGS, assert_same, untrained

import dnc
from dnc.tasks.data.table.split import Split
from tasks.data.table.samples import (
    DAYS,
    SALES,
    SKIES,
    changed,
    held_out,
    in_german,
    persistent,
    table,
    values,
    write,
)

pytest.importorskip("duckdb")


def test_nothing_later_reaches_training_or_a_forecast():
    def with_future(factor, start):
        later = np.where(np.arange(60) >= start, factor, 1)
        skies = [sky * int(times) for sky, times in zip(SKIES, later, strict=True)]
        columns = dict(date=DAYS, sales=SALES * later, rain=SALES[::-1] * later, sky=skies)
        return table(write(**columns), horizon=3)

    same, other = with_future(1, 48), with_future(3, 48)
    assert same.columns == other.columns
    assert_same(*(task.sample(np.random.default_rng(0), 500) for task in (same, other)))
    first, second = held_out(same), held_out(with_future(3, 54))
    assert_same(first.inputs[:3], second.inputs[:3])  # made on the three days before the test
    assert (first.inputs[3] != second.inputs[3]).any() and first.mask.sum() == 6 * 3


def test_a_gap_is_the_same_as_an_empty_cell_and_is_never_a_target():
    kept = np.arange(60) != 56
    absent = table(write(date=np.array(DAYS)[kept], sales=SALES[kept]))
    empty = table(write(date=DAYS, sales=changed(SALES, 56, "NA")))
    assert_same(batch := held_out(absent), held_out(empty))
    np.testing.assert_allclose(values(absent, batch), SALES[[53, 54, 55, 58, 59]])
    assert batch.inputs[-1, :, 3].tolist() == [0, 1, 0, 0]


def test_windows_stay_in_their_series_and_a_forecast_keeps_text_as_text(cli):
    shops = np.tile(["=cmd()", "Zürich, Süd", "-5"], 60)
    sales = np.stack([SALES, SALES * 1000, -SALES], 1).ravel()
    write(date=np.repeat(DAYS, 3), **{"@shop": shops}, sales=sales)
    task = table(group_column="@shop", horizon=2)
    batch = task.sample(np.random.default_rng(0), 300)
    assert abs(batch.inputs).max() < 6 and abs(batch.targets).max() < 6
    dnc.save(persistent(task), "model.npz")
    assert cli("evaluate", "--checkpoint_dir=model.npz", "--predict=out.csv")[0] == 0
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["date", "'@shop", "steps_ahead", "split", "actual", "prediction"]
    assert {row[1] for row in rows} == {"'=cmd()", "Zürich, Süd", "-5"} and len(rows) == 360
    assert rows[0] == ["2021-01-02", "-5", "1", "train", str(-SALES[1]), str(-SALES[0])]
    assert rows[119] == ["2021-03-03", "-5", "2", "future", "", str(-SALES[-1])]


def test_scores_are_in_the_files_units_beside_persistence(cli):
    write(date=DAYS, sales=SALES)
    flags = "--task=table", "--data=table.csv", "--target=SALES", "--window=4"
    flags += "--test_from=2021-02-20", "--num_training_iterations=3", "--checkpoint_dir=run"
    assert cli("train", *TINY_FLAGS, *flags)[::2] == (0, "")
    scores = json.loads(cli("evaluate", "--checkpoint_dir=run", "--json")[1])
    found = dnc.predict(dnc.load("run"), "table.csv")
    errors = (found["prediction"] - found["actual"])[found["split"] == "test"]
    assert scores["mae"] == pytest.approx(abs(errors).mean(), rel=1e-4) and len(errors) == 10
    assert scores["rmse"] == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-4)
    assert scores["persistence_mae"] == pytest.approx(abs(np.diff(SALES[-11:])).mean(), rel=1e-5)
    assert "--horizon=2 contradicts" in cli("evaluate", "--checkpoint_dir=run", "--horizon=2")[2]
    assert cli("train", "--checkpoint_dir=run", "--num_training_iterations=4")[::2] == (0, "")


def test_a_series_that_training_did_not_see_move_has_a_unit_of_its_own():
    shops = ["big"] * 60 + ["shut"] * 60 + ["new"] * 6
    sales = [*SALES * 1000, *[0] * 59, 7, *SALES[:6] / 1000]
    run = untrained(
        task := table(
            write(date=DAYS * 2 + DAYS[-6:], shop=shops, sales=sales), group_column="shop"
        )
    )
    with pytest.warns(UserWarning, match="2 of the series, such as 'new'"):
        found = dnc.predict(run, "table.csv")
    assert abs(found["prediction"][found["shop"] == "new"] - 1.2).max() < 0.2
    assert abs(found["prediction"][found["shop"] == "shut"][:-1]).max() < 1e-6
    scores = dnc.evaluate(run.config, run.params, task, split="test")
    errors = (found["prediction"] - found["actual"])[found["split"] == "test"]
    assert scores.mae == pytest.approx(abs(errors).mean(), rel=1e-4) and scores.loss < 10


def test_a_later_file_is_read_afresh_and_as_training_read_its_own():
    run = persistent(table(write(date=DAYS, sales=list(map(in_german, SALES)), separator=";")))
    write(date=["2021-06-01", "2021-06-02"], sales=["1.200", "1.250"], separator=";")
    found = dnc.predict(run, "table.csv")
    assert found["prediction"].tolist() == [1200, 1250]
    assert found["date"][-1] == np.datetime64("2021-06-03")


def test_neither_windows_nor_gaps_are_held_in_memory():
    times = np.arange(20_000) + 10**9 * (np.arange(20_000) > 9000)
    write(step=times, sales=np.sin(times))
    tracemalloc.start()
    table(window=400).sample(np.random.default_rng(0), 16)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 400  # one byte for each step of each window


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["trend", "growth", "category", "measurement"])
def test_the_preset_beats_persistence(kind):
    rng, steps = np.random.default_rng(0), np.arange(600)
    wave, draws = np.sin(steps * np.pi / 6), rng.integers(0, 3, 600)
    columns = {
        "trend": dict(sales=steps / 2 + 5 * wave),
        "growth": dict(sales=np.exp(steps / 100) * (5 + wave)),
        "category": dict(sky=np.array(SKIES)[draws], sales=np.roll(draws, 1)),
        "measurement": dict(rain=draws / 2, sales=np.roll(draws, 3)),
    }[kind]
    settings = dict(num_training_iterations=600, decay_iterations=600, window=12, horizon=1)
    recipe = dnc.recipe("table", data=write(**columns), target="sales", **settings)
    run = dnc.train(*recipe, quiet=True)
    scores = dnc.evaluate(run.config, run.params, run.task, split="test")
    assert scores.mae < 0.2 * scores.persistence_mae


def test_a_report_does_not_checksum_the_table_again(monkeypatch):
    task = table(write(date=DAYS, sales=SALES))
    first = held_out(task, "validation")
    monkeypatch.setattr(Split, "_checksum", lambda *_: pytest.fail("It was checksummed again."))
    assert_same(held_out(task, "validation"), first)
