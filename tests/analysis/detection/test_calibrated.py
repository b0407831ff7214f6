from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

from leakgauge.acquisition.daemon.live import LiveTest
from leakgauge.analysis import TTestResult
from leakgauge.evaluation.bounds.assessing import _measured
from leakgauge.evaluation.emulating.workflow import _strongest
from leakgauge.evaluation.high_order.config import HighOrderConfig
from leakgauge.evaluation.high_order.detection import Detection
from leakgauge.evaluation.high_order.findings import HighOrder

NOISES = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "skewed": lambda rng, shape: rng.gamma(4, size=shape),
    "coarse": lambda rng, shape: rng.normal(0, 0.4, shape).round(),
}


def by_influence(samples, groups, order):
    """The delta method without its algebra: the variance of each trace's influence on m_d."""
    parts = [samples[groups == group] for group in (0, 1)]
    parts = [(part - part.mean(axis=0)) / part.std(axis=0) for part in parts]
    z = np.concatenate(parts)
    below, own = (z ** (order - 1)).mean(axis=0), (z**order).mean(axis=0)
    influence = z**order - order * below * z - order / 2 * own * z**2
    first, second = ((part**order).mean(axis=0) for part in parts)
    return (first - second) / np.sqrt(influence.var(axis=0) * sum(1 / len(each) for each in parts))


def test_the_calibrated_t_is_that_of_the_influence_function(rng, tested):
    samples, groups = rng.gamma(4, size=(3_000, 6)), rng.random(3_000) < 0.3
    result = tested(samples, groups, max_order=6, statistic="calibrated")
    expected = [by_influence(samples, groups, order) for order in range(3, 7)]
    np.testing.assert_allclose(result.t[2:], expected, atol=1e-6)
    np.testing.assert_array_equal(result.t[:2], tested(samples, groups, max_order=6).t[:2])


@pytest.mark.parametrize("noise", NOISES)
def test_without_a_leak_the_calibrated_t_has_unit_spread(noise, rng, tested):
    samples, groups = NOISES[noise](rng, (2_000, 3_000)), rng.integers(0, 2, 2_000)
    result = tested(samples, groups, statistic="calibrated")
    assert result.t[1:].std(axis=1) == pytest.approx([1, 1, 1], abs=0.05)
    if noise == "gaussian":
        assert result.evidence.standard[2:].std(axis=1) == pytest.approx([0.63, 0.5], abs=0.03)
    assert result.verdict == "not_detected"


def test_on_four_shares_of_a_byte_the_calibrated_t_is_about_twice_the_standard(rng, tested):
    groups = rng.integers(0, 2, 200_000, dtype=np.uint8)
    shares = rng.integers(0, 256, (200_000, 4), dtype=np.uint8)
    shares[:, 3] = np.bitwise_xor.reduce(shares[:, :3], axis=1) ^ shares[:, 3] * groups
    samples = np.unpackbits(shares, axis=1).sum(axis=1, keepdims=True)
    samples = samples + rng.normal(0, 0.5, (200_000, 1))
    calibrated = tested(samples, groups, statistic="calibrated")
    assert calibrated.leak_order == 4
    assert calibrated.t[3, 0] / tested(samples, groups).t[3, 0] >= 1.8


def test_a_leak_that_only_the_calibrated_t_shows_is_inconclusive(faint_skew, tested):
    result = tested(*faint_skew)
    assert (result.verdict, result.leak_order, result.suspect_order) == ("inconclusive", None, 3)
    assert [notice.code for notice in result.warnings] == ["calibrated_leak"]
    assert result.headline() == "Inconclusive: the calibrated t crosses at order 3"
    assert "No leakage detected at orders 1, 2 and 4 " in str(result)
    assert "too few" not in str(result)
    assert "inconclusive" in result.plot().axes[2].get_title("left")
    assert tested(*faint_skew, statistic="calibrated").leak_order == 3


@pytest.mark.parametrize(
    "noise",
    [
        lambda rng, shape: rng.normal(0, 0.4, shape).round(),
        lambda rng, shape: rng.integers(0, 2, shape) + rng.normal(0, 0.1, shape),
    ],
)
def test_the_heavy_tail_of_a_small_group_raises_no_doubt_and_no_leak(noise, rng, tested):
    samples, groups = noise(rng, (1_000, 4_000)), np.arange(1_000) % 10 > 0
    result = tested(samples, groups, orders=[4], alpha=0.01)
    assert result.orders[0].calibrated.abs_t > result.threshold
    assert result.verdict == "not_detected"
    chosen = tested(samples, groups, orders=[4], alpha=0.01, statistic="calibrated")
    assert (chosen.verdict, chosen.orders[0].reason) == ("inconclusive", "heavy_tails")


def test_a_low_fixed_threshold_does_not_lower_the_calibrated_check(rng, tested):
    result = tested(rng.normal(size=(1_000, 300)), np.arange(1_000) % 2, orders=[4], threshold=2)
    assert result.orders[0].calibrated.abs_t > 2
    assert result.verdict == "not_detected"


def test_a_standard_alarm_that_the_calibrated_t_does_not_share_says_so(rng, tested):
    samples = rng.integers(0, 2, (2_000, 300)) + rng.normal(0, 0.02, (2_000, 300))
    result = tested(samples, np.arange(2_000) % 2, orders=[3])
    assert result.verdict == "leak"
    assert "can alarm falsely" in str(result)


def test_joining_tests_keeps_the_doubt_of_any_of_them(faint_skew, rng, tested):
    clean, doubted = tested(rng.normal(size=(10_000, 1)), faint_skew[1]), tested(*faint_skew)
    assert clean.verdict == "not_detected"
    for results in ([clean, doubted], [doubted, clean]):
        assert reduce(TTestResult.joined, results).verdict == "inconclusive"
        assert _strongest(results, 1e-5).verdict == "inconclusive"


def test_the_daemons_live_test_does_not_pass_it(faint_skew):
    live = LiveTest((1, 2, 3, 4), 1e-5, 10_000)
    live.add(*faint_skew)
    assert live.verdict == "inconclusive"
    assert "calibrated" in live.to_json()["sentences"][-1]


def test_the_bound_gives_no_credit_for_an_order_in_doubt(faint_skew, tested):
    _, reason, order_of = _measured(tested(*faint_skew), 4, 4)
    assert order_of(4) == 2
    assert "may leak at order 3" in reason


def test_the_high_order_workflow_does_not_pass_a_doubt_below_the_order(faint_skew, tested):
    doubted = tested(*faint_skew)
    at_four = replace(doubted, t=doubted.t + np.array([[0], [0], [0], [20]]))
    detection = Detection(4, None, "weight", at_four, None, ())
    settings = HighOrderConfig()
    found = HighOrder(settings=settings, checks=(), detections=(detection,), operations={})
    assert (at_four.leak_order, found.verdict, found.security_order) == (4, "inconclusive", None)
    assert "calibrated" in found.headline
