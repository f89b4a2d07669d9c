"""A user's checked inputs and targets, and the encoding that is learned from them."""

from typing import Any

import numpy as np

from dnc._util.checks import SettingError, UserError
from dnc.tasks.data.arrays import encoding as _array_encoding
from dnc.tasks.data.arrays import guesses, padding
from dnc.tasks.data.arrays import targets as _array_targets
from dnc.tasks.data.arrays.encoding import Encoding
from dnc.tasks.data.arrays.sequences import Layout, Steps
from dnc.tasks.data.arrays.split import Data
from dnc.tasks.data.arrays.targets import MOST_CLASSES, Targets
from dnc.tasks.data.held_out import SplitRecord


def _read_targets(task: Any, layout: Layout, given: Any, mask: Any) -> Targets:
    known, per_sequence = task.encoding, task.targets_per == "sequence"
    if not task.targets_per:
        expected = known.target_shape if known and known.per_sequence else None
        per_sequence = layout.is_per_sequence(given, expected)
    targets = Targets(layout, given, mask, per_sequence)
    kind = known.target_kind if known else task.target_kind
    if task.num_classes and kind not in ("auto", "class"):
        raise SettingError(f"@num_classes does not apply to {kind} targets.")
    if kind == "auto":
        kind = "class" if task.num_classes else guesses.target_kind(targets)
    targets.take_as(kind, known.output_size if known else task.num_classes or MOST_CLASSES, known)
    return targets


class Sequences:
    """Arrays, read with the settings of a task and with its encoding, if it has one yet.

    Attributes:
        lengths: The steps up to each sequence's last target. What follows is padding.
        splitter: What divides them into parts.
    """

    def __init__(self, task: Any, path: str, given: dict[str, Any]) -> None:
        known, inputs = task.encoding, given["inputs"]
        targets, mask = given["targets"], given.get("mask")
        if not known and given.get("lengths") is None:
            guesses.check_columns_are_steps(inputs)
        end_matters = _array_targets.counted_by(targets, mask).ndim < 2
        layout = padding.laid_out(given, task.padding, task.pad_value, known, end_matters)
        answers = _read_targets(task, layout, targets, mask)
        self.layout, self.starts, self.targets = layout, layout.inputs.starts, answers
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
        is_stated = known or task.targets_per or task.target_kind == "binary"
        if layout.padded.size and not (is_stated or answers.per_sequence):
            guesses.check_step_targets(layout.padded, np.asarray(targets), answers)
        self.is_rare = answers.rare_sequences()
        classes = answers.classes(self.is_rare)
        self.splitter = Data(
            layout.inputs.values, layout.lengths, self.lengths > 0, classes, path, task.split_as_is
        )

    def _steps_of(self, rows: np.ndarray, steps: Steps) -> np.ndarray:
        return np.repeat(np.isin(np.arange(len(self.lengths)), rows), steps.lengths)

    def learn(self, task: Any, parts: np.ndarray, train: np.ndarray) -> Encoding:
        """Returns the encoding of a first run with this split, which trains on those rows."""
        layout, answers, used = self.layout, self.targets, self._used
        data, targets = layout.inputs.only(used), answers.steps.values
        scaling: tuple[Any, Any] = (), ()
        num_tokens = None
        if task.input_kind == "token" or task.num_tokens:
            ids = _array_encoding.tokens(layout.inputs, used[:, None], MOST_CLASSES)
            num_tokens = task.num_tokens or max(2, int(ids.max()) + 1)
        else:
            if not task.input_kind:
                guesses.check_amounts(layout.inputs, used, self._counted, answers)
            trained = layout.inputs.values[used & self._steps_of(train, layout.inputs)]
            scaling = _array_encoding.standardising(trained, keep_bits=True)
        causal = task.causal
        if causal is None and not answers.per_sequence:
            causal = guesses.is_causal(data, self._counted[used], targets[answers.counted])
        taught = targets[answers.counted & self._steps_of(train, answers.steps)]
        as_given = taught.astype(answers.dtype) if answers.kind == "real" else taught
        target_shift, target_scale = _array_encoding.standardising(as_given, keep_bits=False)
        return Encoding(
            target_kind=answers.kind,
            output_size=answers.output_size(task.num_classes),
            per_sequence=answers.per_sequence,
            target_shift=target_shift,
            target_scale=target_scale,
            target_shape=answers.shape,
            class_names=answers.names,
            input_shift=scaling[0],
            input_scale=scaling[1],
            num_tokens=num_tokens,
            columns=layout.columns,
            padding=layout.padding,
            pad_value=layout.pad_value,
            fillers=padding.fillers_of(data),
            causal=bool(causal),
            has_rare_answers=bool(self.is_rare.any()),
            checksum=self.splitter.checksum,
            trained_on=self.splitter.record(SplitRecord(), parts),
        )

    def encoded(self, encoding: Encoding) -> dict[str, np.ndarray]:
        """Returns the inputs, targets and mask of all steps, as a model takes them."""
        answers, inputs = self.targets, encoding.inputs(self.layout, self._used[:, None])
        targets = np.zeros((len(inputs), answers.steps.values.shape[1]), np.float32)
        targets[self._due] = encoding.targets(answers.steps.values) * answers.counted[:, None]
        mask = np.zeros(len(inputs), np.float32)
        mask[self._due] = answers.weights
        targets = targets[:, 0] if answers.kind == "class" else targets
        return dict(inputs=inputs, targets=targets, mask=mask)

    def weigh(self, mask: np.ndarray, weights: str, encoding: Encoding, train: np.ndarray) -> None:
        """Multiplies a mask by the weights of the classes. Balanced ones follow the split."""
        taught = self.targets.counted & self._steps_of(train, self.targets.steps)
        mask[self._due] *= self.targets.class_weights(weights, encoding, taught)
