"""A table's forecasts, as columns and as a CSV file."""

import csv
import io
import math
import re

import numpy as np

from dnc._util import checks, machine
from dnc._util.checks import UserError, literal
from dnc.tasks._capabilities import Model
from dnc.tasks.data.table import calendar
from dnc.tasks.data.table.split import Split
from dnc.tasks.data.table.windows import Windows

_BATCH_SIZE = 256
# What makes a spreadsheet take a cell for a formula.
_FORMULA = re.compile(r"[=@\t\r\uff1d\uff20\uff0b\uff0d]|[+-](?![\d.]+$)")


def forecast(windows: Windows, split: Split, model: Model) -> dict[str, np.ndarray]:
    """Returns the columns of a forecast from each row that has a value, for each step ahead."""
    rows, roles = windows.rows, windows.schema.roles
    if not len(origins := np.flatnonzero(rows.has_target)):
        raise UserError(f"{rows.path} has no value of {rows.target_name} to forecast from.")
    size = 8 * len(origins) * windows.horizon * (5 + len(roles.groups))
    machine.require_data(size, "Forecasting", "give a file of only the latest rows")
    if new := [key for key in rows.keys if key not in windows.schema.series]:
        some = f"{len(new):,} of the series, such as {new[0]!r},"
        which = literal(some if roles.groups else rows.target_name)
        checks.warn(f"{which} had no changes in training, so each window is its scale.")

    steps = np.arange(1, windows.horizon + 1)
    found, exists = windows.locate(origins, steps)
    positions = windows.positions[origins, None] + steps
    beyond = positions - windows.positions[found]
    times = np.where(exists, rows.times[found], rows.calendar.time_after(found, beyond))
    ends = np.zeros(len(rows.keys), np.int64)
    np.maximum.at(ends, rows.series[origins], windows.positions[origins])
    is_future = positions > ends[rows.series[origins], None]

    # A time that has no row is left empty unless the calendar can be trusted to give it.
    is_unknown, last = ~exists & (not rows.calendar.is_exact()), is_future[:, -1]
    is_unknown[last] |= rows.calendar.is_unreliable(origins[last], times[last]) & ~exists[last]
    shown = calendar.as_dates(times) if rows.calendar.frequency.has_dates else times.copy()
    shown[is_unknown] = None
    columns = {" ".join(roles.time) or "row": shown}
    for place, name in enumerate(roles.groups):
        columns[name] = np.array(rows.group_cells, object)[rows.series[found], place]
    added = {
        "steps_ahead": np.broadcast_to(steps, found.shape),
        "split": np.where(is_future, "future", split.labels(times)),
        "actual": np.where(exists, rows.target[found], np.nan),
        "prediction": _predictions(windows, origins, model),
    }
    columns |= {f"{name}_" if name in columns else name: added[name] for name in added}
    return {name: values.ravel() for name, values in columns.items()}


def _predictions(windows: Windows, origins: np.ndarray, model: Model) -> np.ndarray:
    """Returns the forecasts from each origin, as [origins, horizon], in the file's units."""
    parts, is_target = [], windows.rows.has_target
    for some in np.split(origins, range(_BATCH_SIZE, len(origins), _BATCH_SIZE)):
        batch = windows.batch(some, is_target)
        outputs = model.outputs(batch.inputs, np.full(len(some), batch.inputs.shape[1]))
        changes = outputs[:, windows.window - 1 :, 0]
        parts.append(batch.last[:, None] + batch.unit[:, None] * changes)
    return np.concatenate(parts)


def as_csv(forecasts: dict[str, np.ndarray], in_utc: bool) -> bytes:
    """Returns a CSV file, with a byte-order mark only if a spreadsheet would need one."""
    times, *others = forecasts.values()
    if times.dtype.kind == "M":
        known = ~np.isnat(times)
        times = np.where(known, calendar.iso_dates(times.astype(np.int64) * known, in_utc), "")
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_as_cell, forecasts))
    writer.writerows(map(_as_cell, row) for row in zip(times, *others, strict=True))
    text = buffer.getvalue()
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def _as_cell(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.15g}"
    return f"'{value}" if _FORMULA.match(str(value)) else str(value)
