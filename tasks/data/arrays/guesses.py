"""Inferring the settings that a user left out from the arrays, and refusing ambiguous ones."""

import re
from typing import Any

import numpy as np

from dnc._util.checks import SettingError, UserError
from dnc.tasks import _base
from dnc.tasks.data.arrays.sequences import Steps
from dnc.tasks.data.arrays.targets import IGNORED_LABEL, Targets, has_ignored_labels

_FEW_CLASSES = 20
_MOST_LAG = 64
_COMPARED_VALUES = 100_000
_COMPARED_TARGET_CHANNELS = 16
_SENTINELS = (-99999, -9999, -999.9, -999, -99.9, -99, 999, 999.9, 9999, 9999.9, 99999)
_STEP_WORDS = re.compile(
    r"\b(t|d|w|q|lag|(time)?step|time|frame|second|minute|hour|day|week|month|year)s?\b|[\W\d]"
)
_NUMBERS = re.compile(r"(?<![\d.])\d+\.\d+(?![\d.])|\d+")


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the absolute correlation of each column of one array with each of another."""
    first, second = first - first.mean(0, np.float64), second - second.mean(0, np.float64)
    norms = np.sqrt(np.outer((first**2).sum(0), (second**2).sum(0)))
    return abs(np.einsum("ni,nj->ij", first, second)) / norms.clip(1e-9)


def _is_one_hot(values: np.ndarray) -> bool:
    are_bits = values.shape[1] > 1 and np.isin(values, (0, 1)).all()
    return bool(are_bits and (values.sum(1) == 1).all())


def _is_smooth(values: np.ndarray, starts: np.ndarray) -> bool:
    """Tells whether a channel changes little against its spread, as for readings but not ids."""
    numbers = values[:, 0].astype(np.float64)
    changes = np.delete(np.diff(numbers), starts[1:] - 1)
    return bool(changes.any() and np.mean(changes[changes != 0] ** 2) < numbers.var())


def _refuse_sentinels(steps: Steps, used: np.ndarray, setting: str) -> None:
    """Refuses a marker of missing data, such as -999, that is far outside the other values."""
    values = steps.floats(used[:, None])
    is_sentinel = np.isin(values, np.array(_SENTINELS, np.float32))
    rest = used[:, None] & ~is_sentinel
    low, high = values.min(0, initial=1e37, where=rest), values.max(0, initial=-1e37, where=rest)
    steps.refuse(
        is_sentinel & (low < high) & ((values < 2 * low - high) | (values > 2 * high - low)),
        "that is far from the other values, and may mark a gap. Fill it in, give a target a 0 in "
        f"mask, or set @{setting}=real if it is data",
    )


def check_columns_are_steps(inputs: Any) -> None:
    """Refuses a DataFrame of sequences, unless its columns are numbers, dates or steps in order."""
    columns, times = list(getattr(inputs, "columns", ())), []
    for column in columns:
        name = str(column[-1] if isinstance(column, tuple) else column).lower().replace("_", " ")
        sign = -1 if re.match(r"lag|\D*-", name) else 1
        if not _STEP_WORDS.sub("", _NUMBERS.sub(" ", name)):
            times.append(tuple(sign * float(number) for number in _NUMBERS.findall(name) or [0]))
    # A date is year first, day first or month first.
    orders = times, [time[::-1] for time in times], [time[-1:] + time[:-1] for time in times]
    are_in_order = len(times) == len(columns) and any(
        sorted(set(order)) == order for order in orders
    )
    if len(columns) > 1 and not are_in_order:
        raise UserError(
            f"The columns of inputs, such as {columns[0]!r} and {columns[1]!r}, may not be steps "
            "in time, oldest first. If they are, pass its .to_numpy(); or give lengths if each "
            "row is a step. To forecast from windows of rows, use dnc.tasks.Table."
        )


def target_kind(targets: Targets) -> str:
    """Returns "binary", "class" or "real"."""
    values = targets.steps.values[targets.counted]
    if values.dtype.kind == "U":
        return "class"
    if np.isin(values, (0, 1)).all():
        return "class" if len(targets.shape) == 1 and _is_one_hot(values) else "binary"
    if values.shape[1] == 1 and np.isfinite(values).all() and not (values % 1).any():
        steps = targets.steps.only(targets.counted & (targets.steps.values[:, 0] != IGNORED_LABEL))
        labels, distinct = steps.values, len(np.unique(steps.values))
        low, span = labels.min(initial=0), float(labels.max(initial=0)) + 1
        fills_span = low >= 0 and distinct >= 0.9 * span and not _is_smooth(labels, steps.starts)
        is_float = values.dtype.kind == "f"
        if not is_float and (span <= _FEW_CLASSES or (fills_span and len(labels) >= 10 * span)):
            return "class"
        are_repeated = len(labels) >= (2 if targets.per_sequence else 10) * distinct
        like_labels = are_repeated and (1 < distinct <= _FEW_CLASSES or fills_span)
        if not is_float or like_labels or has_ignored_labels(values):
            raise SettingError(
                f"targets holds {distinct:,} different whole numbers, as {values.dtype}, which may "
                "be amounts or labels. Set @target_kind=real for amounts. For labels, "
                f"{'number them from 0 and ' * bool(low < 0)}set @target_kind=class."
            )
    _refuse_sentinels(targets.steps, targets.counted, "target_kind")
    return "real"


def check_step_targets(inputs: np.ndarray, given: np.ndarray, targets: Targets) -> None:
    """Refuses targets that have an entry for each step, but may be one for each sequence."""
    what = "a one-hot label of"
    is_doubtful = targets.kind != "real" and given.ndim == 2 and _is_one_hot(given)
    if targets.kind == "real" and targets.counted.sum() == len(inputs) * inputs.shape[1]:
        values = targets.steps.values.reshape(*inputs.shape[:2], -1)
        rows, channels = _base.spread(len(inputs), 1000), slice(_COMPARED_TARGET_CHANNELS)
        ends = [(inputs[rows, i], values[rows, j, channels]) for i in (-1, 0) for j in (0, -1)]
        # In a forecast, the last input and the first target are far more alike than other ends.
        seam, *others = (1 - _correlations(*pair).max() for pair in ends)
        what = "a forecast that continues"
        is_doubtful = seam < min(0.75 * min(others) - 1e-6, 1 - 4 / len(rows) ** 0.5)
    if is_doubtful:
        raise SettingError(
            f"targets has an entry for each step, but each row looks like {what} its whole "
            "sequence. If it is, set @targets_per=sequence; or else @targets_per=step."
        )


def check_real_inputs(steps: Steps, used: np.ndarray, due: np.ndarray, targets: Targets) -> None:
    """Refuses inputs that may be ids, or have sentinels. `due` marks the steps with a target."""
    _refuse_sentinels(steps, used, "input_kind")
    values, answers = (inputs := steps.only(used)).values, targets.steps.values[targets.counted]
    if values.shape[1] > 1 or values.min() < 0 or values.max() < 2 or (values % 1).any():
        return
    # Symbols can be smooth too, as a melody's are, but then the labels are the same symbols.
    are_labels = targets.kind == "class" and answers.max() >= 0.9 * values.max()
    if not are_labels and (
        _is_smooth(values, inputs.starts) or _is_smooth(values, inputs.starts[:1])
    ):
        return
    if targets.kind == "real" and len(answers) > _FEW_CLASSES:
        numbers = values[:, 0] - values.mean(dtype=np.float64)
        sums = np.insert(np.cumsum(numbers), 0, 0)
        so_far = sums[1:] - np.repeat(sums[inputs.starts], inputs.lengths)
        if _correlations(np.stack([numbers, so_far], 1)[due[used]], answers).max() > 0.9:
            return  # the targets are their sum or their mean
    raise SettingError(
        "inputs holds one whole number a step, which may be an id or an amount. Set "
        "@input_kind=token for ids of words or other symbols, or @input_kind=real for amounts."
    )


def _comparisons(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns, for pairs of steps, the sign of each channel's difference and whether it is zero.

    The first survives a change of scale, and the second a renumbering of labels.
    """
    both = np.concatenate([first, second])
    if _is_one_hot(bits := both[:, np.isin(both, (0, 1)).all(0)]):
        both = np.column_stack([both[:, ~np.isin(both, (0, 1)).all(0)], bits.argmax(1)])
    first, second = np.split(both, 2)
    return np.hstack([1.0 * (first > second) - (first < second), first == second])


def is_causal(inputs: Steps, due: np.ndarray, targets: np.ndarray) -> bool:
    """Tells whether a channel of the targets is a later input, or that input's change.

    It samples pairs of steps at the same position in two sequences. A target counts as a later
    input if the pairs are ordered alike in both, and much more so than with the present input. A
    tag that merely depends on a later input does not meet that.
    """
    values, lengths, starts = inputs.values, inputs.lengths, inputs.starts
    steps, rng = np.flatnonzero(due), np.random.default_rng(0)
    one = rng.permutation(len(steps))[: np.clip(_COMPARED_VALUES // values.shape[1], 300, 4000)]
    rows = np.searchsorted(starts, steps[one], "right") - 1
    others, places = rng.permutation(rows), steps[one] - starts[rows]
    other = np.searchsorted(steps, starts[others] + places).clip(max=len(steps) - 1)
    room = np.minimum(lengths[rows], lengths[others]) - places
    room[(steps[other] != starts[others] + places) | (rows == others)] = 0
    answers = _comparisons(targets[one], targets[other])
    answers = answers[:, _base.spread(answers.shape[1], 2 * _COMPARED_TARGET_CHANNELS)]

    def similarity(lag: int) -> np.ndarray:
        """Returns how well each target channel matches the best input `lag` steps later."""
        paired = answers[room > lag]
        if len(paired) < _FEW_CLASSES:
            return np.zeros(answers.shape[1])
        at = steps[np.stack([one, other])[:, room > lag]] + lag
        now, before = values[at].astype(np.float64), values[at - 1].astype(np.float64)
        with np.errstate(all="ignore"):
            forms = np.hstack([_comparisons(*form) for form in (now, now - before, now / before)])
        is_varied = paired.var(0) * len(paired) > 6  # a near-constant one could match by chance
        # A target that says whether an input is above some level never orders a pair against it.
        orders = forms * (forms.min(0) < 0), paired * (paired.min(0) < 0)
        agreement = abs(np.einsum("ni,nj->ij", *orders)) / abs(paired).sum(0).clip(1)
        return np.maximum(_correlations(forms, paired), agreement).max(0) * is_varied

    least = np.maximum(0.99, 1 - (1 - similarity(0)) / 4 + 1e-6)
    # The longest lag would leave one place, where a reversed sequence has a later input too.
    lags = range(1, np.clip(room.max() - 1, 2, _MOST_LAG + 1))
    return any((similarity(lag) > least).any() for lag in lags)
