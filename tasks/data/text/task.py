"""Predicting the next character of a user's text."""

import dataclasses
import functools
import math
import os
import re
import unicodedata
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from dnc._util import checks, machine
from dnc._util.checks import SettingError, UserError
from dnc.tasks import _base
from dnc.tasks._capabilities import Draws, Generates
from dnc.tasks.data import dataset, text_files
from dnc.tasks.data.dataset import DataSet, Stored
from dnc.tasks.data.held_out import PARTS, TEST, Cuts, Fingerprints, SplitRecord
from dnc.tasks.data.text import marks as _text_marks

_MOST_BYTES = 2**30
_FEWEST_CHARACTERS = 100
_CHARACTERS_AT_A_TIME = 2**20
_HELD_OUT_BATCH = 16
_GUTENBERG = re.compile(r"^[ \t]*\*+ ?(START|END) OF TH\w+ PROJECT GUTENBERG.*\n?", re.M | re.I)
_PILE_OF_ACCENTS = re.compile("[\u0300-\u036f]{200}")
_LICENCE = re.compile("FULL PROJECT GUTENBERG(?:.?TM|\u2122)? LICENSE|START: FULL LICENSE", re.I)
_LONGEST_HEADER, _LONGEST_LICENCE = 15_000, 25_000  # characters


def plain(text: str) -> str:
    """Returns a text with one kind of line end, and each accented letter in one form."""
    if _PILE_OF_ACCENTS.search(text):  # sorting them takes quadratic time
        raise UserError("The text has 200 accents on one letter, so it is not plain text.")
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def _books(text: str, name: object) -> str:
    """Returns a text without what Project Gutenberg puts before and after a book."""
    pieces, kept, is_sure = _GUTENBERG.split(text), [], True
    marks = ["", *map(str.upper, pieces[1::2]), ""]
    for before, piece, after in zip(marks[:-1], pieces[::2], marks[1:], strict=True):
        if most := _LONGEST_LICENCE * (before == "END") + _LONGEST_HEADER * (after == "START"):
            is_sure &= len(piece) <= most
        else:
            kept.append(piece)
    if not is_sure or any(map(_LICENCE.search, kept)):
        raise SettingError(
            f"{name} has Project Gutenberg's licence, but its START and END lines do not tell that "
            "from the text. Cut the licence out, or set @whole_file to read all of the file."
        )
    return "".join(kept)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Text(DataSet, Generates, Draws):
    """Passages of a text, one character a step, with the next character as each step's target.

    The start of the file is trained on, what follows is for validation, and the end for the test.

    Attributes:
        data: The text file.
        passage_length: The characters of a text that are read from one empty memory. By default,
            2,000.
        validation_share: The share of the data to hold out for validation.
        test_share: The share at the end to hold out for the test.
        split_as_is: Hold out data that only may be known to the model, such as copies and overlaps.
        encoding: The file's encoding, such as cp1252. By default, Unicode.
        whole_file: Keep the header and the licence of a book from Project Gutenberg.
        drop_unknown: Leave out the characters of a text that the model does not know.
        vocabulary: The characters, in the order of their tokens. By default, the file's.
        trained_on: Which part of the text an earlier run was trained on.
    """

    data: str | os.PathLike[str] = ""
    passage_length: int = 2000
    validation_share: float = 0.05
    test_share: float = 0.05
    split_as_is: bool = False
    encoding: str | None = None
    whole_file: bool = False
    drop_unknown: bool = False
    vocabulary: tuple[str, ...] = dataclasses.field(default=(), metadata=_base.LEARNED, repr=False)
    trained_on: Any = dataclasses.field(default=None, metadata=_base.LEARNED, repr=False)

    target_kind = "class"
    goal = None
    causal = True
    steps_drawn = 200  # a picture of a whole passage would be unreadable
    per_file_settings = "split_as_is", "drop_unknown"
    _kept = "_tokens", "_marks_by_stride"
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
        checks.integers(self, "passage_length")
        checks.number(self, "validation_share", below=1)
        checks.number(self, "test_share", below=1 - self.validation_share)
        checks.switches(self, "split_as_is", "whole_file", "drop_unknown")
        if not self.vocabulary:
            text = self._read()
            object.__setattr__(self, "vocabulary", tuple(sorted({*text, "\n"})))
            object.__setattr__(self, "_tokens", self._known_tokens(text))
        record = (
            SplitRecord.of(self.trained_on) if self.trained_on else self._recorded(SplitRecord())
        )
        object.__setattr__(self, "trained_on", record)

    @property
    def input_size(self) -> int:
        return len(self.vocabulary)

    @property
    def output_size(self) -> int:
        return len(self.vocabulary)

    def _read(self) -> str:
        if not self.data:
            raise SettingError("The text task needs @data: a text file.")
        text = plain(text_files.read(Path(self.data), _MOST_BYTES, self.encoding))
        text = text if self.whole_file else _books(text, self.data)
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
        if not self.drop_unknown or known.sum() < _FEWEST_CHARACTERS:
            raise SettingError(
                f"{self.data} has {(~known).sum():,} characters that the model does not know, such "
                f"as {text[known.argmin()]!r}. To use the text without them, set @drop_unknown."
            )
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

    def decode(self, tokens: np.ndarray) -> str:
        """Returns the text of some tokens."""
        return "".join(self.vocabulary[token] for token in tokens)

    def _checksum(self, before: float) -> int:
        return zlib.crc32(self._tokens[: int(before)].data)

    def _cuts_of(self, record: SplitRecord) -> list[Cuts]:
        """Returns the record's cuts that were made in this text."""
        made = [each for each in record.cuts if self._checksum(each.test_from) == each.checksum]
        if record.format_1 and not (made or self.split_as_is):
            raise dataset.unknown_split(self.data)
        return made

    @functools.cached_property
    def _marks_by_stride(self) -> dict[int, tuple[Fingerprints, Fingerprints]]:
        return {}

    def _marks(self, record: SplitRecord) -> tuple[Fingerprints, Fingerprints]:
        if (stride := record.stride_for(len(self._tokens))) not in self._marks_by_stride:
            self._marks_by_stride[stride] = _text_marks.of(self._tokens, self.vocabulary, stride)
        return self._marks_by_stride[stride]

    def _recorded(self, earlier: SplitRecord) -> SplitRecord:
        """Returns the record after a run on this text. No cut moves back into an earlier part."""
        count, made = len(self._tokens), self._cuts_of(earlier)
        test_from: float = count - math.ceil(count * self.test_share)
        if (validation_from := test_from - math.ceil(count * self.validation_share)) < 2:
            raise SettingError(
                "Nothing is left to train on; lower @validation_share or @test_share."
            )
        for each in made:
            validation_from = max(validation_from, each.validation_from)
            test_from = max(test_from, each.test_from, validation_from)
        cuts = Cuts(0, validation_from, test_from, self._checksum(test_from))
        marks = Fingerprints(*map(np.concatenate, zip(*self._marks(earlier), strict=True)))
        return earlier.cut_at(cuts, marks.digests, marks.lasts, count)

    def resuming(self, stored: Stored) -> Self:
        kept = stored["vocabulary"]
        return self._resuming_with_same("vocabulary", tuple(self.vocabulary), kept, stored)

    def for_training(self, earlier: SplitRecord) -> Self:
        task = self.with_record(self._recorded(earlier))
        task._validation  # noqa: B018 (it refuses now, and not at the first report)
        return task

    @functools.cached_property
    def _asked(self) -> np.ndarray:
        """Each character's part by the run's cuts. All of another text is a test."""
        cuts, parts = self.trained_on.cuts[-1], np.full(len(self._tokens), TEST)
        if cuts in self._cuts_of(self.trained_on):
            _text_marks.lower(parts, cuts)
        return parts

    @functools.cached_property
    def _met(self) -> np.ndarray:
        """The earliest part in which the model has met each character."""
        record, parts = self.trained_on, np.full(len(self._tokens), TEST)
        made = self._cuts_of(record)
        for cuts in made:
            _text_marks.lower(parts, cuts)
        if not (made and self.split_as_is):
            _text_marks.lower_copies(parts, *self._marks(record), record, is_own=bool(made))
        return parts

    def _scored(self, split: str) -> np.ndarray:
        """Tells for each character whether it is a target of "validation" or "test"."""
        asked = self._asked == PARTS[split]
        if not asked.any():  # an edited text has its parts where they have moved to
            asked = self._met == PARTS[split]
        asked[0] = False  # nothing comes before it
        if not asked.any():
            raise SettingError(
                f"{self.data} has no {split} part. If it is not the run's own text, all of it is "
                "for @split=test; or else raise @validation_share or @test_share."
            )
        return self._unseen(split, asked, self._met, "characters")

    def _passages(self, starts: np.ndarray, scored: np.ndarray, end: int) -> _base.Batch:
        """Returns the passages whose first targets are at `starts`, with none from `end` on."""
        time = min(self.passage_length, end - int(starts.min()))
        needed = 32.0 * len(starts) * time
        machine.require_memory(needed, "A batch", "lower @passage_length or @batch_size")
        places = starts[:, None] + np.arange(time)
        inputs, targets = (
            np.int32(self._tokens.take(at, mode="clip")) for at in (places - 1, places)
        )
        mask = scored.take(places, mode="clip") & (places < end)
        return _base.Batch(inputs, targets, np.float32(mask))  # type: ignore[arg-type]

    def longest_length(self) -> int:
        return min(self.passage_length, self.trained_on.cuts[-1].validation_from - 1)

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        """Returns passages that begin anywhere. One that reaches the end goes on from the start."""
        count = self.trained_on.cuts[-1].validation_from
        time = self.longest_length()
        machine.require_memory(32.0 * batch_size * time, "A batch", "lower @passage_length")
        places = (rng.integers(0, count, (batch_size, 1)) + np.arange(time + 1)) % count
        tokens = self._tokens[places].astype(np.int32)
        return _base.Batch(tokens[:, :-1], tokens[:, 1:], (places[:, 1:] > 0).astype(np.float32))

    def _laid_out(self, split: str) -> tuple[np.ndarray, np.ndarray, int]:
        """Returns which characters are scored, where their passages start, and where they end."""
        scored = self._scored(split)
        first, end = int(scored.argmax()), len(scored) - int(scored[::-1].argmax())
        starts = np.arange(first, end, self.passage_length)
        return scored, starts[np.logical_or.reduceat(scored[:end], starts)], end

    @functools.cached_property
    def _validation(self) -> tuple[np.ndarray, np.ndarray, int]:
        """Kept, or every report would pass over the whole text."""
        return self._laid_out("validation")

    def held_out(self, split: str, limit: int | None = None) -> Iterator[_base.Batch]:
        """Yields passages in which each character of "validation" or "test" is a target once."""
        scored, starts, end = self._validation if split == "validation" else self._laid_out(split)
        if split == "test":
            dataset.note_left_out(self._asked[1:] == TEST, scored, "characters")
        starts = starts[_base.spread(len(starts), limit)]
        for start in range(0, len(starts), _HELD_OUT_BATCH):
            yield self._passages(starts[start : start + _HELD_OUT_BATCH], scored, end)

    def summarise(self, totals: Mapping[str, float]) -> dict[str, Any]:
        bits = totals["loss"] / totals["values"] / math.log(2)
        return {"bits_per_character": bits, "characters": int(totals["values"])}

    def as_given(self, batch: Any, row: int, values: np.ndarray) -> np.ndarray:
        return np.array([repr(self.vocabulary[token]) for token in values])

    def describe(self) -> str:
        """Says how much text there is, and how it is split."""
        train, validation, test = (np.count_nonzero(self._asked == p) for p in PARTS.values())
        return (
            f"{len(self._tokens):,} characters of {len(self.vocabulary):,} kinds: {train:,} for "
            f"training, {validation:,} for validation and {test:,} for the test."
        )
