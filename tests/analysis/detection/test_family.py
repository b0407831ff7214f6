"""The default verdict finds each way for a leak to hide, at its order and place."""

import numpy as np
import pytest

from leakgauge.analysis import TTest, ttest
from leakgauge.analysis.detection.ttest.family import FurtherTests
from leakgauge.analysis.runner import run
from leakgauge.errors import InputError
from leakgauge.traces import open_traces

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))]


def shares(rng, groups, count):
    """Boolean shares of a bit that is 0 in group 0, and random in group 1."""
    bits = rng.integers(0, 2, (count, len(groups)))
    bits[0] = bits[1:].sum(axis=0) % 2 ^ bits[0] & groups
    return bits


def thin(rng, x, groups):
    x[:, 64:256] += 0.03 * groups[:, None]


def behind_glitches(rng, x, groups):
    x[:, 70] += 2 * shares(rng, groups, 2).sum(axis=0)
    x[rng.choice(len(x), 4), 70] -= 150


def on_a_flank(rng, x, groups):
    x += 50 * np.sin(np.arange(x.shape[1]) * np.pi / 5)
    x[:, 70] += 2 * shares(rng, groups, 2).sum(axis=0)
    late = rng.random(len(x)) < 0.05
    x[late, 1:] = x[late, :-1]


def at_two_times(rng, x, groups):
    x[:, [70, 233]] += 1.5 * shares(rng, groups, 2).T


def at_two_times_with_glitches(rng, x, groups):
    at_two_times(rng, x, groups)
    x[rng.choice(len(x), 30)] += 80


def under_drift(rng, x, groups):
    x[:, 70] += 2 * shares(rng, groups, 2).sum(axis=0)
    x += np.linspace(0, 100, len(x))[:, None]


def at_two_times_under_hum(rng, x, groups):
    at_two_times(rng, x, groups)
    x += 20 * np.sin(np.arange(x.shape[1]) / 90 + rng.uniform(0, 2 * np.pi, (len(x), 1)))


def under_hum_and_glitches(rng, x, groups):
    x[:, 70] += 2 * shares(rng, groups, 2).sum(axis=0)
    x += 20 * np.sin(np.arange(x.shape[1]) / 5 + rng.uniform(0, 2 * np.pi, (len(x), 1)))
    x += 300 * (rng.random(x.shape) < 0.003)


def on_a_jittering_burst(rng, x, groups):
    x[:, 70] += 0.5 * groups
    times = np.arange(60, 80) + rng.normal(0, 0.3, (len(x), 1))
    x[:, 60:80] += 80 * np.sin(times * np.pi / 5)


def in_a_noisy_start(rng, x, groups):
    x[:, 70] += 2 * shares(rng, groups, 2).sum(axis=0)
    x[:3_000] += rng.normal(0, 30, (3_000, x.shape[1]))


def in_rare_values(rng, x, groups):
    x[np.flatnonzero(groups)[::50], 70] += 40


HIDDEN = {
    thin: ("sums", 1, (64, 255)),
    behind_glitches: ("trimmed", 2, (70,)),
    on_a_flank: ("trimmed", 2, (70,)),
    at_two_times: ("pairs", 2, (70, 233)),
    at_two_times_with_glitches: ("pairs", 2, (70, 233)),
    under_drift: ("trimmed", 2, (70,)),
    under_hum_and_glitches: ("trimmed", 2, (70,)),
    on_a_jittering_burst: ("trimmed", 1, (70,)),
    in_a_noisy_start: ("trimmed", 2, (70,)),
    at_two_times_under_hum: ("pairs", 2, (70, 233)),
}


def planted(leak, seed, shape=(8_000, 256)):
    rng = np.random.default_rng(seed)
    x, groups = rng.standard_normal(shape, np.float32), rng.integers(0, 2, shape[0])
    leak(rng, x, groups)
    return x, groups


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("leak", HIDDEN)
def test_a_leak_that_single_samples_miss_is_found_at_its_order_and_place(leak, seed):
    x, groups = planted(leak, seed)
    test, order, samples = HIDDEN[leak]
    result = ttest(x, groups)
    found = next(each for each in result.evidence if each.order == order)
    assert (result.leak_order, found.test, result.orders[order - 1].leak) == (order, test, True)
    assert found.p < result.alpha
    assert found.samples == samples or (leak is thin and set(found.samples) <= set(range(256)))
    assert ttest(x, groups, tests="samples").leak_order != order
    assert ttest(x, np.random.default_rng(seed + 99).permutation(groups)).verdict == "not_detected"


def test_steadied_scores_do_not_depend_on_the_threads(rng, monkeypatch):
    monkeypatch.setattr("leakgauge.traces.batching.BATCH_BYTES", 40_000)
    x = rng.normal(size=(3_000, 10)) + np.linspace(0, 100, 3_000)[:, None]
    groups, found = rng.integers(0, 2, 3_000), []
    for threads in ("1", "16"):
        monkeypatch.setenv("LEAKGAUGE_THREADS", threads)
        scores = ttest(x, groups).scores
        found.append(np.hstack([each.z.ravel() for each in scores]))
    assert any(each.stage for each in scores)
    np.testing.assert_allclose(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("n_samples", [1, pytest.param(3, marks=pytest.mark.slow), 60])
@pytest.mark.parametrize("start", [0, 0.6])
def test_a_drift_hides_no_leak_of_its_own_shape_even_after_the_pilot(n_samples, start, rng):
    x, groups = rng.normal(size=(7_800, n_samples)), rng.integers(0, 2, 7_800)
    x += 100 * (np.linspace(0, 1, 7_800) - start).clip(0)[:, None]
    assert ttest(x, groups).verdict == "not_detected"
    assert ttest(x + 0.3 * groups[:, None], groups).leak_order == 1


@pytest.mark.parametrize("noise", [0.1, pytest.param(0.5, marks=pytest.mark.slow)])
def test_cleaning_does_not_lower_the_order(noise, rng):
    groups, x = rng.integers(0, 2, 100_000), rng.normal(0, noise, (100_000, 12))
    x[:, 5] += shares(rng, groups, 4).sum(axis=0)
    x += np.linspace(0, 30, len(x))[:, None] + 9 * np.sin(
        np.arange(12) + rng.uniform(0, 7, (len(x), 1))
    )
    result = ttest(x, groups)
    assert max(each.stage for each in result.scores) >= 2
    assert (result.leak_order, result.evidence[0].samples) == (4, (5,))


@pytest.mark.parametrize(
    "noise",
    [
        pytest.param(0.025, marks=pytest.mark.slow),
        0.05,
        pytest.param(0.075, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("n_traces", [600, 1_200, 3_000])
def test_little_noise_and_few_traces_do_not_lower_the_order_either(n_traces, noise, rng):
    for _ in range(4):
        groups, x = rng.integers(0, 2, n_traces), rng.normal(0, noise, (n_traces, 8))
        x[:, 3] += shares(rng, groups, 4).sum(axis=0)
        assert ttest(x, groups).leak_order == 4


def test_a_small_group_that_lies_beyond_the_inner_fence_shows_among_wild_traces(rng):
    groups, x = rng.random(5_000) < 0.1, rng.normal(size=(5_000, 4))
    x[groups, 1] += 10
    x += (rng.random((5_000, 1)) < 0.1) * rng.normal(0, 1_000, x.shape)
    assert ttest(x, groups).leak_order == 1


def test_pairs_alone_claim_order_two_alone(rng):
    groups, x = rng.integers(0, 2, 2_000), rng.normal(size=(2_000, 5))
    x[:, 1] += 2 * groups
    assert ttest(x, groups, tests="pairs").headline() == "No leakage detected at order 2"


def test_a_rare_extreme_value_can_be_the_leak():
    result = ttest(*planted(in_rare_values, 0))
    assert (result.leak_order, result.evidence[0].samples) == (1, (70,))


@pytest.mark.parametrize(
    "glitches",
    [pytest.param(0, marks=pytest.mark.slow), pytest.param(5, marks=pytest.mark.slow), 300],
)
@pytest.mark.parametrize("noise", [0, 0.1, 0.15, 0.5])
@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_a_sharing_leaks_at_its_own_order_wherever_the_fences_cut(count, noise, glitches, rng):
    groups, x = rng.integers(0, 2, 40_000), rng.normal(0, noise, (40_000, 3))
    x[:, 1] += shares(rng, groups, count).sum(axis=0)
    x[rng.choice(len(x), glitches), 1] += 100
    result = ttest(x, groups)
    assert (result.verdict, result.leak_order) == (
        ("leak", count) if count < 5 else ("not_detected", None)
    )


@pytest.mark.parametrize(("first", "second", "width"), [(3_023, 3_071, 1), (100, 3_900, 4)])
def test_long_traces_have_near_pairs_and_all_pairs_of_sums(first, second, width, rng):
    x, groups = rng.standard_normal((2_500, 4_000), np.float32), rng.integers(0, 2, 2_500)
    for at, share in zip((first, second), shares(rng, groups, 2), strict=True):
        x[:, at : at + width] += 2 * share[:, None]
    result = ttest(x, groups)
    found = result.evidence[0]
    assert (found.test, found.samples, found.width) == ("pairs", (first, second), width)
    assert "up to 48 apart, and all pairs of sums of 4" in result.scope()


def test_a_shift_of_two_means_is_no_leak_of_the_pair_or_of_a_higher_order(rng):
    x, groups = rng.normal(size=(20_000, 6)), rng.random(20_000) < 0.2
    x[:, [1, 4]] += 1.5 * groups[:, None]
    assert [each.leak for each in ttest(x, groups).orders] == [True, False, False, False]
    x[groups, 1] *= 1.5
    assert ttest(x, groups).orders[1].lower_order == 1


def test_excluded_samples_enter_no_test():
    for leak in (at_two_times_under_hum, behind_glitches):
        assert ttest(*planted(leak, 0), exclude="70:71").verdict == "not_detected"


def test_the_two_set_rule_holds_for_pairs_and_sums():
    for leak in (thin, at_two_times):
        x, groups = planted(leak, 0)
        assert ttest(x, groups, two_sets=True).leak_order == HIDDEN[leak][1]
        for group in (0, 1):
            odd = np.flatnonzero(groups == group)[::2]
            x[odd] = np.random.default_rng(group).standard_normal((len(odd), 256))
        result = ttest(x, groups, two_sets=True)
        assert result.orders[HIDDEN[leak][1] - 1].reason == "unconfirmed"
        assert (result.verdict, result.evidence) == ("inconclusive", ())


def test_a_pass_says_what_it_covered(rng):
    result = ttest(rng.normal(size=(3_000, 20)), rng.integers(0, 2, 3_000))
    covered = {each["test"]: each["places"] for each in result.to_json()["coverage"]}
    assert covered == {"samples": 20, "sums": 8, "trimmed": 28, "pairs": 190 + 10 + 1}
    assert result.to_json()["evidence"] == []


def test_a_fixed_threshold_lets_the_literatures_t_decide_alone(faint_skew, rng):
    result = ttest(*faint_skew, threshold=4.5)
    assert (result.verdict, result.rules.tests) == ("not_detected", ("samples",))
    assert ttest(*faint_skew, threshold=4.5, statistic="calibrated").leak_order == 3
    result = ttest(rng.normal(size=(400, 300)), np.arange(400) % 2, threshold=2)
    assert result.evidence[0].z == max(each.max_abs_t for each in result.orders)


def test_the_literatures_t_does_not_depend_on_the_tests():
    x, groups = planted(behind_glitches, 0)
    whole, narrow = ttest(x, groups), ttest(x, groups, tests=["samples"])
    assert np.array_equal(whole.t, narrow.t) and whole.threshold == narrow.threshold
    assert whole.orders[1].max_abs_t < whole.threshold


@pytest.mark.parametrize(
    "settings",
    [
        {"tests": "pair"},
        {"tests": []},
        {"tests": "sums", "threshold": 4.5},
        {"tests": "pairs", "max_order": 1},
    ],
)
def test_tests_that_cannot_be_made_are_refused(settings, rng):
    with pytest.raises(InputError):
        ttest(rng.normal(size=(300, 4)), np.arange(300) % 2, **settings)


@pytest.mark.parametrize(
    "recode",
    [
        lambda x: (x * 8).clip(-128, 127).astype("i1"),
        pytest.param(lambda x: (x * 30 + 40_000).astype(">u2"), marks=pytest.mark.slow),
        lambda x: x.astype("f8") + 1e9,
        lambda x: x * np.float32(1e-12),
        pytest.param(lambda x: (x * 1e6).astype("i8"), marks=pytest.mark.slow),
    ],
)
def test_the_type_and_the_unit_of_the_samples_do_not_matter(recode):
    x, groups = planted(at_two_times_with_glitches, 0, (4_000, 256))
    found, expected = ttest(recode(x), groups).evidence[0], ttest(x, groups).evidence[0]
    assert (found.samples, found.z) == (expected.samples, pytest.approx(expected.z, rel=0.03))


def test_noise_in_few_long_traces_is_not_taken_for_drift(rng):
    x, groups = rng.standard_normal((100, 5_000), np.float32), rng.permutation(100) % 2
    assert {each.stage for each in ttest(x, groups, tests="trimmed").scores} == {0}


def test_in_windows_each_has_its_own_sums_and_pairs():
    x, groups = planted(behind_glitches, 0)
    tests = [TTest(), FurtherTests(["samples", "sums", "trimmed", "pairs"], 4)]
    memory = 2 * 50 * sum(each.bytes_per_sample for each in tests)
    plain, family = run(open_traces(x, groups=groups), tests, memory=memory)
    result = plain.judged_by(family)
    assert (result.leak_order, result.evidence[0].samples) == (2, (70,))
    assert "within windows of 50" in result.scope()


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 46])
def test_the_real_masked_and_leaks_at_order_two(first, shared_data):
    folder = shared_data / "biu_masked_and"
    traces = open_traces(folder / "traces", groups=folder / "groups.npy", traces=slice(first, None))
    result = ttest(traces)
    assert (result.leak_order, result.evidence[0].samples) == (2, (256, 511))
    assert result.evidence[0].z == pytest.approx(8.48, abs=0.25)
