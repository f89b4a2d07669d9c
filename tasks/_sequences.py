"""Checking a user's arrays, and laying their sequences end to end."""

import dataclasses
import operator
from typing import Any

import numpy as np

from dnc._checks import SettingError, UserError
from dnc.tasks import _base

_HELD_OUT_BATCH = 64


@dataclasses.dataclass(frozen=True)
class Steps:
    """The steps of all sequences, end to end, under the name by which the user knows them."""

    name: str
    values: np.ndarray  # [steps, channels]
    lengths: np.ndarray
    hidden: np.ndarray | None = None  # the values that a NumPy masked array marks as missing
    shape: tuple[int, ...] = ()  # of one step, as it was given

    @classmethod
    def of(cls, name: str, values: np.ndarray, lengths: np.ndarray) -> "Steps":
        """Returns the steps along the first axis of an array, which may be masked."""
        shape, values = values.shape[1:], values.reshape(len(values), -1)
        hidden = np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
        return cls(name, np.asarray(values), lengths, hidden, shape)

    def refuse(self, bad: np.ndarray, rule: str) -> None:
        """Raises for the first value that `bad` marks, with its index in the user's array."""
        if bad.any():
            step, channel = np.unravel_index(bad.argmax(), bad.shape)
            ends = np.cumsum(self.lengths)
            row = int(np.searchsorted(ends, step, "right"))
            index = [row, int(step - ends[row] + self.lengths[row])]
            index += [int(channel)] * (self.values.shape[1] > 1)
            raise UserError(f"{self.name}{index} is {self.values[step, channel]}, but {rule}.")

    def floats(self, used: np.ndarray | bool = True) -> np.ndarray:
        """Returns float32 values, with zeros where they are not `used`."""
        if self.hidden is not None:
            self.refuse(
                self.hidden & used,
                "it is under a NumPy mask, and so is no data. Fill it in with .filled(value) or, "
                "for a target, give its step a 0 in `mask`",
            )
        with np.errstate(over="ignore"):
            values = np.where(used, self.values, 0).astype(np.float32)
        self.refuse(~np.isfinite(values), "values must be finite in float32")
        return values


def _plain(value: Any) -> Any:
    """Returns a pandas object as NumPy's. Rows go by their position, never by their index."""
    value = value.to_numpy() if hasattr(value, "to_numpy") else value
    return list(value) if _is_list(value) and isinstance(value, np.ndarray) else value


def _numeric(name: str, value: Any) -> np.ndarray:
    """Returns an array of numbers or, for targets, perhaps of text."""
    try:
        array = np.ma.asarray(_plain(value))  # which also keeps the masks of a list's rows
    except ValueError:
        raise UserError(f"{name} has rows of different widths.") from None
    if array.dtype.kind in "ST":  # text, as bytes or of any length
        array = np.ma.asarray(np.asarray(array).astype("U" if array.dtype.kind == "S" else object))
    if array.dtype == object:  # as pandas gives for text, and for columns of several types
        kinds = set(map(type, array.flat))
        if kinds == {str} or all(np.dtype(kind).kind in "biuf" for kind in kinds):
            array = np.ma.asarray(array.tolist())
        else:
            found = " and ".join(sorted(kind.__name__ for kind in kinds))
            raise UserError(f"{name} holds {found}, but must hold numbers, with none missing.")
    if array.dtype.kind not in ("biufU" if name.startswith("targets") else "biuf"):
        raise UserError(f"{name} holds {array.dtype}, but must hold real numbers or booleans.")
    return array if np.ma.is_masked(array) else np.asarray(array)


def holds_only(padded: np.ndarray, value: float) -> np.ndarray:
    """Tells for each step of [sequences, time, channels] whether all its channels are `value`."""
    return (np.isnan(padded) if np.isnan(value) else padded == float(value)).all(2)


def _checked_lengths(value: Any, count: int | None, most: int) -> np.ndarray:
    lengths = _numeric("lengths", value)
    if lengths.ndim != 1 or count not in (None, len(lengths)):
        raise UserError(f"lengths has shape {list(lengths.shape)}, but needs one entry a sequence.")
    _base.refuse_masked("lengths", lengths)
    if (bad := ~((lengths >= 1) & (lengths <= most) & (lengths == np.round(lengths)))).any():
        at = int(bad.argmax())
        raise UserError(f"lengths[{at}] is {lengths[at]}, but must be whole, from 1 to {most}.")
    return lengths.astype(np.int64)


def _from_list(name: str, value: Any) -> Steps:
    rows = [_numeric(f"{name}[{i}]", row) for i, row in enumerate(value)]
    for i, row in enumerate(rows):
        if row.ndim not in (1, 2) or not row.size or row.shape[1:] != rows[0].shape[1:]:
            raise UserError(
                f"{name}[{i}] has shape {list(row.shape)}, but each sequence must be [time] or "
                f"[time, channels], not empty, and as wide as the first, {list(rows[0].shape)}."
            )
    if len({tuple(row.columns) for row in value if hasattr(row, "columns")}) > 1:
        raise UserError(f"The DataFrames of {name} must have the same columns, in the same order.")
    values = np.ma.concatenate(rows) if any(map(np.ma.is_masked, rows)) else np.concatenate(rows)
    return Steps.of(name, values, np.array([len(row) for row in rows]))


def _is_list(value: Any) -> bool:
    boxed = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    return (boxed or isinstance(value, list | tuple)) and len(value) > 0 and np.ndim(value[0]) > 0


def _is_ragged(rows: Any) -> bool:
    return len({operator.length_hint(row) for row in rows}) > 1


def shape_of(value: Any) -> tuple[int, ...]:
    """Returns an array's shape, in which the length of ragged rows is -1."""
    value = _plain(value)
    return (len(value), -1) if _is_list(value) and _is_ragged(value) else np.shape(value)


class Layout:
    """How the inputs are arranged, which the targets and the mask must follow.

    Sequences come as a list, or padded to [sequences, time, channels], or end to end as
    [steps, channels] with `lengths`. One channel needs no axis of its own.

    Attributes:
        leading: The shape without channels, unless they are a list.
        padded: The inputs as [sequences, time, channels], if they are all as long.
        columns: The channels' names, if the sequences are DataFrames.
    """

    def __init__(
        self,
        inputs: Any,
        lengths: Any = None,
        padding: str | None = None,
        pad_value: float | None = None,
        mask: Any = None,
    ) -> None:
        """Without `lengths`, padding is known by its value or, on the left, by a mask of 0."""
        self.leading: tuple[int, ...] = ()
        self.padded: np.ndarray | None = None
        self.padding, inputs = padding, _plain(inputs)
        names = getattr(inputs[0], "columns", ()) if _is_list(inputs) else ()
        self.columns = tuple(map(str, names)) or None
        may_be_padded = padding == "left" or pad_value is not None
        if _is_list(inputs) and lengths is None and (_is_ragged(inputs) or not may_be_padded):
            self.inputs = _from_list("inputs", inputs)
            self.lengths = self.inputs.lengths
            if not _is_ragged(inputs):
                self.padded = self.inputs.values.reshape(len(inputs), self.lengths[0], -1)
            return
        array = _numeric("inputs", inputs)
        shape = array.shape
        padded = len(shape) == 3 or (
            len(shape) == 2 and (lengths is None or np.shape(lengths) == shape[:1])
        )
        if 0 in shape or not (padded or (len(shape) in (1, 2) and lengths is not None)):
            raise UserError(
                f"inputs has shape {list(shape)}, but must be [sequences, time, channels], "
                "or [steps, channels] with lengths, and not empty."
            )
        self.leading = shape[: 1 + padded]
        if padded:
            self.padded = np.atleast_3d(array)
            lengths = self._unpadded(self.padded, pad_value, mask) if lengths is None else lengths
        self.lengths = _checked_lengths(lengths, shape[0] if padded else None, self.leading[-1])
        if not padded and self.lengths.sum() != shape[0]:
            raise UserError(
                f"lengths adds up to {self.lengths.sum()}, but inputs has {shape[0]} steps."
            )
        self.inputs = self.steps("inputs", array)

    def _unpadded(self, padded: np.ndarray, pad_value: float | None, mask: Any) -> np.ndarray:
        """Returns the lengths that were not given."""
        if pad_value is not None:
            is_data = ~holds_only(np.asarray(padded), pad_value)
            if not is_data.any(1).all():
                empty = is_data.any(1).argmin()
                raise SettingError(f"inputs[{empty}] holds nothing but @pad_value={pad_value:g}.")
        elif self.padding == "left" and shape_of(mask)[:2] == self.leading:
            is_data = np.atleast_3d(_numeric("mask", mask))[..., 0] != 0
            before = np.asarray(padded)[np.cumsum(is_data, 1) == 0]
            if len(np.unique(before, equal_nan=True)) > 1:
                raise SettingError(
                    "With @padding=left, the steps before the mask's first 1 would be dropped, but "
                    "they are not all one value. Mark the padding with lengths or @pad_value."
                )
        else:
            return np.full(len(padded), padded.shape[1])
        return _base.lengths_of(is_data[:, ::-1] if self.padding == "left" else is_data).clip(1)

    def _live(self) -> np.ndarray:
        live = np.arange(self.leading[1]) < self.lengths[:, None]
        return live[:, ::-1] if self.padding == "left" else live

    def is_per_sequence(self, value: Any, expected: tuple[int, ...] | None) -> bool:
        """Guesses whether an array holds one target for each sequence, and not for each step.

        `expected` is the shape of a sequence's target in an earlier run.
        """
        if -1 in shape_of(value):
            return False
        shape = _numeric("targets", value).shape
        if shape[:1] != self.lengths.shape:
            return False
        follows_inputs = bool(self.leading) and shape[: len(self.leading)] == self.leading
        fills_steps = len(shape) > 1 and (self.lengths == shape[1]).all()
        # A step more or less is likelier a slip than a horizon, and is left to be refused.
        widths = *self.leading[1:], self.lengths.max()
        is_slip = len(shape) == 3 and shape[1] > 1 and any(abs(shape[1] - n) <= 1 for n in widths)
        return shape[1:] == expected or not (
            follows_inputs or fills_steps or is_slip or len(shape) > 3
        )

    def one_each(self, name: str, value: Any) -> Steps:
        """Returns an array that has an entry, of any shape, for each sequence."""
        array = _numeric(name, value)
        if array.shape[:1] != self.lengths.shape or not array.size:
            raise UserError(
                f"{name} has shape {list(array.shape)}, "
                f"but inputs has {len(self.lengths)} sequences."
            )
        return Steps.of(name, array, np.ones_like(self.lengths))

    def steps(self, name: str, value: Any) -> Steps:
        """Returns an array that has an entry for each step of the inputs."""
        value = _plain(value)
        if not self.leading and (_is_list(value) or np.ndim(value) > 1) and len(value):
            steps = _from_list(name, value)
            if len(steps.lengths) != len(self.lengths):
                raise UserError(
                    f"{name} has {len(steps.lengths)} sequences; inputs has {len(self.lengths)}."
                )
            if (differs := steps.lengths != self.lengths).any():
                at = int(differs.argmax())
                raise UserError(
                    f"{name}[{at}] has {steps.lengths[at]} steps, "
                    f"but inputs[{at}] has {self.lengths[at]}."
                )
            return steps
        array, axes = _numeric(name, value), len(self.leading)
        if (
            not axes
            or array.shape[:axes] != self.leading
            or array.ndim > axes + 1
            or not array.size
        ):
            needed = list(self.leading) or f"[{len(self.lengths)}, time]"
            raise UserError(
                f"{name} has shape {list(array.shape)}, but to match inputs it must be {needed}, "
                "with or without a last axis of channels."
                + (" For one target each, set targets_per." if name == "targets" else "")
            )
        if axes == 2:
            array = array[self._live()]
        return Steps.of(name, array, self.lengths)

    def restore(self, values: np.ndarray) -> Any:
        """Returns values for all steps in the inputs' own arrangement. Padding is zero."""
        if not self.leading:
            return np.split(values, np.cumsum(self.lengths)[:-1])
        if len(self.leading) == 1:
            return values
        padded = np.zeros(self.leading + values.shape[1:], values.dtype)
        padded[self._live()] = values
        return padded


def by_length(chosen: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """Returns the chosen sequences in batches of like length."""
    chosen = chosen[np.argsort(lengths[chosen], stable=True)]
    return np.split(chosen, range(_HELD_OUT_BATCH, len(chosen), _HELD_OUT_BATCH))
