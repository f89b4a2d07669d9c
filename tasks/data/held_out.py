"""The record of which examples a model has seen, on which every held-out score relies.

Data is split into three parts: training, validation and test. An example that a model was trained
on is never scored, and one that helped to choose its checkpoint is never in its test. The record
knows examples by their 64-bit digests. For a table or a text, it also knows where the parts begin.
"""

import base64
import dataclasses
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

# In this order, the minimum is the earliest part in which an example was seen.
TRAIN, VALIDATION, TEST = np.int8(0), np.int8(1), np.int8(2)
PARTS = {"train": TRAIN, "validation": VALIDATION, "test": TEST}
_MOST_FINGERPRINTS = 16_384
_DIGEST = np.dtype("<u8")
_BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2**64


def splitmix64(numbers: np.ndarray) -> np.ndarray:
    """Returns a 64-bit hash of each integer, by the finaliser of SplitMix64."""
    bits = numbers.astype(np.uint64)
    bits += _BASE
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits ^= bits >> shift
        bits *= factor
    return bits


def path_checksum(path: str) -> int:
    """Returns what a record keeps of a path: enough to recognise it, but not to read it."""
    return zlib.crc32(path.encode(errors="backslashreplace"))


class RollingHash:
    """Gives the digest of any slice of a sequence of integers in constant time (Rabin-Karp)."""

    def __init__(self, items: np.ndarray) -> None:
        def powers(base: int) -> np.ndarray:
            return np.cumprod(np.broadcast_to(np.uint64(base), len(items)))

        self._sums = np.zeros(len(items) + 1, np.uint64)
        np.cumsum(splitmix64(items) * powers(_BASE), out=self._sums[1:])
        self._shifts = powers(pow(_BASE, -1, 2**64))

    def of(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Returns the digests of `items[start:end]`, which do not depend on the position."""
        return splitmix64((self._sums[ends] - self._sums[starts]) * self._shifts[starts])


class Fingerprints(NamedTuple):
    """Digests of short windows, by which a table or a text is recognised after it was edited.

    Only the digests that a `stride` divides are kept, so every copy of the data keeps the same.
    `firsts` and `lasts` are the positions at which each window starts and ends.
    """

    firsts: np.ndarray
    lasts: np.ndarray
    digests: np.ndarray

    @classmethod
    def of(cls, items: np.ndarray, width: int, stride: int) -> Self:
        """Returns the fingerprints of the windows of `width` items."""
        firsts = np.arange(len(items) - width + 1)
        digests = RollingHash(items).of(firsts, firsts + width)
        kept = digests % stride == 0
        return cls(firsts[kept], firsts[kept] + width - 1, digests[kept])

    @classmethod
    def joined(cls, *groups: tuple[np.ndarray, ...]) -> Self:
        """Returns several groups of fingerprints as one."""
        return cls(*map(np.concatenate, zip(*groups, strict=True)))


class Cuts(NamedTuple):
    """The times or the positions at which the three parts of a table or a text begin.

    Attributes:
        checksum: The checksum of the data before the test part.
    """

    train_from: float
    validation_from: float
    test_from: float
    checksum: int

    def parts(self, positions: np.ndarray) -> np.ndarray:
        """Returns the part that each position is in."""
        held_out = np.where(positions < self.test_from, VALIDATION, TEST)
        return np.where(positions < self.validation_from, TRAIN, held_out)


def _decoded(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), _DIGEST)


def _union(text: str, more: np.ndarray) -> str:
    return base64.b64encode(np.union1d(_decoded(text), more).astype(_DIGEST).tobytes()).decode()


@dataclasses.dataclass(frozen=True, repr=False)
class SplitRecord:
    """What a model was trained and validated on, in a run and in all that it was fine-tuned from.

    Attributes:
        trained: The digests of the examples or the windows that were trained on, in base 64.
        validated: The same for validation.
        stride: The stride of the `Fingerprints`, for a table or a text.
        cuts: Each way in which a table or a text was split. The last is the present one.
        source: For arrays, the checksum of their file's path.
        size: For arrays, the number of distinct sequences.
        format_1: What a checkpoint of format 1 kept in place of digests, which each task decodes.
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
        self.parts(np.zeros(0, _DIGEST))  # refuses damaged base 64 now, and not at first use

    @classmethod
    def of(cls, stored: Any) -> "SplitRecord":
        """Returns a record from its stored form. A record is unchanged, and None is empty."""
        return cls(**stored) if isinstance(stored, Mapping) else stored or cls()

    def stride_for(self, count: int) -> int:
        """Returns the stride for `count` items: a power of 2, so a multiple of earlier ones."""
        return max(self.stride, 1 << (count // _MOST_FINGERPRINTS).bit_length())

    def parts(self, digests: np.ndarray) -> np.ndarray:
        """Returns the earliest part in which the model has seen each digest, or else TEST."""
        held_out = np.where(np.isin(digests, _decoded(self.validated)), VALIDATION, TEST)
        return np.where(np.isin(digests, _decoded(self.trained)), TRAIN, held_out)

    def adding(self, digests: np.ndarray, parts: np.ndarray, **changes: Any) -> "SplitRecord":
        """Returns the record after a run that has these digests in these parts."""
        trained = _union(self.trained, digests[parts == TRAIN])
        validated = _union(self.validated, digests[parts == VALIDATION])
        return dataclasses.replace(self, trained=trained, validated=validated, **changes)

    def cut_at(
        self, cuts: Cuts, digests: np.ndarray, ends: np.ndarray, count: int
    ) -> "SplitRecord":
        """Returns the record after a run on `count` items, whose fingerprints end at `ends`."""
        made = (*(each for each in self.cuts if each != cuts), cuts)
        stride = self.stride_for(count)
        return self.adding(digests, cuts.parts(ends), stride=stride, cuts=made, format_1=None)

    def __or__(self, later: "SplitRecord") -> "SplitRecord":
        """Returns all that either has seen. The present split is that of `later`."""
        return dataclasses.replace(
            later,
            trained=_union(self.trained, _decoded(later.trained)),
            validated=_union(self.validated, _decoded(later.validated)),
            stride=max(self.stride, later.stride),
            cuts=(*(each for each in self.cuts if each not in later.cuts), *later.cuts),
            format_1=later.format_1 or self.format_1,
        )
