"""Cutting a table's rows into a model's inputs and targets, as a batch asks for them.

A forecast is made from a row, its origin. The model is given the window that ends there, and then
one empty step for each further step of the horizon. It outputs the change since the origin, so
that a series may leave the range that it was trained on.
"""

import dataclasses

import jax
import numpy as np

from dnc._util import machine
from dnc._util.checks import SettingError
from dnc.tasks import _base
from dnc.tasks.data.table.rows import Rows
from dnc.tasks.data.table.scales import Scale, Schema, changes_per_step

# A window that moves more than this many times as much as is usual gets a unit of its own.
_VOLATILITY_RATIO = 1.5
_MAX_CHANGE = 10  # of an input from one step to the next, in its usual changes
_EPSILON = 1e-10
_SAMPLED_WINDOWS = 1024


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class WindowBatch(_base.Batch):
    """Windows, whose values are `last + unit * target` in the file's units."""

    last: np.ndarray
    unit: np.ndarray


def _forward_fill(rows: Rows, values: np.ndarray) -> np.ndarray:
    """Returns each row's value or, if that is missing, the last known one in its series."""
    is_source = ~np.isnan(values) | (rows.calendar.steps == 0)
    return values[np.maximum.accumulate(np.where(is_source, np.arange(len(values)), 0))]


def _number_channels(rows: Rows, schema: Schema) -> np.ndarray:
    """Returns [rows, columns, 3]: the level, the change and a flag for a gap in each column."""
    channels = np.zeros((len(rows.times), len(rows.numbers), 3), np.float32)
    for place, values in enumerate(rows.numbers):
        scale = Scale(*schema.number_scales[place])
        level = scale.level(_forward_fill(rows, values))
        change = np.nan_to_num(changes_per_step(rows, values)) / (scale.change or np.inf)
        channels[:, place] = np.c_[level, change.clip(-_MAX_CHANGE, _MAX_CHANGE), np.isnan(values)]
    return channels


class Windows:
    """A table's windows. Each row is held once, and a step that has no row takes no memory."""

    def __init__(self, rows: Rows, schema: Schema, window: int, horizon: int) -> None:
        self.rows, self.schema, self.window, self.horizon = rows, schema, window, horizon
        steps = rows.calendar.steps
        # Each row's step on one axis, with series too far apart for a window to span two.
        self.positions = np.cumsum(np.where(steps, steps, window + horizon))
        self._first_rows = np.flatnonzero(steps == 0)
        self._values = _forward_fill(rows, rows.target)
        self._changes = np.nan_to_num(changes_per_step(rows, rows.target))
        unknown = Scale(0.0, 0.0, 0.0, 0.0, 0.0)
        self._scales = np.transpose([schema.series.get(key, unknown) for key in rows.keys])
        self._numbers = _number_channels(rows, schema)
        self._categories = []  # each row's channel, or -1 for a value that training did not see
        for column, known in zip(rows.categories, schema.categories, strict=True):
            places = {key: place for place, key in enumerate(known)}
            channels = np.array([places.get(key, -1) for key in column.keys], np.int32)
            self._categories.append(channels[column.codes])

    def locate(self, origins: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the last row up to each offset from each origin, and whether it is just there."""
        wanted = self.positions[origins, None] + offsets
        found = np.searchsorted(self.positions, wanted, "right") - 1
        found = np.maximum(found, self._first_rows[self.rows.series[origins], None])
        return found, self.positions[found] == wanted

    def origins(self, is_target: np.ndarray) -> np.ndarray:
        """Returns the rows that have a value, and within the horizon one that `is_target`."""
        due = self.positions[is_target & self.rows.has_target]
        first, last = (np.searchsorted(due, self.positions + n, "right") for n in (0, self.horizon))
        return np.flatnonzero(self.rows.has_target & (last > first))

    def training_origins(self, is_train: np.ndarray) -> np.ndarray:
        """Returns the origins that have a whole window, or in a short series half of its steps."""
        series = self.rows.series
        history = self.positions - self.positions[self._first_rows][series] + 1
        lengths = np.zeros(len(self._first_rows), np.int64)
        np.maximum.at(lengths, series[is_train], history[is_train])
        origins = self.origins(is_train)
        needed = np.minimum(self.window, lengths // 2)
        origins = origins[history[origins] >= needed[series[origins]]]
        if lengths.max() < self.window + self.horizon or not len(origins):
            raise SettingError(
                f"The training part of {self.rows.path} has at most {lengths.max():,} steps in a "
                f"series, too few for @window={self.window} and @horizon={self.horizon}; "
                "lower them."
            )
        return origins

    def _seasons(self, origins: np.ndarray) -> list[np.ndarray]:
        """Returns the sine and cosine of each season's phase, one step ahead of each input."""
        if not self.schema.periods:
            return []
        offsets = np.arange(2 - self.window, self.horizon + 1)
        times = self.rows.calendar.time_after(origins[:, None], offsets)
        angles = (np.float32(2 * np.pi * (times / period % 1)) for period in self.schema.periods)
        return [wave(angle) for angle in angles for wave in (np.sin, np.cos)]

    def _inputs(self, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the inputs, and each window's unit: its series' usual change, or else its own."""
        offsets, schema = np.arange(1 - self.window, self.horizon), self.schema
        found, exists = self.locate(origins, np.minimum(offsets, 0))
        exists &= offsets <= 0
        seen = exists & self.rows.has_target[found]
        values, changes = self._values[found], np.where(seen, self._changes[found], 0)
        scale = Scale(*self._scales[:, self.rows.series[origins], None])
        own = np.sqrt((changes**2).sum(1) / seen.sum(1))[:, None]
        units = np.where(scale.change > 0, np.maximum(scale.change, own / _VOLATILITY_RATIO), own)
        divisors = np.where(units > 0, units, np.inf)
        of_target = [
            np.nan_to_num(values - self._values[origins, None]) / (divisors * schema.back),
            changes / divisors,
            scale.level(values),
            ~seen,
            np.broadcast_to(offsets.clip(0) / self.horizon, seen.shape),
        ]
        numbers = self._numbers[found]
        numbers[~exists, :, 1:] = 0, 1  # a step without a row keeps the level, and is a gap
        parts = [
            np.stack([*of_target, *self._seasons(origins)], 2, dtype=np.float32),
            numbers.reshape(*found.shape, 3 * len(schema.number_scales)),
        ]
        for channels, known in zip(self._categories, schema.categories, strict=True):
            parts.append(np.where(exists, channels[found], -1)[..., None] == np.arange(len(known)))
        return np.concatenate(parts, 2, dtype=np.float32), units[:, 0]

    def batch(self, origins: np.ndarray, is_target: np.ndarray) -> WindowBatch:
        """Returns the windows that end at these rows. Only rows that are `is_target` are scored."""
        size = 4 * len(origins) * (self.window + self.horizon) * (self.schema.input_size + 2)
        machine.require_data(size, "A batch of windows", "lower @window or @batch_size")
        inputs, units = self._inputs(origins)
        ahead, exists = self.locate(origins, np.arange(1, self.horizon + 1))
        is_scored = exists & self.rows.has_target[ahead] & is_target[ahead]
        last = self._values[origins]
        changes = np.where(is_scored, self._values[ahead] - last[:, None], 0)
        # With no unit, the forecast is the last value. Its error is scored, but adds no loss.
        weights = np.where(units > 0, 1, _EPSILON**3)
        units = np.where(units > 0, units * self.schema.ahead, _EPSILON * np.maximum(abs(last), 1))
        targets, mask = np.zeros((2, *inputs.shape[:2]), np.float32)
        targets[:, self.window - 1 :] = changes / units[:, None]
        mask[:, self.window - 1 :] = is_scored * weights[:, None]
        return WindowBatch(inputs, targets[..., None], mask, last, units)

    def fit_distances(self, is_train: np.ndarray) -> Schema:
        """Returns the schema with `back` and `ahead`, measured on a sample of training windows."""
        origins = self.origins(is_train)
        sample = origins[_base.spread(len(origins), _SAMPLED_WINDOWS)]
        back, ahead = [], []
        for part in np.array_split(sample, 16):
            batch = self.batch(part, is_train)
            back.append(batch.inputs[:, : self.window, 0].ravel())
            ahead.append(batch.targets[batch.mask == 1].ravel())
        return dataclasses.replace(self.schema, back=_rms(back), ahead=_rms(ahead))


def _rms(parts: list[np.ndarray]) -> float:
    """Returns the root mean square of some values, or 1 if that is more."""
    values = np.concatenate(parts)
    return max(1.0, float(np.sqrt((values**2).sum() / max(len(values), 1))))
