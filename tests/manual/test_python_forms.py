"""The forms of argument and result that the Python reference promises."""

import numpy as np
import pytest

from leakgauge.analysis import regress, snr, ttest
from leakgauge.analysis.alignment import RemoveMean, process
from leakgauge.analysis.certification import certify, information
from leakgauge.errors import InputError
from leakgauge.evaluation import compare, emulate, load_config
from leakgauge.evaluation.first_order import verify_layer
from leakgauge.masking import isw_and, parallel_refresh, parse_circuit, verify, verify_circuit
from leakgauge.traces import convert, open_traces

CIRCUIT = "inputs = a b; outputs = y; t = ~{}; y = a & t"
NUMBERED = np.arange(40 * 60).reshape(40, 60)


def test_zooming_in_on_a_reported_sample_keeps_the_leak(rng):
    groups, samples = rng.integers(0, 2, 2_000), rng.normal(size=(2_000, 60))
    samples[:, 30] += groups
    window = open_traces(samples, groups=groups, samples=slice(20, 60))
    assert ttest(window).orders[0].sample == 30
    zoomed = ttest(open_traces(window, samples=slice(25, 35)))
    assert (zoomed.leak_order, zoomed.orders[0].sample) == (1, 30)


@pytest.mark.parametrize(
    ("traces", "samples", "rows", "columns"),
    [
        (slice(12, 16), slice(25, 28), [12, 14, 15], [25, 26, 27]),
        (slice(12), slice(0, 22), [10, 11], [20, 21]),
        (slice(28, 99), slice(48, None), [28, 29], [48, 49]),
        (slice(-2, None), slice(-1, None), [28, 29], [49]),
    ],
)
def test_a_set_that_was_cut_still_counts_from_its_input(traces, samples, rows, columns):
    cut = open_traces(NUMBERED, traces=slice(10, 30), samples=slice(20, 50), skip=13)
    again = open_traces(cut, traces=traces, samples=samples).read()
    assert again.indices.tolist() == rows
    assert np.array_equal(again.samples, NUMBERED[np.ix_(rows, columns)])


def test_sums_are_selected_by_their_first_sample():
    again = open_traces(open_traces(NUMBERED, sum=10), samples=slice(20, 40))
    assert again.read().samples[0].tolist() == [sum(range(20, 30)), sum(range(30, 40))]


def test_a_range_outside_the_cut_is_refused():
    with pytest.raises(InputError, match="which was cut to 20:50"):
        open_traces(open_traces(NUMBERED, samples=slice(20, 50)), samples=slice(10))


@pytest.mark.parametrize("skip", ["1,3:5", [1, range(3, 5)], np.array([4, 3, 1]), ["1", 3, 4]])
def test_traces_are_skipped_by_text_or_by_number(skip):
    assert open_traces(NUMBERED[:6], skip=skip).read().indices.tolist() == [0, 2, 5]


@pytest.mark.parametrize("key", [np.array([1, 255], np.uint8), np.array([1, 255]), [1, 255]])
def test_a_key_may_be_an_array(key):
    assert open_traces(NUMBERED, key=key).column("key").tolist() == [[1, 255]] * 40


def test_paths_and_arrays_are_converted_and_processed(tmp_path):
    convert(NUMBERED, tmp_path / "a.h5")
    convert(tmp_path / "a.h5", tmp_path / "b.npy")
    assert np.array_equal(np.load(tmp_path / "b.npy"), NUMBERED)
    for source in (NUMBERED, tmp_path / "a.h5"):
        assert np.allclose(process(source, [RemoveMean()]).read().samples, np.arange(60) - 29.5)


@pytest.mark.parametrize("analyse", [snr, regress, certify, information])
def test_a_variable_may_be_an_array(analyse, rng):
    labels = rng.integers(0, 4, 2_000)
    samples = rng.normal(size=(2_000, 3)) + np.outer(labels, [0, 1, 0])
    named = analyse(open_traces(samples, columns={"labels": labels}), "labels:0")
    assert analyse(samples, labels).to_json() == named.to_json()


def test_only_a_secure_verdict_is_true():
    assert verify(isw_and(3), "sni")
    assert not verify(parallel_refresh(8), "sni")
    assert verify_circuit(parse_circuit("sound", CIRCUIT.format("b")))
    assert not verify_circuit(parse_circuit("flawed", CIRCUIT.format("a")))
    assert verify_layer("sp-aes")
    assert not verify_layer("sp-aes", "original")


@pytest.mark.parametrize(
    ("masks", "verdict"), [("off", "leak"), (False, "leak"), ("on", "not_detected")]
)
def test_masks_are_switched_as_on_the_command_line(masks, verdict):
    found = emulate("example-fixed", count=2_000, orders=[1], leakage="weight", masks=masks)
    assert found.verdict == verdict


def test_one_value_stands_for_a_list_of_one():
    assert load_config("demo", "campaign.traces=123").campaign.traces == 123
    assert [row.shares for row in compare("rp-aes", shares=2).rows] == [2]
