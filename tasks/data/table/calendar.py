"""The spacing of a table's rows in time: their frequency, their regular closures and their gaps.

A time is a float: a plain number, or for a date the microseconds from 1970. A slot is a time
counted in steps from 0. A closure is a phase of the day, the week or the year, such as Sunday,
at which a series has no rows. Its slots are skipped, and are not counted as gaps.
"""

import dataclasses

import numpy as np

HOUR, DAY, WEEK, YEAR = 3600e6, 86_400e6, 7 * 86_400e6, 365.2425 * 86_400e6
_MAX_JITTER = 0.25  # of a step, as summer time, months' lengths and sensors' clocks bring
_MAX_STRAYS = 0.05  # the share of rows that may be off the step
_MIN_OPEN_SHARE = 0.25  # a shop that opens on one Sunday in four is closed on the others
_UNITS = {"weeks": WEEK, "days": DAY, "hours": HOUR, "minutes": 60e6, "seconds": 1e6}
# The cycles in which a closure may recur. Numbers may count days, or seconds from 1970.
_CYCLES = {"microseconds": (DAY, WEEK), "numbers": (7, WEEK / 1e6)}


def as_dates(times: np.ndarray) -> np.ndarray:
    """Returns times as NumPy's dates."""
    return np.round(times).astype(np.int64).astype("datetime64[us]")


def iso_dates(times: np.ndarray, in_utc: bool) -> np.ndarray:
    """Returns times as ISO 8601 dates, with no more digits than any of them needs."""
    unit = "us" if (times % 1e6).any() else "s" if in_utc or (times % DAY).any() else "D"
    return np.datetime_as_string(as_dates(times), unit, "UTC" if in_utc else "naive")  # type: ignore[call-overload]


def months(times: np.ndarray) -> np.ndarray:
    """Returns the months from 1970 to each date."""
    return as_dates(times).astype("datetime64[M]").astype(np.float64)


def differences(values: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Returns the differences between successive values of each series."""
    rows = np.argsort(series, stable=True)
    return np.diff(values[rows])[np.diff(series[rows]) == 0]


def spacings(values: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Returns the differences between the sorted values of each series."""
    rows = np.lexsort((values, series))
    return differences(values[rows], series[rows])


@dataclasses.dataclass(frozen=True)
class Frequency:
    """How far apart a table's steps are."""

    unit: str  # "numbers", "microseconds", "months" or "month ends"
    step: float  # in that unit
    is_regular: bool = True  # whether rows lie whole steps apart; if not, each row is one step
    schedule: str = "1"  # a digit for each slot of a cycle, with 0 where most series are closed
    finds_closures: bool = False  # whether a series is also closed where its own rows show it

    @property
    def has_dates(self) -> bool:
        return self.unit != "numbers"

    def in_unit(self, times: np.ndarray) -> np.ndarray:
        """Returns times as multiples of the unit."""
        return months(times) if self.unit.startswith("month") else times

    def add(self, times: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Returns the times so many slots later, open or closed."""
        if not self.unit.startswith("month"):
            return times + slots * self.step
        days = as_dates(times).astype("datetime64[D]")
        month = days.astype("datetime64[M]")
        first = month + (slots * int(self.step)).astype("timedelta64[M]")
        later = first + np.timedelta64(1, "M") - np.timedelta64(1, "D")
        if self.unit == "months":
            later = np.minimum(later, first + (days - month))
        return later.astype(np.int64) * DAY + times % DAY

    def seasons(self, span: float) -> tuple[float, ...]:
        """Returns those of a day, a week and a year that exceed two steps and fit twice in span."""
        length = self.step * (1 if self.unit == "microseconds" else 31 * DAY)
        return tuple(p for p in (DAY, WEEK, YEAR) if self.has_dates and 2 * length < p < span / 2)

    def __str__(self) -> str:
        unit, step = self.unit.replace(" end", ""), self.step
        if unit == "microseconds":
            unit = next((name for name, size in _UNITS.items() if step % size == 0), "seconds")
            step /= _UNITS[unit]
        unit = "" if unit == "numbers" else " " + unit.removesuffix("s" if step == 1 else "")
        closed = " (but for regular closures)" if "0" in self.schedule else ""
        return f"{'' if self.is_regular else 'about '}{step:g}{unit}{closed}"


def _open_phases(frequency: Frequency, slots: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Returns [series, phase]: false at the phases that a series skips too often for chance."""
    rows = np.bincount(series)[:, None]
    ends = np.cumsum(rows)[:, None]
    span = (slots[ends - 1] - slots[ends - rows]).clip(0) + 1
    cycles = {length / frequency.step for length in _CYCLES.get(frequency.unit, (12,))}
    cycles = {n for n in cycles if frequency.finds_closures and n * len(rows) < 10 * len(slots)}
    is_open = np.ones((len(rows), 1), bool)
    for cycle in sorted({len(frequency.schedule), *(int(n) for n in cycles if n % 1 == 0)}):
        seen = np.bincount(series * cycle + slots % cycle, minlength=len(rows) * cycle)
        seen = seen.reshape(-1, cycle)
        is_usual, laps = seen > _MIN_OPEN_SHARE * seen.max(1)[:, None], (span // cycle).clip(1)
        present = seen.mean(1, where=is_usual, keepdims=True) * cycle / span
        # A bound on the chance that rows which are missing at random leave a phase so empty.
        log_chance = seen * np.log(laps) + (laps - seen) * np.log((1 - present).clip(1 / rows))
        is_closed = (laps > 1) & (log_chance < np.log(0.1 / cycle)) & frequency.finds_closures
        if cycle == len(frequency.schedule):
            is_closed |= np.array(list(frequency.schedule)) == "0"
        if (is_closed := is_closed & ~is_usual).any():
            is_open = np.tile(is_open, cycle // is_open.shape[1]) & ~is_closed
    return is_open


class Calendar:
    """Counts the open steps between rows that are sorted by series and then by time.

    Attributes:
        is_open: Shape [series, phase]: false at a series' closures.
        steps: How many steps each row lies after the one before, or 0 for the first of a series.
        fits: Whether the rows lie whole steps apart, but for a few, which count as one step.
    """

    def __init__(self, freq: Frequency, times: np.ndarray, local: np.ndarray, series: np.ndarray):
        self.frequency, self.times, self.series = freq, times, series
        early = 0 if freq.step == DAY else 0.05  # a reading at 07:59:58 is that of 08:00
        slots = np.floor(freq.in_unit(local) / freq.step + early)
        self._slots = slots.clip(-(2**60), 2**60).astype(np.int64)
        self.is_open = _open_phases(freq, self._slots, series)
        # The open phases of all series in one list, with each series' count and first index.
        self._opens, self._counts = np.flatnonzero(self.is_open), self.is_open.sum(1)
        self._firsts = np.cumsum(self._counts) - self._counts

        closed = differences(self._slots - self._open_steps(np.arange(len(times))), series)
        # A closure goes by the local time, even over a night in which the clocks change.
        elapsed, by_local = (differences(freq.in_unit(each), series) for each in (times, local))
        exact = np.where(closed > 0, by_local, elapsed) / freq.step
        strays = (abs(exact - exact.round()) > _MAX_JITTER) | (exact < 1 - _MAX_JITTER)
        self.fits = strays.sum() <= _MAX_STRAYS * len(strays) or not freq.is_regular
        self.steps = np.zeros(len(times), np.int64)
        counted = (exact.round() - closed).clip(1, 2**31) if freq.is_regular else 1
        self.steps[1:][np.diff(series) == 0] = counted

    def _open_steps(self, rows: np.ndarray) -> np.ndarray:
        """Returns the number of open steps from time 0 to each of these rows."""
        series, cycle = self.series[rows], self.is_open.shape[1]
        laps, phases = np.divmod(self._slots[rows], cycle)
        place = np.searchsorted(self._opens, series * cycle + phases, "right") - 1
        return laps * self._counts[series] + place - self._firsts[series]

    def time_after(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Returns the times so many open steps after these rows."""
        series, cycle = self.series[rows], self.is_open.shape[1]
        laps, place = np.divmod(self._open_steps(rows) + steps, self._counts[series])
        slots = laps * cycle + self._opens[self._firsts[series] + place] % cycle
        return self.frequency.add(self.times[rows], slots - self._slots[rows])

    def _mispredicted(self, steps: np.ndarray) -> np.ndarray:
        """Marks the rows whose time is not so many steps after that of the row before."""
        errors = abs(self.time_after(np.arange(len(steps)) - 1, steps) - self.times)
        step = self.frequency.add(self.times, np.array(1)) - self.times
        limit = np.minimum(step / 50, HOUR if self.frequency.has_dates else np.inf)
        return (self.steps > 0) & (errors > limit)

    def is_exact(self) -> bool:
        """Tells whether `time_after` gives the rows' own times, and so can be trusted elsewhere."""
        errors = np.count_nonzero(self._mispredicted(self.steps))
        return bool(errors <= _MAX_STRAYS * np.count_nonzero(self.steps))

    def is_unreliable(self, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Marks future dates, from the first at which both of the last two weeks or years skipped.

        `times` has shape [rows, horizon], and holds the dates that follow each row.
        """
        skips = self._mispredicted(np.ones_like(self.steps))
        # Complex numbers sort by their real part first: by series, and then by time.
        keys, series = self.series + 1j * self.times, self.series[rows, None]
        unreliable = np.zeros(times.shape, bool)
        for lag in {WEEK, YEAR} & {*self.frequency.seasons(np.inf)}:
            lags = np.array([1, 2])[:, None, None] * (lag // WEEK * WEEK)
            then = keys.searchsorted(series + 1j * (times - lags)).clip(max=rows[:, None])
            skipped = skips[then] | skips[(then - 1).clip(0)]
            unreliable |= skipped[0] & (skipped[1] | (self.steps[then[1]] == 0))
        return np.logical_or.accumulate(unreliable, 1)


def _candidate_steps(gaps: np.ndarray, unit: str) -> list[float]:
    """Returns the median gap and, as most rows may be missing, the shortest that is common."""
    lengths, counts = np.unique(gaps, return_counts=True)
    usual = float(np.quantile(gaps, 0.5, method="lower"))
    if unit == "microseconds" and (gaps == usual).mean() < 0.5:  # a sensor's 3,601 s are an hour
        whole = (size * round(usual / size) for size in _UNITS.values())
        usual = next((step for step in whole if abs(step - usual) < usual / 100), usual)
    return [usual, *lengths[counts > _MAX_STRAYS * len(gaps)][:1].tolist()]


def infer(times: np.ndarray, local: np.ndarray, series: np.ndarray, are_dates: bool) -> Frequency:
    """Returns the first frequency that fits sorted rows: in months if it can, or else irregular."""
    gaps, plain = differences(times, series), "microseconds" if are_dates else "numbers"
    if not len(gaps):
        return Frequency(plain, 1)
    units = {plain: gaps}
    if are_dates and gaps.min() >= 25 * DAY and (gaps % WEEK).any():
        monthly = "month ends" if (months(times + DAY) > months(times)).all() else "months"
        units = {monthly: differences(months(times), series), plain: gaps}
    for unit, lengths in units.items():
        for step in _candidate_steps(lengths[lengths > 0], unit) if lengths.any() else ():
            frequency = Frequency(unit, step, finds_closures=True)
            if (calendar := Calendar(frequency, times, local, series)).fits:
                shares = np.average(calendar.is_open, 0, np.bincount(series))
                schedule = "".join(np.where(shares < 0.5, "0", "1"))
                return dataclasses.replace(frequency, schedule=schedule)
    return Frequency(plain, float(np.median(gaps)), is_regular=False)
