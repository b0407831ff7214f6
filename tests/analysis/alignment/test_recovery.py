import numpy as np
import pytest

from leakgauge.analysis import ttest
from leakgauge.analysis.alignment.steps import Elastic, Static, process
from leakgauge.ciphers import aes
from leakgauge.evaluation import evaluate, load_config
from leakgauge.traces import open_traces

PLAIN = {"max_order": 1, "tests": ["samples"]}


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("method", ["static", pytest.param("elastic", marks=pytest.mark.slow)])
def test_real_traces_give_up_their_shifts_and_every_key_byte(
    method, leakgauge, shared_data, manifest
):
    project = shared_data / "cw_jitter" / "jittertime.cwp"
    ran = leakgauge(
        "align", project, "--method", method, "--max-shift", 800, "-o", "a.h5", "--json"
    )
    assert (ran.json["n_traces"], ran.json["dropped"]) == (50, [])
    assert {each["code"] for each in ran.json["warnings"]} <= {"warped", "shifted", "edges_filled"}
    batch = open_traces("a.h5").read()
    if method == "static":
        assert np.ptp(batch.columns["shift"] - manifest["cw_jitter"]["alignment"]["shifts"]) == 0
    outputs = aes.SBOX[batch.columns["plaintext"] ^ batch.columns["key"]]
    weights = np.unpackbits(outputs[..., None], axis=2).sum(axis=2)
    x, y = ((each - each.mean(axis=0)) / each.std(axis=0) for each in (weights, batch.samples))
    assert np.abs(x.T @ y / 50).max(axis=1).min() >= 0.7


@pytest.mark.parametrize("count", [4000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_warping_restores_an_order_2_leak_and_invents_none(count, pulse_traces, rng):
    jittered = pulse_traces(count)
    warped = process(jittered, [Elastic()]).read()
    elastic = ttest(open_traces(warped.samples, groups=warped.columns["group"]))
    shuffled = ttest(open_traces(warped.samples, groups=rng.permutation(warped.columns["group"])))
    still = ttest(pulse_traces(count, jitter=False), tests=["samples"])
    static = ttest(process(jittered, [Static()]), tests=["samples"])
    peaks = [np.abs(each.t).max(axis=1) for each in (still, elastic, static)]
    assert peaks[1][1] >= max(0.7 * peaks[0][1], 2 * peaks[2][1])
    assert elastic.leak_order == 2
    assert shuffled.verdict == "not_detected"


@pytest.mark.usefixtures("undrawn")
def test_a_saved_warp_warns_in_every_later_report(leakgauge, pulse_traces, tmp_path):
    batch = pulse_traces(200).read()
    np.save("raw.npy", batch.samples)
    np.save("labels.npy", batch.columns["group"])
    ran = leakgauge("align", "raw.npy", "--groups", "labels.npy", "--guide-high", 0.4, "-o", "b.h5")
    assert "clock period: 8 samples (found)" in ran.out
    leakgauge("convert", "b.h5", "--samples", ":", "-o", "copy.h5")
    leakgauge("convert", "raw.npy", "--groups", "labels.npy", "-o", "a.h5")
    for names, times in ((["a.h5"], 0), (["copy.h5"], 1), (["a.h5", "b.h5"], 1)):
        assert [each.code for each in open_traces(names).warnings].count("warped") == times
    leakgauge("ttest", "b.h5", "-o", "report")
    page = (tmp_path / "report" / "report.html").read_text(encoding="utf-8")
    assert page.count("warping can lower a leak") == page.count("have no data once aligned") == 1
    assert "guide: band-pass high 0.4" in " ".join(page.split())


@pytest.mark.usefixtures("undrawn")
def test_a_timing_leak_that_alignment_hid_is_named_by_a_later_test(leakgauge, shifted_copies):
    np.save("raw.npy", shifted_copies([0, 7] * 40))
    np.save("labels.npy", [0, 1] * 40)
    leakgauge("align", "raw.npy", "--groups", "labels.npy", "--method", "static", "-o", "a.h5")
    later = leakgauge("ttest", "a.h5", "--samples", "20:380", "--json").json
    assert later["verdict"] != "leak"
    assert "timing_differs" in [each["code"] for each in later["warnings"]]


def test_the_command_lists_dropped_traces_and_takes_a_reference_file(
    leakgauge, shifted_copies, tmp_path
):
    samples = shifted_copies([0, 3, 0, -5, 9])
    samples[2] = 0
    np.save("raw.npy", samples[:4])
    np.save("model.npy", samples[4:])
    words = "--method", "static", "--reference", "model.npy", "--min-quality", 0.5, "--json"
    assert leakgauge("align", "raw.npy", *words, "-o", "a.h5").json["dropped"] == [2]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    saved = open_traces("a.h5").read().columns
    assert (saved["shift"].tolist(), saved["input_trace"].tolist()) == ([-9, -6, -14], [0, 1, 3])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-o", "taken.h5"], "taken.png exists"),
        (["-o", "a.npy"], "End it in .h5"),
        (["-o", "a.h5", "--window", "1:9"], "--window does nothing"),
        (["-o", "a.h5", "--method", "static", "--period", 4], "--period does nothing"),
        (["-o", "a.h5", "--reference", "raw.npy", "--reference-trace", 0], "Keep one"),
        (["-o", "a.h5", "--method", "rigid"], "rigid"),
        (["-o", "a.h5", "--method", "static", "--metric", "best"], "best"),
        (["-o", "a.h5", "--reference", ""], "reference"),
        (["-o", "a.h5", "--guide-low", 1e6], "sample rate"),
    ],
)
def test_a_refused_command_writes_nothing(words, cause, leakgauge, shifted_copies, tmp_path):
    np.save("raw.npy", shifted_copies([0, 3]))
    (tmp_path / "taken.png").write_text("mine")
    leakgauge("align", "raw.npy", *words).refused(cause)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["raw.npy", "taken.png"]


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize(
    ("shares", "count"), [(2, 1000), pytest.param(4, 200_000, marks=pytest.mark.slow)]
)
def test_the_packaged_config_finds_the_order_that_jitter_hid(shares, count, tmp_path):
    config = load_config("jitter", [f"virtual.shares={shares}", f"campaign.traces={count}"])
    assert evaluate(config, tmp_path).ttest.leak_order == shares
    assert (tmp_path / "figures" / "alignment.png").exists()
    assert ttest(tmp_path / "traces").verdict == "not_detected"


def clocked(rng, pattern, count=1_000):
    """Pulses of 40 ± `pattern`, at most two samples late, with a leak in one of them."""
    groups, time = rng.integers(0, 2, count), np.arange(700) + rng.integers(0, 3, (count, 1))
    heights = np.tile(rng.uniform(40 - pattern, 40 + pattern, 71), (count, 1))
    heights[:, 30] += 2 * groups
    pulses = np.take_along_axis(heights, time // 10, 1) * np.exp(-((time % 10 - 4) ** 2) / 3)
    return open_traces(rng.normal(pulses, 2.5), groups=groups)


@pytest.mark.parametrize("method", [Static, pytest.param(Elastic, marks=pytest.mark.slow)])
@pytest.mark.parametrize("pattern", [0, 1, 10])
def test_cycles_that_look_alike_put_the_verdict_in_doubt(method, pattern, rng):
    aligned = process(clocked(rng, pattern), [method()])
    astray = np.mean(np.abs(np.median(aligned.sample_offsets, axis=1)) > 5)
    assert astray == 0
    caveats = ttest(aligned, **PLAIN).caveats
    assert "ambiguous_alignment" in caveats if pattern < 10 else caveats == ()


def test_cycles_that_look_alike_keep_their_leak_and_the_advice_ends_the_doubt(rng):
    traces = clocked(rng, 0)
    wide, narrow = (ttest(process(traces, [Static(max_shift=most)]), **PLAIN) for most in (None, 3))
    assert (wide.leak_order, narrow.leak_order, narrow.caveats) == (1, 1, ())
    assert any("now 128, just above the real jitter" in each.message for each in wide.warnings)


def test_a_search_that_is_too_narrow_puts_the_verdict_in_doubt(rng):
    late = np.arange(700) + rng.integers(0, 80, (300, 1))
    pulses = rng.uniform(30, 50, 80)[late // 10] * np.exp(-((late % 10 - 4) ** 2) / 3)
    narrow, wide = (process(rng.normal(pulses), [Static(max_shift=most)]) for most in (20, 60))
    groups = rng.integers(0, 2, 300)
    assert "shift_limit" in ttest(narrow, groups, **PLAIN).caveats
    assert ttest(wide, groups, **PLAIN).caveats == ()
