import socket
from contextlib import closing

import lecroyparser
import numpy as np
import pytest
import pyvisa

from leakgauge.acquisition import CaptureConfig, VirtualBench, capture
from leakgauge.acquisition import virtual_bench as bench_module
from leakgauge.acquisition.instruments import Request
from leakgauge.acquisition.virtual.scope import VirtualScope
from leakgauge.acquisition.virtual.signal import LEAKS, SHAPE, LeakageModel, codes_per_bit
from leakgauge.ciphers import aes
from leakgauge.errors import BenchError, InputError

KEY = np.zeros(16, np.uint8)
SEED = np.random.SeedSequence


def model_traces(shares, noise, output, count, *, masks_off=False):
    """Return unrounded traces whose S-box outputs all equal `output`."""
    plaintexts = np.full((count, 16), aes.INVERSE_SBOX[output], np.uint8)
    return LeakageModel(shares, noise, SEED(output)).run(Request(plaintexts, KEY, masks_off))[1]


def digitised(signal, commands=""):
    scope = VirtualScope()
    scope.execute(f"CHDR OFF;CFMT DEF9,BYTE,BIN;SEQ ON,{len(signal)};{commands};ARM")
    scope.trigger(signal)
    return np.frombuffer(scope.execute("C1:WF? DAT1")[16:-1], np.int8).reshape(len(signal), -1)


@pytest.mark.parametrize(("shares", "noise"), [(1, 0.5), (2, 0.5), (3, 0.5), (4, 0.5), (5, 0.02)])
def test_digitised_moments_agree_below_the_number_of_shares_and_differ_there(shares, noise):
    zeros, ones = (
        (digitised(model_traces(shares, noise, output, 1500)) - SHAPE)[:, LEAKS].ravel()
        for output in (0x00, 0xFF)
    )
    a, b = np.ones((2, zeros.size))
    for order in range(1, shares + 1):
        a, b = a * zeros, b * ones
        t = abs(a.mean() - b.mean()) / np.sqrt((a.var() + b.var()) / a.size)
        assert t > 20 if order == shares else t < 4


@pytest.mark.parametrize("shares", [1, 2, 3, 7, 32])
def test_without_noise_every_weight_is_a_whole_number_of_equal_steps(shares):
    signal = np.vstack([model_traces(shares, 0, output, 50) for output in (0x00, 0xFF)])
    codes = digitised(signal)
    assert np.array_equal(codes, signal)
    assert set(np.diff(np.unique((codes - SHAPE)[:, LEAKS]))) == {codes_per_bit(shares, 0)}


@pytest.mark.parametrize("masks_off", [False, True])
@pytest.mark.parametrize("noise", [0, 0.5, 3, 40, 1e6])
@pytest.mark.parametrize("shares", [1, 4, 32])
def test_the_signal_is_centred_and_never_clips(shares, noise, masks_off):
    signal = np.vstack([model_traces(shares, noise, x, 100, masks_off=masks_off) for x in (0, 255)])
    assert np.abs(signal).max() < 126
    assert abs((signal - SHAPE)[:, LEAKS].mean()) < 1.5
    worst = codes_per_bit(shares, noise) * (shares / 2 + 6 * noise) + np.abs(SHAPE).max()
    assert worst < 126


def test_only_the_documented_sample_follows_a_bit():
    plaintexts = np.full((2, 16), aes.INVERSE_SBOX[0], np.uint8)
    plaintexts[1, 3] = aes.INVERSE_SBOX[1 << 5]
    zero, one = LeakageModel(1, 0, SEED(0)).run(Request(plaintexts, KEY))[1]
    assert np.flatnonzero(one != zero).tolist() == [40 + 8 * 3 + 5]


@pytest.mark.parametrize(("shares", "noise"), [(4, 0.5), (32, 0.5), (2, 2.0)])
def test_a_profiling_capture_shows_the_planted_snr(quiet, folder, load, shares, noise):
    config = quiet(campaign={"batch": 2000}, virtual={"shares": shares, "noise": noise})
    assert not capture(config, folder, profiling_traces=4000).warnings
    stored = load(folder)
    bits = np.unpackbits(aes.SBOX[stored.plaintext ^ stored.key], axis=1, bitorder="little")
    signal = (stored.traces - SHAPE)[:, LEAKS].astype(float)
    zeros, ones = signal[bits == 0], signal[bits == 1]
    snr = np.var([zeros.mean(), ones.mean()]) / np.mean([zeros.var(), ones.var()])
    assert snr == pytest.approx(0.25 / noise**2, rel=0.04)


def test_another_range_rounds_and_clips_as_a_converter_does():
    signal = np.tile(np.linspace(-100, 100, 200, dtype=np.float32), (2, 1))
    codes = digitised(signal, "C1:VDIV 25MV;C1:OFST 12.5MV")
    assert np.array_equal(codes, np.clip(np.rint(2 * signal + 16), -128, 127))


def test_the_time_base_and_the_delay_move_the_window():
    signal = model_traces(2, 0, 0, 2)
    assert np.array_equal(digitised(signal, "TDIV 10NS"), signal[:, 50:150])
    wide = digitised(signal, "TDIV 50NS;TRDL 0")
    assert np.array_equal(wide, np.pad(signal, [(0, 0), (250, 50)]))


@pytest.mark.parametrize("order", ["LO", "HI"])
@pytest.mark.parametrize("width", ["BYTE", "WORD"])
def test_a_third_party_parser_reads_the_scopes_blocks(order, width):
    signal, scope = model_traces(4, 0, 0, 7), VirtualScope()
    scope.execute(f"CFMT DEF9,{width},BIN;CORD {order};C1:OFST -12.5MV;SEQ ON,7;TRMD SINGLE")
    scope.trigger(signal)
    reply = scope.execute("C1:WF? ALL")
    assert reply.startswith(b"C1:WF ALL,#9%09d" % (len(reply) - 22))
    parsed = lecroyparser.ScopeData(data=reply)
    assert parsed.y == pytest.approx(signal.ravel() * 0.05 / 32, abs=1e-6)
    assert parsed.horizInterval == pytest.approx(1e-9)
    assert (parsed.timeBase, parsed.verticalCoupling) == ("20 ns/div", "DC50")


def test_bad_commands_set_cmr_and_garbage_never_stops_the_scope(bench):
    with socket.create_connection((bench.scope_address, 1861), 5) as connection:
        connection.sendall(b"no VICP!")
        assert connection.recv(1) == b""
    name = f"VICP::{bench.scope_address}::INSTR"
    with closing(pyvisa.ResourceManager("@py").open_resource(name)) as scope:
        for command, code in {"FLY": 1, "C9:VDIV 1": 2, "TDIV X": 3, "CORD UP": 5, "?": 1}.items():
            scope.write(command)
            assert scope.query("CMR?;CMR?") == f"CMR {code};CMR 0\n"
        scope.write("ARM;WAIT")  # Holds a thread, which the bench must release when it stops.


def test_two_benches_run_at_once(bench, quiet, folder, load, labels_match):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.2", 0))
        except OSError:
            pytest.skip("this system has one loopback address")
    capture(quiet(), folder)
    assert labels_match(load(folder))


def test_a_bench_with_no_free_address_says_what_to_stop(bench, quiet, monkeypatch):
    monkeypatch.setattr(bench_module, "LOOPBACK_HOSTS", [bench.scope_address])
    with pytest.raises(BenchError, match="port 1861 of any loopback"), VirtualBench(quiet()):
        pass


def test_a_config_without_the_virtual_section_serves_nothing():
    with pytest.raises(InputError, match=r"no \[virtual\] section"):
        VirtualBench(CaptureConfig())
