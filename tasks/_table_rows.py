"""A table's rows as series in time: which column is which, and the rows' order."""

import dataclasses
import math
import os
import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dnc import _checks, _machine
from dnc._checks import SettingError, UserError
from dnc.tasks import _table_clock, _table_file, _table_times
from dnc.tasks._table_clock import Clock
from dnc.tasks._table_file import Sheet, folded
from dnc.tasks._table_times import Order, Times

if TYPE_CHECKING:
    from dnc.tasks._table import Table

MOST_SERIES = 50_000
_MOST_CATEGORIES = 1000
_MOST_CATEGORIES_UNASKED = 100
_LONG_GAP = 20  # a few longer ones are no sign of a misreading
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
    marks: tuple[str, ...]  # the decimal mark of the target and of each of the numbers, if known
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
        _, firsts, series = np.unique(
            series * len(texts) + codes, return_index=True, return_inverse=True
        )
        if len(firsts) > MOST_SERIES:
            raise SettingError(f"@group_column makes more than {MOST_SERIES:,} series; keep fewer.")
    return series, [
        "\t".join(folded(texts[codes[row]]) for codes, texts in groups) for row in firsts
    ]


def _inputs(
    sheet: Sheet, task: "Table", free: list[str], groups: list[str]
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


def _measurements(sheet: Sheet, name: str, task: "Table") -> np.ndarray:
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


def _refuse_a_total(sheet: Sheet, target: np.ndarray) -> None:
    """With no column of times, nothing else gives away a last row that sums the others."""
    others = target[:-1]
    if np.count_nonzero(abs(others) > 0) > 10 and math.isclose(np.nansum(others), target[-1]):
        is_total = (np.arange(sheet.count) == sheet.count - 1) & (target[-1] > np.nanmax(others))
        sheet.refuse([sheet.target], is_total, "that is the sum of the others; remove the totals")


def _steps(
    sheet: Sheet, names: list[str], times: Times, order: Order, known: Clock | None
) -> tuple[Clock, np.ndarray]:
    """Returns the clock, and the steps to each row, in their order."""
    sheet.refuse(
        names,
        order.repeats[np.argsort(order.rows)],
        "an earlier row has that time too. For several series, set @group_column; for a time in "
        "several columns, list them in @time_column; where clocks go back, write the zone",
    )
    values, label = times.values[order.rows], " and ".join(names)
    clock = known or _table_clock.of(values, order.follows, bool(times.spelling))
    if (
        clock.has_dates != bool(times.spelling)
        or (found := clock.steps(values, order.follows)) is None
    ):
        raise UserError(f"{sheet.path}: {label} must have steps of {clock}, as in training.")
    if not (known or clock.is_regular):
        _checks.warn(f"The times in {label} are not evenly spaced, so each row counts as one step.")
    if len(found) and found.clip(max=_LONG_GAP).mean() >= 2:
        _checks.warn(
            f"In steps of {clock}, half or more of the times in {label} have no row. Check how "
            "they are read; with @time_column='', each row is one step."
        )
    steps = np.zeros(sheet.count, np.int64)
    steps[order.follows] = found
    return clock, steps


def _columns(
    sheet: Sheet, task: "Table", known: Roles | None, groups: list[str], series: np.ndarray
) -> tuple[list[str], list[str], list[str]]:
    """Returns the columns of the time, of numbers and of categories, as this file spells them."""
    if known:
        time = [sheet.find(name, "time_column") for name in known.time]
        numbers = [sheet.find(name, "input_columns") for name in known.numbers]
        categories = [sheet.find(name, "input_columns") for name in known.categories]
        sheet.marks = dict(zip([sheet.target, *numbers], known.marks, strict=True))
        return time, numbers, categories
    free = [name for name in sheet.names if name not in (sheet.target, *groups)]
    time = sheet.find_all(task.time_column, "time_column")
    if task.time_column is None:
        time = _table_times.find(sheet, free, series, task.decimal_mark)
    if sheet.target in (*time, *groups):
        raise SettingError("@target must differ from @time_column and @group_column.")
    if task.date_format and not time:
        raise SettingError("@date_format needs a @time_column.")
    return time, *_inputs(sheet, task, [name for name in free if name not in time], groups)


def read(task: "Table", known: Roles | None) -> Rows:
    """Returns the rows of a task's file. Its columns keep any roles that are `known`."""
    with _table_file.opened(os.fspath(task.data), task.target) as sheet:
        groups = sheet.find_all(task.group_column, "group_column")
        grouping = [sheet.categories(name) for name in groups]
        series, keys = _series(sheet, grouping)
        time, numbers, categories = _columns(sheet, task, known, groups, series)
        needed = sheet.count * (_BYTES_A_ROW + _BYTES_A_CELL * (len(numbers) + len(categories)))
        _machine.require_memory(needed, sheet.path, "use fewer rows, or set @input_columns")

        earlier = known.spelling if known else None
        times = _table_times.read(sheet, time, series, task.date_format, task.decimal_mark, earlier)
        order = Order.of(series, times.values)
        clock, steps = _steps(sheet, time, times, order, known.clock if known else None)
        target, *measured = (_measurements(sheet, name, task) for name in (sheet.target, *numbers))
        if not time:
            _refuse_a_total(sheet, target)
        roles = Roles(
            time=tuple(time),
            groups=tuple(groups),
            numbers=tuple(numbers),
            categories=tuple(categories),
            marks=tuple(sheet.marks.get(name, "") for name in (sheet.target, *numbers)),
            spelling=times.spelling,
            clock=clock,
        )
        test_from = None
        if task.test_from is not None:
            test_from = _table_times.of_setting(sheet, task.test_from, times.spelling)
        return Rows(
            roles=known or roles,
            series=series[order.rows],
            keys=keys,
            times=times.values[order.rows],
            steps=steps,
            target=target[order.rows],
            numbers=[values[order.rows] for values in measured],
            categories=[(c[order.rows], texts) for c, texts in map(sheet.categories, categories)],
            groups=[(codes[order.rows], texts) for codes, texts in grouping],
            in_utc=times.in_utc,
            test_from=test_from,
        )
