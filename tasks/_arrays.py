"""A task made from the user's own sequences."""

import copy
import dataclasses
import functools
import math
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from dnc import _checks, _machine
from dnc._checks import SettingError, UserError
from dnc.tasks import _base, _sequences

_MOST_CLASSES = 65_536
_HELD_OUT_BATCH = 64
_Floats = tuple[float, ...]


@dataclasses.dataclass(frozen=True)
class Encoding:
    """What training learned of the data, and predictions need again. A checkpoint stores it."""

    target_kind: str
    output_size: int
    per_sequence: bool
    input_shift: _Floats
    input_scale: _Floats
    target_shift: _Floats
    target_scale: _Floats
    checksum: int

    def inputs(self, steps: _sequences.Steps) -> np.ndarray:
        """Returns checked inputs as the model sees them."""
        if steps.values.shape[1] != len(self.input_shift):
            raise UserError(
                f"inputs has {steps.values.shape[1]} channels, "
                f"but the model was trained with {len(self.input_shift)}."
            )
        steps.floats()
        return ((steps.values - self.input_shift) / self.input_scale).astype(np.float32)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Returns bits, labels, or values in the targets' own units."""
        if self.target_kind == "real":
            return outputs * self.target_scale + self.target_shift
        return outputs.argmax(-1) if self.target_kind == "class" else (outputs > 0).astype(np.int64)


def _standardising(values: np.ndarray, keep_bits: bool) -> tuple[_Floats, _Floats]:
    mean, deviation = values.mean(0, np.float64), values.std(0, np.float64)
    bits = ((values == 0) | (values == 1)).all(0) & keep_bits
    shift, scale = np.where(bits, 0, mean), np.where(bits | (deviation == 0), 1, deviation)
    return tuple(shift.tolist()), tuple(scale.tolist())


def _guess_kind(values: np.ndarray) -> str:
    if ((values == 0) | (values == 1)).all():
        return "binary"
    return "class" if values.dtype.kind in "iu" and values.shape[1] == 1 else "real"


class Arrays(_base.BaseTask):
    """Sequences held in memory, with a share of them held out.

    Inputs other than bits, and real targets, are standardised with the training part's mean and
    deviation. Scores and predictions are in the original units.

    Args:
        inputs: A list of [time, channels] arrays, or one [sequences, time, channels] array, or
            [steps, channels] with `lengths`. One channel needs no axis.
        targets: Arranged like the inputs, or one for each sequence, due at its last step.
        mask: Each step's weight in the loss, or 0 if its target does not count. By default, 1.
        lengths: The steps in each sequence. Padding past them is ignored.
        target_kind: "binary", "class", "real", or "auto": binary if all targets are 0 or 1, class
            if they are one column of integers, and otherwise real.
        num_classes: The number of classes. By default, the largest label plus one.
        validation_share: The share of sequences to hold out.
        split_in_order: Hold out the last sequences, as for a time series, and not random ones.
        encoding: Another `Arrays`' `.encoding`, to score its model on new data.
    """

    def __init__(
        self,
        inputs: Any,
        targets: Any,
        mask: Any = None,
        lengths: Any = None,
        *,
        target_kind: str = "auto",
        num_classes: int | None = None,
        validation_share: float = 0.1,
        split_in_order: bool = False,
        encoding: Encoding | None = None,
    ) -> None:
        _checks.choice("target_kind", target_kind, ("auto", *_base.TARGET_KINDS))
        self.validation_share, self.split_in_order = validation_share, split_in_order
        self.num_classes = num_classes
        _checks.number(self, "validation_share", below=1)
        _checks.switches(self, "split_in_order")
        if num_classes is not None:
            _checks.integers(self, "num_classes", least=2, most=_MOST_CLASSES)

        layout = _sequences.Layout(inputs, lengths)
        self._lengths, self._starts = layout.lengths, np.cumsum(layout.lengths) - layout.lengths
        self._checksum = zlib.crc32(np.ascontiguousarray(layout.inputs.floats()).data)
        per_sequence = layout.is_per_sequence(targets)
        answers, counted = self._targets_and_mask(layout, targets, mask, per_sequence)
        self._split(needs_training=encoding is None)
        answers.floats(counted[:, None])

        kind = encoding.target_kind if encoding else target_kind
        if kind == "auto":
            kind = "class" if num_classes else _guess_kind(answers.values[counted])
        if num_classes and kind != "class":
            raise SettingError(f"@num_classes does not apply to {kind} targets.")
        classes = encoding.output_size if encoding else num_classes or _MOST_CLASSES
        values = self._checked_targets(answers, counted, kind, classes)
        trained = np.isin(np.arange(len(self._lengths)), self._train)
        self.encoding = encoding or Encoding(
            kind,
            (num_classes or max(2, int(values.max()) + 1)) if kind == "class" else values.shape[1],
            per_sequence,
            *_standardising(layout.inputs.values[np.repeat(trained, self._lengths)], True),
            *_standardising(values[counted & np.repeat(trained, answers.lengths)], False),
            self._checksum,
        )
        self.target_kind, self.output_size = kind, self.encoding.output_size
        self.input_size = len(self.encoding.input_shift)
        if kind != "class" and values.shape[1] != self.output_size:
            raise UserError(f"targets has {values.shape[1]} channels, not {self.output_size}.")
        if kind == "real":
            values = (values - self.encoding.target_shift) / self.encoding.target_scale
        values = values * counted[:, None]
        self._inputs = self.encoding.inputs(layout.inputs)
        self._targets = np.zeros((len(self._inputs), values.shape[1]), np.float32)
        self._targets[self._starts + self._lengths - 1 if per_sequence else ...] = values

    def _targets_and_mask(
        self, layout: _sequences.Layout, targets: Any, mask: Any, per_sequence: bool
    ) -> tuple[_sequences.Steps, np.ndarray]:
        """Sets the mask for every step. Returns the targets, and which of them count."""
        self._mask = np.full(self._lengths.sum(), not per_sequence, np.float32)
        if per_sequence:
            if mask is not None:
                raise UserError("mask needs a target for each step; give lengths to mark padding.")
            self._mask[self._starts + self._lengths - 1] = True
            ones = np.ones_like(self._lengths)
            return _sequences.Steps.of("targets", np.ma.asarray(targets), ones), ones > 0
        if mask is not None:
            steps = layout.steps("mask", mask)
            if steps.values.shape[1] != 1:
                raise UserError(f"mask has {steps.values.shape[1]} channels; it needs one a step.")
            steps.refuse(steps.floats() < 0, "a mask holds weights, of 0 or more")
            self._mask = steps.floats()[:, 0]
        return layout.steps("targets", targets), self._mask > 0

    @staticmethod
    def _checked_targets(
        steps: _sequences.Steps, counted: np.ndarray, kind: str, classes: int
    ) -> np.ndarray:
        values = np.where(counted[:, None], steps.values, 0).astype(np.float64)
        if kind == "binary":
            steps.refuse((values != 0) & (values != 1), "binary targets are 0 or 1")
        if kind == "class":
            if values.shape[1] != 1:
                raise UserError(f"targets has {values.shape[1]} channels; class labels need one.")
            steps.refuse(
                (values < 0) | (values >= classes) | (values != np.round(values)),
                f"class labels are whole numbers from 0 to {classes - 1} "
                "(for amounts, set target_kind to real)",
            )
        return values

    def _split(self, needs_training: bool) -> None:
        self._scored = np.flatnonzero(np.maximum.reduceat(self._mask, self._starts))
        if len(self._scored) < 1 + needs_training:
            raise UserError(
                f"Only {len(self._scored)} of the sequences have a target under the mask. "
                "Training needs two, to hold one out; cut one long series into windows."
            )
        count = len(self._scored)
        held = max(1, min(round(count * self.validation_share), count - 1))
        order = self._scored
        order = order if self.split_in_order else np.random.default_rng(0).permutation(order)
        self._train, self._validation = order[:-held], order[-held:]

    def _batch(self, chosen: np.ndarray) -> _base.Batch:
        batch = _base.blank(self, len(chosen), int(self._lengths[chosen].max()))
        rows, positions = _base.ragged(self._lengths[chosen])
        steps = self._starts[chosen][rows] + positions
        targets = self._targets[steps]
        batch.inputs[rows, positions], batch.mask[rows, positions] = (
            self._inputs[steps],
            self._mask[steps],
        )
        batch.targets[rows, positions] = targets[:, 0] if self.target_kind == "class" else targets
        return batch

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        return self._batch(rng.choice(self._train, batch_size))

    def held_out(self, split: str, limit: int | None = None) -> Iterator[_base.Batch]:
        """Yields the held-out sequences. Of data that was not trained on, "test" is all of it."""
        is_new = split == "test" and self._checksum != self.encoding.checksum
        chosen = self._scored if is_new else self._validation
        for rows in _by_length(chosen[_base.spread(len(chosen), limit)], self._lengths):
            yield from _machine.in_parts(self._batch, rows)

    def longest_length(self) -> int:
        return int(self._lengths[self._scored].max())

    def tally(self, batch: _base.Batch, outputs: np.ndarray) -> dict[str, float]:
        """Restates the errors of real targets in their own units."""
        if self.target_kind != "real":
            return {}
        return _base.errors(batch, outputs, self.encoding.target_scale)

    def describe(self) -> str:
        """Says how the arrays were understood."""
        return (
            f"{len(self._train):,} training and {len(self._validation):,} held-out sequences; "
            f"inputs of size {self.input_size}; "
            f"{self.target_kind} targets of size {self.output_size}."
        )


def _by_length(chosen: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    chosen = chosen[np.argsort(lengths[chosen], stable=True)]
    return np.split(chosen, range(_HELD_OUT_BATCH, len(chosen), _HELD_OUT_BATCH))


def predict(
    encoding: Encoding,
    model: Callable[[np.ndarray, np.ndarray], np.ndarray],
    inputs: Any,
    lengths: Any,
) -> Any:
    """Returns predictions, arranged as the targets were. `model` maps a batch and its lengths."""
    layout = _sequences.Layout(inputs, lengths)
    values, ends = encoding.inputs(layout.inputs), np.cumsum(layout.lengths)
    like = encoding.predictions(np.zeros((0, encoding.output_size), np.float32))
    needed = 3.0 * len(values) * like.itemsize * math.prod(like.shape[1:])
    _machine.require_memory(needed, "Predicting", "give fewer sequences at a time")
    predictions = np.zeros((len(values), *like.shape[1:]), like.dtype)

    def of_some(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, positions = _base.ragged(layout.lengths[chosen])
        steps = (ends - layout.lengths)[chosen][rows] + positions
        shape = len(chosen), positions.max() + 1, values.shape[1]
        _machine.require_memory(12.0 * math.prod(shape), "A batch", "use shorter sequences")
        batch = np.zeros(shape, np.float32)
        batch[rows, positions] = values[steps]
        return steps, encoding.predictions(model(batch, layout.lengths[chosen])[rows, positions])

    for chosen in _by_length(np.arange(len(ends)), layout.lengths):
        for steps, predicted in _machine.in_parts(of_some, chosen):
            predictions[steps] = predicted
    return predictions[ends - 1] if encoding.per_sequence else layout.restore(predictions)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ArrayFile(_base.BaseTask):
    """`Arrays` from an .npz file that holds inputs, targets, and perhaps mask and lengths.

    Attributes:
        data: The .npz file.
        target_kind: The targets' kind: binary, class, real, or auto to tell from their values.
        num_classes: The number of classes. By default, the largest label plus one.
        validation_share: The share of sequences to hold out.
        split_in_order: Hold out the last sequences, as for a time series, and not random ones.
        encoding: What an earlier run learned of the data.
    """

    data: str | os.PathLike[str] = ""
    target_kind: str = "auto"
    num_classes: int | None = None
    validation_share: float = 0.1
    split_in_order: bool = False
    encoding: Any = dataclasses.field(default=None, metadata=_base.LEARNED, repr=False)

    presets: ClassVar[_base.Presets] = {
        "default": {"all": dict(optimizer="adam", num_training_iterations=5000, num_read_heads=2)}
    }

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", _base.absolute(self.data))
        if isinstance(self.encoding, Mapping):
            object.__setattr__(self, "encoding", Encoding(**self.encoding))
        object.__setattr__(self, "encoding", self.encoding or self._arrays.encoding)
        if self.target_kind not in ("auto", self.encoding.target_kind):
            raise SettingError(
                f"@target_kind={self.target_kind} contradicts the stored run, "
                f"whose targets are {self.encoding.target_kind}."
            )
        if self.num_classes not in (None, self.encoding.output_size):
            raise SettingError(
                f"@num_classes={self.num_classes} contradicts the stored run, "
                f"which has {self.encoding.output_size} outputs."
            )
        object.__setattr__(self, "target_kind", self.encoding.target_kind)

    @classmethod
    def like(cls, arrays: Arrays) -> "ArrayFile":
        """Returns what a checkpoint keeps of arrays that came from no file."""
        return cls(
            validation_share=arrays.validation_share,
            split_in_order=arrays.split_in_order,
            encoding=arrays.encoding,
        )

    @functools.cached_property
    def _arrays(self) -> Arrays:
        if not self.data:
            raise SettingError("The arrays task needs @data: an .npz file with inputs and targets.")
        settings = {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}
        arrays = _sequences.read_npz(settings.pop("data"), ("inputs", "targets"))
        return Arrays(**settings | arrays)

    @property
    def input_size(self) -> int:
        return len(self.encoding.input_shift)

    @property
    def output_size(self) -> int:
        return self.encoding.output_size

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        return self._arrays.sample(rng, batch_size)

    def held_out(self, split: str, limit: int | None = None) -> Iterator[_base.Batch]:
        return self._arrays.held_out(split, limit)

    def longest_length(self) -> int:
        return self._arrays.longest_length()

    def tally(self, batch: _base.Batch, outputs: np.ndarray) -> dict[str, float]:
        return self._arrays.tally(batch, outputs)

    def describe(self) -> str:
        return self._arrays.describe()


def for_fine_tuning(task: Any) -> Any:
    """Returns a task that knows its arrays are now trained on, though its scales are older.

    Otherwise "test" would mean all of them, the training part included.
    """
    arrays = task._arrays if isinstance(task, ArrayFile) else task
    if not isinstance(arrays, Arrays) or arrays.encoding.checksum == arrays._checksum:
        return task
    if not len(arrays._train):
        raise UserError("Fine-tuning needs two sequences with a target, to hold one out.")
    encoding = dataclasses.replace(arrays.encoding, checksum=arrays._checksum)
    if isinstance(task, ArrayFile):
        return dataclasses.replace(task, encoding=encoding)
    task = copy.copy(task)
    task.encoding = encoding
    return task
