import json
import math

import h5py
import numpy as np
import pytest
from scipy import stats

from leakgauge.analysis.certification import information
from leakgauge.analysis.certification.profiling import ModelFitting, RandomFolds, set_aside
from leakgauge.analysis.variables import Variable
from leakgauge.errors import InputError
from leakgauge.traces import batching, open_traces

# Two shares of a bit under noise 1.
MI, GAUSSIAN_PI, GAUSSIAN_HI = 0.049091574, 0.046846462, 0.039684132


def labelled(samples, labels):
    return open_traces(samples.reshape(len(samples), -1), columns={"v": labels})


def masked(rng, shares, noise, n_traces, n_samples=1):
    """The last sample leaks."""
    weight = rng.binomial(shares, 0.5, n_traces)
    samples = rng.normal(scale=noise, size=(n_traces, n_samples))
    samples[:, -1] += weight
    return samples, weight % 2


def of_bit(samples, labels, **options):
    return information(labelled(samples, labels), "v", "bit:0", **options)


def holds(interval, value):
    return interval[0] < value < interval[1]


def codes(result):
    return [notice.code for notice in result.warnings]


def test_gaussian_templates_of_two_shares_reach_the_reference_pi_above_their_hi(rng):
    result = of_bit(*masked(rng, 2, 1, 400_000))
    assert holds(result.pi_interval, GAUSSIAN_PI)
    assert holds(result.hi_interval, GAUSSIAN_HI)
    assert result.hi_interval[1] < result.pi_interval[0] < result.pi_interval[1] < MI
    assert "bound" not in str(result)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "histogram"},
        pytest.param({"family": "mixture", "shares": 2}, marks=pytest.mark.slow),
    ],
)
def test_models_that_can_fit_two_shares_reach_their_mutual_information(rng, options):
    result = of_bit(*masked(rng, 2, 1, 40_000), **options)
    assert holds(result.pi_interval, MI)
    assert holds(result.hi_interval, MI)


@pytest.mark.slow
def test_a_mixture_of_bytes_gives_the_pi_that_the_true_densities_give(rng):
    value, mask = rng.integers(0, 256, (2, 3_000), dtype=np.uint8)
    weight = np.unpackbits(np.stack([mask, mask ^ value], axis=1), axis=1).sum(axis=1)
    table = [[m.bit_count() + (m ^ v).bit_count() for m in range(256)] for v in range(256)]
    chances = np.array([np.bincount(row, minlength=17) for row in table])
    truth = np.log2(chances[value, weight] / chances.mean(axis=0)[weight]).mean()
    traces = labelled(weight + rng.normal(0, 0.05, 3_000), value)
    assert information(traces, "v", family="mixture", shares=2).pi == pytest.approx(truth, abs=0.01)


def true_pi(templates, shares):
    """What these very templates extract from endless fresh traces."""
    leaks, weights = np.linspace(-8, 11, 400), np.arange(shares + 1)
    model = stats.norm.pdf(leaks[:, np.newaxis], templates.means, np.sqrt(templates.variances))
    bits = np.log2(model / (model @ templates.priors)[:, np.newaxis])[:, weights % 2]
    mass = stats.norm.pdf(leaks[:, np.newaxis], weights) * stats.binom.pmf(weights, shares, 0.5)
    return np.sum(mass * bits) / mass.sum()


@pytest.mark.slow
@pytest.mark.parametrize("shares", [2, 3])
def test_the_intervals_cover_as_often_as_they_claim(rng, shares):
    results = [of_bit(*masked(rng, shares, 1, 1_500)) for _ in range(200)]
    pi = np.mean([holds(each.pi_interval, true_pi(each.fitted, shares)) for each in results])
    hi = np.mean([holds(each.hi_interval, GAUSSIAN_HI) for each in results])
    assert pi >= 0.91
    assert shares == 3 or 0.91 <= hi <= 0.99


@pytest.mark.slow
def test_pi_rises_and_hi_falls_as_the_profiling_traces_double(rng):
    value = rng.integers(0, 256, 45_000)
    result = information(labelled(value / 300 + rng.normal(size=len(value)), value), "v")
    steps = result.convergence
    assert [each.profiling_traces / 40_500 for each in steps] == pytest.approx(
        [1 / 8, 1 / 4, 1 / 2, 1], rel=0.05
    )
    assert (np.diff([each.pi for each in steps]) > 0).all()
    assert (np.diff([each.hi for each in steps]) < 0).all()
    assert steps[0].pi < 0 < steps[-1].pi < math.log2(1 + np.var(value / 300)) / 2 < steps[-1].hi


@pytest.mark.parametrize("shares", [1, 2, 3, 4])
def test_the_sample_is_found_in_whichever_moment_it_leaks(rng, shares):
    samples, labels = masked(rng, shares, 0.5, 20_000, 20)
    samples[:40, 4] *= 30
    traces = open_traces(labelled(samples, labels), samples=slice(2, None))
    result = information(traces, "v", "bit:0")
    assert (result.sample, result.choice.moment) == (19, shares)
    assert codes(result) == ["family_is_blind"] * (shares > 2)
    assert (result.pi_interval[0] > 0) == (shares <= 2)


def test_templates_take_a_sample_that_they_can_use_and_name_the_stronger_one(rng):
    samples, labels = masked(rng, 3, 0.3, 20_000, 3)
    samples[:, 0] += 0.06 * labels
    gaussian, histogram = (of_bit(samples, labels, family=f) for f in ("gaussian", "histogram"))
    assert (gaussian.sample, histogram.sample) == (0, 2)
    assert "moment 3, at sample 2" in gaussian.warnings[0].message


def test_the_traces_that_choose_the_sample_take_no_part_in_the_estimate(rng):
    labels, aside = rng.integers(0, 2, 8_000), set_aside(np.arange(8_000))
    samples = rng.normal(size=(8_000, 3))
    samples[aside, 1] += labels[aside]
    samples[~aside, 2] += 3 * labels[~aside]
    result = of_bit(samples, labels)
    assert (result.sample, result.counts.sum()) == (1, 8_000 - aside.sum())
    assert holds(result.pi_interval, 0)


def test_the_best_of_many_noise_samples_shows_no_information(rng):
    result = of_bit(rng.normal(size=(2_000, 2_000)), rng.integers(0, 2, 2_000))
    assert result.pi_interval[0] < 0
    assert codes(result) == ["no_sample_stands_out"]


def test_a_trace_outside_the_support_makes_the_pi_minus_infinity(rng, tmp_path):
    result = of_bit(*masked(rng, 4, 0.5, 5_000), family="pearson")
    assert (result.pi, codes(result)) == (-math.inf, ["outside_support"])
    assert 0 < result.outside < 250
    data = json.loads(json.dumps(result.to_json(), allow_nan=False))
    assert (data["pi"], data["pi_interval"]) == (-1e308, [-1e308, -1e308])
    assert data["pi_inside"] > 0
    assert "PI is minus infinity" in result.plot().axes[0].get_legend_handles_labels()[1]
    result.save(tmp_path / "pi.h5")
    with h5py.File(tmp_path / "pi.h5") as file:
        assert file["outside"][-1] == result.outside


def test_pearson_templates_see_a_shape_that_gaussian_ones_miss(rng):
    labels = rng.integers(0, 2, 20_000)
    heavy = rng.standard_t(5, 20_000)
    samples = np.where(labels, 1, -1) * (heavy + 0.4 * np.abs(heavy) - 0.38)
    gaussian, pearson = (of_bit(samples, labels, family=f) for f in ("gaussian", "pearson"))
    assert gaussian.pi_interval[1] < 0.002
    assert pearson.convergence[-1].pi_inside > 0.005


@pytest.mark.parametrize("family", ["gaussian", "pearson", "histogram", "mixture"])
def test_a_bit_without_noise_is_one_bit_under_any_offset(family):
    labels = np.arange(190) % 2
    shares = 1 if family == "mixture" else None
    result = of_bit(20_000 + 100 * labels, labels, family=family, shares=shares)
    assert (result.pi, result.hi) == pytest.approx((1, 1), abs=1e-3)


def test_a_class_of_one_trace_is_reported_and_leaves_the_pi_finite(rng):
    labels = np.append(rng.integers(0, 2, 3_000), 255)
    result = information(labelled(labels % 2 + rng.normal(size=3_001), labels), "v", "weight")
    assert holds(result.pi_interval, 0.1607)
    assert "7 of 9 classes have under 10 traces" in result.warnings[-1].message


def test_a_far_off_trace_is_reported_where_it_blurs_the_bins(rng):
    samples, labels = masked(rng, 1, 1, 1_000)
    assert "coarse_bins" not in codes(of_bit(samples, labels, family="histogram"))
    samples[17] = 1e4
    assert "coarse_bins" in codes(of_bit(samples, labels, family="histogram"))
    assert of_bit(samples, labels).pi_interval[1] <= 1


def test_batches_and_merges_change_nothing(rng, monkeypatch):
    samples, labels = masked(rng, 2, 1, 3_000, 2)
    whole = of_bit(samples, labels, family="histogram")
    monkeypatch.setattr(batching, "MOST_ROWS", 701)
    split = of_bit(samples, labels, family="histogram")
    for ours, theirs in zip(split.convergence, whole.convergence, strict=True):
        assert (ours.pi_inside, ours.hi) == pytest.approx((theirs.pi_inside, theirs.hi))

    traces = labelled(samples[:, 1], labels)
    settings = ModelFitting(Variable.parse("v", "bit:0"), "histogram", None, RandomFolds(3, True))
    one, first, second = (settings.fresh() for _ in range(3))
    for statistic, rows in [(one, slice(None)), (first, slice(9)), (second, slice(9, None))]:
        statistic.add(traces.read(rows))
    first.merge(second)
    for name, values in one.measure().items():
        np.testing.assert_allclose(first.measure()[name], values, atol=1e-9)


@pytest.mark.parametrize(
    ("n_traces", "n_values", "options", "words"),
    [
        (99, 2, {}, "at least 100"),
        (500, 1, {}, "takes 1 value"),
        (500, 2, {"family": "kernel"}, "no family"),
        (500, 2, {"family": "mixture"}, "--shares"),
        (500, 2, {"shares": 2}, "--shares"),
        (500, 2, {"family": "mixture", "shares": 0}, "from 1 to"),
    ],
)
def test_bad_input_is_refused(rng, n_traces, n_values, options, words):
    with pytest.raises(InputError, match=words):
        of_bit(rng.normal(size=(n_traces, 2)), rng.integers(0, n_values, n_traces), **options)
