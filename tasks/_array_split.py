"""Which of a user's sequences are held out, and whether a run was trained on them."""

import base64
import dataclasses
import hashlib
import itertools
import zlib
from typing import NamedTuple

import numpy as np

from dnc import _checks

DEFAULT_SHARE = 0.1
_MOST_REMEMBERED = 65_536
_DIGEST = np.dtype("<u4")
# One in 65,536 new digests is among the remembered by chance.
_NEGLIGIBLE_OVERLAP = 0.001


@dataclasses.dataclass(frozen=True)
class Record:
    """What a run was trained on.

    Attributes:
        source: The checksum of the file's path, or 0.
        ends: The number of sequences, each time that the data was split as it grew. Version 0.1.0
            kept neither this nor what follows.
        layout: The checksum of the sequences' digests, and of which have a target.
        seen: The digests of the sequences that this run or one before it trained on, in base 64.
            Of too many it has the lowest, which are a random sample.
        leaked: The share of the validation part that a run before this one trained on.
    """

    validation_share: float
    split_in_order: bool
    source: int = 0
    ends: tuple[int, ...] = ()
    layout: int = 0
    seen: str = dataclasses.field(default="", repr=False)
    leaked: float = 0.0

    def __post_init__(self) -> None:
        self.digests()  # which refuses damaged text

    def digests(self) -> np.ndarray:
        """Returns `seen` as numbers."""
        return np.frombuffer(base64.b64decode(self.seen), _DIGEST)

    def overlap(self, digests: np.ndarray) -> float:
        """Returns the share of these sequences that were trained on."""
        seen = self.digests()
        known = digests[digests <= seen[-1]] if len(seen) == _MOST_REMEMBERED else digests
        share = float(np.isin(known, seen).mean()) if len(known) else 0.0
        return share if share > _NEGLIGIBLE_OVERLAP else 0.0


class Split(NamedTuple):
    """The numbers of the sequences in each part."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def source_of(path: str) -> int:
    """Returns what a record keeps of a path: enough to know it again, but not to read it."""
    return zlib.crc32(path.encode(errors="backslashreplace"))


def _warn_of_overlap(share: float, sequences: str) -> None:
    if share:
        _checks.warn(
            f"The model was trained on about {share:.1%} of {sequences}, so their scores are not "
            "held out."
        )


class Data(NamedTuple):
    """Sequences, as far as a split depends on them.

    Attributes:
        checksum: Of all their inputs.
        digests: Of each one's inputs.
    """

    checksum: int
    digests: np.ndarray
    has_target: np.ndarray

    @classmethod
    def of(cls, inputs: np.ndarray, lengths: np.ndarray, has_target: np.ndarray) -> "Data":
        """Returns the data of inputs of shape [steps, channels]."""
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(inputs, np.float32)
        bounds = itertools.pairwise([0, *np.cumsum(lengths).tolist()])
        each = (hashlib.blake2b(values[a:b].data, digest_size=4).digest() for a, b in bounds)
        return cls(zlib.crc32(values.data), np.frombuffer(b"".join(each), _DIGEST), has_target)

    def _layout(self, count: int) -> int:
        return zlib.crc32(self.digests[:count].tobytes() + self.has_target[:count].tobytes())

    def _ends(self, record: Record) -> tuple[int, ...]:
        return record.ends or (len(self.digests),)

    def begins_with(self, record: Record, checksum: int) -> bool:
        """Tells whether these are the recorded sequences, with or without more after them."""
        if not record.ends:
            return self.checksum == checksum
        return self._layout(record.ends[-1]) == record.layout

    def split(self, record: Record) -> Split:
        """Splits each stretch on its own, so that adding one moves no earlier sequence."""
        train, validation, ends = [], [], self._ends(record)
        for start, end in itertools.pairwise((0, *ends)):
            order = start + np.flatnonzero(self.has_target[start:end])
            if not record.split_in_order:
                order = np.random.default_rng(0).permutation(order)
            held = min(round(len(order) * record.validation_share), len(order) - 1)
            fewest = 1 if start == 0 else 0
            kept = len(order) - max(held, fewest)
            train.append(order[:kept])
            validation.append(order[kept:])
        added = ends[-1] + np.flatnonzero(self.has_target[ends[-1] :])
        held_out = np.concatenate(validation)
        return Split(np.concatenate(train), held_out, np.concatenate([held_out, added]))

    def to_train(self, asked: Record, earlier: Record, checksum: int) -> Record:
        """Returns the record of training on all the sequences, after an earlier run's."""
        count, record = len(self.digests), asked
        if goes_on := self.begins_with(earlier, checksum):
            record = dataclasses.replace(earlier, source=asked.source)
        stretches = () if record.split_in_order else record.ends
        ends = tuple(sorted({*stretches, count}))
        record = dataclasses.replace(record, ends=ends, layout=self._layout(count))
        split = self.split(record)
        seen = np.union1d(earlier.digests(), self.digests[split.train])[:_MOST_REMEMBERED]
        if not (goes_on and self._ends(earlier)[-1] == count):
            record = dataclasses.replace(
                record, leaked=earlier.overlap(self.digests[split.validation])
            )
        return dataclasses.replace(record, seen=base64.b64encode(seen.tobytes()).decode())

    def to_score(self, asked: Record, earlier: Record, checksum: int) -> Split:
        """Returns the split by which to score an earlier run, and warns if anything has changed."""
        if self.begins_with(earlier, checksum):
            return self._as_recorded(asked, earlier)
        everything = np.flatnonzero(self.has_target)
        _warn_of_overlap(share := earlier.overlap(self.digests[everything]), "these sequences")
        if asked.source and asked.source == earlier.source:
            doubt = "" if share else " Its scores may include sequences that were trained on."
            _checks.warn(f"The file has changed since training, so its split is lost.{doubt}")
        return self.split(asked)._replace(test=everything)

    def _as_recorded(self, asked: Record, record: Record) -> Split:
        other_share = asked.validation_share not in (record.validation_share, DEFAULT_SHARE)
        if other_share or (asked.split_in_order and not record.split_in_order):
            _checks.warn(
                f"The run was trained with @validation_share={record.validation_share} and "
                f"@split_in_order={record.split_in_order}. It keeps that split, as another would "
                "score sequences that it was trained on."
            )
        _warn_of_overlap(record.leaked, "the validation sequences in an earlier run")
        if len(added := self.digests[self._ends(record)[-1] :]):
            _checks.warn(
                f"The data has changed: {len(added):,} sequences were added. The earlier ones keep "
                "their split."
            )
            _warn_of_overlap(record.overlap(added), "the added sequences")
        return self.split(record)
