"""Intervals and verdicts, against tables and against simulation."""

import math

import numpy as np
import pytest

from dnc._results import uncertainty


def test_an_interval_is_students():
    # s = 1, and the tables give t(0.975, 2) = 4.303.
    half = 4.303 / math.sqrt(3)
    assert uncertainty.estimate([1, 2, 3]) == pytest.approx((2, 2 - half, 2 + half), abs=1e-3)


@pytest.mark.parametrize("values", [[3.0], [1.0, math.inf]])
def test_one_seed_or_a_diverged_one_gives_no_interval_and_no_verdict(values):
    assert np.isnan(uncertainty.estimate(values)[1:]).all()
    assert uncertainty.undecided({"a": values, "b": [100, 101, 102]}) == [("a", "b")]


def test_seeds_that_all_agree_are_told_only_from_others():
    samples = {"a": [0.1] * 3, "b": [0.1] * 5, "c": [0.5] * 3}
    assert uncertainty.undecided(samples) == [("a", "b")]


def test_more_pairs_need_more_evidence():
    close = {"a": [1, 2, 3], "b": [3.5, 4.5, 5.5]}  # t = 3.06 with 4 degrees: p = 0.038
    assert uncertainty.undecided(close) == []
    assert ("a", "b") in uncertainty.undecided(close | {"c": [0, 3, 6]})
    # Holm's steps: once the far model is told from both, the last pair has all of the 5%.
    assert uncertainty.undecided(close | {"c": [90, 91, 92]}) == []


@pytest.mark.slow
def test_equal_models_are_seldom_told_apart():
    draws = np.random.default_rng(0).normal(size=(300, 4, 5)).tolist()
    wrong = sum(len(uncertainty.undecided(dict(enumerate(each)))) < 6 for each in draws)
    assert 0 < wrong <= 0.07 * 300  # with no correction, it is about a fifth
