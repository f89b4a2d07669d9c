"""Splitting a table by time, so that no row that a model has seen is held out."""

import functools
import math
import zlib

import numpy as np

from dnc._util.checks import SettingError, UserError
from dnc.tasks.data.dataset import unknown_split
from dnc.tasks.data.held_out import PARTS, TEST, TRAIN, VALIDATION, Cuts, Fingerprints, SplitRecord
from dnc.tasks.data.table.rows import Rows

_FINGERPRINT_LENGTH = 8
_CHANCE_MATCHES = 0.05  # the share of fingerprints that unrelated tables of small counts may share


class Split:
    """A table's rows, as a run's record divides them. Its last cuts are the present split."""

    def __init__(self, rows: Rows, record: SplitRecord, as_is: bool) -> None:
        self.rows, self.record = rows, record
        self.as_is = as_is  # whether to ignore the cuts that were made in other tables

    def _checksum(self, before: float) -> int:
        """Returns a checksum of the series, the times and the targets of the earlier rows."""
        rows = self.rows
        early = (rows.times < before) & rows.has_target
        names = np.array([zlib.crc32(key.encode()) for key in rows.keys])[rows.series[early]]
        return zlib.crc32(np.stack([names, rows.times[early], rows.target[early]]).data)

    def _was_made_here(self, cuts: Cuts) -> bool:
        return self._checksum(cuts.test_from) == cuts.checksum

    @functools.cached_property
    def is_own_table(self) -> bool:
        """Whether the present split was made in this table, perhaps before rows were appended."""
        return bool(self.record.cuts) and self._was_made_here(self.record.cuts[-1])

    def _fingerprints(self) -> Fingerprints:
        """Returns fingerprints of the target, without those that recur, as runs of zeros do."""
        series, known = self.rows.series, np.flatnonzero(self.rows.has_target)
        values, stride = self.rows.target[known].view(np.uint64), self.record.stride_for(len(known))
        firsts, lasts, digests = Fingerprints.of(values, _FINGERPRINT_LENGTH, stride)
        _, kinds, counts = np.unique(digests, return_inverse=True, return_counts=True)
        kept = (counts[kinds] == 1) & (series[known[firsts]] == series[known[lasts]])
        return Fingerprints(known[firsts[kept]], known[lasts[kept]], digests[kept])

    @functools.cached_property
    def _earlier_cuts(self) -> list[Cuts]:
        """The record's cuts, and for an edited table the places that their values have moved to."""
        rows, record = self.rows, self.record
        cuts = [each for each in record.cuts if not self.as_is or self._was_made_here(each)]
        if not record.cuts or self.is_own_table:
            return cuts
        if record.format_1 and not (rows.roles.time or self.as_is):
            raise unknown_split(rows.path)
        prints = self._fingerprints()
        seen = record.parts(prints.digests)
        if (seen < TEST).sum() > _CHANCE_MATCHES * len(seen):
            times = np.append(np.unique(rows.times), np.inf)
            # Fingerprints are a sample, so values just after the last known one may be known too.
            ends = np.searchsorted(times, rows.times[prints.lasts], "right")
            ends += 8 * (record.stride_for(len(rows.times)) - 1)
            lasts = [ends[seen <= part].max(initial=0) for part in (TRAIN, VALIDATION)]
            validation_from, test_from = times.take(lasts, mode="clip")
            cuts.append(Cuts(-np.inf, validation_from, test_from, 0))
        return cuts

    def seen_in(self, times: np.ndarray) -> np.ndarray:
        """Returns the earliest part in which the model saw each time, in any series or file."""
        parts = np.full(times.shape, TEST)
        for cuts in self._earlier_cuts:
            parts = np.where(times < cuts.train_from, parts, np.minimum(parts, cuts.parts(times)))
        return parts

    def cut_afresh(self, validation_share: float, test_share: float) -> SplitRecord:
        """Returns the record with new cuts added. None moves back into rows that were seen."""
        rows = self.rows
        times = np.sort(rows.times[rows.has_target])
        if len(times) < 3:
            raise UserError(f"{rows.path} has {len(times)} numbers in {rows.target_name}: too few.")
        following = np.append(times[1:], np.nextafter(times[-1], np.inf))
        test_from = rows.test_from
        if test_from is None:
            count = min(math.ceil(len(times) * test_share), len(times) - 1)
            test_from = float(following[-count - 1])
        count = max(1, round(len(times) * validation_share))
        validation_from = float(times[max(0, int(np.searchsorted(times, test_from)) - count)])
        seen = self.seen_in(times)
        validation_from = max([validation_from, *following[seen == TRAIN][-1:].tolist()])
        test_from = max([test_from, *following[seen < TEST][-1:].tolist()])
        cuts = Cuts(float(times[0]), validation_from, test_from, self._checksum(test_from))
        prints = self._fingerprints()
        return self.record.cut_at(cuts, prints.digests, rows.times[prints.lasts], len(times))

    def part(self, name: str) -> np.ndarray:
        """Marks the rows that the present split puts in "train", "validation" or "test"."""
        rows = self.rows
        if name == "test" and rows.test_from is not None:
            return rows.times >= rows.test_from
        part = self.record.cuts[-1].parts(rows.times) == PARTS[name]
        if name == "train" and not part.any():
            raise SettingError(
                f"No rows of {rows.path} are left to train on; lower @validation_share or "
                "@test_share, or move @test_from."
            )
        return part

    def labels(self, times: np.ndarray) -> np.ndarray:
        """Returns the name of each time's part, or "past" if this is not the run's own table."""
        if not self.is_own_table:
            return np.full(times.shape, "past", object)
        parts = np.minimum(self.record.cuts[-1].parts(times), self.seen_in(times))
        return np.array(list(PARTS), object)[parts]
