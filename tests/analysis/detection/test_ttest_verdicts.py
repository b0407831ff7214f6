import json

import h5py
import numpy as np
import pytest
from scipy import stats

from leakgauge.analysis import TTest, ttest
from leakgauge.analysis.figures import envelope
from leakgauge.analysis.thresholds import t_threshold
from leakgauge.errors import InputError
from leakgauge.traces import open_traces


@pytest.mark.parametrize(
    ("alpha", "n_samples", "normal", "student"),
    [
        (1e-5, 25_000, 6.254027, 6.285552),
        (1e-5, 1, 4.417173, 4.428536),
        (0.05, 1_000, 4.049661, 4.058494),
        (1e-5, 10**7, 7.130506, 7.177018),
    ],
)
def test_thresholds_equal_the_reference_values(alpha, n_samples, normal, student):
    assert t_threshold(alpha, n_samples) == pytest.approx(normal, abs=1e-6)
    assert t_threshold(alpha, n_samples, degrees=1_998) == pytest.approx(student, abs=1e-6)


def test_the_smaller_group_sets_the_degrees_of_freedom(rng):
    result = ttest(rng.normal(size=(500, 1)), np.arange(500) < 20, alpha=0.01)
    assert result.threshold == pytest.approx(stats.t.isf(0.005, 19))


@pytest.mark.parametrize("shares", [1, 2, 3, 4, 5])
def test_masking_leaks_first_at_its_number_of_shares(shares, rng):
    groups = rng.integers(0, 2, 100_000)
    masks = rng.integers(0, 2, (100_000, shares - 1))
    secret = groups * rng.integers(0, 2, 100_000)
    samples = rng.normal(0, 0.3, (100_000, 4))
    samples[:, 2] += masks.sum(axis=1) + (secret ^ masks.sum(axis=1) % 2)
    result = ttest(samples, groups, max_order=6)
    assert (result.verdict, result.leak_order) == ("leak", shares)
    assert result.orders[shares - 1].sample == 2
    assert ttest(samples, rng.permutation(groups), max_order=6).verdict == "not_detected"


def test_noise_alarms_about_as_often_as_alpha_says(rng, tested):
    groups = np.arange(400) % 2
    settings = {"max_order": 1, "alpha": 0.2}
    results = (tested(rng.normal(size=(400, 20)), groups, **settings) for _ in range(400))
    alarms = sum(each.verdict == "leak" for each in results)
    assert 55 <= alarms <= 105


@pytest.mark.parametrize("value", [np.int16(7), np.float32(0.1), np.float64(1 / 3)])
def test_a_constant_sample_gives_zero_and_differing_constants_leak(value, rng):
    groups = rng.integers(0, 2, 1_500)
    samples = np.full((1_500, 2), value)
    samples[groups == 1, 1] *= 3
    whole, merged = ttest(samples, groups), TTest()
    for rows in np.array_split(np.arange(1_500), 7):
        part = TTest()
        part.update(samples[rows], groups[rows])
        merged.merge(part)
    for result in (whole, merged.result()):
        assert result.t.T.tolist() == [[0, 0, 0, 0], [-np.inf, 0, 0, 0]]
        assert json.loads(json.dumps(result.to_json()))["orders"][0]["max_abs_t"] == 1e308


@pytest.mark.parametrize(
    "dtype",
    [pytest.param("?", marks=pytest.mark.slow), pytest.param("u1", marks=pytest.mark.slow), "f4"],
)
def test_noise_free_bits_raise_no_alarm_at_any_order(dtype, rng):
    samples = (rng.random((4_000, 600)) < np.linspace(0.01, 0.99, 600)).astype(dtype)
    result = ttest(samples, rng.integers(0, 2, 4_000), max_order=6)
    assert result.verdict == "not_detected"
    assert not result.t[1:].any()


def test_a_third_value_in_one_merged_part_brings_higher_orders_back():
    first, second = TTest(2), TTest(2)
    first.update([[1], [1], [0], [0]] * 100, [0, 0, 1, 1] * 100)
    second.update([[1], [1], [2], [2]] * 100, [0, 0, 1, 1] * 100)
    first.merge(second)
    assert first.result().leak_order == 2


def test_a_constant_group_leaks_at_order_two_and_has_no_higher_orders(rng):
    groups = np.arange(2_000) % 2
    result = ttest((rng.normal(size=2_000) * groups)[:, None], groups)
    assert result.leak_order == 2
    assert result.t[2:].tolist() == [[0], [0]]


@pytest.mark.parametrize(("fewest", "verdict"), [(99, "inconclusive"), (100, "not_detected")])
def test_finding_nothing_in_a_small_group_is_inconclusive(fewest, verdict, rng):
    result = ttest(rng.normal(size=(900, 5)), np.arange(900) < fewest)
    assert result.verdict == verdict
    assert ("No leakage" in f"{result} {result.headline()}") == (verdict == "not_detected")


def test_a_leak_in_a_small_group_is_still_a_leak(rng):
    groups = np.arange(60) % 2
    assert ttest(rng.normal(size=(60, 5)) + 9 * groups[:, None], groups).verdict == "leak"


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([0, 1, 0, 2, 1, 1], "trace 3 .* label 2"),
        ([0, 1, 0, -1, 1, 1], "trace 3 .* label -1"),
        ([0, 1, 0, 256, 1, 1], "trace 3 .* label 256"),
        ([0, 1, 0, 0.5, 1, 1], "trace 3 .* label 0.5"),
        ([0, 1, 0, np.nan, 1, 1], "trace 3 .* label nan"),
        (["fixed", "random", "fixed", "other", "1", "0"], "trace 3 .* label other"),
        ([0] * 6, "group 1 .* empty"),
        ([1] * 5 + [0], "group 0 .* one trace"),
        ([0, 1] * 2, "4 labels, but .* 6 traces"),
        ([[0, 1]] * 6, "2 values a trace"),
        (np.ones((9, 3)), "second set, give it as `against=`"),
        (open_traces(np.ones((6, 3))), "second set, give it as `against=`"),
    ],
)
def test_bad_labels_are_refused_with_their_place(groups, message, rng):
    with pytest.raises(InputError, match=message):
        ttest(rng.normal(size=(6, 3)), groups)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_sample_that_is_not_finite_is_named_as_its_user_counts(bad, rng):
    samples = rng.normal(size=(300, 30))
    samples[217, 13] = bad
    selected = open_traces(
        samples, groups=np.arange(300) % 2, traces=slice(100, None), samples=slice(10, 20)
    )
    with pytest.raises(InputError, match=f"trace 217 .* {bad} at sample 13"):
        ttest(selected)


def test_a_refused_batch_changes_nothing(rng):
    test, groups = TTest(), np.arange(200) % 2
    test.update(rng.normal(size=(200, 3)), groups)
    before = test.result().t
    for samples, labels in [
        (np.full((200, 3), np.nan), groups),
        (np.ones((200, 4)), groups),
        (np.ones((200, 3)), groups * 2),
        (np.ones((200, 3), complex), groups),
        ([[1, 2, 3], [1, 2]], [0, 1]),
    ]:
        with pytest.raises(InputError):
            test.update(samples, labels)
    np.testing.assert_array_equal(test.result().t, before)
    assert test.result().n_traces == (100, 100)


def test_all_zero_traces_get_a_message_and_no_verdict():
    with pytest.raises(InputError, match="identical"):
        ttest(np.zeros((400, 9)), np.arange(400) % 2)


@pytest.mark.parametrize("size", [1e-200, 1e-60, 1e60])
def test_values_whose_powers_leave_float64_are_refused(size, rng):
    with pytest.raises(InputError, match="too large or too small"):
        ttest(rng.normal(0, size, (400, 2)), np.arange(400) % 2)


@pytest.mark.parametrize("settings", [{"max_order": 0}, {"max_order": 7}, {"alpha": 1}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(InputError):
        TTest(**settings)


def test_tests_of_other_orders_or_lengths_do_not_merge():
    tests = [TTest(4), TTest(2), TTest(4)]
    for test, width in zip(tests, [3, 3, 5], strict=True):
        test.update(np.eye(width), np.arange(width) % 2)
    for other in tests[1:]:
        with pytest.raises(InputError, match="cannot merge"):
            tests[0].merge(other)


def test_one_set_against_another_is_group_zero_minus_group_one(rng):
    first, second = rng.normal(1, 1, (300, 2)), rng.normal(0, 1, (200, 2))
    result = ttest(first, against=second, orders=[1])
    assert result.n_traces == (300, 200)
    np.testing.assert_allclose(result.t[0], stats.ttest_ind(first, second, equal_var=False)[0])


def test_a_result_saves_and_plots_what_it_holds(rng, tmp_path):
    groups = np.arange(400) % 2
    samples = rng.normal(size=(400, 12_000)).astype(np.float32)
    samples[:, 7_234] += 3 * groups
    result = ttest(open_traces(samples, groups=groups, samples=slice(1_000, None)), max_order=2)
    result.save(tmp_path / "t.h5")
    with h5py.File(tmp_path / "t.h5") as file:
        np.testing.assert_array_equal(file["t"], result.t)
    x, y = result.plot().axes[0].lines[0].get_data()
    assert len(x) < 5_000
    assert (x[y.argmin()], -y.min()) == (7_234, result.orders[0].max_abs_t)


def test_an_envelope_keeps_a_peak_in_the_last_sample():
    values = np.zeros(10_007)
    values[-1] = 1
    x, y = envelope(np.arange(10_007), values)
    assert x[y.argmax()] == 10_006
