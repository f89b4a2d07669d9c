"""A table's rows as series in time: which column is which, and the rows' order."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dnc import _checks, _machine
from dnc._checks import SettingError, UserError
from dnc.tasks import _table_clock, _table_file
from dnc.tasks._table_clock import Clock
from dnc.tasks._table_file import Sheet, folded

MOST_SERIES = 50_000
_MOST_CATEGORIES = 1000
_MOST_CATEGORIES_UNASKED = 100
_NAMES_OF_DATES = {"date", "datetime", "timestamp", "ds"}
_NAMES_OF_TIME = {*_NAMES_OF_DATES, "time", "year", "period", "step", "t"}
_BYTES_A_ROW = 160
_BYTES_A_CELL = 48

# Each row's number among a column's texts, and those texts.
Categories = tuple[np.ndarray, list[str]]


@dataclasses.dataclass(frozen=True)
class Roles:
    """What a table's columns are for, beside its target, and how its time is spelt and spaced."""

    time: tuple[str, ...]
    groups: tuple[str, ...]
    numbers: tuple[str, ...]
    categories: tuple[str, ...]
    spelling: str | None
    clock: Any

    def __post_init__(self) -> None:
        if isinstance(self.clock, dict):
            object.__setattr__(self, "clock", Clock(**self.clock))


class Rows(NamedTuple):
    """The rows of one series after another, each in the order of time.

    Attributes:
        series: Each row's number among `keys`, which name the series.
        times: Each row's time or, with no column for it, its number in its series, from 1.
        steps: How many steps each row lies after the last, or 0 for the first of a series.
        test_from: The time that the setting of that name stands for.
    """

    roles: Roles
    series: np.ndarray
    keys: list[str]
    times: np.ndarray
    steps: np.ndarray
    target: np.ndarray
    numbers: list[np.ndarray]
    categories: list[Categories]
    groups: list[Categories]
    in_utc: bool
    test_from: float | None

    def in_words(self, time: float) -> str:
        """Returns a time, for a message."""
        text = _table_clock.as_text(np.array([time]), self.roles.clock.has_dates, self.in_utc)[0]
        return str(text) if self.roles.time else f"row {text}"


def _series(sheet: Sheet, groups: list[Categories]) -> tuple[np.ndarray, list[str]]:
    series, firsts = np.zeros(sheet.count, np.int64), np.zeros(1, np.int64)
    for codes, texts in groups:
        _, firsts, series = np.unique(series * len(texts) + codes, True, True)
        if len(firsts) > MOST_SERIES:
            raise SettingError(f"@group_column makes more than {MOST_SERIES:,} series; keep fewer.")
    return series, [
        "\t".join(folded(texts[codes[row]]) for codes, texts in groups) for row in firsts
    ]


def _in_order(series: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the rows' order and, in it, which follow one of their series, and which repeat it."""
    order = np.lexsort((times, series))
    follows = np.diff(series[order], prepend=-1) == 0
    return order, follows, follows & (np.diff(times[order], prepend=np.nan) == 0)


def _find_time(sheet: Sheet, free: list[str], series: np.ndarray, mark: str | None) -> list[str]:
    """Returns the lone column of dates or, failing that, one of numbers that is named for time."""
    dated = [name for name in free if sheet.date_spellings([name])]
    if len(dated) > 1:
        raise SettingError(f"{sheet.path} has dates in {' and '.join(dated)}; pick a @time_column.")
    for name in [] if dated else free:
        if folded(name) in _NAMES_OF_DATES and not sheet.holds_numbers(name):
            return [name]  # to be refused, as its rows may not be in order
        if folded(name) in _NAMES_OF_TIME and sheet.holds_numbers(name):
            advice = ". For dates, set @time_column and @date_format"
            if not _in_order(series, sheet.numbers(name, mark, advice))[2].any():
                return [name]
    return dated


def _steps_spanned(series: np.ndarray, times: np.ndarray) -> float:
    order, follows, repeats = _in_order(series, times)
    clock = _table_clock.of(times[order], follows & ~repeats, are_dates=True)
    steps = clock.steps(times[order], follows & ~repeats)
    return steps.sum() if clock.is_regular and steps is not None else np.inf


def _times(
    sheet: Sheet, names: Sequence[str], series: np.ndarray, task: Any, earlier: str | None
) -> tuple[np.ndarray, str | None]:
    """Returns each row's time, and its spelling if it is a date."""
    if not names:
        order = np.argsort(series, stable=True)
        times = np.empty(sheet.count)
        times[order] = np.arange(1, sheet.count + 1) - np.searchsorted(series[order], series[order])
        return times, None
    advice = "set @date_format, as in '%d.%m.%Y', or @time_column='' to go by the rows' order"
    spellings = [task.date_format] if task.date_format else sheet.date_spellings(names)
    if not spellings:
        sheet.refuse(names, np.full(sheet.count, len(names) > 1), f"it must be a date; {advice}")
        times = sheet.numbers(names[0], task.decimal_mark, f"; {advice}")
        sheet.refuse(names, np.isnan(times), "every row needs a time")
        return times, None
    readings = {spelling: sheet.dates(names, spelling) for spelling in spellings}
    fewest = min(readings.values(), key=lambda times: np.isnan(times).sum())
    sheet.refuse(names, np.isnan(fewest), f"it must be a date, spelt like the others; {advice}")
    whole = [spelling for spelling, times in readings.items() if not np.isnan(times).any()]
    best = earlier if earlier in whole else whole[0]
    rivals = [each for each in whole if (readings[each] != readings[best]).any()]
    if rivals and best != earlier:  # the wrong one of 1/2 and 2/1 leaves gaps
        spans = {each: _steps_spanned(series, readings[each]) for each in (best, rivals[0])}
        if len(set(spans.values())) == 1 or min(spans.values()) > 2 * sheet.count:
            rule = f"that is ambiguous; set @date_format to '{best}' or '{rivals[0]}'"
            sheet.refuse(names, readings[best] != readings[rivals[0]], rule)
        best = min(spans, key=spans.__getitem__)
    return readings[best], best


def _inputs(
    sheet: Sheet, task: Any, free: list[str], groups: list[str]
) -> tuple[list[str], list[str]]:
    """Returns the columns that are read as numbers, and those that are read as categories."""
    stated = sheet.find_all(task.categorical_columns, "categorical_columns")
    is_asked = task.input_columns is not None
    wanted = sheet.find_all(task.input_columns, "input_columns") if is_asked else [*free, *groups]
    numbers, categories = [], []
    for name in sorted({*wanted, *stated} - {sheet.target}, key=folded):
        asked = is_asked or name in stated
        sheet.find(name, "input_columns")  # which refuses two of one name
        if not asked and (name in sheet.unnamed or sheet.date_spellings([name])):
            continue
        if name not in (*stated, *groups) and sheet.holds_numbers(name):
            numbers.append(name)
            continue
        distinct, filled = sheet.count_texts(name)
        if not distinct:
            continue
        if distinct <= (_MOST_CATEGORIES if asked else min(_MOST_CATEGORIES_UNASKED, filled / 2)):
            categories.append(name)
        elif asked:
            raise UserError(
                f"{sheet.path}: {name} has {distinct:,} different texts; the limit for a column "
                f"of categories is {_MOST_CATEGORIES:,}."
            )
        elif name not in groups:
            _checks.warn(
                f"The column {name} is left out, as it has {distinct:,} different texts in "
                f"{filled:,} rows. To choose the columns, set @input_columns."
            )
    return numbers, categories


def _measurements(sheet: Sheet, name: str, task: Any) -> np.ndarray:
    advice = "" if name == sheet.target else ". See @categorical_columns and @input_columns"
    values = sheet.numbers(name, task.decimal_mark, advice)
    if task.missing_value is not None:
        return np.where(values == task.missing_value, np.nan, values)
    least = np.nanmin(values, initial=0)
    if (
        re.fullmatch(r"-99+(\.9+)?", f"{least:.10g}")
        and not (values[values > least] < least / 2).any()
    ):
        _checks.warn(
            f"The column {name} has {least:g}, far below its other values. If that marks a gap, "
            f"set @missing_value={least:g}; or else @missing_value=nan."
        )
    return values


def _test_from(sheet: Sheet, text: str, spelling: str | None) -> float:
    if spelling is None and re.fullmatch(r"[+-]?\d+(\.\d+)?", text):
        return float(text)
    date = text + "-01-01" if re.fullmatch(r"\d{4}", text) else text
    for each in ("iso", "%Y-%m", spelling) if spelling else ():
        if (time := sheet.date(date, each)) is not None:
            return time
    wanted = "a date, as in 2001-01-31" if spelling else "a number, as the table has no dates"
    raise SettingError(f"@test_from={text} must be {wanted}.")


def _clock(times: np.ndarray, follows: np.ndarray, spelling: str | None, name: str) -> Clock:
    clock = _table_clock.of(times, follows, spelling is not None)
    if not clock.is_regular:
        _checks.warn(f"The times in {name} are not evenly spaced, so each row counts as one step.")
    return clock


def read(task: Any, known: Roles | None) -> Rows:
    """Returns the rows of a `Table`'s file. Its columns keep any roles that are `known`."""
    with _table_file.opened(task.data, task.target) as sheet:

        def again(names: Sequence[str], setting: str) -> list[str]:
            return [sheet.find(name, setting) for name in names]

        groups = sheet.find_all(task.group_column, "group_column")
        grouping = [sheet.categories(name) for name in groups]
        series, keys = _series(sheet, grouping)
        free = [name for name in sheet.names if name not in (sheet.target, *groups)]
        if known:
            time = again(known.time, "time_column")
            numbers, categories = (
                again(n, "input_columns") for n in (known.numbers, known.categories)
            )
        else:
            time = sheet.find_all(task.time_column, "time_column")
            if task.time_column is None:
                time = _find_time(sheet, free, series, task.decimal_mark)
            numbers, categories = _inputs(sheet, task, [n for n in free if n not in time], groups)
        if sheet.target in (*time, *groups) or (task.date_format and not time):
            raise SettingError(
                "@target, @time_column and @group_column must differ, and @date_format needs a "
                "@time_column."
            )
        needed = sheet.count * (_BYTES_A_ROW + _BYTES_A_CELL * (len(numbers) + len(categories)))
        _machine.require_memory(needed, sheet.path, "use fewer rows, or set @input_columns")

        times, spelling = _times(sheet, time, series, task, known.spelling if known else None)
        order, follows, repeats = _in_order(series, times)
        advice = "an earlier row has that time too. If they are of two series, set @group_column"
        sheet.refuse(time, repeats[np.argsort(order)], advice)
        times, label = times[order], " and ".join(time)
        clock = known.clock if known else _clock(times, follows, spelling, label)
        steps = np.zeros(sheet.count, np.int64)
        if clock.has_dates != bool(spelling) or (found := clock.steps(times, follows)) is None:
            raise UserError(f"{sheet.path}: {label} must have steps of {clock}, as in training.")
        steps[follows] = found
        names = (tuple(each) for each in (time, groups, numbers, categories))
        return Rows(
            roles=known or Roles(*names, spelling, clock),  # type: ignore[call-arg, arg-type]
            series=series[order],
            keys=keys,
            times=times,
            steps=steps,
            target=_measurements(sheet, sheet.target, task)[order],
            numbers=[_measurements(sheet, name, task)[order] for name in numbers],
            categories=[(c[order], texts) for c, texts in map(sheet.categories, categories)],
            groups=[(codes[order], texts) for codes, texts in grouping],
            in_utc=bool(spelling) and sheet.has_offsets(time),
            test_from=None
            if task.test_from is None
            else _test_from(sheet, task.test_from, spelling),
        )
