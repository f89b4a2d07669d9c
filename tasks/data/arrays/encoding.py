"""Converting a user's arrays to what a model takes, and its outputs to predictions."""

import dataclasses
import math
from typing import Any

import numpy as np

from dnc._util.checks import SettingError, UserError
from dnc.tasks.data.arrays import sequences
from dnc.tasks.data.held_out import SplitRecord

_Floats = tuple[float, ...]
_CONSTANT_WITHIN_ULPS = 4


@dataclasses.dataclass(frozen=True)
class Encoding:
    """What training learned of the data, and predictions need again. A checkpoint stores it.

    Attributes:
        checksum: The checksum of the inputs that were trained on.
        target_shape: The shape of one target, as it was given.
        num_tokens: The size of the vocabulary, if the inputs are tokens.
        class_names: Each class's label, if the labels were text.
        columns: Each channel's name, if the steps were the rows of DataFrames.
        fillers: Values that no step held, and that are likely to be padding in new inputs.
        has_rare_answers: Whether one constant answer would get most of the sequences right.
    """

    target_kind: str
    output_size: int
    per_sequence: bool
    input_shift: _Floats
    input_scale: _Floats
    target_shift: _Floats
    target_scale: _Floats
    checksum: int
    target_shape: tuple[int, ...]
    num_tokens: int | None = None
    class_names: tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None
    padding: str | None = None
    pad_value: float | None = None
    trained_on: SplitRecord = dataclasses.field(default_factory=SplitRecord)
    fillers: _Floats = ()
    causal: bool = False
    has_rare_answers: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "trained_on", SplitRecord.of(self.trained_on))

    @property
    def input_size(self) -> int:
        return self.num_tokens or len(self.input_shift)

    def has_channels_of(self, other: "Encoding") -> bool:
        """Tells whether a model's channels mean the same under both, apart from their scales."""
        names = "input_size", "num_tokens", "target_kind", "output_size", "class_names"
        same = all(getattr(self, name) == getattr(other, name) for name in names)
        return same and other.columns in (None, self.columns)

    def inputs(self, layout: sequences.Layout, used: np.ndarray | bool = True) -> np.ndarray:
        """Returns checked inputs as the model sees them, with zeros where they are not `used`."""
        steps = layout.inputs
        if self.columns and layout.columns and layout.columns != self.columns:
            raise UserError(f"inputs must have the columns of training: {', '.join(self.columns)}.")
        if self.num_tokens:
            return check_tokens(steps, used, self.num_tokens)
        if steps.values.shape[1] != len(self.input_shift):
            raise UserError(
                f"inputs has {steps.values.shape[1]} channels, "
                f"but the model was trained with {len(self.input_shift)}."
            )
        steps.floats(used)
        standard = (steps.values - self.input_shift) / self.input_scale
        return np.where(used, standard, 0).astype(np.float32)

    def targets(self, values: np.ndarray) -> np.ndarray:
        """Returns checked targets, [count, channels], as the model is to give them."""
        if self.target_kind != "class" and values.shape[1] != self.output_size:
            raise UserError(f"targets has {values.shape[1]} channels, not {self.output_size}.")
        if self.target_kind != "real":
            return values
        return (values - self.target_shift) / self.target_scale

    def as_given(self, values: np.ndarray) -> np.ndarray:
        """Returns labels by their names, or real values in their own units."""
        if self.target_kind == "real":
            return values * self.target_scale + self.target_shift
        return np.array(self.class_names)[values] if self.class_names else values

    def predictions(self, outputs: np.ndarray, probabilities: bool, like_targets: bool) -> Any:
        """Returns bits, labels, values or probabilities, for outputs of [count, output]."""
        from scipy import special  # not at import: train.py must first set OpenBLAS's threads

        if self.target_kind == "real":
            if probabilities:
                raise SettingError("@probabilities needs classes or bits, not real targets.")
            values = self.as_given(outputs)
        elif self.target_kind == "binary":
            values = special.expit(outputs) if probabilities else (outputs > 0).astype(np.int64)
        elif probabilities:
            return special.softmax(outputs, -1)
        elif like_targets and math.prod(self.target_shape) > 1:  # one-hot
            return (outputs.argmax(-1)[:, None] == np.arange(self.output_size)).astype(np.int64)
        else:
            values = self.as_given(outputs.argmax(-1))
        return values.reshape(len(outputs), *self.target_shape) if like_targets else values


def check_tokens(steps: sequences.Steps, used: np.ndarray | bool, count: int) -> np.ndarray:
    """Returns inputs as checked tokens, of shape [steps]."""
    if steps.values.shape[1] != 1:
        raise UserError(f"inputs has {steps.values.shape[1]} channels; tokens are one id a step.")
    values = steps.floats(used)
    steps.refuse(
        (values < 0) | (values >= count) | (values != np.round(values)),
        f"tokens are whole numbers from 0 to {count - 1}",
    )
    return values[:, 0].astype(np.int32)


def shift_and_scale(values: np.ndarray, keep_bits: bool) -> tuple[_Floats, _Floats]:
    """Returns each channel's shift and scale. One that varies only by rounding is not scaled."""
    low, high = values.min(0).astype(np.float64), values.max(0).astype(np.float64)
    rounding = np.finfo(values.dtype).eps * abs(high) if values.dtype.kind == "f" else 0
    mean, deviation = values.mean(0, np.float64), values.std(0, np.float64)
    constant = (high - low <= _CONSTANT_WITHIN_ULPS * rounding) | (deviation == 0)
    bits = ((values == 0) | (values == 1)).all(0) & keep_bits
    shift = np.where(bits, 0, np.where(constant, low, mean))
    return tuple(shift.tolist()), tuple(np.where(bits | constant, 1, deviation).tolist())
