"""Checking a user's arrays, and laying their sequences end to end."""

import dataclasses
import operator
import zlib
from typing import Any

import numpy as np

from dnc._util.checks import SettingError, UserError, literal
from dnc.tasks import _base

_HELD_OUT_BATCH = 64


@dataclasses.dataclass(frozen=True)
class Steps:
    """The steps of all sequences, end to end, with the array's name for error messages."""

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

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def checksum(self) -> int:
        with np.errstate(over="ignore"):
            return zlib.crc32(np.ascontiguousarray(self.values, np.float32).data)

    def any_in_each(self, flags: np.ndarray) -> np.ndarray:
        """Tells for each sequence whether any of its steps has a flag."""
        return np.logical_or.reduceat(flags, self.starts)

    def up_to_last(self, flags: np.ndarray) -> np.ndarray:
        """Tells for each step whether it, or a later one of its sequence, has a flag."""
        counts = np.cumsum(flags)
        return flags | (counts < np.repeat(counts[self.starts + self.lengths - 1], self.lengths))

    def only(self, kept: np.ndarray) -> "Steps":
        """Returns some of the steps, without the sequences that have none of them."""
        if kept.all():
            return self
        lengths = np.add.reduceat(kept, self.starts, dtype=np.int64)
        hidden = None if self.hidden is None else self.hidden[kept]
        return Steps(self.name, self.values[kept], lengths[lengths > 0], hidden, self.shape)

    def refuse(self, bad: np.ndarray, rule: str) -> None:
        """Raises for the first value that `bad` marks, with its index in the user's array."""
        if bad.any():
            step, channel = np.unravel_index(bad.argmax(), bad.shape)
            row = int(np.searchsorted(self.starts, step, "right")) - 1
            index = [row, int(step - self.starts[row])]
            index += [int(channel)] * (self.values.shape[1] > 1)
            value = literal(self.values[step, channel])
            raise SettingError(f"{self.name}{index} is {value}, but {rule}.")

    def floats(self, used: np.ndarray | bool = True) -> np.ndarray:
        """Returns float32 values, with zeros where they are not `used`."""
        if self.hidden is not None:
            self.refuse(
                self.hidden & used,
                "it is under a NumPy mask, and so is missing. Fill it in with .filled(value) or, "
                "for a target, give its step a 0 in `mask`",
            )
        with np.errstate(over="ignore"):
            values = np.where(used, self.values, 0).astype(np.float32)
        self.refuse(~np.isfinite(values), "values must be finite in float32")
        return values


def _from_pandas(value: Any) -> Any:
    """Returns a pandas object as an array, or as a list if its items are sequences."""
    value = value.to_numpy() if hasattr(value, "to_numpy") else value
    return list(value) if _is_list(value) and isinstance(value, np.ndarray) else value


def _numeric(name: str, value: Any) -> np.ndarray:
    """Returns an array of numbers or, for targets, perhaps of text."""
    try:
        array = np.ma.asarray(_from_pandas(value))  # np.ma also keeps the masks of a list's rows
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


def check_index(value: Any, inputs: Any) -> None:
    """Refuses pandas objects whose indexes would pair their rows differently than by position."""
    if isinstance(value, list) and isinstance(inputs, list):
        for pair in zip(value, inputs, strict=False):
            check_index(*pair)
    are_paired = hasattr(value, "loc") and hasattr(inputs, "loc") and len(value) == len(inputs)
    if are_paired and not value.index.equals(inputs.index) and set(value.index) & set(inputs.index):
        raise UserError(
            "The arrays' indexes differ, but have labels in common. Select the same rows of each, "
            "as with targets.loc[inputs.index], or pass .to_numpy() to pair them by position."
        )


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
    """Tells whether a value is a list of sequences, as opposed to one array of numbers."""
    boxed = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    return (boxed or isinstance(value, list | tuple)) and len(value) > 0 and np.ndim(value[0]) > 0


def shape_of(value: Any) -> tuple[int, ...]:
    """Returns an array's shape, in which the length of ragged rows is -1."""
    value = _from_pandas(value)
    is_ragged = _is_list(value) and len(set(map(operator.length_hint, value))) > 1
    return (len(value), -1) if is_ragged else np.shape(value)


class Layout:
    """How the inputs are arranged, which the targets and the mask must follow.

    Sequences come as a list, or padded to [sequences, time, channels], or end to end as
    [steps, channels] with `lengths`. One channel needs no axis of its own.

    Attributes:
        leading: The inputs' shape without the channels, or () if they came as a list.
        padded: The inputs as [sequences, time, channels], or empty if they are not all as long.
        columns: The channels' names, if the steps are the rows of DataFrames.
        inputs: The steps, without the padding that `cut` has removed.
        lengths: The number of those steps in each sequence.
    """

    def __init__(self, inputs: Any, lengths: Any, padding: str | None, value: float | None) -> None:
        self.padding, self.pad_value = padding, value
        names, inputs = getattr(inputs, "columns", ()), _from_pandas(inputs)
        self.leading: tuple[int, ...] = ()
        if _is_list(inputs):
            names = getattr(inputs[0], "columns", ())
        if _is_list(inputs) and lengths is None:
            self._whole = _from_list("inputs", inputs)
        else:
            self._whole = self._from_array(_numeric("inputs", inputs), lengths)
            names = names if len(self.leading) == 1 or _is_list(inputs) else ()
        self.columns = tuple(map(str, names)) or None
        self.inputs, self.lengths = self._whole, self._whole.lengths
        self._live, self.padded = np.ones(self.lengths.sum(), bool), np.zeros((0, 0, 0))
        if len(self.leading) != 1 and not np.ptp(self.lengths):
            self.padded = self._whole.values.reshape(len(self.lengths), self.lengths[0], -1)
            if lengths is not None:
                self.lengths = _checked_lengths(lengths, len(self.padded), self.padded.shape[1])

    def _from_array(self, array: np.ndarray, lengths: Any) -> Steps:
        shape = array.shape
        is_padded = len(shape) == 3 or (
            len(shape) == 2 and (lengths is None or np.shape(lengths) == shape[:1])
        )
        if 0 in shape or not (is_padded or (len(shape) in (1, 2) and lengths is not None)):
            raise UserError(
                f"inputs has shape {list(shape)}, but must be [sequences, time, channels], "
                "or [steps, channels] with lengths, and not empty."
            )
        self.leading = shape[: 1 + is_padded]
        if is_padded:
            return Steps.of("inputs", array.reshape(-1, *shape[2:]), np.full(shape[0], shape[1]))
        if (lengths := _checked_lengths(lengths, None, shape[0])).sum() != shape[0]:
            raise UserError(f"lengths adds up to {lengths.sum()}, but inputs has {shape[0]} steps.")
        return Steps.of("inputs", array, lengths)

    def cut(self, lengths: np.ndarray) -> None:
        """Removes the padding, so that the sequences have these lengths."""
        live = np.arange(self.padded.shape[1]) < lengths[:, None]
        self._live = (live[:, ::-1] if self.padding == "left" else live).ravel()
        self.inputs, self.lengths = self._whole.only(self._live), lengths

    def is_per_sequence(self, value: Any, expected: tuple[int, ...] | None) -> bool:
        """Guesses whether an array holds one target for each sequence, and not for each step.

        `expected` is the shape of a sequence's target in an earlier run.
        """
        if -1 in shape_of(value):
            return False
        shape = _numeric("targets", value).shape
        if shape[:1] != self.lengths.shape:
            return False
        leading = self.leading or (self.padded.shape[:2] if self.padded.size else ())
        follows_inputs = bool(leading) and shape[: len(leading)] == leading
        fills_steps = len(shape) > 1 and (self.lengths == shape[1]).all()
        # One step more or less is likelier a mistake than a horizon, so `steps` must refuse it.
        widths = *leading[1:], self.lengths.max()
        is_off_by_one = (
            len(shape) == 3 and shape[1] > 1 and any(abs(shape[1] - n) <= 1 for n in widths)
        )
        return shape[1:] == expected or not (
            follows_inputs or fills_steps or is_off_by_one or len(shape) > 3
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
        value = _from_pandas(value)
        if not self.leading and (_is_list(value) or np.ndim(value) > 1) and len(value):
            steps = _from_list(name, value)
            if len(steps.lengths) != len(self.lengths):
                raise UserError(
                    f"{name} has {len(steps.lengths)} sequences; inputs has {len(self.lengths)}."
                )
            if (differs := steps.lengths != self._whole.lengths).any():
                at = int(differs.argmax())
                raise UserError(
                    f"{name}[{at}] has {steps.lengths[at]} steps, "
                    f"but inputs[{at}] has {self._whole.lengths[at]}."
                )
            return steps.only(self._live)
        array, axes = _numeric(name, value), len(self.leading)
        fits = axes and array.shape[:axes] == self.leading and array.ndim <= axes + 1
        if not (fits and array.size):
            needed = list(self.leading) or f"[{len(self.lengths)}, time]"
            raise SettingError(
                f"{name} has shape {list(array.shape)}, but to match inputs it must be {needed}, "
                "with or without a last axis of channels."
                + (" For one target each, set @targets_per." if name == "targets" else "")
            )
        array = array.reshape(-1, *array.shape[axes:])
        return Steps.of(name, array, self._whole.lengths).only(self._live)

    def restore(self, values: np.ndarray) -> Any:
        """Returns values for all steps in the inputs' own arrangement. Padding is zero."""
        if not self.leading and self._live.all():
            return np.split(values, self.inputs.starts[1:])
        whole = np.zeros((len(self._live), *values.shape[1:]), values.dtype)
        whole[self._live] = values
        return whole.reshape(*(self.leading or self.padded.shape[:2]), *values.shape[1:])


def by_length(chosen: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """Returns the chosen sequences in batches of similar length."""
    return _base.batched(chosen[np.argsort(lengths[chosen], stable=True)], _HELD_OUT_BATCH)
