"""Finding sequences that are overlapping windows of one series."""

from collections.abc import Iterator

import numpy as np

from dnc.tasks import _base
from dnc.tasks.data.held_out import RollingHash, splitmix64

_SAMPLED_SEQUENCES = 200
_CHUNK_STEPS = 2**18
# A ratio is quantised more coarsely than float32 rounds, but too finely to match by chance.
_LEVELS = 2**14


def scale_free_digests(inputs: np.ndarray) -> np.ndarray:
    """Returns a digest of each three consecutive steps that ignores a channel's shift and scale."""
    numbers = np.zeros(len(inputs), np.uint64)
    for channel in inputs.T:
        with np.errstate(all="ignore"):
            changes = np.diff(channel.astype(np.float64))
            ratios = np.nan_to_num(changes[1:] / (abs(changes[1:]) + abs(changes[:-1])))
        numbers[:-2] = splitmix64(numbers[:-2]) + np.uint64((ratios + 1) * _LEVELS + 0.5)
    return numbers


class Windows:
    """Sequences that may overlap, each given as a slice of one `RollingHash`.

    Attributes:
        steps: If they are windows of one series, the length of the shortest prefix that tells most
            of them apart. Otherwise 0.
    """

    def __init__(
        self, hashes: RollingHash, starts: np.ndarray, lengths: np.ndarray, rows: np.ndarray
    ) -> None:
        """`rows` are the sequences to judge by. None may be a copy of another."""
        self._hashes, self._starts, self._lengths, self.steps = hashes, starts, lengths, 0
        for steps in range(1, lengths[rows].max() // 2 + 1):
            if self._repeated_prefix_share(rows, steps) < 0.1:
                # Many must end as another begins, over twice that length and not just by chance.
                sample = rows[_base.spread(len(rows), _SAMPLED_SEQUENCES)]
                followers = self._matching(rows, sample, 2 * steps, suffixes=False)
                followed = self._matching(sample, followers, 2 * steps, suffixes=True)
                chance = self._repeated_prefix_share(rows, 2 * steps) * lengths[rows].mean()
                self.steps = steps * (len(followed) > max(2, len(sample) * min(0.25 + chance, 1)))
                return

    def _repeated_prefix_share(self, rows: np.ndarray, steps: int) -> float:
        """Returns the share of the sequences whose first `steps` steps repeat an earlier one's."""
        starts = self._starts[rows[self._lengths[rows] >= steps]]
        return 1 - len(np.unique(self._hashes.of(starts, starts + steps))) / len(starts)

    def _affixes(
        self, rows: np.ndarray, least: int, suffixes: bool
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """Yields chunks of digests of prefixes or suffixes of `least` steps or more, with rows."""
        for part in np.array_split(rows, 1 + self._lengths[rows].sum() // _CHUNK_STEPS):
            owners, steps = _base.ragged((self._lengths[part] - least).clip(0))
            owners, steps = part[owners], steps + least
            starts = self._starts[owners] + suffixes * (self._lengths[owners] - steps)
            yield self._hashes.of(starts, starts + steps), owners

    def _matching(
        self, rows: np.ndarray, few: np.ndarray, least: int, suffixes: bool
    ) -> np.ndarray:
        """Returns the rows with a suffix that is a prefix of one of `few`, or the reverse."""
        others = np.unique(
            np.concatenate([each for each, _ in self._affixes(few, least, not suffixes)])
        )
        found = [np.zeros(0, np.int64)]
        for digests, owners in self._affixes(rows, least, suffixes) if len(others) else ():
            nearest = others.take(np.searchsorted(others, digests), mode="clip")
            found.append(owners[nearest == digests])
        return np.unique(np.concatenate(found))

    def overlapping(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Returns the rows that overlap any of the others."""
        return np.union1d(*(self._matching(rows, others, self.steps, end) for end in (False, True)))
