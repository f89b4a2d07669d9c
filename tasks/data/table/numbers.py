"""Parsing a column as numbers, and refusing values that are probably no measurements."""

import contextlib
import math
import re
import statistics

import numpy as np

from dnc._util.checks import literal
from dnc.tasks.data.table.columns import Column
from dnc.tasks.data.table.formats import CURRENCY, DECIMAL_MARKS, number_sql

# Values that often mark a gap: runs of nines, and the limits of integer types.
_SENTINELS = r"-?(99+(\.9+)?|255|3276[78]|65535|214748364[78]|4294967295)"


def _possible_marks(column: Column) -> list[str]:
    """Returns the decimal marks to try. 1.234 is a fraction unless something suggests thousands."""
    table = column.table
    if column.parquet_type not in ("", "VARCHAR"):
        return ["point"]
    if table.options.decimal_mark:
        return [table.options.decimal_mark]
    if column.decimal_mark == "comma" or table.has_decimal_commas:
        return list(DECIMAL_MARKS)
    # A comma, a number such as 950, two points, or money.
    hints = rf"regexp_matches({column.sql}, ',|^-?\d{{3}}$|[.].*[.]|{CURRENCY}')"
    return list(DECIMAL_MARKS) if table.fetch(f"FROM cells WHERE {hints} LIMIT 1") else ["point"]


def parse_numbers(column: Column, advice: str = "") -> np.ndarray:
    """Returns a column's numbers, without its usual currency or %, and with NaN if missing."""
    units = [re.findall(f"%|{CURRENCY}|$", text)[0] for text in column.sample]
    bare = f"trim(replace({column.sql}, '{statistics.mode(units or [''])}', ''))"
    parsers = {mark: number_sql(bare, mark) for mark in _possible_marks(column)}
    missing = f"coalesce(lower({column.sql}) IN {column.table.missing_sql}, true)"
    parsed = column.parse(parsers, f"it must be a number{advice}", missing)
    if len(parsed) == 1:
        [column.decimal_mark] = parsed
    if column.decimal_mark in parsed:
        return parsed[column.decimal_mark]
    rule = "that is ambiguous; set @decimal_mark to point or comma"
    column.refuse(abs(parsed["point"] - parsed["comma"]) > 0, rule)
    return parsed["point"]


def _find_sentinel(values: np.ndarray) -> float | None:
    """Returns a value that may mark gaps: one of the three lowest or highest, far from the rest."""
    for side in values, -values:
        levels, counts = np.unique(side[~np.isnan(side)], return_counts=True)
        for place in range(min(3, len(levels) - 2)):
            value, rest = float(values[side == levels[place]][0]), levels[place + 1 :]
            is_common = bool(re.fullmatch(_SENTINELS, f"{value:.10g}"))
            if counts[place] == 1 and (not is_common or value == 99):
                break
            distance = rest[0] - levels[place]
            spread = max(side[side >= rest[0]].std() / 2, 3 * np.median(np.diff(rest)))
            # Spikes, and zeros, are far more often real than a value far below zero is.
            is_low = value < 0 and (is_common or value < 2 * rest[0]) and side is values
            if value and distance > spread * (1 if is_low else 4 if is_common else 1e3):
                return value
    return None


def parse_measurements(column: Column) -> np.ndarray:
    """Returns the numbers of the target or an input, with NaN for each `missing_value`."""
    markers, is_target = column.table.markers, column is column.table.target
    advice = "" if is_target else ". See @categorical_columns and @input_columns"
    values = parse_numbers(column, f", or empty, or a @missing_value{advice}")
    for marker in markers:
        with contextlib.suppress(ValueError):  # a marker that is a word is NaN already
            values[values == float(marker)] = np.nan
    column.refuse(abs(values) > 1e30, "numbers must be within 1e30 of 0")
    if "nan" not in markers and (sentinel := _find_sentinel(values)) is not None:
        given = literal("".join(f"{marker}," for marker in markers))
        rule = (
            f"that is far from its other values. Set @missing_value={given}{sentinel:.15g} if it "
            f"marks a gap, or @missing_value={given}nan if it is a measurement"
        )
        column.refuse(values == sentinel, rule)
    return values


def refuse_totals(column: Column, values: np.ndarray) -> None:
    """Refuses a last row that sums the others. In a table with times, its time gives it away."""
    others = values[:-1]
    if np.count_nonzero(abs(others) > 0) > 10 and math.isclose(np.nansum(others), values[-1]):
        is_total = (np.arange(len(values)) == len(others)) & (values[-1] > np.nanmax(others))
        column.refuse(is_total, "that is the sum of the others; remove the totals")
