"""Deciding which column is the time, and which are inputs of numbers and of categories."""

import dataclasses
import re

import numpy as np

from dnc._util import checks
from dnc._util.checks import SettingError, literal
from dnc.tasks.data.table.calendar import Frequency, differences, spacings
from dnc.tasks.data.table.columns import Column, TextTable, join
from dnc.tasks.data.table.formats import DECIMAL_MARKS, MONTHS_AND_DAYS, number_sql

_MAX_CATEGORIES = 1000
_MAX_INFERRED_CATEGORIES = 100
# A column of such a name is the time in whatever order it is.
_DATE_NAMES = ("date", "datetime", "timestamp", "ds", "year")
_CYCLE_NAMES = ("second", "minute", "hour", "day", "week", "month", "quarter")
# A column of such a name is the time only if it rises or falls throughout.
_COUNTER_NAMES = ("time", "period", "step", "t", "unix", "epoch", *_CYCLE_NAMES)
_DATE_PARTS = ("year month day hour", "year month day", "year month", "year quarter")
_TIME_WORDS = "|".join((*_CYCLE_NAMES, "time|date|year|yr|wk|elapsed|period|step|epoch|^ts?$"))
_LIKE_A_TIME = rf"(?i)\d[:/]\d\d|(19|20)\d\d|\b({'|'.join(MONTHS_AND_DAYS)})\b"
# Years, and recent Unix times in units from seconds to nanoseconds.
_TIME_RANGES = ((1800, 2100), *((9e8 * unit, 22e8 * unit) for unit in (1, 1e3, 1e6, 1e9)))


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


def choose_columns(
    table: TextTable, groups: list[Column], series: np.ndarray, roles: Roles | None
) -> tuple[Column | None, list[Column], list[Column]]:
    """Returns the time, the numbers and the categories: as in training, as set, or as inferred."""
    if roles:
        named = [table.find(name, "time_column") for name in roles.time]
        numbers = [table.find(name, "input_columns") for name in roles.numbers]
        categories = [table.find(name, "input_columns") for name in roles.categories]
        for column, mark in zip([table.target, *numbers], roles.marks, strict=True):
            column.decimal_mark = mark
        return join(named), numbers, categories
    others = [column for column in table.columns if column not in (table.target, *groups)]
    is_stated = table.options.time_column is not None
    time = join(table.listed_in("time_column")) if is_stated else _infer_time(table, others, series)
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


def _infer_time(table: TextTable, columns: list[Column], series: np.ndarray) -> Column | None:
    """Returns the time among some columns, or None if the rows' order can be taken for it."""
    named = {column.key: column for column in columns}
    dated = [column for column in columns if column.date_formats and column.count_texts()[0] > 1]
    if len(dated) > 1:
        names = " and ".join(column.name for column in dated)
        raise table.error(f"there are dates in {names}", "Pick a @time_column")
    if dated:
        for both in (join([*dated, named[key]]) for key in ("time", "hour") if key in named):
            is_repeated = not spacings(table.factorise(*dated).codes, series).all()
            if is_repeated and both and both.date_formats:
                return both
        return dated[0]
    for keys in map(str.split, _DATE_PARTS):
        date = join([named[key] for key in keys]) if set(keys) <= named.keys() else None
        if date and date.date_formats:
            return date
    counters = (named[key] for key in _COUNTER_NAMES if key in named and named[key].is_numeric)
    moves = {column: differences(_sort_keys(column), series) for column in counters}
    time = next((c for c, each in moves.items() if (each > 0).all() or (each < 0).all()), None)
    if not time and (found := [named[key] for key in _DATE_NAMES if key in named]):
        return found[0]
    rivals = [column for column in columns if _is_out_of_order(column, time, series)]
    if rivals := rivals or ([] if time else _stalling_counters(columns, moves, series)):
        raise table.error(
            f"{rivals[0].name} may be the time, but it does not rise from row to row",
            "Set @time_column='' if the rows run from the oldest to the newest. If not, sort them, "
            "or name the @time_column, and for several series the @group_column",
        )
    return time


def _sort_keys(column: Column) -> np.ndarray:
    """Returns each cell's number or, for a text, that of its digits, its month or its weekday."""
    numbers = ", ".join(number_sql(column.sql, mark) for mark in DECIMAL_MARKS)
    digits = rf"try_cast(regexp_replace({column.sql}, '\D', '', 'g')[:15] AS DOUBLE)"
    named = f"list_position({MONTHS_AND_DAYS}, lower({column.sql}))"
    return column.table.floats(f"coalesce({numbers}, {digits}, {named})").clip(-1e30, 1e30)


def _is_out_of_order(column: Column, time: Column | None, series: np.ndarray) -> bool:
    """Tells whether a column looks like a time, and goes against `time` or else the rows' order."""
    keys = _sort_keys(column)
    rows = np.lexsort((_sort_keys(time), series) if time else (series,))
    rows = rows[~np.isnan(keys[rows])]
    keys, series = keys[rows], series[rows]
    moves, gaps = differences(keys, series), spacings(keys, series)
    falls, rises, is_text = (moves < 0).sum(), (moves > 0).sum(), not column.is_numeric
    if not falls or 2 * len(rows) < column.table.num_rows:
        return False
    if not is_text and any(low <= keys.min() and keys.max() <= high for low, high in _TIME_RANGES):
        return True
    if time:  # t may be a temperature
        return falls > 2 * rises and column.key in _COUNTER_NAMES and column.key != "t"
    if column.key in _CYCLE_NAMES or (is_text and column.mostly_matches(_LIKE_A_TIME)):
        return 3 * falls > 2 * rises  # a cycle falls only as it starts again
    is_even = np.isclose(gaps, np.median(gaps)).mean() > (0.95 if (keys % 1).any() else 0.5)
    # A duration, such as a lap's time, stays near its mean, but elapsed time starts near 0.
    if gaps.all() and (is_even or (column.key == "time" and np.ptp(keys) > keys.min())):
        return True
    return falls > 2 * rises + 1 and (is_text or bool(re.search(_TIME_WORDS, column.key)))


def _stalling_counters(
    columns: list[Column], moves: dict[Column, np.ndarray], series: np.ndarray
) -> list[Column]:
    """Returns the counters that mostly rise if, as with several series, at some row none does."""
    counters = [c for c, each in moves.items() if (each > 0).sum() > 2 * (each < 0).sum()]
    stalls = np.all([moves[c] <= 0 for c in counters], 0)
    # A cycle may start again, unless another column changes at just those rows: a series' name.
    wraps = np.any([moves[c] < 0 for c in counters if c.key in _CYCLE_NAMES], 0)
    ids = (c.table.floats(f"hash({c.sql})") for c in columns if not c.mostly_matches(_LIKE_A_TIME))
    is_id = (np.array_equal(differences(each, series) != 0, stalls) for each in ids)
    return counters if stalls.any() and ((stalls & ~wraps).any() or any(is_id)) else []
