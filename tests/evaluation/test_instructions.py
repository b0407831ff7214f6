import numpy as np
import pytest
from scipy import stats

from leakgauge.acquisition import CaptureConfig, capture
from leakgauge.analysis import ttest
from leakgauge.analysis.alignment.filters import MovingAverage
from leakgauge.evaluation import emulate
from leakgauge.evaluation.instructions import instruction_namer
from leakgauge.traces import convert, open_traces

FIRMWARE = {"firmware": "neon-aes-4", "profile": "lean", "leakage": "distance", "noise": 0}
PLAINTEXT = "53711735dbf99fbd4066042ac8ee8ca2"
STEADY_CLOCK = {"jitter": 0.01, "drift": 0, "interrupts": 0, "samples_per_cycle": 4}


def take(folder, traces=20, scope=None, unmasked=None, **virtual):
    campaign = {"traces": traces, "seed": 1, "fixed_plaintext": PLAINTEXT}
    config = CaptureConfig(campaign=campaign, scope=scope or {}, virtual=virtual)
    capture(config, folder, profiling_traces=unmasked)
    return open_traces(folder)


@pytest.fixture(scope="module")
def emulation():
    return emulate(
        "neon-aes-4",
        profile="lean",
        leakage="distance",
        fixed=[PLAINTEXT],
        count=20_000,
        orders=[2],
        together=False,
    )


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return take(tmp_path_factory.mktemp("plain"), **FIRMWARE)


def text(entry):
    return f"`{entry.instruction}` ({entry.source})"


@pytest.mark.parametrize(
    "scope",
    [
        pytest.param({}, marks=pytest.mark.slow),
        {"seconds_per_division": 1e-7, "trigger_delay": -463e-9},
        pytest.param(
            {"seconds_per_division": 1e-7, "trigger_delay": -611e-9}, marks=pytest.mark.slow
        ),
        {"seconds_per_division": 5e-7, "trigger_delay": 2.4e-6, "trigger_slope": "falling"},
    ],
    ids=["plain", "presamples", "delayed", "falling"],
)
def test_the_captured_leak_is_named_as_emulate_blames_it(scope, emulation, tmp_path):
    traces = take(tmp_path, 6000, scope, **FIRMWARE)
    [found] = ttest(
        open_traces(traces, samples=slice(30, None)), orders=[2], tests=["samples"]
    ).orders
    assert found.leak
    blamed = {text(each.entry) for each in emulation.culprits if each.order == 2}
    assert instruction_namer(traces)(found.sample) in blamed


def test_each_sample_is_a_step_of_the_emulation_until_the_round_ends(plain, emulation):
    name_of, steps = instruction_namer(plain), emulation.traces.n_samples
    assert [name_of(at) for at in range(steps)] == [
        text(emulation.listing[at]) for at in range(steps)
    ]
    assert (name_of(-1), name_of(steps)) == (None, None)


@pytest.mark.parametrize(
    "timing", [pytest.param({}, marks=pytest.mark.slow), {"drift": 2e-5, "samples_per_cycle": 7}]
)
def test_a_pulse_is_named_after_the_instruction_whose_data_it_shows(timing, emulation, tmp_path):
    """With the masks off, both benches leak the same values."""
    steps = take(tmp_path / "steps", unmasked=300, **FIRMWARE).read().samples
    scope = {"seconds_per_division": 1e-7, "trigger_delay": -0.55e-6}
    pulses = take(tmp_path / "pulses", 20, scope, 300, **FIRMWARE, **STEADY_CLOCK | timing)
    name_of, samples, checked = instruction_namer(pulses), pulses.read().samples, 0
    varying = np.flatnonzero(steps.std(axis=0) > 0)
    standard = stats.zscore(steps[:, varying].astype(float))
    for sample in filter(name_of, range(pulses.n_samples)):
        likeness = stats.zscore(samples[:, sample].astype(float)) @ standard / len(standard)
        if likeness.max() > 0.5:
            alike = varying[likeness > likeness.max() - 0.1].tolist()
            assert name_of(sample) in {text(emulation.listing[step]) for step in alike}
            checked += 1
    assert checked > 50


def test_a_window_of_samples_still_counts_from_the_start_of_the_input(plain, emulation):
    name_of = instruction_namer(open_traces(plain, samples=slice(100, 200)))
    assert name_of(150) == text(emulation.listing[150])


@pytest.mark.parametrize(
    "virtual",
    [{"shares": 2}, FIRMWARE | {"jitter": 5}, FIRMWARE | {"drift": 0.1}],
    ids=["no firmware", "jitter", "drift"],
)
def test_no_instruction_is_named_without_firmware_or_steady_timing(virtual, tmp_path):
    assert set(map(instruction_namer(take(tmp_path, **virtual)), range(2000))) == {None}


def test_no_instruction_is_named_once_samples_are_mixed_or_counted_anew(plain, tmp_path):
    convert(open_traces(plain, samples=slice(100, None)), tmp_path / "copy.h5")
    others = open_traces(tmp_path / "copy.h5"), open_traces(plain, sum=2), open_traces([[1, 2]])
    for traces in (*others, MovingAverage(3).view(plain)):
        assert instruction_namer(traces)(150) is None
