import json
import pickle
import tracemalloc

import h5py
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from scalib.metrics import MTtest
from scipy import stats

from leakgauge.analysis import TTest, ttest
from leakgauge.analysis.detection.bivariate import Bivariate, bivariate
from leakgauge.analysis.figures import VERMILION
from leakgauge.analysis.runner import run
from leakgauge.errors import InputError
from leakgauge.traces import open_traces


def two_pass(samples, groups):
    means, errors = [], []
    for group in (0, 1):
        part = samples[groups == group].astype(np.longdouble)
        part -= part.mean(axis=0)
        products = part[:, :, np.newaxis] * part[:, np.newaxis]
        means.append(products.mean(axis=0))
        errors.append(products.var(axis=0) / len(part))
    t = (means[0] - means[1]) / np.sqrt(sum(errors))
    np.fill_diagonal(t, 0)
    return t.astype(np.float64)


def two_shares(rng, n_traces=4_000, n_samples=10, at=(3, 7), noise=0.5):
    groups, mask, secret = rng.integers(0, 2, (3, n_traces))
    samples = rng.normal(scale=noise, size=(n_traces, n_samples))
    samples[:, at[0]] += mask
    samples[:, at[1]] += mask ^ (secret * groups)
    return samples, groups


def noise_free(rng, n_traces):
    """What an emulator gives: constants, bits, rare events, weights, and copies of them all."""
    bits = rng.random((n_traces, 24)) < np.repeat([0.5, 0.25, 0.02, 2 / n_traces], 6)
    words = rng.binomial([2, 8, 32, 128], 0.5, (n_traces, 4))
    own = np.hstack([bits, words, bits[:, :3] ^ bits[:, 1:4], 30 * bits[:, :2] + bits[:, 12:14]])
    return np.hstack([own, own, 32 - 4 * own, np.full((n_traces, 30), 17)]).astype(np.int16)


def codes(result):
    return [notice.code for notice in result.warnings]


def test_t_equals_scalib(rng):
    samples, groups = two_shares(rng, n_samples=40)
    samples = np.rint(200 * samples).astype(np.int16)
    pairs = np.triu_indices(40, 1)
    peer = MTtest(2, np.array(pairs, np.uint32))
    peer.fit_u(samples, groups.astype(np.uint16))
    t = bivariate(samples, groups).t
    np.testing.assert_allclose(t[pairs], peer.get_ttest(), atol=1e-4)
    assert (t == t.T).all()


def test_shares_at_two_samples_escape_the_ttest_but_not_this_in_the_same_read(rng):
    samples, groups = two_shares(rng)
    single, result = run(open_traces(samples, groups=groups), [TTest(), Bivariate()])
    assert single.verdict == "not_detected"
    assert (result.leak, result.samples, codes(result)) == (True, (3, 7), [])
    assert result.pairs() == [(3, 7, result.max_abs_t)]
    assert "sample 3 with sample 7" in str(result)


def test_noise_raises_no_alarm_at_the_threshold_for_all_pairs(rng):
    groups = np.arange(2_000) % 2
    result = bivariate(rng.normal(size=(2_000, 300)), groups)
    assert (result.verdict, result.pairs(), result.n_pairs) == ("not_detected", [], 44_850)
    assert result.threshold == pytest.approx(stats.t.isf(1e-5 / 44_850 / 2, 999), rel=1e-5)
    assert result.t[np.triu_indices(300, 1)].std() == pytest.approx(1, abs=0.02)
    assert "not proof" in str(result)


@pytest.mark.parametrize(
    "dtype",
    [
        "int16",
        pytest.param("uint16", marks=pytest.mark.slow),
        pytest.param("int32", marks=pytest.mark.slow),
        "float32",
        "float64",
    ],
)
@pytest.mark.parametrize("warm_up", [0, 12_000])
def test_offset_and_warm_up_outliers_cost_no_digits_in_any_split(rng, dtype, warm_up):
    samples, groups = two_shares(rng, n_samples=8)
    samples = (20_000 + 8 * samples).astype(dtype)
    samples[:27] += warm_up
    traces, expected = open_traces(samples, groups=groups), two_pass(samples, groups)
    in_turn, merged = Bivariate(), Bivariate()
    for rows in (slice(1), slice(1, 20), slice(20, 300), slice(300, None)):
        in_turn.add(traces.read(rows))
        part = merged.fresh()
        part.add(traces.read(rows))
        merged.merge(pickle.loads(pickle.dumps(part)))
    merged.merge(Bivariate())
    for t in (bivariate(traces).t, in_turn.measure()["t"], merged.measure()["t"]):
        np.testing.assert_allclose(t, expected, atol=1e-4)


def test_extreme_codes_do_not_overflow(rng):
    samples = rng.choice(np.array([-32768, 0, 32767], np.int16), (2_000, 5))
    groups = rng.integers(0, 2, 2_000)
    np.testing.assert_allclose(bivariate(samples, groups).t, two_pass(samples, groups), atol=1e-4)


@pytest.mark.parametrize("gain", [1e-12, 1, 1e12])
def test_nearly_constant_products_and_any_unit_keep_their_digits(rng, gain):
    groups, signs = np.repeat([0, 1], 2_000), np.tile([-1, 1], 2_000)
    flat = signs[:, np.newaxis] + rng.normal(scale=0.04, size=(4_000, 3))
    for samples in (flat, rng.normal(size=(4_000, 3))):
        t = bivariate(gain * samples, groups).t
        np.testing.assert_allclose(t, two_pass(samples, groups), atol=2e-5)


def test_small_integers_among_constants_are_summed_exactly(rng):
    samples, groups = np.full((3_000, 400), 9, np.int16), rng.integers(0, 2, 3_000)
    live = np.arange(5, 400, 40)
    samples[:, live] = rng.binomial(32, 0.5, (3_000, 10))
    samples[:, live[-1]] = samples[:, live[0]] + 3
    expected = np.zeros((400, 400))
    expected[np.ix_(live, live)] = two_pass(samples[:, live], groups)
    np.testing.assert_allclose(bivariate(samples, groups).t, expected, atol=1e-11)


@pytest.mark.parametrize("n_traces", [4, 12, 40, 300, pytest.param(5_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("gain", [pytest.param(1, marks=pytest.mark.slow), 0.1])
def test_noise_free_random_against_random_raises_no_alarm(rng, n_traces, gain):
    for _ in range(10):
        result = bivariate(gain * noise_free(rng, n_traces), np.arange(n_traces) % 2)
        assert np.isfinite(result.t).all()
        assert not result.leak


@pytest.mark.slow
def test_noise_free_false_alarms_are_no_more_frequent_than_alpha(rng):
    alarms = [
        bivariate(noise_free(rng, 2_000), rng.integers(0, 2, 2_000), alpha=0.05).leak
        for _ in range(200)
    ]
    assert np.mean(alarms) <= 0.05


def test_product_that_is_constant_in_each_group_but_differs_is_a_leak():
    mask, groups = np.arange(400) % 2, np.arange(400) // 200
    result = bivariate(np.column_stack([mask, mask ^ groups, mask]), groups)
    assert [pair[:2] for pair in result.pairs()] == [(0, 1), (1, 2)]
    assert np.isfinite(result.t).all()
    assert result.t[0, 2] == 0


def test_bits_that_are_copies_in_the_fixed_group_only_are_a_leak(rng):
    samples, groups = two_shares(rng, 400, noise=0)
    assert bivariate(samples, groups).pairs()[0][:2] == (3, 7)


def test_copies_of_a_biased_bit_are_left_to_the_ttest_with_a_warning(rng):
    groups = rng.integers(0, 2, 2_000)
    bit = rng.integers(0, 2, 2_000) * groups
    samples = np.column_stack([bit, 5 - 3 * bit])
    result = bivariate(samples, groups)
    assert (result.max_abs_t, result.samples, codes(result)) == (0, (0, 1), ["univariate_leak"])
    assert ttest(samples, groups).leak_order == 1


def test_two_sets_are_two_groups(rng):
    samples, groups = two_shares(rng)
    apart = bivariate(samples[groups == 0], against=samples[groups == 1])
    np.testing.assert_allclose(apart.t, bivariate(samples, groups).t, atol=1e-3)


def test_a_large_difference_of_means_hides_no_pair(rng):
    samples, groups = two_shares(rng)
    assert bivariate(samples + 1e8 * groups[:, np.newaxis], groups).pairs()[0][:2] == (3, 7)


def test_few_traces_are_inconclusive_and_unequal_groups_are_flagged(rng):
    few = bivariate(rng.normal(size=(60, 4)), np.arange(60) % 2)
    assert (few.verdict, codes(few)) == ("inconclusive", ["few_traces"])
    samples, groups = two_shares(rng, 8_000)
    kept = (groups == 1) | (np.arange(8_000) < 2_000)
    assert codes(bivariate(samples[kept], groups[kept])) == ["not_interleaved", "unbalanced"]


def test_pairs_count_from_the_start_of_the_input_strongest_first(rng, tmp_path):
    samples, groups = two_shares(rng, 20_000, 40, at=(13, 27))
    samples[:, 34] += 0.5 * samples[:, 27]
    result = bivariate(open_traces(samples, groups=groups, samples=slice(10, 40), sum=2))
    assert [pair[:2] for pair in result.pairs()] == [(12, 26), (12, 34)]
    assert len(result.pairs(1)) == 1
    assert "samples 12-13 with samples 26-27" in str(result)
    data = json.loads(json.dumps(result.to_json(), allow_nan=False))
    assert (data["leak"], data["samples"], data["n_crossing"]) == (True, [12, 26], 2)
    result.save(tmp_path / "pairs.h5")
    with h5py.File(tmp_path / "pairs.h5") as file:
        assert (file["t"][:] == result.t).all()
        assert file["samples"][1] == 12


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda samples: samples[:, :1], "no pair"),
        (lambda samples: 0 * samples, "identical"),
        (lambda samples: 1e100 * samples, "too large or too small"),
        (lambda samples: 1e-100 * samples, "too large or too small"),
        (lambda samples: np.where(samples > 2, np.nan, samples), "finite"),
    ],
)
def test_unfit_samples_are_refused(rng, change, words):
    samples, groups = two_shares(rng)
    with pytest.raises(InputError, match=words):
        bivariate(change(samples), groups)


def test_an_empty_group_is_refused(rng):
    with pytest.raises(InputError, match="is empty"):
        bivariate(rng.normal(size=(50, 3)), np.zeros(50, int))


def test_too_many_pairs_are_refused_before_the_pass_with_advice_that_works(rng):
    samples, groups = two_shares(rng, 200, 500)
    unreadable = open_traces(samples * np.nan, groups=groups)
    with pytest.raises(InputError, match=r"at most 114 samples with --samples A:B.*--sum 5\."):
        run(unreadable, [TTest(), Bivariate()], memory=1_000_000)
    for advice in ({"samples": slice(114)}, {"sum": 5}):
        traces = open_traces(samples, groups=groups, **advice)
        _, result = run(traces, [TTest(), Bivariate()], memory=1_000_000)
        assert result.t.shape == (traces.n_samples, traces.n_samples)


def test_the_memory_announced_is_enough(rng):
    samples, groups = two_shares(rng, 200, 1_200)
    bivariate(samples[:, :40], groups)
    tracemalloc.start()
    bivariate(samples, groups).to_json()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0.7 < peak / Bivariate().bytes_for_pairs(1_200) < 1


@pytest.mark.slow
def test_heat_map_shows_one_pair_among_a_million(rng, tmp_path):
    samples, groups = two_shares(rng, 1_000, 1_501, at=(333, 1_207), noise=0.1)
    result = bivariate(samples, groups)
    assert result.n_crossing == 1
    plot = result.plot()
    plot.savefig(tmp_path / "map.png")
    pixels = imread(tmp_path / "map.png")[::-1, :, :3]
    x, y = plot.axes[0].transData.transform((333, 1_207)).astype(int)
    near = pixels[y - 3 : y + 4, x - 3 : x + 4]
    assert (np.abs(near - to_rgb(VERMILION)).max(axis=2) < 0.01).any()
