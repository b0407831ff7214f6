import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from leakgauge.analysis import ttest
from leakgauge.analysis.alignment import filters
from leakgauge.analysis.alignment.aligned import AlignedTraces, alignments
from leakgauge.analysis.alignment.calibration import sample_rows
from leakgauge.analysis.alignment.saving import plot_alignment
from leakgauge.analysis.alignment.steps import Elastic, Static, dropped_traces, process
from leakgauge.errors import InputError
from leakgauge.traces import convert, open_traces
from leakgauge.traces.inputs.groups import as_two_groups

METHODS = pytest.mark.parametrize("method", [Static, Elastic])


def codes(traces):
    return {notice.code for notice in traces.warnings}


@pytest.mark.parametrize("metric", ["correlation", "difference"])
@pytest.mark.parametrize(
    ("dtype", "size", "level"),
    [("i1", 20, 0), ("u2", 20, 60_000), ("i4", 20, 2**30), ("f4", 1e-25, 0), ("f8", 1, 1e9)],
)
def test_shifted_traces_keep_their_type_and_values(metric, dtype, size, level, shifted_copies, rng):
    shifts = rng.integers(-20, 21, 30)
    samples = (np.float64(shifted_copies(shifts)) * size + level).astype(dtype)
    step = Static(max_shift=45, metric=metric, reference=3)
    batch = process(open_traces(samples), [step]).read()
    assert batch.samples.dtype == dtype
    assert np.array_equal(batch.columns["shift"], shifts - shifts[3])
    for moved, trace, shift in zip(batch.samples, samples, shifts - shifts[3], strict=True):
        assert np.array_equal(moved[50:350], trace[50 + shift : 350 + shift])


def test_windows_and_shifts_count_the_inputs_samples_after_decimation(shifted_copies):
    early, late = shifted_copies([0, 8, -12]), shifted_copies([0, -4, 16])
    traces = open_traces(np.hstack([early, late]), samples=slice(100, None))
    for window, shifts in ((slice(150, 350), [0, 8, -12]), (slice(450, None), [0, -4, 16])):
        steps = [filters.Decimate(4), Static(max_shift=20, window=window, reference=0)]
        assert process(traces, steps).column("shift").tolist() == shifts


@METHODS
def test_any_split_in_any_thread_or_process_gives_the_same_data(method, pulse_traces):
    steps = [filters.BandPass(0.002), method(max_shift=80), filters.Decimate(2)]
    view = process(pulse_traces(150), steps)
    whole, copy = view.read(), pickle.loads(pickle.dumps(view))
    cuts = [(slice(a, b), slice(a // 2, b)) for a, b in ((0, 1), (1, 8), (5, 150), (149, 150))]
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda cut: copy.read(*cut), cuts))
    for cut, part in zip(cuts, parts, strict=True):
        assert np.array_equal(part.samples, whole.samples[cut])
        assert np.array_equal(part.columns["quality"], whole.columns["quality"][cut[0]])
    assert np.array_equal(view.column("quality"), whole.columns["quality"])


def test_one_read_aligns_each_trace_once_through_other_views(shifted_copies, rng, monkeypatch):
    samples = shifted_copies(rng.integers(-9, 9, 50))
    samples[20] = 0
    view = process(open_traces(samples), [Static(min_quality=0.5), filters.Absolute()])
    aligned, original = [], AlignedTraces._process
    monkeypatch.setattr(
        AlignedTraces,
        "_process",
        lambda self, rows: aligned.append(len(rows)) or original(self, rows),
    )
    batch = open_traces(view, traces=slice(10, 39), sum=2).read()
    assert {"quality", "shift"} <= set(batch.columns)
    assert sum(aligned) == 29


@METHODS
def test_labels_change_nothing_in_the_aligned_traces(method, pulse_traces):
    samples = pulse_traces(100).read().samples
    one, other = (
        process(open_traces(samples, groups=groups), [method()]).read().samples
        for groups in (None, np.arange(100) % 2)
    )
    assert np.array_equal(one, other)


def test_the_reference_draws_on_sorted_and_on_alternating_groups_alike():
    rows = sample_rows(open_traces(np.zeros((2048, 1))))
    assert np.mean(rows < 1024) == 0.5
    assert 0.4 < np.mean(rows % 2) < 0.6


@METHODS
def test_an_envelope_finds_the_timing_that_a_free_carrier_hides(method, rng):
    shifts, time = rng.integers(-30, 31, 40), np.arange(1200)
    strength = np.repeat(rng.uniform(0.1, 1, 40), 40)
    carrier = np.sin(rng.uniform(1.2, 1.9, (40, 1)) * time + rng.uniform(0, 7, (40, 1)))
    traces = open_traces(strength[100 + time - shifts[:, None]] * carrier)
    guide = filters.guide_filters(0.1, None, 16)
    guided, plain = (process(traces, [method(max_shift=70, guide=each)]) for each in (guide, []))
    errors = [np.ptp(np.median(each.sample_offsets, axis=1) - shifts) for each in (guided, plain)]
    assert errors[0] <= 4 < errors[1]
    assert guided.read().samples.min() < -0.8


@METHODS
def test_traces_with_nothing_in_common_are_warned_of(method, rng):
    aligned = process(open_traces(rng.random((60, 400))), [method()])
    (poor,) = (each for each in aligned.warnings if each.code == "poor_alignment")
    assert ("use the elastic method" in poor.message) == (method is Static)


def test_the_output_says_which_traces_were_dropped_and_labels_follow(shifted_copies, rng):
    samples = shifted_copies(rng.integers(-9, 9, 60))
    samples[[12, 13, 59]] = rng.standard_normal((3, 400))
    traces = open_traces(samples, columns={"label": 100 + np.arange(60)}, traces=slice(10, None))
    view = process(traces, [Static(min_quality=0.8), Elastic()])
    batch, kept = view.read(), [row for row in range(10, 59) if row not in (12, 13)]
    assert (
        dropped_traces(view) == view.origin.provenance["processing"][1]["dropped"] == [12, 13, 59]
    )
    assert batch.indices.tolist() == batch.columns["input_trace"].tolist() == kept
    assert (batch.columns["label"] - 100).tolist() == kept
    assert any("left out: 12, 13, 59." in notice.message for notice in view.warnings)
    assert len(alignments(view)) == 2
    before = [line.get_ydata() for line in plot_alignment(view).axes[0].lines]
    assert np.array_equal(before[1], samples[kept[9], 120:281])


@pytest.mark.parametrize(("spoilt", "uneven"), [(slice(0, 60, 2), True), (slice(30), False)])
def test_uneven_dropping_is_warned_of(spoilt, uneven, shifted_copies):
    samples = shifted_copies([0] * 300)
    samples[spoilt] = 1
    view = process(open_traces(samples, groups=np.arange(300) % 2), [Static(min_quality=0.5)])
    assert (len(view), "uneven_dropping" in codes(view)) == (270, uneven)


@METHODS
@pytest.mark.parametrize(("late", "spread", "warns"), [(0, 9, False), (8, 9, True), (0, 0, True)])
def test_timing_that_tells_the_groups_apart_is_warned_of(
    method, late, spread, warns, shifted_copies, rng
):
    shifts = np.concatenate(
        [late + rng.integers(-spread, spread + 1, 60), rng.integers(-9, 10, 60)]
    )
    traces = open_traces(shifted_copies(shifts), groups=np.repeat([0, 1], 60))
    assert ("timing_differs" in codes(process(traces, [method()]))) == warns


@pytest.mark.parametrize("branch", [0, 8])
def test_a_branch_is_warned_of_even_under_a_loose_trigger(branch, shifted_copies, rng):
    (shape,), groups = shifted_copies([0], 800), np.arange(80) % 2
    time = np.arange(100, 700) - rng.integers(-40, 41, (80, 1))
    samples = shape[time - branch * groups[:, None] * (time > 550)]
    samples += 0.1 * rng.standard_normal(samples.shape, np.float32)
    view = process(open_traces(samples, groups=groups), [Elastic()])
    said = [notice.message for notice in view.warnings if notice.code == "timing_differs"]
    assert ["over samples 4" in message for message in said] == [True] * bool(branch)


@METHODS
def test_a_wild_sample_derails_nothing(method, shifted_copies):
    samples = shifted_copies([0, 5] * 15)
    samples[7, 200] = 1e38
    batch = process(open_traces(samples), [method()]).read()
    assert np.isfinite(batch.columns["quality"]).all()
    assert np.delete(batch.columns["quality"], 7).min() > 0.9


@METHODS
def test_traces_of_one_sample_are_left_as_they_are(method, rng):
    samples = rng.standard_normal((20, 1), np.float32)
    assert np.array_equal(process(open_traces(samples), [method()]).read().samples, samples)


@METHODS
def test_only_sets_aligned_alike_share_a_time_base(method, shifted_copies):
    samples = shifted_copies([0, 3, 5, 1])
    views = [process(open_traces(each), [method()]) for each in (samples, samples, samples[1:])]
    first, again, other = (view.origin.provenance["processing"][0]["time_base"] for view in views)
    assert first == again != other


def test_dropped_traces_are_all_listed_but_only_the_first_are_recorded():
    samples = np.tile(np.float32([0, 1, 5, 2, 0, 0]), (20_000, 1))
    samples[::3] = 0
    view = process(open_traces(samples), [Static(reference=1, min_quality=0.5)])
    assert dropped_traces(view) == list(range(0, 20_000, 3))
    assert view.origin.provenance["processing"][1]["dropped"] == list(range(0, 3000, 3))


@METHODS
def test_filled_edges_are_warned_of_and_invent_no_leak(method, shifted_copies, rng):
    samples = shifted_copies(rng.integers(-30, 31, 2000), 200, noise=0.2)
    view = process(open_traces(samples, groups=np.arange(2000) < 1000), [method(max_shift=40)])
    assert codes(view) - {"warped", "shifted"} == {"edges_filled"}
    assert ttest(view).verdict == "not_detected"


@METHODS
def test_too_small_a_largest_shift_is_warned_of(method, shifted_copies):
    view = process(open_traces(shifted_copies(np.arange(-12, 13))), [method(max_shift=8)])
    assert "shift_limit" in codes(view)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Static(window=slice(300, 500)), "within 0:400"),
        (lambda: Static(window=slice(30, 30)), "within 0:400"),
        (lambda: Static(window=slice(500, None)), "window 500:400 does not fit"),
        (lambda: Static(metric="best"), "is no metric"),
        (lambda: Static(reference=5), "from 0 to 4"),
        (lambda: Static(min_quality=1), "no trace of the array reaches"),
        (lambda: Static(min_quality=80), "from -1 to 1"),
        (lambda: Elastic(reference=np.ones(7)), "has 7 samples"),
        (lambda: Elastic(guide=[filters.Decimate(2)]), "keep every sample"),
        (lambda: Elastic(period=float("nan")), "Give 1 or more"),
        (lambda: Elastic(max_shift=0), "Give 1 or more"),
    ],
)
def test_an_alignment_that_cannot_be_done_is_refused(make, words, shifted_copies):
    with pytest.raises(InputError, match=words):
        process(open_traces(shifted_copies([0] * 5)), [make()])


def test_sets_that_were_aligned_apart_are_not_compared_in_silence(rng, tmp_path):
    for name in "ab":
        samples = rng.normal(size=(40, 100)).cumsum(axis=1)
        convert(samples, tmp_path / f"{name}.h5")
        convert(process(samples, [Static()]), tmp_path / f"{name}-aligned.h5")
    for ending, differs in (("-aligned.h5", True), (".h5", False)):
        both = as_two_groups(*(open_traces(tmp_path / f"{name}{ending}") for name in "ab"))
        assert ("processing_differs" in codes(both)) == differs
