"""A user's checked inputs and targets, and the encoding that is learned from them."""

from typing import Any, NamedTuple

import numpy as np

from dnc._checks import SettingError, UserError
from dnc.tasks import _array_encoding, _array_guesses, _array_padding, _array_targets, _frames
from dnc.tasks._array_encoding import Encoding
from dnc.tasks._array_split import Data
from dnc.tasks._array_targets import MOST_CLASSES
from dnc.tasks._held_out import Record
from dnc.tasks._sequences import Steps


class Encoded(NamedTuple):
    """All steps, end to end, as a model takes them."""

    inputs: np.ndarray
    targets: np.ndarray
    mask: np.ndarray


class Sequences:
    """Arrays, read with the settings of a task and with its encoding, if it has one yet.

    Attributes:
        lengths: The steps up to each sequence's last target. What follows is padding.
        splitter: What divides them into parts.
    """

    def __init__(self, task: Any, path: str, given: dict[str, Any]) -> None:
        known, inputs = task.encoding, given["inputs"]
        given = {name: _frames.aligned(value, inputs) for name, value in given.items()}
        targets, mask = given["targets"], given.get("mask")
        if not known and given.get("lengths") is None:
            _frames.check_columns_are_steps(inputs)
        end_matters = _array_targets.counted_by(targets, mask).ndim < 2
        layout = _array_padding.laid_out(given, task.padding, task.pad_value, known, end_matters)
        self.layout, self._has_tokens = layout, bool(task.input_kind == "token" or task.num_tokens)
        self._read_targets(task, targets, mask)
        self.starts, answers = layout.inputs.starts, self.targets
        self._due = self.starts + layout.lengths - 1 if answers.per_sequence else slice(None)
        self._counted = np.zeros(layout.lengths.sum(), bool)
        self._counted[self._due] = answers.counted
        self._used = layout.inputs.up_to_last(self._counted)
        self.lengths = np.add.reduceat(self._used, self.starts, dtype=np.int64)
        if (count := np.count_nonzero(self.lengths)) < (1 if known else 2):
            raise UserError(
                f"Only {count} of the sequences have a target under the mask. "
                "Training needs two, to hold one out; cut one long series into windows."
            )
        layout.inputs.floats(self._used[:, None])
        self.is_rare = answers.rare_sequences(self.kind)
        classes = answers.classes(self.kind, self.is_rare)
        self.splitter = Data(
            layout.inputs.values, layout.lengths, self.lengths > 0, classes, path, task.split_as_is
        )

    def _read_targets(self, task: Any, given: Any, mask: Any) -> None:
        known, per_sequence = task.encoding, task.targets_per == "sequence"
        if not task.targets_per:
            expected = known.target_shape if known and known.per_sequence else None
            per_sequence = self.layout.is_per_sequence(given, expected)
        targets = _array_targets.read(self.layout, given, mask, per_sequence)
        kind = known.target_kind if known else task.target_kind
        if task.num_classes and kind not in ("auto", "class"):
            raise SettingError(f"@num_classes does not apply to {kind} targets.")
        is_guessed = not (known or task.targets_per or per_sequence) and kind in ("auto", "class")
        if is_guessed and self.layout.padded.size:
            _array_guesses.check_step_targets(np.asarray(given))
        if kind == "auto":
            kind = (
                "class"
                if task.num_classes
                else _array_guesses.target_kind(targets, self._has_tokens)
            )
        classes = known.output_size if known else task.num_classes or MOST_CLASSES
        self.kind, self.targets = kind, targets.checked(kind, classes, known)

    def _steps_of(self, rows: np.ndarray, steps: Steps) -> np.ndarray:
        return np.repeat(np.isin(np.arange(len(self.lengths)), rows), steps.lengths)

    def learn(self, task: Any, parts: np.ndarray, train: np.ndarray) -> Encoding:
        """Returns the encoding of a first run with this split, which trains on those rows."""
        layout, answers, used = self.layout, self.targets, self._used
        read = layout.inputs.only(used), self._counted[used], answers.steps.values[answers.counted]
        scaling: tuple[Any, Any] = (), ()
        num_tokens = None
        if self._has_tokens:
            ids = _array_encoding.tokens(layout.inputs, used[:, None], MOST_CLASSES)
            num_tokens = task.num_tokens or max(2, int(ids.max()) + 1)
        else:
            if not task.input_kind:
                _array_guesses.check_amounts(*read, self.kind)
            trained = layout.inputs.values[used & self._steps_of(train, layout.inputs)]
            scaling = _array_encoding.standardising(trained, keep_bits=True)
        causal = task.causal
        if causal is None:
            causal = not answers.per_sequence and _array_guesses.is_causal(*read)
        return Encoding(
            **answers.learn(self.kind, task.num_classes, self._steps_of(train, answers.steps)),
            input_shift=scaling[0],
            input_scale=scaling[1],
            num_tokens=num_tokens,
            columns=layout.columns,
            padding=layout.padding,
            pad_value=layout.pad_value,
            filler=_array_padding.filler_of(layout, used),
            causal=causal,
            has_rare_answers=bool(self.is_rare.any()),
            checksum=self.splitter.checksum,
            trained_on=self.splitter.record(Record(), parts),
        )

    def encoded(self, encoding: Encoding) -> Encoded:
        """Returns the steps under an encoding."""
        answers, inputs = self.targets, encoding.inputs(self.layout, self._used[:, None])
        targets = np.zeros((len(inputs), answers.steps.values.shape[1]), np.float32)
        targets[self._due] = encoding.targets(answers.steps.values) * answers.counted[:, None]
        mask = np.zeros(len(inputs), np.float32)
        mask[self._due] = answers.weights
        return Encoded(inputs, targets[:, 0] if self.kind == "class" else targets, mask)

    def weigh(self, mask: np.ndarray, weights: str, encoding: Encoding, train: np.ndarray) -> None:
        """Multiplies a mask by the weights of the classes. Balanced ones follow the split."""
        taught = self.targets.counted & self._steps_of(train, self.targets.steps)
        mask[self._due] *= self.targets.class_weights(weights, encoding, taught)
