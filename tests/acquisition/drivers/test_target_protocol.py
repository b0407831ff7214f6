import re
import socket
import struct
import time
from contextlib import closing

import numpy as np
import pytest

from leakgauge.acquisition.drivers.config import TargetConfig
from leakgauge.acquisition.drivers.tcp_target import TcpTarget, split_address
from leakgauge.acquisition.instruments import Request
from leakgauge.acquisition.virtual.signal import LeakageModel
from leakgauge.acquisition.virtual.target import VirtualTarget
from leakgauge.ciphers import aes
from leakgauge.errors import BenchError


def frame(code, payload=b"", version=1):
    return b"LG" + struct.pack("<BBI", version, code, len(payload)) + payload


def batch(flags, count, size):
    return frame(2, struct.pack("<II", flags, count) + bytes(size))


def hello(max_inputs=10):
    return frame(0, struct.pack("<16sIIIHHH2x", b"aes-128", 0, max_inputs, 0, 16, 16, 2) + b"mock")


def exchange(connection, message):
    connection.sendall(message)
    with connection.makefile("rb") as stream:
        header = stream.read(8)
        return header + stream.read(int.from_bytes(header[4:], "little"))


def dial(address):
    return socket.create_connection(split_address(address), 5)


def driver(address, **keys):
    return closing(TcpTarget(TargetConfig(address=address, **keys)))


def script(*replies):
    def serve(connection):
        for reply in replies:
            connection.recv(1 << 16)
            connection.sendall(reply)

    return serve


@pytest.fixture
def signals():
    return []


@pytest.fixture
def address(listen, signals):
    model = LeakageModel(3, 0.0, np.random.SeedSequence(1))
    return listen(VirtualTarget(model, signals.append).serve)


def test_the_example_in_the_manual_is_what_the_target_answers(root, address):
    manual = (root / "docs" / "reference" / "target-protocol.md").read_text(encoding="utf-8")
    request, reply = (
        bytes.fromhex(re.sub("#.*", "", listing))
        for listing in re.findall(r"```text\n(.*?)```", manual, re.S)
    )
    with dial(address) as connection:
        assert exchange(connection, request) == reply


def test_the_hello_has_the_documented_layout(address):
    with dial(address) as connection:
        reply = exchange(connection, frame(1))
    assert reply[:24] == frame(0, reply[8:])[:8] + b"aes-128".ljust(16, b"\0")
    assert struct.unpack_from("<IIIHHHH", reply, 24) == (0x1000F, 4096, 32, 16, 16, 3, 0)
    assert reply[44:].startswith(b"modelled AES, 3 shares")


def test_records_hold_key_then_input_then_masks(address, signals, rng):
    records = rng.integers(0, 256, (5, 64), np.uint8)
    keys, plaintexts, masks = records[:, :16], records[:, 16:32], records[:, 32:]
    with dial(address) as connection:
        reply = exchange(connection, frame(2, struct.pack("<II", 13, 5) + records.tobytes()))
    with driver(address) as target:
        ciphertexts = target.encrypt(Request(plaintexts, keys, masks=masks, first_round=True))
    assert reply[8:] == ciphertexts.tobytes() == aes.encrypt(plaintexts, keys).tobytes()
    assert np.array_equal(*signals)


@pytest.mark.parametrize(
    ("message", "status"),
    [
        (frame(9), 3),
        (frame(1, b"x"), 4),
        (frame(2, b"abc"), 4),
        (batch(0, 2, 47), 4),
        (batch(0, 2, 49), 4),
        (batch(1 << 16, 1, 32), 5),
        (batch(1 << 31, 1, 32), 5),
        (batch(6, 1, 64), 5),
        (batch(0, 0, 16), 6),
        (batch(0, 2**32 - 1, 32), 6),
    ],
)
def test_a_bad_request_gets_its_status_and_triggers_nothing(address, signals, message, status):
    with dial(address) as connection:
        assert exchange(connection, message)[3] == status
        assert not signals
        assert exchange(connection, batch(0, 1, 32))[3] == 0


@pytest.mark.parametrize(
    ("message", "status"),
    [(b"GET / HTTP/1.1\r\n\r\n", 1), (b"LG\1\2\xff\xff\xff\xff", 1), (frame(1, version=2), 2)],
)
def test_a_bad_frame_ends_its_connection_and_no_other(address, message, status):
    with driver(address) as target, dial(address) as connection:
        assert exchange(connection, message)[3] == status
        assert connection.recv(1) == b""
        assert target.encrypt(Request(np.zeros((2, 16), "u1"), np.zeros(16, "u1"))).shape == (2, 16)


def test_requests_that_are_cut_off_never_stop_the_target(address, signals):
    message = batch(0, 1, 32)
    for length in range(len(message)):
        with dial(address) as connection:
            connection.sendall(message[:length])
    with dial(address) as stalled, dial(address) as connection:
        stalled.sendall(message[:20])
        assert exchange(connection, message)[3] == 0
    assert len(signals) == 1


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (b"SSH-2.0-OpenSSH\r\n", "does not follow version 1 .* opens with b'SSH-2.0-'"),
        (frame(0, version=2), "of version 2, not 1"),
        (frame(0, b"short"), "hello has 5 bytes"),
        (hello(max_inputs=0), "0 inputs a batch"),
        (b"LG\1\0\xff\xff\xff\xff", "announces 4,294,967,295 bytes"),
        (hello()[:20], "lost the connection"),
        (frame(7, b"no random\nsource"), r"status 7 \(TARGET_FAILED\): no random source"),
        (frame(99), r"status 99 \(unknown\): it gave no reason"),
    ],
)
def test_a_bad_hello_is_a_bench_error(listen, reply, message):
    with pytest.raises(BenchError, match=message):
        driver(listen(script(reply)))


def test_too_few_ciphertexts_are_a_bench_error(listen):
    with driver(listen(script(hello(), frame(0, bytes(32))))) as target:
        assert (target.hello.shares, target.hello.description) == (2, "mock")
        with pytest.raises(BenchError, match="answered 3 inputs with 32 bytes, not 48"):
            target.encrypt(Request(np.zeros((3, 16), np.uint8), np.zeros(16, np.uint8)))


def test_a_trickling_reply_cannot_outlast_the_timeout(listen):
    def trickle(connection):
        for byte in hello():
            connection.sendall(bytes([byte]))
            time.sleep(0.05)

    with pytest.raises(BenchError, match="did not answer within 0.3 s"):
        driver(listen(trickle), timeout=0.3)
