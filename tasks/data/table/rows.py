"""A table's rows as series in time: which column is which, and the rows' order."""

import contextlib
import dataclasses
import math
import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dnc._util import checks, machine
from dnc._util.checks import SettingError, UserError, literal
from dnc.tasks.data.table import clock as _table_clock
from dnc.tasks.data.table import file
from dnc.tasks.data.table import sheet as _table_sheet
from dnc.tasks.data.table import times as _table_times
from dnc.tasks.data.table.clock import Calendar, Clock
from dnc.tasks.data.table.sheet import Sheet, folded
from dnc.tasks.data.table.times import Times

if TYPE_CHECKING:
    from dnc.tasks.data.table.task import Table

MOST_SERIES = 50_000
_MOST_CATEGORIES = 1000
_MOST_UNASKED = 100
_LONG_GAP = 20  # a few longer ones are no sign of a misreading
_CODES = r"-?(99+(\.9+)?|255|3276[78]|65535|214748364[78]|4294967295)"  # nines, or a type's limit
_BYTES_A_ROW = 160
_BYTES_A_CELL = 48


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
        categories: For each such column, each row's number among its texts, and those texts.
        groups: Each series' cells in the columns of groups.
        test_from: The time that the setting of that name stands for.
    """

    roles: Roles
    series: np.ndarray
    keys: list[str]
    times: np.ndarray
    calendar: Calendar
    target: np.ndarray
    numbers: list[np.ndarray]
    categories: list[tuple[np.ndarray, list[str]]]
    groups: list[list[str]]
    in_utc: bool
    test_from: float | None

    def in_words(self, time: float) -> str:
        """Returns a time, for a message."""
        text = _table_clock.as_text(np.array([time]), self.roles.clock.has_dates, self.in_utc)[0]
        return str(text) if self.roles.time else f"row {text}"


def _inputs(sheet: Sheet, free: list[str], groups: list[str]) -> tuple[list[str], list[str]]:
    """Returns the columns that are read as numbers, and those that are read as categories."""
    task = sheet.task
    stated = sheet.find_all(task.categorical_columns, "categorical_columns")
    is_asked = task.input_columns is not None
    wanted = sheet.find_all(task.input_columns, "input_columns") if is_asked else [*free, *groups]
    numbers, categories = [], []
    for name in sorted({*wanted, *stated} - {sheet.target}, key=folded):
        asked = is_asked or name in stated
        sheet.find(name, "input_columns")  # which refuses two of one name
        if not asked and (name in sheet.unnamed or sheet.date_spellings(name)):
            continue
        is_number = name not in (*stated, *groups) and sheet.holds_numbers(name)
        # Where a file's numbers have a type, digits that it stores as text may be codes.
        is_code = sheet.types.get(name) == "VARCHAR" != sheet.types[sheet.target]
        is_text = not is_number or (is_code and sheet.mostly_matches(r"^\d+$", name))
        distinct, filled = sheet.count_texts(name) if is_text else (0, 0)
        if 0 < distinct <= (_MOST_CATEGORIES if asked else min(_MOST_UNASKED, filled / 2)):
            categories.append(name)
        elif is_number:
            numbers.append(name)
        elif asked and distinct:
            raise UserError(
                f"{sheet.path}: {name} has {distinct:,} different texts; the limit for a column "
                f"of categories is {_MOST_CATEGORIES:,}."
            )
        elif distinct and name not in groups:
            checks.warn(
                f"The column {literal(name)} is left out, as it has {distinct:,} different texts "
                f"in {filled:,} rows. To choose the columns, set @input_columns."
            )
    return numbers, categories


def _filler(values: np.ndarray) -> float | None:
    """Returns a value that is repeated or a code, and with a few such lies far from the rest."""
    for side in values, -values:
        levels, counts = np.unique(side[~np.isnan(side)], return_counts=True)
        for place in range(min(3, len(levels) - 2)):
            value, rest = float(values[side == levels[place]][0]), levels[place + 1 :]
            is_code = bool(re.fullmatch(_CODES, f"{value:.10g}"))
            if counts[place] == 1 and (not is_code or value == 99):
                break
            gap = rest[0] - levels[place]
            spread = max(side[side >= rest[0]].std() / 2, 3 * np.median(np.diff(rest)))
            # Spikes, and zeros, are far more often real than a value far below zero is.
            is_low = value < 0 and (is_code or value < 2 * rest[0]) and side is values
            if value and gap > spread * (1 if is_low else 4 if is_code else 1e3):
                return value
    return None


def _measurements(sheet: Sheet, name: str) -> np.ndarray:
    others = "" if name == sheet.target else ". See @categorical_columns and @input_columns"
    values = sheet.numbers(name, f", or empty, or a @missing_value{others}")
    markers = sheet.task._markers
    for marker in markers:
        with contextlib.suppress(ValueError):  # a word, which the sheet has taken out
            values[values == float(marker)] = np.nan
    sheet.refuse([name], abs(values) > 1e30, "numbers must be within 1e30 of 0")
    if "nan" not in markers and (filler := _filler(values)) is not None:
        given = literal("".join(f"{marker}," for marker in markers))
        rule = (
            f"that is far from its other values. Set @missing_value={given}{filler:.15g} if it "
            f"marks a gap, or @missing_value={given}nan if it is a measurement"
        )
        sheet.refuse([name], values == filler, rule)
    return values


def _refuse_a_total(sheet: Sheet, target: np.ndarray) -> None:
    """With no column of times, nothing else gives away a last row that sums the others."""
    others = target[:-1]
    if np.count_nonzero(abs(others) > 0) > 10 and math.isclose(np.nansum(others), target[-1]):
        is_total = (np.arange(sheet.count) == sheet.count - 1) & (target[-1] > np.nanmax(others))
        sheet.refuse([sheet.target], is_total, "that is the sum of the others; remove the totals")


def _calendar(
    sheet: Sheet, label: str, known: Roles | None, series: np.ndarray, times: Times
) -> Calendar:
    """Returns the calendar of rows that are in order."""
    rows = times.values, times.local, series
    clock = known.clock if known else _table_clock.find(*rows, bool(times.spelling))
    calendar = Calendar(clock, *rows)
    if not calendar.fits:
        raise UserError(f"{sheet.path}: {label} must have steps of {clock}, as in training.")
    steps = calendar.steps[calendar.steps > 0].clip(max=_LONG_GAP)
    if not known and sheet.task.time_column is None and steps.sum() >= 2 * len(steps) > 0:
        raise sheet.doubt(
            f"in steps of {clock}, half or more of the times have no row",
            f"Set @time_column='{literal(label)}' if those are gaps, or '' if each row is a step",
        )
    return calendar


def _columns(
    sheet: Sheet, known: Roles | None, groups: list[str], series: np.ndarray
) -> tuple[list[str], list[str], list[str]]:
    """Returns the columns of the time, of numbers and of categories, as this file spells them."""
    if known:
        time = [sheet.find(name, "time_column") for name in known.time]
        numbers = [sheet.find(name, "input_columns") for name in known.numbers]
        categories = [sheet.find(name, "input_columns") for name in known.categories]
        sheet.marks = dict(zip([sheet.target, *numbers], known.marks, strict=True))
        return time, numbers, categories
    task, free = sheet.task, [name for name in sheet.names if name not in (sheet.target, *groups)]
    time = sheet.find_all(task.time_column, "time_column")
    if task.time_column is None:
        time = _table_times.find(sheet, free, series)
    if sheet.target in (*time, *groups):
        raise SettingError("@target must differ from @time_column and @group_column.")
    if task.date_format and not time:
        raise SettingError("@date_format needs a @time_column.")
    return time, *_inputs(sheet, [name for name in free if name not in time], groups)


def read(task: "Table", known: Roles | None) -> Rows:
    """Returns the rows of a task's file. Its columns keep any roles that are `known`."""
    with file.opened(task) as sheet:
        groups = sheet.find_all(task.group_column, "group_column")
        series, texts = sheet.categories(*groups)
        if len(texts) > MOST_SERIES:
            raise SettingError(f"@group_column makes more than {MOST_SERIES:,} series; keep fewer.")
        time, numbers, categories = _columns(sheet, known, groups, series)
        needed = sheet.count * (_BYTES_A_ROW + _BYTES_A_CELL * (len(numbers) + len(categories)))
        machine.require_memory(needed, sheet.path, "use fewer rows, or set @input_columns")

        times = _table_times.read(sheet, time, series, known)
        order = _table_times.order(sheet, time, series, times)
        times = times._replace(values=times.values[order], local=times.local[order])
        calendar = _calendar(sheet, ",".join(time), known, series[order], times)
        target, *measured = (_measurements(sheet, name) for name in (sheet.target, *numbers))
        if not time:
            _refuse_a_total(sheet, target)
        roles = known or Roles(
            time=tuple(time),
            groups=tuple(groups),
            numbers=tuple(numbers),
            categories=tuple(categories),
            marks=tuple(sheet.marks.get(name, "") for name in (sheet.target, *numbers)),
            spelling=times.spelling,
            clock=calendar.clock,
        )
        return Rows(
            roles=roles,
            series=series[order],
            keys=list(map(_table_sheet.key, texts)),
            times=times.values,
            calendar=calendar,
            target=target[order],
            numbers=[values[order] for values in measured],
            categories=[(c[order], texts) for c, texts in map(sheet.categories, categories)],
            groups=[text.split("\t") for text in texts],
            in_utc=times.in_utc,
            test_from=_table_times.of_setting(sheet, task.test_from, times.spelling),
        )
