"""The maker's CW305 class runs unchanged, down to libusb's transfers."""

import hashlib

import numpy as np
import pytest

from leakgauge.acquisition import CaptureConfig, Request, capture
from leakgauge.errors import BenchError, InputError

from .modelled_cw305 import bitstream
from .modelled_program import KEY, encrypt, request

SCOPE = {"driver": "chipwhisperer", "address": "usb", "samples": 200, "clock_source": "target"}
TARGET = {"driver": "cw305", "address": "usb", "fpga": "100t", "clock": 10e6}


@pytest.fixture
def blocks(rng):
    return rng.integers(0, 256, (4, 16), np.uint8)


@pytest.fixture
def wire_up(plug_chipwhisperer):
    def plug(model="Lite"):
        board, recorder = plug_chipwhisperer("CW305", "3051"), plug_chipwhisperer(model)
        board.trigger, board.follower = recorder.trigger, recorder
        return board, recorder

    return plug


@pytest.fixture
def own_design(tmp_path):
    (tmp_path / "core.bit").write_bytes(bitstream("100t"))
    return TARGET | {"fpga": None, "bitstream": str(tmp_path / "core.bit")}


def test_the_board_is_set_up_as_the_config_says_and_encrypts(wire_up, connect, own_design, blocks):
    board, recorder = wire_up()
    board.loaded += bitstream("100t") + b"an earlier design"
    scope, target = connect(SCOPE, own_design | {"clock": 20e6, "core_volts": 0.95})
    assert target.encrypt(request(blocks)).tobytes() == encrypt(blocks.tobytes(), KEY)
    assert (board.loads, board.clock(), board.millivolts) == (1, 20e6, 950)
    assert scope.set_up()["sample_rate"] == 80e6 and recorder.resets == 0
    assert hashlib.sha256(bitstream("100t")).hexdigest() in target.hello.description
    assert ("start", False) in board.accesses and ("start", True) not in board.accesses


def test_equal_keys_and_a_first_key_of_zeros_are_written_like_any_other(wire_up, connect, blocks):
    board, _ = wire_up()
    _, target = connect(SCOPE, TARGET)
    keys, board.accesses = np.vstack([np.zeros((2, 16), np.uint8), blocks[[0, 0]]]), []
    outputs = target.encrypt(Request(blocks, keys))
    first = board.accesses[: len(board.accesses) // 4]
    assert ("write", 10, 16) in first and board.accesses == 4 * first
    assert list(map(bytes, outputs)) == list(map(encrypt, map(bytes, blocks), map(bytes, keys)))


@pytest.mark.parametrize(
    ("model", "kind", "traces"),
    [
        ("Husky", "fixed-vs-random-key", 200),
        pytest.param("Husky", "fixed-vs-random", 3000, marks=pytest.mark.slow),
        pytest.param("Lite", "fixed-vs-random", 3000, marks=pytest.mark.slow),
    ],
)
def test_one_percent_of_missed_triggers_mislabel_no_trace(
    wire_up, rng, folder, load, labels_match, model, kind, traces
):
    _, recorder = wire_up(model)

    def miss_one_in_a_hundred(_):
        starts = recorder.n_triggers + np.arange(0, 20 * traces, 100)
        recorder.miss = set((starts + rng.integers(0, 100, len(starts))).tolist())

    campaign = {"traces": traces, "batch": 25, "kind": kind, "seed": 3}
    config = CaptureConfig(scope=SCOPE, target=TARGET, campaign=campaign)
    result = capture(config, folder, on_trial=miss_one_in_a_hundred)
    stored = load(folder)
    assert len(stored.traces) == traces and labels_match(stored)
    assert result.retries_by_cause["missed_trigger"] >= 0.8 * traces / 100


def test_a_bitstream_for_the_other_fpga_is_noticed(wire_up, connect):
    board, _ = wire_up()
    with pytest.raises(BenchError, match="did not take the bitstream .*AES_35t.bit"):
        connect(SCOPE, TARGET | {"fpga": "35t"})
    assert board.holder is None


def test_a_bitstream_that_is_lost_is_loaded_again_though_outputs_go_unchecked(
    wire_up, folder, load, labels_match
):
    board, recorder = wire_up()
    outages = []

    def trigger(block, key):
        recorder.trigger(block, key)
        if recorder.n_triggers in outages:
            board.loaded.clear()

    board.trigger = trigger
    config = CaptureConfig(
        scope=SCOPE, target=TARGET, campaign={"traces": 9, "check_output": False}
    )
    capture(config, folder, on_trial=lambda _: outages.append(recorder.n_triggers + 4))
    stored = load(folder)
    assert board.loads == 2 and labels_match(stored)
    assert stored.ciphertext.tobytes() == encrypt(stored.plaintext.tobytes(), bytes(stored.key[0]))


def test_another_core_has_its_own_registers_and_lengths(
    wire_up, connect, own_design, tmp_path, blocks
):
    board, _ = wire_up()
    board.places = {"go": 0x11, "input": 0x12, "output": 0x13, "key": 0x14}
    board.cipher = lambda block, key: block + key
    names = ["USER_LED", "CRYPT_GO", "CRYPT_TEXTIN", "CRYPT_CIPHEROUT", "CRYPT_KEY"]
    lines = [f"`define REG_{name} 'h{place:x}\n" for place, name in enumerate(names, 0x10)]
    (tmp_path / "defines.v").write_text("".join(lines))
    keys = own_design | {"registers": str(tmp_path / "defines.v"), "output_bytes": 32}
    outputs = connect(SCOPE, keys)[1].encrypt(request(blocks))
    assert list(map(bytes, outputs)) == [bytes(block) + KEY for block in blocks]
    (tmp_path / "defines.v").write_text("".join(lines[:-1]))
    with pytest.raises(InputError, match="does not define REG_CRYPT_KEY"):
        connect(SCOPE, keys)


def test_a_core_that_never_finishes_times_out(wire_up, connect, blocks):
    board, _ = wire_up()
    _, target = connect(SCOPE, TARGET | {"timeout": 0.01})
    board.read = lambda address, length: b"\1"
    with pytest.raises(BenchError, match="still busy"):
        target.encrypt(request(blocks))


@pytest.mark.parametrize(
    ("scope", "target", "words"),
    [
        ({}, {"fpga": None}, "target.bitstream"),
        ({}, {"bitstream": "core.bit"}, "target.fpga"),
        ({}, {"fpga": None, "bitstream": "absent.bit"}, "absent.bit, which cannot be read"),
        ({}, {"clock": 10}, "target.clock"),
        ({}, {"key_bytes": 200}, "target.key_bytes"),
        ({"clock_source": None}, {}, "scope.clock_source"),
    ],
)
def test_a_config_that_cannot_work_touches_no_board(wire_up, connect, scope, target, words):
    board, recorder = wire_up()
    with pytest.raises(InputError, match=words):
        connect(SCOPE | scope, TARGET | target)
    assert board.connections == recorder.connections == 0


def test_any_other_scope_can_record_it(
    plug_chipwhisperer, virtual_lecroy, folder, load, labels_match
):
    scope, plug_chipwhisperer("CW305").trigger = virtual_lecroy
    capture(CaptureConfig(scope=scope, target=TARGET, campaign={"traces": 20}), folder)
    assert labels_match(load(folder))


def test_the_packaged_config_runs_once_filled_in(leakgauge, undrawn, wire_up):
    wire_up()
    keys = ("scope.address=usb", "target.address=usb", "campaign.traces=12")
    flags = [word for key in keys for word in ("--set", key)]
    assert leakgauge("capture", "cw305", "-o", "run", "--json", *flags).json["n_traces"] == 12
