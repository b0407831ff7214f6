"""Drift and hum raise none of the faults that fail the gate, and hide none."""

import numpy as np
import pytest

FAILING = {"misaligned", "clipping", "duplicates"}
COUNT = 400


def hum(rng, n_samples, cycles, harmonics=0):
    angles = 2 * np.pi * (cycles * np.arange(n_samples) / n_samples + rng.random((COUNT, 1)))
    overtones = 0.3 * np.sin(2 * angles + 1) + 0.4 * np.sin(3 * angles) if harmonics else 0
    return np.sin(angles) + overtones


def clock(rng, n_samples, period=8, jitter=0.0):
    time = (np.arange(n_samples) + rng.uniform(0, jitter, (COUNT, 1))) / period
    return 10 * rng.uniform(0.7, 1.3, n_samples)[time.astype(int)] * np.sin(np.pi * time) ** 2


@pytest.fixture
def failing(found, rng):
    def check(samples):
        return FAILING & set(found(samples, rng.integers(0, 2, len(samples))))

    return check


@pytest.mark.parametrize("cycles", [0.2, 0.7, 1.5, 3.3, 20.5, 50])
@pytest.mark.parametrize(
    "size", [pytest.param(0.3, marks=pytest.mark.slow), pytest.param(3, marks=pytest.mark.slow), 30]
)
def test_hum_fails_nothing(failing, rng, cycles, size):
    for harmonics, signal in ((0, 0), (1, 0), (1, clock(rng, 800))):
        samples = rng.normal(signal + size * hum(rng, 800, cycles, harmonics))
        assert failing(samples) == failing(np.rint(samples).astype(np.int8)) == set()


def test_two_hums_fail_nothing(failing, rng):
    assert failing(rng.normal(20 * hum(rng, 3_000, 24) + 10 * hum(rng, 3_000, 15))) == set()


def test_a_fast_wave_is_hum_only_over_a_signal_that_is_in_line(failing, rng):
    wave = 5 * hum(rng, 200, 20.5)
    assert failing(rng.normal(wave + clock(rng, 200, period=6))) == set()
    assert failing(rng.normal(wave)) == {"misaligned"}


@pytest.mark.parametrize("n_samples", [1, 8, 2_000])
@pytest.mark.parametrize("kind", ["offset", "gain", "steps", "walk", "walk within"])
def test_drift_fails_nothing(failing, rng, kind, n_samples):
    shape = (4_000 if n_samples < 100 else COUNT, n_samples)
    ramp = np.linspace(0, 1, shape[0])[:, np.newaxis]
    samples = rng.normal(5 * np.sin(0.6 * np.arange(n_samples)), 1, shape)
    drift = {
        "offset": ramp,
        "gain": ramp * samples / 10,
        "steps": np.floor(5 * ramp) % 3,
        "walk": rng.normal(0, shape[0] ** -0.5, (shape[0], 1)).cumsum(axis=0),
        "walk within": rng.normal(0, n_samples**-0.5, shape).cumsum(axis=1),
    }
    samples += 30 * drift[kind]
    assert failing(samples) == failing(np.rint(samples).astype(np.int16)) == set()


@pytest.mark.parametrize("size", [0, 30])
@pytest.mark.parametrize(("period", "jitter"), [(8, 4), (8, 30), (25, 12), (25, 80)])
def test_jitter_is_found_under_hum_and_in_a_clock_as_slow(failing, rng, size, period, jitter):
    samples = clock(rng, 1_000, period, jitter) + size * hum(rng, 1_000, 2.4)
    assert failing(rng.normal(samples)) == {"misaligned"}


def test_a_slow_sine_that_jitters_by_half_a_cycle_is_no_hum(failing, rng):
    angles = 2 * np.pi * (np.arange(1_000) / 50 + rng.uniform(0, 0.5, (COUNT, 1)))
    assert failing(rng.normal(5 * np.sin(angles))) == {"misaligned"}


def test_clipping_and_copies_are_found_under_hum(failing, rng):
    samples = np.rint(rng.normal(30 * hum(rng, 500, 3.3), 3)).astype(np.int8)
    assert "clipping" in failing(samples.clip(None, 28))
    samples[200] = samples[17]
    assert failing(samples) == {"duplicates"}


@pytest.mark.parametrize("run", [2, 10])
def test_a_stuck_scope_is_found_in_short_traces_that_drift(failing, rng, run):
    samples = np.rint(rng.normal(np.linspace(0, 30, 4_000), 3)).astype(np.int16)[:, np.newaxis]
    assert failing(samples) == set()
    assert failing(samples[::run].repeat(run, axis=0)) == {"duplicates"}
