import signal
import socket
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from leakgauge.acquisition import CaptureConfig, capture
from leakgauge.acquisition.capture import acquirer
from leakgauge.acquisition.capture.inputs import CampaignInputs
from leakgauge.acquisition.drivers.lecroy import LeCroyScope
from leakgauge.acquisition.instruments import Ability
from leakgauge.acquisition.virtual import target as virtual_target
from leakgauge.acquisition.virtual.digitiser import FrontPanel
from leakgauge.acquisition.virtual.scope import VirtualScope
from leakgauge.acquisition.virtual.target import VirtualTarget
from leakgauge.errors import BenchError

# Each batch of 50 is two requests, so this one opens the third.
THIRD_BATCH = 4
HASTY = {"timeout": 0.5}


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(acquirer, "FIRST_WAIT", 0.005)


@pytest.fixture
def survives(quiet, folder, load, labels_match):
    """Capture, and check that exactly the traces asked for are there, each with its own input."""

    def check(**sections):
        config = quiet(**sections)
        result, stored = capture(config, folder), load(folder)
        assert len(stored.traces) == result.n_traces == config.campaign.traces
        assert labels_match(stored)
        inputs = CampaignInputs.of(config.campaign, 16, 16).columns(0, result.n_traces)
        assert np.array_equal(stored.plaintext, inputs["plaintext"])
        assert stored.provenance["retries"]["total"] == result.retries
        return result

    return check


def hang_up(*_):
    raise ConnectionError


def miss(trigger, scope, signal):
    trigger(scope, signal[1:])


def stray(trigger, scope, signal):
    trigger(scope, np.vstack([np.zeros_like(signal[:1]), signal]))


def glitch(encrypt, target, request):
    ciphertexts = encrypt(target, request)
    ciphertexts[0, 15] ^= 1
    return ciphertexts


FAULTS = {
    "missed_trigger": (0.01, "missed_trigger"),
    "extra_trigger": (0.01, "extra_trigger"),
    "wrong_ciphertext": (0.01, "wrong_ciphertext"),
    "stall": (0.1, "connection"),
    "cut_connection": (0.1, "connection"),
    "reboot": (0.15, "connection"),
    "short_segments": (0.2, "waveform"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_of_the_virtual_bench_leaves_exactly_the_traces_asked_for(survives, codes, name):
    chance, cause = FAULTS[name]
    patience = {"timeout": 0.3} if name == "stall" else {}
    result = survives(
        campaign={"traces": 400}, virtual={name: chance}, scope=patience, target=patience
    )
    assert result.retries_by_cause[cause] > 0
    assert codes(result) == []


@pytest.mark.slow
def test_a_long_campaign_survives_all_faults_at_once(survives):
    chances = dict.fromkeys(FAULTS, 0.01) | {"stall": 0.002}
    campaign = {"traces": 6000, "batch": 20}
    assert survives(campaign=campaign, virtual=chances, scope=HASTY, target=HASTY).retries


@pytest.mark.parametrize("max_inputs", [1, 4096])
def test_a_missed_and_an_extra_trigger_that_cancel_are_caught(survives, monkeypatch, max_inputs):
    monkeypatch.setattr(virtual_target, "MAX_INPUTS", max_inputs)
    pending, as_seen = [], VirtualScope._as_seen

    def cancelling(scope, signal, beats):
        """In each full batch, lose the 10th trigger and add one after the 30th."""
        armed = scope._armed
        pending[:] = pending if armed.count else []
        numbers = np.arange(len(pending), len(pending) + len(beats))
        pending.extend(numbers)
        if armed.capacity == 50:
            rows = np.repeat(np.arange(len(beats)), 1 - (numbers == 9) + (numbers == 29))
            signal, beats = signal[rows], rows + 0.4 * (np.diff(rows, prepend=-1) == 0)
        return as_seen(scope, signal, beats)

    monkeypatch.setattr(VirtualScope, "_as_seen", cancelling)
    assert set(survives().retries_by_cause) == {"time_stamps"}


def test_without_time_stamps_a_bench_with_both_faults_goes_trace_by_trace(
    quiet, folder, codes, fault, monkeypatch
):
    def read(scope, original=LeCroyScope.read):
        return replace(original(scope), trigger_times=None)

    monkeypatch.setattr(LeCroyScope, "read", read)
    fault(VirtualScope, "trigger", 0, miss)
    fault(VirtualScope, "trigger", 2, stray)
    sizes = []
    for traces in (30, 40):  # The second run meets no fault, and must not forget the first's.
        result = capture(
            quiet(campaign={"traces": traces}),
            folder,
            resume=True,
            watch=lambda seen: sizes.append(len(seen.batch.samples)),
        )
        assert codes(result) == ["time_stamps_unchecked", "labels_at_risk"]
    assert sizes == [7] + [1] * 33


def test_time_stamps_that_stop_coming_in_mid_run_are_not_called_checked(
    survives, fault, codes, folder, load
):
    fault(LeCroyScope, "read", 1, lambda read, scope: replace(read(scope), trigger_times=None))
    assert codes(survives()) == ["time_stamps_unchecked"]
    assert load(folder).provenance["time_stamps_checked"] is False


def test_a_scope_of_one_segment_that_never_says_it_has_finished_is_served(
    survives, monkeypatch, codes
):
    monkeypatch.setattr(LeCroyScope, "set_segments", lambda *_: 1)
    monkeypatch.setattr(LeCroyScope, "has_finished", lambda _: False)
    monkeypatch.setattr(LeCroyScope, "read", LeCroyScope._fetch)
    result = survives(campaign={"traces": 30}, scope=HASTY)
    assert (result.retries, codes(result)) == (0, [])


def test_a_scope_that_has_become_slow_to_finish_is_waited_for(survives, fault):
    ready = {}

    def slowly(has_finished, scope):
        now = time.monotonic()
        acquisition = ready.setdefault("at", now + 0.15)
        return now >= acquisition and has_finished(scope)

    fault(LeCroyScope, "arm", 0, lambda arm, scope: (ready.clear(), arm(scope)), lasting=True)
    fault(LeCroyScope, "has_finished", 0, slowly, lasting=True)
    assert survives(campaign={"traces": 12}).retries < 12


@pytest.mark.parametrize(
    ("owner", "name", "call", "act", "cause", "again"),
    [
        (VirtualScope, "trigger", THIRD_BATCH, miss, "missed_trigger", 50),
        (VirtualScope, "trigger", THIRD_BATCH + 1, miss, "missed_trigger", 50),
        (VirtualScope, "trigger", THIRD_BATCH, stray, "extra_trigger", 50),
        (VirtualScope, "trigger", 5, lambda _, it, __: it.execute("STOP"), "segment_count", 50),
        (VirtualTarget, "encrypt", THIRD_BATCH, glitch, "wrong_ciphertext", 1),
        (VirtualTarget, "encrypt", THIRD_BATCH, hang_up, "connection", 50),
        (VirtualScope, "_waveform", 2, hang_up, "connection", 50),
    ],
)
def test_one_fault_costs_one_retry_and_never_shifts_labels(
    survives, fault, owner, name, call, act, cause, again
):
    fault(owner, name, call, act)
    result = survives()
    assert (result.retries_by_cause, sum(result.retries_by_group)) == ({cause: 1}, again)


def test_batches_shrink_after_a_failure_and_grow_back(quiet, folder, fault):
    sizes = []
    fault(VirtualScope, "trigger", 2, miss)
    fault(VirtualScope, "trigger", 4, miss)
    config = quiet(campaign={"traces": 260})
    capture(config, folder, watch=lambda seen: sizes.append(len(seen.batch.samples)))
    assert sizes == [50, 12, 12, 12, 24, 24, 24, 48, 48, 6]


@pytest.mark.parametrize(
    ("owner", "name", "call", "act", "message"),
    [
        (VirtualScope, "trigger", THIRD_BATCH, miss, "missed a trigger.* Check the trigger wire"),
        (VirtualTarget, "encrypt", THIRD_BATCH, glitch, "wrong ciphertext for trace 100: "),
        (VirtualTarget, "encrypt", THIRD_BATCH, hang_up, "lost the connection to the target"),
        (VirtualScope, "_waveform", 2, hang_up, r"the scope .* during 'C1:WF\? ALL'"),
    ],
)
def test_endless_failure_ends_with_advice_and_keeps_what_was_taken(
    quiet, folder, fault, load, labels_match, owner, name, call, act, message
):
    fault(owner, name, call, act, lasting=True)
    config = quiet(campaign={"retry_timeout": 0.1}, scope=HASTY)
    with pytest.raises(BenchError, match=f"{message}.* Gave up after .*retry_timeout") as caught:
        capture(config, folder)
    assert f"The 100 traces before that are sealed in {folder}; go on" in str(caught.value)
    assert "\n" not in str(caught.value)
    assert len(load(folder).traces) == 100
    assert labels_match(load(folder))


def test_waits_double_up_to_a_limit_and_long_ones_are_reported(caplog, monkeypatch):
    monkeypatch.undo()

    class Halt:
        sleep = (waits := []).append

    patience = acquirer.RetryLimit(Halt, attempts=4, seconds=3600)
    for _ in range(14):
        patience.fail(BenchError("no scope."), back_off=True)
    assert Halt.waits == pytest.approx([0, *(0.05 * 2**step for step in range(10)), 30, 30, 30])
    assert caplog.messages[0] == "warning: no scope. Trying again in 0.8 s."


def test_faults_that_favour_one_group_give_a_warning(survives, fault, rng, codes):
    def only_if_fixed(encrypt, target, request):
        ciphertexts = encrypt(target, request)
        fixed = (request.plaintexts[:, :2] == (0xDA, 0x39)).all(axis=1)
        ciphertexts[fixed & (rng.random(len(fixed)) < 0.2), 0] ^= 1
        return ciphertexts

    fault(VirtualTarget, "encrypt", 0, only_if_fixed, lasting=True)
    result = survives()
    assert codes(result) == ["uneven_retries"]
    assert result.retries_by_group[1] == 0


@pytest.mark.parametrize(("chances", "warned"), [((0.05, 0.05), False), ((0.1, 0.0), True)])
def test_whole_batches_lost_to_one_groups_triggers_are_told_from_even_loss(rng, chances, warned):
    groups, tally = rng.integers(0, 2, 10_000), acquirer.RetryCounts()
    for start in range(0, len(groups), 5):
        batch = groups[start : start + 5]
        while (rng.random(5) < np.take(chances, batch)).any():
            tally.fail("missed_trigger", np.arange(start, start + 5))
        tally.settle(5, batch)
    assert tally.total > 500
    assert bool(list(tally.notices())) == warned


@pytest.mark.parametrize(
    "command",
    [
        "C1:VDIV 1V",
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in ("TDIV 50NS", "C1:OFST 9MV", "CFMT DEF9,WORD,BIN")
        ),
    ],
)
def test_a_knob_turned_in_mid_campaign_is_turned_back(survives, fault, command):
    fault(LeCroyScope, "arm", 2, lambda arm, scope: (scope._link.write(command), arm(scope)))
    assert set(survives().retries_by_cause) == {"waveform"}


def test_after_a_reboot_the_scope_gets_back_even_what_the_config_left_to_its_knobs(
    quiet, folder, fault, load, monkeypatch
):
    def turned(scope, *arguments, start=VirtualScope.__init__):
        start(scope, *arguments)
        scope.execute("TRDL -92NS")  # No waveform's scale would betray its loss.

    monkeypatch.setattr(VirtualScope, "__init__", turned)
    fault(VirtualScope, "_waveform", 2, lambda _, scope, *__: (scope._power_on(), hang_up()))
    assert capture(quiet(scope={"offset": 0.01}), folder).retries == 1
    stored = load(folder)
    assert stored.provenance["instrument"]["trigger_delay"] == -92e-9
    assert len(np.unique(stored.traces[stored.group == 0], axis=0)) == 1


def test_a_target_that_comes_back_as_another_is_not_measured(quiet, folder, fault):
    def swap(_, target, __):
        target.hello = replace(target.hello, shares=2)
        hang_up()

    fault(VirtualTarget, "encrypt", THIRD_BATCH, swap)
    with pytest.raises(BenchError, match="shares as '2', where .* '1'.* The 100 traces"):
        capture(quiet(campaign={"retry_timeout": 0}), folder)


@pytest.mark.parametrize("length", [199, 201])
def test_segments_of_another_length_than_asked_do_not_drift(
    survives, folder, load, monkeypatch, length
):
    monkeypatch.setattr(FrontPanel, "n_samples", length)
    monkeypatch.setattr(FrontPanel, "first_sample", 0)
    survives(scope={"seconds_per_division": 20e-9})
    assert load(folder).traces.shape == (200, length)


def test_a_bench_that_never_triggers_fails_in_the_trial_and_leaves_no_folder(quiet, folder):
    with pytest.raises(BenchError, match="missed a trigger.* 4 attempts. No traces were stored"):
        capture(quiet(scope={"timeout": 0.2, "trigger_level": 5.0}), folder)
    assert not folder.parent.exists()


def test_a_failed_capture_keeps_the_campaign_it_was_to_replace(quiet, folder, load, fault):
    capture(quiet(), folder)
    fault(VirtualTarget, "encrypt", 0, hang_up, lasting=True)
    with pytest.raises(BenchError, match="No traces were stored"):
        capture(quiet(campaign={"retry_timeout": 0}), folder, overwrite=True)
    assert len(load(folder).traces) == 200


@pytest.mark.parametrize(
    ("hello", "campaign", "profiling", "message"),
    [
        ({"cipher": "present-80", "block_bytes": 8}, {}, None, "'present-80' with 8-byte blocks"),
        ({"abilities": Ability(0)}, {}, 100, "cannot turn its masks off"),
        ({"abilities": Ability(0)}, {"first_round_only": True}, None, "first_round_only out"),
        ({"abilities": Ability(0)}, {"kind": "fixed-vs-random-key"}, None, "a key with each"),
        ({}, {"record_masks": True}, None, "leave campaign.record_masks out"),
    ],
)
def test_an_unsuitable_target_is_refused_before_writing(
    quiet, folder, monkeypatch, hello, campaign, profiling, message
):
    def announce(target, connection, serve=VirtualTarget.serve):
        target.hello = replace(target.hello, **hello)
        serve(target, connection)

    monkeypatch.setattr(VirtualTarget, "serve", announce)
    with pytest.raises(BenchError, match=message):
        capture(quiet(campaign=campaign), folder, profiling_traces=profiling)
    assert not folder.parent.exists()


def test_a_refused_connection_names_the_key_to_check(bench, folder):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        config = CaptureConfig(
            scope={"address": bench.scope_address},
            target={"address": f"127.0.0.1:{deaf.getsockname()[1]}"},
        )
        with pytest.raises(
            BenchError, match="cannot connect to the target .*refused.* target.addr"
        ):
            capture(config, folder)
    assert not folder.parent.exists()


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_while_the_scope_stalls_keeps_whole_batches_and_nothing_else(
    quiet, folder, fault, load, labels_match
):
    def stall(*_):
        main = threading.main_thread().ident
        threading.Timer(0.2, signal.pthread_kill, (main, signal.SIGINT)).start()
        return b""

    fault(VirtualScope, "_waveform", 2, stall)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as interrupt:
            capture(quiet(scope={"timeout": 86_400}), folder)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert [path.name for path in folder.iterdir()] == ["000000.h5"]
    assert len(load(folder).traces) == 100
    assert "100" in interrupt.value.__notes__[0].split()
    assert labels_match(load(folder))
