"""A task made from the user's own sequences."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from dnc import _checks, _machine
from dnc._checks import SettingError, UserError
from dnc.tasks import (
    _array_doubts,
    _array_encoding,
    _array_split,
    _array_targets,
    _base,
    _dataset,
    _npz,
    _sequences,
)
from dnc.tasks._array_encoding import Encoding
from dnc.tasks._dataset import DataSet, Stored
from dnc.tasks._held_out import PARTS, TEST, TRAIN, VALIDATION, Record

_WORDS = {
    "input_kind": ("real", "token"),
    "targets_per": ("step", "sequence"),
    "padding": ("right", "left", "none"),
}


def _check_settings(task: Any) -> None:
    _checks.choice("target_kind", task.target_kind, ("auto", *_base.TARGET_KINDS))
    for name, words in _WORDS.items():
        if getattr(task, name) is not None:
            _checks.choice(name, getattr(task, name), words)
    _checks.number(task, "validation_share", below=1)
    _checks.switches(task, "split_in_order", "split_as_is")
    for name in "num_classes", "num_tokens":
        if getattr(task, name) is not None:
            _checks.integers(task, name, least=2, most=_array_targets.MOST_CLASSES)
    if task.num_tokens and task.input_kind == "real":
        raise SettingError("@num_tokens does not apply to real inputs.")
    if task.pad_value is not None:
        if not isinstance(task.pad_value, int | float | np.number) or task.padding == "none":
            raise SettingError("@pad_value must be a number, and does not go with @padding=none.")
        object.__setattr__(task, "pad_value", float(task.pad_value))
    object.__setattr__(task, "class_weights", _array_targets.as_text(task.class_weights))


class _Scored(DataSet):
    """The scores of arrays, which need nothing but their encoding."""

    class_weights: Any

    @property
    def trained_on(self) -> Record:  # type: ignore[override]
        return self.encoding.trained_on

    @functools.cached_property
    def goal(self) -> str | None:
        return "balanced_accuracy" if self.class_weights else super().goal

    def tally(self, batch: _base.Batch, outputs: np.ndarray) -> dict[str, float]:
        """Restates the errors of real targets in their own units, or counts weighted classes."""
        if self.target_kind == "real":
            return _base.errors(batch, outputs, self.encoding.target_scale)
        return _array_targets.tally_classes(batch, outputs) if self.class_weights else {}

    def summarise(self, totals: Mapping[str, float]) -> dict[str, Any]:
        if not self.class_weights:
            return {}
        return {"balanced_accuracy": _array_targets.balanced_accuracy(totals)}

    def as_given(self, batch: Any, row: int, values: np.ndarray) -> np.ndarray:
        return self.encoding.as_given(values)


class Arrays(_Scored):
    """Sequences held in memory, with a share of them held out.

    Inputs other than bits and tokens, and real targets, are standardised with the training part's
    mean and deviation. Scores and predictions are in the original units. What is not stated is
    guessed, with a warning if the data looks otherwise.

    Args:
        inputs: A list of [time, channels] arrays, or one [sequences, time, channels] array, or
            [steps, channels] with `lengths`. One channel needs no axis.
        targets: Arranged like the inputs, or one for each sequence, due at its last step.
        mask: Each target's weight in the loss, or 0 if it does not count. By default, 1.
        lengths: The steps in each sequence. Padding is ignored.
        target_kind: "binary", "class", "real", or "auto": binary if all targets are 0 or 1, class
            if they are one column of integers or of text, and otherwise real.
        num_classes: The number of classes. By default, the largest label plus one.
        validation_share: The share of sequences to hold out.
        split_in_order: Hold out the last sequences, as for a time series, and not random ones.
        encoding: Another `Arrays`' `.encoding`, to score its model on new data.
        input_kind: "real", which is the default, or "token".
        num_tokens: The number of tokens. By default, the largest id plus one.
        targets_per: "step" or "sequence". By default, their shape tells.
        padding: The side that is padded: "right", which is the default, "left" or "none".
        pad_value: What the padding of the inputs holds, in place of `lengths`.
        class_weights: "balanced", or a mapping from labels to their weights in the loss.
        split_as_is: Take the split as it is, even where the model has met what is held out.
    """

    _path = ""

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
        input_kind: str | None = None,
        num_tokens: int | None = None,
        targets_per: str | None = None,
        padding: str | None = None,
        pad_value: float | None = None,
        class_weights: Any = None,
        split_as_is: bool = False,
    ) -> None:
        self.target_kind, self.num_classes, self.targets_per = target_kind, num_classes, targets_per
        self.input_kind, self.num_tokens, self.encoding = input_kind, num_tokens, encoding
        self.validation_share, self.split_in_order = validation_share, split_in_order
        self.padding, self.pad_value, self.class_weights = padding, pad_value, class_weights
        self.split_as_is = split_as_is
        if encoding and padding is None and pad_value is None:
            self.padding, self.pad_value = encoding.padding, encoding.pad_value
        _check_settings(self)

        layout = _sequences.Layout(inputs, lengths, self.padding, self.pad_value, mask)
        self._starts = np.cumsum(layout.lengths) - layout.lengths
        answers = self._read_targets(layout, targets, mask)
        due = self._starts + layout.lengths - 1 if answers.per_sequence else slice(None)
        self._mask = np.zeros(layout.lengths.sum(), np.float32)
        self._mask[due] = answers.weights
        used = self._up_to_last_targets(layout.lengths)
        self._lengths = np.add.reduceat(used, self._starts, dtype=np.int64).clip(1)
        self._data = self._to_split(layout, answers)

        self._order = self._data.order(
            self.trained_on if encoding else Record(), self.split_in_order
        )
        trained = np.zeros(len(self._lengths), bool)
        if not encoding:
            self._parts = self._split(Record())
            trained[self._train] = True
        taught = answers.counted & np.repeat(trained, answers.steps.lengths)
        self.encoding = encoding or Encoding(
            **self._learn_inputs(layout, used, np.repeat(trained, layout.lengths)),
            **answers.learn(self.target_kind, num_classes, taught),
            checksum=self._data.checksum,
            trained_on=self._data.record(Record(), self._parts),
        )
        self.input_size, self.output_size = self.encoding.input_size, self.encoding.output_size
        self._inputs, self._target_shape = (
            self.encoding.inputs(layout, used[:, None]),
            answers.shape,
        )
        self._targets = np.zeros((len(self._inputs), answers.steps.values.shape[1]), np.float32)
        self._targets[due] = self.encoding.targets(answers.steps.values) * answers.counted[:, None]
        if self.class_weights:
            self._mask[due] *= answers.class_weights(self.class_weights, self.encoding, taught)
        _array_doubts.of_frames(inputs, targets, layout)
        _array_doubts.of_padding(
            layout, answers.per_sequence or (mask is None and bool(used.all()))
        )

    def _read_targets(
        self, layout: _sequences.Layout, given: Any, mask: Any
    ) -> _array_targets.Targets:
        """Returns the checked targets, and settles their kind."""
        known = self.encoding
        per_sequence = self.targets_per == "sequence"
        if not self.targets_per:
            expected = known.target_shape if known and known.per_sequence else None
            per_sequence = layout.is_per_sequence(given, expected)
        targets = _array_targets.read(layout, given, mask, per_sequence)
        kind = known.target_kind if known else self.target_kind
        if self.num_classes and kind not in ("auto", "class"):
            raise SettingError(f"@num_classes does not apply to {kind} targets.")
        if kind != "auto" or self.num_classes:
            self.target_kind = "class" if kind == "auto" else kind
            classes = known.output_size if known else self.num_classes
            return targets.checked(self.target_kind, classes or _array_targets.MOST_CLASSES, known)
        self.target_kind = kind = targets.guess_kind()
        targets = targets.checked(kind, _array_targets.MOST_GUESSED_CLASSES, None)
        if targets.counted.any() and not targets.names:
            _array_doubts.of_targets(targets.steps.values[targets.counted], kind)
        if kind == "binary" and not (per_sequence or self.targets_per or targets.shape):
            _array_doubts.of_step_targets(targets.steps.values, layout.lengths)
        return targets

    def _to_split(
        self, layout: _sequences.Layout, answers: _array_targets.Targets
    ) -> _array_split.Data:
        has_target = np.maximum.reduceat(self._mask, self._starts) > 0
        if has_target.sum() < (1 if self.encoding else 2):
            raise UserError(
                f"Only {has_target.sum()} of the sequences have a target under the mask. "
                "Training needs two, to hold one out; cut one long series into windows."
            )
        classes = answers.classes(self.target_kind)
        return _array_split.Data(
            layout.inputs.values, layout.lengths, has_target, classes, self._path
        )

    def _split(self, earlier: Record) -> np.ndarray:
        return self._data.split(
            earlier, self.validation_share, self.split_in_order, self.split_as_is
        )

    def _in(self, part: Any) -> np.ndarray:
        return self._order[self._parts[self._order] == part]

    @functools.cached_property
    def _parts(self) -> np.ndarray:
        """Each sequence's part, for the model of the encoding. What it has not met is a test."""
        if not self.split_as_is:
            return self._data.met(self.trained_on)
        is_own = self._data.checksum == self.encoding.checksum
        return self._split(Record()) if is_own else np.full(len(self._lengths), TEST)

    @functools.cached_property
    def _train(self) -> np.ndarray:
        if not len(train := self._in(TRAIN)):
            raise UserError("None of these sequences is for training; give the task to dnc.train.")
        if self.split_as_is:
            return train
        return self._data.apart(train, self._in(VALIDATION), self.split_in_order)

    def _scored(self, split: str) -> np.ndarray:
        """Returns the sequences of "validation" or "test"."""
        if len(chosen := self._in(PARTS[split])):
            if split == "validation" and len(self._in(TRAIN)):
                self._train  # noqa: B018 (it refuses windows that overlap those trained on)
            return chosen
        if split == "test" and len(self._in(VALIDATION)):
            raise SettingError(
                "These arrays have no test part: the model is trained on them, or they are the "
                "validation part that chose its checkpoint. Score @split=validation, or give new "
                "sequences. If they are new, set @split_as_is."
            )
        if len(self._in(TEST)):
            raise SettingError("These arrays are new to the model, so they are for @split=test.")
        return self._not_met(split, self._data.has_target, self._parts, "sequences")

    def default_split(self) -> str:
        return "test" if len(self._in(TEST)) else "validation"

    def _up_to_last_targets(self, lengths: np.ndarray) -> np.ndarray:
        """Tells for each step whether it is run. What follows the last target is padding."""
        counts = np.cumsum(self._mask > 0)
        in_all = np.repeat(counts[self._starts + lengths - 1], lengths)
        return (counts < in_all) | (self._mask > 0)

    def _learn_inputs(
        self, layout: _sequences.Layout, used: np.ndarray, trained: np.ndarray
    ) -> dict[str, Any]:
        """Returns the fields of an `Encoding` that the inputs settle."""
        learned = {"padding": self.padding, "pad_value": self.pad_value, "columns": layout.columns}
        if self.input_kind == "token" or self.num_tokens:
            ids = _array_encoding.tokens(layout.inputs, used[:, None], _array_targets.MOST_CLASSES)
            count = self.num_tokens or max(2, int(ids.max()) + 1)
            return learned | {"input_shift": (), "input_scale": (), "num_tokens": count}
        layout.inputs.floats(used[:, None])
        values = layout.inputs.values[trained & used]
        if not self.input_kind:
            _array_doubts.of_inputs(values, self.target_kind)
        shift, scale = _array_encoding.standardising(values, keep_bits=True)
        return learned | {"input_shift": shift, "input_scale": scale}

    def resuming(self, stored: Stored) -> Self:
        now, kept, inputs, targets = (
            self.encoding,
            Encoding(**stored["encoding"]),
            self._inputs,
            self._targets,
        )
        if now.channels() != kept.channels():
            raise SettingError(
                "This data gives another encoding than the run to resume has; give the task "
                "encoding=dnc.load(...).task.encoding, or use a new @checkpoint_dir."
            )
        if (now.input_shift, now.input_scale) != (kept.input_shift, kept.input_scale):
            inputs = (
                inputs * now.input_scale + now.input_shift - kept.input_shift
            ) / kept.input_scale
        if self.target_kind == "real" and (now.target_shift, now.target_scale) != (
            kept.target_shift,
            kept.target_scale,
        ):
            targets = np.where(self._mask[:, None] > 0, kept.targets(now.as_given(targets)), 0)
        inputs, targets = np.asarray(inputs, self._inputs.dtype), np.asarray(targets, np.float32)
        return self._with(encoding=kept, _inputs=inputs, _targets=targets)

    def for_training(self, earlier: Record) -> Self:
        data, parts = self._data, self._split(earlier)
        changes = {"checksum": data.checksum, "trained_on": data.record(earlier, parts)}
        encoding = dataclasses.replace(self.encoding, **changes, target_shape=self._target_shape)
        task = self._with(
            encoding=encoding, _parts=parts, _order=data.order(earlier, self.split_in_order)
        )
        vars(task).pop("_train", None)
        task._scored("validation")  # which refuses now, and not at the first report
        return task

    def _batch(self, chosen: np.ndarray) -> _base.Batch:
        time, tokens = int(self._lengths[chosen].max()), bool(self.encoding.num_tokens)
        batch = _base.blank(self, len(chosen), time, tokens)
        rows, positions = _base.ragged(self._lengths[chosen])
        steps = self._starts[chosen][rows] + positions
        targets = self._targets[steps]
        batch.inputs[rows, positions] = self._inputs[steps]
        batch.mask[rows, positions] = self._mask[steps]
        batch.targets[rows, positions] = targets[:, 0] if self.target_kind == "class" else targets
        return batch

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        return self._batch(rng.choice(self._train, batch_size))

    def held_out(self, split: str, limit: int | None = None) -> Iterator[_base.Batch]:
        """Yields the sequences of "validation" or, for "test", those that the model has not met."""
        chosen = self._scored(split)
        if split == "test":
            _dataset.note_left_out(
                self._data.has_target, self._data.has_target & (self._parts == TEST), "sequences"
            )
        for rows in _sequences.by_length(chosen[_base.spread(len(chosen), limit)], self._lengths):
            yield from _machine.in_parts(self._batch, rows)

    def longest_length(self) -> int:
        return int(self._lengths[self._data.has_target].max())

    def describe(self) -> str:
        """Says how the arrays were understood."""
        known, train, held = self.encoding, self._train, self._in(VALIDATION)
        inputs = f"inputs of size {self.input_size}"
        return (
            f"{len(train):,} training and {len(held):,} validation sequences of up "
            f"to {self.longest_length():,} steps; "
            f"{f'{known.num_tokens:,} tokens' if known.num_tokens else inputs}; "
            f"{self.target_kind} targets of size {self.output_size}, "
            f"one for each {'sequence' if known.per_sequence else 'step'}."
        )


class _FromFile(Arrays):
    def __init__(self, data: str, **settings: Any) -> None:
        self._path = data
        super().__init__(**settings, **_npz.read(data, ("inputs", "targets")))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ArrayFile(_Scored):
    """`Arrays` from an .npz file that holds inputs, targets, and perhaps mask and lengths.

    Attributes:
        data: The .npz file.
        target_kind: The targets' kind: binary, class, real, or auto to tell from their values.
        num_classes: The number of classes. By default, the largest label plus one.
        validation_share: The share of the data to hold out for validation.
        split_in_order: Hold out the last sequences, as for a time series, and not random ones.
        encoding: What an earlier run learned of the data.
        input_kind: The inputs' kind: real, which is the default, or token.
        num_tokens: The number of tokens. By default, the largest id plus one.
        targets_per: step or sequence. By default, the targets' shape tells.
        padding: The side that is padded: right, which is the default, left or none.
        pad_value: What the padding of the inputs holds, in place of an array of lengths.
        class_weights: balanced, or labels with their weights in the loss, as in 1:5,2:0.5.
        split_as_is: Take the split as it is, even where the model has met what is held out.
    """

    data: str | os.PathLike[str] = ""
    target_kind: str = "auto"
    num_classes: int | None = None
    validation_share: float = 0.1
    split_in_order: bool = False
    encoding: Any = dataclasses.field(default=None, metadata=_base.LEARNED, repr=False)
    input_kind: str | None = None
    num_tokens: int | None = None
    targets_per: str | None = None
    padding: str | None = None
    pad_value: float | None = None
    class_weights: Any = None
    split_as_is: bool = False

    presets: ClassVar[_base.Presets] = {
        "default": {"all": dict(optimizer="adam", num_training_iterations=5000, num_read_heads=2)}
    }

    def __post_init__(self) -> None:
        _check_settings(self)
        object.__setattr__(self, "data", _base.absolute(self.data))
        if isinstance(self.encoding, Mapping):
            object.__setattr__(self, "encoding", Encoding(**self.encoding))
        object.__setattr__(self, "encoding", known := self.encoding or self._arrays.encoding)
        stored = {
            "target_kind": known.target_kind,
            "num_classes": known.output_size,
            "input_kind": "token" if known.num_tokens else "real",
            "num_tokens": known.num_tokens,
        }
        for name, kept in stored.items():
            if (given := getattr(self, name)) not in (None, "auto", kept):
                raise SettingError(f"@{name}={given} contradicts the stored run, which has {kept}.")
        object.__setattr__(self, "target_kind", known.target_kind)

    @classmethod
    def like(cls, arrays: Arrays) -> "ArrayFile":
        """Returns what a checkpoint keeps of arrays that came from no file."""
        names = {field.name for field in dataclasses.fields(cls)} - {"data"}
        return cls(**{name: getattr(arrays, name) for name in names})

    @functools.cached_property
    def _arrays(self) -> Arrays:
        if not self.data:
            raise SettingError("The arrays task needs @data: an .npz file with inputs and targets.")
        return _FromFile(**{f.name: getattr(self, f.name) for f in dataclasses.fields(ArrayFile)})

    @property
    def input_size(self) -> int:
        return self.encoding.input_size

    @property
    def output_size(self) -> int:
        return self.encoding.output_size

    def default_split(self) -> str:
        return self._arrays.default_split()

    def _holding(self, arrays: Arrays) -> Self:
        return self._with(_arrays=arrays, encoding=arrays.encoding)

    def resuming(self, stored: Stored) -> Self:
        return self._holding(self._arrays.resuming(stored))

    def for_training(self, earlier: Record) -> Self:
        return self._holding(self._arrays.for_training(earlier))

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        return self._arrays.sample(rng, batch_size)

    def held_out(self, split: str, limit: int | None = None) -> Iterator[_base.Batch]:
        return self._arrays.held_out(split, limit)

    def longest_length(self) -> int:
        return self._arrays.longest_length()

    def describe(self) -> str:
        return self._arrays.describe()
