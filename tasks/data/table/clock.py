"""The spacing of a table's rows in time. A date is its microseconds from 1970, as a float."""

import dataclasses

import numpy as np

HOUR, DAY, WEEK, YEAR = 3600e6, 86_400e6, 7 * 86_400e6, 365.2425 * 86_400e6
_JITTER = 0.25  # of a step, as summer time, months' lengths and sensors' clocks bring
_STRAY = 0.05  # the share of rows that may be off the clock
_SELDOM = 0.25  # a shop that opens on one Sunday in four is closed on the others
_NAMES = {"weeks": WEEK, "days": DAY, "hours": HOUR, "minutes": 60e6, "seconds": 1e6}
# The cycles in which a closure may recur. Numbers may count days, or seconds from 1970.
_CYCLES = {"microseconds": (DAY, WEEK), "numbers": (7, WEEK / 1e6)}


def as_dates(times: np.ndarray) -> np.ndarray:
    """Returns times as NumPy's dates."""
    return np.round(times).astype(np.int64).astype("datetime64[us]")


def as_text(times: np.ndarray, are_dates: bool, in_utc: bool = False) -> np.ndarray:
    """Returns times as ISO 8601 dates, with no more digits than any needs, or as numbers."""
    if not are_dates:
        return np.char.mod("%.15g", times)
    unit = "us" if (times % 1e6).any() else "s" if in_utc or (times % DAY).any() else "D"
    return np.datetime_as_string(as_dates(times), unit, "UTC" if in_utc else "naive")  # type: ignore[call-overload]


def months(times: np.ndarray) -> np.ndarray:
    """Returns the months from 1970 to each date."""
    return as_dates(times).astype("datetime64[M]").astype(np.float64)


def changes(values: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Returns the change to each row but the first of a series. Their rows must lie together."""
    return np.diff(values)[np.diff(series) == 0]


@dataclasses.dataclass(frozen=True)
class Clock:
    """How far apart steps are.

    Attributes:
        unit: "numbers", "microseconds", "months" or "month ends".
        step: In that unit.
        is_regular: Whether rows lie whole steps apart. If not, each row is one step.
        schedule: A digit for each step of a cycle, from time 0: a 0 where most series are closed.
        finds_closures: Whether a series is also closed where its own rows show it.
    """

    unit: str
    step: float
    is_regular: bool = True
    schedule: str = "1"
    finds_closures: bool = False

    @property
    def has_dates(self) -> bool:
        return self.unit != "numbers"

    def ticks(self, times: np.ndarray) -> np.ndarray:
        """Returns times in the clock's unit."""
        return months(times) if self.unit.startswith("month") else times

    def after(self, times: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Returns the times so many steps later, with closed steps among them."""
        if not self.unit.startswith("month"):
            return times + steps * self.step
        days = as_dates(times).astype("datetime64[D]")
        month = days.astype("datetime64[M]")
        first = month + (steps * int(self.step)).astype("timedelta64[M]")
        later = first + np.timedelta64(1, "M") - np.timedelta64(1, "D")
        if self.unit == "months":
            later = np.minimum(later, first + (days - month))
        return later.astype(np.int64) * DAY + times % DAY

    def periods(self, span: float) -> tuple[float, ...]:
        """Returns those of a day, a week and a year that steps resolve and a span repeats."""
        length = self.step * (1 if self.unit == "microseconds" else 31 * DAY)
        return tuple(p for p in (DAY, WEEK, YEAR) if self.has_dates and 2 * length < p < span / 2)

    def __str__(self) -> str:
        unit, step = self.unit.replace(" end", ""), self.step
        if unit == "microseconds":
            unit = next((name for name, size in _NAMES.items() if step % size == 0), "seconds")
            step /= _NAMES[unit]
        unit = "" if unit == "numbers" else " " + unit.removesuffix("s" if step == 1 else "")
        closed = " (but for regular closures)" if "0" in self.schedule else ""
        return f"{'' if self.is_regular else 'about '}{step:g}{unit}{closed}"


def _open_phases(clock: Clock, slots: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Returns [series, cycle]: false at the phases that a series skips too often for chance."""
    rows = np.bincount(series)[:, None]
    ends = np.cumsum(rows)[:, None]
    span = (slots[ends - 1] - slots[ends - rows]).clip(0) + 1
    cycles = {length / clock.step for length in _CYCLES.get(clock.unit, (12,))}
    cycles = {n for n in cycles if clock.finds_closures and n * len(rows) < 10 * len(slots)}
    is_open = np.ones((len(rows), 1), bool)
    for cycle in sorted({len(clock.schedule), *(int(n) for n in cycles if n % 1 == 0)}):
        seen = np.bincount(series * cycle + slots % cycle, minlength=len(rows) * cycle)
        seen = seen.reshape(-1, cycle)
        is_usual, laps = seen > _SELDOM * seen.max(1, keepdims=True), (span // cycle).clip(1)
        present = seen.mean(1, where=is_usual, keepdims=True) * cycle / span
        # A bound on the chance that rows which are missing at random leave a phase so empty.
        log_chance = seen * np.log(laps) + (laps - seen) * np.log((1 - present).clip(1 / rows))
        is_closed = (laps > 1) & (log_chance < np.log(0.1 / cycle)) & clock.finds_closures
        if cycle == len(clock.schedule):
            is_closed |= np.array(list(clock.schedule)) == "0"
        if (is_closed := is_closed & ~is_usual).any():
            is_open = np.tile(is_open, cycle // is_open.shape[1]) & ~is_closed
    return is_open


class Calendar:
    """A clock's steps through one series after another, less those at which each is closed.

    Attributes:
        steps: How many steps each row lies after the last, or 0 for the first of a series.
        fits: Whether the rows lie whole steps apart, but for strays, which count as one step.
    """

    def __init__(self, clock: Clock, times: np.ndarray, local: np.ndarray, series: np.ndarray):
        self.clock, self._times, self._series = clock, times, series
        early = 0 if clock.step == DAY else 0.05  # a reading at 07:59:58 is that of 08:00
        slots = np.floor(clock.ticks(local) / clock.step + early)
        self._slots = slots.clip(-(2**60), 2**60).astype(np.int64)
        self.is_open = _open_phases(clock, self._slots, series)
        self._opens, self._counts = np.flatnonzero(self.is_open), self.is_open.sum(1)
        self._firsts = np.cumsum(self._counts) - self._counts

        closed = changes(self._slots - self._rank(np.arange(len(times))), series)
        # A closure goes by the local time, even over a night in which the clocks change.
        elapsed, by_day = (changes(clock.ticks(each), series) for each in (times, local))
        exact = np.where(closed > 0, by_day, elapsed) / clock.step
        strays = (abs(exact - exact.round()) > _JITTER) | (exact < 1 - _JITTER)
        self.fits = strays.sum() <= _STRAY * len(strays) or not clock.is_regular
        self.steps = np.zeros(len(times), np.int64)
        counted = (exact.round() - closed).clip(1, 2**31) if clock.is_regular else 1
        self.steps[1:][np.diff(series) == 0] = counted

    def _rank(self, rows: np.ndarray) -> np.ndarray:
        """Returns the number, from time 0, of the last open step up to each of these rows."""
        series, cycle = self._series[rows], self.is_open.shape[1]
        laps, phases = np.divmod(self._slots[rows], cycle)
        place = np.searchsorted(self._opens, series * cycle + phases, "right") - 1
        return laps * self._counts[series] + place - self._firsts[series]

    def after(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Returns the times so many open steps after these rows."""
        series, cycle = self._series[rows], self.is_open.shape[1]
        laps, place = np.divmod(self._rank(rows) + steps, self._counts[series])
        slots = laps * cycle + self._opens[self._firsts[series] + place] % cycle
        return self.clock.after(self._times[rows], slots - self._slots[rows])

    def _misses(self, steps: np.ndarray) -> np.ndarray:
        """Tells for each row whether its time is not so many steps after that of the row before."""
        errors = abs(self.after(np.arange(len(steps)) - 1, steps) - self._times)
        step = self.clock.after(self._times, np.array(1)) - self._times
        limit = np.minimum(step / 50, HOUR if self.clock.has_dates else np.inf)
        return (self.steps > 0) & (errors > limit)

    def is_exact(self) -> bool:
        """Tells whether `after` gives the rows' own times, and so can be trusted for others."""
        return bool(self._misses(self.steps).sum() <= _STRAY * np.count_nonzero(self.steps))

    def in_doubt(self, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Marks dates after rows, from one at which the last two weeks, or years, had no step."""
        misses = self._misses(np.ones_like(self.steps))
        keys, series = self._series + 1j * self._times, self._series[rows, None]  # sorted by both
        doubts = np.zeros(times.shape, bool)
        for lag in {WEEK, YEAR} & {*self.clock.periods(np.inf)}:
            lags = np.array([1, 2])[:, None, None] * (lag // WEEK * WEEK)
            then = keys.searchsorted(series + 1j * (times - lags)).clip(max=rows[:, None])
            missed = misses[then] | misses[(then - 1).clip(0)]
            doubts |= missed[0] & (missed[1] | (self.steps[then[1]] == 0))
        return np.logical_or.accumulate(doubts, 1)


def _steps(gaps: np.ndarray, unit: str) -> list[float]:
    """Returns the usual gap and, as most steps may be missing, the shortest that is common."""
    lengths, counts = np.unique(gaps, return_counts=True)
    usual = float(np.quantile(gaps, 0.5, method="lower"))
    if unit == "microseconds" and (gaps == usual).mean() < 0.5:  # a sensor's 3,601 s are an hour
        whole = (size * round(usual / size) for size in _NAMES.values())
        usual = next((step for step in whole if abs(step - usual) < usual / 100), usual)
    return [usual, *lengths[counts > _STRAY * len(gaps)][:1].tolist()]


def find(times: np.ndarray, local: np.ndarray, series: np.ndarray, are_dates: bool) -> Clock:
    """Returns the clock of series whose rows are in order."""
    gaps, plain = changes(times, series), "microseconds" if are_dates else "numbers"
    if not len(gaps):
        return Clock(plain, 1)
    units = [plain]
    if are_dates and gaps.min() >= 25 * DAY and (gaps % WEEK).any():
        units.insert(0, "month ends" if (months(times + DAY) > months(times)).all() else "months")
    for unit in units:
        ticks = changes(Clock(unit, 1).ticks(times), series)
        for step in _steps(ticks[ticks > 0], unit) if ticks.any() else ():
            clock = Clock(unit, step, finds_closures=True)
            if (calendar := Calendar(clock, times, local, series)).fits:
                shares = np.average(calendar.is_open, 0, np.bincount(series))
                return Clock(unit, step, True, "".join(np.where(shares < 0.5, "0", "1")), True)
    return Clock(plain, float(np.median(gaps)), is_regular=False)
