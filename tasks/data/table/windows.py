"""Cutting a table's rows into a model's inputs and targets, as a batch asks for them.

A forecast is made from a row, its origin. The model is given the window that ends there, and then
one empty step for each further step of the horizon. It outputs the change since the origin, so
that a series may leave the range that it was trained on.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from dnc._util import machine
from dnc.tasks import _base
from dnc.tasks.data.table.rows import Roles, Rows
from dnc.tasks.data.table.sheet import folded

# A series that follows time this closely has a trend, and its level says nothing of later times.
_TREND_CORRELATION = 0.7
# A window that moves more than this many times as much as is usual gets a unit of its own.
_VOLATILITY_RATIO = 1.5
_LARGEST_CHANGE = 10
_NEXT_TO_NOTHING = 1e-10
_SAMPLED_WINDOWS = 1024
_TARGET_CHANNELS = 5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Windowed(_base.Batch):
    """Windows, whose values are `last + unit * target` in the file's units."""

    last: np.ndarray
    unit: np.ndarray


class Scale(NamedTuple):
    """A column's statistics in the training part.

    Attributes:
        weight: One over its deviation, or 0 if it has a trend.
        change: The root mean square of its change from one step to the next.
    """

    mean: Any
    weight: Any
    low: Any
    high: Any
    change: Any

    def level(self, values: np.ndarray) -> np.ndarray:
        """Returns standardised values, held within the range that training saw."""
        return np.nan_to_num((values.clip(self.low, self.high) - self.mean) * self.weight)


@dataclasses.dataclass(frozen=True)
class Columns:
    """What training learned of a table. A checkpoint stores it.

    Attributes:
        settings: Those of the task's that gave the channels their meaning.
        series: The `Scale` of each series' target. A run may meet more series as it goes on.
        categories: The texts of each column of categories, in the order of their channels.
        periods: The cycles, such as a year, whose phase is an input.
        back: The usual distance of a window's values from its last, in usual changes.
        ahead: The same, for the values to forecast.
    """

    settings: tuple[str, ...]
    roles: Any
    series: dict[str, tuple[float, ...]] = dataclasses.field(compare=False)
    number_scales: tuple[tuple[float, ...], ...]
    categories: tuple[tuple[str, ...], ...]
    periods: tuple[float, ...]
    back: float = 1.0
    ahead: float = 1.0

    def __post_init__(self) -> None:
        if isinstance(self.roles, dict):
            object.__setattr__(self, "roles", Roles(**self.roles))

    @property
    def input_size(self) -> int:
        measured = 3 * len(self.number_scales) + 2 * len(self.periods)
        return _TARGET_CHANNELS + measured + sum(map(len, self.categories))


def _latest(rows: Rows, values: np.ndarray) -> np.ndarray:
    """Returns each row's value or, in a gap, the last before it in its series."""
    fresh = ~np.isnan(values) | (rows.calendar.steps == 0)
    return values[np.maximum.accumulate(np.where(fresh, np.arange(len(values)), 0))]


def _changes(rows: Rows, values: np.ndarray) -> np.ndarray:
    """Returns each value's change for each step since the one before, or NaN."""
    known, changes = np.flatnonzero(~np.isnan(values)), np.full(len(values), np.nan)
    steps = np.diff(np.cumsum(rows.calendar.steps)[known])
    same = np.diff(rows.series[known]) == 0
    changes[known[1:][same]] = np.diff(values[known])[same] / steps[same]
    return changes


def _scales(rows: Rows, values: np.ndarray, trained: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Returns a `Scale` for each part of the rows, as [parts, 5]: NaN if it has no value."""
    values, count = np.where(trained, values, np.nan), parts.max() + 1

    def mean(each: np.ndarray) -> np.ndarray:
        known = ~np.isnan(each)
        totals = np.bincount(parts[known], each[known], count)
        return totals / np.bincount(parts[known], None, count)

    low, high = np.full((2, count), np.nan)
    np.fmin.at(low, parts, values)
    np.fmax.at(high, parts, values)
    with np.errstate(invalid="ignore", divide="ignore"):
        times = np.where(np.isnan(values), np.nan, rows.times)
        centred, times = values - mean(values)[parts], times - mean(times)[parts]
        deviation = np.sqrt(mean(centred**2))
        correlation = mean(centred * times) / (deviation * np.sqrt(mean(times**2)))
        steady = (high > low) & ~(abs(correlation) > _TREND_CORRELATION)
        change = np.sqrt(mean(_changes(rows, values) ** 2))
        return np.stack([mean(values), np.where(steady, 1 / deviation, 0), low, high, change], 1)


def scales_of_series(rows: Rows, trained: np.ndarray) -> dict[str, tuple[float, ...]]:
    """Returns the `Scale` of each series whose target moves in the training part."""
    scales = (Scale(*each) for each in _scales(rows, rows.target, trained, rows.series).tolist())
    return {key: tuple(s) for key, s in zip(rows.keys, scales, strict=True) if s.change > 0}


def learn(rows: Rows, trained: np.ndarray, settings: tuple[str, ...]) -> Columns:
    """Returns the columns' scales and categories, from the rows that are `trained` on alone."""
    whole = np.zeros_like(rows.series)
    of_numbers = [np.nan_to_num(_scales(rows, each, trained, whole)[0]) for each in rows.numbers]
    return Columns(
        settings=settings,
        roles=rows.roles,
        series=scales_of_series(rows, trained),
        number_scales=tuple(tuple(scale.tolist()) for scale in of_numbers),
        categories=tuple(
            tuple(folded(texts[code]) for code in np.unique(codes[trained]))
            for codes, texts in rows.categories
        ),
        periods=rows.roles.clock.periods(np.ptp(rows.times[trained])),
    )


class Windows:
    """A table's windows. Each row is held once, and a step that has no row takes no memory."""

    def __init__(self, rows: Rows, columns: Columns, window: int, horizon: int) -> None:
        self.rows, self.columns, self.window, self.horizon = rows, columns, window, horizon
        # Series lie too far apart for a window to reach from one to the next.
        self.positions = np.cumsum(
            np.where(rows.calendar.steps, rows.calendar.steps, window + horizon)
        )
        self.firsts = np.flatnonzero(rows.calendar.steps == 0)
        self.observed = ~np.isnan(rows.target)
        self._latest = _latest(rows, rows.target)
        self._changes = np.nan_to_num(_changes(rows, rows.target))
        unknown = Scale(0.0, 0.0, 0.0, 0.0, 0.0)
        self._scales = Scale(*np.transpose([columns.series.get(key, unknown) for key in rows.keys]))
        self._measured = self._measurements()
        self._channels = []
        for (codes, texts), known in zip(rows.categories, columns.categories, strict=True):
            places = {text: place for place, text in enumerate(known)}
            self._channels.append(np.int32([places.get(folded(t), -1) for t in texts])[codes])  # type: ignore[index, arg-type]

    def _measurements(self) -> np.ndarray:
        """Returns the level, the change and the flag for a gap of each column of numbers."""
        rows = self.rows
        channels = np.zeros((len(rows.times), len(rows.numbers), 3), np.float32)
        for place, values in enumerate(rows.numbers):
            scale = Scale(*self.columns.number_scales[place])
            change = np.nan_to_num(_changes(rows, values)) / (scale.change or np.inf)
            change = change.clip(-_LARGEST_CHANGE, _LARGEST_CHANGE)
            channels[:, place] = np.c_[scale.level(_latest(rows, values)), change, np.isnan(values)]
        return channels

    def locate(self, origins: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the latest row up to so many steps from each origin, and whether it is there."""
        wanted = self.positions[origins, None] + offsets
        found = np.searchsorted(self.positions, wanted, "right") - 1
        found = np.maximum(found, self.firsts[self.rows.series[origins], None])
        return found, self.positions[found] == wanted

    def origins(self, is_due: np.ndarray) -> np.ndarray:
        """Returns the rows that have a value, and within the horizon a row that `is_due`."""
        due = self.positions[is_due & self.observed]
        first, last = (np.searchsorted(due, self.positions + n, "right") for n in (0, self.horizon))
        return np.flatnonzero(self.observed & (last > first))

    def _phases(self, origins: np.ndarray) -> list[np.ndarray]:
        """Returns the place in each cycle of the step after each of a sequence's steps."""
        if not self.columns.periods:
            return []
        offsets = np.arange(2 - self.window, self.horizon + 1)
        times = self.rows.calendar.after(origins[:, None], offsets)
        angles = (np.float32(2 * np.pi * (times / period % 1)) for period in self.columns.periods)
        return [wave(angle) for angle in angles for wave in (np.sin, np.cos)]

    def _units(self, origins: np.ndarray, changes: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Returns each window's unit: its series' usual change or, if that is unknown, its own."""
        usual = self._scales.change[self.rows.series[origins]]
        own = np.sqrt((changes**2).sum(1) / seen.sum(1))
        return np.where(usual > 0, np.maximum(usual, own / _VOLATILITY_RATIO), own)

    def _inputs(self, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the inputs, and each window's unit."""
        offsets, columns = np.arange(1 - self.window, self.horizon), self.columns
        found, exists = self.locate(origins, np.minimum(offsets, 0))
        exists &= offsets <= 0
        seen = exists & self.observed[found]
        values, changes = self._latest[found], np.where(seen, self._changes[found], 0)
        units = self._units(origins, changes, seen)
        divisors = np.where(units > 0, units, np.inf)[:, None]
        scale = Scale(*(each[self.rows.series[origins], None] for each in self._scales))
        of_target = [
            np.nan_to_num(values - self._latest[origins, None]) / (divisors * columns.back),
            changes / divisors,
            scale.level(values),
            ~seen,
            np.broadcast_to(offsets.clip(0) / self.horizon, seen.shape),
        ]
        measured = self._measured[found]
        measured[~exists, :, 1:] = 0, 1  # a step without a row keeps the level, and is a gap
        parts = [
            np.stack([*of_target, *self._phases(origins)], 2, dtype=np.float32),
            measured.reshape(*found.shape, 3 * len(columns.number_scales)),
        ]
        for channels, known in zip(self._channels, columns.categories, strict=True):
            parts.append(np.where(exists, channels[found], -1)[..., None] == np.arange(len(known)))
        return np.concatenate(parts, 2, dtype=np.float32), units

    def batch(self, origins: np.ndarray, is_due: np.ndarray) -> Windowed:
        """Returns the windows that end at these rows. A target counts if its row `is_due`."""
        steps = len(origins) * (self.window + self.horizon)
        needed = steps * (200.0 + 12 * self.columns.input_size)
        machine.require_memory(needed, "A batch of windows", "lower @window or @batch_size")
        inputs, units = self._inputs(origins)
        ahead, exists = self.locate(origins, np.arange(1, self.horizon + 1))
        counts = exists & self.observed[ahead] & is_due[ahead]
        last = self._latest[origins]
        changes = np.where(counts, self._latest[ahead] - last[:, None], 0)
        # With no unit, the forecast is the last value. Its error is scored, but adds no loss.
        weights = np.where(units > 0, 1, _NEXT_TO_NOTHING**3)
        fallbacks = _NEXT_TO_NOTHING * np.maximum(abs(last), 1)
        units = np.where(units > 0, units * self.columns.ahead, fallbacks)
        targets, mask = np.zeros((2, *inputs.shape[:2]), np.float32)
        targets[:, self.window - 1 :] = changes / units[:, None]
        mask[:, self.window - 1 :] = counts * weights[:, None]
        return Windowed(inputs, targets[..., None], mask, last, units)

    def with_distances(self, trained: np.ndarray) -> Columns:
        """Returns the columns with `back` and `ahead`, as a sample of training windows has them."""
        origins = self.origins(trained)
        sample = origins[_base.spread(len(origins), _SAMPLED_WINDOWS)]
        back, ahead = [], []
        for part in np.array_split(sample, 16):
            batch = self.batch(part, trained)
            back.append(batch.inputs[:, : self.window, 0].ravel())
            ahead.append(batch.targets[batch.mask == 1].ravel())
        return dataclasses.replace(self.columns, back=_size(back), ahead=_size(ahead))


def _size(parts: list[np.ndarray]) -> float:
    """Returns the root mean square of some values, or 1 if that is more."""
    values = np.concatenate(parts)
    return max(1.0, float(np.sqrt((values**2).sum() / max(len(values), 1))))
