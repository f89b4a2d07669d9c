"""What arrays hold, where no setting says: each guess is settled by the data, or is refused."""

import numpy as np

from dnc._checks import SettingError
from dnc.tasks import _base
from dnc.tasks._array_targets import IGNORED_LABEL, Targets, are_labels_with_gaps
from dnc.tasks._sequences import Steps

_FEW_CLASSES = 20
_BINS = 8
_HIGHEST_RATING = 10
_MOST_LAG = 64
_COMPARED_VALUES = 100_000
_COMPARED_TARGET_CHANNELS = 16


def _peak(numbers: np.ndarray) -> int | None:
    """Returns the fullest bin of a histogram that has one peak and a thin tail, as amounts do."""
    offsets = numbers - numbers.min()
    width = max(1, (offsets.max() + 1) // _BINS)
    bins = (offsets // width).clip(max=(offsets.max() + 1) // width - 1)
    counts = np.bincount(bins.astype(np.int64))
    hull = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    has_one_peak = (hull - counts <= 2 * np.sqrt(hull)).all()  # but for sampling noise
    return int(counts.argmax()) if has_one_peak and 5 * counts[-1] < counts.max() else None


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the absolute correlation of each column of one array with each of another."""
    first, second = first - first.mean(0), second - second.mean(0)
    norms = np.sqrt(np.outer((first**2).sum(0), (second**2).sum(0)))
    return abs(np.einsum("ni,nj->ij", first, second)) / norms.clip(1e-9)


def _is_one_hot(values: np.ndarray) -> bool:
    are_bits = values.shape[1] > 1 and np.isin(values, (0, 1)).all()
    return bool(are_bits and (values.sum(1) == 1).all())


def target_kind(targets: Targets, has_tokens: bool) -> str:
    """Returns "binary", "class" or "real"."""
    values = targets.steps.values[targets.counted]
    if values.dtype.kind == "U":
        return "class"
    if np.isin(values, (0, 1)).all():
        return "class" if len(targets.shape) == 1 and _is_one_hot(values) else "binary"
    if values.shape[1] > 1 or not np.isfinite(values).all() or (values % 1).any():
        return "real"
    numbers = values[values != IGNORED_LABEL].astype(np.float64)
    distinct, span = len(np.unique(numbers)), numbers.max(initial=0) + 1
    peak = _peak(numbers) if distinct > 5 else None
    are_floats = values.dtype.kind == "f"
    do_repeat = len(numbers) >= (5 if are_floats else 2) * distinct
    fills_span = do_repeat and distinct >= 0.9 * span
    if not are_floats:
        if span <= _FEW_CLASSES or fills_span or (has_tokens and not targets.per_sequence):
            return "class"
        if peak:  # labels that are numbered by their frequency peak in the first bin
            return "real"
    elif are_labels_with_gaps(values):
        return "class"
    else:
        are_few = do_repeat and 1 < distinct <= _FEW_CLASSES
        if peak is not None or not (are_few or (fills_span and numbers.min() >= 0)):
            return "real"
    raise SettingError(
        f"targets holds {distinct:,} different whole numbers, as {values.dtype}, which may be "
        "labels or amounts. Set @target_kind=class for labels, or @target_kind=real for amounts."
    )


def check_step_targets(given: np.ndarray) -> None:
    """Refuses targets of [sequences, time] that may be a one-hot label for each sequence."""
    if given.ndim == 2 and _is_one_hot(given):
        raise SettingError(
            "targets has a single 1 in each row, and as many columns as there are steps. Set "
            "@targets_per=sequence if each row is a one-hot label, or else @targets_per=step."
        )


def check_amounts(inputs: Steps, due: np.ndarray, targets: np.ndarray, kind: str) -> None:
    """Refuses whole numbers that may be ids. `targets` are those at the steps that are `due`."""
    if inputs.values.shape[1] > 1 or inputs.values.min() < 0 or (inputs.values % 1).any():
        return
    numbers, starts = inputs.values[:, 0].astype(np.float64), inputs.starts
    low, high, positive = numbers.min(), numbers.max(), numbers[numbers > 0]
    changes = np.delete(np.diff(numbers), starts[1:] - 1)
    if high < 2 or not changes.any() or np.mean(changes[changes != 0] ** 2) < numbers.var():
        return  # bits, or readings that stay near their neighbours
    is_measured = _peak(numbers) is not None or (kind == "real" and low > 3)  # ids start near 0
    # Words that are numbered by their frequency also thin out, but with a far longer tail.
    if (is_measured and positive.std() < 1.2 * positive.mean()) or (
        low and high <= _HIGHEST_RATING
    ):
        return
    if len(targets) > _FEW_CLASSES and (kind != "class" or targets.max() < high):
        sums = np.insert(np.cumsum(numbers - numbers.mean()), 0, 0)
        so_far = sums[1:] - np.repeat(sums[starts], inputs.lengths)
        if _correlations(np.stack([numbers, so_far], 1)[due], targets).max() > 0.6:
            return  # the targets grow with them
    raise SettingError(
        "inputs holds one whole number a step, which may be an id or an amount. Set "
        "@input_kind=token for ids of words or other symbols, or @input_kind=real for amounts."
    )


def _comparisons(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns how pairs of steps compare. Scaling keeps their order; renumbering, their ties."""
    both = np.concatenate([first, second])
    if _is_one_hot(bits := both[:, np.isin(both, (0, 1)).all(0)]):
        both = np.column_stack([both[:, ~np.isin(both, (0, 1)).all(0)], bits.argmax(1)])
    first, second = np.split(both, 2)
    return np.hstack([1.0 * (first > second) - (first < second), first == second])


def is_causal(inputs: Steps, due: np.ndarray, targets: np.ndarray) -> bool:
    """Tells whether a channel of the targets is a later input, or its change, and not the present.

    It pairs steps at the same place in two sequences. A target is an input if the pairs compare
    alike in both, which a tag that merely depends on that input does not bring about.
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

    def likeness(lag: int) -> np.ndarray:
        paired = answers[room > lag]
        if len(paired) < _FEW_CLASSES:
            return np.zeros(answers.shape[1])
        at = steps[np.stack([one, other])[:, room > lag]] + lag
        now, before = values[at].astype(np.float64), values[at - 1].astype(np.float64)
        with np.errstate(all="ignore"):
            forms = np.hstack([_comparisons(*form) for form in (now, now - before, now / before)])
        is_varied = paired.var(0) * len(paired) > 6  # or chance could match it
        # A target that says whether an input is above some level never orders a pair against it.
        orders = forms * (forms.min(0) < 0), paired * (paired.min(0) < 0)
        agreement = abs(np.einsum("ni,nj->ij", *orders)) / abs(paired).sum(0).clip(1)
        return np.maximum(_correlations(forms, paired), agreement).max(0) * is_varied

    least = np.maximum(0.99, 1 - (1 - likeness(0)) / 4 + 1e-6)
    # The longest lag would leave one place, where a reversed sequence has a later input too.
    lags = range(1, np.clip(room.max() - 1, 2, _MOST_LAG + 1))
    return any((likeness(lag) > least).any() for lag in lags)
