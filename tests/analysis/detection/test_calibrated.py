from functools import reduce

import numpy as np
import pytest

from leakgauge.analysis import TTestResult, ttest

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
        assert tested(samples, groups).t[2:].std(axis=1) == pytest.approx([0.63, 0.5], abs=0.03)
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


def test_a_leak_that_only_the_calibrated_t_shows_is_a_leak(faint_skew, tested):
    for result in (tested(*faint_skew), ttest(*faint_skew)):
        assert (result.verdict, result.leak_order, result.warnings) == ("leak", 3, ())
        assert result.orders[2].max_abs_t < result.threshold < result.orders[2].max_abs_calibrated_t


def test_an_alarm_of_the_standard_t_on_nearly_two_values_is_no_leak(rng, tested):
    samples = rng.integers(0, 2, (2_000, 300)) + rng.normal(0, 0.02, (2_000, 300))
    result = tested(samples, np.arange(2_000) % 2, orders=[3])
    assert result.orders[0].max_abs_t > result.threshold
    assert result.verdict == "not_detected"
    assert "The literature's t crosses" in str(result)


def test_joining_tests_keeps_the_leak_of_any_of_them(faint_skew, rng, tested):
    clean, leaky = tested(rng.normal(size=(10_000, 1)), faint_skew[1]), tested(*faint_skew)
    assert clean.verdict == "not_detected"
    for results in ([clean, leaky], [leaky, clean]):
        assert reduce(TTestResult.joined, results).leak_order == 3
