"""Forecasting from a table: reading it, splitting it, its windows, and the file of forecasts."""

import csv
import dataclasses
import datetime
import gzip
import json
import sys
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import TINY_FLAGS, assert_same, untrained

import dnc
from dnc.tasks import Table, _table_file

duckdb = pytest.importorskip("duckdb")

DAYS = [datetime.date(2021, 1, 1) + datetime.timedelta(n) for n in range(60)]
SALES = np.round(1200 + np.random.default_rng(0).normal(0, 9, 60), 2)
SKIES = ["sunny", "light rain", "fog"] * 20


def write(name="table.csv", separator=",", **columns):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        rows = zip(*columns.values(), strict=True)
        csv.writer(file, delimiter=separator, lineterminator="\n").writerows([columns, *rows])
    return name


def table(data="table.csv", **settings):
    return Table(data=data, **dict(target="sales", window=4) | settings)


def held_out(task, split="test"):
    (batch,) = task.held_out(split)
    return batch


def values(task, batch):
    """Returns the targets that count, in the file's units."""
    given = [task.as_given(batch, row, batch.targets[row]) for row in range(len(batch.mask))]
    return np.array(given)[batch.mask > 0].ravel()


def persistent(task):
    """Returns a run whose model outputs 0, and so repeats the last value."""
    run = untrained(task)
    return dataclasses.replace(run, params=jax.tree.map(np.zeros_like, run.params))


def spelt(spelling):
    return dict(date=[day.strftime(spelling) for day in DAYS])


def in_german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


OTHER_CELLS = {
    "day first": spelt("%d/%m/%Y"),
    "month first": spelt("%m/%d/%y %I:%M %p"),
    "dots": spelt("%d.%m.%Y"),
    "digits": spelt("%Y%m%d"),
    "month names": spelt("%B %d, %Y"),
    "tabs": dict(separator="\t"),
    "thousands": dict(sales=[f"{value:,}" for value in SALES]),
    "decimal commas": dict(separator=";", sales=list(map(in_german, SALES))),
    "letter case": dict(sky=[" " + sky.upper() for sky in SKIES[:9]] + SKIES[9:]),
}
OTHER_TEXTS = {
    "title": lambda text: "Sales\nby day, in euros\n\n" + text,
    "padded title": lambda text: "Sales,,\n,,\n" + text + ",,\n",
    "empty rows": lambda text: text.replace("\n", "\n\n", 9).replace("\n", "\n  \n", 1),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n", 30),
    "header": lambda text: text.replace("date,sky,sales", ", Sky ,SALES"),
    "newest first": lambda text: "\n".join(text.split("\n")[:1] + text.split("\n")[:0:-1]),
    "joined": lambda text: text.replace("2021-02-01", "date,sky,sales\n2021-02-01"),
}


@pytest.mark.parametrize("change", [*OTHER_CELLS, *OTHER_TEXTS, "parquet", "gzip"])
def test_a_file_as_people_save_it_gives_the_same_windows(change):
    columns = dict(date=DAYS, sky=SKIES, sales=SALES)
    clean, name = table(write(**columns)), "table [1].csv"
    write("table 1.csv", sales=SALES)  # which that name matches, as a pattern
    if change in OTHER_CELLS:
        write(name, **columns | OTHER_CELLS[change])
    elif change in OTHER_TEXTS:
        Path(name).write_bytes(OTHER_TEXTS[change](Path("table.csv").read_text()).encode())
    elif change == "gzip":
        Path(name := "table.csv.gz").write_bytes(gzip.compress(Path("table.csv").read_bytes()))
    else:
        duckdb.read_csv("table.csv").write_parquet(name := "table.parquet")
    other = table(name)
    assert_same(held_out(other), held_out(clean))
    assert "6 for test from 2021-02-24" in other.describe()
    np.testing.assert_allclose(values(other, held_out(other)), SALES[-6:])


def changed(cells, place, cell):
    return [*cells[:place], cell, *cells[place + 1 :]]


REFUSED = {
    r"row 8 .* sales is '#DIV/0!'": dict(sales=changed(SALES, 7, "#DIV/0!")),
    r"row 8 .* sales is 'inf'": dict(sales=changed(SALES, 7, "inf")),
    r"price is '\$1'.*categorical_columns": dict(price=changed(SALES, 7, "$1")),
    r"row 2 .* sales is '1.050'.* set decimal_mark": dict(sales=["950", "1.050"] * 30),
    r"sales is '1,200'.* set decimal_mark": dict(sales=["1,200"] * 60),
    r"sales is '1.200'.* set decimal_mark": dict(sales=["1.200"] * 60, rain=["0,5"] * 60),
    r"row 60 .* date is 'Total'": dict(date=changed(DAYS, 59, "Total")),
    r"date is '2021w00'.*date_format": spelt("%Yw%U"),
    r"row 6 .* '2021-01-01'.*group_column": dict(date=changed(DAYS, 5, DAYS[0])),
    r"dates in date and paid; pick a time_column": dict(paid=DAYS),
    r"0 numbers in sales": dict(sales=[""] * 60),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_is_refused_by_column_and_row(message):
    with pytest.raises(ValueError, match=message):
        table(write(**dict(date=DAYS, sales=SALES) | REFUSED[message]))


@pytest.mark.parametrize(
    "settings, message",
    [
        (dict(target="sale"), "no column 'sale', for target. Its columns are: date, sales"),
        (dict(window=48), "at most 48 steps in a series, too few for window=48"),
        (dict(test_from="soon"), "must be a date"),
        (dict(test_from=1999), "No rows .* are left to train on"),
        (dict(time_column="sales"), "must differ"),
        (dict(data="absent.csv"), "not a file"),
        (dict(data="latin.csv"), "cannot be read .* in UTF-8"),
        (dict(data="long.csv"), "row 30,001 below the header has a cell, '234.5'"),
    ],
)
def test_bad_settings_and_files_are_refused(settings, message):
    Path("latin.csv").write_bytes("d\xe9but,sales\n\xe9t\xe9,1\n".encode("latin-1"))
    Path("long.csv").write_text("n,sales\n" + "1,2\n" * 30_000 + "1,1,234.5\n")
    write(date=DAYS, sales=SALES)
    with pytest.raises(ValueError, match=message):
        table(**settings)


def test_limits_and_a_missing_extra(monkeypatch):
    write(date=DAYS, sales=SALES)
    for name, most, message in ("MOST_ROWS", 59, "59 rows"), ("MOST_COLUMNS", 1, "1 columns"):
        with monkeypatch.context() as patch, pytest.raises(ValueError, match=f"than {message}"):
            patch.setattr(_table_file, name, most)
            table()
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(ValueError, match=r"pip install '.\[table\]'"):
        table()


def test_day_and_month_are_told_by_their_spacing_or_asked_for():
    firsts = [f"1/{month}/{year}" for year in range(2015, 2020) for month in range(1, 13)]
    assert "1 month by date" in table(write(date=firsts, sales=SALES)).describe()
    write(date=firsts[:12], sales=SALES[:12])
    with pytest.raises(ValueError, match="date is '1/2/2015', but that is ambiguous"):
        table()
    assert "1 day by date" in table(date_format="%m/%d/%Y").describe()


def test_doubtful_columns_are_named():
    write(sales=changed(SALES, 3, -999), note=[f"note {n}" for n in range(60)])
    with pytest.warns(UserWarning) as caught:
        table()
    assert "note is left out" in str(caught[0].message)
    assert "missing_value=-999" in str(caught[1].message)
    assert "with 1 missing" in table(input_columns="", missing_value=-999).describe()
    with pytest.warns(UserWarning, match="not evenly spaced"):
        table(write(time=np.arange(60) ** 1.5, sales=SALES))
    with pytest.warns(UserWarning, match="not evenly spaced"):  # and not a step of one half
        table(write(time=sorted([*range(59), 3.5]), sales=SALES))
    with pytest.warns(UserWarning, match="half or more of the times in time have no row"):
        table(write(time=np.cumsum([1, 5, 3] * 20), sales=SALES))


@pytest.mark.parametrize(
    "frequency, start, step",
    [
        ("MS", "2015-01-01", "1 month"),
        ("ME", "2015-02-28", "1 month"),
        ("QE", "2001-03-31", "3 months"),
        ("YS", "1950-01-01", "12 months"),
        ("B", "2021-01-01", "1 weekday"),
        ("4W", "2015-01-04", "4 weeks"),
        ("15min", "2021-03-28 00:00+01:00", "15 minutes"),
    ],
)
def test_dates_go_on_past_the_end_by_the_calendar(frequency, start, step):
    dates = pytest.importorskip("pandas").date_range(start, periods=63, freq=frequency)
    task = table(write(date=dates[:60].delete(7), sales=SALES[1:]), horizon=3)
    assert f"steps of {step} by date, with 1 missing" in task.describe()
    found = dnc.predict(persistent(task), "table.csv")
    assert found["date"][-3:].tolist() == dates[60:].to_numpy("datetime64[us]").tolist()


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


def test_a_changed_file_or_split_keeps_the_split_or_says_so():
    task = table(write(date=DAYS[:50], sales=SALES[:50]))
    with pytest.warns(UserWarning, match="keeps its split"):
        assert_same(held_out(dataclasses.replace(task, test_share=0.5)), held_out(task))
    with pytest.warns(UserWarning, match="trained on the rows before 2021-02-10"):
        held_out(dataclasses.replace(task, test_from="2021-01-20"))
    grown = dataclasses.replace(task, data=write(date=DAYS, sales=SALES))
    np.testing.assert_allclose(values(grown, held_out(grown)), SALES[45:])
    np.testing.assert_allclose(values(grown, held_out(grown.for_training())), SALES[54:])
    with pytest.warns(UserWarning, match="differs from the run's data"):
        held_out(dataclasses.replace(task, data=write(date=DAYS, sales=SALES[::-1])))
    hours = np.datetime64("2021-03-01T00:00:00") + np.arange(60).astype("timedelta64[h]")
    with pytest.raises(ValueError, match="must have steps of 1 day"):
        held_out(dataclasses.replace(task, data=write(date=hours, sales=SALES)))


def test_fine_tuning_remembers_what_was_trained_on_and_finds_new_scales():
    task = table(write(date=DAYS, sales=SALES))
    with pytest.warns(UserWarning, match="trained on the rows before 2021-02-18"):
        held_out(dataclasses.replace(task, test_share=0.5).for_training())
    small = dataclasses.replace(task, data=write(date=DAYS, sales=SALES / 1000)).for_training()
    np.testing.assert_allclose(held_out(small).targets, held_out(task).targets, atol=1e-5)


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


MONTHS = [datetime.date(1960 + n // 12, n % 12 + 1, 1) for n in range(60)]
TIMES = {
    **{
        spelling: (dict(when=[month.strftime(spelling) for month in MONTHS]), "1964-07-01")
        for spelling in ("%m.%Y", "%Y.%m", "%b-%y", "%YM%m", "%d%b%Y")
    },
    "years first": (spelt("%y-%m-%d"), "2021-02-24"),
    "quarters": (dict(when=[f"{2000 + n // 4}Q{n % 4 + 1}" for n in range(60)]), "2013-07-01"),
    "year, quarter": (
        dict(year=2000 + np.arange(60) // 4, quarter=[1, 2, 3, 4] * 15),
        "2013-07-01",
    ),
    "year, month": (
        dict(month=[m.month for m in MONTHS], year=[m.year for m in MONTHS]),
        "1964-07-01",
    ),
    "date, time": (dict(date=np.repeat(DAYS[:30], 2), time=["00:00", "12:00"] * 30), "2021-01-28"),
    "local days": (dict(date=[f"{day} 00:00:00+0{day.month}:00" for day in DAYS]), "2021-02-24"),
}


@pytest.mark.parametrize("name", TIMES)
def test_the_time_is_found_unasked(name):
    columns, test_from = TIMES[name]
    task = table(write(**{key: cells[::-1] for key, cells in columns.items()}, sales=SALES[::-1]))
    assert "with 0 missing" in task.describe() and f"test from {test_from}." in task.describe()
    np.testing.assert_allclose(values(task, held_out(task)), SALES[-6:])


def test_a_table_without_dates():
    assert "order of the rows" in table(write(t=SALES[::-1], sales=SALES)).describe()
    assert "with 1 missing" in table(write(sales=changed(SALES, 5, ""))).describe()
    with pytest.raises(ValueError, match="sum of the others"):
        table(write(sales=[*SALES, SALES.sum()]))
    with pytest.raises(ValueError, match="group_column"):
        table(write(year=[*range(1990, 2020)] * 2, sales=SALES))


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


def test_a_file_that_duckdb_holds_in_several_blocks_keeps_its_rows_together():
    steps = np.arange(400_000)
    duckdb.sql(
        "SELECT range / 4 AS sales, 'sky ' || range % 7 AS sky FROM range(400000)"
    ).write_parquet("table.parquet")
    rows = table("table.parquet")._rows
    assert_same([rows.target, rows.categories[0][0]], [steps / 4, steps % 7])
