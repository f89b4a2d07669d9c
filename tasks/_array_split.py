"""Which of a user's sequences are held out. Neither a copy nor an overlap crosses the split."""

import functools
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from dnc import _migrations
from dnc._checks import SettingError
from dnc.tasks import _base, _dataset, _held_out
from dnc.tasks._held_out import TEST, TRAIN, VALIDATION, Record

_FEW_CLASSES = 20
_LOOKED_AT = 200  # sequences, in the search for overlaps
_STEPS_AT_A_TIME = 2**18
_AS_IS = "or set @split_as_is to take the split as it is"


def _step_numbers(inputs: np.ndarray) -> np.ndarray:
    """Returns a number for each step, which is the same if the data was saved in float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        low, high = (each.reduce(inputs, 0).astype(np.float64) for each in (np.fmin, np.fmax))
        is_coarse = (high - low > 1e-4 * abs(high)).any()  # or float32 would make all steps alike
        values = np.nan_to_num(inputs.astype(np.float32 if is_coarse else np.float64), copy=False)
    values += 0  # which drops the sign of -0.0
    words = np.ascontiguousarray(values).view(np.uint32)
    return np.einsum("sc,c->s", words, _held_out.mixed(np.arange(words.shape[1])), dtype=np.uint64)


class Data:
    """Sequences, as far as a split depends on them.

    Args:
        inputs: All steps, end to end, as [steps, channels].
        labels: Each pair of a sequence and a class that it has a target of, as [pairs, 2].
        path: The file that they came from, if any.
    """

    def __init__(
        self,
        inputs: np.ndarray,
        lengths: np.ndarray,
        has_target: np.ndarray,
        labels: np.ndarray,
        path: str,
    ) -> None:
        self._inputs, self._lengths, self._labels = inputs, lengths, labels
        self._starts, self._path = np.cumsum(lengths) - lengths, path
        self._source = _migrations.checksum_of_path(path)
        self._hashes = _held_out.Hashes(_step_numbers(inputs))
        self.digests = self._hashes.of(self._starts, self._starts + lengths)
        if len(np.unique(self.digests[has_target])) == 1:  # such inputs give nothing to memorise
            self.digests += np.arange(len(lengths), dtype=np.uint64)
        self.has_target = has_target
        with np.errstate(over="ignore"):
            self.checksum = zlib.crc32(np.ascontiguousarray(inputs, np.float32).data)
        # Each sequence with a target is represented by its first copy that has one.
        scored, self._first = np.flatnonzero(has_target), np.arange(len(lengths))
        _, firsts, copies = np.unique(self.digests[scored], True, True)
        self._first[scored] = scored[firsts[copies]]
        self._distinct = np.sort(scored[firsts])

    def _of_format_1(self, record: Record) -> Any:
        arrays = self._inputs, self._lengths, self.has_target
        return _migrations.parts_of_arrays(record.format_1 or {}, *arrays, self._source)

    def met(self, record: Record) -> np.ndarray:
        """Returns the earliest part in which the model has met each sequence, or else TEST."""
        if record.format_1:
            if (old := self._of_format_1(record)) is None:
                raise _dataset.unknown_split(self._path or "This data")
            record = record.adding(self.digests, old.parts)
        parts = record.parts(self.digests)
        known = len(np.unique(self.digests[parts != TEST]))
        is_own_file = self._source and self._source == record.source
        is_a_version = is_own_file or 2 * known > max(record.size, len(self._distinct))
        # Where some of the run's sequences are gone, the new ones may be those, revised.
        return (
            np.where(parts == TEST, TRAIN, parts) if is_a_version and known < record.size else parts
        )

    def split(self, earlier: Record, share: float, in_order: bool, as_is: bool) -> np.ndarray:
        """Returns each sequence's part. Only those that the model has not met are dealt out."""
        parts = np.full(len(self.digests), TEST) if as_is else self.met(earlier)
        candidates = np.flatnonzero(self.has_target) if as_is else self._distinct
        order = candidates[parts[candidates] == TEST]
        if not in_order:
            order = np.random.default_rng(0).permutation(order)
        fewest = 0 if (parts[candidates] == VALIDATION).any() else 1
        kept = max(0, len(order) - max(fewest, min(round(len(order) * share), len(order) - 1)))
        parts[order[:kept]], parts[order[kept:]] = TRAIN, VALIDATION
        if as_is:
            return parts
        if len(order) == len(candidates) > 1:
            self._share_classes(parts, order, in_order)
        return parts[self._first]

    def order(self, record: Record, in_order: bool) -> np.ndarray:
        """Returns the sequences that have a target, in the order in which a run draws from them."""
        order = np.flatnonzero(self.has_target)
        if (old := record.format_1 and self._of_format_1(record)) and old.order:
            return np.append(old.order, np.setdiff1d(order, old.order))
        return order if in_order else np.random.default_rng(0).permutation(order)

    def record(self, earlier: Record, parts: np.ndarray) -> Record:
        """Returns the record of a run with this split."""
        old = self._of_format_1(earlier) if earlier.format_1 else None
        return earlier.adding(
            self.digests[self.has_target],
            parts[self.has_target],
            source=self._source,
            size=len(self._distinct),
            format_1=earlier.format_1 if old and old.knows_more else None,
        )

    def _share_classes(self, parts: np.ndarray, order: np.ndarray, in_order: bool) -> None:
        """Moves sequences until both parts have each class that at least two sequences have."""
        sequences, labels = self._first[self._labels[:, 0]], self._labels[:, 1]
        classes, held = np.unique(labels), (parts[order] == VALIDATION).sum()
        is_few = len(classes) <= max(_FEW_CLASSES, 0 if in_order else held)
        holders = [order[np.isin(order, sequences[labels == c])] for c in classes if is_few]
        settled = np.zeros(len(parts), bool)
        for members in sorted((each for each in holders if len(each) > 1), key=len):
            for part in TRAIN, VALIDATION:
                there, free = members[parts[members] == part], members[~settled[members]]
                if in_order and not len(there):
                    raise SettingError(
                        "With @split_in_order, a class is only in the training part or only in "
                        f"the held-out part. Drop it, change @validation_share, {_AS_IS}."
                    )
                chosen = (there if len(there) else free)[:1]
                parts[chosen], settled[chosen] = part, True
        trained, tried = (np.unique(labels[parts[sequences] == p]) for p in (TRAIN, VALIDATION))
        if len(classes) > 1 and (len(trained) == 1 or (len(tried) == 1 and tried[0] in trained)):
            raise SettingError(
                "Only one class has more than one sequence, so no other can be both trained on "
                f"and held out. Add sequences of the rare class, {_AS_IS}."
            )

    def _ends(self, rows: np.ndarray, least: int, tails: bool) -> Iterator[tuple[np.ndarray, ...]]:
        """Yields, in parts, the digests of sequences' heads or tails of `least` steps or more."""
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
            met.append(
                owners[others.take(np.searchsorted(others, digests), mode="clip") == digests]
            )
        return np.unique(np.concatenate(met))

    @functools.cached_property
    def _telling_steps(self) -> int:
        """For windows of one series, the steps that tell most of them apart; or else 0.

        They are such windows if many end as another begins, for twice as long as chance allows.
        """
        starts, lengths = self._starts[self._distinct], self._lengths[self._distinct]
        for steps in range(1, lengths.max() // 2 + 1):
            long = starts[lengths >= steps]
            if len(np.unique(self._hashes.of(long, long + steps))) > 0.9 * len(long):
                sample = self._distinct[_base.spread(len(starts), _LOOKED_AT)]
                followers = self._meeting(self._distinct, sample, 2 * steps, tails=False)
                followed = self._meeting(sample, followers, 2 * steps, tails=True)
                return steps if len(followed) > max(2, len(sample) / 4) else 0
        return 0

    def apart(self, train: np.ndarray, validation: np.ndarray, in_order: bool) -> np.ndarray:
        """Returns the training sequences, without windows that overlap a held-out one."""
        if not self._telling_steps:
            return train
        near = (self._meeting(train, validation, self._telling_steps, end) for end in (False, True))
        clear = np.setdiff1d(train, np.union1d(*near))
        if len(clear) < len(train) and (not in_order or 2 * len(clear) < len(train)):
            raise SettingError(
                "The sequences overlap, as windows of a series do, so the held-out ones share "
                "steps with those trained on. Give them in the order of time with "
                f"@split_in_order and enough of them, {_AS_IS}."
            )
        return train[np.isin(train, clear)]
