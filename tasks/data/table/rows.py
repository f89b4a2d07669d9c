"""Reading a table's file as series in the order of time."""

from typing import Any, NamedTuple

import numpy as np

from dnc._util import machine
from dnc._util.checks import SettingError
from dnc.tasks.data.table.calendar import Calendar, iso_dates
from dnc.tasks.data.table.columns import Categorical
from dnc.tasks.data.table.files import open_table
from dnc.tasks.data.table.numbers import parse_measurements, refuse_totals
from dnc.tasks.data.table.roles import Roles, choose_columns
from dnc.tasks.data.table.times import parse_test_from, read_times

MAX_SERIES = 50_000
_OTHER_COLUMNS = 6  # beside its inputs, a row has a target, a series, two times, a slot and a step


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
            return str(iso_dates(np.array([time]), self.in_utc)[0])
        return f"{time:.15g}" if self.roles.time else f"row {time:.15g}"


def read_rows(options: Any, roles: Roles | None) -> Rows:
    """Reads a file. Its columns get the roles that they had in training, or else inferred ones."""
    with open_table(options) as table:
        group_columns = table.listed_in("group_column")
        groups = table.factorise(*group_columns)
        if len(groups.keys) > MAX_SERIES:
            raise SettingError(f"@group_column makes more than {MAX_SERIES:,} series; keep fewer.")
        time, numbers, categories = choose_columns(table, group_columns, groups.codes, roles)
        size = 8 * table.num_rows * (len(numbers) + len(categories) + _OTHER_COLUMNS)
        machine.require_data(size, str(options.data), "use fewer rows, or set @input_columns")

        times, order, calendar = read_times(time, groups.codes, roles)
        target, *inputs = map(parse_measurements, (table.target, *numbers))
        if not time:
            refuse_totals(table.target, target)
        roles = roles or Roles(
            time=time.names if time else (),
            groups=tuple(column.name for column in group_columns),
            numbers=tuple(column.name for column in numbers),
            categories=tuple(column.name for column in categories),
            marks=tuple(column.decimal_mark for column in (table.target, *numbers)),
            spelling=times.date_format,
            clock=calendar.frequency,
        )
        return Rows(
            path=str(options.data),
            target_name=options.target,
            roles=roles,
            keys=groups.keys,
            group_cells=groups.cells,
            series=calendar.series,
            times=calendar.times,
            calendar=calendar,
            target=target[order],
            has_target=~np.isnan(target[order]),
            numbers=[values[order] for values in inputs],
            categories=[c._replace(codes=c.codes[order]) for c in map(table.factorise, categories)],
            in_utc=times.in_utc,
            test_from=parse_test_from(table, times.date_format),
        )
