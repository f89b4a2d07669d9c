"""A user's targets: where they are due, what kind they are, and what each weighs."""

import dataclasses
import math
import numbers
import re
import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np

from dnc._util.checks import SettingError, UserError, literal
from dnc.tasks import _base
from dnc.tasks.data.arrays.encoding import Encoding
from dnc.tasks.data.arrays.sequences import Layout, Steps, shape_of

MOST_CLASSES = 2**20
IGNORED_LABEL = -100  # as in PyTorch
_MOST_COMMON_SHARE = 0.75  # if a constant answer gets more sequences right, the others are rare


class Targets:
    """All targets, end to end.

    Attributes:
        weights: Each target's weight in the loss, from the mask.
        shape: The shape of one target, as it was given.
        kind: "binary", "class" or "real", once `convert` has been called.
        names: Each class's label, if the labels were text.
    """

    names: tuple[str, ...] | None = None

    def __init__(self, layout: Layout, given: Any, mask: Any, per_sequence: bool):
        read = layout.one_each if per_sequence else layout.steps
        self.steps, self.per_sequence = read("targets", given), per_sequence
        self.shape, self.dtype = self.steps.shape, self.steps.values.dtype
        self.weights = np.ones(len(self.steps.values), np.float32)
        if mask is None:
            return
        if per_sequence and shape_of(mask) != layout.lengths.shape:
            raise UserError(
                "With one target for each sequence, mask needs one weight for each. To mark "
                "padding, give lengths, such as mask.sum(1)."
            )
        weights = read("mask", mask)
        if weights.values.shape[1] != 1:
            raise UserError(f"mask has {weights.values.shape[1]} channels; it needs one a step.")
        self.weights = weights.floats()[:, 0]
        weights.refuse(self.weights[:, None] < 0, "a mask holds weights, of 0 or more")

    @property
    def counted(self) -> np.ndarray:
        return self.weights > 0

    def _labels(self, known: Encoding | None) -> Steps:
        """Returns class targets as one number each, numbered as in the `known` encoding."""
        steps, counted, names = self.steps, self.counted, known.class_names if known else None
        values, is_text, width = steps.values, self.dtype.kind == "U", steps.values.shape[1]
        if known and is_text != bool(names):
            wanted = f"text, such as {names[0]!r}" if names else "numbers"
            raise UserError(f"The labels in targets must be {wanted}, as in training.")
        if is_text:
            texts = np.array(names) if names else np.unique(values[counted])
            self.names, unknown = tuple(texts.tolist()), ~np.isin(values, texts)
            steps.refuse(unknown & counted[:, None], "the model was trained without that label")
            return dataclasses.replace(steps, values=np.searchsorted(texts, values))
        if width == 1:
            self.weights[values[:, 0].astype(np.float64) == IGNORED_LABEL] = 0
            return steps
        if known and width not in (known.output_size, math.prod(known.target_shape)):
            raise UserError(f"targets is one-hot of {width} classes, not {known.output_size}.")
        bits, rule = steps.floats(counted[:, None]), "class targets are a label or a one-hot vector"
        steps.refuse((bits != 0) & (bits != 1), rule)
        steps.refuse(((bits.sum(1) != 1) & counted)[:, None], rule + " with a single 1")
        return Steps("targets", bits.argmax(1)[:, None], steps.lengths)

    def convert(self, kind: str, classes: int, known: Encoding | None) -> None:
        """Checks the targets, and makes them float64, with zeros where they do not count."""
        if self.dtype.kind == "U" and (kind != "class" or self.steps.values.shape[1] != 1):
            raise UserError("targets holds text, which can only be one class label each.")
        steps = self._labels(known) if kind == "class" else self.steps
        steps.floats(self.counted[:, None])
        values = np.where(self.counted[:, None], steps.values, 0).astype(np.float64)
        if kind == "binary":
            steps.refuse((values != 0) & (values != 1), "binary targets are 0 or 1")
        if kind == "class":
            more = "" if known else "number them so; for amounts, set @target_kind=real; "
            steps.refuse(
                (values < 0) | (values >= classes) | (values != np.round(values)),
                f"class labels are whole numbers from 0 to {classes - 1} "
                f"({more}to skip a label, give it a 0 in mask)",
            )
        self.kind, self.steps = kind, dataclasses.replace(steps, values=values)

    def output_size(self, num_classes: int | None) -> int:
        size = math.prod(self.shape)
        if self.kind == "class":
            size = num_classes or max(2, size, int(self.steps.values.max()) + 1)
        if self.names and size != len(self.names):
            raise UserError(f"targets has {len(self.names)} different labels, but needs {size}.")
        return size

    def rare_sequences(self) -> np.ndarray:
        """Tells which sequences the commonest answer gets wrong, if those are few."""
        values, scored = self.steps.values, self.steps.any_in_each(self.counted)
        if self.kind == "real":
            return np.zeros_like(scored)
        if self.kind == "class":
            commonest = np.bincount(values[self.counted, 0].astype(np.int64)).argmax()
        else:
            commonest = values[self.counted].mean(0).round()
        differs = self.steps.any_in_each((values != commonest).any(1) & self.counted)
        return differs & (1 - differs[scored].mean() > _MOST_COMMON_SHARE)

    def classes(self, is_rare: np.ndarray) -> np.ndarray:
        """Returns each (sequence, class) that occurs. Several bits count as rare or common."""
        sequences = np.repeat(np.arange(len(self.steps.lengths)), self.steps.lengths)
        is_label = self.kind != "real" and self.steps.values.shape[1] == 1
        labels = self.steps.values[:, 0].astype(np.int64) if is_label else is_rare[sequences]
        pairs = np.unique((sequences * MOST_CLASSES + labels)[self.counted])
        return np.stack(np.divmod(pairs, MOST_CLASSES), 1)

    def class_weights(self, text: str, encoding: Encoding, trained: np.ndarray) -> np.ndarray:
        """Returns each checked target's weight, from "balanced" or text such as "1:5,2:0.5"."""
        if encoding.target_kind == "real" or self.steps.values.shape[1] > 1:
            raise SettingError("@class_weights needs class labels, or one bit for each target.")
        labels = self.steps.values[:, 0].astype(np.int64)
        names = encoding.class_names or tuple(map(str, range(max(2, encoding.output_size))))
        if text.strip().lower() != "balanced":
            return _stated_weights(text, names)[labels]
        counts = np.bincount(labels[trained if trained.any() else self.counted], None, len(names))
        return (counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1)))[labels]


def _stated_weights(text: str, names: tuple[str, ...]) -> np.ndarray:
    weights, places = np.ones(len(names)), {name: place for place, name in enumerate(names)}
    for part in text.split(","):
        label, _, weight = (each.strip() for each in part.rpartition(":"))
        is_number = re.fullmatch(r"\d*\.?\d+(e[-+]?\d+)?", weight)
        if label not in places or not (is_number and 1e-30 < float(weight) < 1e30):
            raise SettingError(
                f"@class_weights has {literal(repr(part))}, but must be balanced, or labels of the "
                f"data with weights above 0, as in {literal(names[-1])}:5,{literal(names[0])}:0.5."
            )
        weights[places[label]] = float(weight)
    return weights


def has_ignored_labels(values: np.ndarray) -> bool:
    """Tells whether values are whole numbers from 0, with -100 for some that do not count."""
    if values.dtype.kind not in "if" or not (gaps := values == IGNORED_LABEL).any():
        return False
    return bool((gaps | (values == abs(values.round()))).all())


def counted_by(targets: Any, mask: Any) -> np.ndarray:
    """Returns which targets of one array count, by a mask or labels of -100; or True if all do."""
    if -1 in shape_of(given := targets if mask is None else mask):
        return np.array(True)
    values = np.asarray(given)
    if mask is None:
        return values != IGNORED_LABEL if has_ignored_labels(values) else np.array(True)
    return np.array(True) if (values != 0).all() else values != 0


def weights_as_text(weights: Any) -> str | None:
    """Returns weights as a flag gives them, from text, a mapping, or a weight for each class."""
    if weights is None or isinstance(weights, str):
        return weights
    pairs = weights.items() if hasattr(weights, "items") else enumerate(np.ravel(weights))
    return ",".join(f"{_label(label)}:{weight}" for label, weight in pairs)


def _label(key: Any) -> str:
    """Returns a label as text, in which 1.0 and True are 1."""
    return f"{float(key):.15g}" if isinstance(key, numbers.Real | np.bool) else str(key)


def tally_classes(batch: _base.Batch, outputs: np.ndarray) -> dict[str, float]:
    """Counts each class's labels, and the correct predictions. Each bit is two classes."""
    labels, outputs = batch.targets[batch.mask > 0].astype(np.int64), outputs[batch.mask > 0]
    is_right = labels == (outputs.argmax(1) if labels.ndim == 1 else outputs > 0)
    if labels.ndim > 1:
        labels += 2 * np.arange(labels.shape[1])
    return {
        f"{name} {label}": count
        for name, each in (("due", labels), ("right", labels[is_right]))
        for label, count in zip(*np.unique(each, return_counts=True), strict=True)
    }


def balanced_accuracy(totals: Mapping[str, float]) -> float:
    """Returns the mean, over the classes that were tallied, of the share predicted correctly."""
    due = [name for name in totals if name.startswith("due ")]
    return statistics.fmean(totals.get(n.replace("due", "right"), 0) / totals[n] for n in due)
