"""Faults of a capture neither fake a leak nor fail a sound set, in any test of two groups."""

import numpy as np
import pytest

from leakgauge.analysis import bivariate, check_health, chi2, cpa, running, snr, ttest
from leakgauge.analysis.detection.groups import open_grouped
from leakgauge.ciphers.aes import first_round_sbox
from leakgauge.errors import InputError, Notice
from leakgauge.traces import batching, open_traces

TESTS = [ttest, chi2, bivariate]
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))]


def codes(result):
    return [each.code for each in result.warnings]


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("runs", [[(0, 200)], [(1_700, 1_740), (3_500, 4_000)]])
def test_runs_that_were_never_filled_in_are_left_out_and_named(test, runs, rng, monkeypatch):
    monkeypatch.setattr(batching, "MOST_ROWS", 150)
    x, groups = rng.normal(50, 1, (4_000, 12)), rng.integers(0, 2, 4_000)
    for first, stop in runs:
        x[first:stop], groups[first:stop] = 0, 0
    result, filled = test(x, groups), x.any(axis=1)
    assert (result.verdict, result.caveats, codes(result)) == ("not_detected", (), ["blank_traces"])
    assert result.n_traces == tuple(np.bincount(groups[filled]))
    assert all(f"{first}-{stop - 1}" in result.warnings[0].message for first, stop in runs)


def test_a_blank_run_in_one_of_two_sets_leaves_the_other_whole(rng):
    first, second = rng.normal(50, 1, (2, 2_000, 12))
    first[1_900:] = second[:30] = 0
    result = ttest(first, against=second)
    assert (result.verdict, result.n_traces) == ("not_detected", (1_900, 1_970))


def test_even_one_blank_trace_at_the_end_is_left_out(rng):
    x, groups = rng.normal(100, 1, (3_000, 12)), rng.integers(0, 2, 3_000)
    x[:, 3] += groups * (x[:, 7] - 100)
    x[-1] = 0
    for result in (bivariate(x, groups), ttest(x, groups, threshold=4.5)):
        assert (result.verdict, sum(result.n_traces)) == ("leak", 2_999)


def test_a_set_that_is_all_blank_is_refused(rng):
    with pytest.raises(InputError, match="group 1 .* flat"):
        ttest(rng.normal(size=(500, 12)), against=np.zeros((500, 12)))


def test_blanks_in_both_groups_are_no_copies_that_put_a_leak_in_doubt(rng):
    x, groups = rng.normal(100, 1, (5_000, 40)), rng.integers(0, 2, 5_000)
    x[:, 3] += 0.4 * groups
    assert ttest(x * (rng.random((5_000, 1)) > 0.1), groups).leak_order == 1


@pytest.mark.parametrize(("held", "caveats"), [(slice(30, 40), ("clipping",)), (slice(50, 60), ())])
def test_samples_held_at_the_rail_are_clipping_unless_they_pad_the_end(held, caveats, rng):
    x = rng.normal(100 + 20 * np.sin(np.arange(60)), 3, (2_000, 60)).astype(np.uint8)
    x[:, held] = 0
    result = ttest(x, rng.integers(0, 2, 2_000))
    assert (result.caveats, result.n_constant) == (caveats, 10)


@pytest.mark.parametrize("share", [0.05, 1])
def test_zeros_scattered_through_one_group_are_a_leak(share, rng):
    x, groups = rng.normal(50, 1, (4_000, 12)), rng.integers(0, 2, 4_000)
    x[(groups == 0) & (rng.random(4_000) < share)] = 0
    result = ttest(x, groups)
    assert (result.leak_order, sum(result.n_traces)) == (1, 4_000)


def test_a_checkpoint_holds_both_passes_and_goes_on(rng, tmp_path):
    x, groups = rng.normal(50, 1, (4_000, 12)), rng.integers(0, 2, 4_000)
    x[900:1_000] = x[3_100:3_200] = 0
    for count in (2_000, 2_000, 3_150, 4_000):
        with running(checkpoint=tmp_path / "pass.h5"):
            found = ttest(x[:count], groups[:count])
    assert sum(found.n_traces) == 3_800
    np.testing.assert_allclose(found.t, ttest(x, groups).t, atol=1e-6)


DRIFTS = {
    "wandering": lambda rng, x: x + np.cumsum(rng.normal(0, 0.003, (len(x), 1)), axis=0),
    "each sample its own way": lambda rng, x: x + np.cumsum(rng.normal(0, 0.003, x.shape), axis=0),
    "of the gain": lambda _, x: (
        (x + 5 * np.sin(np.arange(64))) * np.linspace(1, 1.03, len(x))[:, None]
    ),
    "of the noise": lambda _, x: x * np.linspace(1, 1.5, len(x))[:, None],
    "of one sample": lambda _, x: x + np.linspace(0, 0.6, len(x))[:, None] * (np.arange(64) == 9),
    "of a correlation": lambda _, x: (
        x + np.linspace(0, 1, len(x))[:, None] * x[:, [8]] * (np.arange(64) == 9)
    ),
    "warming up": lambda _, x: x + 50 * (np.arange(len(x)) < 150)[:, None],
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "drift",
    [pytest.param(each, marks=[pytest.mark.slow] * each.startswith("of ")) for each in DRIFTS],
)
def test_drift_gives_no_leak_in_turn_and_fails_nothing_when_interleaved(drift, seed):
    rng = np.random.default_rng(seed)
    x, groups = DRIFTS[drift](rng, rng.standard_normal((6_000, 64))), np.arange(6_000) // 3_000
    assert ttest(x[:3_000], against=x[3_000:]).verdict != "leak"
    assert ttest(x, np.arange(6_000) // 500 % 2).verdict != "leak"
    for test in TESTS:
        assert test(x, groups).verdict != "leak"
    result = ttest(x, rng.permutation(groups))
    assert (result.verdict, result.caveats) == ("not_detected", ())


@pytest.mark.parametrize("test", [ttest, chi2])
def test_a_difference_that_drift_explains_is_inconclusive(test, rng):
    x = rng.normal(size=(6_000, 20)) + np.linspace(0, 1, 6_000)[:, None]
    result = test(x, np.arange(6_000) // 3_000)
    assert (result.verdict, "drift_explains" in codes(result)) == ("inconclusive", True)


@pytest.mark.parametrize("wander", [0, 0.01])
def test_a_real_leak_between_two_sets_stands_and_comes_with_advice(wander, rng):
    x = rng.normal(size=(6_000, 64)) + np.cumsum(rng.normal(0, wander, (6_000, 1)), axis=0)
    x[3_000:, 9] += 0.8
    result = ttest(x[:3_000], against=x[3_000:])
    assert (result.leak_order, result.evidence[0].samples) == (1, (9,))
    assert "not_interleaved" in codes(result)
    assert "not_interleaved" in codes(ttest(x[:3_000], against=x[3_000:], threshold=4.5))


def test_a_file_given_four_times_fakes_no_leak_and_keeps_a_real_one(rng):
    x, groups = rng.normal(size=(1_000, 200)), rng.integers(0, 2, 1_000)
    result = ttest(np.tile(x, (4, 1)), np.tile(groups, 4))
    assert (result.verdict, "duplicates_explain" in codes(result)) == ("inconclusive", True)
    x[:, 5] += groups
    assert ttest(np.tile(x, (4, 1)), np.tile(groups, 4)).leak_order == 1


@pytest.mark.parametrize("test", TESTS)
def test_an_unfinished_campaign_never_passes_but_can_leak(test, rng):
    x, groups = rng.normal(size=(2_000, 4)), rng.integers(0, 2, 2_000)
    for samples, verdict in ((x, "inconclusive"), (x + 3 * (groups * x[:, 0])[:, None], "leak")):
        traces = open_traces(samples, groups=groups)
        traces.warn(Notice("unfinished_campaign", ""))
        assert test(traces).verdict == verdict


def test_outliers_put_a_pass_in_doubt_only_where_no_test_covers_them(rng):
    x, groups = rng.normal(size=(3_000, 8)), rng.integers(0, 2, 3_000)
    x[[700, 900]] += 60
    whole, narrow = ttest(x, groups), ttest(x, groups, tests="samples,sums")
    assert (codes(whole), whole.caveats, narrow.caveats) == (["outliers"], (), ("outliers",))


@pytest.mark.parametrize("test", [chi2, bivariate])
def test_excluded_samples_leave_the_other_tests_and_their_thresholds(test, rng):
    x, groups = rng.normal(size=(3_000, 8)), rng.integers(0, 2, 3_000)
    x[:, 2] += groups * x[:, 1]
    assert test(x, groups).leak
    result, cut = test(x, groups, exclude="2:4"), test(np.delete(x, [2, 3], axis=1), groups)
    assert (result.verdict, result.caveats, result.threshold) == ("not_detected", (), cut.threshold)
    assert result.to_json()["excluded"] == [[2, 4]]


@pytest.mark.parametrize(
    ("first", "last", "kept"), [(1, 0, "1:"), (300, 0, "300:"), (40, 1_500, "40:500")]
)
def test_blank_ends_are_left_out_of_every_analysis(first, last, kept, rng):
    x, texts = rng.normal(100, 1, (2_000, 12)), rng.integers(0, 256, (2_000, 16), np.uint8)
    groups = texts[:, 0] & 1
    x[:, 5] += 3 * np.unpackbits(first_round_sbox(texts, np.zeros(16, np.uint8))[:, 1:2], 1).sum(1)
    x[:first] = x[2_000 - last :] = 0
    given = {"columns": {"plaintext": texts, "v": groups}, "key": bytes(16)}
    whole, filled = open_traces(x, **given), slice(first, 2_000 - last)
    clean = open_traces(x, **given, traces=filled)
    assert sum(ttest(x, groups).n_traces) == len(clean)
    measured = snr(whole, "sbox:1")
    assert measured.snr == pytest.approx(snr(clean, "sbox:1").snr)
    assert "blank_traces" in codes(measured)
    assert cpa(whole, "sbox:1").n_traces == len(clean)
    specific = ttest(open_grouped(whole, "sbox:2/bit:0"), orders=[1])
    assert (sum(specific.n_traces), specific.caveats) == (len(clean), ())
    warnings = check_health(whole).warnings
    assert [each.flags for each in warnings if each.code == "blank_traces"] == [{"--traces": kept}]
