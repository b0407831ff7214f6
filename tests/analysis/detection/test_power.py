import numpy as np
import pytest
from scipy import optimize, stats

from leakgauge.analysis import plan, ttest
from leakgauge.errors import InputError, Notice
from leakgauge.traces import write_store


def moved(rng, order, difference, shape):
    """Gaussian noise whose density is bent by a Hermite polynomial, so that one moment differs."""
    x = np.linspace(-5.5, 5.5, 401)
    bend = np.polynomial.hermite_e.hermeval(x, [0] * order + [1]) / np.prod(range(1, order + 1))

    def density(strength):
        bent = np.maximum(stats.norm.pdf(x) * (1 + strength * bend), 0)
        return bent / bent.sum()

    def moment(p):
        centred = x - p @ x
        return p @ x**order if order < 3 else p @ centred**order / (p @ centred**2) ** (order / 2)

    # A density cannot be negative, so a bend falls short of its strength.
    aim = moment(density(0)) + difference
    strength = optimize.brentq(lambda each: moment(density(each)) - aim, 0, 3 * difference)
    return rng.choice(x, shape, p=density(strength))


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("each", "trials"), [(5_000, 200), pytest.param(20_000, 600, marks=pytest.mark.slow)]
)
def test_the_detectable_difference_shows_as_often_as_promised(order, each, trials, rng, tested):
    groups, settings = np.repeat([0, 1], each), {"orders": [order], "power": 0.8}
    # The threshold is that of one sample, so that each column is a test of its own.
    settings["alpha"] = 1 - (1 - 1e-3) ** (trials * order)
    outcome = tested(rng.normal(size=(2 * each, trials)), groups, **settings).orders[0]
    halves = [outcome.detectable_difference * sign / 2 for sign in (1, -1)]
    samples = np.concatenate([moved(rng, order, half, (each, trials)) for half in halves])
    result = tested(samples, groups, **settings)
    shown = result.crossed.mean()
    assert shown == pytest.approx(0.8, abs=3 * np.sqrt(0.16 / trials))


def test_the_plan_for_one_mean_is_that_of_the_noncentral_t():
    made = plan(1, effect=0.1, orders=[1], alpha=0.01, power=0.8)
    each = made.n_traces // 2
    power = stats.nct.sf(made.threshold, 2 * each - 2, 0.1 * np.sqrt(each / 2))
    assert power == pytest.approx(0.8, abs=0.001)


def test_at_even_odds_the_standard_t_needs_the_known_multiples_of_traces():
    rows = plan(1_000, effect=0.001, power=0.5, threshold=4.5).orders
    assert [row.standard / row.calibrated for row in rows] == pytest.approx([1, 1, 2.5, 4], 1e-3)
    assert [row.difference**2 * 1e6 for row in rows] == pytest.approx([1, 2, 6, 24])


@pytest.mark.parametrize("threshold", [None, 4.5])
def test_the_planned_traces_are_the_fewest_that_pass(threshold, rng):
    needed = plan(7, effect=0.3, threshold=threshold).n_traces
    samples, groups = rng.normal(size=(needed, 7)), np.arange(needed) % 2
    settings = {"min_effect": 0.3, "threshold": threshold}
    assert ttest(samples, groups, **settings).verdict == "not_detected"
    short = ttest(samples[2:], groups[2:], **settings)
    assert (short.verdict, short.traces_needed) == ("inconclusive", needed)
    assert [notice.code for notice in short.warnings] == ["underpowered"]
    assert plan(7, n_traces=needed, threshold=threshold).effect == pytest.approx(0.3, rel=2e-3)


def test_a_leak_is_a_leak_however_few_the_traces_for_the_effect(rng, tested):
    groups = np.arange(400) % 2
    result = tested(rng.normal(size=(400, 3)) + groups[:, None], groups, min_effect=0.001)
    assert (result.verdict, result.leak_order) == ("leak", 1)


def test_unequal_groups_show_less(rng, tested):
    samples = rng.normal(size=(10_000, 2))
    even, uneven = (tested(samples, np.arange(10_000) % k > 0).orders[0] for k in (2, 10))
    assert uneven.detectable_effect / even.detectable_effect == pytest.approx(5 / 3, rel=0.01)


def test_a_fixed_threshold_shows_how_often_noise_crosses_it(rng, tested):
    result = tested(rng.normal(size=(400, 4_000)), np.arange(400) % 2, orders=[1], threshold=2.5)
    each = 2 * stats.t.sf(2.5, 199)
    assert np.mean(np.abs(result.t) > result.threshold) == pytest.approx(each, abs=0.005)
    few = tested(rng.normal(size=(400, 9)), np.arange(400) % 2, threshold=2.5)
    assert few.to_json()["false_alarm_rate"] == pytest.approx(1 - (1 - each) ** 9)
    assert "fixed at 2.5" in str(few) and "probability 0.11 " in str(few)


def test_a_fault_that_can_hide_a_leak_stands_beside_the_pass(rng, tested):
    result = tested(rng.normal(size=(400, 3)), np.arange(400) % 2)
    assert "hide" not in f"{result.warned([Notice('short_sum', '')])}"
    warned = result.warned([Notice("outliers", ""), Notice("misaligned", "")])
    assert warned.headline().endswith("but outliers and misalignment may hide it")
    assert "400 traces, but outliers and misalignment may hide it." in str(warned)
    assert warned.to_json()["caveats"] == ["outliers", "misaligned"]


@pytest.mark.parametrize("code", ["labels_at_risk", "masks_averaged", "uneven_retries", "clipped"])
def test_a_doubt_of_the_capture_still_stands_beside_a_later_pass(code, rng, tmp_path):
    provenance = {"warnings": [{"code": code, "message": "So the capture said."}]}
    with write_store(tmp_path / "set.h5", provenance=provenance, expected_traces=400) as append:
        append(rng.normal(size=(400, 3)), {"group": rng.integers(0, 2, 400)})
    result = ttest(tmp_path / "set.h5")
    assert (result.verdict, result.caveats) == ("not_detected", (code,))


def test_a_pass_of_the_bare_test_claims_single_samples_alone(rng, tested):
    result = tested(rng.normal(size=(400, 3)), np.arange(400) % 2)
    assert [each.test for each in result.coverage] == result.to_json()["tests"] == ["samples"]
    assert "Not tested: sums, trimmed values and pairs." in str(result)


@pytest.mark.parametrize(
    ("count", "settings"), [(60, {}), (400, {"min_effect": 0.01}), (400, {"orders": [2]})]
)
def test_a_warning_does_not_repeat_the_verdict(count, settings, rng, tested):
    groups = np.arange(count) % 2
    shift = groups[:, None] * ("min_effect" not in settings)
    result = tested(rng.normal(size=(count, 3)) + shift, groups, **settings)
    (notice,) = result.warnings
    assert notice.message not in str(result) and "Inconclusive" not in notice.message


def test_a_crossing_below_the_orders_asked_is_not_kept_quiet(rng, tested):
    groups, samples = np.arange(2_000) % 2, rng.normal(size=(2_000, 5))
    clean = tested(samples, groups, orders=[2, 4])
    assert (clean.warnings, clean.suspect_order) == ((), None)
    samples[groups == 1, 3] += 1
    result = tested(samples, groups, orders=[2, 4])
    assert (result.verdict, result.suspect_order) == ("not_detected", 1)
    assert [notice.code for notice in result.warnings] == ["lower_order_leak"]
    assert result.caveats == ("lower_order_leak",)
    assert result.headline().endswith("but an order that was not asked for crosses")
    assert "Order 1 was not asked for, but crosses" in str(result)
    assert [(each.order, each.samples) for each in result.unasked] == [(1, (3,))]


def test_an_alarm_on_a_sample_that_leaks_at_a_lower_order_is_marked(rng, tested):
    groups = np.arange(4_000) % 2
    samples = rng.normal(size=(4_000, 5))
    samples[groups == 1, 1] = 3 * samples[groups == 1, 1] + 2
    samples[groups == 1, 3] *= 1.5
    for orders in ([1, 2], [2]):
        result = tested(samples, groups, orders=orders)
        outcome = result.orders[-1]
        marks = {each.samples: each.lower_order for each in result.evidence if each.order == 2}
        assert (outcome.sample, outcome.lower_order, marks) == (1, 1, {(1,): 1, (3,): None})
    assert tested(samples, groups, exclude="1:2").orders[1].lower_order is None


@pytest.mark.parametrize(
    "settings",
    [
        *({"threshold": value} for value in (0, -1, np.nan, np.inf)),
        *({"min_effect": value} for value in (0, -1, np.nan)),
        *({"power": value} for value in (1, 90, np.nan)),
        {"statistic": "welch"},
    ],
)
def test_impossible_rules_are_refused(settings, tested):
    with pytest.raises(InputError):
        tested(np.eye(4), [0, 0, 1, 1], **settings)
