"""Checking a user's arrays, and laying their sequences end to end."""

import dataclasses
import difflib
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from dnc import _machine
from dnc._checks import UserError
from dnc.tasks import _base

_KEYS = ("inputs", "targets", "mask", "lengths")


@dataclasses.dataclass(frozen=True)
class Steps:
    """The steps of all sequences, end to end, under the name by which the user knows them."""

    name: str
    values: np.ndarray  # [steps, channels]
    lengths: np.ndarray
    hidden: np.ndarray | None = None  # the values that a NumPy masked array marks as missing

    @classmethod
    def of(cls, name: str, values: np.ndarray, lengths: np.ndarray) -> "Steps":
        """Returns the steps along the first axis of an array, which may be masked."""
        values = values.reshape(len(values), -1)
        hidden = np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
        return cls(name, np.asarray(values), lengths, hidden)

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


def _numeric(name: str, value: Any) -> np.ndarray:
    try:
        array = np.ma.asarray(value)  # which also keeps the masks of a list's rows
    except ValueError:
        raise UserError(f"{name} has rows of different widths.") from None
    if array.dtype.kind not in "biuf":
        raise UserError(f"{name} holds {array.dtype}, but must hold real numbers or booleans.")
    return array if np.ma.is_masked(array) else np.asarray(array)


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
    values = np.ma.concatenate(rows) if any(map(np.ma.is_masked, rows)) else np.concatenate(rows)
    return Steps.of(name, values, np.array([len(row) for row in rows]))


def _is_list(value: Any) -> bool:
    boxed = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    return (boxed or isinstance(value, list | tuple)) and len(value) > 0 and np.ndim(value[0]) > 0


class Layout:
    """How the inputs are arranged, which the targets and the mask must follow.

    Sequences come as a list, or padded to [sequences, time, channels], or end to end as
    [steps, channels] with `lengths`. One channel needs no axis of its own.
    """

    def __init__(self, inputs: Any, lengths: Any = None) -> None:
        self.leading: tuple[int, ...] = ()
        if _is_list(inputs) and lengths is None:
            self.lengths = _from_list("inputs", inputs).lengths
        else:
            shape = _numeric("inputs", inputs).shape
            padded = len(shape) == 3 or (
                len(shape) == 2 and (lengths is None or np.shape(lengths) == shape[:1])
            )
            if 0 in shape or not (padded or (len(shape) in (1, 2) and lengths is not None)):
                raise UserError(
                    f"inputs has shape {list(shape)}, but must be [sequences, time, channels], "
                    "or [steps, channels] with lengths, and not empty."
                )
            self.leading = shape[: 1 + padded]
            given = np.full(shape[0], shape[1]) if lengths is None else lengths
            self.lengths = _checked_lengths(given, shape[0] if padded else None, self.leading[-1])
            if not padded and self.lengths.sum() != shape[0]:
                raise UserError(
                    f"lengths adds up to {self.lengths.sum()}, but inputs has {shape[0]} steps."
                )
        self.inputs = self.steps("inputs", inputs)

    def is_per_sequence(self, value: Any) -> bool:
        """Tells whether an array holds one target for each sequence, and not for each step."""
        if _is_list(value) and len({len(row) for row in value}) > 1:
            return False
        shape = _numeric("targets", value).shape
        per_step = shape == self.leading or (len(shape) == 2 and (self.lengths == shape[1]).all())
        ends_to_end = len(self.leading) == 1 and shape[:1] == self.leading
        return (
            len(shape) in (1, 2) and shape[0] == len(self.lengths) and not (per_step or ends_to_end)
        )

    def steps(self, name: str, value: Any) -> Steps:
        """Returns an array that has an entry for each step of the inputs."""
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
            )
        if axes == 2:
            array = array[np.arange(array.shape[1]) < self.lengths[:, None]]
        return Steps.of(name, array, self.lengths)

    def restore(self, values: np.ndarray) -> Any:
        """Returns values for all steps in the inputs' own arrangement. Padding is zero."""
        if not self.leading:
            return np.split(values, np.cumsum(self.lengths)[:-1])
        if len(self.leading) == 1:
            return values
        padded = np.zeros(self.leading + values.shape[1:], values.dtype)
        padded[np.arange(self.leading[1]) < self.lengths[:, None]] = values
        return padded


def _header(archive: zipfile.ZipFile, key: str) -> tuple[tuple[int, ...], np.dtype]:
    with archive.open(key + ".npy") as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
    return shape, dtype


def read_npz(path: str, required: tuple[str, ...]) -> dict[str, Any]:
    """Returns the known arrays of an .npz file, having checked their headers first."""
    if not Path(path).is_file():
        raise UserError(f"{path} is not a file; expected an .npz with {' and '.join(required)}.")
    try:
        with zipfile.ZipFile(path) as archive:
            found = [name.removesuffix(".npy") for name in archive.namelist()]
            if missing := [key for key in required if key not in found]:
                raise UserError(
                    f"{path} has no array named {missing[0]}; it has {', '.join(found) or 'none'}."
                )
            for name in set(found) - set(_KEYS):
                # Training on without a misspelt mask would be quietly wrong.
                if (meant := difflib.get_close_matches(name.lower(), _KEYS, 1, 0.8)) and meant[
                    0
                ] not in found:
                    raise UserError(f"{path} has an array named {name}; name it {meant[0]}.")
            headers = {key: _header(archive, key) for key in _KEYS if key in found}
        for key, (_, dtype) in headers.items():
            if dtype.hasobject:
                raise UserError(
                    f"{key} in {path} holds pickled objects, which are never loaded. Save ragged "
                    "sequences padded or end to end, with an array named lengths."
                )
        # Each array is read, copied without its padding, and copied twice as float32.
        needed = sum(math.prod(s) * (2.0 * dtype.itemsize + 8) for s, dtype in headers.values())
        _machine.require_memory(needed, path, "use fewer sequences, or write a Task that streams")
        with np.load(path, allow_pickle=False) as arrays:
            return {key: arrays[key] for key in headers}
    except UserError:
        raise
    except _base.NPZ_ERRORS as error:
        raise UserError(
            f"{path} is not a whole .npz file ({error}); save it with np.savez."
        ) from error
