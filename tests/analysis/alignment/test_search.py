import tracemalloc

import numpy as np
import pytest
from scipy import ndimage

from leakgauge.analysis.alignment.calibration import clock_period
from leakgauge.analysis.alignment.projection import read_along, running_medians
from leakgauge.analysis.alignment.search import cheapest_paths
from leakgauge.analysis.alignment.steps import Elastic, Static, process
from leakgauge.traces import open_traces


def pair_cost(trace, reference, weights, missing, i, offset):
    inside = 0 <= i + offset < len(trace)
    return float(weights[i] * (trace[i + offset] - reference[i])) ** 2 if inside else missing


def move_cost(distance, step, jump):
    return np.select([distance == 0, abs(distance) == 1], [0, min(step, jump)], jump)


def full_search(trace, reference, weights, allowed, penalties, stride):
    """Try every offset from every offset, in float64."""
    step, jump, missing = map(float, penalties)
    offsets = np.arange(-len(trace) - 20, len(trace) + 21)
    moves, costs = move_cost(offsets[:, None] - offsets, step, jump), np.zeros(len(offsets))
    for i in range(len(reference)):
        costs = (costs if i % stride else (costs + moves).min(axis=1)) + [
            pair_cost(trace, reference, weights, missing, i, offset)
            if allowed(i, offset)
            else np.inf
            for offset in offsets
        ]
    return costs.min()


@pytest.mark.parametrize("band", ["whole", "straight", "ragged"])
@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 40))]
)
def test_the_banded_paths_cost_is_that_of_a_plain_full_search(band, seed):
    rng = np.random.default_rng(seed)
    n, stride = int(rng.integers(1, 40)), 1 + seed % 4
    trace, reference = rng.standard_normal((2, n), np.float32)
    weights = rng.uniform(0.5, 3, n).astype(np.float32)
    penalties = rng.uniform(0, [2, 8, 6]).astype(np.float32)
    highest = np.full(n, n + 1 if band == "whole" else seed, np.int32)
    lowest = -highest
    if band == "ragged":
        lowest, highest = np.sort(rng.integers(-18, 19, (2, n), dtype=np.int32), axis=0)
        lowest, highest = (each.repeat(stride)[:n] for each in (lowest, highest))

    (path,), (cost,) = cheapest_paths(
        trace[None], reference, weights, lowest[None], highest[None], penalties, stride
    )

    def allowed(i, offset):
        return band == "whole" or lowest[i] <= offset <= highest[i]

    expected = full_search(trace, reference, weights, allowed, penalties, stride)
    assert cost == pytest.approx(expected, 1e-5)
    pairs = [pair_cost(trace, reference, weights, penalties[2], *each) for each in enumerate(path)]
    assert sum(pairs) + move_cost(np.diff(path), *penalties[:2]).sum() == pytest.approx(cost, 1e-5)
    assert ((lowest <= path) & (path <= highest)).all()


@pytest.mark.parametrize(("n", "half"), [(1, 3), (2, 1), (9, 0), (9, 8), (200, 20)])
def test_the_running_median_is_scipys(n, half, rng):
    paths = rng.integers(-30, 30, (4, n), dtype=np.int32)
    expected = ndimage.median_filter(paths, (1, 2 * half + 1), mode="mirror")
    assert np.array_equal(running_medians(paths, half), expected)


def test_reading_between_samples_follows_a_smooth_curve_and_fills_the_rest():
    time = np.arange(100, dtype=np.float32)
    path, fill = np.full((1, 100), 10.3, np.float32), np.full(100, 7, np.float32)
    (read,) = read_along(np.sin(time / 3)[None], path, fill)
    assert read[:87] == pytest.approx(np.sin((time[:87] + 10.3) / 3), abs=1e-3)
    assert (read[90:] == 7).all()


@pytest.mark.parametrize("period", [4, 6.4, 25, 100])
@pytest.mark.parametrize("sharpness", [2, 20])
def test_the_clock_is_found_under_drift_whatever_its_pulse(period, sharpness, rng):
    time = np.arange(6000) / period * rng.uniform(0.99, 1.01, (20, 1))
    heights = 1 + 0.3 * rng.standard_normal(2000)
    traces = heights[time.astype(int)] * np.sin(np.pi * time) ** sharpness
    assert clock_period(traces + rng.normal(0, 0.1, traces.shape)) == pytest.approx(period, 0.04)


def test_no_clock_is_found_in_noise_or_in_a_constant(rng):
    assert clock_period(rng.standard_normal((1, 3000))) is None
    assert clock_period(np.ones((5, 3000))) is None


@pytest.mark.parametrize("method", [Static, Elastic])
@pytest.mark.parametrize("reference", [None, 0])
@pytest.mark.parametrize("trace", [[1, 6, 6, 33, 35], [4], [3, 9], [0] * 30, [1, 5] * 40])
def test_a_trace_aligned_to_itself_is_unchanged(method, reference, trace):
    traces = open_traces(np.array([trace] * 3, np.int8))
    aligned = process(traces, [method(max_shift=4, reference=reference)])
    assert aligned.read().samples.tolist() == [trace] * 3


def test_two_long_traces_cross_an_interrupt_of_thousands_in_memory_for_the_band(
    shifted_copies, rng
):
    first, second = shifted_copies([0, 0], 100_000).astype(np.float32)
    second = np.insert(second, 40_000, rng.standard_normal(3000))[:100_000]
    step = Elastic(max_shift=5000, reference=0)
    process(open_traces([first[:999]]), [step]).read()  # Compiling takes memory of its own.
    tracemalloc.start()
    try:
        aligned = process(open_traces([first, second]), [step]).read().samples
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.count_nonzero(np.abs(aligned[1] - first)[:97_000] > 0.2) < 5
    # A bit for each cell of the whole band would take 125 MB, and of all pairs 1,250 MB.
    assert peak < 40e6
