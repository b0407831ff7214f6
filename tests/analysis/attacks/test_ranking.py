import math
from functools import reduce

import numpy as np
import pytest

from leakgauge.analysis.attacks.ranking import histograms
from leakgauge.analysis.attacks.ranking.histograms import rank_of

SCORES = {
    "smooth": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: -(rng.exponential(size=shape) ** 4),
    "whole": lambda rng, shape: rng.integers(0, 4, shape).astype(float),
    "impossible": lambda rng, shape: np.where(rng.random(shape) < 0.2, -np.inf, rng.random(shape)),
}


def exact(scores, key):
    totals = reduce(np.add.outer, scores)
    own = totals[tuple(key)]
    return math.log2((totals > own).sum() + 1), math.log2((totals >= own).sum())


def leaky(rng, n_parts, lead, n_guesses=256):
    """The right guesses are all 0."""
    scores = rng.normal(size=(n_parts, n_guesses))
    scores[:, 0] += lead
    return scores, np.zeros(n_parts, int)


@pytest.mark.parametrize("shape", [(1, 256), (2, 256), (4, 16), (9, 4)])
@pytest.mark.parametrize("kind", SCORES)
def test_the_limits_hold_the_rank_that_enumeration_gives(rng, kind, shape):
    for _ in range(5):
        scores, key = SCORES[kind](rng, shape), rng.integers(0, shape[1], shape[0])
        (low, high), rank = exact(scores, key), rank_of(scores, key)
        assert rank.low <= low + 1e-12 and high <= rank.high + 1e-12
        assert rank.high - rank.low <= 1 or (rank.tied and high - low > 1)


@pytest.mark.parametrize("lead", [0, 1, 2, 3, 3.5, 4, 4.5])
def test_the_limits_of_128_bits_lie_within_one_bit(rng, lead):
    for rank in (rank_of(*leaky(rng, 16, lead)) for _ in range(10)):
        assert 0 <= rank.high - rank.low <= (1 if rank.high > 11 else 0)


@pytest.mark.parametrize("lead", [0, 1, 3, 4])
def test_the_limits_overlap_scalibs(rng, lead):
    peer = pytest.importorskip("scalib.postprocessing")
    scores, key = leaky(rng, 16, lead)
    rank, costs = rank_of(scores, key), scores.max(axis=1, keepdims=True) - scores
    low, _, high = peer.rank_accuracy(costs, key, 1.0, "hist", max_nb_bin=1 << 12)
    assert math.log2(max(low, 1)) <= rank.high and rank.low <= math.log2(high) + 1e-9


def test_a_small_rank_is_exact_among_2_to_the_128_keys(rng):
    scores, key = leaky(rng, 16, 100)
    scores[:2], key[:2] = rng.normal(size=(2, 256)), 0
    scores[:2, 0] = 1.8
    rank = rank_of(scores, key)
    assert (rank.low, rank.high) == exact(scores[:2], key[:2]) and rank.low > 6


@pytest.mark.parametrize("n_wrong", [pytest.param(3, marks=pytest.mark.slow), 100])
def test_counts_beyond_a_float_follow_the_binomial_law(monkeypatch, n_wrong):
    monkeypatch.setattr(histograms, "MOST_BINS", 1 << 15)
    scores, key = np.zeros((256, 3329)), (np.arange(256) < n_wrong).astype(int)
    scores[:, 0] = 1
    ways = [math.comb(256, wrong) * 3328**wrong for wrong in range(n_wrong + 1)]
    rank = rank_of(scores, key)
    assert rank.low == pytest.approx(math.log2(sum(ways[:-1]) + 1), abs=1e-6)
    assert rank.high == pytest.approx(math.log2(sum(ways)), abs=1e-6)


def test_scores_that_say_nothing_tie_all_keys():
    rank = rank_of(np.zeros((32, 256)), np.zeros(32, int))
    assert (rank.low, rank.high, rank.tied) == (0, 256, True)


@pytest.mark.parametrize("lead", [1, 3])
def test_the_weights_that_long_keys_need_change_no_limit(rng, monkeypatch, lead):
    scores, key = leaky(rng, 16, lead)
    plain = rank_of(scores, key).to_json()
    monkeypatch.setattr(histograms, "PLAIN_BITS", 0)
    assert rank_of(scores, key).to_json() == pytest.approx(plain, abs=1e-6)
