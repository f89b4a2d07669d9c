"""Which of a user's sequences are held out, and whether a run was trained on them."""

import dataclasses
import hashlib
import itertools
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dnc import _checks
from dnc.tasks import _base

DEFAULT_SHARE = 0.1
_SAMPLED = 256


@dataclasses.dataclass(frozen=True)
class Record:
    """What a run was trained on.

    Attributes:
        source: The checksum of the file's path, or 0.
        ends: The number of sequences, each time that the data was split as it grew. Version 0.1.0
            kept neither this nor what follows.
        layout: The checksum of the sequences' lengths, and of which have a target.
        sample: The digests of some training sequences, by which to know them in other data.
    """

    validation_share: float
    split_in_order: bool
    source: int = 0
    ends: tuple[int, ...] = ()
    layout: int = 0
    sample: tuple[int, ...] = ()


class Split(NamedTuple):
    """The numbers of the sequences in each part."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def source_of(path: str) -> int:
    """Returns what a record keeps of a path: enough to know it again, but not to read it."""
    return zlib.crc32(path.encode(errors="backslashreplace"))


class Data(NamedTuple):
    """Sequences, as far as a split depends on them.

    Attributes:
        values: The inputs as they were given, in float32, of shape [steps, channels].
        has_target: Whether each sequence has one.
    """

    values: np.ndarray
    lengths: np.ndarray
    has_target: np.ndarray

    def checksum(self, count: int | None = None) -> int:
        """Returns the checksum of the first sequences' inputs, or of all."""
        return zlib.crc32(self.values[: self.lengths[:count].sum()].data)

    def _layout(self, count: int | None = None) -> int:
        return zlib.crc32((self.lengths * self.has_target)[:count].astype("<i8").data)

    def _digests(self, chosen: np.ndarray) -> Iterator[int]:
        ends = np.cumsum(self.lengths)[chosen]
        for start, end in zip(ends - self.lengths[chosen], ends, strict=True):
            digest = hashlib.blake2b(self.values[start:end].data, digest_size=6).digest()
            yield int.from_bytes(digest, "little")

    def _split(self, record: Record) -> Split:
        """Splits each stretch on its own, so that adding one moves no earlier sequence."""
        train, validation = [], []
        for start, end in itertools.pairwise((0, *(record.ends or [len(self.lengths)]))):
            order = start + np.flatnonzero(self.has_target[start:end])
            if not record.split_in_order:
                order = np.random.default_rng(0).permutation(order)
            held = min(round(len(order) * record.validation_share), len(order) - 1)
            kept = len(order) - max(held, 0 if start else 1)
            train.append(order[:kept])
            validation.append(order[kept:])
        added = end + np.flatnonzero(self.has_target[end:])
        held_out = np.concatenate(validation)
        return Split(np.concatenate(train), held_out, np.concatenate([held_out, added]))

    def for_training(self, asked: Record) -> tuple[Split, Record]:
        """Returns the split of all the sequences, and its record. `asked.ends` are kept."""
        earlier = () if asked.split_in_order else asked.ends
        ends = tuple(sorted({*earlier, len(self.lengths)}))
        record = dataclasses.replace(asked, ends=ends, layout=self._layout())
        split = self._split(record)
        sampled = split.train[_base.spread(len(split.train), _SAMPLED)]
        return split, dataclasses.replace(record, sample=tuple(self._digests(sampled)))

    def begins_with(self, record: Record, checksum: int) -> bool:
        """Tells whether these are the recorded sequences, with or without more after them."""
        if not record.ends:
            return self.checksum() == checksum
        count = record.ends[-1]
        same = self.checksum(count) == checksum and self._layout(count) == record.layout
        return same and count <= len(self.lengths)

    def as_recorded(self, record: Record, asked: Record) -> Split:
        """Returns the split that a run was trained with. Sequences added since are for testing."""
        if asked.validation_share not in (record.validation_share, DEFAULT_SHARE) or (
            asked.split_in_order and not record.split_in_order
        ):
            _checks.warn(
                f"The run was trained with @validation_share={record.validation_share} and "
                f"@split_in_order={record.split_in_order}. It keeps that split, as another would "
                "score sequences that it was trained on."
            )
        if record.ends and (added := len(self.lengths) - record.ends[-1]):
            _checks.warn(
                f"The data has changed: {added:,} of its sequences are new. The earlier ones keep "
                "their split."
            )
        return self._split(record)

    def as_new(self, record: Record, asked: Record) -> Split:
        """Returns the split of other data than a run's, all of which is for testing."""
        everything = np.flatnonzero(self.has_target)
        known = set(record.sample)
        if shared := len(known.intersection(self._digests(everything))):
            _checks.warn(
                f"This data differs from the run's, but has about {shared / len(known):.0%} of the "
                "sequences that it was trained on, so its scores are not held out."
            )
        elif asked.source and asked.source == record.source:
            _checks.warn(
                "The file has changed since the run was trained on it, so the split is lost. Its "
                "scores may include sequences that were trained on."
            )
        return self._split(asked)._replace(test=everything)
