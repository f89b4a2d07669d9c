"""What the labels of pandas objects say of arrays. It does not import pandas."""

import re
from typing import Any

import numpy as np

from dnc._checks import UserError

_DIGITS = re.compile(r"\d+")


def aligned(value: Any, inputs: Any) -> Any:
    """Returns rows in the inputs' order, if they have the same index in another order."""
    are_lists = isinstance(value, list) and isinstance(inputs, list) and len(value) == len(inputs)
    if are_lists and any(hasattr(row, "loc") for row in value):
        return list(map(aligned, value, inputs))
    if not (hasattr(value, "loc") and hasattr(inputs, "loc")) or value.index.equals(inputs.index):
        return value
    if len(value) != len(inputs) or set(value.index) != set(inputs.index):
        return value
    if not inputs.index.is_unique:
        raise UserError(
            "The arrays have the same index in different orders, and its labels repeat. Put them "
            "in one order, or pass .to_numpy() of each to pair their rows by position."
        )
    return value.reindex(inputs.index)


def check_columns_are_steps(inputs: Any) -> None:
    """Refuses a DataFrame of sequences, unless its columns are one name counted up or down."""
    columns: Any = getattr(inputs, "columns", ())
    if len(columns) < 2:
        return
    if not isinstance(columns[0], str | tuple) and columns.is_monotonic_increasing:
        return
    if len({_DIGITS.sub("#", str(name)) for name in columns}) == 1:
        order = [list(map(int, _DIGITS.findall(str(name)))) for name in columns]
        is_even = len(order[0]) > 1 or len(set(np.diff(order, axis=0).flat)) == 1
        if is_even and sorted(order) in (order, order[::-1]):
            return
    raise UserError(
        f"The columns of inputs, such as {columns[0]!r} and {columns[1]!r}, may be steps in time "
        "or measurements. Pass its .to_numpy() if each row is a sequence, or give lengths if each "
        "row is a step. To forecast from windows of rows, use dnc.tasks.Table."
    )
