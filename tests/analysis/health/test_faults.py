"""Each fault raises its own warning, and no other."""

import numpy as np
import pytest

from leakgauge.analysis import check_health, ttest

N = 6_000


@pytest.fixture
def samples(rng):
    return rng.normal(size=(N, 60))


@pytest.fixture
def groups(rng):
    return rng.integers(0, 2, N)


def only(messages, code):
    assert list(messages) == [code], messages
    return messages[code]


@pytest.mark.parametrize("size", [8, -8])
def test_outliers_are_named_by_their_place_in_the_input(found, samples, groups, size):
    samples[[1_234, 4_000, 4_001, 4_002]] += size
    message = only(found(samples, groups, traces=slice(1_000, None)), "outliers")
    assert "1234, 4000-4002" in message
    assert "--skip 1234,4000:4003 " in message
    assert found(samples, groups, skip="1234,4000:4003") == {}


def test_a_trace_with_far_more_noise_is_an_outlier(found, samples):
    samples[777] = 25 * (-1) ** np.arange(60)
    assert ": 777." in only(found(samples), "outliers")


def test_a_settling_bench_is_cut_with_a_margin(found, samples, groups):
    samples += 50 * np.exp(-np.arange(N) / 5)[:, np.newaxis]
    start = int(only(found(samples, groups), "outliers").split("--traces ")[1].split(":")[0])
    assert 25 < start < 50


@pytest.mark.parametrize("n_samples", [1, 60])
def test_outliers_are_found_when_they_pass_one_in_a_hundred(found, samples, groups, n_samples):
    samples[50::25] += 100
    assert only(found(samples[:, :n_samples], groups), "outliers").startswith("238 traces")


def test_outliers_of_one_group_may_be_the_leak_and_are_not_cut(found, samples, groups):
    samples[np.flatnonzero(groups)[::150]] += 9
    message = only(found(samples, groups), "outliers")
    assert "All are in group 1" in message
    assert "--skip" not in message


def test_outliers_of_a_second_set_count_from_its_own_start(samples):
    samples[3_500] += 20
    [notice] = ttest(samples[:3_000], against=samples[3_000:], max_order=1).warnings
    assert "500 of group 1" in notice.message
    assert "--skip 500 " in notice.message


def test_drift_is_found_in_the_level_and_in_the_gain(found, samples, groups):
    ramp = np.linspace(0, 1, N)[:, np.newaxis]
    assert "level" in only(found(samples + ramp, groups), "drift")
    assert "level" in only(found(samples[:, :1] + 2 * (ramp > 0.5)), "drift")
    assert "amplitude" in only(found(samples * (1 + ramp), groups), "drift")
    assert found(samples + 0.1 * ramp, groups) == {}


def test_clipping_is_found_at_either_end_and_in_any_type(found, samples, groups):
    codes = np.rint(50 * samples).clip(-128, 127).astype(np.int8)
    assert "127" in only(found(codes, groups), "clipping")
    assert "lowest value, -2" in only(found(samples.clip(-2, None), groups), "clipping")
    assert "40" in only(found(np.rint(20 * samples[:, :3]).clip(None, 40), groups), "clipping")


@pytest.mark.parametrize("peak", [125, 300])
def test_clipping_of_one_peak_is_located(found, samples, groups, peak):
    samples = 5 * samples
    samples[:, 45] += peak
    codes = np.rint(samples).clip(-128, 127).astype(np.int8)
    assert "at sample 45" in only(found(codes, groups, samples=slice(10, 60)), "clipping")


def test_groups_in_blocks_are_not_interleaved(found, samples, rng):
    assert "once" in only(found(samples, np.arange(N) >= N // 2), "not_interleaved")
    only(found(samples, np.arange(N) // 100 % 2), "not_interleaved")
    leaning = rng.random(N) < np.linspace(0.25, 0.75, N)
    assert "share of group 1" in only(found(samples, leaning), "not_interleaved")


def test_unequal_groups_are_unbalanced(found, samples, rng):
    only(found(samples, rng.random(N) < 0.1), "unbalanced")
    assert found(samples, rng.random(N) < 0.4) == {}


def test_one_copy_of_a_noisy_trace_is_named(found, samples, groups):
    samples[4_321] = samples[17]
    message = only(found(samples, groups), "duplicates")
    assert "4321 is a copy of 17" in message
    assert "--skip 4321 " in message


@pytest.mark.parametrize("noise", [20, 0.4])
def test_a_stale_buffer_and_a_file_read_twice_are_duplicates(found, samples, groups, noise):
    samples = np.rint(noise * samples).astype(np.int16)
    twice = np.concatenate([samples, samples])
    assert "copy" in only(found(twice, np.tile(groups, 2)), "duplicates")
    samples[1::50] = samples[::50]
    message = only(found(samples, groups), "duplicates")
    # In coarse noise, a few neighbours agree by chance in the samples that are read.
    assert message.startswith("120 traces" if noise > 1 else "About 12")
    assert "--skip 1,51,101," in message


def test_jitter_is_misalignment(found, rng, groups):
    places = np.arange(200) + rng.integers(0, 12, (N, 1))
    noise = rng.normal(size=places.shape)
    pattern = rng.normal(size=300)
    smooth = np.convolve(pattern, np.ones(3), "same")
    pulse = 12 * np.exp(-(((np.arange(300) - 90) / 3) ** 2))
    for shape in (pattern, smooth, pulse, 5 * np.sin(np.arange(300) * 0.6)):
        only(found(shape[places] + noise, groups), "misaligned")
        assert found(shape[:200] + noise, groups) == {}


def test_a_wandering_clock_is_misalignment(found, rng):
    phases = np.arange(1_000) * rng.uniform(0.98, 1.02, (200, 1)) + rng.uniform(0, 6, (200, 1))
    only(found(10 * np.sin(phases) + rng.normal(size=phases.shape)), "misaligned")


def test_an_offset_from_the_first_sample_on_blames_the_setup(samples, groups):
    shifted = samples + 0.3 * groups[:, np.newaxis]
    apart = ttest(shifted[groups == 0], against=shifted[groups == 1])
    for result in (ttest(shifted, groups), apart):
        codes = ["group_offset"] + ["not_interleaved"] * (result is apart)
        assert (result.leak_order, [each.code for each in result.warnings]) == (1, codes)
        assert "set-up" in result.warnings[0].message
    shifted[:, :5] = samples[:, :5]
    assert ttest(shifted, groups).warnings == ()


def test_an_unfilled_end_is_reported_once(samples, groups):
    samples += 100
    samples[5_000:] = 0
    [notice] = check_health(samples).warnings
    assert (notice.code, "--traces :5000" in notice.message) == ("blank_traces", True)


def test_identical_traces_have_no_signal(found):
    only(found(np.zeros((500, 20))), "no_signal")
