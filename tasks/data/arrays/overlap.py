"""Finding sequences that are overlapping windows of one series."""

from collections.abc import Iterator

import numpy as np

from dnc.tasks import _base
from dnc.tasks.data import held_out

_LOOKED_AT = 200  # sequences
_STEPS_AT_A_TIME = 2**18
_LEVELS = 2**14  # of a ratio of changes: coarser than float32's rounding, and finer than chance


def shapes(inputs: np.ndarray) -> np.ndarray:
    """Returns a number for each three steps in a row, whatever each channel's shift and scale."""
    numbers = np.zeros(len(inputs), np.uint64)
    for channel in inputs.T:
        with np.errstate(all="ignore"):
            changes = np.diff(channel.astype(np.float64))
            ratios = np.nan_to_num(changes[1:] / (abs(changes[1:]) + abs(changes[:-1])))
        numbers[:-2] = held_out.splitmix64(numbers[:-2]) + np.uint64((ratios + 1) * _LEVELS + 0.5)
    return numbers


class Windows:
    """Stretches of a row of numbers, such as each sequence's steps.

    Attributes:
        steps: If they are windows of one series, the steps that tell most of them apart; or else 0.
    """

    def __init__(
        self,
        hashes: held_out.RollingHash,
        starts: np.ndarray,
        lengths: np.ndarray,
        rows: np.ndarray,
    ) -> None:
        """`rows` are the stretches to judge by, of which none is a copy of another."""
        self._hashes, self._starts, self._lengths, self.steps = hashes, starts, lengths, 0
        for steps in range(1, lengths[rows].max() // 2 + 1):
            if self._share_alike(rows, steps) < 0.1:
                # Many must end as another begins, for twice as long, and more often than by chance.
                sample = rows[_base.spread(len(rows), _LOOKED_AT)]
                followers = self._meeting(rows, sample, 2 * steps, tails=False)
                followed = self._meeting(sample, followers, 2 * steps, tails=True)
                chance = self._share_alike(rows, 2 * steps) * lengths[rows].mean()
                self.steps = steps * (len(followed) > max(2, len(sample) * min(0.25 + chance, 1)))
                return

    def _share_alike(self, rows: np.ndarray, steps: int) -> float:
        """Returns the share of these stretches that begin with the same steps as an earlier one."""
        starts = self._starts[rows[self._lengths[rows] >= steps]]
        return 1 - len(np.unique(self._hashes.of(starts, starts + steps))) / len(starts)

    def _ends(self, rows: np.ndarray, least: int, tails: bool) -> Iterator[tuple[np.ndarray, ...]]:
        """Yields, in parts, the digests of heads or tails of `least` steps or more, and whose."""
        for part in np.array_split(rows, 1 + self._lengths[rows].sum() // _STEPS_AT_A_TIME):
            owners, steps = _base.ragged((self._lengths[part] - least).clip(0))
            owners, steps = part[owners], steps + least
            starts = self._starts[owners] + tails * (self._lengths[owners] - steps)
            yield self._hashes.of(starts, starts + steps), owners

    def _meeting(self, rows: np.ndarray, few: np.ndarray, least: int, tails: bool) -> np.ndarray:
        """Returns the rows whose `tails` are the heads of a few others, or else the reverse."""
        others = np.unique(np.concatenate([each for each, _ in self._ends(few, least, not tails)]))
        met = [np.zeros(0, np.int64)]
        for digests, owners in self._ends(rows, least, tails) if len(others) else ():
            nearest = others.take(np.searchsorted(others, digests), mode="clip")
            met.append(owners[nearest == digests])
        return np.unique(np.concatenate(met))

    def touching(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Returns the rows that overlap any of the others."""
        return np.union1d(*(self._meeting(rows, others, self.steps, end) for end in (False, True)))
