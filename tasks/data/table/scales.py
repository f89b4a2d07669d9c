"""The statistics of a table's training part, by which its columns become a model's inputs."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from dnc.tasks.data.table.calendar import Frequency
from dnc.tasks.data.table.roles import Roles
from dnc.tasks.data.table.rows import Rows

# A series that follows time this closely has a trend, and its level says nothing of later times.
_TREND_CORRELATION = 0.7
_TARGET_CHANNELS = 5


class Scale(NamedTuple):
    """A column's statistics in the training part."""

    mean: Any
    weight: Any  # one over its standard deviation, or 0 if it has a trend
    low: Any
    high: Any
    change: Any  # the root mean square of its change from one step to the next

    def level(self, values: np.ndarray) -> np.ndarray:
        """Returns standardised values, clipped to the range that training saw."""
        return np.nan_to_num((values.clip(self.low, self.high) - self.mean) * self.weight)


@dataclasses.dataclass(frozen=True)
class Schema:
    """What training learned of a table's columns. A checkpoint stores it by these names."""

    settings: tuple[str, ...]  # the values of the settings that give the channels their meaning
    roles: Roles
    # The `Scale` of each series' target, to which fine-tuning may add; and of each numeric input.
    series: dict[str, tuple[float, ...]] = dataclasses.field(compare=False)
    number_scales: tuple[tuple[float, ...], ...]
    categories: tuple[tuple[str, ...], ...]  # each column's values, in the order of their channels
    periods: tuple[float, ...]  # the seasons, such as a year, whose phase is an input
    back: float = 1.0  # the typical distance of a window's values from its last, in usual changes
    ahead: float = 1.0  # the same, for the values to forecast

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Returns a schema from the nested dicts in which a checkpoint holds it."""
        roles = stored["roles"] | {"clock": Frequency(**stored["roles"]["clock"])}
        return cls(**{**stored, "roles": Roles(**roles)})

    @property
    def input_size(self) -> int:
        measured = 3 * len(self.number_scales) + 2 * len(self.periods)
        return _TARGET_CHANNELS + measured + sum(map(len, self.categories))


def changes_per_step(rows: Rows, values: np.ndarray) -> np.ndarray:
    """Returns each value's change from the last known one, over the steps between; or NaN."""
    known, changes = np.flatnonzero(~np.isnan(values)), np.full(len(values), np.nan)
    steps = np.diff(np.cumsum(rows.calendar.steps)[known])
    same = np.diff(rows.series[known]) == 0
    changes[known[1:][same]] = np.diff(values[known])[same] / steps[same]
    return changes


def _scales(rows: Rows, values: np.ndarray, is_train: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns a `Scale` for each group of rows, as [groups, 5], with NaN if it has no value."""
    values, count = np.where(is_train, values, np.nan), groups.max() + 1

    def mean(each: np.ndarray) -> np.ndarray:
        known = ~np.isnan(each)
        totals = np.bincount(groups[known], each[known], count)
        return totals / np.bincount(groups[known], None, count)

    low, high = np.full((2, count), np.nan)
    np.fmin.at(low, groups, values)
    np.fmax.at(high, groups, values)
    with np.errstate(invalid="ignore", divide="ignore"):
        times = np.where(np.isnan(values), np.nan, rows.times)
        centred, times = values - mean(values)[groups], times - mean(times)[groups]
        deviation = np.sqrt(mean(centred**2))
        correlation = mean(centred * times) / (deviation * np.sqrt(mean(times**2)))
        steady = (high > low) & ~(abs(correlation) > _TREND_CORRELATION)
        change = np.sqrt(mean(changes_per_step(rows, values) ** 2))
        return np.stack([mean(values), np.where(steady, 1 / deviation, 0), low, high, change], 1)


def series_scales(rows: Rows, is_train: np.ndarray) -> dict[str, tuple[float, ...]]:
    """Returns the `Scale` of each series whose target changes in the training part."""
    scales = map(Scale._make, _scales(rows, rows.target, is_train, rows.series).tolist())
    return {key: tuple(s) for key, s in zip(rows.keys, scales, strict=True) if s.change > 0}


def fit(rows: Rows, is_train: np.ndarray, settings: tuple[str, ...]) -> Schema:
    """Returns the columns' scales and categories, from the rows of the training part alone."""
    whole = np.zeros_like(rows.series)
    of_numbers = [np.nan_to_num(_scales(rows, each, is_train, whole)[0]) for each in rows.numbers]
    return Schema(
        settings=settings,
        roles=rows.roles,
        series=series_scales(rows, is_train),
        number_scales=tuple(tuple(scale.tolist()) for scale in of_numbers),
        categories=tuple(tuple(c.keys[np.unique(c.codes[is_train])]) for c in rows.categories),
        periods=rows.calendar.frequency.seasons(np.ptp(rows.times[is_train])),
    )
