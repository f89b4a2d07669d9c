"""Intervals and verdicts, against tables and against simulation."""

import math

import numpy as np
import pytest

from dnc._results import uncertainty


def test_an_interval_is_students():
    # s = 1, and the tables give t(0.975, 2) = 4.303.
    half = 4.303 / math.sqrt(3)
    assert uncertainty.estimate([1, 2, 3]) == pytest.approx((2, 2 - half, 2 + half), abs=1e-3)


def letters(**samples):
    return ["".join(each) for each in uncertainty.groups(samples).values()]


@pytest.mark.parametrize("values", [[3.0], [1.0, math.inf]])
def test_one_seed_or_a_diverged_one_gives_no_interval_and_no_group(values):
    assert np.isnan(uncertainty.estimate(values)[1:]).all()
    assert letters(a=values) == [""]
    assert letters(a=values, b=[100, 101, 102]) == ["", "a"]


def test_seeds_that_all_agree_are_told_from_others_only_if_there_are_enough():
    assert letters(a=[0.1] * 4, b=[0.1] * 5, c=[0.5] * 4) == ["a", "a", "b"]
    assert letters(a=[0.1] * 3, b=[0.1] * 3, c=[0.5] * 3) == ["a", "a", "a"]
    assert list(map(uncertainty.seeds_needed, (2, 3, 4, 5, 7, 8))) == [3, 4, 4, 5, 5, 6]


def test_more_pairs_need_more_evidence():
    one = np.arange(5.0)
    other = one + 2.5  # t = 2.5 with 8 degrees: p = 0.037
    assert letters(a=one, b=other) == ["a", "b"]
    assert letters(a=one, b=other, c=one + 1) == ["a", "a", "a"]
    # Holm's steps: once the far model is told from both, the last pair has all of the 5%.
    assert letters(a=one, b=other, c=one + 90) == ["a", "b", "c"]


def test_two_share_a_letter_only_if_they_are_alike():
    samples = np.random.default_rng(0).normal(np.arange(80)[:, None] / 2, size=(80, 12)).tolist()
    found = list(map(set, uncertainty.groups(dict(enumerate(samples))).values()))
    assert "a1" in set.union(*found)  # past the alphabet
    shared = [[bool(one & other) for other in found] for one in found]
    assert shared == uncertainty._alike(samples).tolist()


@pytest.mark.parametrize("models, seeds", [(2, 3), (4, 5), (7, 3), (7, 10)])
@pytest.mark.parametrize("gap", [0, 1000])
def test_equal_models_are_seldom_told_apart_even_if_each_seed_solves_or_fails(models, seeds, gap):
    rng, shape = np.random.default_rng(0), (200, models, seeds)
    draws = rng.normal(size=shape) + gap * rng.integers(2, size=shape)
    assert np.mean([not uncertainty._alike(each).all() for each in draws.tolist()]) <= 0.08
