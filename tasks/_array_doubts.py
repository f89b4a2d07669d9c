"""Warnings for arrays that look like something else than they are taken for.

Each is about a guess, and names the setting that ends it.
"""

from typing import Any

import numpy as np

from dnc import _checks
from dnc.tasks import _array_targets, _base, _sequences

_LOOKED_AT = 1000  # sequences
_FEW_CLASSES = 20


def _edge_runs(flags: np.ndarray) -> np.ndarray:
    """Returns how many flags are set at the start of each row."""
    return np.cumprod(flags, 1).sum(1)


def _is_filled(steps: np.ndarray) -> bool:
    """Tells whether some steps hold nothing but one value."""
    return len(np.unique(steps, equal_nan=True)) == 1


def _filler(array: np.ndarray) -> float | None:
    """Returns a value that fills the first steps of many sequences, unevenly, and few others."""
    values, counts = np.unique(array[:, 0], return_counts=True, equal_nan=True)
    filler = values[counts.argmax()]
    filled = _sequences.holds_only(array, filler)
    runs = _edge_runs(filled)
    elsewhere = (filled.sum() - runs.sum()) / max(1, filled.size - runs.sum())
    is_padding = (runs > 1).mean() >= 0.05 and len(set(runs)) > 2 and elsewhere < 0.01
    return float(filler) if is_padding else None


def of_padding(layout: _sequences.Layout, right_matters: bool) -> None:
    """Warns of padding that is on the other side than was assumed, or that nothing marks."""
    if layout.padded is None or layout.padding == "none":
        return
    rows = _base.spread(len(layout.lengths), _LOOKED_AT)
    array, lengths = np.asarray(layout.padded[rows]), layout.lengths[rows]
    if (past := np.arange(array.shape[1]) >= lengths[:, None]).any():
        on_left, on_right = _is_filled(array[past[:, ::-1]]), _is_filled(array[past])
        if layout.padding == "left" and on_right and not on_left:
            _checks.warn(
                "inputs looks padded on the right, but @padding=left takes the last steps."
            )
        if not layout.padding and on_left and not on_right:
            _checks.warn(
                "inputs looks padded on the left, but the first steps of each sequence are taken "
                "for its data. Set @padding=left, or else @padding=right."
            )
        return
    for side in ["left", "right"] if right_matters else ["left"]:
        if (filler := _filler(array if side == "left" else array[:, ::-1])) is not None:
            _checks.warn(
                f"inputs looks padded on the {side} with {filler:g}, which is read as data. Set "
                f"@padding={side} and @pad_value={filler:g}, or else @padding=none."
            )


def of_frames(inputs: Any, targets: Any, layout: _sequences.Layout) -> None:
    """Warns of pandas objects whose labels say something else than their order does."""
    names = list(map(str, getattr(inputs, "columns", ())))
    unnumbered = [name for name in names if not any(map(str.isdigit, name))]
    if unnumbered and len(layout.leading) == 2:
        _checks.warn(
            f"Each row of the DataFrame is read as a sequence, and its columns, such as "
            f"{unnumbered[0]!r}, as steps in time. If that is meant, pass its .to_numpy(). To "
            "forecast from windows of rows, use dnc.tasks.Table."
        )
    first, second = (getattr(each, "index", None) for each in (inputs, targets))
    labelled = hasattr(first, "equals") and hasattr(second, "equals")
    if labelled and not first.equals(second) and set(first) == set(second):  # type: ignore[union-attr, arg-type]
        _checks.warn(
            "inputs and targets have the same index in another order, but are paired by position. "
            "Pass targets.loc[inputs.index]."
        )


def of_inputs(values: np.ndarray, target_kind: str) -> None:
    """Warns of whole numbers that may be ids. Amounts tend to be near their neighbours."""
    if values.shape[1] != 1 or values.min() < 0 or (values % 1).any():
        return
    numbers = values[:, 0].astype(np.float64)
    if len(numbers) < 2 or numbers.max() < 2:
        return
    is_likely = target_kind == "class" and values.dtype.kind in "iu"
    if is_likely or np.mean(np.diff(numbers) ** 2) > numbers.var():
        _checks.warn(
            "inputs holds one whole number a step, which is read as an amount. If they are token "
            "ids or other symbols, set @input_kind=token; or else @input_kind=real."
        )


def of_targets(values: np.ndarray, kind: str) -> None:
    """Warns of targets, [count, channels], that look like another kind than was guessed."""
    if kind == "binary":
        if values.shape[1] > 1 and (values.sum(1) == 1).all():
            _checks.warn(
                "targets looks one-hot, but its channels are read as independent bits. For one "
                "class each, set @target_kind=class; or else @target_kind=binary."
            )
        return
    if values.shape[1] > 1 or (values != np.round(values)).any():
        return
    distinct, classes = len(np.unique(values)), int(values.max()) + 1
    skips = set(values[values < 0]) == {_array_targets.IGNORED_LABEL}
    if kind == "real" and (skips or 1 < distinct <= min(_FEW_CLASSES, len(values) / 10)):
        _checks.warn(
            f"targets holds only {distinct} values, all whole, but as they are floats they are "
            "fitted as amounts. For labels, set @target_kind=class; or else @target_kind=real."
        )
    is_sparse = distinct < 0.9 * classes or len(values) < 10 * classes
    if kind == "class" and classes > _FEW_CLASSES and is_sparse:
        _checks.warn(
            f"targets holds integers, which are read as {classes:,} classes, but only "
            f"{len(values):,} labels with {distinct:,} values. For counts or other amounts, set "
            "@target_kind=real; or else @target_kind=class."
        )


def of_step_targets(values: np.ndarray, lengths: np.ndarray) -> None:
    """Warns of bits, [steps, 1], that may be one one-hot label for each sequence."""
    if values.shape[1] == 1 and len(lengths) * lengths[0] == len(values) and lengths[0] > 1:
        rows = values.reshape(len(lengths), -1)
        if (rows.sum(1) == 1).all():
            _checks.warn(
                "targets is read as a bit for each step, but its rows look one-hot. For one class "
                "each, set @target_kind=class and @targets_per=sequence; or else @targets_per=step."
            )
