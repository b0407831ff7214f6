"""Alignment does no more than the traces need, and so invents no lower order."""

import numpy as np
import pytest

from leakgauge.analysis import ttest
from leakgauge.analysis.alignment import Elastic, Static, process
from leakgauge.evaluation import load_config
from leakgauge.evaluation.config.processing import apply
from leakgauge.traces import open_traces


def slow(values):
    return pytest.param(*values, marks=pytest.mark.slow)


def masked(rng, *, pattern, noise, jitter=0, period=1, drift=0.0, every=1, count=6_000):
    """Two shares of a bit, 0 against random, in one cycle of `every`. A longer cycle is a pulse."""
    groups, cycles = rng.integers(0, 2, count), 320 // period
    mask, value = rng.integers(0, 2, (2, count, cycles), np.int8)
    leak = (mask + (mask ^ value * groups[:, None]) - 1) * (np.arange(cycles) % every == 0)
    heights = leak + pattern * rng.standard_normal(cycles)
    time = 40 + np.arange(240) * (1 + drift * rng.uniform(-1, 1, (count, 1)))
    time -= rng.integers(-jitter, jitter + 1, (count, 1))
    samples = np.take_along_axis(heights, (time // period).astype(int), 1)
    if period > 1:
        samples = (samples + 4 * max(1, pattern)) * np.sin(np.pi * time / period) ** 2
    return open_traces(np.float32(rng.normal(samples, noise)), groups=groups)


def peaks(traces):
    """Return the highest |t| at orders 1 and 2, of samples and of their sums."""
    batch = traces.read()
    plain = open_traces(batch.samples, groups=batch.columns["group"])
    results = (
        ttest(open_traces(plain, sum=width), max_order=2, statistic="calibrated")
        for width in (1, 4, 16, 64)
    )
    return np.max([np.abs(each.t).max(axis=1) for each in results], axis=0)


def done(traces):
    (code,) = {"warped", "shifted", "not_shifted"} & {each.code for each in traces.warnings}
    return code


@pytest.mark.parametrize(
    "model",
    [
        {"pattern": 0, "noise": 0.5},
        {"pattern": 0, "noise": 0.1, "every": 30},
        {"pattern": 0.3, "noise": 0.3},
        {"pattern": 1, "noise": 0.1},
        {"pattern": 3, "noise": 2},
        {"pattern": 0, "noise": 0.5, "period": 6},
    ],
    ids=str,
)
def test_traces_that_are_in_line_stay_as_they_are(model, rng):
    traces = masked(rng, **model, count=600)
    aligned = process(traces, [Elastic()])  # Unless it warps, it does as `Static` does.
    assert done(aligned) == "not_shifted"
    assert np.array_equal(aligned.read().samples, traces.read().samples)


@pytest.mark.parametrize(
    ("pattern", "noise", "period"),
    [(1, 0.1, 1), *map(slow, [(3, 0.3, 1), (1, 1, 1), (1, 0.1, 6), (0, 0.5, 6)])],
)
def test_a_loose_trigger_is_shifted_and_invents_no_order_1(pattern, noise, period, rng):
    traces = masked(rng, pattern=pattern, noise=noise, period=period, jitter=5)
    aligned = process(traces, [Elastic()])
    first, second = peaks(aligned)
    assert done(aligned) == "shifted"
    assert first < 4.5 and second > max(10, peaks(traces)[1])


@pytest.mark.parametrize(
    ("noise", "why"), [*map(slow, [(0.1, "removes"), (1, "removes")]), (7, "blurs")]
)
def test_a_drifting_clock_is_warped_at_any_noise_and_invents_no_order_1(noise, why, rng):
    traces = masked(rng, pattern=3, noise=noise, period=6, jitter=3, drift=0.03)
    aligned = process(traces, [Elastic()])
    assert done(aligned) == "warped" and why in aligned.reason
    assert peaks(aligned)[0] < 4.5


def test_jitter_of_less_than_a_sample_is_warped_where_it_outweighs_the_noise(rng):
    wave = 10 * np.sin(0.7 * (np.arange(300) + rng.uniform(-0.4, 0.4, (200, 1))))
    steps = [Elastic(max_shift=3)]
    assert done(process(rng.normal(wave, 0.2), steps)) == "warped"
    assert done(process(rng.normal(wave, 4), steps)) == "not_shifted"


def test_a_rare_late_trace_is_still_brought_into_line(shifted_copies):
    shifts = np.zeros(2_000, int)
    shifts[[5, 700, 1_999]] = 17, -30, 2
    aligned = process(shifted_copies(shifts, noise=0.3), [Elastic()])
    assert done(aligned) == "not_shifted"
    assert np.array_equal(aligned.column("shift"), shifts)


def test_a_lone_pulse_in_noise_is_enough_to_shift_by(rng):
    shifts = rng.integers(-20, 21, 300)
    pulse = 12 * np.exp(-(((np.arange(2_000) - 600 - shifts[:, None]) / 3) ** 2))
    found = process(rng.normal(pulse), [Static()]).column("shift")
    assert np.ptp(found - shifts) <= 2


def test_traces_in_line_all_move_to_a_given_reference(shifted_copies):
    reference, *samples = shifted_copies([9] + [0] * 50, noise=0.3)
    aligned = process(np.array(samples), [Static(reference=reference)])
    assert (done(aligned), set(aligned.column("shift").tolist())) == ("not_shifted", {-9})


def test_a_fallback_is_recorded_as_static_alignment_on_every_route(
    leakgauge, undrawn, shifted_copies, rng
):
    np.save("raw.npy", shifted_copies(rng.integers(-9, 10, 80), noise=0.3))
    ran = leakgauge("align", "raw.npy", "-o", "a.h5", "--json").json
    assert "were shifted, because" in ran["reason"] and "not warped, because" in ran["reason"]
    steps = load_config("neon-paper").process
    views = [process("raw.npy", [step]) for step in (Static(), Elastic())]
    for view in (*views, apply(steps, open_traces("raw.npy"))):
        (record,) = view.origin.provenance["processing"]
        assert record | {"warnings": None} == ran["alignment"] | {"warnings": None}
        assert np.array_equal(view.read().samples, open_traces("a.h5").read().samples)
