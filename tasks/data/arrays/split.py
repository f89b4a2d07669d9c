"""Splitting a user's sequences so that no copy and no overlap is on both sides."""

import functools
from typing import Any

import numpy as np

from dnc._util import checks
from dnc._util.checks import SettingError
from dnc.tasks.data import dataset, held_out
from dnc.tasks.data.arrays import format_1, overlap
from dnc.tasks.data.arrays.sequences import Steps
from dnc.tasks.data.held_out import TEST, TRAIN, VALIDATION, SplitRecord

_FEW_CLASSES = 20
_AS_IS = "or set @split_as_is to take the split as it is"


def _step_digests(inputs: np.ndarray) -> np.ndarray:
    """Returns a digest of each step that does not change if the data is saved as float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        low, high = (each.reduce(inputs, 0).astype(np.float64) for each in (np.fmin, np.fmax))
        is_coarse = (high - low > 1e-4 * abs(high)).any()  # or float32 would make all steps alike
        values = np.nan_to_num(inputs.astype(np.float32 if is_coarse else np.float64), copy=False)
    values += 0  # drops the sign of -0.0
    words = np.ascontiguousarray(values).view(np.uint32)
    return np.einsum(
        "sc,c->s", words, held_out.splitmix64(np.arange(words.shape[1])), dtype=np.uint64
    )


class Splitter:
    """Assigns sequences to training and validation.

    Args:
        task: Has the settings of the split.
        has_target: Whether each sequence has a target that counts.
        labels: Each pair of a sequence and a class that it has a target of, as [pairs, 2].
        path: The file that they came from, if any.
    """

    def __init__(
        self, task: Any, inputs: Steps, has_target: np.ndarray, labels: np.ndarray, path: str
    ) -> None:
        self._share, self._in_order = task.validation_share, task.split_in_order
        self._inputs, self._labels, self._as_is = inputs, labels, task.split_as_is
        self._path, self._source = path, held_out.path_checksum(path)
        self.has_target, self.checksum = has_target, inputs.checksum
        self._hashes = held_out.RollingHash(_step_digests(inputs.values))
        self._contents = self._hashes.of(inputs.starts, inputs.starts + inputs.lengths)
        self.digests = self._contents
        # Copies are told apart on request, or if all inputs are alike and so cannot be memorised.
        if self._as_is or len(np.unique(self.digests[has_target])) == 1:
            order = np.argsort(self.digests, stable=True)
            copies = np.argsort(order) - np.searchsorted(self.digests[order], self.digests)
            self.digests = self.digests + copies.astype(np.uint64)
        # Each sequence with a target is represented by its first copy that has one.
        scored, self._first = np.flatnonzero(has_target), np.arange(len(has_target))
        _, firsts, copies = np.unique(self.digests[scored], True, True)
        self._first[scored] = scored[firsts[copies]]
        self._distinct = np.sort(scored[firsts])

    def _old_split(self, record: SplitRecord) -> format_1.OldSplit | None:
        if not record.format_1:
            return None
        return format_1.recover(record.format_1, self._inputs, self.has_target, self._source)

    def seen(self, record: SplitRecord) -> np.ndarray:
        """Returns the earliest part in which the model has seen each sequence, or else TEST."""
        if old := self._old_split(record):
            record = record.adding(self.digests, old.parts)
        elif record.format_1 and not self._as_is:
            raise dataset.unknown_split(self._path or "This data")
        parts = record.parts(self.digests)
        parts = np.where(parts == TEST, record.parts(self._contents), parts)
        known, new = len(np.unique(self.digests[parts != TEST])), (parts == TEST) & self.has_target
        is_own_file = self._source and self._source == record.source
        is_revised = is_own_file or 2 * known > max(record.size, len(self._distinct))
        if is_revised and known < record.size and new.any() and not self._as_is:
            message = (
                f"{record.size - known:,} of the run's sequences are gone, so the {new.sum():,} "
                "new ones may be those, revised, and are not held out. If none is, set "
                "@split_as_is."
            )
            if not (parts == VALIDATION).any():
                raise SettingError(message)
            checks.warn(message)
            parts[new] = TRAIN
        return parts

    def split(self, earlier: SplitRecord) -> np.ndarray:
        """Returns each sequence's part. Only those that the model has not seen are assigned."""
        parts = self.seen(earlier)
        order = self._distinct[parts[self._distinct] == TEST]
        if not self._in_order:
            order = np.random.default_rng(0).permutation(order)
        fewest = 0 if (parts[self._distinct] == VALIDATION).any() else 1
        held = max(fewest, min(round(len(order) * self._share), len(order) - 1))
        kept = max(0, len(order) - held)
        parts[order[:kept]], parts[order[kept:]] = TRAIN, VALIDATION
        if len(order) > 1 and not self._as_is:
            self._stratify(parts, order)
        return parts[self._first]

    def order(self, record: SplitRecord) -> np.ndarray:
        """Returns the sequences that have a target, in the order in which a run draws from them."""
        order = np.flatnonzero(self.has_target)
        if (old := self._old_split(record)) and old.order:
            return np.append(old.order, np.setdiff1d(order, old.order))
        return order if self._in_order else np.random.default_rng(0).permutation(order)

    def record(self, earlier: SplitRecord, parts: np.ndarray) -> SplitRecord:
        """Returns the record of a run with this split."""
        old = self._old_split(earlier)
        return earlier.adding(
            self.digests[self.has_target],
            parts[self.has_target],
            source=self._source,
            size=len(self._distinct),
            format_1=earlier.format_1 if old and old.has_others else None,
        )

    def _stratify(self, parts: np.ndarray, new: np.ndarray) -> None:
        """Moves new sequences until both parts have each class that at least two sequences have."""
        sequences, labels = self._first[self._labels[:, 0]], self._labels[:, 1]
        order = np.append(np.setdiff1d(self._distinct, new), new)
        classes, held = np.unique(labels), (parts[order] == VALIDATION).sum()
        is_few = len(classes) <= max(_FEW_CLASSES, 0 if self._in_order else held)
        holders = [order[np.isin(order, sequences[labels == c])] for c in classes if is_few]
        is_free, is_fresh = np.isin(np.arange(len(parts)), new), len(new) == len(order)
        for members in sorted((each for each in holders if len(each) > 1), key=len):
            for part in TRAIN, VALIDATION:
                there, free = members[parts[members] == part], members[is_free[members]]
                if self._in_order and is_fresh and not len(there):
                    raise SettingError(
                        "With @split_in_order, a class is only in the training part or only in "
                        f"the held-out part. Drop it, change @validation_share, {_AS_IS}."
                    )
                chosen = (there if len(there) or self._in_order else free)[:1]
                parts[chosen], is_free[chosen] = part, False
        trained, validated = (np.unique(labels[parts[sequences] == p]) for p in (TRAIN, VALIDATION))
        is_constant = len(trained) == 1 or (len(validated) == 1 and validated[0] in trained)
        if is_fresh and len(classes) > 1 and is_constant:
            raise SettingError(
                "Only one class has more than one sequence, so no other can be both trained on "
                f"and held out. Add sequences of the rare class, {_AS_IS}."
            )

    @functools.cached_property
    def _windows(self) -> overlap.Windows:
        """The sequences by their values or, as each may have been standardised, by their shapes."""
        starts, lengths, rows = self._inputs.starts, self._inputs.lengths, self._distinct
        if (windows := overlap.Windows(self._hashes, starts, lengths, rows)).steps:
            return windows
        hashes = held_out.RollingHash(overlap.scale_free_digests(self._inputs.values))
        return overlap.Windows(hashes, starts, (lengths - 2).clip(0), rows)

    def without_overlaps(self, train: np.ndarray, validation: np.ndarray) -> np.ndarray:
        """Returns the training sequences, without windows that overlap a held-out one."""
        if self._as_is or not len(train) or not self._windows.steps:
            return train
        is_near = np.isin(train, self._windows.overlapping(train, validation))
        if is_near.mean() > (0.5 if self._in_order else 0):
            raise SettingError(
                "The sequences overlap, as windows of a series do, so the held-out ones share "
                "steps with those trained on. Start a new run with enough of them, in the order "
                f"of time and with @split_in_order, {_AS_IS}."
            )
        return train[~is_near]
