"""Finding the padding in a user's inputs, so that it is never read as data."""

from typing import Any

import numpy as np

from dnc import _checks
from dnc._checks import SettingError
from dnc.tasks import _base
from dnc.tasks._array_encoding import Encoding
from dnc.tasks._sequences import Layout, holds_only

_FROM_EDGE = {"left": np.s_[:, :], "right": np.s_[:, ::-1]}


def checked_value(padding: str | None, pad_value: Any) -> float | None:
    """Returns `pad_value` as a float, having checked both settings."""
    _checks.choice("padding", "right" if padding is None else padding, (*_FROM_EDGE, "none"))
    if not isinstance(pad_value, int | float | np.number | None) or (
        padding == "none" and pad_value is not None
    ):
        raise SettingError("@pad_value must be a number, and does not go with @padding=none.")
    return None if pad_value is None else float(pad_value)


def _runs(flags: np.ndarray) -> np.ndarray:
    """Returns how many flags are set at the start of each row."""
    return np.logical_and.accumulate(flags, 1).sum(1)


def _is_filled(array: np.ndarray, counts: np.ndarray) -> bool:
    """Tells whether so many first steps of each sequence are all alike. A lone one is one value."""
    steps = array[np.arange(array.shape[1]) < counts[:, None]]
    return bool(holds_only(steps, steps[:1] if len(steps) > 1 else steps[:, :1]).all())


def _filler(array: np.ndarray) -> np.ndarray | None:
    """Returns a step that many sequences begin with, in uneven runs, and that is rare elsewhere."""
    _, firsts, counts = np.unique(np.nan_to_num(array[:, 0]), True, False, True, axis=0)
    filled = holds_only(array, filler := array[firsts[counts.argmax()], 0])
    runs = _runs(filled) * ~filled.all(1)
    long, elsewhere = runs[runs > 1], filled.sum() - runs.sum()
    if len(long) <= max(2, len(array) / 50) or long.sum() < max(10, 5 * elsewhere):
        return None
    # A running total or a price index often stands still, and so it does at its starting value.
    stands_still = (array[:, 1:] == array[:, :-1]).all(2)[~filled[:, 1:]].mean() > 0.1
    with np.errstate(invalid="ignore"):
        distances = abs(array - filler.astype(np.float64)).sum(2)
    moves_away = distances[runs > 0, runs[runs > 0]].mean() < 0.9 * distances[~filled].mean()
    return filler if np.ptp(runs) and not (stands_still and moves_away) else None


def _cut_at_value(layout: Layout, side: str | None, value: float) -> Layout:
    filled = holds_only(layout.padded, value)
    if (is_empty := filled.all(1)).any():
        raise SettingError(f"inputs[{is_empty.argmax()}] holds nothing but @pad_value={value:g}.")
    return layout.cut(side, filled.shape[1] - _runs(filled[_FROM_EDGE[side or "right"]]), value)


def _on_the_side_of_lengths(layout: Layout, stated: str | None) -> Layout:
    """Takes the side on which alone the steps beyond the lengths are all alike, if there is one."""
    array, counts = layout.padded, layout.padded.shape[1] - layout.lengths
    sides = [side for side, view in _FROM_EDGE.items() if _is_filled(array[view], counts)]
    if stated == "left" and sides == ["right"]:
        raise SettingError(
            "inputs is padded on the right, but @padding=left takes the last steps. Set "
            "@padding=right, or give the sequences without their padding."
        )
    is_start_sign = counts.max() == 1 and _is_filled(array, counts.clip(1))
    if stated or len(sides) != 1 or is_start_sign or sides == [layout.padding or "right"]:
        return layout
    return layout.cut(sides[0], layout.lengths, layout.pad_value)


def _without_unmarked(layout: Layout, edges: list[str]) -> Layout:
    """Cuts off a filler whose side or value is stated. Any other may be data, and is refused."""
    side, value = layout.padding, layout.pad_value
    sample = layout.padded[_base.spread(len(layout.lengths), 1000)]
    for edge in edges:
        if (filler := _filler(sample[_FROM_EDGE[edge]])) is None:
            continue
        is_number = holds_only(filler, number := float(filler[0]))
        is_stated = side if value is None else holds_only(filler, value)
        if is_number and is_stated and side in (None, edge):
            return _cut_at_value(layout, edge, number)
        raise SettingError(
            f"inputs looks padded on the {edge}, which nothing marks. Give @padding={edge} and "
            f"{f'@pad_value={number:g}' if is_number else 'lengths'}, or set @padding=none if "
            "those steps are data."
        )
    return layout


def laid_out(
    arrays: dict[str, Any],
    padding: str | None,
    pad_value: float | None,
    known: Encoding | None,
    end_matters: bool,
) -> Layout:
    """Returns the inputs without their padding, or refuses what may be padding and is not marked.

    Args:
        arrays: The inputs, and perhaps lengths and a mask.
        known: The encoding of training, whose padding is the default.
        end_matters: Whether padding after the data would be read.
    """
    lengths, mask = arrays.get("lengths"), arrays.get("mask")
    side, value = padding or (known.padding if known else None), pad_value
    if known and value is None and side != "none":
        value = known.pad_value
    layout = Layout(arrays["inputs"], lengths)
    layout, array = layout.cut(side, layout.lengths, value), layout.padded
    if not array.size or side == "none":
        return layout
    before = layout.steps_before(mask) if lengths is None else None
    is_marked = before is not None or lengths is not None or value is not None
    if lengths is None and value is not None:
        layout = _cut_at_value(layout, side, value)
    elif lengths is None and before is not None and side == "left":
        if not _is_filled(array, before):
            raise SettingError(
                "With @padding=left, the steps before the mask's first 1 would be dropped, but "
                "they are not all one value. Mark the padding with lengths or @pad_value."
            )
        layout = layout.cut(side, (array.shape[1] - before).clip(1), value)
    elif known and known.filler is not None and not is_marked:
        layout = _cut_at_value(layout, side, known.filler)

    if known and known.is_of(layout.inputs):
        return layout
    if lengths is not None:
        return _on_the_side_of_lengths(layout, padding)
    if side and len(layout.padding_steps()):
        return layout
    if before is not None and not side and np.ptp(before) and _is_filled(array, before):
        return layout.cut("left", (array.shape[1] - before).clip(1), value)
    layout = _without_unmarked(layout, ["left", "right"] if end_matters else ["left"])
    if known and side == "left" and layout.leading and not is_marked and layout.pad_value is None:
        raise SettingError(
            "The model was trained with padding on the left, and nothing marks any here. Give "
            "lengths or @pad_value, or set @padding=none if there is none."
        )
    return layout


def filler_of(layout: Layout, used: np.ndarray) -> float | None:
    """Returns the one value that padding holds and no step of data does, if there is one."""
    unused = np.concatenate([layout.inputs.values[~used], layout.padding_steps()])
    if not len(unused) or not holds_only(unused, filler := float(unused[0, 0])).all():
        return None
    return None if holds_only(layout.inputs.values, filler)[used].any() else filler
