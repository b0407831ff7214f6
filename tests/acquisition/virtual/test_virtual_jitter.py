import numpy as np
import pytest

from leakgauge.acquisition.cipher import AES
from leakgauge.acquisition.instruments import Request
from leakgauge.acquisition.virtual.config import VirtualConfig
from leakgauge.acquisition.virtual.jitter import Jitter, JitteredPulses
from leakgauge.acquisition.virtual.signal import (
    LeakageModel,
    MaskedCipher,
    ModelledProbe,
    make_signal,
)
from leakgauge.analysis import ttest
from leakgauge.ciphers import aes
from leakgauge.traces import open_traces

KEY = np.zeros(16, np.uint8)
SEED = np.random.SeedSequence


def request(output, count, masks_off=False):
    return Request(np.full((count, 16), aes.INVERSE_SBOX[output], np.uint8), KEY, masks_off)


def marked_times(trigger=0, drift=0, interrupts=0):
    """Return where the first and the last cycle of a device lie, against where they are due."""
    pulses = JitteredPulses(Jitter(trigger, drift, interrupts, 8), 100, 1, SEED(1).spawn(2))
    levels, traces = np.zeros((2000, 100)), np.zeros((2000, pulses.n_samples), np.float32)
    levels[:, 0], levels[:, -1] = 1e4, -1e4
    pulses.add(traces, levels, 1, masks_off=False)
    due = pulses.first_sample + 4
    return traces.argmax(axis=1) - due, traces.argmin(axis=1) - due - 99 * 8


def test_the_trigger_moves_a_whole_trace_by_at_most_the_jitter():
    first, last = marked_times(trigger=20)
    assert (first.min(), first.max()) == (-20, 20)
    assert np.abs(last - first).max() <= 1


def test_drift_stretches_a_trace_by_at_most_its_ratio():
    first, last = marked_times(drift=0.02)
    assert 0.015 < np.abs(last - first).max() / 800 <= 0.021


def test_interrupts_of_two_to_eight_cycles_meet_their_share_of_traces():
    _, last = marked_times(interrupts=0.8)
    assert set(last / 8) == {0, 2, 3, 4, 5, 6, 7, 8}
    assert np.mean(last > 0) == pytest.approx(0.8, abs=0.03)


def test_jitter_alone_brings_drift_and_interrupts_and_each_can_be_set():
    assert VirtualConfig(jitter=5).timing() == Jitter(5, 0.02, 0.8, 6)
    assert VirtualConfig(jitter=5, drift=0, interrupts=0).timing() == Jitter(5, 0, 0, 6)
    assert VirtualConfig(drift=0.01).timing() == Jitter(0, 0.01, 0, 6)
    assert isinstance(make_signal(VirtualConfig(), SEED(0)), LeakageModel)


def test_jittered_traces_are_the_same_however_they_are_batched():
    whole, pieces = (make_signal(VirtualConfig(jitter=9), SEED(3)) for _ in range(2))
    parts = [pieces.run(request(7, count))[1] for count in (1, 12, 7)]
    assert np.array_equal(np.vstack(parts), whole.run(request(7, 20))[1])


@pytest.mark.parametrize("jitter", [None, Jitter(300, 0.2, 1, 4)])
@pytest.mark.parametrize("noise", [0, 0.5, 40, 1e6])
@pytest.mark.parametrize("shares", [1, 4, 32])
def test_the_probe_never_clips(shares, noise, jitter):
    probe = ModelledProbe(MaskedCipher(AES, shares, SEED(0)), noise, jitter, SEED(1))
    for output, masks_off in ((0, False), (255, False), (255, True)):
        assert np.abs(probe.run(request(output, 50, masks_off))[1]).max() < 126


@pytest.mark.parametrize("jitter", [None, Jitter(0, 0, 0, 4)])
@pytest.mark.parametrize(
    ("shares", "noise"),
    [
        (4, 0),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [(2, 0), (3, 0), (3, 0.1), (4, 0.3)]
        ),
    ],
)
def test_rounding_the_probes_signal_invents_no_lower_order(shares, noise, jitter):
    probe = ModelledProbe(MaskedCipher(AES, shares, SEED(0)), noise, jitter, SEED(1))
    codes = np.vstack([np.rint(probe.run(request(x, 3000))[1]) for x in (0, 255)])
    traces = open_traces(codes.astype(np.int8), groups=np.repeat([0, 1], 3000))
    assert ttest(traces).leak_order == shares
