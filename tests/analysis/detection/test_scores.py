"""The statistic and its kernel against plain NumPy, and its rate of false alarms."""

from itertools import product

import numpy as np
import pytest
from scipy import signal, stats

from leakgauge.analysis import ttest
from leakgauge.analysis.accumulators import fenced_sums
from leakgauge.analysis.accumulators.additions import Additions
from leakgauge.analysis.accumulators.sums_of_four import add_fours
from leakgauge.analysis.detection.ttest import steadying
from leakgauge.analysis.detection.ttest.coarse_products import add_coarse_products
from leakgauge.analysis.detection.ttest.column_ranks import column_ranks
from leakgauge.analysis.detection.ttest.inside_values import InsideValues
from leakgauge.analysis.detection.ttest.pilot import fences_of
from leakgauge.traces.views.sums import sum_type

NOISES = {
    "Gaussian": lambda rng, shape: rng.standard_normal(shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape),
    "heavy-tailed": lambda rng, shape: rng.standard_t(3, shape),
    "coarse": lambda rng, shape: rng.normal(0, 0.4, shape).round().astype(np.int8),
    "nearly two-valued": lambda rng, shape: rng.normal(rng.integers(0, 2, shape), 0.02),
    "correlated": lambda rng, shape: signal.lfilter([1], [1, -0.9], rng.standard_normal(shape)),
}


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "f4", "f8"])
@pytest.mark.parametrize("shape", [(2_100, 7), (700, 531), (90, 4_500)])
def test_the_fenced_sums_are_those_of_their_zones(dtype, shape, rng, monkeypatch):
    monkeypatch.setattr(fenced_sums, "LEAST_TASK", 1)  # Rows and columns are then split.
    x = (60 + 4 * rng.standard_t(2, shape)).clip(0, 127).astype(dtype)
    labels, fences = rng.integers(0, 4, len(x), np.uint8), fences_of(x).for_kernel()
    sums = np.zeros((4, 4, 9, shape[1]))
    fenced_sums.add_fenced(x, labels, fences, sums, work := Additions())
    work.run()
    u = (x.astype(fences.dtype) - fences[0]) * fences[1]
    zones = (abs(u) > 1).astype(int) + (u * u > fences[2]) + (abs(u) > fences[2])
    assert set(zones.flat) == {0, 1, 2, 3}
    for label, zone in np.ndindex(4, 4):
        values, terms = u[labels == label], (zones[labels == label] == zone).astype(float)
        for power in range(9):
            error = abs(sums[label, zone, power] - terms.sum(axis=0))
            assert (error <= 1e-5 * abs(terms).sum(axis=0)).all()
            terms *= values


@pytest.mark.parametrize("n_powers", [3, 5, 9])
def test_one_value_just_beyond_a_fence_is_kept_apart_among_quiet_ones(n_powers):
    x, sums = np.zeros((200, 43), np.float32), np.zeros((1, 4, n_powers, 43))
    x[3, 5], x[70, 17], x[199, 42], x[130, 30] = 1, -np.nextafter(1, 2, dtype="f4"), 1.5, 3e38
    fences = np.array([[0], [1], [2]], np.float32).repeat(43, axis=1)
    fenced_sums.add_fenced(x, np.zeros(200, np.uint8), fences, sums, work := Additions())
    work.run()
    assert np.argwhere(sums[0, 1:, 0]).tolist() == [[0, 17], [1, 42], [2, 30]]
    assert sums[0, :, 0].sum(axis=0).tolist() == [200] * 43
    assert sums[0, 0, 1:].sum() == sums[0, 0, 1:, 5].sum() == n_powers - 1


def test_the_inside_values_are_those_within_the_inner_fence_in_every_tile(rng):
    x = (1_000 * rng.standard_t(2, (1_000, 600))).clip(-3e4, 3e4).astype(np.int16)
    fences, kept = fences_of(x), rng.random(600) < 0.9
    tiles = InsideValues(x, fences, kept).by_tiles(lambda values, _: values)
    centres, factors, _ = fences.for_kernel()
    u = (x - centres) * factors
    assert len(tiles) > 1
    np.testing.assert_array_equal(np.hstack(tiles), np.where(kept & (abs(u) <= 1), u, 0))


def test_steadying_takes_out_the_trimmed_mean_and_the_noise_of_the_other_half(rng):
    x = (1_000 * rng.standard_t(2, (105, 9))).clip(-3e4, 3e4).astype(np.int16)
    kept, plain = np.arange(9) != 4, np.empty(x.shape)
    for block, half in product([slice(64), slice(64, None)], range(2)):
        others, mean, deviation = x[block][1 - half :: 2], np.zeros(9), np.inf
        for _ in range(1 + steadying.TRIMMINGS):
            near = abs(others - mean) <= steadying.FAR * deviation
            mean = others.mean(axis=0, where=near)
            deviation = abs(others - mean).mean(axis=0, where=near)
        plain[block][half::2] = (x[block][half::2] - mean) / deviation[kept].mean()
    found = steadying.steadied(x, np.array([0, 64, 105]), kept, 1_000.0)
    np.testing.assert_allclose(found, plain, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(("n_blocks", "size", "span"), [(1, 96, 96), (5, 16, 64)])
def test_the_coarse_products_are_those_of_the_rounded_values(n_blocks, size, span, rng):
    x = (1_000 * rng.standard_t(2, (1_300, 80))).clip(-3e4, 3e4).astype(np.int16)
    x[:600, 5:9] = 4_000  # Near the fence, where the lanes are fullest.
    rows, fences = np.flatnonzero(rng.random(1_300) < 0.9)[:1_001], fences_of(x[600:]).for_kernel()
    products, sums = np.zeros((n_blocks, size, span), np.int32), np.zeros(n_blocks * size, np.int32)
    add_coarse_products(x, rows, 0, fences, products, sums)
    u = (x[rows].astype(np.float32) - fences[0]) * fences[1]
    levels = np.pad(
        (np.where(abs(u) <= 1, u, 0) * np.float32(7.49) + 8.5).astype(int), ((0, 0), (0, 64))
    )
    assert sums.tolist() == levels.sum(axis=0)[: len(sums)].tolist()
    for block, found in enumerate(products):
        own = levels[:, block * size :]
        np.testing.assert_array_equal(np.triu(found), np.triu(own[:, :size].T @ own[:, :span]))


@pytest.mark.parametrize("dtype", ["i1", "u2", ">i2", "i4", "f4", "f8"])
def test_the_sorting_network_gives_each_rank(dtype, rng):
    for shape in [(1, 3), (2, 5), (127, 9), (128, 70), (200, 1_500), (1_025, 2)]:
        x = (20 * rng.standard_normal(shape) + 200 * (dtype == "u2")).astype(dtype)
        np.testing.assert_array_equal(column_ranks(x, np.arange(len(x))), np.sort(x, axis=0))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", ">i2", "u2", "u4", "i8", "f4"])
def test_sums_of_four_are_exact_over_the_whole_range(dtype, rng):
    kind = np.dtype(dtype)
    is_short = kind.kind in "iu" and kind.itemsize < 8
    ends = (np.iinfo(kind).min, np.iinfo(kind).max) if is_short else (0, -(2**20))
    x = rng.choice(np.array([*ends, 1]), (5, 421)).astype(dtype)
    fours, sixteens = (np.empty((5, n), sum_type(kind, w)) for n, w in [(106, 4), (27, 16)])
    add_fours([(x, fours), (fours, sixteens)])
    for sums, width in [(fours, 4), (sixteens, 16)]:
        expected = np.add.reduceat(x.astype(float), np.arange(0, 421, width), axis=1)
        np.testing.assert_array_equal(sums, expected)


def test_z_compares_the_groups_mean_orthonormal_polynomials(rng, tested):
    x, groups = rng.gamma(3, size=(4_000, 1)), rng.random(4_000) < 0.2
    x[groups] *= 1.15
    polynomials, upper = np.linalg.qr(np.vander(stats.zscore(x[:, 0]), 5, increasing=True))
    scores = (polynomials * np.sign(upper.diagonal()))[:, 1:]
    one, other = scores[~groups], scores[groups]
    shuffled = scores.var(axis=0, ddof=1) * (1 / len(one) + 1 / len(other))
    welch = one.var(axis=0) / len(one) + other.var(axis=0) / len(other)
    expected = (one.mean(axis=0) - other.mean(axis=0)) / np.sqrt(np.maximum(shuffled, welch))
    for result in (tested(x, groups), ttest(x, groups)):
        np.testing.assert_allclose(result.scores[0].z[:, 0], expected, rtol=2e-3, atol=5e-3)


@pytest.mark.parametrize("share", [pytest.param(0.5, marks=pytest.mark.slow), 0.1])
@pytest.mark.parametrize(
    "noise", [pytest.param(each, marks=[pytest.mark.slow] * (each != "skewed")) for each in NOISES]
)
def test_no_noise_alarms_the_bare_test_or_the_family(noise, share, rng, tested):
    x, groups = NOISES[noise](rng, (1_000, 1_500)), rng.random(1_000) < share + 0.02
    assert tested(x, groups, max_order=6, alpha=0.01).verdict == "not_detected"
    assert ttest(x, groups, max_order=6, alpha=0.01).verdict == "not_detected"


def test_a_wider_small_group_is_no_difference_in_mean(rng):
    groups = rng.random(5_000) < 0.05
    x = rng.normal(size=(5_000, 500)) * (1 + 4 * groups[:, None])
    assert ttest(x, groups).leak_order == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "share"), [*((each, 0.5) for each in NOISES), ("Gaussian", 0.1), ("skewed", 0.1)]
)
def test_sound_sets_fail_no_more_often_than_alpha(noise, share, rng):
    groups = np.arange(1_000) < 1_000 * share
    sets = ((NOISES[noise](rng, (1_000, 20)), rng.permutation(groups)) for _ in range(2_000))
    rate = np.mean([ttest(*each, alpha=0.01).verdict != "not_detected" for each in sets])
    assert 0.001 * (noise == "Gaussian") <= rate <= 0.015
