"""What `Arrays` and `ArrayFile` share: their settings, and splitting, batching and scoring."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from dnc._util import checks
from dnc._util.checks import SettingError
from dnc.tasks import _base
from dnc.tasks._capabilities import Model, Predicts
from dnc.tasks.data import dataset
from dnc.tasks.data.arrays import prediction, sequences, targets
from dnc.tasks.data.arrays.encoding import Encoding
from dnc.tasks.data.arrays.examples import Examples
from dnc.tasks.data.arrays.padding import check_pad_value
from dnc.tasks.data.dataset import DataSet, Stored
from dnc.tasks.data.held_out import PARTS, TEST, TRAIN, VALIDATION, SplitRecord

_FEWEST_RARE = 32  # sequences with a rare answer, in a sample of the validation part
_CHOICES = {"input_kind": ("real", "token"), "targets_per": ("step", "sequence")}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ArrayTask(DataSet, Predicts):
    """A task of arrays. Only its batches need the data; all else comes from its encoding."""

    target_kind: str = "auto"
    num_classes: int | None = None
    validation_share: float = 0.1
    split_in_order: bool = False
    encoding: Encoding = _base.learned()
    input_kind: str | None = None
    num_tokens: int | None = None
    targets_per: str | None = None
    padding: str | None = None
    pad_value: float | None = None
    class_weights: Any = None
    split_as_is: bool = False
    causal: bool | None = None

    _kept = ("_examples",)

    @functools.cached_property
    def _examples(self) -> Examples:
        raise NotImplementedError

    def _check_settings(self) -> None:
        checks.choice("target_kind", self.target_kind, ("auto", *_base.TARGET_KINDS))
        for name, choices in _CHOICES.items():
            if getattr(self, name) is not None:
                checks.choice(name, getattr(self, name), choices)
        checks.number(self, "validation_share", below=1)
        checks.switches(self, "split_in_order", "split_as_is")
        if self.causal is not None:
            checks.switches(self, "causal")
        for name in "num_classes", "num_tokens":
            if getattr(self, name) is not None:
                checks.integers(self, name, least=2, most=targets.MOST_CLASSES)
        if self.num_tokens and self.input_kind == "real":
            raise SettingError("@num_tokens does not apply to real inputs.")
        vars(self)["pad_value"] = check_pad_value(self.padding, self.pad_value)
        vars(self)["class_weights"] = targets.weights_as_text(self.class_weights)

    def _resolve_encoding(self) -> None:
        """Learns an encoding unless one was given, and fills in the settings that it decides."""
        if isinstance(self.encoding, Mapping):
            vars(self)["encoding"] = Encoding(**self.encoding)
        elif not self.encoding:
            splitter, empty = self._examples.splitter, SplitRecord()
            vars(self).update(_parts=splitter.split(empty), _order=splitter.order(empty))
            vars(self)["encoding"] = self._examples.learn_encoding(self, self._parts, self._train)
            self._steps  # noqa: B018 (refuses bad values now)
        known = self.encoding
        decided = {
            "target_kind": known.target_kind,
            "num_classes": known.output_size,
            "input_kind": "token" if known.num_tokens else "real",
            "num_tokens": known.num_tokens,
        }
        for name, kept in decided.items():
            if (given := getattr(self, name)) not in (None, "auto", kept):
                raise SettingError(f"@{name}={given} contradicts the stored run, which has {kept}.")
        causal = known.causal if self.causal is None else self.causal
        vars(self).update(target_kind=known.target_kind, causal=causal)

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
        """Whether the task is judged by balanced accuracy."""
        return bool(self.class_weights) or self.encoding.has_rare_answers

    @property
    def goal(self) -> str | None:
        if self.target_kind == "real":
            return None
        return "balanced_accuracy" if self._is_balanced else "sequence_accuracy"

    def tally(self, batch: _base.Batch, outputs: np.ndarray) -> dict[str, float]:
        """Sums the errors of real targets in their own units, or counts each class's hits."""
        if self.target_kind == "real":
            return _base.errors(batch, outputs, self.encoding.target_scale)
        return targets.tally_classes(batch, outputs) if self._is_balanced else {}

    def summarise(self, totals: Mapping[str, float]) -> dict[str, Any]:
        if not self._is_balanced:
            return {}
        return {"balanced_accuracy": targets.balanced_accuracy(totals)}

    def as_given(self, batch: Any, row: int, values: np.ndarray) -> np.ndarray:
        return self.encoding.as_given(values)

    @functools.cached_property
    def _parts(self) -> np.ndarray:
        """Each sequence's part. One that the encoding's model has not seen is in the test."""
        return self._examples.splitter.seen(self.trained_on)

    @functools.cached_property
    def _order(self) -> np.ndarray:
        return self._examples.splitter.order(self.trained_on)

    @functools.cached_property
    def _steps(self) -> dict[str, np.ndarray]:
        """The encoded inputs, targets and mask of all sequences, end to end."""
        train = self._train if self.class_weights else None
        return self._examples.encoded(self.encoding, self.class_weights, train)

    @functools.cached_property
    def _train(self) -> np.ndarray:
        """The training part, without windows that overlap held-out ones."""
        train, validation = self._in_part(TRAIN), self._in_part(VALIDATION)
        return self._examples.splitter.without_overlaps(train, validation)

    def _in_part(self, part: Any) -> np.ndarray:
        return self._order[self._parts[self._order] == part]

    def _scored(self, split: str) -> np.ndarray:
        if len(chosen := self._in_part(PARTS[split])):
            if split == "validation":
                self._train  # noqa: B018 (refuses windows that overlap those trained on)
            return chosen
        if split == "test" and len(self._in_part(VALIDATION)):
            raise SettingError(
                "These arrays have no test part: the model is trained on them, or they are the "
                "validation part that chose its checkpoint. Score @split=validation, or give new "
                "sequences."
            )
        if len(self._in_part(TEST)):
            raise SettingError("These arrays are new to the model, so they are for @split=test.")
        return self._unseen(split, self._examples.lengths > 0, self._parts, "sequences")

    def default_split(self) -> str:
        return "test" if len(self._in_part(TEST)) else "validation"

    def with_record(self, record: SplitRecord) -> Self:
        encoding = dataclasses.replace(self.encoding, trained_on=record)
        return self._with(encoding=encoding, _steps=self._steps)

    def resuming(self, stored: Stored) -> Self:
        now, kept = self.encoding, Encoding(**stored["encoding"])
        if not now.has_channels_of(kept):
            raise SettingError(
                "This data gives another encoding than the run to resume has; give the task "
                "encoding=dnc.load(...).task.encoding, or use a new @checkpoint_dir."
            )
        kept = dataclasses.replace(kept, padding=now.padding, pad_value=now.pad_value)
        return self._with(
            encoding=kept, causal=self.causal and kept.causal, _examples=self._examples
        )

    def for_training(self, earlier: SplitRecord) -> Self:
        splitter, has_rare = self._examples.splitter, self._examples.is_rare.any()
        parts, is_own = splitter.split(earlier), splitter.checksum == self.encoding.checksum
        encoding = dataclasses.replace(
            self.encoding,
            has_rare_answers=self.encoding.has_rare_answers if is_own else bool(has_rare),
            checksum=splitter.checksum,
            trained_on=splitter.record(earlier, parts),
            target_shape=self._examples.targets.shape,
        )
        order = splitter.order(earlier)
        task = self._with(encoding=encoding, _parts=parts, _order=order, _steps=self._steps)
        task._scored("validation")  # refuses an empty part now, and not at the first report
        return task

    def _batch(self, chosen: np.ndarray) -> _base.Batch:
        lengths, tokens = self._examples.lengths[chosen], bool(self.encoding.num_tokens)
        batch = _base.blank(self, len(chosen), int(lengths.max()), tokens)
        rows, positions = _base.ragged(lengths)
        steps = self._examples.starts[chosen][rows] + positions
        for name, values in self._steps.items():
            getattr(batch, name)[rows, positions] = values[steps]
        return batch

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        if not len(self._train):  # a user's own loop is training on new data
            self.adopt_split(self.for_training(self.trained_on))
        return self._batch(rng.choice(self._train, batch_size))

    def held_out(self, split: str, limit: int | None = None) -> Iterator[_base.Batch]:
        """Yields the sequences of "validation" or, for "test", those that are new to the model."""
        chosen, examples = self._scored(split), self._examples
        if split == "test":
            asked = examples.lengths > 0
            dataset.note_left_out(asked, asked & (self._parts == TEST), "sequences")
        elif limit and self.encoding.has_rare_answers and examples.is_rare[chosen].any():
            # A sample without enough of the rare answers would rank a constant answer first.
            limit = max(limit, math.ceil(_FEWEST_RARE / examples.is_rare[chosen].mean()))
            chosen = chosen[np.argsort(~examples.is_rare[chosen], stable=True)]
        for rows in sequences.by_length(chosen[_base.spread(len(chosen), limit)], examples.lengths):
            yield self._batch(rows)

    def longest_length(self) -> int:
        return int(self._examples.lengths.max())

    def predict(self, model: Model, inputs: Any, lengths: Any = None, **options: Any) -> Any:
        return prediction.predict(model, self, {"inputs": inputs, "lengths": lengths}, **options)

    def describe(self) -> str:
        """Says how the arrays were understood."""
        if new := len(self._in_part(TEST)):
            return f"{new:,} sequences are new to the model."
        known, train, held = self.encoding, self._train, self._in_part(VALIDATION)
        inputs = f"inputs of size {self.input_size}"
        return (
            f"{len(train):,} training and {len(held):,} validation sequences of up "
            f"to {self.longest_length():,} steps; "
            f"{f'{known.num_tokens:,} tokens' if known.num_tokens else inputs}; "
            f"{self.target_kind} targets of size {self.output_size}, "
            f"one for each {'sequence' if known.per_sequence else 'step'}"
            f"{', which later inputs give away' * bool(self.causal)}."
        )
