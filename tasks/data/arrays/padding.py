"""Removing the padding that a user marks, and refusing inputs that look padded without that."""

from typing import Any

import numpy as np

from dnc._util import checks
from dnc._util.checks import SettingError
from dnc.tasks import _base
from dnc.tasks.data.arrays.encoding import Encoding
from dnc.tasks.data.arrays.sequences import Layout, Steps, check_index, shape_of

_FROM_EDGE = {"left": np.s_[:, :], "right": np.s_[:, ::-1]}
_USUAL_FILLERS = (0.0, -1.0, -99.0, -100.0, -999.0, -9999.0)


def check_pad_value(padding: str | None, pad_value: Any) -> float | None:
    """Returns `pad_value` as a float, having checked both settings."""
    checks.choice("padding", "right" if padding is None else padding, (*_FROM_EDGE, "none"))
    if not isinstance(pad_value, int | float | np.number | None) or (
        padding == "none" and pad_value is not None
    ):
        raise SettingError("@pad_value must be a number, and does not go with @padding=none.")
    return None if pad_value is None else float(pad_value)


def _holds_only(steps: np.ndarray, value: Any) -> np.ndarray:
    """Tells for each step whether all its channels, on the last axis, are `value`."""
    return ((steps == value) | (np.isnan(steps) & np.isnan(value))).all(-1)


def _leading_count(flags: np.ndarray) -> np.ndarray:
    """Returns how many flags are set at the start of each row."""
    return np.logical_and.accumulate(flags, 1).sum(1)


def _is_filled(array: np.ndarray, counts: np.ndarray) -> bool:
    """Tells whether the first `counts` steps of all sequences are equal, as padding would be."""
    steps = array[np.arange(array.shape[1]) < counts[:, None]]
    # A single step has nothing to equal, so its channels must equal each other.
    return bool(_holds_only(steps, steps[:1] if len(steps) > 1 else steps[:, :1]).all())


def _check_side(array: np.ndarray, counts: np.ndarray, side: str) -> None:
    """Refuses to cut `counts` steps off one side, if only the other side looks like padding."""
    filled = [edge for edge, view in _FROM_EDGE.items() if _is_filled(array[view], counts)]
    if filled and side not in filled:
        raise SettingError(
            f"inputs looks padded on the {filled[0]}, not on the {side}. Set @padding={filled[0]}, "
            f"or else {'@padding=right' if side == 'right' else 'give a list without padding'}."
        )


def _unmarked_filler(array: np.ndarray, fillers: tuple[float, ...]) -> np.ndarray | None:
    """Returns a step that looks like padding at the start of the sequences, or None.

    It is one of `fillers`, or it starts many sequences in uneven runs, and is rare elsewhere.
    """
    for value in fillers:
        filled = _holds_only(array, value)
        if (filled[:, 0] & ~filled.all(1)).any():
            return np.array([value])
    array = array[_base.spread(len(array), 1000)]
    _, firsts, counts = np.unique(np.nan_to_num(array[:, 0]), True, False, True, axis=0)
    filled = _holds_only(array, step := array[firsts[counts.argmax()], 0])
    runs = _leading_count(filled) * ~filled.all(1)
    long, elsewhere = runs[runs > 1], filled.sum() - runs.sum()
    is_common = len(long) > max(2, len(array) / 50) and long.sum() >= max(10, 5 * elsewhere)
    return step if is_common and np.ptp(runs) else None


def strip(
    arrays: dict[str, Any],
    padding: str | None,
    pad_value: float | None,
    known: Encoding | None,
    end_matters: bool,
) -> Layout:
    """Returns the inputs without their padding, or refuses what may be padding and is not marked.

    Args:
        arrays: The inputs, and perhaps lengths and a mask.
        padding: The side that the user says is padded.
        pad_value: What the user says that the padding holds.
        known: The encoding of training, whose padding is the default.
        end_matters: Whether the model would read padding that follows the data.
    """
    for array in arrays.values():
        check_index(array, arrays["inputs"])
    lengths, mask = arrays.get("lengths"), arrays.get("mask")
    side, value = padding or (known.padding if known else None), pad_value
    if known and value is None and side != "none":
        value = known.pad_value
    layout = Layout(arrays["inputs"], lengths, side, value)
    if not (array := layout.padded).size:
        return layout
    time = array.shape[1]
    counts, is_marked = time - layout.lengths, lengths is not None or value is not None
    before = np.zeros_like(counts)  # the steps before each sequence's first target
    if has_mask := not is_marked and shape_of(mask)[:2] == array.shape[:2]:
        before = _leading_count(layout.steps("mask", mask).values[:, 0].reshape(-1, time) == 0)
    if lengths is None and value is not None:
        counts = _leading_count(_holds_only(array, value)[_FROM_EDGE[side or "right"]])
        if counts.max() == time:
            raise SettingError(f"inputs[{counts.argmax()}] holds nothing but @pad_value={value:g}.")
    elif has_mask and side == "left":
        if not _is_filled(array, before):
            raise SettingError(
                "With @padding=left, the steps before the mask's first 1 would be dropped, but "
                "they are not all one value. Mark the padding with lengths or @pad_value."
            )
        counts, is_marked = before.clip(max=time - 1), True
    layout.cut(time - counts)
    fillers = known.fillers if known and not is_marked else ()
    # A run's own data needs no check, unless it comes without the mask that marked its padding.
    is_own = known and side != "none" and known.checksum == layout.inputs.checksum
    if side == "none" or (is_own and not (fillers and end_matters)):
        return layout

    if lengths is not None and padding != "right":
        _check_side(array, counts, side or "right")
    if not side and np.ptp(before):
        _check_side(array, before, "right")
    if counts.any() and (side or lengths is not None):
        return layout
    for edge in ["left", "right"] if end_matters and not counts.any() else ["left"]:
        if (step := _unmarked_filler(array[_FROM_EDGE[edge]], fillers)) is not None:
            mark = f"@pad_value={step[0]:g}" if _holds_only(step, step[0]) else "lengths"
            raise SettingError(
                f"inputs looks padded on the {edge}, which nothing marks. Give @padding={edge} and "
                f"{mark}, or set @padding=none if those steps are data."
            )
    if known and side == "left" and layout.leading and not is_marked:
        raise SettingError(
            "The model was trained with padding on the left, and nothing marks any here. Give "
            "lengths or @pad_value, or set @padding=none if there is none."
        )
    return layout


def unused_fillers(data: Steps) -> tuple[float, ...]:
    """Returns the usual fillers that no step holds, if the sequences would need padding."""
    unseen = (value for value in _USUAL_FILLERS if not _holds_only(data.values, value).any())
    return tuple(unseen) if np.ptp(data.lengths) else ()
