"""The bound from a given SNR."""

import math

import numpy as np
import pytest
from scipy import stats

from leakgauge.analysis import bound
from leakgauge.analysis.bounds.sharing import log2_approximated, simulated, variance_gain
from leakgauge.errors import InputError

SNRS = (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)


def traces(snr, shares, name="ideal", **settings):
    return 2 ** bound(snr, shares=shares, **settings).log2_traces[name]


@pytest.mark.parametrize(
    ("layout", "shares", "snr", "expected"),
    [
        ("parallel", 2, 0.01, 3_825),
        pytest.param("parallel", 3, 0.1, 233, marks=pytest.mark.slow),
        ("parallel", 4, 0.1, 869),
        ("parallel", 6, 0.1, 7_328),
        ("parallel", 8, 0.004, 3.54e14),
        ("separate", 2, 0.1, 83.6),
        pytest.param("separate", 4, 0.3, 188, marks=pytest.mark.slow),
    ],
)
def test_the_reference_values_are_met(layout, shares, snr, expected, best_attack, leakgauge):
    words = ["--layout", layout] * (layout == "separate")
    result = leakgauge("bound", "--snr", snr, "--shares", shares, *words, "--json").json
    assert (result["method"], result["lead"], result["warnings"]) == ("fano", "ideal", [])
    assert result["traces"] == pytest.approx(expected, rel=0.002)
    assert result["traces"] == pytest.approx(2 ** result["log2_traces"]["ideal"])
    settings = layout, shares, snr, 0.9
    drawn = simulated(*settings) or 2 ** log2_approximated(*settings)
    assert drawn == pytest.approx(best_attack(layout, shares, snr), rel=0.2)


@pytest.mark.parametrize("layout", ["parallel", "separate"])
@pytest.mark.parametrize(
    "shares", [2, *(pytest.param(each, marks=pytest.mark.slow) for each in (1, 3, 4, 5, 6, 7, 8))]
)
def test_no_attack_beats_the_bound_and_the_best_comes_close(layout, shares, best_attack):
    for snr in SNRS:
        least, needed = traces(snr, shares, layout=layout), best_attack(layout, shares, snr)
        assert traces(snr, shares) <= least * (1 + 1e-9)
        assert least <= needed
        assert needed <= 4 * least or needed < 30 or layout == "separate"


def test_the_same_attack_beats_the_power_estimate(best_attack):
    assert traces(0.1, 6, method="power") > 30 * best_attack("parallel", 6, 0.1)


@pytest.mark.parametrize("success", [0.6, 0.75, 0.99])
def test_the_bound_follows_the_chance_of_success(success, best_attack):
    learnt = 1 - stats.entropy([success, 1 - success], base=2)
    # The information is a reference value, for 8 shares in noise of deviation 2.
    least = traces(1 / 16, 8, success=success)
    assert least == pytest.approx(learnt / 7.353774896625e-07)
    assert least < best_attack("parallel", 8, 1 / 16, 0, success)


@pytest.mark.parametrize("layout", ["parallel", "separate"])
def test_repeating_a_sharing_raises_its_snr_and_more_sharings_add_up(layout):
    def horizontal(operations):
        return traces(
            0.002, 3, "horizontal", layout=layout, order_reduction=1, operations=operations
        )

    once, twice, often = (traces(0.002 * times, 3, layout=layout) for times in (1, 2, 4))
    assert horizontal("4:1:0") == pytest.approx(often)
    assert horizontal("1:10:0") == pytest.approx(once / 10)
    # Three partial products, and two operands that are made once and read three times.
    assert horizontal("2:0:1") == pytest.approx(1 / (3 / twice + 2 / often))


@pytest.mark.parametrize(
    ("settings", "lead"),
    [({}, "ideal"), ({"security_order": 2}, "reduced"), ({"cipher": "fantomas"}, "horizontal")],
)
def test_the_leading_figure_takes_in_all_that_was_said(settings, lead):
    result = bound(0.0001, shares=6, **settings)
    assert result.to_json()["traces"] == pytest.approx(2 ** result.log2_traces[lead])
    assert result.log2_traces["ideal"] > result.log2_traces["reduced"]
    assert result.log2_traces["reduced"] > result.log2_traces["horizontal"] > 0
    assert result.log2_traces["reduced"] == pytest.approx(math.log2(traces(0.0002, 3)))


@pytest.mark.parametrize("layout", ["parallel", "separate"])
@pytest.mark.parametrize("shares", [1, 32, pytest.param(1_024, marks=pytest.mark.slow)])
def test_more_signal_never_raises_the_bound_even_at_the_extremes(layout, shares):
    snrs = [1e-15, 1e-6, 0.1, 3, 20, 49, 1e15]
    bits = [bound(snr, shares=shares, layout=layout).log2_traces["ideal"] for snr in snrs]
    assert (bits, bits[-1]) == (sorted(bits, reverse=True), 0)
    assert 40 < bits[0] < math.inf


@pytest.mark.parametrize("shares", [2, 3, 4])
@pytest.mark.parametrize(("step", "swell"), [(0, 0.01), (0.01, 0.01), (0.03, 0.004)])
def test_a_leak_in_the_variance_counts_as_its_integral_says(shares, step, swell):
    grid, weights = np.linspace(-12, 12, 4_001), np.arange(shares + 1) - shares / 2
    # The shares add to the variance beside a leak in the mean, and else multiply it.
    spreads = np.sqrt(1 + swell * weights if step else np.exp(swell * weights))
    bells = stats.norm.pdf(grid[:, None], step * weights, spreads)
    bells *= stats.binom.pmf(range(shares + 1), shares, 0.5)
    signed = bells @ (-1.0) ** np.arange(shares + 1)
    chi2 = np.sum(signed**2 / bells.sum(axis=1)) * (grid[1] - grid[0])
    snr, part = step**2 / 4 + swell**2 / 8, swell**2 / (swell**2 + 2 * step**2)
    counted = math.factorial(shares) * (snr * variance_gain(shares, part, part)) ** shares
    # The bound takes the worse of the two, which with 4 shares tells 4 times as much.
    assert 0.99 < counted / chi2 < (4 if step else 1.02)
    # Spread over many directions, it is as harmless as a leak in the mean.
    assert variance_gain(shares, part, part * 1e-6) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("name", ["ideal", "horizontal"])
def test_what_a_target_needs_reaches_it_and_no_less_does(name):
    """Against a horizontal attack the traces peak, since each share adds handlings."""
    settings = {"layout": "separate", "order_reduction": 1, "operations": "3:0:1"}
    each = [traces(0.02, shares, name, **settings) for shares in range(1, 31)]
    best = int(np.argmax(each))
    assert (best < 29) == (name == "horizontal")
    target = math.log2(each[best]) - 1e-3
    need = bound(0.02, shares=4, target_bits=target, **settings).needs.each[name]
    assert need.shares == best + 1
    assert math.log2(traces(need.snr, 4, name, **settings)) == pytest.approx(target, abs=1e-3)


def test_the_plot_has_the_attack_above_the_bound_and_the_estimate_beside_them():
    lines = bound(0.1, shares=6).plot().axes[0].lines
    curves = [line.get_xydata() for line in lines if len(line.get_xdata()) > 2]
    least, _, _, estimate, run, approximated = curves
    at = list(least[:, 0]).index(0.1)
    assert 10 ** least[at, 1] == pytest.approx(7_328, rel=0.001)
    assert 10 ** estimate[at, 1] == pytest.approx(651_000, rel=0.001)
    assert np.isfinite(run[:, 1]).sum() > 10
    assert (np.fmax(run[:, 1], approximated[:, 1]) >= least[:, 1]).all()


def test_the_boldest_curve_leads_and_none_lies_above_the_attack():
    result = bound(0.01, shares=6, cipher="aes")
    lines = [line for line in result.plot().axes[0].lines if len(line.get_xdata()) > 2]
    *bounds, _, run, approximated = (line.get_ydata() for line in lines)
    snrs, digits = max(lines, key=lambda line: line.get_linewidth()).get_data()
    assert 10 ** digits[list(snrs).index(0.01)] == pytest.approx(2**result.log2_lead)
    assert (np.max(bounds, axis=0) <= np.fmax(run, approximated)).all()


def test_the_output_is_one_count_with_its_assumptions(leakgauge):
    assert leakgauge("bound", "--snr", 0.1, "--shares", 6).out.splitlines() == [
        "Any attack on 6 shares needs at least 7,300 traces to find a key bit 90% of the time.",
        "That assumes an SNR of at most 0.1 for each share, all shares in one sample, security "
        "order 5, and an attack that uses one sharing of the bit in each trace.",
        "  If the order falls to 2, the bound is 44.",
        "  If an attack also uses every operation of the AES S-box, the bound is 1.",
    ]


@pytest.mark.usefixtures("undrawn")
def test_the_bound_leads_even_the_report_of_an_estimate(leakgauge, tmp_path):
    words = "bound --snr 0.1 --shares 6 --method power -o out --json"
    assert leakgauge(*words.split()).json["method"] == "power"
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert page.index("at least 7,300") < page.index("2<sup>19.3")


@pytest.mark.parametrize(
    "settings",
    [
        *({"success": each} for each in (0, 0.5, 1, 90, math.nan)),
        {"layout": "serial"},
        {"layout": "separate", "method": "power"},
        {"success": 0.9, "method": "exact"},
    ],
)
def test_an_attack_that_cannot_be_is_refused(settings):
    with pytest.raises(InputError):
        bound(0.1, shares=4, **settings)
