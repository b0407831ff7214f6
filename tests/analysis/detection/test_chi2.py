from pathlib import Path

import h5py
import mpmath
import numpy as np
import pytest
from scipy import stats

from leakgauge.analysis import chi2, ttest
from leakgauge.analysis.detection.chi2 import ChiSquared, compare_tables, log10_tail
from leakgauge.analysis.runner import run
from leakgauge.errors import InputError
from leakgauge.traces import open_traces


def masked_bit(rng, n_traces, *, shares=5, noise=0.15):
    """The weight of a bit's shares, at sample 3 of 6. The bit is 0 in group 0."""
    groups = rng.permutation(n_traces) % 2
    bits = rng.integers(0, 2, (shares, n_traces, 6))
    bits[0, groups == 0, 3] = bits[1:, groups == 0, 3].sum(axis=0) % 2
    return bits.sum(axis=0) + rng.normal(0, noise, (n_traces, 6)), groups


def table(values, groups):
    return stats.contingency.crosstab(groups, values).count


@pytest.mark.parametrize("dtype", ["i1", "i2", "i8", "f8"])
def test_full_cells_equal_scipy(rng, dtype):
    groups = np.arange(4_000) % 2
    samples = rng.integers(-4, [-2, 1, 8], (4_000, 3))
    samples[:, 1] += groups * (rng.random(4_000) < 0.1)
    result = chi2(samples.astype(dtype), groups)
    for j, values in enumerate(samples.T):
        theirs = stats.chi2_contingency(table(values, groups), correction=False)
        ours = result.statistic[j], result.degrees[j], result.log10_p[j]
        assert ours == pytest.approx((theirs.statistic, theirs.dof, np.log10(theirs.pvalue)))
    assert result.threshold == pytest.approx(-np.log10(1 - (1 - 1e-5) ** (1 / 3)))


def test_sparse_cells_join_their_neighbours():
    counts = np.array([[1, 0, 7, 50, 0, 40, 2], [0, 2, 3, 30, 0, 64, 1]])
    theirs = stats.chi2_contingency([[8, 50, 42], [5, 30, 65]])
    ours = compare_tables(counts[:, np.newaxis], np.array([False]))
    assert (ours["statistic"][0], ours["degrees"][0]) == pytest.approx((theirs.statistic, 2))


def test_unequal_groups_take_the_more_cautious_of_two_statistics():
    counts = np.array([[25, 75], [475, 9_425]])
    theirs = stats.chi2_contingency(counts, correction=False, lambda_="log-likelihood")
    ours = compare_tables(counts[:, np.newaxis], np.array([False]))
    assert ours["log10_p"][0] == pytest.approx(np.log10(theirs.pvalue))


@pytest.mark.parametrize("degrees", [1, 2, 17, 255])
def test_log_p_equals_mpmath_where_p_underflows(degrees):
    values = np.array([0.1, 30, 1_200, 1_400, 2_000, 2_300, 1e4, 1e9])
    tails = (mpmath.gammainc(degrees / 2, each / 2, regularized=True) for each in values)
    expected = [float(mpmath.log10(each)) for each in tails]
    assert log10_tail(values, np.full(8, degrees)) == pytest.approx(expected, rel=1e-10, abs=1e-12)


@pytest.mark.parametrize("sizes", [(150, 150), (2_000, 2_000), (100, 900), (100, 25_000)])
@pytest.mark.parametrize("n_tables", [10_000, pytest.param(500_000, marks=pytest.mark.slow)])
def test_false_alarms_keep_their_rate_in_the_tail(rng, sizes, n_tables):
    shares = np.diff(stats.gamma(4).cdf([*np.linspace(0, 14, 20), np.inf]))
    counts = np.array([rng.multinomial(size, shares, n_tables) for size in sizes])
    log10_p = compare_tables(counts, np.zeros(n_tables, bool))["log10_p"]
    for level in (1e-2, 1e-3, 1e-4, 1e-5):
        assert (log10_p < np.log10(level)).sum() <= stats.poisson(level * n_tables).isf(1e-3)
    assert (log10_p < -1).mean() > 0.05


@pytest.mark.parametrize("sizes", [(100, 100), (5_000, 5_000), (1_000, 9_000), (100, 25_500)])
def test_the_exact_tail_of_a_rare_value_stays_near_its_level(sizes):
    total = sum(sizes)
    for expected in (5, 6, 8, 12, 20, 40):
        rare = -(-expected * total // sizes[0])
        seen = np.arange(min(rare, sizes[0]) + 1)
        cells = np.array([seen, rare - seen])
        counts = np.stack([cells, np.array(sizes)[:, np.newaxis] - cells], axis=-1)
        log10_p = compare_tables(counts, np.zeros(len(seen), bool))["log10_p"]
        chances = stats.hypergeom.pmf(seen, total, rare, sizes[0])
        for level in (-5, -8, -11):
            assert chances[log10_p < level].sum() < 3 * 10.0**level


def test_it_finds_five_shares_that_orders_one_to_four_miss(rng):
    samples, groups = masked_bit(rng, 1_000)
    assert ttest(samples, groups).verdict == "not_detected"
    for scaled in (samples, 1e-9 * samples + 1e-3, np.rint(3_000 * samples).astype(np.int16)):
        result = chi2(scaled, groups)
        assert (result.verdict, result.sample, result.n_crossing) == ("leak", 3, 1)
        assert chi2(scaled, rng.permutation(groups)).verdict == "not_detected"
    assert chi2(samples[groups == 0], against=samples[groups == 1]).sample == 3


def test_any_split_of_traces_or_samples_gives_the_same_result(rng):
    samples, groups = masked_bit(rng, 3_000)
    samples *= np.linspace(0.01, 5, 3_000)[:, np.newaxis]
    traces, total = open_traces(samples, groups=groups), ChiSquared()
    for rows in (slice(1), slice(1, 40), slice(40, 3_000)):
        part, sent = ChiSquared(), ChiSquared()
        part.add(traces.read(rows))
        sent.restore(part.state())
        total.merge(sent)
    whole, [windowed] = chi2(traces), run(traces, [ChiSquared()], memory=20_000)
    np.testing.assert_array_equal(total.measure()["log10_p"], whole.log10_p)
    np.testing.assert_array_equal(windowed.log10_p, whole.log10_p)
    counts, edges = windowed.histograms
    expected = np.histogram(samples[groups == 1, whole.sample], edges)[0]
    np.testing.assert_array_equal(counts[1], expected)


def test_a_far_off_value_never_gives_a_pass(rng):
    samples, groups = masked_bit(rng, 2_000)
    samples[700, 3] = 1e6
    result = chi2(samples + 10, groups)
    assert result.verdict == "inconclusive"
    assert {notice.code for notice in result.warnings} == {"outliers", "coarse_bins"}


def test_constant_and_two_valued_samples_and_few_traces(rng):
    groups = np.arange(20_000) % 2
    samples = np.column_stack([np.full(20_000, 0.3), rng.integers(0, 2, 20_000) / 3, groups])
    assert chi2(samples[:, :2], groups).verdict == "not_detected"
    assert chi2(samples[:6], groups[:6]).verdict == "inconclusive"
    result = chi2(samples, groups)
    assert (result.sample, result.log10_p[0], result.statistic[2]) == (2, 0, 20_000)
    assert -4_400 < result.to_json()["log10_p"] < -4_300


def test_unfit_input_is_refused():
    samples, groups = np.zeros((200, 9)), np.arange(200)
    for labels, words in [
        (groups % 2, "identical"),
        (groups % 3, "label 2"),
        (0 * groups, "empty"),
    ]:
        with pytest.raises(InputError, match=words):
            chi2(samples, labels)


def test_the_command_reports_resumes_and_fails_on_a_leak(leakgauge, rng, undrawn):
    samples, groups = masked_bit(rng, 2_000)
    np.save("t.npy", samples)
    np.save("g.npy", groups)
    words = "chi2", "t.npy", "--groups", "g.npy", "--fail-on-leak", "--json"
    flags = "--samples", "2:", "--checkpoint", "c.h5"
    assert leakgauge(*words, *flags, "--traces", ":1000").json["n_traces"] != [1_000, 1_000]
    outcome = leakgauge(*words, *flags, "-o", "r", "--device", "<board>")
    assert (outcome.status, outcome.json["leak"], outcome.json["sample"]) == (1, True, 3)
    with h5py.File("r/chi2.h5") as file:
        np.testing.assert_array_equal(file["log10_p"], chi2(samples[:, 2:], groups).log10_p)
    page = Path("r/report.html").read_text(encoding="utf-8")
    assert "Leakage found by the chi-squared test" in page
    assert "&lt;board&gt;" in page
    assert leakgauge(*words, "--samples", "4:").status == 0
