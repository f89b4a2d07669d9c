"""Parsing a table's times, sorting its rows by them, and checking their spacing."""

import re
from typing import NamedTuple

import numpy as np

from dnc._util.checks import SettingError, literal
from dnc.tasks.data.table.calendar import DAY, HOUR, YEAR, Calendar, infer, months, spacings
from dnc.tasks.data.table.columns import Column, TextTable
from dnc.tasks.data.table.formats import TIME_ZONE, date_sql, quoted
from dnc.tasks.data.table.numbers import parse_numbers
from dnc.tasks.data.table.roles import Roles

_LONG_GAP = 20  # steps; a few longer gaps are no sign of a misreading
_ADVICE = "set @date_format, as in '%d.%m.%Y', or @time_column='' to go by the rows' order"


class Times(NamedTuple):
    """Each row's time, the same in its own time zone, and their format if they are dates."""

    values: np.ndarray
    local: np.ndarray
    date_format: str | None = None
    in_utc: bool = False


def read_times(
    column: Column | None, series: np.ndarray, roles: Roles | None
) -> tuple[Times, np.ndarray, Calendar]:
    """Returns the times, the rows' order by series and time, and the calendar of sorted rows."""
    if column:
        times = _parse(column, series, roles)
        order = _sort(column, series, times)
    else:  # a row's time is its number in its series
        order, numbers = np.argsort(series, stable=True), np.empty(len(series))
        numbers[order] = np.arange(len(series)) - np.searchsorted(series[order], series[order]) + 1
        times = Times(numbers, numbers)
    rows = times.values[order], times.local[order], series[order]
    calendar = Calendar(roles.clock if roles else infer(*rows, bool(times.date_format)), *rows)
    if column and not calendar.fits:
        finding = f"{column.name} must have steps of {calendar.frequency}, as in training"
        raise column.table.error(finding, "Resample the rows, or train a new model")
    if column and not roles and column.table.options.time_column is None:
        _refuse_mostly_gaps(column, calendar)
    return times, order, calendar


def _refuse_mostly_gaps(column: Column, calendar: Calendar) -> None:
    """Refuses an inferred time at which most steps have no row, as it may be misread."""
    steps = calendar.steps[calendar.steps > 0].clip(max=_LONG_GAP)
    if steps.sum() >= 2 * len(steps) > 0:
        names = literal(",".join(column.names))
        raise column.table.error(
            f"in steps of {calendar.frequency}, half or more of the times have no row",
            f"Set @time_column='{names}' if those are gaps, or '' if each row is a step",
        )


def _parse(column: Column, series: np.ndarray, roles: Roles | None) -> Times:
    """Returns dates if training, a setting or the cells suggest them, and otherwise numbers."""
    is_typed = column.parquet_type.startswith(("DATE", "TIMESTAMP"))
    stated = None if is_typed else column.table.options.date_format
    if stated != "" and (roles.spelling if roles else stated or column.date_formats):
        return _parse_dates(column, series, stated, roles.spelling if roles else None)
    is_text = len(column.names) > 1 or not column.is_numeric
    wanted = "a number, as in training" if roles else f"a date; {_ADVICE}"
    column.refuse(np.full(len(series), is_text), f"it must be {wanted}")
    numbers = parse_numbers(column)
    column.refuse(~(abs(numbers) < 1e30), "every row needs a time")
    if stated is None and not roles:
        _refuse_numeric_dates(column, series, numbers)
    return Times(numbers, numbers)


def _parse_dates(
    column: Column, series: np.ndarray, stated: str | None, earlier: str | None
) -> Times:
    """Returns dates in the stated format, or else in training's, or else in the likeliest."""
    candidates = [stated] if stated else filter(None, [earlier, *column.date_formats])
    parsers = {each: date_sql(column.sql, each) for each in candidates}
    parsed = column.parse(parsers, f"it must be a date, spelt like the others; {_ADVICE}")
    best = stated or (earlier if earlier in parsed else _likeliest_format(column, series, parsed))
    if not column.mostly_matches(TIME_ZONE):
        return Times(parsed[best], parsed[best], best)
    # Days and months go by the local calendar: Berlin's Monday begins on a Sunday in UTC.
    without_zone = rf"regexp_replace({column.sql}, '{TIME_ZONE}', '\1')"
    local = column.table.floats(date_sql(without_zone, best.removesuffix("%z")))
    local = np.where(np.isnan(local), parsed[best], local)
    is_daily = np.ptp(local % DAY) == 0
    return Times(local if is_daily else parsed[best], local, best, in_utc=not is_daily)


def _likeliest_format(column: Column, series: np.ndarray, parsed: dict[str, np.ndarray]) -> str:
    """Returns the format whose dates are evenly spaced, as swapping day and month leaves gaps."""

    def unevenness(date_format: str) -> float:
        gaps = spacings(parsed[date_format], series)
        return gaps[gaps > 0].mean() / gaps[gaps > 0].min() if gaps.any() else 1

    best, *others = sorted(parsed, key=unevenness)
    for rival in others:
        if not unevenness(best) < min(2, unevenness(rival) / 1.25):
            rule = f"that is ambiguous; set @date_format to '{best}' or '{rival}'"
            column.refuse(parsed[best] != parsed[rival], rule)
    if "%y" in best and np.ptp(times := parsed[best]) > 95 * YEAR:
        rule = f"its century is in doubt; write it, or set @date_format='{best}' for 1940 to 2039"
        column.refuse(times == times.max(), rule)
    return best


def _refuse_numeric_dates(column: Column, series: np.ndarray, times: np.ndarray) -> None:
    """Refuses numbers that jump whenever some digit carries, as from 201952 to 202001."""
    gaps = spacings(times, series)
    for base in 10.0 ** np.arange(9) if gaps.all() else ():
        carries = spacings(times // base, series) > 0
        if 0 < 2 * carries.sum() <= len(gaps) and base > gaps[carries].min() > 2 * np.median(gaps):
            advice = "Set @date_format, as in '%G%V' for a year and a week, or to '' for numbers"
            raise column.table.error(f"{column.name} jumps as a date of digits does", advice)


def _sort(column: Column, series: np.ndarray, times: Times) -> np.ndarray:
    """Returns the rows' order by series and time. Only the end of summer time may repeat a time."""
    values, repeats = times.values, np.zeros(len(series), bool)
    # Of two equal times, the earlier is the first in the file, or the last if that runs backwards.
    rows = np.lexsort((np.arange(len(series)) * np.sign(values[-1] - values[0]), values, series))
    repeats[rows[1:]] = (np.diff(values[rows]) == 0) & (np.diff(series[rows]) == 0)
    if not repeats.any():
        return rows
    is_allowed, gaps = np.zeros_like(repeats), spacings(values, series)
    if times.date_format and not times.in_utc and ((gaps > 0) & (gaps <= HOUR)).any():
        # Clocks go back once a year, between 23:00 and 04:00, in either hemisphere's autumn.
        is_autumn = np.isin(months(values) % 12 + 1, (3, 4, 9, 10, 11))
        is_night = (values + HOUR) % DAY < 5 * HOUR
        apart = spacings(values[repeats] // HOUR, series[repeats]) * HOUR
        is_allowed = is_autumn & is_night & all(apart[apart > 0] > YEAR / 2)
        is_allowed[rows[1:]] &= ~repeats[rows[:-1]]
    column.refuse(
        repeats & ~is_allowed,
        "another row has that time too. For several series, set @group_column; for a time in "
        "several columns, list them in @time_column, or set it to '' to go by the rows' order",
    )
    return np.lexsort((values, repeats, values // HOUR, series))


def parse_test_from(table: TextTable, date_format: str | None) -> float | None:
    """Returns the time that `test_from` names, in ISO 8601 or in the table's own format."""
    if (text := table.options.test_from) is None:
        return None
    if date_format is None and re.fullmatch(r"[+-]?\d+(\.\d+)?", text):
        return float(text)
    date = text + "-01-01" if re.fullmatch(r"\d{4}", text) else text
    for each in (date_format, "ISO", "%Y-%m") if date_format else ():
        each = "ISO" if re.match(r"\d{4}-\d\d-", date) else each
        [(time,)] = table.fetch(f"SELECT {date_sql(quoted(date), each)}")
        if time is not None:
            return time
    wanted = "a date, as in 2001-01-31" if date_format else "a number, as the table has no dates"
    raise SettingError(f"@test_from={literal(text)} must be {wanted}.")
