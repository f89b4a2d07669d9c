"""What a model has met of its data: the one record behind every held-out score.

An example is in one of three parts. One that a model was trained on is never scored, and one that
chose its checkpoint is never its test. The record knows examples by their digests, and the
stretches of a table or a text also by where they were cut.
"""

import base64
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

TRAIN, VALIDATION, TEST = np.int8(0), np.int8(1), np.int8(2)
PARTS = {"train": TRAIN, "validation": VALIDATION, "test": TEST}
_MOST_MARKS = 16_384
_DIGEST = np.dtype("<u8")
_BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2**64


def splitmix64(numbers: np.ndarray) -> np.ndarray:
    """Returns a 64-bit hash of each whole number, by the finaliser of SplitMix64."""
    bits = numbers.astype(np.uint64)
    bits += _BASE
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits ^= bits >> shift
        bits *= factor
    return bits


class RollingHash:
    """The digest of any stretch of a row of whole numbers, in constant time (Rabin and Karp)."""

    def __init__(self, items: np.ndarray) -> None:
        def powers(base: int) -> np.ndarray:
            return np.cumprod(np.broadcast_to(np.uint64(base), len(items)))

        self._sums = np.zeros(len(items) + 1, np.uint64)
        np.cumsum(splitmix64(items) * powers(_BASE), out=self._sums[1:])
        self._shifts = powers(pow(_BASE, -1, 2**64))

    def of(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Returns the digests of `items[start:end]`, wherever in the row that lies."""
        return splitmix64((self._sums[ends] - self._sums[starts]) * self._shifts[starts])


class Fingerprints(NamedTuple):
    """Short stretches by which a table or a text is known again after it has been edited.

    Only one in `stride` is kept. Its digest decides that, so every copy of the data keeps the same.
    """

    firsts: np.ndarray
    lasts: np.ndarray
    digests: np.ndarray

    @classmethod
    def of(cls, items: np.ndarray, width: int, stride: int) -> Self:
        """Returns the marks of so many items each, with their indices."""
        firsts = np.arange(len(items) - width + 1)
        digests = RollingHash(items).of(firsts, firsts + width)
        kept = digests % stride == 0
        return cls(firsts[kept], firsts[kept] + width - 1, digests[kept])


class Cuts(NamedTuple):
    """The times or the places at which a table or a text, and each of its held-out parts, begins.

    Attributes:
        checksum: Of the data before the test part.
    """

    train_from: float
    validation_from: float
    test_from: float
    checksum: int

    def parts(self, positions: np.ndarray) -> np.ndarray:
        """Returns the part that each position is in."""
        held_out = np.where(positions < self.test_from, VALIDATION, TEST)
        return np.where(positions < self.validation_from, TRAIN, held_out)


def _digests(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), _DIGEST)


def _joined(text: str, more: np.ndarray) -> str:
    return base64.b64encode(np.union1d(_digests(text), more).astype(_DIGEST).tobytes()).decode()


@dataclasses.dataclass(frozen=True, repr=False)
class SplitRecord:
    """What a model was trained and validated on, in a run and in all that it was fine-tuned from.

    Attributes:
        trained: The digests of the examples or marks trained on, in base 64; and `validated`.
        stride: One mark in so many was kept.
        cuts: Each way in which a table or a text was split. The last is the present one.
        source: For arrays, the checksum of their file's path; and `size`, their distinct sequences.
        format_1: What that format kept in place of digests. `dnc._migrations` says what it means.
    """

    trained: str = ""
    validated: str = ""
    stride: int = 1
    cuts: tuple[Cuts, ...] = ()
    source: int = 0
    size: int = 0
    format_1: dict[str, Any] | None = dataclasses.field(default=None, hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "cuts", tuple(Cuts(*each) for each in self.cuts))
        self.parts(np.zeros(0, _DIGEST))  # which refuses damaged text

    @classmethod
    def of(cls, stored: Any) -> "SplitRecord":
        """Returns a record, also from the form in which a checkpoint holds it."""
        return cls(**stored) if isinstance(stored, Mapping) else stored or cls()

    def stride_for(self, count: int) -> int:
        """Returns the stride of marks for so many items. As a power of 2, it fits earlier ones."""
        return max(self.stride, 1 << (count // _MOST_MARKS).bit_length())

    def parts(self, digests: np.ndarray) -> np.ndarray:
        """Returns the earliest part in which the model has met each digest, or else TEST."""
        held_out = np.where(np.isin(digests, _digests(self.validated)), VALIDATION, TEST)
        return np.where(np.isin(digests, _digests(self.trained)), TRAIN, held_out)

    def adding(self, digests: np.ndarray, parts: np.ndarray, **changes: Any) -> "SplitRecord":
        """Returns the record after a run that has these digests in these parts."""
        trained = _joined(self.trained, digests[parts == TRAIN])
        validated = _joined(self.validated, digests[parts == VALIDATION])
        return dataclasses.replace(self, trained=trained, validated=validated, **changes)

    def cut_at(
        self, cuts: Cuts, digests: np.ndarray, ends: np.ndarray, count: int
    ) -> "SplitRecord":
        """Returns the record after a run on `count` items, with marks that end at these places."""
        made = (*(each for each in self.cuts if each != cuts), cuts)
        stride = self.stride_for(count)
        return self.adding(digests, cuts.parts(ends), stride=stride, cuts=made, format_1=None)

    def __or__(self, later: "SplitRecord") -> "SplitRecord":
        """Returns all that either has met. The present split is that of `later`."""
        return dataclasses.replace(
            later,
            trained=_joined(self.trained, _digests(later.trained)),
            validated=_joined(self.validated, _digests(later.validated)),
            stride=max(self.stride, later.stride),
            cuts=(*(each for each in self.cuts if each not in later.cuts), *later.cuts),
            format_1=later.format_1 or self.format_1,
        )


Record, Marks, Hashes, mixed = SplitRecord, Fingerprints, RollingHash, splitmix64
