import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import quad

from leakgauge.analysis.accumulators.histograms import ClassHistograms
from leakgauge.analysis.metrics.models import Histogram, Mixture, Templates, panels, weight_chances
from leakgauge.analysis.metrics.pearson import Pearson, PearsonTemplates, next_moment
from leakgauge.errors import InputError

HALVES = np.full(2, 0.5)


def pearson_of(distribution):
    mean, variance, skewness, excess = map(float, distribution.stats("mvsk"))
    return Pearson(mean, variance, skewness, excess + 3)


def fifth_and_sixth(fit):
    moments = [1, 0, 1, fit.skewness, fit.kurtosis]
    for j in (4, 5):
        moments.append(np.divide(*next_moment(moments, j)))
    return moments[5:]


def bit_chances(shares):
    return np.array([weight_chances(shares, bit, 1) for bit in (0, 1)])


def test_type_one_has_the_reference_parameters_and_moments():
    fit = Pearson(13 / 7, 0.2295918367, 0.5962847940, 2.88)
    assert fit.type == "I"
    assert fit.beta == pytest.approx((2, 5, 1, 3), abs=1e-8)
    assert fifth_and_sixth(fit) == pytest.approx([4.544774, 14.681212], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "distribution"),
    [
        ("normal", stats.norm(3, 2)),
        ("I", stats.beta(2, 5, 1, 3)),
        ("I", stats.beta(4, 0.7, -20, 9)),
        ("II", stats.beta(3, 3)),
        ("III", stats.gamma(4, 1, 2)),
        ("III", stats.pearson3(-0.8)),
        ("V", stats.invgamma(11, 1, 2)),
        ("VI", stats.betaprime(3, 14, 1, 2)),
        ("VII", stats.t(9, 1, 2)),
    ],
)
def test_each_type_is_named_and_has_scipys_density(name, distribution):
    fit = pearson_of(distribution)
    leaks = fit.mean + math.sqrt(fit.variance) * np.linspace(-6.1, 6.1, 50)
    assert fit.type == name
    np.testing.assert_allclose(fit.log_density(leaks), distribution.logpdf(leaks), rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "skewness", "kurtosis"),
    [("IV", 0.5, 4), ("IV", -0.3, 3.3), ("IV", 1e-3, 3.0001), ("VI", -1, 4.6), ("I", 0.3, 1.9)],
)
def test_a_density_has_the_moments_that_it_was_made_from(name, skewness, kurtosis):
    fit = Pearson(100, 4, skewness, kurtosis)
    leaks, weights = panels([fit.edges()])
    mass, z = weights * np.exp(fit.log_density(leaks)), (leaks - 100) / 2
    expected = [1, 0, 1, skewness, kurtosis, *fifth_and_sixth(fit)]
    assert fit.type == name
    assert [mass @ z**j for j in range(7)] == pytest.approx(expected, rel=1e-5, abs=1e-5)


def test_about_half_of_gaussian_samples_are_not_type_one_and_none_is_clamped(rng):
    samples = rng.normal(size=(2_000, 400))
    shapes = zip(stats.skew(samples), stats.kurtosis(samples, fisher=False), strict=True)
    fits = [Pearson(0, 1, *shape) for shape in shapes]
    others = [fit for fit in fits if fit.type != "I"]
    assert 0.38 < len(others) / len(fits) < 0.58
    with pytest.raises(ValueError, match="no beta distribution"):
        _ = others[0].beta


def test_two_values_have_no_density():
    assert Pearson(0, 1, 0, 1).type == Pearson(0, 0, 0, 3).type == "degenerate"


def test_two_shares_have_the_reference_mi_and_gaussian_pi_and_hi():
    truth = Mixture(HALVES, bit_chances(2), 0, 1, 1)
    templates = Templates(HALVES, np.ones(2), np.array([2.0, 1.0]))
    leaks, weights = truth.quadrature()
    mass = weights[:, np.newaxis] * np.exp(truth.log_density(leaks)) / 2
    pi = sum(mass[:, bit] @ templates.bits(leaks, np.full(len(leaks), bit)) for bit in (0, 1))
    assert truth.hypothetical_information() == pytest.approx(0.049091574, abs=1e-9)
    assert pi == pytest.approx(0.046846462, abs=1e-9)
    assert templates.hypothetical_information() == pytest.approx(0.039684132, abs=1e-9)


@pytest.mark.parametrize(
    ("shares", "noise", "bits"),
    [(1, 1, 1.607472197964e-01), (2, 0.25, 8.777763271864e-01), (8, 2, 7.353774896625e-07)],
)
def test_a_mixture_has_the_exact_information_of_its_encoding(shares, noise, bits):
    model = Mixture(HALVES, bit_chances(shares), 500, -3, 3 * noise)
    assert model.hypothetical_information() == pytest.approx(bits, rel=1e-8)


@pytest.mark.slow
def test_pearson_templates_have_the_hi_of_scipys_densities():
    shapes = stats.beta(0.8, 3, 0, 4), stats.t(7, 1)

    def integrand(leak):
        densities = np.array([each.pdf(leak) for each in shapes])
        return stats.entropy(densities, HALVES, base=2) * densities.mean()

    expected = sum(quad(integrand, *ends, epsabs=1e-7)[0] for ends in [(-200, 0), (0, 4), (4, 200)])
    model = PearsonTemplates(HALVES, [pearson_of(each) for each in shapes])
    assert model.hypothetical_information() == pytest.approx(expected, rel=1e-5)


def test_the_weight_of_a_masked_byte_is_that_of_all_its_sharings():
    weights = [mask.bit_count() + (mask ^ 0b1011).bit_count() for mask in range(256)]
    np.testing.assert_allclose(weight_chances(2, 3, 8), np.bincount(weights, minlength=17) / 256)


@pytest.mark.parametrize(("shares", "gain", "noise"), [(3, -12, 6), (4, 20, 1), (1, 2, 8)])
def test_a_mixture_is_fitted_without_the_masks(rng, shares, gain, noise):
    weight = rng.binomial(shares, 0.5, 100_000)
    codes = np.rint(7 + gain * weight + rng.normal(0, noise, len(weight)))
    bins = ClassHistograms.empty(2, 1, 256, whole=True)
    bins.add(codes[:, np.newaxis], weight % 2)
    fit = Mixture.fit(HALVES, bit_chances(shares), bins.edges(0), bins.counts[:, 0])
    # An even number of shares looks the same upside down.
    found = sorted(fit.levels) if shares % 2 == 0 else fit.levels
    assert found == pytest.approx(7 + gain * np.arange(shares + 1), abs=0.2)
    assert fit.noise == pytest.approx(math.hypot(noise, 12**-0.5), rel=0.02)


def test_a_histogram_has_the_information_of_its_table_and_smooths_no_empty_bin():
    counts = np.array([[600, 400, 0], [100, 400, 500]])
    model = Histogram.fit(HALVES, np.arange(4.0), counts)
    expected = stats.entropy(counts.sum(0), base=2) - stats.entropy(counts.T, base=2).mean()
    assert model.hypothetical_information() == pytest.approx(expected)
    assert model.bits(np.array([-50, 2.5, 99]), np.array([0, 0, 1])) == pytest.approx(
        [math.log2(600 / 350), -math.inf, 1]
    )


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from(["int16", "float64"]), st.integers(2, 40))
def test_histograms_are_numpys_under_any_split_and_merge(seed, dtype, n_bins):
    rng = np.random.default_rng(seed)
    scales = np.geomspace(1e-3, 2_000, 35) * rng.random((200, 1)) ** 4
    samples = (rng.normal(size=(200, 35)) * scales + rng.normal(0, 300, 35)).astype(dtype)
    samples[:, 0], labels = seed % 2, rng.integers(0, 300, 200)
    whole, *parts = (ClassHistograms.empty(300, 35, n_bins, whole=dtype == "int16") for _ in "abcd")
    whole.add(samples, labels)
    for at, rows in enumerate(np.split(rng.permutation(200), np.sort(rng.integers(0, 200, 5)))):
        parts[at % 2].add(samples[rows], labels[rows])
    parts[1].merge(parts[2])
    parts[2].merge(parts[0])
    parts[2].merge(parts[1])
    np.testing.assert_array_equal(parts[2].counts, whole.counts)
    for j in range(1, 35):
        expected = np.histogram2d(labels, samples[:, j], [np.arange(301), whole.edges(j)])[0]
        np.testing.assert_array_equal(whole.counts[:, j], expected)


def test_eight_bit_codes_get_a_bin_each_and_unfit_batches_are_refused():
    bins = ClassHistograms.empty(1, 1, 256, whole=True)
    bins.add(np.arange(-128, 128, dtype=np.int16)[:, np.newaxis], np.zeros(256, int))
    with pytest.raises(IndexError):
        bins.add(np.zeros((1, 1)), np.array([1]))
    with pytest.raises(InputError, match="equally long"):
        bins.add(np.zeros((1, 2)), np.array([0]))
    assert (bins.counts == 1).all()
    assert bins.edges(0)[[0, -1]].tolist() == [-128.5, 127.5]
