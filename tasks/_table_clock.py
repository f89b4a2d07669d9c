"""The spacing of a table's rows in time. A date is its microseconds from 1970, as a float."""

import dataclasses
from collections.abc import Iterator

import numpy as np

DAY = 86_400e6
_PERIODS = (DAY, 7 * DAY, 365.2425 * DAY)
_JITTER = 0.25  # of a step, as summer time, months' lengths and sensors' clocks bring
_COMMON = 0.05
_NAMES = {"weeks": 7 * DAY, "days": DAY, "hours": 3600e6, "minutes": 60e6, "seconds": 1e6}


def as_dates(times: np.ndarray) -> np.ndarray:
    """Returns times as NumPy's dates."""
    return np.round(times).astype(np.int64).astype("datetime64[us]")


def _as_times(dates: np.ndarray) -> np.ndarray:
    return dates.astype("datetime64[us]").astype(np.int64).astype(np.float64)


def _are_month_ends(times: np.ndarray) -> bool:
    next_days = as_dates(times + DAY).astype("datetime64[D]")
    return bool((next_days == next_days.astype("datetime64[M]")).all())


def as_text(times: np.ndarray, are_dates: bool, in_utc: bool = False) -> np.ndarray:
    """Returns times as ISO 8601 dates, with no more digits than any needs, or as numbers."""
    if not are_dates:
        return np.char.mod("%.15g", times)
    unit = "us" if (times % 1e6).any() else "s" if in_utc or (times % DAY).any() else "D"
    return np.datetime_as_string(as_dates(times), unit, "UTC" if in_utc else "naive")  # type: ignore[call-overload]


@dataclasses.dataclass(frozen=True)
class Clock:
    """How far apart steps are.

    Attributes:
        unit: "numbers", "microseconds", "weekdays", "months" or "month ends".
        step: In that unit.
        is_regular: Whether rows lie whole steps apart. If not, each row is one step.
    """

    unit: str
    step: float
    is_regular: bool = True

    @property
    def has_dates(self) -> bool:
        return self.unit != "numbers"

    def _ticks(self, times: np.ndarray) -> np.ndarray:
        if self.unit == "weekdays":
            days = as_dates(times).astype("datetime64[D]")
            return np.where(np.is_busday(days), np.busday_count("1970-01-01", days), np.nan)
        if self.unit.startswith("month"):
            return as_dates(times).astype("datetime64[M]").astype(np.float64)
        return times

    def steps(self, times: np.ndarray, follows: np.ndarray) -> np.ndarray | None:
        """Returns the steps to each row that `follows` another, or None if they do not fit."""
        if not self.is_regular:
            return np.ones(follows.sum(), np.int64)
        exact = np.diff(self._ticks(times), prepend=0)[follows] / self.step
        whole = np.round(exact)
        fits = (abs(exact - whole) <= _JITTER) & (whole >= 1)
        if not fits.all() or (self.unit == "month ends" and not _are_month_ends(times)):
            return None
        return whole.clip(max=2**31).astype(np.int64)

    def after(self, times: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Returns the times so many steps later."""
        if self.unit in ("numbers", "microseconds"):
            return times + steps * self.step
        days, count = as_dates(times).astype("datetime64[D]"), steps * int(self.step)
        if self.unit == "weekdays":
            return _as_times(np.busday_offset(days, count, "backward")) + times % DAY
        month = days.astype("datetime64[M]")
        first = month + count.astype("timedelta64[M]")
        later = first + np.timedelta64(1, "M") - np.timedelta64(1, "D")
        if self.unit == "months":
            later = np.minimum(later, first + (days - month))
        return _as_times(later) + times % DAY

    def periods(self, span: float) -> tuple[float, ...]:
        """Returns those of a day, a week and a year that steps resolve and a span repeats."""
        length = {"microseconds": 1, "weekdays": DAY}.get(self.unit, 31 * DAY) * self.step
        return tuple(each for each in _PERIODS if self.has_dates and 2 * length < each < span / 2)

    def __str__(self) -> str:
        unit, step = self.unit.replace(" end", ""), self.step
        if unit == "microseconds":
            unit = next((name for name, size in _NAMES.items() if step % size == 0), "seconds")
            step /= _NAMES[unit]
        unit = "" if unit == "numbers" else " " + unit.removesuffix("s" if step == 1 else "")
        return f"{'' if self.is_regular else 'about '}{step:g}{unit}"


def _units(times: np.ndarray, gaps: np.ndarray) -> Iterator[str]:
    """Yields the units that dates may be counted in, the likeliest first."""
    if gaps.min() >= 25 * DAY and (gaps % (7 * DAY)).any():
        yield "month ends" if _are_month_ends(times) else "months"
    if gaps.min() == DAY and len(gaps) > 10:
        yield "weekdays"
    yield "microseconds"


def of(times: np.ndarray, follows: np.ndarray, are_dates: bool) -> Clock:
    """Returns the clock of rising times. `follows` marks each row but the first of a series."""
    plain = "microseconds" if are_dates else "numbers"
    if not len(gaps := np.diff(times, prepend=0)[follows]):
        return Clock(plain, 1)
    for unit in _units(times, gaps) if are_dates else [plain]:
        ticks = np.diff(Clock(unit, 1)._ticks(times), prepend=0)[follows]
        usual, least = float(np.quantile(ticks, 0.5, method="lower")), float(ticks.min())
        # Where most steps are missing, the usual gap is several. One stray row makes no step.
        for step in [usual, least] if (ticks == least).mean() > _COMMON else [usual]:
            if step > 0 and Clock(unit, step).steps(times, follows) is not None:
                return Clock(unit, step)
    return Clock(plain, float(np.median(gaps)), is_regular=False)
