"""metrics.jsonl: one JSON object a report."""

import json
import math
from pathlib import Path
from typing import Any

FILE = "metrics.jsonl"
Row = dict[str, Any]


def finite(row: Row) -> Row:
    """Returns a row with null for NaN and infinity, which JSON does not have."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}


def line(row: Row) -> bytes:
    """Returns a row as a line of the file."""
    return json.dumps(row).encode() + b"\n"


def read(folder: Path, step: int, last: list[Row]) -> list[Row]:
    """Returns the complete rows up to a checkpoint's step, in order.

    `last` is the row that the checkpoint holds, in case the process died before logging it.
    """
    rows = {}
    path = folder / FILE
    for text in path.read_bytes().splitlines() if path.is_file() else ():
        try:
            row = json.loads(text)
            if row["step"] <= step:
                rows[row["step"]] = row
        except (ValueError, KeyError, TypeError):  # a line cut short by a crash
            continue
    rows |= {row["step"]: row for row in last if isinstance(row.get("step"), int | float)}
    return [rows[key] for key in sorted(rows)]
