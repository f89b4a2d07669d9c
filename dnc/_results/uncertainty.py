"""How far a mean over seeds can be trusted."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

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


def _p_value(one: Sequence[float], other: Sequence[float]) -> float:
    """Returns the p of Welch's t-test, or 1 if it does not apply."""
    from scipy import stats

    if not (_has_spread(one) and _has_spread(other)):
        return 1.0
    first, second = ((statistics.mean(x), statistics.stdev(x), len(x)) for x in (one, other))
    p = stats.ttest_ind_from_stats(*first, *second, equal_var=False).pvalue
    return float(np.nan_to_num(p, nan=1))  # NaN is for two equal constants


def undecided(samples: Mapping[str, Sequence[float]]) -> list[tuple[str, str]]:
    """Returns the pairs of samples whose means cannot be told apart.

    Holm's correction keeps the chance of telling any two equal ones apart at 5%.
    """
    p = {(a, b): _p_value(samples[a], samples[b]) for a, b in itertools.combinations(samples, 2)}
    for pair in sorted(p, key=p.__getitem__):
        if p[pair] > _ALPHA / len(p):
            break
        del p[pair]
    return list(p)
