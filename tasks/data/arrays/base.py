"""What `Arrays` and `ArrayFile` both do with their sequences: split, batch and score them."""

import dataclasses
import functools
import io
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from dnc._util.checks import SettingError
from dnc.tasks import _base
from dnc.tasks._capabilities import Model, Predicts, Reply
from dnc.tasks.data import dataset
from dnc.tasks.data.arrays import npz, prediction, sequences, targets
from dnc.tasks.data.arrays.data import Sequences
from dnc.tasks.data.arrays.encoding import Encoding
from dnc.tasks.data.arrays.padding import checked_value
from dnc.tasks.data.dataset import DataSet, Stored
from dnc.tasks.data.held_out import PARTS, TEST, TRAIN, VALIDATION, SplitRecord

_FEWEST_RARE = 32  # sequences with a rare answer, in a sample of the validation part


class ArrayTask(DataSet, Predicts):
    """A task of arrays. Only its batches need the data; the rest is in its encoding."""

    class_weights: Any
    validation_share: float
    split_in_order: bool
    padding: str | None
    pad_value: float | None
    data: str | os.PathLike[str] = ""
    ignore_other_arrays = False
    _data: Sequences
    per_file_settings = "split_as_is", "ignore_other_arrays"
    prediction_names = "predictions(,lengths)?(,classes)?"

    @property
    def input_size(self) -> int:
        return self.encoding.input_size

    @property
    def output_size(self) -> int:
        return self.encoding.output_size

    @property
    def trained_on(self) -> SplitRecord:  # type: ignore[override]
        return self.encoding.trained_on

    @property
    def _is_balanced(self) -> bool:
        return bool(self.class_weights) or self.encoding.has_rare_answers

    @property
    def goal(self) -> str | None:
        if self.target_kind == "real":
            return None
        return "balanced_accuracy" if self._is_balanced else "sequence_accuracy"

    def tally(self, batch: _base.Batch, outputs: np.ndarray) -> dict[str, float]:
        """Restates the errors of real targets in their own units, or counts each class."""
        if self.target_kind == "real":
            return _base.errors(batch, outputs, self.encoding.target_scale)
        return targets.tally_classes(batch, outputs) if self._is_balanced else {}

    def summarise(self, totals: Mapping[str, float]) -> dict[str, Any]:
        if not self._is_balanced:
            return {}
        return {"balanced_accuracy": targets.balanced_accuracy(totals)}

    def as_given(self, batch: Any, row: int, values: np.ndarray) -> np.ndarray:
        return self.encoding.as_given(values)

    def _split(self, earlier: SplitRecord) -> np.ndarray:
        return self._data.splitter.split(earlier, self.validation_share, self.split_in_order)

    @functools.cached_property
    def _parts(self) -> np.ndarray:
        """Each sequence's part, for the model of the encoding. What it has not met is a test."""
        return self._data.splitter.met(self.trained_on)

    @functools.cached_property
    def _order(self) -> np.ndarray:
        return self._data.splitter.order(self.trained_on, self.split_in_order)

    @functools.cached_property
    def _steps(self) -> dict[str, np.ndarray]:
        steps = self._data.encoded(self.encoding)
        if self.class_weights:
            self._data.weigh(steps["mask"], self.class_weights, self.encoding, self._train)
        return steps

    @functools.cached_property
    def _train(self) -> np.ndarray:
        """The training part, without windows that overlap held-out ones."""
        train = self._in(TRAIN)
        if not len(train):
            return train
        return self._data.splitter.apart(train, self._in(VALIDATION), self.split_in_order)

    def _in(self, part: Any) -> np.ndarray:
        return self._order[self._parts[self._order] == part]

    def _scored(self, split: str) -> np.ndarray:
        """Returns the sequences of a split."""
        if len(chosen := self._in(PARTS[split])):
            if split == "validation":
                self._train  # noqa: B018 (it refuses windows that overlap those trained on)
            return chosen
        if split == "test" and len(self._in(VALIDATION)):
            raise SettingError(
                "These arrays have no test part: the model is trained on them, or they are the "
                "validation part that chose its checkpoint. Score @split=validation, or give new "
                "sequences."
            )
        if len(self._in(TEST)):
            raise SettingError("These arrays are new to the model, so they are for @split=test.")
        return self._unseen(split, self._data.lengths > 0, self._parts, "sequences")

    def default_split(self) -> str:
        return "test" if len(self._in(TEST)) else "validation"

    def _learn(self) -> None:
        """Splits the data for a model that has met none of it, and learns its encoding."""
        order = self._data.splitter.order(SplitRecord(), self.split_in_order)
        vars(self).update(_parts=self._split(SplitRecord()), _order=order)
        vars(self).update(encoding=self._data.learn(self, self._parts, self._train))
        self._steps  # noqa: B018 (it refuses bad values)

    def _under(self, encoding: Encoding, **members: Any) -> Self:
        """Returns a copy that shares the data, and nothing that was worked out from it."""
        task = self._with(_data=self._data, encoding=encoding)
        for name in "_parts", "_order", "_steps", "_train":
            vars(task).pop(name, None)
        return task._with(**members)

    def with_record(self, record: SplitRecord) -> Self:
        encoding = dataclasses.replace(self.encoding, trained_on=record)
        return self._under(encoding, _steps=self._steps)

    def resuming(self, stored: Stored) -> Self:
        now, kept = self.encoding, Encoding(**stored["encoding"])
        if not now.has_channels_of(kept):
            raise SettingError(
                "This data gives another encoding than the run to resume has; give the task "
                "encoding=dnc.load(...).task.encoding, or use a new @checkpoint_dir."
            )
        kept = dataclasses.replace(kept, padding=now.padding, pad_value=now.pad_value)
        return self._under(kept, causal=self.causal and kept.causal)

    def for_training(self, earlier: SplitRecord) -> Self:
        splitter, parts = self._data.splitter, self._split(earlier)
        is_own, has_rare = splitter.checksum == self.encoding.checksum, self._data.is_rare.any()
        encoding = dataclasses.replace(
            self.encoding,
            has_rare_answers=self.encoding.has_rare_answers if is_own else bool(has_rare),
            checksum=splitter.checksum,
            trained_on=splitter.record(earlier, parts),
            target_shape=self._data.targets.shape,
        )
        order = splitter.order(earlier, self.split_in_order)
        task = self._under(encoding, _parts=parts, _order=order, _steps=self._steps)
        task._scored("validation")  # which refuses now, and not at the first report
        return task

    def _batch(self, chosen: np.ndarray) -> _base.Batch:
        lengths, tokens = self._data.lengths[chosen], bool(self.encoding.num_tokens)
        batch = _base.blank(self, len(chosen), int(lengths.max()), tokens)
        rows, positions = _base.ragged(lengths)
        steps = self._data.starts[chosen][rows] + positions
        for name, values in self._steps.items():
            getattr(batch, name)[rows, positions] = values[steps]
        return batch

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        if not len(self._train):  # a user's own loop is training on new data
            self.adopt_split(self.for_training(self.trained_on))
        return self._batch(rng.choice(self._train, batch_size))

    def held_out(self, split: str, limit: int | None = None) -> Iterator[_base.Batch]:
        """Yields the sequences of "validation" or, for "test", those that the model has not met."""
        chosen, data = self._scored(split), self._data
        if split == "test":
            asked = data.lengths > 0
            dataset.note_left_out(asked, asked & (self._parts == TEST), "sequences")
        elif limit and self.encoding.has_rare_answers and data.is_rare[chosen].any():
            # A sample without enough of the rare answers would rank a constant answer first.
            limit = max(limit, math.ceil(_FEWEST_RARE / data.is_rare[chosen].mean()))
            chosen = chosen[np.argsort(~data.is_rare[chosen], stable=True)]
        for rows in sequences.by_length(chosen[_base.spread(len(chosen), limit)], data.lengths):
            yield self._batch(rows)

    def longest_length(self) -> int:
        return int(self._data.lengths.max())

    def predict(self, model: Model, inputs: Any, lengths: Any = None, **options: Any) -> Any:
        side, value = options.pop("padding", None), options.pop("pad_value", None)
        if side is None and value is None:
            side, value = self.padding, self.pad_value
        arrays, value = {"inputs": inputs, "lengths": lengths}, checked_value(side, value)
        return prediction.predict(model, self.encoding, arrays, side, value, **options)

    def predict_file(self, model: Model, path: Path, **options: Any) -> tuple[bytes, Reply]:
        arrays = npz.read(os.fspath(self.data), ("inputs",), self.ignore_other_arrays)
        values = prediction.predict(
            model, self.encoding, arrays, self.padding, self.pad_value, **options
        )
        written: dict[str, Any] = {"predictions": values}
        if "lengths" in arrays:
            written["lengths"] = arrays["lengths"]
        if options.get("probabilities") and self.encoding.class_names:
            written["classes"] = np.array(self.encoding.class_names)
        np.savez(buffer := io.BytesIO(), **written)
        shape = list(values.shape)
        text = f"Wrote predictions of shape {shape} to {path}"
        return buffer.getvalue(), Reply({"predict": str(path), "shape": shape}, text)

    def describe(self) -> str:
        """Says how the arrays were understood."""
        known, train, held = self.encoding, self._train, self._in(VALIDATION)
        inputs = f"inputs of size {self.input_size}"
        return (
            f"{len(train):,} training and {len(held):,} validation sequences of up "
            f"to {self.longest_length():,} steps; "
            f"{f'{known.num_tokens:,} tokens' if known.num_tokens else inputs}; "
            f"{self.target_kind} targets of size {self.output_size}, "
            f"one for each {'sequence' if known.per_sequence else 'step'}"
            f"{', which later inputs give away' * self.causal}."
        )
