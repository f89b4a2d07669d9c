"""Finding a table's time, reading it, and putting the rows in its order."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dnc._checks import SettingError, literal
from dnc.tasks import _table_cells, _table_clock
from dnc.tasks._table_clock import DAY, HOUR, YEAR, changes
from dnc.tasks._table_sheet import Sheet, folded

# A column of such a name is the time, or is refused: its rows may not be in order.
_NAMES_OF_DATES = ("date", "datetime", "timestamp", "ds", "year")
# A column of such a name is the time only if it rises or falls throughout.
_NAMES_OF_STEPS = (
    *("time", "period", "step", "t", "unix", "epoch", "second", "minute", "hour", "day", "week"),
    *("month", "quarter"),
)
_PARTS_OF_DATES = (
    *(("year", "month", "day", "hour"), ("year", "month", "day")),
    *(("year", "month"), ("year", "quarter")),
)
_PARTS_OF_DAYS = ("time", "hour")
_LIKE_A_TIME = r"(?i)\d:\d\d|(19|20)\d\d|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"


class Times(NamedTuple):
    """Each row's time and its local time, in the file's order, and their spelling if dates."""

    values: np.ndarray
    local: np.ndarray
    spelling: str | None = None
    in_utc: bool = False


def _gaps(values: np.ndarray, series: np.ndarray, sort: bool = True) -> np.ndarray:
    """Returns the changes within each series, from row to row or between its sorted values."""
    rows = np.lexsort((values, series) if sort else (series,))
    return changes(values[rows], series[rows])


def find(sheet: Sheet, free: list[str], series: np.ndarray) -> list[str]:
    """Returns the columns that give the time, or none if nothing speaks against the rows' order."""
    named = {folded(name): name for name in free}
    dated = [n for n in free if sheet.date_spellings(n) and sheet.count_texts(n)[0] > 1]
    if len(dated) > 1:
        raise sheet.doubt(f"there are dates in {' and '.join(dated)}", "Pick a @time_column")
    if dated:
        joined = ([*dated, named[key]] for key in _PARTS_OF_DAYS if key in named)
        parts = next((each for each in joined if sheet.date_spellings(*each)), dated)
        return (
            dated if parts == dated or _gaps(sheet.categories(*dated)[0], series).all() else parts
        )
    for keys in _PARTS_OF_DATES:
        if set(keys) <= named.keys() and sheet.date_spellings(*(parts := [named[k] for k in keys])):
            return parts
    for name in (named[key] for key in _NAMES_OF_STEPS if key in named):
        moves = _gaps(sheet.sort_keys(name), series, sort=False)
        if sheet.holds_numbers(name) and ((moves > 0).all() or (moves < 0).all()):
            return [name]
    if found := [named[key] for key in _NAMES_OF_DATES if key in named]:
        return found[:1]
    for name in free:
        if _contradicts_the_order(sheet, name, series):
            advice = "Name it as @time_column, or set @time_column='' to go by the rows' order"
            raise sheet.doubt(f"{name} may be the time, but the rows are not in its order", advice)
    return []


def _contradicts_the_order(sheet: Sheet, name: str, series: np.ndarray) -> bool:
    """Tells whether a column may hold the time, by its name or its values, and is out of order."""
    keys = sheet.sort_keys(name)
    known = ~np.isnan(keys)
    moves, gaps = (_gaps(keys[known], series[known], sort) for sort in (False, True))
    falls, rises = (moves < 0).sum(), (moves > 0).sum()
    if not falls or known.mean() < 0.5:
        return False
    is_like = folded(name) in {*_NAMES_OF_STEPS} - {"t"}  # which may be a temperature
    is_like |= sheet.mostly_matches(_LIKE_A_TIME, name) and not sheet.holds_numbers(name)
    if gaps.all() and (is_like or np.isclose(gaps, np.median(gaps)).mean() > 0.5):
        return True  # it tells the rows apart, and is named or spaced as times are
    return bool(falls > 2 * rises if is_like else falls > 2 and not rises)


def _without_gaps(
    sheet: Sheet, names: Sequence[str], series: np.ndarray, readings: dict[str, np.ndarray]
) -> str:
    """Returns the spelling to believe. The wrong one of 1/2 and 2/1 leaves gaps."""

    def spread(spelling: str) -> float:
        gaps = _gaps(readings[spelling], series)
        return gaps[gaps > 0].mean() / gaps[gaps > 0].min() if gaps.any() else 1

    best, *others = sorted(readings, key=spread)
    for rival in others:
        if not spread(best) < min(2, spread(rival) / 1.25):
            rule = f"that is ambiguous; set @date_format to '{best}' or '{rival}'"
            sheet.refuse(names, readings[best] != readings[rival], rule)
    if "%y" in best and np.ptp(times := readings[best]) > 95 * YEAR:
        rule = f"its century is in doubt; write it, or set @date_format='{best}' for 1940 to 2039"
        sheet.refuse(names, times == times.max(), rule)
    return best


def _refuse_dates_of_digits(sheet: Sheet, name: str, series: np.ndarray, times: np.ndarray) -> None:
    """A number that jumps whenever some digit carries, as from 201952 to 202001, is no count."""
    gaps = _gaps(times, series)
    for base in 10.0 ** np.arange(9) if gaps.all() else ():
        carries = _gaps(times // base, series) > 0
        if 0 < 2 * carries.sum() <= len(gaps) and base > gaps[carries].min() > 2 * np.median(gaps):
            advice = "Set @date_format, as in '%G%V' for a year and a week, or to '' for numbers"
            raise sheet.doubt(f"{name} jumps as a date of digits does", advice)


def read(sheet: Sheet, names: Sequence[str], series: np.ndarray, known: Any) -> Times:
    """Returns the times or, with no columns, the rows' numbers. `known` is a run's `Roles`."""
    if not names:
        rows, numbers = np.argsort(series, stable=True), np.empty(sheet.count)
        numbers[rows] = np.arange(1, sheet.count + 1) - np.searchsorted(series[rows], series[rows])
        return Times(numbers, numbers)
    advice = "set @date_format, as in '%d.%m.%Y', or @time_column='' to go by the rows' order"
    is_typed = sheet.types.get(names[0], "").startswith(("DATE", "TIMESTAMP"))
    stated, earlier = None if is_typed else sheet.task.date_format, known and known.spelling
    spellings = [stated] if stated else list(filter(None, [earlier, *sheet.date_spellings(*names)]))
    if not spellings or stated == "" or (known and not earlier):
        is_text = len(names) > 1 or not sheet.holds_numbers(names[0])
        wanted = "a number, as in training" if known else f"a date; {advice}"
        sheet.refuse(names, np.full(sheet.count, is_text), f"it must be {wanted}")
        numbers = sheet.numbers(names[0])
        sheet.refuse(names, ~(abs(numbers) < 1e30), "every row needs a time")
        if stated is None and not known:
            _refuse_dates_of_digits(sheet, names[0], series, numbers)
        return Times(numbers, numbers)
    readings = {spelling: sheet.dates(names, spelling) for spelling in dict.fromkeys(spellings)}
    fewest = min(readings.values(), key=lambda times: np.isnan(times).sum())
    sheet.refuse(names, np.isnan(fewest), f"it must be a date, spelt like the others; {advice}")
    whole = {spelling: times for spelling, times in readings.items() if not np.isnan(times).any()}
    best = stated or (earlier if earlier in whole else _without_gaps(sheet, names, series, whole))
    if not sheet.mostly_matches(_table_cells.ZONE, *names):
        return Times(whole[best], whole[best], best)
    # Days and months go by the local calendar: Berlin's Monday begins on a Sunday in UTC.
    local = sheet.dates(names, best, without_zones=True)
    local = np.where(np.isnan(local), whole[best], local)
    is_daily = np.ptp(local % DAY) == 0
    return Times(local if is_daily else whole[best], local, best, in_utc=not is_daily)


def order(sheet: Sheet, names: Sequence[str], series: np.ndarray, times: Times) -> np.ndarray:
    """Returns the rows of one series after another, each in the order of time."""
    values, repeats = times.values, np.zeros(sheet.count, bool)
    rows = np.lexsort((np.arange(sheet.count) * np.sign(values[-1] - values[0]), values, series))
    repeats[rows[1:]] = (np.diff(values[rows]) == 0) & (np.diff(series[rows]) == 0)
    if not repeats.any():
        return rows
    is_allowed, gaps = np.zeros_like(repeats), _gaps(values, series)
    if times.spelling and not times.in_utc and ((gaps > 0) & (gaps <= HOUR)).any():
        # Clocks go back between 23:00 on a Saturday and 04:00, in either hemisphere's autumn.
        is_night = (values + HOUR - 3 * DAY) % (7 * DAY) < 5 * HOUR
        is_allowed = is_night & np.isin(_table_clock.months(values) % 12 + 1, (3, 4, 9, 10, 11))
        is_allowed[rows[1:]] &= ~repeats[rows[:-1]]
    sheet.refuse(
        names,
        repeats & ~is_allowed,
        "another row has that time too. For several series, set @group_column; for a time in "
        "several columns, list them in @time_column, or set it to '' to go by the rows' order",
    )
    return np.lexsort((values, repeats, values // HOUR, series))


def of_setting(sheet: Sheet, text: str | None, spelling: str | None) -> float | None:
    """Returns the time that `test_from` stands for."""
    if text is None:
        return None
    if spelling is None and re.fullmatch(r"[+-]?\d+(\.\d+)?", text):
        return float(text)
    date = text + "-01-01" if re.fullmatch(r"\d{4}", text) else text
    for each in (spelling, "ISO", "%Y-%m") if spelling else ():
        each = "ISO" if re.match(r"\d{4}-\d\d-", date) else each
        [(time,)] = sheet.fetch(f"SELECT {_table_cells.as_date(_table_cells.literal(date), each)}")
        if time is not None:
            return time
    wanted = "a date, as in 2001-01-31" if spelling else "a number, as the table has no dates"
    raise SettingError(f"@test_from={literal(text)} must be {wanted}.")
