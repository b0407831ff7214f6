import mpmath
import numpy as np
import pytest
from scalib.metrics import SNR
from scipy import stats

from leakgauge.analysis import TTest, bound, snr
from leakgauge.analysis.figures import as_png
from leakgauge.analysis.metrics.models import Templates
from leakgauge.analysis.metrics.snr import Snr
from leakgauge.analysis.runner import run
from leakgauge.analysis.variables import Variable
from leakgauge.ciphers import aes
from leakgauge.errors import InputError
from leakgauge.traces import open_traces


def profiled(samples, values):
    return open_traces(samples, columns={"v": values})


def test_snr_and_its_threshold_follow_from_scipys_analysis_of_variance(rng):
    values = rng.integers(0, 256, 3_000)
    weights = np.array([bin(value).count("1") for value in values])
    samples = rng.normal(size=(3_000, 6)) + np.outer(weights, [0, 0, 0.1, 0, 0.3, 0])
    result = snr(profiled(samples, values), "v:0", "weight", alpha=0.01)
    k = len(set(weights))
    f = stats.f_oneway(*(samples[weights == weight] for weight in set(weights))).statistic
    np.testing.assert_allclose(result.curve, f * (k - 1) / (3_000 - k))
    critical = stats.f.isf(1 - 0.99 ** (1 / 6), k - 1, 3_000 - k)
    assert result.threshold == pytest.approx(critical * (k - 1) / (3_000 - k))
    assert (result.sample, result.significant) == (4, True)


def test_snr_of_256_classes_equals_scalibs(rng):
    values = np.tile(np.arange(256, dtype=np.uint16), 40)
    samples = (rng.normal(0, 50, (len(values), 40)) + values[:, None] % 7 * 9).astype(np.int16)
    peer = SNR(256)
    peer.fit_u(samples, values[:, None])
    np.testing.assert_allclose(snr(profiled(samples, values), "v").curve, peer.get_snr()[0], 1e-4)


def test_sbox_variable_finds_the_planted_bit_under_a_key_for_each_trace(rng):
    plaintext, key = rng.integers(0, 256, (2, 20_000, 16), dtype=np.uint8)
    samples = rng.normal(0, 0.5, (20_000, 3))
    samples[:, 1] += aes.SBOX[plaintext[:, 5] ^ key[:, 5]] >> 6 & 1
    traces = open_traces(samples, columns={"plaintext": plaintext, "key": key})
    assert snr(traces, "sbox:5", "bit:6").snr == pytest.approx(1, rel=0.05)
    assert not snr(traces, "sbox:5", "bit:5").significant


def test_a_noise_free_bit_tells_one_bit_and_needs_one_measurement():
    values = np.arange(400) % 2
    measured = snr(profiled(values[:, None], values), "v:0", "bit:0")
    assert (measured.to_json()["snr"], measured.hi) == (1e308, pytest.approx(1))
    result = bound(measured, shares=8)
    assert max(result.log2_traces.values()) == pytest.approx(0, abs=1e-6)
    assert len(as_png(measured.plot())) > 0


@pytest.mark.parametrize(
    ("variable", "model", "message"),
    [
        ("sbox:16", "value", "not a variable"),
        ("sbox", "value", "not a variable"),
        ("v:0", "bit:8", "has 8 bits"),
        ("v:2", "value", "no byte 2"),
        ("v:1", "value", "trace 7 .* 0.3"),
        ("sbox:0", "value", "--column plaintext=FILE"),
        ("v:0", "bit:7", "takes 1 value"),
    ],
)
def test_unusable_variables_are_refused(variable, model, message, rng):
    values = rng.integers(0, 100, (50, 2)).astype(float)
    values[7, 1] = 0.3
    with pytest.raises(InputError, match=message):
        snr(profiled(rng.normal(size=(50, 3)), values), variable, model)


def test_all_zero_traces_have_no_snr():
    with pytest.raises(InputError, match="identical"):
        snr(profiled(np.zeros((50, 3)), np.arange(50) % 2), "v")


@pytest.mark.parametrize(
    ("ratio", "bits"), [(0.004, 2.879635e-3), (0.25, 1.607472197964e-01), (1e-12, 7.213475e-13)]
)
def test_hi_of_one_bit_equals_the_reference_values(ratio, bits):
    assert Templates.of_one_bit(ratio).hypothetical_information() == pytest.approx(bits, 1e-6)


def test_hi_of_unequal_templates_equals_mpmaths_integral():
    priors, means, variances = [0.7, 0.2, 0.1], [0.0, 0.3, 4.0], [1.0, 0.001, 9.0]

    def integrand(leak):
        joint = [
            prior * mpmath.npdf(leak, mean, variance**0.5)
            for prior, mean, variance in zip(priors, means, variances, strict=True)
        ]
        return sum(each * mpmath.log(each / sum(joint), 2) for each in joint)

    edges = [-30, -4, 0, 0.15, 0.25, 0.35, 0.45, 1, 4, 10, 35]
    expected = stats.entropy(priors, base=2) + float(mpmath.quad(integrand, edges))
    templates = Templates(*map(np.array, (priors, means, variances)))
    assert templates.hypothetical_information() == pytest.approx(expected, 1e-7)


def test_two_shares_have_the_reference_hi_of_gaussian_templates():
    templates = Templates(np.full(2, 0.5), np.ones(2), np.array([2.0, 1.0]))
    assert templates.hypothetical_information() == pytest.approx(0.039684132, abs=1e-9)


def test_the_bound_of_the_core_papers_setting_and_its_plot():
    result = bound(0.004, shares=8, method="power")
    expected = {"ideal": 59.08, "reduced": 25.32, "horizontal": 22.06}
    assert result.log2_traces == pytest.approx(expected, abs=0.005)
    marks = [
        line.get_xydata()[0] for line in result.plot().axes[0].lines if line.get_marker() == "o"
    ]
    np.testing.assert_allclose(marks, [(0.004, bits) for bits in expected.values()], atol=0.005)
    assert bound(0.004, shares=8, method="power", security_order=4).log2_traces[
        "reduced"
    ] == pytest.approx(33.76, abs=0.005)


@pytest.mark.parametrize(
    ("ratio", "shares", "order"), [(0, 4, 1), (-3, 4, 1), (np.nan, 4, 1), (1, 0, 0), (1, 4, 4)]
)
def test_impossible_bounds_are_refused(ratio, shares, order):
    with pytest.raises(InputError):
        bound(ratio, shares=shares, security_order=order)


def test_too_little_memory_gives_the_same_results_window_by_window(rng):
    values = rng.integers(0, 4, 2_000)
    samples = rng.normal(size=(2_000, 50)) * (np.arange(50) > 20)
    samples[:, 33] += values
    traces = open_traces(samples, columns={"v": values}, groups=values % 2, samples=slice(3, None))
    statistics = [TTest(), Snr(Variable.parse("v:0", "weight"), 1e-5)]
    (t, ratio), (tiled_t, tiled_ratio) = (
        run(traces, statistics),
        run(traces, statistics, memory=5_000),
    )
    np.testing.assert_allclose(tiled_t.t, t.t, atol=1e-9)
    assert (tiled_t.threshold, tiled_t.n_traces) == (t.threshold, t.n_traces)
    assert (tiled_ratio.sample, tiled_ratio.hi) == (33, pytest.approx(ratio.hi))
