import json

import numpy as np
import pytest
from scipy import optimize, stats

from leakgauge.acquisition.daemon.live import LiveTest, look_counts
from leakgauge.acquisition.daemon.run import DaemonPlan, DaemonRun, trace_envelope
from leakgauge.analysis import ttest
from leakgauge.analysis.detection.ttest.rules import TTestSettings
from leakgauge.errors import InputError
from leakgauge.traces import Scale, open_traces, write_store


def noise(rng, n_traces, n_samples=5):
    return rng.normal(size=(n_traces, n_samples)), rng.integers(0, 2, n_traces)


def fed(samples, groups, *, wanted=None, orders=(1,), batch=10**9, **settings):
    live = LiveTest(TTestSettings(orders=orders, **settings), wanted or len(groups))
    for start in range(0, len(groups), batch):
        live.add(samples[start : start + batch], groups[start : start + batch])
    return live


def with_t(t, n_traces):
    """One sample whose Welch t is exactly `t`, and is 0 until the last 100 traces."""
    groups = np.arange(n_traces) % 2
    values = np.tile([1.0, 1, -1, -1], n_traces // 4)
    shifted = (np.arange(n_traces) >= n_traces - 100) & (groups == 0)

    def excess(shift):
        trial = values + shift * shifted
        return stats.ttest_ind(trial[::2], trial[1::2], equal_var=False).statistic - t

    return (values + optimize.brentq(excess, 0, 100) * shifted)[:, np.newaxis], groups


@pytest.mark.parametrize("batch", [333, 1000, 5000])
def test_looks_are_scipys_t_at_doubling_counts_whatever_the_batches(rng, batch):
    samples, groups = noise(rng, 5000)
    points = fed(samples, groups, batch=batch).to_json()["points"]
    looks = [point for point in points if point["look"]]
    assert [look["n_traces"] for look in looks] == [1000, 2000, 4000, 5000]
    for look in looks:
        x, g = samples[: look["n_traces"]], groups[: look["n_traces"]]
        t = stats.ttest_ind(x[g == 0], x[g == 1], equal_var=False).statistic
        assert look["max_abs_t"][0] == pytest.approx(np.abs(t).max(), abs=1e-4)
        per_sample = 1 - (1 - 1e-5 / 4) ** (1 / 5)
        threshold = stats.t.isf(per_sample / 2, np.bincount(g).min() - 1)
        assert look["threshold"] == pytest.approx(threshold)


@pytest.mark.slow
def test_noise_alarms_at_most_alpha_of_the_time_over_all_looks(rng):
    runs = [fed(*noise(rng, 16_000, 1), alpha=0.3).to_json() for _ in range(80)]
    assert 0.1 < np.mean([run["verdict"] == "leak" for run in runs]) <= 0.3
    # The same looks, each with the whole of alpha.
    peaks = [max(each["max_abs_t"][0] for each in run["points"] if each["look"]) for run in runs]
    assert np.mean(np.greater(peaks, stats.norm.isf(0.3 / 2))) > 0.55


def test_a_t_over_the_threshold_between_looks_is_no_verdict():
    live = fed(*with_t(6, 1500), wanted=8000)
    shown = live.to_json()
    last = shown["points"][-1]
    assert last["max_abs_t"][0] > last["threshold"] and not last["look"]
    assert (shown["verdict"], shown["leak_order"]) == (None, None)
    assert shown["sentences"] == [
        "No verdict yet: 1 of 4 looks taken, and the next is at 2,000 traces."
    ]


def test_the_looks_find_a_leak_but_give_no_pass():
    assert [fed(*with_t(t, 8000)).verdict for t in (4.3, 5.2)] == [None, "leak"]


@pytest.mark.parametrize("batch", [100, 4000])
def test_glitches_hide_no_leak_from_the_looks(batch, rng):
    samples, groups = noise(rng, 4000)
    samples[groups == 1, 3] *= 2
    samples[[7, 400, 900, 1500], 3] += 200
    live = fed(samples, groups, wanted=64_000, orders=(1, 2), batch=batch)
    last = live.to_json()["points"][-1]
    assert live.leak_order == 2 and last["max_abs_t"][1] < last["threshold"]
    assert fed(samples, rng.permutation(groups), wanted=64_000, orders=(1, 2)).verdict is None


def ended(folder, samples, groups, give_up=lambda: False, **settings):
    with write_store(folder / "000000.h5", expected_traces=len(groups)) as append:
        append(samples, {"group": groups})
    run = DaemonRun(
        DaemonPlan(None, TTestSettings(orders=(1, 2), **settings)),
        folder,
        folder.with_name("live.h5"),
    )
    run.live = fed(samples, groups, orders=(1, 2), **settings)
    assert run.conclude(give_up) != give_up()
    return run.live.to_json()


def test_a_campaign_ends_with_the_verdict_of_ttest(rng, tmp_path):
    samples, groups = noise(rng, 4000, 40)
    samples[:, 30] += 0.5 * samples[:, 3] * (2 * groups - 1)
    assert fed(samples, groups, orders=(1, 2)).verdict is None
    shown = ended(tmp_path / "a", samples, groups)
    assert (shown["leak_order"], shown["evidence"][0]["samples"]) == (2, [3, 30])
    assert ended(tmp_path / "b", samples, rng.permutation(groups))["verdict"] == "not_detected"
    assert ended(tmp_path / "c", samples, groups, lambda: True)["verdict"] is None


@pytest.mark.parametrize(
    ("settings", "at_a_look", "at_the_end"),
    [
        ({}, "leak", "leak"),
        ({"exclude": "2:3"}, None, "not_detected"),
        ({"exclude": "2:3", "min_effect": 0.001}, None, "inconclusive"),
        ({"tests": "pairs"}, None, "not_detected"),
        ({"threshold": 4.5}, "leak", "leak"),
        ({"threshold": 99}, None, "not_detected"),
        ({"threshold": 0.1, "exclude": "2:3"}, None, "leak"),
        ({"two_sets": True, "sum": "1,2", "statistic": "calibrated"}, "leak", "leak"),
    ],
)
def test_the_looks_and_the_last_pass_follow_every_setting(
    settings, at_a_look, at_the_end, rng, tmp_path
):
    samples, groups = noise(rng, 4000)
    samples[:, 2] += 0.7 * groups
    assert fed(samples, groups, orders=(1, 2), **settings).verdict == at_a_look
    assert ended(tmp_path, samples, groups, **settings)["verdict"] == at_the_end


def test_a_leak_that_came_and_went_does_not_pass(rng, tmp_path):
    samples, groups = noise(rng, 64_000)
    samples[:1000, 2] += 0.7 * groups[:1000]
    assert ended(tmp_path, samples, groups)["verdict"] == "inconclusive"


def test_an_order_that_leaked_at_a_look_does_not_pass_under_a_higher_one(rng, tmp_path):
    samples, groups = noise(rng, 64_000)
    samples[:1000, 2] += 0.7 * groups[:1000]
    samples[groups == 1, 4] *= 1.2
    live = fed(samples, groups, orders=(1, 2))
    result = live.conclude(ttest(open_traces(samples, groups=groups), orders=(1, 2)))
    assert [each.verdict for each in result.orders] == ["inconclusive", "leak"]


def test_a_leak_stays_found_and_a_lower_order_may_join_it(rng):
    samples, groups = noise(rng, 32_000)
    samples[groups == 1, 3] *= 2
    samples[groups == 1, 1] += 0.1
    live = fed(samples[:1000], groups[:1000], wanted=32_000, orders=(1, 2))
    assert live.leak_order == 2
    assert "first 1,000 traces: Leak at order 2: sample 3" in live.to_json()["sentences"][0]
    assert "lower order may leak" in live.to_json()["sentences"][1]
    live.add(samples[1000:], groups[1000:])
    assert live.leak_order == 1


@pytest.mark.parametrize("n_traces", [1, 3, 150])
def test_too_few_traces_are_inconclusive(rng, n_traces, tmp_path):
    assert ended(tmp_path, *noise(rng, n_traces))["verdict"] == "inconclusive"


def test_a_dead_probe_is_inconclusive(tmp_path):
    shown = ended(tmp_path, np.zeros((2000, 5)), np.arange(2000) % 2)
    assert shown["verdict"] == "inconclusive" and "Check the probe" in shown["sentences"][0]


def test_an_infinite_t_is_a_leak_in_strict_json():
    groups = np.arange(1000) % 2
    shown = json.loads(json.dumps(fed(1.0 * groups[:, None], groups).to_json(), allow_nan=False))
    assert (shown["verdict"], shown["points"][-1]["max_abs_t"]) == ("leak", [1e308])


def test_the_curve_grows_with_the_logarithm_of_the_traces(rng):
    live = fed(*noise(rng, 60_000, 1), wanted=10**9, batch=2000)
    assert len(live.to_json()["points"]) == 4 * 8 + 1  # From 250 traces, it doubles 8 times.
    assert len(look_counts(10**9)) == 21


def test_a_long_trace_keeps_its_peaks_in_volts():
    codes = np.zeros(25_001, np.int8)
    codes[[777, -1]] = 100, -50
    shown = trace_envelope(0, codes, Scale(1e-9, 0.01, 0.25))
    assert len(shown["high"]) <= 500
    assert (shown["high"][777 // shown["step"]], shown["low"][-1]) == (0.75, -0.75)


def test_t_against_samples_is_scipys_and_keeps_a_spike_of_one_sample(rng):
    samples, groups = noise(rng, 300, 5_003)
    samples[:, [40, 4_321]] += 2 * groups[:, np.newaxis]
    [curve] = fed(samples, groups, exclude="40:41").to_json()["t"]
    t = stats.ttest_ind(samples[groups == 0], samples[groups == 1], equal_var=False).statistic
    t[40] = 0
    assert len(curve["t"]) <= 800 and curve["samples"][np.argmin(curve["t"])] == 4_321
    assert np.allclose(curve["t"], t[curve["samples"]], atol=1e-3)


def test_t_is_shown_at_the_width_of_its_peak(rng):
    samples, groups = noise(rng, 1000, 40)
    samples[:, 20:30] += 0.3 * groups[:, np.newaxis]
    [curve] = fed(samples, groups, sum="1,10").to_json()["t"]
    assert (curve["width"], curve["samples"], np.argmin(curve["t"])) == (10, [0, 10, 20, 30], 2)


def test_a_test_that_would_not_fit_in_memory_is_refused_before_it_takes_any(monkeypatch, rng):
    monkeypatch.setattr("leakgauge.acquisition.daemon.live.available_memory", lambda: 10**8)
    assert fed(*noise(rng, 2, 1000)).n_traces == 2
    with pytest.raises(InputError, match="1,000,000 samples"):
        fed(*noise(rng, 2, 1_000_000))
