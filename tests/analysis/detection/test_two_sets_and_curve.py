import numpy as np
import pytest
from scipy import stats

from leakgauge.analysis import TTest, ttest
from leakgauge.analysis.runner import run
from leakgauge.errors import InputError
from leakgauge.traces import open_traces

ARRANGEMENTS = {
    "random": lambda rng: rng.integers(0, 2, 1_001),
    "alternating": lambda _: np.arange(1_001) % 2,
    "one after the other": lambda _: (np.arange(1_001) > 500).astype(int),
}


def with_halves(first, second):
    """One sample, whose two halves have these values of t at order 1."""
    noise = np.repeat(stats.zscore(np.linspace(-1, 1, 500), ddof=1), 4)
    shifts = np.tile([first, 0, second, 0], 500) * np.sqrt(2 / 500)
    return (noise + shifts)[:, None], np.arange(2_000) % 2


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_the_halves_are_each_groups_traces_by_turns_under_any_split(arrangement, rng, tested):
    samples, groups = rng.normal(size=(1_001, 3)), ARRANGEMENTS[arrangement](rng)
    members = [samples[groups == group] for group in (0, 1)]
    expected = [
        stats.ttest_ind(*(each[half::2] for each in members), equal_var=False)[0] for half in (0, 1)
    ]
    updated, merged = TTest(two_sets=True), TTest(two_sets=True)
    for rows in np.split(np.arange(1_001), [1, 2, 77, 500, 503, 900]):
        updated.update(samples[rows], groups[rows])
        part, arrived = merged.fresh(), merged.fresh()
        part.update(samples[rows], groups[rows])
        arrived.restore(part.state())
        merged.merge(arrived)
    for result in (updated.result(), merged.result()):
        np.testing.assert_allclose(result.t_halves[:, 0], expected, atol=1e-9)
        np.testing.assert_allclose(result.t, tested(samples, groups).t, atol=1e-9)


@pytest.mark.parametrize(
    ("halves", "alone", "by_the_rule"),
    [
        ((6, 6), "leak", "leak"),
        ((9, 2), "leak", "inconclusive"),
        ((4, 4), "leak", "inconclusive"),
        ((20, -6), "leak", "inconclusive"),
        ((6, -6), "not_detected", "inconclusive"),
        ((2, 2), "not_detected", "not_detected"),
    ],
)
def test_a_leak_needs_both_halves_and_no_crossing_passes(halves, alone, by_the_rule, tested):
    assert tested(*with_halves(*halves), orders=[1]).verdict == alone
    result = tested(*with_halves(*halves), orders=[1], two_sets=True)
    assert result.verdict == by_the_rule
    codes = [notice.code for notice in result.warnings]
    assert codes == ["unconfirmed"] * (by_the_rule == "inconclusive")


def test_halves_that_cross_at_different_samples_confirm_nothing(tested):
    (one, groups), (other, _) = with_halves(9, 0), with_halves(0, 9)
    assert tested(np.hstack([one, other]), groups, orders=[1], two_sets=True).leak_order is None


def test_a_group_too_small_to_halve_is_refused(tested):
    with pytest.raises(InputError, match="only 3 traces"):
        tested(np.eye(8), np.arange(8) < 3, two_sets=True)


@pytest.fixture
def growing(rng):
    samples, groups = rng.normal(size=(14_000, 6)), rng.integers(0, 2, 14_000)
    samples[:, 4] += 0.17 * groups
    return samples, groups


@pytest.mark.parametrize("statistic", ["standard", "calibrated"])
@pytest.mark.parametrize("memory", [None, 800])
def test_each_point_is_the_test_of_the_traces_up_to_it(statistic, memory, growing, tested):
    samples, groups = growing
    settings = {"orders": [1, 4], "statistic": statistic}
    curve = run(open_traces(samples, groups=groups), [TTest(**settings)], memory=memory)[0].curve
    assert curve.n_traces.tolist() == [200, 500, 1_000, 2_000, 5_000, 10_000, 12_500, 14_000]
    parts = [tested(samples[:count], groups[:count], **settings) for count in curve.n_traces]
    peaks = [np.abs(part.t).max(axis=1) for part in parts]
    np.testing.assert_allclose(curve.max_abs_t.T, peaks, atol=1e-9)
    np.testing.assert_allclose(curve.thresholds, [part.threshold for part in parts])
    assert curve.first_crossings == [next(sum(p.n_traces) for p in parts if p.leak_order), None]


def test_a_crossing_that_does_not_last_is_no_first_crossing(rng):
    samples, groups = rng.normal(size=(20_000, 1)), np.arange(20_000) % 2
    samples[:200, 0] += 2 * groups[:200]
    curve = ttest(samples, groups, max_order=1).curve
    assert curve.max_abs_t[0, 0] > curve.thresholds[0]
    assert curve.first_crossings == [None]


def test_with_against_the_curve_follows_that_of_an_interleaved_campaign(rng):
    first, second = rng.normal(0.3, 1, (10_000, 1)), rng.normal(0, 1, (10_000, 1))
    result = ttest(first, against=second, max_order=1, two_sets=True)
    curve = result.curve
    assert curve.equivalent and (result.verdict, curve.n_traces[-1]) == ("leak", 20_000)
    assert curve.n_traces[0] == round(4 / (1 / 10_000 + 1 / 200))
    np.testing.assert_allclose(curve.max_abs_t[0], 0.3 * np.sqrt(curve.n_traces) / 2, atol=3)
    assert "interleaved" in result.plot_curve().axes[0].get_xlabel()
