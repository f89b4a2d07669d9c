"""Finding a table's time, reading it, and putting the rows in its order."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dnc._checks import SettingError
from dnc.tasks import _table_clock
from dnc.tasks._table_file import Sheet, folded

# A column of such a name is the time, or is refused: its rows may not be in order.
_NAMES_OF_DATES = ("date", "datetime", "timestamp", "ds", "year")
# A column of such a name is the time only if it rises or falls throughout.
_NAMES_OF_STEPS = ("time", "period", "step", "t")
_PARTS_OF_DATES = (
    *(("year", "month", "day", "hour"), ("year", "month", "day")),
    *(("year", "month"), ("year", "quarter")),
)
_PARTS_OF_DAYS = ("time", "hour")


class Order(NamedTuple):
    """The rows of one series after another, each in the order of time.

    Attributes:
        rows: Their places in the file.
        follows: Whether each is later than one before it in its series.
        repeats: Whether each is at the time of the one before it in its series.
    """

    rows: np.ndarray
    follows: np.ndarray
    repeats: np.ndarray

    @classmethod
    def of(cls, series: np.ndarray, times: np.ndarray) -> "Order":
        rows = np.lexsort((times, series))
        same_series = np.diff(series[rows], prepend=-1) == 0
        same_time = np.diff(times[rows], prepend=np.nan) == 0
        return cls(rows, same_series & ~same_time, same_series & same_time)


class Times(NamedTuple):
    """Each row's time, in the order of the file, and its spelling if it is a date."""

    values: np.ndarray
    spelling: str | None = None
    in_utc: bool = False


def _is_monotonic(series: np.ndarray, values: np.ndarray) -> bool:
    rows = np.argsort(series, stable=True)
    changes = np.diff(values[rows])[np.diff(series[rows]) == 0]
    return bool((changes > 0).all() or (changes < 0).all())


def find(sheet: Sheet, free: list[str], series: np.ndarray, mark: str | None) -> list[str]:
    """Returns the columns that give the time, if there are any."""
    named = {folded(name): name for name in free}
    dated = [n for n in free if sheet.date_spellings([n]) and sheet.count_texts(n)[0] > 1]
    if len(dated) > 1:
        raise SettingError(f"{sheet.path} has dates in {' and '.join(dated)}; pick a @time_column.")
    if dated:
        joined = ([*dated, named[key]] for key in _PARTS_OF_DAYS if key in named)
        repeats = Order.of(series, sheet.categories(dated[0])[0]).repeats.any()
        return next(filter(sheet.date_spellings, joined), dated) if repeats else dated
    for keys in _PARTS_OF_DATES:
        if set(keys) <= named.keys() and sheet.date_spellings(parts := [named[k] for k in keys]):
            return parts
    for name in (named[key] for key in _NAMES_OF_STEPS if key in named):
        if sheet.holds_numbers(name) and _is_monotonic(series, sheet.numbers(name, mark)):
            return [name]
    return [named[key] for key in _NAMES_OF_DATES if key in named][:1]


def _steps_spanned(series: np.ndarray, times: np.ndarray) -> float:
    order = Order.of(series, times)
    clock = _table_clock.of(times[order.rows], order.follows, are_dates=True)
    steps = clock.steps(times[order.rows], order.follows)
    return steps.sum() if clock.is_regular and steps is not None else np.inf


def _without_gaps(
    sheet: Sheet, names: Sequence[str], series: np.ndarray, readings: dict[str, np.ndarray]
) -> str:
    """Returns the spelling to believe. The wrong one of 1/2 and 2/1 leaves gaps."""
    first = next(iter(readings))
    if all((times == readings[first]).all() for times in readings.values()):
        return first
    spans = {spelling: _steps_spanned(series, times) for spelling, times in readings.items()}
    best, *others = sorted(spans, key=spans.__getitem__)
    for rival in others:
        if spans[rival] == spans[best] or spans[best] > 2 * sheet.count:
            rule = f"that is ambiguous; set @date_format to '{best}' or '{rival}'"
            sheet.refuse(names, readings[best] != readings[rival], rule)
    return best


def read(
    sheet: Sheet,
    names: Sequence[str],
    series: np.ndarray,
    date_format: str | None,
    mark: str | None,
    earlier: str | None,
) -> Times:
    """Returns the times or, with no columns, the rows' numbers. `earlier` is a run's spelling."""
    if not names:
        rows, numbers = np.argsort(series, stable=True), np.empty(sheet.count)
        numbers[rows] = np.arange(1, sheet.count + 1) - np.searchsorted(series[rows], series[rows])
        return Times(numbers)
    advice = "set @date_format, as in '%d.%m.%Y', or @time_column='' to go by the rows' order"
    spellings = [date_format] if date_format else sheet.date_spellings(names)
    if not spellings:
        is_text = len(names) > 1 or not sheet.holds_numbers(names[0])
        sheet.refuse(names, np.full(sheet.count, is_text), f"it must be a date; {advice}")
        numbers = sheet.numbers(names[0], mark)
        sheet.refuse(names, np.isnan(numbers), "every row needs a time")
        return Times(numbers)
    readings = {spelling: sheet.dates(names, spelling) for spelling in spellings}
    fewest = min(readings.values(), key=lambda times: np.isnan(times).sum())
    sheet.refuse(names, np.isnan(fewest), f"it must be a date, spelt like the others; {advice}")
    whole = {spelling: times for spelling, times in readings.items() if not np.isnan(times).any()}
    best = earlier if earlier in whole else _without_gaps(sheet, names, series, whole)
    if best != "iso" or not sheet.has_zones(names):
        return Times(whole[best], best)
    # Days and months go by the local calendar: Berlin's Monday begins on a Sunday in UTC.
    local = sheet.dates(names, best, without_zones=True)
    is_daily = np.ptp(local % _table_clock.DAY) == 0
    return Times(local, best) if is_daily else Times(whole[best], best, in_utc=True)


def of_setting(sheet: Sheet, text: str, spelling: str | None) -> float:
    """Returns the time that `test_from` stands for."""
    if spelling is None and re.fullmatch(r"[+-]?\d+(\.\d+)?", text):
        return float(text)
    date = text + "-01-01" if re.fullmatch(r"\d{4}", text) else text
    for each in (spelling, "iso", "%Y-%m") if spelling else ():
        if (
            time := sheet.date(date, "iso" if re.match(r"\d{4}-\d\d-", date) else each)
        ) is not None:
            return time
    wanted = "a date, as in 2001-01-31" if spelling else "a number, as the table has no dates"
    raise SettingError(f"@test_from={text} must be {wanted}.")
