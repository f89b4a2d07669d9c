"""A user's checked inputs and targets, and the encoding that is learned from them."""

from typing import Any

import numpy as np

from dnc._util.checks import SettingError, UserError
from dnc.tasks.data.arrays import guesses, padding
from dnc.tasks.data.arrays.encoding import Encoding, check_tokens, shift_and_scale
from dnc.tasks.data.arrays.sequences import Layout, Steps
from dnc.tasks.data.arrays.split import Splitter
from dnc.tasks.data.arrays.targets import MOST_CLASSES, Targets, counted_by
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
    targets.convert(kind, known.output_size if known else task.num_classes or MOST_CLASSES, known)
    return targets


class Examples:
    """A user's sequences, read with a task's settings and with its encoding, if it has one yet.

    Attributes:
        lengths: The steps up to each sequence's last target. What follows is padding.
        is_rare: Whether each sequence has a rare answer.
        splitter: Divides the sequences into training and validation.
    """

    def __init__(self, task: Any, path: str, given: dict[str, Any]) -> None:
        known, inputs = task.encoding, given["inputs"]
        raw_targets, mask = given["targets"], given.get("mask")
        if not known and given.get("lengths") is None:
            guesses.check_columns_are_steps(inputs)
        end_matters = counted_by(raw_targets, mask).ndim < 2
        layout = padding.strip(given, task.padding, task.pad_value, known, end_matters)
        targets = _read_targets(task, layout, raw_targets, mask)
        self.layout, self.starts, self.targets = layout, layout.inputs.starts, targets
        # The steps that have a target, those whose target counts, and those that the model reads.
        self._due = self.starts + layout.lengths - 1 if targets.per_sequence else slice(None)
        self._counted = np.zeros(layout.lengths.sum(), bool)
        self._counted[self._due] = targets.counted
        self._used = layout.inputs.up_to_last(self._counted)
        self.lengths = np.add.reduceat(self._used, self.starts, dtype=np.int64)
        if (count := np.count_nonzero(self.lengths)) < (1 if known else 2):
            raise UserError(
                f"Only {count} of the sequences have a target under the mask. "
                "Training needs two, to hold one out; cut one long series into windows."
            )
        layout.inputs.floats(self._used[:, None])  # refuses NaN and masked values
        is_stated = known or task.targets_per or task.target_kind == "binary"
        if layout.padded.size and not (is_stated or targets.per_sequence):
            guesses.check_step_targets(layout.padded, np.asarray(raw_targets), targets)
        self.is_rare = targets.rare_sequences()
        classes = targets.classes(self.is_rare)
        self.splitter = Splitter(task, layout.inputs, self.lengths > 0, classes, path)

    def _steps_in(self, rows: np.ndarray, steps: Steps) -> np.ndarray:
        """Tells for each step whether it belongs to one of these sequences."""
        return np.repeat(np.isin(np.arange(len(self.lengths)), rows), steps.lengths)

    def learn_encoding(self, task: Any, parts: np.ndarray, train: np.ndarray) -> Encoding:
        """Returns the encoding of a first run that has these parts, and trains on `train`."""
        layout, targets, used = self.layout, self.targets, self._used
        inputs, values = layout.inputs.only(used), targets.steps.values
        scaling: tuple[Any, Any] = (), ()
        num_tokens = None
        if task.input_kind == "token" or task.num_tokens:
            ids = check_tokens(layout.inputs, used[:, None], MOST_CLASSES)
            num_tokens = task.num_tokens or max(2, int(ids.max()) + 1)
        else:
            if not task.input_kind:
                guesses.check_real_inputs(layout.inputs, used, self._counted, targets)
            trained = layout.inputs.values[used & self._steps_in(train, layout.inputs)]
            scaling = shift_and_scale(trained, keep_bits=True)
        causal = task.causal
        if causal is None and not targets.per_sequence:
            causal = guesses.is_causal(inputs, self._counted[used], values[targets.counted])
        trained = values[targets.counted & self._steps_in(train, targets.steps)]
        if targets.kind == "real":  # their given type decides how much of a difference is rounding
            trained = trained.astype(targets.dtype)
        target_shift, target_scale = shift_and_scale(trained, keep_bits=False)
        return Encoding(
            target_kind=targets.kind,
            output_size=targets.output_size(task.num_classes),
            per_sequence=targets.per_sequence,
            target_shift=target_shift,
            target_scale=target_scale,
            target_shape=targets.shape,
            class_names=targets.names,
            input_shift=scaling[0],
            input_scale=scaling[1],
            num_tokens=num_tokens,
            columns=layout.columns,
            padding=layout.padding,
            pad_value=layout.pad_value,
            fillers=padding.unused_fillers(inputs),
            causal=bool(causal),
            has_rare_answers=bool(self.is_rare.any()),
            checksum=self.splitter.checksum,
            trained_on=self.splitter.record(SplitRecord(), parts),
        )

    def encoded(self, encoding: Encoding, weights: str | None, train: Any) -> dict[str, np.ndarray]:
        """Returns the inputs, targets and mask of all steps. Balanced `weights` follow `train`."""
        targets, inputs = self.targets, encoding.inputs(self.layout, self._used[:, None])
        values = np.zeros((len(inputs), targets.steps.values.shape[1]), np.float32)
        values[self._due] = encoding.targets(targets.steps.values) * targets.counted[:, None]
        mask = np.zeros(len(inputs), np.float32)
        mask[self._due] = targets.weights
        if weights:
            is_trained = targets.counted & self._steps_in(train, targets.steps)
            mask[self._due] *= targets.class_weights(weights, encoding, is_trained)
        values = values[:, 0] if targets.kind == "class" else values
        return dict(inputs=inputs, targets=values, mask=mask)
