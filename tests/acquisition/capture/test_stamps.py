"""The rules, on simulated benches whose truth is known."""

import numpy as np
import pytest

from leakgauge.acquisition.capture import batches
from leakgauge.acquisition.capture.time_stamps import StampCheck, TriggerWindow
from leakgauge.traces.formats import wavedesc

PERIOD = 250e-6
# Each target's most inputs in a request, its gaps, and the latency of its link.
TARGETS = {
    "bare metal": (4096, lambda rng, n: PERIOD * rng.normal(1, 1e-4, n), 2e-4),
    "linux": (
        256,
        lambda rng, n: (
            PERIOD * (rng.normal(1, 3e-3, n) + (rng.random(n) < 0.03) * rng.exponential(1, n))
        ),
        2e-4,
    ),
    "two speeds": (256, lambda rng, n: PERIOD * rng.choice([1, 1.7], n), 2e-4),
    "no rhythm": (256, lambda rng, n: PERIOD * (0.1 + rng.exponential(1, n)), 2e-4),
    "simpleserial": (1, lambda rng, n: rng.uniform(8e-3, 9e-3, n), 4e-3),
}


def batch(rng, target, check, count):
    """Return the triggers' times and the host's windows, with requests paced as a capture does."""
    step, gaps, latency = TARGETS[target]
    count = min(count, 30) if step == 1 else count
    step = min(step, batches.IRREGULAR_REQUEST) if check.is_irregular else step
    now, times, windows, each = 1000.0, [], [], np.inf
    for size in [*np.diff([*range(0, count - 1, step), count - 1]), 0]:
        sent = now + (batches.SHORT_PAUSE if size else 2 * (batches.SHORT_PAUSE + each))
        triggers = sent + latency * (0.5 + rng.exponential()) + np.cumsum(gaps(rng, size or 1))
        now = triggers[-1] + latency * (0.5 + rng.exponential())
        times.extend(triggers)
        windows.append(TriggerWindow(int(size or 1), sent, now))
        each = min(each, (now - sent) / (size or 1))
    return np.array(times), windows


def stamps(times):
    """The scope's clock starts at the first trigger, and is 100 ppm fast."""
    return (times - times[0]) * 1.0001


def trained(rng, target, count):
    check = StampCheck()
    for _ in range(5):
        times, windows = batch(rng, target, check, count)
        check.fault(stamps(times), windows)
    return check


@pytest.mark.parametrize("count", [3, 40, 400])
@pytest.mark.parametrize(
    ("target", "most"),
    [("bare metal", 0), ("simpleserial", 0), ("no rhythm", 5), ("two speeds", 12), ("linux", 15)],
)
def test_sound_batches_are_seldom_or_never_refused(rng, target, most, count):
    check, refused = trained(rng, target, count), 0
    for _ in range(60):
        times, windows = batch(rng, target, check, count)
        refused += check.fault(stamps(times), windows) is not None
    assert refused <= most


@pytest.mark.parametrize(
    ("target", "most"),
    [("bare metal", 0), ("simpleserial", 0), ("linux", 4), ("two speeds", 20), ("no rhythm", 30)],
)
def test_shifted_labels_are_caught(rng, target, most):
    check, unseen = trained(rng, target, 300), 0
    for _ in range(200):
        times, windows = batch(rng, target, check, 300)
        check.fault(stamps(times), windows)
        missed, extra = rng.integers(len(times)), rng.uniform(windows[0].sent, windows[-1].answered)
        seen = np.sort([*np.delete(times, missed), extra])
        if np.count_nonzero(seen != times) > 1:
            unseen += check.fault(stamps(seen), windows) is None
    assert unseen <= most


@pytest.mark.parametrize("target", TARGETS)
def test_a_whole_batch_that_is_one_place_out_is_caught(rng, target):
    check = trained(rng, target, 100)
    for _ in range(20):
        times, windows = batch(rng, target, check, 100)
        seen = np.append(times[1:], times[-1] + times[2] - times[1])
        assert "not triggered while its input" in check.fault(stamps(seen), windows)


@pytest.mark.parametrize("times", [[0, 0, 0], [0, 2, 1], [0, 1, np.nan]])
def test_stamps_that_do_not_rise_are_refused(times):
    assert "do not rise" in StampCheck().fault(np.array(times), [TriggerWindow(3, 0, 10)])


def test_the_irregular_stamps_of_a_real_sequence_pass(shared_data):
    block = (shared_data / "trc_lobis" / "pulse_sequence.trc").read_bytes()
    times = wavedesc.read_trigger_times(block, wavedesc.parse_descriptor(block, ""), "")[:, 0]
    check = StampCheck()
    assert check.fault(times, [TriggerWindow(20, 5.0, 5.001 + times[-1])]) is None
    assert check.is_irregular
