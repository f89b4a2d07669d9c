"""Reading a file as series in the order of time, with a role for each column."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from dnc._util import checks, machine
from dnc._util.checks import SettingError, literal
from dnc.tasks.data.table import calendar, times
from dnc.tasks.data.table.calendar import Calendar, Frequency
from dnc.tasks.data.table.columns import Categorical, Column, TextTable
from dnc.tasks.data.table.files import open_table
from dnc.tasks.data.table.numbers import parse_measurements
from dnc.tasks.data.table.options import ReadOptions
from dnc.tasks.data.table.time_column import find_time

MAX_SERIES = 50_000
_MAX_CATEGORIES = 1000
_MAX_INFERRED_CATEGORIES = 100
_LONG_GAP = 20  # a few longer ones are no sign of a misreading
_INDEX_COLUMNS = 5  # beside its values, a row has a series, two times, a slot and a step
# The column of the time, if there is one, and the inputs that are numbers and categories.
_Chosen = tuple[Column | None, list[Column], list[Column]]


@dataclasses.dataclass(frozen=True)
class Roles:
    """The columns in each role, and how training read them. A checkpoint stores these names."""

    time: tuple[str, ...]
    groups: tuple[str, ...]
    numbers: tuple[str, ...]
    categories: tuple[str, ...]
    marks: tuple[str, ...]  # the decimal mark of the target and of each of the numbers, if known
    spelling: str | None  # the format of the dates, or None if the times are numbers
    clock: Frequency

    def __post_init__(self) -> None:
        if isinstance(self.clock, dict):
            object.__setattr__(self, "clock", Frequency(**self.clock))


class Rows(NamedTuple):
    """A table's rows, sorted by series and then by time. A missing number is NaN."""

    path: str
    target_name: str
    roles: Roles
    keys: np.ndarray  # each series' name, normalised
    group_cells: list[list[str]]  # the same, as the file spells it in each column of groups
    series: np.ndarray  # each row's index into those two
    times: np.ndarray  # or, with no column for them, each row's number in its series, from 1
    calendar: Calendar
    target: np.ndarray
    has_target: np.ndarray
    numbers: list[np.ndarray]
    categories: list[Categorical]
    in_utc: bool
    test_from: float | None  # the time that the setting of that name stands for

    def format_time(self, time: float) -> str:
        """Returns a time, for a message."""
        if self.calendar.frequency.has_dates:
            return str(calendar.iso_dates(np.array([time]), self.in_utc)[0])
        return f"{time:.15g}" if self.roles.time else f"row {time:.15g}"


def read_rows(options: ReadOptions, roles: Roles | None) -> Rows:
    """Reads a file. Its columns get the roles that they had in training, or else inferred ones."""
    with open_table(options) as table:
        group_columns = table.listed_in("group_column")
        groups = table.factorise(*group_columns)
        if len(groups.keys) > MAX_SERIES:
            raise SettingError(f"@group_column makes more than {MAX_SERIES:,} series; keep fewer.")
        time, numbers, categories = (
            _stored_columns(table, roles) if roles else _infer(table, group_columns, groups.codes)
        )
        size = 8 * table.num_rows * (_INDEX_COLUMNS + 1 + len(numbers) + len(categories))
        machine.require_data(size, str(options.data), "use fewer rows, or set @input_columns")

        order, parsed = times.sort(time, groups.codes, not roles, roles.spelling if roles else None)
        timeline = parsed.values, parsed.local, groups.codes[order]
        frequency = roles.clock if roles else calendar.infer(*timeline, bool(parsed.date_format))
        steps = Calendar(frequency, *timeline)
        if time:
            _check_steps(time, steps, is_inferred=not roles and options.time_column is None)

        target, *inputs = map(parse_measurements, (table.target, *numbers))
        if not time:
            _refuse_totals(table.target, target)
        roles = roles or Roles(
            time=time.names if time else (),
            groups=tuple(column.name for column in group_columns),
            numbers=tuple(column.name for column in numbers),
            categories=tuple(column.name for column in categories),
            marks=tuple(column.decimal_mark for column in (table.target, *numbers)),
            spelling=parsed.date_format,
            clock=frequency,
        )
        return Rows(
            path=str(options.data),
            target_name=options.target,
            roles=roles,
            keys=groups.keys,
            group_cells=groups.cells,
            series=groups.codes[order],
            times=parsed.values,
            calendar=steps,
            target=target[order],
            has_target=~np.isnan(target[order]),
            numbers=[values[order] for values in inputs],
            categories=[c._replace(codes=c.codes[order]) for c in map(table.factorise, categories)],
            in_utc=parsed.in_utc,
            test_from=times.parse_test_from(table, parsed.date_format),
        )


def _stored_columns(table: TextTable, roles: Roles) -> _Chosen:
    """Returns the columns that training used, with the decimal marks that they had then."""
    time = [table.find(name, "time_column") for name in roles.time]
    numbers = [table.find(name, "input_columns") for name in roles.numbers]
    categories = [table.find(name, "input_columns") for name in roles.categories]
    for column, mark in zip([table.target, *numbers], roles.marks, strict=True):
        column.decimal_mark = mark
    return Column.joined(*time) if time else None, numbers, categories


def _infer(table: TextTable, groups: list[Column], series: np.ndarray) -> _Chosen:
    """Returns the columns that the settings name, or else that the cells suggest."""
    others = [column for column in table.columns if column not in (table.target, *groups)]
    stated = table.listed_in("time_column")
    time = Column.joined(*stated) if stated else None
    if table.options.time_column is None:
        time = find_time(table, others, series)
    used = [table.find(name, "time_column") for name in time.names] if time else []
    if table.target in (*used, *groups):
        raise SettingError("@target must differ from @time_column and @group_column.")
    if table.options.date_format and not time:
        raise SettingError("@date_format needs a @time_column.")
    return time, *_infer_inputs(table, [each for each in others if each not in used], groups)


def _infer_inputs(
    table: TextTable, unused: list[Column], groups: list[Column]
) -> tuple[list[Column], list[Column]]:
    """Returns the inputs that are read as numbers, and those that are read as categories."""
    stated = table.listed_in("categorical_columns")
    is_listed = table.options.input_columns is not None
    wanted = table.listed_in("input_columns") if is_listed else [*unused, *groups]
    numbers, categories = [], []
    for column in sorted({*wanted, *stated} - {table.target}, key=lambda c: (c.key, c.name)):
        table.find(column.name, "input_columns")  # which refuses two columns of one name
        is_asked = is_listed or column in stated
        if not is_asked and (not column.has_name or column.date_formats):
            continue
        is_number = column not in (*stated, *groups) and column.is_numeric
        # Where a file's numbers have a type, digits that it stores as text may be codes.
        is_code = column.parquet_type == "VARCHAR" != table.target.parquet_type
        is_text = not is_number or (is_code and column.mostly_matches(r"^\d+$"))
        distinct, filled = column.count_texts() if is_text else (0, 0)
        limit = _MAX_CATEGORIES if is_asked else min(_MAX_INFERRED_CATEGORIES, filled / 2)
        if 0 < distinct <= limit:
            categories.append(column)
        elif is_number:
            numbers.append(column)
        elif is_asked and distinct:
            advice = f"A column of categories may have {limit:,}; merge some, or leave it out"
            raise table.error(f"{column.name} has {distinct:,} different texts", advice)
        elif distinct and column not in groups:
            checks.warn(
                f"The column {literal(column.name)} is left out, as it has {distinct:,} different "
                f"texts in {filled:,} rows. To choose the columns, set @input_columns."
            )
    return numbers, categories


def _check_steps(time: Column, found: Calendar, is_inferred: bool) -> None:
    """Refuses another frequency than training's, or an inferred time that is mostly gaps."""
    if not found.fits:
        finding = f"{time.name} must have steps of {found.frequency}, as in training"
        raise time.table.error(finding, "Resample the rows, or train a new model")
    steps = found.steps[found.steps > 0].clip(max=_LONG_GAP)
    if is_inferred and steps.sum() >= 2 * len(steps) > 0:
        names = literal(",".join(time.names))
        raise time.table.error(
            f"in steps of {found.frequency}, half or more of the times have no row",
            f"Set @time_column='{names}' if those are gaps, or '' if each row is a step",
        )


def _refuse_totals(column: Column, values: np.ndarray) -> None:
    """Refuses a last row that sums the others. In a table with times, its time gives it away."""
    others = values[:-1]
    if np.count_nonzero(abs(others) > 0) > 10 and math.isclose(np.nansum(others), values[-1]):
        is_total = (np.arange(len(values)) == len(others)) & (values[-1] > np.nanmax(others))
        column.refuse(is_total, "that is the sum of the others; remove the totals")
