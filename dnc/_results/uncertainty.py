"""How far a mean over seeds can be trusted."""

import itertools
import math
import statistics
import string
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_ALPHA = 0.05


class Estimate(NamedTuple):
    """A mean with its 95% interval. The ends are NaN if there is no interval."""

    mean: float
    low: float
    high: float


def _has_spread(values: Sequence[float]) -> bool:
    return len(values) > 1 and all(map(math.isfinite, values))


def estimate(values: Sequence[float]) -> Estimate:
    """Returns mean +- t(0.975, n - 1) s / sqrt(n)."""
    from scipy import stats  # not at import: a command must first set OpenBLAS's threads

    mean = statistics.fmean(values)
    if not _has_spread(values):
        return Estimate(mean, math.nan, math.nan)
    error = statistics.stdev(values) / math.sqrt(len(values))
    half = error * float(stats.t.ppf(1 - _ALPHA / 2, len(values) - 1))
    return Estimate(mean, mean - half, mean + half)


def _least_p(seeds: Any) -> Any:
    """Returns the least p that is granted to two samples of so many seeds together.

    A seed often either solves a task or fails. At even odds, this is the chance that all of one
    model's seeds do the one and all of its equal's the other, which a t-test takes for certainty.
    """
    return 2.0 ** (1 - seeds)


def seeds_needed(samples: int) -> int:
    """Returns the fewest seeds with which any of so many samples can be told apart."""
    pairs = math.comb(samples, 2)
    return next(seeds for seeds in itertools.count(2) if _least_p(2 * seeds) * pairs <= _ALPHA)


def _alike(samples: Sequence[Sequence[float]]) -> np.ndarray:
    """Tells, for each pair, whether Welch's t-test with Holm's correction finds no difference."""
    from scipy import stats

    moments = np.array([(statistics.mean(x), statistics.stdev(x), len(x)) for x in samples], float)
    pairs = np.triu_indices(len(samples), 1)
    first, second = (moments[side].T for side in pairs)
    p = stats.ttest_ind_from_stats(*first, *second, equal_var=False).pvalue
    p = np.maximum(np.nan_to_num(p, nan=1), _least_p(first[2] + second[2]))  # NaN: equal constants
    order = np.argsort(p)
    differs = np.zeros((len(samples), len(samples)), bool)
    passed = np.logical_and.accumulate(p[order] <= _ALPHA / np.arange(len(p), 0, -1))
    differs[pairs[0][order], pairs[1][order]] = passed
    return ~(differs | differs.T)


def groups(samples: Mapping[str, Sequence[float]]) -> dict[str, list[str]]:
    """Returns letters for each sample, such that two share one if they cannot be told apart.

    The first samples get the first letters. One that has no interval gets none.
    """
    names = [name for name, values in samples.items() if _has_spread(values)]
    letters: dict[str, list[str]] = {name: [] for name in samples}
    if not names:
        return letters
    alike = _alike([samples[name] for name in names])
    unshown = alike.copy()
    for number in itertools.count():
        if not unshown.any():
            break
        members = [unshown.any(1).argmax()]
        for other in *np.flatnonzero(unshown[members[0]]), *range(len(names)):
            if other not in members and alike[other, members].all():
                members.append(other)
        unshown[np.ix_(members, members)] = False
        letter = string.ascii_lowercase[number % 26] + str(number // 26 or "")
        for member in members:
            letters[names[member]].append(letter)
    return letters
