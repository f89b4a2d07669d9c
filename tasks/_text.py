"""Predicting the next character of a user's text."""

import dataclasses
import functools
import math
import os
import unicodedata
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from dnc import _checks, _machine
from dnc._checks import SettingError, UserError
from dnc.tasks import _base, _dataset, _text_files
from dnc.tasks._dataset import DataSet, Stored

_MOST_BYTES = 2**30
_FEWEST_CHARACTERS = 100
_CHARACTERS_AT_A_TIME = 2**20
_HELD_OUT_BATCH = 16


def plain(text: str) -> str:
    """Returns a text with one kind of line end, and each accented letter in one form."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


@dataclasses.dataclass(frozen=True)
class Record:
    """Which characters a run was trained on.

    Attributes:
        validation_from: The place at which the validation part begins; and `test_from` the test's.
        checksum: Of the characters before the test part.
        shares: The settings that made this split.
        trained_until: The latest `validation_from` of any run of this model on this text.
    """

    validation_from: int
    test_from: int
    checksum: int
    shares: tuple[float, ...]
    trained_until: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Text(DataSet):
    """Passages of a text, one character a step, with the next character as each step's target.

    The start of the file is trained on, what follows is for validation, and the end for the test.

    Attributes:
        data: The text file.
        passage_length: The characters of a text that are read from one empty memory. By default,
            2,000.
        validation_share: The share of the data to hold out for validation.
        test_share: The share at the end to hold out for the test.
        vocabulary: The characters, in the order of their tokens. By default, the file's.
        trained_on: Which part of the text an earlier run was trained on.
    """

    data: str | os.PathLike[str] = ""
    passage_length: int = 2000
    validation_share: float = 0.05
    test_share: float = 0.05
    vocabulary: tuple[str, ...] = dataclasses.field(default=(), metadata=_base.LEARNED, repr=False)
    trained_on: Any = dataclasses.field(default=None, metadata=_base.LEARNED, repr=False)

    target_kind = "class"
    goal = None
    length_settings: ClassVar[tuple[str, ...]] = ("passage_length",)
    presets: ClassVar[_base.Presets] = {
        "default": {
            "all": dict(
                token_embedding_size=32,
                hidden_size=128,
                memory_size=16,
                word_size=16,
                num_read_heads=2,
                chunk_length=50,
                optimizer="adam",
                base_learning_rate=0.01,
                weight_decay=0.05,
                num_training_iterations=5000,
                decay_iterations=5000,
                report_interval=200,
                report_sequences=16,
            )
        }
    }

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", _base.absolute(self.data))
        _checks.integers(self, "passage_length")
        _checks.number(self, "validation_share", below=1)
        _checks.number(self, "test_share", below=1 - self.validation_share)
        if not self.vocabulary:
            text = self._read()
            object.__setattr__(self, "vocabulary", tuple(sorted({*text, "\n"})))
            object.__setattr__(self, "_tokens", self._known_tokens(text))
        if isinstance(self.trained_on, Mapping):
            object.__setattr__(self, "trained_on", Record(**self.trained_on))
        object.__setattr__(self, "trained_on", self.trained_on or self._new_record())

    @property
    def input_size(self) -> int:
        return len(self.vocabulary)

    @property
    def output_size(self) -> int:
        return len(self.vocabulary)

    def _read(self) -> str:
        if not self.data:
            raise SettingError("The text task needs @data: a text file.")
        text = plain(_text_files.read(Path(self.data), _MOST_BYTES))
        if "\0" in text:
            raise UserError(f"{self.data} has null characters, so it is not plain text.")
        if len(text) < _FEWEST_CHARACTERS:
            raise UserError(
                f"{self.data} has {len(text)} characters; it needs {_FEWEST_CHARACTERS}."
            )
        return text

    def _numbered(self, text: str) -> np.ndarray:
        """Returns each character's token, or the number of tokens for one that has none."""
        count = len(self.vocabulary)
        table = np.full(0x110000, count, np.min_scalar_type(count))
        table[list(map(ord, self.vocabulary))] = np.arange(count)
        tokens = np.empty(len(text), table.dtype)
        for start in range(0, len(text), _CHARACTERS_AT_A_TIME):
            part = slice(start, start + _CHARACTERS_AT_A_TIME)
            tokens[part] = table[
                np.frombuffer(text[part].encode("utf-32-le", "surrogatepass"), "<u4")
            ]
        return tokens

    def _known_tokens(self, text: str) -> np.ndarray:
        tokens = self._numbered(text)
        if (known := tokens < len(self.vocabulary)).all():
            return tokens
        unknown = f"{(~known).sum():,} characters that the model does not know"
        unknown = f"{self.data} has {unknown}, such as {text[known.argmin()]!r}"
        if known.mean() < 0.5:
            raise UserError(f"{unknown}: most of it.")
        _checks.warn(f"{unknown}. They are left out.")
        return tokens[known]

    @functools.cached_property
    def _tokens(self) -> np.ndarray:
        return self._known_tokens(self._read())

    def encode(self, text: str) -> np.ndarray:
        """Returns the tokens of a text, such as a prompt."""
        tokens = self._numbered(text := plain(text))
        if (unknown := tokens == len(self.vocabulary)).any():
            raise UserError(
                f"The model does not know {text[unknown.argmax()]!r}: its text had none."
            )
        return tokens.astype(np.int32)

    def _new_record(self) -> Record:
        count, shares = len(self._tokens), (self.validation_share, self.test_share)
        test_from = count - math.ceil(count * self.test_share)
        if (validation_from := test_from - math.ceil(count * self.validation_share)) < 2:
            raise SettingError(
                "Nothing is left to train on; lower @validation_share or @test_share."
            )
        checksum = zlib.crc32(self._tokens[:test_from].data)
        return Record(validation_from, test_from, checksum, shares, trained_until=validation_from)

    def for_training(self, resumed: Stored = None) -> Self:
        earlier, record = self.trained_on, self._new_record()
        if resumed:
            _dataset.require_same("vocabulary", tuple(self.vocabulary), resumed["vocabulary"])
            earlier = Record(**resumed["trained_on"])
        if self._begins_with(earlier):
            until = max(earlier.trained_until, record.validation_from)
            record = dataclasses.replace(record, trained_until=until)
        else:
            _checks.warn(
                f"{self.data} differs from the model's earlier text. Whatever they share is not "
                "held out."
            )
        if resumed and record != earlier:
            _dataset.warn_of_resuming()
        return self._with(trained_on=record, _is_as_trained=True)

    def _begins_with(self, record: Record) -> bool:
        return zlib.crc32(self._tokens[: record.test_from].data) == record.checksum

    @functools.cached_property
    def _is_as_trained(self) -> bool:
        return self._begins_with(self.trained_on)

    def _passages(self, starts: np.ndarray, end: int) -> _base.Batch:
        """Returns the passages whose first targets are at `starts`, with none from `end` on."""
        time = min(self.passage_length, end - int(starts.min()))
        needed = 32.0 * len(starts) * time
        _machine.require_memory(needed, "A batch", "lower @passage_length or @batch_size")
        places = starts[:, None] + np.arange(time)
        inputs, targets = (
            np.int32(self._tokens.take(at, mode="clip")) for at in (places - 1, places)
        )
        return _base.Batch(inputs, targets, np.float32(places < end))  # type: ignore[arg-type]

    def longest_length(self) -> int:
        return min(self.passage_length, self.trained_on.validation_from - 1)

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        """Returns passages that begin anywhere. One that reaches the end goes on from the start."""
        count = self.trained_on.validation_from
        time = self.longest_length()
        _machine.require_memory(32.0 * batch_size * time, "A batch", "lower @passage_length")
        places = (rng.integers(0, count, (batch_size, 1)) + np.arange(time + 1)) % count
        tokens = self._tokens[places].astype(np.int32)
        return _base.Batch(tokens[:, :-1], tokens[:, 1:], (places[:, 1:] > 0).astype(np.float32))

    def _bounds(self, split: str) -> tuple[int, int]:
        record, count = self.trained_on, len(self._tokens)
        if not self._is_as_trained:
            _checks.warn(
                f"{self.data} differs from the run's text, so all of it is scored. Whatever it "
                "shares with that text is not held out."
            )
            return 1, count
        if (self.validation_share, self.test_share) != record.shares:
            _dataset.warn_of_kept_shares(*record.shares)
        first, end = record.validation_from, record.test_from
        if split == "test":
            first, end = record.test_from, count
        if first < record.trained_until:
            _checks.warn("An earlier run trained the model on some of the text that is scored.")
        return first, end

    def held_out(self, split: str, limit: int | None = None) -> Iterator[_base.Batch]:
        """Yields passages in which each character of "validation" or "test" is a target once."""
        first, end = self._bounds(split)
        starts = np.arange(first, end, self.passage_length)
        starts = starts[_base.spread(len(starts), limit)]
        passages = functools.partial(self._passages, end=end)
        for start in range(0, len(starts), _HELD_OUT_BATCH):
            yield from _machine.in_parts(passages, starts[start : start + _HELD_OUT_BATCH])

    def summarise(self, totals: Mapping[str, float]) -> dict[str, Any]:
        bits = totals["loss"] / totals["values"] / math.log(2)
        return {"bits_per_character": bits, "characters": int(totals["values"])}

    def as_given(self, batch: Any, row: int, values: np.ndarray) -> np.ndarray:
        return np.array([repr(self.vocabulary[token]) for token in values])

    def describe(self) -> str:
        """Says how much text there is, and how it is split."""
        record, count = self.trained_on, len(self._tokens)
        return (
            f"{count:,} characters of {len(self.vocabulary):,} kinds: "
            f"{record.validation_from:,} for training, "
            f"{record.test_from - record.validation_from:,} for validation and "
            f"{count - record.test_from:,} for the test."
        )
