"""A table's time: finding it, reading it, and its calendar."""

import dataclasses
import datetime

import numpy as np
import pytest
from helpers import assert_same

from dnc._checkpoints import migrations
from dnc.tasks.data.table.forecasts import as_csv
from tasks.data.table.samples import (
    DAYS,
    SALES,
    changed,
    forecasts,
    held_out,
    spelt,
    table,
    values,
    write,
)

pytest.importorskip("duckdb")
pd = pytest.importorskip("pandas")

MONTHS = [datetime.date(1960 + n // 12, n % 12 + 1, 1) for n in range(60)]
TIMES = {
    **{
        spelling: (dict(when=[month.strftime(spelling) for month in MONTHS]), "1964-07-01")
        for spelling in ("%m.%Y", "%Y.%m", "%b-%y", "%YM%m", "%d%b%Y")
    },
    "ISO weeks": (
        dict(w=[f"{DAYS[3] + datetime.timedelta(7 * n):%G-W%V}" for n in range(60)]),
        "2022-01-17",
    ),
    "hours in digits": (
        dict(when=[f"{d:%Y%m%d}{h}" for d in DAYS[:30] for h in ("00", "12")]),
        "2021-01-28",
    ),
    "seconds": (dict(unix=1_600_000_000 + 3600 * np.arange(60)), "1600194400"),
    "quarter first": (
        dict(when=[f"Q{n % 4 + 1} {2000 + n // 4}" for n in range(60)]),
        "2013-07-01",
    ),
    "years first": (spelt("%y-%m-%d"), "2021-02-24"),
    "quarters": (dict(when=[f"{2000 + n // 4}Q{n % 4 + 1}" for n in range(60)]), "2013-07-01"),
    "year, quarter": (
        dict(year=2000 + np.arange(60) // 4, quarter=[1, 2, 3, 4] * 15),
        "2013-07-01",
    ),
    "year, quarter as floats": (
        dict(year=2000.0 + np.arange(60) // 4, quarter=[1.0, 2.0, 3.0, 4.0] * 15),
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
@pytest.mark.slow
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


def test_day_and_month_are_told_by_their_spacing_or_asked_for():
    firsts = [f"1/{month}/{year}" for year in range(2015, 2020) for month in range(1, 13)]
    assert "1 month by date" in table(write(date=firsts, sales=SALES)).describe()
    write(date=firsts[:12], sales=SALES[:12])
    with pytest.raises(ValueError, match="date is '1/2/2015', but that is ambiguous"):
        table()
    assert "1 day by date" in table(date_format="%m/%d/%Y").describe()


@pytest.mark.parametrize(
    "frequency, start, step",
    [
        ("MS", "2015-01-01", "1 month"),
        ("ME", "2015-02-28", "1 month"),
        ("QE", "2001-03-31", "3 months"),
        ("YS", "1950-01-01", "12 months"),
        ("B", "2021-01-01", "1 day (but for regular closures)"),
        ("4W", "2015-01-04", "4 weeks"),
        ("15min", "2021-03-28 00:00+01:00", "15 minutes"),
    ],
)
def test_dates_go_on_past_the_end_by_the_calendar(frequency, start, step):
    dates = pd.date_range(start, periods=63, freq=frequency)
    task = table(write(date=dates[:60].delete(7), sales=SALES[1:]), horizon=3)
    assert f"steps of {step} by date, with 1 missing" in task.describe()
    found = forecasts(task)
    assert found["date"][-3:].tolist() == dates[60:].to_numpy("datetime64[us]").tolist()


def rising(times, name="date", **settings):
    """Returns the task of a table whose values count its rows."""
    return table(write(**{name: times}, sales=np.arange(len(times))), **settings)


SHUFFLED = np.random.default_rng(0).permutation(60)
OUT_OF_ORDER = {
    "falling": dict(x=2020 - np.arange(60) / 12),
    "falling text": dict(x=[f"week {n}" for n in range(60, 0, -1)]),
    "falling years": dict(jahr=np.repeat(range(2020, 2015, -1), 12)),
    "days of months": dict(x=[f"{day:%d %b}" for day in DAYS[::-1]]),
    "shuffled": dict(x=SHUFFLED * 3600),
    "shuffled and uneven": dict(time=SHUFFLED**2),
    "falling within each year": dict(month=[*range(12, 0, -1)] * 5),
    "two years": dict(yr=np.repeat([2021, 2020], 30), wk=[*range(30, 0, -1)] * 2),
    "names of months": dict(x=[f"{month:%B}" for month in MONTHS[::-1]]),
    "uneven seconds from 1970": dict(x=1_600_000_000 + SHUFFLED**2),
    "against a step": dict(step=range(60), unix=1_600_000_000 - 3600 * np.arange(60)),
    "series in turn": dict(week=np.arange(60) // 2),
    "one series after another": dict(t=np.arange(60) % 30),
    "a year of each series": dict(shop=np.arange(60) // 12, month=np.arange(60) % 12),
    "unknown dates": dict(x=[f"{day:%a %d of %b %Y}" for day in DAYS[::-1]]),
}


@pytest.mark.parametrize("name", OUT_OF_ORDER)
def test_the_rows_order_is_not_the_time_against_a_column_that_may_be(name):
    write(**OUT_OF_ORDER[name], sales=SALES)
    with pytest.raises(ValueError, match=r"may be the time.* time_column=''"):
        table(input_columns="")
    assert_same(table(input_columns="", time_column="")._rows.target, SALES)


IN_ORDER = {
    "counts": dict(id=range(60), hour=np.arange(60) % 24, old=np.arange(60) < 9),
    "a falling stock": dict(stock=np.sort(SALES)[::-1]),
    "laps": dict(time=SALES[::-1] + np.arange(60) / 1e4),
    "months and days": dict(month=[day.month for day in DAYS], day=[day.day for day in DAYS]),
    "months of years": dict(jahr=2000 + np.arange(60) // 12, month=np.arange(60) % 12),
    "days without a year": dict(x=spelt("%d/%m")["date"]),
    "across midnight": dict(
        time=[f"{(23 + n // 30) % 24:02}:{2 * n % 60:02}:00" for n in range(60)]
    ),
}


@pytest.mark.parametrize("name", IN_ORDER)
def test_the_rows_order_stands_if_no_column_speaks_against_it(name):
    task = table(write(**IN_ORDER[name], sales=SALES), input_columns="")
    assert "order of the rows" in task.describe()


@pytest.mark.parametrize("spelling, frequency", [("%G%V", "W-MON"), ("%y%m%d", "D"), ("%Y%j", "D")])
def test_a_date_of_digits_is_not_counted_as_a_number(spelling, frequency):
    dates = pd.date_range("2019-11-25", periods=60, freq=frequency).strftime(spelling)
    with pytest.raises(ValueError, match="date_format"):
        rising(dates, "period")
    assert "with 0 missing" in table(date_format=spelling).describe()
    assert table(date_format="")._rows.times[0] == int(dates[0])


def test_years_of_two_digits_are_not_torn_apart():
    with pytest.raises(ValueError, match="century is in doubt"):
        rising(pd.date_range("1938-01-01", periods=60, freq="MS").strftime("%b-%y"))


HOURS = pd.date_range("2023-03-06", "2023-04-02 23:00", freq="h")
OFFICE_HOURS = HOURS[(HOURS.day_of_week < 5) & (HOURS.hour >= 9) & (HOURS.hour < 17)]
MONTH_STARTS = pd.date_range("2010-01-01", periods=104, freq="MS")


def open_on(days):
    return pd.bdate_range("2022-06-01", "2022-10-31", freq="C", weekmask=days)


CLOSURES = {
    "Sundays": open_on("Mon Tue Wed Thu Fri Sat"),
    "Fridays and Saturdays": open_on("Sun Mon Tue Wed Thu"),
    "all but three days": open_on("Mon Tue Thu"),
    "nights": HOURS[(HOURS.hour >= 8) & (HOURS.hour <= 21)][:71],
    "nights and weekends": OFFICE_HOURS[:121],
    "into summer time": OFFICE_HOURS.tz_localize("America/New_York")[:121],
    "Augusts": MONTH_STARTS[MONTH_STARTS.month != 8][:85],
}


@pytest.mark.parametrize("name", CLOSURES)
def test_a_regular_closure_is_no_gap(name):
    times = CLOSURES[name]
    task = rising(times[:-1])
    assert "with 0 missing" in task.describe()
    assert forecasts(task)["date"].tolist() == times[1:].to_numpy("datetime64[us]").tolist()


def test_a_holiday_is_a_gap_and_a_rare_opening_is_one_step():
    days = CLOSURES["Sundays"].delete(20).union(pd.DatetimeIndex(["2022-07-03"]))
    task = rising(days)
    assert "with 1 missing" in task.describe()
    later = dataclasses.replace(task, data=write(date=["2023-01-06", "2023-01-07"], sales=[1, 2]))
    assert forecasts(later)["date"][-1] == np.datetime64("2023-01-09")


def test_a_sensor_that_is_seconds_off_has_closures_too():
    errors = pd.to_timedelta(np.random.default_rng(0).integers(-9, 9, 71), "s")
    assert (
        "1 hour (but for regular closures) by date, with 0"
        in rising(CLOSURES["nights"] + errors).describe()
    )


def test_each_series_has_its_own_closures():
    shops = {"a": open_on("1111111"), "b": open_on("1111110"), "c": open_on("1111001")}
    dates, names = zip(*((day, shop) for shop in shops for day in shops[shop]), strict=True)
    write(date=dates, shop=names, sales=np.arange(len(dates)))
    assert "with 0 missing" in table(group_column="shop").describe()


def test_rows_that_are_missing_at_random_make_no_closure():
    kept = np.random.default_rng(0).random(len(HOURS)) < 0.7
    kept[[0, -1]] = True
    assert f"with {(~kept).sum()} missing" in rising(HOURS[kept]).describe()


def test_a_stray_row_leaves_the_gaps_as_they_are():
    task = rising(sorted([*range(30), 3.5, *range(35, 70)]), "time")
    assert "steps of 1 by time, with 5 missing" in task.describe()


def test_times_of_which_most_are_missing_are_asked_about():
    times = np.cumsum(np.random.default_rng(0).integers(1, 6, 60))
    with pytest.raises(ValueError, match=r"half or more .* time_column='step'"):
        rising(times, "step")
    assert f"with {np.ptp(times) - 59} missing" in table(time_column="step").describe()


YEARS = pd.date_range("2020-01-01", "2022-12-31")
UNFIXED = {
    **{each: pd.date_range("2015-01-01", periods=60, freq=each) for each in ("SMS", "BME", "BYS")},
    "uneven": np.arange(60) ** 1.5,
    "every other weekday": open_on("Mon Wed Fri"),
    "closed each August": YEARS[YEARS.month != 8][:-122],
    "every eighth day of a year": YEARS[YEARS.day_of_year % 8 == 1],
    "lately open on Sundays": YEARS[(YEARS.day_of_week < 6) | (YEARS > "2022-09")],
}


@pytest.mark.parametrize("name", UNFIXED)
@pytest.mark.slow
def test_a_time_that_the_data_does_not_fix_is_left_empty(name):
    found = forecasts(rising(UNFIXED[name], "time"))
    last = len(UNFIXED[name]) - 1
    assert np.isnan(found["time"]).tolist() == [False] * last + [True]
    assert as_csv(found, in_utc=False).endswith(b"\n,1,future,,%d\n" % last)


@pytest.mark.parametrize("zone, hour", [("BST", 12), ("IST", 12), ("UTC", 12), ("Asia/Tokyo", 3)])
def test_a_zone_s_abbreviation_is_not_taken_for_a_place(zone, hour):
    found = forecasts(rising(HOURS[:60].strftime(f"%Y-%m-%d %H:%M:%S {zone}")))
    assert found["date"][-1] == np.datetime64(f"2023-03-08T{hour:02}")


@pytest.mark.parametrize("frequency, direction", [("h", 1), ("15min", 1), ("15min", -1)])
def test_local_time_has_an_hour_twice_when_clocks_go_back(frequency, direction):
    times = pd.date_range("2021-10-30 20:00", periods=60, freq=frequency, tz="Europe/Vienna")
    task = table(write(date=times.tz_localize(None)[::direction], sales=SALES[::direction]))
    assert "with 0 missing" in task.describe()
    assert_same(task._rows.target, SALES)
    local = times.tz_localize(None)
    assert "with 0 missing" in rising(local - pd.Timedelta("2D 3h")).describe()  # as in Cairo
    for other in local + pd.Timedelta("60D"), local.append(local + pd.Timedelta("7D")):
        with pytest.raises(ValueError, match="another row has that time"):
            rising(other)


def test_a_stored_clock_of_weekdays_means_what_it_meant():
    task = rising(open_on("Mon Tue Wed Thu"))
    columns = dataclasses.asdict(task.columns)
    columns["roles"]["clock"] = dict(unit="weekdays", step=1.0, is_regular=True)
    old = dict(name="table", settings=dict(columns=columns))
    columns = migrations.task_of_format_1(old)["settings"]["columns"]
    steps = dataclasses.replace(task, columns=columns)._rows.calendar.steps
    assert steps[:7].tolist() == [0, 1, 2, 1, 1, 1, 2]  # a Friday is a gap, and a weekend none


def test_a_later_file_must_have_the_steps_of_training():
    task = rising(DAYS)
    with pytest.raises(ValueError, match="must have steps of 1 day"):
        forecasts(dataclasses.replace(task, data=write(date=HOURS[:60], sales=SALES)))
