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

_WORDS = {
    "input_kind": ("real", "token"),
    "targets_per": ("step", "sequence"),
    "padding": ("right", "left", "none"),
}
# The settings that version 0.1.0 lacked.
_LATER = (*_WORDS, "num_tokens", "pad_value", "class_weights")


def _check_settings(task: Any) -> None:
    _checks.choice("target_kind", task.target_kind, ("auto", *_base.TARGET_KINDS))
    for name, words in _WORDS.items():
        if getattr(task, name) is not None:
            _checks.choice(name, getattr(task, name), words)
    _checks.number(task, "validation_share", below=1)
    _checks.switches(task, "split_in_order")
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
    """

    _source = 0

    def __init__(
        self,
        inputs: Any,
        targets: Any,
        mask: Any = None,
        lengths: Any = None,
        *,
        target_kind: str = "auto",
        num_classes: int | None = None,
        validation_share: float = _array_split.DEFAULT_SHARE,
        split_in_order: bool = False,
        encoding: Encoding | None = None,
        input_kind: str | None = None,
        num_tokens: int | None = None,
        targets_per: str | None = None,
        padding: str | None = None,
        pad_value: float | None = None,
        class_weights: Any = None,
    ) -> None:
        self.target_kind, self.num_classes, self.targets_per = target_kind, num_classes, targets_per
        self.input_kind, self.num_tokens, self.encoding = input_kind, num_tokens, encoding
        self.validation_share, self.split_in_order = validation_share, split_in_order
        self.padding, self.pad_value, self.class_weights = padding, pad_value, class_weights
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
        self._split_sequences(layout)

        trained = np.isin(np.arange(len(self._lengths)), self._split.train)
        taught = answers.counted & np.repeat(trained, answers.steps.lengths)
        self.encoding = encoding or Encoding(
            **self._learn_inputs(layout, used, np.repeat(trained, layout.lengths)),
            **answers.learn(self.target_kind, num_classes, taught),
            checksum=self._data.checksum,
            trained_on=self._data.to_train(self._asked, self._asked, self._data.checksum),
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_split" not in state:  # a pickle of version 0.1.0, which kept no inputs as given
            is_new = state["_checksum"] != state["encoding"].checksum
            test = state["_scored" if is_new else "_validation"]
            state["_split"] = _array_split.Split(state["_train"], state["_validation"], test)
            has_target = np.isin(np.arange(len(state["_lengths"])), state["_scored"])
            data = _array_split.Data.of(state["_inputs"], state["_lengths"], has_target)
            state["_data"] = data._replace(checksum=state["_checksum"])
            state |= dict.fromkeys((*_LATER, "_target_shape"))
        vars(self).update(state)

    @property
    def _asked(self) -> _array_split.Record:
        return _array_split.Record(self.validation_share, self.split_in_order, self._source)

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

    def _split_sequences(self, layout: _sequences.Layout) -> None:
        has_target = np.maximum.reduceat(self._mask, self._starts) > 0
        if has_target.sum() < (1 if self.encoding else 2):
            raise UserError(
                f"Only {has_target.sum()} of the sequences have a target under the mask. "
                "Training needs two, to hold one out; cut one long series into windows."
            )
        self._data = _array_split.Data.of(layout.inputs.values, layout.lengths, has_target)
        if known := self.encoding:
            earlier = known.trained_on or self._asked
            self._split = self._data.to_score(self._asked, earlier, known.checksum)
        else:
            self._split = self._data.split(self._asked)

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

    def for_training(self, resumed: Stored = None) -> Self:
        task, data, known = self, self._data, self.encoding
        if resumed:
            known = Encoding(**resumed["encoding"])
            if self.encoding.is_successor_of(known):
                task = self._scaled_as(known)
            else:
                _dataset.require_same("encoding", self.encoding.meaning(), known.meaning())
            data.to_score(self._asked, known.trained_on, known.checksum)  # for its warnings
            if not data.begins_with(known.trained_on, known.checksum):
                _dataset.warn_of_resuming()
        record = data.to_train(self._asked, known.trained_on or self._asked, known.checksum)
        if not len((split := data.split(record)).train):
            raise UserError("Fine-tuning needs two sequences with a target, to hold one out.")
        shape = self._target_shape if known.target_shape is None else known.target_shape
        changes = {"checksum": data.checksum, "trained_on": record, "target_shape": shape}
        return task._with(
            encoding=dataclasses.replace(task.encoding, **changes),
            validation_share=record.validation_share,
            split_in_order=record.split_in_order,
            _split=split,
        )

    def _scaled_as(self, earlier: Encoding) -> Self:
        """Returns the task under the scales of version 0.1.0, which let padding set them."""
        now, targets = self.encoding, self._targets
        names = "input_shift", "input_scale", "target_shift", "target_scale"
        scaled = dataclasses.replace(now, **{name: getattr(earlier, name) for name in names})
        as_given = self._inputs * now.input_scale + now.input_shift
        inputs = (as_given - scaled.input_shift) / scaled.input_scale
        if self.target_kind == "real":
            targets = np.where(self._mask[:, None] > 0, scaled.targets(now.as_given(targets)), 0)
        return self._with(encoding=scaled, _inputs=np.float32(inputs), _targets=np.float32(targets))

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
        return self._batch(rng.choice(self._split.train, batch_size))

    def held_out(self, split: str, limit: int | None = None) -> Iterator[_base.Batch]:
        """Yields the held-out sequences. "test" adds any that the run has never met."""
        chosen = self._split.test if split == "test" else self._split.validation
        for rows in _sequences.by_length(chosen[_base.spread(len(chosen), limit)], self._lengths):
            yield from _machine.in_parts(self._batch, rows)

    def longest_length(self) -> int:
        return int(self._lengths[np.concatenate(self._split)].max())

    def describe(self) -> str:
        """Says how the arrays were understood."""
        known, split = self.encoding, self._split
        inputs = f"inputs of size {self.input_size}"
        return (
            f"{len(split.train):,} training and {len(split.validation):,} held-out sequences of up "
            f"to {self.longest_length():,} steps; "
            f"{f'{known.num_tokens:,} tokens' if known.num_tokens else inputs}; "
            f"{self.target_kind} targets of size {self.output_size}, "
            f"one for each {'sequence' if known.per_sequence else 'step'}."
        )


class _FromFile(Arrays):
    def __init__(self, data: str, **settings: Any) -> None:
        self._source = _array_split.source_of(data)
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
    """

    data: str | os.PathLike[str] = ""
    target_kind: str = "auto"
    num_classes: int | None = None
    validation_share: float = _array_split.DEFAULT_SHARE
    split_in_order: bool = False
    encoding: Any = dataclasses.field(default=None, metadata=_base.LEARNED, repr=False)
    input_kind: str | None = None
    num_tokens: int | None = None
    targets_per: str | None = None
    padding: str | None = None
    pad_value: float | None = None
    class_weights: Any = None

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
        names = "validation_share", "split_in_order", "encoding", *_LATER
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

    def for_training(self, resumed: Stored = None) -> Self:
        arrays = self._arrays.for_training(resumed)
        names = "encoding", "validation_share", "split_in_order"
        return self._with(_arrays=arrays, **{name: getattr(arrays, name) for name in names})

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        return self._arrays.sample(rng, batch_size)

    def held_out(self, split: str, limit: int | None = None) -> Iterator[_base.Batch]:
        return self._arrays.held_out(split, limit)

    def longest_length(self) -> int:
        return self._arrays.longest_length()

    def describe(self) -> str:
        return self._arrays.describe()
