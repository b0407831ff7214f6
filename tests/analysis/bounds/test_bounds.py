import math

import mpmath
import numpy as np
import pytest

from leakgauge.analysis import bound, snr
from leakgauge.analysis.bounds.conversion import profile
from leakgauge.analysis.bounds.masking import Operations
from leakgauge.analysis.bounds.sharing import log2_encoding_information
from leakgauge.analysis.variables import Variable
from leakgauge.errors import InputError
from leakgauge.traces import open_traces

PAPERS_SNR = 0.05 / 32


@pytest.mark.parametrize(
    ("shares", "spread", "bits"),
    [
        (1, 1, 1.607472197964e-01),
        (2, 0.25, 8.777763271864e-01),
        (2, 1, 4.909157432188e-02),
        (3, 1, 1.991146849316e-02),
        (4, 2, 1.267002055554e-04),
        (8, 2, 7.353774896625e-07),
        (8, 10, 3.806870106819e-17),
        (16, 80**0.5, 6.234639492971e-28),
        (32, 1, 2.225424954365e-04),
        (32, 5, 1.429296409717e-31),
        (32, 160**0.5, 8.401240521554e-56),
        (32, 16, 3.741700756253e-62),
    ],
)
def test_the_encodings_information_equals_the_reference_values(shares, spread, bits):
    assert 2 ** log2_encoding_information(shares, spread**2) / bits == pytest.approx(1, abs=1e-10)


def plain_integral(shares, variance, digits):
    """log2 of the textbook sum over both mixtures, with enough digits to survive its cancelling."""
    with mpmath.workdps(digits):
        spread = mpmath.sqrt(variance)
        # The two mixtures cross more often with more shares, but at most once for each weight.
        step, total = min(min(spread, variance) / 3, max(0.5, spread / math.sqrt(shares))), 0
        reach = shares / 2 + (2 * math.sqrt(shares) + 8) * spread
        area = 2**shares * mpmath.sqrt(2 * mpmath.pi) * spread
        for at in range(int(reach / step)):
            leak = shares / 2 + (at + 0.5) * mpmath.mpf(step)
            bells = [
                math.comb(shares, weight) * mpmath.exp((leak - weight) ** 2 / (-2 * variance))
                for weight in range(shares + 1)
            ]
            joint = [mpmath.fsum(bells[bit::2]) / area for bit in (0, 1)]
            total += 2 * step * sum(each * mpmath.log(2 * each / sum(joint), 2) for each in joint)
        return float(mpmath.log(total, 2))


@pytest.mark.parametrize(
    ("shares", "variance"),
    [
        (1, 1e9),
        (3, 0.03),
        (5, 1),
        (5, 1.001),
        (7, 1e8),
        (21, 4),
        pytest.param(32, 256, marks=pytest.mark.slow),
        pytest.param(64, 15, marks=pytest.mark.slow),
    ],
)
def test_the_encodings_information_equals_mpmaths(shares, variance):
    assert log2_encoding_information(shares, variance) == pytest.approx(
        plain_integral(shares, variance, 90), abs=1e-7
    )


@pytest.mark.slow
@pytest.mark.parametrize(("shares", "variance"), [(128, 30), (256, 1.5), (256, 100)])
def test_the_widest_encodings_equal_mpmaths(shares, variance):
    assert log2_encoding_information(shares, variance) == pytest.approx(
        plain_integral(shares, variance, 220), abs=1e-7
    )


@pytest.mark.parametrize("shares", [1, 2, 9, 32])
def test_more_noise_never_gives_more_information(shares):
    bits = [
        log2_encoding_information(shares, variance) for variance in np.geomspace(1e-3, 1e14, 60)
    ]
    assert bits[0] == 0
    assert (np.diff(bits) <= 0).all()


@pytest.mark.parametrize(
    ("order", "digits"),
    [
        (31, [-55.08, -45.83, -40.50, -36.78, -33.94, -31.65, -29.74]),
        (15, [-27.21, -22.62, -20.00, -18.17, -16.77, -15.64, -14.70]),
    ],
)
def test_averaging_gives_the_reference_table_at_both_orders(order, digits):
    results = [
        bound(times * PAPERS_SNR, shares=32, method="exact", security_order=order)
        for times in range(1, 8)
    ]
    found = [result.to_json()["log10_information"] for result in results]
    assert found == pytest.approx(digits, abs=0.005)


@pytest.mark.parametrize(
    ("cipher", "tuples", "bits"),
    [
        ("aes", [84, 567, 82, 236, 170], [182.96, 172.80, 97.71]),
        ("fantomas", [45, 178, 170], [182.96, 174.34, 114.78]),
    ],
)
def test_the_three_adversaries_give_the_reference_figures(cipher, tuples, bits):
    assert Operations.parse(cipher, None).tuples(32) == dict(enumerate(tuples, 2))
    result = bound(PAPERS_SNR, shares=32, method="exact", cipher=cipher)
    assert list(result.log2_traces.values()) == pytest.approx(bits, abs=0.005)
    marks = [line.get_xydata() for line in result.plot().axes[0].lines if line.get_marker() == "o"]
    np.testing.assert_allclose(np.vstack(marks)[:, 1], bits, atol=0.005)


def test_the_information_plot_marks_each_order():
    plots = bound(PAPERS_SNR, shares=32, method="exact").plots("bound")
    lines = plots["exact-information"].axes[0].lines
    marks = [line.get_ydata()[0] for line in lines if line.get_marker() == "o"]
    assert marks[:2] == pytest.approx([-55.08, -27.21], abs=0.005)


def test_own_operations_count_a_product_once_for_each_share():
    result = bound(0.001, shares=8, method="exact", operations="1:8:1, 1:16:0").log2_traces
    assert result["all_tuples"] == pytest.approx(result["one_tuple"] - 5)
    assert result["averaging"] == pytest.approx(result["all_tuples"])


@pytest.mark.parametrize(("factor", "order"), [(1, 31), (1.5, 20), (2, 15), (4, 7), (100, 0)])
def test_a_reduced_order_never_claims_more_than_fewer_shares_would(factor, order):
    reduced = bound(PAPERS_SNR, shares=32, method="exact", order_reduction=factor)
    fewer = bound(PAPERS_SNR, shares=order + 1, method="exact")
    assert reduced.security_order == order
    assert all(reduced.log2_traces[name] <= bits for name, bits in fewer.log2_traces.items())


def test_the_core_papers_other_readings_give_the_reference_figures():
    """HI to the number of shares, and then an eighth of that HI, which fits the printed figures."""
    result = bound(0.004, shares=8, method="power")
    per_order = result.log2_traces["ideal"] / 7
    gain = result.log2_traces["reduced"] - result.log2_traces["horizontal"]
    for bits, expected in [(0, [67.52, 33.76, 30.50]), (3, [91.52, 45.76, 42.50])]:
        each = per_order + bits
        assert [8 * each, 4 * each, 4 * each - gain] == pytest.approx(expected, abs=0.005)


def test_at_a_high_snr_the_power_method_claims_more_than_the_exact_one():
    power, exact = (bound(0.25, shares=4, method=method) for method in ("power", "exact"))
    assert round(2 ** power.log2_traces["ideal"]) == 241
    assert round(2 ** exact.log2_traces["one_tuple"]) == 101


@pytest.mark.parametrize(
    ("method", "factor"),
    [("power", None), pytest.param("exact", None, marks=pytest.mark.slow), ("exact", 2.5)],
)
def test_what_a_target_needs_reaches_it_and_no_less_does(method, factor):
    def bits(name, ratio, shares):
        return bound(ratio, shares=shares, method=method, order_reduction=factor).log2_traces[name]

    result = bound(0.001, shares=12, method=method, order_reduction=factor, target_bits=30)
    for name, need in result.needs.each.items():
        assert bits(name, 0.001, need.shares) >= 30
        assert all(bits(name, 0.001, fewer) < 30 for fewer in range(1, need.shares))
        assert bits(name, need.snr, 12) >= 30 > bits(name, need.snr * 1.0001, 12)
        assert need.noise_factor == pytest.approx(0.001 / need.snr)


def test_a_target_that_nothing_reaches_is_said_to_be_so():
    """Under little noise the weights stay apart, and show their parity at any share count."""
    result = bound(0.5, shares=1, method="exact", operations="1:1:0", target_bits=64)
    assert result.to_json()["needs"]["one_tuple"] == dict.fromkeys(
        ("shares", "snr", "noise_factor")
    )
    assert "no count up to 256 shares" in str(result)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "best"}, "not a method"),
        ({"shares": 257}, "up to 256"),
        ({"order_reduction": 0.5}, "factor of 0.5"),
        ({"order_reduction": math.nan}, "factor of nan"),
        ({"order_reduction": 2, "security_order": 1}, "Give one"),
        ({"cipher": "des"}, "aes256, fantomas"),
        ({"cipher": "aes", "operations": "1:1:1"}, "Give one"),
        ({"operations": "2:0:0"}, "REPEATS:LINEAR:NONLINEAR"),
        ({"operations": "0:5:5"}, "REPEATS:LINEAR:NONLINEAR"),
        ({"operations": "1:5:5,2:5"}, "REPEATS:LINEAR:NONLINEAR"),
        ({"operations": "1:5:5", "method": "power"}, "exact method"),
        ({"target_bits": 2.0**64}, "exponent"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        bound(0.01, **{"shares": 4, "method": "exact"} | settings)


def measured_bound(samples, values, model, method="exact"):
    traces = open_traces(samples, columns={"v": values})
    measured, regression = profile(traces, Variable.parse("v:0", model), 1e-5)
    return bound(measured, shares=4, method=method, regression=regression)


@pytest.fixture
def byte(rng):
    values = rng.integers(0, 256, 60_000, np.uint8)
    return values, np.unpackbits(values[:, None], axis=1, bitorder="little")


@pytest.mark.parametrize("model", ["weight", "value"])
@pytest.mark.parametrize("together", [True, False])
def test_a_bytes_snr_becomes_one_bits_wherever_the_bits_leak(model, together, byte, rng):
    values, bits = byte
    leaks = bits.sum(axis=1, keepdims=True) if together else bits
    result = measured_bound(7 * (leaks + rng.normal(0, 2, leaks.shape)) + 100, values, model)
    assert result.snr == pytest.approx(0.25 / 4, rel=0.15)
    assert "one bit's, not the" in str(result)


def test_the_strongest_bit_counts_even_away_from_the_words_best_sample(byte, rng):
    values, bits = byte
    leaks = np.column_stack([bits.sum(axis=1), 2 * bits[:, 5]])
    result = measured_bound(leaks + rng.normal(0, 2, leaks.shape), values, "weight")
    assert result.snr == pytest.approx(0.25, rel=0.1)
    assert "bit 5 leaks most" in result.snr_source


@pytest.mark.parametrize("together", [True, False])
def test_the_power_method_warns_only_where_the_weight_misses_the_leak(together, byte, rng):
    values, bits = byte
    leaks = bits.sum(axis=1, keepdims=True) if together else bits
    result = measured_bound(leaks + rng.normal(0, 2, leaks.shape), values, "weight", "power")
    assert ("model_misses_leak" in [notice.code for notice in result.warnings]) != together


def test_a_leak_that_joins_bits_gets_no_exact_bound(byte, rng):
    values, bits = byte
    leak = 0.2 * bits[:, :1] + (bits[:, 1:2] ^ bits[:, 2:3])
    result = measured_bound(leak + rng.normal(size=leak.shape), values, "value")
    assert result.log2_traces is None
    assert "leak_not_linear" in [notice.code for notice in result.warnings]


def test_a_rare_bit_is_judged_by_its_step_and_not_by_its_low_snr(rng):
    values = (rng.random(60_000) < 0.05).astype(np.uint8)
    result = measured_bound(values[:, None] + rng.normal(size=(60_000, 1)), values, "bit:0")
    assert result.snr == pytest.approx(0.25, rel=0.15)


@pytest.mark.parametrize("model", ["bit:0", "weight"])
def test_without_noise_one_measurement_will_do_and_from_noise_there_is_no_bound(model, byte, rng):
    values, bits = byte
    clean = measured_bound(bits, values, model)
    assert set(clean.to_json()["log2_traces"].values()) == {0}
    assert measured_bound(rng.normal(size=bits.shape), values, model).log2_traces is None


def test_a_bytes_snr_alone_is_not_taken_for_a_bits(byte):
    values, bits = byte
    measured = snr(open_traces(bits, columns={"v": values}), "v:0", "weight")
    with pytest.raises(InputError, match="one bit's SNR"):
        bound(measured, shares=4, method="exact")
