"""Forecasting a column of a user's table."""

import dataclasses
import functools
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from dnc._util import checks
from dnc._util.checks import SettingError, literal
from dnc.tasks import _base
from dnc.tasks._capabilities import Model, Predicts, Reply
from dnc.tasks.data.dataset import DataSet, Stored, note_left_out
from dnc.tasks.data.held_out import SplitRecord
from dnc.tasks.data.table import forecasts, scales
from dnc.tasks.data.table.columns import normalise
from dnc.tasks.data.table.rows import Rows, read_rows
from dnc.tasks.data.table.scales import Schema
from dnc.tasks.data.table.split import Split
from dnc.tasks.data.table.windows import WindowBatch, Windows

_MAX_STEPS = 100_000
_HELD_OUT_BATCH_SIZE = 128
_COLUMN_LISTS = ("time_column", "group_column", "input_columns", "categorical_columns")
# The settings that give the channels their meaning, and so cannot change after training.
_FIXED = ("target", "horizon", *_COLUMN_LISTS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table(DataSet, Predicts):
    """Forecasts of one column of a CSV, TSV or Parquet file, from windows of the rows before.

    The earliest rows are trained on, the next are for validation, and the latest for the test.
    Scores are in the file's units, beside those of persistence: repeating the last known value.

    Attributes:
        data: A CSV, TSV or Parquet file.
        target: The column to forecast.
        window: The steps that a forecast looks back over. By default, 32.
        horizon: The steps to forecast. By default, 1.
        time_column: The column of dates or other times, or several to be joined, as in date,hour.
            By default, it is found. With '', the rows' order is their time.
        group_column: The column, or several, that says which series a row is of.
        input_columns: The columns to forecast from, beside the target. By default, all.
        categorical_columns: Columns that hold categories though they are numbers.
        date_format: The dates' format, such as %d/%m/%Y, or '' for numbers. By default, detected.
        decimal_mark: point or comma. By default, it is detected.
        missing_value: What marks a gap, such as -999 or M, or several with commas between. With
            nan among them, any other number is a measurement.
        separator: The character between the file's cells, or tab. By default, the header shows it.
        encoding: The file's encoding, such as cp1252 or utf-16. By default, UTF-8.
        quote: The character around cells that hold the separator, or '' for none.
        validation_share: The share of the values, just before the test, to hold out to validate.
        test_share: The share of the values, at the end, to hold out for the test.
        test_from: The date or time at which the test part begins, in place of test_share.
        split_as_is: Hold out rows even of a period that the model saw in another table.
        columns: What an earlier run learned of the columns.
        trained_on: Which rows that run was trained on.
    """

    data: str | os.PathLike[str] = ""
    target: str = ""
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
    test_from: str | None = None
    window: int = 32
    horizon: int = 1
    validation_share: float = 0.1
    test_share: float = 0.1
    split_as_is: bool = False
    columns: Schema = _base.learned()
    trained_on: SplitRecord = _base.learned()

    target_kind = "real"
    output_size = 1
    has_real_inputs = True
    prediction_names = r".*,steps_ahead_?,split_?,actual_?,prediction_?"
    length_settings: ClassVar[tuple[str, ...]] = ("window",)
    _kept = ("_rows",)

    def __post_init__(self) -> None:
        checks.integers(self, "window", "horizon", most=_MAX_STEPS)
        checks.number(self, "validation_share", below=1)
        checks.number(self, "test_share", zero=True, below=1 - self.validation_share)
        checks.switches(self, "split_as_is")
        self._check_file_settings()
        if isinstance(self.columns, Mapping):
            object.__setattr__(self, "columns", Schema.from_stored(self.columns))
        record = self.trained_on or self._cut_afresh(SplitRecord())
        object.__setattr__(self, "trained_on", SplitRecord.of(record))
        settings = tuple(normalise(str(getattr(self, name))) for name in _FIXED)
        if self.columns is None:
            is_train = self._split.part("train")
            schema = scales.fit(self._rows, is_train, settings)
            windows = Windows(self._rows, schema, self.window, self.horizon)
            windows.training_origins(is_train)  # which refuses a table that is too short
            object.__setattr__(self, "columns", windows.fit_distances(is_train))
        for name, given, kept in zip(_FIXED, settings, self.columns.settings, strict=True):
            if given != kept:
                found = literal(f"{given} contradicts the stored run, which has {kept}")
                raise SettingError(f"@{name}={found}.")

    def _check_file_settings(self) -> None:
        object.__setattr__(self, "data", _base.absolute(self.data))
        if self.decimal_mark is not None:
            checks.choice("decimal_mark", self.decimal_mark, ("point", "comma"))
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        for name in "separator", "quote":
            if not re.fullmatch(r"[^\r\n]?", str(mark := getattr(self, name) or "")):
                raise SettingError(f"@{name}={literal(mark)!r} must be one character.")
        if self.target == "":
            raise SettingError("The table task needs @data, and a @target: the column to forecast.")
        for name in "target", "test_from", "date_format", "missing_value", *_COLUMN_LISTS:
            if (value := getattr(self, name)) is not None:
                parts = value if isinstance(value, list | tuple) else [value]
                object.__setattr__(self, name, ",".join(map(str, parts)).strip())

    @property
    def input_size(self) -> int:
        return self.columns.input_size

    @functools.cached_property
    def _rows(self) -> Rows:
        if not self.data:
            raise SettingError("The table task needs @data: a CSV, TSV or Parquet file.")
        return read_rows(self, self.columns.roles if self.columns else None)

    @functools.cached_property
    def _split(self) -> Split:
        return Split(self._rows, self.trained_on, self.split_as_is)

    @functools.cached_property
    def _windows(self) -> Windows:
        return Windows(self._rows, self.columns, self.window, self.horizon)

    def _cut_afresh(self, earlier: SplitRecord) -> SplitRecord:
        split = Split(self._rows, earlier, self.split_as_is)
        return split.cut_afresh(self.validation_share, self.test_share)

    def resuming(self, stored: Stored) -> Self:
        kept, record = Schema.from_stored(stored["columns"]), SplitRecord.of(stored["trained_on"])
        task = self
        if self.columns != kept:  # the run's own table is read as the run read it
            own = dataclasses.replace(self, columns=kept, trained_on=record)
            task = own if own._split.is_own_table else self
        return task._resuming_with_same("columns", task.columns, kept, stored)

    def for_training(self, earlier: SplitRecord) -> Self:
        record, rows, kept = self._cut_afresh(earlier), self._rows, self.columns.series
        cuts = record.cuts[-1]
        if earlier.cuts and cuts.validation_from >= cuts.test_from:
            raise SettingError(
                f"No rows of {self.data} are held out for validation: the model is trained on "
                "their period already. Add later rows or lower @test_share. If these are other "
                "data than it has seen, set @split_as_is."
            )
        # In the run's own table a series keeps its scale. In another, it is measured again.
        found = scales.series_scales(rows, rows.times < cuts.validation_from)
        is_own = Split(rows, earlier, self.split_as_is).is_own_table
        columns = dataclasses.replace(self.columns, series=found | kept if is_own else kept | found)
        return self._with(columns=columns, trained_on=record)

    @functools.cached_property
    def _training(self) -> tuple[np.ndarray, np.ndarray]:
        """The origins to train on, and a mask of the rows that may be their targets."""
        is_train = self._split.part("train")
        return self._windows.training_origins(is_train), is_train

    def sample(self, rng: np.random.Generator, batch_size: int) -> _base.Batch:
        origins, is_train = self._training
        return self._windows.batch(rng.choice(origins, batch_size), is_train)

    def held_out(self, split: str, limit: int | None = None) -> Iterator[_base.Batch]:
        """Yields a window for each forecast of a row of "validation" or "test"."""
        asked = self._split.part(split) & self._rows.has_target
        is_scored = self._unseen(split, asked, self._split.seen_in(self._rows.times), "rows")
        if not len(origins := self._windows.origins(is_scored)):
            raise SettingError(
                f"{self.data} has no rows to forecast in its {split} part. Give @test_from, or "
                "choose another @split or other shares."
            )
        note_left_out(asked, is_scored, "rows")
        for some in _base.batched(origins[_base.spread(len(origins), limit)], _HELD_OUT_BATCH_SIZE):
            yield self._windows.batch(some, is_scored)

    def default_split(self) -> str:
        return "test" if self.test_share or self._split.part("test").any() else "validation"

    def longest_length(self) -> int:
        return self.window + self.horizon - 1

    def tally(self, batch: WindowBatch, outputs: np.ndarray) -> dict[str, float]:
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

    def as_given(self, batch: WindowBatch, row: int, values: np.ndarray) -> np.ndarray:
        return batch.last[row] + batch.unit[row] * values

    def predict(self, model: Model, inputs: Any, lengths: Any = None, **options: Any) -> Any:
        """Returns the columns of the forecasts for the file at `inputs`, which is read afresh."""
        if lengths is not None or options.keys() - {"like_targets"}:
            raise SettingError("A table's forecasts take no @probabilities, @padding or lengths.")
        task = dataclasses.replace(self, data=inputs)
        return forecasts.forecast(task._windows, task._split, model)

    def predict_file(self, model: Model, path: Path, **options: Any) -> tuple[bytes, Reply]:
        if "probabilities" in options:
            raise SettingError("@probabilities does not apply to a table.")
        if path.suffix.lower() in (".npz", ".parquet", ".xlsx"):
            raise SettingError("For a table, @predict writes CSV; name a file such as ahead.csv.")
        columns = forecasts.forecast(self._windows, self._split, model)
        rows = len(columns["steps_ahead"])
        reply = Reply({"predict": str(path), "rows": rows}, f"Wrote {rows:,} forecasts to {path}")
        return forecasts.as_csv(columns, self._rows.in_utc), reply

    def describe(self) -> str:
        """Says how the table was understood, and where it is split."""
        rows, roles = self._rows, self.columns.roles
        parts = []
        for name in "validation", "test":
            times = rows.times[self._split.part(name) & rows.has_target]
            start = f" from {rows.format_time(times.min())}" if len(times) else ""
            parts.append(f"{len(times):,} for {name}{start}")
        missing = (~rows.has_target).sum() + (rows.calendar.steps - 1).clip(0).sum()
        time = f"in steps of {rows.calendar.frequency} by {' and '.join(roles.time)}"
        inputs = [self.target, *roles.numbers, *(f"{n} (categories)" for n in roles.categories)]
        return (
            f"{rows.has_target.sum():,} values of {self.target} in {len(rows.keys):,} "
            f"series, {time if roles.time else 'in the order of the rows'}, with {missing:,} "
            f"missing; {', and '.join(parts)}. Inputs: {', '.join(inputs)}."
        )
