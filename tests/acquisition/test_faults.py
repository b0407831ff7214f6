import signal
import socket
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from leakgauge.acquisition import CaptureConfig, capture
from leakgauge.acquisition.drivers.lecroy import LeCroy
from leakgauge.acquisition.instruments import Ability
from leakgauge.acquisition.virtual.digitiser import Panel
from leakgauge.acquisition.virtual.scope import VirtualScope
from leakgauge.acquisition.virtual.target import VirtualTarget
from leakgauge.errors import BenchError

# The trial sends one request and each batch two, so this one opens the third batch of 50.
THIRD_BATCH = 5
HASTY = {"timeout": 0.5}


@pytest.fixture
def stops_after_two_batches(quiet, folder, load, labels_match):
    def check(message, **sections):
        with pytest.raises(BenchError, match=message) as caught:
            capture(quiet(**sections), folder)
        assert str(caught.value).endswith(f"The 100 traces before that are sealed in {folder}.")
        assert "\n" not in str(caught.value)
        stored = load(folder)
        assert len(stored.traces) == 100
        assert labels_match(stored)

    return check


@pytest.mark.parametrize("missed", [[0], [17], slice(None)], ids=["first", "middle", "all"])
def test_a_missed_trigger_never_shifts_labels(fault, stops_after_two_batches, missed):
    def miss(trigger, scope, signal):
        trigger(scope, np.delete(signal, missed, axis=0))

    fault(VirtualScope, "trigger", THIRD_BATCH, miss)
    stops_after_two_batches("the scope at .* missed a trigger", scope=HASTY)


def test_triggers_missed_by_chance_end_the_capture(quiet, folder, load, labels_match):
    config = quiet(campaign={"traces": 5000}, virtual={"missed_trigger": 0.002}, scope=HASTY)
    with pytest.raises(BenchError, match="missed a trigger.* are sealed"):
        capture(config, folder)
    assert labels_match(load(folder))


def test_a_stray_trigger_never_shifts_labels(fault, stops_after_two_batches):
    def stray(trigger, scope, signal):
        trigger(scope, np.vstack([np.zeros_like(signal[:1]), signal]))

    fault(VirtualScope, "trigger", THIRD_BATCH, stray)
    stops_after_two_batches("acquisition of traces 100 to 149 before the last input")


def test_a_sequence_that_ends_short_is_not_stored(fault, stops_after_two_batches):
    fault(VirtualScope, "trigger", THIRD_BATCH + 1, lambda _, scope, __: scope.execute("STOP"))
    stops_after_two_batches("returned 49 segments for the 50 inputs of traces 100 to 149")


def test_a_wrong_ciphertext_is_named_and_its_batch_is_not_stored(fault, stops_after_two_batches):
    def glitch(encrypt, target, request):
        ciphertexts = encrypt(target, request)
        ciphertexts[23, 15] ^= 1
        return ciphertexts

    fault(VirtualTarget, "encrypt", THIRD_BATCH, glitch)
    stops_after_two_batches(r"wrong ciphertext for trace 123: .*\(1 of 50")


@pytest.mark.parametrize(
    ("command", "change"),
    [
        ("TDIV 50NS", "trace length from 200 to 500"),
        ("C1:VDIV 100MV", "gain"),
        ("C1:OFST 10MV", "offset"),
        ("CFMT DEF9,WORD,BIN", "sample type from int8 to int16"),
    ],
)
def test_a_knob_turned_in_mid_campaign_ends_it(fault, stops_after_two_batches, command, change):
    def turn(arm, scope):
        scope._link.write(command)
        arm(scope)

    fault(LeCroy, "arm", 3, turn)
    stops_after_two_batches(f"changed its {change}.* at trace 100")


@pytest.mark.parametrize("length", [199, 201])
def test_segments_of_another_length_than_asked_do_not_drift(
    quiet, folder, load, labels_match, monkeypatch, length
):
    monkeypatch.setattr(Panel, "n_samples", length)
    monkeypatch.setattr(Panel, "first_sample", 0)
    capture(quiet(scope={"seconds_per_division": 20e-9}), folder)
    stored = load(folder)
    assert stored.traces.shape == (200, length)
    assert labels_match(stored)


def hang_up(*_):
    raise ConnectionError


def test_a_target_that_hangs_up_ends_the_capture(fault, stops_after_two_batches):
    fault(VirtualTarget, "encrypt", THIRD_BATCH, hang_up)
    stops_after_two_batches("lost the connection to the target")


def test_a_scope_that_hangs_up_ends_the_capture(fault, stops_after_two_batches):
    fault(VirtualScope, "_waveform", 3, hang_up)
    stops_after_two_batches(r"lost the connection to the scope .* during 'C1:WF\? ALL'")


def test_a_target_that_stalls_ends_the_capture(fault, stops_after_two_batches):
    def stall(encrypt, target, request):
        time.sleep(0.8)
        return encrypt(target, request)

    fault(VirtualTarget, "encrypt", THIRD_BATCH, stall)
    stops_after_two_batches("did not answer within 0.5 s.* target.timeout", target=HASTY)


def test_a_scope_that_stalls_ends_the_capture(fault, stops_after_two_batches):
    fault(VirtualScope, "_waveform", 3, lambda *_: b"")
    stops_after_two_batches(r"did not answer 'C1:WF\? ALL'.* scope.timeout", scope=HASTY)


@pytest.mark.parametrize("miswired", [{"trigger_source": "EX"}, {"trigger_level": 5.0}])
def test_a_bench_that_never_triggers_leaves_no_folder(quiet, folder, miswired):
    with pytest.raises(BenchError, match="missed a trigger.* No traces were stored"):
        capture(quiet(scope={"timeout": 0.3, **miswired}), folder)
    assert not folder.parent.exists()


def test_a_failed_capture_keeps_the_campaign_it_was_to_replace(quiet, folder, load, fault):
    capture(quiet(), folder)
    fault(VirtualTarget, "encrypt", 1, hang_up)
    with pytest.raises(BenchError, match="No traces were stored"):
        capture(quiet(), folder, overwrite=True)
    assert len(load(folder).traces) == 200


@pytest.mark.parametrize(
    ("hello", "profiling", "message"),
    [
        ({"cipher": "present-80", "block_bytes": 8}, None, "runs 'present-80' with 8-byte blocks"),
        ({"abilities": Ability.KEY_EACH}, 100, "cannot turn its masks off"),
    ],
)
def test_an_unsuitable_target_is_refused_before_writing(
    quiet, folder, fault, hello, profiling, message
):
    def announce(serve, target, connection):
        target.hello = replace(target.hello, **hello)
        serve(target, connection)

    fault(VirtualTarget, "serve", 0, announce)
    with pytest.raises(BenchError, match=message):
        capture(quiet(), folder, profiling_traces=profiling)
    assert not folder.parent.exists()


def test_a_target_that_cannot_stop_after_the_first_round_is_refused(quiet, folder, fault):
    def announce(serve, target, connection):
        target.hello = replace(target.hello, abilities=Ability.MASKS_OFF)
        serve(target, connection)

    fault(VirtualTarget, "serve", 0, announce)
    with pytest.raises(BenchError, match="leave campaign.first_round_only out"):
        capture(quiet(campaign={"first_round_only": True}), folder)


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
def test_ctrl_c_while_the_scope_waits_keeps_whole_batches_and_nothing_else(
    quiet, folder, fault, load, labels_match
):
    pressed = []

    def press():
        pressed.append(time.monotonic())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    fault(VirtualScope, "trigger", THIRD_BATCH, lambda *_: threading.Timer(0.2, press).start())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            capture(quiet(scope={"timeout": 30}), folder)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert time.monotonic() - pressed[0] < 3
    assert [path.name for path in folder.iterdir()] == ["000000.h5"]
    assert len(load(folder).traces) == 100
    assert labels_match(load(folder))
