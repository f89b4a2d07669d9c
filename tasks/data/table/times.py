"""Finding a table's time, reading it, and putting the rows in its order."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dnc._util.checks import SettingError, literal
from dnc.tasks.data.table import cells, clock
from dnc.tasks.data.table.cells import ZONE, as_date
from dnc.tasks.data.table.clock import DAY, HOUR, YEAR, changes
from dnc.tasks.data.table.sheet import Sheet, folded

# A column of such a name is the time, or is refused: its rows may not be in order.
_NAMES_OF_DATES = ("date", "datetime", "timestamp", "ds", "year")
_CYCLES = ("second", "minute", "hour", "day", "week", "month", "quarter")
# A column of such a name is the time only if it rises or falls throughout.
_NAMES_OF_STEPS = ("time", "period", "step", "t", "unix", "epoch", *_CYCLES)
_PARTS_OF_DATES = (
    *(("year", "month", "day", "hour"), ("year", "month", "day")),
    *(("year", "month"), ("year", "quarter")),
)
_LIKE_A_NAME = "|".join((*_CYCLES, "time|date|year|yr|wk|elapsed|period|step|epoch|^ts?$"))
_LIKE_A_TIME = rf"(?i)\d[:/]\d\d|(19|20)\d\d|\b({'|'.join(cells.NAMES_OF_TIMES)})\b"
# Years, and the seconds from 1970 to recent ones, or their thousandths and so on.
_RANGES = ((1800, 2100), *((9e8 * unit, 22e8 * unit) for unit in (1, 1e3, 1e6, 1e9)))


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
        joined = [[*dated, named[key]] for key in ("time", "hour") if key in named]
        is_repeated = joined and not _gaps(sheet.categories(*dated)[0], series).all()
        return next((each for each in joined if is_repeated and sheet.date_spellings(*each)), dated)
    for keys in _PARTS_OF_DATES:
        if set(keys) <= named.keys() and sheet.date_spellings(*(parts := [named[k] for k in keys])):
            return parts
    steps = filter(sheet.holds_numbers, (named[key] for key in _NAMES_OF_STEPS if key in named))
    moves = {name: _gaps(sheet.sort_keys(name), series, sort=False) for name in steps}
    time = [name for name, each in moves.items() if (each > 0).all() or (each < 0).all()][:1]
    if not time and (found := [named[key] for key in _NAMES_OF_DATES if key in named]):
        return found[:1]
    doubts = [name for name in free if _is_out_of_order(sheet, name, time, series)]
    if doubts := doubts or ([] if time else _stalled(sheet, free, moves, series)):
        raise sheet.doubt(
            f"{doubts[0]} may be the time, but it does not rise from row to row",
            "Set @time_column='' if the rows run from the oldest to the newest. If not, sort them, "
            "or name the @time_column, and for several series the @group_column",
        )
    return time


def _stalled(sheet: Sheet, free: list[str], moves: dict, series: np.ndarray) -> list[str]:
    """Returns the counts of time if at some row none rises, unless a cycle just starts again."""
    counts = [name for name, each in moves.items() if (each > 0).sum() > 2 * (each < 0).sum()]
    stalls = np.all([moves[name] <= 0 for name in counts], 0)
    wraps = np.any([moves[name] < 0 for name in counts if folded(name) in _CYCLES], 0)
    # A column that changes at just those rows names the series, unless it is the year.
    others = (name for name in free if not sheet.mostly_matches(_LIKE_A_TIME, name))
    ids = (sheet.floats(f"hash({sheet.cell(name)})") for name in others)
    is_panel = (np.array_equal(_gaps(each, series, sort=False) != 0, stalls) for each in ids)
    return counts if counts and stalls.any() and ((stalls & ~wraps).any() or any(is_panel)) else []


def _is_out_of_order(sheet: Sheet, name: str, time: list[str], series: np.ndarray) -> bool:
    """Tells whether a column looks like a time, and goes against `time` or else the rows' order."""
    keys, rows = sheet.sort_keys(name), np.lexsort((*map(sheet.sort_keys, time), series))
    rows = rows[~np.isnan(keys[rows])]
    keys, series = keys[rows], series[rows]
    moves, gaps = changes(keys, series), _gaps(keys, series)
    falls, rises, plain = (moves < 0).sum(), (moves > 0).sum(), folded(name)
    if not falls or 2 * len(rows) < sheet.count:
        return False
    is_text = not sheet.holds_numbers(name)
    if not is_text and any(low <= keys.min() and keys.max() <= high for low, high in _RANGES):
        return True
    if time:  # t may be a temperature
        return falls > 2 * rises and plain in _NAMES_OF_STEPS and plain != "t"
    if plain in _CYCLES or (is_text and sheet.mostly_matches(_LIKE_A_TIME, name)):
        return 3 * falls > 2 * rises  # a cycle falls only as it starts again
    is_even = np.isclose(gaps, np.median(gaps)).mean() > (0.95 if (keys % 1).any() else 0.5)
    # A lap's time stays near its mean, and a clock's runs on from near 0.
    if gaps.all() and (is_even or (plain == "time" and np.ptp(keys) > keys.min())):
        return True
    return falls > 2 * rises + 1 and (is_text or bool(re.search(_LIKE_A_NAME, plain)))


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
    readings = {each: sheet.floats(as_date(sheet.cell(*names), each)) for each in spellings}
    fewest = min(readings.values(), key=lambda times: np.isnan(times).sum())
    sheet.refuse(names, np.isnan(fewest), f"it must be a date, spelt like the others; {advice}")
    whole = {spelling: times for spelling, times in readings.items() if not np.isnan(times).any()}
    best = stated or (earlier if earlier in whole else _without_gaps(sheet, names, series, whole))
    if not sheet.mostly_matches(ZONE, *names):
        return Times(whole[best], whole[best], best)
    # Days and months go by the local calendar: Berlin's Monday begins on a Sunday in UTC.
    without_zones = rf"regexp_replace({sheet.cell(*names)}, '{ZONE}', '\1')"
    local = sheet.floats(as_date(without_zones, best.removesuffix("%z")))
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
        # Clocks go back once a year, between 23:00 and 04:00, in either hemisphere's autumn.
        is_autumn = np.isin(clock.months(values) % 12 + 1, (3, 4, 9, 10, 11))
        is_night = (values + HOUR) % DAY < 5 * HOUR
        apart = _gaps(values[repeats] // HOUR, series[repeats]) * HOUR
        is_allowed = is_autumn & is_night & all(apart[apart > 0] > YEAR / 2)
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
        [(time,)] = sheet.fetch(f"SELECT {as_date(cells.literal(date), each)}")
        if time is not None:
            return time
    wanted = "a date, as in 2001-01-31" if spelling else "a number, as the table has no dates"
    raise SettingError(f"@test_from={literal(text)} must be {wanted}.")
