"""Forecasting a column of a user's table."""

import dataclasses
import functools
import math
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from dnc._util import checks, machine
from dnc._util.checks import SettingError, UserError, literal
from dnc.tasks import _base
from dnc.tasks.data import dataset
from dnc.tasks.data.dataset import DataSet, Stored
from dnc.tasks.data.held_out import PARTS, TEST, TRAIN, VALIDATION, Cuts, Marks, Record
from dnc.tasks.data.table import rows as _table_rows
from dnc.tasks.data.table import windows as _table_windows
from dnc.tasks.data.table.sheet import folded
from dnc.tasks.data.table.windows import Columns, Windowed, Windows

_MOST_STEPS = 100_000
_HELD_OUT_BATCH = 128
_VALUES_A_MARK = 8
_CHANCE = 0.05  # the share of marks that two tables of small counts may have in common
_LISTS = ("time_column", "group_column", "input_columns", "categorical_columns")
# The settings that give the channels their meaning.
_FIXED = ("target", "horizon", *_LISTS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table(DataSet):
    """Forecasts of one column of a CSV, TSV or Parquet file, from windows of the rows before.

    The earliest rows are trained on, the next are for validation, and the latest for the test.
    Scores are in the file's units, beside those of persistence: repeating the last known value.

    Attributes:
        data: The file.
        target: The table's column to forecast.
        window: The steps that a forecast looks back over. By default, 32.
        horizon: The steps to forecast. By default, 1.
        time_column: The column of dates or other times, or several to be joined, as in date,hour.
            By default, it is found. With '', the rows' order is their time.
        group_column: The column, or several, that says which series a row is of.
        input_columns: The columns to forecast from, beside the target. By default, all.
        categorical_columns: Columns that hold categories though they are numbers.
        date_format: The dates' spelling, such as %d/%m/%Y, if it cannot be told; or '' for numbers.
        decimal_mark: point or comma, if it cannot be told.
        missing_value: What marks a gap, such as -999 or M, or several with commas between. With
            nan among them, any other number is a measurement.
        separator: The character between the file's cells, or tab. By default, the header shows it.
        encoding: The file's encoding, such as cp1252 or utf-16. By default, UTF-8.
        quote: The character around a table's cells that hold the separator, or '' for none.
        validation_share: The share of the data to hold out for validation.
        test_share: The share at the end of a table or a text to hold out for the test.
        test_from: The date or time at which a table's test part begins, in place of test_share.
        split_as_is: Hold out data that only may be known to the model, such as copies and overlaps.
        columns: What an earlier run learned of the columns.
        trained_on: Which rows that run was trained on.
    """

    data: str | os.PathLike[str] = ""
    target: str = ""
    window: int = 32
    horizon: int = 1
    time_column: str | None = None
    group_column: str | None = None
    input_columns: str | None = None
    categorical_columns: str | None = None
    date_format: str | None = None
    decimal_mark: str | None = None
    missing_value: str | float | None = None
    separator: str | None = None
    encoding: str | None = None
    quote: str | None = None
    validation_share: float = 0.1
    test_share: float = 0.1
    test_from: str | None = None
    split_as_is: bool = False
    columns: Any = dataclasses.field(default=None, metadata=_base.LEARNED, repr=False)
    trained_on: Any = dataclasses.field(default=None, metadata=_base.LEARNED, repr=False)

    target_kind = "real"
    output_size = 1
    _kept = ("_rows",)
    length_settings: ClassVar[tuple[str, ...]] = ("window",)
    presets: ClassVar[_base.Presets] = {
        "default": {
            "all": dict(
                hidden_size=32,
                word_size=8,
                num_read_heads=2,
                clip_value=0,
                batch_size=32,
                optimizer="adam",
                weight_decay=0.3,
                max_grad_norm=1,
                num_training_iterations=1000,
                decay_iterations=1000,
                report_sequences=1024,
            )
        }
    }

    def __post_init__(self) -> None:
        self._check_settings()
        if isinstance(self.columns, Mapping):
            object.__setattr__(self, "columns", Columns(**self.columns))
        record = Record.of(self.trained_on) if self.trained_on else self._recorded(Record())
        object.__setattr__(self, "trained_on", record)
        settings = tuple(folded(str(getattr(self, name))) for name in _FIXED)
        if self.columns is None:
            trained = self._part("train")
            columns = _table_windows.learn(self._rows, trained, settings)
            windows = Windows(self._rows, columns, self.window, self.horizon)
            self._require_windows(windows)
            object.__setattr__(self, "columns", windows.with_distances(trained))
        for name, given, kept in zip(_FIXED, settings, self.columns.settings, strict=True):
            if given != kept:
                found = literal(f"{given} contradicts the stored run, which has {kept}")
                raise SettingError(f"@{name}={found}.")

    def _check_settings(self) -> None:
        object.__setattr__(self, "data", _base.absolute(self.data))
        checks.integers(self, "window", "horizon", most=_MOST_STEPS)
        checks.number(self, "validation_share", below=1)
        checks.number(self, "test_share", zero=True, below=1 - self.validation_share)
        checks.switches(self, "split_as_is")
        if self.decimal_mark is not None:
            checks.choice("decimal_mark", self.decimal_mark, ("point", "comma"))
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        for name in "separator", "quote":
            if not re.fullmatch(r"[^\r\n]?", str(mark := getattr(self, name) or "")):
                raise SettingError(f"@{name}={literal(mark)!r} must be one character.")
        if self.target == "":
            raise SettingError("The table task needs @data, and a @target: the column to forecast.")
        for name in "target", "test_from", "date_format", "missing_value", *_LISTS:
            if (value := getattr(self, name)) is not None:
                parts = value if isinstance(value, list | tuple) else [value]
                object.__setattr__(self, name, ",".join(map(str, parts)).strip())

    @property
    def input_size(self) -> int:
        return self.columns.input_size

    @property
    def _markers(self) -> list[str]:
        return [each.strip() for each in str(self.missing_value or "").lower().split(",") if each]

    @functools.cached_property
    def _rows(self) -> _table_rows.Rows:
        if not self.data:
            raise SettingError("The table task needs @data: a CSV, TSV or Parquet file.")
        return _table_rows.read(self, self.columns and self.columns.roles)

    @functools.cached_property
    def _windows(self) -> Windows:
        return Windows(self._rows, self.columns, self.window, self.horizon)

    def _checksum(self, before: float) -> int:
        rows = self._rows
        early = (rows.times < before) & ~np.isnan(rows.target)
        names = np.array([zlib.crc32(key.encode()) for key in rows.keys])[rows.series[early]]
        return zlib.crc32(np.stack([names, rows.times[early], rows.target[early]]).data)

    def _marks(self, record: Record) -> Marks:
        """Returns marks of the target's values, but none that recurs, as a run of zeros does."""
        rows = self._rows
        known = np.flatnonzero(~np.isnan(rows.target))
        values = rows.target[known].view(np.uint64)
        firsts, lasts, digests = Marks.of(values, _VALUES_A_MARK, record.stride_for(len(known)))
        _, kinds, counts = np.unique(digests, return_inverse=True, return_counts=True)
        kept = (counts[kinds] == 1) & (rows.series[known[firsts]] == rows.series[known[lasts]])
        return Marks(known[firsts[kept]], known[lasts[kept]], digests[kept])

    def _has(self, cuts: Cuts) -> bool:
        return self._checksum(cuts.test_from) == cuts.checksum

    def _moved(self, record: Record) -> list[Cuts]:
        """Returns where a record's cuts lie by this table's values, if enough are known."""
        rows, marks = self._rows, self._marks(record)
        met = record.parts(marks.digests)
        if (met < TEST).sum() > _CHANCE * len(met):
            times = np.append(np.unique(rows.times), np.inf)
            # As marks are a sample, the values just after the last known one may be known too.
            ends = np.searchsorted(times, rows.times[marks.lasts], "right")
            ends += 8 * (record.stride_for(len(rows.times)) - 1)
            starts = (
                times.take(ends[met <= part].max(initial=0), mode="clip")
                for part in (TRAIN, VALIDATION)
            )
            return [Cuts(-np.inf, *starts, 0)]  # type: ignore[call-arg]
        return []

    def _met(self, record: Record, times: np.ndarray) -> np.ndarray:
        """Returns the earliest part in which the model has met each time, in any series or file."""
        parts = np.full(times.shape, TEST)
        made = [cuts for cuts in record.cuts if not self.split_as_is or self._has(cuts)]
        if record.cuts and not self._has(record.cuts[-1]):
            if record.format_1 and not (self._rows.roles.time or self.split_as_is):
                raise dataset.unknown_split(self.data)
            made += self._moved(record)
        for cuts in made:
            parts = np.where(times < cuts.train_from, parts, np.minimum(parts, cuts.parts(times)))
        return parts

    def _recorded(self, earlier: Record) -> Record:
        """Returns the record after a run on these rows. No cut moves back into an earlier part."""
        rows = self._rows
        times = np.sort(rows.times[~np.isnan(rows.target)])
        if len(times) < 3:
            raise UserError(f"{self.data} has {len(times)} numbers in {self.target}: too few.")
        test_from = rows.test_from
        if test_from is None:
            count = min(math.ceil(len(times) * self.test_share), len(times) - 1)
            test_from = float(times[-count] if count else np.nextafter(times[-1], np.inf))
        held = max(1, round(len(times) * self.validation_share))
        first = max(0, int(np.searchsorted(times, test_from)) - held)
        start = float(times[first])
        met = self._met(earlier, times)
        following = np.append(times[1:], np.nextafter(times[-1], np.inf))
        start = max([start, *following[met == TRAIN][-1:].tolist()])
        test_from = max([test_from, *following[met < TEST][-1:].tolist()])
        cuts = Cuts(float(times[0]), start, test_from, self._checksum(test_from))
        marks = self._marks(earlier)
        return earlier.cut_at(cuts, marks.digests, rows.times[marks.lasts], len(times))

    def _part(self, name: str) -> np.ndarray:
        """Tells for each row whether the run's cuts put it in "train", "validation" or "test"."""
        rows = self._rows
        if name == "test" and rows.test_from is not None:
            return rows.times >= rows.test_from
        part = self.trained_on.cuts[-1].parts(rows.times) == PARTS[name]
        if name == "train" and not part.any():
            raise SettingError(
                f"No rows of {self.data} are left to train on; lower @validation_share or "
                "@test_share, or move @test_from."
            )
        return part

    def _scored(self, split: str) -> np.ndarray:
        """Tells for each row whether it is a target of "validation" or "test"."""
        asked = self._part(split) & ~np.isnan(self._rows.target)
        return self._not_met(split, asked, self._met(self.trained_on, self._rows.times), "rows")

    def labels(self, times: np.ndarray) -> np.ndarray:
        """Returns the part that each time is in, or "past" if this is not the run's own table."""
        record = self.trained_on
        if not self._has(record.cuts[-1]):
            return np.full(times.shape, "past", object)
        parts = np.minimum(record.cuts[-1].parts(times), self._met(record, times))
        return np.array(list(PARTS), object)[parts]

    def default_split(self) -> str:
        return "test" if self.test_share or self._part("test").any() else "validation"

    def _require_windows(self, windows: Windows) -> np.ndarray:
        """Returns the origins to train on. Only a short series has windows that start before it."""
        trained, series = self._part("train"), self._rows.series
        history = windows.positions - windows.positions[windows.firsts][series] + 1
        lengths = np.zeros(len(windows.firsts), np.int64)
        np.maximum.at(lengths, series[trained], history[trained])
        origins = windows.origins(trained)
        needed = np.minimum(self.window, lengths // 2)
        origins = origins[history[origins] >= needed[series[origins]]]
        if lengths.max() < self.window + self.horizon or not len(origins):
            raise SettingError(
                f"The training part of {self.data} has at most {lengths.max():,} steps in a "
                f"series, too few for @window={self.window} and @horizon={self.horizon}; "
                "lower them."
            )
        return origins

    @functools.cached_property
    def _training(self) -> tuple[np.ndarray, np.ndarray]:
        return self._require_windows(self._windows), self._part("train")

    def resuming(self, stored: Stored) -> Self:
        kept, record = Columns(**stored["columns"]), Record.of(stored["trained_on"])
        task = self
        if self.columns != kept:  # the run's own table is read as the run read it
            own = dataclasses.replace(self, columns=kept, trained_on=record)
            task = own if own._has(record.cuts[-1]) else self
        return task._resuming_with_same("columns", task.columns, kept, stored)

    def for_training(self, earlier: Record) -> Self:
        record, rows, kept = self._recorded(earlier), self._rows, self.columns.series
        cuts = record.cuts[-1]
        if earlier.cuts and cuts.validation_from >= cuts.test_from:
            raise SettingError(
                f"No rows of {self.data} are held out for validation: the model is trained on "
                "their period already. Add later rows or lower @test_share. If these are other "
                "data than it has met, set @split_as_is."
            )
        found = _table_windows.scales_of_series(rows, rows.times < cuts.validation_from)
        series = found | kept if earlier.cuts and self._has(earlier.cuts[-1]) else kept | found
        columns = dataclasses.replace(self.columns, series=series)
        return self._with(columns=columns).with_record(record)

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        origins, trained = self._training
        return self._windows.batch(rng.choice(origins, batch_size), trained)

    def held_out(self, split: str, limit: int | None = None) -> Iterator[_base.Batch]:
        """Yields a window for each forecast of a row of "validation" or "test"."""
        is_due = self._scored(split)
        if not len(origins := self._windows.origins(is_due)):
            raise SettingError(
                f"{self.data} has no rows to forecast in its {split} part. Give @test_from, or "
                "choose another @split or other shares."
            )
        dataset.note_left_out(self._part(split) & self._windows.observed, is_due, "rows")
        origins = origins[_base.spread(len(origins), limit)]
        batch = functools.partial(self._windows.batch, is_due=is_due)
        for start in range(0, len(origins), _HELD_OUT_BATCH):
            yield from machine.in_parts(batch, origins[start : start + _HELD_OUT_BATCH])

    def longest_length(self) -> int:
        return self.window + self.horizon - 1

    def tally(self, batch: Windowed, outputs: np.ndarray) -> dict[str, float]:
        """Sums errors in the file's units. Persistence is an output of 0."""
        unit = np.broadcast_to(batch.unit[:, None], batch.mask.shape)[batch.mask > 0][:, None]
        repeated = _base.errors(batch, np.zeros_like(outputs), unit)
        persistence = {f"persistence {name}": total for name, total in repeated.items()}
        return _base.errors(batch, outputs, unit) | persistence

    def summarise(self, totals: Mapping[str, float]) -> dict[str, Any]:
        count = totals["values"]
        return {
            "rmse": math.sqrt(totals["squared"] / count),
            "persistence_mae": totals["persistence absolute"] / count,
            "persistence_rmse": math.sqrt(totals["persistence squared"] / count),
        }

    def as_given(self, batch: Windowed, row: int, values: np.ndarray) -> np.ndarray:
        return batch.last[row] + batch.unit[row] * values

    def describe(self) -> str:
        """Says how the table was understood, and where it is split."""
        rows, roles = self._rows, self.columns.roles
        observed = ~np.isnan(rows.target)
        parts = []
        for name in "validation", "test":
            times = rows.times[self._part(name) & observed]
            start = f" from {rows.in_words(times.min())}" if len(times) else ""
            parts.append(f"{len(times):,} for {name}{start}")
        missing = (~observed).sum() + (rows.calendar.steps - 1).clip(0).sum()
        time = f"in steps of {roles.clock} by {' and '.join(roles.time)}"
        inputs = [self.target, *roles.numbers, *(f"{n} (categories)" for n in roles.categories)]
        return (
            f"{observed.sum():,} values of {self.target} in {len(rows.keys):,} series, "
            f"{time if roles.time else 'in the order of the rows'}, with {missing:,} missing; "
            f"{', and '.join(parts)}. Inputs: {', '.join(inputs)}."
        )
