"""A table's forecasts, as columns and as a CSV file."""

import csv
import dataclasses
import io
import math
import os
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dnc._util import checks, machine
from dnc._util.checks import UserError, literal
from dnc.tasks.data.table import clock
from dnc.tasks.data.table.task import Table

_BATCH = 256
_BYTES_A_FORECAST = 400  # with its text
# What makes a spreadsheet take a cell for a formula.
_FORMULA = re.compile(r"[=@\t\r\uff1d\uff20\uff0b\uff0d]|[+-](?![\d.]+$)")


class Forecasts(NamedTuple):
    """Columns by name, and whether their dates are in UTC."""

    columns: dict[str, np.ndarray]
    in_utc: bool

    def as_csv(self) -> bytes:
        """Returns the file. It has a byte-order mark only where a spreadsheet would need one."""
        columns = list(self.columns.values())
        if columns[0].dtype.kind == "M":
            known = ~np.isnat(columns[0])
            texts = clock.as_text(columns[0].astype(np.int64) * known, True, self.in_utc)
            columns[0] = np.where(known, texts, "")
        buffer = io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        writer.writerow(map(_as_text, self.columns))
        writer.writerows(zip(*(map(_as_text, values) for values in columns), strict=True))
        text = buffer.getvalue()
        return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def _as_text(cell: object) -> str:
    if isinstance(cell, float):
        return "" if math.isnan(cell) else f"{cell:.15g}"
    return f"'{cell}" if _FORMULA.match(str(cell)) else str(cell)


def _values(table: Table, origins: np.ndarray, model: Callable[..., np.ndarray]) -> np.ndarray:
    """Returns the forecasts from each origin, [origins, horizon], in the file's units."""
    windows = table._windows

    def of_some(some: np.ndarray) -> np.ndarray:
        batch = windows.batch(some, windows.observed)
        outputs = model(batch.inputs, np.full(len(some), table.longest_length()))
        return batch.last[:, None] + batch.unit[:, None] * outputs[:, table.window - 1 :, 0]

    batches = np.split(origins, range(_BATCH, len(origins), _BATCH))
    return np.concatenate([part for some in batches for part in machine.in_parts(of_some, some)])


def of(table: Table, path: str | os.PathLike[str], model: Callable[..., np.ndarray]) -> Forecasts:
    """Returns a forecast from each row of a file that has a value, for each step ahead."""
    table = dataclasses.replace(table, data=path)  # which reads the file as it is now
    windows, rows, roles = table._windows, table._rows, table.columns.roles
    if not len(origins := np.flatnonzero(windows.observed)):
        raise UserError(f"{table.data} has no value of {table.target} to forecast from.")
    needed = float(_BYTES_A_FORECAST * len(origins) * table.horizon)
    machine.require_memory(needed, "Forecasting", "give a file of only the latest rows")

    if new := [key for key in rows.keys if key not in table.columns.series]:
        which = f"{len(new):,} of the series, such as {new[0]!r}," if roles.groups else table.target
        checks.warn(f"{literal(which)} had no changes in training, so each window is its scale.")

    steps = np.arange(1, table.horizon + 1)
    found, exists = windows.locate(origins, steps)
    beyond = windows.positions[origins, None] + steps - windows.positions[found]
    times = np.where(exists, rows.times[found], rows.calendar.after(found, beyond))
    ends = np.zeros(len(rows.keys), np.int64)
    np.maximum.at(ends, rows.series[origins], windows.positions[origins])
    is_future = windows.positions[origins, None] + steps > ends[rows.series[origins], None]

    shown = clock.as_dates(times) if roles.clock.has_dates else times.copy()
    is_open, last = ~exists & (not rows.calendar.is_exact()), is_future[:, -1]
    is_open[last] |= rows.calendar.in_doubt(origins[last], times[last]) & ~exists[last]
    shown[is_open] = None
    columns = {" ".join(roles.time) or "row": shown}
    for place, name in enumerate(roles.groups):
        columns[name] = np.array(rows.groups, object)[rows.series[found], place]
    added = {
        "steps_ahead": np.broadcast_to(steps, found.shape),
        "split": np.where(is_future, "future", table.labels(times)),
        "actual": np.where(exists, rows.target[found], np.nan),
        "prediction": _values(table, origins, model),
    }
    columns |= {f"{name}_" if name in columns else name: added[name] for name in added}
    return Forecasts({name: values.ravel() for name, values in columns.items()}, rows.in_utc)
